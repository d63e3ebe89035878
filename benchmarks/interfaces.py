"""Times the same functions through `jit`, `compile`, a loaded artifact and the C export."""

from __future__ import annotations

import contextlib
import io
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from contest import best_times
from tables import figure, heading, row

import anyshape
from anyshape import cli

_SIDES = (1001, 31)
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "`np.exp(-x * x)`": lambda x: np.exp(-x * x),
    "`x.std(axis=0)`": lambda x: x.std(axis=0),
    "`np.cumsum(x, axis=1)`": lambda x: np.cumsum(x, axis=1),
    "`x[x > 0.5]`": lambda x: x[x > 0.5],
    "`np.sort(x)`": lambda x: np.sort(x),
    "`x @ x`": lambda x: x @ x,
    "`np.fft.rfft(x[:, 1:])`": lambda x: np.fft.rfft(x[:, 1:]),
}
_MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "timed.h"

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int count, char **words) {
    int64_t side = atoi(words[1]), shape[] = {side, side};
    size_t size = side * side;
    double *data = malloc(size * sizeof *data), best = 1e9;
    if (count < 3 || fread(data, sizeof *data, size, stdin) != size) return 1;
    anyshape_array x = anyshape_dense(ANYSHAPE_F64, data, 2, shape);
    if (words[2][0] == 'F') x.strides[1] = x.strides[0], x.strides[0] = sizeof *data;
    for (double end = now() + 0.2, start; (start = now()) < end;) {
        timed_result result;
        if (timed_call(&x, &result, NULL) != ANYSHAPE_OK) return 1;
        timed_release(&result);
        double taken = now() - start;
        if (taken < best) best = taken;
    }
    printf("%g\n", best);
}
"""


def _export(artifact: Path) -> Path:
    folder = artifact.parent
    with contextlib.redirect_stdout(io.StringIO()):
        cli.main(["export-c", str(artifact), "--out", str(folder)])
    (folder / "main.c").write_text(_MAIN)
    libraries = ["-L.", "-ltimed", "-lanyshape", "-Wl,-rpath,$ORIGIN"]
    subprocess.run(["cc", "-O2", "main.c", *libraries, "-o", "main"], cwd=folder, check=True)
    return folder / "main"


def _ratios(function: Callable[[Any], Any], folder: Path) -> list[list[float]]:
    """For each side, the speed of each interface over NumPy's, as a mean of both orders."""
    compiled = anyshape.compile(function, "f64[n, n]")
    compiled.save(artifact := folder / "timed.ash")
    ways: list[Callable[[Any], Any]] = [anyshape.jit(function), compiled, anyshape.load(artifact)]
    program = _export(artifact)

    def in_order(side: int, order: Any) -> list[float]:
        x = np.asarray(np.random.default_rng(0).random((side, side)), order=order)
        for way in ways:
            np.testing.assert_allclose(way(x), function(x), atol=1e-9)
        numpy, *ours = best_times([partial(way, x) for way in (function, *ways)])
        printed = subprocess.check_output([program, str(side), order], input=x.tobytes(order))
        return [numpy / each for each in (*ours, float(printed))]

    both = (zip(in_order(side, "C"), in_order(side, "F"), strict=True) for side in _SIDES)
    return [list(map(geometric_mean, pairs)) for pairs in both]


def run() -> None:
    note = f"Multiples of NumPy's speed, for squares with sides of {_SIDES[0]} and of {_SIDES[1]}."
    heading("Each interface", note, "Function", "`jit`", "`compile`", "`load`", "C")
    with tempfile.TemporaryDirectory() as folder:
        for name, function in _FUNCTIONS.items():
            columns = zip(*_ratios(function, Path(folder)), strict=True)
            row(name, *(", ".join(map(figure, column)) for column in columns))
