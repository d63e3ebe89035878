"""Each ufunc on tensors that already have the dtypes of its loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.types import BOOL, F64, I64
from anyshape.dialect.usedef import constant_of
from anyshape.frontend import memory, numbers, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.operands import any_true, tensor
from anyshape.frontend.registry import FORMULAS, find
from anyshape.frontend.signals import unsupported
from anyshape.frontend.tensors import Tensor, apply

_F32 = np.dtype(np.float32)
_U64 = np.dtype(np.uint64)


def evaluate(name: str, *operands: Tensor) -> Any:
    """A tensor, or a tuple of them for a ufunc with several outputs."""
    kind = operands[0].dtype.kind
    if name in numbers.COMPARISONS:
        return _compare(name, *operands)
    if name == "power":
        return _power(*operands)
    row = ELEMENTWISE.get(f"ash.{name}")
    if row is not None and kind in row.kinds:
        return apply(name, *operands)
    kinds, formula = FORMULAS_ON_TENSORS.get(name, ("", None))
    if formula is not None and kind in kinds:
        return formula(*operands)
    entry = find(FORMULAS, (name, kind)) or unsupported(f"`np.{name}` of {operands[0].dtype}")
    found = entry(*map(memory.result, operands))
    return tuple(map(tensor, found)) if isinstance(found, tuple) else tensor(found)


def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return apply("select", condition, a, b)


def with_number(name: str, x: Tensor, number: Any) -> Tensor:
    result: Tensor = evaluate(name, x, x.number(number))
    return result


def _compare(name: str, a: Tensor, b: Tensor) -> Tensor:
    if name in numbers.MIRRORED:
        name, a, b = numbers.MIRRORED[name], b, a
    if a.dtype == b.dtype:
        return apply(name, a, b)
    signed = a if a.dtype.kind == "i" else b
    if_negative = name == "not_equal" or (name != "equal" and signed is a)
    plain = apply(name, a.cast(_U64), b.cast(_U64))
    return select(with_number("less", signed, 0), tensors.constant(if_negative, BOOL), plain)


def _power(x: Tensor, y: Tensor) -> Tensor:
    kind, exponent = x.dtype.kind, None if y.shape else constant_of(y.ir)
    if kind == "i" and not (isinstance(exponent, int) and exponent >= 0):
        emitter, shape = current(), tensors.common_shape([x.shape, y.shape])
        negative = emitter.condition(any_true(with_number("less", y, 0)).ir)
        allowed = dims.any_of(dims.negation(negative), *(dims.eq(size, 0) for size in shape))
        emitter.require(allowed, ValueError, "Integers to negative integer powers are not allowed.")
    narrow = kind == "f" and x.dtype.itemsize == 2
    if kind != "c" and not narrow and exponent in (1, 2, 3, 4):
        square = apply("multiply", x, x)
        if exponent in (1, 2):
            return x if exponent == 1 else square
        return apply("multiply", square, x if exponent == 3 else square)
    if kind != "f" or narrow or y.shape or not x.shape:
        return apply("power", x, y)
    # With one exponent for a whole array NumPy takes a root, which differs at -0.0 and -inf.
    if exponent is not None:
        return apply("sqrt", x) if exponent == 0.5 else apply("power", x, y)
    root = with_number("equal", y, 0.5)
    at_zero = apply("bitwise_and", root, with_number("equal", x, 0))
    at_bottom = apply("bitwise_and", root, with_number("equal", x, -math.inf))
    return select(at_zero, x, select(at_bottom, x.number(math.nan), apply("power", x, y)))


def _logical(name: str, *operands: Tensor) -> Tensor:
    return apply(name, *(operand.cast(BOOL) for operand in operands))


def _always(truth: bool, x: Tensor) -> Tensor:
    everywhere = tensors.fill(tensors.constant(truth, BOOL), x.shape)
    return tensors.like(everywhere, x)


def _in_single(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """NumPy computes on half floats in single precision, and rounds once."""

    def widened(*operands: Tensor) -> Tensor:
        dtype = operands[0].dtype
        wide = _F32 if dtype == np.float16 else dtype
        return formula(*(operand.cast(wide) for operand in operands)).cast(dtype)

    return widened


def _scaled(factor: float) -> Callable[..., Tensor]:
    return _in_single(lambda x: with_number("multiply", x, factor))


def _log_add(exponential: str, log_of_base: float, x: Tensor, y: Tensor) -> Tensor:
    gap = apply("negative", apply("absolute", apply("subtract", x, y)))
    excess = with_number("multiply", apply("log1p", apply(exponential, gap)), 1 / log_of_base)
    tie = x.number(math.log(2) / log_of_base)
    return apply("add", apply("maximum", x, y), select(apply("equal", x, y), tie, excess))


def _heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    step = select(apply("isnan", x), x, with_number("greater", x, 0).cast(x.dtype))
    return select(with_number("equal", x, 0), at_zero, step)


def _modf(x: Tensor) -> tuple[Tensor, Tensor]:
    whole = apply("trunc", x)
    fraction = select(apply("isinf", x), x.number(0), apply("subtract", x, whole))
    return apply("copysign", fraction, x), whole


def _ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    # Three exact factors cover the range of a double. The last one does any rounding.
    left = with_number("maximum", with_number("minimum", exponent.cast(I64), 2200), -2200)
    last = with_number("maximum", with_number("minimum", left, 1000), -1000)
    rest = apply("subtract", left, last)
    half = with_number("right_shift", rest, 1)
    result = x.cast(F64)
    for part in (half, apply("subtract", rest, half), last):
        result = apply("multiply", result, apply("exp2", part.cast(F64)))
    return result.cast(x.dtype)


def _complex_log(log_of_base: float, z: Tensor) -> Tensor:
    parts = (apply(part, apply("log", z)) for part in ("real", "imag"))
    return apply("complex", *(with_number("multiply", part, 1 / log_of_base) for part in parts))


def _bit_count(x: Tensor) -> Tensor:
    bits = apply("absolute", x).cast(np.dtype(f"u{x.dtype.itemsize}")).cast(_U64)
    for shift, mask in ((1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)):
        halves = (bits, with_number("right_shift", bits, shift))
        bits = apply("add", *(with_number("bitwise_and", half, mask) for half in halves))
    total = with_number("right_shift", with_number("multiply", bits, 0x0101010101010101), 56)
    return total.cast(np.dtype(np.uint8))


def _same(x: Tensor) -> Tensor:
    return x


# For the dtype kinds that no primitive of the same name takes.
FORMULAS_ON_TENSORS: dict[str, tuple[str, Callable[..., Any] | None]] = {
    **dict.fromkeys(("positive", "conjugate"), ("biufc", _same)),
    **dict.fromkeys(("floor", "ceil", "trunc"), ("biu", _same)),
    **dict.fromkeys(("isnan", "isinf"), ("biu", partial(_always, False))),
    "isfinite": ("biu", partial(_always, True)),
    "fmax": ("biu", partial(apply, "maximum")),
    "fmin": ("biu", partial(apply, "minimum")),
    "fabs": ("f", partial(apply, "absolute")),
    "square": ("iufc", lambda x: apply("multiply", x, x)),
    "float_power": ("fc", partial(apply, "power")),
    "logical_and": ("biufc", partial(_logical, "bitwise_and")),
    "logical_or": ("biufc", partial(_logical, "bitwise_or")),
    "logical_xor": ("biufc", partial(_logical, "bitwise_xor")),
    "logical_not": ("biufc", partial(_logical, "invert")),
    **dict.fromkeys(("deg2rad", "radians"), ("f", _scaled(math.pi / 180))),
    **dict.fromkeys(("rad2deg", "degrees"), ("f", _scaled(180 / math.pi))),
    "logaddexp": ("f", _in_single(partial(_log_add, "exp", 1.0))),
    "logaddexp2": ("f", _in_single(partial(_log_add, "exp2", math.log(2)))),
    "log2": ("c", partial(_complex_log, math.log(2))),
    "log10": ("c", partial(_complex_log, math.log(10))),
    "heaviside": ("f", _heaviside),
    "divmod": ("iuf", lambda x, y: (apply("floor_divide", x, y), apply("remainder", x, y))),
    "modf": ("f", _modf),
    "ldexp": ("f", _ldexp),
    "bitwise_count": ("iu", _bit_count),
}
