"""A program apart from where it was written: the text that is hashed, sent and built."""

from __future__ import annotations

from typing import NamedTuple

from mlir import ir

from anyshape.dialect.access import Source, source_of, walk
from anyshape.dialect.ops import Level
from anyshape.dialect.verify import parse

_NUMBERED = "op"


class Canonical(NamedTuple):
    text: str
    sources: list[Source | None]  # of each op, in the order of the text


def canonical(module: ir.Module) -> Canonical:
    sources = [source_of(op.location) for op in walk(module.operation)]
    return Canonical(str(module.operation.get_asm(assume_verified=True)), sources)


def parse_numbered(text: str) -> ir.Module:
    """Parses canonical text. The location of each op is then its number, its "origin"."""
    module = parse(text, Level.TRACED)
    for number, op in enumerate(walk(module.operation)):
        op.location = location_of(number)
    return module


def location_of(origin: int) -> ir.Location:
    return ir.Location.file(_NUMBERED, origin, 0)


def origin_of(location: ir.Location) -> int:
    source = source_of(location)
    return source.line if source else 0
