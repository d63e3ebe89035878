"""Which element of an array an iteration of a scalar loop touches."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from mlir import ir

from anyshape.dialect.access import Op, Value, blocks_of, constant_of, made_by, ops_of, producer
from anyshape.dialect.builder import known
from anyshape.dialect.views import View
from anyshape.passes.analysis.accesses import indices_of

# A sum of values, each times a number. None stands for 1.
Sum = frozenset[tuple[Value | None, int]]


class Element(NamedTuple):
    ref: Value
    indices: tuple[Sum, ...]


def element_of(access: Op, inside: set[Op]) -> Element:
    """Looks through the views that the loop makes with constant steps. `inside` has its ops."""
    ref = access.operands[0]
    indices: list[list[tuple[Value, int]]] = [[(index, 1)] for index in indices_of(access)]
    while (op := made_by(ref, "ash.view")) is not None and op in inside:
        view = View.of(op)
        steps = [step for term in view.terms if isinstance(step := known(term.step), int)]
        if len(steps) < len(view.terms):
            break
        outer = [[(start, 1)] for start in view.starts]
        for term, step in zip(view.terms, steps, strict=True):
            outer[term.source] += [(value, times * step) for value, times in indices[term.result]]
        ref, indices = op.operands[0], outer
    return Element(ref, tuple(_sum_of(index, inside) for index in indices))


def always_touched(block: ir.Block, names: tuple[str, ...], inside: set[Op]) -> set[Element]:
    """By accesses with these names, whichever way the branches go."""
    found = set()
    for op in ops_of(block):
        if op.name in names:
            found.add(element_of(op, inside))
        elif op.name == "scf.if" and len(arms := blocks_of(op)) == 2:
            found |= set.intersection(*(always_touched(arm, names, inside) for arm in arms))
    return found


def _sum_of(parts: list[tuple[Value, int]], inside: set[Op]) -> Sum:
    terms: Counter[Value | None] = Counter()
    pending = list(parts)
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
