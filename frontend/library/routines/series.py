"""Derivatives, polynomials, windows and other functions of sampled series."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.library.operands import axes_of, one_axis
from anyshape.frontend.library.registry import routine, unsupported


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
    f, axes = f if f.dtype.kind in "fc" else f.astype(np.float64), axes_of(axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings = spacings * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    results = tuple([np.empty_like(f) for _ in axes])
    for along, spacing, result in zip(axes, spacings, results, strict=True):
        _slope(np.moveaxis(f, along, 0), spacing, edge_order, np.moveaxis(result, along, 0))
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
    result, later = p.astype(dtype), (*[slice(None)] * one_axis(axis, p.ndim), slice(1, None))
    result[later] += np.where(small, 0, folded - jumps).cumsum(axis)
    return result


@routine(np.vander)
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    x = np.asarray(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    result = np.ones((len(x), len(x) if N is None else N), np.result_type(x.dtype, np.intp))
    powers = result if increasing else result[:, ::-1]
    for k in range(1, result.shape[1]):
        powers[:, k] = powers[:, k - 1] * x
    return result


@routine(np.polynomial.polynomial.polyval)
def polyval_from_lowest(x: Any, c: Any) -> Any:
    coefficients = np.atleast_1d(c)
    if coefficients.ndim > 1:
        unsupported("`polyval` of several polynomials at once", "call it for each")
    if not len(coefficients):
        raise IndexError("a polynomial needs a coefficient")
    x, coefficients = np.asarray(x) if np.ndim(x) else x, coefficients + 0.0
    total = coefficients[-1] + x * 0
    for coefficient in coefficients[-2::-1]:
        total = coefficient + total * x
    return total


@routine(np.polyder)
def polyder(p: Any, m: Any = 1) -> Any:
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    p = np.asarray(p)
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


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


@routine(np.isposinf)
def isposinf(x: Any) -> Any:
    return np.isinf(x) & ~np.signbit(x)


@routine(np.isneginf)
def isneginf(x: Any) -> Any:
    return np.isinf(x) & np.signbit(x)


@routine(np.isreal)
def isreal(x: Any) -> Any:
    return np.imag(x) == 0


@routine(np.iscomplex)
def iscomplex(x: Any) -> Any:
    return np.asarray(x).imag != 0


@routine(np.fix)
def fix(x: Any) -> Any:
    return np.trunc(x)
