"""`Resize` and `GridSample`: weighted sums of the elements near each place."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.frontend import memory, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.library.operands import axes_of, tensor
from anyshape.frontend.library.products import working
from anyshape.frontend.models.onnx_import.operators.registry import (
    AsGiven,
    Integers,
    Known,
    Node,
    one_of,
    operator,
    refuse,
)
from anyshape.frontend.models.onnx_import.values import is_same, known, positions, require, traced
from anyshape.frontend.values import constant, integer

_TRANSFORMS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
    *("tf_half_pixel_for_nn", "tf_crop_and_resize"),
)
_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _cubic(distance: Any, a: float) -> Any:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((distance - 5) * distance + 8) * distance * a - 4 * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


@dataclass(frozen=True)
class _Axis:
    size: Any
    count: Any  # the new size
    scale: float | None  # None if it is their ratio

    def sources(self, transform: str, window: Sequence[Any], dtype: Any) -> Any:
        """Where each new element lies among the old."""

        def real(number: Any) -> Any:
            return traced(number).astype(dtype)

        x, size, count = map(real, (positions(self.count), self.size, self.count))
        scale = count / size if self.scale is None else real(self.scale)
        if transform == "asymmetric":
            return x / scale
        if transform == "tf_half_pixel_for_nn":
            return (x + 0.5) / scale
        if transform == "align_corners":
            return np.where(count > 1, x * (size - 1) / (count - 1), 0)
        if transform == "tf_crop_and_resize":
            start, end = map(real, window)
            inside = start * (size - 1) + x * (end - start) * (size - 1) / (count - 1)
            return np.where(count > 1, inside, (start + end) / 2 * (size - 1))
        centred = (x + 0.5) / scale - 0.5
        if transform == "half_pixel_symmetric":
            return centred + size / 2 * (1 - count / (size * scale))
        return np.where(count > 1, centred, 0) if "torch" in transform else centred


def _scaled(size: Any, scale: float) -> _Axis:
    if not scale > 0:
        raise ValueError(f"the scale {scale} is not positive")
    if scale.is_integer():
        count = size * int(scale)
    elif isinstance(size, int):  # in single precision, as ONNX infers the shape
        count = int(np.float32(size) * np.float32(scale))
    else:
        product = (traced(size).astype(np.float32) * scale).astype(np.int64)
        count = integer(current().symbol(tensor(product).ir, 0, dims.MAX_SIZE))
    return _Axis(size, count, scale)


def _sized(sizes: list[Any], counts: list[Any], policy: str) -> list[_Axis]:
    one_of("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    pairs = list(zip(sizes, counts, strict=True))
    for size, count in pairs:
        require((size > 0) | (count == 0), "cannot resize an empty axis")
    if policy == "stretch":
        return [_Axis(size, count, None) for size, count in pairs]
    ratios = (constant(count, "`sizes`") / constant(size, "this size") for size, count in pairs)
    scale = (min if policy == "not_larger" else max)(ratios)
    return [_Axis(size, int(scale * size + 0.5), scale) for size in sizes]


@operator("Resize", since=10, folds=False)
def resize(
    x: Any,
    roi: AsGiven = None,
    scales: Known = None,
    sizes: Integers = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "asymmetric",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str,
    nearest_mode: str = "floor",
    node: Node,
) -> Any:
    transform = coordinate_transformation_mode
    one_of("coordinate_transformation_mode", transform, *_TRANSFORMS)
    one_of("mode", mode, "nearest", "linear", "cubic")
    one_of("nearest_mode", nearest_mode, *_ROUNDINGS)
    if node.version < 11:
        scales = known(roi, "`scales`")
        if mode == "nearest" and (scales < 1).any():
            refuse("shrinking to the nearest elements before opset 11")
    listed, is_cropped = axes_of(axes, x.ndim), transform == "tf_crop_and_resize"
    old = [x.shape[axis] for axis in listed]
    if sizes:
        plans = _sized(old, sizes, keep_aspect_ratio_policy)
    elif is_cropped:  # runtimes differ on whether the window changes the new size
        refuse("tf_crop_and_resize with `scales` in place of `sizes`")
    else:
        plans = [_scaled(*pair) for pair in zip(old, scales.tolist(), strict=True)]
    if mode != "nearest" and x.dtype.kind != "f":
        refuse(f"interpolating {x.dtype}")
    dtype, outside = x.dtype, []
    x = x if mode == "nearest" else x.astype(working(dtype), copy=False)
    for number, (axis, plan) in enumerate(zip(listed, plans, strict=True)):
        if plan.scale in (None, 1) and is_same(plan.size, plan.count) and not is_cropped:
            continue
        window = traced(roi)[number :: len(listed)] if is_cropped else ()  # type: ignore[index]
        # Between two equally near elements, other runtimes decide by rounding to single precision.
        places = plan.sources(transform, window, np.float32 if mode == "nearest" else np.float64)
        trailing = (slice(None), *[None] * (x.ndim - 1 - axis))
        if is_cropped:
            outside.append(((places < 0) | (places > plan.size - 1))[trailing])
        if mode == "nearest":
            x = _taken(x, axis, _ROUNDINGS[nearest_mode](places))
            continue
        taps = _taps(places, plan, mode, cubic_coeff_a, antialias, exclude_outside)
        terms = (_taken(x, axis, at) * weight.astype(x.dtype)[trailing] for at, weight in taps)
        x = reduce(np.add, terms)
    for mask in outside:
        x = np.where(mask, x.dtype.type(extrapolation_value), x)
    return x.astype(dtype, copy=False)


def _taken(x: Any, axis: int, places: Any) -> Any:
    """The elements at these places of an axis, or at its nearest end."""
    inside = np.clip(places.astype(np.int64), 0, x.shape[axis] - 1)
    shape = (*x.sizes[:axis], *inside.sizes, *x.sizes[axis + 1 :])
    indices = [tensors.iota(shape, each) for each in range(x.ndim)]
    indices[axis] = tensor(inside).seen_through(tensors.Window(shape, [0], [(0, axis, 1)]))
    return memory.hold(tensors.in_order(tensors.gather(tensor(x), indices)))


def _taps(
    places: Any, plan: _Axis, mode: str, a: float, antialias: int, exclude_outside: int
) -> list[tuple[Any, Any]]:
    """Each neighbour's place and weight. With `antialias`, shrinking widens the filter."""
    scale = 1.0
    if antialias:
        ratio = plan.scale or constant(plan.count, "`sizes`") / constant(plan.size, "this size")
        scale = min(ratio, 1.0) or 1.0
    reach, taps = math.ceil((1 if mode == "linear" else 2) / scale), []
    for offset in range(1 - reach, reach + 1):
        at = np.floor(places) + offset
        distance = np.abs(at - places) * scale
        weight = np.maximum(1 - distance, 0) if mode == "linear" else _cubic(distance, a)
        if exclude_outside:
            weight = np.where((at < 0) | (at >= plan.size), 0, weight)
        taps.append((at, weight))
    if not antialias and not exclude_outside:
        return taps
    total = reduce(np.add, (weight for _, weight in taps))
    return [(at, weight / total) for at, weight in taps]


@operator("Upsample", since=7, folds=False)
def upsample(x: Any, scales: Known, *, mode: str, node: Node) -> Any:
    return resize(x, scales, mode=mode, node=node)


def _reflected(places: Any, low: Any, high: Any) -> Any:
    span = high - low
    folded = np.abs(places - low) % (2 * span)
    return np.where(span > 0, high - np.abs(folded - span), low)


@operator("GridSample", folds=False)
def grid_sample(x: Any, grid: Any, *, align_corners: int, mode: str, padding_mode: str) -> Any:
    mode = mode.removeprefix("bi")
    one_of("mode", mode, "nearest", "linear", "cubic")
    one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    if x.dtype.kind != "f":
        refuse(f"sampling {x.dtype}")
    rank, margin = x.ndim - 2, 0.0 if align_corners else 0.5
    message = "the grid needs a coordinate for each spatial axis, and the batch size of the input"
    require((grid.shape[-1] == rank) & (grid.shape[0] == x.shape[0]), message)
    grid, every_axis = grid.astype(working(grid.dtype), copy=False), []
    for axis, length in enumerate(x.shape[2:]):
        size = traced(length).astype(grid.dtype)
        share = (grid[:, None, ..., rank - 1 - axis] + 1) / 2
        places = share * (size - 1) if align_corners else share * size - 0.5
        if mode == "nearest":
            taps = [(np.rint(places), 1)]
        else:
            offsets = range(2) if mode == "linear" else range(-1, 3)
            gaps = [(at := np.floor(places) + k, np.abs(at - places)) for k in offsets]
            taps = [(at, 1 - gap if mode == "linear" else _cubic(gap, -0.75)) for at, gap in gaps]
        if padding_mode == "reflection":
            taps = [(_reflected(at, -margin, size - 1 + margin), weight) for at, weight in taps]
        every_axis.append(
            [
                (np.clip(at.astype(np.int64), 0, length - 1), weight, (at >= 0) & (at < size))
                for at, weight in taps
            ]
        )
    batch, channel = (positions(x.shape[axis], None, axis, x.ndim) for axis in (0, 1))
    terms = []
    for corner in itertools.product(*every_axis):
        indices, weights, insides = zip(*corner, strict=True)
        term = x[batch, channel, *indices] * reduce(np.multiply, weights)
        is_zeroed = padding_mode == "zeros"
        terms.append(np.where(reduce(np.logical_and, insides), term, 0) if is_zeroed else term)
    return reduce(np.add, terms).astype(x.dtype, copy=False)
