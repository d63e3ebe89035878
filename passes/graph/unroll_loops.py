"""`unroll-loops`: writes out a few iterations of scalar work, such as those over x, y and z.

The loop around them is then the innermost, and its iterations can be the lanes of a vector.
"""

from __future__ import annotations

from anyshape.dialect.access import Op, ancestors, body, ops_of, terminator, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.types import is_ref, is_tensor
from anyshape.dialect.usedef import constant_of, replace
from anyshape.passes.structure import LOOPS

_MOST_ITERATIONS = 9
_MOST_OPS = 300  # of all copies together
_SCALAR_WORK = frozenset(ELEMENTWISE).union(
    ("ash.constant", "ash.undefined", "ash.view", "ash.read", "ash.write", "ash.guard"),
    ("arith.bitcast", "scf.if", "scf.yield"),
)


def unroll_loops(function: Op) -> bool:
    loops = [op for op in walk(function) if op.name == "scf.for"]
    return sum(map(_unroll, reversed(loops))) > 0


def _unroll(loop: Op) -> bool:
    first, stop, step = map(constant_of, list(loop.operands)[:3])
    if not (isinstance(first, int) and isinstance(stop, int) and isinstance(step, int)):
        return False
    indices, ops = range(first, min(stop, first + step * (_MOST_ITERATIONS + 1)), step), walk(loop)
    if len(indices) > _MOST_ITERATIONS or len(indices) * len(ops) > _MOST_OPS:
        return False
    if not all(map(_is_scalar, ops[1:])) or any(map(is_ref, loop.results)):
        return False
    if not any(outer.name in LOOPS for outer in ancestors(loop)):
        return False
    builder, block, state = Builder.before(loop), body(loop), list(loop.operands)[3:]
    for index in indices:
        mapping = dict(zip(block.arguments, [builder.size(index), *state], strict=True))
        state = builder.clone_all(ops_of(block)[:-1], mapping, terminator(block).operands)
    replace(loop, state)
    return True


def _is_scalar(op: Op) -> bool:
    return op.name in _SCALAR_WORK and not any(map(is_tensor, (*op.operands, *op.results)))
