"""Picking, placing, inserting and deleting elements by their positions."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from anyshape.frontend.library.operands import one_axis
from anyshape.frontend.library.registry import if_present, routine, unsupported
from anyshape.frontend.library.routines.arranging import along, empty_as, laid_out_as
from anyshape.frontend.library.routines.scans import as_indices, into


def _flat_key(a: Any, key: Any) -> tuple[Any, ...]:
    """The index into `a` for an index into `a.flat`. It costs no more than what it picks."""
    if isinstance(key, tuple) and len(key) == 1:
        (key,) = key
    if key is ... or isinstance(key, slice):
        places = np.arange(*_bounds(slice(None) if key is ... else key, a.size))
    elif np.asarray(key).dtype == bool:
        if np.shape(key) != (a.size,):
            raise IndexError("a boolean index does not match the size of the array")
        places = np.flatnonzero(key)
    elif isinstance(key, tuple) or (np.asarray(key).dtype.kind not in "iu" and np.size(key)):
        raise IndexError("a flat iterator takes one integer, slice, index array or mask")
    else:
        places = np.asarray(key).astype(np.intp)[()]
        if np.any((places < -a.size) | (places >= a.size)):
            raise IndexError(f"an index is out of bounds for size {a.size}")
        places = places + (places < 0) * a.size
    found: tuple[Any, ...] = ()
    for size in a.shape[:0:-1]:
        places, found = places // size, (places % size, *found)
    return (places, *found)


def _bounds(part: Any, size: Any) -> tuple[Any, Any, Any]:
    step = 1 if part.step is None else operator.index(part.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    least, most = (0, size) if step > 0 else (-1, size - 1)

    def bound(given: Any, default: Any) -> Any:
        if given is None:
            return default
        place = operator.index(given)
        return min(max(place + size if place < 0 else place, least), most)

    first, last = (least, most) if step > 0 else (most, least)
    return bound(part.start, first), bound(part.stop, last), step


def flat_get(a: Any, key: Any) -> Any:
    a = np.atleast_1d(a)
    return a[_flat_key(a, key)]


def _cycled(values: Any, shape: Any) -> Any:
    line = np.reshape(values, -1)
    return line[np.arange(math.prod(shape)).reshape(shape) % len(line)]


def flat_put(a: Any, key: Any, values: Any) -> None:
    a = np.atleast_1d(a)
    index = _flat_key(a, key)
    if not np.ndim(values) or not np.ndim(index[0]):
        a[index] = values
    elif np.size(values):
        a[index] = _cycled(np.asarray(values, a.dtype), index[0].shape)


def _folded(places: Any, size: Any, mode: Any, error: Any) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError("clipmode must be one of 'clip', 'raise', or 'wrap'")
    if mode == "raise" and error and np.any((places < 0) | (places >= size)):
        raise error("an index is out of bounds")
    return (
        places if mode == "raise" else places % size if mode == "wrap" else places.clip(0, size - 1)
    )


@routine(np.put, method="put")
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    places = _folded(as_indices(ind).reshape(-1), a.size, mode, None)
    if np.size(v) or not a.size:
        flat_put(a, places, v)


@routine(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    if np.size(mask) != a.size:
        raise ValueError("putmask: mask and data must be the same size")
    if np.size(values):
        casting: Any = "safe" if isinstance(values, np.ndarray) else "unsafe"
        chosen = _cycled(values, a.shape) if np.ndim(values) else np.asarray(values, a.dtype)
        np.copyto(a, chosen, casting, np.reshape(mask, a.shape).astype(bool))


@routine(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    if np.size(mask) != arr.size:
        raise ValueError("place: mask and data must be the same size")
    places = np.flatnonzero(mask)
    if len(places) and not np.size(vals):
        raise ValueError("Cannot insert from an empty array!")
    casting: Any = "safe" if isinstance(vals, np.ndarray) else "unsafe"
    flat_put(arr, places, np.asarray(vals).astype(arr.dtype, casting=casting).reshape(-1))


@routine(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return np.take(a, np.flatnonzero(condition), axis, out)


@routine(method="compress")
def compress_method(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return compress(condition, a, axis, out)


@routine(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return np.take(arr, np.flatnonzero(condition))


@routine(np.choose, method="choose")
def choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    places = _folded(as_indices(a), len(choices), mode, ValueError)
    if isinstance(choices, np.ndarray):
        grids = np.indices(choices.shape[1:], sparse=True)
        sizes = np.broadcast_shapes(places.shape, choices.shape[1:])
        return into(out, choices[(np.broadcast_to(places, sizes), *grids)])
    tests = [places == k for k in list(range(len(choices)))]
    return into(out, np.select(tests, choices, False)[()])


@routine(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    if order == "F":
        return ravel_multi_index(multi_index[::-1], dims[::-1], mode)
    total: Any = np.intp(0)
    for index, size in zip(multi_index, tuple(dims), strict=True):
        places = np.asarray(index).astype(np.intp, casting="same_kind")
        if size <= 0 and places.size:
            raise ValueError("cannot index an axis of size 0")
        total = total * size + _folded(places, size, mode, ValueError)
    return total


def _line_or_axis(arr: Any, axis: Any) -> tuple[Any, int]:
    a = np.reshape(arr, -1) if axis is None else np.asarray(arr)
    return a, one_axis(axis or 0, a.ndim)


@routine(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    a, axis = _line_or_axis(arr, axis)
    kept = np.ones(a.shape[axis], bool)
    if not isinstance(obj, slice) and np.asarray(obj).dtype == bool and np.shape(obj) != kept.shape:
        raise ValueError("a boolean `obj` must have the length of the axis")
    kept[list(obj) if isinstance(obj, tuple) else obj] = False
    if isinstance(obj, slice) or (np.size(obj) == 1 and np.asarray(obj).dtype != bool):
        return laid_out_as(a[along(axis, kept)], a)
    return a[along(axis, kept)]


@routine(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    a, axis = _line_or_axis(arr, axis)
    if isinstance(obj, slice):
        obj = np.arange(a.shape[axis])[obj]
    elif np.asarray(obj).dtype == bool:
        unsupported("`np.insert` at a mask", "give the positions, from np.flatnonzero")
    length, places = a.shape[axis], as_indices(obj)
    if places.ndim > 1:
        raise ValueError("the positions must be one dimensional or scalar")
    if np.any((places < -length) | (places > length)):
        raise IndexError(f"a position is out of bounds for an axis of size {length}")
    places = (places + (places < 0) * length).reshape(-1)
    added = np.array(values, a.dtype, copy=None, ndmin=a.ndim)
    added = added if np.ndim(obj) else np.moveaxis(added, 0, axis)
    if len(places) == 1:
        places = places[0] + np.arange(added.shape[axis])
    else:
        places[np.argsort(places)] += np.arange(len(places))
    result = empty_as(a, (*a.shape[:axis], length + len(places), *a.shape[axis + 1 :]))
    is_old = np.ones(result.shape[axis], bool)
    is_old[places] = False
    result[along(axis, places)] = added
    result[along(axis, is_old)] = a
    return result


@routine(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    shape = tuple(new_shape) if np.ndim(new_shape) else (new_shape,)
    result = np.zeros(shape, np.asarray(a).dtype)
    return _cycled(a, result.shape) if np.size(a) else result


@routine(np.trim_zeros)
def trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    if not isinstance(filt, np.ndarray) or filt.ndim != 1:
        unsupported("`np.trim_zeros` of anything but an array with one axis")
    places = np.flatnonzero(filt)
    if not len(places):
        return filt[:0]
    first = places[0] if "f" in trim.lower() else 0
    return filt[first : places[-1] + 1 if "b" in trim.lower() else None]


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


@routine(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Any:
    return np.diag(np.reshape(v, -1), k)


def _register_split(function: Any, least_rank: int, axis: int) -> None:
    @routine(function)
    def split(ary: Any, indices_or_sections: Any) -> Any:
        if ary.ndim < least_rank:
            raise ValueError(f"this split needs an array of {least_rank} or more dimensions")
        return np.split(ary, indices_or_sections, min(axis, ary.ndim - 1))


_register_split(np.vsplit, 2, 0)
_register_split(np.hsplit, 1, 1)
_register_split(np.dsplit, 3, 2)


@routine(*if_present("unstack"))
def unstack(x: Any, /, *, axis: Any = 0) -> Any:
    return tuple(np.moveaxis(x, axis, 0))


@routine(np.rollaxis)
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    axis, start = one_axis(axis, a.ndim), start + a.ndim if start < 0 else start
    return np.moveaxis(a, axis, start - (axis < start))


def _nesting(blocks: Any) -> int:
    return 1 + _nesting(blocks[0]) if isinstance(blocks, list) else 0


def _rank(blocks: Any) -> int:
    return max([_rank(each) for each in blocks]) if isinstance(blocks, list) else np.ndim(blocks)


def _assembled(blocks: Any, depth: int, rank: int) -> Any:
    if isinstance(blocks, tuple):
        raise TypeError("only lists can be used to arrange blocks")
    if isinstance(blocks, list) != (depth > 0):
        raise ValueError("List depths are mismatched")
    if not depth:
        return np.array(blocks, ndmin=rank)
    return np.concatenate([_assembled(each, depth - 1, rank) for each in blocks], -depth)


@routine(np.block)
def block(arrays: Any) -> Any:
    return _assembled(arrays, _nesting(arrays), max(_nesting(arrays), _rank(arrays)))
