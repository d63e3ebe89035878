"""`interpolate`: resizing an image one axis at a time, with PyTorch's choice of source places."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anyshape.dialect.types import DType
from anyshape.frontend import layout
from anyshape.frontend.models.torch_export.dtypes import DEFAULT_FLOAT
from anyshape.frontend.models.torch_export.graphs import Node
from anyshape.frontend.models.torch_export.operators.creation import positions
from anyshape.frontend.models.torch_export.operators.registry import operator, tracing
from anyshape.frontend.numpy.products import working
from anyshape.frontend.signals import Refusal
from anyshape.frontend.values import boolean

_CUBIC = -0.75
_SMALL_IMAGE = 128  # the height plus the width of the result
_MODES = {
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d": "nearest",
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d": "exact",
    "upsample_linear1d upsample_bilinear2d upsample_trilinear3d": "linear",
    "upsample_bicubic2d": "cubic",
}


def _cubic_weight(distance: Any, near: bool) -> Any:
    if near:
        return ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1
    return ((_CUBIC * distance - 5 * _CUBIC) * distance + 8 * _CUBIC) * distance - 4 * _CUBIC


def _ratio(real: DType, a: Any, b: Any) -> Any:
    return tracing(real.type, a) / tracing(real.type, b)


def _step(real: DType, length: Any, size: Any, scale: Any) -> Any:
    return _ratio(real, length, size) if scale is None else tracing(real.type, 1 / scale)


def _real(x: Any) -> DType:
    return working(x.dtype) if x.dtype.kind == "f" else DEFAULT_FLOAT


def _goes_by_pixels(node: Node, x: Any, sizes: Sequence[Any]) -> Any:
    """Whether PyTorch's CPU code takes its kernel that copies all channels of a pixel at once."""
    if x.ndim == 3:
        return False
    if x.memory.kind == "argument":
        is_last = boolean(layout.is_contiguous(np.moveaxis(x, 1, -1)))
    else:  # our own layouts are not PyTorch's
        is_last = node.metas[node.arguments["x"].text].is_channels_last()
    return (is_last & (x.shape[1] > 3)) | (x.ndim == 4 and sum(sizes) <= _SMALL_IMAGE)


def _nearest(x: Any, axis: int, size: Any, scale: Any, is_exact: bool, by_pixels: Any) -> Any:
    """PyTorch's two kernels round differently, and one ignores a scale that keeps or doubles."""
    length, counted, real = x.shape[axis], positions(size), _real(x)
    places = counted.astype(np.float64) + 0.5 * is_exact
    single, general = (places * _step(each, length, size, scale) for each in (DEFAULT_FLOAT, real))
    if is_exact:
        general = np.maximum((general - 0.5).astype(real), 0).astype(np.float64) + 0.5
    else:
        single = np.where(
            size == length, counted, np.where(size == 2 * length, counted // 2, single)
        )
    index = np.where(by_pixels, single, general).astype(np.float32).astype(np.int64)
    return np.take(x, index, axis, mode="clip")


def _resized(x: Any, axis: int, size: Any, scale: Any, mode: str, align_corners: bool) -> Any:
    if x.dtype.kind != "f":
        raise Refusal(f"interpolating {x.dtype} is not supported", "convert the image to floats")
    real = _real(x)
    length, places = x.shape[axis], positions(size).astype(real)

    def at(index: Any) -> Any:
        return np.take(x, index.astype(np.int64), axis, mode="clip")

    if align_corners:
        source = places * _ratio(real, length - 1, tracing(max, size - 1, 1))
    else:
        source = (places + 0.5) * _step(real, length, size, scale) - 0.5
    if mode == "linear":
        source = np.where(size == length, places, np.maximum(source, 0))
    first = np.floor(source)
    beyond = (source - first)[(slice(None), *[None] * (x.ndim - axis - 1))]
    if mode == "linear":
        return at(first) * (1 - beyond) + at(first + 1) * beyond
    taps = range(-1, 3)
    terms = [at(first + tap) * _cubic_weight(abs(beyond - tap), tap in (0, 1)) for tap in taps]
    return sum(terms[1:], terms[0])


def _register(names: str, mode: str) -> None:
    @operator(names)
    def interpolate(
        node: Node,
        x: Any,
        output_size: Any,
        align_corners: bool = False,
        scale_factors: Any = None,
        scales: Any = None,
        scales_d: Any = None,
        scales_h: Any = None,
        scales_w: Any = None,
    ) -> Any:
        spatial = x.shape[2:]
        single = [scales_d, scales_h, scales_w if scales is None else scales]
        factors = scale_factors or single[-len(spatial) :]
        sizes = output_size or [
            size * int(by) if isinstance(by, float) and by.is_integer() else tracing(int, size * by)
            for size, by in zip(spatial, factors, strict=True)
        ]
        is_nearest = mode in ("nearest", "exact")
        by_pixels = is_nearest and _goes_by_pixels(node, x, sizes)
        for axis, (size, factor) in enumerate(zip(sizes, factors, strict=True), 2):
            if is_nearest:
                x = _nearest(x, axis, size, factor, mode == "exact", by_pixels)
            else:
                x = _resized(x, axis, size, factor, mode, align_corners)
        return x


for _names, _mode in _MODES.items():
    _register(_names, _mode)
