"""Functions of `scipy.special` and `math`. They are found by name, so SciPy is never imported."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape.frontend.library.registry import foreign, unsupported
from anyshape.frontend.library.shortcuts import primitive

# Stirling's series is good to double precision from here on, with these terms.
_STIRLING_FROM = 10
_STIRLING = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_ROOT_OF_TAU = math.sqrt(math.tau)


def _real(x: Any) -> Any:
    """In the dtype of the loop that SciPy would pick."""
    x = np.asarray(x)
    if x.dtype.kind == "c":
        unsupported("a special function of complex numbers")
    return x.astype(np.float32 if x.dtype == np.float32 else np.float64, copy=False)


@foreign("scipy.special")
def erf(x: Any, /, out: Any = None) -> Any:
    return np.positive(primitive("erf", _real(x)), out)


@foreign("scipy.special")
def erfc(x: Any, /) -> Any:
    return primitive("erfc", _real(x))


@foreign("scipy.special")
def ndtr(x: Any, /) -> Any:
    x = _real(x)
    return (erfc(x.astype(np.float64) * -math.sqrt(0.5)) / 2).astype(x.dtype)


@foreign("scipy.special")
def expit(x: Any, /, out: Any = None) -> Any:
    return np.divide(1, 1 + np.exp(-_real(x)), out)


@foreign("scipy.special")
def log_expit(x: Any, /) -> Any:
    x = _real(x)
    excess = np.log1p(np.exp(-np.abs(x)))
    return np.where(x < 0, x - excess, -excess)[()]


@foreign("scipy.special")
def logit(x: Any, /) -> Any:
    x = _real(x)
    return np.where(np.abs(x - 0.5) < 0.25, 2 * np.arctanh(2 * x - 1), np.log(x / (1 - x)))[()]


def _top(a: Any, axis: Any) -> Any:
    top = np.max(a, axis, keepdims=True, initial=-np.inf)
    return np.where(np.isfinite(top), top, 0)


@foreign("scipy.special")
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    a = np.atleast_1d(a)
    dtype = np.result_type(a, 1.0) if b is None else np.result_type(a, b, 1.0)
    if dtype.kind == "c":
        unsupported("`logsumexp` of complex numbers")
    a = a.astype(dtype, copy=False)
    if b is not None:
        a = np.where(np.equal(b, 0), -np.inf, a)
    top = _top(a, axis)
    terms = np.exp(a - top) if b is None else b * np.exp(a - top)
    # The greatest terms stay apart, so that rounding does not lose the others.
    lead = np.where(a == top, terms, 0).sum(axis, keepdims=True)
    rest = np.where(a == top, 0, terms).sum(axis, keepdims=True)
    total = np.abs(lead + rest) if return_sign else lead + rest
    result = (np.log1p((lead - 1) + rest) if b is None else np.log(total)) + top
    parts = [
        each if keepdims else each.squeeze(axis)[()] for each in (result, np.sign(lead + rest))
    ]
    return tuple(parts) if return_sign else parts[0]


@foreign("scipy.special")
def xlogy(x: Any, y: Any, /) -> Any:
    dtype = np.result_type(_real(x), _real(y))
    x, y = np.asarray(x, dtype), np.asarray(y, dtype)
    return np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y))[()]


@foreign("scipy.special")
def softmax(x: Any, axis: Any = None) -> Any:
    terms = np.exp(x - np.max(x, axis, keepdims=True))
    return terms / np.sum(terms, axis, keepdims=True)


@foreign("scipy.special")
def log_softmax(x: Any, axis: Any = None) -> Any:
    top = np.max(x, axis, keepdims=True)
    shifted = x - np.where(np.isfinite(top), top, 0)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def _shifted_up(x: Any) -> tuple[Any, Any, Any]:
    """For x >= 0, gives y, s and p with gamma(x) = sqrt(2 pi) y^(y - 1/2) e^(s - y) / p."""
    steps, product = np.maximum(np.ceil(_STIRLING_FROM - x), 0), np.ones_like(x)
    for k in tuple(range(_STIRLING_FROM)):
        product = product * np.where(k < steps, x + k, 1)
    y, series = x + steps, 0.0
    for coefficient in _STIRLING:
        series = series / (y * y) + coefficient
    lost = x - (y - steps)
    return y, series / y + lost * np.log(y), product


def _sine_of_half_turns(x: Any) -> Any:
    whole = np.rint(x)
    return np.sin(np.pi * (x - whole)) * (1 - 2 * (whole % 2))


@foreign("scipy.special")
def gammaln(x: Any, /) -> Any:
    given = _real(x)
    x = given.astype(np.float64)
    y, series, product = _shifted_up(np.abs(x))
    direct = (y - 0.5) * (np.log(y) - 1) + (math.log(_ROOT_OF_TAU) - 0.5 + series) - np.log(product)
    direct = np.where((np.abs(x) == 1) | (np.abs(x) == 2), 0, direct)
    mirrored = math.log(math.pi) - np.log(np.abs(_sine_of_half_turns(x))) - np.log(-x) - direct
    return np.where(np.isinf(x), x, np.where(x < 0, mirrored, direct)).astype(given.dtype)[()]


@foreign("scipy.special")
def gamma(x: Any, /) -> Any:
    given = _real(x)
    x = given.astype(np.float64)
    y, series, product = _shifted_up(np.minimum(np.abs(x), 200))
    root = y ** (y / 2 - 0.25)  # whose square may overflow where the result does not
    rest = root * np.exp(-y) * (_ROOT_OF_TAU * np.exp(series))
    direct = rest * root / product
    direct = np.where(np.isinf(rest * root), rest / product * root, direct)
    whole = x == np.floor(x)
    mirrored = -np.pi / _sine_of_half_turns(x) * (product / x) / rest / root
    result = np.where(x < 0, mirrored, np.where(whole, np.rint(direct), direct))
    result = np.where(x == 0, 1 / x, np.where(whole & (x < 0), np.nan, result))
    return result.astype(given.dtype)[()]


def _refuse_poles(x: float) -> None:
    if x <= 0 and x == np.floor(x):
        raise ValueError("math domain error")


def _in_range(result: Any, x: float) -> float:
    if np.isinf(result) and math.isfinite(x):
        raise OverflowError("math range error")
    return float(result)


@foreign("math", "erf")
def erf_of_float(x: Any, /) -> float:
    return float(erf(float(x)))


@foreign("math", "erfc")
def erfc_of_float(x: Any, /) -> float:
    return float(erfc(float(x)))


@foreign("math", "gamma")
def gamma_of_float(x: Any, /) -> float:
    _refuse_poles(float(x))
    return _in_range(gamma(float(x)), float(x))


@foreign("math")
def lgamma(x: Any, /) -> float:
    if math.isinf(x):
        return math.inf
    _refuse_poles(float(x))
    return _in_range(gammaln(float(x)), float(x))
