"""`select-masks`: elementwise work on `a[m]` is done in place under the mask, with no packing.

`a[m] = f(b[m])` becomes a select, and `f(b[m]).sum()` a sum with zeros elsewhere. No elementwise
op can trap, so computing the unselected elements too is harmless.
"""

from __future__ import annotations

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attribute, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.elementwise import ELEMENTWISE, identity
from anyshape.dialect.types import is_tensor, type_of
from anyshape.dialect.usedef import is_used, made_by, uses


def select_masks(function: Op) -> bool:
    selector = _Selector()
    for op in walk(function):
        selector.visit(op)
    selector.rewrite_reductions()
    selector.erase_unused()
    return selector.changed


class _Selector:
    def __init__(self) -> None:
        self._masks: dict[Value, Value] = {}  # of the tensors that are f(b[m])
        self._unpacked: dict[Value, Value] = {}  # their f(b)
        self._reductions: list[Op] = []
        self._selected: set[Op] = set()  # the `expand`s that have become selects
        self.changed = False

    def visit(self, op: Op) -> None:
        name = op.name
        if name == "ash.compress":
            self._unpacked[op.result], self._masks[op.result] = op.operands[0], op.operands[1]
        elif name == "ash.expand":
            self._expand(op)
        elif not self._masks:
            return
        elif name == "ash.reduce" and op.operands[0] in self._masks:
            self._reductions.append(op)
        elif name in ELEMENTWISE:
            tensors = [value for value in op.operands if is_tensor(value) and not _filling(value)]
            masks = {self._masks.get(value) for value in tensors}
            if len(masks) == 1 and (mask := masks.pop()) is not None:
                operands = [self._unpacked.get(v) or _filling(v) or v for v in op.operands]
                kind = types.value_type(type_of(op.result).dtype, type_of(mask).rank)
                self._unpacked[op.result] = Builder.before(op).value(name, operands, kind)
                self._masks[op.result] = mask

    def _expand(self, op: Op) -> None:
        packed, mask, other = op.operands
        if _filling(packed) or (packed in self._masks and self._masks[packed] == mask):
            self._selected.add(op)
            builder = Builder.before(op)
            chosen = builder.apply("select", mask, self._unpack(packed), other)
            op.result.replace_all_uses_with(builder.like(chosen, other))

    def rewrite_reductions(self) -> None:
        """Where the values are packed anyway, reading those is less work."""
        absorbed = self._selected.union(self._reductions)
        packed_anyway = {
            mask
            for value, mask in self._masks.items()
            for user, _ in uses(value)
            if user not in absorbed and not any(result in self._masks for result in user.results)
        }
        for op in self._reductions:
            if self._masks[op.operands[0]] not in packed_anyway:
                self._reduce(op)

    def erase_unused(self) -> None:
        for packed, value in reversed(self._unpacked.items()):
            if not is_used(value) and not made_by(packed, "ash.compress"):
                value.owner.operation.erase()

    def _reduce(self, op: Op) -> None:
        builder, packed, kind = Builder.before(op), op.operands[0], attribute(op, "kind")
        dtype, mask = type_of(packed).dtype, self._masks[packed]
        if kind == "multiply" and dtype.kind == "c":
            return  # an infinity times 1 + 0j has a NaN in it
        neutral = builder.constant(identity(kind, dtype), dtype)
        padded = builder.apply("select", mask, self._unpack(packed), neutral)
        axes = range(type_of(mask).rank)
        total = builder.value(op.name, [padded], types.scalar(dtype), kind=kind, axes=axes)
        op.result.replace_all_uses_with(total)

    def _unpack(self, packed: Value) -> Value:
        self.changed = True
        return _filling(packed) or self._unpacked[packed]


def _filling(value: Value) -> Value | None:
    op = made_by(value, "ash.fill")
    return None if op is None else op.operands[0]
