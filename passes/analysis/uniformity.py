"""Which values are the same for all iterations of a loop, as the lanes of a vector need."""

from __future__ import annotations

from collections.abc import Container

from anyshape.dialect.access import Op, Value, walk
from anyshape.dialect.usedef import producer
from anyshape.passes.analysis.accesses import defined_in
from anyshape.passes.analysis.indices import ranges_of
from anyshape.passes.structure import is_speculable


def is_uniform(value: Value | int, inside: Container[Value], uniform: Container[Value]) -> bool:
    """Whether it is plain arithmetic on the `uniform` values, and those that are not `inside`."""
    pending, seen = [] if isinstance(value, int) else [value], set()
    while pending:
        value = pending.pop()
        if value in inside and value not in uniform and value not in seen:
            op = producer(value)
            if op is None or not is_speculable(op):
                return False
            seen.add(value)
            pending += op.operands
    return True


def has_uniform_loops(loop: Op) -> bool:
    """Whether all its iterations give each loop inside it the same bounds."""
    ranges = [each for op in walk(loop)[1:] for each in ranges_of(op)]
    if not ranges:
        return True
    inside = defined_in(loop)
    counters = {counter for counter, _, _ in ranges}
    return all(is_uniform(bound, inside, counters) for _, *bounds in ranges for bound in bounds)
