"""Averages, covariances, and reductions that skip NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.numpy.routines.common import inexact, into
from anyshape.frontend.operands import axes_of
from anyshape.frontend.registry import routine


@routine(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    top, bottom = np.max(a, axis, keepdims=keepdims), np.min(a, axis, keepdims=keepdims)
    return np.subtract(top, bottom, out)


@routine(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    a = np.asarray(a)
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        return (mean, np.full_like(mean, a.size / mean.size)[()]) if returned else mean
    weights = np.asarray(weights)
    if weights.shape != a.shape:
        if axis is None:
            raise TypeError("Axis must be specified when shapes of a and weights differ.")
        axes = axes_of(axis, a.ndim)
        if weights.shape != tuple(a.shape[k] for k in axes):
            raise ValueError("Shape of weights must be consistent with shape of a along the axis.")
        weights = np.moveaxis(
            weights[(..., *[None] * (a.ndim - len(axes)))], range(len(axes)), axes
        )
    dtype = np.result_type(inexact(a), weights)
    scale = weights.sum(axis, dtype, keepdims=keepdims)
    if np.any(scale == 0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    mean = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale
    return (mean, np.full_like(mean, scale)[()]) if returned else mean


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
    if a.dtype.kind not in "fc":
        return a
    a = np.array(a)  # for the order of a copy, which NumPy works on
    return np.where(np.isnan(a), value, a)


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
