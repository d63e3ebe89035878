"""What it costs, and what it saves, that one binary serves every size."""

from __future__ import annotations

import os
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
import suite
import tables
from contest import OURS, best_times, engines
from programs import Benchmark, noise, softmax
from tables import figure, heading, milliseconds, row

import anyshape

_SMALLEST_FIXED = 16
_SHORT_ROWS = {"softmax": [(50_000, 16)], "layer_norm": [(50_000, 16)]}
_FIRST_ROUNDS = 3
_SHAPES = [(101 + 37 * k, 50 + 13 * k) for k in range(20)]


def _with_constant_sizes(spec: str, argument: Any) -> str:
    if not isinstance(argument, np.ndarray):
        return spec
    dtype, _, names = spec.removesuffix("]").partition("[")
    pairs = zip(argument.shape, names.split(","), strict=True)
    return f"{dtype}[{','.join(str(n) if n >= _SMALLEST_FIXED else name for n, name in pairs)}]"


def sizes(chosen: Sequence[Benchmark]) -> None:
    note = f"Ratios of times. Each size of {_SMALLEST_FIXED} or more is made a constant."
    columns = "Program", "Size", "Named, ms", "Named over constant", "`jit` over named"
    heading("Symbolic sizes", note, *columns)
    ratios = []
    for each in (each for each in chosen if "[" in each.specs[0]):  # Mandelbrot takes no array
        named, jitted = anyshape.compile(each.function, *each.specs), anyshape.jit(each.function)
        for size in each.sizes + _SHORT_ROWS.get(each.name, []):
            arguments = each.make_arguments(*size)
            fixed = anyshape.compile(
                each.function, *map(_with_constant_sizes, each.specs, arguments)
            )
            runs = [partial(form, *arguments) for form in (fixed, named, jitted)]
            results = [run() for run in runs]
            if isinstance(results[0], np.ndarray):
                np.testing.assert_allclose(results[1:], [results[0]] * 2, 1e-4, 1e-5)
            constant, symbolic, free = best_times(runs)
            ratios.append((symbolic / constant, free / symbolic))
            title = each.name * (size == each.sizes[0])
            row(title, tables.size(size), milliseconds(symbolic), *map(figure, ratios[-1]))
    for title, summary in ("Geometric mean", geometric_mean), ("Worst", max):
        row(f"**{title}**", "", "", *(figure(summary(e)) for e in zip(*ratios, strict=True)))


def _time_new_shapes(engine: str, cache: str) -> float:
    os.environ.update(ANYSHAPE_CACHE=cache, TORCHINDUCTOR_CACHE_DIR=cache)
    inputs, function = [noise(*shape) for shape in _SHAPES], anyshape.jit(softmax)
    run: Any = function
    if engine != OURS:
        run, place = suite.program_of("PyTorch" if engine == "torch.compile" else engine, "softmax")
        inputs = list(map(place, inputs))
    start = time.perf_counter()
    if engine == "torch.compile":
        import torch

        run = torch.compile(run, dynamic=True)
    results = [run(each) for each in inputs]
    seconds = time.perf_counter() - start
    np.testing.assert_allclose(results[-1], softmax(noise(*_SHAPES[-1])), 1e-4)
    return seconds


def first_results(peers: Sequence[str]) -> None:
    note = (
        f"Softmax at {len(_SHAPES)} shapes in a new process with a cold cache, after the import. "
        f"The best of {_FIRST_ROUNDS} such processes counts. `torch.compile` has `dynamic=True`."
    )
    heading("Time to the first results", note, "Engine", "Seconds", "anyshape's share of that")
    times = {name: float("inf") for name in (OURS, *peers) if name != "PyTorch"}
    for name in [*times] * _FIRST_ROUNDS:
        with tempfile.TemporaryDirectory() as cache, engines([name]) as field:
            times[name] = min(times[name], field[name].call(_time_new_shapes, name, cache))
    for name, seconds in times.items():
        row(name, figure(seconds), f"{times[OURS] / seconds:.3f}")


def _add(x: Any, y: Any) -> Any:
    return x + y


def calls() -> None:
    def nanoseconds(function: Callable[..., Any]) -> float:
        timer = timeit.Timer("f(x, x)", globals={"f": function, "x": noise(4)})
        return min(timer.repeat(repeat=20, number=10_000)) / 10_000 * 1e9

    heading("The cost of a call", "Adding two arrays of 4 elements.", "Through", "Nanoseconds")
    row("`np.add`", figure(nanoseconds(np.add)))
    row("`compile`", figure(nanoseconds(anyshape.compile(_add, "f32[n]", "f32[n]"))))
    row("`jit`", figure(nanoseconds(anyshape.jit(_add))))
