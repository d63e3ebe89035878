"""Making arrays, and converting to them."""

from __future__ import annotations

from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Condition
from anyshape.dialect.types import DTYPES, F64, I64, DType
from anyshape.frontend import layout, memory, numbers, operands, slicing, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch
from anyshape.frontend.numpy import shaping, ufuncs
from anyshape.frontend.numpy.formulas import select, with_number
from anyshape.frontend.operands import flag, given_dtype, tensor
from anyshape.frontend.registry import FUNCTIONS, implements
from anyshape.frontend.signals import unsupported
from anyshape.frontend.tensors import Shape, Tensor, Window, apply
from anyshape.frontend.values import Array, Scalar, constant, integer, python_type


def _filled(shape: Shape, value: Any, dtype: DType) -> Tensor:
    shape = operands.reserve(shape, dtype)
    if value is None:
        return operands.undefined(shape, dtype)
    # Only a Python integer is checked. Anything else is cast, as `np.copyto` does.
    filler = tensor(value, dtype) if python_type(value) is int else tensor(value).cast(dtype)
    return tensors.fit(filler, shape)


def _new(shape: Any, value: Any, dtype: Any, order: Any) -> Array:
    order = constant(order, "`order`") or "C"
    if order not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    return memory.to_buffer(
        tensors.in_order(_filled(operands.sizes(shape), value, given_dtype(dtype)), order)
    )


def _new_like(prototype: Any, value: Any, dtype: Any, order: Any, shape: Any) -> Array:
    source = operands.array(prototype)
    dtype = given_dtype(dtype, source.dtype)
    values = _filled(source.sizes if shape is None else operands.sizes(shape), value, dtype)
    return layout.new_in_order(values, order, source)


def _register_filled(plain: Any, like: Any, value: int | None) -> None:
    @implements(plain, creates=True)
    def create(shape: Any, dtype: Any = None, order: Any = "C") -> Array:
        return _new(shape, value, dtype, order)

    @implements(like, creates=True)
    def create_like(
        a: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None
    ) -> Array:
        return _new_like(a, value, dtype, order, shape)


_register_filled(np.empty, np.empty_like, None)
_register_filled(np.zeros, np.zeros_like, 0)
_register_filled(np.ones, np.ones_like, 1)


@implements(np.ndarray, creates=True)
def ndarray(shape: Any, dtype: Any = None, *, order: Any = "C") -> Array:
    return _new(shape, None, dtype, order)


@implements(np.from_dlpack, creates=True)
def from_dlpack(x: Any, /, *, copy: Any = None) -> Any:
    source = operands.array(x)
    return array(memory.view(source, Window.of_axes(source.sizes, range(source.ndim))), copy=copy)


@implements(np.full, creates=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Array:
    natural = operands.dtype_of(fill_value)
    return _new(shape, fill_value, natural if dtype is None else dtype, order)


@implements(np.full_like, creates=True)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: Any = True,
    shape: Any = None,
) -> Array:
    operands.dtype_of(fill_value)
    return _new_like(a, fill_value, dtype, order, shape)


@implements(np.array, creates=True)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: Any = False,
    ndmin: Any = 0,
) -> Any:
    dtype = None if dtype is None else given_dtype(dtype)
    copy, order = constant(copy, "`copy`"), constant(order, "`order`") or "K"
    source = operands.array(object) if isinstance(object, (Array, np.ndarray)) else None

    def copied() -> Array:
        if copy is not None and not copy:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        if source is None:
            return layout.new_in_order(tensor(object, dtype), order, None)
        return layout.new_in_order(tensor(source, dtype), order, source)

    usable: Condition = False
    if source is not None and not copy and (dtype is None or dtype == source.dtype):
        usable = order not in ("C", "F") or layout.is_contiguous(source, order)
    result = branch(usable, lambda: source, copied)
    extra = constant(ndmin, "`ndmin`") - result.ndim
    if extra <= 0:
        return result
    return memory.view(result, Window.of_axes(result.sizes, [*[None] * extra, *range(result.ndim)]))


@implements(np.asarray, np.asanyarray, creates=True)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray, creates=True)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray, creates=True)
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy, creates=True)
def copy(a: Any, order: Any = "K", subok: Any = False) -> Any:
    return array(a, order=order)


def _register_array_of_flat() -> None:
    """In some releases of NumPy, a flat iterator ignores the request for a copy."""
    entry, probe = FUNCTIONS[np.array], np.zeros(1)

    @wraps(array)
    def convert(*arguments: Any, **keywords: Any) -> Any:
        if arguments and python_type(arguments[0]) is np.flatiter:
            keywords["copy"] = None
        return entry(*arguments, **keywords)

    if np.shares_memory(probe, np.array(probe.flat)):
        FUNCTIONS[np.array] = replace(entry, function=convert, settles=False)


_register_array_of_flat()


@implements(method="copy")
def copy_method(a: Any, order: Any = "C") -> Any:
    return a if isinstance(a, Scalar) else array(a, order=order)


@implements(np.astype, method="astype")
def astype(
    a: Any,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: Any = True,
    copy: Any = True,
) -> Any:
    dtype, casting = given_dtype(dtype), constant(casting, "`casting`")
    if not np.can_cast(a.dtype, dtype, casting):
        raise TypeError(f"Cannot cast from {a.dtype} to {dtype} according to the rule {casting!r}")
    if isinstance(a, (Scalar, np.generic)):
        return Scalar(tensor(a, dtype).ir)
    return array(a, dtype, copy=flag(copy, "copy") or None, order=order)


def _register_scalar_type(kind: type) -> None:
    @implements(kind)
    def convert(value: Any, /) -> Any:
        if operands.shape_of(value):
            return asarray(value, kind)
        return Scalar(tensor(value, np.dtype(kind)).ir)


for _dtype in DTYPES:
    _register_scalar_type(_dtype.type)


@implements(np.arange, creates=True)
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Array:
    if stop is None:
        start, stop = None, start
    given = [0 if start is None else start, stop, 1 if step is None else step]
    bounds = [tensor(value) for value in given]
    natural = np.result_type(I64, *(bound.dtype for bound in bounds))
    dtype, emitter = given_dtype(dtype, natural), current()
    if any(bound.shape for bound in bounds) or natural.kind == "c" or dtype.kind == "b":
        unsupported("`np.arange` of arrays, booleans or complex numbers")
    emitter.require(numbers.nonzero(bounds[2].ir), ZeroDivisionError, "division by zero")
    if natural == I64:
        first, last, stride = (numbers.to_int(bound.ir) for bound in bounds)
        count = numbers.size_of(slicing.range_length(first, last, stride))
        if dtype != I64:
            _check_first_two(first, stride, count, dtype)
        shape = operands.reserve((count,), dtype)
        values = tensors.iota(shape)
        values = values if step is None else apply("multiply", values, tensor(stride))
        return memory.to_buffer(
            (values if start is None else apply("add", values, tensor(first))).cast(dtype)
        )
    exact = ufuncs.of(np.divide, ufuncs.of(np.subtract, given[1], given[0]), given[2]).cast(F64)
    reasonable = with_number("less", apply("absolute", exact), 2.0**63)
    emitter.require(emitter.condition(reasonable.ir), ValueError, "arange: cannot compute length")
    count = dims.maximum(emitter.symbol(apply("ceil", exact).cast(I64).ir), 0)
    shape = operands.reserve((count,), dtype)
    # As NumPy does it: the step is the difference of the first two elements, in their dtype.
    work = np.dtype(np.float32) if dtype == np.float16 else dtype
    origin = bounds[0].cast(dtype).cast(work)
    second = ufuncs.of(np.add, given[0], given[2]).cast(dtype).cast(work)
    index = tensors.iota(shape)
    values = apply(
        "add", origin, apply("multiply", index.cast(work), apply("subtract", second, origin))
    )
    return memory.to_buffer(select(with_number("equal", index, 1), second, values).cast(dtype))


def _check_first_two(first: Any, step: Any, count: dims.Size, dtype: DType) -> None:
    """NumPy assigns these two, which checks them, and lets the others wrap around."""
    if dtype.kind in "iu":
        branch(dims.lt(0, count), lambda: tensor(first, dtype) and None)
        branch(
            dims.lt(1, count), lambda: tensor(numbers.binary("add", first, step), dtype) and None
        )


@implements(np.linspace, creates=True)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    count, emitter, closed = numbers.size_of(num), current(), flag(endpoint, "endpoint")
    message = ("Number of samples, ", count, ", must be non-negative.")
    emitter.require(dims.le(0, count), ValueError, *message)
    work = np.result_type(operands.promoted(start, stop), 1.0)
    dtype = given_dtype(dtype, work)
    first, last = tensor(start, work), tensor(stop, work)
    delta = apply("subtract", last, first)
    shape = operands.reserve((count, *delta.shape), dtype)
    index, parts = tensors.iota(shape), tensors.of_size(count - closed)
    divisible, divisor = with_number("greater", parts, 0), parts.cast(work)
    step = apply("divide", delta, divisor)
    vanishes = operands.any_true(with_number("equal", step, 0))
    # (index / parts) * delta if the step underflows, and index * delta if there is no step.
    scale = select(apply("bitwise_and", divisible, vanishes), divisor, divisor.number(1))
    factor = select(apply("bitwise_and", divisible, apply("invert", vanishes)), step, delta)
    values = apply(
        "add", apply("multiply", apply("divide", index.cast(work), scale), factor), first
    )
    if closed:
        at_end = apply("bitwise_and", divisible, apply("equal", index, parts))
        values = select(at_end, last, values)
    if dtype.kind in "iu" and work.kind == "f":
        values = apply("floor", values)
    votes = [tensors.stretch(delta, shape)] * (len(delta.shape) > 1)
    result = memory.to_buffer(layout.elected(values.cast(dtype), votes))
    result = shaping.moveaxis(result, 0, axis) if constant(axis, "the axis") else result
    if not flag(retstep, "retstep"):
        return result
    has_step = dims.lt(0, count - closed)
    return result, branch(has_step, lambda: memory.result(step), lambda: np.nan)


@implements(np.eye, creates=True)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None, order: Any = "C") -> Array:
    matrix = _banded("equal", N, M, k, dtype)
    return (
        matrix
        if order == "C"
        else _new(tuple(map(integer, matrix.sizes)), matrix, matrix.dtype, order)
    )


@implements(np.identity, creates=True)
def identity(n: Any, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype)


@implements(np.tri, creates=True)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Array:
    sizes = operands.sizes((N, N if M is None else M))
    rows, columns = (integer(dims.maximum(size, 0)) for size in sizes)
    return _banded("less_equal", rows, columns, k, dtype)


def _banded(test: str, rows: Any, columns: Any, k: Any, dtype: Any) -> Array:
    dtype = given_dtype(dtype)
    shape = operands.reserve(operands.sizes((rows, rows if columns is None else columns)), dtype)
    diagonal = apply("subtract", tensors.iota(shape, 1), tensors.iota(shape, 0))
    band = apply(test, diagonal, tensors.of_size(numbers.size_of(k)))
    return memory.to_buffer(tensors.in_order(band.cast(dtype)))
