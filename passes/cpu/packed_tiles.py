"""`tile-packed`: cuts each `ash.packed_gemm` into blocks for the threads and the caches.

With its epilogue, a block becomes an `ash.packed_kernel`, and the product gets no memory. That
needs dense rows. Otherwise the epilogue follows the block, so that the runtime can transpose it.
"""

from __future__ import annotations

from functools import partial

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attribute, block_of, body, ops_of, walk
from anyshape.dialect.builder import Builder, to_attribute
from anyshape.dialect.packing import PANEL
from anyshape.dialect.types import type_of
from anyshape.passes.analysis.accesses import ACCESSES, defined_in
from anyshape.passes.codegen.nests import address_of
from anyshape.passes.cpu.packed_gemm import TILE_ROWS
from anyshape.passes.kernels.building import Range, allocate, cut, shape_of, volume
from anyshape.passes.loops.boxes import each_box, even_extents, place
from anyshape.passes.loops.subscripts import shift_index

_LEFT_ELEMENTS = 36 << 10  # of a block, which keeps them in the second-level cache
_LEAST_ROWS, _MOST_ROWS = 48, 192  # each block unpacks its panels again
_READING_ROWS = 4  # fetching a panel takes as long as multiplying it by this many rows
_GROUP = 4  # panels, of which a block takes a multiple
_BLOCKS = 48  # to aim for
_FEW_BLOCKS, _FEWEST_ROWS = 16, 18  # Threads share fewer blocks so unevenly that smaller ones pay.
_LEAST_WORK, _MOST_WORK = 1 << 17, 1 << 25  # multiplications in a block


def tile_packed(function: Op) -> bool:
    gemms = [op for op in walk(function) if op.name == "ash.packed_gemm"]
    for gemm in gemms:
        _tile(gemm)
    return bool(gemms)


def _clipped(host: Builder, value: Value, low: int, high: int) -> Value:
    return host.apply("minimum", host.apply("maximum", value, low), high)


def _shareable_rows(host: Builder, rows: list[Value], panels: Value) -> Value:
    work = volume(host, [*rows, host.parts_of(panels, _GROUP)])
    return host.apply("maximum", host.apply("floor_divide", work, _FEW_BLOCKS), _FEWEST_ROWS)


def _extents(host: Builder, rows: list[Value], panels: Value, depth: Value) -> list[Value]:
    """Along each axis of the rows, and then in panels."""
    depth = host.apply("maximum", depth, 1)
    wanted = _clipped(
        host, host.apply("floor_divide", _LEFT_ELEMENTS, depth), _LEAST_ROWS, _MOST_ROWS
    )
    wanted = host.apply("minimum", wanted, _shareable_rows(host, rows, panels))
    extents = even_extents(host, rows, wanted, TILE_ROWS)
    taken = [host.apply("minimum", *pair) for pair in zip(rows, extents, strict=True)]
    whole, each = (
        volume(host, [host.apply("maximum", volume(host, sizes), _READING_ROWS), depth, PANEL])
        for sizes in (rows, taken)
    )
    share = host.apply("floor_divide", volume(host, [whole, panels]), _BLOCKS)
    work = _clipped(host, share, _LEAST_WORK, _MOST_WORK)
    return [*extents, volume(host, [host.parts_of(work, host.multiply(each, _GROUP)), _GROUP])]


def _tile(gemm: Op) -> None:
    epilogue = None
    if "epilogue" in gemm.attributes:
        ops = ops_of(block_of(gemm))
        epilogue = next(op for op in ops[ops.index(gemm) :] if op.name == "ash.kernel")
    host = Builder.after(epilogue or gemm)
    host.location = gemm.location
    target, left, *packed = gemm.operands
    kind, shape = type_of(target), shape_of(host, left)
    rank, is_depthwise = kind.rank - 1, attribute(gemm, "element") == "depthwise"
    rows, depth = shape[:rank], volume(host, shape[rank : len(shape) - is_depthwise])
    panels, allowed = host.dim(packed[0], 0), host.flag(True)
    if epilogue:  # which may cover less than the product, whose last panel is filled up
        axes = attribute(gemm, "epilogue")
        *rows, columns = (epilogue.operands[k] if k >= 0 else host.size(1) for k in axes)
        panels = host.parts_of(columns, PANEL)
        is_dense = _is_dense(host, epilogue, axes[-1], target)

    def block(box: list[Range]) -> None:
        host.op("ash.share", [allowed], least=-1)
        *own, group = box
        start, size = (volume(host, [number, PANEL]) for number in group)
        taps = [(host.size(0), each) for each in shape[rank:-1]]
        factor = cut(host, left, [*own, *taps, (start, size)] if is_depthwise else own)
        words, *factors = (cut(host, each, [group]) for each in packed)
        if not epilogue:
            place(host, gemm, [cut(host, target, [*own, (start, size)]), factor, words, *factors])
            return
        width = host.apply("minimum", size, host.apply("subtract", columns, start))
        for axis, (first, length) in zip(axes, [*own, (start, width)], strict=True):
            if axis >= 0:
                shift_index(body(epilogue).arguments[axis], host.size(1), first, host)
                epilogue.operands[axis] = length

        def apart() -> None:
            sums = allocate(host, kind.dtype, [*(length for _, length in own), size])
            place(host, gemm, [sums, factor, words, *factors])
            for op in [op for op in ops_of(body(epilogue)) if target in op.operands]:
                op.operands[0] = sums
                for port, axis in enumerate(axes, 1):
                    op.operands[port] = body(epilogue).arguments[axis] if axis >= 0 else zero
            host.move(epilogue)

        zero = host.size(0)
        joined = partial(_join, host, gemm, epilogue, [factor, words, width, *factors])
        host.branch(is_dense, [], joined, apart)

    loop = each_box(host, [*rows, panels], _extents(host, rows, panels, depth), block)
    loop.attributes["tiles"] = to_attribute(True)


def _is_dense(host: Builder, kernel: Op, axis: int, product: Value) -> Value:
    """Whether all that moves along this axis of the kernel does so by one item."""
    inside, index, tests = defined_in(kernel), body(kernel).arguments[axis], [host.flag(axis >= 0)]
    for op in (op for op in walk(kernel) if op.name in ACCESSES and op.operands[0] != product):
        if (step := address_of(host, op, inside)[1].get(index)) is not None:
            tests.append(host.apply("equal", step, type_of(op.operands[0]).dtype.itemsize))
    return host.all_of(*tests)


def _join(host: Builder, gemm: Op, kernel: Op, operands: list[Value]) -> None:
    """A new op with a copy of the kernel's body."""
    product, axes = gemm.operands[0], attribute(gemm, "epilogue")
    joined = host.op("ash.packed_kernel", operands, regions=1, element=attribute(gemm, "element"))
    kinds = [*[types.SIZE] * len(axes), types.scalar(type_of(product).dtype)]
    with host.region(joined, 0, kinds) as (*indices, total):
        pairs = zip(axes, indices, strict=True)
        mapping = {body(kernel).arguments[axis]: index for axis, index in pairs if axis >= 0}
        for op in ops_of(body(kernel)):
            if product in op.operands:
                mapping[op.result] = total
            else:
                host.clone(op, mapping)
