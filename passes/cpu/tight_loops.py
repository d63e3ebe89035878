"""A loop of a little scalar work, beside which polls and run-time strides would be felt."""

from __future__ import annotations

from functools import partial

from anyshape.dialect.access import Op, walk
from anyshape.dialect.builder import Builder, is_number
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.types import is_ref, type_of
from anyshape.dialect.usedef import captures, replace
from anyshape.passes.cpu.runs import copy_in_runs

_MOST_OPS = 128
_ALLOWED = frozenset(ELEMENTWISE).union(
    ("ash.constant", "ash.view", "ash.position", "ash.load", "ash.store", "ash.guard"),
    ("scf.if", "scf.yield"),
)


def is_tight(loop: Op) -> bool:
    if loop.name != "scf.for" or not is_number(loop.operands[2], 1):
        return False
    if "short" in loop.attributes or "fallback" in loop.attributes:  # either has few iterations
        return False
    ops = walk(loop)[1:]
    return len(ops) < _MOST_OPS and all(op.name in _ALLOWED for op in ops)


def tighten(loop: Op) -> None:
    """It gets a second copy for dense rows. LLVM puts the strides into that, as constants."""
    host, tests = Builder.before(loop), []
    for ref in (value for value in captures(loop) if is_ref(value) and type_of(value).rank):
        stride = host.stride(ref, type_of(ref).rank - 1)
        tests.append(host.apply("equal", stride, type_of(ref).dtype.itemsize))
    copy = partial(copy_in_runs, host, loop, {})
    kinds = list(loop.results.types)
    replace(loop, host.branch(host.all_of(*tests), kinds, copy, copy) if tests else copy())
