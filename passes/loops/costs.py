"""How many lanes a kernel takes at a time, and roughly how long each of its points takes."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from mlir import ir

from anyshape.dialect.access import Op, Value, blocks_of, body, home, made_by, ops_of, walk, yields
from anyshape.dialect.builder import Builder
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.types import BOOL, DType, type_of
from anyshape.passes.kernels.anatomy import (
    ACCESSES,
    INNER_LOOPS,
    instructions,
    sizes_of,
)
from anyshape.passes.kernels.reductions import accumulators_of
from anyshape.passes.structure import LOOPS

_CYCLE = 16  # the runtime counts in sixteenths
_MOST = 2**30
_MOST_REGISTERS_PER_VALUE = 4
_SHORT_CHAIN = 12
_LONG_CHAIN = 20  # as an elementary function is
_LONG_BODY = 400


def _lane_size(dtype: DType) -> int:
    """In bytes. An `f16` computes as an `f32`."""
    size = int(dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize)
    return max(size, 4) if dtype.kind == "f" else size


def busiest_size(loop: Op) -> int:
    """The bytes in a lane of the numbers that most of a loop's work is on."""
    work: Counter[int] = Counter()
    for op in walk(loop):
        dtype = type_of(op.operands[-1]).dtype if op.name in ELEMENTWISE else BOOL
        if dtype.kind != "b":
            work[_lane_size(dtype)] += instructions(op)
    return max(work, key=work.__getitem__, default=1)


class Width(NamedTuple):
    """How many lanes a loop takes at a time: `most` at unit strides, and `least` otherwise."""

    least: int
    most: int


def width_of(loop: Op, vector_bits: int) -> Width:
    """The narrowest numbers fill a register at least, unless the widest would then take many."""
    ops, register = walk(loop), vector_bits // 8
    reductions = [op for op in ops if op.name == "ash.reduction"]
    terms = [
        pair
        for op in reductions
        for pair in zip(accumulators_of(op), yields(body(op)), strict=True)
    ]
    widenings = {term for total, term in terms if total.is_widened}
    values = [op.operands[0] for op in ops if op.name in ACCESSES]
    values += [op.result for op in ops if op.name in ELEMENTWISE and op.result not in widenings]
    sizes = {_lane_size(dtype) for v in values if (dtype := type_of(v).dtype).kind != "b"} or {1}
    limit = min(_MOST_REGISTERS_PER_VALUE * register // max(sizes), register)
    # Each instruction waits on the last, so several chains side by side take little longer.
    work, size = sum(map(instructions, ops)) + len(terms), min(sizes)
    if repeats := [op for op in ops if op.name in LOOPS]:  # whose state must stay in registers
        chains, size = 2 if work < 8 * _SHORT_CHAIN else 1, max(map(busiest_size, repeats))
    elif any(len(reduction.results) > 2 for reduction in reductions):  # as must their accumulators
        chains = 2
    elif any(op.name in INNER_LOOPS for op in ops[1:]) or (reductions and work < _SHORT_CHAIN):
        chains = 4
    else:
        chains = 2 if work < _LONG_CHAIN else 4
    least = min(register // size, limit)
    return Width(least, min(least * chains, limit))


def is_worth_two_bodies(loop: Op) -> bool:
    """False where the work dwarfs the loads, so that a body for unit strides gains nothing."""
    return sum(map(instructions, walk(loop))) < _LONG_BODY


def cost_of_point(host: Builder, block: ir.Block, lanes: int, iterations: dict[Op, Value]) -> Value:
    """`iterations` bounds the iterations of the `scf` loops."""
    work, moved, total = 0, 0, host.size(0)
    for op in ops_of(block):
        work += instructions(op)
        if op.name in ACCESSES:
            moved += type_of(op.operands[0]).dtype.itemsize
        if op.name in INNER_LOOPS or op in iterations:
            inner = body(op) if op.name in INNER_LOOPS else blocks_of(op)[-1]
            cost = cost_of_point(host, inner, lanes, iterations)
            for size in [iterations[op]] if op in iterations else sizes_of(op):
                cost = _capped(
                    host, host.apply("multiply", cost, _capped(host, _bound(size, block)))
                )
            total = host.apply("add", total, cost)
    own = 1 + work * _CYCLE // lanes + moved
    return host.apply("add", total, host.size(own))


def _bound(size: Value, block: ir.Block) -> Value:
    """A size that differs between points is the lesser of what is left, and of a whole band."""
    least = made_by(size, "ash.minimum") if home(size) == block else None
    return size if least is None else least.operands[1]


def _capped(host: Builder, value: Value) -> Value:
    return host.apply("minimum", host.apply("maximum", value, host.size(0)), host.size(_MOST))
