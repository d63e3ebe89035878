"""Splits a loop after the one iteration that stores to an element which all of them load.

In `d[i, j] = f(d[i, j], d[i, k])`, that is where `j` is `k`. Each part loads the element only once.
"""

from __future__ import annotations

from typing import NamedTuple

from anyshape.dialect.access import Op, Value, body
from anyshape.dialect.builder import Builder
from anyshape.dialect.usedef import replace
from anyshape.passes.analysis.accesses import Access
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.analysis.dependences import Dependences, Verdict
from anyshape.passes.analysis.indices import Index
from anyshape.passes.kernels.building import emit
from anyshape.passes.loops.transforms.registers import load_before


class Meeting(NamedTuple):
    load: Access
    iteration: Index
    verdict: Verdict  # that no other iteration stores to the element


def find_meeting(loop: Op, aliases: Aliases) -> Meeting | None:
    found, counter = Dependences(aliases, loop), body(loop).arguments[0]
    stores = [each for each in found.accesses if each.writes]
    if not stores or not (stored := stores[0].element).subscripts:
        return None
    step, start = stored.subscripts[-1].split(counter)
    if step.number != 1 or start.uses_any(found.inside) or stored.ref in found.inside:
        return None
    for load in found.accesses[: found.accesses.index(stores[0])]:
        ref, subscripts = load.element
        if ref == stored.ref and not any(each.uses_any(found.inside) for each in subscripts):
            iteration = subscripts[-1] - start
            if not found.between(stores, [load], []).is_legal:
                verdict = found.between(stores, [load], [(counter, "!=", iteration)])
                return Meeting(load, iteration, verdict) if verdict.is_legal else None
    return None


def split(loop: Op, meeting: Meeting) -> tuple[Op, Op]:
    """Gives a loop over the two parts, which stands before the original, and the copy in it."""
    host, (first, stop, step, *initial) = Builder.before(loop), loop.operands
    after = host.apply("maximum", emit(host, meeting.iteration + 1), first)
    middle, copies = host.apply("minimum", after, stop), []

    def part(number: Value, state: list[Value]) -> list[Value]:
        is_first, mapping = host.apply("equal", number, 0), dict[Value, Value]()
        ranges = ((first, middle), (middle, stop))
        bounds = [host.apply("select", is_first, *pair) for pair in ranges]
        loaded = load_before(host, meeting.load.element)
        copies.append(host.clone(loop, mapping))
        for port, value in enumerate([*bounds, step, *state]):
            copies[0].operands[port] = value
        replace(mapping[meeting.load.op.result].owner.operation, [loaded])
        return list(copies[0].results)

    return host.loop([host.size(0), host.size(2), step], initial, part), copies[0]
