"""`place-buffers`: frees each buffer after its last use.

A ref from `alloc`, `reshape`, a call or an `scf` op owns one reference, and so does one that a
loop carries. Views borrow from their source, and a function borrows most arguments. Whatever is
yielded, carried, returned or output takes a reference with it. A branch that gives refs owns
those that it is the last to use, so an arm that only passes one on need not count. What a link
leads to is borrowed from the link's holder, if no link can change while it is in use.
"""

from __future__ import annotations

import math
from bisect import bisect
from collections import defaultdict

from mlir import ir

from anyshape.dialect.access import (
    Op,
    Value,
    ancestor_in,
    attribute,
    blocks_of,
    body,
    functions,
    ops_of,
    walk,
)
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import is_ref
from anyshape.dialect.usedef import made_by, uses
from anyshape.passes.structure import LOOPS, arguments_by_callee

_TAKERS = frozenset({*LOOPS, "scf.yield", "scf.condition", "func.return", "ash.output"})
_BORROWERS = frozenset({"ash.view", "ash.part", "ash.restride"})
_RELINKERS = frozenset({"ash.link", "func.call"})


def place_buffers(module: ir.Module) -> None:
    given = _given_away(module)
    for function in functions(module):
        arguments = body(function).arguments
        owned = [arguments[index] for index in given.get(attribute(function, "sym_name"), ())]
        placer = _Placer(given)
        placer.survey(body(function))
        placer.place(body(function), owned)


def _given_away(module: ir.Module) -> dict[str, list[int]]:
    """The arguments that each function owns: those that most of its callers are done with."""
    return {
        name: [k for k, each in enumerate(columns) if 2 * sum(map(_is_temporary, each)) > len(each)]
        for name, columns in arguments_by_callee(module).items()
    }


def _is_temporary(value: Value) -> bool:
    return is_ref(value) and made_by(value, "func.call") is not None and len(uses(value)) == 1


def _safely_followed(block: ir.Block) -> set[Op]:
    ops = ops_of(block)
    if not any(op.name == "ash.follow" for op in ops):
        return set()
    positions = {op: position for position, op in enumerate(ops)}
    changes = [k for k, op in enumerate(ops) if any(each.name in _RELINKERS for each in walk(op))]
    found = set[Op]()

    def last_use(ref: Value) -> float:
        """Infinite if it is handed over. A link has done with its operands when it releases."""
        last = -math.inf
        for user, _ in uses(ref):
            if user.name in (*_TAKERS, "func.call"):
                return math.inf
            at = positions[ancestor_in(block, user)]
            last = max(last, at - (user.name == "ash.link" and user in positions))
            if user.name in _BORROWERS or user in found:
                last = max(last, last_use(user.results[0]))
        return last

    for op in (op for op in reversed(ops) if op.name == "ash.follow"):
        later = bisect(changes, positions[op])
        if last_use(op.result) < (changes[later] if later < len(changes) else len(ops)):
            found.add(op)
    return found


class _Placer:
    def __init__(self, given: dict[str, list[int]]) -> None:
        self._given = given
        self._borrows: set[Op] = set()  # of those that follow a link
        self._lenders: dict[Value, Value] = {}
        self._borrowed: dict[Op, set[Value]] = {}  # by the regions of each op

    def _owner(self, ref: Value) -> Value:
        return self._lenders.get(ref, ref)

    def _is_borrower(self, op: Op) -> bool:
        return op.name in _BORROWERS or op in self._borrows

    def _used_by(self, op: Op) -> set[Value]:
        return self._borrowed[op].union(map(self._owner, filter(is_ref, op.operands)))

    def survey(self, block: ir.Block) -> set[Value]:
        """Gives the owners from outside that the block uses."""
        own, used = set[Value](block.arguments), set[Value]()
        self._borrows |= _safely_followed(block)
        for op in ops_of(block):
            inner = blocks_of(op) if len(op.regions) else []
            self._borrowed[op] = set().union(*map(self.survey, inner))
            used |= self._used_by(op)
            for result in filter(is_ref, op.results):
                own.add(result)
                if self._is_borrower(op):
                    self._lenders[result] = self._owner(op.operands[0])
        return used - own

    def place(self, block: ir.Block, owned: list[Value]) -> None:
        ops = ops_of(block)
        last_use = dict.fromkeys(owned, -1)
        for position, op in enumerate(ops):
            for owner in self._used_by(op):
                if owner in last_use:
                    last_use[owner] = position
            if not self._is_borrower(op):
                last_use |= dict.fromkeys(filter(is_ref, op.results), position)
        dying = defaultdict(list)
        for owner, position in last_use.items():
            dying[position].append(owner)
        for owner in dying[-1]:
            Builder.before(ops[0]).op("ash.release", [owner])
        for position, op in enumerate(ops):
            ending, borrowed, passed = dying[position], self._borrowed[op], []
            if op.name == "scf.if" and any(map(is_ref, op.results)):
                passed = [owner for owner in ending if owner in borrowed]
                ending = [owner for owner in ending if owner not in borrowed]
            elif op.name in _TAKERS:
                self._hand_over(op, list(op.operands), ending, borrowed)
            elif op.name == "func.call":
                taken, operands = self._given[attribute(op, "callee")], list(op.operands)
                lent = {self._owner(value) for k, value in enumerate(operands) if k not in taken}
                self._hand_over(op, [operands[k] for k in taken], ending, lent)
            elif op.name == "ash.follow" and op not in self._borrows:
                Builder.before(ops[position + 1]).op("ash.retain", [op.result])
            for inner in blocks_of(op) if len(op.regions) else ():
                self.place(inner, [*filter(is_ref, inner.arguments), *passed])
            for owner in ending:
                Builder.before(ops[position + 1]).op("ash.release", [owner])

    def _hand_over(
        self, op: Op, taken: list[Value], dying: list[Value], borrowed: set[Value]
    ) -> None:
        """An owner that ends here gives its reference away. The others need a new one."""
        for ref in filter(is_ref, taken):
            owner = self._owner(ref)
            if owner in dying and owner not in borrowed:
                dying.remove(owner)
            else:
                Builder.before(op).op("ash.retain", [ref])
