"""Which element of an array a trip of a scalar loop touches."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from mlir import ir

from anyshape.dialect.access import Op, Value, blocks_of, constant_of, made_by, ops_of, producer
from anyshape.dialect.views import View

# A sum of values, each times a number. None stands for 1.
Sum = frozenset[tuple[Value | None, int]]


class Element(NamedTuple):
    ref: Value
    indices: tuple[Sum, ...]


def element_of(access: Op, inside: set[Op]) -> Element:
    """`inside` has the ops of the loop."""
    view = made_by(access.operands[0], "ash.view")
    if view is None or view not in inside:
        return Element(access.operands[0], ())
    starts = [start for start in View.of(view).starts if not isinstance(start, int)]
    return Element(view.operands[0], tuple(_sum_of(start, inside) for start in starts))


def always_touched(block: ir.Block, names: tuple[str, ...], inside: set[Op]) -> set[Element]:
    """By accesses with these names, whichever way the branches go."""
    found = set()
    for op in ops_of(block):
        if op.name in names:
            found.add(element_of(op, inside))
        elif op.name == "scf.if" and len(arms := blocks_of(op)) == 2:
            found |= set.intersection(*(always_touched(arm, names, inside) for arm in arms))
    return found


def _sum_of(value: Value, inside: set[Op]) -> Sum:
    terms: Counter[Value | None] = Counter()
    pending = [(value, 1)]
    while pending:
        value, times = pending.pop()
        op, number = producer(value), constant_of(value)
        if isinstance(number, int):
            terms[None] += number * times
        elif op is None or op not in inside:
            terms[value] += times
        elif op.name in ("ash.add", "ash.subtract"):
            sign = 1 if op.name == "ash.add" else -1
            pending += [(op.operands[0], times), (op.operands[1], sign * times)]
        elif op.name == "ash.multiply" and constant_of(op.operands[1]) == -1:
            pending.append((op.operands[0], -times))
        else:
            terms[value] += times
    return frozenset(term for term in terms.items() if term[1])
