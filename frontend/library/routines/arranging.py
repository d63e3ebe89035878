"""Functions that move elements about."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from anyshape.frontend.library.operands import one_axis
from anyshape.frontend.library.registry import SUBSCRIPTS, Entry, routine, unsupported
from anyshape.frontend.library.routines.scans import into
from anyshape.frontend.library.shortcuts import rotated

_ALL = slice(None)


def along(axis: int, item: Any) -> tuple[Any, ...]:
    return (*[_ALL] * axis, item)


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


@routine(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    parts = [np.atleast_1d(part) for part in tup]
    if not parts:
        raise ValueError("need at least one array to concatenate")
    return np.concatenate(parts, int(parts[0].ndim > 1), dtype=dtype, casting=casting)


@routine(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return np.concatenate([np.atleast_2d(part) for part in tup], dtype=dtype, casting=casting)


@routine(np.dstack)
def dstack(tup: Any) -> Any:
    return np.concatenate([np.atleast_3d(part) for part in tup], 2)


@routine(np.column_stack)
def column_stack(tup: Any) -> Any:
    return np.concatenate([p if np.ndim(p) > 1 else np.atleast_2d(p).T for p in tup], 1)


@routine(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate((np.asarray(arr), np.asarray(values)), axis)


@routine(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    axis = one_axis(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        cuts = [0, *indices_or_sections, ary.shape[axis]]
    elif indices_or_sections <= 0:
        raise ValueError("number sections must be larger than 0.")
    else:
        each, extra = divmod(ary.shape[axis], indices_or_sections)
        cuts = [k * each + min(k, extra) for k in list(range(indices_or_sections + 1))]
    return [ary[along(axis, slice(cuts[k], cuts[k + 1]))] for k in range(len(cuts) - 1)]


@routine(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if not np.ndim(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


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
    return np.swapaxes(np.flip(m, second if k % 4 == 1 else first), first, second)


@routine(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape)
    shifts = list(shift) if np.ndim(shift) else [shift]
    axes = list(axis) if np.ndim(axis) else [axis]
    count = max(len(shifts), len(axes))
    shifts, axes = (each * count if len(each) == 1 else each for each in (shifts, axes))
    for places, each in zip(shifts, axes, strict=True):
        moving = one_axis(each, a.ndim)
        a = rotated(a, moving, a.shape[moving] - int(places) % max(a.shape[moving], 1))
    return a


@routine(np.tile, creates=True)
def tile(A: Any, reps: Any) -> Any:
    counts = [operator.index(count) for count in (reps if np.ndim(reps) else [reps])]
    a = np.array(A, copy=None, ndmin=len(counts))
    pairs = list(zip([1] * (a.ndim - len(counts)) + counts, a.shape, strict=True))
    copies = np.empty([size for pair in pairs for size in pair], a.dtype)
    copies[...] = a[(None, _ALL) * a.ndim]
    return copies.reshape([count * size for count, size in pairs])


@routine(np.take, method="take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    a = np.reshape(a, -1) if axis is None else np.atleast_1d(a)
    axis, given = one_axis(axis or 0, a.ndim), np.asarray(indices)
    casting: Any = "same_kind" if isinstance(indices, np.ndarray) else "unsafe"
    places = given.astype(np.intp, casting=casting, copy=False)
    if mode == "wrap":
        places = places % a.shape[axis]
    elif mode == "clip":
        places = np.clip(places, 0, a.shape[axis] - 1)
    elif mode != "raise":
        raise ValueError("clipmode must be one of 'clip', 'raise', or 'wrap'")
    found = a[along(axis, np.asarray(places))]
    return into(out, found.copy() if found.ndim > 1 else found)


def _along_axis(shape: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if len(shape) != indices.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    grids, axis = np.indices(shape, sparse=True), one_axis(axis, len(shape))
    return (*grids[:axis], indices, *grids[axis + 1 :])


@routine(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr = arr.reshape(-1) if axis is None else arr
    return arr[_along_axis(arr.shape, indices, axis or 0)]


@routine(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        unsupported("`np.put_along_axis` without an axis")
    arr[_along_axis(arr.shape, indices, axis)] = values


@routine(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    return np.nonzero(np.reshape(a, -1))[0]


@routine(np.argwhere)
def argwhere(a: Any) -> Any:
    if not np.ndim(a):
        return np.zeros((int(bool(a)), 0), np.intp)
    return np.stack(np.nonzero(a)).T


@routine(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> Any:
    sizes = list(shape) if np.ndim(shape) else [shape]
    if order == "F":
        return unravel_index(indices, sizes[::-1])[::-1]
    rest = np.asarray(indices).astype(np.intp, casting="same_kind")[()]
    found: tuple[Any, ...] = ()
    if np.any(rest < 0) or (np.size(rest) and 0 in sizes):
        raise ValueError("an index is out of bounds for the shape")
    for size in reversed(sizes):
        rest, found = rest // size, (rest % size, *found)
    if np.any(rest):
        raise ValueError("an index is out of bounds for the shape")
    return found


def _spread(lines: list[Any], sparse: Any) -> list[Any]:
    """Each line along an axis of its own."""
    rank = len(lines)
    grids = [line[(*[None] * k, _ALL, *[None] * (rank - k - 1))] for k, line in enumerate(lines)]
    return grids if sparse else list(np.broadcast_arrays(*grids))


@routine(np.meshgrid, creates=True)
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    grids = _spread([np.reshape(x, -1) for x in xi], sparse)
    if indexing == "xy" and len(grids) > 1:
        grids = [grid.swapaxes(0, 1) for grid in grids]
    return tuple(grid.copy() if copy else grid for grid in grids)


@routine(np.indices, creates=True)
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    if not sparse and min([0, *dimensions]) < 0:
        raise ValueError("negative dimensions are not allowed")
    grids = _spread([np.arange(size, dtype=dtype) for size in dimensions], sparse)
    return tuple(grids) if sparse else np.stack(grids)


@routine(np.ix_)
def ix_(*args: Any) -> Any:
    lines = [np.asarray(line) for line in args]
    if any(line.ndim != 1 for line in lines):
        raise ValueError("Cross index must be 1 dimensional")
    return tuple(_spread([np.nonzero(v)[0] if v.dtype == bool else v for v in lines], True))


def _grid_line(part: Any) -> Any:
    start, step = part.start or 0, 1 if part.step is None else part.step
    if isinstance(step, complex):
        count = int(abs(step))
        step = (part.stop - start) / (count - 1) if count != 1 else 1.0
        return np.arange(count) * step + start
    return (
        np.arange(len(np.arange(start, part.stop, step)))
        * np.result_type(start, part.stop, step).type(step)
        + start
    )


def _grid_lines(key: Any, sparse: bool) -> Any:
    for part in key:
        is_dense_range = not sparse and not isinstance(part.step, complex)
        if is_dense_range and (part.stop - (part.start or 0)) / (part.step or 1) <= -1:
            raise ValueError("negative dimensions are not allowed")
    lines = [_grid_line(part) for part in key]
    return _spread([line.astype(np.result_type(*lines)) for line in lines], sparse)


def mgrid(key: Any) -> Any:
    return np.stack(_grid_lines(key, False)) if isinstance(key, tuple) else _grid_line(key)


def ogrid(key: Any) -> Any:
    return tuple(_grid_lines(key, True)) if isinstance(key, tuple) else _grid_line(key)


def _spanned(part: Any) -> Any:
    start = 0 if part.start is None else part.start
    if isinstance(part.step, complex):
        return np.linspace(start, part.stop, int(abs(part.step)))
    return np.arange(start, part.stop, part.step)


def _pieces(key: Any) -> list[Any]:
    given = key if isinstance(key, tuple) else (key,)
    if any(isinstance(part, str) for part in given):
        unsupported("a string in `np.r_` or `np.c_`", "use np.concatenate")
    given = tuple([_spanned(part) if isinstance(part, slice) else part for part in given])
    parts = [part if np.isscalar(part) else np.asarray(part) for part in given]
    return [np.array(part, np.result_type(*parts), copy=None, ndmin=1) for part in parts]


def r_(key: Any) -> Any:
    return np.concatenate(_pieces(key))


def c_(key: Any) -> Any:
    return np.concatenate([part if part.ndim > 1 else part[:, None] for part in _pieces(key)], -1)


for _code in (mgrid, ogrid, r_, c_):
    SUBSCRIPTS[id(getattr(np, _code.__name__))] = Entry(_code.__name__, _code, interpreted=True)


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


@routine(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if a.ndim > 2 and a.shape[1:] != a.shape[:-1]:
        raise ValueError("All dimensions of input must be of equal length")
    if wrap and a.ndim == 2:
        a.flat[:: a.shape[1] + 1] = val
        return
    line = np.arange(min(a.shape))
    if not np.ndim(val):
        a[(line,) * a.ndim] = val
    elif np.size(val):
        a[(line,) * a.ndim] = np.take(val, line, mode="wrap")


def joined_along(parts: Any, axis: Any, dtype: Any, casting: Any) -> Any:
    """`np.concatenate` of a list of run-time length, which itself joins only along axis 0."""
    if axis is None:
        return np.concatenate([np.reshape(p, -1) for p in parts], dtype=dtype, casting=casting)
    turned = [np.moveaxis(part, axis, 0) for part in parts]
    joined = np.moveaxis(np.concatenate(turned, dtype=dtype, casting=casting), 0, axis)
    if not isinstance(parts, np.ndarray):
        return joined.copy()
    result = np.empty_like(parts[0], joined.dtype, shape=joined.shape)
    result[...] = joined
    return result
