"""Privatisation: each chunk of a kernel accumulates into a copy of its own, and those are combined.

The chunks are then independent. They depend on sizes alone, so the threads that run them have no
say in how a sum is rounded.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attribute, body
from anyshape.dialect.builder import Builder
from anyshape.dialect.elementwise import can_regroup, neutral
from anyshape.dialect.types import type_of
from anyshape.dialect.views import Term, View
from anyshape.passes.kernels.anatomy import is_ordered, sizes_of
from anyshape.passes.kernels.building import allocate, load, new_kernel, shape_of, volume
from anyshape.passes.kernels.reductions import Accumulator, new_reduction
from anyshape.passes.loops.subscripts import shift_index
from anyshape.passes.loops.transforms.serialize import accumulates, colliding_axes

_GAP_BYTES = 512  # smaller copies are spaced out, so that threads share no line of the cache


def can_privatize(kernel: Op) -> bool:
    pairs = {(op.operands[0], attribute(op, "kind")) for op in accumulates(kernel)}
    if kernel.name != "ash.kernel" or is_ordered(kernel) or len(dict(pairs)) < len(pairs):
        return False
    regroups = all(can_regroup(kind, type_of(target).dtype) for target, kind in pairs)
    return regroups and bool(colliding_axes(kernel))


def targets_of(kernel: Op) -> list[Value]:
    return list(dict.fromkeys(op.operands[0] for op in accumulates(kernel)))


def target_elements(host: Builder, targets: Iterable[Value]) -> Value:
    """How many each chunk needs a copy of, and at least 1."""
    total: Value | int = 0
    for target in targets:
        total = host.add(total, volume(host, shape_of(host, target)))
    return host.apply("maximum", total, 1)


def privatize(kernel: Op, chunks: Value) -> Op:
    """Cuts the first colliding axis, and gives the loop over the chunks, which ends in the kernel.

    If `chunks` is 1, the targets serve as their own copies.
    """
    host, axis, ops = Builder.after(kernel), colliding_axes(kernel)[0], accumulates(kernel)
    size, is_cut = sizes_of(kernel)[axis], host.apply("less", 1, chunks)
    kinds = {op.operands[0]: attribute(op, "kind") for op in ops}
    tables = {ref: copies(host, ref, kind, chunks, is_cut) for ref, kind in kinds.items()}
    each = host.parts_of(size, chunks)

    def iteration(chunk: Value) -> None:
        left = host.apply("subtract", size, host.apply("multiply", chunk, each))
        kernel.operands[axis] = host.apply("maximum", host.apply("minimum", left, each), 0)
        shift_index(body(kernel).arguments[axis], each, chunk, host)
        host.move(kernel)
        redirect_to(ops, tables, chunk)

    loop = host.each(chunks, iteration)
    combine_all(host, kinds, tables, chunks, is_cut)
    return loop


def redirect_to(ops: list[Op], tables: dict[Value, Value], chunk: Value) -> None:
    for op in ops:
        target, value, condition, *indices = op.operands
        operands = [tables[target], value, condition, chunk, *indices]
        Builder.before(op).op(op.name, operands, kind=attribute(op, "kind"))
        op.erase()


def combine_all(
    host: Builder, kinds: dict[Value, str], tables: dict[Value, Value], chunks: Value, is_cut: Value
) -> None:
    for target, kind in kinds.items():
        host.branch(is_cut, [], partial(_combine, host, target, kind, tables[target], chunks))


def copies(host: Builder, target: Value, kind: str, chunks: Value, is_cut: Value) -> Value:
    """An array with one more axis than the target, for the chunks."""
    dtype, shape = type_of(target).dtype, shape_of(host, target)
    axes = range(len(shape))

    def private() -> list[Value]:
        length = host.add(host.multiply(volume(host, shape), dtype.itemsize), 1)
        gap = host.parts_of(_GAP_BYTES, length)
        whole = allocate(host, dtype, [host.apply("multiply", chunks, gap), *shape])
        terms = [Term(0, 0, gap), *(Term(k + 1, k + 1, 1) for k in axes)]
        table = host.view(whole, View([chunks, *shape], [0] * len(terms), terms))
        start = host.constant(neutral(kind, dtype), dtype)
        new_kernel(host, [chunks, *shape], lambda at: host.op("ash.store", [table, start, *at]))
        return [table]

    itself = View([1, *shape], [0] * len(shape), [Term(k, k + 1, 1) for k in axes])
    kinds = [types.ref(dtype, len(shape) + 1)]
    return host.branch(is_cut, kinds, private, lambda: [host.view(target, itself)])[0]


def _combine(host: Builder, target: Value, kind: str, table: Value, chunks: Value) -> None:
    dtype = type_of(target).dtype
    start = host.constant(neutral(kind, dtype), dtype)

    def work(point: list[Value]) -> None:
        reduction = new_reduction(host, [Accumulator(kind, start)], [chunks])
        with host.region(reduction, 0, [types.SIZE]) as (chunk,):
            host.end(load(host, table, [chunk, *point]))
        total = host.apply(kind, load(host, target, point), reduction.result)
        host.op("ash.store", [target, total, *point])

    kernel = new_kernel(host, shape_of(host, target), work)
    for mark in ("in_place", "across"):  # the copies are dense, so one version will do
        kernel.attributes[mark] = ir.UnitAttr.get()
