"""Functions of sampled series: differences, integrals, interpolation, filters and windows."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.numpy.routines.common import along, inexact
from anyshape.frontend.numpy.shortcuts import join, looked_up
from anyshape.frontend.operands import axes_of, one_axis
from anyshape.frontend.registry import routine
from anyshape.frontend.signals import unsupported


def _shifted(a: Any, axis: int) -> tuple[Any, Any]:
    """Without the first element along an axis, and without the last."""
    axis = one_axis(axis, a.ndim)
    return a[along(axis, slice(1, None))], a[along(axis, slice(-1))]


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


def _slope(f: Any, spacing: Any, edge_order: Any, out: Any) -> None:
    """Along the first axis, into `out`. `spacing` is a step or the coordinates."""
    if np.ndim(spacing) and np.shape(spacing) == (len(f),) and len(f) < 2:
        raise IndexError("a gradient needs at least two coordinates")
    if len(f) < edge_order + 1:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    if not np.ndim(spacing):
        out[1:-1] = (f[2:] - f[:-2]) / (2.0 * spacing)
        ends = (spacing,) * 4
    else:
        if np.shape(spacing) != (len(f),):
            raise ValueError("distances must be scalars, or match the length of their dimension")
        places = np.asarray(spacing)
        steps = np.diff(places if places.dtype.kind == "f" else places.astype(np.float64))
        h = steps[(slice(None), *[None] * (f.ndim - 1))]
        h0, h1 = h[:-1], h[1:]
        uneven = (h0 / h1 * (f[2:] - f[1:-1]) + h1 / h0 * (f[1:-1] - f[:-2])) / (h0 + h1)
        out[1:-1] = np.where(np.all(steps == steps[0]), (f[2:] - f[:-2]) / (2.0 * h0), uneven)
        ends = (steps[0], steps[:2][-1], steps[-1], steps[-2:][0])
    for end, inward, near, far in ((0, 1, *ends[:2]), (-1, -1, *ends[2:])):
        first = (f[end + inward] - f[end]) / (inward * near)
        if edge_order == 1:
            out[end] = first
        else:
            second = (f[end + 2 * inward] - f[end + inward]) / (inward * far)
            out[end] = first - (second - first) * (near / (near + far))


@routine(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f = np.asarray(f)
    if f.dtype == bool:
        raise TypeError("cannot subtract booleans")
    f, axes = inexact(f), axes_of(axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings = spacings * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    results = tuple([np.empty_like(f) for _ in axes])
    for each, spacing, result in zip(axes, spacings, results, strict=True):
        _slope(np.moveaxis(f, each, 0), spacing, edge_order, np.moveaxis(result, each, 0))
    return results[0] if len(results) == 1 else results


@routine(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    line = np.reshape(ary, -1)
    parts = [part for part in (to_begin, line[1:] - line[:-1], to_end) if part is not None]
    return np.concatenate([np.reshape(part, -1) for part in parts], dtype=line.dtype)


@routine(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    p = np.asarray(p)
    jumps = np.diff(p, axis=axis)
    dtype = np.result_type(jumps, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    folded = (jumps + half) % period - half
    folded = np.where((folded == -half) & (jumps > 0) & (half + half == period), half, folded)
    small = np.abs(jumps) < (period / 2 if discont is None else discont)
    result, later = p.astype(dtype), along(one_axis(axis, p.ndim), slice(1, None))
    result[later] += np.where(small, 0, folded - jumps).cumsum(axis)
    return result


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
        return join(re, im)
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
    x0, x1, y0, y1 = (looked_up(line, at)[()] for line in (xp, fp) for at in (low, high))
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


@routine(np.geomspace)
def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True) -> Any:
    first, last = np.float64(float(start)), np.float64(float(stop))
    if first == 0 or last == 0:
        raise ValueError("Geometric sequence cannot include zero")
    sign = np.sign(first)
    result = sign * np.logspace(np.log10(first * sign), np.log10(last * sign), num, endpoint)
    if endpoint:
        result[-1:] = last
    result[:1] = first
    return result


def _register_window(function: Any, shape: Any) -> None:
    @routine(function)
    def window(M: Any) -> Any:
        return np.ones(1) if M == 1 else shape(np.arange(1 - M, M, 2.0) / (M - 1))


_register_window(np.hanning, lambda t: 0.5 + 0.5 * np.cos(np.pi * t))
_register_window(np.hamming, lambda t: 0.54 + 0.46 * np.cos(np.pi * t))
_register_window(np.bartlett, lambda t: 1 - np.abs(t))
_register_window(
    np.blackman, lambda t: 0.42 + 0.5 * np.cos(np.pi * t) + 0.08 * np.cos(2 * np.pi * t)
)
