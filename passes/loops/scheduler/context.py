"""What each of the scheduler's choices is given, and where it records what it did."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from mlir import ir

from anyshape.dialect.access import Op
from anyshape.dialect.canonical import origin_of
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.build_result import BuildResult
from anyshape.passes.loops.machine import Machine


def place_of(op: Op) -> str:
    """Stands for the op's source line, in a note."""
    return f"@{origin_of(op.location)}"


@dataclass
class Context:
    function: Op
    machine: Machine
    built: BuildResult

    @cached_property
    def aliases(self) -> Aliases:
        return Aliases(self.function)

    def note(self, loop: Op | ir.Location, text: str) -> None:
        """Says what became of a loop, for `explain`."""
        location = loop if isinstance(loop, ir.Location) else loop.location
        self.built.notes.setdefault(origin_of(location), []).append(text)

    def applied(self, *transformations: str) -> bool:
        self.built.transformations.update(transformations)
        return True

    def adopt(self, draft: Context) -> bool:
        """Takes over what was recorded for a version, once that is certain to stay."""
        for origin, texts in draft.built.notes.items():
            self.built.notes.setdefault(origin, []).extend(texts)
        return self.applied(*draft.built.transformations)
