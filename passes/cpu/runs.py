"""A light loop, or one inside a kernel, goes in runs of iterations, and polls between them.

A call among the iterations would cost them their registers. A run is also short enough for its
counts to take 32 bits, which halves their share of the registers beside `f32` arithmetic.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, blocks_of, body, terminator, walk
from anyshape.dialect.builder import Builder, is_number
from anyshape.dialect.dims import INT_MAX
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.types import is_ref, type_of
from anyshape.dialect.usedef import captures, home, made_by, replace, uses
from anyshape.passes.analysis.accesses import ACCESSES
from anyshape.passes.kernels.anatomy import INNER_LOOPS, counting_test
from anyshape.passes.structure import LOOPS

_RUN = 256  # iterations
_NARROW = np.dtype(np.int32)
_MOST_OPS = 128
_ALLOWED = frozenset(ELEMENTWISE).union(
    ("ash.constant", "ash.view", "ash.position", "ash.load", "ash.store", "ash.guard"),
    ("ash.any", "scf.if", "scf.yield"),
)


def is_tight(loop: Op) -> bool:
    """Whether it is a little scalar work, beside which polls and strides would be felt."""
    if loop.name != "scf.for" or not is_number(loop.operands[2], 1):
        return False
    if "short" in loop.attributes or "fallback" in loop.attributes:  # either has few iterations
        return False
    ops = walk(loop)[1:]
    return len(ops) < _MOST_OPS and all(op.name in _ALLOWED for op in ops)


def tighten(loop: Op) -> None:
    """It gets a second copy for dense rows. LLVM puts the strides into that, as constants."""
    host, tests = Builder.before(loop), []
    for ref in (value for value in captures(loop) if is_ref(value) and type_of(value).rank):
        stride = host.stride(ref, type_of(ref).rank - 1)
        tests.append(host.apply("equal", stride, type_of(ref).dtype.itemsize))
    copy = partial(copy_in_runs, host, loop, {})
    kinds = list(loop.results.types)
    replace(loop, host.branch(host.all_of(*tests), kinds, copy, copy) if tests else copy())


def goes_in_runs(loop: Op) -> bool:
    """Whether it is a counted loop of arithmetic alone."""
    is_counted = (
        is_number(loop.operands[2], 1) if loop.name == "scf.for" else "counted" in loop.attributes
    )
    names = (op.name for op in walk(loop)[1:])
    return is_counted and not any(
        name in (*ACCESSES, *LOOPS, *INNER_LOOPS, "ash.undefined") for name in names
    )


def copy_in_runs(builder: Builder, loop: Op, mapping: dict[Value, Value]) -> list[Value]:
    stop = mapping.get(counting_test(loop).operands[1], counting_test(loop).operands[1])
    operands = [mapping.get(value, value) for value in loop.operands]

    def end_of(start: Value) -> Value:
        safe = builder.apply("minimum", start, INT_MAX - _RUN)
        return builder.apply("minimum", stop, builder.apply("add", safe, _RUN))

    def run(start: Value, state: list[Value]) -> list[Value]:
        builder.op("ash.poll")
        end = end_of(start)
        copy = builder.clone(loop, mapping)
        counting_test(copy).operands[1] = end
        copy.operands[0] = start
        for index, value in enumerate(state, len(operands) - len(state)):
            copy.operands[index] = value
        if loop.name == "scf.for" or not _has_narrow_masks(copy):
            return list(copy.results)
        return [_narrowed(builder, copy, slot) for slot in range(len(state))]

    def counted(state: list[Value]) -> tuple[Value, list[Value]]:
        end = end_of(state[0])
        return builder.apply("less", end, stop), [end, *run(state[0], state[1:])]

    if loop.name == "scf.for":
        return builder.repeat([operands[0], *operands[3:]], counted)[1:]

    def again(state: list[Value]) -> tuple[Value, list[Value]]:
        """A full run may have more to do. Asking its flag would cost each iteration a second
        test."""
        number, _, *rest = run(state[0], state)
        is_full = builder.apply("equal", builder.apply("subtract", number, state[0]), _RUN)
        goes_on = builder.apply("bitwise_and", builder.apply("less", number, stop), is_full)
        return goes_on, [number, state[1], *rest]

    return builder.repeat(operands, again)


def _has_narrow_masks(loop: Op) -> bool:
    dtypes = {type_of(op.result).dtype for op in walk(loop) if op.name in ELEMENTWISE}
    return types.F64 not in dtypes and types.C128 not in dtypes


class _Count(NamedTuple):
    """What a masked write assigns: `base` plus a value that the loop does not change."""

    base: Value
    addend: Value | None


def _count_of(value: Value, iterations: Op) -> _Count:
    if add := made_by(value, "ash.add"):
        for base, addend in (add.operands, reversed(list(add.operands))):
            if home(addend) not in blocks_of(iterations) and len(uses(value)) == 1:
                return _Count(base, addend)
    return _Count(value, None)


def _falling_lanes(mask: Value) -> Value | None:
    """The mask as 0 or -1, if `free-lanes` has found that it stays false once it is."""
    test = made_by(mask, "ash.less")
    lanes = test and made_by(test.operands[0], "ash.select")
    return lanes.result if lanes and "falls" in lanes.attributes else None


def _narrowed(builder: Builder, loop: Op, slot: int) -> Value:
    """The result of a slot. If it is `count[mask] = step` or `count[mask] += 1`, the run carries
    only the last iteration that the mask took, or how many it took."""
    iterations, result = body(loop, 1), loop.results[slot]
    index, old, end = iterations.arguments[0], iterations.arguments[slot], terminator(iterations)
    select = made_by(end.operands[slot], "ash.select")
    if select is None or type_of(old).dtype != types.I64 or select.operands[2] != old:
        return result
    base, addend = _count_of(select.operands[1], loop)
    adds = base == old and addend is not None
    if not (adds or base == index) or len(uses(old)) > 1 + adds or len(uses(select.result)) > 1:
        return result

    start, initial, inside = loop.operands[0], loop.operands[slot], Builder.before(select)
    kind = types.scalar(_NARROW).mlir
    mask, stale = select.operands[0], made_by(select.operands[1], "ash.add") if adds else None
    for value in (old, body(loop).arguments[slot], result):
        value.set_type(kind)
    loop.operands[slot] = Builder.before(loop).constant(0, _NARROW)
    if (lanes := _falling_lanes(mask)) is not None:  # then the last iteration is also how many
        end.operands[slot] = inside.apply("subtract", old, inside.cast(lanes, _NARROW))
    elif adds:
        end.operands[slot] = inside.apply("add", old, inside.cast(mask, _NARROW))
    else:
        taken = inside.apply("add", inside.apply("subtract", index, start), 1)
        end.operands[slot] = inside.apply("select", mask, inside.cast(taken, _NARROW), old)
    for op in filter(None, (select, stale)):
        op.erase()

    plus = partial(builder.apply, "add")
    count = builder.cast(result, types.I64)
    if addend is not None and adds:
        return plus(initial, builder.apply("multiply", count, addend))
    last = plus(count, builder.apply("subtract", start, 1))
    untouched = builder.apply("equal", count, 0)
    return builder.apply(
        "select", untouched, initial, last if addend is None else plus(last, addend)
    )
