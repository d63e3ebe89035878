"""The register tiles of a matmul with a packed factor, for any element and any vector width.

Each step loads a row of a few panels, and broadcasts one word from each of a few rows of the left
factor. A packed word unpacks into one or more *parts*, each of which meets a word of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from mlir import ir

from anyshape.dialect.access import Value
from anyshape.dialect.packing import PANEL, PER_WORD, WORD_BYTES, is_integer
from anyshape.dialect.types import parse_type
from anyshape.passes.codegen.words import WordBuilder
from anyshape.passes.cpu.packed_rows import Runs

LINE = PANEL * WORD_BYTES
_PREFETCHED_LINES = 32


class Panels(NamedTuple):
    """Some neighboring panels, by their addresses."""

    number: Value  # of the first
    words: list[Value]
    depth: Value  # the lines of each
    is_unpacked: bool = False
    factors: Sequence[list[Value]] = ()  # the scales of each panel, and then the zero points
    blocks: Value | None = None
    initial: Sequence[Value] = ()  # what the sums of each row start at, if not 0


class Ahead(NamedTuple):
    """Memory to prefetch meanwhile. Each step goes `pace` bytes further."""

    address: Value
    pace: Value


class Tiles:
    """For sums in `f32`."""

    scalar = "f32"
    most_parts = 8  # With fewer than a word has elements, a part is several of them.
    needs_extension = False  # of the instruction set

    def __init__(self, builder: WordBuilder, lanes: int, element: str) -> None:
        self.builder, self.lanes, self.element = builder, lanes, element
        self.parts = min(PER_WORD[element], self.most_parts)
        self.registers = 16 if lanes == 8 else 32
        self._offsets = range(0, LINE, lanes * WORD_BYTES)  # of the vectors in a line

    def vector(self, scalar: str, each: int = 1) -> ir.Type:
        return parse_type(f"vector<{self.lanes * each}x{scalar}>")

    def convert(self, name: str, value: Value, scalar: str, each: int = 1) -> Value:
        return self.builder.value(name, [value], self.vector(scalar, each))

    def splat(self, number: int, kind: ir.Type) -> Value:
        scalar = self.builder.integer(number, ir.VectorType(kind).element_type)
        return self.builder.value("vector.broadcast", [scalar], kind)

    def with_number(self, name: str, vector: Value, number: int) -> Value:
        return self.builder.binary(name, vector, self.splat(number, vector.type))

    def signed_field(self, words: Value, part: int) -> Value:
        bits = 32 // self.parts
        highest = self.with_number("shli", words, 32 - bits * (part + 1))
        return self.with_number("shrsi", highest, 32 - bits)

    def unpack(self, words: Value, part: int) -> Value:
        if is_integer(self.element):
            return self.convert("arith.sitofp", self.signed_field(words, part), "f32")
        if self.element == "f16":
            halves = self.convert(
                "arith.trunci", self.with_number("shrui", words, 16 * part), "i16"
            )
            return self.convert("arith.extf", self.convert("arith.bitcast", halves, "f16"), "f32")
        if self.element == "bf16":
            words = self.with_number(*(("andi", words, -1 << 16) if part else ("shli", words, 16)))
        return self.convert("arith.bitcast", words, "f32")

    def multiply_add(self, left: Value, right: Value, sums: Value) -> Value:
        return self.builder.value("math.fma", [left, right, sums], sums.type)

    def multiply(
        self, rows: list[Value], runs: Runs, panels: Panels, ahead: Ahead | None
    ) -> list[Value]:
        """The sums of one tile, row by row. Without `ahead`, it prefetches its own panels."""
        builder, zeros = self.builder, self.zeros(len(rows), panels)
        parts, kind = 1 if panels.is_unpacked else self.parts, self.vector(self.scalar)
        width = len(zeros) // len(rows)

        def step(
            starts: list[Value], points: Sequence[Value], index: Value, sums: list[Value]
        ) -> list[Value]:
            if ahead:
                for number in range(len(panels.words)):
                    builder.prefetch(builder.advanced(sums[-1], number * LINE), level=2)
            else:
                self._prefetch(panels.words, builder.plus(index, _PREFETCHED_LINES), panels.depth)
            line = self._line(panels.words, index, self.scalar if panels.is_unpacked else "i32")
            for part in range(parts):
                columns = line if panels.is_unpacked else self._centred(line, part, points)
                for number, row in enumerate(starts):
                    first = builder.advanced(row, builder.times(index, parts * WORD_BYTES))
                    place = builder.advanced(first, part * WORD_BYTES)
                    word = builder.load(place, parse_type(self.scalar))
                    left = builder.value("vector.broadcast", [word], kind)
                    for at, right in enumerate(columns, number * width):
                        sums[at] = self.multiply_add(left, right, sums[at])
            return [*sums[:-1], builder.advanced(sums[-1], ahead.pace)] if ahead else sums

        def block(
            bounds: list[Value], factors: list[list[Value]], totals: list[Value]
        ) -> list[Value]:
            scales, points = [*factors, []][:2]
            sums = builder.count(bounds, zeros, partial(step, rows, points))
            return list(map(self.multiply_add, sums, scales * len(rows), totals))

        def run(number: Value, sums: list[Value]) -> list[Value]:
            steps = builder.binary("divui", runs.length, parts * WORD_BYTES)
            first, done = builder.times(number, steps), builder.times(number, runs.length)
            shift = builder.binary("subi", runs.offset(builder, number), done)
            work = partial(step, [builder.plus(row, shift) for row in rows], ())
            return builder.count(self._range(first, builder.plus(first, steps)), sums, work)

        if panels.factors:  # then each row is one run
            return self._each_block(panels, zeros, block)
        carried = [*zeros, builder.pointer(ahead.address)] if ahead else zeros
        return builder.count(self._range(0, runs.number), carried, run)[: len(zeros)]

    def zeros(self, height: int, panels: Panels) -> list[Value]:
        zero = self.builder.value("llvm.mlir.zero", [], self.vector(self.scalar))
        return (list(panels.initial) or [zero] * len(panels.words) * len(self._offsets)) * height

    def prepared(self, panels: Panels) -> Panels:
        """Does once what all rows would do for these panels."""
        return panels

    def unpack_panel(self, panel: Panels, target: Value) -> None:
        """Stores a line for each part of each word, for the tiles of many rows to share."""
        builder = self.builder

        def block(bounds: list[Value], factors: list[list[Value]], _: list[Value]) -> list[Value]:
            scales, points = [*factors, [], []][:2]

            def step(index: Value, _: list[Value]) -> list[Value]:
                line = self._line(panel.words, index, "i32")
                first = builder.advanced(target, builder.times(index, self.parts * LINE))
                for part in range(self.parts):
                    columns = self._centred(line, part, points)
                    scaled = [
                        builder.binary("mulf", *e) for e in zip(columns, scales, strict=False)
                    ]
                    for offset, values in zip(self._offsets, scaled or columns, strict=True):
                        builder.store(builder.advanced(first, part * LINE + offset), values)
                return []

            return builder.count(bounds, [], step)

        if panel.factors:
            self._each_block(panel, [], block)
        else:
            block(self._range(0, panel.depth), [], [])

    def _prefetch(self, panels: Sequence[Value], index: Value, depth: Value) -> None:
        """A line of each. Past their end, it is one of the panels that take their places next."""
        builder = self.builder
        jump = builder.times(depth, len(panels) - 1)
        line = builder.plus(index, builder.choose(builder.compare("slt", index, depth), 0, jump))
        for panel in panels:
            builder.prefetch(builder.advanced(panel, builder.times(line, LINE)))

    def _range(self, first: Value | int, stop: Value) -> list[Value]:
        return [self.builder.word(first), stop, self.builder.word(1)]

    def _line(self, panels: Sequence[Value], index: Value, scalar: str) -> list[Value]:
        builder, kind = self.builder, self.vector(scalar)
        starts = [builder.advanced(panel, builder.times(index, LINE)) for panel in panels]
        return [builder.load(builder.advanced(at, k), kind) for at in starts for k in self._offsets]

    def _centred(self, line: list[Value], part: int, points: Sequence[Value]) -> list[Value]:
        columns = [self.unpack(words, part) for words in line]
        pairs = zip(columns, points, strict=False)
        return [self.builder.binary("subf", *pair) for pair in pairs] or columns

    def _each_block(
        self,
        panels: Panels,
        carried: list[Value],
        work: Callable[[list[Value], list[list[Value]], list[Value]], list[Value]],
    ) -> list[Value]:
        builder = self.builder
        assert panels.blocks is not None
        length = builder.binary("divui", panels.depth, builder.binary("maxui", panels.blocks, 1))

        def iteration(index: Value, state: list[Value]) -> list[Value]:
            first = builder.times(index, length)
            factors = [self._line(each, index, "f32") for each in panels.factors]
            for each in panels.factors:
                self._prefetch(each, builder.plus(index, panels.blocks), panels.blocks)
            return work(self._range(first, builder.plus(first, length)), factors, state)

        return builder.count(self._range(0, panels.blocks), carried, iteration)


class DepthwiseTiles(Tiles):
    """Each run is the channels under one tap, and the columns meet their own."""

    channel_bytes = WORD_BYTES

    def channels(self, place: Value) -> Value:
        return self.builder.load(place, self.vector(self.scalar))

    def multiply(
        self, rows: list[Value], runs: Runs, panels: Panels, ahead: Ahead | None
    ) -> list[Value]:
        builder, size = self.builder, self.channel_bytes
        first = builder.times(panels.number, PANEL * size)

        def tap(rows: list[Value], number: Value, sums: list[Value]) -> list[Value]:
            weights = self._line(panels.words, number, self.scalar)
            shift = builder.plus(runs.offset(builder, number), first)
            channels = (
                self.channels(builder.advanced(builder.advanced(row, shift), k * self.lanes * size))
                for row in rows
                for k in range(len(weights))
            )
            return list(map(self.multiply_add, channels, weights * len(rows), sums))

        def summed(rows: list[Value]) -> list[Value]:
            zeros = self.zeros(len(rows), panels)
            return builder.count(self._range(0, runs.number), zeros, partial(tap, rows))

        # LLVM would widen the bytes of all rows first, and run out of registers.
        vectors = len(rows) * len(panels.words) * len(self._offsets)
        is_crowded = size < WORD_BYTES and 2 * vectors > self.registers and len(rows) > 3
        parts = (rows[:3], rows[3:]) if is_crowded else (rows,)
        return [total for part in parts for total in summed(part)]


class IntegerTiles(Tiles):
    """For sums of bytes in `i32`, where the left factor has been widened to that."""

    scalar = "i32"
    left_bytes = 4  # of each element in the copy of the left factor, or 0 if it needs none

    def copied(self, octets: Value, kind: ir.Type) -> Value:
        return self.builder.value("arith.extui", [octets], kind)

    def unpack(self, words: Value, part: int) -> Value:
        return self.signed_field(words, part) if self.parts > 1 else words

    def multiply_add(self, left: Value, right: Value, sums: Value) -> Value:
        return self.builder.binary("addi", sums, self.products(left, right))

    def products(self, left: Value, right: Value) -> Value:
        return self.builder.binary("muli", left, right)

    def octets(self, *words: Value) -> list[Value]:
        return [self.convert("vector.bitcast", each, "i8", 4) for each in words]

    def pair_sums(self, *words: Value) -> Value:
        """Adds the products of the two `i16` in each word. LLVM knows this as `pmaddwd`."""
        builder, halves = self.builder, (self.convert("vector.bitcast", w, "i16", 2) for w in words)
        products = builder.binary(
            "muli", *(self.convert("arith.extsi", h, "i32", 2) for h in halves)
        )
        even, odd = (
            builder.value("vector.shuffle", [products] * 2, self.vector("i32"), mask=order)
            for order in (range(0, 2 * self.lanes, 2), range(1, 2 * self.lanes, 2))
        )
        return builder.binary("addi", even, odd)


class DepthwiseByteTiles(DepthwiseTiles, IntegerTiles):
    channel_bytes, left_bytes = 1, 0

    def channels(self, place: Value) -> Value:
        return self.copied(self.builder.load(place, self.vector("i8")), self.vector("i32"))


class DepthwisePairTiles(DepthwiseByteTiles):
    """For x86. The upper half of each channel's word is 0, so only the lower halves count."""

    def products(self, left: Value, right: Value) -> Value:
        """LLVM would not know `pair_sums` again, once it had dropped those zeros."""
        name = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}[self.lanes]
        halves = [self.convert("vector.bitcast", each, "i16", 2) for each in (left, right)]
        return self.builder.intrinsic(name, halves, self.vector("i32"))


class PairTiles(IntegerTiles):
    """For x86, with both factors widened to pairs of `i16`."""

    most_parts = left_bytes = 2

    def unpack(self, words: Value, part: int) -> Value:
        [octets] = self.octets(words)
        order = [k // 4 * 4 + 2 * part + k % 4 // 2 for k in range(4 * self.lanes)]
        doubled = self.builder.value("vector.shuffle", [octets, octets], octets.type, mask=order)
        pairs = self.with_number("shrsi", self.convert("vector.bitcast", doubled, "i16", 2), 8)
        return self.convert("vector.bitcast", pairs, "i32")

    def products(self, left: Value, right: Value) -> Value:
        return self.pair_sums(left, right)


class ByteTiles(IntegerTiles):
    """For x86 and `i7`. With larger weights, `pmaddubsw` would saturate its sums of two."""

    most_parts, left_bytes = 1, 0

    def products(self, left: Value, right: Value) -> Value:
        name = {8: "llvm.x86.avx2.pmadd.ub.sw", 16: "llvm.x86.avx512.pmaddubs.w.512"}[self.lanes]
        pairs = self.builder.intrinsic(name, self.octets(left, right), self.vector("i16", 2))
        return self.pair_sums(pairs, self.splat(1, pairs.type))


class VnniTiles(IntegerTiles):
    """For the x86 processors that add four products of bytes in one instruction."""

    most_parts, left_bytes, needs_extension = 1, 0, True

    def multiply_add(self, left: Value, right: Value, sums: Value) -> Value:
        name = f"llvm.x86.avx512.vpdpbusd.{32 * self.lanes}"
        return self.builder.intrinsic(name, [sums, *self.octets(left, right)], sums.type)


class DotTiles(IntegerTiles):
    """For the Arm processors that do so. Both factors have to be signed there, so 128 is taken off
    the left one, and the sums start at what that loses."""

    most_parts, left_bytes, needs_extension = 1, 1, True

    def copied(self, octets: Value, kind: ir.Type) -> Value:
        return self.with_number("xori", octets, -128)

    def multiply_add(self, left: Value, right: Value, sums: Value) -> Value:
        operands = [sums, *self.octets(left, right)]
        return self.builder.intrinsic("llvm.aarch64.neon.sdot", operands, sums.type)

    def prepared(self, panels: Panels) -> Panels:
        ones = self.splat(0x01010101, self.vector("i32"))

        def step(index: Value, totals: list[Value]) -> list[Value]:
            line = self._line(panels.words, index, "i32")
            return list(map(partial(self.multiply_add, ones), line, totals))

        totals = self.builder.count(self._range(0, panels.depth), self.zeros(1, panels), step)
        return panels._replace(initial=[self.with_number("muli", each, 128) for each in totals])
