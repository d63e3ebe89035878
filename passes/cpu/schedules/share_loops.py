"""`share-loops`: marks the loops whose iterations may run on several threads.

Each iteration must keep to its own slice of every array that the loop writes, as `y[i] = ...` does.
What cannot be known of the arguments' memory is tested at run time.
"""

from __future__ import annotations

from mlir import ir

from anyshape.dialect.access import (
    Op,
    Value,
    blocks_of,
    body,
    constant_of,
    functions,
    ops_of,
    walk,
)
from anyshape.dialect.builder import Builder
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.cpu.schedules.independence import Iterations
from anyshape.passes.guards.order import CHECKS
from anyshape.passes.kernels.anatomy import (
    TIMED,
    host_loops,
    instructions,
)
from anyshape.passes.structure import LOOPS, hoist_invariants

_LEAST_ITERATIONS = 8
_LEAST_WORK = 40_000  # instructions


def share_loops(module: ir.Module) -> bool:
    """Says whether it marked any."""
    marked = False
    for function in functions(module):
        loops = host_loops(body(function))
        aliases = Aliases(function) if loops else None
        pending = [(loop, False) for loop in loops]
        while pending and aliases is not None:
            loop, is_nested = pending.pop()
            if _mark(loop, is_nested, aliases):
                marked = True
            else:
                pending += [(op, True) for block in blocks_of(loop) for op in host_loops(block)]
    return marked


def _mark(loop: Op, is_nested: bool, aliases: Aliases) -> bool:
    if loop.name != "scf.for" or len(loop.results) or constant_of(loop.operands[2]) != 1:
        return False
    if ops_of(body(loop))[0].name == "ash.share":
        return True
    first, stop = map(constant_of, list(loop.operands)[:2])
    if isinstance(first, int) and isinstance(stop, int) and stop - first < _LEAST_ITERATIONS:
        return False
    names = {op.name for op in walk(loop)[1:]}
    is_plain = names.isdisjoint((*LOOPS, *TIMED, "ash.copy"))
    if "ash.output" in names or (is_plain and is_nested) or "fallback" in loop.attributes:
        return False
    hoist_invariants(loop)
    iterations = Iterations(loop, aliases)
    if not iterations.written or not iterations.are_independent():
        return False
    # Iterations after one that fails must leave no trace.
    may_fail = not names.isdisjoint(CHECKS)
    if may_fail and any(aliases.may_be_given(part.base) for part in iterations.written):
        return False
    least = _LEAST_WORK // (1 + sum(map(instructions, walk(loop)))) if is_plain else 0
    allowed = iterations.test(Builder.before(loop))
    mark_shared(
        Builder(ir.InsertionPoint.at_block_begin(body(loop)), loop.location), allowed, least
    )
    return True


def mark_shared(inside: Builder, allowed: Value, least: int = 0) -> None:
    """`allowed` comes from before the loop."""
    inside.op("ash.share", [allowed], least=max(least, _LEAST_ITERATIONS))
