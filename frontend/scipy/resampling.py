"""`scipy.ndimage` between the points of an image.

These are the kernels under SciPy's own Python for `map_coordinates`, `zoom`, `shift`, `rotate` and
`affine_transform`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape.frontend.numpy.shortcuts import looked_up
from anyshape.frontend.registry import foreign
from anyshape.frontend.scipy.ndimage import correlate1d
from anyshape.frontend.signals import unsupported
from anyshape.runtime.errors import UnsupportedError

_in_kernels = foreign("scipy.ndimage._nd_image")
_MODES = ("nearest", "wrap", "reflect", "mirror", "constant", "grid-wrap", "grid-constant")
# What undoes the smoothing by a cubic B-spline, as far as a double can tell.
_CUBIC_INVERSE = tuple(math.sqrt(3) * (math.sqrt(3) - 2) ** abs(k) for k in range(-28, 29))


def _require_order(order: Any) -> None:
    if order not in (0, 1, 3):
        unsupported(f"a spline of order {order}", "use 0, 1 or 3")


@_in_kernels
def spline_filter1d(input: Any, order: Any, axis: Any, output: Any, mode: Any) -> None:
    _require_order(order)
    edge = {"nearest": "reflect", "reflect": "reflect", "grid-wrap": "wrap"}.get(_MODES[mode])
    spoilt = 0 * input.sum(axis, np.float64, keepdims=True)  # a NaN reaches its whole line
    output[...] = correlate1d(input, _CUBIC_INVERSE, axis, np.float64, edge or "mirror") + spoilt


def _folded(place: Any, period: Any) -> Any:
    rest = place % max(period, 1)
    return min(rest, period - rest)


def _neighbors(x: Any, n: int, order: Any, mode: str) -> list[tuple[Any, Any]]:
    """Along one axis, their indices and weights. Only in "grid-constant" may one lie outside."""
    if mode == "wrap" and not 0 <= x <= n - 1:  # the first point and the last coincide
        x -= (n - 1) * (np.trunc(x / max(n - 1, 1)) - (x < 0))
    below = np.floor(x if order else x + 0.5)
    t, s = x - below, 1 - (x - below)
    weights = [s, t] if order else [1.0]
    if order == 3:
        weights = [s**3 / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t**3 / 6]
    found = []
    for step, weight in enumerate(weights):
        k = below.astype(np.intp) + (step - order // 2)
        if mode != "grid-constant" and not 0 <= k < n:
            k = _inside(k, n, mode)
        found.append((k, weight))
    return found


def _inside(k: Any, n: int, mode: str) -> Any:
    if mode == "nearest":
        return np.clip(k, 0, n - 1)
    if mode == "grid-wrap":
        return k % n
    return np.intp(_folded(2 * k + 1, 4 * n) // 2 if mode == "reflect" else _folded(k, 2 * n - 2))


def _weighted(a: Any, axes: Any, mode: str, cval: Any) -> Any:
    if not axes:
        return np.float64(a)
    total = np.float64(0)
    for k, weight in axes[0]:
        if mode == "grid-constant" and not 0 <= k < len(a):
            total += weight * cval
        else:
            total += weight * _weighted(looked_up(a, k), axes[1:], mode, cval)
    return total


def _fill(output: Any, a: Any, place_of: Any, order: Any, code: Any, cval: Any, npad: Any) -> None:
    _require_order(order)
    if output.size and not a.size:
        raise UnsupportedError("an empty image cannot be resampled")
    mode, values = _MODES[code], np.empty(output.shape)
    for index in np.ndindex(output.shape):
        place = [place_of(index, axis) + npad for axis in range(a.ndim)]
        if mode == "constant" and not all(0 <= x <= a.shape[k] - 1 for k, x in enumerate(place)):
            values[index] = cval
        else:
            axes = [_neighbors(x, a.shape[k], order, mode) for k, x in enumerate(place)]
            values[index] = _weighted(a, axes, mode, cval)
    if output.dtype.kind in "iu":
        limits = np.iinfo(output.dtype)
        values = np.clip(np.trunc(values + np.copysign(0.5, values)), limits.min, limits.max)
    output[...] = values


@_in_kernels
def zoom_shift(input: Any, zoom: Any, shift: Any, output: Any, *settings: Any) -> None:
    half = 0.5 if settings[-1] else 0.0  # of a pixel, if the edges of pixels are to match

    def place_of(index: Any, axis: int) -> Any:
        x = np.float64(index[axis]) + (0.0 if shift is None else shift[axis])
        return x if zoom is None else (x + half) * zoom[axis] - half

    _fill(output, input, place_of, *settings[:-1])


@_in_kernels
def geometric_transform(
    input: Any, mapping: Any, points: Any, matrix: Any, offset: Any, output: Any, *settings: Any
) -> None:
    def place_of(index: Any, axis: int) -> Any:
        if points is not None:
            return np.float64(points[axis][index])
        return sum([matrix[axis, k] * each for k, each in enumerate(index)], offset[axis])

    if mapping is not None:
        unsupported("`geometric_transform`", "use map_coordinates")
    _fill(output, input, place_of, *settings[:-2])
