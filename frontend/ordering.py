"""The order in memory of joined arrays, by NumPy's rule.

For each pair of its axes that are both longer than 1, a part either prefers them swapped or kept
in C order. A pair is swapped only if some part prefers that and none objects. These votes take two
bits for each pair, so those of any number of parts are combined by a bitwise or.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from itertools import combinations
from typing import Any, TypeAlias

from anyshape.dialect.types import I64
from anyshape.frontend import layout, memory, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.tensors import Tensor, Window, apply
from anyshape.frontend.values import Array

OrderBits: TypeAlias = list[Tensor]  # of `i64` words

_SWAP, _KEEP = 1, 2
_PAIRS_IN_A_WORD = 31


def _number(value: int) -> Tensor:
    return tensors.constant(value, I64)


def _fields(rank: int) -> dict[tuple[int, int], tuple[int, int]]:
    """For each pair of axes, its word and how far up that its bits are."""
    places = (divmod(k, _PAIRS_IN_A_WORD) for k in range(rank * rank))
    pairs = zip(combinations(range(rank), 2), places, strict=False)
    return {pair: (word, 2 * place) for pair, (word, place) in pairs}


def order_words(rank: int) -> int:
    return len({word for word, _ in _fields(rank).values()})


def order_bits_of(part: Tensor) -> OrderBits:
    rank, zero = len(part.shape), _number(0)
    words = [zero] * order_words(rank)

    def step(axis: int) -> Tensor:
        return apply("absolute", layout.spacing(part, axis))

    for (outer, inner), (word, shift) in _fields(rank).items():
        sizes = part.shape[outer], part.shape[inner]
        if 1 not in sizes:
            keeps = apply("less_equal", step(inner), step(outer))
            vote = apply("select", keeps, _number(_KEEP << shift), _number(_SWAP << shift))
            longer = (apply("not_equal", tensors.of_size(size), _number(1)) for size in sizes)
            vote = apply("select", apply("bitwise_and", *longer), vote, zero)
            words[word] = apply("bitwise_or", words[word], vote)
    return words


def order_bits_of_parts(parts: Sequence[Tensor]) -> OrderBits:
    columns = zip(*map(order_bits_of, parts), strict=True)
    return [reduce(partial(apply, "bitwise_or"), column) for column in columns]


def order_bits_of_rows(rows: Any) -> OrderBits:
    """Of an array, or of anything else whose length is known only at run time."""
    if isinstance(rows, Array) and not rows.contiguous:
        values = memory.read(rows)
        return order_bits_of(values.seen_through(Window.of_axes(values.shape, range(1, rows.ndim))))
    return rows.order_bits() if hasattr(rows, "order_bits") else []


def ordered(values: Tensor, order_bits: OrderBits, new_axis: int | None = None) -> Tensor:
    """The values in the order that was voted for. The voters did not have `new_axis`."""
    rank = len(values.shape)
    if not order_bits or sum(size != 1 for size in values.shape) < 2:
        return tensors.in_order(values)
    axes = [axis for axis in range(rank) if axis != new_axis]
    votes = {
        (axes[a], axes[b]): apply(
            "bitwise_and",
            apply("right_shift", order_bits[word], _number(shift)),
            _number(_SWAP | _KEEP),
        )
        for (a, b), (word, shift) in _fields(len(axes)).items()
    }
    return layout.nested(values, [current().symbol(place.ir) for place in _places(rank, votes)])


def _places(rank: int, votes: dict[tuple[int, int], Tensor]) -> list[Tensor]:
    """Each axis's place from the outside in, by an insertion sort that starts from C order.

    An axis goes before the outermost one that it swaps with, but passes none that it stays behind.
    """
    places: list[Tensor] = []
    for axis in range(rank):
        pairs = [(at, votes[k, axis]) for k, at in enumerate(places) if (k, axis) in votes]
        barrier, own = _number(-1), _number(axis)
        for place, vote in pairs:
            stays = apply("less", _number(_SWAP), vote)
            barrier = apply("select", stays, apply("maximum", barrier, place), barrier)
        for place, vote in pairs:
            swaps = apply("equal", vote, _number(_SWAP))
            passes = apply("bitwise_and", swaps, apply("less", barrier, place))
            own = apply("select", passes, apply("minimum", own, place), own)
        places = [apply("add", at, apply("less_equal", own, at).cast(I64)) for at in places]
        places.append(own)
    return places
