"""A kernel's short last axis, as accumulators side by side in its reduction.

In `(weights[:, :, None] * vectors).sum(axis=1)`, all components can then share each weight.
"""

from __future__ import annotations

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, body, ops_of, replace
from anyshape.dialect.builder import Builder, known
from anyshape.passes.cpu.directions import WIDE_ROW
from anyshape.passes.cpu.schedules.merge_siblings import Member, merge
from anyshape.passes.kernels.anatomy import sizes_of

_USUAL_MOST = 4  # coordinates, or channels


def copies_for(kernel: Op) -> int:
    """How many copies of its body cover the last axis, if that is short. 0 if it cannot be so."""
    member = Member(kernel)
    if kernel.name != "ash.kernel" or len(member.axes) < 2 or not member.loops:
        return 0
    if not member.is_plain or "in_place" in kernel.attributes:
        return 0
    length = known(sizes_of(kernel)[-1])
    copies = length if isinstance(length, int) else _USUAL_MOST
    return copies if copies * len(member.loops[0].results) <= 6 else 0


def is_short(host: Builder, kernel: Op) -> Value:
    """Whether the copies cover the last axis, and the one before it can fill the lanes."""
    *_, row, length = sizes_of(kernel)
    pairs = ((1, length), (length, copies_for(kernel)), (WIDE_ROW, row))
    return host.all_of(*(host.apply("less_equal", *map(host.size, pair)) for pair in pairs))


def unrolled(host: Builder, kernel: Op, shared: Op) -> tuple[Op, Op]:
    """A copy without the last axis, and its one copy of a load that does not move along that axis.

    Where the axis is shorter than the copies are many, the spare ones repeat its last point.
    """
    *sizes, length = sizes_of(kernel)
    last = host.size(host.add(length, -1))
    places = [host.apply("minimum", host.size(k), last) for k in range(copies_for(kernel))]
    merged, loads = None, []
    for place in places:
        copy = host.op("ash.kernel", sizes, regions=1, ordered=False)
        with host.region(copy, 0, [types.SIZE] * len(sizes)) as axes:
            mapping = dict(zip(body(kernel).arguments, [*axes, place], strict=True))
            for op in ops_of(body(kernel)):
                host.clone(op, mapping)
        loads.append(mapping[shared.result].owner.operation)
        merged = copy if merged is None else merge(Member(merged), Member(copy))
    for load in loads[1:]:
        replace(load, [loads[0].result])
    assert merged is not None
    return merged, loads[0]
