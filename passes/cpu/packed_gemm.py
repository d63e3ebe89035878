"""Lowers each `ash.packed_gemm` and `ash.packed_launch` to a call of a function that walks tiles.

A module gets one such function for each kind of element. It runs on one thread, on a block that
`tile-packed` has cut to fit the second-level cache. A panel stays near while all rows pass by.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import islice
from typing import NamedTuple

import numpy as np
from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attribute
from anyshape.dialect.canonical import origin_of
from anyshape.dialect.packing import PANEL, WORD_BYTES
from anyshape.dialect.types import parse_type, type_of
from anyshape.passes.codegen.routine import Ref, Routine, view_words
from anyshape.passes.codegen.words import WORD
from anyshape.passes.cpu.microkernels import (
    LINE,
    Ahead,
    ByteTiles,
    DepthwiseByteTiles,
    DepthwisePairTiles,
    DepthwiseTiles,
    DotTiles,
    IntegerTiles,
    PairTiles,
    Panels,
    Tiles,
    VnniTiles,
)
from anyshape.passes.cpu.packed_rows import Rows, Runs, dense, new_array, tabulate
from anyshape.runtime.targets import Target

TILE_ROWS = 6
_BAND = 3  # tiles, one below the other, which share a call of the epilogue
_FEW_ROWS = 3  # which would not repay storing a panel unpacked
MOST_VECTORS = 4  # in a row of a tile
TILE_PITCH = MOST_VECTORS * LINE  # between the rows of the sums that an epilogue gets
# What adds four products of bytes, by the bits of a vector: its flag in abi.h, and LLVM's feature.
_EXTENSIONS = {128: (4, "dotprod"), 256: (1, "avxvnni"), 512: (2, "avx512vnni")}


class _Results(NamedTuple):
    """Tiles go to an array, or else to the task of an epilogue."""

    target: Value
    step: Value  # from row to row
    task: Value
    frame: Value
    columns: Value  # that the task wants


class _Strips(NamedTuple):
    """The rows, in even shares for the tiles."""

    number: Value
    height: Value
    taller: Value  # So many first ones have a row more.

    @classmethod
    def of(cls, routine: Routine, rows: Value) -> _Strips:
        number = routine.binary("divui", routine.plus(rows, TILE_ROWS - 1), TILE_ROWS)
        return cls(number, *(routine.binary(name, rows, number) for name in ("divui", "remui")))

    def first_row(self, routine: Routine, strip: Value) -> Value:
        return routine.offset(routine.binary("minui", strip, self.taller), strip, self.height)


class PackedGemms:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._functions: dict[str, Routine] = {}

    def __call__(self, routine: Routine, op: Op, task: list[Value]) -> None:
        element, zero = attribute(op, "element"), routine.word(0)
        if task:
            given, words, columns, *factors = op.operands
            results, rank = _Results(zero, zero, task[0], task[1], columns), attribute(op, "rank")
        else:
            target, given, words, *factors = op.operands
            ref, step = routine.ref(target), zero
            # Its rows are evenly spaced, but an axis of size 1 may have any stride.
            for size, stride in zip(ref.sizes[:-1], ref.strides, strict=False):
                step = routine.choose(routine.compare("sgt", size, 1), stride, step)
            results, rank = _Results(ref.data, step, zero, zero, zero), len(ref.sizes) - 1
        left = routine.ref(given)
        # A few rows take their scales block by block, which they could not do run by run.
        most = _FEW_ROWS * bool(factors and len(left.sizes) > rank + 1)
        count = reduce(routine.times, left.sizes[:rank])
        left = dense(routine, left, routine.compare("sle", count, most))
        tables, rows, runs = tabulate(routine, left, rank, joins=element != "depthwise")
        packed = [words, *factors]
        arguments = [*results, *rows, *runs, *map(routine.address_of, packed)]

        def call(tiles: type[Tiles]) -> None:
            callee = self._function(routine, element, packed, tiles)
            origin = origin_of(op.location)
            first = routine.sites([site._replace(origin=origin) for site in callee.failures])
            symbol = ir.FlatSymbolRefAttr.get(callee.name)
            routine.op("func.call", [routine.call, first, *arguments], callee=symbol)

        is_x86 = self._target.architecture == "x86_64"
        if left.dtype.kind == "f":
            call(DepthwiseTiles if element == "depthwise" else Tiles)
        elif element == "depthwise":
            call(DepthwisePairTiles if is_x86 else DepthwiseByteTiles)
        else:
            options: tuple[type[Tiles], ...] = DotTiles, IntegerTiles
            if is_x86:
                options = VnniTiles, ByteTiles if element == "i7" else PairTiles
            flag = routine.binary("andi", routine.runtime("extensions")[0], self._extension[0])
            routine.branch(routine.compare("ne", flag, 0), [], *(partial(call, e) for e in options))
        for buffer in (tables, left.buffer):
            routine.runtime("release", routine.call, buffer)

    @property
    def _extension(self) -> tuple[int, str]:
        return _EXTENSIONS[self._target.vector_bits]

    def _function(
        self, caller: Routine, element: str, packed: list[Value], tiles: type[Tiles]
    ) -> Routine:
        kinds = list(map(type_of, packed))
        name = f"{tiles.__name__}_{element}_{len(kinds)}"
        if name not in self._functions:
            count = 1 + sum(len(each._fields) for each in (_Results, Rows, Runs)) + len(kinds)
            routine = Routine(caller.function, name, [types.SIZE.mlir] * count)
            if tiles.needs_extension:
                features = f'[["target-features", "+{self._extension[1]}"]]'
                routine.function.attributes["passthrough"] = ir.Attribute.parse(features)
            _Walk(routine, tiles(routine, self._target.vector_bits // 32, element), kinds).emit()
            self._functions[name] = routine
        return self._functions[name]


class _Walk:
    """The function takes the number of its first site, its `_Results`, `Rows` and `Runs`, and the
    views of the packed operands."""

    def __init__(self, routine: Routine, tiles: Tiles, kinds: Sequence[types.Type]) -> None:
        self._routine, self._tiles = routine, tiles
        given = iter(routine.arguments)
        routine.first_site = next(given)
        self._results = _Results(*islice(given, len(_Results._fields)))
        self._rows = Rows(*islice(given, len(Rows._fields)))
        self._runs = Runs(*islice(given, len(Runs._fields)))
        self._words, *self._factors = (
            Ref.of(kind.dtype, routine.load_words(view, view_words(kind.rank)))
            for kind, view in zip(kinds, given, strict=True)
        )
        self._has_task = routine.compare("ne", self._results.task, 0)
        spare = routine.lasting((_BAND * TILE_ROWS * TILE_PITCH + LINE) // WORD)
        self._sums = routine.binary("andi", routine.plus(spare, LINE - 1), -LINE)
        self._block = routine.lasting(6)

    def emit(self) -> None:
        routine, rows = self._routine, self._rows.number
        routine.poll()
        tiles = self._tiles
        buffers = (
            [self._widen(tiles)] if isinstance(tiles, IntegerTiles) and tiles.left_bytes else []
        )
        for height in range(1, _FEW_ROWS + 1):
            routine.branch(routine.compare("eq", rows, height), [], partial(self._few, height))
        routine.branch(routine.compare("sgt", rows, _FEW_ROWS), [], self._many)
        for buffer in buffers:
            routine.runtime("release", routine.call, buffer)
        routine.op("func.return")

    def _widen(self, tiles: IntegerTiles) -> Value:
        """Points the records at a copy with the tiles' own integers, and gives its buffer."""
        routine, rows, runs = self._routine, self._rows, self._runs
        size, vector = tiles.left_bytes, 4 * tiles.lanes
        wide = new_array(routine, np.dtype(f"i{size}"), [rows.number, runs.number, runs.length])

        def widen(
            source: Value, target: Value, count: int, at: Value, _: list[Value]
        ) -> list[Value]:
            narrow, kind = (parse_type(f"vector<{count}xi{bits}>") for bits in (8, 8 * size))
            items = tiles.copied(routine.load(routine.advanced(source, at), narrow), kind)
            routine.store(routine.advanced(target, routine.times(at, size)), items)
            return []

        def each_row(row: Value, _: list[Value]) -> list[Value]:
            old, new = rows.start(routine, row), routine.offset(wide.data, wide.strides[0], row)
            routine.store_words(rows.record(routine, row), [new])

            def each_run(run: Value, _: list[Value]) -> list[Value]:
                source = routine.plus(old, runs.offset(routine, run))
                work = partial(widen, source, routine.offset(new, wide.strides[1], run))
                whole = routine.binary("andi", runs.length, -vector)
                for bounds in ((0, whole, vector), (whole, runs.length, WORD_BYTES)):
                    routine.count(list(map(routine.word, bounds)), [], partial(work, bounds[2]))
                return []

            return routine.count([routine.word(0), runs.number, routine.word(1)], [], each_run)

        routine.count([routine.word(0), rows.number, routine.word(1)], [], each_row)
        routine.store_words(runs.offsets, [routine.word(0)])
        self._runs = Runs(runs.offsets, routine.word(1), wide.strides[0])
        return wide.buffer

    def _widths(self, height: int) -> list[int]:
        """In panels: as many as the registers hold, and then fewer."""
        lanes, registers = self._tiles.lanes, self._tiles.registers
        most = min(MOST_VECTORS, (registers - 1) // (height + 1)) * lanes // PANEL
        half = most // 2 if height == TILE_ROWS else 1
        return sorted({max(most, 1), max(half, 1), 1}, reverse=True)

    def _each_group(self, height: int, work: Callable[[Panels], None]) -> None:
        routine, words = self._routine, self._words
        blocks = self._factors[0].sizes[1] if self._factors else None

        def group(width: int, index: Value, _: list[Value]) -> list[Value]:
            addresses, *factors = (
                [routine.offset(e.data, e.strides[0], routine.plus(index, k)) for k in range(width)]
                for e in (words, *self._factors)
            )
            panels = Panels(index, addresses, words.sizes[1], False, factors, blocks)
            work(self._tiles.prepared(panels))
            return []

        first, count = routine.word(0), words.sizes[0]
        for width in self._widths(height):
            stop = routine.binary("subi", count, routine.binary("remui", count, width))
            routine.count([first, stop, routine.word(width)], [], partial(group, width))
            first = stop

    def _tile(
        self, height: int, first: Value, top: Value, ahead: Ahead | None, panels: Panels
    ) -> None:
        """The band starts at the row `top`."""
        routine, results = self._routine, self._results
        rows = [self._rows.start(routine, routine.plus(first, k)) for k in range(height)]
        sums = self._tiles.multiply(rows, self._runs, panels, ahead)
        own = routine.offset(results.target, results.step, first, panels.number, routine.word(LINE))
        kept = routine.plus(
            self._sums, routine.times(routine.binary("subi", first, top), TILE_PITCH)
        )
        target = routine.choose(self._has_task, kept, own)
        step, width = routine.choose(self._has_task, TILE_PITCH, results.step), len(sums) // height
        for number, total in enumerate(sums):
            row = routine.plus(target, routine.times(step, number // width))
            place = routine.advanced(row, number % width * self._tiles.lanes * WORD_BYTES)
            routine.store(place, total)

    def _finish(self, panels: Panels, first: Value, height: Value) -> None:
        """Runs any epilogue on the band that starts at the row `first`."""
        routine, results = self._routine, self._results

        def call() -> None:
            column = routine.times(panels.number, PANEL)
            rest = routine.binary("subi", results.columns, column)
            block = [
                routine.word(0),
                height,
                self._rows.record(routine, first),
                self._sums,
                column,
                routine.binary("minsi", rest, len(panels.words) * PANEL),
            ]
            arguments = [routine.call, results.frame, routine.store_words(self._block, block)]
            routine.invoke(routine.pointer(results.task), arguments, [])

        routine.branch(self._has_task, [], call)

    def _few(self, height: int) -> None:
        """Each word is used as it arrives from memory."""
        zero = self._routine.word(0)

        def work(panels: Panels) -> None:
            self._tile(height, zero, zero, None, panels)
            self._finish(panels, zero, self._routine.word(height))

        self._each_group(height, work)

    def _many(self) -> None:
        routine, parts = self._routine, self._tiles.parts
        strips = _Strips.of(routine, self._rows.number)
        if parts == 1:
            self._each_group(TILE_ROWS, partial(self._strips, strips))
            return
        depth = routine.times(self._words.sizes[1], parts)
        most = routine.word(self._widths(TILE_ROWS)[0])
        spare = new_array(routine, np.dtype(np.int8), [most, routine.times(depth, LINE)])

        def work(panels: Panels) -> None:
            self._strips(strips, self._unpacked(panels, spare, depth), panels)

        self._each_group(TILE_ROWS, work)
        routine.runtime("release", routine.call, spare.buffer)

    def _strips(self, strips: _Strips, panels: Panels, packed: Panels | None = None) -> None:
        """Between them, the strips of rows fetch the panels that follow the `packed` ones."""
        routine, width = self._routine, len(panels.words)
        shares = routine.times(strips.number, self._tiles.parts)
        pace = routine.binary("divui", routine.plus(shares, width * LINE - 1), shares)
        each_strip = routine.times(pace, panels.depth)
        following = routine.plus((packed or panels).words[-1], self._words.strides[0])

        def strip(top: Value, number: Value, _: list[Value]) -> list[Value]:
            """With 7 rows, the second steps back over one of them."""
            own, end = (strips.first_row(routine, k) for k in (number, routine.plus(number, 1)))
            height = routine.binary("maxui", routine.binary("subi", end, own), _FEW_ROWS + 1)
            first = routine.binary("subi", end, height)
            ahead = Ahead(routine.offset(following, each_strip, number), pace)
            for each in range(_FEW_ROWS + 1, TILE_ROWS + 1):
                tile = partial(self._tile, each, first, top, ahead, panels)
                routine.branch(routine.compare("eq", height, each), [], tile)
            return []

        def band(start: Value, _: list[Value]) -> list[Value]:
            stop = routine.binary("minui", routine.plus(start, _BAND), strips.number)
            top, end = (strips.first_row(routine, k) for k in (start, stop))
            routine.count([start, stop, routine.word(1)], [], partial(strip, top))
            self._finish(panels, top, routine.binary("subi", end, top))
            return []

        routine.count([routine.word(0), strips.number, routine.word(_BAND)], [], band)

    def _unpacked(self, panels: Panels, spare: Ref, depth: Value) -> Panels:
        routine, numbers = self._routine, range(len(panels.words))
        places = [routine.plus(spare.data, routine.times(spare.strides[0], k)) for k in numbers]
        for k, place in enumerate(places):
            factors = [each[k : k + 1] for each in panels.factors]
            one = panels._replace(words=panels.words[k : k + 1], factors=factors)
            self._tiles.unpack_panel(one, place)
        return Panels(panels.number, places, depth, is_unpacked=True)
