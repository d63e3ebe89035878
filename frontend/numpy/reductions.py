"""Sums, extremes and statistics along axes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.elementwise import ELEMENTWISE, REDUCTIONS, identity
from anyshape.dialect.types import BOOL, F64, I64, DType, type_of
from anyshape.dialect.usedef import producer
from anyshape.frontend import memory, operands, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.numpy import ufuncs
from anyshape.frontend.numpy.formulas import select, with_number
from anyshape.frontend.operands import axes_of, deliver, flag, given_dtype, tensor
from anyshape.frontend.registry import UFUNC_METHODS, Entry, implements, unlisted
from anyshape.frontend.signals import unsupported
from anyshape.frontend.tensors import Tensor, Window, apply
from anyshape.frontend.values import is_integer

_F32, _U64 = np.dtype(np.float32), np.dtype(np.uint64)
_LAST_STEPS = 12
_LOGICAL = {"logical_and": "bitwise_and", "logical_or": "bitwise_or", "logical_xor": "bitwise_xor"}


@cache
def result_dtype(ufunc: np.ufunc, given: DType, dtype: DType | None) -> DType:
    return memory.supported(
        ufunc.reduce(np.zeros(1, given if dtype is None else dtype), dtype=dtype).dtype
    )


def _axes(axis: Any, values: Tensor) -> list[int]:
    if not values.shape and is_integer(axis):
        operands.one_axis(axis, 1)
        return []
    return axes_of(axis, len(values.shape))


def _kept(values: Tensor, rank: int, axes: Sequence[int], keepdims: Any = True) -> Tensor:
    if not flag(keepdims, "keepdims") or not axes:
        return values
    remaining = iter(range(rank))
    order = [None if axis in axes else next(remaining) for axis in range(rank)]
    return values.seen_through(Window.of_axes(values.shape, order))


def _spread(reduced: Tensor, source: Tensor, axes: Sequence[int]) -> Tensor:
    """A reduction's result, at each place of its source."""
    if not reduced.shape:
        return reduced
    others = [axis for axis in range(len(source.shape)) if axis not in axes]
    terms = [(own, axis, 1) for own, axis in enumerate(others)]
    return reduced.seen_through(Window(source.shape, [0] * len(others), terms))


def _mask(where: Any, values: Tensor) -> Tensor:
    mask = tensor(where, BOOL)
    message = ("`where` of shape ", mask.shape, " does not broadcast to ", values.shape)
    tensors.require_stretchable(mask.shape, values.shape, *message)
    return tensors.stretch(mask, values.shape)


def _require_elements(values: Tensor, axes: Sequence[int], message: str) -> None:
    some = dims.all_of(*(dims.lt(0, values.shape[axis]) for axis in axes))
    current().require(some, ValueError, message, ": the shape is ", values.shape)


def kind_of(ufunc: np.ufunc, dtype: DType) -> str | None:
    """The dialect's reduction for a ufunc, if it has one."""
    kind = _LOGICAL.get(ufunc.__name__, ufunc.__name__)
    if kind in ("fmax", "fmin") and dtype.kind in "biu":
        kind = {"fmax": "maximum", "fmin": "minimum"}[kind]
    return kind if kind in REDUCTIONS and dtype.kind in ELEMENTWISE[f"ash.{kind}"].kinds else None


def _combined(
    ufunc: np.ufunc,
    values: Tensor,
    axes: Sequence[int],
    dtype: DType | None = None,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    name, dtype = ufunc.__name__, result_dtype(ufunc, values.dtype, dtype)
    kind = kind_of(ufunc, dtype) or unsupported(f"`np.{name}.reduce` of {dtype}")
    work = _F32 if dtype == np.float16 and kind in ("add", "multiply") else dtype
    values = values.cast(dtype).cast(work)
    if initial is None and ufunc.identity is None:
        if where is not True:
            raise ValueError(f"reduction operation '{name}' needs 'initial' to use a where mask")
        message = f"zero-size array to reduction operation {name} which has no identity"
        _require_elements(values, axes, message)
    if where is not True:
        values = select(_mask(where, values), values, values.number(identity(kind, work)))
    result = tensors.reduce(kind, values, axes)
    if initial is not None:
        result = apply(kind, tensor(initial, dtype).cast(work), result)
    return result.cast(dtype)


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    values = tensor(array)
    axes, dtype = _axes(axis, values), None if dtype is None else given_dtype(dtype)
    if out is not None and dtype is None and ufunc.__name__ not in _LOGICAL:
        dtype = np.result_type(values.dtype, operands.out_array(out).dtype)
    if kind_of(ufunc, result_dtype(ufunc, values.dtype, dtype)) is None:
        in_turn = unlisted("scans.reduce_in_turn", "ufunc.reduce")
        result = tensor(in_turn(ufunc, memory.to_buffer(values), axes, dtype, initial, where))
    else:
        result = _combined(ufunc, values, axes, dtype, initial, where)
    return deliver(_kept(result, len(values.shape), axes, keepdims), out, "unsafe")


UFUNC_METHODS["reduce"] = Entry("ufunc.reduce", reduce)


def _register_total(ufunc: np.ufunc, function: Any) -> None:
    @implements(function, method=function.__name__)
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)


def _register_extreme(ufunc: np.ufunc, method: str, *functions: Any) -> None:
    @implements(*functions, method=method)
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)


def _is_from_reduction(values: Tensor) -> bool:
    """As distances are, give or take a few last steps."""
    op = producer(values.ir)
    for _ in range(_LAST_STEPS):
        if op is None or op.name not in (*ELEMENTWISE, "ash.read", "ash.to_buffer"):
            break
        op = producer(max(op.operands, key=lambda value: type_of(value).rank))
    return op is not None and op.name == "ash.reduce"


def _first_extreme(kind: str, values: Tensor, index: Tensor, axes: Sequence[int]) -> Tensor:
    hit = apply("equal", values, _spread(tensors.reduce(kind, values, axes), values, axes))
    if values.dtype.kind in "fc":
        hit = apply("bitwise_or", hit, apply("isnan", values))
    return tensors.reduce("minimum", select(hit, index, index.number(dims.INT_MAX)), axes)


def _first_float(kind: str, values: Tensor, index: Tensor, axes: Sequence[int]) -> Tensor:
    """The least pair of value and index. It is slower, but the values need no memory.

    The index rides in the low bits of a float, whose exponent is lower beside a NaN.
    """
    key = (values if kind == "minimum" else apply("negative", values)).cast(F64)
    missing, bits = apply("isnan", key), index.cast(_U64)
    exponent = select(missing, bits.number(1 << 52), bits.number(2 << 52))
    place = apply("from_bits", apply("bitwise_or", bits, exponent))
    pairs = apply("complex", select(missing, key.number(-np.inf), key), place)
    found = apply("to_bits", apply("imag", tensors.reduce("least", pairs, axes)))
    return apply("bitwise_and", found, found.number((1 << 52) - 1)).cast(I64)


def _register_search(kind: str, function: Any) -> None:
    @implements(function, method=function.__name__)
    def search(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        values = tensor(a)
        if isinstance(axis, (tuple, list)):
            raise TypeError("'tuple' object cannot be interpreted as an integer")
        axes = _axes(axis, values)
        _require_elements(values, axes, f"attempt to get {function.__name__} of an empty sequence")
        index = tensors.iota(values.shape, axes[0]) if axes else tensors.constant(0, I64)
        for each in axes[1:]:
            index = apply("multiply", index, tensors.of_size(values.shape[each]))
            index = apply("add", index, tensors.iota(values.shape, each))
        is_costly = values.dtype.kind == "f" and _is_from_reduction(values)
        find = _first_float if is_costly else _first_extreme
        first = find(kind, values, index, axes)
        return deliver(tensors.in_order(_kept(first, len(values.shape), axes, keepdims)), out)


_register_total(np.add, np.sum)
_register_total(np.multiply, np.prod)
_register_extreme(np.maximum, "max", np.max, np.amax)
_register_extreme(np.minimum, "min", np.min, np.amin)
_register_extreme(np.fmax, "", np.nanmax)
_register_extreme(np.fmin, "", np.nanmin)
_register_extreme(np.logical_or, "any", np.any)
_register_extreme(np.logical_and, "all", np.all)
_register_search("maximum", np.argmax)
_register_search("minimum", np.argmin)


def _population(values: Tensor, axes: Sequence[int], where: Any) -> Tensor:
    if where is True:
        return tensors.of_size(dims.product(values.shape[axis] for axis in axes))
    return tensors.reduce("add", _mask(where, values).cast(I64), axes)


def _quotient(total: Tensor, count: Tensor) -> Tensor:
    work = np.result_type(total.dtype, F64) if total.dtype.kind != "f" else total.dtype
    work = _F32 if work == np.float16 else work
    return apply("divide", total.cast(work), count.cast(work)).cast(total.dtype)


@implements(np.mean, method="mean")
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    values = tensor(a)
    axes = axes_of(axis, len(values.shape))
    final = given_dtype(dtype, F64 if values.dtype.kind in "biu" else values.dtype)
    work = _F32 if dtype is None and final == np.float16 else final
    total = _combined(np.add, values, axes, work, where=where)
    result = _quotient(total, _population(values, axes, where)).cast(final)
    return deliver(_kept(result, len(values.shape), axes, keepdims), out, "unsafe")


def _register_spread(function: Any, root: bool) -> None:
    @implements(function, method=function.__name__)
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: Any = None,
    ) -> Any:
        values, ddof = tensor(a), ddof if correction is None else correction
        axes = axes_of(axis, len(values.shape))
        work = given_dtype(dtype, F64 if values.dtype.kind in "biu" else values.dtype)
        count = _population(values, axes, where)
        if mean is None:
            centre = _quotient(_combined(np.add, values, axes, work, where=where), count)
            mean = _spread(centre, values, axes)
        gaps = ufuncs.of(np.subtract, values, mean)
        if gaps.dtype.kind == "c":
            squares = apply(
                "add", *(ufuncs.of(np.square, apply(p, gaps)) for p in ("real", "imag"))
            )
        else:
            squares = apply("multiply", gaps, gaps)
        total = _combined(np.add, squares, axes, None if dtype is None else work, where=where)
        result = _quotient(total, with_number("maximum", ufuncs.of(np.subtract, count, ddof), 0))
        result = ufuncs.of(np.sqrt, result).cast(result.dtype) if root else result
        return deliver(_kept(result, len(values.shape), axes, keepdims), out, "unsafe")


_register_spread(np.var, root=False)
_register_spread(np.std, root=True)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    mask = tensor(a, BOOL)
    axes = _axes(axis, mask)
    if len(axes) == len(mask.shape):
        tensors.count(mask)  # which gives the sum its range
    total = tensors.reduce("add", mask.cast(I64), axes)
    return memory.result(_kept(total, len(mask.shape), axes, keepdims))
