"""`scipy.special`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape.frontend.numpy.shortcuts import primitive
from anyshape.frontend.registry import foreign
from anyshape.frontend.signals import unsupported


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


@foreign("scipy.special")
def gammaln(x: Any, /) -> Any:
    return primitive("gammaln", _real(x))


@foreign("scipy.special")
def gamma(x: Any, /) -> Any:
    return primitive("gamma", _real(x))
