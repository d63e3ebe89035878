"""The cost model: a loop's work and traffic, its lanes, and what a launch or a copy must save."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from anyshape.dialect.access import Op, Value, blocks_of, body, ops_of, walk, yields
from anyshape.dialect.builder import Builder
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.types import BOOL, F64, DType, is_ref, type_of
from anyshape.dialect.usedef import constant_of, made_by
from anyshape.passes.analysis.accesses import ACCESSES, defined_in, enclosing, indices_of
from anyshape.passes.analysis.indices import Index, extreme, index_of, ranges_of
from anyshape.passes.analysis.uniformity import has_uniform_loops, is_uniform
from anyshape.passes.graph.folding import base_of
from anyshape.passes.kernels.anatomy import INNER_LOOPS, counting_test, instructions
from anyshape.passes.kernels.building import emit, shape_of, volume
from anyshape.passes.kernels.reductions import accumulators_of
from anyshape.passes.loops.machine import Machine
from anyshape.passes.structure import LOOPS

LONG_LOOP = 256  # from here on, adding up its lanes is a small part of an inner loop
WIDE_ROW = 16  # points that are enough to fill the lanes
WORTH_A_LOOP = 12  # instructions, which repay going over their operands once more

_LEAST_READS = 4  # of each element that is copied
_LEAST_COPIED = 2048  # reads
_GATHER = 12  # instructions for each lane
_DIVISIONS = ("ash.floor_divide", "ash.remainder", "ash.fmod")
_CYCLE = 16  # the runtime counts in sixteenths
_MOST = 2**30
_MOST_REGISTERS_PER_VALUE = 4
_SHORT_CHAIN = 12
_LONG_CHAIN = 20  # as an elementary function is
_LONG_BODY = 400
_LIVE_VALUES = 28  # beyond which chains side by side would spill, and each has enough to overlap
_UNKNOWN_COUNT = 128  # iterations, of a loop whose end depends on data


def _weighted(root: Op, weight: int = 1) -> Iterator[tuple[Op, int]]:
    """Each op, and how often it runs for one point, if every inner loop has a few iterations."""
    yield root, weight
    for op in (op for block in blocks_of(root) for op in ops_of(block)):
        yield from _weighted(op, weight * (8 if op.name in (*LOOPS, *INNER_LOOPS) else 1))


def work_of(root: Op) -> int:
    """Instructions for one point."""
    return sum(own_work(op) * n for op, n in _weighted(root))


def own_work(op: Op) -> int:
    return instructions(op) + (op.name in ACCESSES)


def gains_from_lanes(loop: Op, machine: Machine) -> bool:
    """Lookups and integer divisions go lane by lane, and in a `while` loop lanes wait idle."""
    inside, lanes = defined_in(loop), machine.vector_bytes // busiest_size(loop)
    counters = {counter for op in walk(loop) for counter, _, _ in ranges_of(op)}
    counters.update(op.result for op in walk(loop) if op.name == "ash.wrap")  # until it is split
    scalar, vector = 1.0, 0.0
    for op, count in _weighted(loop):
        own = own_work(op)
        looked_up = _moving(op, inside) - counters if op.name in ACCESSES else ()
        is_gather = not all(is_uniform(atom, inside, ()) for atom in looked_up)
        divides = op.name in _DIVISIONS and type_of(op.result).dtype.kind != "f"
        is_slow = divides and constant_of(op.operands[1]) is None
        scalar += count * own
        vector += count * (_GATHER if is_gather else 1.5 * own if is_slow else own / min(lanes, 8))
    idling = 1.5 if any(op.name == "scf.while" for op in walk(loop)) else 1
    return has_uniform_loops(loop) and vector * idling < scalar


def streams(kernel: Op) -> set[Value]:
    """The arrays of which each point takes another element."""
    ops, inside = walk(kernel), defined_in(kernel)
    axes = {counter for op in ops for counter, _, _ in ranges_of(op)}
    accesses = (op for op in ops if op.name in ACCESSES)
    return {base_of(op.operands[0]) for op in accesses if axes <= _moving(op, inside)}


def streaming_loads(kernel: Op) -> set[Op]:
    """One load of each array that a reduction reads straight through. The processor's own
    prefetching falls behind on those, and misses masked loads altogether."""
    inside, found = defined_in(kernel), dict[Value, Op]()
    for op in (op for op in walk(kernel) if op.name == "ash.load"):
        loops = enclosing(op, [kernel])
        axes = {counter for loop in loops for counter, _, _ in ranges_of(loop)}
        if loops[0].name == "ash.reduction" and axes == _moving(op, inside):
            found.setdefault(base_of(op.operands[0]), op)
    return set(found.values())


def gathers(kernel: Op) -> bool:
    """Whether it looks up elements by values that it loads or computes."""
    inside = defined_in(kernel)
    loads = (op for op in walk(kernel) if op.name == "ash.load")
    return any(_moving(op, inside) - set(body(kernel).arguments) for op in loads)


def _moving(access: Op, inside: set[Value]) -> set[Value]:
    return {atom for index in indices_of(access) for atom in index_of(index, inside).atoms} & inside


def repays_launch(host: Builder, loop: Op, count: Value, machine: Machine) -> Value:
    """Whether that many iterations take several times as long as starting a kernel."""
    each = _capped(host, cost_of_point(host, loop, 1))
    total = host.apply("multiply", _capped(host, count), each)
    has_loops = any(op.name in LOOPS for op in walk(loop)[1:])
    launch = 4 * _CYCLE * machine.launch_instructions
    limits = (launch, total), (2 if has_loops else WIDE_ROW, count)
    return host.all_of(*(host.apply("less_equal", least, own) for least, own in limits))


def repays_copy(host: Builder, ref: Value, reads: Value, machine: Machine) -> Value:
    """Whether an array fits in the cache, and is read often enough. `reads` is an `f64`."""
    count = volume(host, shape_of(host, ref))
    most = machine.last_cache_bytes // type_of(ref).dtype.itemsize
    enough = host.apply("maximum", host.multiply(count, _LEAST_READS), _LEAST_COPIED)
    is_small = host.apply("less_equal", count, most)
    return host.all_of(is_small, host.apply("less_equal", host.cast(enough, F64), reads))


def _lane_size(dtype: DType) -> int:
    """In bytes. An `f16` computes as an `f32`."""
    size = int(dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize)
    return max(size, 4) if dtype.kind == "f" else size


def busiest_size(loop: Op) -> int:
    """The bytes in a lane of the numbers that most of a loop's work is on."""
    work: Counter[int] = Counter()
    for op in walk(loop):
        dtype = type_of(op.operands[-1]).dtype if op.name in ELEMENTWISE else BOOL
        if dtype.kind != "b":
            work[_lane_size(dtype)] += instructions(op)
    return max(work, key=work.__getitem__, default=1)


class Width(NamedTuple):
    """How many lanes a loop takes at a time: `most` at unit strides, and `least` otherwise."""

    least: int
    most: int


def width_of(loop: Op, vector_bits: int) -> Width:
    """The narrowest numbers fill a register at least, unless the widest would then take many."""
    ops, register = walk(loop), vector_bits // 8
    reductions = [op for op in ops if op.name == "ash.reduction"]
    terms = [
        p for op in reductions for p in zip(accumulators_of(op), yields(body(op)), strict=True)
    ]
    widenings = {term for total, term in terms if total.is_widened}
    values = [op.operands[0] for op in ops if op.name in ACCESSES]
    values += [op.result for op in ops if op.name in ELEMENTWISE and op.result not in widenings]
    sizes = {_lane_size(dtype) for v in values if (dtype := type_of(v).dtype).kind != "b"} or {1}
    limit = min(_MOST_REGISTERS_PER_VALUE * register // max(sizes), register)
    # Each instruction waits on the last, so several chains side by side take little longer.
    work, size = sum(map(instructions, ops)) + len(terms), min(sizes)
    if any("scan" in op.attributes for op in ops):  # which waits for memory at each step
        chains = 4
    elif repeats := [op for op in ops if op.name in LOOPS]:  # whose state must stay in registers
        chains, size = 2 if work < 8 * _SHORT_CHAIN else 1, max(map(busiest_size, repeats))
    elif any(len(reduction.results) > 2 for reduction in reductions):  # as must their accumulators
        chains = 2
    elif any(op.name in INNER_LOOPS for op in ops[1:]) or (reductions and work < _SHORT_CHAIN):
        chains = 4
    else:
        chains = 2 if work < _LONG_CHAIN else 4
    live = _most_live(loop)
    while chains > 1 and chains * live > _LIVE_VALUES:
        chains //= 2
    least = min(register // size, limit)
    return Width(least, min(least * chains, limit))


def _most_live(loop: Op) -> int:
    """How many real numbers of the loop's own wait for a later use at one time."""
    ops, live, most = ops_of(body(loop)), set[Value](), 0
    own = {result for op in ops if op.name != "ash.constant" for result in op.results}
    for op in reversed(ops):
        live.difference_update(op.results)
        live.update(value for value in op.operands if value in own and not is_ref(value))
        most = max(most, sum({"c": 2, "f": 1}.get(type_of(each).dtype.kind, 0) for each in live))
    return most


def is_worth_two_bodies(loop: Op) -> bool:
    """False where the work dwarfs the loads, so that a body for unit strides gains nothing."""
    return sum(map(instructions, walk(loop))) < _LONG_BODY


def cost_of_point(host: Builder, root: Op, lanes: int) -> Value:
    """Of one iteration of a loop or kernel, in sixteenths of a cycle. `host` stands before it."""
    inside = defined_in(root)

    def count(loop: Op, first: Value | int, stop: Value) -> Value:
        if least := made_by(stop, "ash.minimum") if stop in inside else None:
            stop = next((each for each in least.operands if each not in inside), stop)
        span = index_of(stop, inside) - index_of(first, inside)
        most = extreme(span, enclosing(loop, [root]), True) if span.uses_any(inside) else span
        return emit(host, most if most and not most.uses_any(inside) else Index.of(_UNKNOWN_COUNT))

    def cost(holder: Op) -> Value:
        work, moved, total = 0, 0, host.size(0)
        for op in (op for block in blocks_of(holder) for op in ops_of(block)):
            work += instructions(op)
            if op.name in ACCESSES:
                moved += type_of(op.operands[0]).dtype.itemsize
            if len(op.regions):
                counts = [count(op, first, stop) for _, first, stop in ranges_of(op)]
                if "counted" in op.attributes:
                    counts = [count(op, op.operands[0], counting_test(op).operands[1])]
                inner = cost(op)
                for size in counts or [host.size(_UNKNOWN_COUNT)] * (op.name == "scf.while"):
                    inner = _capped(host, host.apply("multiply", inner, _capped(host, size)))
                total = host.apply("add", total, inner)
        return host.apply("add", total, 1 + work * _CYCLE // lanes + moved)

    return cost(root)


def _capped(host: Builder, value: Value) -> Value:
    return host.apply("minimum", host.apply("maximum", value, 0), _MOST)
