"""The programs for PyTorch: with its own operators, and with loops outside the compiled step."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

warnings.filterwarnings("ignore", "Sparse")
torch.set_grad_enabled(False)

Program = Callable[..., Any]


def place(argument: Any) -> Any:
    return torch.from_numpy(argument) if isinstance(argument, np.ndarray) else argument


def _edit_distance(a: Any, b: Any) -> Any:
    """A row at a time: its insertions are a running minimum."""
    row = places = torch.arange(len(b) + 1)
    for differs in a[:, None] != b:
        best = torch.minimum(row[:-1] + differs, row[1:] + 1)
        row = (torch.cat([row[:1] + 1, best]) - places).cummin(0).values + places
    return row[-1]


def _escape(re: Any, im: Any, steps: Any, x: Any, y: Any, limit: float) -> Any:
    bounded = re * re + im * im < limit
    new = torch.where(bounded, re * re - im * im + x, re), torch.where(bounded, 2 * re * im + y, im)
    return *new, steps + bounded


def _diffuse(old: Any, new: Any, own: float, near: float) -> None:
    around = old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:]
    new[1:-1, 1:-1] = near * around + own * old[1:-1, 1:-1] if own else near * around


def _option_price(spot: Any, strike: Any, years: Any, volatility: float) -> Any:
    deviation = volatility * years.sqrt()
    d = ((spot / strike).log() + 0.02 * years) / deviation + deviation / 2
    present = strike * (-0.02 * years).exp()
    return spot * (1.702 * d).sigmoid() - present * (1.702 * (d - deviation)).sigmoid()


def _gravity(places: Any, masses: Any) -> Any:
    gaps = [axis - axis[:, None] for axis in places.T.contiguous()]
    pull = masses * (gaps[0] ** 2 + gaps[1] ** 2 + gaps[2] ** 2 + 0.01).rsqrt() ** 3
    return torch.stack([(gap * pull).sum(1) for gap in gaps], 1)


def _standardise_columns(table: Any) -> Any:
    gaps = table - table.mean(0)
    return gaps * gaps.square().mean(0).rsqrt()


def _tail_statistics(x: Any, limit: float) -> Any:
    tail = x[x > limit]
    return tail.numel(), tail.mean(), tail.std(correction=0), tail


def _move_centres(points: Any, centres: Any) -> Any:
    labels = torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2).argmin(1)
    members = (labels == torch.arange(len(centres))[:, None]).to(points.dtype)
    counts = members.sum(1, keepdim=True)
    return torch.where(counts > 0, members @ points / counts, centres)


def _sparse_times_vector(starts: Any, columns: Any, values: Any, x: Any) -> Any:
    shape = len(starts) - 1, len(x)
    return torch.sparse_csr_tensor(starts, columns, values, shape, check_invariants=False) @ x


def _group_means(groups: Any, values: Any, count: int) -> Any:
    return groups.bincount(values, count) / groups.bincount(minlength=count).clamp(min=1)


def _programs(prepare: Callable[[Program], Program]) -> dict[str, Program]:
    escape, diffuse, move_centres = prepare(_escape), prepare(_diffuse), prepare(_move_centres)

    def mandelbrot(width: int, height: int, max_iter: int, radius: float) -> Any:
        x, y = torch.linspace(-2.25, 0.75, width), torch.linspace(-1.25, 1.25, height)[:, None]
        state = [torch.zeros(height, width, dtype=e) for e in (x.dtype, x.dtype, torch.int32)]
        for _ in range(max_iter):
            state = escape(*state, x, y, radius * radius)
        return torch.where(state[2] == max_iter, 0, state[2]).long()

    def diffused(u: Any, steps: int, own: float, near: float) -> Any:
        old, new = u, u.clone()
        for _ in range(steps):
            diffuse(old, new, own, near)
            old, new = new, old
        return old

    def k_means(points: Any, centres: Any, rounds: int) -> Any:
        for _ in range(rounds):
            centres = move_centres(points, centres)
        return centres

    loops: dict[str, Program] = {
        "mandelbrot": mandelbrot,
        "relax_in_place": lambda u, steps: u.copy_(diffused(u, steps, 0, 0.25)),
        "heat": lambda grid, steps: diffused(grid.clone(), steps, 0.2, 0.2),
        "k_means": k_means,
    }
    whole: dict[str, Program] = {
        "softmax": lambda x: x.softmax(-1),
        "layer_norm": lambda x, scale, shift: functional.layer_norm(x, scale.shape, scale, shift),
        "gelu": lambda x: functional.gelu(x, approximate="tanh"),
        "option_price": _option_price,
        "pairwise_distances": lambda a, b: (a[:, None] - b).square().sum(-1).sqrt(),
        "gravity": _gravity,
        "standardise_columns": _standardise_columns,
        "shift_and_clip_images": lambda x, shift: (
            (x - shift[:, None, None]).mul_(0.5).clamp_(-1, 1)
        ),
        "tail_statistics": _tail_statistics,
        "matmul": lambda a, b: a @ b,
        "attention": lambda q, k, v: functional.scaled_dot_product_attention(q, k, v),
        "chain": lambda x, y: (x * x + y * y).sqrt() * (-0.5 * (x - y).abs()).exp() + 1,
    }
    return loops | {name: prepare(function) for name, function in whole.items()}


# Those that only the eager form has are one library call, or a loop of thousands of small steps.
COMPILED = _programs(lambda function: torch.compile(function, dynamic=False))
EAGER = _programs(lambda function: function) | {
    "edit_distance": _edit_distance,
    "pairwise_distances": torch.cdist,
    "sparse_times_vector": _sparse_times_vector,
    "drawdown": lambda prices: (1 - prices / prices.cummax(0).values).max(),
    "group_means": _group_means,
    "row_medians": lambda table: table.median(1).values,
}
