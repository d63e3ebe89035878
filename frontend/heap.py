"""The Python objects that the traced program can change, and who may change them.

A change made on one run-time path must not show on another, so every change is announced first
and each open branch or loop keeps a journal to undo it.
"""

from __future__ import annotations

import ast
import enum
import gc
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import numpy as np

from anyshape.frontend.outside import Outside, members
from anyshape.frontend.signals import ListGrows, NeedsUnrolling, Refusal
from anyshape.frontend.usage import Usage

_OUTSIDE = -1
_SAMPLED = 4

CONTAINERS: tuple[type, ...] = (list, dict, set, deque)
# These show a dict, and hold nothing else.
VIEWS: tuple[type, ...] = (
    types.MappingProxyType,
    *(
        type(view)
        for each in (dict[Any, Any](), OrderedDict[Any, Any]())
        for view in (each.keys(), each.values(), each.items())
    ),
)


class Stateless:
    """Marks our own objects that never change."""


class Variables(dict[str, Any]):
    """The locals of one call."""


_STATELESS = (
    *(Stateless, type(None), type(...), int, float, complex, str, bytes, range, slice, frozenset),
    *(type, enum.Enum, types.ModuleType, types.FunctionType, types.BuiltinFunctionType),
    *(types.MethodType, np.ndarray, np.generic, np.dtype, np.ufunc, np.finfo, np.iinfo),
    ast.AST,  # of which sites consist
)


class Journal:
    def __init__(self, since: int, carrying: bool) -> None:
        self.since = since
        self.carrying = carrying  # whether changes have to reach run time, or only be undone
        self.before: dict[int, tuple[Any, Any]] = {}  # by id: an object and its earlier contents

    def undo(self) -> None:
        for container, contents in self.before.values():
            refill(container, contents)


def contents_of(container: Any) -> Any:
    if isinstance(container, dict):
        return dict(container)
    return set(container) if isinstance(container, set) else list(members(container))


def same_contents(container: Any, contents: Any) -> bool:
    if isinstance(container, set):
        return bool(container == contents)
    if isinstance(container, dict):
        if list(container) != list(contents):
            return False
        container, contents = container.values(), contents.values()
    return len(container) == len(contents) and all(
        a is b for a, b in zip(container, contents, strict=True)
    )


def refill(container: Any, contents: Any) -> None:
    container.clear()
    if isinstance(container, (list, deque)):
        container.extend(contents)
    elif isinstance(container, dict):
        for key, value in contents.items():
            container[key] = value
    else:
        container.update(contents)


class Heap:
    def __init__(self, clock: Callable[[], int]) -> None:
        self._clock = clock
        self._births: dict[int, tuple[Any, int]] = {}
        self._journals: list[Journal] = []
        self._uncertain: set[int] = set()  # iterators that a branch may have advanced
        self.sites: dict[int, Hashable] = {}  # where the program made each list
        self._alive: list[Any] = []
        self._held: dict[Hashable, list[Any]] = {}
        self.records: dict[int, Any] = {}  # of the objects in memory: see `linked/records.py`
        self.outside, self.usage = Outside(), Usage()
        self.catchers: list[Any] = []  # of `raising.Catcher`, innermost last
        self.before_change: Callable[[Any], None] = lambda value: None
        self._received: set[int] = set()
        self.met_again: set[int] = set()  # arguments that were also reached from outside
        self.numpy_call: Any = None  # the program's own call that the library is working on

    def adopt(self, value: Any, outside: bool = False, born: int | None = None) -> Any:
        """Dates the objects in `value` that are new to the trace, to now unless told otherwise."""
        pending = [value]
        while pending:
            item = pending.pop()
            kind = type(item)
            if issubclass(kind, (set, frozenset)) and any(
                type(k) is not int for k in members(item)
            ):
                self.outside.has_read_hashes = True
            if issubclass(kind, (tuple, frozenset)):
                pending += members(item)
            elif outside and kind in (types.MethodType, types.BuiltinMethodType):
                pending.append(item.__self__)
            elif outside and id(item) in self._received:
                self.met_again.add(id(item))
            elif not issubclass(kind, _STATELESS) and id(item) not in self._births:
                self._births[id(item)] = (item, _OUTSIDE if outside else born or self._clock())
                if issubclass(kind, CONTAINERS):
                    pending += members(item)
                    if outside:
                        self.outside.contents(item)
                elif outside and issubclass(kind, VIEWS):
                    pending += gc.get_referents(item)
                if not outside and kind.__dictoffset__ and kind is not Variables:
                    with suppress(AttributeError):
                        pending.append(object.__getattribute__(item, "__dict__"))
        return value

    def receive(self, container: Any) -> None:
        """Dates an argument that is a container or an object, which a call checks by itself."""
        self._received.add(id(container))
        self._births[id(container)] = (container, _OUTSIDE)

    def read(self, owner: Any, name: str) -> Any:
        """An attribute of a native object or a function."""
        if self.born(owner) != _OUTSIDE:
            return self.adopt(getattr(owner, name), born=self.born(owner))
        return self.adopt(self.outside.attribute(owner, name), outside=True)

    def note_site(self, container: Any, site: Hashable) -> None:
        self.sites[id(container)] = site
        self._alive.append(container)  # a frozenset has no birth, which would keep its id

    def note_held(self, container: Any) -> None:
        """For `last_held`, since a change that is undone leaves no trace."""
        if type(container) is list and container and id(container) in self.sites:
            self._held[self.sites[id(container)]] = container[-_SAMPLED:]

    def last_held(self, site: Hashable) -> list[Any]:
        """Some items of a list from there, of which only the types may be used."""
        return self._held.get(site, [])

    def record_of(self, value: Any) -> Any:
        """Any other value stays."""
        return self.records.get(id(value), value)

    def born(self, value: Any) -> int:
        return self._births.get(id(value), (None, _OUTSIDE))[1]

    def is_recent(self, born: int) -> bool:
        """Whether that time lies inside every branch and loop that is open."""
        return all(journal.since <= born for journal in self._journals)

    def is_outside(self, value: Any) -> bool:
        return not isinstance(value, (*_STATELESS, tuple)) and self.born(value) == _OUTSIDE

    def has_come_in(self, value: Any) -> bool:
        """As `is_outside`, but not for what our own code has just put together."""
        return id(value) in self._births and self.is_outside(value)

    def touch(self, value: Any, contents: Any = None) -> None:
        """Announces a change to `value`, or one that replaced `contents`."""
        if not isinstance(value, (*_STATELESS, tuple)):
            self.outside.has_read_hashes |= isinstance(value, set)
            self.before_change(value)
            self.note_join(value, contents)

    def note_join(self, value: Any, contents: Any = None) -> None:
        """As `touch`, for a change that only merges those that have been announced."""
        born, name = self.born(value), type(value).__name__
        if born == _OUTSIDE:
            raise Refusal(
                f"this changes a {name} from outside the function, which compiled code cannot do",
                "return the new values instead, or make the change outside",
            )
        if id(value) in self._uncertain:
            raise Refusal(
                f"how far this {name} has been used up depends on run-time values", "make it anew"
            )
        newer = [journal for journal in self._journals if born < journal.since]
        if (
            newer
            and hasattr(type(value), "__next__")
            and all(journal.carrying for journal in newer)
        ):
            self._uncertain.add(id(value))  # a loop would have opened one that is not carrying
            return
        for journal in newer:
            if id(value) not in journal.before:
                if not isinstance(value, (list, dict) if journal.carrying else CONTAINERS):
                    cause = f"this changes a {name} inside a run-time branch or loop"
                    advice, site = "keep that state in numbers or arrays", self.sites.get(id(value))
                    raise ListGrows(cause, advice, site) if site else NeedsUnrolling(cause, advice)
                earlier = contents_of(value) if contents is None else contents
                journal.before[id(value)] = (value, earlier)

    def announce_change(self, container: Any, contents: Any) -> None:
        """As `touch`, once native code may have replaced `contents`. A refusal puts them back."""
        if not same_contents(container, contents):
            changed = contents_of(container)
            refill(container, contents)
            self.touch(container)
            refill(container, changed)

    def use_up(self, iterator: Any) -> None:
        """Notes that a run-time loop has taken an unknown number of its items."""
        self.touch(iterator)
        self._uncertain.add(id(iterator))

    def open(self, carrying: bool = True) -> Journal:
        self._journals.append(Journal(self._clock(), carrying))
        return self._journals[-1]

    def close(self, journal: Journal) -> None:
        """Stops keeping this journal, and any that were opened after it."""
        del self._journals[self._journals.index(journal) :]
