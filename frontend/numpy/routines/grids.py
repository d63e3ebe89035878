"""Arrays of coordinates and of indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.numpy.routines.common import in_bounds
from anyshape.frontend.registry import SUBSCRIPTS, Entry, routine
from anyshape.frontend.signals import unsupported


def _spread(lines: list[Any], sparse: Any) -> list[Any]:
    """Each line along an axis of its own."""
    rank = len(lines)
    grids = [
        line[(*[None] * k, slice(None), *[None] * (rank - k - 1))] for k, line in enumerate(lines)
    ]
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
    return _grid_line(key) if isinstance(key, slice) else np.stack(_grid_lines(key, False))


def ogrid(key: Any) -> Any:
    return _grid_line(key) if isinstance(key, slice) else tuple(_grid_lines(key, True))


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


@routine(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    if order == "F":
        return ravel_multi_index(multi_index[::-1], dims[::-1], mode)
    total: Any = np.intp(0)
    for index, size in zip(multi_index, tuple(dims), strict=True):
        places = np.asarray(index).astype(np.intp, casting="same_kind")
        if size <= 0 and places.size:
            raise ValueError("cannot index an axis of size 0")
        total = total * size + in_bounds(places, size, mode, ValueError)
    return total


@routine(np.tril_indices)
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(np.tri(n, m, k, bool))


@routine(np.triu_indices)
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(~np.tri(n, m, k - 1, bool))


def _matrix_shape(arr: Any) -> Any:
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    return arr.shape


@routine(np.tril_indices_from)
def tril_indices_from(arr: Any, k: Any = 0) -> Any:
    return tril_indices(_matrix_shape(arr)[0], k, arr.shape[1])


@routine(np.triu_indices_from)
def triu_indices_from(arr: Any, k: Any = 0) -> Any:
    return triu_indices(_matrix_shape(arr)[0], k, arr.shape[1])


@routine(np.diag_indices)
def diag_indices(n: Any, ndim: Any = 2) -> Any:
    return (np.arange(n),) * ndim


@routine(np.diag_indices_from)
def diag_indices_from(arr: Any) -> Any:
    if arr.ndim < 2 or arr.shape[1:] != arr.shape[:-1]:
        raise ValueError("the array must have two or more dimensions, all of one length")
    return diag_indices(len(arr), arr.ndim)
