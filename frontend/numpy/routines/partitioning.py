"""`np.partition` and its relatives, in linear time."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.numpy.routines.sorting import precedes
from anyshape.frontend.numpy.shortcuts import looked_up, store
from anyshape.frontend.operands import one_axis
from anyshape.frontend.registry import routine

_SAMPLED_FROM = 512


def _split(columns: list[Any], low: Any, high: Any, goes_first: Any) -> Any:
    """Brings the chosen keys of a range to its front, and gives where the others begin."""
    front = low
    for i in range(low, high):
        chosen = goes_first(looked_up(columns[0], i))
        for column in columns:
            held = looked_up(column, i)
            store(column, i, looked_up(column, front))
            store(column, front, held)
        front = front + chosen
    return front


def _pivot(keys: Any, low: Any, high: Any, rank: Any, chance: Any) -> Any:
    """In a long range, a key of a sample that lies just past the rank, seen from the nearer end."""
    count = high - low
    if keys.dtype.kind == "c" or count < _SAMPLED_FROM:
        return keys[low + chance % count]
    step = np.sqrt(count).astype(np.int64)
    sample = np.sort(keys[low + chance % step : high : step])
    margin = np.sqrt(len(sample)) / 2
    place = (rank - low) / count * len(sample) + (margin if rank - low < high - rank else -margin)
    return sample[int(place)]


def _quickselect(columns: list[Any], ranks: Any) -> None:
    """Puts the element of each rank in its sorted place. Later ranks reuse the earlier cuts."""
    keys, state = columns[0], np.uint64(1)
    cuts = np.zeros(len(keys) + 1, bool)
    cuts[0] = cuts[-1] = True
    for rank in ranks:
        low, high = rank, rank + 1
        while not cuts[low]:
            low -= 1
        while not cuts[high]:
            high += 1
        while high - low > 1:
            state = state * 6364136223846793005 + 1442695040888963407
            pivot = _pivot(keys, low, high, rank, (state >> 16).astype(np.int64))
            cut = _split(columns, low, high, lambda key, pivot=pivot: precedes(key, pivot))
            if cut == low:  # the pivot is the least, and all that equal it are in place
                cut = _split(columns, low, high, lambda key, pivot=pivot: ~precedes(pivot, key))
                cuts[low:cut] = True
                low, high = (rank, rank + 1) if rank < cut else (low, high)
            cuts[cut] = True
            low, high = (low, np.minimum(high, cut)) if rank < cut else (cut, high)


def _each_line(work: Any, columns: list[Any]) -> None:
    if columns[0].ndim == 1:
        work(columns)
    else:
        for i in range(len(columns[0])):
            _each_line(work, [column[i] for column in columns])


def _selector(kth: Any, a: Any, axis: Any) -> Any:
    ranks = np.atleast_1d(kth)
    if ranks.dtype.kind not in "iu":
        raise TypeError("Partition index must be integer")
    length = np.size(a) if axis is None else np.shape(a)[one_axis(axis, np.ndim(a))]
    ranks = ranks.astype(np.intp)
    if ranks.ndim > 1 or (np.size(a) and np.any((ranks < -length) | (ranks >= length))):
        raise ValueError(f"kth is out of bounds ({length})")
    ranks = (ranks % length)[: len(ranks) * (length > 0)]
    return lambda columns: _quickselect(columns, ranks)


@routine(method="partition")
def partition_in_place(a: Any, kth: Any, axis: Any = -1) -> None:
    select = _selector(kth, a, axis)
    if not a.flags.writeable:
        raise ValueError("the array is read-only")
    _each_line(select, [np.moveaxis(a, one_axis(axis, a.ndim), -1)])


@routine(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    result = np.asarray(a).flatten() if axis is None else np.copy(a)
    partition_in_place(result, kth, -1 if axis is None else axis)
    return result


@routine(np.argpartition, method="argpartition")
def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    select = _selector(kth, a, axis)
    keys = np.asarray(a).flatten() if axis is None else np.array(a, ndmin=1)
    axis = one_axis(-1 if axis is None else axis, keys.ndim)
    order = np.empty(keys.shape, np.intp)
    lines = np.moveaxis(order, axis, -1)
    lines[...] = np.arange(keys.shape[axis])
    _each_line(select, [np.moveaxis(keys, axis, -1), lines])
    return order
