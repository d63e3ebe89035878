"""Convolutions and pooling."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anyshape.frontend.models import layers
from anyshape.frontend.models.layers import Sliding
from anyshape.frontend.models.torch_export.operators.registry import operator
from anyshape.frontend.models.torch_export.operators.views import flatten

_RANKS = (1, 2, 3)


def _each(given: Any, rank: int) -> list[Any]:
    """One value may stand for all axes."""
    listed = list(given) if isinstance(given, list | tuple) else [given]
    return listed * rank if len(listed) == 1 else listed


def _batched(x: Any, rank: int, layer: Callable[[Any], Any]) -> Any:
    """An image may come without a batch axis."""
    return layer(x[None])[0] if x.ndim == rank + 1 else layer(x)


@operator("convolution _convolution conv1d conv2d conv3d", keeps="weight")
def convolution(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    transposed: bool = False,
    output_padding: Any = 0,
    groups: int = 1,
    benchmark: bool = False,
    deterministic: bool = False,
    cudnn_enabled: bool = False,
    allow_tf32: bool = False,
) -> Any:
    rank = weight.ndim - 2
    dilations = _each(dilation, rank)
    before = after = _each(0 if isinstance(padding, str) else padding, rank)
    if padding == "same":
        totals = [(taps - 1) * gap for taps, gap in zip(weight.shape[2:], dilations, strict=True)]
        before, after = [total // 2 for total in totals], [(total + 1) // 2 for total in totals]
    settings = (weight, bias, Sliding(_each(stride, rank), before, after, dilations), groups)
    if not transposed:
        return _batched(x, rank, lambda image: layers.convolution(image, *settings))
    extra = _each(output_padding, rank)
    return _batched(x, rank, lambda image: layers.transposed_convolution(image, *settings, extra))


@operator("conv_transpose1d conv_transpose2d conv_transpose3d", keeps="weight")
def transposed_convolution(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    return convolution(x, weight, bias, stride, padding, dilation, True, output_padding, groups)


def _register_pools(rank: int) -> None:
    def window(kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Any:
        steps, pads = _each(stride or kernel, rank), _each(padding, rank)
        return _each(kernel, rank), Sliding(steps, pads, pads, _each(dilation, rank), ceil_mode)

    def register_maximum(name: str, *pools: Any) -> None:
        @operator(name)
        def max_pool(
            x: Any,
            kernel_size: Any,
            stride: Any = (),
            padding: Any = 0,
            dilation: Any = 1,
            ceil_mode: bool = False,
        ) -> Any:
            settings = window(kernel_size, stride, padding, dilation, ceil_mode)
            found = [_batched(x, rank, lambda image, f=f: f(image, *settings)) for f in pools]  # type: ignore[misc]
            return found if len(found) > 1 else found[0]

    register_maximum(f"max_pool{rank}d", layers.max_pool)
    register_maximum(f"max_pool{rank}d_with_indices", layers.max_pool, layers.max_pool_indices)

    @operator(f"avg_pool{rank}d")
    def average_pool(
        x: Any,
        kernel_size: Any,
        stride: Any = (),
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        kernel, sliding = window(kernel_size, stride, padding, 1, ceil_mode)
        settings = (kernel, sliding, count_include_pad, divisor_override)
        return _batched(x, rank, lambda image: layers.average_pool(image, *settings))

    @operator(f"adaptive_avg_pool{rank}d _adaptive_avg_pool{rank}d")
    def adaptive_average_pool(x: Any, output_size: Any) -> Any:
        return layers.adaptive_pool(x, _each(output_size, rank), "average")

    @operator(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(x: Any, output_size: Any) -> Any:
        """Gives no indices."""
        return layers.adaptive_pool(x, _each(output_size, rank), "max"), None


for _rank in _RANKS:
    _register_pools(_rank)


@operator("im2col")
def im2col(x: Any, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    kernel, gaps, pads, steps = (
        _each(each, 2) for each in (kernel_size, dilation, padding, stride)
    )
    padded = np.pad(x, [*[(0, 0)] * (x.ndim - 2), *((pad, pad) for pad in pads)])
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, gaps, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, tuple(spans), (-2, -1))
    key: Any = (..., *(slice(None, None, step) for step in (*steps, *gaps)))
    picked = windows[key]
    return flatten(flatten(np.moveaxis(picked, (-2, -1), (-4, -3)).copy(), -2), -4, -2)
