"""For the loops that have no kernel: threads, wavefronts and registers."""

from __future__ import annotations

from anyshape.dialect.access import Op, Value, body, ops_of, walk
from anyshape.dialect.builder import Builder, is_number, to_attribute
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import constant_of
from anyshape.passes.analysis.aliases import CALLS, reaches
from anyshape.passes.analysis.dependences import Dependences
from anyshape.passes.graph.variables import promote_variables
from anyshape.passes.guards.order import has_checks
from anyshape.passes.kernels.anatomy import TIMED, host_loops
from anyshape.passes.loops import costs
from anyshape.passes.loops.scheduler.candidates import is_plain_nest
from anyshape.passes.loops.scheduler.context import Context, place_of
from anyshape.passes.loops.transforms import registers
from anyshape.passes.loops.transforms.if_convert import branches_to_selects
from anyshape.passes.loops.transforms.interchange import (
    make_perfect,
    reversal,
    skew,
    sole_inner_loop,
)
from anyshape.passes.loops.transforms.parallelize import iteration_count
from anyshape.passes.loops.transforms.unroll import unroll_and_jam
from anyshape.passes.loops.transforms.version import Version, emit_tests
from anyshape.passes.structure import LOOPS, hoist_invariants

_LEAST_ITERATIONS = 8  # With fewer, the threads share the work within each.
_LEAST_SHARED_WORK = 40_000  # instructions
_LIGHT_RECURRENCE = 40  # instructions. A core overlaps the work of a heavier one by itself.


def share_loops(context: Context) -> bool:
    """`share-loops`: marks the outermost loops that carry no dependence, for the threads."""
    pending, marked = [(loop, False) for loop in host_loops(context.function)], False
    while pending:
        loop, is_nested = pending.pop()
        if _share(loop, is_nested, context):
            marked = True
        else:
            pending += [(op, True) for op in host_loops(loop)]
    return marked


def _share(loop: Op, is_nested: bool, context: Context) -> bool:
    if loop.name != "scf.for" or len(loop.results) or not is_number(loop.operands[2], 1):
        return False
    if ops_of(body(loop))[0].name == "ash.share":
        return True
    first, stop = map(constant_of, list(loop.operands)[:2])
    if isinstance(first, int) and isinstance(stop, int) and stop - first < _LEAST_ITERATIONS:
        return False
    names = {op.name for op in walk(loop)[1:]}
    is_plain = names.isdisjoint((*LOOPS, *TIMED, *CALLS, "ash.copy"))
    if "ash.output" in names or (is_plain and is_nested):
        return False
    if not names.isdisjoint(CALLS) and any(reaches(op, "state") for op in walk(loop)):
        return False
    if "fallback" in loop.attributes and "scf.while" not in names:  # it is short, or soon fails
        return False
    hoist_invariants(loop)
    found = Dependences(context.aliases, loop)
    written = [each.element.ref for each in found.accesses if each.writes]
    # Iterations after one that fails must leave no trace.
    if not written or (has_checks(loop) and any(map(context.aliases.may_be_given, written))):
        return False
    verdict = found.carried(body(loop).arguments[0])
    if verdict.is_legal:
        least = _LEAST_SHARED_WORK // (1 + costs.work_of(loop)) if is_plain else 0
        allowed = emit_tests(Builder.before(loop), verdict.tests)
        least = 0 if "heavy" in loop.attributes else max(least, _LEAST_ITERATIONS)
        _mark_shared(loop, allowed, least)
        context.note(loop, "is shared among threads, if its first iterations take long enough")
    return verdict.is_legal


def _mark_shared(loop: Op, allowed: Value, least: int) -> None:
    Builder.at_start(body(loop), loop.location).op("ash.share", [allowed], least=least)


def mark_tiles(loop: Op, at_once: bool = False) -> None:
    """For a loop over tiles. With `at_once`, they are known to repay the threads."""
    _mark_shared(loop, Builder.before(loop).flag(True), 0 if at_once else _LEAST_ITERATIONS)
    loop.attributes["whole"] = to_attribute(True)


def skew_loops(context: Context) -> bool:
    """`skew-loops`: where each element waits for its neighbor, several rows advance together as
    a wavefront, so that their chains of arithmetic overlap."""
    loops = host_loops(context.function, nested=True)
    for loop in filter(is_plain_nest, loops):
        hoist_invariants(loop)
    return sum(_as_wavefront(loop, context) for loop in list(filter(_is_light_table, loops))) > 0


def _is_light_table(outer: Op) -> bool:
    inner = sole_inner_loop(outer) if is_plain_nest(outer) and not len(outer.results) else None
    if inner is None or inner.name != "scf.for" or len(inner.results) or has_checks(outer):
        return False
    is_innermost = not any(len(op.regions) and op.name != "scf.if" for op in walk(inner)[1:])
    stored = (type_of(op.operands[0]).dtype for op in walk(inner) if op.name == "ash.store")
    waits = any(dtype.kind in "fc" for dtype in stored)  # integers have no latency to hide
    return is_innermost and waits and costs.work_of(inner) <= _LIGHT_RECURRENCE


def _as_wavefront(loop: Op, context: Context) -> bool:
    version, rows = Version(loop, context.aliases), context.machine.chains
    version.assume_no_negative_indices()
    branches_to_selects(version.holder)
    version.simplify()
    outer, jammed = next(iter(version.find("scf.for")), loop), None
    is_straight = outer != loop and not any(op.name == "scf.if" for op in walk(outer))
    inner = make_perfect(outer, version) if is_straight else None
    if inner and not version.dependences(inner).carried(body(inner).arguments[0]).is_legal:
        factor = next((k for k in (1, 2) if reversal(outer, inner, version, k).is_legal), None)
        if factor is not None:
            skew(outer, inner, factor)
            jammed = unroll_and_jam(outer, rows, version)
    if inner is None or jammed is None:
        version.abandon()
        return False
    registers.carry_stores(jammed, version.dependences(jammed), version.allows)
    promote_variables(version.holder)
    host, columns = Builder.before(version.holder), ops_of(body(loop))[-2]
    context.note(loop, f"runs {rows} iterations at a time as a wavefront, with {place_of(columns)}")
    sizes = ((rows, loop), (4 * rows, columns))
    tests = (host.apply("less_equal", least, iteration_count(host, op)) for least, op in sizes)
    version.commit(host.all_of(*tests))
    return context.applied("skew", "unroll-and-jam", "version")


def carry_stores(context: Context) -> bool:
    """`carry-stores`: an innermost loop keeps in a register what its next iteration would load."""
    changed = False
    for loop in host_loops(context.function, nested=True):
        names = {op.name for op in walk(loop)[1:]} if loop.name == "scf.for" else set()
        is_scalar = names.isdisjoint((*LOOPS, *TIMED, *CALLS, "ash.share", "ash.check", "ash.copy"))
        if names >= {"ash.load", "ash.store"} and is_scalar and "fallback" not in loop.attributes:
            found = Dependences(context.aliases, loop)
            is_counted = is_number(loop.operands[2], 1)
            if is_counted and registers.carry_stores(loop, found, lambda each: each.is_proven):
                context.note(loop, "hands what it stores to its next iteration in a register")
                changed = context.applied("keep-in-registers")
    if changed:
        promote_variables(context.function)
    return changed
