"""The programs of the GPU bundle: plain NumPy, with the sizes to check and the sizes to time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from programs import (
    Array,
    chain,
    drawdown,
    escape_steps,
    gelu,
    heat,
    layer_norm,
    matmul,
    noise,
    pairwise_distances,
    softmax,
)

import anyshape


def column_means(table: Array) -> Any:
    return table.mean(axis=0)


def above(x: Array, limit: float) -> Any:
    return x[x > limit]


def look_up(table: Array, rows: Array) -> Any:
    return table[rows]


def attention(queries: Array, keys: Array, values: Array) -> Any:
    scores = queries @ keys.swapaxes(1, 2) / 8
    weights = np.exp(scores - scores.max(axis=2, keepdims=True))
    return weights / weights.sum(axis=2, keepdims=True) @ values


def gated(x: Array, gate: Array, up: Array) -> Any:
    """Two products with one left factor and an epilogue each."""
    return np.tanh(x @ gate / 256), x @ up + up[0]


def middle(x: Array) -> float:
    return float(sorted(x)[len(x) // 2]) if len(x) else 0.0


def jitter(x: Array, seed: int) -> Any:
    """Draws and a host call, between kernels."""
    rng = np.random.default_rng(seed)
    y = x * 2 + rng.standard_normal(len(x))
    return (y - anyshape.host(middle, returns="float")(y[:999]))[rng.permutation(len(x))]


def scatter(target: Array, places: Array, values: Array) -> Any:
    """Of several writes to one place, the last stays."""
    target[places] = values
    return target[::-1]


def summary(x: Array) -> Any:
    return x.sum(), x.argmax(), np.cumsum(x), np.nonzero(x % 3 == 0)[0]


def ordering(x: Array) -> Any:
    return np.sort(x), np.argsort(x, kind="stable"), np.histogram(x, 10)[0]


class Workload(NamedTuple):
    name: str
    function: Callable[..., Any]
    specs: tuple[str, ...]
    make_arguments: Callable[..., tuple[Any, ...]]  # from a size
    checked: Sequence[tuple[int, ...]]  # the last is larger than a GPU's grid
    timed: Sequence[tuple[int, ...]] = ()
    is_memory_bound: bool = False  # and it needs to touch each argument and result just once
    may_differ: float = 0.0  # the share of values that rounding may flip, in a chaotic program
    hosts: Sequence[Callable[..., Any]] = ()


def _axes(width: int, height: int, max_iter: int) -> tuple[Array, Array, int]:
    x = np.linspace(-2.2, 1.0, width, dtype=np.float32)
    return x, np.linspace(-1.2, 1.2, height, dtype=np.float32), max_iter


def _integers(count: int, below: int) -> Array:
    return np.random.default_rng(count).integers(0, below, count)


def _factors(dtype: Any) -> Callable[[int, int, int], tuple[Array, Array]]:
    return lambda m, k, n: (noise(m, k, dtype=dtype), noise(k, n, dtype=dtype))


_VECTORS = [(0,), (1,), (4099,), (3_000_001,)]
_TABLES = [(0, 4), (3, 0), (1, 1), (37, 65), (5, 3001), (3001, 1001)]
_PRODUCTS = [(0, 3, 2), (3, 0, 2), (1, 1, 1), (67, 35, 131), (1001, 129, 515)]

WORKLOADS = [
    Workload(
        "mandelbrot",
        escape_steps,  # its axes are arrays, so that the result stays on the GPU with them
        ("f32[_]", "f32[_]", "int"),
        _axes,
        [(0, 3, 5), (61, 47, 30), (1001, 751, 50)],
        [(4001, 3001, 200), (1001, 751, 1000)],
        may_differ=0.01,
    ),
    Workload(
        "chain",
        chain,
        ("f32[n]", "f32[n]"),
        lambda n: (noise(n), 1 - noise(n)),
        _VECTORS,
        [(100_000_001,), (20_000_003,)],
        is_memory_bound=True,
    ),
    Workload(
        "gelu",
        gelu,
        ("f32[_]",),
        lambda n: (4 * noise(n) - 2,),
        _VECTORS,
        [(100_000_001,), (20_000_003,)],
        is_memory_bound=True,
    ),
    Workload(
        "softmax",
        softmax,
        ("f32[_, _]",),
        lambda *size: (noise(*size),),
        _TABLES,
        [(65_537, 1000), (1_000_003, 65)],
        is_memory_bound=True,
    ),
    Workload(
        "layer_norm",
        layer_norm,
        ("f32[_, n]", "f32[n]", "f32[n]"),
        lambda rows, n: (noise(rows, n), noise(n), noise(n) + 2),
        _TABLES,
        [(100_001, 768), (16_385, 4095)],
        is_memory_bound=True,
    ),
    Workload(
        "column_means",
        column_means,
        ("f64[_, _]",),
        lambda *size: (noise(*size, dtype=np.float64),),
        _TABLES,
        [(3_000_001, 17), (20_001, 2001)],
        is_memory_bound=True,
    ),
    Workload(
        "heat",
        heat,
        ("f64[_, _]", "int"),
        lambda rows, n, steps: (noise(rows, n, dtype=np.float64), steps),
        [(2, 9, 3), (33, 41, 5), (1001, 1001, 3)],
        [(4001, 4001, 20), (513, 1025, 200)],
    ),
    Workload(
        "distances",
        pairwise_distances,
        ("f32[_, d]", "f32[_, d]"),
        lambda n, m, d: (noise(n, d), noise(m, d)),
        [(0, 2, 3), (45, 31, 3), (9, 11, 70), (1001, 777, 5)],
        [(10_001, 8001, 3), (2001, 3001, 64)],
    ),
    Workload(
        "above",
        above,
        ("f64[_]", "float"),
        lambda n: (noise(n, dtype=np.float64), 0.5),
        _VECTORS,
        [(50_000_001,), (2_000_003,)],
    ),
    Workload(
        "look_up",
        look_up,
        ("f32[_, _]", "i64[_]"),
        # Some indices are out of range if `reach` is more than `rows`.
        lambda rows, n, count, reach: (noise(rows, n), _integers(count, reach)),
        [(5, 3, 0, 5), (50, 7, 999, 51), (50, 7, 999, 50), (1000, 65, 30_001, 1000)],
        [(50_000, 768, 100_001, 50_000)],
    ),
    Workload(
        "matmul_f32",
        matmul,
        ("f32[m, k]", "f32[k, n]"),
        _factors(np.float32),
        _PRODUCTS,
        [(4096, 4096, 4096), (1025, 768, 3071)],
    ),
    Workload(
        "matmul_f16",
        matmul,
        ("f16[m, k]", "f16[k, n]"),
        _factors(np.float16),
        _PRODUCTS,
        [(4096, 4096, 4096), (1025, 768, 3071)],
    ),
    Workload(
        "attention",
        attention,
        ("f32[b, t, 64]",) * 3,
        lambda b, t: (noise(b, t, 64), 1 - noise(b, t, 64), noise(b, t, 64) ** 2),
        [(2, 19), (24, 257)],
        [(96, 513)],
    ),
    Workload(
        "attention_f16",
        attention,
        ("f16[b, t, 64]",) * 3,
        lambda b, t: tuple(noise(3, b, t, 64, dtype=np.float16)),
        [(0, 1), (2, 67), (24, 257)],
    ),
    Workload(
        "gated",
        gated,
        ("f32[m, k]", "f32[k, n]", "f32[k, n]"),
        lambda m, k, n: (noise(m, k), noise(k, n), 1 - noise(k, n)),
        [(0, 3, 2), (1, 1, 1), (67, 35, 131), (2001, 513, 771)],  # the last goes to cuBLASLt
    ),
    Workload(
        "jitter",
        jitter,
        ("f64[_]", "int"),
        lambda n: (noise(n, dtype=np.float64), 7),
        _VECTORS,
        hosts=[middle],
    ),
    Workload(
        "scatter",
        scatter,
        ("i64[_]", "i64[n]", "i64[n]"),
        lambda size, n, reach: (np.zeros(size, int), _integers(n, reach), np.arange(n)),
        [(4, 0, 4), (10, 999, 11), (10, 999, 10), (1000, 2_000_001, 1000)],
    ),
    Workload("summary", summary, ("i64[_]",), lambda n: (_integers(n, 1000),), _VECTORS),
    Workload("ordering", ordering, ("i64[_]",), lambda n: (_integers(n, 1 << 20) - 999,), _VECTORS),
    Workload(
        "drawdown",
        drawdown,
        ("f64[_]",),
        lambda n: (noise(n, dtype=np.float64) + 1,),
        [(0,), (50,), (2001,)],
    ),
]
