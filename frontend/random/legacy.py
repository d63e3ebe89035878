"""`np.random.RandomState` and the global functions, whose streams NumPy has frozen for good.

NumPy exports none of their own samplers. Those here call the C library's functions, as NumPy's do,
since ours may round otherwise.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend import hosting
from anyshape.frontend.emitter import current
from anyshape.frontend.memory import usable
from anyshape.frontend.numpy.shortcuts import looked_up
from anyshape.frontend.random.draws import Source, binomial_state, distribution, in_numpy, shape_of
from anyshape.frontend.random.generator import COUNTING, PARAMETERS, UNCHANGED, spawned
from anyshape.frontend.registry import as_new, attributes_of, in_package
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import StandIn, python_type
from anyshape.runtime.signature import ObjectSpec

_NEW = {
    name: ObjectSpec(f"new {kind}")
    for name, kind in (("default_rng", "rng"), ("Generator", "rng"), ("RandomState", "RandomState"))
}


def libm(name: str, *numbers: Any) -> Any:
    return hosting.native(f"numpy.random.mtrand:{name}", np.float64, *map(np.float64, numbers))


def _uniform(source: Source) -> Any:
    return source.call("standard_uniform", np.float64)


def _normal(source: Source) -> Any:
    words = hosting.words(source.box)
    symbol = "anyshape.runtime._native:ash_legacy_normal"
    return hosting.native(
        symbol, np.float64, source.bits, looked_up(words, 2), words, reach="state"
    )


def _exponential(source: Source) -> Any:
    return -libm("log", 1.0 - _uniform(source))


def _gamma(source: Source, shape: Any) -> Any:
    """Ahrens and Dieter's method below a shape of 1, and Marsaglia and Tsang's above."""
    if shape == 0:
        return np.float64(0)
    if shape == 1:
        return _exponential(source)
    while shape < 1:
        u, limit, excess = _uniform(source), _exponential(source), np.float64(0)
        if u > 1.0 - shape:
            excess = -libm("log", (1 - u) / shape)
            u = 1.0 - shape + shape * excess
        if (x := libm("pow", u, 1.0 / shape)) <= limit + excess:
            return x
    base = shape - 1.0 / 3.0
    spread = 1.0 / np.sqrt(9 * base)
    while True:
        x = _normal(source)
        if (root := 1.0 + spread * x) > 0:
            cube, u = root * root * root, _uniform(source)
            if u < 1.0 - 0.0331 * (x * x) * (x * x):
                return base * cube
            if libm("log", u) < 0.5 * x * x + base * (1.0 - cube + libm("log", cube)):
                return base * cube


def _beta(source: Source, a: Any, b: Any) -> Any:
    """Jöhnk's method, if neither is above 1."""
    while a <= 1 and b <= 1:
        u, v = _uniform(source), _uniform(source)
        x, y = libm("pow", u, 1.0 / a), libm("pow", v, 1.0 / b)
        if 0 < x + y <= 1:
            return x / (x + y)
        if x + y == 0:
            x, y = libm("log", u) / a, libm("log", v) / b
            x, y = x - max(x, y), y - max(x, y)
            return libm("exp", x - libm("log", libm("exp", x) + libm("exp", y)))
    first = _gamma(source, a)
    return first / (first + _gamma(source, b))


def _chisquare(source: Source, df: Any) -> Any:
    return 2.0 * _gamma(source, df / 2.0)


def _student(source: Source, df: Any) -> Any:
    normal = _normal(source)
    return np.sqrt(df / 2) * normal / np.sqrt(_gamma(source, df / 2))


def _binomial(source: Source, n: Any, p: Any) -> Any:
    least = p if p <= 0.5 else 1.0 - p
    if least * n > 30:
        count = source.call("binomial_btpe", np.int64, n, least, binomial_state(), writes=(3,))
    else:
        count = _by_inversion(source, n, least)
    return count if p <= 0.5 else n - count


def _by_inversion(source: Source, n: Any, p: Any) -> Any:
    q, mean = 1.0 - p, n * p
    none, most = (
        libm("exp", n * libm("log", q)),
        np.int64(min(np.float64(n), mean + 10.0 * np.sqrt(mean * q + 1))),
    )
    while True:
        count, chance, u = np.int64(0), none, _uniform(source)
        while u > chance and count <= most:
            count, u = count + 1, u - chance
            chance = (n - count + 1) * p * chance / (count * q)
        if count <= most:
            return count


def _geometric(source: Source, p: Any) -> Any:
    if p >= 1 / 3:
        return source.call("geometric_search", np.int64, p)
    return np.int64(np.ceil(libm("log1p", -_uniform(source)) / libm("log", 1 - p)))


_SAMPLERS: dict[str, Any] = {
    "beta": _beta,
    "binomial": _binomial,
    "chisquare": _chisquare,
    "exponential": lambda source, scale: scale * _exponential(source),
    "f": lambda source, m, n: _chisquare(source, m) * n / (_chisquare(source, n) * m),
    "gamma": lambda source, shape, scale: scale * _gamma(source, shape),
    "geometric": _geometric,
    "lognormal": lambda source, mean, sigma: libm("exp", mean + sigma * _normal(source)),
    "negative_binomial": lambda source, n, p: source.call(
        "poisson", np.int64, (1 - p) / p * _gamma(source, n)
    ),
    "normal": lambda source, loc, scale: loc + scale * _normal(source),
    "pareto": lambda source, a: libm("exp", _exponential(source) / a) - 1,
    "power": lambda source, a: libm("pow", 1 - libm("exp", -_exponential(source)), 1.0 / a),
    "rayleigh": lambda source, scale: scale * np.sqrt(-2.0 * libm("log1p", -_uniform(source))),
    "standard_cauchy": lambda source: _normal(source) / _normal(source),
    "standard_gamma": _gamma,
    "standard_t": _student,
    "weibull": lambda source, a: libm("pow", _exponential(source), 1.0 / a) if a else np.float64(0),
}


class RandomState(Source):
    masks = True
    distributions = UNCHANGED | {
        "standard_normal": distribution(_normal),
        "standard_exponential": distribution(_exponential),
        **{
            name: distribution(_SAMPLERS.get(name) or in_numpy(name, kind), text, kind)
            for kind, table in ((float, PARAMETERS), (int, COUNTING))
            for name, text in table.items()
        },
    }

    def random(self, size: Any = None) -> Any:
        return self.uniforms(size)

    random_sample = ranf = sample = random

    def rand(self, *shape: Any) -> Any:
        return self.uniforms(shape or None)

    def randn(self, *shape: Any) -> Any:
        return self.draw("standard_normal", size=shape or None)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        return as_new(self.bounded("randint", low, high, size, dtype))

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
        shape = (
            np.broadcast_shapes(*map(np.shape, (ngood, nbad, nsample)))
            if size is None
            else shape_of(size)
        )
        rank = None if size is None and not shape else len(shape)
        return self.in_python("hypergeometric", int, rank, ngood, nbad, nsample, size)

    def choice(self, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
        if np.ndim(a) > 1:
            raise ValueError("a must be 1-dimensional")
        return self.pick(a, size, replace, p, 0)

    def picks_distinct(self, count: int, wanted: int) -> bool:
        return True

    def distinct(self, count: int, wanted: int) -> Any:
        return self.permutation(count)[:wanted]

    def seed(self, seed: Any = None) -> None:
        self.in_python("seed", None, None, seed)


@attributes_of("RandomState")
def _attribute(box: Any, name: str) -> Any:
    is_known = hasattr(np.random.RandomState, name) or name in ("ranf", "sample")
    return getattr(RandomState(box), name) if is_known else hosting.attribute(box, name)


class _Seeds(StandIn):
    """A `SeedSequence`, which stays in Python."""

    kind = np.random.SeedSequence

    def __init__(self, box: Any) -> None:
        self.box = box

    def __getattr__(self, name: str) -> Any:
        return hosting.attribute(self.box, name)

    def spawn(self, n_children: Any) -> Any:
        return spawned(self.box, n_children, hosting.ANYTHING)

    def exported(self) -> Any:
        return self.box


@in_package("numpy.random")
def _of_module(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    name, interpret = function.__name__, current().interpret
    if name == "default_rng" and arguments and python_type(arguments[0]) is np.random.Generator:
        return arguments[0]
    if name in ("seed", "ranf", "sample", "get_state", "set_state"):
        method = interpret(getattr, (usable(np.random.mtrand._rand), name), {})
        return interpret(method, arguments, keywords)
    if name == "set_bit_generator":
        unsupported("`np.random.set_bit_generator`", "call it before the function")
    if any(isinstance(each, np.random.BitGenerator) for each in arguments):
        unsupported("a generator on a bit generator that was made outside", "pass the generator in")
    returns = _NEW.get(name, hosting.ANYTHING)
    found = hosting.python(f"`np.random.{name}`", returns, function, *arguments, **keywords)
    return interpret(_Seeds, (found,), {}) if name == "SeedSequence" else found
