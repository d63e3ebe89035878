"""Signs, limits and the tests for special values."""

from __future__ import annotations

import math

from anyshape.dialect.types import BOOL
from anyshape.passes.math.scalar import Operand, Scalar, select, step

_UNORDERED = 14  # MLIR's predicate


def copysign(size: Operand, sign: Scalar) -> Scalar:
    return step("math.copysign", sign.like(size), sign)


def signbit(x: Scalar) -> Scalar:
    return x.view("i") < 0


def isnan(x: Scalar) -> Scalar:
    if x.known is not None:
        return x.ne(x)
    return step("arith.cmpf", x, x, dtype=BOOL, predicate=_UNORDERED)


def isinf(x: Scalar) -> Scalar:
    return abs(x).eq(math.inf)


def isfinite(x: Scalar) -> Scalar:
    return abs(x) < math.inf


def at_most(x: Scalar, limit: Operand) -> Scalar:
    """Keeps a NaN in `x`. This form is one instruction on x86."""
    return select(x.like(limit) < x, limit, x)


def at_least(x: Scalar, limit: Operand) -> Scalar:
    return select(x.like(limit) > x, limit, x)
