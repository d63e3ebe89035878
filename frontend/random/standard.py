"""Python's `random`."""

from __future__ import annotations

import math
import random
from typing import Any

import numpy as np

from anyshape.frontend import hosting
from anyshape.frontend.numpy.shortcuts import looked_up
from anyshape.frontend.random.legacy import libm
from anyshape.frontend.registry import attributes_of, foreign
from anyshape.frontend.values import StandIn
from anyshape.runtime.host_calls import NO_RESULT
from anyshape.runtime.host_functions import lend_spare, return_spare
from anyshape.runtime.signature import ObjectSpec

_NEW = ObjectSpec("new Random")
_SPARE = "the spare normal of `random.gauss`"
_RATIO_BOUND = 4 * math.exp(-0.5) / math.sqrt(2.0)
_LOG_4, _SQUEEZE = math.log(4.0), 1.0 + math.log(4.5)


def _c(name: str, *numbers: Any) -> float:
    return float(libm(name, *numbers))


def _power(base: Any, exponent: Any) -> float:
    found = _c("pow", base, exponent)
    if math.isinf(found) and math.isfinite(exponent):
        raise OverflowError("Numerical result out of range")
    return found


def _cumulative(weights: Any) -> Any:
    if isinstance(weights, int):
        raise TypeError("The number of choices must be a keyword argument")
    return np.cumsum(weights if isinstance(weights, np.ndarray) else list(weights))


def _bisected(totals: Any, value: Any, last: int) -> int:
    """The steps of `bisect`, which matter if negative weights leave the totals unsorted."""
    first = 0
    while first < last:
        middle = (first + last) // 2
        first, last = (first, middle) if value < totals[middle] else (middle + 1, last)
    return first


class Random(StandIn):
    kind = object

    def __init__(self, box: Any) -> None:
        self.box = box

    def _step(self, name: str, dtype: Any, *places: int) -> Any:
        words = hosting.words(self.box)
        addresses = [looked_up(words, place) for place in places]
        symbol = f"anyshape.runtime._native:ash_twister_{name}"
        return hosting.native(symbol, dtype, *addresses, words, reach="state")

    def _word(self) -> Any:
        return self._step("word", np.int64, 1)

    def random(self) -> float:
        high = self._word() >> 5
        return float((high << 26 | self._word() >> 6) / 2.0**53)

    def getrandbits(self, k: Any, /) -> int:
        if k < 0:
            raise ValueError("number of bits must be non-negative")
        if k > 63:
            raise OverflowError("an integer does not fit in 64 bits")
        if k <= 32:
            return int(self._word() >> (32 - k)) if k else 0
        low = self._word()
        return int(self._word() >> (64 - k) << 32 | low)

    def _below(self, count: int) -> int:
        bits = 0
        while count >> bits:
            bits += 1
        while (found := self.getrandbits(bits)) >= count:
            pass
        return found

    def randrange(self, start: Any, stop: Any = None, step: Any = 1) -> int:
        options = range(start) if stop is None else range(start, stop, step)
        if not options:
            raise ValueError("empty range for randrange()")
        return options[self._below(len(options))]

    def randint(self, a: Any, b: Any) -> int:
        return self.randrange(a, b + 1)

    def choice(self, seq: Any) -> Any:
        if not len(seq):
            raise IndexError("Cannot choose from an empty sequence")
        return seq[self._below(len(seq))]

    def shuffle(self, x: Any) -> None:
        for place in range(len(x) - 1, 0, -1):
            other = self._below(place + 1)
            x[place], x[other] = x[other], x[place]

    def _distinct(self, count: int, k: Any) -> Any:
        """Python picks from a shrinking pool if that takes less memory than a set would."""
        if not 0 <= k <= count:
            raise ValueError("Sample larger than population or is negative")
        found, slots = np.empty(k, np.int64), 0 if k <= 5 else 4
        while 0 < slots < 3 * k:
            slots *= 4
        if count <= 21 + slots:
            pool = np.arange(count)
            for place in range(k):
                drawn = self._below(count - place)
                found[place], pool[drawn] = pool[drawn], pool[count - place - 1]
            return found
        taken, place = np.full(3 * k, -1), 0
        while place < k:
            drawn = self._below(count)
            slot = drawn % len(taken)
            while taken[slot] >= 0 and taken[slot] != drawn:
                slot = (slot + 1) % len(taken)
            if taken[slot] < 0:
                found[place] = taken[slot] = drawn
                place += 1
        return found

    def sample(self, population: Any, k: Any, *, counts: Any = None) -> Any:
        if isinstance(population, (np.ndarray, set, dict)):
            raise TypeError("Population must be a sequence.  For dicts or sets, use sorted(d).")
        if counts is None:
            return [population[int(place)] for place in self._distinct(len(population), k)]
        if len(totals := _cumulative(counts)) != len(population):
            raise ValueError("The number of counts does not match the population")
        if isinstance(counts, np.ndarray) or not isinstance(sum(counts), int):
            raise TypeError("Counts must be integers")
        if totals[-1] <= 0:
            raise ValueError("Total of counts must be greater than zero")
        drawn = self._distinct(int(totals[-1]), k)
        return [population[_bisected(totals, each, len(totals) - 1)] for each in drawn]

    def choices(
        self, population: Any, weights: Any = None, *, cum_weights: Any = None, k: Any = 1
    ) -> Any:
        count = len(population)
        if weights is None and cum_weights is None:
            return [population[int(self.random() * count)] for _ in range(k)]
        if weights is not None and cum_weights is not None:
            raise TypeError("Cannot specify both weights and cumulative weights")
        totals = _cumulative(weights) if cum_weights is None else np.asarray(cum_weights)
        if len(totals) != count:
            raise ValueError("The number of weights does not match the population")
        if not 0 < (total := totals[-1] + 0.0) < math.inf:
            raise ValueError("Total of weights must be finite and greater than zero")
        return [population[_bisected(totals, self.random() * total, count - 1)] for _ in range(k)]

    def uniform(self, a: Any, b: Any) -> Any:
        return a + (b - a) * self.random()

    def expovariate(self, lambd: Any = 1.0) -> Any:
        return -_c("log", 1.0 - self.random()) / lambd

    def normalvariate(self, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
        """By Kinderman and Monahan's ratio of uniforms."""
        while True:
            u, v = self.random(), 1.0 - self.random()
            z = _RATIO_BOUND * (u - 0.5) / v
            if z * z / 4.0 <= -_c("log", v):
                return mu + z * sigma

    def lognormvariate(self, mu: Any, sigma: Any) -> float:
        return _c("exp", self.normalvariate(mu, sigma))

    def gauss(self, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
        """The spare normal of each pair is borrowed from Python, until Python next runs."""
        while np.isnan(z := self._step("normal", np.float64, 1, 2)):
            hosting.python(_SPARE, NO_RESULT, lend_spare, self.box)
            hosting.later(_SPARE, return_spare, self.box)
        return mu + float(z) * sigma

    def triangular(self, low: Any = 0.0, high: Any = 1.0, mode: Any = None) -> Any:
        u = self.random()
        if mode is not None and high == low and not isinstance(mode - low + high, np.generic):
            return low
        peak = 0.5 if mode is None else (mode - low) / (high - low)
        if u > peak:
            return high + (low - high) * math.sqrt((1.0 - u) * (1.0 - peak))
        return low + (high - low) * math.sqrt(u * peak)

    def _gamma_above_one(self, shape: Any) -> Any:
        """By Cheng's method."""
        root = math.sqrt(2.0 * shape - 1.0)
        while True:
            if 1e-7 < (u := self.random()) < 0.9999999:
                z = u * u * (1.0 - self.random())
                v = _c("log", u / (1.0 - u)) / root
                x = shape * _c("exp", v)
                r = shape - _LOG_4 + (shape + root) * v - x
                if r + _SQUEEZE - 4.5 * z >= 0.0 or r >= _c("log", z):
                    return x

    def _gamma_below_one(self, shape: Any) -> float:
        """By Ahrens and Dieter's method."""
        top = (math.e + shape) / math.e
        while True:
            p = top * self.random()
            x = _c("pow", p, 1.0 / shape) if p <= 1.0 else -_c("log", (top - p) / shape)
            if self.random() <= (_c("pow", x, shape - 1.0) if p > 1.0 else _c("exp", -x)):
                return x

    def gammavariate(self, alpha: Any, beta: Any) -> Any:
        if alpha <= 0.0 or beta <= 0.0:
            raise ValueError("gammavariate: alpha and beta must be > 0.0")
        if alpha > 1.0:
            return self._gamma_above_one(alpha) * beta
        return (self.expovariate() if alpha == 1.0 else self._gamma_below_one(alpha)) * beta

    def betavariate(self, alpha: Any, beta: Any) -> Any:
        first = self.gammavariate(alpha, 1.0)
        return first / (first + self.gammavariate(beta, 1.0)) if first else 0.0

    def paretovariate(self, alpha: Any) -> float:
        return _power(1.0 - self.random(), -1.0 / alpha)

    def weibullvariate(self, alpha: Any, beta: Any) -> Any:
        return alpha * _power(self.expovariate(), 1.0 / beta)

    def vonmisesvariate(self, mu: Any, kappa: Any) -> Any:
        """By Best and Fisher's method."""
        if kappa <= 1e-6:
            return math.tau * self.random()
        half = 0.5 / kappa
        r = half + math.sqrt(1.0 + half * half)
        while True:
            z = _c("cos", math.pi * self.random())
            d, u = z / (r + z), self.random()
            if u < 1.0 - d * d or u <= (1.0 - d) * _c("exp", d):
                turn = _c("acos", (1.0 / r + z) / (1.0 + 1.0 / r * z))
                return (mu + turn if self.random() > 0.5 else mu - turn) % math.tau

    def __getattr__(self, name: str) -> Any:
        return lambda *given, **named: hosting.method(
            f"`random.{name}`", hosting.ANYTHING, self.box, name, *given, **named
        )


@attributes_of("Random")
def _attribute(box: Any, name: str) -> Any:
    return (
        getattr(Random(box), name) if hasattr(random.Random, name) else hosting.attribute(box, name)
    )


@foreign("random", "Random", settles=False)
def _new(x: Any = None) -> Any:
    return hosting.python("`random.Random`", _NEW, random.Random, x)
