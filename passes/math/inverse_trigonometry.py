"""The inverses of sine, cosine and tangent."""

from __future__ import annotations

from anyshape.passes.math.polynomials import parts, polynomial
from anyshape.passes.math.rules import rule
from anyshape.passes.math.scalar import Scalar, fma, select, sqrt
from anyshape.passes.math.signs import copysign, signbit


def _odd_series(name: str, x: Scalar, square: Scalar) -> Scalar:
    return fma(x * square, polynomial(name, square), x)


def _short_of(right_angles: int, angle: Scalar) -> Scalar:
    """So many right angles, less `angle`."""
    high, low = parts("pi", angle)
    return high * right_angles / 2 - (angle - low * right_angles / 2)


def _folded_arcsin(x: Scalar) -> tuple[Scalar, Scalar]:
    """Whether |x| is at most a half, and arcsin |x| if so, otherwise arccos |x|."""
    size = abs(x)
    central = size <= 0.5
    square = select(central, x * x, fma(size, -0.5, 0.5))
    angle = _odd_series("arcsin", select(central, size, sqrt(square)), square)
    return central, select(central, angle, angle + angle)


@rule("f")
def arcsin(x: Scalar) -> Scalar:
    central, angle = _folded_arcsin(x)
    return copysign(select(central, angle, _short_of(1, angle)), x)


@rule("f")
def arccos(x: Scalar) -> Scalar:
    central, angle = _folded_arcsin(x)
    outer = select(x < 0, _short_of(2, angle), angle)
    return select(central, _short_of(1, copysign(angle, x)), outer)


def _first_quadrant(steep: Scalar, slope: Scalar) -> Scalar:
    """The angle of a slope of at most 1, which is against the y axis where it is steep."""
    angle = _odd_series("arctan", slope, slope * slope)
    return select(steep, _short_of(1, angle), angle)


@rule("f")
def arctan(x: Scalar) -> Scalar:
    size = abs(x)
    return copysign(_first_quadrant(size > 1, select(size > 1, 1 / size, size)), x)


@rule("f")
def arctan2(y: Scalar, x: Scalar) -> Scalar:
    rise, run = abs(y), abs(x)
    steep = rise > run
    slope = select(steep, run, rise) / select(steep, rise, run)
    # Two zeros or two infinities have no quotient, but they have an angle.
    slope = select(rise.eq(run), select(run.eq(0), run, 1), slope)
    angle = _first_quadrant(steep, slope)
    return copysign(select(signbit(x), _short_of(2, angle), angle), y)
