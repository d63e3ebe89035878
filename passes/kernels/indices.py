"""Where in a kernel a tensor is looked at: loops, and indices that are affine in their axes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from anyshape.dialect.access import Value
from anyshape.dialect.builder import is_number
from anyshape.passes.analysis.indices import Index


@dataclass(eq=False)
class Axis:
    size: Value
    loop: Loop


@dataclass(eq=False)
class Loop:
    """Axes that are walked together, inside the loops of the axes in `context`."""

    axes: list[Axis] = field(default_factory=list)
    context: frozenset[Axis] = frozenset()

    def cover(self, sizes: Sequence[Value]) -> list[Index]:
        """Adds an axis for each size, and gives their indices. A size of 1 needs no axis."""
        axes = [None if is_number(size, 1) else Axis(size, self) for size in sizes]
        self.axes += filter(None, axes)
        return [Index.of(axis or 0) for axis in axes]

    @property
    def parent(self) -> Loop | None:
        return innermost(self.context)

    def chain(self) -> list[Loop]:
        parent = self.parent
        return [self] if parent is None else [*parent.chain(), self]


Point: TypeAlias = tuple[Index, ...]  # whose atoms are axes and run-time values


def axes_in(point: Point) -> frozenset[Axis]:
    return frozenset(atom for index in point for atom in index.atoms if isinstance(atom, Axis))


def innermost(axes: Iterable[Axis]) -> Loop | None:
    """The loop in which a value that depends on these axes is computed, if any."""
    loops = {axis.loop for axis in axes}
    if len(loops) < 2:
        return next(iter(loops), None)
    return max(loops, key=lambda loop: len(loop.chain()))


def is_repeated(point: Point) -> bool:
    """Whether the loops around this point come to it more than once."""
    axes = axes_in(point)
    loop = innermost(axes)
    return loop is not None and sum(len(outer.axes) for outer in loop.chain()) > len(axes)


def has_run_time_step(point: Point) -> bool:
    products = (monomial for index in point for monomial in index.terms if len(monomial) > 1)
    return any(isinstance(atom, Axis) for monomial in products for atom in monomial)
