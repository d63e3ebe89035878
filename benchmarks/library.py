"""How the time and memory of library functions grow with ten times the elements, beside NumPy's.

python benchmarks/library.py [WORD ...] runs the rows whose names hold one of the words.
"""

from __future__ import annotations

import math
import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

import anyshape

USUAL = 100_000  # elements


def square(x: Any) -> Any:
    side = math.isqrt(len(x))
    return x[: side * side].reshape(side, side)


def keys(x: Any) -> Any:
    return (x * len(x)).astype(np.intp)


def add_at(x: Any) -> None:
    np.add.at(np.zeros(len(x)), keys(x), x)


def flat_walk(x: Any) -> Any:
    turned = square(x).T
    return sum(turned.flat[i] for i in range(0, turned.size, 10))


ROWS: dict[str, Callable[[Any], Any]] = {
    "sort": lambda x: np.sort(x),
    "argsort": lambda x: np.argsort(x),
    "partition": lambda x: np.partition(x, len(x) // 3),
    "median of ties": lambda x: np.median(x > 0.3),
    "median of rows": lambda x: np.median(x.reshape(-1, 10), axis=1),
    "quantile": lambda x: np.quantile(x, np.linspace(0, 1, 101)),
    "searchsorted": lambda x: np.searchsorted(np.linspace(0, 1, len(x)), x),
    "interp": lambda x: np.interp(x, np.linspace(0, 1, len(x)), x),
    "unique": lambda x: np.unique(keys(x), return_counts=True),
    "isin": lambda x: np.isin(x, x[::2]),
    "isin of integers": lambda x: np.isin(keys(x), keys(x[::2])),
    "histogram": lambda x: np.histogram(x, 100),
    "bincount": lambda x: np.bincount(keys(x)),
    "add.at": add_at,
    "reduceat": lambda x: np.add.reduceat(x, np.arange(0, len(x), 10)),
    "cumsum": lambda x: np.cumsum(x),
    "gradient": lambda x: np.gradient(square(x)),
    "convolve": lambda x: np.convolve(x, x[:50]),
    "repeat": lambda x: np.repeat(x, keys(x) % 3),
    "insert": lambda x: np.insert(x, keys(x)[::100], 0),
    "pad": lambda x: np.pad(square(x), 3, "reflect"),
    "flat": flat_walk,
    "cov": lambda x: np.cov(x.reshape(50, -1)),
    "einsum": lambda x: np.einsum("ij,jk,kl", square(x), square(x), square(x), optimize=True),
    "solve": lambda x: np.linalg.solve(square(x), square(x)[0]),
    "solve a stack": lambda x: np.linalg.solve(x.reshape(-1, 5, 5), x[:5]),
    "inv": lambda x: np.linalg.inv(square(x)),
    "cholesky": lambda x: np.linalg.cholesky(square(x) + 1e4 * np.eye(len(square(x)))),
    "fft": lambda x: np.fft.fft(x),
    "fft of a prime": lambda x: np.fft.fft(x, len(x) + 3),
    "rfft": lambda x: np.fft.rfft(x),
    "fft2": lambda x: np.fft.fft2(x.reshape(-1, 400)),
}


def seconds(function: Callable[[Any], Any], x: Any) -> float:
    """Processor time, so that neither threads nor other work on the machine count."""
    times = []
    for _ in range(3):
        start = time.process_time()
        function(x)
        times.append(time.process_time() - start)
    return min(times)


def our_bytes(function: Callable[[Any], Any], x: Any) -> int:
    anyshape.allocation_stats(reset=True)
    function(x)
    return int(anyshape.allocation_stats()["peak_bytes"])


def numpys_bytes(function: Callable[[Any], Any], x: Any) -> int:
    """Of arrays only: the work space of LAPACK and of the FFT does not show."""
    tracemalloc.start()
    function(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    small, large = (np.random.default_rng(0).random(size) for size in (USUAL, 10 * USUAL))
    print("|Function|ms|NumPy's|Growth|NumPy's|MB|NumPy's|Growth|\n" + "|---" * 8 + "|")
    for name, function in ROWS.items():
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        compiled = anyshape.compile(function, "f64[n]")
        ours, theirs = ([seconds(f, x) for x in (small, large)] for f in (compiled, function))
        before, after = (our_bytes(compiled, x) for x in (small, large))
        print(
            f"|{name}|{ours[1] * 1e3:.1f}|{theirs[1] * 1e3:.1f}"
            f"|{ours[1] / ours[0]:.0f}|{theirs[1] / theirs[0]:.0f}"
            f"|{after / 1e6:.0f}|{numpys_bytes(function, large) / 1e6:.0f}"
            f"|{after / max(before, 1):.0f}|",
            flush=True,
        )


if __name__ == "__main__":
    main()
