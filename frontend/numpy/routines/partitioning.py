"""`np.partition` and its relatives: sorts that stop once some ranks are in place."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.numpy.routines.common import laid_out_like
from anyshape.frontend.numpy.routines.sorting import partly_sorted, sort_keys
from anyshape.frontend.numpy.shortcuts import sorted_rows
from anyshape.frontend.operands import one_axis
from anyshape.frontend.registry import routine

_POSITION_BITS = 48


def _ranks(kth: Any, a: Any, axis: Any) -> Any:
    ranks = np.atleast_1d(kth)
    if ranks.dtype.kind not in "iu":
        raise TypeError("Partition index must be integer")
    length = np.size(a) if axis is None else np.shape(a)[one_axis(axis, np.ndim(a))]
    ranks = ranks.astype(np.intp)
    if ranks.ndim > 1 or (np.size(a) and np.any((ranks < -length) | (ranks >= length))):
        raise ValueError(f"kth is out of bounds ({length})")
    return (ranks % length)[: len(ranks) * (length > 0)]


def _partitioned(a: Any, ranks: Any, axis: int) -> Any:
    span = ranks.min(initial=a.shape[axis]), ranks.max(initial=-1) + 1
    return np.moveaxis(partly_sorted(np.moveaxis(a, axis, -1), span), -1, axis)


@routine(method="partition")
def partition_in_place(a: Any, kth: Any, axis: Any = -1) -> None:
    ranks = _ranks(kth, a, axis)
    if not a.flags.writeable:
        raise ValueError("the array is read-only")
    a[...] = _partitioned(a, ranks, one_axis(axis, a.ndim))


@routine(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    a, axis = (np.reshape(a, -1), 0) if axis is None else (np.asarray(a), axis)
    return laid_out_like(_partitioned(a, _ranks(kth, a, axis), one_axis(axis, a.ndim)), a)


@routine(np.argpartition, method="argpartition")
def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    ranks = _ranks(kth, a, axis)
    a, axis = (np.reshape(a, -1), 0) if axis is None else (np.atleast_1d(a), axis)
    axis = one_axis(axis, a.ndim)
    lines = np.moveaxis(a, axis, -1)
    if lines.dtype.kind == "c" or len(ranks) != 1:
        order = np.argsort(lines)
    else:
        order = _order_around(sort_keys(lines), int(ranks[0]))
    return np.ascontiguousarray(np.moveaxis(order, -1, axis))


def _order_around(keys: Any, rank: int) -> Any:
    """Finds the key of that rank, and then sorts the positions by their side of it."""
    span = rank, rank + 1
    pivot = sorted_rows(keys, ranks=span)[..., rank : rank + 1]
    sides = (keys > pivot).astype(np.int64) + (keys >= pivot)
    words = sides << _POSITION_BITS | np.arange(keys.shape[-1])
    return sorted_rows(words, ranks=span) & (2**_POSITION_BITS - 1)
