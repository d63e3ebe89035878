"""Fuses a short reduction with the check of the indices that it looks up, as one scalar loop.

An array of indices is checked by a guard on a maximum, which is one of them. If the guard accepts
an interval, and both ends of a table, it accepts all between. The merged loop gives up at any other
index, and since it writes nothing, the two passes can then run as they would have.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, block_of, body, ops_of, yields
from anyshape.dialect.builder import Builder
from anyshape.dialect.dims import INT_MAX
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import constant_of, home, made_by, uses
from anyshape.passes.analysis.accesses import defined_in, indices_of
from anyshape.passes.analysis.indices import Index, index_of
from anyshape.passes.kernels.anatomy import instructions, sizes_of
from anyshape.passes.kernels.reductions import accumulators_of, combine
from anyshape.passes.structure import dependents, is_speculable, unless

_MOST_POINTS = 512
_MOST_WORK = 16  # instructions
_UNSIGNED = np.dtype(np.uint64)


class _Check(NamedTuple):
    maximum: Op  # of `index + shift`
    index: Value
    shift: Value
    condition: list[Op]  # which leads from the maximum to the guard, and nowhere else
    guard: Op
    guards: list[Op]  # that one, and any others before the reduction
    others: list[Op]  # the rest that lies between the maximum and the reduction


def fuse_with_check(reduction: Op) -> bool:
    check = _check_before(reduction) if _is_light(reduction) and _looked_up(reduction) else None
    if check is not None:
        _Merger(check, reduction).emit()
    return check is not None


def _is_light(reduction: Op) -> bool:
    if reduction.name != "ash.reduction" or len(sizes_of(reduction)) != 1:
        return False
    ops = ops_of(body(reduction))[:-2]
    only_reads = all(is_speculable(op) or op.name == "ash.load" for op in ops)
    return only_reads and sum(map(instructions, ops)) <= _MOST_WORK


def _looked_up(reduction: Op) -> list[tuple[Op, int]]:
    """Each load and axis whose index is not a plain walk, for which earlier guards answer."""
    inside, places = defined_in(reduction), []
    others = inside - set(body(reduction).arguments)
    for load in (op for op in ops_of(body(reduction)) if op.name == "ash.load"):
        for axis, index in enumerate(indices_of(load)):
            places += [(load, axis)] * index_of(index, inside).uses_any(others)
    return places


def _is_broadcast(op: Op, reduction: Op) -> bool:
    """Whether it is the reduction's index times a step that is 0 for an array of one element."""
    if op.name != "ash.position" or not made_by(step := op.operands[1], "ash.select"):
        return False
    walk = Index.of(step) * Index.of(body(reduction).arguments[0])
    return home(step) != body(reduction) and index_of(op.result) == walk


def _check_before(reduction: Op) -> _Check | None:
    ops, between = ops_of(block_of(reduction)), list[Op]()
    for op in reversed(ops[: ops.index(reduction)]):
        if not is_speculable(op) and op.name != "ash.guard":
            return _as_check(op, between) if _is_light(op) else None
        between.insert(0, op)
    return None


def _as_check(maximum: Op, between: list[Op]) -> _Check | None:
    [own, *more], term = accumulators_of(maximum), made_by(yields(body(maximum))[0], "ash.add")
    if more or term is None or own.kind != "maximum" or type_of(term.result).dtype != types.I64:
        return None
    index, shift = sorted(term.operands, key=lambda value: home(value) != body(maximum))
    if constant_of(own.identity) != -INT_MAX - 1 or home(shift) == body(maximum):
        return None
    guards = [op for op in between if op.name == "ash.guard"]
    made, rest = {maximum.result}, [op for op in between if op not in guards]
    condition = dependents(rest, made)
    users = {user for value in made for user, _ in uses(value)}
    guarding = [guard for guard in guards if guard in users]
    is_only_guarded = len(guarding) == 1 and users <= {*condition, *guarding}
    if not is_only_guarded or not _is_interval(condition, made):
        return None
    others = [op for op in rest if op not in condition]
    return _Check(maximum, index, shift, condition, guarding[0], guards, others)


def _is_interval(condition: list[Op], made: set[Value]) -> bool:
    """Whether it takes the shift off the maximum, and then only compares that with bounds."""
    for number, op in enumerate(condition):
        varying = [value for value in op.operands if value in made]
        if number == 0:
            fits = op.name in ("ash.add", "ash.subtract") and varying == [op.operands[0]]
        elif op.name in ("ash.less", "ash.less_equal"):
            fits = varying == [condition[0].result]
        else:
            joins = ("ash.bitwise_and",) if varying[1:] else ("ash.bitwise_and", "ash.bitwise_or")
            fits = op.name in joins and type_of(op.result).dtype == types.BOOL
        if not fits:
            return False
    return bool(condition)


class _Merger:
    def __init__(self, check: _Check, reduction: Op) -> None:
        for op in check.others:
            op.move_before(check.maximum)
        self._check, self._reduction, self._builder = check, reduction, Builder.after(reduction)
        [self._length] = sizes_of(reduction)
        self._walks = [op for op in ops_of(body(reduction))[:-2] if _is_broadcast(op, reduction)]
        self._sizes = {place: self._size_of(*place) for place in _looked_up(reduction)}
        *_, self._table_size = self._sizes.values()  # the last to be checked

    def _size_of(self, load: Op, axis: int) -> Value:
        """The mask tells LLVM that an index below it is never counted from the end."""
        size = self._builder.dim(load.operands[0], axis)
        return self._builder.apply("bitwise_and", size, INT_MAX)

    def emit(self) -> None:
        builder, check, reduction = self._builder, self._check, self._reduction
        kinds = [types.FLAG, *reduction.results.types]
        start = [builder.size(0), *(each.identity for each in accumulators_of(reduction))]

        def merged() -> list[Value]:
            point, *accumulators = builder.repeat(start, self._iteration)
            point.owner.attributes["short"] = ir.UnitAttr.get()
            return [builder.apply("equal", point, self._length), *accumulators]

        pairs = ((1, self._length), (self._length, _MOST_POINTS))
        tests = [builder.apply("less_equal", *pair) for pair in pairs]
        tests.append(builder.apply("equal", self._length, *sizes_of(check.maximum)))
        tests += [guard.operands[0] for guard in check.guards if guard != check.guard]
        tests += map(self._is_plain, self._walks)
        tests += map(self._is_accepted, (0, builder.add(self._table_size, -1)))
        is_done, *accumulators = builder.branch(
            builder.all_of(*tests), kinds, merged, lambda: [builder.flag(False), *start[1:]]
        )
        apart = check.maximum, *check.condition, *check.guards, reduction
        unless(builder, is_done, lambda: accumulators, *apart)

    def _is_plain(self, walk: Op) -> Value:
        builder, sizes = self._builder, (walk.operands[1], self._length)
        ones = (builder.apply("equal", size, 1) for size in sizes)
        return builder.apply("bitwise_or", *ones)

    def _is_accepted(self, end: Value | int) -> Value:
        builder, check, index = self._builder, self._check, self._builder.size(end)
        mapping = {check.maximum.result: builder.apply("add", index, check.shift)}
        builder.clone_all(check.condition, mapping)
        is_unshifted = builder.apply("equal", mapping[check.condition[0].result], index)
        holds = check.guard.operands[0]
        return builder.all_of(is_unshifted, mapping.get(holds, holds))

    def _iteration(self, state: list[Value]) -> tuple[Value, list[Value]]:
        builder, check, (point, *accumulators) = self._builder, self._check, state
        mapping = {body(loop).arguments[0]: point for loop in (check.maximum, self._reduction)}
        mapping.update((walk.result, point) for walk in self._walks)
        builder.clone_all(ops_of(body(check.maximum))[:-2], mapping)

        def if_below(index: Value, size: Value, rest: Callable[[], list[Value]]) -> list[Value]:
            pair = (builder.cast(v, _UNSIGNED) for v in (mapping.get(index, index), size))
            test, kinds = builder.apply("less", *pair), [types.FLAG, *(v.type for v in state)]
            return builder.branch(test, kinds, rest, lambda: [builder.flag(False), *state])

        def go_on(ops: list[Op], untested: list[tuple[Op, int]]) -> list[Value]:
            """Each test nests the rest of the body, so that no load runs before its own."""
            for number, op in enumerate(ops):
                if untested and untested[0][0] == op:
                    index, size = indices_of(op)[untested[0][1]], self._sizes[untested[0]]
                    return if_below(index, size, partial(go_on, ops[number:], untested[1:]))
                builder.clone(op, mapping)
            terms = [mapping.get(term, term) for term in yields(body(self._reduction))]
            following = builder.apply("add", point, 1)
            again = builder.apply("less", following, self._length)
            return [again, following, *combine(builder, self._reduction, accumulators, terms)]

        ops = [op for op in ops_of(body(self._reduction))[:-2] if op not in self._walks]
        whole = partial(go_on, ops, list(self._sizes))
        again, *following = if_below(check.index, self._table_size, whole)
        return again, following
