"""`scipy.special`."""

from __future__ import annotations

import math
import pkgutil
from typing import Any

import numpy as np

from anyshape.frontend import hosting
from anyshape.frontend.numpy.routines import library_loops
from anyshape.frontend.numpy.shortcuts import primitive
from anyshape.frontend.registry import foreign
from anyshape.frontend.signals import unsupported
from anyshape.runtime.errors import UnsupportedError

_MOST_NODES = 150  # for NumPy's rules to be accurate


def in_scipy(path: str) -> Any:
    """What a module of SciPy has, by "module:name"."""
    return hosting.at_once(pkgutil.resolve_name, f"scipy.{path}")


def special(name: str, *arguments: Any, **options: Any) -> Any:
    """Runs the loop of one of SciPy's ufuncs."""
    ufunc = in_scipy(f"special:{name}")
    return library_loops.call(ufunc, f"scipy.special:{name}", *arguments, **options)


def _for_reals(formula: Any) -> Any:
    """Registers it in place of a ufunc's real loops, since it fuses with the code round it."""
    name, count = formula.__name__, formula.__code__.co_argcount

    @foreign("scipy.special", name)
    def ufunc(*arguments: Any, **options: Any) -> Any:
        if options or len(arguments) != count or any(map(np.iscomplexobj, arguments)):
            return special(name, *arguments, **options)
        return formula(*arguments)

    return formula


def _real(x: Any) -> Any:
    """In the dtype of the loop that SciPy would pick."""
    x = np.asarray(x)
    return x.astype(np.float32 if x.dtype == np.float32 else np.float64, copy=False)


@_for_reals
def erf(x: Any, /) -> Any:
    return primitive("erf", _real(x))


@_for_reals
def erfc(x: Any, /) -> Any:
    return primitive("erfc", _real(x))


@_for_reals
def ndtr(x: Any, /) -> Any:
    x = _real(x)
    return (erfc(x.astype(np.float64) * -math.sqrt(0.5)) / 2).astype(x.dtype)


@_for_reals
def expit(x: Any, /) -> Any:
    return 1 / (1 + np.exp(-_real(x)))


@_for_reals
def log_expit(x: Any, /) -> Any:
    x = _real(x)
    excess = np.log1p(np.exp(-np.abs(x)))
    return np.where(x < 0, x - excess, -excess)[()]


@_for_reals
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


@_for_reals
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


@_for_reals
def gammaln(x: Any, /) -> Any:
    return primitive("gammaln", _real(x))


@_for_reals
def gamma(x: Any, /) -> Any:
    return primitive("gamma", _real(x))


@foreign("scipy.special._comb", "_comb_int")
def _exact_choices(N: Any, k: Any) -> int:
    return math.comb(int(N), int(k)) if min(N, k) >= 0 else 0


@foreign("scipy.special")
def sph_harm_y(n: Any, m: Any, theta: Any, phi: Any) -> Any:
    """Through Gegenbauer's polynomials, which keep their digits near the poles."""
    order, theta = np.abs(m), np.asarray(theta, np.float64)
    logs = (gammaln(n - order + 1) - gammaln(n + order + 1)) / 2 + gammaln(order + 0.5)
    size = np.exp(logs) * np.sqrt(2 * n + 1) / (2 * np.pi) * (2 * np.abs(np.sin(theta))) ** order
    wave = special("eval_gegenbauer", n - order, order + 0.5, np.cos(theta))
    sign = np.where((m > 0) & (order % 2 == 1), -1, 1)
    return np.where(order > n, 0, sign * size * wave * np.exp(1j * m * np.asarray(phi)))


def _register_rule(name: str, rule: str) -> None:
    @foreign("scipy.special", f"roots_{name}")
    def roots(n: Any) -> Any:
        if n > _MOST_NODES:
            raise UnsupportedError(f"make a rule of over {_MOST_NODES} nodes outside the function")
        return hosting.at_once(pkgutil.resolve_name, f"numpy.polynomial.{name}:{rule}gauss")(n)


for _name, _rule in (("hermite", "herm"), ("laguerre", "lag"), ("legendre", "leg")):
    _register_rule(_name, _rule)
