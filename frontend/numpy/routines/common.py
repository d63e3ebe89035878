"""What several families of routines share."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape.frontend.operands import axes_of, one_axis


def along(axis: int, item: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, item)


def empty_as(model: Any, shape: Any) -> Any:
    """In Fortran order if only that describes the model, and otherwise in C order."""
    if model.ndim > 1 and model.flags.fnc:
        return np.empty(shape, model.dtype, "F")
    return np.empty(shape, model.dtype)


def laid_out_as(values: Any, model: Any) -> Any:
    if model.ndim < 2:
        return values
    result = empty_as(model, values.shape)
    result[...] = values
    return result


def laid_out_like(values: Any, model: Any) -> Any:
    """With the axes in the order of the model's, whose values are never computed."""
    if np.ndim(values) < 2:
        return values
    result = np.empty_like(model, values.dtype, shape=values.shape)
    result[...] = values
    return result


def into(out: Any, result: Any) -> Any:
    if out is None:
        return result
    if out.shape != result.shape:
        raise ValueError(f"the output has shape {out.shape}, but the result has {result.shape}")
    np.copyto(out, result, casting="unsafe")
    return out


def as_indices(given: Any) -> Any:
    """An array of `intp`. Only a list may hold floats, as an empty one does."""
    if isinstance(given, np.ndarray):
        return given.astype(np.intp, casting="safe", copy=False)
    return np.asarray(given).astype(np.intp)


def in_bounds(places: Any, size: Any, mode: Any, error: Any = None) -> Any:
    """Indices under one of NumPy's modes. With no `error`, "raise" is left to their use."""
    if mode == "wrap":
        return places % size
    if mode == "clip":
        return np.clip(places, 0, size - 1)
    if mode != "raise":
        raise ValueError("clipmode must be one of 'clip', 'raise', or 'wrap'")
    if error and np.any((places < 0) | (places >= size)):
        raise error("an index is out of bounds")
    return places


def line_or_axis(arr: Any, axis: Any) -> tuple[Any, int]:
    """With no axis, the array is taken as one line."""
    a = np.reshape(arr, -1) if axis is None else np.asarray(arr)
    return a, one_axis(axis or 0, a.ndim)


def cycled(values: Any, shape: Any) -> Any:
    """A new array of a shape, filled with the values again and again. There has to be one."""
    line, count = np.reshape(values, -1), math.prod(shape)
    copies = np.empty((-(-count // max(len(line), 1)), min(len(line), count)), line.dtype)
    copies[...] = line[: copies.shape[1]]
    return copies.reshape(-1)[:count].reshape(shape)


def inexact(x: Any) -> Any:
    x = np.asarray(x)
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def merged_last(a: Any, axis: Any) -> Any:
    """The axes to reduce, merged into a last one."""
    axes = axes_of(axis, a.ndim)
    moved = np.moveaxis(a, axes, range(-len(axes), 0))
    kept = moved.shape[: a.ndim - len(axes)]
    return moved.reshape((*kept, math.prod([a.shape[k] for k in axes])))


def with_axes_kept(result: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    if not keepdims:
        return result
    return np.expand_dims(result, [k - a.ndim for k in axes_of(axis, a.ndim)])
