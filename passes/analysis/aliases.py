"""Which refs may share memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from anyshape.dialect.access import Op, Value, attribute, body, walk
from anyshape.dialect.ops import REACHES
from anyshape.dialect.types import is_ref
from anyshape.passes.structure import STRUCTURED, slots

WRITERS = frozenset({"ash.write", "ash.scatter"})
LINKING = frozenset({"ash.hold", "ash.link", "ash.follow"})
CALLS = frozenset({"ash.host", "ash.native", "func.call", *LINKING})


def reaches(op: Op, reach: str) -> bool:
    """Whether it is a call that may touch at least so much: see `REACHES`."""
    if op.name not in CALLS or "reach" not in op.attributes:
        return False
    return REACHES.index(attribute(op, "reach")) >= REACHES.index(reach)


class Aliases:
    """Refs in different groups never overlap. All arguments are in one group, with the arrays
    that a call shares with the program's caller."""

    def __init__(self, function: Op, ops: list[Op] | None = None) -> None:
        self._leaders: dict[Value, Value] = {}
        self._arguments = [argument for argument in body(function).arguments if is_ref(argument)]
        self._derived: dict[Value, list[Value]] = defaultdict(list)  # what each ref may become
        self._kept: list[Value] = []
        for op in ops or walk(function):
            name = op.name
            if name in CALLS and reaches(op, "keeps"):
                self._kept += filter(is_ref, (*op.operands, *op.results))
            if name in ("ash.view", "ash.part", "ash.reshape") and is_ref(op.result):
                self._connect([op.operands[0]], [op.result])
            elif name == "func.call" and "pure" not in op.attributes:
                self._connect(*(list(filter(is_ref, each)) for each in (op.operands, op.results)))
            elif name in STRUCTURED:
                for sources, targets in slots(op):
                    if is_ref(targets[0]):
                        self._connect(sources, targets)
        self._unite(self._arguments + self._kept)

    def written_by(self, call: Op) -> list[Value]:
        """A ref of each group that a call may write to."""
        listed = attribute(call, "writes") if "writes" in call.attributes else ()
        found = [call.operands[number] for number in listed]
        return found + (self._arguments + self._kept)[: reaches(call, "memory")]

    def group(self, ref: Value) -> Value:
        path = []
        while ref in self._leaders:
            path.append(ref)
            ref = self._leaders[ref]
        self._leaders.update(dict.fromkeys(path, ref))
        return ref

    def may_overlap(self, a: Value, b: Value) -> bool:
        return bool(self.group(a) == self.group(b))

    def may_be_given(self, ref: Value) -> bool:
        """Whether it may be an argument's memory, which the caller sees even after an error."""
        if self._kept:  # of which any source may be kept too
            return self.may_overlap(ref, self._kept[0])
        return ref in self._given

    @property
    def groups_of_arguments(self) -> set[Value]:
        return set(map(self.group, self._arguments + self._kept))

    @cached_property
    def _given(self) -> set[Value]:
        """Fewer than their group, which also has the new arrays that replace them in a loop."""
        found, pending = set(self._arguments), list(self._arguments)
        while pending:
            new = set(self._derived.get(pending.pop(), ())) - found
            found |= new
            pending += new
        return found

    def _connect(self, sources: Sequence[Value], targets: Sequence[Value]) -> None:
        self._unite([*sources, *targets])
        for source in sources:
            self._derived[source] += targets

    def _unite(self, refs: list[Value]) -> None:
        for ref in refs[1:]:
            leader, other = self.group(refs[0]), self.group(ref)
            if leader != other:
                self._leaders[other] = leader
