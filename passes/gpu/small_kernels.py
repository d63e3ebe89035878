"""A long loop whose kernels all have few points gets a second version, which the host runs.

Such a loop steps through short rows or small vectors, and a launch costs far more than a step.
"""

from __future__ import annotations

from functools import partial, reduce

from anyshape.dialect.access import Op, Value, attribute, blocks_of, ops_of, outermost, walk
from anyshape.dialect.builder import Builder, known
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import made_by, replace
from anyshape.passes.analysis.accesses import defined_in
from anyshape.passes.analysis.indices import ranges_of
from anyshape.passes.kernels.anatomy import INNER_LOOPS, KERNELS, host_loops
from anyshape.passes.kernels.building import load
from anyshape.passes.loops.transforms.jam import copies_to_kernels
from anyshape.passes.loops.transforms.parallelize import iteration_count
from anyshape.passes.loops.transforms.serialize import as_loops
from anyshape.passes.structure import LOOPS, hoist_invariants, unless

_LEAST_ITERATIONS = 256  # fewer are simply queued, which needs no wait
_MOST_POINTS = 128  # of a kernel, with those of its inner loops
_MOST_OPS = 600
_ONLY_ON_DEVICE = ("func.call", "ash.sort_rows", "ash.cursor", "ash.attention")


def version_small_loops(root: Op) -> None:
    for loop in host_loops(root):
        if loop.name == "scf.for" and "scan" not in loop.attributes:
            _version(loop)
        version_small_loops(loop)


def _work_in(loop: Op) -> list[Op]:
    return [op for op in outermost(loop, (*KERNELS, "ash.check")) if op.name in KERNELS]


def _version(loop: Op) -> None:
    ops = walk(loop)
    if len(ops) > _MOST_OPS or any(op.name in _ONLY_ON_DEVICE for op in ops):
        return
    copies_to_kernels(loop)
    for each in reversed([loop, *host_loops(loop, nested=True)]):
        hoist_invariants(each)
    host, inside = Builder.before(loop), defined_in(loop)
    nests = [nest for kernel in _work_in(loop) for nest in _nests(host, kernel, inside)]
    if not nests or None in nests:
        return
    tests = [host.apply("less_equal", _LEAST_ITERATIONS, iteration_count(host, loop))]
    for sizes in filter(None, nests):
        counts = [*sizes, host.size(reduce(host.multiply, sizes))]  # the product might wrap around
        if any(isinstance(count, int) and count > _MOST_POINTS for count in map(known, counts)):
            return
        tests += [host.apply("less_equal", count, _MOST_POINTS) for count in counts]
    unless(host, host.all_of(*tests), partial(_on_host, host, loop), loop)


def _nests(host: Builder, op: Op, inside: set[Value]) -> list[list[Value | int] | None]:
    """The sizes of each nest of loops in it. None for one whose sizes change as the loop runs."""
    own = [_fixed(host, stop, inside) for _, _, stop in ranges_of(op)]
    if op.name == "ash.dot":
        own = [_depth(host, op, inside)]
    sizes = [size for size in own if size is not None]
    if len(sizes) < len(own) or (op.name in LOOPS and not own):
        return [None]
    inner = [n for block in blocks_of(op) for o in ops_of(block) for n in _nests(host, o, inside)]
    if not inner:
        return [sizes] if sizes else []
    return [nest and [*sizes, *nest] for nest in inner]


def _fixed(host: Builder, size: Value, inside: set[Value]) -> Value | int | None:
    if isinstance(number := known(size), int) or size not in inside:
        return number
    if query := made_by(size, "ash.dim"):
        return _dim(host, query.operands[0], attribute(query, "axis"), inside)
    return None


def _dim(host: Builder, ref: Value, axis: int, inside: set[Value]) -> Value | int | None:
    if ref not in inside:
        return host.dim(ref, axis)
    for name, first in (("ash.alloc", 0), ("ash.view", 1)):
        if op := made_by(ref, name):
            return _fixed(host, op.operands[first + axis], inside)
    return None


def _depth(host: Builder, dot: Op, inside: set[Value]) -> Value | int | None:
    """The summed size, from whichever factor shows it. None also if there are several."""
    rank = type_of(dot.operands[0]).rank
    if rank > len(dot.operands) - 2:
        return None
    sizes = (_dim(host, dot.operands[k], rank - 1 - k, inside) for k in range(2))
    return next((size for size in sizes if size is not None), None)


def _on_host(host: Builder, loop: Op) -> list[Value]:
    copy = host.clone(loop, {})
    for kernel in _work_in(copy):
        for op in reversed(walk(kernel)):
            if op.name == "ash.dot":
                replace(op, _dot_as_loop(Builder.before(op), op))
            elif op.name in (*KERNELS, *INNER_LOOPS):
                replace(op, as_loops(Builder.before(op), op, "short"))
    for op in (op for op in walk(copy) if "scan" in op.attributes):
        del op.attributes["scan"]
    return list(copy.results)


def _dot_as_loop(builder: Builder, dot: Op) -> list[Value]:
    (a, b, *leading, row, column), dtype = dot.operands, type_of(dot.result).dtype

    def add(k: Value, total: list[Value]) -> list[Value]:
        pair = load(builder, a, [*leading, row, k]), load(builder, b, [*leading, k, column])
        term = builder.apply("multiply", *(builder.cast(each, dtype) for each in pair))
        return [builder.apply("add", total[0], term)]

    bounds = [builder.size(0), builder.dim(a, len(leading) + 1), builder.size(1)]
    return builder.count(bounds, [builder.constant(0, dtype)], add)
