"""ONNX Runtime's operators on quantized tensors, other than products.

Each dequantizes, does what the float operator does, and quantizes, all of which fuses.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anyshape.frontend.models import layers
from anyshape.frontend.models.onnx_import.operators import elementwise, networks
from anyshape.frontend.models.onnx_import.operators.networks import Ints
from anyshape.frontend.models.onnx_import.operators.quantization import dequantize, quantize
from anyshape.frontend.models.onnx_import.operators.registry import (
    OPERATORS,
    Node,
    Weight,
    operator,
)
from anyshape.frontend.models.onnx_import.values import Dequantized, traced

for _name in ("QuantizeLinear", "DequantizeLinear"):
    OPERATORS[f"com.microsoft.{_name}"] = OPERATORS[_name]


def _one(value: Any) -> Any:
    if value is None:
        raise ValueError("the node lacks an operand or a scale")
    return value.reshape(())


def _real(x: Any, scale: Any, zero: Any) -> Any:
    return dequantize(x, _one(scale), None if zero is None else _one(zero))


def _like(x: Any, values: Any, scale: Any, zero: Any) -> Any:
    """`values`, quantized to the dtype of `x`."""
    return quantize(values, _one(scale), x.dtype.type(0) if zero is None else _one(zero))


def _register_binary(name: str, function: Callable[[Any, Any], Any]) -> None:
    @operator(name, folds=False)
    def binary(
        a: Any,
        a_scale: Weight,
        a_zero: Weight = None,
        b: Any = None,
        b_scale: Weight = None,
        b_zero: Weight = None,
        scale: Weight = None,
        zero: Any = None,
    ) -> Any:
        given = (a, a_scale, a_zero), (b, b_scale, b_zero)
        terms = (Dequantized(traced(x), _one(s), z if z is None else _one(z)) for x, s, z in given)
        return _like(a, function(*terms), scale, zero)


_register_binary("com.microsoft.QLinearAdd", elementwise.add)
_register_binary("com.microsoft.QLinearMul", lambda a, b: a.values * b.values)


@operator("com.microsoft.QLinearSigmoid", folds=False)
def sigmoid(x: Any, x_scale: Any, x_zero: Any = None, scale: Any = None, zero: Any = None) -> Any:
    return _like(x, layers.sigmoid(_real(x, x_scale, x_zero)), scale, zero)


@operator("com.microsoft.QLinearLeakyRelu", folds=False)
def leaky_relu(
    x: Any,
    x_scale: Any,
    x_zero: Any = None,
    scale: Any = None,
    zero: Any = None,
    *,
    alpha: float = 0.01,
) -> Any:
    return _like(x, elementwise.leaky_relu(_real(x, x_scale, x_zero), alpha=alpha), scale, zero)


@operator("com.microsoft.QLinearSoftmax", folds=False)
def softmax(
    x: Any,
    x_scale: Any,
    x_zero: Any = None,
    scale: Any = None,
    zero: Any = None,
    *,
    axis: int = -1,
    opset: int,
) -> Any:
    shares = networks.softmax(_real(x, x_scale, x_zero), axis=axis, node=Node(opset, ()))
    # ONNX Runtime divides the range from 0 to 1 into a whole number of steps.
    return _like(x, shares, 1 / np.floor(1 / _one(scale)), zero)


@operator("com.microsoft.QLinearWhere", folds=False)
def where(
    condition: Any,
    x: Any,
    x_scale: Any,
    x_zero: Any,
    y: Any,
    y_scale: Any,
    y_zero: Any,
    scale: Any,
    zero: Any,
) -> Any:
    chosen = np.where(condition, _real(x, x_scale, x_zero), _real(y, y_scale, y_zero))
    return _like(x, chosen, scale, zero)


@operator("com.microsoft.QLinearConcat", folds=False)
def concatenate(scale: Any, zero: Any, *parts: Any, axis: int) -> Any:
    """Each tensor is followed by its scale and its zero point."""
    if not parts or len(parts) % 3:
        raise ValueError("each tensor needs a scale and a zero point")
    triples = (parts[at : at + 3] for at in range(0, len(parts), 3))
    return np.concatenate([_like(each[0], _real(*each), scale, zero) for each in triples], axis)


@operator("com.microsoft.QLinearAveragePool", folds=False)
def average_pool(
    x: Any,
    x_scale: Any,
    x_zero: Any = None,
    scale: Any = None,
    zero: Any = None,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Any:
    channels = -1 if channels_last else 1
    means = networks.average_pool(
        np.moveaxis(_real(x, x_scale, x_zero), channels, 1),
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _like(x, np.moveaxis(means, 1, channels), scale, zero)


@operator("com.microsoft.QLinearGlobalAveragePool", folds=False)
def global_average_pool(
    x: Any, x_scale: Any, x_zero: Any, scale: Any, zero: Any, *, channels_last: int = 0
) -> Any:
    spatial = range(1, x.ndim - 1) if channels_last else range(2, x.ndim)
    return _like(x, np.mean(_real(x, x_scale, x_zero), tuple(spatial), keepdims=True), scale, zero)
