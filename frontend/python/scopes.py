"""Names: the locals of a traced call, and what it reads from outside."""

from __future__ import annotations

from collections.abc import Collection
from types import CellType, FunctionType
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.frontend import memory
from anyshape.frontend.emitter import current
from anyshape.frontend.heap import Variables
from anyshape.frontend.python.origins import is_ours
from anyshape.frontend.signals import Refusal
from anyshape.frontend.values import UNBOUND, Choice, Unusable
from anyshape.runtime.assumptions import MISSING


def usable(value: Any) -> Any:
    """A value as the program sees it when it takes it out of a name or a container."""
    if isinstance(value, Choice):
        cases = value.possible()
        return usable(cases[0][1]) if len(cases) == 1 else value
    if isinstance(value, Unusable):
        raise value.refusal
    return memory.capture(value) if isinstance(value, np.ndarray) else value


def read_global(function: Any, name: str) -> Any:
    heap = current().heap
    for namespace in (function.__globals__, function.__builtins__):
        if is_ours(function.__globals__.get("__name__")):
            value = namespace.get(name, MISSING)
        else:
            value = heap.adopt(heap.outside.entry(namespace, namespace, name), outside=True)
        if value is not MISSING:
            break
    return value


def read_cell(cell: CellType) -> Any:
    return current().heap.read(cell, "cell_contents")


class Scope:
    """The locals of a call or a comprehension. `function` is the real one that it lies in."""

    def __init__(
        self,
        names: Collection[str],
        parent: Scope | None,
        function: FunctionType,
        declared_global: Collection[str] = (),
    ) -> None:
        self.names, self.parent, self.function = names, parent, function
        self.variables: Variables = current().heap.adopt(Variables())
        self._declared_global = declared_global

    def _owner(self, name: str) -> Scope | None:
        scope: Scope | None = self
        while scope is not None and name not in scope.names:
            scope = None if name in scope._declared_global else scope.parent
        return scope

    def load(self, name: str) -> Any:
        owner = self._owner(name)
        if owner is None:
            return usable(self._load_outside(name))
        value = owner.variables.get(name, UNBOUND)
        if value is UNBOUND or isinstance(value, Choice):
            options = value.options if isinstance(value, Choice) else [value]
            tag = value.tag if isinstance(value, Choice) else 0
            bound = [dims.ne(tag, k) for k, option in enumerate(options) if option is UNBOUND]
            message = (
                f"cannot access local variable '{name}' where it is not associated with a value"
            )
            current().require(dims.all_of(*bound), UnboundLocalError, message)
        return usable(value)

    def _load_outside(self, name: str) -> Any:
        free = self.function.__code__.co_freevars
        if name in free and name not in self._declared_global:
            value = read_cell((self.function.__closure__ or ())[free.index(name)])
        else:
            value = read_global(self.function, name)
        if value is MISSING:
            current().fail(NameError, f"name '{name}' is not defined")
        return value

    def store(self, name: str, value: Any) -> None:
        owner = self._owner(name)
        if owner is None:
            raise Refusal(
                f"this assigns to `{name}`, which lives outside the compiled function",
                "return the new value instead",
            )
        heap = current().heap
        if not heap.is_recent(heap.born(owner.variables)):  # a join will merge the two
            heap.usage.use(owner.variables.get(name), value)
        heap.touch(owner.variables)
        owner.variables[name] = value
