"""How many lanes a kernel takes at a time, and roughly how long each of its points takes."""

from __future__ import annotations

from typing import NamedTuple

from mlir import ir

from anyshape.dialect.access import Op, Value, blocks_of, body, home, ops_of, walk, yields
from anyshape.dialect.builder import Builder
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.types import DType, Form, type_of
from anyshape.passes.kernels.anatomy import (
    ACCESSES,
    INNER_LOOPS,
    instructions,
    sizes_of,
)
from anyshape.passes.kernels.folds import totals_of

_CYCLE = 16  # the runtime counts in sixteenths
_MOST = 2**30
_MOST_REGISTERS_PER_VALUE = 4
_SHORT_CHAIN = 12
_LONG_BODY = 400


def _part_size(dtype: DType) -> int:
    return int(dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize)


class Width(NamedTuple):
    """How many lanes a loop takes at a time: `most` at unit strides, and `least` otherwise."""

    least: int
    most: int


def width_of(loop: Op, vector_bits: int) -> Width:
    """The narrowest numbers fill a register at least, unless the widest would then take many."""
    ops = walk(loop)
    folds = [op for op in ops if op.name == "ash.fold"]
    terms = [pair for op in folds for pair in zip(totals_of(op), yields(body(op)), strict=True)]
    widenings = {term for total, term in terms if total.is_widened}
    kinds = [type_of(op.operands[0]) for op in ops if op.name in ACCESSES]
    sizes = {_part_size(kind.dtype) for kind in kinds if kind.dtype.kind != "b"}
    for op in ops:
        is_counted = op.name in ELEMENTWISE and op.result not in widenings
        kind = type_of(op.result) if is_counted else None
        if kind is not None and kind.form is Form.SCALAR and kind.dtype.kind != "b":
            size = _part_size(kind.dtype)
            sizes.add(max(size, 4) if kind.dtype.kind == "f" else size)  # f16 computes as f32
    register = vector_bits // 8
    limit = min(_MOST_REGISTERS_PER_VALUE * register // max(sizes, default=1), register)
    least = min(register // min(sizes, default=1), limit)
    # Each instruction waits on the last, so several chains side by side take little longer.
    work = sum(map(instructions, ops)) + len(terms)
    if any(op.name in ("scf.for", "scf.while") for op in ops):
        chains = 2 if work < 8 * _SHORT_CHAIN else 1
    elif any(len(fold.results) > 2 for fold in folds):  # whose totals fill the registers
        chains = 2
    elif any(op.name in INNER_LOOPS for op in ops[1:]) or (
        loop.name == "ash.fold" and work < _SHORT_CHAIN
    ):
        chains = 4
    else:
        chains = 2
    return Width(least, min(least * chains, limit))


def is_worth_two_bodies(loop: Op) -> bool:
    """False where the work dwarfs the loads, so that a body for unit strides gains nothing."""
    return sum(map(instructions, walk(loop))) < _LONG_BODY


def cost_of_point(host: Builder, block: ir.Block, lanes: int, trips: dict[Op, Value]) -> Value:
    """`trips` bounds the trips of the `scf` loops."""
    work, moved, total = 0, 0, host.size(0)
    for op in ops_of(block):
        work += instructions(op)
        if op.name in ACCESSES:
            moved += type_of(op.operands[0]).dtype.itemsize
        if op.name in INNER_LOOPS or op in trips:
            inner = body(op) if op.name in INNER_LOOPS else blocks_of(op)[-1]
            cost = cost_of_point(host, inner, lanes, trips)
            for size in [trips[op]] if op in trips else sizes_of(op):
                size = size.owner.operands[1] if home(size) == block else size  # a band's, at most
                cost = _capped(host, host.apply("multiply", cost, _capped(host, size)))
            total = host.apply("add", total, cost)
    own = 1 + work * _CYCLE // lanes + moved
    return host.apply("add", total, host.size(own))


def _capped(host: Builder, value: Value) -> Value:
    return host.apply("minimum", host.apply("maximum", value, host.size(0)), host.size(_MOST))
