"""Activation functions, and dropout as it is at inference."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.models import layers
from anyshape.frontend.models.torch_export.graphs import Node
from anyshape.frontend.models.torch_export.operators.elementwise import clamp, floating
from anyshape.frontend.models.torch_export.operators.registry import operator
from anyshape.frontend.signals import Refusal


def refuse_training(what: str) -> None:
    raise Refusal(f"{what} is in training mode", "call .eval() on the module before exporting it")


@operator("dropout feature_dropout alpha_dropout feature_alpha_dropout", folds=True, views="always")
def dropout(x: Any, p: float, train: bool | None) -> Any:
    if p and train is not False:
        refuse_training("dropout")
    return x


@operator("native_dropout")
def native_dropout(x: Any, p: float, train: bool | None) -> Any:
    return dropout(x, p, train), np.ones_like(x, bool)


@operator("relu", folds=True)
def relu(x: Any) -> Any:
    return np.maximum(x, 0)


@operator("relu6")
def relu6(x: Any) -> Any:
    return clamp(x, 0, 6)


@operator("hardtanh")
def hardtanh(x: Any, min_val: Any = -1, max_val: Any = 1) -> Any:
    return clamp(x, min_val, max_val)


@operator("hardsigmoid")
def hardsigmoid(x: Any) -> Any:
    return relu6(floating(x)[0] + 3) / 6


@operator("hardswish")
def hardswish(x: Any) -> Any:
    return x * relu6(floating(x)[0] + 3) / 6


@operator("leaky_relu")
def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Any:
    return np.where(x > 0, x, floating(x)[0] * negative_slope)


@operator("prelu")
def prelu(x: Any, weight: Any) -> Any:
    return leaky_relu(x, weight.reshape((-1, *[1] * (x.ndim - 2)) if x.ndim > 1 else ()))


@operator("elu")
def elu(x: Any, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Any:
    (x,) = floating(x)
    return np.where(x > 0, x * scale, np.expm1(x * input_scale) * (alpha * scale))


@operator("celu")
def celu(x: Any, alpha: Any = 1.0) -> Any:
    return elu(x, alpha, 1, 1 / alpha)


@operator("selu")
def selu(x: Any) -> Any:
    return elu(x, 1.6732632423543772, 1.0507009873554805)


@operator("sigmoid special_expit", folds=True)
def sigmoid(x: Any) -> Any:
    return layers.sigmoid(*floating(x))


@operator("silu")
def silu(x: Any) -> Any:
    return x / (1 + np.exp(-floating(x)[0]))


@operator("softplus", folds=True)
def softplus(x: Any, beta: Any = 1, threshold: Any = 20) -> Any:
    (x,) = floating(x)
    return np.where(x * beta > threshold, x, np.log1p(np.exp(x * beta)) / beta)


@operator("mish")
def mish(x: Any) -> Any:
    return x * np.tanh(softplus(x))


@operator("log_sigmoid")
def log_sigmoid(x: Any) -> Any:
    (x,) = floating(x)
    return np.minimum(x, 0) - np.log1p(np.exp(-abs(x)))


@operator("threshold")
def threshold(x: Any, threshold: Any, value: Any) -> Any:
    return np.where(x <= threshold, value, x)


@operator("hardshrink")
def hardshrink(x: Any, lambd: Any = 0.5) -> Any:
    return np.where(abs(x) <= lambd, 0, x)


@operator("softshrink")
def softshrink(x: Any, lambd: Any = 0.5) -> Any:
    return x - clamp(x, -lambd, lambd)


@operator("gelu")
def gelu(x: Any, approximate: str = "none") -> Any:
    return layers.gelu(x, approximate == "tanh")


@operator("glu")
def glu(x: Any, dim: int = -1) -> Any:
    values, gates = np.split(x, 2, dim)
    return values * sigmoid(gates)


@operator("softmax _softmax special_softmax")
def softmax(node: Node, x: Any, dim: int, dtype: Any = None, half_to_float: bool = False) -> Any:
    return layers.softmax(x.astype(node.result.dtype, copy=False), dim)


@operator("_safe_softmax")
def safe_softmax(node: Node, x: Any, dim: int, dtype: Any = None) -> Any:
    return layers.softmax(x.astype(node.result.dtype, copy=False), dim, safe=True)


@operator("log_softmax _log_softmax special_log_softmax")
def log_softmax(
    node: Node, x: Any, dim: int, dtype: Any = None, half_to_float: bool = False
) -> Any:
    return layers.log_softmax(x.astype(node.result.dtype, copy=False), dim)
