"""Turning and repeating arrays, and their triangles and diagonals."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from anyshape.frontend.numpy.routines.common import as_indices, cycled, line_or_axis
from anyshape.frontend.numpy.shortcuts import refuse_overlap, rotated
from anyshape.frontend.operands import one_axis
from anyshape.frontend.registry import routine


@routine(np.flipud)
def flipud(m: Any) -> Any:
    return np.flip(m, 0)


@routine(np.fliplr)
def fliplr(m: Any) -> Any:
    return np.flip(m, 1)


@routine(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    first, second = axes
    both = np.flip(m, (first, second))
    if k % 2 == 0:
        return both if k % 4 else np.asarray(m)[...]
    return np.swapaxes(np.flip(m, second) if k % 4 == 1 else np.flip(m, first), first, second)


@routine(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape)
    shifts = list(shift) if np.ndim(shift) else [shift]
    axes = list(axis) if np.ndim(axis) else [axis]
    count = len(axes) if len(shifts) == 1 else len(shifts)
    if not count:
        return np.copy(a)
    shifts, axes = (each * count if len(each) == 1 else each for each in (shifts, axes))
    for places, each in zip(shifts, axes, strict=True):
        moving = one_axis(each, a.ndim)
        a = rotated(a, moving, a.shape[moving] - int(places) % max(a.shape[moving], 1))
    return a


@routine(np.rollaxis)
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    axis, start = one_axis(axis, a.ndim), start + a.ndim if start < 0 else start
    return np.moveaxis(a, axis, start - (axis < start))


@routine(np.tile, creates=True)
def tile(A: Any, reps: Any) -> Any:
    counts = [operator.index(count) for count in (reps if np.ndim(reps) else [reps])]
    if isinstance(A, np.ndarray) and A.ndim > 1 and all(count == 1 for count in counts):
        return np.array(A, ndmin=len(counts))  # which keeps its order
    a = np.array(A, copy=None, ndmin=len(counts))
    pairs = list(zip([1] * (a.ndim - len(counts)) + counts, a.shape, strict=True))
    copies = np.empty([size for pair in pairs for size in pair], a.dtype)
    copies[...] = a[(None, slice(None)) * a.ndim]
    return copies.reshape([count * size for count, size in pairs])


@routine(np.repeat, method="repeat", creates=True)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = line_or_axis(np.atleast_1d(a), axis)
    length = a.shape[axis]
    if np.ndim(repeats) > 1:
        raise ValueError("repeats must have at most one axis")
    if not np.ndim(repeats):
        times = int(as_indices(repeats))
        if times < 0 and length:
            raise ValueError("negative dimensions are not allowed")
        times = max(times, 0)
        before, after = a.shape[:axis], a.shape[axis + 1 :]
        copies = np.empty((*before, length, times, *after), a.dtype)
        copies[...] = np.expand_dims(a, axis + 1)
        return copies.reshape((*before, length * times, *after))
    counts = np.broadcast_to(as_indices(repeats), length)
    if counts.min(initial=0) < 0:
        raise ValueError("repeats may not contain negative values.")
    if counts.sum(dtype=np.float64) > 2.0**62:
        raise ValueError("array is too big")
    # Each source marks where its run starts. Of those that start in one place, the last has any.
    sources, filled = np.zeros(counts.sum() + 1, np.intp), np.intp(0)
    for i in range(length):
        sources[filled] = i
        filled += counts[i]
    return np.take(a, np.maximum.accumulate(sources[:-1]), axis)


@routine(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    shape = tuple(new_shape) if np.ndim(new_shape) else (new_shape,)
    result = np.zeros(shape, np.asarray(a).dtype)
    return cycled(a, result.shape) if np.size(a) else result


@routine(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(np.tri(m.shape[-2:][0], m.shape[-1], k, bool), m, m.dtype.type(0))


@routine(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(np.tri(m.shape[-2:][0], m.shape[-1], k - 1, bool), m.dtype.type(0), m)


@routine(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    v = np.asarray(v)
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    result, line = np.zeros((len(v) + abs(k),) * 2, v.dtype), np.arange(len(v))
    result[line + max(-k, 0), line + max(k, 0)] = v
    return result


@routine(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Any:
    return np.diag(np.reshape(v, -1), k)


@routine(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if a.ndim > 2 and a.shape[1:] != a.shape[:-1]:
        raise ValueError("All dimensions of input must be of equal length")
    if wrap and a.ndim == 2:
        a.flat[:: a.shape[1] + 1] = val
        return
    refuse_overlap(a, val, "`np.fill_diagonal`")
    line = np.arange(min(a.shape))
    if not np.ndim(val):
        a[(line,) * a.ndim] = val
    elif np.size(val):
        a[(line,) * a.ndim] = np.take(val, line, mode="wrap")
