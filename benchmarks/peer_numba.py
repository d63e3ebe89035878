"""The programs for Numba: loops by hand, in parallel and with fast math where that applies."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import prange
from programs import Array

Decorator = Callable[[Callable[..., Any]], Any]
parallel: Decorator = numba.njit(parallel=True, fastmath=True, error_model="numpy")
serial: Decorator = numba.njit(fastmath=True, error_model="numpy")

_BLOCKS = 16  # of rows, each with subtotals of its own
f32 = np.float32


def place(argument: Any) -> Any:
    return argument


@serial
def edit_distance(a: Array, b: Array) -> Any:
    row = np.arange(len(b) + 1)
    for i in range(len(a)):
        diagonal, left = row[0], i + 1
        row[0] = left
        for j in range(len(b)):
            above = row[j + 1]
            left = min(diagonal + (a[i] != b[j]), above + 1, left + 1)
            row[j + 1], diagonal = left, above
    return row[-1]


@parallel
def mandelbrot(width: int, height: int, max_iter: int, radius: float) -> Array:
    xs, ys = np.linspace(-2.25, 0.75, width).astype(f32), np.linspace(-1.25, 1.25, height)
    steps, limit = np.empty((height, width), np.int64), f32(radius * radius)
    for row in prange(height):
        y = f32(ys[row])
        for column in range(width):
            re, im, count = f32(0), f32(0), 0
            while count < max_iter and re * re + im * im < limit:
                re, im, count = re * re - im * im + xs[column], f32(2) * re * im + y, count + 1
            steps[row, column] = 0 if count == max_iter else count
    return steps


@parallel
def _diffuse(old: Array, new: Array, own: float, near: float) -> None:
    for i in prange(1, old.shape[0] - 1):
        for j in range(1, old.shape[1] - 1):
            around = old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1]
            new[i, j] = own * old[i, j] + near * around


@serial
def _diffused(u: Array, steps: int, own: float, near: float) -> Array:
    old, new = u, u.copy()
    for _ in range(steps):
        _diffuse(old, new, own, near)
        old, new = new, old
    return old


def relax_in_place(u: Array, steps: int) -> None:
    if (result := _diffused(u, steps, 0.0, 0.25)) is not u:
        u[...] = result


def heat(grid: Array, steps: int) -> Any:
    return _diffused(grid.copy(), steps, 0.2, 0.2)


@serial
def _softmax_row(x: Array, out: Array) -> None:
    top, total = x[0], f32(0)
    for value in x:
        top = max(top, value)
    for j in range(len(x)):
        out[j] = np.exp(x[j] - top)
        total += out[j]
    for j in range(len(x)):
        out[j] *= f32(1) / total


@parallel
def softmax(x: Array) -> Array:
    out = np.empty_like(x)
    for i in prange(len(x)):
        _softmax_row(x[i], out[i])
    return out


@parallel
def layer_norm(x: Array, scale: Array, shift: Array) -> Array:
    out, n = np.empty_like(x), x.shape[1]
    for i in prange(len(x)):
        total, squares = f32(0), f32(0)
        for j in range(n):
            total += x[i, j]
        mean = total / f32(n)
        for j in range(n):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        factor = f32(1 / math.sqrt(squares / n + 1e-5))
        for j in range(n):
            out[i, j] = (x[i, j] - mean) * factor * scale[j] + shift[j]
    return out


@parallel
def gelu(x: Array) -> Array:
    """Through `exp`, since the C library's `tanh` is several times slower."""
    out = np.empty_like(x)
    for i in prange(len(x)):
        v = x[i]
        out[i] = v / (f32(1) + np.exp(f32(-2 * 0.7978845608) * (v + f32(0.044715) * v * v * v)))
    return out


@parallel
def option_price(spot: Array, strike: Array, years: Array, volatility: float) -> Array:
    out = np.empty_like(spot)
    for i in prange(len(spot)):
        deviation = volatility * math.sqrt(years[i])
        d = (math.log(spot[i] / strike[i]) + 0.02 * years[i]) / deviation + deviation / 2
        paid = strike[i] * math.exp(-0.02 * years[i]) / (1 + math.exp(-1.702 * (d - deviation)))
        out[i] = spot[i] / (1 + math.exp(-1.702 * d)) - paid
    return out


@parallel
def pairwise_distances(a: Array, b: Array) -> Array:
    out, columns = np.zeros((len(a), len(b)), a.dtype), np.ascontiguousarray(b.T)
    for i in prange(len(a)):
        for k in range(a.shape[1]):
            for j in range(len(b)):
                out[i, j] += (a[i, k] - columns[k, j]) * (a[i, k] - columns[k, j])
        for j in range(len(b)):
            out[i, j] = np.sqrt(out[i, j])
    return out


@parallel
def gravity(places: Array, masses: Array) -> Array:
    out, axes = np.empty_like(places), np.ascontiguousarray(places.T)
    for i in prange(len(places)):
        x, y, z = 0.0, 0.0, 0.0
        for j in range(len(places)):
            dx, dy, dz = axes[0, j] - axes[0, i], axes[1, j] - axes[1, i], axes[2, j] - axes[2, i]
            square = dx * dx + dy * dy + dz * dz + 0.01
            pull = masses[j] / (square * math.sqrt(square))
            x, y, z = x + dx * pull, y + dy * pull, z + dz * pull
        out[i, 0], out[i, 1], out[i, 2] = x, y, z
    return out


@parallel
def standardise_columns(table: Array) -> Array:
    n, d = table.shape
    sums, squares, out = np.zeros((_BLOCKS, d)), np.zeros((_BLOCKS, d)), np.empty_like(table)
    for block in prange(_BLOCKS):
        for i in range(block * n // _BLOCKS, (block + 1) * n // _BLOCKS):
            for j in range(d):
                sums[block, j] += table[i, j]
                squares[block, j] += table[i, j] * table[i, j]
    mean = sums.sum(0) / n
    factor = 1 / np.sqrt(squares.sum(0) / n - mean * mean)
    for i in prange(n):
        for j in range(d):
            out[i, j] = (table[i, j] - mean[j]) * factor[j]
    return out


@parallel
def shift_and_clip_images(images: Array, shift: Array) -> Array:
    out = np.empty(images.shape, images.dtype)
    count, channels, height, width = images.shape
    for n in prange(count):
        for c in range(channels):
            for i in range(height):
                for j in range(width):
                    value = (images[n, c, i, j] - shift[c]) * f32(0.5)
                    out[n, c, i, j] = min(max(value, f32(-1)), f32(1))
    return out


@serial
def tail_statistics(x: Array, limit: float) -> Any:
    kept, count = np.empty(len(x) + 1), 0
    for value in x:
        kept[count] = value
        count += value > limit
    total, squares = 0.0, 0.0
    for i in range(count):
        total, squares = total + kept[i], squares + kept[i] * kept[i]
    return count, total / count, math.sqrt(squares / count - (total / count) ** 2), kept[:count]


@parallel
def k_means(points: Array, first: Array, rounds: int) -> Array:
    centres, labels = first.copy(), np.empty(len(points), np.int64)
    for _ in range(rounds):
        for i in prange(len(points)):
            least = 1e300
            for k in range(len(centres)):
                square = 0.0
                for j in range(points.shape[1]):
                    square += (points[i, j] - centres[k, j]) ** 2
                if square < least:
                    least, labels[i] = square, k
        _move_centres(points, labels, centres)
    return centres


@serial
def _move_centres(points: Array, labels: Array, centres: Array) -> None:
    sums, counts = np.zeros_like(centres), np.zeros(len(centres))
    for i in range(len(points)):
        counts[labels[i]] += 1
        for j in range(points.shape[1]):
            sums[labels[i], j] += points[i, j]
    for k in range(len(centres)):
        if counts[k]:
            centres[k] = sums[k] / counts[k]


@parallel
def sparse_times_vector(starts: Array, columns: Array, values: Array, x: Array) -> Array:
    y = np.empty(len(starts) - 1)
    for row in prange(len(y)):
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            total += values[entry] * x[columns[entry]]
        y[row] = total
    return y


@serial
def matmul(a: Array, b: Array) -> Any:
    return a @ b


def attention(queries: Array, keys: Array, values: Array) -> Any:
    """The products are NumPy's, since Numba has none of stacks."""
    scores = (queries * f32(1 / 8)) @ keys.swapaxes(-1, -2)
    return softmax(scores.reshape(-1, scores.shape[-1])).reshape(scores.shape) @ values


@parallel
def chain(x: Array, y: Array) -> Array:
    out = np.empty_like(x)
    for i in prange(len(x)):
        length = np.sqrt(x[i] * x[i] + y[i] * y[i])
        out[i] = length * np.exp(f32(-0.5) * abs(x[i] - y[i])) + f32(1)
    return out


@serial
def drawdown(prices: Array) -> Any:
    peak, worst = prices[0], 0.0
    for price in prices:
        peak = max(peak, price)
        worst = max(worst, 1 - price / peak)
    return worst


@serial
def group_means(groups: Array, values: Array, count: int) -> Any:
    sums, counts = np.zeros(count), np.zeros(count)
    for i in range(len(groups)):
        sums[groups[i]] += values[i]
        counts[groups[i]] += 1
    return sums / np.maximum(counts, 1)


@parallel
def row_medians(table: Array) -> Array:
    out = np.empty(len(table), table.dtype)
    for i in prange(len(table)):
        out[i] = np.median(table[i])
    return out
