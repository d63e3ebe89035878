"""For loops that apply stencils step after step: no copies back, and boxes that stay cached."""

from __future__ import annotations

from functools import partial, reduce

from anyshape.dialect.access import Op, Value, walk
from anyshape.dialect.builder import Builder, is_number, known
from anyshape.dialect.types import type_of
from anyshape.passes.analysis.accesses import GEMMS
from anyshape.passes.analysis.aliases import CALLS, Aliases
from anyshape.passes.analysis.stencils import has_neighbors
from anyshape.passes.kernels.anatomy import host_kernels, host_loops
from anyshape.passes.kernels.building import shape_of, volume
from anyshape.passes.loops import costs
from anyshape.passes.loops.machine import Machine
from anyshape.passes.loops.scheduler.context import Context
from anyshape.passes.loops.scheduler.serial import mark_tiles
from anyshape.passes.loops.transforms import swap, tile_steps
from anyshape.passes.loops.transforms.parallelize import iteration_count
from anyshape.passes.loops.transforms.recycle import recycle
from anyshape.passes.loops.transforms.tile_steps import Grid, Stencil
from anyshape.passes.loops.transforms.version import Version, require

_LEAST_STEPS = 4
_MOST_STEPS = 32  # that a box takes at a time
_USUAL_STEPS = 16
_LEAST_BOXES = 16  # for the threads
_MOST_KERNELS = 6  # since each is compiled a second time
_MOST_WORK = 100  # instructions for each point. More would hide the wait for memory.
_OBSTACLES = (*CALLS, *GEMMS, "ash.reduction", "ash.check", "ash.wrap", "scf.while")


def _time_loops(function: Op) -> list[Op]:
    """Innermost first."""
    loops = reversed(host_loops(function, nested=True))
    return [op for op in loops if "fallback" not in op.attributes and not _is_short(op)]


def _is_short(loop: Op) -> bool:
    first, stop = map(known, list(loop.operands)[:2]) if loop.name == "scf.for" else (loop, loop)
    return isinstance(first, int) and isinstance(stop, int) and stop - first < _LEAST_STEPS


def _is_long(host: Builder, loop: Op) -> Value:
    if loop.name != "scf.for":
        return host.flag(True)
    return host.apply("less_equal", _LEAST_STEPS, iteration_count(host, loop))


def swap_buffers(context: Context) -> bool:
    """`swap-buffers`: a stencil that works in place takes turns with a spare array."""
    changed = False
    for loop in _time_loops(context.function):
        if not (updates := swap.updates_in(loop)):
            continue
        aliases = Aliases(context.function)  # which each swap changes
        tested = ((each, swap.tests_for(loop, each, aliases)) for each in updates.values())
        if arrays := [(each, tests) for each, tests in tested if tests]:
            context.note(loop, "swaps two arrays where it would copy one")
            swap.swap_buffers(loop, arrays, _is_long(Builder.before(loop), loop))
            changed = True
    return changed


def tile_time_loops(context: Context) -> bool:
    """`tile-steps`: where the arrays outgrow the cache, a box of them takes several steps."""
    loops = [op for op in _time_loops(context.function) if _is_light_stencil(op)]
    loops = [op for op in loops if not any(inner in loops for inner in walk(op)[1:])]
    return sum(_tile(loop, context) for loop in loops) > 0


def _is_light_stencil(loop: Op) -> bool:
    kernels = host_kernels(loop) if loop.name == "scf.for" else []
    if not 0 < len(kernels) <= _MOST_KERNELS or not is_number(loop.operands[2], 1):
        return False
    if any(op.name in _OBSTACLES for op in walk(loop)):
        return False
    return max(map(costs.work_of, kernels)) <= _MOST_WORK and any(map(has_neighbors, kernels))


def _tile(original: Op, context: Context) -> bool:
    version = Version(original, Aliases(context.function))
    if (stencil := _tiled(version, context.machine)) is None:
        version.abandon()
        return False
    context.note(original, "takes several steps on each box of its arrays, if they are large")
    host, array = Builder.before(version.holder), stencil.arrays[0]
    kind, cached = type_of(array), context.machine.last_cache_bytes // stencil.point_bytes
    is_large = host.apply("less", cached, volume(host, shape_of(host, array)))
    is_dense = host.apply("equal", host.stride(array, kind.rank - 1), kind.dtype.itemsize)
    version.commit(host.all_of(_is_long(host, original), is_large, is_dense), is_rare=False)
    return context.applied("tile", "version")


def _tiled(version: Version, machine: Machine) -> Stencil | None:
    if not tile_steps.straighten(*version.find("scf.for")):
        return None
    version.simplify()
    loop = next(iter(version.find("scf.for")), None)
    if loop is None or (stencil := tile_steps.measure(loop, version)) is None:
        return None
    grid = _grid(Builder.before(loop), stencil, machine)
    if not recycle(loop, version):
        return None
    version.assume_invariant_guards()
    mark_tiles(tile_steps.tile(version.find("scf.for")[0], stencil, grid), at_once=True)
    return stencil


def _grid(host: Builder, stencil: Stencil, machine: Machine) -> Grid:
    """A box fills half of the core's cache, and shrinks to nothing over its steps."""
    most, least, divide = (partial(host.apply, f) for f in ("maximum", "minimum", "floor_divide"))
    points, (length, *rest) = machine.own_cache_bytes // 2 // stencil.point_bytes, stencil.shape
    whole_rows = divide(points, most(volume(host, rest), 1))
    per_step = host.multiply(reduce(most, stencil.lags, host.size(1)), 2)  # rows
    rows = most(whole_rows, host.multiply(per_step, _USUAL_STEPS))
    rows = least(rows, divide(length, _LEAST_BOXES))
    steps = least(divide(rows, per_step), _MOST_STEPS)
    require(host, host.apply("less_equal", _LEAST_STEPS, steps))
    if not rest:
        return Grid([rows], steps)
    unit = 1 if rest[1:] else machine.vector_bytes  # whole groups of lanes
    columns = most(divide(points, most(volume(host, [rows, unit, *rest[1:]]), 1)), 1)
    are_whole = host.apply("less_equal", rows, whole_rows)
    span = host.add(rest[0], rows)
    return Grid([rows, host.apply("select", are_whole, span, host.multiply(columns, unit))], steps)
