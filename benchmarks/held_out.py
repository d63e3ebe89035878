"""The programs that nothing was tuned on. Every engine runs the same source, with no rewrite."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable
from functools import cache, partial
from statistics import geometric_mean
from typing import Any

import numpy as np
import tables
from contest import OURS, Entrant, engines, race
from held_out_programs import PROGRAMS
from tables import figure, heading, milliseconds, row

import anyshape

_ENGINES = ("NumPy", "Numba", OURS)


@cache
def _compiled(engine: str, number: int) -> Callable[..., Any]:
    function = PROGRAMS[number].function
    if engine == "NumPy":
        return function
    jit: Any = anyshape.jit if engine == OURS else importlib.import_module("numba").njit
    compiled: Callable[..., Any] = jit(function)
    return compiled


def _entrant(engine: str, number: int, size: tuple[int, ...]) -> Entrant | None:
    """None if Numba refuses the program."""
    arguments = PROGRAMS[number].arguments(np.random.default_rng(0), *size)
    call = partial(_compiled(engine, number), *arguments)
    if engine == "Numba":
        numba = importlib.import_module("numba")
        warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
        try:
            call()
        except numba.TypingError:
            return None
    return Entrant(call)


def run() -> None:
    note = "Milliseconds, and anyshape's speed as a multiple of the others'."
    over = "Over NumPy", "Over Numba", "Over the better"
    heading("Programs that we did not tune on", note, "Program", "Size", *_ENGINES, *over)
    columns: list[list[float]] = [[], [], []]
    with engines(_ENGINES) as field:
        for number, program in enumerate(PROGRAMS):
            for size in program.sizes:
                found = race(field, _entrant, number, size)
                times = [found[name].seconds if name in found else None for name in _ENGINES]
                others = *times[:2], min(filter(None, times[:2]))
                ratios = [each and each / found[OURS].seconds for each in others]
                for column, ratio in zip(columns, ratios, strict=True):
                    column.extend([ratio] if ratio else [])
                title = program.function.__name__ * (size == program.sizes[0])
                row(title, tables.size(size), *map(milliseconds, times), *map(figure, ratios))
    row("**Geometric mean**", *[""] * 4, *(f"**{figure(geometric_mean(e))}**" for e in columns))
