"""`inline-small`: a kernel over a few points runs where it stands, with no launch.

That pays where the size is a small constant, or where a loop comes to the kernel again and again.
"""

from __future__ import annotations

import math
from functools import partial

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, body, ops_of, outermost, walk
from anyshape.dialect.builder import Builder, known, to_attribute
from anyshape.dialect.usedef import constant_of, made_by
from anyshape.passes.analysis.accesses import ACCESSES, defined_in, element_of, indices_of
from anyshape.passes.analysis.indices import Index, index_of, ranges_of
from anyshape.passes.kernels import anatomy
from anyshape.passes.kernels.anatomy import host_kernels, sizes_of
from anyshape.passes.kernels.building import emit, volume
from anyshape.passes.loops import costs
from anyshape.passes.loops.machine import Machine
from anyshape.passes.loops.scheduler.context import Context
from anyshape.passes.loops.scheduler.small_products import inline_product
from anyshape.passes.loops.transforms.serialize import as_loops
from anyshape.passes.structure import is_repeated, unless

_LIGHT, _LIGHT_IN_LANES = 24, 96  # instructions
_MAX_SCALAR_POINTS = 64
_MAX_GROUPS = 64  # of lanes, which is too few for a sum to need subtotals
# Points in a row. Adding up the lanes takes time, as does a load soon after a masked store.
_LEAST_IN_LANES, _LEAST_FOR_LOOP = 5, 12
_NESTED = 3  # times as much work, since a kernel with inner loops takes longer to start


def inline_small(context: Context) -> bool:
    changed = False
    for kernel in host_kernels(context.function):
        repeats = is_repeated(kernel)
        if repeats and _in_lanes(kernel, context.machine):
            changed = context.applied("version")
        if _in_scalars(kernel, context.machine, repeats):
            changed = context.applied("serialize", "version")
    for gemm in filter(is_repeated, outermost(context.function, ["ash.gemm"])):
        if inline_product(gemm, context.machine):
            changed = context.applied("version")
    return changed


def _suits_scalars(kernel: Op) -> bool:
    if anatomy.is_ordered(kernel) or anatomy.may_overlap(kernel) or "long" in kernel.attributes:
        return False
    return _work_of(kernel) <= _LIGHT and not any(len(op.regions) for op in ops_of(body(kernel)))


def _work_of(kernel: Op) -> int:
    return costs.work_of(kernel) + len(kernel.results) + 1


def _is_within(host: Builder, sizes: list[Value], limit: int) -> Value:
    counts = *sizes, volume(host, sizes)  # the product alone might wrap around
    return host.all_of(*(host.apply("less_equal", each, limit) for each in counts))


def _in_scalars(kernel: Op, machine: Machine, repeats: bool) -> bool:
    if not _suits_scalars(kernel):
        return False
    work, sizes = _work_of(kernel), sizes_of(kernel)
    limit = min(machine.launch_instructions // work, _MAX_SCALAR_POINTS)
    limit = _MAX_SCALAR_POINTS if costs.gathers(kernel) else limit  # lanes hardly speed it up
    fixed = [size for size in map(known, sizes) if isinstance(size, int)]
    if math.prod(fixed) > limit if len(fixed) == len(sizes) else not repeats:
        return False
    host = Builder.after(kernel)
    unless(host, _is_within(host, sizes, limit), partial(as_loops, host, kernel, "short"), kernel)
    return True


def fits_in_lanes(host: Builder, kernel: Op, machine: Machine) -> Value | None:
    """Whether it has a few dense rows, which the runtime would neither reorder nor copy. None if
    it never does."""
    vectors, work = _vector_loops(kernel), sum(map(costs.own_work, walk(kernel))) + 1
    if not vectors or work > _LIGHT_IN_LANES:
        return None
    least = _LEAST_IN_LANES if _suits_scalars(kernel) else 1
    if "long" in kernel.attributes:  # the loop as it was written is the alternative
        least = _LEAST_FOR_LOOP if vectors == [kernel] else _LEAST_IN_LANES
    lanes = costs.width_of(kernel, 8 * machine.vector_bytes).least
    limit, tests = min(3 * machine.launch_instructions // work, _MAX_GROUPS), list[Value]()
    for loop in vectors:
        *rows, length = sizes_of(loop)
        dense = _are_rows_dense(host, loop, kernel)
        if dense is None or (isinstance(fixed := known(length), int) and fixed < least):
            return None
        groups = host.parts_of(host.apply("minimum", length, lanes * limit + 1), lanes)
        tests += [*dense, host.apply("less_equal", least, length)]
        tests.append(_is_within(host, [*rows, groups], limit))
        for other in (each for each in walk(kernel) if each not in vectors):
            for _, first, stop in ranges_of(other):
                count = host.apply("subtract", stop, first)
                tests.append(_is_within(host, [count, groups], _NESTED * limit))
    return host.all_of(*tests)


def _vector_loops(kernel: Op) -> list[Op]:
    """The kernel or its inner loops, whichever walk the last axes of its arrays. None of them, if
    it has more than two levels of loops."""
    inner, inside = [op for op in walk(kernel)[1:] if len(op.regions)], defined_in(kernel)
    bounds = [bound for op in inner for _, *pair in ranges_of(op) for bound in pair]
    is_plain = all(op.parent == kernel and len(ranges_of(op)) == 1 for op in inner)
    if anatomy.is_ordered(kernel) or not is_plain or not inside.isdisjoint(bounds):
        return []
    axes = list(body(kernel).arguments)
    if len(axes) + bool(inner) > 2:
        return []
    accesses = (op for loop in inner for op in walk(loop) if op.name in ACCESSES)
    earlier = (index for op in accesses for index in element_of(op).subscripts[:-1])
    loops = inner if any(axes[0] in index.atoms for index in earlier) else [kernel]
    return [] if any("scalar" in op.attributes or op.name == "scf.for" for op in loops) else loops


def _in_lanes(kernel: Op, machine: Machine) -> bool:
    host = Builder.after(kernel)
    if (fits := fits_in_lanes(host, kernel, machine)) is None:
        return False
    if anatomy.may_overlap(kernel):

        def are_apart() -> list[Value]:
            return [host.all_of(host.flag(True), *anatomy.misses_sources(host, kernel))]

        [fits] = host.branch(fits, [types.FLAG], are_apart, lambda: [host.flag(False)])

    def inlined() -> list[Value]:
        copy = host.clone(kernel, {})
        anatomy.ignore_overlap(copy)
        for loop in _vector_loops(copy):
            loop.attributes["inline"] = to_attribute(True)
        return list(copy.results)

    unless(host, fits, inlined, kernel)
    return True


def _are_rows_dense(host: Builder, loop: Op, kernel: Op) -> list[Value] | None:
    """A test for each access that moves along a loop's last axis. None if one is a lookup."""
    inside, tests = defined_in(kernel), []
    counters = {counter for op in walk(kernel) for counter, _, _ in ranges_of(op)}
    for access in (op for op in walk(loop) if op.name in ACCESSES):
        if not all(_is_linear(each, counters, inside) for each in indices_of(access)):
            return None
        ref, step = access.operands[0], Index()
        for axis, index in enumerate(index_of(each, inside) for each in indices_of(access)):
            step += index.split(body(loop).arguments[-1])[0] * Index.of(host.stride(ref, axis))
        if step.terms:
            tests.append(host.apply("equal", emit(host, step), types.type_of(ref).dtype.itemsize))
    return tests


def _is_linear(index: Value, counters: set[Value], inside: set[Value]) -> bool:
    """Whether it has the form from which an address gets one fixed step for each counter."""
    position = made_by(index, "ash.position")
    if position is not None and not inside.isdisjoint(position.operands[1::2]):
        return False
    terms = position.operands[::2] if position else [index]
    return all(v in counters or v not in inside or constant_of(v) is not None for v in terms)
