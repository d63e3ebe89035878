"""Resizing one axis at a time: where each new element lies among the old, and its value there."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.types import I64
from anyshape.frontend import memory, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.models.layers.indexing import lined_up, positions
from anyshape.frontend.models.layers.normalization import widened
from anyshape.frontend.operands import array, reserve, sizes, tensor
from anyshape.frontend.values import integer

# By ONNX's names, which cover the conventions of PyTorch and TensorFlow.
TRANSFORMS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
    *("tf_half_pixel_for_nn", "tf_crop_and_resize"),
)


@dataclass(frozen=True)
class Scaling:
    """ONNX Runtime divides by the scale, and PyTorch multiplies by a rounded reciprocal.

    The last bit decides which neighbour is nearest, so `by_reciprocal` says which to follow.
    """

    size: Any
    count: Any  # the new size
    scale: Any  # a number, an array of no axes, or None for the ratio of the sizes
    by_reciprocal: bool = False

    def positions(self) -> Any:
        """Those of the new elements. Raises if there cannot be so many."""
        (count,) = reserve(sizes(self.count), I64)
        return positions(integer(count))

    def reciprocal(self, dtype: Any) -> Any:
        if self.scale is None:
            return _real(self.size, dtype) / _real(self.count, dtype)
        return _real(1 / self.scale, dtype)

    def sources(self, transform: str, dtype: Any, window: Sequence[Any] = ()) -> Any:
        """The coordinate of each new element. A crop has a `window`, from 0 to 1 for the whole."""
        x, size, count = (_real(e, dtype) for e in (self.positions(), self.size, self.count))
        scale = count / size if self.scale is None else _real(self.scale, dtype)

        def unscaled(places: Any) -> Any:
            return places * self.reciprocal(dtype) if self.by_reciprocal else places / scale

        if transform == "asymmetric":
            return unscaled(x)
        if transform == "tf_half_pixel_for_nn":
            return unscaled(x + 0.5)
        if transform == "align_corners":
            gaps = np.maximum(count - 1, 1)
            return x * ((size - 1) / gaps) if self.by_reciprocal else x * (size - 1) / gaps
        if transform == "tf_crop_and_resize":
            start, end = (_real(each, dtype) for each in window)
            inside = start * (size - 1) + x * (end - start) * (size - 1) / (count - 1)
            return np.where(count > 1, inside, (start + end) / 2 * (size - 1))
        centred = unscaled(x + 0.5) - 0.5
        if transform == "half_pixel_symmetric":
            return centred + size / 2 * (1 - count / (size * scale))
        return np.where(count > 1, centred, 0) if transform == "pytorch_half_pixel" else centred


def _real(number: Any, dtype: Any) -> Any:
    return array(number).astype(dtype)


@dataclass(frozen=True)
class Filter:
    """How the neighbours of a coordinate are weighted."""

    mode: str  # "linear" or "cubic"
    cubic_coefficient: float = -0.75
    scale: float = 1.0  # below 1, the filter widens by as much, against aliasing
    excludes_outside: bool = False  # and not repeats the elements at the ends

    def _weight(self, distance: Any, is_near: bool | None) -> Any:
        """`is_near` says whether the distance is at most 1, or is None if it may be anything."""
        if self.mode == "linear":
            return 1 - distance if is_near else np.maximum(1 - distance, 0)
        a = self.cubic_coefficient
        near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
        far = ((distance - 5) * distance + 8) * distance * a - 4 * a
        if is_near is None:
            return np.where(distance <= 1, near, np.where(distance < 2, far, 0))
        return near if is_near else far

    def taps(self, places: Any, size: Any) -> list[tuple[Any, Any]]:
        """The coordinate and the weight of each neighbour."""
        reach, taps = math.ceil((1 if self.mode == "linear" else 2) / self.scale), []
        for offset in range(1 - reach, reach + 1):
            at = np.floor(places) + offset
            is_near = offset in (0, 1) if self.scale == 1 else None
            weight = self._weight(np.abs(at - places) * self.scale, is_near)
            if self.excludes_outside:
                weight = np.where((at < 0) | (at >= size), 0, weight)
            taps.append((at, weight))
        if self.scale == 1 and not self.excludes_outside:
            return taps
        whole = reduce(np.add, (weight for _, weight in taps))
        return [(at, weight / whole) for at, weight in taps]


def take_clipped(x: Any, axis: int, places: Any) -> Any:
    """The elements at these coordinates of an axis, rounded towards 0, or at its nearest end."""
    has_source = dims.any_of(dims.lt(0, x.sizes[axis]), dims.eq(places.sizes[0], 0))
    current().require(has_source, ValueError, "cannot resize an empty axis")
    inside = np.clip(places.astype(np.int64), 0, x.shape[axis] - 1)
    shape = (*x.sizes[:axis], *inside.sizes, *x.sizes[axis + 1 :])
    indices = [tensors.iota(shape, each) for each in range(x.ndim)]
    indices[axis] = tensor(inside).seen_through(tensors.Window(shape, [0], [(0, axis, 1)]))
    return memory.to_buffer(tensors.in_order(tensors.gather(tensor(x), indices)))


def interpolate(x: Any, axis: int, places: Any, weighting: Filter) -> Any:
    """The values at these coordinates of an axis, in a dtype that is fit for sums."""

    def term(at: Any, weight: Any) -> Any:
        neighbours = widened(take_clipped(x, axis, at))
        return neighbours * lined_up(weight.astype(neighbours.dtype), axis, x.ndim)

    return reduce(np.add, (term(*tap) for tap in weighting.taps(places, x.shape[axis])))
