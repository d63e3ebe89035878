"""Names: the locals of a traced call, and what it reads from outside."""

from __future__ import annotations

from collections.abc import Callable, Collection
from types import CellType, FunctionType
from typing import Any

from anyshape.dialect import dims
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch
from anyshape.frontend.heap import Variables
from anyshape.frontend.memory import usable
from anyshape.frontend.python.origins import is_library
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import UNBOUND, Accessor, Choice, constant
from anyshape.runtime.assumptions import MISSING


def if_set(value: Any, otherwise: Callable[[], Any]) -> Any:
    """For what may be MISSING, also on some paths only."""
    return branch(_is_missing(value), otherwise, lambda: usable(without(MISSING, value)))


def _is_missing(value: Any) -> dims.Condition:
    cases = value.possible() if isinstance(value, Choice) else [(True, value)]
    return dims.any_of(*(holds for holds, option in cases if option is MISSING))


def without(mark: Any, value: Any) -> Any:
    """For a path on which the value is not that mark, which a join would otherwise carry on."""
    options = value.options if isinstance(value, Choice) else []
    if not any(option is mark for option in options):
        return value
    other = next(option for option in options if option is not mark)
    return Choice(value.tag, [other if each is mark else each for each in options], value.converted)


def read_global(function: Any, name: str, with_builtins: bool = True) -> Any:
    heap = current().heap
    if (instance := current().state.holding(function.__globals__, name)) is not None:
        return instance.read(name)
    for namespace in (function.__globals__, function.__builtins__)[: 1 + with_builtins]:
        if is_library(function):
            value = namespace.get(name, MISSING)
        else:
            value = heap.adopt(heap.outside.entry(namespace, namespace, name), outside=True)
        if value is not MISSING:
            break
    return value


class Globals(Accessor):
    """What `globals` gives, as far as looking up one name."""

    kind = dict

    def __init__(self, function: FunctionType) -> None:
        super().__init__()
        self._function = function

    def _read(self, key: Any) -> Any:
        return read_global(self._function, constant(key, "the name of a global"), False)

    def get(self, key: Any) -> Any:
        found = if_set(self._read(key), lambda: current().fail(KeyError, key))
        current().heap.usage.use(found)
        return found

    def has(self, key: Any) -> dims.Condition:
        return dims.negation(_is_missing(self._read(key)))


def read_cell(cell: CellType) -> Any:
    if (instance := current().state.instance(cell)) is not None:
        return instance.read("cell_contents")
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
            return self._load_outside(name)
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

    def _cell(self, name: str) -> CellType | None:
        free = self.function.__code__.co_freevars
        is_free = name in free and name not in self._declared_global
        return (self.function.__closure__ or ())[free.index(name)] if is_free else None

    def _load_outside(self, name: str) -> Any:
        cell = self._cell(name)
        if cell is None:
            value = read_global(self.function, name)
        elif is_library(self.function) and current().heap.is_outside(cell):
            value = current().heap.adopt(cell.cell_contents, outside=True)
        else:
            value = read_cell(cell)
        return if_set(value, lambda: current().fail(NameError, f"name '{name}' is not defined"))

    def _store_outside(self, name: str, value: Any) -> None:
        state, cell = current().state, self._cell(name)
        if value is UNBOUND:
            unsupported(f"deleting `{name}`, which lives outside the function,", "set it to None")
        if cell is None:
            state.assign_global(self.function.__globals__, name, value)
        else:
            (state.instance(cell) or state.capture(cell)).write("cell_contents", value)

    def store(self, name: str, value: Any) -> None:
        owner = self._owner(name)
        if owner is None:
            return self._store_outside(name, value)
        heap = current().heap
        if not heap.is_recent(heap.born(owner.variables)):  # a join will merge the two
            heap.usage.use(owner.variables.get(name), value)
        heap.touch(owner.variables)
        owner.variables[name] = value
