"""Checks in a parallel loop. Either it runs on past a failure and is done again in order, or an
inspector makes all the checks before anything is stored."""

from __future__ import annotations

from functools import partial, reduce

from anyshape.dialect.access import Op, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import F64
from anyshape.passes.analysis.accesses import ELEMENT_STORES, defined_in, enclosing
from anyshape.passes.analysis.indices import ranges_of
from anyshape.passes.analysis.uniformity import is_uniform
from anyshape.passes.graph.dead_code import remove_dead_code
from anyshape.passes.guards.order import CHECKS
from anyshape.passes.kernels.reductions import without_accumulators
from anyshape.passes.loops.transforms.if_convert import MAX_SPECULATED, speculate
from anyshape.passes.loops.transforms.recurrences import without_effects
from anyshape.passes.loops.transforms.version import Version

_MAX_POINTS = 1 << 32  # of a loop whose count the host knows


def may_repeat(loop: Op, version: Version) -> bool:
    """Whether it reads nothing that it writes."""
    found = version.dependences(loop)
    loads = [each for each in found.accesses if not each.writes]
    is_updating = any(each.op.name == "ash.accumulate" for each in found.accesses)
    return not is_updating and version.allows(found.between(found.accesses, loads, []))


def may_speculate(loop: Op, version: Version) -> bool:
    """Whether a failed run leaves nothing that the caller, or a second run, could see."""
    return not _writes_arguments(loop, version) and may_repeat(loop, version)


def place_checks(kernel: Op, version: Version, may_stay: bool) -> bool:
    """Leaves its checks in it if that is safe and they `may_stay`, or moves them to a kernel before
    it. False if they depend on what it stores."""
    _limit_counts(kernel)
    if may_stay and may_speculate(kernel, version):
        return True
    inspector = without_accumulators(Builder.before(kernel).clone(kernel, {}))
    remove_dead_code(without_effects(inspector, ELEMENT_STORES))
    found = version.dependences(inspector, kernel)
    own, inspected = found.accesses_of(kernel), found.accesses_of(inspector)
    is_apart = version.allows(found.between(own, inspected, []))
    # If a failure is sure to come again as an error, what was stored by then does not matter.
    unsure = ("scf.while", "ash.accumulate")
    is_sure = not any(op.name in unsure or "speculative" in op.attributes for op in walk(kernel))
    if may_stay and is_apart and is_sure and not _writes_arguments(kernel, version):
        inspector.erase()
    elif is_apart or _loads_first(kernel, version):
        without_effects(kernel, CHECKS)
    else:
        return False
    return True


def _limit_counts(kernel: Op) -> None:
    """A kernel runs to its end after a failure, where Python would have stopped at once."""
    host, inside, ops = Builder.before(kernel), defined_in(kernel), walk(kernel)
    counters = {counter for op in ops for counter, _, _ in ranges_of(op)}
    for loop in filter(ranges_of, ops):
        bounds = [bound for _, *pair in ranges_of(loop) for bound in pair]
        is_known = inside.isdisjoint(bounds)
        if is_known or not all(is_uniform(bound, inside, counters) for bound in bounds):
            builder = host if is_known else Builder.before(loop)
            counts = [builder.apply("subtract", stop, first) for _, first, stop in ranges_of(loop)]
            total = reduce(
                partial(builder.apply, "multiply"), (builder.cast(n, F64) for n in counts)
            )
            limit = builder.constant(_MAX_POINTS if is_known else MAX_SPECULATED, F64)
            speculate(builder, builder.apply("less", total, limit))


def _writes_arguments(loop: Op, version: Version) -> bool:
    written = (each.element.ref for each in version.dependences(loop).accesses if each.writes)
    return any(map(version.aliases.may_be_given, written))


def _loads_first(kernel: Op, version: Version) -> bool:
    """Whether no point loads what it has itself stored."""
    found, order = version.dependences(kernel), {op: k for k, op in enumerate(walk(kernel))}
    for load in (each for each in found.accesses if not each.writes):
        loops = {op for op in enclosing(load.op, [kernel])[:-1] if op.name != "scf.if"}
        earlier = [
            each
            for each in found.accesses
            if order[each.op] < order[load.op] or not loops.isdisjoint(enclosing(each.op, [kernel]))
        ]
        if not version.allows(found.between(earlier, [load], [])):
            return False
    return True
