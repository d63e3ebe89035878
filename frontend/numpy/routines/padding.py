"""`np.pad`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from anyshape.frontend.numpy.routines.common import along, empty_as, laid_out_as
from anyshape.frontend.operands import one_axis
from anyshape.frontend.registry import routine
from anyshape.frontend.signals import unsupported

_PLAIN = ("constant", "empty")
_COPYING = ("edge", "wrap", "reflect", "symmetric")
_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}


def _pairs(given: Any, rank: int) -> list[Any]:
    """A value before and after each axis."""
    if given is None or not np.ndim(given):
        return [(given, given)] * rank
    rows = [list(row) for row in given] if np.ndim(given) == 2 else [list(given)]
    if len(rows) not in (1, rank) or len(rows[0]) not in (1, 2):
        raise ValueError("give one value, a pair, or a pair for each axis")
    return [(row[0], row[-1]) for row in rows] * (rank if len(rows) == 1 else 1)


def _source_indices(places: Any, length: Any, mode: str) -> Any:
    if mode == "edge":
        return np.clip(places, 0, length - 1)
    if mode == "wrap":
        return places % length
    period = 2 * length - 2 if mode == "reflect" else 2 * length
    places = places % period
    return np.where(places < length, places, period - places - (mode == "symmetric"))


def _copy_outwards(layers: Any, before: int, length: int, mode: str) -> None:
    """Fills the layers on both sides of the array's own from those."""
    end = before + length
    layers[:before] = layers[before + _source_indices(np.arange(-before, 0), length, mode)]
    layers[end:] = layers[
        before + _source_indices(np.arange(length, len(layers) - before), length, mode)
    ]


def _margin(a: Any, axis: int, width: Any, mode: str, edge: int, end: Any) -> Any:
    """What goes before the array, or, if `edge` is -1, the reverse of what goes after it.

    `end` is where a ramp ends, or how many elements a statistic takes.
    """
    if mode == "linear_ramp":
        return np.linspace(
            np.asarray(end), a[along(axis, edge)], width, False, False, a.dtype, axis
        )
    if end is not None:
        if end < 0:
            raise ValueError("index can't contain negative values")
        a = (np.flip(a, axis) if edge else a)[along(axis, slice(end))]
    value = _STATISTICS[mode](a, axis, keepdims=True)
    value = np.rint(value) if a.dtype.kind in "iu" and value.dtype.kind == "f" else value
    return np.broadcast_to(value.astype(a.dtype), (*a.shape[:axis], width, *a.shape[axis + 1 :]))


def _extended(a: Any, widths: Any, mode: str, ends: Any) -> Any:
    if not a.size:
        return np.empty([n + sum(pair) for n, pair in zip(a.shape, widths, strict=True)], a.dtype)
    for axis, (before, after) in enumerate(widths):
        first = _margin(a, axis, before, mode, 0, ends[axis][0])
        last = _margin(a, axis, after, mode, -1, ends[axis][1])
        a = np.concatenate([first, a, np.flip(last, axis)], axis)
    return a


def _reflected_oddly(a: Any, widths: Any, repeats_edge: bool) -> Any:
    """Each round turns whole copies of the array about its ends, so it may take several."""
    skip = 0 if repeats_edge else 1
    for axis, (before, after) in enumerate(widths):
        line = np.moveaxis(a, axis, 0)
        period = len(line) - skip
        if len(line) == 1:
            line = line[np.zeros(before + 1 + after, np.intp)]
        else:
            while before or after:
                reach = (len(line) - skip) // period * period
                left, right = min(before, reach), min(after, reach)
                head = 2 * line[:1] - line[skip : skip + left][::-1]
                tail = 2 * line[-1:] - line[::-1][skip : skip + right]
                line = np.concatenate([head, line, tail], dtype=a.dtype, casting="unsafe")
                before, after = before - left, after - right
        a = np.moveaxis(line, 0, axis)
    return a.copy()


@routine(np.pad)
def pad(
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = 0,
    end_values: Any = 0,
    stat_length: Any = None,
    reflect_type: Any = "even",
) -> Any:
    if mode not in (*_PLAIN, *_COPYING, "linear_ramp", *_STATISTICS):
        unsupported(f"the mode {mode!r} of `np.pad`")
    a = np.asarray(array)
    if isinstance(pad_width, dict):
        by_axis = {one_axis(axis, a.ndim): width for axis, width in pad_width.items()}
        pad_width = [_pairs(by_axis.get(axis, 0), 1)[0] for axis in range(a.ndim)]
    widths = [[operator.index(width) for width in pair] for pair in _pairs(pad_width, a.ndim)]
    if min([0, *[width for pair in widths for width in pair]]) < 0:
        raise ValueError("index can't contain negative values")
    axes = [(length, *pair) for length, pair in zip(a.shape, widths, strict=True)]
    if mode not in _PLAIN:
        for length, before, after in axes:
            if length == 0 and before + after:
                raise ValueError("can't extend an empty axis using modes other than 'constant'")
        if mode == "linear_ramp" or mode in _STATISTICS:
            ends = _pairs(end_values if mode == "linear_ramp" else stat_length, a.ndim)
            return laid_out_as(_extended(a, widths, mode, ends), a)
        if reflect_type == "odd" and mode in ("reflect", "symmetric"):
            return laid_out_as(_reflected_oddly(a, widths, mode == "symmetric"), a)
    result = empty_as(a, [before + length + after for length, before, after in axes])
    result[tuple([slice(before, before + length) for length, before, _ in axes])] = a
    for axis, (first, last) in enumerate(_pairs(constant_values, a.ndim)):
        length, before, after = axes[axis]
        if mode in _PLAIN:
            result[along(axis, slice(before))] = np.asarray(first)[()]
            result[along(axis, slice(before + length, None))] = np.asarray(last)[()]
        elif before or after:  # the corners are right once their last axis has had its turn
            _copy_outwards(np.moveaxis(result, axis, 0), before, length, mode)
    return result
