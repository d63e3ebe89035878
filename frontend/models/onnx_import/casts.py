"""Finds the `CastLike` nodes that round to `bfloat16`.

Such tensors are held as `float32`, so only the graph's own types tell the two apart.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import onnx
import onnx.inliner
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper

from anyshape.frontend.models.onnx_import import graphs
from anyshape.runtime.errors import UnsupportedError

_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


def with_explicit_rounding(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model, or a copy of it in which each such node is a `Cast`."""
    owners: list[graphs.Nodes] = [model.graph, *model.functions]
    parts = [each for owner in owners for each in graphs.graphs_in(owner)]
    has_casts = any(_is_cast_like(node) for graph in parts for node in graph.node)
    if not has_casts or not any(TensorProto.BFLOAT16 in _dtypes_in(graph) for graph in parts):
        return model
    # The nodes of a function have other types in each call.
    typed = onnx.shape_inference.infer_shapes(onnx.inliner.inline_local_functions(model, True))
    _rewrite(typed.graph, {})
    return typed


def _is_cast_like(node: NodeProto) -> bool:
    return graphs.full_name(node) == "CastLike" and len(node.input) == 2


def _declared(graph: GraphProto) -> dict[str, int]:
    named = (*graph.input, *graph.value_info, *graph.output)
    weights = (*graph.initializer, *(each.values for each in graph.sparse_initializer))
    dtypes = {each.name: _element(each.type) for each in named}
    return dtypes | {each.name: each.data_type for each in weights}


def _element(kind: onnx.TypeProto) -> int:
    for holder in ("sequence_type", "optional_type"):
        if kind.WhichOneof("value") == holder:
            return _element(getattr(kind, holder).elem_type)
    return kind.tensor_type.elem_type


def _dtypes_in(graph: graphs.Nodes) -> Iterator[int]:
    if isinstance(graph, GraphProto):
        yield from _declared(graph).values()
    for each in (each for node in graph.node for each in node.attribute):
        if each.type == AttributeProto.TENSOR:
            yield each.t.data_type
        elif each.name in _DTYPE_ATTRIBUTES:
            yield each.i


def _rewrite(graph: GraphProto, outer: Mapping[str, int]) -> None:
    dtypes = {**outer, **_declared(graph)}
    for node in graph.node:
        for inner in graphs.subgraphs(node):
            _rewrite(inner, dtypes)
        if not _is_cast_like(node):
            continue
        if not (dtype := dtypes.get(node.input[1])):
            raise UnsupportedError(
                f"cannot tell whether the CastLike to {node.input[1]!r} rounds to bfloat16; "
                "declare that tensor's type in the graph's `value_info`, or use Cast"
            )
        if dtype == TensorProto.BFLOAT16:
            node.op_type = "Cast"
            node.attribute.append(helper.make_attribute("to", dtype))
            del node.input[1]
