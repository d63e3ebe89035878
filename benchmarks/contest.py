"""Races engines against each other, each in a process of its own.

Idle threads of BLAS, OpenMP and ONNX Runtime spin, and would slow whoever runs next. So a process
is stopped between its turns. Turns alternate, so that a busy moment of the machine favours none.
"""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

import anyshape

T = TypeVar("T")

OURS = "anyshape"
ROUNDS = 4
TURN_SECONDS = 0.06
_SLOW_SECONDS = 0.4  # after two turns, a call this long has been timed well enough


class Entrant(NamedTuple):
    """A call with its arguments in place."""

    run: Callable[[], Any]
    written: Any = None  # the result, if the call returns None


@dataclass
class Outcome:
    first_seconds: float  # with any compile
    peak_bytes: int
    result: list[np.ndarray[Any, Any]] = field(repr=False)
    seconds: float = float("inf")


class Engine:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,))
        self._process.start()
        theirs.close()

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a module's function in that process."""
        assert self._process.pid is not None
        os.kill(self._process.pid, signal.SIGCONT)
        self._pipe.send((function, arguments))
        result: T
        result, failure = self._pipe.recv()
        os.kill(self._process.pid, signal.SIGSTOP)
        if failure:
            raise RuntimeError(f"{function.__name__}{arguments} failed:\n{failure}")
        return result

    def close(self) -> None:
        assert self._process.pid is not None
        self._pipe.close()
        if self._process.is_alive():
            os.kill(self._process.pid, signal.SIGCONT)
        self._process.join(20)
        self._process.kill()


def _serve(pipe: Connection) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # standard output is for the tables
    with closing(pipe):
        while True:
            try:
                function, arguments = pipe.recv()
            except EOFError:
                return
            try:
                pipe.send((function(*arguments), ""))
            except Exception:
                pipe.send((None, traceback.format_exc()))


@contextmanager
def engines(names: Sequence[str]) -> Iterator[dict[str, Engine]]:
    with ExitStack() as stack:
        yield {name: stack.enter_context(closing(Engine())) for name in names}


def memory_bytes(kind: str) -> int:
    """`VmRSS` is what this process has now, and `VmHWM` the most that it has had."""
    return int(re.findall(rf"{kind}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def _peak_bytes(engine: str, run: Callable[[], Any]) -> int:
    """What one call needs beyond its arguments."""
    if engine == OURS:  # it keeps freed pages for the next call, so its own count is the true one
        before = anyshape.allocation_stats(reset=True)["live_bytes"]
        run()
        return anyshape.allocation_stats()["peak_bytes"] - before
    time.sleep(0.02)  # JAX frees the last result on another thread
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = memory_bytes("VmRSS")
    kept = run()  # noqa: F841
    return max(memory_bytes("VmHWM") - before, 0)


_entered: dict[str, Entrant] = {}


def _enter(make: Callable[..., Entrant | None], engine: str, *details: Any) -> Outcome | None:
    _entered.clear()
    if (entrant := make(engine, *details)) is None:
        return None
    start = time.perf_counter()
    result = entrant.run()
    first = time.perf_counter() - start
    result = entrant.written if result is None else result
    parts = [np.asarray(e).copy() for e in (result if isinstance(result, tuple) else [result])]
    _entered["current"] = entrant
    del result
    return Outcome(first, _peak_bytes(engine, entrant.run), parts)


def best_time(run: Callable[[], Any]) -> float:
    """Of one turn. The first call wakes the threads, so a short one gets a second."""
    times, deadline = list[float](), time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < deadline or (len(times) < 2 and sum(times) < 0.2):
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def best_times(runs: Sequence[Callable[[], Any]]) -> list[float]:
    """For compiled programs in this process, which share one pool of threads. Their times are
    close, so it takes more rounds to tell them apart."""
    rounds = [list(map(best_time, runs)) for _ in range(3 * ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def _take_turn() -> float:
    return best_time(_entered["current"].run)


def error_of(found: Outcome, expected: Outcome, may_differ: float = 0.0) -> float:
    """The largest error relative to the scale of its output, but for the worst `may_differ`."""
    if [each.shape for each in found.result] != [each.shape for each in expected.result]:
        return float("inf")
    errors = [
        np.quantile(np.abs(ours - theirs), 1 - may_differ) / (np.abs(theirs).max() or 1)
        for ours, theirs in zip(found.result, expected.result, strict=True)
    ]
    return float(np.max(errors))


def race(
    field: Mapping[str, Engine],
    make: Callable[..., Entrant | None],
    *details: Any,
    may_differ: float = 0.0,
    tolerance: float = 1e-4,
) -> dict[str, Outcome]:
    """Times `make(engine, *details)` in each engine that has it, and agrees with the first."""
    entered = {name: each.call(_enter, make, name, *details) for name, each in field.items()}
    outcomes = {name: outcome for name, outcome in entered.items() if outcome is not None}
    reference, *others = outcomes
    for name in others:
        if not (error := error_of(outcomes[name], outcomes[reference], may_differ)) <= tolerance:
            raise SystemExit(f"{name} differs from {reference} by {error:.1e} on {details}")
    for number in range(ROUNDS):
        for name, outcome in outcomes.items():
            if number < 2 or outcome.seconds < _SLOW_SECONDS:
                outcome.seconds = min(outcome.seconds, field[name].call(_take_turn))
    return outcomes
