"""An `ash.packed_kernel` as a launch, whose body finishes one register tile.

The sums have just been stored, so they come from the first-level cache, and the stores of the
results drain while the next tile is multiplied.
"""

from __future__ import annotations

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attribute, body, ops_of, walk
from anyshape.dialect.builder import Builder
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


def launch_tiles(kernel: Op, target: Target) -> None:
    host, inside = Builder.before(kernel), defined_in(kernel)
    *indices, total = body(kernel).arguments
    addresses = {op: address_of(host, op, inside) for op in walk(kernel) if op.name in ACCESSES}
    lanes = target.vector_bits // (8 * WORD_BYTES)
    dense = lanes * MOST_VECTORS * costs.is_worth_two_bodies(kernel)
    settings = {"element": attribute(kernel, "element"), "rank": len(indices) - 1}
    launch = host.op("ash.packed_launch", list(kernel.operands), [], 1, **settings)
    with host.region(launch, 0, [types.SIZE] * 5) as (height, records, sums, column, count):

        def row(number: Value) -> None:
            record = host.position(records, record_bytes(len(indices) - 1), number)
            places = (host.position(record, WORD, k) for k in range(1, len(indices)))
            firsts = [*(host.value("ash.ptr_load", [at], types.SIZE) for at in places), column]
            own = host.position(sums, TILE_PITCH, number)
            simd = host.op("ash.simd", [count], regions=1, lanes=lanes, dense=dense)
            with host.region(simd, 0, [types.SIZE]) as (lane,):
                place = host.position(own, WORD_BYTES, lane)
                total.replace_all_uses_with(host.value("ash.ptr_load", [place], total.type))
                numbers = [*firsts[:-1], host.position(column, 1, lane)]
                for op in ops_of(body(kernel)):
                    host.move(op)
            for access, (start, steps) in addresses.items():
                _at_address(access, start, steps, dict(zip(indices, firsts, strict=True)), simd)
            for index, value in zip(indices, numbers, strict=True):
                index.replace_all_uses_with(value)

        host.each(height, row)
        host.end()
    kernel.erase()


def _at_address(
    access: Op, start: Value, steps: dict[Value, Value], firsts: dict[Value, Value], simd: Op
) -> None:
    """`firsts` has the kernel's indices at the first lane. The lanes go along the last of them."""
    builder, along = Builder.before(access), list(firsts)[-1]
    pairs = [e for index in firsts if index in steps for e in (steps[index], firsts[index])]
    address = Builder.before(simd).position(start, *pairs)
    if along in steps:
        itemsize = type_of(access.operands[0]).dtype.itemsize
        address = builder.position(
            address, Builder.before(simd).size(itemsize), body(simd).arguments[0]
        )
        for down in (steps[index] for index in list(firsts)[-2:-1] if index in steps):
            ahead = builder.position(address, down, _PREFETCHED_ROWS)
            builder.op("ash.prefetch", [ahead], itemsize=itemsize)
    if looked_up := [e for k, step in steps.items() if k not in firsts for e in (step, k)]:
        address = builder.position(address, *looked_up)
    replace(access, at_address(builder, access, address, {}))
