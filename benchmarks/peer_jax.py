"""The programs for JAX, which compiles each for each size. Its inputs are placed beforehand."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

jax.config.update("jax_enable_x64", True)


def jit(*constants: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compiles, with these arguments as constants, and waits for the result."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = jax.jit(function, static_argnums=constants)
        return lambda *arguments: jax.block_until_ready(compiled(*arguments))

    return decorate


def place(argument: Any) -> Any:
    return jax.device_put(argument) if isinstance(argument, np.ndarray) else argument


@jit()
def edit_distance(a: Any, b: Any) -> Any:
    """A row at a time: its insertions are a running minimum."""
    places = jnp.arange(len(b) + 1)

    def next_row(above: Any, item: Any) -> tuple[Any, None]:
        best = jnp.minimum(above[:-1] + (b != item), above[1:] + 1)
        return lax.cummin(jnp.concatenate([above[:1] + 1, best]) - places) + places, None

    return lax.scan(next_row, places, a)[0][-1]


@jit(0, 1)
def mandelbrot(width: int, height: int, max_iter: Any, radius: Any) -> Any:
    x = jnp.linspace(-2.25, 0.75, width).astype(jnp.float32)
    y = jnp.linspace(-1.25, 1.25, height).astype(jnp.float32)[:, None]

    def step(_: Any, state: Any) -> Any:
        re, im, steps = state
        bounded = re * re + im * im < radius * radius
        new = jnp.where(bounded, re * re - im * im + x, re), jnp.where(bounded, 2 * re * im + y, im)
        return *new, steps + bounded

    zeros = jnp.zeros((height, width), jnp.float32)
    steps = lax.fori_loop(0, max_iter, step, (zeros, zeros, zeros.astype(jnp.int32)))[2]
    return jnp.where(steps == max_iter, 0, steps).astype(int)


def _diffuse(own: float, near: float, _: Any, u: Any) -> Any:
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    return u.at[1:-1, 1:-1].set(near * around + own * u[1:-1, 1:-1] if own else near * around)


@jit()
def relax_in_place(u: Any, steps: Any) -> Any:
    return lax.fori_loop(0, steps, partial(_diffuse, 0, 0.25), u)


@jit()
def heat(u: Any, steps: Any) -> Any:
    return lax.fori_loop(0, steps, partial(_diffuse, 0.2, 0.2), u)


@jit()
def softmax(x: Any) -> Any:
    return jax.nn.softmax(x)


@jit()
def layer_norm(x: Any, scale: Any, shift: Any) -> Any:
    return jax.nn.standardize(x, epsilon=1e-5) * scale + shift


@jit()
def gelu(x: Any) -> Any:
    return jax.nn.gelu(x, approximate=True)


@jit()
def option_price(spot: Any, strike: Any, years: Any, volatility: Any) -> Any:
    deviation = volatility * jnp.sqrt(years)
    d = (jnp.log(spot / strike) + 0.02 * years) / deviation + deviation / 2
    present = strike * jnp.exp(-0.02 * years)
    return spot * jax.nn.sigmoid(1.702 * d) - present * jax.nn.sigmoid(1.702 * (d - deviation))


@jit()
def pairwise_distances(a: Any, b: Any) -> Any:
    return jnp.sqrt(((a[:, None] - b) ** 2).sum(-1))


@jit()
def gravity(places: Any, masses: Any) -> Any:
    gaps = [axis - axis[:, None] for axis in places.T]
    pull = masses * lax.rsqrt(sum(gap * gap for gap in gaps) + 0.01) ** 3
    return jnp.stack([(gap * pull).sum(1) for gap in gaps], 1)


@jit()
def standardise_columns(table: Any) -> Any:
    return (table - table.mean(0)) / table.std(0)


@jit()
def shift_and_clip_images(images: Any, shift: Any) -> Any:
    return jnp.clip((images - shift[:, None, None]) * 0.5, -1, 1)


@jit()
def _count_above(x: Any, limit: Any) -> Any:
    return (x > limit).sum()


@jit(2)
def _tail(x: Any, limit: Any, count: int) -> Any:
    places = jnp.where(x > limit, jnp.cumsum(x > limit, dtype=jnp.int32) - 1, count)
    tail = jnp.empty(count).at[places].set(x, mode="drop")  # faster than `x[x > limit]`
    return count, tail.mean(), tail.std(), tail


def tail_statistics(x: Any, limit: float) -> Any:
    return _tail(x, limit, int(_count_above(x, limit)))


@jit()
def k_means(points: Any, first: Any, rounds: Any) -> Any:
    def step(_: Any, centres: Any) -> Any:
        labels = ((centres * centres).sum(1) - 2 * points @ centres.T).argmin(1)
        counts = jnp.bincount(labels, length=len(centres))[:, None]
        sums = jax.ops.segment_sum(points, labels, len(centres))
        return jnp.where(counts > 0, sums / counts, centres)

    return lax.fori_loop(0, rounds, step, first)


@jit()
def sparse_times_vector(starts: Any, columns: Any, values: Any, x: Any) -> Any:
    count = len(starts) - 1
    rows = jnp.repeat(jnp.arange(count), jnp.diff(starts), total_repeat_length=len(values))
    return jax.ops.segment_sum(values * x[columns], rows, count, indices_are_sorted=True)


@jit()
def matmul(a: Any, b: Any) -> Any:
    return a @ b


@jit()
def attention(queries: Any, keys: Any, values: Any) -> Any:
    return jax.nn.softmax(queries @ keys.swapaxes(-1, -2) / 8) @ values


@jit()
def chain(x: Any, y: Any) -> Any:
    return jnp.sqrt(x * x + y * y) * jnp.exp(-0.5 * jnp.abs(x - y)) + 1


@jit()
def drawdown(prices: Any) -> Any:
    return (1 - prices / lax.cummax(prices)).max()


@jit(2)
def group_means(groups: Any, values: Any, count: int) -> Any:
    sums, counts = (jnp.bincount(groups, each, length=count) for each in (values, None))
    return sums / jnp.maximum(counts, 1)


@jit()
def row_medians(table: Any) -> Any:
    return jnp.sort(table, axis=1, stable=False)[:, table.shape[1] // 2]
