"""`widen-factors`: casts the factors of a matmul to the floats that the runtime's matmul takes."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, walk
from anyshape.dialect.builder import Builder, known
from anyshape.dialect.types import DType, type_of
from anyshape.dialect.usedef import made_by
from anyshape.dialect.views import Shapes, Term, View
from anyshape.passes.kernels.building import dense_buffer, volume

_F32 = np.dtype(np.float32)
_EXACT_IN_F32 = 2**24
_THIN = 3  # fewer rows or columns do not repay converting the other factor


def widen_factors(function: Op) -> bool:
    matmuls = [op for op in walk(function) if op.name == "ash.matmul"]
    narrow = [op for op in matmuls if any(type_of(v).dtype.itemsize < 4 for v in op.operands)]
    for op in narrow:
        builder, dtype = Builder.before(op), type_of(op.result).dtype
        sums = _in_floats(builder, op, dtype) if dtype.kind == "f" else _of_bytes(builder, op)
        op.result.replace_all_uses_with(sums)
    return bool(narrow)


def _in_floats(builder: Builder, matmul: Op, dtype: DType) -> Value:
    kind, factors = type_of(matmul.result), [_widened(builder, v, dtype) for v in matmul.operands]
    sums = builder.value(matmul.name, factors, types.value_type(dtype, kind.rank))
    if kind.dtype.kind == "i" and dtype == types.F64:  # so that a large sum wraps
        sums = builder.cast(sums, types.I64)
    return builder.cast(sums, kind.dtype)


def _of_bytes(builder: Builder, matmul: Op) -> Value:
    """Their sums are exact in `f64`, and in `f32` if they have few terms."""
    kind, shapes = type_of(matmul.result), Shapes()
    (left, right), sizes = map(shapes, matmul.operands), shapes(matmul.result)
    limits = [np.iinfo(type_of(factor).dtype) for factor in matmul.operands]
    exact = _EXACT_IN_F32 // math.prod(max(-each.min, each.max) for each in limits)
    is_short = builder.apply("less_equal", volume(builder, left[kind.rank - 1 :]), exact)
    shorter = builder.apply("minimum", volume(builder, sizes[:-1]), sizes[-1])
    is_thin = builder.apply("less", shorter, _THIN)

    def stored(sums: Value) -> list[Value]:
        return [dense_buffer(builder, sums)]

    def as_reduction() -> list[Value]:
        shape, summed = [*left, right[-1]], list(range(kind.rank - 1, len(left)))
        factors = []
        for factor, skipped in zip(matmul.operands, (len(left), kind.rank - 2), strict=True):
            terms = [Term(axis, axis + (axis >= skipped), 1) for axis in range(len(left))]
            spread = builder.view(factor, View(shape, [0] * len(left), terms))
            factors.append(builder.cast(spread, kind.dtype))
        products = builder.apply("multiply", *factors)
        return stored(builder.value("ash.reduce", [products], kind.mlir, kind="add", axes=summed))

    kinds = [types.ref(kind.dtype, kind.rank)]
    narrow, wide = (partial(_in_floats, builder, matmul, dtype) for dtype in (_F32, types.F64))
    in_floats = partial(
        builder.branch, is_short, kinds, lambda: stored(narrow()), lambda: stored(wide())
    )
    return builder.read(builder.branch(is_thin, kinds, as_reduction, in_floats)[0], sizes)


def _widened(builder: Builder, factor: Value, dtype: DType) -> Value:
    """The cast goes under the views that repeat elements, so that each is stored once."""
    views, source, repeating = list[View](), factor, 0
    while op := made_by(source, "ash.view"):
        views.append(view := View.of(op))
        source = op.operands[0]
        plain = {term.result for term in view.terms if isinstance(known(term.step), int)}
        if len(plain) < len(view.sizes) or len(view.terms) > len(view.starts):
            factor, repeating = source, len(views)
    factor = builder.cast(factor, dtype)
    for view in reversed(views[:repeating]):
        factor = builder.view(factor, view)
    return factor
