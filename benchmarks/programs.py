"""The programs that are timed: plain NumPy, each with its specs and two awkward sizes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def escape_steps(x: Array, y: Array, max_iter: int, radius: float = 2, dtype: Any = "i4") -> Array:
    c = x + 1j * y[:, None]
    z = np.zeros_like(c)
    steps = np.zeros(c.shape, dtype)
    for step in range(max_iter):
        bounded = np.abs(z) < radius
        steps[bounded] = step + 1
        z[bounded] = z[bounded] ** 2 + c[bounded]
    return steps


def mandelbrot(width: int, height: int, max_iter: int, radius: float) -> Array:
    x = np.linspace(-2.25, 0.75, width, dtype=np.float32)
    y = np.linspace(-1.25, 1.25, height, dtype=np.float32)
    steps = escape_steps(x, y, max_iter, radius, int)
    steps[steps == max_iter] = 0
    return steps


def edit_distance(a: Array, b: Array) -> Any:
    previous = np.arange(len(b) + 1)
    current = np.zeros_like(previous)
    for i in range(len(a)):
        current[0] = i + 1
        for j in range(len(b)):
            if a[i] == b[j]:
                current[j + 1] = previous[j]
            else:
                current[j + 1] = min(previous[j], previous[j + 1], current[j]) + 1
        previous, current = current, previous
    return previous[-1]


def relax_in_place(u: Array, steps: int) -> None:
    for _ in range(steps):
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4


def softmax(x: Array) -> Any:
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def layer_norm(x: Array, scale: Array, shift: Array) -> Any:
    gaps = x - x.mean(axis=-1, keepdims=True)
    return gaps / np.sqrt((gaps**2).mean(axis=-1, keepdims=True) + 1e-5) * scale + shift


def gelu(x: Array) -> Any:
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def option_price(spot: Array, strike: Array, years: Array, volatility: float) -> Any:
    """Black and Scholes's formula, with a logistic curve for the normal distribution."""
    deviation = volatility * np.sqrt(years)
    d = (np.log(spot / strike) + 0.02 * years) / deviation + deviation / 2
    present = strike * np.exp(-0.02 * years)
    return spot / (1 + np.exp(-1.702 * d)) - present / (1 + np.exp(-1.702 * (d - deviation)))


def pairwise_distances(a: Array, b: Array) -> Any:
    return np.sqrt(((a[:, None] - b) ** 2).sum(axis=-1))


def gravity(places: Array, masses: Array) -> Any:
    gaps = places - places[:, None]
    pull = masses * ((gaps**2).sum(axis=2) + 0.01) ** -1.5
    return (gaps * pull[:, :, None]).sum(axis=1)


def standardise_columns(table: Array) -> Any:
    return (table - table.mean(axis=0)) / table.std(axis=0)


def shift_and_clip_images(images: Array, shift: Array) -> Any:
    return np.clip((images - shift[:, None, None]) * 0.5, -1, 1)


def tail_statistics(x: Array, limit: float) -> Any:
    tail = x[x > limit]
    return tail.size, tail.mean(), tail.std(), tail


def k_means(points: Array, first: Array, rounds: int) -> Array:
    centres = first.copy()
    for _ in range(rounds):
        labels = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        for k in range(len(centres)):
            members = points[labels == k]
            if len(members):
                centres[k] = members.mean(axis=0)
    return centres


def sparse_times_vector(starts: Array, columns: Array, values: Array, x: Array) -> Array:
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        entries = slice(starts[row], starts[row + 1])
        y[row] = (values[entries] * x[columns[entries]]).sum()
    return y


def matmul(a: Array, b: Array) -> Any:
    return a @ b


def attention(queries: Array, keys: Array, values: Array) -> Any:
    return softmax(queries @ keys.swapaxes(-1, -2) / 8) @ values


def chain(x: Array, y: Array) -> Any:
    return np.sqrt(x * x + y * y) * np.exp(-0.5 * np.abs(x - y)) + 1


def heat(grid: Array, steps: int) -> Array:
    u = grid.copy()
    for _ in range(steps):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += 0.2 * (around - 4 * u[1:-1, 1:-1])
    return u


def drawdown(prices: Array) -> Any:
    peak, worst = prices[0], 0.0
    for i in range(1, len(prices)):
        peak = max(peak, prices[i])
        worst = max(worst, 1 - prices[i] / peak)
    return worst


def group_means(groups: Array, values: Array, count: int) -> Any:
    return np.bincount(groups, values, count) / np.maximum(np.bincount(groups, minlength=count), 1)


def row_medians(table: Array) -> Any:
    return np.sort(table, axis=1)[:, table.shape[1] // 2]


class Benchmark(NamedTuple):
    function: Callable[..., Any]
    specs: tuple[str, ...]
    make_arguments: Callable[..., tuple[Any, ...]]  # from a size
    sizes: list[tuple[int, ...]]
    is_memory_bound: bool = False  # and it needs to touch each argument and result just once
    multiply_adds: Callable[..., int] | None = None  # from a size, if they bound it
    may_differ: float = 0.0  # the share of values that rounding may flip, in a chaotic program

    @property
    def name(self) -> str:
        return self.function.__name__


def noise(*shape: int, dtype: Any = np.float32, seed: int = 0) -> Array:
    return np.random.default_rng([seed, *shape]).random(shape).astype(dtype)


def _doubles(*shape: int, seed: int = 0) -> Array:
    return noise(*shape, dtype=np.float64, seed=seed)


def _normal(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def _integers(count: int, below: int) -> Array:
    return np.random.default_rng([count, below]).integers(0, below, count)


def _images(count: int, channels: int, side: int) -> tuple[Array, Array]:
    """Neither is contiguous: photographs have their channels last, and the others are cropped."""
    if channels == 3:
        return _normal(count, side, side, 3).transpose(0, 3, 1, 2), _normal(3)
    return _normal(count, channels, side, side)[..., 10:-10, 12:-12], _normal(channels)


def _options(n: int) -> tuple[Any, ...]:
    return _doubles(n) * 20 + 90, _doubles(n, seed=1) * 20 + 90, _doubles(n, seed=2) + 0.5, 0.3


def _sparse(n: int, each: int) -> tuple[Array, ...]:
    return np.arange(n + 1) * each, _integers(n * each, n), _doubles(n * each), _doubles(n)


# The geometric means are over these.
SUITE = [
    Benchmark(
        edit_distance,
        ("i64[n]", "i64[m]"),
        lambda n, m: (_integers(n, 4), _integers(m, 4)),
        [(400, 500), (50, 3001)],
    ),
    Benchmark(
        mandelbrot,
        ("int", "int", "int", "float"),
        lambda *size: (*size, 2.0),
        [(1000, 1000, 200), (611, 433, 500)],
        may_differ=0.01,
    ),
    Benchmark(
        relax_in_place,
        ("f64[n, m]", "int"),
        lambda n, m, steps: (_doubles(n, m), steps),
        [(1000, 1000, 20), (150, 211, 500)],
    ),
    Benchmark(
        softmax,
        ("f32[rows, n]",),
        lambda *size: (_normal(*size),),
        [(4096, 1000), (20011, 77)],
        is_memory_bound=True,
    ),
    Benchmark(
        layer_norm,
        ("f32[rows, n]", "f32[n]", "f32[n]"),
        lambda rows, n: (_normal(rows, n), _normal(n), _normal(n, seed=1)),
        [(4096, 768), (301, 1001)],
        is_memory_bound=True,
    ),
    Benchmark(
        gelu, ("f32[n]",), lambda n: (_normal(n),), [(4_000_003,), (100_001,)], is_memory_bound=True
    ),
    Benchmark(
        option_price,
        ("f64[n]", "f64[n]", "f64[n]", "float"),
        _options,
        [(1_000_003,), (50_001,)],
        is_memory_bound=True,
    ),
    Benchmark(
        pairwise_distances,
        ("f32[n, d]", "f32[m, d]"),
        lambda n, m, d: (_normal(n, d), _normal(m, d, seed=1)),
        [(1000, 1501, 3), (500, 301, 64)],
        multiply_adds=lambda n, m, d: n * m * d,
    ),
    Benchmark(
        gravity, ("f64[n, 3]", "f64[n]"), lambda n: (_doubles(n, 3), _doubles(n)), [(1001,), (257,)]
    ),
    Benchmark(
        standardise_columns,
        ("f64[n, d]",),
        lambda *size: (_doubles(*size),),
        [(200_001, 17), (1000, 2001)],
        is_memory_bound=True,
    ),
    Benchmark(
        shift_and_clip_images,
        ("f32[n, c, h, w]", "f32[c]"),
        _images,
        [(8, 3, 224), (4, 16, 300)],
        is_memory_bound=True,
    ),
    Benchmark(
        tail_statistics,
        ("f64[n]", "float"),
        lambda n, percent: (_doubles(n), 1 - percent / 100),
        [(4_000_003, 50), (100_001, 10)],
        is_memory_bound=True,
    ),
    Benchmark(
        k_means,
        ("f64[n, d]", "f64[k, d]", "int"),
        lambda n, d, k: (_doubles(n, d), _doubles(k, d), 5),
        [(50_001, 4, 8), (5000, 33, 16)],
    ),
    Benchmark(
        sparse_times_vector,
        ("i64[rows + 1]", "i64[entries]", "f64[entries]", "f64[n]"),
        _sparse,
        [(50_000, 11), (3001, 300)],
        is_memory_bound=True,
    ),
    Benchmark(
        matmul,
        ("f32[m, k]", "f32[k, n]"),
        lambda m, k, n: (noise(m, k), noise(k, n, seed=1)),
        [(1024, 1024, 1024), (129, 768, 3001)],
        multiply_adds=lambda m, k, n: m * k * n,
    ),
    Benchmark(
        attention,
        ("f32[b, h, t, 64]",) * 3,
        lambda b, h, t: tuple(_normal(b, h, t, 64, seed=seed) for seed in range(3)),
        [(1, 12, 512), (8, 12, 77)],
        multiply_adds=lambda b, h, t: 2 * b * h * t * t * 64,
    ),
]

OTHERS = [
    Benchmark(
        chain,
        ("f32[n]", "f32[n]"),
        lambda n: (noise(n), 1 - noise(n)),
        [(4_000_001,), (50_001,)],
        is_memory_bound=True,
    ),
    Benchmark(
        heat,
        ("f64[n, m]", "int"),
        lambda n, m, steps: (_doubles(n, m), steps),
        [(1001, 1001, 20), (129, 257, 500)],
    ),
    Benchmark(drawdown, ("f64[n]",), lambda n: (_doubles(n) + 1,), [(200_001,), (10_001,)]),
    Benchmark(
        group_means,
        ("i64[n]", "f64[n]", "int"),
        lambda n, count: (_integers(n, count), _doubles(n), count),
        [(2_000_003, 1000), (100_001, 17)],
        is_memory_bound=True,
    ),
    Benchmark(
        row_medians, ("f32[rows, n]",), lambda *size: (_normal(*size),), [(301, 2001), (20011, 33)]
    ),
]

BENCHMARKS = SUITE + OTHERS
