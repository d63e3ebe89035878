"""`inline-small`: a light kernel over a few points runs as a scalar loop, with no launch.

That pays where the size is a small constant, or where a loop comes to the kernel again and again.
"""

from __future__ import annotations

from functools import reduce

from mlir import ir

from anyshape.dialect.access import (
    Op,
    Value,
    ancestors,
    block_of,
    body,
    ops_of,
    producer,
    redirect,
    uses,
    walk,
)
from anyshape.dialect.builder import Builder, known
from anyshape.passes.analysis.accesses import indices_of
from anyshape.passes.kernels.anatomy import (
    host_kernels,
    instructions,
    is_ordered,
    may_overlap,
    sizes_of,
)
from anyshape.passes.kernels.reductions import combine
from anyshape.passes.structure import LOOPS

_LAUNCH = 224  # instructions that take as long as one
_LIGHT = 24
_MOST_POINTS = 64
_AFFINE = ("ash.position", "ash.constant")


def inline_small(module: ir.Module) -> bool:
    """Says whether it changed anything."""
    kernels = list(filter(_is_candidate, host_kernels(module)))
    for kernel in kernels:
        _inline(kernel)
    return bool(kernels)


def _work(kernel: Op) -> int:
    own = sum(instructions(op) or op.name in ("ash.load", "ash.store") for op in walk(kernel))
    return own + len(kernel.results) + 1


def _is_candidate(kernel: Op) -> bool:
    if is_ordered(kernel) or may_overlap(kernel):
        return False
    if "long" in kernel.attributes:  # `widen-loops` has kept the scalar loop
        return False
    if any(len(op.regions) for op in ops_of(body(kernel))) or _work(kernel) > _LIGHT:
        return False
    sizes = list(map(known, sizes_of(kernel)))
    if all(isinstance(size, int) for size in sizes):
        return reduce(lambda a, b: a * b, sizes) <= _limit(kernel)
    return any(op.name in LOOPS for op in ancestors(kernel))


def _limit(kernel: Op) -> int:
    if any(map(_is_gather, ops_of(body(kernel)))):  # which vectors hardly speed up
        return _MOST_POINTS
    return min(_LAUNCH // _work(kernel), _MOST_POINTS)


def _is_gather(op: Op) -> bool:
    makers = map(producer, indices_of(op) if op.name == "ash.load" else ())
    return any(
        maker and block_of(maker) == block_of(op) and maker.name not in _AFFINE for maker in makers
    )


def _inline(kernel: Op) -> None:
    builder, sizes = Builder.before(kernel), sizes_of(kernel)
    limit, users = builder.size(_limit(kernel)), [uses(result) for result in kernel.results]
    fits = builder.flag(True)
    for size in (*sizes, reduce(builder.multiply, sizes)):  # the product alone might wrap around
        fits = builder.apply(
            "bitwise_and", fits, builder.apply("less_equal", builder.size(size), limit)
        )

    def loops(point: list[Value], accumulators: list[Value]) -> list[Value]:
        if len(point) == len(sizes):
            return combine(builder, kernel, accumulators, builder.inline(body(kernel), point))
        bounds = [builder.size(0), sizes[len(point)], builder.size(1)]
        loop = builder.loop(
            bounds, accumulators, lambda index, state: loops([*point, index], state)
        )
        loop.attributes["short"] = ir.UnitAttr.get()
        return list(loop.results)

    def launch() -> list[Value]:
        builder.move(kernel)
        return list(kernel.results)

    with builder.at(ir.InsertionPoint.after(kernel)):
        identity = list(kernel.operands)[: len(kernel.results)]
        results = builder.branch(
            fits, list(kernel.results.types), lambda: loops([], identity), launch
        )
    redirect(users, results)
