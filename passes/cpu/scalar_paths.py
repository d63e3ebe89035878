"""`shorten-paths`: makes the usual path through a scalar loop cheap.

Lanes need selects, and arithmetic that stands above the branches. A scalar loop is better off with
a branch that the core predicts, and with work that waits until its branch is taken.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, block_of, blocks_of, ops_of, terminator, walk
from anyshape.dialect.builder import Builder, is_number
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.usedef import constant_of, made_by, producer, replace, uses
from anyshape.passes.analysis.indices import index_of
from anyshape.passes.graph.dead_code import remove_dead_code
from anyshape.passes.guards.order import is_our_limit
from anyshape.passes.kernels.anatomy import host_loops, instructions
from anyshape.passes.structure import STRUCTURED

_HUGE = 2.0**63
_LIGHT = 12  # instructions
_WEIGHTLESS = ("scf.if", "scf.yield", "ash.constant")


def shorten_paths(function: Op) -> bool:
    loops = host_loops(function)
    for loop in loops:
        _flatten_counts(loop)
    for op in [op for loop in loops for op in _scalar_ops(loop) if op.name == "ash.guard"]:
        _test_index_once(op)
        _test_float_once(op)
    if loops:
        remove_dead_code(function)
    for op in reversed([op for loop in loops for op in _scalar_ops(loop)]):
        if op.name in ELEMENTWISE:
            _sink(op)
    return bool(loops)


def _scalar_ops(holder: Op) -> Iterator[Op]:
    for op in (op for block in blocks_of(holder) for op in ops_of(block)):
        yield op
        if op.name in STRUCTURED:
            yield from _scalar_ops(op)


def _flatten_counts(holder: Op) -> None:
    """A branch that only counts becomes selects, since the data may be hard to predict. LLVM would
    do that itself, but for the tests for overflow."""
    for op in (op for block in blocks_of(holder) for op in ops_of(block)):
        if op.name == "scf.if" and _only_counts(op):
            _flatten(op, Builder.before(op).flag(False))
        elif op.name in STRUCTURED:
            _flatten_counts(op)


def _only_counts(branch: Op) -> bool:
    ops = walk(branch)
    work = [op for op in ops if op.name not in _WEIGHTLESS and not is_our_limit(op)]
    kinds = {result.type for op in ops if op.name == "scf.if" for result in op.results}
    # A flag may end the loop, and then the next iteration should not wait for the condition.
    is_plain = kinds == {types.SIZE.mlir} and all(op.name in ELEMENTWISE for op in work)
    return is_plain and any(map(is_our_limit, ops)) and sum(map(instructions, work)) <= _LIGHT


def _flatten(branch: Op, is_skipped: Value) -> None:
    builder, flag, arms = Builder.before(branch), branch.operands[0], blocks_of(branch)
    for arm, other in zip(arms, (builder.apply("invert", flag), flag), strict=False):
        skipped = builder.any_of(is_skipped, other)
        for op in ops_of(arm)[:-1]:
            if op.name == "ash.guard":
                fails = builder.apply("invert", op.operands[0])
                op.operands[0] = skipped
                is_rare = builder.value("ash.any", [fails], types.FLAG)
                builder.branch(is_rare, [], partial(builder.move, op))
            else:
                builder.move(op)
            if op.name == "scf.if":
                _flatten(op, skipped)
    pairs = zip(*(terminator(arm).operands for arm in arms), strict=True)
    replace(branch, [builder.apply("select", flag, *pair) for pair in pairs])


def _sink(op: Op) -> None:
    """Into the one arm of a branch that needs it."""
    while True:
        arms = {_arm_around(user, block_of(op)) for user, _ in uses(op.result)}
        if len(arms) != 1 or (arm := arms.pop()) is None:
            return
        op.move_before(ops_of(arm)[0])


def _arm_around(op: Op, block: ir.Block) -> ir.Block | None:
    """The arm that holds the op, of a branch in this block."""
    arm = None
    while block_of(op) != block:
        arm, op = block_of(op), op.parent
    return arm if op.name == "scf.if" else None


def _test_index_once(guard: Op) -> None:
    """One unsigned comparison shows that an index is in range and does not count from the end."""
    both = made_by(guard.operands[0], "ash.bitwise_and")
    if both is None or len(guard.operands) != 3:
        return
    _, index, size = guard.operands
    low, high = map(made_by, both.operands, ("ash.less_equal", "ash.less"))
    if not (low and high and list(high.operands) == [index, size] and low.operands[1] == index):
        return
    if (index_of(low.operands[0]) + index_of(size)).number != 0:
        return
    places = [(user, port) for each in _wrapped(index, size) for user, port in uses(each)]
    places = [(user, port) for user, port in places if _comes_after(user, guard)]
    builder = Builder.before(guard)
    limit = builder.apply("maximum", size, 0)
    is_odd = builder.apply(
        "less_equal", *(builder.cast(n, np.dtype(np.uint64)) for n in (limit, index))
    )

    def from_end() -> list[Value]:
        guard.operands[0] = builder.all_of(*(builder.clone(op, {}).result for op in (low, high)))
        builder.move(guard)
        return [builder.apply("add", index, size)]

    is_taken = builder.value("ash.any", [is_odd], types.FLAG)
    [place] = builder.branch(is_taken, [types.SIZE], from_end, lambda: [index])
    for user, port in places:
        user.operands[port] = place


def _test_float_once(guard: Op) -> None:
    """The guards of `int(x)` all hold if `abs(x)` is small, which the conversion asks as well."""
    negation = made_by(guard.operands[0], "ash.invert")
    tested = negation and _true_only_if_huge(negation.operands[0])
    if tested is None:
        return
    builder = Builder.before(guard)
    limit = builder.constant(_HUGE, types.F64)
    is_small = builder.apply("less", builder.apply("absolute", tested), limit)
    is_taken = builder.value("ash.any", [builder.apply("invert", is_small)], types.FLAG)
    builder.branch(is_taken, [], lambda: builder.move(guard))


def _true_only_if_huge(flag: Value) -> Value | None:
    """The `f64` that must be huge or NaN for the flag to be true."""
    op = producer(flag)
    if op is None or not len(op.operands):
        return None
    if op.name == "ash.bitwise_or":
        first, second = map(_true_only_if_huge, op.operands)
        return first if first == second else None
    if types.type_of(op.operands[0]).dtype != types.F64:
        return None
    if op.name in ("ash.less", "ash.less_equal"):
        low, high = map(constant_of, op.operands)
        return op.operands[0] if high == -_HUGE else op.operands[1] if low == _HUGE else None
    return op.operands[0] if op.name == "ash.isnan" else None


def _wrapped(index: Value, size: Value) -> list[Value]:
    """The values that are `index + size if index < 0 else index`."""
    found = []
    for user, port in uses(index):
        test = made_by(user.operands[0], "ash.less") if user.name == "ash.select" else None
        is_signed = test and port == 2 and test.operands[0] == index
        if test and is_signed and is_number(test.operands[1], 0):
            rest = index_of(user.operands[1]) - index_of(index) - index_of(size)
            found += [user.result] * (rest.number == 0)
    return found


def _comes_after(op: Op, first: Op) -> bool:
    while block_of(op) != block_of(first):
        if op.name == "func.func":
            return False
        op = op.parent
    return bool(first.is_before_in_block(op))
