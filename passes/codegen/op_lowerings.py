"""How each plain op of the dialect becomes arithmetic on words, or a call to the runtime."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attribute
from anyshape.dialect.types import is_ref, type_of
from anyshape.dialect.views import View
from anyshape.passes.codegen.routine import Ref, Routine, view_words
from anyshape.passes.codegen.words import WORD, part_types
from anyshape.passes.structure import guards_rare_path

Lowering = Callable[[Routine, Op], Ref | Sequence[Value | Ref] | None]
LOWERINGS: dict[str, Lowering] = {
    "ash.dim": lambda routine, op: [_first(routine, op).sizes[attribute(op, "axis")]],
    "ash.stride": lambda routine, op: [_first(routine, op).strides[attribute(op, "axis")]],
    "ash.address": lambda routine, op: [_first(routine, op).data],
    "ash.retain": lambda it, op: it.runtime("retain", it.call, _first(it, op).buffer),
    "ash.release": lambda it, op: it.runtime("release", it.call, _first(it, op).buffer),
    "ash.copy": lambda routine, op: routine.runtime("copy", routine.call, *_views(routine, op)),
    "ash.position": lambda routine, op: [routine.offset(*op.operands)],
    "ash.spare": lambda routine, op: [routine.lasting(-(-attribute(op, "bytes") // WORD))],
    "ash.poll": lambda routine, op: routine.branch(routine.is_poll_needed(), [], routine.poll),
    "ash.poll_needed": lambda routine, op: [routine.is_poll_needed()],
    "ash.poll_runtime": lambda routine, op: routine.poll(),
}

_LAYOUT_RULES = {"ufunc": 0, "like": 1}
_SURELY_AVAILABLE = 1 << 30  # bytes


def _lowering(function: Lowering) -> Lowering:
    LOWERINGS[f"ash.{function.__name__[1:]}"] = function
    return function


def _first(routine: Routine, op: Op) -> Ref:
    return routine.ref(op.operands[0])


@_lowering
def _undefined(routine: Routine, op: Op) -> Ref:
    kind = type_of(op.result)
    return Ref.of(kind.dtype, [routine.word(0)] * view_words(kind.rank))


@_lowering
def _any(routine: Routine, op: Op) -> list[Value]:
    return [routine.expect(op.operands[0], False) if guards_rare_path(op) else op.operands[0]]


@_lowering
def _view(routine: Routine, op: Op) -> Ref:
    source, view = _first(routine, op), View.of(op)
    data = reduce(routine.plus, map(routine.times, source.strides, view.starts), source.data)
    strides = [routine.word(0)] * len(view.sizes)
    for axis, own, step in view.terms:
        strides[own] = routine.plus(routine.times(source.strides[axis], step), strides[own])
    return Ref(source.dtype, source.buffer, data, list(map(routine.word, view.sizes)), strides)


@_lowering
def _part(routine: Routine, op: Op) -> Ref:
    source, dtype = _first(routine, op), type_of(op.result).dtype
    data = routine.plus(source.data, attribute(op, "index") * dtype.itemsize)
    return source._replace(dtype=dtype, data=data)


@_lowering
def _writable(routine: Routine, op: Op) -> list[Value]:
    # It may be asked early, of an array that a path has not set.
    buffer, allowed = _first(routine, op).buffer, routine.integer(1, types.FLAG.mlir)

    def ask() -> list[Value]:
        return [routine.compare("ne", routine.load_words(buffer, 1, first=1)[0], 0)]

    return routine.branch(routine.compare("ne", buffer, 0), [types.FLAG], ask, lambda: [allowed])


@_lowering
def _alloc(routine: Routine, op: Op) -> Ref:
    kind, numbers = type_of(op.result), list(op.operands)
    sizes, steps = numbers[: kind.rank], numbers[kind.rank :]
    buffer = routine.allocate(kind.dtype.itemsize, sizes, attribute(op, "zeroed"))
    unit = routine.word(kind.dtype.itemsize)
    for size in sizes:  # NumPy's new empty arrays have strides of 0
        unit = routine.choose(routine.compare("eq", size, 0), 0, unit)
    strides = [routine.times(unit, step) for step in steps]
    return Ref(kind.dtype, buffer, routine.load_words(buffer, 1)[0], sizes, strides)


@_lowering
def _reserve(routine: Routine, op: Op) -> None:
    """Small shapes pass at once. For the others the allocator gives the answer."""
    itemsize, sizes = attribute(op, "itemsize"), list(op.operands)
    total = routine.word(itemsize)
    for size in sizes:
        factor = routine.binary("minui", routine.binary("maxui", size, 1), _SURELY_AVAILABLE)
        total = routine.binary("minui", routine.times(total, factor), _SURELY_AVAILABLE)

    def probe() -> None:
        routine.runtime("release", routine.call, routine.allocate(itemsize, sizes))

    routine.branch(
        routine.expect(routine.compare("eq", total, _SURELY_AVAILABLE), False), [], probe
    )


@_lowering
def _layout(routine: Routine, op: Op) -> list[Value]:
    rank, rule = len(op.results), _LAYOUT_RULES[attribute(op, "rule")]
    words = list(op.operands)

    def from_runtime() -> list[Value]:
        given, strides = routine.scratch(words), routine.scratch([], rank)
        routine.runtime("layout", rule, rank, len(words) // rank - 1, given, strides)
        return routine.load_words(strides, rank)

    if rank != 2:
        return from_runtime()
    # A loop over small matrices would feel the call, so plain C order is recognized here.
    tests = [routine.compare("slt", routine.word(0), size) for size in words[:rank]]
    for outer, inner in zip(words[2::2], words[3::2], strict=True):
        tests += [routine.compare("sge", inner, 0), routine.compare("sge", outer, inner)]
    is_plain = reduce(partial(routine.binary, "andi"), tests)
    kinds = [types.SIZE] * rank
    return routine.branch(is_plain, kinds, lambda: [words[1], routine.word(1)], from_runtime)


@_lowering
def _reshape(routine: Routine, op: Op) -> Ref:
    source, kind = _first(routine, op), type_of(op.result)
    result = routine.scratch([], view_words(kind.rank))
    routine.store_words(routine.plus(result, 2 * WORD), list(op.operands)[1:])
    given = (kind.dtype.itemsize, len(source.sizes), routine.address_of(op.operands[0]))
    routine.runtime("reshape", routine.call, routine.site(), *given, kind.rank, result)
    return Ref.of(kind.dtype, routine.load_words(result, view_words(kind.rank)))


@_lowering
def _overlaps(routine: Routine, op: Op) -> list[Value]:
    words = [word for value in op.operands for word in _described(routine, value)]
    return [routine.compare("ne", routine.runtime("overlaps", *words)[0], 0)]


def _described(routine: Routine, value: Value) -> list[Value | int]:
    ref = routine.ref(value)
    return [ref.dtype.itemsize, len(ref.sizes), routine.address_of(value)]


def _views(routine: Routine, op: Op) -> list[Value | int]:
    first, *others = op.operands
    return [*_described(routine, first), *map(routine.address_of, others)]


@_lowering
def _gemm(routine: Routine, op: Op) -> None:
    itemsize, rank, *views = _views(routine, op)
    depth = len(routine.ref(op.operands[1]).sizes) - len(_first(routine, op).sizes) + 1
    name, ranks = ("matmul", [rank]) if depth == 1 else ("contract", [rank, depth])
    routine.runtime(name, routine.call, routine.site(), itemsize, *ranks, *views)


@_lowering
def _sort_rows(routine: Routine, op: Op) -> None:
    keys, *ranks = op.operands
    given = [*_described(routine, keys), attribute(op, "positions"), *ranks]
    routine.runtime("partition", routine.call, routine.site(), *given)


@_lowering
def _arrange(routine: Routine, op: Op) -> list[Value]:
    rank, words = attribute(op, "rank"), list(op.operands)
    nest, operands = routine.scratch(words), (len(words) - rank) // (1 + rank)
    settings = (attribute(op, "addresses"), attribute(op, "flags"))
    routine.runtime("arrange", rank, operands, *settings, nest)
    return routine.load_words(nest, len(words))


@_lowering
def _guard(routine: Routine, op: Op) -> None:
    holds, *values = op.operands

    def fail() -> None:
        site = routine.site(attribute(op, "error"), attribute(op, "message"))
        routine.support("fail", site, routine.scratch(values), len(values))

    routine.branch(holds, [], list, fail)


@_lowering
def _output(routine: Routine, op: Op) -> None:
    _store(
        routine, routine.plus(routine.arguments[1], WORD * attribute(op, "word")), op.operands[0]
    )


def _store(routine: Routine, place: Value, value: Value) -> None:
    if routine.is_ref(value):
        routine.store_words(place, routine.ref(value).words)
    else:
        routine.ptr_store(place, value)


def _words_of(routine: Routine, value: Value) -> int:
    if routine.is_ref(value):
        return len(routine.ref(value).words)
    return view_words(type_of(value).rank) if is_ref(value) else 2


@_lowering
def _host(routine: Routine, op: Op) -> list[Value | Ref]:
    return call_host(routine, op, "host")


def call_host(routine: Routine, op: Op, entry: str, *settings: int) -> list[Value | Ref]:
    starts = list(
        accumulate((_words_of(routine, v) for v in (*op.operands, *op.results)), initial=0)
    )
    words = routine.scratch([], starts[-1])
    places = (routine.plus(words, WORD * start) for start in starts)
    for value, place in zip(op.operands, places, strict=False):
        _store(routine, place, value)
    routine.runtime(entry, routine.call, attribute(op, "number"), words, *settings)
    return [
        Ref.of(type_of(value).dtype, routine.load_words(place, _words_of(routine, value)))
        if is_ref(value)
        else routine.ptr_load(place, type_of(value).dtype)
        for value, place in zip(op.results, places, strict=False)
    ]


@_lowering
def _native(routine: Routine, op: Op) -> list[Value]:
    return call_native(routine, op, lambda place: routine.ref(op.operands[place]).data)


def call_native(routine: Routine, op: Op, address: Callable[[int], Value]) -> list[Value]:
    """`address` gives what the function gets for the ref at a place among the operands."""
    places = enumerate(op.operands)
    given = [address(k) if routine.is_ref(v) else routine.split(v)[0] for k, v in places]
    dtypes = [type_of(value).dtype for value in op.results]
    function = routine.pointer(routine.runtime("symbol", routine.call, attribute(op, "number"))[0])
    results = routine.invoke(function, given, [part_types(dtype)[0] for dtype in dtypes])
    return [routine.join([value], dtype) for value, dtype in zip(results, dtypes, strict=True)]


@_lowering
def _hold(routine: Routine, op: Op) -> list[Value]:
    holder = _first(routine, op)
    if links := attribute(op, "links"):
        routine.runtime("hold", routine.call, holder.buffer, attribute(op, "width"), links)
    return [holder.data]


@_lowering
def _link(routine: Routine, op: Op) -> None:
    place, target = _first(routine, op).data, routine.ref(op.operands[1])
    [earlier] = routine.load_words(place, 1)
    routine.store_words(place, target.words)
    routine.runtime("retain", routine.call, target.buffer)
    routine.runtime("release", routine.call, earlier)


@_lowering
def _follow(routine: Routine, op: Op) -> Ref:
    kind = type_of(op.result)
    return Ref.of(kind.dtype, routine.load_words(_first(routine, op).data, view_words(kind.rank)))


@_lowering
def _has_stack(routine: Routine, op: Op) -> list[Value]:
    return [routine.compare("ne", routine.runtime("has_stack")[0], 0)]


def _masked(routine: Routine, address: Value, masks: list[Value]) -> Value:
    """A skipped access goes to a spare place, since a branch on a mask is often mispredicted."""
    return routine.choose(masks[0], address, routine.lasting(2)) if masks else address


@_lowering
def _ptr_load(routine: Routine, op: Op) -> list[Value]:
    address, *masks = op.operands
    return [routine.ptr_load(_masked(routine, address, masks), type_of(op.result).dtype)]


@_lowering
def _ptr_store(routine: Routine, op: Op) -> None:
    address, value, *masks = op.operands
    routine.ptr_store(_masked(routine, address, masks), value)


@_lowering
def _mark(routine: Routine, op: Op) -> None:
    routine.store_words(routine.plus(routine.call, WORD), [routine.word(attribute(op, "number"))])


def packed_type(rank: int) -> ir.Type:
    return types.parse_type(f"!llvm.array<{view_words(rank)} x i64>")


def pack(routine: Routine, ref: Ref) -> Value:
    """A ref as one value, which an `scf` op can carry."""
    kind = packed_type(len(ref.sizes))
    whole = routine.value("llvm.mlir.undef", [], kind)
    for index, word in enumerate(ref.words):
        whole = routine.value("llvm.insertvalue", [whole, word], kind, position=[index])
    return whole


def unpack(routine: Routine, value: Value) -> None:
    """Retypes a carried ref in place, and takes it apart."""
    kind = type_of(value)
    value.set_type(packed_type(kind.rank))
    places = range(view_words(kind.rank))
    words = [routine.value("llvm.extractvalue", [value], types.SIZE, position=[k]) for k in places]
    routine.define(value, Ref.of(kind.dtype, words))
