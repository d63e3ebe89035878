"""Counting values in bins."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from anyshape.frontend.numpy.routines.common import as_indices
from anyshape.frontend.numpy.shortcuts import add_at, looked_up
from anyshape.frontend.registry import routine
from anyshape.frontend.signals import unsupported
from anyshape.runtime.errors import UnsupportedError

_ESTIMATORS = ("auto", "fd", "rice", "scott", "sqrt", "sturges")


@routine(np.bincount, creates=True)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    if np.ndim(x) != 1:
        raise ValueError("bincount needs an array with one axis")
    keys = as_indices(x)
    if minlength < 0:
        raise ValueError("'minlength' must not be negative")
    greatest = int(keys.astype(np.uint64).max(initial=0).astype(np.intp))  # or a negative one
    if greatest < 0:
        raise ValueError("'list' argument must have no negative elements")
    length = max(greatest + 1 if len(keys) else 0, int(minlength))
    if weights is None or not len(keys):
        return _binned(keys, None, length)
    weights = np.asarray(weights).astype(np.float64, casting="safe", copy=False)
    if weights.shape != keys.shape:
        raise ValueError("The weights and list don't have the same length.")
    return _binned(keys, weights, length)


def _binned(keys: Any, weights: Any, length: int) -> Any:
    totals = np.zeros(length, np.intp if weights is None else weights.dtype)
    add_at(totals, keys, 1 if weights is None else weights)
    return totals


def _estimated_width(a: Any, estimator: str) -> Any:
    spread = a.max() - a.min() if a.dtype.kind == "f" else float(int(a.max()) - int(a.min()))
    if estimator == "auto":
        robust = max(_estimated_width(a, "fd"), _estimated_width(a, "sqrt") / 2)
        return min(robust, _estimated_width(a, "sturges"))
    if estimator == "fd":
        upper, lower = np.percentile(a, [75, 25])
        return 2.0 * (upper - lower) * a.size ** (-1.0 / 3.0)
    if estimator == "scott":
        return (24.0 * np.pi**0.5 / a.size) ** (1.0 / 3.0) * np.std(a)
    if estimator == "rice":
        return spread / (2.0 * a.size ** (1.0 / 3))
    return spread / (np.sqrt(a.size) if estimator == "sqrt" else np.log2(a.size) + 1.0)


def _estimated_count(a: Any, estimator: str, limits: Any) -> int:
    if estimator not in _ESTIMATORS:
        unsupported(f"the estimator {estimator!r}", f"use one of {', '.join(_ESTIMATORS)}")
    low, high = _even_edges(a, 1, limits)
    a = a if limits is None else a[(a >= low) & (a <= high)]
    width = _estimated_width(a, estimator) if a.size else 0.0
    if not width:
        return 1
    return int(np.ceil((high - low) / (max(width, 1.0) if a.dtype.kind in "iu" else width)))


def _even_edges(a: Any, bins: Any, limits: Any) -> Any:
    if operator.index(bins) < 1:
        raise ValueError("`bins` must be positive, when an integer")
    if limits is None:
        low, high = (a.min(), a.max()) if a.size else (a.dtype.type(0), a.dtype.type(1))
    else:
        low, high = limits
    if not (low <= high and np.isfinite(low) and np.isfinite(high)):
        raise ValueError(f"the range [{low}, {high}] is not finite, or not in order")
    margin = 0.5 if low == high else 0.0
    dtype = np.result_type(low, high, a, 1.0)
    return np.linspace(low - margin, high + margin, bins + 1, dtype=dtype)


def _edges(a: Any, bins: Any, limits: Any) -> Any:
    if isinstance(bins, str):
        bins = _estimated_count(a, bins, limits)
    if np.ndim(bins) > 1:
        raise ValueError("`bins` must be 1d, when an array")
    edges = np.asarray(bins) if np.ndim(bins) else _even_edges(a, bins, limits)
    if np.any(edges[:-1] > edges[1:] if np.ndim(bins) else edges[:-1] >= edges[1:]):
        raise ValueError("the edges of the bins must increase")
    return edges


def _slots(a: Any, edges: Any, even: bool) -> Any:
    """The bin of each value. One past the last bin stands for outside."""
    count = len(edges) - 1
    if even:
        a, first = a.astype(edges.dtype), np.float64(edges[0])
        guess = (a - first) / (edges[-1] - first) * count
        slots = np.fmin(np.fmax(guess, 0), count - 1).astype(np.intp)
        slots = slots - (a < looked_up(edges, slots)) + (a >= looked_up(edges, slots + 1))
    else:
        slots = np.searchsorted(edges, a, "right") - 1
    return np.where((a >= edges[0]) & (a <= edges[-1]), np.minimum(slots, count - 1), count)


def _totals(slots: Any, weights: Any, count: Any) -> Any:
    if weights is None:
        return _binned(slots, None, count)
    wide = np.result_type(weights, 0 if weights.dtype.kind in "iu" else np.float64)
    return _binned(slots, weights.reshape(-1).astype(wide, copy=False), count).astype(weights.dtype)


def _numbers(a: Any) -> Any:
    values = np.reshape(a, -1)
    if values.dtype.kind == "c":
        unsupported("a histogram of complex numbers")
    return values.astype(np.uint8) if values.dtype == bool else values


@routine(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Any:
    return _edges(_numbers(a), bins, range)


@routine(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if weights is not None and np.shape(weights) != np.shape(a):
        raise ValueError("weights should have the same shape as a.")
    if weights is not None and isinstance(bins, str):
        raise TypeError("the number of bins cannot be estimated for weighted data")
    values, weights = _numbers(a), None if weights is None else np.asarray(weights)
    edges = _edges(values, bins, range)
    slots = _slots(values, edges, not np.ndim(bins))
    counts = _totals(slots, weights, len(edges))[:-1]
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


@routine(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if np.ndim(x) != 1 or np.shape(x) != np.shape(y):
        raise ValueError("x and y must have the same length.")
    is_pair = isinstance(bins, (tuple, list)) and len(bins) == 2
    if isinstance(bins, np.ndarray) and bins.ndim and len(bins) == 2:
        raise UnsupportedError("give the bins of two axes as a list or a tuple, not as an array")
    if any(isinstance(each, str) for each in (bins if is_pair else [bins])):
        raise TypeError("`bins` must be integers or arrays")
    points, edges = np.stack([x, y]), []
    for k in (0, 1):
        limits = None if range is None else range[k]
        spanned = points[k] if limits is None and len(x) else np.empty(0)
        edges.append(_edges(spanned, bins[k] if is_pair else bins, limits))
    rows, columns = _slots(points[0], edges[0], False), _slots(points[1], edges[1], False)
    shape = (len(edges[0]), len(edges[1]))
    totals = np.bincount(rows * shape[1] + columns, weights, shape[0] * shape[1])
    counts = totals.reshape(shape)[:-1, :-1].astype(np.float64)
    if density:
        counts = counts / np.diff(edges[0])[:, None] / np.diff(edges[1]) / counts.sum()
    return counts, edges[0], edges[1]
