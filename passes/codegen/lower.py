"""`lower-to-llvm`: leaves only upstream ops, in functions that follow abi.h.

Each launch becomes a task function, which finds what it captured in a frame on the caller's stack.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import (
    Op,
    Value,
    attribute,
    block_of,
    blocks_of,
    body,
    functions,
    ops_of,
    terminator,
    walk,
    yields,
)
from anyshape.dialect.types import is_ref, type_of
from anyshape.dialect.usedef import captures, made_by
from anyshape.passes.build_result import Failure
from anyshape.passes.codegen.nests import SEARCHES
from anyshape.passes.codegen.op_lowerings import LOWERINGS, Lowering, pack, unpack
from anyshape.passes.codegen.routine import SUPPORT, Ref, Routine, Stored, view_words
from anyshape.passes.codegen.words import CONVERSION, WORD
from anyshape.passes.structure import arguments_by_callee

_MAX_CHUNKS = 256  # ASH_MAX_CHUNKS
_SLOT = 2  # words that hold any scalar


# A target's own lowering. It also gets the task and the frame of the op's body, if that has one.
Extension = Callable[[Routine, Op, list[Value]], None]


def lower_to_llvm(
    module: ir.Module,
    more: Mapping[str, Lowering] | None = None,
    extensions: Mapping[str, Extension] | None = None,
) -> list[Failure]:
    """Gives the places where the code can fail. A function must stand above its callers."""
    lowerer, support = _Lowerer(_common_arguments(module), more or {}), ir.Module.parse(SUPPORT)
    for name, extension in (extensions or {}).items():
        lowerer.extend(name, extension)
    for function in functions(module):
        lowerer.function(function)
    for op in ops_of(support.body):
        module.body.append(op)
    return lowerer.routines["main"].failures


def _common_arguments(module: ir.Module) -> dict[str, list[int]]:
    """For each shared function, the scalars that every call passes alike."""
    return {
        name: [k for k, each in enumerate(columns) if len(set(each)) == 1 and not is_ref(each[0])]
        for name, columns in arguments_by_callee(module).items()
    }


class _Lowerer:
    def __init__(self, common: dict[str, list[int]], more: Mapping[str, Lowering]) -> None:
        self._lowerings = {**LOWERINGS, **more}
        self._common = common
        self._frames: dict[tuple[str, ir.Block], Value] = {}  # that hold the common arguments
        self.routines: dict[str, Routine] = {}
        self._lowered: list[Op] = []  # erased at the end, since their refs are still operands
        self._tasks = 0

    def extend(self, name: str, extension: Extension) -> None:
        def lowering(routine: Routine, op: Op) -> None:
            extension(routine, op, self._task_of(routine, op)[1:] if len(op.regions) else [])

        self._lowerings[name] = lowering

    def function(self, old: Op) -> None:
        name = attribute(old, "sym_name")
        routine = self._entry(old) if name == "main" else self._shared(old, name)
        self.routines[name] = routine
        ops = ops_of(body(old))
        for op in ops:
            routine.move(op)
        self._ops(routine, ops)
        for op in reversed(self._lowered):
            op.erase()
        self._lowered.clear()
        old.erase()

    def _entry(self, old: Op) -> Routine:
        routine = Routine(old, "ash_main", [types.SIZE.mlir] * 2, exported=True)
        word, words = 0, routine.arguments[0]
        for argument in body(old).arguments:
            kind = type_of(argument)
            if is_ref(argument):
                routine.define(argument, routine.given(kind, words, word))
                word += view_words(kind.rank)
            else:
                address = routine.plus(words, WORD * word)
                argument.replace_all_uses_with(routine.ptr_load(address, kind.dtype))
                word += 2 if kind.dtype.kind == "c" else 1
        return routine

    def _shared(self, old: Op, name: str) -> Routine:
        """It takes its first site, a frame, its other arguments, and places for ref results."""
        word, results = types.SIZE.mlir, terminator(body(old)).operands
        common, given = self._split(name, list(body(old).arguments))
        kinds = [word, word, *(word if is_ref(value) else value.type for value in given)]
        kinds += [word for value in results if is_ref(value)]
        routine = Routine(old, name, kinds, [v.type for v in results if not is_ref(v)])
        routine.first_site, frame, *arguments = routine.arguments
        for argument, new in _read_frame(routine, frame, common).items():
            argument.replace_all_uses_with(new)
        for argument, new in zip(given, arguments, strict=False):
            if is_ref(argument):
                routine.define(argument, routine.given(type_of(argument), new))
            else:
                argument.replace_all_uses_with(new)
        return routine

    def _split(self, name: str, values: list[Value]) -> tuple[list[Value], list[Value]]:
        common = self._common.get(name, [])
        return [values[k] for k in common], [v for k, v in enumerate(values) if k not in common]

    def _ops(self, routine: Routine, ops: list[Op]) -> None:
        for position, op in enumerate(ops):
            name = op.name
            if name.startswith("scf."):
                self._structured(routine, op, ops[position + 1 : position + 2])
            elif name.startswith("ash.") or name in ("func.call", "func.return"):
                routine.begin(op)
                lowering = self._lowerings.get(name) or getattr(self, f"_{name.partition('.')[2]}")
                results = lowering(routine, op)
                results = [results] if isinstance(results, Ref) else results or ()
                for old, new in zip(op.results, results, strict=True):
                    if isinstance(new, Ref | Stored):
                        routine.define(old, new)
                    else:
                        old.replace_all_uses_with(new)
                self._lowered.append(op)

    def _structured(self, routine: Routine, op: Op, following: list[Op]) -> None:
        for index, operand in enumerate(op.operands):
            if routine.is_ref(operand):
                routine.begin(op)
                op.operands[index] = pack(routine, routine.ref(operand))
        for block in blocks_of(op):
            inner = ops_of(block)
            for argument in filter(is_ref, block.arguments):
                routine.begin(inner[0])
                unpack(routine, argument)
            self._ops(routine, inner)
        for result in filter(is_ref, op.results):
            routine.begin(following[0])
            unpack(routine, result)

    def _return(self, routine: Routine, op: Op) -> None:
        refs = [routine.ref(value) for value in op.operands if routine.is_ref(value)]
        for ref, place in zip(reversed(refs), reversed(routine.arguments), strict=False):
            routine.store_words(place, ref.words)
        routine.op(op.name, [value for value in op.operands if not routine.is_ref(value)])

    def _call(self, routine: Routine, op: Op) -> list[Stored | Value]:
        callee, origins = self.routines[attribute(op, "callee")], attribute(op, "origins")
        first = routine.first_site  # which a function that calls itself hands on
        if first is None or callee.failures is not routine.failures:
            sites = [site._replace(origin=origins[site.origin]) for site in callee.failures]
            first = routine.sites(sites)
        common, own = self._split(callee.name, list(op.operands))
        key = callee.name, block_of(op)
        if key not in self._frames:
            self._frames[key] = _fill_frame(routine, routine.lasting(_SLOT * len(common)), common)
        given = [routine.address_of(v) if routine.is_ref(v) else v for v in own]
        places = {v: routine.lasting(view_words(type_of(v).rank)) for v in op.results if is_ref(v)}
        operands = [routine.call, first, self._frames[key], *given, *places.values()]
        call = routine.op(op.name, operands, callee.type.results, callee=op.attributes["callee"])
        scalars = iter(call.results)
        return [
            Stored(type_of(value), places[value], 0, routine.point)
            if value in places
            else next(scalars)
            for value in op.results
        ]

    def _task_of(self, routine: Routine, op: Op, accumulators: Value | int = 0) -> list[Value]:
        """Makes a task of the op's body, and gives the call, the task and its frame."""
        captured = captures(op)
        words = [w for v in captured for w in (routine.ref(v).words if routine.is_ref(v) else [v])]
        words += [routine.first_site] if routine.first_site is not None else []
        words = list(dict.fromkeys(words))
        passed = [value for value in words if not made_by(value, "arith.constant")]
        frame = routine.scratch([routine.word(accumulators)], _SLOT * len(passed))
        _fill_frame(routine, routine.plus(frame, WORD), passed)
        task = self._task(routine, op, words, passed, list(filter(routine.is_ref, captured)))
        symbol = ir.FlatSymbolRefAttr.get(task.name)
        function = routine.value("func.constant", [], task.type, value=symbol)
        pointer = routine.value(CONVERSION, [function], types.parse_type("!llvm.ptr"))
        return [routine.call, routine.value("llvm.ptrtoint", [pointer], types.SIZE), frame]

    def _prefetch(self, routine: Routine, op: Op) -> None:
        routine.prefetch(op.operands[0])

    def _parallel_for(self, routine: Routine, op: Op) -> None:
        routine.runtime("share", *self._task_of(routine, op), *op.operands)

    def _compact(self, routine: Routine, op: Op) -> None:
        cost, target, room, *nest = op.operands
        task, itemsize = self._task_of(routine, op), attribute(op, "itemsize")
        routine.runtime("compact", *task, *_nest(routine, op, nest), cost, itemsize, target, room)

    def _launch(self, routine: Routine, op: Op) -> None:
        self._run(routine, op, list(op.operands), 0)

    def _launch_reduction(self, routine: Routine, op: Op) -> list[Value]:
        count = len(op.results)
        table = routine.scratch([routine.word(0)] * _SLOT, _SLOT * _MAX_CHUNKS * (1 + count))
        chunks = self._run(routine, op, list(op.operands)[count:], table)

        def iteration(chunk: Value, accumulators: list[Value]) -> list[Value]:
            return _combine(routine, op, {}, accumulators, _Chunk(routine, op, table, chunk).load())

        bounds = [routine.word(0), chunks, routine.word(1)]
        return routine.count(bounds, list(op.operands)[:count], iteration)

    def _run(self, routine: Routine, op: Op, numbers: list[Value], table: Value | int) -> Value:
        """Gives the number of chunks."""
        (cost, *nest), uses, rows = numbers, attribute(op, "uses"), attribute(op, "rows")
        name, described = "sweep" if uses else "launch", uses
        if count := len(rows) // 2:
            nest, triples = nest[:-count], zip(rows[::2], rows[1::2], nest[-count:], strict=True)
            name, described = "launch_rows", [count, *itertools.chain(*triples)]
        task = self._task_of(routine, op, table)
        settings = (cost, attribute(op, "lanes"), attribute(op, "flags"), table)
        return routine.runtime(name, *task, *_nest(routine, op, nest, described), *settings)[0]

    def _task(
        self, caller: Routine, op: Op, captured: list[Value], passed: list[Value], refs: list[Value]
    ) -> Routine:
        self._tasks += 1
        task = Routine(caller.function, f"task{self._tasks}", [types.SIZE.mlir] * 2)
        (frame, block), reductions, work = task.arguments, len(op.results), body(op)
        mapping = _read_frame(task, task.plus(frame, WORD), passed)
        for value in captured:
            if constant := made_by(value, "arith.constant"):
                task.clone(constant, mapping)
        for ref in refs:
            task.define(
                ref, Ref.of(caller.ref(ref).dtype, [mapping[w] for w in caller.ref(ref).words])
            )
        task.failures = caller.failures
        task.first_site = None if caller.first_site is None else mapping[caller.first_site]
        chunk, *words = task.load_words(block, 1 + len(work.arguments))
        for argument, word in zip(work.arguments, words, strict=True):
            argument.replace_all_uses_with(word)
        own = set(walk(op)[1:]).difference(*(walk(i) for b in blocks_of(op)[1:] for i in ops_of(b)))
        for old, new in mapping.items():
            for user, number in [(use.owner.operation, use.operand_number) for use in old.uses]:
                if user in own:
                    user.operands[number] = new
        ops = ops_of(work)[: -2 if reductions else -1]
        for inner in ops:
            task.move(inner)
        if reductions:
            _Chunk(task, op, task.load_words(frame, 1)[0], chunk).add(yields(work), mapping)
            ops_of(work)[0].erase()
        task.op("func.return")
        self._ops(task, ops)
        return task


def _nest(
    routine: Routine, op: Op, words: list[Value], described: Sequence[Value | int] = ()
) -> list[Value | int]:
    """Its rank, its number of operands and its address."""
    rank = attribute(op, "rank")
    address = routine.scratch([*words, *map(routine.word, described)])
    return [rank, (len(words) - rank) // (1 + rank), address]


def _fill_frame(routine: Routine, frame: Value, values: list[Value]) -> Value:
    for index, value in enumerate(values):
        routine.ptr_store(routine.plus(frame, WORD * _SLOT * index), value)
    return frame


def _read_frame(routine: Routine, frame: Value, values: list[Value]) -> dict[Value, Value]:
    return {
        value: routine.ptr_load(routine.plus(frame, WORD * _SLOT * index), type_of(value).dtype)
        for index, value in enumerate(values)
    }


class _Chunk:
    """A chunk's accumulators. Their table starts with two flags for each chunk, which the
    runtime clears: whether it has begun, and whether a search has found something."""

    def __init__(self, routine: Routine, reduction: Op, table: Value, chunk: Value) -> None:
        self._routine, self._reduction, slot = routine, reduction, WORD * _SLOT
        self._flag = routine.plus(table, routine.times(chunk, slot))
        self._places = [
            routine.plus(self._flag, slot * _MAX_CHUNKS * (1 + k))
            for k in range(len(reduction.results))
        ]

    def load(self) -> list[Value]:
        pairs = zip(self._places, self._reduction.results, strict=True)
        return [
            self._routine.ptr_load(place, type_of(accumulator).dtype)
            for place, accumulator in pairs
        ]

    def add(self, values: list[Value], mapping: dict[Value, Value]) -> None:
        routine = self._routine
        accumulators = routine.branch(
            routine.compare("eq", routine.load_words(self._flag, 1)[0], 0),
            [value.type for value in values],
            lambda: values,
            lambda: _combine(routine, self._reduction, mapping, self.load(), values),
        )
        routine.ptr_store(self._flag, routine.word(1))
        if attribute(self._reduction, "flags") & SEARCHES:
            identity = routine.clone(self._reduction.operands[0].owner.operation, {}).result
            is_hit = routine.compare("ne", accumulators[0], identity)
            routine.ptr_store(routine.plus(self._flag, WORD), is_hit)
        for place, accumulator in zip(self._places, accumulators, strict=True):
            routine.ptr_store(place, accumulator)


def _combine(
    routine: Routine, reduction: Op, mapping: dict[Value, Value], a: list[Value], b: list[Value]
) -> list[Value]:
    combiner = body(reduction, 1)
    mapping = mapping | dict(zip(combiner.arguments, a + b, strict=True))
    for op in ops_of(combiner)[:-2]:
        if op.name == "ash.any":
            mapping[op.result] = mapping[op.operands[0]]
        else:
            routine.clone(op, mapping)
    return [mapping[value] for value in yields(combiner)]
