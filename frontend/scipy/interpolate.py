"""`scipy.interpolate` in one dimension: `interp1d`, and piecewise cubics."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend import hosting
from anyshape.frontend.numpy.routines.common import inexact
from anyshape.frontend.operands import one_axis
from anyshape.frontend.registry import foreign
from anyshape.frontend.scipy.linalg import solve_banded
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import StandIn
from anyshape.runtime.errors import UnsupportedError

_ENDS: dict[Any, Any] = {"not-a-knot": (0, 0.0), "clamped": (1, 0.0), "natural": (2, 0.0)}


def _trailing(line: Any, count: int) -> Any:
    return np.asarray(line)[(..., *[None] * count)]


def _intervals(knots: Any, x: Any, side: Any) -> Any:
    return np.clip(np.searchsorted(knots, x, side) - 1, 0, len(knots) - 2)


class _Interpolant(StandIn):
    kind = object

    def __getattr__(self, name: str) -> Any:
        unsupported(f"`{name}` of an interpolant", "call SciPy's through anyshape.host")

    def exported(self) -> Any:
        unsupported("giving Python an interpolant that is made here", "give it the points")

    def _placed(self, values: Any, rank: int) -> Any:
        """The axes of the points take the place of the one that is interpolated."""
        return np.moveaxis(np.asarray(values), range(rank), range(self.axis, self.axis + rank))


class Pieces(_Interpolant):
    """A `PPoly`: for each power from the highest, and each interval, a coefficient."""

    def __init__(self, c: Any, x: Any, axis: int, extrapolate: Any) -> None:
        self.c, self.x, self.axis, self.extrapolate = c, x, axis, extrapolate

    def derivative(self, nu: Any = 1) -> Pieces:
        if nu < 0:
            raise UnsupportedError("the order of a derivative must not be negative")
        c = self.c
        for _ in range(nu):
            powers = _trailing(np.arange(len(c) - 1.0, 0, -1), c.ndim - 1)
            c = c[:-1] * powers if len(c) > 1 else np.zeros_like(c)
        return Pieces(c, self.x, self.axis, self.extrapolate)

    def __call__(self, x: Any, nu: Any = 0) -> Any:
        if nu < 0:
            raise ValueError("Order of derivative cannot be negative")
        x, first, last, rest = np.asarray(x, np.float64), self.x[0], self.x[-1], self.c.ndim - 2
        if self.extrapolate == "periodic":
            x = np.asarray(first + (x - first) % (last - first))
        piece = _intervals(self.x, x, "right")
        offset = _trailing(x - self.x[piece], rest)
        total = np.zeros((*x.shape, *self.c.shape[2:]), self.c.dtype)[()]
        for k in range(len(self.c) - nu):
            factor = 1.0
            for lost in range(nu):
                factor *= len(self.c) - 1 - k - lost
            total = total * offset + self.c[k][piece] * factor
        is_known = x == x if self.extrapolate else (x >= first) & (x <= last)
        return self._placed(np.where(_trailing(is_known, rest), total, np.nan), x.ndim)


def _points(x: Any, y: Any, axis: Any) -> tuple[Any, Any, Any, Any]:
    """With the width and the slope of each interval."""
    x, y = np.array(x, np.float64), np.moveaxis(np.asarray(y), axis, 0)
    if x.ndim != 1 or len(x) < 2 or len(x) != len(y):
        raise ValueError("`x` must be 1-D, have 2 elements or more, and be as long as `y`")
    if not (np.isfinite(x).all() and np.isfinite(y).all() and np.all(x[1:] > x[:-1])):
        raise ValueError("`x` and `y` must be finite, and `x` strictly increasing")
    y, widths = y.astype(np.result_type(y, np.float64)), _trailing(np.diff(x), y.ndim - 1)
    return x, y, widths, np.diff(y, axis=0) / widths


def _hermite(points: Any, tangents: Any, axis: Any, extrapolate: Any) -> Pieces:
    x, y, widths, slopes = points
    bend = (tangents[:-1] + tangents[1:] - 2 * slopes) / widths
    c = np.stack([bend / widths, (slopes - tangents[:-1]) / widths - bend, tangents[:-1], y[:-1]])
    return Pieces(c, x, one_axis(axis, y.ndim), True if extrapolate is None else extrapolate)


def _end_row(end: Any, h: Any, slopes: Any, sign: int) -> tuple[Any, Any, Any]:
    """An equation for the two tangents at an end, from which the intervals are counted."""
    (order, value), one, near = end, np.float64(1), h[0]
    if order == 1 or (order == 0 and len(h) == 1):
        return one, 0 * one, slopes[0] * (order == 0) + value
    if order == 2:
        return 2 * one, one, 3 * slopes[0] - sign * value * near / 2
    far = h[1]
    side = ((3 * near + 2 * far) * far * slopes[0] + near * near * slopes[1]) / (near + far)
    return far, near + far, side


@foreign("scipy.interpolate", "CubicSpline")
def _spline(
    x: Any, y: Any, axis: Any = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Pieces:
    ends = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    if any(end not in _ENDS if isinstance(end, str) else end[0] not in (1, 2) for end in ends):
        unsupported(f"`bc_type={bc_type!r}`", f"use one of {', '.join(_ENDS)}")
    first, last = [_ENDS[end] if isinstance(end, str) else end for end in ends]
    x, y, widths, slopes = points = _points(x, y, axis)
    h, bands, sides = np.diff(x), np.zeros((3, len(x))), np.empty_like(y, order="C")
    bands[0, 2:], bands[1, 1:-1], bands[2, :-2] = h[:-1], 2 * (h[:-1] + h[1:]), h[1:]
    sides[1:-1] = 3 * (widths[1:] * slopes[:-1] + widths[:-1] * slopes[1:])
    bands[1, 0], bands[0, 1], sides[0] = _end_row(first, h, slopes, 1)
    bands[1, -1], bands[2, -2], sides[-1] = _end_row(last, h[::-1], slopes[::-1], -1)
    if first[0] == last[0] == 0 and len(x) == 3:  # both say the same, so it is a parabola
        bands[1, -1], bands[2, -2], sides[-1] = 1, 1, 2 * slopes[-1]
    tangents = solve_banded((1, 1), bands, sides if y.ndim < 3 else sides.reshape(len(x), -1))
    return _hermite(points, tangents.reshape(y.shape), axis, extrapolate)


def _monotone_end(widths: Any, slopes: Any) -> Any:
    guess = slopes[0] + widths[0] * (slopes[0] - slopes[1]) / (widths[0] + widths[1])
    overshoots = (np.sign(slopes[0]) != np.sign(slopes[1])) & (np.abs(guess) > 3 * abs(slopes[0]))
    bounded = np.where(overshoots, 3 * slopes[0], guess)
    return np.where(np.sign(guess) != np.sign(slopes[0]), 0, bounded)


@foreign("scipy.interpolate", "PchipInterpolator")
def _monotone(x: Any, y: Any, axis: Any = 0, extrapolate: Any = None) -> Pieces:
    """Fritsch and Butland's tangents: a weighted harmonic mean of the slopes on both sides."""
    x, y, widths, slopes = points = _points(x, y, axis)
    tangents = np.concatenate([slopes, slopes[-1:]])
    if len(x) > 2:
        before, after = 2 * widths[1:] + widths[:-1], widths[1:] + 2 * widths[:-1]
        mean = (before + after) / (before / slopes[:-1] + after / slopes[1:])
        tangents[1:-1] = np.where(np.sign(slopes[:-1]) * np.sign(slopes[1:]) > 0, mean, 0)
        tangents[0] = _monotone_end(widths, slopes)
        tangents[-1] = _monotone_end(widths[::-1], slopes[::-1])
    return _hermite(points, tangents, axis, extrapolate)


class Table(_Interpolant):
    """An `interp1d`, whose points are sorted."""

    def __init__(self, x: Any, y: Any, axis: int, rule: Any, is_strict: Any, fill: Any) -> None:
        if rule not in ("linear", "nearest", "previous", "next", "cubic"):
            unsupported("this kind of `interp1d`", "make one of a usual kind in the function")
        self.x, self.y, self.axis, self._rule, self._is_strict = x, y, axis, rule, is_strict
        self._rows, self._fill = np.moveaxis(y, axis, 0), fill
        if rule == "cubic":
            if not np.isfinite(y).all():
                raise UnsupportedError("a cubic `interp1d` needs finite values")
            self._curve = _spline(x, self._rows)

    def _inside(self, x: Any) -> Any:
        knots, rows, rest = self.x, self._rows, self._rows.ndim - 1
        if self._rule == "cubic":
            return self._curve(x)
        if self._rule == "nearest":
            return rows[np.searchsorted(knots[1:] / 2 + knots[:-1] / 2, x)]
        if self._rule != "linear":
            is_next = self._rule == "next"
            place = np.searchsorted(knots, x, "left" if is_next else "right") - (not is_next)
            is_beyond = _trailing((x > knots[-1]) if is_next else (x < knots[0]), rest)
            return np.where(is_beyond, np.nan, rows[np.clip(place, 0, len(knots) - 1)])
        is_double = knots.dtype.char in "dl" and rows.dtype.char == "d"
        if is_double and not rest and not isinstance(self._fill, str):
            return np.interp(x, knots, rows)
        low = _intervals(knots, x, "left")
        slope = (rows[low + 1] - rows[low]) / _trailing(knots[low + 1] - knots[low], rest)
        return slope * _trailing(x - knots[low], rest) + rows[low]

    def __call__(self, x: Any) -> Any:
        values, rest = self._inside(x := inexact(x)), self._rows.ndim - 1
        if not isinstance(self._fill, str):
            outsides = _trailing(x < self.x[0], rest), _trailing(x > self.x[-1], rest)
            if self._is_strict and np.any(outsides[0] | outsides[1]):
                raise ValueError("A value in x_new is outside the interpolation range.")
            fills = self._fill if isinstance(self._fill, tuple) else (self._fill,) * 2
            for is_outside, fill in zip(outsides, fills, strict=True):
                values = np.where(is_outside, np.asarray(fill, values.dtype), values)
        return self._placed(values, x.ndim)


@foreign("scipy.interpolate")
def interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: Any = -1,
    *,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: Any = False,
) -> Table:
    x, y, is_open = np.asarray(x), inexact(y), isinstance(fill_value, str)
    if x.ndim != 1 or len(x) != y.shape[axis] or len(x) < (4 if kind == "cubic" else 1):
        raise ValueError("x must be 1-D, as long as y along the axis, and have enough points")
    if is_open and (bounds_error or fill_value != "extrapolate"):
        raise ValueError("Cannot extrapolate and raise at the same time.")
    order = np.arange(len(x)) if assume_sorted else np.argsort(x)
    is_strict = bounds_error is None or bounds_error
    return Table(
        x[order], np.take(y, order, axis), one_axis(axis, y.ndim), kind, is_strict, fill_value
    )


def from_outside(name: str, read: Any) -> _Interpolant:
    if name != "interp1d":
        return Pieces(read("_c"), read("_x"), read("axis"), read("extrapolate"))
    rule, axis = read("_kind"), read("axis")
    if rule == "spline" and hosting.at_once(getattr, read("_spline"), "k") == 3:
        rule = "cubic"
    return Table(read("x"), read("y"), axis, rule, read("bounds_error"), read("_fill_value_orig"))
