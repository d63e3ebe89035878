"""Programs with objects, containers, random numbers and SciPy, beside plain Python."""

from __future__ import annotations

import heapq
import math
import os
import timeit
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
from contest import OURS, Entrant, engines, race
from scipy import linalg, signal
from tables import figure, heading, milliseconds, row

import anyshape

_ENGINES = ("Python", OURS)


def epidemic(n: int) -> Any:
    rng = np.random.default_rng(0)
    healthy, ill, t, times = n, 100, 0.0, [0.0]
    while ill:
        infection, recovery = 3 * healthy * ill / n, float(ill)
        t += rng.exponential(1 / (infection + recovery))
        is_infected = rng.random() * (infection + recovery) < infection
        healthy, ill = healthy - is_infected, ill + (1 if is_infected else -1)
        times.append(t)
    return np.array(times)


def waiting_line(n: int) -> Any:
    rng = np.random.default_rng(1)
    events, line, waited, is_busy = [(0.0, "arrival")], deque[float](), 0.0, False
    for _ in range(n):
        t, kind = heapq.heappop(events)
        if kind == "arrival":
            line.append(t)
            heapq.heappush(events, (t + rng.exponential(1.1), "arrival"))
        else:
            is_busy = False
        if line and not is_busy:
            waited, is_busy = waited + t - line.popleft(), True
            heapq.heappush(events, (t + rng.exponential(1.0), "departure"))
    return waited


def visited_sites(n: int) -> Any:
    rng, x, y = np.random.default_rng(2), 0, 0
    visits: Any = Counter()
    for _ in range(n):
        x, y = x + int(rng.integers(-1, 2)), y + int(rng.integers(-1, 2))
        visits[x, y] += 1
    return np.array([len(visits), max(visits.values())])


def nested_integral(n: int) -> Any:
    def area(a: float, b: float, rate: float) -> float:
        middle = (a + b) / 2
        ends, inner = math.sin(rate * a * a) + math.sin(rate * b * b), math.sin(rate * middle**2)
        if abs(ends - 2 * inner) * (b - a) < 1e-7:
            return inner * (b - a)
        return area(a, middle, rate) + area(middle, b, rate)

    return np.array([area(0.0, 3.0, 1 + k / n) for k in range(n)])


class _Tracker:
    def __init__(self) -> None:
        self.state, self.spread = np.zeros(4), np.eye(4)

    def update(self, seen: Any) -> None:
        motion = np.eye(4) + 0.1 * np.eye(4, k=2)
        state, spread = motion @ self.state, motion @ self.spread @ motion.T + 0.01 * np.eye(4)
        gain = linalg.cho_solve(linalg.cho_factor(spread[:2, :2] + np.eye(2)), spread[:2]).T
        self.state, self.spread = state + gain @ (seen - state[:2]), spread - gain @ spread[:2]


def kalman_filter(n: int) -> Any:
    tracker = _Tracker()
    for seen in np.random.default_rng(3).normal(size=(n, 2)):
        tracker.update(seen)
    return tracker.state


def rolling_fits(n: int) -> Any:
    y = signal.lfilter([1.0], [1.0, -0.9], np.random.default_rng(4).normal(size=n + 500))
    x = np.linspace(0, 1, 500)
    return np.array([np.polyfit(x, y[k : k + 500], 3) for k in range(n)])


class _Trader:
    def __init__(self) -> None:
        self.wealth = 1.0


def traders(n: int) -> Any:
    rng, market = np.random.default_rng(5), [_Trader() for _ in range(n // 100)]
    for _ in range(n):
        a, b = market[rng.integers(len(market))], market[rng.integers(len(market))]
        stake = 0.1 * min(a.wealth, b.wealth)
        a.wealth -= stake
        b.wealth += stake
    return np.array([each.wealth for each in market])


class _Branch:
    def __init__(self, key: float) -> None:
        self.key = key
        self.low: _Branch | None = None
        self.high: _Branch | None = None


def search_tree(n: int) -> Any:
    root, depths = _Branch(0.5), np.zeros(n, np.int64)
    for place, key in enumerate(np.random.default_rng(6).random(n).tolist()):
        node = root
        while (inner := node.low if key < node.key else node.high) is not None:
            node, depths[place] = inner, depths[place] + 1
        if key < node.key:
            node.low = _Branch(key)
        else:
            node.high = _Branch(key)
    return depths


PROGRAMS: list[tuple[Callable[[int], Any], int]] = [
    (epidemic, 100_000),
    (waiting_line, 200_000),
    (visited_sites, 100_000),
    (nested_integral, 200),
    (kalman_filter, 5000),
    (rolling_fits, 3000),
    (traders, 50_000),
    (search_tree, 30_000),
]


def _entrant(engine: str, number: int) -> Entrant:
    function, size = PROGRAMS[number]
    return Entrant(partial(anyshape.jit(function) if engine == OURS else function, size))


def _compile_twice(function: Callable[[int], Any]) -> list[float]:
    """The seconds of each, in a cache of their own, since the other parts run without one."""
    with TemporaryDirectory() as cache, patch.dict(os.environ, ANYSHAPE_CACHE=cache):
        return timeit.repeat(
            partial(anyshape.compile, function, int), "gc.enable()", number=1, repeat=2
        )


def run() -> None:
    note = "Milliseconds, and anyshape's speed as a multiple of Python's once it has compiled."
    heading("Whole programs", note, "Program", *_ENGINES, "Over Python", "Compiling", "Cached")
    ratios = []
    with engines(_ENGINES) as field:
        for number, (function, _) in enumerate(PROGRAMS):
            compiles = _compile_twice(function)
            found = race(field, _entrant, number)
            times = [found[name].seconds for name in _ENGINES]
            ratios.append(times[0] / times[1])
            shown = *map(milliseconds, times), figure(ratios[-1]), *map(milliseconds, compiles)
            row(function.__name__, *shown)
    row("**Geometric mean**", "", "", f"**{figure(geometric_mean(ratios))}**", "", "")
