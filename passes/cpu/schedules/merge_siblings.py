"""`merge-siblings`: kernels and reductions that walk the same arrays over one domain become one.

So `x.min(), x.max()` is one pass, and a value that only merged kernels need gets no memory. The
earlier of a pair moves down to the later, and what depends on it moves below both.
"""

from __future__ import annotations

import math
from collections import defaultdict
from functools import cached_property

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import (
    TERMINATORS,
    Op,
    Value,
    blocks_of,
    body,
    captures,
    constant_of,
    functions,
    made_by,
    ops_of,
    own_effect,
    replace,
    uses,
    walk,
    yields,
)
from anyshape.dialect.builder import Builder, known
from anyshape.dialect.ops import Effect
from anyshape.dialect.types import is_ref
from anyshape.dialect.views import View
from anyshape.passes.analysis.accesses import STORES, indices_of
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.graph.folding import base_of
from anyshape.passes.kernels.anatomy import KERNELS, instructions, is_ordered, may_overlap, sizes_of
from anyshape.passes.kernels.reductions import accumulators_of, is_search, new_reduction

_MOST_TRIED = 4  # of the earlier kernels over a domain
_MOST_PASSED = 256  # ops between a pair
MOST_MERGED_WORK = 400  # instructions
_MOST_ACCESSES = 24


def merge_siblings(module: ir.Module) -> bool:
    """Says whether it changed anything."""
    mergers = list(map(_Merger, functions(module)))
    for merger in mergers:
        merger.block(body(merger.function))
    return any(merger.changed for merger in mergers)


class Member:
    """A kernel or a reduction that may be merged."""

    def __init__(self, op: Op) -> None:
        self.op, self.axes = op, list(body(op).arguments)
        self.ops = walk(op)[1:]
        self.loops = [inner for inner in self.ops if len(inner.regions)]
        self.loads = [inner for inner in self.ops if inner.name == "ash.load"]
        self.stores = [inner for inner in self.ops if inner.name == "ash.store"]

    @cached_property
    def streams(self) -> set[Value]:
        """The arrays of which each point takes another element."""
        axes = {*self.axes, *(axis for loop in self.loops for axis in body(loop).arguments)}
        accesses = [op for op in self.loads + self.stores if axes <= _indices_in(op)]
        return {base_of(access.operands[0]) for access in accesses}

    @property
    def is_plain(self) -> bool:
        """Whether it is flat, or a kernel with one flat reduction that comes before its stores."""
        op = self.op
        if is_ordered(op) or may_overlap(op):
            return False
        if not self.loops:
            return not is_search(op)
        [reduction, *others] = self.loops
        is_lone = op.name == "ash.kernel" and reduction.name == "ash.reduction" and not others
        return is_lone and not is_search(reduction) and set(self.stores).isdisjoint(walk(reduction))

    @property
    def domain(self) -> tuple[tuple[Value, ...], ...]:
        return tuple(tuple(sizes_of(loop)) for loop in (self.op, *self.loops))

    def element(self, access: Op) -> tuple[object, ...] | None:
        """What an access touches, if that is the point's own element of a new array."""
        ref, axes = access.operands[0], {axis: f"axis {k}" for k, axis in enumerate(self.axes)}
        places = [axes.get(index, constant_of(index)) for index in indices_of(access)]
        is_own = None not in places and set(places).issuperset(axes.values())
        return (ref, *places) if is_own and made_by(ref, "ash.alloc") else None


def _indices_in(access: Op) -> set[Value]:
    positions = filter(None, (made_by(index, "ash.position") for index in indices_of(access)))
    return {*indices_of(access), *(value for op in positions for value in op.operands)}


def _pays(first: Member, second: Member) -> bool:
    both = first.ops + second.ops
    accumulators = sum(len(op.results) for op in (first.op, second.op, *first.loops, *second.loops))
    return (
        first.domain == second.domain  # a merge may have replaced a size since they were listed
        and not first.streams.isdisjoint(second.streams)
        and accumulators <= 6
        and sum(map(instructions, both)) <= MOST_MERGED_WORK
        and sum(op.name in ("ash.load", "ash.store") for op in both) <= _MOST_ACCESSES
    )


class _Merger:
    def __init__(self, function: Op) -> None:
        self.function, self.changed = function, False

    @cached_property
    def _aliases(self) -> Aliases:
        return Aliases(self.function)

    def block(self, block: ir.Block) -> None:
        ops = ops_of(block)
        kernels = [op for op in ops if op.name in KERNELS]
        earlier: dict[object, list[Member]] = defaultdict(list)
        for member in map(Member, kernels if len(kernels) > 1 else ()):
            if not member.is_plain:
                continue
            peers = earlier[member.domain]
            for peer in reversed(peers[-_MOST_TRIED:]):
                if _pays(peer, member) and self._bring_together(peer, member):
                    peers.remove(peer)
                    member, self.changed = Member(merge(peer, member)), True
            peers.append(member)
        for op in ops_of(block) if len(kernels) > 1 else ops:
            for inner in blocks_of(op)[: 1 if op.name in KERNELS else None]:
                self.block(inner)

    def _touched(self, ops: list[Op]) -> tuple[set[Value], set[Value]]:
        """The groups of memory that the ops read or write, and those that they write."""
        users = [op for op in ops if op.name in STORES or Effect.READ in own_effect(op.name)]
        group = self._aliases.group
        touched = {group(ref) for op in users for ref in op.operands if is_ref(ref)}
        return touched, {group(op.operands[0]) for op in users if op.name in STORES}

    def _bring_together(self, first: Member, second: Member) -> bool:
        """If they can run as one, moves what depends on the first below the second."""
        between = _ops_between(first.op, second.op)
        if between is None or not self._agree_on_points(first, second):
            return False
        made, (touched, written) = set(first.op.results), self._touched(first.ops)
        dependents: list[Op] = []
        for op in between:
            inner = walk(op) if len(op.regions) else [op]
            own_touched, own_written = self._touched(inner)
            uses_made = any(value in made for each in inner for value in each.operands)
            depends = uses_made or own_touched & written or own_written & touched
            if any(Effect.CONTROL in own_effect(each.name) for each in inner) and (
                depends or written & self._aliases.groups_of_arguments
            ):
                return False
            if depends:
                dependents.append(op)
                made.update(op.results)
                touched, written = touched | own_touched, written | own_written
        touched, written = self._touched([each for op in dependents for each in walk(op)])
        own_touched, own_written = self._touched(second.ops)
        if own_touched & written or own_written & touched:
            return False
        if not made.isdisjoint([*second.op.operands, *captures(second.op)]):
            return False
        for op in reversed(dependents):
            op.move_after(second.op)
        return True

    def _agree_on_points(self, first: Member, second: Member) -> bool:
        """Whether all that one writes and the other touches is each point's own element."""
        for writer, other in ((first, second), (second, first)):
            for store in writer.stores:
                own = writer.element(store)
                for access in other.loads + other.stores:
                    if self._may_meet(store, access) and (
                        own is None or own != other.element(access) or _feeds_loop(access, other)
                    ):
                        return False
        return True

    def _may_meet(self, a: Op, b: Op) -> bool:
        """False too for different columns of a new array, or for its odd and even ones."""
        if not self._aliases.may_overlap(a.operands[0], b.operands[0]):
            return False
        (base, own), (other_base, other) = _residues(a), _residues(b)
        if base != other_base or not made_by(base, "ash.alloc"):
            return True
        for (start, step), (other_start, other_step) in zip(own, other, strict=True):
            period, gap = math.gcd(step, other_step), start - other_start
            if gap % period if period else gap:
                return False
        return True


def _ops_between(first: Op, last: Op) -> list[Op] | None:
    """None if they are far apart, or if an earlier merge has put them in the other order."""
    ops = [first]
    while len(ops) <= _MOST_PASSED and ops[-1].name not in TERMINATORS:
        ops.append(ir.InsertionPoint.after(ops[-1]).ref_operation.operation)
        if ops[-1] == last:
            return ops[1:-1]
    return None


def _residues(access: Op) -> tuple[Value, list[tuple[int, int]]]:
    """The array under a view, and along each of its axes, a start and a step that cover what the
    access may touch."""

    def residue(index: Value | int) -> tuple[int, int]:
        number = known(index)
        return (number, 0) if isinstance(number, int) else (0, 1)

    ref, places = access.operands[0], list(map(residue, indices_of(access)))
    if (op := made_by(ref, "ash.view")) is None:
        return ref, places
    view = View.of(op)
    sums = list(map(residue, view.starts))
    for source, result, factor in view.terms:
        (start, step), (offset, period), times = sums[source], places[result], known(factor)
        if isinstance(times, int):
            sums[source] = start + offset * times, math.gcd(step, period * times)
        else:
            sums[source] = 0, 1
    return op.operands[0], sums


def _feeds_loop(access: Op, member: Member) -> bool:
    """Whether it stands in the member's reduction, or above it."""
    return any(member.ops.index(access) <= member.ops.index(walk(f)[-1]) for f in member.loops)


def merge(first: Member, second: Member) -> Op:
    """All stores come last, so that the two can share their loads."""
    builder, sizes = Builder.before(second.op), sizes_of(second.op)
    accumulators = accumulators_of(first.op) + accumulators_of(second.op)
    if accumulators:
        merged = new_reduction(builder, accumulators, sizes)
    else:
        merged = builder.op("ash.kernel", sizes, regions=1, ordered=False)
    if any("in_place" in member.op.attributes for member in (first, second)) or (
        {load.operands[0] for load in first.loads} & {store.operands[0] for store in second.stores}
    ):
        merged.attributes["in_place"] = ir.UnitAttr.get()

    stores: dict[object, Op] = {}
    with builder.region(merged, 0, [types.SIZE] * len(sizes)) as axes:
        for member in (first, second):
            for op in ops_of(body(member.op))[: -2 if len(member.op.results) else -1]:
                element = member.element(op) if op.name in ("ash.load", "ash.store") else None
                if op.name == "ash.load" and element in stores:
                    replace(op, [stores[element].operands[1]])
                elif op.name != "ash.store":
                    builder.move(op)
                else:
                    stores[element or op] = op
        kept = [store for store in stores.values() if _is_needed(store)]
        for store in kept:
            builder.move(store)
        reductions = [member.op for member in (first, second) if len(member.op.results)]
        builder.end(*(value for reduction in reductions for value in yields(body(reduction))))
    results = iter(merged.results)
    for member in (first, second):
        for old, new in zip(member.axes, axes, strict=True):
            old.replace_all_uses_with(new)
        replace(member.op, [next(results) for _ in member.op.results])
    return _merge_reductions(merged) if first.loops else merged


def _is_needed(store: Op) -> bool:
    target = store.operands[0]
    return not made_by(target, "ash.alloc") or any(op.name != "ash.store" for op, _ in uses(target))


def _merge_reductions(kernel: Op) -> Op:
    """Each half of a merged kernel brings one reduction, and neither reduction needs the other."""
    ops = ops_of(body(kernel))
    first, second = (op for op in ops if op.name == "ash.reduction")
    made = set(first.results)
    dependents = []
    for op in ops[ops.index(first) + 1 : ops.index(second)]:
        if not made.isdisjoint(op.operands):
            dependents.append(op)
            made.update(op.results)
    for op in reversed(dependents):
        op.move_after(second)
    merge(Member(first), Member(second))
    return kernel
