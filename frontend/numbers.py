"""Python's own numbers at run time: 64-bit integers that raise on overflow, and floats."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.access import Value
from anyshape.dialect.dims import INT_MAX, INT_MIN, Condition, Size
from anyshape.dialect.types import BOOL, C128, F64, I64, DType, type_of
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch, for_each_option
from anyshape.frontend.memory import read
from anyshape.frontend.mixed_numbers import as_integer
from anyshape.frontend.values import (
    NUMBER_DTYPES,
    NUMBER_KINDS,
    Choice,
    Number,
    Numeric,
    boolean,
    integer,
    is_integer,
    python_type,
)
from anyshape.runtime.errors import UnsupportedError

TOO_WIDE = "an integer does not fit in 64 bits"

# A longer sum becomes a symbol of its own, so that a running total costs the same at each step.
_MAX_TERMS = 64
_MAX_DEGREE = 8
_EXACT = 2**53  # a float holds every integer up to this
_RING: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
}
_TESTS = {"less": dims.lt, "less_equal": dims.le, "equal": dims.eq, "not_equal": dims.ne}
MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
COMPARISONS = frozenset({*_TESTS, *MIRRORED})


def is_number(value: Any) -> bool:
    return isinstance(value, Number) or type(value) in NUMBER_KINDS


def as_ir(number: Any, dtype: DType) -> Value:
    if isinstance(number, Number):
        return current().cast(number.ir, dtype)
    if dtype == I64 and not INT_MIN <= number <= INT_MAX:
        raise OverflowError(TOO_WIDE)
    return current().constant(dtype.type(number).item(), dtype)


def size_of(value: Any) -> Size:
    """As `operator.index`. An unsigned value that is too large stays too large for any array."""
    if isinstance(value, Choice) and isinstance(value := as_integer(value), Choice):
        return size_of(for_each_option(value, lambda option: integer(size_of(option))))
    if not isinstance(value, (Number, Numeric)):
        return operator.index(value)
    if not is_integer(value):
        name = python_type(value).__name__
        raise TypeError(f"'{name}' object cannot be interpreted as an integer")
    emitter = current()
    scalar = value.ir if isinstance(value, Number) else read(value).ir
    if type_of(scalar).dtype == np.uint64:
        scalar = emitter.apply("minimum", scalar, emitter.number(INT_MAX, scalar))
    return _widened(scalar)


def _widened(scalar: Value) -> Size:
    dtype = type_of(scalar).dtype
    low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return current().symbol(current().cast(scalar, I64), low, high)


def nonzero(scalar: Value) -> Condition:
    emitter, dtype = current(), type_of(scalar).dtype
    if dtype == I64:
        return dims.ne(emitter.symbol(scalar), 0)
    return emitter.condition(emitter.cast(scalar, BOOL))


def to_int(scalar: Value) -> Any:
    """As `int` of a real scalar."""
    emitter, dtype = current(), type_of(scalar).dtype
    if dtype.kind == "f":
        scalar = emitter.cast(scalar, F64)
        message = "cannot convert float NaN to integer"
        emitter.forbid(emitter.apply("isnan", scalar), ValueError, message)
        below = emitter.apply("less", scalar, emitter.number(-(2.0**63), scalar))
        above = emitter.apply("less_equal", emitter.number(2.0**63, scalar), scalar)
        outside = emitter.apply("bitwise_or", below, above)
        emitter.forbid(outside, OverflowError, "cannot convert ", scalar, " to a 64-bit integer")
        scalar = emitter.cast(scalar, I64)
    elif dtype == np.uint64:
        above = emitter.apply("less", emitter.number(INT_MAX, scalar), scalar)
        emitter.forbid(above, OverflowError, TOO_WIDE)
    return integer(_widened(scalar))


def item(scalar: Value) -> Any:
    """The Python number with the value of a scalar of any dtype."""
    kind = type_of(scalar).dtype.kind
    if kind in "iu":
        return to_int(scalar)
    return Number(current().cast(scalar, {"b": BOOL, "f": F64, "c": C128}[kind]))


def _widest(*numbers: Any) -> type:
    return max(map(python_type, numbers), key=NUMBER_KINDS.index)


def _undefined(name: str, *numbers: Any) -> TypeError:
    kinds = " and ".join(f"'{python_type(number).__name__}'" for number in numbers)
    return TypeError(f"unsupported operand type(s) for {name}: {kinds}")


def unary(name: str, number: Number) -> Any:
    emitter = current()
    if number.kind in (float, complex):
        if name == "invert":
            raise _undefined(name, number)
        if name == "positive":
            return number
        result = emitter.apply(name, number.ir)
        if name == "absolute" and number.kind is complex:
            forbid_infinite(result, [number.ir], OverflowError, "absolute value too large")
        return Number(result)
    if name == "positive":
        return integer(size_of(number))
    negated = binary("subtract", -1 if name == "invert" else 0, number)
    if name != "absolute":
        return negated
    size = dims.maximum(size_of(number), size_of(negated))
    emitter.facts.assume(dims.le(0, size))
    return integer(size)


def binary(name: str, a: Any, b: Any) -> Any:
    """An operator, by the name of its ufunc."""
    if name in COMPARISONS:
        return boolean(compare(name, a, b))
    kind, emitter = _widest(a, b), current()
    if name.startswith("bitwise") and kind is bool:
        truths = [nonzero(as_ir(number, BOOL)) for number in (a, b)]
        if name == "bitwise_xor":
            return Number(emitter.apply(name, as_ir(a, BOOL), as_ir(b, BOOL)))
        return boolean((dims.all_of if name == "bitwise_and" else dims.any_of)(*truths))
    if name == "matmul":
        raise _undefined(name, a, b)
    if kind in (bool, int) and name != "divide":
        return _integer_binary(name, a, b)
    if name.startswith("bitwise") or name.endswith("shift"):
        raise _undefined(name, a, b)
    if kind is complex and name in ("floor_divide", "remainder"):
        raise _undefined(name, a, b)
    x, y = (as_ir(number, C128 if kind is complex else F64) for number in (a, b))
    if name == "power":
        return Number(_inexact_power(x, y, b))
    if name not in _RING:
        _require_divisor(b)
    rounded = Number(emitter.apply(name, x, y))
    if kind in (bool, int) and all(isinstance(n, Number) or dims.fits(n) for n in (a, b)):
        sizes = map(size_of, (a, b))
        are_exact = (dims.all_of(dims.le(-_EXACT, size), dims.le(size, _EXACT)) for size in sizes)
        return branch(dims.all_of(*are_exact), lambda: rounded, lambda: _exact_quotient(a, b))
    return rounded


def exact_product(x: Value, y: Value) -> tuple[Value, Value]:
    """The rounded product of two floats, and what rounding took from it."""
    emitter = current()
    apply = emitter.apply

    def halves(value: Value) -> tuple[Value, Value]:
        wide = apply("multiply", value, emitter.number(2.0**27 + 1, value))
        high = apply("subtract", wide, apply("subtract", wide, value))
        return high, apply("subtract", value, high)

    product = apply("multiply", x, y)
    error = apply("negative", product)
    for a in halves(x):
        for b in halves(y):
            error = apply("add", error, apply("multiply", a, b))
    return product, error


def _exact_quotient(a: Any, b: Any) -> Number:
    """Python rounds the quotient of two integers once, even if no float holds them."""
    emitter = current()
    apply = emitter.apply

    def parts(number: Any) -> tuple[Value, Value]:
        whole = as_ir(number, I64)
        low = apply("bitwise_and", whole, emitter.size(2047))
        high, rounded = (emitter.cast(v, F64) for v in (apply("subtract", whole, low), whole))
        return rounded, apply("add", apply("subtract", high, rounded), emitter.cast(low, F64))

    (x, x_rest), (y, y_rest) = parts(a), parts(b)
    rough = apply("divide", x, y)
    product, error = exact_product(rough, y)
    left = apply("add", apply("subtract", apply("subtract", x, product), error), x_rest)
    left = apply("subtract", left, apply("multiply", rough, y_rest))
    return Number(apply("copysign", apply("add", rough, apply("divide", left, y)), rough))


def _require_divisor(number: Any) -> None:
    allowed = nonzero(number.ir) if isinstance(number, Number) else bool(number)
    current().require(allowed, ZeroDivisionError, "division by zero")


def _integer_binary(name: str, a: Any, b: Any) -> Any:
    emitter = current()
    if name == "power":
        return _integer_power(a, b)
    x, y, left, right = as_ir(a, I64), as_ir(b, I64), size_of(a), size_of(b)
    if name in _RING:
        return _ring(name, x, y, left, right)
    if name in ("floor_divide", "remainder"):
        _require_divisor(b)
        if name == "remainder":
            return _with_meaning(emitter.apply(name, x, y), dims.mod(left, right))
        in_range = dims.any_of(dims.ne(right, -1), dims.ne(left, INT_MIN))
        emitter.require(in_range, OverflowError, TOO_WIDE)
        return _with_meaning(emitter.apply(name, x, y), dims.floordiv(left, right))
    if name.endswith("shift"):
        emitter.require(dims.le(0, right), ValueError, "negative shift count")
        if isinstance(right, int) and right < 63:
            return binary("multiply" if name == "left_shift" else "floor_divide", a, 2**right)
    result = emitter.apply(name, x, y)
    if name == "left_shift":
        lost = emitter.apply("not_equal", emitter.apply("right_shift", result, y), x)
        emitter.forbid(lost, OverflowError, TOO_WIDE)
    ranges = [span for span in map(emitter.facts.bounds, (left, right)) if span[0] >= 0]
    if name == "bitwise_and" and ranges:
        return integer(emitter.symbol(result, 0, min(high for _, high in ranges)))
    return integer(emitter.symbol(result))


def _ring(name: str, x: Value, y: Value, left: Size, right: Size) -> Any:
    emitter = current()
    size = _RING[name](left, right)
    low, high = emitter.facts.bounds(size)
    if not fits(size):
        emitter.forbid(emitter.apply(f"{name}_overflows", x, y), OverflowError, TOO_WIDE)
    if isinstance(size, int):
        return size
    if len(size.terms) > _MAX_TERMS or any(len(p) > _MAX_DEGREE for p, _ in size.terms):
        return integer(emitter.symbol(emitter.apply(name, x, y), low, high))
    if ("value of", size) in emitter.known:
        return integer(size)
    return _with_meaning(emitter.apply(name, x, y), size)


def fits(size: Size) -> bool:
    """Whether it is known to lie within 64 bits."""
    facts = current().facts
    low, high = facts.bounds(size)
    from_below = low >= INT_MIN or facts.prove(dims.le(INT_MIN, size))
    return bool(from_below and (high <= INT_MAX or facts.prove(dims.le(size, INT_MAX))))


def _with_meaning(value: Value, size: Size) -> Any:
    current().remember(size, value)
    return integer(size)


def extreme(name: str, a: Any, b: Any) -> Any:
    """The `maximum` or `minimum` of two integers, at the cost of one op."""
    size = getattr(dims, name)(size_of(a), size_of(b))
    if isinstance(size, int) or ("value of", size) in current().known:
        return integer(size)
    return _with_meaning(current().apply(name, as_ir(a, I64), as_ir(b, I64)), size)


def _integer_power(a: Any, b: Any) -> Any:
    emitter, exponent = current(), size_of(b)
    if isinstance(exponent, int) and 0 <= exponent <= 4:
        total = 1
        for _ in range(exponent):
            total = binary("multiply", total, a)
        return total

    def whole() -> Any:
        result = emitter.apply("power", as_ir(a, I64), as_ir(b, I64))
        # Wrapping around changes the result by at least 2**64, far more than rounding does.
        rough = emitter.apply("power", as_ir(a, F64), as_ir(b, F64))
        gap = emitter.apply("absolute", emitter.apply("subtract", rough, emitter.cast(result, F64)))
        emitter.forbid(emitter.apply("less", as_ir(2.0**62, F64), gap), OverflowError, TOO_WIDE)
        return integer(emitter.symbol(result))

    def fraction() -> Any:
        _require_divisor(a)
        return Number(emitter.apply("power", as_ir(a, F64), as_ir(b, F64)))

    return branch(dims.le(0, exponent), whole, fraction)


def _inexact_power(x: Value, y: Value, exponent: Any) -> Value:
    emitter, zero = current(), current().number(0, x)
    apply, real = emitter.apply, type_of(x).dtype == F64
    known = not isinstance(exponent, Number) and not isinstance(exponent, complex)
    if not (known and exponent >= 0):
        if real:
            negative = apply("bitwise_and", apply("less", y, zero), apply("isfinite", y))
        else:
            below = apply("less", apply("real", y), as_ir(0, F64))
            negative = apply("bitwise_or", below, emitter.cast(apply("imag", y), BOOL))
        at_zero = apply("bitwise_and", apply("equal", x, zero), negative)
        emitter.forbid(at_zero, ZeroDivisionError, "0.0 cannot be raised to a negative power")
    result = apply("multiply", x, x) if known and exponent == 2 else apply("power", x, y)
    if real and python_type(exponent) is float and not (known and exponent.is_integer()):
        message = "a negative number to a fractional power is complex: convert it with complex()"
        forbid_new_nan(result, [x, y], UnsupportedError, message)
    forbid_infinite(result, [x, y], OverflowError, "the result of a power is out of range")
    return result


def forbid_infinite(result: Value, inputs: list[Value], error: type[Exception], text: str) -> None:
    emitter = current()
    flag = emitter.apply("isinf", result)
    for value in inputs:
        flag = emitter.apply("bitwise_and", flag, emitter.apply("isfinite", value))
    emitter.forbid(flag, error, text)


def forbid_new_nan(result: Value, inputs: list[Value], error: type[Exception], text: str) -> None:
    emitter = current()
    flag = emitter.apply("isnan", result)
    for value in inputs:
        flag = emitter.apply("bitwise_and", flag, emitter.apply("equal", value, value))
    emitter.forbid(flag, error, text)


def compare(name: str, a: Any, b: Any) -> Condition:
    if name in MIRRORED:
        name, a, b = MIRRORED[name], b, a
    emitter, kind = current(), _widest(a, b)
    if kind in (bool, int):
        left, right = size_of(a), size_of(b)
        if any(isinstance(size, int) and not dims.fits(size) for size in (left, right)):
            left, right = (size if isinstance(size, int) else 0 for size in (left, right))
        return _TESTS[name](left, right)
    if kind is complex and name not in ("equal", "not_equal"):
        raise _undefined(name, a, b)
    x, y = as_ir(a, NUMBER_DTYPES[kind]), as_ir(b, NUMBER_DTYPES[kind])
    flag = emitter.apply(name, x, y)
    if kind is float and int in map(python_type, (a, b)) and all(map(_may_be_huge, (a, b))):
        # Python compares an integer with a float exactly, even where they round to one float.
        top = emitter.apply("less", x, as_ir(2.0**63, F64))
        whole = [as_ir(n, I64) if python_type(n) is int else emitter.cast(x, I64) for n in (a, b)]
        at_top = _TESTS[name](*((0, 1) if python_type(a) is int else (1, 0)))
        exact = emitter.apply("select", top, emitter.apply(name, *whole), emitter.compute(at_top))
        flag = emitter.apply("select", emitter.apply("equal", x, y), exact, flag)
    return emitter.condition(flag)


def _may_be_huge(number: Any) -> bool:
    if not isinstance(number, Number):
        return bool(2**53 <= abs(number) <= (2**63 if isinstance(number, float) else INT_MAX))
    if number.kind is float:
        return True
    return max(map(abs, current().facts.bounds(size_of(number)))) > 2**53
