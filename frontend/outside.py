"""Notes what a trace reads from outside its function, so that a later call can check it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import chain
from types import GetSetDescriptorType, MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from anyshape.runtime.assumptions import MISSING, Assumption, Probe
from anyshape.runtime.constants import IMMUTABLE_TYPE


class Outside:
    """Each method reads something of an `owner`, and assumes from then on that it stays so."""

    def __init__(self) -> None:
        self._found: dict[Hashable, tuple[Any, Assumption]] = {}
        self.final: list[Assumption] = []  # filled when the trace ends
        self.has_read_hashes = False  # other than those of integers, which every process shares

    def _note(self, owner: Any, place: Hashable, *parts: Any) -> None:
        if (id(owner), place) not in self._found:
            self._found[id(owner), place] = (owner, Assumption(*parts))

    def entry(self, owner: Any, namespace: Any, name: Any) -> Any:
        """An entry of its namespace, or MISSING."""
        value = namespace.get(name, MISSING)
        self._note(owner, (Probe.ENTRY, name), Probe.ENTRY, namespace, name, value)
        return value

    def forget(self, owner: Any, name: str) -> None:
        """Drops the assumption about an entry that the trace itself has filled."""
        del self._found[id(owner), (Probe.ENTRY, name)]

    def answer(self, owner: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        """What a function gives that changes nothing, or MISSING if it raises."""
        try:
            value = function(*arguments)
        except Exception:
            value = MISSING
        place = (function, *(each if type(each) is str else id(each) for each in arguments))
        self._note(owner, place, Probe.CALL, function, arguments, value)
        return value

    def assume(self, owner: Any, function: Callable[[], Any], value: Any) -> None:
        """What a function gives outside the trace, though it may give something else inside."""
        self._note(owner, function, Probe.CALL, function, (), value)

    def field(self, owner: Any, descriptor: Any) -> Any:
        """A slot, or an attribute that C code gives. MISSING if it is not set."""
        try:
            value = descriptor.__get__(owner)
        except (AttributeError, ValueError):
            value = MISSING
        self._note(owner, descriptor, Probe.FIELD, descriptor, owner, value)
        return value

    def attribute(self, owner: Any, name: str) -> Any:
        """An attribute of a function, a class or a native object."""
        descriptor = next(filter(None, (vars(k).get(name) for k in type(owner).__mro__)), None)
        if isinstance(descriptor, (GetSetDescriptorType, MemberDescriptorType)):
            return self.field(owner, descriptor)
        return self.answer(owner, getattr, owner, name)

    def contents(self, container: Any) -> None:
        if isinstance(container, list) or type(container) in (dict, defaultdict):
            self._note(container, Probe.ITEMS, Probe.ITEMS, container, None, _items(container))
        else:
            self.answer(container, _items, container)

    def layout(self, array: np.ndarray[Any, Any]) -> None:
        self.attribute(array, "shape")
        self.attribute(array, "dtype")

    def elements(self, buffer: Any) -> None:
        """The bytes of an array that is read now, and not at run time."""
        self.answer(buffer, _bytes_of, buffer)

    def finish(self) -> tuple[Assumption, ...]:
        self.final[:] = (assumption for _, assumption in self._found.values())
        return tuple(self.final)

    def owners(self, kind: type) -> list[Any]:
        """The objects of this class that something is assumed of."""
        return list(
            {id(each): each for each, _ in self._found.values() if type(each) is kind}.values()
        )

    def about(self, value: Any) -> tuple[Assumption, ...]:
        """The assumptions about one object, and about what the trace reached through it."""
        by_owner: dict[int, list[Assumption]] = defaultdict(list)
        for owner, assumption in self._found.values():
            by_owner[id(owner)].append(assumption)
        found, pending = list[Assumption](), [value]
        while pending:
            item = pending.pop()
            own = by_owner.pop(id(item), [])
            found += own
            pending += (assumption.expected for assumption in own)
            pending += [item.__self__] if type(item) is MethodType else ()
            pending += item if type(item) is tuple or hasattr(type(item), "_make") else ()
        return tuple(found)


def members(container: Any) -> Iterable[Any]:
    """What a built-in container holds, whatever a subclass says. A dict gives keys and values."""
    base: Any = next(kind for kind in type(container).__mro__ if kind.__flags__ & IMMUTABLE_TYPE)
    if issubclass(base, dict):
        return chain.from_iterable(base.items(container))
    found: Iterable[Any] = base.__iter__(container)
    return found


def _items(container: Any) -> tuple[Any, ...]:
    return tuple(members(container))


def _bytes_of(buffer: Any) -> tuple[Any, ...]:
    view = memoryview(buffer)
    return view.format, view.shape, view.tobytes()
