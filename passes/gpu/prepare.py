"""`prepare-gpu`: what the GPU back end needs from the program while it is still on tensors."""

from __future__ import annotations

from functools import reduce

import numpy as np
from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, body, functions, made_by, walk
from anyshape.dialect.builder import Builder, to_attribute
from anyshape.dialect.types import is_ref, type_of
from anyshape.dialect.views import Shapes, View
from anyshape.passes.analysis.aliases import WRITERS, Aliases
from anyshape.passes.gpu.sorting import sort_as_network

WRITES_ARGUMENTS = "ash.writes_arguments"

_HALF = np.dtype(np.float16)


def prepare_gpu(module: ir.Module) -> None:
    for function in functions(module):
        ops = walk(function)
        aliases = Aliases(function, ops)
        given = {aliases.group(value) for value in body(function).arguments if is_ref(value)}
        writes = any(aliases.group(op.operands[0]) in given for op in ops if op.name in WRITERS)
        module.operation.attributes[WRITES_ARGUMENTS] = to_attribute(writes)
        shapes = Shapes()
        for op in ops:
            if op.name == "ash.matmul" and type_of(op.operands[0]).rank > type_of(op.result).rank:
                _sum_over_one_axis(op, shapes)
            if op.name == "ash.sort":
                sort_as_network(op, shapes(op.result))
            if op.name == "ash.cast" and type_of(op.result).dtype == _HALF:
                _keep_halves(op)


def _sum_over_one_axis(matmul: Op, shapes: Shapes) -> None:
    """The GPU's tiles walk one summed axis, so each factor is stored with those axes merged."""
    builder, kind = Builder.before(matmul), type_of(matmul.result)
    depth = type_of(matmul.operands[0]).rank - kind.rank + 1
    for number, first in enumerate((kind.rank - 1, kind.rank - 2)):
        factor = matmul.operands[number]
        sizes: list[Value | int] = list(shapes(factor))
        sizes[first : first + depth] = [reduce(builder.multiply, sizes[first : first + depth])]
        merged = list(map(builder.size, sizes))
        held = builder.to_buffer(builder.value("ash.in_order", [factor], factor.type, order="C"))
        ref = builder.value("ash.reshape", [held, *merged], types.ref(kind.dtype, kind.rank))
        matmul.operands[number] = builder.read(ref, merged)


def _keep_halves(narrowing: Op) -> None:
    """Tensor cores take f16 as it is, and add in f32 as the widened matmul does."""
    matmul = made_by(narrowing.operands[0], "ash.matmul")
    if matmul is None or type_of(matmul.result).dtype != np.float32:
        return
    builder = Builder.before(narrowing)
    factors = [half for wide in matmul.operands if (half := _unwidened(builder, wide)) is not None]
    if len(factors) == 2:
        kind = types.value_type(_HALF, type_of(matmul.result).rank)
        narrowing.result.replace_all_uses_with(builder.value("ash.matmul", factors, kind))


def _unwidened(builder: Builder, value: Value) -> Value | None:
    views = []
    while view := made_by(value, "ash.view"):
        views.append(View.of(view))
        value = view.operands[0]
    widening = made_by(value, "ash.cast")
    if widening is None or type_of(widening.operands[0]).dtype != _HALF:
        return None
    value = widening.operands[0]
    for step in reversed(views):
        value = builder.view(value, step)
    return value
