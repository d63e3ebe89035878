"""The usual distributions of `scipy.stats`. Each class gives the formulas of its standard form."""

from __future__ import annotations

import inspect
import math
from typing import Any

import numpy as np

from anyshape.frontend.registry import foreign
from anyshape.frontend.scipy.special import gammaln, ndtr, special, xlogy
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import StandIn
from anyshape.runtime.errors import UnsupportedError

_ROOT_TAU = math.sqrt(2 * math.pi)
# By method, what SciPy calls its first parameter.
_POINTS = {
    **dict.fromkeys(("pdf", "logpdf", "cdf", "sf"), "x"),
    **{"ppf": "q", "isf": "q", "interval": "confidence", "pmf": "k", "logpmf": "k"},
}


class _Frozen(StandIn):
    """It looks at its parameters anew for each call, since arrays among them may change."""

    kind = object

    def __init__(self, family: type, arguments: Any, keywords: Any) -> None:
        self._parts = family, arguments, keywords

    def __getattr__(self, name: str) -> Any:
        family, arguments, keywords = self._parts
        if name not in (*_POINTS, "rvs") or not hasattr(family, name):
            unsupported(f"`{name}` of this distribution", "call SciPy's through anyshape.host")
        return getattr(family(*arguments, **keywords), name)

    def exported(self) -> Any:
        unsupported("giving Python a distribution that is made here", "give it the parameters")


class _Distribution(StandIn):
    """`low` and `high` bound the standard form's support."""

    kind = object
    low: Any = 0.0
    high: Any = math.inf
    is_closed = True  # whether the bounds themselves have a density

    _log_density: Any
    _below: Any
    _above: Any
    _share: Any
    _draw: Any

    def _place(self, loc: Any, scale: Any, is_valid: Any = True) -> None:
        self._loc, self._scale = np.asarray(loc), np.asarray(scale)
        self._is_valid = is_valid & (self._scale > 0)

    def rvs(self, size: Any = None, random_state: Any = None) -> Any:
        if not np.all(self._is_valid):
            raise UnsupportedError("`rvs` needs a positive scale, and valid parameters")
        source = np.random if random_state is None else random_state
        source = np.random.RandomState(source) if isinstance(source, (int, np.integer)) else source
        shape = (self._is_valid & (self._loc == self._loc)).shape if size is None else size
        return self._variates(self._draw(source, shape) * self._scale + self._loc)

    def _variates(self, values: Any) -> Any:
        return values

    def _standard(self, x: Any) -> Any:
        if np.iscomplexobj(x):
            unsupported("a distribution of complex numbers")
        return np.asarray((np.asarray(x) - self._loc) / self._scale, np.float64)

    def _unless_invalid(self, z: Any, values: Any) -> Any:
        return np.where(self._is_valid & ~np.isnan(z), values, np.nan)[()]

    def _is_possible(self, z: Any) -> Any:
        if self.is_closed:
            return (self.low <= z) & (z <= self.high)
        return (self.low < z) & (z < self.high)

    def _density(self, z: Any) -> Any:
        return np.exp(self._log_density(z))

    def _density_at(self, x: Any) -> Any:
        z = self._standard(x)
        found = self._density(z) / self._scale
        return self._unless_invalid(z, np.where(self._is_possible(z), found, 0.0))

    def _log_density_at(self, x: Any) -> Any:
        z = self._standard(x)
        found = self._log_density(z) - np.log(self._scale)
        return self._unless_invalid(z, np.where(self._is_possible(z), found, -np.inf))

    def _between_ends(self, z: Any, is_low: Any, inside: Any, at_low: float) -> Any:
        found = np.where(is_low, at_low, np.where(z >= self.high, 1 - at_low, inside))
        return self._unless_invalid(z, found)

    def cdf(self, x: Any) -> Any:
        return self._share(x, self._below, 0.0)

    def sf(self, x: Any) -> Any:
        return self._share(x, self._above, 1.0)


class _Continuous(_Distribution):
    pdf, logpdf = _Distribution._density_at, _Distribution._log_density_at
    _quantile: Any

    def _share(self, x: Any, tail: Any, at_low: float) -> Any:
        z = self._standard(x)
        return self._between_ends(z, z <= self.low, tail(z), at_low)

    def _point(self, q: Any, inverse: Any, at_zero: Any, at_one: Any) -> Any:
        inside = np.where((q > 0) & (q < 1), inverse(q), np.nan)
        z = np.where(q == 0, at_zero, np.where(q == 1, at_one, inside))
        return self._unless_invalid(q, (z * self._scale + self._loc).astype(np.float64))

    def ppf(self, q: Any) -> Any:
        return self._point(np.asarray(q), self._quantile, self.low, self.high)

    def interval(self, confidence: Any) -> Any:
        if np.any((confidence < 0) | (confidence > 1)):
            raise ValueError("alpha must be between 0 and 1 inclusive")
        return self.ppf((1.0 - confidence) / 2), self.ppf((1.0 + confidence) / 2)


class _Symmetric(_Continuous):
    low = -math.inf

    def _above(self, z: Any) -> Any:
        return self._below(-z)

    def isf(self, q: Any) -> Any:
        return self._point(np.asarray(q), lambda q: -self._quantile(q), self.high, self.low)


class _Normal(_Symmetric):
    def __init__(self, loc: Any = 0, scale: Any = 1) -> None:
        self._place(loc, scale)

    def _density(self, z: Any) -> Any:
        return np.exp(-(z * z) / 2) / _ROOT_TAU

    def _draw(self, source: Any, size: Any) -> Any:
        return source.standard_normal(size)

    def _log_density(self, z: Any) -> Any:
        return -(z * z) / 2 - math.log(_ROOT_TAU)

    def _below(self, z: Any) -> Any:
        return ndtr(z)

    def _quantile(self, q: Any) -> Any:
        return special("ndtri", q)


class _LogNormal(_Continuous):
    is_closed = False

    def __init__(self, s: Any, loc: Any = 0, scale: Any = 1) -> None:
        self._s = np.asarray(s)
        self._place(loc, scale, self._s > 0)

    def _draw(self, source: Any, size: Any) -> Any:
        return np.exp(self._s * source.standard_normal(size))

    def _log_density(self, z: Any) -> Any:
        return -(np.log(z) ** 2) / (2 * self._s**2) - np.log(self._s * z * _ROOT_TAU)

    def _below(self, z: Any) -> Any:
        return ndtr(np.log(z) / self._s)

    def _above(self, z: Any) -> Any:
        return ndtr(-np.log(z) / self._s)

    def _quantile(self, q: Any) -> Any:
        return np.exp(self._s * special("ndtri", q))


class _Uniform(_Continuous):
    high = 1.0

    def __init__(self, loc: Any = 0, scale: Any = 1) -> None:
        self._place(loc, scale)

    def _draw(self, source: Any, size: Any) -> Any:
        return source.random(size)

    def _log_density(self, z: Any) -> Any:
        return np.zeros_like(z)

    def _below(self, z: Any) -> Any:
        return z

    def _above(self, z: Any) -> Any:
        return 1 - z

    def _quantile(self, q: Any) -> Any:
        return q


class _Exponential(_Continuous):
    def __init__(self, loc: Any = 0, scale: Any = 1) -> None:
        self._place(loc, scale)

    def _draw(self, source: Any, size: Any) -> Any:
        return source.standard_exponential(size)

    def _log_density(self, z: Any) -> Any:
        return -z

    def _below(self, z: Any) -> Any:
        return -np.expm1(-z)

    def _above(self, z: Any) -> Any:
        return np.exp(-z)

    def _quantile(self, q: Any) -> Any:
        return -np.log1p(-q)


class _Gamma(_Continuous):
    def __init__(self, a: Any, loc: Any = 0, scale: Any = 1) -> None:
        self._a = np.asarray(a)
        self._place(loc, scale, self._a > 0)

    def _draw(self, source: Any, size: Any) -> Any:
        return source.standard_gamma(self._a, size)

    def _log_density(self, z: Any) -> Any:
        return xlogy(self._a - 1.0, z) - z - gammaln(self._a)

    def _below(self, z: Any) -> Any:
        return special("gammainc", self._a, z)

    def _above(self, z: Any) -> Any:
        return special("gammaincc", self._a, z)

    def _quantile(self, q: Any) -> Any:
        return special("gammaincinv", self._a, q)


class _ChiSquared(_Gamma):
    def __init__(self, df: Any, loc: Any = 0, scale: Any = 1) -> None:
        _Gamma.__init__(self, np.asarray(df) / 2, loc, np.asarray(scale) * 2)


class _Beta(_Continuous):
    high = 1.0

    def __init__(self, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> None:
        self._a, self._b = np.asarray(a), np.asarray(b)
        self._place(loc, scale, (self._a > 0) & (self._b > 0))

    def _draw(self, source: Any, size: Any) -> Any:
        return source.beta(self._a, self._b, size)

    def _log_density(self, z: Any) -> Any:
        powers = special("xlog1py", self._b - 1.0, -z) + xlogy(self._a - 1.0, z)
        return powers - special("betaln", self._a, self._b)

    def _below(self, z: Any) -> Any:
        return special("betainc", self._a, self._b, z)

    def _above(self, z: Any) -> Any:
        return special("betaincc", self._a, self._b, z)

    def _quantile(self, q: Any) -> Any:
        return special("betaincinv", self._a, self._b, q)


class _Student(_Symmetric):
    def __init__(self, df: Any, loc: Any = 0, scale: Any = 1) -> None:
        self._df = np.asarray(df)
        self._place(loc, scale, self._df > 0)

    def _draw(self, source: Any, size: Any) -> Any:
        return source.standard_t(self._df, size)

    def _log_density(self, z: Any) -> Any:
        df = self._df
        peak = np.log(special("poch", df / 2, 0.5)) - (np.log(df) + math.log(math.pi)) / 2
        found = peak - (df + 1) / 2 * np.log1p(z * z / df)
        return np.where(df == np.inf, _Normal()._log_density(z), found)

    def _below(self, z: Any) -> Any:
        return special("stdtr", self._df, z)

    def _quantile(self, q: Any) -> Any:
        return special("stdtrit", self._df, q)


class _Discrete(_Distribution):
    def _is_possible(self, z: Any) -> Any:
        return _Distribution._is_possible(self, z) & (np.floor(z) == z)

    def _variates(self, values: Any) -> Any:
        return values.astype(np.int64) if values.ndim else int(values)

    def pmf(self, k: Any) -> Any:
        return self._density_at(k)

    def logpmf(self, k: Any) -> Any:
        return self._log_density_at(k)

    def _share(self, x: Any, tail: Any, at_low: float) -> Any:
        z = np.floor(self._standard(x))
        return self._between_ends(z, z < 0, tail(z), at_low)


class _Poisson(_Discrete):
    def __init__(self, mu: Any, loc: Any = 0) -> None:
        self._mu = np.asarray(mu)
        self._place(loc, 1, self._mu >= 0)

    def _draw(self, source: Any, size: Any) -> Any:
        return source.poisson(self._mu, size)

    def _log_density(self, z: Any) -> Any:
        return xlogy(z, self._mu) - gammaln(z + 1) - self._mu

    def _below(self, z: Any) -> Any:
        return special("pdtr", z, self._mu)

    def _above(self, z: Any) -> Any:
        return special("pdtrc", z, self._mu)


class _Binomial(_Discrete):
    def __init__(self, n: Any, p: Any, loc: Any = 0) -> None:
        self.high, self._p = n, p = np.asarray(n), np.asarray(p)
        self._place(loc, 1, (n >= 0) & (n == np.round(n)) & (p >= 0) & (p <= 1))

    def _draw(self, source: Any, size: Any) -> Any:
        return source.binomial(self.high, self._p, size)

    def _log_density(self, z: Any) -> Any:
        ways = gammaln(self.high + 1) - (gammaln(z + 1) + gammaln(self.high - z + 1))
        return ways + xlogy(z, self._p) + special("xlog1py", self.high - z, -self._p)

    def _below(self, z: Any) -> Any:
        return special("betaincc", z + 1, self.high - z, self._p)

    def _above(self, z: Any) -> Any:
        return special("betainc", z + 1, self.high - z, self._p)


def _register_method(family: str, kind: type, method: str) -> None:
    point = "k" if issubclass(kind, _Discrete) else _POINTS[method]

    @foreign(f"scipy.stats.{family}", method)
    def unfrozen(*arguments: Any, **keywords: Any) -> Any:
        at, *parameters = (keywords.pop(point), *arguments) if point in keywords else arguments
        return getattr(kind(*parameters, **keywords), method)(at)


def _register(family: str, kind: type) -> None:
    @foreign(f"scipy.stats.{family}", "__call__")
    def frozen(*arguments: Any, **keywords: Any) -> Any:
        return _Frozen(kind, arguments, keywords)

    count = len(inspect.signature(kind).parameters)

    @foreign(f"scipy.stats.{family}")
    def rvs(*arguments: Any, size: Any = None, random_state: Any = None, **keywords: Any) -> Any:
        size = arguments[count] if len(arguments) > count else size
        return kind(*arguments[:count], **keywords).rvs(size, random_state)

    for method in _POINTS:
        if hasattr(kind, method):
            _register_method(family, kind, method)


for _family, _kind in {
    "beta": _Beta,
    "binom": _Binomial,
    "chi2": _ChiSquared,
    "expon": _Exponential,
    "gamma": _Gamma,
    "lognorm": _LogNormal,
    "norm": _Normal,
    "poisson": _Poisson,
    "t": _Student,
    "uniform": _Uniform,
}.items():
    _register(_family, _kind)


@foreign("scipy.stats.multivariate_normal", "logpdf")
def _joint_logpdf(x: Any, mean: Any = None, cov: Any = 1, allow_singular: Any = False) -> Any:
    mean = np.zeros(len(cov) if np.ndim(cov) else 1) if mean is None else mean
    x, mean, cov = [np.asarray(each, np.float64) for each in (x, mean, cov)]
    if mean.ndim != 1 or x.ndim not in (1, 2) or cov.ndim > 2:
        unsupported("`multivariate_normal` with these ranks", "give a 1-D mean, and 1-D or 2-D `x`")
    count = len(mean)
    cov = cov if cov.ndim == 2 else np.diag(cov) if cov.ndim else cov * np.eye(count)
    if cov.shape != (count, count) or not np.isfinite(cov).all():
        raise ValueError("`cov` must be finite, with a row and a column for each entry of `mean`")
    spreads, axes = np.linalg.eigh(cov)
    least = 1e6 * np.finfo(np.float64).eps * np.abs(spreads).max()
    if spreads[0] < -least:
        raise ValueError("`cov` must be positive semidefinite")
    if spreads[0] <= least and allow_singular:
        raise UnsupportedError("`multivariate_normal` has been given a singular `cov`")
    if spreads[0] <= least:
        raise np.linalg.LinAlgError("`cov` must be positive definite")
    rows = np.atleast_2d(x)
    if (len(x) == 1) if x.ndim == 2 else (count == 1 and len(x) != 1):
        raise UnsupportedError("give `multivariate_normal` one 1-D point, or several as rows")
    distances = (((rows - mean) @ (axes / np.sqrt(spreads))) ** 2).sum(1)
    found = -(count * math.log(2 * math.pi) + np.log(spreads).sum() + distances) / 2
    return found[0] if x.ndim == 1 else found


@foreign("scipy.stats.multivariate_normal", "pdf")
def _joint_pdf(x: Any, mean: Any = None, cov: Any = 1, allow_singular: Any = False) -> Any:
    return np.exp(_joint_logpdf(x, mean, cov, allow_singular))
