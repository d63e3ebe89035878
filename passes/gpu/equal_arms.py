"""`merge-arms`: a branch whose arms do the same becomes one of them, so kernels fuse across it.

Tracing leaves such branches where an array is writable on one path only, as after a reshape.
"""

from __future__ import annotations

from mlir import ir

from anyshape.dialect.access import Value, attributes, blocks_of, ops_of, own_effect, walk
from anyshape.dialect.ops import Effect
from anyshape.passes.structure import dissolve


def merge_arms(module: ir.Module) -> None:
    for op in reversed([op for op in walk(module.operation) if op.name == "scf.if"]):
        arms = blocks_of(op)
        if len(arms) == 2 and len(op.results) and _are_equal(arms[0], arms[1]):
            dissolve(op)


def _are_equal(first: ir.Block, second: ir.Block) -> bool:
    """Each op that may raise names its own line, so it equals no other."""
    twins: dict[Value, Value] = {}
    for a, b in zip(ops_of(first), ops_of(second), strict=False):  # the terminators must pair up
        kinds = [(op.name, attributes(op), list(op.results.types)) for op in (a, b)]
        operands = [twins.get(value, value) for value in a.operands]
        if kinds[0] != kinds[1] or operands != list(b.operands):
            return False
        if len(a.regions) or Effect.CONTROL in own_effect(a.name):
            return False
        twins.update(zip(a.results, b.results, strict=True))
    return True
