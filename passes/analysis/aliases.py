"""Which refs may share memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from anyshape.dialect.access import Op, Value, body, walk
from anyshape.dialect.types import is_ref
from anyshape.passes.structure import STRUCTURED, slots

WRITERS = frozenset({"ash.write", "ash.scatter"})


class Aliases:
    """Refs in different groups never overlap. All arguments are in one group."""

    def __init__(self, function: Op, ops: list[Op] | None = None) -> None:
        self._leaders: dict[Value, Value] = {}
        self._arguments = [argument for argument in body(function).arguments if is_ref(argument)]
        self._derived: dict[Value, list[Value]] = defaultdict(list)  # what each ref may become
        self._unite(self._arguments)
        for op in ops or walk(function):
            name = op.name
            if name in ("ash.view", "ash.part", "ash.reshape") and is_ref(op.result):
                self._connect([op.operands[0]], [op.result])
            elif name == "func.call" and "pure" not in op.attributes:
                self._connect(*(list(filter(is_ref, each)) for each in (op.operands, op.results)))
            elif name in STRUCTURED:
                for sources, targets in slots(op):
                    if is_ref(targets[0]):
                        self._connect(sources, targets)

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
        return ref in self._given

    @property
    def groups_of_arguments(self) -> set[Value]:
        return set(map(self.group, self._arguments))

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
