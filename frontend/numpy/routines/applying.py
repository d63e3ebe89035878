"""Functions that call a function of the user's, which is traced with the rest."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.registry import routine
from anyshape.frontend.signals import unsupported


@routine(np.fromfunction, creates=True)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    grids = np.broadcast_arrays(*np.indices(shape, dtype, sparse=True))
    if min([0, *shape]) < 0:
        raise ValueError("negative dimensions are not allowed")
    return function(*[grid.copy() for grid in grids], **kwargs)


@routine(np.fromiter, creates=True)
def fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    found = np.array([np.dtype(dtype).type(item) for item in iter], dtype)
    if len(found) < count:
        raise ValueError(f"iterator too short: expected {count} items but got {len(found)}")
    return found if count < 0 else found[:count]


@routine(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    lines = np.moveaxis(arr, axis, -1)
    stack = lines.shape[:-1]
    if 0 in stack:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first = np.asarray(func1d(lines[(0,) * len(stack)], *args, **kwargs))
    result = np.empty((*stack, *first.shape), first.dtype)
    result[(0,) * len(stack)] = first
    for index in np.ndindex(stack):
        if any(index):
            result[index] = func1d(lines[index], *args, **kwargs)
    place = axis % lines.ndim
    return np.moveaxis(result, range(len(stack), result.ndim), range(place, place + first.ndim))


@routine(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = np.asarray(x)
    if not isinstance(condlist, (list, tuple)):
        if np.ndim(condlist) != x.ndim:
            unsupported("`np.piecewise` without a list of conditions")
        condlist = [condlist]
    if not x.ndim:
        conditions = [np.reshape(each, 1) for each in condlist]
        return piecewise(x.reshape(1), conditions, funclist, *args, **kw).reshape(())
    masks = [np.asarray(condition, bool) for condition in condlist]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(masks, 0))
    result = np.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            result[mask] = piece
        elif mask.any():
            result[mask] = piece(x[mask], *args, **kw)
    return result


def vectorized(function: Any, otypes: Any, excluded: Any, arguments: Any, keywords: Any) -> Any:
    """A call of what `np.vectorize` gives. As there, the first result decides the dtypes."""
    given = dict(enumerate(arguments)) | keywords
    keys = [key for key in given if key not in excluded]
    arrays = np.broadcast_arrays(*[given[key] for key in keys])

    def call(values: Any) -> Any:
        own = given | dict(zip(keys, values, strict=True))
        return function(*[own[k] for k in range(len(arguments))], **{k: own[k] for k in keywords})

    if otypes is None:
        if not arrays[0].size:
            raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
        first = call([array[(0,) * array.ndim] for array in arrays])
        if any(map(np.ndim, parts := first if isinstance(first, tuple) else (first,))):
            unsupported("`np.vectorize` of a function that gives arrays", "write a loop")
        otypes = [np.asarray(part).dtype for part in parts]
    model: Any = False  # for the order of a ufunc's result
    for key in keys:
        model = np.logical_or(model, np.array(given[key]))
    results = tuple([np.empty_like(model, dtype) for dtype in otypes])
    for index in np.ndindex(results[0].shape):
        found = call([array[index].item() for array in arrays])
        for result, part in zip(results, found if len(results) > 1 else [found], strict=True):
            result[index] = part
    return results if len(results) > 1 else results[0]


def with_loops(function: Any, loops: Any, arguments: Any, out: Any) -> Any:
    """A call of what `numba.vectorize` gives. `loops` are as `ufunc.types`, if it declares some."""
    arrays, wanted = [np.asarray(each) for each in arguments], None
    if loops:
        fitting = [
            loop
            for loop in loops
            if all(_fits(arguments[k], loop[k]) for k in range(len(arguments)))
        ]
        if not fitting:
            raise TypeError("the ufunc is not supported for the input types")
        arrays = [each.astype(fitting[0][k], copy=False) for k, each in enumerate(arrays)]
        wanted = fitting[0][-1]
    arrays = list(np.broadcast_arrays(*arrays))
    shape = arrays[0].shape
    if wanted is None:
        lines = [each.reshape(-1) for each in arrays]
        results = [function(*[each[k] for each in lines]) for k in range(len(lines[0]))]
        result = np.array(results).reshape(shape)
    else:
        result = np.empty(shape, wanted)
        for index in np.ndindex(shape):
            result[index] = function(*[each[index] for each in arrays])
    if out is None:
        return result[()]
    np.copyto(out, result)
    return out


def _fits(value: Any, code: str) -> bool:
    given = value if type(value) in (int, float, complex) else np.asarray(value)
    return bool(np.result_type(given, np.dtype(code)) == np.dtype(code))
