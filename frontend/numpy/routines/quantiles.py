"""Medians and quantiles."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.numpy.routines.common import (
    into,
    laid_out_like,
    merged_last,
    with_axes_kept,
)
from anyshape.frontend.numpy.routines.sorting import partly_sorted
from anyshape.frontend.registry import routine

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest")
# Hyndman and Fan's other definitions. The continuous ones have their two plotting positions.
_STEPWISE = ("inverted_cdf", "closest_observation")
_CONTINUOUS = {
    "averaged_inverted_cdf": (0, 1),
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}


def _counts(lines: Any, skips_nan: bool) -> Any:
    """How many elements of each line take part, with an axis of size 1 in place of the line."""
    count = np.full((*lines.shape[:-1], 1), lines.shape[-1])
    return count - np.isnan(lines).sum(-1, keepdims=True) if skips_nan else count


def _ranked(lines: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """The elements of these ranks, which each line has its own of."""
    work = partly_sorted(lines, (low.min(initial=lines.shape[-1]), high.max(initial=0) + 1))
    return np.take_along_axis(work, low, -1), np.take_along_axis(work, high, -1)


def _spoiled(result: Any, lines: Any, skips_nan: bool) -> Any:
    if skips_nan or lines.dtype.kind not in "fc":
        return result
    return np.where(np.isnan(lines).any(-1, keepdims=True), np.nan, result)


def _median(a: Any, axis: Any, keepdims: Any, skips_nan: bool) -> Any:
    a = np.asarray(a)
    lines = merged_last(a, axis)
    if lines.shape[-1]:
        count = np.maximum(_counts(lines, skips_nan), 1)
        low, high = _ranked(lines, (count - 1) // 2, count // 2)
        middle = np.stack([low, high]).mean(0)
        middle = np.where(count % 2, low.astype(middle.dtype), middle)
        result = _spoiled(middle, lines, skips_nan)[..., 0][()]
    else:
        result = lines.mean(-1)
    if a.ndim > 2 and not skips_nan:
        result = laid_out_like(result, np.array(a).any(axis))
    return with_axes_kept(result, a, axis, keepdims)


@routine(np.median)
def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    return into(out, _median(a, axis, keepdims, False))


@routine(np.nanmedian)
def nanmedian(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    return into(out, _median(a, axis, keepdims, True))


def _between(low: Any, high: Any, share: Any) -> Any:
    """From the nearer end, which keeps the result monotonic."""
    gap = high - low
    return np.where(share < 0.5, low + gap * share, high - gap * (1 - share))


def _places(last: Any, shares: Any, method: str) -> Any:
    """Where each quantile lies among the sorted elements."""
    if method in _METHODS:
        return last * shares
    reach = (last + 1) * shares
    if method == "inverted_cdf":
        places = np.ceil(reach - 1)
    elif method == "closest_observation":
        places = np.rint(reach) - 1
    elif method == "averaged_inverted_cdf":
        places = np.where(reach % 1 == 0, reach - 0.5, np.floor(reach))
    else:
        alpha, beta = _CONTINUOUS[method]
        places = reach + (alpha + shares * (1 - alpha - beta)) - 1
    return np.clip(places, 0, last)


def _quantile(a: Any, q: Any, axis: Any, method: Any, keepdims: Any, skips_nan: bool) -> Any:
    if method not in (*_METHODS, *_STEPWISE, *_CONTINUOUS):
        raise ValueError(f"{method!r} is not a valid method")
    a, shares = np.asarray(a), np.reshape(q, -1)
    if a.dtype.kind == "c":
        raise TypeError("a must be an array of real numbers")
    if not np.all((shares >= 0) & (shares <= 1)):
        raise ValueError("Quantiles must be in the range [0, 1], and percentiles in [0, 100]")
    if skips_nan and not a.size:
        return np.nanmean(a, axis, keepdims=keepdims)
    lines = merged_last(a, axis)
    if not lines.shape[-1]:
        raise IndexError("cannot take a quantile of no elements")
    last = np.maximum(_counts(lines, skips_nan) - 1, 0)
    places = _places(
        last.astype(shares.dtype if shares.dtype.kind == "f" else np.intp), shares, method
    )
    rounding = {"higher": np.ceil, "nearest": np.rint}.get(method, np.floor)
    ranks = np.minimum(rounding(places).astype(np.intp), last)
    result, above = _ranked(lines, ranks, np.minimum(ranks + 1, last))
    if method == "midpoint" or (method in ("linear", *_CONTINUOUS) and places.dtype.kind == "f"):
        share = places - ranks.astype(places.dtype)
        share = np.where(share > 0, 0.5, share * 0.0) if method == "midpoint" else share
        if type(q) in (int, float) and a.dtype.kind == "f":
            share = share.astype(a.dtype)
        result = _between(result, above, share)
    result = np.moveaxis(_spoiled(result, lines, skips_nan), -1, 0)
    result = result.reshape((*np.shape(q), *result.shape[1:])).copy()[()]
    return with_axes_kept(result, a, axis, keepdims)


def _register(function: Any, whole: int, skips_nan: bool) -> None:
    @routine(function)
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = False,
        method: Any = "linear",
        keepdims: Any = False,
    ) -> Any:
        if whole != 1:
            q = q / whole if type(q) in (int, float) else np.true_divide(q, whole)
        return into(out, _quantile(a, q, axis, method, keepdims, skips_nan))


_register(np.quantile, 1, False)
_register(np.percentile, 100, False)
_register(np.nanquantile, 1, True)
_register(np.nanpercentile, 100, True)
