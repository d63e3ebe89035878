"""The programs, beside NumPy, Numba, JAX, PyTorch and `torch.compile`."""

from __future__ import annotations

import importlib
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import machine
import numpy as np
import tables
from contest import OURS, Engine, Entrant, Outcome, engines, race
from programs import BENCHMARKS, SUITE, Benchmark, noise
from tables import figure, heading, milliseconds, row

import anyshape

PEERS = ("Numba", "JAX", "PyTorch", "torch.compile")

_BY_NAME = {each.name: each for each in BENCHMARKS}


@cache
def _compiled(name: str) -> anyshape.Executable:
    return anyshape.compile(_BY_NAME[name].function, *_BY_NAME[name].specs)


def _build(name: str) -> tuple[float, int]:
    """The seconds of a cold compile, and the bytes of its code."""
    start = time.perf_counter()
    _compiled(name)
    seconds = time.perf_counter() - start
    return seconds, anyshape.explain(_BY_NAME[name].function, *_BY_NAME[name].specs).code_bytes


def program_of(engine: str, name: str) -> tuple[Callable[..., Any] | None, Callable[[Any], Any]]:
    """An engine's form of a program, and what makes an argument its own."""
    if engine in ("NumPy", OURS):
        return _compiled(name) if engine == OURS else _BY_NAME[name].function, lambda given: given
    peer = importlib.import_module(
        {"Numba": "peer_numba", "JAX": "peer_jax"}.get(engine, "peer_torch")
    )
    table = {"PyTorch": "EAGER", "torch.compile": "COMPILED"}.get(engine, "__dict__")
    return getattr(peer, table).get(name), peer.place


def _entrant(engine: str, name: str, size: tuple[int, ...]) -> Entrant | None:
    function, place = program_of(engine, name)
    if function is None:
        return None
    arguments = list(map(place, _BY_NAME[name].make_arguments(*size)))
    return Entrant(partial(function, *arguments), written=arguments[0])


def _warm_up(engine: str) -> None:
    """Pays for what only the first compile of a process does, so that no program is charged."""
    x = noise(5, 3)
    if engine == OURS:
        anyshape.compile(lambda values: values + 1, x)
    elif engine == "Numba":
        importlib.import_module("peer_numba").parallel(lambda values: values + 1)(x)
    else:
        function, place = program_of(engine, "gelu")
        assert function is not None
        function(place(x))


class _Result(NamedTuple):
    benchmark: Benchmark
    compile_seconds: float
    code_bytes: int
    races: list[dict[str, Outcome]]  # for each size

    def speed(self, engine: str, over: str = "NumPy") -> float | None:
        if engine not in self.races[0]:
            return None
        return geometric_mean(each[over].seconds / each[engine].seconds for each in self.races)

    def best_peer(self) -> float | None:
        return max(filter(None, map(self.speed, PEERS)), default=None)

    def compiling(self, engine: str) -> float | None:
        """For all sizes. A peer compiles in its first call."""
        if engine == OURS or engine not in self.races[0]:
            return self.compile_seconds if engine == OURS else None
        return sum(max(e[engine].first_seconds - e[engine].seconds, 0) for e in self.races)


def _share_of_peak(benchmark: Benchmark, size: tuple[int, ...], ours: Outcome) -> str:
    if benchmark.multiply_adds:
        rate = benchmark.multiply_adds(*size) / ours.seconds
        return f"{rate / machine.multiply_add_rate():.0%} of FMA"
    if not benchmark.is_memory_bound:
        return "-"
    touched = sum(np.asarray(e).nbytes for e in (*benchmark.make_arguments(*size), *ours.result))
    return f"{touched / ours.seconds / machine.bandwidth():.0%} of copy"


def _measure(benchmark: Benchmark, field: dict[str, Engine]) -> _Result:
    result = _Result(benchmark, *field[OURS].call(_build, benchmark.name), [])
    for size in benchmark.sizes:
        found = race(field, _entrant, benchmark.name, size, may_differ=benchmark.may_differ)
        times = (milliseconds(found[e].seconds if e in found else None) for e in field)
        title = "" if result.races else benchmark.name
        row(title, tables.size(size), *times, _share_of_peak(benchmark, size, found[OURS]))
        for outcome in found.values():
            outcome.result.clear()
        result.races.append(found)
    return result


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value]
    return geometric_mean(known) if known else None


def _speed_row(title: str, speeds: Sequence[float | None], best_peer: float | None) -> None:
    cells = [f"**{figure(e)}**" if e == max(filter(None, speeds)) else figure(e) for e in speeds]
    row(title, *cells, figure(best_peer and speeds[0] and speeds[0] / best_peer))


def _show_speeds(results: list[_Result], names: list[str], chart: Path) -> None:
    note = "Geometric means over sizes. The programs below the mean of all are not part of it."
    heading("Speed as a multiple of NumPy's", note, "Program", *names, "Over the best peer")
    counted = [each for each in results if each.benchmark in SUITE]
    for each in results:
        _speed_row(each.benchmark.name, list(map(each.speed, names)), each.best_peer())
        if counted and each is counted[-1]:
            means = [_mean(other.speed(name) for other in counted) for name in names]
            _speed_row("**Geometric mean**", means, _mean(e.best_peer() for e in counted))
    speeds = {e.benchmark.name: {n: s for n in names if (s := e.speed(n))} for e in results}
    tables.draw(speeds, OURS, chart)
    print(f"\n![Each engine's speed on each program]({chart.name})")


def _show_costs(results: list[_Result], names: list[str]) -> None:
    compilers = [name for name in names if name not in ("NumPy", "PyTorch")]
    note = "Seconds for both sizes, from a cold cache, and the size of anyshape's machine code."
    heading("Compile time", note, "Program", *compilers, "Code, kB")
    for each in results:
        times = (figure(each.compiling(name)) for name in compilers)
        row(each.benchmark.name, *times, figure(each.code_bytes / 1e3))
    note = (
        "MB for a call at the first size, with its result. A peer's is the growth of its process, "
        "which misses any memory that it kept from the call before."
    )
    heading("Peak memory", note, "Program", *names)
    for each in results:
        first = each.races[0]
        peaks = (f"{first[e].peak_bytes / 1e6:.1f}" if e in first else "-" for e in names)
        row(each.benchmark.name, *peaks)


def run(chosen: Sequence[Benchmark], peers: Sequence[str], chart: Path) -> None:
    names = ["NumPy", OURS, *peers]
    note = (
        f"Milliseconds. The last column is anyshape's share of {machine.bandwidth() / 1e9:.0f} GB/s"
        f" for a copy, or of {2 * machine.multiply_add_rate() / 1e9:.0f} GFLOP/s in `f32`. "
        "What fits in a cache can exceed the first."
    )
    with engines(names) as field:
        for name, engine in field.items():
            engine.call(_warm_up, name)
        heading("Run time", note, "Program", "Size", *names, "Of the peak")
        results = [_measure(each, field) for each in chosen]
    _show_speeds(results, names[1:], chart)
    _show_costs(results, names)
