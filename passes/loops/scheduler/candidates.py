"""The loop nests that the scheduler may take apart."""

from __future__ import annotations

from anyshape.dialect.access import Op, walk
from anyshape.dialect.builder import is_number
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.types import is_ref
from anyshape.dialect.usedef import uses
from anyshape.passes.analysis.accesses import QUERIES, defined_in
from anyshape.passes.kernels.anatomy import INNER_LOOPS, KERNELS
from anyshape.passes.loops.transforms.jam import carried_arrays
from anyshape.passes.structure import LEADING_OPERANDS

ARRAY_WORK = (*KERNELS, "ash.alloc", "ash.copy", "ash.layout")

_MAX_OPS = 600  # of a nest, since all of it is compiled for each direction of the lanes
_IN_KERNELS = frozenset(ELEMENTWISE).union(
    (*LEADING_OPERANDS, *KERNELS, *INNER_LOOPS, *QUERIES, "ash.yield", "ub.unreachable"),
    ("ash.constant", "ash.undefined", "ash.view", "ash.position", "ash.any", "arith.bitcast"),
    ("ash.load", "ash.store", "ash.guard", "ash.check"),
)


def is_plain_nest(loop: Op, with_arrays: bool = False) -> bool:
    """Whether it is a counted loop that calls nothing. `with_arrays`, it may make and copy some."""
    is_counted = loop.name == "scf.for" and is_number(loop.operands[2], 1)
    if not is_counted or "scan" in loop.attributes or "fallback" in loop.attributes:
        return False
    ops = walk(loop)
    ops = list(set(ops).difference(*(walk(op)[1:] for op in ops if op.name == "ash.check")))
    allowed = _IN_KERNELS.union(ARRAY_WORK if with_arrays else ())
    if len(ops) > _MAX_OPS or not allowed.issuperset(op.name for op in ops):
        return False
    makers = ["ash.view", "ash.alloc"]
    others = [op for op in ops if op.name not in makers and any(map(is_ref, op.results))]
    if others and (others != [loop] or not with_arrays or carried_arrays(loop) is None):
        return False
    inside = defined_in(loop)
    asked = (op for op in ops if op.name in QUERIES and op.operands[0] in inside)
    return all(with_arrays and _serves_layout(op) for op in asked)


def _serves_layout(query: Op) -> bool:
    """Whether it only orders the axes of new arrays, which a kernel has none of."""
    users = (user for result in query.results for user, _ in uses(result))
    return all(
        op.name == "ash.layout" or (op.name == "ash.multiply" and _serves_layout(op))
        for op in users
    )
