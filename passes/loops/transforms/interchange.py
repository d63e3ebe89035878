"""Interchange and skew: two loops, one directly inside the other, take another order."""

from __future__ import annotations

from anyshape.dialect.access import TERMINATORS, Op, body, ops_of
from anyshape.dialect.builder import Builder
from anyshape.dialect.usedef import redirect, uses
from anyshape.passes.analysis.accesses import LOADS, defined_in
from anyshape.passes.analysis.dependences import Verdict
from anyshape.passes.analysis.indices import INDEXED_LOOPS, Index
from anyshape.passes.kernels.building import emit
from anyshape.passes.loops.transforms.version import Version
from anyshape.passes.structure import is_speculable


def sole_inner_loop(outer: Op) -> Op | None:
    """The loop that ends the body, if only arithmetic and loads come before it, and its bounds
    are the same for all iterations."""
    ops = [op for op in ops_of(body(outer)) if op.name not in (*TERMINATORS, "ash.yield")]
    if not ops or ops[-1].name not in INDEXED_LOOPS:
        return None
    *before, inner = ops
    is_rectangular = defined_in(outer).isdisjoint(inner.operands)
    can_sink = all(is_speculable(op) or op.name in LOADS for op in before)
    return inner if is_rectangular and can_sink else None


def make_perfect(outer: Op, version: Version) -> Op | None:
    """Sinks what comes before the `sole_inner_loop` into it, and gives that loop."""
    if (inner := sole_inner_loop(outer)) is None:
        return None
    ops, found = ops_of(body(outer)), version.dependences(outer)
    before = ops[: ops.index(inner)]
    same_point = [(index, "=", index) for index in body(outer).arguments]
    loads, others = found.accesses_of(*before), found.accesses_of(inner)
    if not version.allows(found.between(loads, others, same_point)):
        return None
    first = ops_of(body(inner))[0]
    for op in before:
        op.move_before(first)
    return inner


def reversal(outer: Op, inner: Op, version: Version, skew: int = 0) -> Verdict:
    """Of the dependences that go forward in the outer loop, and back in the inner once skewed."""
    found, (i, j) = version.dependences(outer), (body(loop).arguments[0] for loop in (outer, inner))
    column = Index.of(j) + Index.of(i) * skew
    return found.between(found.accesses, found.accesses, [(i, "<", i), (column, ">", column)])


def interchange(outer: Op, version: Version) -> bool:
    """Swaps an `scf.for` with the one inside it. Each op then stands for the other's loop."""
    inner = sole_inner_loop(outer)
    if inner is None or inner.name != "scf.for" or len(outer.results) or len(inner.results):
        return False
    if not version.allows(reversal(outer, inner, version)) or make_perfect(outer, version) is None:
        return False
    indices = [body(loop).arguments[0] for loop in (outer, inner)]
    redirect(list(map(uses, indices)), indices[::-1])
    for port in range(3):
        outer.operands[port], inner.operands[port] = inner.operands[port], outer.operands[port]
    outer.location, inner.location = inner.location, outer.location
    return True


def skew(outer: Op, inner: Op, factor: int) -> None:
    """Adds `factor` times the outer index to the inner one, which changes no order."""
    builder, (i, j) = Builder.before(inner), (body(loop).arguments[0] for loop in (outer, inner))
    shift, users = Index.of(i) * factor, uses(j)
    for port in range(2):
        inner.operands[port] = emit(builder, Index.of(inner.operands[port]) + shift)
    redirect([users], [emit(Builder.before(ops_of(body(inner))[0]), Index.of(j) - shift)])
