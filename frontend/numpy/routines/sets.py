"""Distinct values, and sets of them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape.frontend.numpy.shortcuts import looked_up
from anyshape.frontend.registry import routine

# Integers are looked up in a table of their whole range, if that has up to so many places for each.
_TABLE_PER_ELEMENT = 6
_All: Any = type(np.unique_all([0]))
_Counts: Any = type(np.unique_counts([0]))
_Inverse: Any = type(np.unique_inverse([0]))


@routine(np.unique)
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    items = np.reshape(ar, -1) if axis is None else np.moveaxis(ar, axis, 0)
    order: Any = None
    if items.ndim > 1:
        rows, order = items.reshape(len(items), math.prod(items.shape[1:])), np.arange(len(items))
        order = np.lexsort(rows.T[::-1]) if rows.size else order
    elif return_index or return_inverse:
        order = np.argsort(items)
    values = np.sort(items) if order is None else items[order]
    is_first = np.ones(len(values), bool)
    is_first[1:] = (values[1:] != values[:-1]).any(tuple(range(1, values.ndim)))
    if equal_nan and values.dtype.kind in "fc" and values.ndim == 1:
        is_first[1:] &= ~np.isnan(values[:-1])
    results: tuple[Any, ...] = (np.moveaxis(values[is_first], 0, axis or 0),)
    if return_index:
        results += (order[is_first],)
    if return_inverse:
        inverse = np.empty(len(values), np.intp)
        inverse[order] = np.cumsum(is_first) - 1
        results += (inverse.reshape(np.shape(ar)) if axis is None else inverse,)
    if return_counts:
        results += (np.diff(np.flatnonzero(is_first), append=len(values)),)
    return results if len(results) > 1 else results[0]


@routine(np.unique_values)
def unique_values(x: Any) -> Any:
    return unique(x, equal_nan=False)


@routine(np.unique_counts)
def unique_counts(x: Any) -> Any:
    return _Counts(*unique(x, return_counts=True, equal_nan=False))


@routine(np.unique_inverse)
def unique_inverse(x: Any) -> Any:
    return _Inverse(*unique(x, return_inverse=True, equal_nan=False))


@routine(np.unique_all)
def unique_all(x: Any) -> Any:
    return _All(*unique(x, True, True, True, equal_nan=False))


@routine(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: Any = False,
    invert: Any = False,
    *,
    kind: Any = None,
) -> Any:
    element, members = np.asarray(element), np.reshape(test_elements, -1)
    if element.dtype.kind + members.dtype.kind in ("iu", "ui"):  # which may meet only as floats
        members = members[members.astype(element.dtype) == members].astype(element.dtype)
    if not len(members):
        return np.full(element.shape, bool(invert))
    if np.result_type(element, members).kind in "iu" and element.ndim:
        least = members.min().astype(np.int64)
        span = _offsets(members.max(), least)
        if span < _TABLE_PER_ELEMENT * (element.size + len(members)):
            marks = np.full(int(span) + 2, bool(invert))
            marks[_offsets(members, least)] = not invert
            return looked_up(marks, np.minimum(_offsets(element, least), span + 1).astype(np.intp))
    table = np.sort(members)
    nearest = table[np.minimum(np.searchsorted(table, element), len(table) - 1)]
    return np.asarray((nearest == element) != bool(invert))


def _offsets(integers: Any, least: Any) -> Any:
    """One below the least wraps round, and so lies beyond the greatest."""
    return (integers.astype(np.int64) - least).astype(np.uint64)


@routine(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.append(ar1, ar2))


@routine(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False, return_indices: Any = False) -> Any:
    values = unique(ar1)
    common = values[isin(values, ar2)].astype(np.result_type(values, np.asarray(ar2)))
    if not return_indices:
        return common
    return common, _first_places(ar1, common), _first_places(ar2, common)


def _first_places(values: Any, wanted: Any) -> Any:
    distinct, places = unique(values, return_index=True)
    return places[np.searchsorted(distinct, wanted)]


@routine(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    values, counts = unique(
        np.append(unique(ar1), unique(ar2)), False, False, True, equal_nan=False
    )
    return values[counts == 1]


@routine(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    values = np.reshape(ar1, -1) if assume_unique else unique(ar1)
    return values[~isin(values, ar2)]
