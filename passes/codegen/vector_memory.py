"""Loads and stores of a group of lanes, at any stride and with some lanes left out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Value
from anyshape.dialect.types import DType, parse_type
from anyshape.passes.codegen.words import WORD, WordBuilder, part_types, stored_type, word_value
from anyshape.runtime.targets import Target


class Linear(NamedTuple):
    """In lane k, `first + k * step`."""

    first: Value
    step: Value


class Scattered(NamedTuple):
    """In lane k, `first` plus `step * indices[k]` for each term."""

    first: Value
    terms: list[tuple[Value, Value]]


Address: TypeAlias = Linear | Scattered

CACHE_LINE = 64


class Lanes:
    """Vector ops of one width. With `active`, only that many lanes hold a point. In a dense body,
    a linear address moves by the item size or not at all, unless `any_step` says otherwise."""

    def __init__(
        self,
        builder: WordBuilder,
        target: Target,
        count: int,
        active: Value | None,
        is_dense: bool = True,
    ) -> None:
        self.builder, self.count, self.active, self.is_dense = builder, count, active, is_dense
        self._is_avx512 = "avx512bw" in target.features
        self._is_avx2 = "avx2" in target.features
        self._most_inserted = 16 if self._is_avx512 else 8  # lanes
        self.mask = None if active is None else self._first_lanes(active, count)

    def wide(self, kind: ir.Type, count: int | None = None) -> ir.Type:
        return ir.VectorType.get([count or self.count], kind)

    def splat(self, value: Value, count: int | None = None) -> Value:
        return self.builder.value("vector.broadcast", [value], self.wide(value.type, count))

    def numbers(self, kind: ir.Type, count: int) -> Value:
        wide = self.wide(kind, count)
        ramp = ir.DenseElementsAttr.get([ir.IntegerAttr.get(kind, k) for k in range(count)], wide)
        return self.builder.value("arith.constant", [], wide, value=ramp)

    def spread(self, address: Address) -> Value:
        if isinstance(address, Linear):
            terms = [(address.step, self.numbers(types.SIZE.mlir, self.count))]
        else:
            terms = address.terms
        total = self.splat(address.first)
        for step, indices in terms:
            offsets = self.builder.binary("muli", indices, self.splat(step))
            total = self.builder.binary("addi", total, offsets)
        return total

    def shuffle(self, a: Value, b: Value, order: Sequence[int]) -> Value:
        kind = self.wide(ir.VectorType(a.type).element_type, len(order))
        return self.builder.value("vector.shuffle", [a, b], kind, mask=list(order))

    def from_first(self, address: Address, step: int) -> Linear:
        """The line that starts where the first lane is."""
        builder, first = self.builder, address.first
        for times, indices in address.terms if isinstance(address, Scattered) else ():
            index = builder.value("llvm.extractelement", [indices, builder.word(0)], types.SIZE)
            first = builder.offset(first, index, times)
        return Linear(first, builder.word(step))

    def cut(self, vector: Value, piece: int) -> list[Value]:
        if self.count <= piece:
            return [vector]
        starts = range(0, self.count, piece)
        return [self.shuffle(vector, vector, range(at, at + piece)) for at in starts]

    def joined(self, pieces: list[Value]) -> Value:
        while len(pieces) > 1:
            order = range(2 * ir.VectorType(pieces[0].type).shape[0])
            pieces = [
                self.shuffle(a, b, order) for a, b in zip(pieces[::2], pieces[1::2], strict=True)
            ]
        return pieces[0]

    def _first_lanes(self, active: Value, count: int) -> Value:
        narrow = parse_type("i32")
        limit = self.splat(self.builder.value("arith.trunci", [active], narrow), count)
        flags = self.wide(types.FLAG.mlir, count)
        return self.builder.compare("slt", self.numbers(narrow, count), limit, flags)

    def load(self, address: Address, dtype: DType, any_step: bool = False) -> list[Value]:
        builder, element = self.builder, _element(dtype)
        kinds = [self.wide(element)] * len(part_types(dtype))
        if not isinstance(address, Linear):
            return self._from_memory(self._gather(address, dtype), dtype)

        repeated = partial(self._repeated, address.first, dtype)

        def strided() -> list[Value]:
            still = builder.compare("eq", address.step, 0)
            return builder.branch(still, kinds, repeated, lambda: self._gather(address, dtype))

        if self.active is not None and not self._has_masks(dtype):
            return self._from_memory(self._one_by_one(address, dtype), dtype)
        if word_value(address.step) == dtype.itemsize:
            return self._from_memory(self._load_dense(address.first, dtype), dtype)
        dense = builder.compare("eq", address.step, dtype.itemsize)
        other = repeated if self.is_dense and not any_step else strided
        dense = builder.expect(dense, True) if self.is_dense else dense
        parts = builder.branch(dense, kinds, lambda: self._load_dense(address.first, dtype), other)
        return self._from_memory(parts, dtype)

    def load_alternate(self, address: Linear, dtype: DType) -> list[Value]:
        """Of an address that moves by two items or not at all. The second vector starts an item
        early, so that nothing is read past the last lane's."""
        builder, count, kind = self.builder, self.count, self.wide(_element(dtype))

        def picked() -> list[Value]:
            later = builder.plus(address.first, (count - 1) * dtype.itemsize)
            order = [place + (place >= count) for place in range(0, 2 * count, 2)]
            return [
                self.shuffle(builder.load(address.first, kind), builder.load(later, kind), order)
            ]

        moves = builder.expect(builder.compare("ne", address.step, 0), True)
        repeated = partial(self._repeated, address.first, dtype)
        return self._from_memory(builder.branch(moves, [kind], picked, repeated), dtype)

    def _repeated(self, address: Value, dtype: DType) -> list[Value]:
        places = self._parts(address, dtype)
        return [self.splat(self.builder.load(place, _element(dtype))) for place in places]

    def store(self, address: Address, parts: Sequence[Value], dtype: DType, any_step: bool) -> None:
        builder, stored = self.builder, self._to_memory(parts, dtype)
        if not isinstance(address, Linear) or (
            self.active is not None and not self._has_masks(dtype)
        ):
            self._scatter(address, stored, dtype)
        elif (self.is_dense and not any_step) or word_value(address.step) == dtype.itemsize:
            self._store_dense(address.first, stored)
        else:
            builder.branch(
                builder.compare("eq", address.step, dtype.itemsize),
                [],
                lambda: self._store_dense(address.first, stored),
                lambda: self._scatter(address, stored, dtype),
            )

    def load_if(self, address: Address, dtype: DType, mask: Value) -> list[Value]:
        builder, count = self.builder, len(part_types(dtype))
        element = _element(dtype)
        kinds, whole = [self.wide(element)] * count, self.wide(element, count * self.count)

        def dense(flags: Value) -> list[Value]:
            operands = [builder.pointer(address.first), flags, self.zeros(whole)]
            loaded = builder.value("llvm.intr.masked.load", operands, whole, alignment=_i32(1))
            return self._deinterleaved(loaded, count)

        def repeated() -> list[Value]:
            is_wanted = self.reduce("or", self._within(mask))
            place = builder.choose(is_wanted, address.first, self.spare())
            return [self.splat(builder.load(at, element)) for at in self._parts(place, dtype)]

        def other(places: Address) -> list[Value]:
            if not isinstance(address, Linear):
                return self._gather(places, dtype)
            still = builder.compare("eq", address.step, 0)
            return builder.branch(still, kinds, repeated, lambda: self._one_by_one(places, dtype))

        return self._from_memory(self._masked(address, dtype, mask, kinds, dense, other), dtype)

    def store_if(self, address: Address, parts: Sequence[Value], dtype: DType, mask: Value) -> None:
        builder, stored = self.builder, self._to_memory(parts, dtype)

        def dense(flags: Value) -> None:
            operands = [self._interleaved(stored), builder.pointer(address.first), flags]
            builder.op("llvm.intr.masked.store", operands, alignment=_i32(1))

        self._masked(address, dtype, mask, [], dense, lambda at: self._scatter(at, stored, dtype))

    def _masked(
        self,
        address: Address,
        dtype: DType,
        mask: Value,
        kinds: list[ir.Type],
        dense: Callable[[Value], list[Value] | None],
        other: Callable[[Address], list[Value] | None],
    ) -> list[Value]:
        """Without masks in the processor, the lanes that are left out go to a spare place."""
        builder, mask = self.builder, self._within(mask)

        def diverted() -> list[Value]:
            places = builder.choose(mask, self.spread(address), self.splat(self.spare()))
            return other(Scattered(builder.word(0), [(builder.word(1), places)])) or []

        if not isinstance(address, Linear):
            return diverted()
        is_dense, flags = builder.compare("eq", address.step, dtype.itemsize), mask
        if not self._has_masks(dtype):
            is_dense = builder.binary("andi", is_dense, self.reduce("and", mask))
            flags = self.splat(builder.integer(1, types.FLAG.mlir))
        flags = self._interleaved([flags] * len(part_types(dtype)))
        return builder.branch(builder.expect(is_dense, True), kinds, lambda: dense(flags), diverted)

    def _within(self, mask: Value) -> Value:
        return mask if self.mask is None else self.builder.binary("andi", mask, self.mask)

    def spare(self) -> Value:
        return self.builder.value("ash.spare", [], types.SIZE, bytes=16)

    def reduce(self, kind: str, flags: Value) -> Value:
        combiner = ir.Attribute.parse(f"#vector.kind<{kind}>")
        return self.builder.value("vector.reduction", [flags], types.FLAG, kind=combiner)

    def prefetch(self, address: Linear, itemsize: int) -> None:
        for offset in range(0, self.count * itemsize, CACHE_LINE):
            self.builder.prefetch(self.builder.plus(address.first, offset))

    # LLVM would expand what the processor lacks into a branch for each lane. A loop is smaller.

    def _has_masks(self, dtype: DType) -> bool:
        return self._is_avx512 or (self._is_avx2 and dtype.itemsize >= 4)

    def _from_memory(self, parts: list[Value], dtype: DType) -> list[Value]:
        builder, kind = self.builder, self.wide(part_types(dtype)[0])
        if dtype.kind == "b":
            zero = self.splat(builder.integer(0, _element(dtype)))
            return [builder.compare("ne", parts[0], zero, kind)]
        return parts if parts[0].type == kind else [builder.value("arith.bitcast", parts, kind)]

    def _to_memory(self, parts: Sequence[Value], dtype: DType) -> Sequence[Value]:
        kind = self.wide(_element(dtype))
        name = "arith.extui" if dtype.kind == "b" else "arith.bitcast"
        return parts if parts[0].type == kind else [self.builder.value(name, parts, kind)]

    def _parts(self, address: Value, dtype: DType) -> list[Value]:
        if dtype.kind != "c":
            return [address]
        half = self.builder.word(dtype.itemsize // 2)
        offset = half if address.type == half.type else self.splat(half)
        return [address, self.builder.binary("addi", address, offset)]

    def _dense_mask(self, parts: int) -> Value:
        assert self.active is not None
        assert self.mask is not None
        doubled = self.builder.times(self.active, parts)
        return self.mask if parts == 1 else self._first_lanes(doubled, parts * self.count)

    def _load_dense(self, address: Value, dtype: DType) -> list[Value]:
        builder, parts = self.builder, len(part_types(dtype))
        kind = self.wide(_element(dtype), parts * self.count)
        if self.active is None:
            whole = builder.load(address, kind)
        else:
            operands = [builder.pointer(address), self._dense_mask(parts), self.zeros(kind)]
            whole = builder.value("llvm.intr.masked.load", operands, kind, alignment=_i32(1))
        return self._deinterleaved(whole, parts)

    def _deinterleaved(self, whole: Value, parts: int) -> list[Value]:
        if parts == 1:
            return [whole]
        return [self.shuffle(whole, whole, range(k, 2 * self.count, 2)) for k in range(2)]

    def _interleaved(self, parts: Sequence[Value]) -> Value:
        order = [lane + k * self.count for lane in range(self.count) for k in range(2)]
        return self.shuffle(parts[0], parts[1], order) if len(parts) == 2 else parts[0]

    def _store_dense(self, address: Value, parts: Sequence[Value]) -> None:
        builder, whole = self.builder, self._interleaved(parts)
        if self.active is None:
            builder.store(address, whole)
        else:
            operands = [whole, builder.pointer(address), self._dense_mask(len(parts))]

            def masked() -> None:
                builder.op("llvm.intr.masked.store", operands, alignment=_i32(1))

            # On AMD's processors, a masked store takes as long as a dozen plain ones.
            is_full = builder.compare("eq", self.active, self.count)
            builder.branch(is_full, [], lambda: builder.store(address, whole), masked)

    def zeros(self, kind: ir.Type) -> Value:
        return self.builder.value("llvm.mlir.zero", [], kind)

    def _gather(self, address: Address, dtype: DType) -> list[Value]:
        inserts = self.count <= self._most_inserted or not isinstance(address, Linear)
        return (self._inserted if inserts else self._one_by_one)(address, dtype)

    def _scatter(self, address: Address, parts: Sequence[Value], dtype: DType) -> None:
        """AVX-512's own scatter takes AMD's processors several times as long as these stores."""
        builder = self.builder
        if self.count > self._most_inserted or not isinstance(address, Linear):
            self._lane_by_lane(address, parts, dtype, is_store=True)
            return

        def extracted() -> None:
            for lane in map(builder.word, range(self.count)):
                places = self._parts(builder.offset(*address, lane), dtype)
                for part, place in zip(parts, places, strict=True):
                    item = builder.value("llvm.extractelement", [part, lane], _element(dtype))
                    builder.store(place, item)

        def some() -> None:
            self._lane_by_lane(address, parts, dtype, is_store=True)

        if self.active is None:
            extracted()
        else:
            builder.branch(builder.compare("eq", self.active, self.count), [], extracted, some)

    def _inserted(self, address: Address, dtype: DType) -> list[Value]:
        """Faster than the gathers of AVX2 or of Zen 4. An idle lane loads what the first does."""
        builder, element = self.builder, _element(dtype)
        parts = [self.zeros(self.wide(element))] * len(part_types(dtype))
        first = None
        for lane in map(builder.word, range(self.count)):
            offset = builder.word(0)
            if isinstance(address, Linear):
                offset = builder.times(address.step, lane)
            else:
                for step, indices in address.terms:
                    index = builder.value("llvm.extractelement", [indices, lane], types.SIZE)
                    offset = builder.offset(offset, index, step)
            if first is None:
                first = offset
            elif self.active is not None:
                offset = builder.choose(builder.compare("slt", lane, self.active), offset, first)
            place = builder.plus(address.first, offset)
            parts = [
                builder.value(
                    "llvm.insertelement", [part, builder.load(at, element), lane], part.type
                )
                for part, at in zip(parts, self._parts(place, dtype), strict=True)
            ]
        return parts

    def _one_by_one(self, address: Address, dtype: DType) -> list[Value]:
        """Through the stack: inserting at a run-time lane would go there for every element."""
        kind = self.wide(_element(dtype))
        zeros = [self.zeros(kind)] * len(part_types(dtype))
        slots = self._lane_by_lane(address, zeros, dtype, is_store=False)
        return [self.builder.load(slot, kind) for slot in slots]

    def _lane_by_lane(
        self, address: Address, parts: Sequence[Value], dtype: DType, is_store: bool
    ) -> list[Value]:
        """Puts vectors on the stack, moves each lane from or to memory, and gives their places."""
        builder, word, size = self.builder, self.builder.word, dtype.itemsize // len(parts)
        if not isinstance(address, Linear):
            table = self._on_stack(self.spread(address), self.count * WORD)
        slots = [self._on_stack(part, self.count * size) for part in parts]

        def iteration(lane: Value, _: list[Value]) -> list[Value]:
            if isinstance(address, Linear):
                first = builder.offset(*address, lane)
            else:
                [first] = builder.load_words(builder.offset(table, lane, word(WORD)), 1)
            for slot, place in zip(slots, self._parts(first, dtype), strict=True):
                own = builder.offset(slot, lane, word(size))
                target, source = (place, own) if is_store else (own, place)
                builder.store(target, builder.load(source, _element(dtype)))
            return []

        builder.count([word(0), self.active or word(self.count), word(1)], [], iteration)
        return slots

    def _on_stack(self, vector: Value, size: int) -> Value:
        slot = self.builder.value("ash.spare", [], types.SIZE, bytes=size)
        self.builder.store(slot, vector)
        return slot


def _element(dtype: DType) -> ir.Type:
    return parse_type("i16") if dtype.char == "e" else stored_type(dtype)


def _i32(number: int) -> ir.Attribute:
    return ir.IntegerAttr.get(parse_type("i32"), number)
