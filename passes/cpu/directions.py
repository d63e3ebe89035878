"""Whether the lanes of a kernel go *along* its inner loops, or *across* its own points."""

from __future__ import annotations

from functools import partial

from anyshape.dialect.access import Op, Value, body, walk
from anyshape.dialect.builder import Builder, known
from anyshape.dialect.types import type_of
from anyshape.passes.analysis.accesses import is_in_place
from anyshape.passes.analysis.indices import ranges_of
from anyshape.passes.codegen.nests import Nest
from anyshape.passes.kernels.anatomy import inner_loops, instructions, leaf_loops
from anyshape.passes.loops.costs import LONG_LOOP, WIDE_ROW

_TINY_LOOP = 4
_WORTH_GATHERING = 10  # instructions for each access
SHORT_LOOP = 16  # below this, adding up the lanes costs more than gathering them
# The longest rows that repay transposing: for one reduction, for several, and for all operands.
_ONE_REDUCTION_BYTES, _REDUCTIONS_BYTES, _STAGED_BYTES = 112, 288, 768


def goes_across(host: Builder, nest: Nest, leaves: list[Op], sequential: list[Op]) -> Value | bool:
    """Only if that suits innermost loops of every length. True if it is known now."""
    longest = _longest_staged(nest, leaves)
    if not all(nest.inside.isdisjoint(nest.sizes_of(leaf)) for leaf in leaves):
        leaves, sequential = [], leaves + sequential  # whose lengths the host does not know
    kinds = {tuple(nest.sizes_of(leaf)): leaf for leaf in reversed(leaves)}.values()
    votes = [vote for leaf in kinds if (vote := _suits(host, nest, leaf, longest)) is not None]
    votes += [_beats_scalars(host, nest, loop) for loop in sequential]
    return host.all_of(*votes) if votes else True


def short_lengths(nest: Nest, loop: Op) -> list[Value]:
    """If these are all short, the lanes go across an inner loop, such as that over `j` in a
    triangle of pairs. None of them, if they never do."""
    lengths = [nest.sizes_of(leaf)[-1] for leaf in leaf_loops(loop)]
    is_around_leaves = inner_loops(loop) == leaf_loops(loop)
    return lengths if is_around_leaves and nest.inside.isdisjoint(lengths) else []


def _beats_scalars(host: Builder, nest: Nest, loop: Op) -> Value:
    """Lanes cannot go along a sequential loop. Across, they must not be mostly gathered, unless
    each iteration would otherwise wait for the floats of the last."""
    ops = walk(loop)
    moving = [op for op in ops if op in nest.addresses and nest.addresses[op].operand is not None]
    has_room = host.apply("less_equal", _TINY_LOOP, nest.row_length)
    state = [*loop.results, *(op.operands[1] for op in ops if op.name == "ash.store")]
    waits = (len(loop.results) or is_in_place(loop)) and any(map(_is_float, state))
    if waits or sum(map(instructions, ops)) >= _WORTH_GATHERING * len(moving):
        return has_room
    gaps = [
        _is_gapped(host, op, nest.step_in_row(nest.addresses[op].operand or 0)) for op in moving
    ]
    return host.all_of(has_room, *(host.apply("invert", gap) for gap in gaps))


def _is_float(value: Value) -> bool:
    return type_of(value).dtype.kind in "fc"


def _is_gapped(host: Builder, access: Op, step: Value) -> Value:
    sizes = map(host.size, (0, type_of(access.operands[0]).dtype.itemsize))
    return host.all_of(*(host.apply("not_equal", step, size) for size in sizes))


def _suits(host: Builder, nest: Nest, leaf: Op, longest: int) -> Value | None:
    """None if it always does. Rows up to the `longest` are worth transposing."""
    length, index, row = nest.sizes_of(leaf)[-1], body(leaf).arguments[-1], nest.row_length
    if isinstance(fixed := known(length), int) and fixed <= _TINY_LOOP:
        return None
    both, either = (partial(host.apply, name) for name in ("bitwise_and", "bitwise_or"))

    def below(a: Value | int, b: Value | int) -> Value:
        return host.apply("less", a, b)

    is_gapped = partial(_is_gapped, host)
    gaps_along = gaps_across = host.flag(False)
    for access in filter(nest.addresses.__contains__, walk(leaf)):
        address = nest.addresses[access]
        if index in address.steps:
            gaps_along = either(gaps_along, is_gapped(access, address.steps[index]))
        if address.operand is not None:
            gaps_across = either(gaps_across, is_gapped(access, nest.step_in_row(address.operand)))
    short = both(below(length, SHORT_LOOP), below(length, row))
    if longest >= SHORT_LOOP:
        short = either(short, both(below(length, longest + 1), below(2 * longest, row)))
    roomy = both(below(length, LONG_LOOP), below(WIDE_ROW - 1, row))
    suits = either(both(gaps_along, below(1, row)), roomy)
    return either(short, both(suits, host.apply("invert", gaps_across)))


def _longest_staged(nest: Nest, leaves: list[Op]) -> int:
    """Up to this length, it is faster for the runtime to transpose the rows."""
    itemsizes = list({row.ref: row.itemsize for row in nest.rows}.values())
    addresses = [nest.addresses[op] for leaf in leaves for op in walk(leaf) if op in nest.addresses]
    walked = {address.operand for address in addresses if address.steps} - {None}
    if not itemsizes or walked - {row.operand for row in nest.rows} or set(itemsizes) - {4, 8}:
        return 0
    most = _STAGED_BYTES // sum(itemsizes)
    if all(leaf not in nest.per_point and ranges_of(leaf.parent.operation) for leaf in leaves):
        return most  # since a loop around them reads each row again and again
    reductions = sum(len(leaf.results) for leaf in leaves)
    widest = (_REDUCTIONS_BYTES if reductions > 1 else _ONE_REDUCTION_BYTES) // max(itemsizes)
    widest += sum(map(instructions, nest.per_point))  # which would otherwise have no lanes
    return min(widest, most)
