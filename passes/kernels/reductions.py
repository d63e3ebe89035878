"""The accumulators of a reduction: how they start, and how two of them combine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from anyshape.dialect.access import Op, Value, attribute, body, ops_of, walk, yields
from anyshape.dialect.builder import Builder, to_attribute
from anyshape.dialect.types import FLAG
from anyshape.dialect.usedef import constant_of, made_by, producer, replace
from anyshape.passes.analysis.accesses import STORES
from anyshape.passes.kernels.anatomy import sizes_of


class Accumulator(NamedTuple):
    kind: str  # the elementwise op that combines
    identity: Value
    is_widened: bool = False  # its terms are cast to wider floats only for the sake of long sums


def new_reduction(
    builder: Builder, accumulators: Sequence[Accumulator], sizes: Sequence[Value]
) -> Op:
    """The caller gives it a body."""
    identities = [each.identity for each in accumulators]
    kinds = [each.kind for each in accumulators]
    results = [identity.type for identity in identities]
    reduction = builder.op("ash.reduction", [*identities, *sizes], results, 1, kind=" ".join(kinds))
    if widened := [number for number, each in enumerate(accumulators) if each.is_widened]:
        reduction.attributes["widened"] = to_attribute(widened)
    return reduction


def with_accumulator(loop: Op, accumulator: Accumulator, term: Value) -> Op:
    """A reduction in place of a parallel loop, with one more accumulator."""
    new = new_reduction(Builder.before(loop), [*accumulators_of(loop), accumulator], sizes_of(loop))
    _move_body(loop, new, [*yields(body(loop)), term])
    replace(loop, list(new.results)[:-1])
    return new


def without_accumulators(kernel: Op) -> Op:
    """A kernel in place of a reduction whose results are not used."""
    new = Builder.before(kernel).op("ash.kernel", sizes_of(kernel), regions=1, ordered=False)
    _move_body(kernel, new, [])
    kernel.erase()
    return new


def _move_body(old: Op, new: Op, terms: Sequence[Value]) -> None:
    if "scalar" in old.attributes:
        new.attributes["scalar"] = old.attributes["scalar"]
    for end in ops_of(body(old))[-2 if len(old.results) else -1 :]:
        end.erase()
    body(old).append_to(new.regions[0])
    Builder(ir.InsertionPoint(body(new)), new.location).end(*terms)


def accumulators_of(loop: Op) -> list[Accumulator]:
    """None, unless it is a reduction."""
    if loop.name != "ash.reduction":
        return []
    widened = attribute(loop, "widened") if "widened" in loop.attributes else ()
    kinds = attribute(loop, "kind").split()
    return [Accumulator(kind, loop.operands[k], k in widened) for k, kind in enumerate(kinds)]


def narrowed(loop: Op, values: Sequence[Value]) -> list[Value]:
    """What a reduction or a copy of it yields, without the casts that widen it."""
    pairs = zip(accumulators_of(loop), values, strict=True)
    return [value.owner.operands[0] if each.is_widened else value for each, value in pairs]


def combine(builder: Builder, loop: Op, a: Sequence[Value], b: Sequence[Value]) -> list[Value]:
    triples = zip(accumulators_of(loop), a, b, strict=True)
    return [builder.apply(each.kind, *pair) for each, *pair in triples]


def add_combiner(builder: Builder, loop: Op, target: Op, kinds: Sequence[ir.Type]) -> None:
    """Fills the second region of an op that stands for the reduction, for values of these types."""
    with builder.region(target, 1, [*kinds, *kinds]) as both:
        builder.end(*combine(builder, loop, both[: len(kinds)], both[len(kinds) :]))


def is_search(loop: Op) -> bool:
    """Whether it finds the first place where a condition holds, as `argmax` does."""
    accumulators = accumulators_of(loop)
    select = made_by(yields(body(loop))[0], "ash.select") if len(accumulators) == 1 else None
    if select is None or accumulators[0].kind != "minimum":
        return False
    _, place, missing = select.operands
    is_neutral = constant_of(missing) == constant_of(accumulators[0].identity)
    return is_neutral and _never_falls(place, loop)


def ends_at_hit(kernel: Op) -> bool:
    """Whether no later point matters once one has changed its result, as in `any` and `all`."""
    if len(kernel.results) != 1 or any(op.name in STORES for op in walk(kernel)):
        return False
    is_truth = kernel.result.type == FLAG.mlir and attribute(kernel, "kind") != "bitwise_xor"
    is_first = len(sizes_of(kernel)) == 1 and is_search(kernel)
    return constant_of(kernel.operands[0]) is not None and (is_truth or is_first)


def _never_falls(place: Value, loop: Op) -> bool:
    op = producer(place)
    if op is not None and op.name in ("ash.add", "ash.multiply"):
        return all(_never_falls(value, loop) for value in op.operands)
    return place in (*body(loop).arguments, *list(loop.operands)[1:])
