"""Counts the ops of a trace, and refuses a program early if it is on its way past the limit."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from anyshape.frontend.findings import Findings
from anyshape.frontend.signals import Refusal, TooLarge

MAX_OPS = 500_000
# These take a second or two to trace. How long a recursion will go on cannot be told, so it gets no
# more. An unrolled loop is then judged by its rate so far.
SAMPLE_OPS = 30_000
_OPS_PER_CHECK = 500
_HEAVY = 400  # ops in two calls of a recursion, which is then inlined no further
_SHALLOW = 8  # nested calls of one function, as containers of layers or decorators make


@dataclass
class _Unrolling:
    iterations: int
    start: int  # the count of ops when it began
    done: int = 0
    spent: int = 0  # by the iterations that are done


class _Call(NamedTuple):
    start: int
    regions: int
    known: object
    forks: int


class Budget:
    def __init__(self) -> None:
        self.ops = 0
        self._loops: list[_Unrolling] = []
        self._open_calls: dict[Hashable, list[_Call]] = defaultdict(list)
        self._recursion: int | None = None  # the count of ops when a deep one began
        self.regions = 0  # run-time branches and loops so far

    def spend(self) -> None:
        self.ops += 1
        if self.ops % _OPS_PER_CHECK:
            return
        if self._recursion is not None and self.ops - self._recursion > SAMPLE_OPS:
            raise TooLarge(
                f"this recursion has not ended after {SAMPLE_OPS:,} operations",
                "each of its calls is inlined, so write it as a loop",
            )
        is_sampled = bool(self._loops) and self.ops - self._loops[0].start > SAMPLE_OPS
        if self.ops + (self._ops_to_come() if is_sampled else 0) > MAX_OPS:
            raise TooLarge(
                f"the program {'would have' if is_sampled else 'has'} more than {MAX_OPS:,} "
                "operations",
                "loop over an array or a range, which is not unrolled, instead of a list",
            )

    def _ops_to_come(self) -> int:
        to_come = 0
        for loop in reversed(self._loops):
            each = loop.spent // loop.done if loop.done else self.ops - loop.start + to_come
            to_come += each * max(loop.iterations - loop.done - 1, 0)
        return to_come

    def unroll(self, items: Iterable[Any], iterations: int, visit: Callable[[Any], None]) -> None:
        """Visits the items, of which there are at least `iterations`."""
        self._loops.append(loop := _Unrolling(iterations, self.ops))
        try:
            for item in items:
                visit(item)
                loop.done, loop.spent = loop.done + 1, self.ops - loop.start
        finally:
            self._loops.pop()

    @contextmanager
    def calling(
        self, function: Hashable, known: object, forks: int, findings: Findings
    ) -> Iterator[None]:
        """`known` is all that is known of the arguments when compiling. `forks` counts the run-time
        decisions on the way here."""
        calls, outer = self._open_calls[function], self._recursion
        calls.append(_Call(self.ops, self.regions, known, forks))
        try:
            if findings.may_guess and findings.may_roll and _seems_endless(calls[-3:]):
                findings.rolled.add(function)
                findings.restart_with(findings.recursive, function)
            if len(calls) > _SHALLOW:
                if findings.may_guess and calls[-1].regions > calls[-_SHALLOW].regions:
                    findings.restart_with(findings.recursive, function)
                self._recursion = calls[0].start if outer is None else outer
                _require_progress(calls[-_SHALLOW - 1 :])
            yield
        finally:
            self._recursion = outer
            calls.pop()


def _seems_endless(calls: list[_Call]) -> bool:
    """Whether the data decides on each of three long calls, which differ only in their numbers."""

    def form(known: object) -> object:
        return (
            list(map(form, known))
            if isinstance(known, (list, tuple))
            else type(known) in (int, float) or known
        )

    return (
        len(calls) == 3
        and calls[-1].start - calls[0].start > _HEAVY
        and calls[0].forks < calls[1].forks < calls[2].forks
        and form(calls[1].known) == form(calls[2].known)
    )


def _require_progress(calls: list[_Call]) -> None:
    pairs = itertools.pairwise(calls)
    if all(inner.known == outer.known and inner.regions > outer.regions for outer, inner in pairs):
        raise Refusal(
            "the depth of this recursion depends on run-time values",
            "write it as a loop, with a list as its stack if it needs one",
        )
