"""Sorting, and searching what is sorted."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.numpy.routines.common import laid_out_like
from anyshape.frontend.numpy.shortcuts import along_rows, looked_up, primitive, sorted_rows
from anyshape.frontend.operands import one_axis
from anyshape.frontend.registry import routine


def precedes(a: Any, b: Any) -> Any:
    """The order of sorting, in which NaN is last."""
    if a.dtype.kind == "c":
        rank_a, rank_b = _nan_rank(a), _nan_rank(b)
        by_parts = precedes(a.real, b.real) | ~precedes(b.real, a.real) & precedes(a.imag, b.imag)
        return (rank_a < rank_b) | (rank_a == rank_b) & by_parts
    return ~(a >= b) & (a == a) if a.dtype.kind == "f" else a < b


def _nan_rank(z: Any) -> Any:
    return (2 * np.isnan(z.real) + np.isnan(z.imag)).astype(np.uint8)


def _turned(bits: Any) -> Any:
    """Between a float's bits and an integer in the same order, either way."""
    return bits ^ ((bits >> (8 * bits.dtype.itemsize - 1)) & np.iinfo(bits.dtype).max)


def _nan_count(dtype: Any) -> int:
    """Of each sign. Taking that from each key sends the negative ones round to the end."""
    return int(2 ** np.finfo(dtype).nmant - 1)


def _key(x: Any) -> Any:
    """A signed integer that sorts as the real number does, and that `_number` turns back."""
    signed = np.dtype(f"i{x.dtype.itemsize}")
    if x.dtype.kind == "f":
        return _turned(primitive("to_bits", x).astype(signed)) - _nan_count(x.dtype)
    return x.astype(signed) ^ np.iinfo(signed).min if x.dtype.kind == "u" else x.astype(signed)


def _number(key: Any, dtype: Any) -> Any:
    key = key.astype(f"i{dtype.itemsize}")
    if dtype.kind == "f":
        return primitive("from_bits", _turned(key + _nan_count(dtype)).astype(f"u{dtype.itemsize}"))
    return (key ^ np.iinfo(key.dtype).min if dtype.kind == "u" else key).astype(dtype)


def _stable_order(lines: Any) -> Any:
    """Along the last axis. The two zeros tie, and so do all NaNs."""
    if lines.dtype.kind == "c":
        return _lexical_order([lines.imag, lines.real, _nan_rank(lines)])
    if lines.dtype.kind == "f":
        lines = np.where(np.isnan(lines), np.nan, lines + 0)
    return sorted_rows(_key(lines).astype(np.int64), as_positions=True)


def _lexical_order(keys: Any, axis: Any = -1) -> Any:
    order = _stable_order(_lines(keys[0], axis))
    for key in keys[1:]:
        order = along_rows(order, _stable_order(along_rows(_lines(key, axis), order)))
    return order


def _sorted(lines: Any, kind: Any, stable: Any) -> Any:
    np.sort([0], kind=kind, stable=stable)  # raises if they are not valid
    is_stable = stable or (kind or "q")[0].lower() in "sm"
    return partly_sorted(lines, (), is_stable)


def partly_sorted(lines: Any, ranks: Any, is_stable: bool = False) -> Any:
    """Along the last axis, so far that the ranks from the first up to the second are in place."""
    if lines.dtype.kind == "c" or (lines.dtype.kind == "f" and is_stable and _ties_show(lines)):
        return along_rows(lines, _stable_order(lines))
    return _number(sorted_rows(sort_keys(lines), ranks=ranks), lines.dtype)


def _ties_show(lines: Any) -> bool:
    """Whether floats that sort as equal may have other bits."""
    return bool(np.any(np.isnan(lines) | (np.signbit(lines) & (lines == 0))))


def sort_keys(x: Any) -> Any:
    return _key(x).astype(np.int64 if x.dtype.itemsize == 8 else np.int32)


def _lines(a: Any, axis: Any) -> Any:
    return np.reshape(a, -1) if axis is None else np.moveaxis(a, one_axis(axis, np.ndim(a)), -1)


def _put_back(lines: Any, axis: Any) -> Any:
    return lines if axis is None else np.moveaxis(lines, -1, one_axis(axis, lines.ndim))


@routine(method="sort")
def sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = sort(a, one_axis(axis, a.ndim), kind, stable=stable)


@routine(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a = np.asarray(a)
    ordered = _put_back(_sorted(_lines(a, axis), kind, stable), axis)
    return laid_out_like(ordered, a)


@routine(np.argsort, method="argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return np.ascontiguousarray(_put_back(_stable_order(_lines(np.atleast_1d(a), axis)), axis))


@routine(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Any:
    if not len(keys):
        raise TypeError("need sequence of keys with len > 0 in lexsort")
    if any(np.shape(key) != np.shape(keys[0]) for key in keys):
        raise ValueError("all keys need to be the same shape")
    order = _lexical_order(keys, axis)
    return np.ascontiguousarray(_put_back(order, axis))


@routine(np.searchsorted, method="searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    if side not in ("left", "right"):
        raise ValueError(f"search side must be 'left' or 'right' (got {side!r})")
    table, keys = np.asarray(a), np.asarray(v)
    if table.ndim != 1:
        raise ValueError("searchsorted needs a table with one axis")
    dtype = np.result_type(table, keys)
    table, keys = table if sorter is None else table[sorter], keys[()].astype(dtype, copy=False)
    found, left = np.zeros(keys.shape, np.intp)[()], len(table)
    while left > 0:  # all keys halve their ranges in step
        half = (left + 1) // 2
        probe = looked_up(table, found + (half - 1)).astype(dtype, copy=False)
        found += (precedes(probe, keys) if side == "left" else ~precedes(keys, probe)) * half
        left -= half
    return found


@routine(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    bins = np.asarray(bins)
    side: Any = "left" if right else "right"
    if not np.any(bins[1:] < bins[:-1]):
        return np.searchsorted(bins, x, side)
    if np.any(bins[1:] > bins[:-1]):
        raise ValueError("bins must be monotonically increasing or decreasing")
    return len(bins) - np.searchsorted(bins[::-1], x, side)
