"""`interpolate`: resizing an image one axis at a time, with PyTorch's choice of source places."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anyshape.dialect.types import DType
from anyshape.frontend import layout
from anyshape.frontend.models.layers import resizing
from anyshape.frontend.models.layers.resizing import Scaling
from anyshape.frontend.models.torch_export.dtypes import DEFAULT_FLOAT
from anyshape.frontend.models.torch_export.graphs import Node
from anyshape.frontend.models.torch_export.operators.registry import operator, tracing
from anyshape.frontend.numpy.products import working
from anyshape.frontend.signals import Refusal
from anyshape.frontend.values import boolean

_SMALL_IMAGE = 128  # the height plus the width of the result
_MODES = {
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d": "nearest",
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d": "exact",
    "upsample_linear1d upsample_bilinear2d upsample_trilinear3d": "linear",
    "upsample_bicubic2d": "cubic",
}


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


def _nearest(x: Any, axis: int, scaling: Scaling, is_exact: bool, by_pixels: Any) -> Any:
    """PyTorch's two kernels round differently, and one ignores a scale that keeps or doubles."""
    length, size, counted, real = scaling.size, scaling.count, scaling.positions(), _real(x)
    places = counted.astype(np.float64) + 0.5 * is_exact
    single, general = (places * scaling.reciprocal(each) for each in (DEFAULT_FLOAT, real))
    if is_exact:
        general = np.maximum((general - 0.5).astype(real), 0).astype(np.float64) + 0.5
    else:
        single = np.where(
            size == length, counted, np.where(size == 2 * length, counted // 2, single)
        )
    return resizing.take_clipped(x, axis, np.where(by_pixels, single, general).astype(np.float32))


def _weighted(x: Any, axis: int, scaling: Scaling, mode: str, align_corners: bool) -> Any:
    if x.dtype.kind != "f":
        raise Refusal(f"interpolating {x.dtype} is not supported", "convert the image to floats")
    places = scaling.sources("align_corners" if align_corners else "half_pixel", _real(x))
    if mode == "linear":  # which ignores a scale that keeps the size
        same = scaling.positions().astype(places.dtype)
        places = np.where(scaling.count == scaling.size, same, np.maximum(places, 0))
    return resizing.interpolate(x, axis, places, resizing.Filter(mode))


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
            scaling = Scaling(x.shape[axis], size, factor, by_reciprocal=True)
            if is_nearest:
                x = _nearest(x, axis, scaling, mode == "exact", by_pixels)
            else:
                x = _weighted(x, axis, scaling, mode, align_corners)
        return x


for _names, _mode in _MODES.items():
    _register(_names, _mode)
