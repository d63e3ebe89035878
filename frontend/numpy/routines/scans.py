"""Running totals, and the other methods of ufuncs that take one element after another."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape.frontend.numpy.reductions import kind_of, result_dtype
from anyshape.frontend.numpy.routines.common import as_indices, into, laid_out_like
from anyshape.frontend.numpy.shortcuts import checked_indices, combiner_at, scanned
from anyshape.frontend.numpy.subscripts import combine_at
from anyshape.frontend.operands import given_dtype, one_axis
from anyshape.frontend.registry import UFUNC_METHODS, Entry, if_present, routine
from anyshape.runtime.errors import UnsupportedError


def _scan(ufunc: Any, a: Any, axis: int) -> None:
    """In place, for a ufunc that the dialect cannot scan with."""
    if a.ndim == 1:
        if len(a):
            total = a[0]
            for i in range(1, len(a)):
                total = ufunc(total, a[i])
                a[i] = total
    elif axis == a.ndim - 1:
        for row in a:
            _scan(ufunc, row, axis - 1)
    else:
        layers = np.moveaxis(a, axis, 0)
        for i in range(1, len(layers)):
            ufunc(layers[i - 1], layers[i], out=layers[i])


def accumulate(ufunc: Any, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    array = np.asarray(array)
    if not array.ndim:
        raise TypeError("cannot accumulate on a scalar")
    if dtype is None and out is not None:
        dtype = out.dtype
    wanted = result_dtype(ufunc, array.dtype, None if dtype is None else given_dtype(dtype))
    axis, kind = one_axis(axis, array.ndim), kind_of(ufunc, wanted)
    if kind:
        return into(out, scanned(kind, array.astype(wanted, copy=False), axis))
    result = laid_out_like(np.array(array, wanted), np.logical_not(array))
    _scan(ufunc, result, axis)
    return into(out, result)


def _running(ufunc: Any, a: Any, axis: Any, dtype: Any, out: Any) -> Any:
    if axis is None:
        return accumulate(ufunc, np.reshape(a, -1), 0, dtype, out)
    return accumulate(ufunc, np.atleast_1d(a), axis, dtype, out)


@routine(np.cumsum, method="cumsum")
def cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return _running(np.add, a, axis, dtype, out)


@routine(np.cumprod, method="cumprod")
def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return _running(np.multiply, a, axis, dtype, out)


def _register_cumulative(name: str, ufunc: Any) -> None:
    @routine(*if_present(name))
    def cumulative(
        x: Any,
        /,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: Any = False,
    ) -> Any:
        x = np.atleast_1d(x)
        if axis is None and x.ndim > 1:
            raise ValueError("an array with several axes needs `axis`")
        axis = one_axis(axis or 0, x.ndim)
        result = accumulate(ufunc, x, axis, dtype)
        if include_initial:
            shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
            edge = np.full_like(result, ufunc.identity, shape=shape)
            result = np.concatenate([edge, result], axis)
        return into(out, result)


_register_cumulative("cumulative_sum", np.add)
_register_cumulative("cumulative_prod", np.multiply)


def reduce_in_turn(ufunc: Any, a: Any, axes: Any, dtype: Any, initial: Any, where: Any) -> Any:
    """`reduce` for a ufunc that the dialect cannot reduce with."""
    if len(axes) > 1:
        ufunc.reduce([[1]], (0, 1))  # raises if the order matters
    a = a.astype(result_dtype(ufunc, a.dtype, dtype), copy=False)
    mask = np.moveaxis(np.broadcast_to(where, a.shape), axes, range(len(axes)))
    layers, start = np.moveaxis(a, axes, range(len(axes))), ufunc.identity
    shape = (math.prod(layers.shape[: len(axes)]), *layers.shape[len(axes) :])
    layers, start = layers.reshape(shape), start if initial is None else initial
    if start is None:
        if where is not True or not len(layers):
            raise ValueError(f"this reduction with {ufunc.__name__} needs `initial`")
        start, layers = layers[0], layers[1:]
    total = np.full(shape[1:], start, a.dtype)[()]
    mask = mask if where is True else mask.reshape(shape)
    for i, layer in enumerate(layers):
        step = ufunc(total, layer)
        total = step if where is True else np.where(mask[i], step, total)[()]
    return total


def reduceat(
    ufunc: Any, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    layers, starts = np.moveaxis(array, axis, 0), as_indices(indices)
    if starts.ndim != 1:
        raise ValueError("the indices of reduceat must have one axis")
    if np.any((starts < 0) | (starts >= len(layers))):
        raise IndexError(f"an index of reduceat is out of bounds for size {len(layers)}")
    dtype = result_dtype(ufunc, layers.dtype, None if dtype is None else given_dtype(dtype))
    result = layers[starts].astype(dtype, copy=False)
    for k, stop in enumerate(np.append(starts, len(layers))[1:]):
        total = result[k]
        for i in range(starts[k] + 1, stop):
            total = ufunc(total, layers[i].astype(dtype, copy=False))
        result[k] = total
    result = np.moveaxis(result, 0, axis)
    others = np.broadcast_to(np.any(array, axis, keepdims=True), result.shape)
    return into(out, laid_out_like(result, ~others))


def at(ufunc: Any, a: Any, indices: Any, b: Any = None, /) -> None:
    if not isinstance(a, np.ndarray):
        raise TypeError("first operand must be array")
    if (b is None) != (ufunc.nin == 1):
        raise ValueError("a second operand is needed for a binary ufunc, and for no other")
    if not a.flags.writeable:
        raise UnsupportedError("`ufunc.at` cannot write to a read-only array; pass a copy")
    kind = None if b is None else combiner_at(ufunc, a.dtype, b)
    if kind and a.ndim:
        terms = np.asarray(b).astype(a.dtype, copy=False)
        combine_at(kind, a, indices, np.negative(terms) if ufunc is np.subtract else terms)
        return
    keys = list(indices) if isinstance(indices, tuple) else [indices]
    if keys and all(isinstance(key, np.ndarray) and key.dtype.kind == "i" for key in keys):
        rest, places = a.shape[len(keys) :], checked_indices(a, keys)
    else:
        rest, grids = (), np.broadcast_arrays(*np.indices(a.shape, sparse=True))
        places = [np.array(grid[indices]) for grid in grids]
    shape, count = (*places[0].shape, *rest), places[0].size
    others = [] if b is None else [np.broadcast_to(np.array(b), shape).reshape(count, *rest)]
    places = [place.reshape(-1) for place in places]
    for k in range(count):
        where = tuple([place[k] for place in places])
        a[where] = ufunc(a[where], *[other[k] for other in others]).astype(a.dtype)


UFUNC_METHODS["accumulate"] = Entry("ufunc.accumulate", accumulate, interpreted=True)
UFUNC_METHODS["reduceat"] = Entry("ufunc.reduceat", reduceat, interpreted=True)
UFUNC_METHODS["at"] = Entry("ufunc.at", at, interpreted=True)
