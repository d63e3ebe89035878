"""The totals of a fold: how they start, and how two of them combine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from anyshape.dialect.access import (
    Op,
    Value,
    attribute,
    body,
    constant_of,
    made_by,
    producer,
    yields,
)
from anyshape.dialect.builder import Builder, to_attribute


class Total(NamedTuple):
    kind: str  # the elementwise op that combines
    identity: Value
    is_widened: bool = False  # its terms are cast to wider floats only for the sake of long sums


def new_fold(builder: Builder, totals: Sequence[Total], sizes: Sequence[Value]) -> Op:
    """The caller gives it a body."""
    identities, kinds = [total.identity for total in totals], [total.kind for total in totals]
    results = [identity.type for identity in identities]
    fold = builder.op("ash.fold", [*identities, *sizes], results, 1, kind=" ".join(kinds))
    if widened := [number for number, total in enumerate(totals) if total.is_widened]:
        fold.attributes["widened"] = to_attribute(widened)
    return fold


def totals_of(loop: Op) -> list[Total]:
    """None, unless it is a fold."""
    if loop.name != "ash.fold":
        return []
    widened = attribute(loop, "widened") if "widened" in loop.attributes else ()
    kinds = attribute(loop, "kind").split()
    return [Total(kind, loop.operands[k], k in widened) for k, kind in enumerate(kinds)]


def narrowed(loop: Op, values: Sequence[Value]) -> list[Value]:
    """What a fold or a copy of it yields, without the casts that widen it."""
    pairs = zip(totals_of(loop), values, strict=True)
    return [value.owner.operands[0] if total.is_widened else value for total, value in pairs]


def combine(builder: Builder, loop: Op, a: Sequence[Value], b: Sequence[Value]) -> list[Value]:
    return [
        builder.apply(total.kind, *pair) for total, *pair in zip(totals_of(loop), a, b, strict=True)
    ]


def add_combiner(builder: Builder, loop: Op, target: Op, kinds: Sequence[ir.Type]) -> None:
    """Fills the second region of an op that stands for the fold, for values of these types."""
    with builder.region(target, 1, [*kinds, *kinds]) as both:
        builder.end(*combine(builder, loop, both[: len(kinds)], both[len(kinds) :]))


def is_search(loop: Op) -> bool:
    """Whether it finds the first place where a condition holds, as `argmax` does."""
    totals = totals_of(loop)
    select = made_by(yields(body(loop))[0], "ash.select") if len(totals) == 1 else None
    if select is None or totals[0].kind != "minimum":
        return False
    _, place, missing = select.operands
    return constant_of(missing) == constant_of(totals[0].identity) and _never_falls(place, loop)


def _never_falls(place: Value, loop: Op) -> bool:
    op = producer(place)
    if op is not None and op.name in ("ash.add", "ash.multiply"):
        return all(_never_falls(value, loop) for value in op.operands)
    return place in (*body(loop).arguments, *list(loop.operands)[1:])
