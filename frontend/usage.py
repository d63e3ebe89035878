"""Notes which parts of its arguments a program looks at, and what it does with arrays."""

from __future__ import annotations

from collections import defaultdict
from typing import Any


class Usage:
    """A value counts as used, with all that it holds, unless it is only passed on or taken apart.

    Values are told apart by identity, so a shared number or string may count without being used.
    """

    def __init__(self) -> None:
        self._used: set[int] = set()
        self._met: set[int] = set()
        self.operations: set[str] = set()  # on any array, as `runtime/foreign.py` names them
        self.originals: dict[int, tuple[Any, Any]] = {}  # by id: a converted argument, and that
        self._direct: dict[int, set[str]] = defaultdict(set)

    def use(self, *values: Any) -> None:
        self._used.update(map(id, values))

    def meet(self, value: Any) -> None:
        """The program has had it in hand, and so may know its class and its keys."""
        self._met.add(id(value))

    def is_met(self, value: Any) -> bool:
        return id(value) in self._met

    def is_used(self, value: Any) -> bool:
        return id(value) in self._used

    def note(self, operation: str) -> None:
        self.operations.add(operation)

    def note_on(self, operation: str, *operands: Any) -> None:
        """For one that matters only to an argument that is itself an operand."""
        for operand in operands:
            self._direct[id(operand)].add(operation)

    def original(self, value: Any) -> Any:
        return self.originals.get(id(value), (None, value))[1]

    def operations_on(self, argument: Any) -> set[str]:
        return self.operations | self._direct[id(argument)]
