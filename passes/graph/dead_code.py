"""Removes what no effect depends on, carried values included."""

from __future__ import annotations

from mlir import ir

from anyshape.dialect.access import TERMINATORS, Op, Value, blocks_of, ops_of, own_effect
from anyshape.dialect.ops import Effect
from anyshape.passes.structure import LEADING_OPERANDS, STRUCTURED, drop_slots, slots, stop_passing

_KEPT = Effect.WRITE | Effect.CONTROL


class _Node:
    """An op, or one slot of an op. The bindings are slow, so each op is read once."""

    __slots__ = ("blocks", "live", "needs", "op", "parents", "slots")

    def __init__(self, op: Op, needs: list[Value], parents: list[_Node]) -> None:
        self.op, self.needs, self.parents = op, needs, parents
        self.blocks: list[list[_Node]] = []
        self.slots: list[_Node] = []
        self.live = False


def remove_dead_code(function: Op) -> None:
    makers: dict[Value, _Node] = {}
    pending: list[_Node] = []
    kept: dict[str, bool] = {}

    def survey(block: ir.Block, parent: _Node) -> list[_Node]:
        nodes = []
        for op in ops_of(block):
            name = op.name
            if name in TERMINATORS or name == "ash.yield":
                parent.needs += list(op.operands)[: LEADING_OPERANDS.get(name)]
                continue
            node = _Node(op, list(op.operands), [parent])
            nodes.append(node)
            if name in STRUCTURED:
                del node.needs[LEADING_OPERANDS[name] :]
                for sources, targets in slots(op):
                    node.slots.append(_Node(op, list(sources), [node]))
                    makers.update(dict.fromkeys(targets, node.slots[-1]))
            else:
                for result in op.results:
                    makers[result] = node
            if len(op.regions):
                node.blocks = [survey(inner, node) for inner in blocks_of(op)]
            if name not in kept:
                kept[name] = bool(own_effect(name) & _KEPT)
            if kept[name]:
                pending.append(node)
        return nodes

    root = _Node(function, [], [])
    root.blocks = [survey(block, root) for block in blocks_of(function)]
    pending.append(root)
    while pending:
        node = pending.pop()
        if not node.live:
            node.live = True
            pending += node.parents
            pending += filter(None, map(makers.get, node.needs))
    _sweep(root)


def _sweep(node: _Node) -> None:
    dropped = {index for index, slot in enumerate(node.slots) if not slot.live}
    if dropped:
        stop_passing(node.op, dropped)
    for block in node.blocks:
        for inner in reversed(block):
            if not inner.live:
                inner.op.erase()
            elif inner.blocks:
                _sweep(inner)
    if dropped:
        drop_slots(node.op, dropped)
