"""What a build gives. It names no file or line, so equal programs can share one.

An `origin` is the number of an op of the program as it was given: see `dialect.canonical`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Place = Literal["entry", "loop", "body"]


class Failure(NamedTuple):
    """A place where the code can fail. The code names it by its position in the list."""

    error: str
    message: str
    origin: int


class Check(NamedTuple):
    text: str
    place: Place
    origin: int


class Kernel(NamedTuple):
    text: str
    origins: list[int]


class Region(NamedTuple):
    name: str
    uses: int
    origins: list[int]


class LoopNote(NamedTuple):
    """In its texts, `@` and an origin stand for a source line."""

    origin: int
    outcome: str
    reason: str  # why its iterations keep their order, if they do


@dataclass
class BuildResult:
    library: bytes = b""
    code_bytes: int = 0
    failures: list[Failure] = field(default_factory=list)
    guards: list[Check] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    stages: dict[str, str] = field(default_factory=dict)  # only if they were asked for
    loops: list[LoopNote] = field(default_factory=list)  # and these with them
    # What the scheduler did, which no cache keeps. The notes are by the origin of a loop.
    transformations: set[str] = field(default_factory=set, compare=False)
    notes: dict[int, list[str]] = field(default_factory=dict, compare=False)
