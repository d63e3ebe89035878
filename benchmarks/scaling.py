"""How compile time and code size grow with a program, and what sharing code costs when it runs."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from contest import best_times
from programs import Array, noise
from tables import figure, heading, row

import anyshape


def pad_selections(columns: list[Array]) -> Array:
    """Each column has a length that depends on its data, and the width is a maximum of sums."""
    chosen = [column[column > 0.5] for column in columns]
    width = 1
    for index in range(1, len(chosen), 2):
        width = max(width, chosen[index - 1].size + chosen[index].size)
    table = np.zeros((len(chosen), width), np.float32)
    for line, items in zip(table, chosen, strict=True):
        line[: items.size] = items
    return table


def residual_blocks(x: Array, weights: list[tuple[Array, Array]]) -> Array:
    for widen, narrow in weights:
        spread = np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
        x = x + np.tanh((x - x.mean(axis=1, keepdims=True)) / spread @ widen) @ narrow
    return x


def compile_time(function: Callable[..., Any], *specs: object) -> float:
    best = float("inf")
    for _ in range(2):
        start = time.perf_counter()
        anyshape.compile(function, *specs)
        best = min(best, time.perf_counter() - start)
    return best


def block_specs(depth: int) -> tuple[object, ...]:
    return "f32[rows, d]", [("f32[d, h]", "f32[h, d]")] * depth


def show(title: str, small: float, large: float, unit: str) -> None:
    row(title, f"{figure(small)} {unit}", f"{figure(large)} {unit}", figure(large / small))


def run() -> None:
    note = "How compiling grows with a program, and what sharing code costs when it runs."
    heading("Larger programs", note, "Measure", "First", "Second", "Ratio")
    few, many = (compile_time(pad_selections, ["f32[_]"] * count) for count in (100, 400))
    show("Compiling 100 and 400 data-dependent sizes", few, many, "s")
    few, many = (compile_time(residual_blocks, *block_specs(depth)) for depth in (2, 48))
    show("Compiling 2 and 48 residual blocks", few, many, "s")
    few, many = (anyshape.explain(residual_blocks, *block_specs(n)).code_bytes for n in (2, 48))
    show("Their machine code", few / 1e3, many / 1e3, "kB")

    options: list[list[str]] = [["dedup-regions"], []]
    runners = [anyshape.compile(residual_blocks, *block_specs(12), disable=off) for off in options]
    for rows, d in ((4, 16), (512, 256)):
        weights = [(noise(d, 2 * d) / d, noise(2 * d, d) / d)] * 12
        apart, shared = best_times([partial(each, noise(rows, d), weights) for each in runners])
        show(f"12 blocks on {rows} x {d}, apart and shared", apart * 1e6, shared * 1e6, "us")
