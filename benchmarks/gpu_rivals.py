"""The bundle's programs for CuPy, which runs the same source, and for `torch.compile`."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import FunctionType
from typing import Any


def for_cupy(function: Callable[..., Any]) -> Callable[..., Any]:
    names = function.__globals__ | {"np": importlib.import_module("cupy")}
    return FunctionType(function.__code__, names, argdefs=function.__defaults__)


def for_torch() -> dict[str, Callable[..., Any]]:
    """Written as a PyTorch user would: with its own operators, without masked writes or complex
    numbers, which it does not fuse, and with loops outside the compiled step."""
    torch = importlib.import_module("torch")
    functional = torch.nn.functional
    torch.backends.cuda.matmul.allow_tf32 = False  # the others multiply in full precision

    def compiled(function: Callable[..., Any]) -> Any:
        return torch.compile(function, dynamic=True)

    @compiled
    def escape_step(re: Any, im: Any, steps: Any, x: Any, y: Any) -> Any:
        bounded = re * re + im * im < 4
        next_re = torch.where(bounded, re * re - im * im + x, re)
        return next_re, torch.where(bounded, 2 * re * im + y[:, None], im), steps + bounded

    def mandelbrot(x: Any, y: Any, max_iter: int) -> Any:
        re, im = x.new_zeros(len(y), len(x)), x.new_zeros(len(y), len(x))
        steps = torch.zeros_like(re, dtype=torch.int32)
        for _ in range(max_iter):
            re, im, steps = escape_step(re, im, steps, x, y)
        return steps

    @compiled
    def heat_step(u: Any) -> None:
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += 0.2 * (around - 4 * u[1:-1, 1:-1])

    def heat(grid: Any, steps: int) -> Any:
        u = grid.clone()
        for _ in range(steps):
            heat_step(u)
        return u

    whole: dict[str, Callable[..., Any]] = {
        "chain": lambda x, y: (x * x + y * y).sqrt() * (-0.5 * (x - y).abs()).exp() + 1,
        "gelu": lambda x: functional.gelu(x, approximate="tanh"),
        "softmax": lambda x: x.softmax(1),
        "layer_norm": lambda x, scale, shift: functional.layer_norm(x, scale.shape, scale, shift),
        "column_means": lambda table: table.mean(0),
        "distances": lambda a, b: (a[:, None] - b).square().sum(2).sqrt(),
        "above": lambda x, limit: x[x > limit],
        "look_up": lambda table, rows: table[rows],
        "matmul_f32": lambda a, b: a @ b,
        "matmul_f16": lambda a, b: a @ b,
        "attention": lambda q, k, v: (q @ k.transpose(1, 2) / 8).softmax(2) @ v,
    }
    loops: dict[str, Callable[..., Any]] = {"mandelbrot": mandelbrot, "heat": heat}
    return loops | {name: compiled(function) for name, function in whole.items()}
