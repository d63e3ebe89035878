"""From what a graph declares to the parameters and the results of its executable."""

from __future__ import annotations

import inspect
import re
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import GraphProto, TypeProto, ValueInfoProto

from anyshape.frontend import memory, operands, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import resolving
from anyshape.frontend.models.onnx_import import graphs, narrow
from anyshape.frontend.models.onnx_import.reading import element_dtype, type_name
from anyshape.frontend.models.onnx_import.values import held_as, is_known, traced
from anyshape.frontend.tensors import Tensor
from anyshape.frontend.values import Array, Choice
from anyshape.runtime.errors import SpecError, UnsupportedError
from anyshape.runtime.narrow_dtypes import is_narrow
from anyshape.runtime.signature import ArraySpec, Group, Parameter, Static, Tree, dtype_name, leaves
from anyshape.runtime.specs import parse_spec

_PLACEHOLDERS = frozenset({"", "_", "None", "unk", "unknown", "dynamic"})
_REARRANGING = frozenset({"Cast", "Gather", "Identity", "Split", "Squeeze", "Transpose"})
_EXTENDED = {  # the inputs that an operator appends to
    "Concat": slice(None),
    "Attention": slice(4, 6),
    "com.microsoft.Attention": slice(4, 5),
    "com.microsoft.GroupQueryAttention": slice(3, 5),
    "com.microsoft.MultiHeadAttention": slice(6, 8),
    "com.microsoft.QAttention": slice(8, 9),
}


def parameters_of(graph: GraphProto, overrides: Mapping[str, object]) -> tuple[Parameter, ...]:
    """An input that has an initializer is a weight, unless it is given a spec. An output that is
    given one becomes a parameter too, after the inputs."""
    weights = graphs.weight_names(graph) - set(overrides)
    inputs = [each for each in graph.input if each.name not in weights]
    names = [each.name for each in inputs]
    bound = bound_outputs(graph, overrides)
    for name in overrides:
        if name not in names and name not in bound:
            raise SpecError(f"the model has no input {name!r}; its inputs are {', '.join(names)}")
    for output in graph.output:
        _dtype_of(output, "output")
    sizes = _declared_sizes(inputs, _cache_inputs(graph, inputs))
    specs = [
        _overridden(each, parse_spec(overrides[each.name], narrow=True))
        if each.name in overrides
        else _declared(each, sizes[each.name])
        for each in inputs
    ]
    specs += [_destination(each, parse_spec(overrides[name])) for name, each in bound.items()]
    kind, pairs = inspect.Parameter.POSITIONAL_OR_KEYWORD, zip([*names, *bound], specs, strict=True)
    return tuple(Parameter(name, kind, spec) for name, spec in pairs)


def bound_outputs(graph: GraphProto, names: Container[str]) -> dict[str, ValueInfoProto]:
    """The outputs among these names, unless they are inputs as well."""
    inputs = {each.name for each in graph.input}
    return {e.name: e for e in graph.output if e.name in names and e.name not in inputs}


def _destination(output: ValueInfoProto, spec: Tree) -> Tree:
    if not isinstance(spec, ArraySpec):
        raise SpecError(f"the output {output.name!r} can be written to an array, but not to {spec}")
    return _overridden(output, spec, "output")


def _innermost(kind: TypeProto) -> TypeProto:
    field = kind.WhichOneof("value")
    holds_one = field in ("sequence_type", "optional_type")
    return _innermost(getattr(kind, field or "").elem_type) if holds_one else kind


def _dtype_of(value: ValueInfoProto, role: str) -> np.dtype[Any] | None:
    """Of its tensors, if it is declared."""
    kind = _innermost(value.type)
    field, code = kind.WhichOneof("value") or "tensor_type", kind.tensor_type.elem_type
    if field != "tensor_type" or (code and element_dtype(code) is None):
        raise UnsupportedError(
            f"the {role} {value.name!r} is of type {type_name(code) if code else field}, which is "
            "not supported; a model takes and returns tensors of numbers"
        )
    return element_dtype(code)


def _declared(value: ValueInfoProto, sizes: Sequence[int | str | None]) -> Tree:
    dtype = _dtype_of(value, "input")
    if value.type.HasField("tensor_type") and value.type.tensor_type.HasField("shape") and dtype:
        return ArraySpec(dtype, tuple(sizes))
    spec = repr(f"{dtype_name(dtype) if dtype else 'f32'}[rows, n]")
    lack = "does not declare its rank and dtype"
    if value.type.HasField("sequence_type"):
        lack, spec = "is a sequence of unknown length", f"[{spec}, {spec}]"
    elif value.type.HasField("optional_type"):
        lack, spec = "is optional", f"{spec} or None"
    raise UnsupportedError(
        f"the input {value.name!r} {lack}; give it a spec, as in inputs={{{value.name!r}: {spec}}}"
    )


def _overridden(value: ValueInfoProto, spec: Tree, role: str = "input") -> Tree:
    dtype, declared = _dtype_of(value, role), value.type.tensor_type
    is_tensor = value.type.HasField("tensor_type")
    if spec == Static(None) and value.type.HasField("optional_type"):
        return spec
    is_sequence = isinstance(spec, Group) and spec.kind in ("list", "tuple") and not is_tensor
    for leaf in leaves(spec) if is_sequence else [spec]:
        held = leaf.value if isinstance(leaf, Static) else None
        found = ArraySpec(held.dtype, held.shape) if hasattr(held, "dtype") else leaf  # type: ignore[union-attr]
        fits = isinstance(found, ArraySpec) and (dtype is None or found.dtype == dtype)
        if isinstance(found, ArraySpec) and declared.HasField("shape"):
            fits &= len(found.dims) == len(declared.shape.dim)
        if not fits:
            rank = f" and rank {len(declared.shape.dim)}" * declared.HasField("shape")
            raise SpecError(
                f"the {role} {value.name!r} is an array of dtype {dtype}{rank}, so its spec "
                f"cannot be {leaf}"
            )
    return spec


def _cache_inputs(graph: GraphProto, inputs: Sequence[ValueInfoProto]) -> set[str]:
    """The inputs that the graph extends, as a decoder does its keys and values."""
    origins = {e.name: e.name for e in inputs if len(e.type.tensor_type.shape.dim) > 2}
    found = set[str]()
    for node in (node for each in graphs.graphs_in(graph) for node in each.node):
        if node.op_type in _REARRANGING and node.input and node.input[0] in origins:
            origins.update(dict.fromkeys(node.output, origins[node.input[0]]))
        extended = node.input[_EXTENDED.get(graphs.full_name(node), slice(0))]
        found.update(origins[name] for name in extended if name in origins)
    return found


def _declared_sizes(
    inputs: Sequence[ValueInfoProto], caches: set[str]
) -> dict[str, list[int | str | None]]:
    """One name is one size, and an expression such as `past + 1` is only a name.

    Decoders are exported with one name for the lengths of the tokens, the mask and the cache,
    which differ from the second step on. So with a cache, only caches share their later axes.
    """
    meanings: dict[str, list[Any]] = {}
    for each in inputs:
        meanings[each.name] = []
        for axis, dim in enumerate(each.type.tensor_type.shape.dim):
            owner = "" if not caches or not axis else "cache" if each.name in caches else each.name
            is_named = dim.dim_param not in _PLACEHOLDERS and re.search("[A-Za-z]", dim.dim_param)
            constant = dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None
            meanings[each.name].append((dim.dim_param, owner) if is_named else constant)
    uses = Counter(size for sizes in meanings.values() for size in sizes if isinstance(size, tuple))
    names: dict[Any, str | None] = {}
    for meaning, count in uses.items():
        text = meaning[0]
        name = re.sub(r"\W+|^(?=\d)", "_", text[:64], flags=re.ASCII)
        while name in names.values():
            name += "_"
        names[meaning] = name if name == text or count > 1 else None
    return {name: [names.get(size, size) for size in sizes] for name, sizes in meanings.items()}


def received(spec: Tree, value: Any, list_input: Callable[[], None]) -> Any:
    """What the name of an input holds. Decoding a narrow dtype is work, which needs a line."""
    if isinstance(spec, Group):
        return tuple(received(*pair, list_input) for pair in zip(spec.items, value, strict=True))
    if isinstance(spec, ArraySpec) and is_narrow(spec.dtype):
        list_input()
        return narrow.from_bits(value, spec.dtype)
    return value.astype(np.float32) if is_known(value) and value.dtype == narrow.BFLOAT16 else value


def results_of(
    graph: GraphProto, values: Sequence[Any], destinations: Mapping[str, Array]
) -> dict[str, Any]:
    """Each is its destination, or else an array of its own in C order, never a view of an input or
    a weight."""
    returned: list[Any] = []
    narrowed: dict[str, np.dtype[Any]] = {}

    def owned(output: ValueInfoProto, value: Any) -> Any:
        if value is None or isinstance(value, tuple):
            return (
                None if value is None else current().heap.adopt([owned(output, e) for e in value])
            )
        array, dtype = traced(value), _dtype_of(output, "output")
        dtype = value.dtype if dtype is None else dtype
        if value.dtype != (held_as(dtype) if dtype == narrow.BFLOAT16 else dtype):
            raise UnsupportedError(
                f"the output {output.name!r} is declared as {dtype}, but the graph computes "
                f"{value.dtype}; check the model with onnx.checker.check_model(full_check=True)"
            )
        if is_narrow(dtype):
            array, narrowed[output.name] = traced(narrow.to_bits(array, dtype)), dtype
        is_new = array.memory.kind == "new" and array.contiguous and array.writeable
        if is_new and array.memory not in returned:
            returned.append(array.memory)
            return array
        return _copy(array)

    results = {
        output.name: resolving(partial(owned, output), value)
        for output, value in zip(graph.output, values, strict=True)
        if output.name not in destinations
    }
    # A destination may be an input's memory, so all values are read before any is written.
    pending = [
        (destinations[output.name], _fitted(output.name, value, destinations[output.name]))
        for output, value in zip(graph.output, values, strict=True)
        if output.name in destinations and value is not destinations[output.name]
    ]
    for target, tensor in pending:
        operands.deliver(tensor, target)
    for name, dtype in narrowed.items():
        _mark_as_bits(results[name], dtype)
    results |= destinations
    return {output.name: results[output.name] for output in graph.output}


def _fitted(name: str, value: Any, target: Array) -> Tensor:
    is_tensor = value is not None and not isinstance(value, tuple | Choice)
    if not is_tensor or (value.dtype, value.ndim) != (target.dtype, target.ndim):
        raise SpecError(f"the graph's output {name!r} does not have the dtype and rank of its spec")
    return memory.read(traced(value))


def _mark_as_bits(result: Any, dtype: np.dtype[Any]) -> None:
    """It comes last, since a join makes new values of the arrays that pass through it."""
    if isinstance(result, Array):
        result.bits_of = dtype
    elif result is not None:
        for each in result.options if isinstance(result, Choice) else result:
            _mark_as_bits(each, dtype)


def _copy(array: Array) -> Array:
    return memory.to_buffer(tensors.in_order(memory.read(array)))
