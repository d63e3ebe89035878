"""Arithmetic, logic, casts and activations."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from anyshape.dialect import dims
from anyshape.dialect.types import DTYPES
from anyshape.frontend.emitter import current
from anyshape.frontend.models import layers
from anyshape.frontend.models.onnx_import import narrow
from anyshape.frontend.models.onnx_import.operators.registry import (
    AsGiven,
    dtype_named,
    one_of,
    operator,
    refuse,
    result_dtype,
)
from anyshape.frontend.models.onnx_import.values import (
    held_as,
    is_known,
    numbers_of,
    summed,
    traced,
)
from anyshape.frontend.numpy.products import working
from anyshape.frontend.numpy.shortcuts import primitive
from anyshape.frontend.values import Array
from anyshape.runtime.narrow_dtypes import is_narrow

_UNARY = """
    Abs:absolute Acos:arccos Acosh:arccosh Asin:arcsin Asinh:arcsinh Atan:arctan Atanh:arctanh
    BitwiseNot:invert Ceil:ceil Cos:cos Cosh:cosh Exp:exp Expm1:expm1 Floor:floor IsNaN:isnan
    Log:log Log1p:log1p Neg:negative Not:logical_not Reciprocal:reciprocal Round:round Sign:sign
    Sin:sin Sinh:sinh Sqrt:sqrt Tan:tan Tanh:tanh
"""
_BINARY = """
    And:logical_and BitwiseAnd:bitwise_and BitwiseOr:bitwise_or BitwiseXor:bitwise_xor
    Equal:equal Greater:greater GreaterOrEqual:greater_equal Less:less LessOrEqual:less_equal
    Max:maximum Min:minimum Mul:multiply Or:logical_or Sub:subtract Sum:add Xor:logical_xor
"""


def _register(name: str, function: Callable[..., Any], is_unary: bool) -> None:
    def unary(x: Any) -> Any:
        return function(x)

    def chained(*operands: Any) -> Any:
        return reduce(lambda a, b: function(*_aligned(a, b)), operands)

    operator(name)(unary if is_unary else chained)


for _table in (_UNARY, _BINARY):
    for _name, _function in (word.split(":") for word in _table.split()):
        _register(_name, getattr(np, _function), _table is _UNARY)


def _aligned(a: Any, b: Any) -> tuple[Any, Any]:
    """`n` broadcasts against `min(n, limit)` only where they are equal, as a table of positions
    does against its tokens. Saying so keeps `n` as the size of all that follows."""
    if a.dtype != b.dtype:
        raise TypeError(f"the inputs have different dtypes, {a.dtype} and {b.dtype}")
    emitter = current()
    if isinstance(a, Array) and isinstance(b, Array):
        for pair in zip(reversed(a.sizes), reversed(b.sizes), strict=False):
            x, y = map(emitter.facts.simplify, pair)
            for size, cut in ((x, y), (y, x)):
                limit, *others = dims.flattened("min", [cut])
                if others == [size] and isinstance(limit, int) and limit > 1:
                    message = ("the size ", size, f" is beyond the model's limit of {limit}")
                    emitter.require(dims.le(size, limit), ValueError, *message)
    return a, b


@operator("Add", keeps=2)
def add(a: Any, b: Any) -> Any:
    if (total := summed(a, b)) is not None:
        return total
    terms = [numbers_of(a), numbers_of(b)]
    return np.add(*_aligned(*(terms if all(map(is_known, terms)) else map(traced, terms))))


def _in_working_dtype(x: Any, function: Callable[[Any], Any]) -> Any:
    return function(x.astype(working(x.dtype), copy=False)).astype(x.dtype, copy=False)


@operator("Div")
def divide(a: Any, b: Any) -> Any:
    a, b = _aligned(a, b)
    if a.dtype.kind == "i":  # rounds towards zero
        return (a - np.fmod(a, b)) // b
    return a // b if a.dtype.kind == "u" else a / b


@operator("Mod")
def modulo(a: Any, b: Any, *, fmod: int = 0) -> Any:
    return np.fmod(a, b) if fmod else np.remainder(a, b)


@operator("Pow", since=7)
def power(x: Any, y: AsGiven) -> Any:
    if is_known(y) and y.size == 1 and y.ndim <= x.ndim and y.item() in (1, 2, 3):
        return reduce(np.multiply, [x] * int(y.item()))
    exponent = y if is_known(x) and is_known(y) else traced(y)
    if x.dtype.kind in "iu" and y.dtype.kind in "iu":
        return layers.integer_power(x, exponent)
    is_exact = x.dtype.kind == "f" and (y.dtype == x.dtype or y.dtype.kind != "f")
    if is_exact or x.dtype.kind == y.dtype.kind:
        return _in_working_dtype(x, lambda base: np.power(base, exponent.astype(base.dtype)))
    return np.power(x, exponent).astype(x.dtype)


@operator("Mean")
def mean(*operands: Any) -> Any:
    return reduce(np.add, operands) / len(operands)


@operator("BitShift")
def shift(x: Any, y: Any, *, direction: str) -> Any:
    one_of("direction", direction, "LEFT", "RIGHT")
    return x << y if direction == "LEFT" else x >> y


@operator("IsInf")
def is_infinite(x: Any, *, detect_negative: int, detect_positive: int) -> Any:
    return ((x == np.inf) & bool(detect_positive)) | ((x == -np.inf) & bool(detect_negative))


@operator("Where")
def where(condition: Any, x: Any, y: Any) -> Any:
    return np.where(condition, x, y)


@operator("Clip")
def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    for bound, limit in ((min, np.maximum), (max, np.minimum)):
        if bound is not None:
            x = limit(x, x.dtype.type(bound) if isinstance(bound, float) else bound)
    return x


def _converted(x: Any, dtype: np.dtype[Any], saturate: int, round_mode: str) -> Any:
    if x.dtype.kind == "O" or not (dtype in DTYPES or is_narrow(dtype)):
        refuse(f"a cast from {x.dtype} to {dtype}")
    x = x.astype(held_as(x.dtype), copy=False)
    if not is_narrow(dtype):
        return x.astype(dtype, copy=False)
    one_of("round_mode", round_mode, "up", "down", "nearest")
    return narrow.cast(x, dtype, saturate, round_mode)


@operator("Cast", since=6, widens=True)
def cast(x: Any, *, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    return _converted(x, result_dtype(to), saturate, round_mode)


@operator("CastLike", widens=True)
def cast_like(x: AsGiven, like: AsGiven, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return _converted(x if is_known(x) else traced(x), like.dtype, saturate, round_mode)


@operator("BitCast")
def bit_cast(x: Any, *, to: int) -> Any:
    dtype = dtype_named(to)
    if dtype.itemsize != x.dtype.itemsize or to == TensorProto.BFLOAT16:
        refuse("reading bits as a type of another width, or as bfloat16,")
    return np.copy(x).view(dtype)


@operator("Erf", folds=False)
def erf(x: Any) -> Any:
    if x.dtype.kind != "f":
        refuse(f"an input of dtype {x.dtype}")
    return primitive("erf", x)


@operator("Gelu", folds=False)
def gelu(x: Any, *, approximate: str) -> Any:
    one_of("approximate", approximate, "none", "tanh")
    return layers.gelu(x, approximate == "tanh")


@operator("Relu")
def relu(x: Any) -> Any:
    return np.maximum(x, 0)


@operator("LeakyRelu")
def leaky_relu(x: Any, *, alpha: float = 0.01) -> Any:
    return np.where(x < 0, x * alpha, x)


@operator("PRelu", since=7)
def parametric_relu(x: Any, slope: Any) -> Any:
    return np.where(x < 0, x * slope, x)


@operator("Sigmoid")
def sigmoid(x: Any) -> Any:
    return _in_working_dtype(x, layers.sigmoid)


@operator("HardSigmoid")
def hard_sigmoid(x: Any, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
    return np.clip(x * alpha + beta, 0, 1)


@operator("Softplus")
def softplus(x: Any) -> Any:
    return _in_working_dtype(x, lambda v: np.maximum(v, 0) + np.log1p(np.exp(-np.abs(v))))


@operator("Elu")
def elu(x: Any, *, alpha: float = 1.0) -> Any:
    return np.where(x < 0, alpha * np.expm1(x), x)


@operator("Selu", since=6)
def selu(x: Any, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Any:
    return gamma * elu(x, alpha=alpha)


@operator("Softsign")
def softsign(x: Any) -> Any:
    return x / (1 + np.abs(x))


@operator("ThresholdedRelu")
def thresholded_relu(x: Any, *, alpha: float = 1.0) -> Any:
    return np.where(x > alpha, x, 0)
