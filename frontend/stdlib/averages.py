"""The averages and spreads of `statistics`. Its exact sums become `math.fsum`."""

from __future__ import annotations

import math
from statistics import StatisticsError
from typing import Any

import numpy as np

from anyshape.frontend.registry import foreign
from anyshape.frontend.signals import unsupported
from anyshape.frontend.subroutines import subroutine
from anyshape.runtime.errors import UnsupportedError

_in_statistics = foreign("statistics", settles=False)
_SHRINK = 2.0**-64  # keeps a sum of finite numbers finite


def _at_least(count: int, data: Any) -> Any:
    items = list(data)
    if len(items) < count:
        raise StatisticsError("there are too few data points")
    return items


def _total(items: Any) -> Any:
    """It has the type that `statistics` computes in."""
    total = sum(items[1:], items[0])
    if not isinstance(total, (int, float)):
        unsupported("`statistics` of these numbers", "use NumPy's mean, var or std")
    return total


def _ratio(top: int, bottom: int) -> Any:
    return top / bottom if top % bottom else top // bottom


def _floats(items: Any) -> Any:
    return np.array([float(x) for x in items])


@subroutine
def _exact_sum(terms: Any) -> Any:
    return np.float64(math.fsum(terms))


@subroutine
def _center(values: Any) -> Any:
    scale = 1.0 if np.isfinite(values.sum()) else _SHRINK
    rough = (values * scale).sum() / len(values)
    if not np.isfinite(rough):
        return rough
    excess = _exact_sum(np.append(values * scale, np.full(len(values), -rough)))
    return (rough + excess / len(values)) / scale


@_in_statistics
def mean(data: Any) -> Any:
    total = _total(items := _at_least(1, data))
    if isinstance(total, int):
        return _ratio(total, len(items))
    return type(total)(_center(_floats(items)))


@_in_statistics
def fmean(data: Any) -> float:
    items = _at_least(1, data)
    return float(_exact_sum(_floats(items))) / len(items)


@_in_statistics
def median(data: Any) -> Any:
    items = sorted(_at_least(1, data))
    half = len(items) // 2
    return items[half] if len(items) % 2 else (items[half - 1] + items[half]) / 2


def _variance(data: Any, lost: int) -> Any:
    """`lost` is how many degrees of freedom the mean takes."""
    total, count = _total(items := _at_least(1 + lost, data)), len(items)
    if isinstance(total, int):
        center, left = divmod(total, count)
        squares = sum((x - center) * (x - center) for x in items)
        return _ratio(count * squares - left * left, count * (count - lost))
    if not np.isfinite(center := _center(values := _floats(items))):
        return type(total)(center)
    spread = _exact_sum((values - center) ** 2) - _exact_sum(values - center) ** 2 / count
    return type(total)(spread / (count - lost))


def _deviation(data: Any, lost: int) -> float:
    if not math.isfinite(spread := _variance(data, lost)):
        raise UnsupportedError("`statistics` has no deviation of infinities or NaN: use np.std")
    return math.sqrt(spread)


@_in_statistics
def variance(data: Any) -> Any:
    return _variance(data, 1)


@_in_statistics
def pvariance(data: Any) -> Any:
    return _variance(data, 0)


@_in_statistics
def stdev(data: Any) -> float:
    return _deviation(data, 1)


@_in_statistics
def pstdev(data: Any) -> float:
    return _deviation(data, 0)


@_in_statistics
def geometric_mean(data: Any) -> float:
    values = _floats(_at_least(1, data))
    if np.any(values <= 0):
        raise StatisticsError("geometric mean requires positive numbers")
    return math.exp(fmean(np.log(values)))


@_in_statistics
def mode(data: Any) -> Any:
    items = _at_least(1, data)
    values = np.array(items)
    if np.isnan(values).any():
        raise UnsupportedError("`statistics.mode` counts NaN by identity")
    _, firsts, counts = np.unique(values, return_index=True, return_counts=True)
    return items[firsts[counts == counts.max()].min()]


@_in_statistics
def quantiles(data: Any, *, n: Any = 4, method: Any = "exclusive") -> Any:
    if n < 1:
        raise StatisticsError("n must be at least 1")
    if method not in ("exclusive", "inclusive"):
        raise ValueError(f"Unknown method: {method!r}")
    items, cuts = sorted(_at_least(2, data)), []
    for cut in range(1, n):
        # In steps of 1 / n, from the first item.
        place = cut * (len(items) - 1) if method == "inclusive" else cut * (len(items) + 1) - n
        below = min(max(place // n, 0), len(items) - 2)
        share = place - below * n
        cuts.append((items[below] * (n - share) + items[below + 1] * share) / n)
    return cuts
