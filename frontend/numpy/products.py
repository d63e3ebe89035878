"""Products of vectors, matrices and stacks of them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.types import DType
from anyshape.dialect.usedef import made_by
from anyshape.frontend import memory, tensors
from anyshape.frontend.numpy import shaping, ufuncs
from anyshape.frontend.operands import axes_of, deliver, given_dtype, require_equal, tensor
from anyshape.frontend.registry import implements
from anyshape.frontend.tensors import Shape, Tensor, Window, apply
from anyshape.frontend.values import constant, is_integer

_F32 = np.dtype(np.float32)


def working(dtype: DType) -> DType:
    return _F32 if dtype == np.float16 else dtype


def _factors(a: Tensor, b: Tensor, dtype: DType) -> tuple[Tensor, Tensor] | None:
    """What to give a matmul, which widens halves and bytes itself. None if it cannot sum these."""
    narrow = _before_widening(a), _before_widening(b)
    given = {side.dtype.char for side in narrow}
    are_bytes = given <= set("bB") and dtype.kind in "iu" and dtype.itemsize <= 4
    if are_bytes or (given == {"e"} and dtype == _F32):
        return narrow
    return (a.cast(dtype), b.cast(dtype)) if dtype.kind in "fc" else None


def _before_widening(values: Tensor) -> Tensor:
    like = made_by(values.ir, "ash.like")  # as `astype` leaves it
    cast = made_by(like.operands[0] if like else values.ir, "ash.cast")
    narrow = values if cast is None else Tensor(cast.operands[0], values.shape)
    return narrow if np.can_cast(narrow.dtype, values.dtype) else values


def _placed(values: Tensor, shape: Shape, places: Sequence[int]) -> Tensor:
    """Puts each axis at a place of a larger shape."""
    terms = [(axis, place, 1) for axis, place in enumerate(places)]
    return values.seen_through(Window(shape, [0] * len(places), terms))


def _contract(a: Tensor, b: Tensor, a_axes: Sequence[int], b_axes: Sequence[int]) -> Tensor:
    """Sums products over pairs of axes. The result has the other axes of `a`, then of `b`."""
    inner = tuple(a.shape[axis] for axis in a_axes)
    message = ("shapes ", a.shape, " and ", b.shape, " are not aligned")
    require_equal(inner, [b.shape[axis] for axis in b_axes], *message)
    dtype = np.result_type(a.dtype, b.dtype)
    a_free = [axis for axis in range(len(a.shape)) if axis not in a_axes]
    b_free = [axis for axis in range(len(b.shape)) if axis not in b_axes]
    outer = (*(a.shape[axis] for axis in a_free), *(b.shape[axis] for axis in b_free))
    if a_free and b_free and inner and (factors := _factors(a, b, dtype)):
        a, b = factors
        left, right = _permuted(a, [*a_free, *a_axes]), _permuted(b, [*b_axes, *b_free])
        return product_over(left, right, len(inner)).cast(dtype)
    a, b = (side.cast(dtype).cast(working(dtype)) for side in (a, b))
    shape, summed = (*outer, *inner), list(range(len(outer), len(outer) + len(inner)))
    sides = []
    for side, free, paired, first in ((a, a_free, a_axes, 0), (b, b_free, b_axes, len(a_free))):
        places = dict(
            zip([*free, *paired], [*range(first, first + len(free)), *summed], strict=True)
        )
        sides.append(_placed(side, shape, [places[axis] for axis in range(len(side.shape))]))
    return tensors.in_order(tensors.reduce("add", apply("multiply", *sides), summed).cast(dtype))


def _permuted(values: Tensor, axes: Sequence[int | None]) -> Tensor:
    return values.seen_through(Window.of_axes(values.shape, axes))


def _reshaped(values: Tensor, shape: Shape) -> Tensor:
    if shape == values.shape:
        return values
    return memory.read(shaping.reshaped(memory.to_buffer(tensors.in_order(values)), shape))


def product_over(a: Tensor, b: Tensor, depth: int, stacked: int = 0) -> Tensor:
    """`[*stack, *rows, *k]` times `[*stack, *k, *columns]`, where k stands for `depth` axes.

    Only the columns have to merge, so `a` is read in place even if it is a view of windows.
    """
    leading, columns = a.shape[: -depth - 1], b.shape[stacked + depth :]
    b = _reshaped(b, (*b.shape[: stacked + depth], dims.product(columns)))
    axes = [*range(stacked), *[None] * (len(leading) - stacked), *range(stacked, len(b.shape))]
    b = tensors.stretch(_permuted(b, axes), (*leading, *b.shape[stacked:]))
    return _reshaped(_matrix_product(a, b, depth), (*a.shape[:-depth], *columns))


def _matrix_product(a: Tensor, b: Tensor, depth: int = 1) -> Tensor:
    times = partial(tensors.matmul, depth=depth)
    if a.dtype.kind != "c":
        return times(a, b)
    (p, q), (r, s) = ([apply(part, side) for part in ("real", "imag")] for side in (a, b))
    re = apply("subtract", times(p, r), times(q, s))
    return apply("complex", re, apply("add", times(p, s), times(q, r)))


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    a, b = tensor(x1), tensor(x2)
    if not a.shape or not b.shape:
        raise ValueError("matmul: an operand does not have enough dimensions")
    dtype = given_dtype(dtype, np.result_type(a.dtype, b.dtype))
    if not all(np.can_cast(side.dtype, dtype, "same_kind") for side in (a, b)):
        raise TypeError(f"matmul: cannot cast an operand to {dtype}")
    a, b = a.cast(dtype), b.cast(dtype)
    if min(len(a.shape), len(b.shape)) == 1:
        return deliver(_contract(a, b, [len(a.shape) - 1], [max(len(b.shape) - 2, 0)]), out)
    message = ("matmul: the inner sizes of ", a.shape, " and ", b.shape, " differ")
    require_equal(a.shape[-1:], b.shape[-2:-1], *message)
    batch = tensors.common_shape([a.shape[:-2], b.shape[:-2]])
    factors = _factors(a, b, dtype)
    a, b = (tensors.stretch(side, (*batch, *side.shape[-2:])) for side in factors or (a, b))
    if factors:
        return deliver(_matrix_product(a, b).cast(dtype), out)
    shape, k = (*a.shape, b.shape[-1]), len(batch)
    left, right = _placed(a, shape, range(k + 2)), _placed(b, shape, [*range(k), k + 1, k + 2])
    total = tensors.reduce("add", apply("multiply", left, right), [k + 1])
    return deliver(tensors.in_order(total), out)


@implements(np.dot, method="dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    left, right = tensor(a), tensor(b)
    if not left.shape or not right.shape:
        return deliver(ufuncs.of(np.multiply, left, right), out, "no")
    product = _contract(left, right, [len(left.shape) - 1], [max(len(right.shape) - 2, 0)])
    return deliver(product, out, "no")


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    left, right = tensor(a), tensor(b)
    if not left.shape or not right.shape:
        return dot(a, b)
    return memory.result(_contract(left, right, [len(left.shape) - 1], [len(right.shape) - 1]))


def _conjugated(values: Tensor) -> Tensor:
    return apply("conjugate", values) if values.dtype.kind == "c" else values


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    left, right = _conjugated(shaping.flat_values(a)), shaping.flat_values(b)
    return memory.result(_contract(left, right, [0], [0]))


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, out: Any = None, *, axis: Any = -1) -> Any:
    a, b = (tensor(shaping.moveaxis(x, axis, -1)) for x in (x1, x2))
    require_equal(a.shape[-1:], b.shape[-1:], "vecdot: ", a.shape, " and ", b.shape, " differ")
    dtype = np.result_type(a.dtype, b.dtype)
    terms = apply("multiply", _conjugated(a).cast(working(dtype)), b.cast(working(dtype)))
    return deliver(tensors.reduce("add", terms, [len(terms.shape) - 1]).cast(dtype), out)


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    left, right = shaping.flat_values(a), shaping.flat_values(b)
    shape = (*left.shape, *right.shape)
    product = ufuncs.of(np.multiply, _placed(left, shape, [0]), _placed(right, shape, [1]))
    return deliver(tensors.in_order(product), out)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    left, right, axes = tensor(a), tensor(b), constant(axes, "`axes`")
    first, second = (range(-axes, 0), range(axes)) if is_integer(axes) else axes
    pairs = axes_of(first, len(left.shape)), axes_of(second, len(right.shape))
    return memory.to_buffer(_contract(left, right, *pairs))
