"""An `ash.packed_kernel` as a launch, whose body finishes one register tile.

The sums have just been stored, so they come from the first-level cache, and the stores of the
results drain while the next tile is multiplied.
"""

from __future__ import annotations

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attribute, body, ops_of, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.packing import WORD_BYTES
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import replace
from anyshape.passes.analysis.accesses import ACCESSES, defined_in
from anyshape.passes.codegen.nests import address_of
from anyshape.passes.codegen.words import WORD
from anyshape.passes.cpu.launches import at_address
from anyshape.passes.cpu.packed_gemm import MOST_VECTORS, TILE_PITCH, TILE_ROWS
from anyshape.passes.cpu.packed_rows import record_bytes
from anyshape.passes.loops import costs
from anyshape.runtime.targets import Target

_PREFETCHED_ROWS = 3 * TILE_ROWS  # A tile has too few columns for the processor to see a stream.
_MOVABLE = {"ash.load", "ash.position", "ash.constant", *ELEMENTWISE}


def launch_tiles(kernel: Op, target: Target) -> None:
    host, inside = Builder.before(kernel), defined_in(kernel)
    *indices, total = body(kernel).arguments
    addresses = {op: address_of(host, op, inside) for op in walk(kernel) if op.name in ACCESSES}
    lanes = target.vector_bits // (8 * WORD_BYTES)
    dense = lanes * MOST_VECTORS * costs.is_worth_two_bodies(kernel)
    settings = {"element": attribute(kernel, "element"), "rank": len(indices) - 1}
    launch = host.op("ash.packed_launch", list(kernel.operands), [], 1, **settings)
    with host.region(launch, 0, [types.SIZE] * 5) as (height, records, sums, column, count):
        simd = host.op("ash.simd", [count], regions=1, lanes=lanes, dense=dense, halves=True)
        with host.region(simd, 0, [types.SIZE]) as (lane,):
            last = host.position(column, 1, lane)
            for op in _alike_in_all_rows(kernel):
                host.move(op)

            def row(number: Value) -> None:
                record = host.position(records, record_bytes(len(indices) - 1), number)
                places = (host.position(record, WORD, k) for k in range(1, len(indices)))
                firsts = [*(host.value("ash.ptr_load", [at], types.SIZE) for at in places), column]
                place = host.position(host.position(sums, TILE_PITCH, number), WORD_BYTES, lane)
                total.replace_all_uses_with(host.value("ash.ptr_load", [place], total.type))
                for op in ops_of(body(kernel))[:-1]:
                    host.move(op)
                for access, (start, steps) in addresses.items():
                    _at_address(access, start, steps, dict(zip(indices, firsts, strict=True)), simd)
                for index, value in zip(indices, [*firsts[:-1], last], strict=True):
                    index.replace_all_uses_with(value)

            host.each(height, row)
            host.end()
        host.end()
    kernel.erase()


def _alike_in_all_rows(kernel: Op) -> list[Op]:
    """The loads and the arithmetic that depend only on the column, such as a bias."""
    *rows, _, total = body(kernel).arguments
    varying, found = {*rows, total}, []
    for op in ops_of(body(kernel)):
        if not len(op.results) or len(op.regions):  # a later load may read what this stores
            break
        if op.name in _MOVABLE and varying.isdisjoint(op.operands):
            found.append(op)
        else:
            varying.update(op.results)
    return found


def _at_address(
    access: Op, start: Value, steps: dict[Value, Value], firsts: dict[Value, Value], simd: Op
) -> None:
    """`firsts` has the kernel's indices at the first lane. The lanes go along the last of them."""
    builder, (*rows, along) = Builder.before(access), firsts
    if along in steps:
        start = Builder.before(simd).position(start, steps[along], firsts[along])
    address = builder.position(
        start, *(e for k in rows if k in steps for e in (steps[k], firsts[k]))
    )
    if along in steps:
        itemsize = type_of(access.operands[0]).dtype.itemsize
        step = Builder.before(simd).size(itemsize)
        address = builder.position(address, step, body(simd).arguments[0])
        if rows[-1] in steps:
            ahead = builder.position(address, steps[rows[-1]], _PREFETCHED_ROWS)
            builder.op("ash.prefetch", [ahead], itemsize=itemsize)
    if looked_up := [e for k, step in steps.items() if k not in firsts for e in (step, k)]:
        address = builder.position(address, *looked_up)
    replace(access, at_address(builder, access, address, {}))
