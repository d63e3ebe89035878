"""`int`, `float`, `round` and the modules `math` and `cmath`, on run-time scalars."""

from __future__ import annotations

import cmath
import math
from functools import partial, reduce
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.access import Value
from anyshape.dialect.types import C128, F64, I64, DType, type_of
from anyshape.frontend import numbers, operands
from anyshape.frontend.emitter import current
from anyshape.frontend.python import boxes
from anyshape.frontend.python.handlers import handles
from anyshape.frontend.registry import FUNCTIONS
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import (
    Array,
    Box,
    Made,
    Number,
    Scalar,
    constant,
    integer,
    python_type,
)
from anyshape.runtime.signature import ScalarSpec


def _scalar(value: Any) -> Value:
    if isinstance(value, Array) and value.ndim:
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    if not numbers.is_number(value) and not isinstance(value, (Scalar, Array, np.generic)):
        raise TypeError(f"must be a number, not {python_type(value).__name__}")
    return operands.tensor(value).ir


def _asked(kind: type, value: Any) -> Any:
    return boxes.asked(kind, ScalarSpec(kind), value)


def _real(value: Any) -> Value:
    scalar, emitter = _scalar(value), current()
    if type_of(scalar).dtype.kind != "c":
        return scalar
    if python_type(value) in (complex, np.ndarray):
        raise TypeError("must be a real number, not complex")
    return emitter.apply("real", scalar)


def _float(value: Any) -> Value:
    if type(value) is int:
        value = float(value)
    return current().cast(_real(value), F64)


@handles(complex)
def _complex(real: Any = 0, imag: Any = None) -> Number:
    emitter = current()
    if imag is None:
        return Number(emitter.cast(_scalar(real), C128))
    if any(type_of(_scalar(part)).dtype.kind == "c" for part in (real, imag)):
        unsupported("`complex` of complex parts", "write real + 1j * imag")
    return Number(emitter.apply("complex", _float(real), _float(imag)))


def _to_whole(rounding: str, value: Any) -> Any:
    scalar = _real(value)
    is_float = type_of(scalar).dtype.kind == "f"
    return numbers.to_int(current().apply(rounding, scalar) if is_float else scalar)


@handles(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    if isinstance(number, Array):
        raise TypeError("type numpy.ndarray doesn't define __round__ method")
    if ndigits is None:
        return _to_whole("rint", number)
    digits = constant(ndigits, "the number of digits")
    if isinstance(number, Scalar):
        return FUNCTIONS[np.round](number, digits)
    if number.kind is not float and digits >= 0:
        return numbers.to_int(_real(number))
    if number.kind is float and 0 <= digits <= 22:
        return Number(_round_exactly(number.ir, 10.0**digits))
    unsupported(f"`round` of a Python number to {digits} digits", "use np.round")


def _round_exactly(x: Value, scale: float) -> Value:
    """Python rounds the exact product, so a tie that only rounding made is no tie."""
    emitter = current()
    apply, number = emitter.apply, partial(emitter.number, like=x)

    product, error = numbers.exact_product(x, number(scale))
    whole = apply("rint", product)
    off = apply("subtract", product, whole)
    tie = apply("equal", apply("absolute", off), number(0.5))
    beyond = apply("bitwise_and", tie, apply("less", number(0), apply("multiply", off, error)))
    whole = apply("select", beyond, apply("add", product, off), whole)
    coarse = apply("less", apply("absolute", product), number(2.0**53))
    return apply("select", coarse, apply("divide", whole, number(scale)), x)


def _checked(
    name: str, *given: Any, at_infinity: type[Exception] | None = None, dtype: DType = F64
) -> Any:
    """A function that raises where it would give a NaN or an infinity of its own making."""
    emitter = current()
    inputs = [_float(v) if dtype == F64 else emitter.cast(_scalar(v), dtype) for v in given]
    result = emitter.apply(name, *inputs)
    if name not in ("exp", "exp2", "expm1", "sinh", "cosh", "tanh") or dtype == C128:
        numbers.forbid_new_nan(result, inputs, ValueError, "math domain error")
    if at_infinity is not None:
        text = "math domain error" if at_infinity is ValueError else "math range error"
        numbers.forbid_infinite(result, inputs, at_infinity, text)
    return Number(result)


def _unchecked(name: str, *given: Any) -> Number:
    return Number(current().apply(name, *map(_float, given)))


@handles(math.log, floats=True)
def _log(x: Any, base: Any = None) -> Any:
    result = _checked("log", x, at_infinity=ValueError)
    return result if base is None else numbers.binary("divide", result, _log(base))


@handles(math.pow, floats=True)
def _pow(x: Any, y: Any) -> Any:
    emitter, base, exponent = current(), _float(x), _float(y)
    zero = emitter.number(0, base)
    negative = emitter.apply(
        "bitwise_and", emitter.apply("less", exponent, zero), emitter.apply("isfinite", exponent)
    )
    pole = emitter.apply("bitwise_and", emitter.apply("equal", base, zero), negative)
    emitter.forbid(pole, ValueError, "math domain error")
    return _checked("power", x, y, at_infinity=OverflowError)


@handles(math.hypot, floats=True)
def _hypot(*coordinates: Any) -> Any:
    first, *others = map(_float, coordinates)
    emitter = current()
    return Number(reduce(partial(emitter.apply, "hypot"), others, emitter.apply("absolute", first)))


@handles(math.isqrt)
def _isqrt(n: Any) -> Any:
    emitter, size = current(), numbers.size_of(n)
    emitter.require(dims.le(0, size), ValueError, "isqrt() argument must be nonnegative")
    rough = emitter.cast(emitter.apply("sqrt", _float(integer(size))), I64)
    root = dims.minimum(emitter.symbol(rough, 0, 2**32), math.isqrt(dims.INT_MAX))
    return integer(dims.choose(dims.lt(size, root * root), root - 1, root))


handles(int)(
    lambda value: (
        _asked(int, value) if isinstance(value, Box | Made) else numbers.to_int(_real(value))
    )
)
handles(float)(
    lambda value: _asked(float, value) if isinstance(value, Box | Made) else Number(_float(value))
)
handles(math.degrees)(lambda x: numbers.binary("multiply", Number(_float(x)), 180 / math.pi))
handles(math.radians)(lambda x: numbers.binary("multiply", Number(_float(x)), math.pi / 180))
handles(cmath.phase)(lambda z: _unchecked("arctan2", _complex(z).imag, _complex(z).real))
for _name in ("isnan", "isinf", "isfinite"):
    handles(getattr(cmath, _name))(
        lambda z, name=_name: Number(current().apply(name, _complex(z).ir))
    )
for _name in ("floor", "ceil", "trunc"):
    handles(getattr(math, _name))(partial(_to_whole, _name))
for _names, _handler in (
    ("isnan isinf isfinite copysign cbrt fabs:absolute", _unchecked),
    ("atan:arctan atan2:arctan2 asinh:arcsinh", _unchecked),
    ("sqrt sin cos tan tanh fmod asin:arcsin acos:arccos acosh:arccosh", _checked),
    ("log2 log10 log1p atanh:arctanh", partial(_checked, at_infinity=ValueError)),
    ("exp exp2 expm1 sinh cosh", partial(_checked, at_infinity=OverflowError)),
):
    for _name in _names.split():
        _function = getattr(math, _name.split(":")[0])
        handles(_function, floats=True)(partial(_handler, _name.split(":")[-1]))
for _name in ("sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _error = ValueError if _name == "log" else OverflowError
    handles(getattr(cmath, _name))(partial(_checked, _name, at_infinity=_error, dtype=C128))
