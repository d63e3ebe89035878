"""The accumulators of a `simd_reduction`, as vectors: one for each accumulator, or two if it is
complex."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import islice

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, body, ops_of, yields
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import producer
from anyshape.passes.codegen.vector_memory import Lanes
from anyshape.passes.codegen.widening import Kinds, Widener, lanes_in
from anyshape.passes.codegen.words import WordBuilder, part_types
from anyshape.runtime.targets import Target

# A long float sum is a tree of subtotals over this many groups, so errors do not pile up.
_SPANS = (64 * 64, 64)
_NARROW_SPAN = 16  # as many terms as NumPy adds in a row; the subtotals are widened


class VectorAccumulators:
    """Subtotals have the types of the terms, which for a widened sum are narrower."""

    def __init__(self, builder: WordBuilder, target: Target, loop: Op, kinds: Kinds) -> None:
        self._builder, self._loop, self._kinds = builder, loop, kinds
        self._lanes = partial(Lanes, builder, target, active=None)
        self._terms = yields(body(loop))
        self._is_widened = [
            term.type != accumulator.type
            for term, accumulator in zip(self._terms, loop.results, strict=True)
            for _ in part_types(type_of(accumulator).dtype)
        ]

    @property
    def spans(self) -> tuple[int, ...]:
        """How many groups each level of subtotals covers."""
        if not self._terms:
            return ()
        sums = [term for term in yields(body(self._loop, 1)) if _is_float_sum(term)]
        is_long = any(type_of(term).dtype in (types.F64, types.C128) for term in sums)
        is_long &= "inline" not in self._loop.attributes
        if any(self._is_widened):
            return (*_SPANS[:is_long], _NARROW_SPAN)
        return _SPANS if is_long else ()

    def start(self, count: int) -> list[Value]:
        identities = list(self._loop.operands)[:-1]
        parts = [part for value in identities for part in self._builder.split(value)]
        return list(map(self._lanes(count).splat, parts))

    def start_subtotals(self, count: int) -> list[Value]:
        lanes = self._lanes(count)
        kinds = [kind for term in self._terms for kind in part_types(type_of(term).dtype)]
        return [
            lanes.zeros(lanes.wide(kind)) if is_widened else part
            for part, kind, is_widened in zip(
                self.start(count), kinds, self._is_widened, strict=True
            )
        ]

    def widen(self, subtotals: list[Value]) -> list[Value]:
        def wider(part: Value) -> Value:
            kind = self._lanes(lanes_in(subtotals)).wide(types.scalar(types.F64).mlir)
            return self._builder.value("arith.extf", [part], kind)

        pairs = zip(subtotals, self._is_widened, strict=True)
        return [wider(part) if is_widened else part for part, is_widened in pairs]

    def combine(self, a: list[Value], b: list[Value]) -> list[Value]:
        """Takes accumulators or subtotals. The loop's own combiner takes only subtotals."""
        results = a
        if not all(self._is_widened):
            block, count = body(self._loop, 1), lanes_in(a)
            spare = self.start_subtotals(count) if any(self._is_widened) else a
            given = [*self._either(spare, a), *self._either(spare, b)]
            widener = Widener(self._lanes(count), self._kinds)
            widener.bind(list(block.arguments), given)
            widener.copy(ops_of(block)[:-2])
            results = [part for value in yields(block) for part in widener.vectors(value)]
        return [
            self._builder.binary("addf", *pair) if is_widened else result
            for is_widened, result, *pair in zip(self._is_widened, results, a, b, strict=True)
        ]

    def _either(self, if_widened: Sequence[Value], otherwise: Sequence[Value]) -> list[Value]:
        triples = zip(self._is_widened, if_widened, otherwise, strict=True)
        return [a if is_widened else b for is_widened, a, b in triples]

    def halve(self, parts: list[Value], until: int) -> list[Value]:
        while parts and (count := lanes_in(parts) // 2) >= until:
            halves = [self._lanes(2 * count).cut(part, count) for part in parts]
            parts = self.combine(*map(list, zip(*halves, strict=True)))
        return parts

    def across_lanes(self, accumulators: list[Value]) -> list[Value]:
        builder, parts, results = self._builder, iter(self.halve(accumulators, 1)), []
        for dtype in (type_of(accumulator).dtype for accumulator in self._loop.results):
            kinds = part_types(dtype)
            scalars = [
                builder.value("llvm.extractelement", [part, builder.word(0)], kinds[0])
                for part in islice(parts, len(kinds))
            ]
            results.append(builder.join(scalars, dtype))
        return results


def _is_float_sum(value: Value) -> bool:
    op = producer(value)
    if op is not None and op.name == "complex.create":
        op = producer(op.operands[0])
    return op is not None and op.name == "arith.addf"
