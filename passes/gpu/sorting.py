"""Writes a sort as a bitonic network: a loop of steps that each compare all pairs at once."""

from __future__ import annotations

from functools import partial

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attribute
from anyshape.dialect.builder import Builder
from anyshape.dialect.views import Term, View
from anyshape.passes.kernels.building import dense_buffer


def sort_as_network(op: Op, sizes: list[Value]) -> None:
    """Every pair puts its lesser key first, so keys beyond the end need no padding."""
    builder, keys = Builder.before(op), op.operands[0]
    apply, number, to_buffer = builder.apply, builder.size, partial(dense_buffer, builder)

    def counting(axis: int) -> Value:
        line = builder.value("ash.iota", [sizes[axis]], types.value_type(types.I64, 1))
        return builder.view(line, View(sizes, [0], [Term(0, axis, 1)]))

    def step(state: list[Value]) -> tuple[Value, list[Value]]:
        run, flip, *refs = state
        *rows, own = map(counting, range(len(sizes)))
        mirrored = apply("bitwise_xor", own, flip)
        partner = apply("select", apply("less", mirrored, sizes[-1]), mirrored, own)
        mine = [builder.read(ref, sizes) for ref in refs]
        theirs = [builder.value("ash.gather", [each, *rows, partner], each.type) for each in mine]
        precedes = apply("less", theirs[0], mine[0])
        if len(refs) > 1:  # positions settle ties, which makes the order stable
            tie = apply(
                "bitwise_and", apply("equal", theirs[0], mine[0]), apply("less", theirs[1], mine[1])
            )
            precedes = apply("bitwise_or", precedes, tie)
        takes = apply("equal", precedes, apply("less", own, partner))
        moved = map(partial(apply, "select", takes), theirs, mine)

        # A merge of two runs pairs each key with its mirror image, and then at halving distances.
        is_first = apply("equal", flip, apply("subtract", run, number(1)))
        halved = apply(
            "right_shift", apply("select", is_first, run, apply("add", flip, flip)), number(2)
        )
        goes_on = apply("less", number(0), halved)
        longer = apply("select", goes_on, run, apply("add", run, run))
        flip = apply("select", goes_on, halved, apply("subtract", longer, number(1)))
        again = apply("bitwise_or", goes_on, apply("less", run, sizes[-1]))
        return again, [longer, flip, *map(to_buffer, moved)]

    columns = [keys, counting(len(sizes) - 1)][: 1 + attribute(op, "positions")]
    *_, result = builder.repeat([number(2), number(1), *map(to_buffer, columns)], step)
    op.result.replace_all_uses_with(builder.read(result, sizes))
