"""Loops over elements, as people write them for Numba, beside `numba.njit` of the same source."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from functools import cache, partial
from statistics import geometric_mean
from typing import Any

import numpy as np
import tables
from contest import OURS, Entrant, engines, race
from programs import Array, noise
from tables import figure, heading, row

import anyshape


def highest(x: Array) -> Any:
    best, place = -np.inf, -1
    for i in range(len(x)):
        if x[i] > best:
            best, place = x[i], i
    return best, place


def histogram(x: Array) -> Array:
    counts = np.zeros(50, np.int64)
    for i in range(len(x)):
        counts[int(x[i] * 49)] += 1
    return counts


def collatz(x: Array) -> Array:
    steps = np.zeros(len(x), np.int64)
    for i in range(len(x)):
        value, count = int(x[i] * 1e6) + 1, 0
        while value != 1:
            value = value // 2 if value % 2 == 0 else 3 * value + 1
            count += 1
        steps[i] = count
    return steps


def column_squares(a: Array) -> Array:
    sums = np.zeros(a.shape[1])
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            sums[j] += a[i, j] ** 2
    return sums


def square(a: Array) -> Array:
    result = np.zeros_like(a)
    for i in range(len(a)):
        for k in range(len(a)):
            for j in range(len(a)):
                result[i, j] += a[i, k] * a[k, j]
    return result


def gauss_seidel(grid: Array) -> Array:
    u = grid.copy()
    for _ in range(10):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return u


def forces(p: Array) -> Array:
    f = np.zeros_like(p)
    for i in range(len(p)):
        for j in range(len(p)):
            if i != j:
                dx, dy = p[j, 0] - p[i, 0], p[j, 1] - p[i, 1]
                pull = 1 / math.sqrt(dx * dx + dy * dy + 0.01) ** 3
                f[i, 0] += pull * dx
                f[i, 1] += pull * dy
    return f


def softmax_rows(x: Array) -> Array:
    out = np.empty_like(x)
    for i in range(len(x)):
        top, total = -np.inf, 0.0
        for j in range(x.shape[1]):
            top = max(top, x[i, j])
        for j in range(x.shape[1]):
            out[i, j] = np.exp(x[i, j] - top)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= total
    return out


def shortest_paths(lengths: Array) -> Array:
    d = lengths.copy()
    for k in range(len(d)):
        for i in range(len(d)):
            for j in range(len(d)):
                if d[i, k] + d[k, j] < d[i, j]:
                    d[i, j] = d[i, k] + d[k, j]
    return d


SHAPES: dict[Callable[[Array], Any], list[tuple[int, ...]]] = {
    highest: [(2_000_001,), (5001,)],
    histogram: [(2_000_001,), (5001,)],
    collatz: [(100_001,), (1001,)],
    column_squares: [(2000, 1001), (50, 31)],
    square: [(301, 301), (21, 21)],
    gauss_seidel: [(500, 501), (40, 41)],
    forces: [(1001, 2), (51, 2)],
    softmax_rows: [(2000, 501), (40, 9)],
    shortest_paths: [(201, 201), (21, 21)],
}


@cache
def _compiled(engine: str, name: str) -> Any:
    jit = anyshape.jit if engine == OURS else importlib.import_module("numba").njit
    return jit(globals()[name])


def _entrant(engine: str, name: str, shape: tuple[int, ...]) -> Entrant:
    return Entrant(partial(_compiled(engine, name), noise(*shape, dtype=np.float64)))


def run() -> None:
    note = "Microseconds. Both engines compile the same source, and Numba's runs on one thread."
    heading("Loops over elements", note, "Program", "Shape", "Numba", OURS, "Ratio")
    ratios = []
    with engines(["Numba", OURS]) as field:
        for function, shapes in SHAPES.items():
            for number, shape in enumerate(shapes):
                found = race(field, _entrant, function.__name__, shape)
                theirs, ours = (each.seconds for each in found.values())
                ratios.append(theirs / ours)
                title, size = function.__name__ * (number == 0), tables.size(shape)
                row(title, size, figure(1e6 * theirs), figure(1e6 * ours), figure(ratios[-1]))
    row("**Geometric mean**", "", "", "", figure(geometric_mean(ratios)))
