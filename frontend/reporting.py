"""Turns refusals into the error that the user reads."""

from __future__ import annotations

import linecache
from collections.abc import Sequence
from typing import Any, TypeVar

from anyshape.dialect.access import Source
from anyshape.frontend.signals import Refusal
from anyshape.runtime.errors import Problem, UnsupportedError

E = TypeVar("E", bound=UnsupportedError)

_MOST_CALLS = 6  # of the chain that leads to a blocker


class Refused(UnsupportedError):
    """`statement` is the one to leave out, if the trace may go on to look for other blockers."""

    statement: Any = None
    settings: tuple[frozenset[int], set[Any]] = frozenset(), set()  # see `Inputs.settings`
    is_optional = False  # a flag turns it off, so that is tried before any retreat


class ConstantNeeded(Refused):
    """A value has to be a constant. It depends on these `leaves` of the parameters, and
    `may_be_fixed` says whether some are numbers."""

    leaves: frozenset[int] = frozenset()
    may_be_fixed = False


class AlwaysRaises(Refused):
    """With arguments of the plain types that the specs stand for, every call would raise."""


def problem_of(refusal: Refusal, source: Source) -> Problem:
    """`source` is the user's line. Other calls that were open then are listed under it."""
    places = list(dict.fromkeys(place for _, place in refusal.calls))
    own = places.index(source) if source in places else -1
    text = linecache.getline(*source).strip()
    lines = [f"{source.file}:{source.line}: {refusal.cause}", *[f"    {text}"] * bool(text)]
    lines += [f"  inside {file}:{line}" for file, line in places[: max(own, 0)][:1]]
    for file, line in places[own + 1 :][-_MOST_CALLS:]:
        lines.append(f"  called from {file}:{line}: {linecache.getline(file, line).strip()}")
    return Problem(*source, "\n".join([*lines, f"  {refusal.advice}"]))


def with_problems(error: E, problems: Sequence[Problem]) -> E:
    """The same blocker may be met on several paths, and is listed once."""
    distinct: dict[str, Problem] = {}
    for each in problems:
        distinct.setdefault(each.message.partition("\n")[0], each)
    error.problems = list(distinct.values())
    error.args = ("\n\n".join(each.message for each in error.problems),)
    return error
