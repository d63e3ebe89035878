"""`interpolate`: resizing an image one axis at a time, with PyTorch's choice of source places."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.library.products import working
from anyshape.frontend.models.torch_export.dtypes import DEFAULT_FLOAT
from anyshape.frontend.models.torch_export.operators.creation import positions
from anyshape.frontend.models.torch_export.operators.registry import operator, tracing
from anyshape.frontend.signals import Refusal

_CUBIC = -0.75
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


def _resized(x: Any, axis: int, size: Any, scale: Any, mode: str, align_corners: bool) -> Any:
    real = working(x.dtype) if x.dtype.kind == "f" else DEFAULT_FLOAT
    length, places = x.shape[axis], positions(size).astype(real)

    def ratio(a: Any, b: Any) -> Any:
        return tracing(real.type, a) / tracing(real.type, b)

    def at(index: Any) -> Any:
        return np.take(x, index.astype(np.int64), axis, mode="clip")

    step = ratio(length, size) if scale is None else tracing(real.type, 1 / scale)
    if mode in ("nearest", "exact"):
        return at(np.floor((places + 0.5 * (mode == "exact")) * step))
    if x.dtype.kind != "f":
        raise Refusal(f"interpolating {x.dtype} is not supported", "convert the image to floats")
    if align_corners:
        source = places * ratio(length - 1, tracing(max, size - 1, 1))
    else:
        source = (places + 0.5) * step - 0.5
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
        for axis, (size, factor) in enumerate(zip(sizes, factors, strict=True), 2):
            x = _resized(x, axis, size, factor, mode, align_corners)
        return x


for _names, _mode in _MODES.items():
    _register(_names, _mode)
