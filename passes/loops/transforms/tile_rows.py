"""Tiling of a matmul's rows, with its producers fused into each tile.

What they pass to each other then takes memory for one tile, not for all rows. "Rows" are all axes
of the result but the last, so a tile may span several matrices of a batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from anyshape.dialect.access import Op, Value, ancestor_in, block_of, body, ops_of, walk
from anyshape.dialect.builder import Builder, is_number
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import made_by, uses
from anyshape.dialect.views import Term, View
from anyshape.passes.analysis.accesses import ACCESSES, Footprint, element_of, through_views
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.analysis.indices import Index, Span
from anyshape.passes.kernels.anatomy import is_ordered, sizes_of
from anyshape.passes.kernels.building import Range, allocate, cut, emit, shape_of
from anyshape.passes.loops.boxes import each_box, place
from anyshape.passes.loops.subscripts import shift_index


class Chain(NamedTuple):
    producers: list[Op]  # kernels and matmuls, in order
    last: Op
    temporaries: list[Value]  # what the producers write. The first is under the last's left factor.
    steps: list[Index]  # along each axis of that, for a step along the factor's. 0 broadcasts.


def chain_of(last: Op, aliases: Aliases) -> Chain | None:
    """The producers of a matmul's left factor that can go a tile at a time, back to any matmuls."""
    target, left, right = last.operands
    spans = [Span() for _ in range(type_of(left).rank)]
    source, subscripts = through_views(left, list(map(Index.of, spans)))
    if left.type != target.type or source.type != left.type or right in (left, source):
        return None
    steps, rests = zip(*map(Index.split, subscripts, spans), strict=True)
    if any(rest.terms for rest in rests) or (left != source and len(uses(left)) > 1):
        return None
    chain = Chain([], last, [], list(steps))
    readers, pending = {last if left == source else left.owner.operation}, [source]
    while pending:
        ref = pending.pop()
        if ref not in chain.temporaries and (writer := _producer(ref, readers, chain, aliases)):
            chain.producers.append(writer)
            chain.temporaries.append(ref)
            readers.add(writer)
            pending += [op.operands[0] for op in walk(writer) if op.name in ACCESSES]
    if not chain.producers:
        return None
    positions = {op: number for number, op in enumerate(ops_of(block_of(last)))}
    chain.producers.sort(key=positions.__getitem__)
    span = list(positions)[positions[chain.producers[0]] : positions[last]]
    return chain if _can_wait(chain, span, aliases) else None


def _rows(ref: Value) -> list[Value]:
    """Of a new array."""
    return list(ref.owner.operands)[: type_of(ref).rank - 1]


def _producer(ref: Value, readers: set[Op], chain: Chain, aliases: Aliases) -> Op | None:
    """The one other op that uses a new array, if each row of it is made and used apart."""
    alloc, block = made_by(ref, "ash.alloc"), block_of(chain.last)
    if alloc is None or block_of(alloc) != block:
        return None
    users = {ancestor_in(block, user) for user, _ in uses(ref)}
    if len(users - readers) != 1 or _rows(ref) != _rows([*chain.temporaries, ref][0]):
        return None
    [writer] = users - readers
    sharing = [writer, *users.intersection(chain.producers)]
    if Footprint.of([writer], aliases).written != {aliases.group(ref)}:
        return None
    if chain.temporaries and len(sharing) < len(users):  # it is the last matmul's other factor
        return None
    is_local = all(_keeps_to_rows(op, ref) for op in sharing)
    return writer if is_local and writer.is_before_in_block(chain.last) else None


def _keeps_to_rows(op: Op, ref: Value) -> bool:
    """Whether the op's first axes are the array's rows, wherever it touches the array."""
    if op.name == "ash.gemm":
        target, left, right = op.operands
        return bool(ref == target and ref not in (left, right) and left.type == target.type)
    walked = [size for size in _rows(ref) if not is_number(size, 1)]
    if op.name != "ash.kernel" or is_ordered(op) or sizes_of(op)[: len(walked)] != walked:
        return False
    axes = iter(body(op).arguments)
    own = tuple(Index.of(0 if is_number(size, 1) else next(axes)) for size in _rows(ref))
    users = (user for user in walk(op) if ref in user.operands)
    return all(user.name in ACCESSES and element_of(user).subscripts[:-1] == own for user in users)


def _can_wait(chain: Chain, span: list[Op], aliases: Aliases) -> bool:
    """Whether the producers can move down to the last matmul, over the other ops of the span."""
    moving = Footprint()
    for op in span:
        if op in chain.producers:
            moving |= Footprint.of([op], aliases)
        elif moving.conflicts(Footprint.of([op], aliases)):
            return False
    return Footprint.of([chain.last], aliases).written.isdisjoint(moving.touched)


def tile_rows(chain: Chain, extents: Sequence[Value]) -> Op:
    """Gives the loop over the tiles, whose iterations are independent.

    No extent may be 0. A matmul needs a dense target, so after an extent above 1, each has to cover
    its whole axis.
    """
    host, (target, left, right) = Builder.after(chain.last), chain.last.operands
    *rows, _ = shape_of(host, target)
    steps = [emit(host, step) for step in chain.steps]

    def iteration(tile: list[Range]) -> None:
        needed = [_stretched(host, *part, step) for part, step in zip(tile, steps, strict=False)]
        small = {ref: _shrunk(host, ref, needed) for ref in chain.temporaries}
        for op in chain.producers:
            if op.name == "ash.gemm":
                own, a, b = op.operands
                place(host, op, [small[own], cut(host, a, needed), cut(host, b, needed[:-1])])
            else:
                _place_kernel(host, op, small, needed)
        shape = [*(size for _, size in tile), shape_of(host, left)[-1]]
        terms = [Term(axis, axis, step) for axis, step in enumerate(steps)]
        factor = host.view(small[chain.temporaries[0]], View(shape, [0] * len(shape), terms))
        place(host, chain.last, [cut(host, target, tile), factor, cut(host, right, tile[:-1])])

    return each_box(host, rows, extents, iteration)


def _stretched(host: Builder, start: Value, size: Value, step: Value) -> Range:
    """What a range covers at a step."""
    if is_number(step, 1):
        return start, size
    span = host.add(host.multiply(host.add(size, -1), step), 1)
    return host.size(host.multiply(start, step)), host.size(span)


def _shrunk(host: Builder, ref: Value, tile: list[Range]) -> Value:
    small = allocate(
        host, type_of(ref).dtype, [*(size for _, size in tile), shape_of(host, ref)[-1]]
    )
    small.owner.attributes["zeroed"] = ref.owner.attributes["zeroed"]
    return small


def _place_kernel(host: Builder, kernel: Op, small: dict[Value, Value], tile: list[Range]) -> None:
    """Its indices move with the tile, except in the rows of the temporaries."""
    accesses = [op for op in walk(kernel) if op.name in ACCESSES and op.operands[0] in small]
    pairs = zip(tile, _rows(next(iter(small))), strict=True)
    walked = [(axis, part) for axis, (part, size) in enumerate(pairs) if not is_number(size, 1)]
    for index, (_, (start, _)) in zip(body(kernel).arguments, walked, strict=False):
        shift_index(index, host.size(1), start, host)
    for op in accesses:
        op.operands[0] = small[op.operands[0]]
        for index, (axis, _) in zip(body(kernel).arguments, walked, strict=False):
            op.operands[len(op.operands) - len(tile) - 1 + axis] = index
    place(host, kernel, [size for _, (_, size) in walked])
