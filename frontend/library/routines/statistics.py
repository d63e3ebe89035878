"""Histograms, covariances, and reductions that skip NaN."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from anyshape.frontend.library.registry import routine, unsupported
from anyshape.frontend.library.routines.scans import into
from anyshape.frontend.library.shortcuts import looked_up
from anyshape.runtime.errors import UnsupportedError

_ESTIMATORS = ("auto", "fd", "rice", "scott", "sqrt", "sturges")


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
        return np.bincount(slots, minlength=count)
    totals = np.zeros(
        count, np.result_type(weights, 0 if weights.dtype.kind in "iu" else np.float64)
    )
    np.add.at(totals, slots, weights.reshape(-1))
    return totals.astype(weights.dtype)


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


def _variables(m: Any, rowvar: Any, dtype: Any) -> Any:
    if np.ndim(m) > 2:
        raise ValueError("an array of observations has more than 2 dimensions")
    rows = np.array(m, dtype, copy=None, ndmin=2)
    return rows if rowvar or np.ndim(m) == 1 else rows.T


def _observation_weights(given: Any, count: Any) -> Any:
    weights = np.ones(count) if given is None else np.asarray(given, np.float64)
    if weights.shape != (count,):
        raise RuntimeError("incompatible numbers of samples and weights")
    if np.any(weights < 0):
        raise ValueError("weights cannot be negative")
    return weights


@routine(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    m, y = np.asarray(m), None if y is None else np.asarray(y)
    if dtype is None:
        dtype = np.result_type(m, m if y is None else y, np.float64)
    if ddof is None:
        ddof = 0 if bias else 1
    if ddof != int(ddof):
        raise ValueError("ddof must be integer")
    rows = _variables(m, rowvar, dtype)
    if not len(rows):
        return np.empty((0, 0))
    if y is not None:
        more = _variables(y, True, dtype)
        rows = np.concatenate([rows, more if rowvar or len(more) == 1 else more.T])
    if fweights is None and aweights is None:
        gaps = weighted = rows - rows.mean(1, keepdims=True)
        freedom = rows.shape[1] - ddof
    else:
        repeats, trust = (_observation_weights(w, rows.shape[1]) for w in (fweights, aweights))
        if np.any(repeats != np.rint(repeats)):
            raise TypeError("fweights must be integer")
        weights = repeats * trust
        gaps = (rows - np.average(rows, 1, weights, keepdims=True)).astype(dtype)
        weighted, freedom = gaps * weights, weights.sum() - ddof * (weights @ trust) / weights.sum()
    products = gaps @ weighted.T.conj()
    products *= np.true_divide(1, np.maximum(freedom, 0))
    return products.reshape(()) if len(products) == 1 else products


@routine(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spreads = np.sqrt(np.diagonal(c).real)
    c = c / spreads[:, None] / spreads
    for part in (c.real, c.imag) if c.dtype.kind == "c" else (c,):
        np.clip(part, -1, 1, out=part)
    return c


def _without_nan(a: Any, value: Any) -> Any:
    a = np.asarray(a)
    return np.where(np.isnan(a), value, a) if a.dtype.kind in "fc" else a


def _register_total(function: Any, plain: Any, neutral: int) -> None:
    @routine(function)
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        return plain(_without_nan(a, neutral), axis, dtype, out, keepdims, initial, where)


def _register_running(function: Any, plain: Any, neutral: int) -> None:
    @routine(function)
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return plain(_without_nan(a, neutral), axis, dtype, out)


def _register_search(function: Any, plain: Any, worst: float) -> None:
    @routine(function)
    def search(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        if np.size(a) and np.isnan(a).all(axis).any():
            raise ValueError("All-NaN slice encountered")
        return plain(_without_nan(a, worst), axis, out, keepdims=keepdims)


def _register_spread(function: Any, plain: Any) -> None:
    @routine(function)
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: Any = None,
    ) -> Any:
        a, ddof = np.asarray(a), ddof if correction is None else correction
        if a.dtype.kind not in "fc":
            return plain(a, axis, dtype, out, ddof, keepdims, where=where, mean=mean)
        present = ~np.isnan(a) & where
        result = plain(a, axis, dtype, None, ddof, keepdims, where=present, mean=mean)
        return into(out, np.where(present.sum(axis, keepdims=keepdims) > ddof, result, np.nan)[()])


_register_total(np.nansum, np.sum, 0)
_register_total(np.nanprod, np.prod, 1)
_register_running(np.nancumsum, np.cumsum, 0)
_register_running(np.nancumprod, np.cumprod, 1)
_register_search(np.nanargmax, np.argmax, -np.inf)
_register_search(np.nanargmin, np.argmin, np.inf)
_register_spread(np.nanvar, np.var)
_register_spread(np.nanstd, np.std)


@routine(np.nanmean)
def nanmean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    return np.mean(a, axis, dtype, out, keepdims, where=~np.isnan(a) & where)
