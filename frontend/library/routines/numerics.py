"""Formulas that NumPy itself composes from ufuncs and reductions."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.library.operands import axes_of, one_axis
from anyshape.frontend.library.registry import routine, unsupported
from anyshape.frontend.library.shortcuts import primitive
from anyshape.frontend.values import constant


def _inexact(x: Any) -> Any:
    x = np.asarray(x)
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def _shifted(a: Any, axis: int) -> tuple[Any, Any]:
    """Without the first element along an axis, and without the last."""
    others = (slice(None),) * one_axis(axis, a.ndim)
    return a[(*others, slice(1, None))], a[(*others, slice(-1))]


@routine(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    if n == 0:
        return a
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    a = np.asarray(a)
    axis = one_axis(axis, a.ndim)
    if prepend is not None or append is not None:
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [part for part in (prepend, a, append) if part is not None]
        a = np.concatenate([p if np.ndim(p) else np.broadcast_to(p, edge) for p in parts], axis)
    difference = np.not_equal if a.dtype == bool else np.subtract
    a = difference(*_shifted(a, axis))
    for _ in range(n - 1):
        a = difference(*_shifted(a, axis))
    return a


@routine(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.asarray(y)
    if x is not None and np.ndim(x) == 1:
        dx = np.diff(x)[(slice(None), *[None] * (y.ndim - 1 - one_axis(axis, y.ndim)))]
    elif x is not None:
        dx = np.diff(x, axis=axis)
    later, earlier = _shifted(y, axis)
    return (dx * (later + earlier) / 2.0).sum(axis)


@routine(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, ord = _inexact(x), constant(ord, "the order of the norm")
    axes = tuple(axes_of(axis, x.ndim))
    if len(axes) not in (1, 2) and (ord is not None or axis is not None):
        raise ValueError("Improper number of dimensions to norm.")
    if ord is None or ord == ("fro" if len(axes) == 2 else 2):
        squares = x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x
        return np.sqrt(squares.sum(axes, keepdims=keepdims))
    sizes = np.abs(x)
    if len(axes) == 2:
        if ord not in (1, -1, np.inf, -np.inf):
            unsupported(f"the matrix norm of order {ord!r}")
        sizes = sizes.sum(axes[0] if ord in (1, -1) else axes[1], keepdims=True)
        ord = np.inf if ord > 0 else -np.inf
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    if ord == np.inf:
        return sizes.max(axes, keepdims=keepdims, initial=0)
    if ord == -np.inf:
        return sizes.min(axes, keepdims=keepdims)
    if ord == 0:
        return (x != 0).astype(sizes.dtype).sum(axes, keepdims=keepdims)
    total = (sizes ** sizes.dtype.type(ord)).sum(axes, keepdims=keepdims)
    return total if ord == 1 else total ** sizes.dtype.type(1 / ord)


@routine(np.trace, method="trace")
def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)


@routine(np.cross)
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(a, axisa, 0), np.moveaxis(b, axisb, 0)
    if len(a) not in (2, 3) or len(b) not in (2, 3):
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    if len(a) == 2 and len(b) == 2:
        return np.array(a[0] * b[1] - a[1] * b[0], order="C")
    result = np.empty((*np.broadcast_shapes(a.shape[1:], b.shape[1:]), 3), np.result_type(a, b))
    # A missing component is left out, since 0 times an infinity would be NaN.
    if len(a) == 2:
        result[..., 0], result[..., 1] = a[1] * b[2], -(a[0] * b[2])
    elif len(b) == 2:
        result[..., 0], result[..., 1] = -(a[2] * b[1]), a[2] * b[0]
    else:
        result[..., 0], result[..., 1] = a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2]
    result[..., 2] = a[0] * b[1] - a[1] * b[0]
    return np.moveaxis(result, -1, axisc)


@routine(np.linalg.cross)
def cross_in_space(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    if np.shape(x1)[axis] != 3 or np.shape(x2)[axis] != 3:
        raise ValueError("Both input arrays must be (arrays of) 3-dimensional vectors")
    return cross(x1, x2, axis=axis)


@routine(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    top, bottom = np.max(a, axis, keepdims=keepdims), np.min(a, axis, keepdims=keepdims)
    return np.subtract(top, bottom, out)


@routine(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    a = np.asarray(a)
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        return (mean, np.full_like(mean, a.size / mean.size)[()]) if returned else mean
    weights = np.asarray(weights)
    if weights.shape != a.shape:
        if axis is None:
            raise TypeError("Axis must be specified when shapes of a and weights differ.")
        axes = axes_of(axis, a.ndim)
        if weights.shape != tuple(a.shape[k] for k in axes):
            raise ValueError("Shape of weights must be consistent with shape of a along the axis.")
        weights = np.moveaxis(
            weights[(..., *[None] * (a.ndim - len(axes)))], range(len(axes)), axes
        )
    dtype = np.result_type(_inexact(a), weights)
    scale = weights.sum(axis, dtype, keepdims=keepdims)
    if np.any(scale == 0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    mean = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale
    return (mean, np.full_like(mean, scale)[()]) if returned else mean


@routine(np.nan_to_num)
def nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    result = np.array(x, copy=copy)
    if result.dtype.kind in "fc":
        for part in (result.real, result.imag) if result.dtype.kind == "c" else (result,):
            limits = np.finfo(part.dtype)
            top = limits.max if posinf is None else posinf
            bottom = limits.min if neginf is None else neginf
            finite = np.where(part == np.inf, top, np.where(part == -np.inf, bottom, part))
            part[...] = np.where(np.isnan(part), nan, finite)
    return result if result.ndim else result[()]


@routine(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    if isinstance(b, (int, float, complex)):
        b = b + 0.0
    else:
        b = np.asarray(b)
        b = b.astype(np.result_type(b, 1.0), copy=False)
    close = (np.abs(np.subtract(a, b)) <= atol + rtol * abs(b)) & np.isfinite(b) | np.equal(a, b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


@routine(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> bool:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


@routine(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> bool:
    a, b = np.asarray(a1), np.asarray(a2)
    if a.shape != b.shape:
        return False
    return bool(np.all((a == b) | np.isnan(a) & np.isnan(b) if equal_nan else a == b))


@routine(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select needs as many choices as conditions, and at least one")
    choices = [c if np.isscalar(c) else np.asarray(c) for c in (*choicelist, default)]
    dtype = np.result_type(*choices)
    result = np.asarray(default).astype(dtype)
    for condition, choice in reversed(list(zip(condlist, choices, strict=False))):
        if np.asarray(condition).dtype != bool:
            raise TypeError("an entry of condlist is not a boolean array")
        result = np.where(condition, np.asarray(choice).astype(dtype), result)
    return result


@routine(np.angle)
def angle(z: Any, deg: Any = False) -> Any:
    z = np.asarray(z)
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / np.pi) if deg else radians


@routine(np.sinc)
def sinc(x: Any) -> Any:
    turned = np.pi * np.asarray(x)
    turned = np.where(turned == 0, np.finfo(turned.dtype).eps, turned)
    return np.sin(turned) / turned


@routine(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = np.asarray(x)
    total = np.zeros_like(x)
    for coefficient in np.asarray(p):
        total = total * x + coefficient
    return total


@routine(np.logspace, creates=True)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    if np.ndim(base):
        unsupported("`np.logspace` with an array of bases", "write base ** np.linspace(...)")
    return np.asarray(np.power(base, np.linspace(start, stop, num, endpoint, axis=axis)), dtype)


def _part_of(part: Any, number: Any) -> Any:
    return None if number is None else part(number)


@routine(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    if np.iscomplexobj(fp):
        if not np.size(xp):
            raise ValueError("array of sample points is empty")
        re, im = (
            interp(x, xp, part(fp), _part_of(part, left), _part_of(part, right), period)
            for part in (np.real, np.imag)
        )
        return primitive("complex", re, im)
    if period is not None:
        if period == 0 or np.shape(xp) != np.shape(fp):
            raise ValueError("the period must not be 0, and xp and fp must have one length")
        x, xp = (np.asarray(each, np.float64) % abs(period) for each in (x, xp))
        order = np.argsort(xp)
        order = np.concatenate([order[-1:], order, order[:1]])
        xp, fp, left, right = xp[order], np.asarray(fp)[order], None, None
        xp[:1] -= abs(period)
        xp[-1:] += abs(period)
    x, xp, fp = np.asarray(x, np.float64), np.asarray(xp, np.float64), np.asarray(fp, np.float64)
    if xp.ndim != 1 or xp.shape != fp.shape or (not len(xp) and x.size):
        raise ValueError("xp and fp must be lines of one length, which is not 0")
    if not len(xp):
        return np.empty(x.shape)[()]
    low = np.maximum(np.searchsorted(xp, x, "right") - 1, 0)
    high = np.minimum(low + 1, len(xp) - 1)
    x0, x1, y0, y1 = xp[low], xp[high], fp[low], fp[high]
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    y = np.where(np.isnan(y), slope * (x - x1) + y1, y)
    y = np.where((np.isnan(y) & (y0 == y1)) | (x == x0), y0, y)
    y = np.where(x < xp[0], fp[0] if left is None else left, y)
    y = np.where(x > xp[-1], fp[-1] if right is None else right, y)
    return np.where(np.isnan(x) & (len(xp) > 1), x, y)[()]


def _slide(a: Any, v: Any, mode: Any) -> Any:
    """The sum of products at each shift of `v` along `a`, which is at least as long."""
    if mode not in ("full", "same", "valid"):
        raise ValueError("mode must be one of 'valid', 'same', or 'full'")
    width, dtype = len(v), np.result_type(a, v)
    before = {"full": width - 1, "same": width // 2, "valid": 0}[mode]
    after = {"full": width - 1, "same": width - 1 - width // 2, "valid": 0}[mode]
    result = np.empty(before + len(a) - width + 1 + after, dtype)
    windows = np.lib.stride_tricks.sliding_window_view(a, width)
    result[before : len(result) - after] = windows @ v
    # Padding with zeros instead would turn an infinite weight into NaN.
    for k in range(before):
        result[k] = a[: width - before + k] @ v[before - k :]
    for k in range(after):
        result[len(result) - after + k] = a[len(a) - width + k + 1 :] @ v[: width - k - 1]
    return result


def _lines(a: Any, v: Any) -> tuple[Any, Any]:
    a, v = np.atleast_1d(a, v)
    if a.ndim != 1 or v.ndim != 1 or not len(a) or not len(v):
        raise ValueError("both arrays must have one axis, and not be empty")
    dtype = np.result_type(a, v)
    return a.astype(dtype, copy=False), v.astype(dtype, copy=False)


@routine(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = _lines(a, v)
    if len(v) > len(a):
        a, v = v, a
    return _slide(a, v[::-1].copy(), mode)


@routine(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = _lines(a, v)
    if len(v) > len(a):
        return _slide(v.conj(), a, mode)[::-1].copy()
    return _slide(a, v.conj(), mode)
