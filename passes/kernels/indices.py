"""Where in a kernel a tensor is looked at: loops, and indices that are affine in their axes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from anyshape.dialect.access import Value
from anyshape.dialect.builder import is_number, known
from anyshape.dialect.views import View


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
        indices = []
        for size in sizes:
            if is_number(size, 1):
                indices.append(ZERO)
            else:
                self.axes.append(Axis(size, self))
                indices.append(index_of(self.axes[-1]))
        return indices

    @property
    def parent(self) -> Loop | None:
        return innermost(self.context)

    def chain(self) -> list[Loop]:
        parent = self.parent
        return [self] if parent is None else [*parent.chain(), self]


# A sum of terms. Each is a number times some run-time values, and times an axis unless None.
Term: TypeAlias = tuple[Axis | None, tuple[Value, ...], int]
Index: TypeAlias = tuple[Term, ...]
Point: TypeAlias = tuple[Index, ...]

ZERO: Index = ()


def index_of(axis: Axis) -> Index:
    return ((axis, (), 1),)


def axes_in(point: Point) -> frozenset[Axis]:
    return frozenset(axis for index in point for axis, _, _ in index if axis is not None)


def innermost(axes: Iterable[Axis]) -> Loop | None:
    """The loop in which a value that depends on these axes is computed, if any."""
    loops = {axis.loop for axis in axes}
    return (
        max(loops, key=lambda loop: len(loop.chain()))
        if len(loops) > 1
        else next(iter(loops), None)
    )


def is_repeated(point: Point) -> bool:
    """Whether the loops around this point come to it more than once."""
    axes = axes_in(point)
    loop = innermost(axes)
    return loop is not None and sum(len(outer.axes) for outer in loop.chain()) > len(axes)


def has_run_time_step(point: Point) -> bool:
    return any(axis is not None and factors for index in point for axis, factors, _ in index)


def through(view: View, point: Point) -> Point:
    """The point of the view's source that `point` of its result stands for."""
    sums: list[dict[tuple[Axis | None, tuple[Value, ...]], int]] = []
    for start in view.starts:
        sums.append(defaultdict(int))
        _add(sums[-1], ((None, (), 1),), start)
    for term in view.terms:
        _add(sums[term.source], point[term.result], term.step)
    return tuple(tuple((*key, k) for key, k in terms.items() if k) for terms in sums)


def _add(
    accumulator: dict[tuple[Axis | None, tuple[Value, ...]], int], index: Index, times: Value | int
) -> None:
    times = known(times)
    for axis, factors, number in index:
        if isinstance(times, int):
            accumulator[axis, factors] += number * times
        else:
            accumulator[axis, (*factors, times)] += number
