"""The rules of `scipy.integrate` for samples that are given."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.registry import foreign

_in_integrate = foreign("scipy.integrate")


def _rows(y: Any, x: Any, dx: Any, axis: Any) -> tuple[Any, Any]:
    """The samples and the steps between them, both along the last axis."""
    y = np.moveaxis(np.asarray(y), axis, -1)
    if x is None:
        return y, dx
    x = np.asarray(x)
    if x.ndim not in (1, y.ndim):
        raise ValueError("x must be 1-D, or have as many axes as y")
    x = x if x.ndim == 1 else np.moveaxis(x, axis, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError("x must be as long as y along the axis")
    return y, np.diff(x)


@_in_integrate
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    return np.trapezoid(y, x, dx, axis)


@_in_integrate
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None
) -> Any:
    y, steps = _rows(y, x, dx, axis)
    if not y.shape[-1]:
        raise ValueError("at least one point is needed along the axis")
    sums = np.cumsum(steps * (y[..., 1:] + y[..., :-1]) / 2.0, -1)
    if initial is not None:
        if initial != 0:
            raise ValueError("`initial` must be None or 0")
        sums = np.concatenate([np.zeros((*sums.shape[:-1], 1), sums.dtype), sums], -1)
    return np.ascontiguousarray(np.moveaxis(sums, -1, axis))


def _over(top: Any, bottom: Any) -> Any:
    """Points that coincide get no weight."""
    return np.where(bottom != 0, top / bottom, 0.0)


@_in_integrate
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: Any = -1) -> Any:
    y, steps = _rows(y, x, dx, axis)
    count = y.shape[-1]
    if not count:
        raise IndexError("there are no points along the axis")
    if count == 2:
        return 0.5 * (steps if x is None else steps[..., 0]) * (y[..., 0] + y[..., 1])
    end = (count - 1) // 2 * 2
    left, middle, right = y[..., 0:end:2], y[..., 1:end:2], y[..., 2 : end + 1 : 2]
    if x is None:
        total = (left + 4.0 * middle + right).sum(-1) * (dx / 3.0)
    else:
        steps = steps.astype(np.float64)
        a, b = steps[..., 0:end:2], steps[..., 1:end:2]
        parts = left * (2 - _over(1.0, _over(a, b))) + middle * ((a + b) * _over(a + b, a * b))
        total = ((a + b) / 6 * (parts + right * (2 - _over(a, b)))).sum(-1)
    if count % 2:
        return total
    # The interval that is left over lies under the parabola through the last three points.
    a, b = (np.float64(dx), np.float64(dx)) if x is None else (steps[..., -2], steps[..., -1])
    last = _over(2 * b**2 + 3 * a * b, 6 * (a + b)) * y[..., -1]
    last = last + _over(b**2 + 3 * a * b, 6 * a) * y[..., -2]
    last = last - _over(b**3, 6 * a * (a + b)) * y[..., -3]
    return (total + last).astype(total.dtype) if y.ndim > 1 else total + last
