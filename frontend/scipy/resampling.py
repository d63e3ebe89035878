"""`scipy.ndimage`: the values of an image between its points, linearly or from the nearest."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from anyshape.frontend.registry import foreign
from anyshape.frontend.signals import unsupported


def _folded(place: Any, period: Any) -> Any:
    rest = place % np.maximum(period, 1)
    return np.minimum(rest, period - rest)


def _wrapped(x: Any, last: Any) -> Any:
    """The first point and the last coincide."""
    turns = np.trunc(x / max(last, 1))
    return np.where(x < 0, x + last * (1 - turns), np.where(x > last, x - last * turns, x))


# By mode, the index of a point of the grid, when that is extended beyond its `n` points.
_INDICES: dict[str, Any] = {
    **dict.fromkeys(("constant", "grid-constant", "nearest", "wrap"), lambda k, n: k),
    "grid-wrap": lambda k, n: k % n,
    "mirror": lambda k, n: _folded(k, 2 * n - 2),
    "reflect": lambda k, n: _folded(2 * k + 1, 4 * n) // 2,
}


def _neighbors(x: Any, n: int, order: Any, mode: str) -> list[tuple[Any, Any, Any]]:
    """Along one axis: their indices, their weights, and where they are inside the image."""
    x = _wrapped(x, n - 1) if mode == "wrap" else x
    below = np.floor(x if order else x + 0.5)
    weights = (1 - (x - below), x - below) if order else (1.0,)
    found = []
    for step, weight in enumerate(weights):
        k = below.astype(np.intp) + step
        is_inside = (k >= 0) & (k < n) if mode == "grid-constant" else True
        found.append((np.clip(_INDICES[mode](k, n), 0, n - 1), weight, is_inside))
    return found


def _sampled(a: Any, places: Any, order: Any, mode: Any, cval: Any) -> Any:
    if order not in (0, 1) or mode not in _INDICES or a.dtype.kind != "f":
        advice = "give floats, and `order=1` or `order=0`"
        unsupported(f"resampling {a.dtype} with `order={order}` and `mode={mode!r}`", advice)
    axes = [_neighbors(x, a.shape[axis], order, mode) for axis, x in enumerate(places)]
    total: Any = 0.0
    for corner in itertools.product(*axes):
        indices, weights, insides = zip(*corner, strict=True)
        value = np.where(math.prod(insides), a[indices].astype(np.float64), cval)
        total = total + value * math.prod(weights)
    for axis, x in enumerate(places if mode == "constant" else ()):
        total = np.where((x >= 0) & (x <= a.shape[axis] - 1), total, cval)
    return np.ascontiguousarray(total, a.dtype)


@foreign("scipy.ndimage")
def map_coordinates(
    input: Any,
    coordinates: Any,
    *,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    a, places = np.asarray(input), np.asarray(coordinates, np.float64)
    if places.ndim < 2 or len(places) != a.ndim:
        raise RuntimeError("invalid shape for coordinate array")
    return _sampled(a, [places[axis] for axis in range(a.ndim)], order, mode, cval)


@foreign("scipy.ndimage")
def shift(
    input: Any,
    shift: Any,
    *,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    a = np.asarray(input)
    steps, grids = np.broadcast_to(shift, a.ndim), np.indices(a.shape, np.float64, sparse=True)
    return _sampled(a, [each - steps[axis] for axis, each in enumerate(grids)], order, mode, cval)
