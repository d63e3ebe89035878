"""Reads the nodes of an FX graph into the form that exported programs have."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch._export.serde.serialize import _TORCH_TO_SERIALIZE_DTYPE

from anyshape.dynamo.sizes import expression
from anyshape.frontend.models.torch_export.graphs import Graph, Meta, Name, Node, make_node
from anyshape.frontend.models.torch_export.live import copied_weight
from anyshape.runtime.errors import UnsupportedError

NAMESPACE = "anyshape"  # each operator in it stands for ATen's of the same name


def target_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        space, _, name = str(target).partition(".")
        return f"{'aten' if space == NAMESPACE else space}.{name}"
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return f"{target.__module__}.{target.__name__}"


def named_arguments(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(target, torch._ops.OpOverload):
        return {str(place): value for place, value in enumerate(args)} | dict(kwargs)
    names = (each.name for each in target._schema.arguments)
    return dict(zip(names, args, strict=False)) | dict(kwargs)


def meta_of(tensor: Any, forgets_sizes: bool = False) -> Meta:
    if tensor.device.type not in ("cpu", "cuda"):
        raise UnsupportedError(
            f"a tensor is on {tensor.device}, but this backend runs on CPUs and NVIDIA GPUs"
        )
    if tensor.layout != torch.strided:
        raise UnsupportedError("sparse tensors are not supported; convert them with .to_dense()")
    if tensor.dtype not in _TORCH_TO_SERIALIZE_DTYPE:
        raise UnsupportedError(f"{tensor.dtype} is not supported")
    pairs = zip(map(_hint, tensor.shape), map(_hint, tensor.stride()), strict=True)
    example: Any = tuple(pairs)
    return Meta(
        int(_TORCH_TO_SERIALIZE_DTYPE[tensor.dtype]),
        ("?",) * tensor.ndim if forgets_sizes else tuple(map(_size, tensor.shape)),
        tuple(map(_size, tensor.stride())),
        None if any(None in pair for pair in example) else example,
        _size(tensor.storage_offset()),
    )


def _size(size: Any) -> int | str:
    if isinstance(size, int):
        return size
    return int(found) if (found := expression(size)).is_Integer else "?"


def _hint(size: Any) -> int | None:
    found: int | None = size if isinstance(size, int) else size.node.hint
    return found


class Reader:
    """With `forgets_sizes`, no result is checked against the sizes that PyTorch saw."""

    def __init__(self, module: Any, forgets_sizes: bool = False) -> None:
        self._module, self._forgets_sizes = module, forgets_sizes
        self.weights: dict[str, NDArray[Any]] = {}
        self._metas: dict[str, Meta] = {}
        self._functions: dict[Any, Graph] = {}

    def graph(self, inputs: Sequence[Any], body: Sequence[Any], outputs: Sequence[Any]) -> Graph:
        names = [self._defined(node.name, node.meta.get("val")) for node in inputs]
        nodes = []
        for node in body:
            if node.op == "get_attr":
                self._attribute(node)
            elif node.target is not operator.getitem:
                nodes += self._widened(node, self._node(node))
        return Graph(names, nodes, self._value(outputs), self._metas)

    def _attribute(self, node: Any) -> None:
        value = operator.attrgetter(node.target)(self._module)
        if isinstance(value, torch.Tensor):
            self._defined(node.name, value)
            with torch._subclasses.fake_tensor.unset_fake_temporarily():
                self.weights[node.name] = copied_weight(value)
        elif isinstance(value, torch.fx.GraphModule):
            *nodes, end = value.graph.nodes
            inner, inputs = Reader(value), [each for each in nodes if each.op == "placeholder"]
            returned = end.args[0] if isinstance(end.args[0], list | tuple) else end.args
            graph = inner.graph(inputs, nodes[len(inputs) :], returned)
            if inner.weights:
                raise UnsupportedError(
                    "a branch or a loop's body makes a tensor from a list; make it outside"
                )
            self._functions[node] = graph
        else:
            raise UnsupportedError(f"the graph holds a {type(value).__name__}, which is no tensor")

    def _node(self, node: Any) -> Node:
        given = named_arguments(node.target, node.args, node.kwargs)
        value, target = node.meta.get("val"), target_name(node.target)
        if target == "prims.convert_element_type.default":  # PyTorch adds it after the rewrites
            target, given = "aten._to_copy.default", {"self": given["a"]}
        arguments = {name: self._value(each) for name, each in given.items()}
        outputs: list[Any] = [] if value is None else [self._defined(node.name, value)]
        if isinstance(value, list | tuple):
            count = len(getattr(getattr(node.target, "_schema", None), "returns", ()))
            used = {user.args[1] % len(value) for user in node.users}
            if count != 1:  # which is one list
                outputs = [name if k in used else None for k, name in enumerate(outputs[0])]
        return make_node(target, arguments, outputs, self._metas, node.stack_trace or "")

    def _widened(self, original: Any, node: Node) -> list[Node]:
        """Our operators turn integers into `float32`, which will not do for a wider default."""
        value, casts = original.meta.get("val"), []
        is_wide = getattr(value, "dtype", None) in (torch.float64, torch.complex128)
        if is_wide and torch.Tag.pointwise in getattr(original.target, "tags", ()):
            for key, given in node.arguments.items():
                meta = self._metas.get(given.text) if isinstance(given, Name) else None
                if meta and meta.dtype.kind in "biu" and key not in ("condition", "mask"):
                    node.arguments[key] = name = Name(f"{original.name}.{key}")
                    self._metas[name.text] = meta._replace(code=node.result.code)
                    casts.append(Node("aten._to_copy.default", {"x": given}, [name], self._metas))
        return [*casts, node]

    def _defined(self, name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._defined(f"{name}[{place}]", item) for place, item in enumerate(value)]
        if isinstance(value, torch.Tensor):
            self._metas[name] = meta_of(value, self._forgets_sizes)
        return Name(name)

    def _value(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(self._value, value))
        if isinstance(value, torch.dtype):
            return int(_TORCH_TO_SERIALIZE_DTYPE.get(value, 0))
        if not isinstance(value, torch.fx.Node):
            return value
        if value.target is operator.getitem:
            whole, place = value.args
            return Name(f"{self._value(whole)}[{place % len(whole.meta['val'])}]")
        return self._functions.get(value) or Name(value.name)
