"""`scipy.signal.find_peaks`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape.frontend.registry import foreign
from anyshape.frontend.subroutines import subroutine


@subroutine
def _summits(x: Any) -> Any:
    """The middle of each run of equal values that has lower ones on both sides."""
    found, count, rise = np.empty(len(x) // 2, np.intp), 0, 0
    for place in range(1, len(x)):
        if rise and x[place] < x[place - 1]:
            found[count], count = (rise + place - 1) // 2, count + 1
        if x[place] != x[place - 1]:
            rise = place if x[place] > x[place - 1] else 0
    return found[:count].copy()


def _within(values: Any, bounds: Any, peaks: Any, length: int) -> Any:
    is_pair = isinstance(bounds, (tuple, list)) or (np.ndim(bounds) == 1 and len(bounds) == 2)
    kept = np.ones(len(peaks), bool)
    low, high = bounds if is_pair else (bounds, None)
    for bound, holds in ((low, np.greater_equal), (high, np.less_equal)):
        if isinstance(bound, np.ndarray):
            if bound.size != length:
                raise ValueError("an array of bounds must be as long as x")
            kept &= holds(values, bound[peaks])
        elif bound is not None:
            kept &= holds(values, bound)
    return kept


def _apart(peaks: Any, heights: Any, distance: int) -> Any:
    """The highest peaks are the first to remove their neighbors."""
    kept = np.ones(len(peaks), bool)
    for own in np.argsort(heights)[::-1]:
        for step in (-1, 1):
            other = own + step
            while kept[own] and 0 <= other < len(peaks):
                if abs(peaks[other] - peaks[own]) >= distance:
                    break
                kept[other], other = False, other + step
    return kept


def _bases(x: Any, peaks: Any, step: int) -> Any:
    """On one side of each peak, the nearest of the lowest points before a higher one."""
    found = peaks.copy()
    for number, peak in enumerate(peaks):
        place = peak
        while 0 <= place < len(x) and x[place] <= x[peak]:
            if x[place] < x[found[number]]:
                found[number] = place
            place += step
    return found


def _crossings(x: Any, peaks: Any, bases: Any, levels: Any, step: int) -> Any:
    """On one side of each peak, where the signal first falls to a level."""
    found = np.empty(len(peaks))
    for number, level in enumerate(levels):
        place = peaks[number]
        while place != bases[number] and level < x[place]:
            place += step
        found[number] = place
        if x[place] < level:
            found[number] -= step * (level - x[place]) / (x[place - step] - x[place])
    return found


@foreign("scipy.signal")
def find_peaks(
    x: Any,
    height: Any = None,
    *,
    distance: Any = None,
    prominence: Any = None,
    width: Any = None,
    rel_height: Any = 0.5,
) -> tuple[Any, dict[str, Any]]:
    x = np.asarray(x, np.float64)
    if x.ndim != 1:
        raise ValueError("`x` must be a 1-D array")
    if (distance is not None and distance < 1) or (width is not None and rel_height < 0):
        raise ValueError("`distance` must be at least 1, and `rel_height` at least 0")
    peaks, facts = _summits(x), {}
    if height is not None:
        peaks = peaks[_within(x[peaks], height, peaks, len(x))]
    if distance is not None:
        peaks = peaks[_apart(peaks, x[peaks], math.ceil(min(distance, len(x))))]
    if prominence is not None or width is not None:
        left, right = _bases(x, peaks, -1), _bases(x, peaks, 1)
        rises = x[peaks] - np.maximum(x[left], x[right])
        kept = _within(rises, prominence, peaks, len(x))
        facts = {"prominences": rises, "left_bases": left, "right_bases": right}
        if width is not None:
            levels = x[peaks] - rises * rel_height
            up, down = (
                _crossings(x, peaks, left, levels, -1),
                _crossings(x, peaks, right, levels, 1),
            )
            kept &= _within(down - up, width, peaks, len(x))
            facts |= {
                "widths": down - up,
                "width_heights": levels,
                "left_ips": up,
                "right_ips": down,
            }
        peaks, facts = peaks[kept], {name: values[kept] for name, values in facts.items()}
    return peaks, facts if height is None else {"peak_heights": x[peaks], **facts}
