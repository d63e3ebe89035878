"""Whether the lanes of a kernel go *along* its inner loops, or *across* its own points."""

from __future__ import annotations

from functools import partial

from anyshape.dialect.access import Op, Value, body, ops_of
from anyshape.dialect.builder import Builder, known
from anyshape.dialect.types import type_of
from anyshape.passes.cpu.nests import Nest

LONG_LOOP = 256  # from here on, adding up its lanes is a small part of an inner loop
WIDE_ROW = 16  # points that are enough for the lanes to go across

_TINY_LOOP = 4
_SHORT_LOOP = 16  # below this, adding up the lanes costs more than gathering them


def goes_across(host: Builder, nest: Nest, leaf: Op) -> Value | bool:
    """Judged by one innermost loop. True if it is known now."""
    length, index, row = nest.sizes_of(leaf)[-1], body(leaf).arguments[-1], nest.row_length
    if isinstance(fixed := known(length), int) and fixed <= _TINY_LOOP:
        return True
    both, either = (partial(host.apply, name) for name in ("bitwise_and", "bitwise_or"))

    def below(a: Value | int, b: Value | int) -> Value:
        return host.apply("less", host.size(a), host.size(b))

    def is_gapped(access: Op, step: Value) -> Value:
        sizes = map(host.size, (0, type_of(access.operands[0]).dtype.itemsize))
        return both(*(host.apply("not_equal", step, size) for size in sizes))

    gaps_along = gaps_across = host.flag(False)
    for access in filter(nest.addresses.__contains__, ops_of(body(leaf))):
        address = nest.addresses[access]
        if index in address.steps:
            gaps_along = either(gaps_along, is_gapped(access, address.steps[index]))
        if address.operand is not None:
            gaps_across = either(gaps_across, is_gapped(access, nest.step_in_row(address.operand)))
    short = both(below(length, _SHORT_LOOP), below(length, row))
    roomy = both(below(length, LONG_LOOP), below(WIDE_ROW - 1, row))
    suits = either(both(gaps_along, below(1, row)), roomy)
    return either(short, both(suits, host.apply("invert", gaps_across)))
