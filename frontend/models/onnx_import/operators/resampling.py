"""`Resize` and `GridSample`: weighted sums of the elements near each place."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Condition
from anyshape.frontend import memory, numbers, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch
from anyshape.frontend.models.layers import lined_up
from anyshape.frontend.models.layers.resizing import (
    TRANSFORMS,
    Filter,
    Scaling,
    interpolate,
    take_clipped,
)
from anyshape.frontend.models.onnx_import.operators.registry import (
    AsGiven,
    Integers,
    Node,
    one_of,
    operator,
    refuse,
)
from anyshape.frontend.models.onnx_import.values import (
    is_known,
    portable,
    positions,
    require,
    traced,
    truth,
)
from anyshape.frontend.numpy.products import working
from anyshape.frontend.operands import axes_of, tensor
from anyshape.frontend.values import constant, integer
from anyshape.runtime.errors import UnsupportedError

_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Axis(Scaling):
    @property
    def keeps_size(self) -> Condition:
        if isinstance(self.scale, float) and not 1 <= self.scale < 2:
            return False  # or there is nothing in it
        return dims.eq(numbers.size_of(self.size), numbers.size_of(self.count))

    @property
    def is_unscaled(self) -> Condition:
        if self.scale is None:
            return self.keeps_size
        is_one = self.scale == 1
        return is_one if isinstance(is_one, bool) else truth(traced(is_one))

    def shrinkage(self) -> float:
        """The scale if it is below 1, and otherwise 1."""
        if (ratio := constant(self.scale, "with `antialias`, `scales`")) is None:
            ratio = constant(self.count, "`sizes`") / constant(self.size, "this size")
        return float(min(ratio, 1.0) or 1.0)


def _scaled(sizes: list[Any], scales: Any) -> list[_Axis]:
    if scales is None or len(scales.shape) != 1:
        raise ValueError("the node needs either `sizes` or a line of `scales`")
    given: Any = scales if is_known(scales) else traced(scales)
    require(given.shape[0] == len(sizes), "each axis needs one scale")
    listed = given.tolist() if is_known(given) else [given[k, ...] for k in range(len(sizes))]
    return [_Axis(n, _count(n, scale), scale) for n, scale in zip(sizes, listed, strict=True)]


def _count(size: Any, scale: Any) -> Any:
    """In single precision, as ONNX infers the shape."""
    if isinstance(scale, float):
        require(0 < scale < math.inf, f"the scale {scale} is not positive and finite")
        if scale.is_integer():
            return size * int(scale)
        if isinstance(size, int):
            return int(np.float32(size) * np.float32(scale))
    product = traced(size).astype(np.float32) * scale
    is_valid = ((product < dims.MAX_SIZE) & (scale > 0)).item()
    require(is_valid, "a scale is not positive, or is too large")
    return integer(current().symbol(tensor(product.astype(np.int64)).ir, 0, dims.MAX_SIZE))


def _sized(sizes: list[Any], counts: list[Any], policy: str) -> list[_Axis]:
    one_of("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    pairs = list(zip(sizes, counts, strict=True))
    if policy == "stretch":
        return [_Axis(size, count, None) for size, count in pairs]
    ratios = (constant(count, "`sizes`") / constant(size, "this size") for size, count in pairs)
    scale = (min if policy == "not_larger" else max)(ratios)
    return [_Axis(size, int(scale * size + 0.5), scale) for size in sizes]


@operator("Resize", since=10, folds=False)
def resize(
    x: Any,
    roi: AsGiven = None,
    scales: AsGiven = None,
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
    one_of("coordinate_transformation_mode", transform, *TRANSFORMS)
    one_of("mode", mode, "nearest", "linear", "cubic")
    one_of("nearest_mode", nearest_mode, *_ROUNDINGS)
    if node.version < 11:
        scales = roi
    listed, is_cropped = axes_of(axes, x.ndim), transform == "tf_crop_and_resize"
    old = [x.shape[axis] for axis in listed]
    if sizes:
        plans = _sized(old, sizes, keep_aspect_ratio_policy)
    elif is_cropped:  # runtimes differ on whether the window changes the new size
        refuse("tf_crop_and_resize with `scales` in place of `sizes`")
    else:
        plans = _scaled(old, scales)
    if mode != "nearest" and x.dtype.kind != "f":
        refuse(f"interpolating {x.dtype}")

    def along(values: Any, axis: int, plan: _Axis, places: Any) -> Any:
        if mode == "nearest" and node.version < 11:  # ONNX Runtime rounds up where it shrinks
            return take_clipped(
                values, axis, np.where(plan.scale < 1, np.ceil(places), np.floor(places))
            )
        if mode == "nearest":
            return take_clipped(values, axis, _ROUNDINGS[nearest_mode](places))
        scale = plan.shrinkage() if antialias else 1.0
        weighting = Filter(mode, cubic_coeff_a, scale, bool(exclude_outside))
        return interpolate(values, axis, places, weighting)

    def resized() -> Any:
        values, outside = x if mode == "nearest" else x.astype(working(x.dtype), copy=False), []
        # Between two equally near elements, other runtimes decide by rounding to single precision.
        precision = np.float32 if mode == "nearest" else np.float64
        for axis, plan, window in zip(listed, plans, windows, strict=True):
            is_kept = current().facts.reduce(plan.keeps_size if antialias else plan.is_unscaled)
            if is_kept is True:
                continue
            places = plan.sources(transform, precision, window)
            if is_cropped:
                outside.append(lined_up((places < 0) | (places > plan.size - 1), axis, x.ndim))
            work = partial(along, values, axis, plan, places)
            values = _unless(is_kept, values, {axis: plan.count}, work)
        for mask in outside:
            values = np.where(mask, values.dtype.type(extrapolation_value), values)
        return values.astype(x.dtype, copy=False)

    windows = [_window(roi, k, plans) if is_cropped else () for k in range(len(plans))]
    # At any scale, ONNX Runtime copies a tensor whose shape stays, or with `antialias` an axis.
    counts = {axis: plan.count for axis, plan in zip(listed, plans, strict=True)}
    return _unless(dims.all_of(*(plan.keeps_size for plan in plans)), x, counts, resized)


def _window(roi: Any, number: int, plans: list[_Axis]) -> Any:
    """Where the crop of an axis starts and ends."""
    window = traced(roi)[number :: len(plans)]  # type: ignore[index]
    is_whole = truth(traced((window[0] == 0) & (window[1] == 1)))
    # The standard crops such an axis, and ONNX Runtime does not.
    is_agreed = dims.any_of(is_whole, dims.negation(plans[number].keeps_size))
    message = "tf_crop_and_resize of an axis to the size that it had is not supported"
    current().require(is_agreed, UnsupportedError, message)
    return window


def _unless(is_kept: Condition, x: Any, counts: dict[int, Any], work: Callable[[], Any]) -> Any:
    """`x` if it is kept, or else the result of `work`. Either has these sizes on these axes."""
    found = branch(is_kept, lambda: portable(x), work)
    shape = tuple(numbers.size_of(counts.get(axis, size)) for axis, size in enumerate(x.shape))
    return memory.view(found, tensors.Window.of_axes(shape, range(x.ndim)))


@operator("Upsample", since=7, folds=False)
def upsample(x: Any, scales: AsGiven, *, mode: str, node: Node) -> Any:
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
        taps = [(np.rint(places), 1)] if mode == "nearest" else Filter(mode).taps(places, size)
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
