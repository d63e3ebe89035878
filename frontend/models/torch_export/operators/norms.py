"""Normalization layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.models import layers
from anyshape.frontend.models.torch_export.operators.activations import refuse_training
from anyshape.frontend.models.torch_export.operators.reductions import vector_norm
from anyshape.frontend.models.torch_export.operators.registry import operator
from anyshape.frontend.models.torch_export.operators.views import reshape
from anyshape.frontend.numpy.products import working
from anyshape.frontend.operands import require_equal, shape_of, sizes

_STATISTICS = "weight bias running_mean running_var"


@operator("batch_norm", keeps=_STATISTICS)
def batch_norm(
    x: Any,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Any:
    if training:
        if running_mean is not None:
            refuse_training("batch norm")
        axes = (0, *range(2, x.ndim))
        running_mean, running_var = (f(x.astype(working(x.dtype)), axes) for f in (np.mean, np.var))
    return layers.batch_norm(x, weight, bias, running_mean, running_var, eps)


@operator(
    "native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training",
    keeps=_STATISTICS,
)
def native_batch_norm(
    x: Any,
    weight: Any,
    bias: Any,
    momentum: float,
    eps: float,
    running_mean: Any = None,
    running_var: Any = None,
    training: bool = False,
) -> Any:
    """Gives no statistics, which only a backward pass reads."""
    result = batch_norm(x, weight, bias, running_mean, running_var, training, momentum, eps)
    return result, None, None


@operator("instance_norm", keeps=_STATISTICS)
def instance_norm(
    x: Any,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Any:
    if not use_input_stats:
        return layers.batch_norm(x, weight, bias, running_mean, running_var, eps)
    if running_mean is not None:
        refuse_training("instance norm")
    return layers.group_norm(x, x.shape[1], weight, bias, eps)


def _last_axes(x: Any, shape: Any) -> range:
    first = x.ndim - len(shape)
    message = ("cannot normalize the shape ", shape_of(x), " over ", sizes(shape))
    require_equal(shape_of(x)[first:], sizes(shape), *message)
    return range(first, x.ndim)


@operator("layer_norm")
def layer_norm(
    x: Any,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enable: bool = False,
) -> Any:
    return layers.layer_norm(x, _last_axes(x, normalized_shape), weight, bias, eps)


@operator("native_layer_norm")
def native_layer_norm(x: Any, normalized_shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    statistics = layers.moments(x, _last_axes(x, normalized_shape), eps)
    return layer_norm(x, normalized_shape, weight, bias, eps), *statistics


@operator("rms_norm")
def rms_norm(x: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Any:
    epsilon = float(np.finfo(working(x.dtype)).eps) if eps is None else eps
    return layers.rms_norm(x, _last_axes(x, normalized_shape), weight, epsilon)


@operator("group_norm")
def group_norm(
    x: Any,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = False,
) -> Any:
    return layers.group_norm(x, num_groups, weight, bias, eps)


@operator("native_group_norm")
def native_group_norm(
    x: Any, weight: Any, bias: Any, N: Any, C: Any, HxW: Any, group: int, eps: float
) -> Any:
    statistics = layers.moments(reshape(x, (N, group, C // group * HxW)), [2], eps)
    return layers.group_norm(x, group, weight, bias, eps), *(each[..., 0] for each in statistics)


@operator("_weight_norm", folds=True)
def weight_norm(v: Any, g: Any, dim: int = 0) -> Any:
    others = [axis for axis in range(v.ndim) if dim == -1 or axis != dim % v.ndim]
    return v * (g / (vector_norm(v, 2, others, keepdim=True) if others else abs(v)))
