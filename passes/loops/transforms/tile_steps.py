"""Tile over time: each box of a loop's arrays goes through several iterations while it is cached.

A point belongs to the box of the element that it stores. Each statement *lags* behind the one
before it by as far as either reaches, so all dependences keep their order. On the first axis, the
lag shrinks a box at both ends. Those boxes are independent, and so are the growing ones that then
fill the gaps. On the second axis, it shifts boxes that run in turn.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from anyshape.dialect.access import Op, Value, body, ops_of, walk
from anyshape.dialect.builder import Builder, to_attribute
from anyshape.dialect.types import is_ref, type_of
from anyshape.dialect.usedef import made_by, replace
from anyshape.passes.analysis.accesses import defined_in, element_of, indices_of
from anyshape.passes.analysis.dependences import Disjoint
from anyshape.passes.analysis.stencils import STATEMENTS, Reach, Statement, loads_for
from anyshape.passes.kernels.anatomy import ignore_overlap, is_ordered, may_overlap, sizes_of
from anyshape.passes.kernels.building import cut, emit, shape_of
from anyshape.passes.loops.subscripts import make_explicit, shift_index
from anyshape.passes.loops.transforms.version import Version, require
from anyshape.passes.structure import dependents, derived, dissolve, is_speculable

_TILED_AXES = 2
_OTHER_WORK = ("ash.alloc", "ash.guard", "ash.load", "scf.yield")


class Stencil(NamedTuple):
    """What decides the boxes of a loop. The lists have an item for each tiled axis."""

    arrays: list[Value]  # that it may write to, and that are there before it
    shape: list[Value]  # which covers all that it writes
    point_bytes: int  # in all its arrays together
    lags: list[Value]  # that one iteration adds
    gaps: list[list[Value]]  # the same, before each statement


class Grid(NamedTuple):
    extents: list[Value]  # of a box. The first is at least twice the lag of all its steps.
    steps: Value


def straighten(loop: Op) -> bool:
    """Takes the usual arm of each branch around work, under a guard. False if that leaves more than
    statements, or if the arm may change from step to step."""
    scalars = [value for value in body(loop).arguments if not is_ref(value)]
    while branches := [op for op in ops_of(body(loop)) if op.name == "scf.if" and not _is_pure(op)]:
        host, flag = Builder.before(branches[0]), branches[0].operands[0]
        if flag in derived(ops_of(body(loop)), scalars):
            return False
        is_rare = any(made_by(flag, name) for name in ("ash.overlaps", "ash.bitwise_or"))
        require(host, host.apply("invert", flag) if is_rare else flag)
        dissolve(branches[0], is_rare)
    ops = ops_of(body(loop))
    is_plain = all(op.name in (*STATEMENTS, *_OTHER_WORK) or _is_pure(op) for op in ops)
    return is_plain and not any(map(is_ordered, ops))


def _is_pure(op: Op) -> bool:
    if op.name != "scf.if":
        return is_speculable(op)
    inner = (each for each in walk(op) if each.name not in ("scf.if", "scf.yield"))
    return not any(map(is_ref, op.results)) and all(map(is_speculable, inner))


def measure(loop: Op, version: Version) -> Stencil | None:
    """Of a loop that is straight."""
    host, ops, inside = Builder.before(loop), ops_of(body(loop)), defined_in(version.holder)
    statements = [Statement.of(op) for op in ops if op.name in STATEMENTS]
    pairs = zip(list(body(loop).arguments)[1:], list(loop.operands)[3:], strict=True)
    carried = {name: initial for name, initial in pairs if is_ref(name)}
    written = dict.fromkeys([*carried, *(e.ref for each in statements for e in each.stored)])
    loaded = [element_of(op) for op in ops if op.name == "ash.load"]
    loaded += (element for each in statements for element in each.loaded)
    touched = written | dict.fromkeys(element.ref for element in loaded)
    new = {ref: op for ref in touched if ref in inside and (op := made_by(ref, "ash.alloc"))}
    given = [carried.get(ref, ref) for ref in touched if ref not in new]
    arrays = given[: len(written.keys() - new)]
    [rank, *others] = {type_of(ref).rank for ref in written} or {0}
    if others or not rank or not arrays or len(set(given) - inside) < len(given):
        return None
    if not all(each.is_pointwise for each in statements if may_overlap(each.op)):
        return None
    tiled, varying = min(rank, _TILED_AXES), defined_in(loop)
    reaches = [found for each in statements if (found := each.reaches(tiled, written, varying))]
    shapes = [list(op.operands)[:rank] for ref, op in new.items() if ref in written]
    if len(reaches) < len(statements) or not _are_loads_local(ops, set(written)):
        return None
    if any(size in varying for shape in shapes for size in shape):
        return None
    for number, array in enumerate(arrays):  # or the subscripts would not tell all
        near = (other for other in given[number:] if version.aliases.may_overlap(array, other))
        version.tests |= {Disjoint(array, other): None for other in near}
    greatest = partial(host.apply, "maximum")
    lengths = [[_length(host, reach) for reach in each] for each in reaches]
    gaps = [list(map(greatest, lengths[k - 1], each)) for k, each in enumerate(lengths)]
    shapes += [shape_of(host, array) for array in arrays]
    return Stencil(
        arrays,
        [reduce(greatest, sizes) for sizes in zip(*shapes, strict=True)],
        sum(type_of(ref).dtype.itemsize for ref in touched if type_of(ref).rank == rank),
        [host.size(reduce(host.add, each)) for each in zip(*gaps, strict=True)],
        gaps,
    )


def _length(host: Builder, reach: Reach) -> Value:
    for slope in dict.fromkeys(reach.slopes):
        require(host, host.apply("equal", emit(host, slope), 0))
    lengths = (host.apply("absolute", emit(host, each)) for each in dict.fromkeys(reach.distances))
    return reduce(partial(host.apply, "maximum"), lengths, host.size(0))


def _are_loads_local(ops: list[Op], written: set[Value]) -> bool:
    """Of those outside kernels. None may steer the loop, and one of a written array may only give
    the value for the next store, since it is right only in the box of that store."""
    for load in (op for op in ops if op.name == "ash.load"):
        values, is_constant = {load.result}, element_of(load).ref not in written
        for op in (op for op in dependents(ops, values) if not is_speculable(op)):
            is_next = op.name == "ash.store" and load in loads_for(op)
            is_value = is_next and values.isdisjoint([op.operands[0], *indices_of(op)])
            if not (is_value or (is_constant and op.name in STATEMENTS)):
                return False
    return True


def tile(loop: Op, stencil: Stencil, grid: Grid) -> Op:
    """The loop may make no arrays. Gives the one over the boxes that are independent."""
    host, (first, stop, one, *initial) = Builder.before(loop), loop.operands
    require(host, _rehearse(host, loop, [first, stop, one], initial)[-1])
    spans = [host.add(stencil.shape[0], grid.extents[0])]  # there is a gap at either end
    for size, lag in zip(stencil.shape[1:], stencil.lags[1:], strict=False):
        spans.append(host.add(size, host.multiply(lag, grid.steps)))
    counts, loops = [host.size(2), *map(host.parts_of, spans, grid.extents)], []

    def stretch(start: Value, state: list[Value]) -> list[Value]:
        bounds = [start, host.apply("minimum", host.add(start, grid.steps), stop), one]

        def boxes(*numbers: Value) -> None:
            if len(numbers) < len(counts):
                loops.append(host.each(counts[len(numbers)], partial(boxes, *numbers)))
                return
            copy = host.clone(loop, {})
            for port, value in enumerate([*bounds, *state]):
                copy.operands[port] = value
            _confine(copy, stencil, grid, numbers)

        boxes()
        return _rehearse(host, loop, bounds, state)[:-1]

    replace(loop, host.count([first, stop, grid.steps], initial, stretch))
    return loops[-2]


def _rehearse(host: Builder, loop: Op, bounds: list[Value], state: list[Value]) -> list[Value]:
    """Runs the loop without touching memory. Gives its results, and whether all its guards held."""
    *ops, end = ops_of(body(loop))
    loaded = derived(ops, (op.result for op in ops if op.name == "ash.load"))
    pure = [op for op in ops if _is_pure(op) and loaded.isdisjoint(op.results)]
    wanted = [*end.operands, *(op.operands[0] for op in ops if op.name == "ash.guard")]

    def iteration(index: Value, carried: list[Value]) -> list[Value]:
        mapping = dict(zip(body(loop).arguments, [index, *carried], strict=False))
        values = host.clone_all(pure, mapping, wanted)
        return [*values[: len(state)], host.all_of(carried[-1], *values[len(state) :])]

    return host.count(bounds, [*state, host.flag(True)], iteration)


def _confine(loop: Op, stencil: Stencil, grid: Grid, numbers: Sequence[Value]) -> None:
    """To a box, given by whether it fills a gap, and by its number on each axis."""
    host, (phase, *places) = Builder.before(loop), numbers
    starts = list(map(host.multiply, places, grid.extents))
    stops = list(map(host.add, starts, grid.extents))
    is_gap = host.apply("equal", phase, 1)
    stops[0] = host.apply("select", is_gap, starts[0], stops[0])
    ways = [(host.apply("select", is_gap, -1, 1), host.apply("select", is_gap, 1, -1)), (-1, -1)]
    host = Builder.at_start(body(loop), loop.location)
    step = host.apply("subtract", body(loop).arguments[0], loop.operands[0])
    lags = [host.multiply(step, lag) for lag in stencil.lags]
    for guard in [op for op in ops_of(body(loop)) if op.name == "ash.guard"]:
        guard.erase()
    statements = [Statement.of(op) for op in ops_of(body(loop)) if op.name in STATEMENTS]
    for statement, gaps in zip(statements, stencil.gaps, strict=True):
        host = Builder.before(statement.op)
        lags = list(map(host.add, lags, gaps))
        limits = [
            [host.add(end, host.multiply(lag, way)) for end, way in zip(ends, pair, strict=True)]
            for *ends, lag, pair in zip(starts, stops, lags, ways, strict=False)
        ]
        _clip(statement, limits)


def _clip(statement: Statement, limits: list[list[Value | int]]) -> None:
    """Leaves the points whose elements lie within these limits on each axis."""
    op, host, flags = statement.op, Builder.before(statement.op), []
    sizes = sizes_of(op) if op.name == "ash.kernel" else []
    sizes = shape_of(host, op.operands[0]) if op.name == "ash.copy" else sizes
    box = [(host.size(0), size) for size in sizes]
    for (start, axis), pair in zip(filter(None, statement.anchors), limits, strict=False):
        size = host.size(1) if axis is None else sizes[axis]
        ends = (host.apply("subtract", limit, emit(host, start)) for limit in pair)
        first, stop = (host.apply("minimum", host.apply("maximum", end, 0), size) for end in ends)
        flags.append(host.apply("less", first, stop))
        if axis is not None:
            box[axis] = first, host.apply("subtract", stop, first)
    if op.name == "ash.copy":
        op.operands[0], op.operands[1] = (cut(host, ref, box) for ref in list(op.operands))
    elif op.name == "ash.kernel":
        make_explicit(op)
        for port, (index, (first, size)) in enumerate(zip(statement.indices, box, strict=True)):
            op.operands[port] = size
            shift_index(index, host.size(1), first, host)
        ignore_overlap(op)
        op.attributes["long"] = to_attribute(True)
    host = Builder.after(op)
    host.branch(host.all_of(*flags), [], partial(host.move, op))
