"""`np.random.Generator`, on the samplers that the installed NumPy exports."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from anyshape.frontend import hosting
from anyshape.frontend.random.draws import Source, binomial_state, distribution, exported, shape_of
from anyshape.frontend.registry import as_new, attributes_of
from anyshape.runtime.signature import ObjectSpec

_CHILD = ObjectSpec("new rng")
_FEW = 64  # distinct items, among which a search is quick

# These have the same stream under `RandomState`.
UNCHANGED = {
    "uniform": distribution(
        lambda source, low, high: source.call("uniform", np.float64, low, high - low),
        "low:finite=0 high:finite=1",
        are_valid=lambda low, high: (high - low >= 0) & (high - low < np.inf),
    ),
    **{
        name: distribution(exported(name), "loc:any=0 scale:scale=1")
        for name in ("laplace", "gumbel", "logistic")
    },
    "poisson": distribution(exported("poisson", np.int64), "lam:count=1", int),
    "triangular": distribution(
        exported("triangular"),
        "left:any mode:any right:any",
        are_valid=lambda left, mode, right: (left <= mode) & (mode <= right) & (left < right),
    ),
}
PARAMETERS = {
    "beta": "a:positive b:positive",
    "chisquare": "df:positive",
    "exponential": "scale:scale=1",
    "f": "dfnum:positive dfden:positive",
    "gamma": "shape:scale scale:scale=1",
    "lognormal": "mean:any=0 sigma:scale=1",
    "noncentral_chisquare": "df:positive nonc:scale",
    "noncentral_f": "dfnum:positive dfden:positive nonc:scale",
    "normal": "loc:any=0 scale:scale=1",
    "pareto": "a:positive",
    "power": "a:positive",
    "rayleigh": "scale:scale=1",
    "standard_cauchy": "",
    "standard_gamma": "shape:scale",
    "standard_t": "df:positive",
    "vonmises": "mu:any kappa:scale",
    "wald": "mean:positive scale:positive",
    "weibull": "a:scale",
}
COUNTING = {
    "binomial": "n:count p:chance",
    "geometric": "p:fraction",
    "logseries": "p:fraction",
    "negative_binomial": "n:positive p:fraction",
    "zipf": "a:exponent",
}


def _binomial(source: Source, n: Any, p: Any) -> Any:
    return source.call("binomial", np.int64, p, n, binomial_state(), writes=(3,))


def spawned(box: Any, count: Any, child: Any) -> Any:
    what = "NumPy's own `spawn`"
    children = hosting.method(what, hosting.ANYTHING, box, "spawn", count)
    return [hosting.python(what, child, operator.getitem, children, k) for k in range(count)]


class Generator(Source):
    masks = False
    distributions = (
        UNCHANGED
        | {name: distribution(exported(name), text) for name, text in PARAMETERS.items()}
        | {
            name: distribution(exported(name, np.int64), text, int)
            for name, text in COUNTING.items()
        }
        | {"binomial": distribution(_binomial, COUNTING["binomial"], int)}
    )
    distributions["negative_binomial"] = distributions["negative_binomial"]._replace(
        are_valid=lambda n, p: (n + 10 * np.sqrt(n)) / p < 2.0**62
    )

    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        return self.standard("uniform", size, dtype, out)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        return self.standard("normal", size, dtype, out)

    def standard_exponential(
        self, size: Any = None, dtype: Any = np.float64, *, out: Any = None
    ) -> Any:
        return self.standard("exponential", size, dtype, out)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: Any = False,
    ) -> Any:
        return as_new(self.bounded("integers", low, high, size, dtype, endpoint=endpoint))

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
        shape = (
            np.broadcast_shapes(*map(np.shape, (ngood, nbad, nsample)))
            if size is None
            else shape_of(size)
        )
        is_scalar = size is None and not shape
        if is_scalar and min(ngood, nbad, nsample) >= 0 and nsample <= ngood + nbad < 10**9:
            return int(self.call("hypergeometric", np.int64, int(ngood), int(nbad), int(nsample)))
        return self.in_python(
            "hypergeometric", int, None if is_scalar else len(shape), ngood, nbad, nsample, size
        )

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: Any = True,
        p: Any = None,
        axis: Any = 0,
        shuffle: Any = True,
    ) -> Any:
        return self.pick(a, size, replace, p, axis, shuffle=shuffle)

    def picks_distinct(self, count: int, wanted: int) -> bool:
        return wanted <= _FEW

    def distinct(self, count: int, wanted: int, shuffle: Any = True) -> Any:
        """By Floyd's method."""
        found = np.empty(wanted, np.int64)
        for place in range(wanted):
            last = count - wanted + place
            found[place] = drawn = self.up_to(0, last)
            for earlier in range(place):
                if found[earlier] == drawn:
                    found[place] = last
        for place in range(wanted - 1 if shuffle else 0, 0, -1):
            other = self.up_to(0, place)
            found[place], found[other] = found[other], found[place]
        return found

    def spawn(self, n_children: Any) -> Any:
        return spawned(self.box, n_children, _CHILD)

    def permuted(self, x: Any, *, axis: Any = None, out: Any = None) -> Any:
        if out is None:
            return self.in_python("permuted", np.asarray(x).dtype, np.ndim(x), x, axis=axis)
        hosting.changing("NumPy's own `permuted`", self.box, "permuted", x, axis=axis, out=out)
        return out


@attributes_of("rng")
def _attribute(box: Any, name: str) -> Any:
    return (
        getattr(Generator(box), name)
        if hasattr(np.random.Generator, name)
        else hosting.attribute(box, name)
    )
