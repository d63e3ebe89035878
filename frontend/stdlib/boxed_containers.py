"""Walking and extending the lists, dicts, sets and deques that stay in Python."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import StandIn


class History(StandIn):
    """A list from outside, whose new items wait in machine code until the call ends."""

    kind = list

    def __init__(self, whole: Any, added: Any) -> None:
        self._whole, self._count, self._added = whole, len(whole), added

    def __len__(self) -> int:
        return self._count + len(self._added)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[place] for place in range(len(self))[index]]
        place = index + len(self) if index < 0 else index
        if not 0 <= place < len(self):
            raise IndexError("list index out of range")
        return self._whole[place] if place < self._count else self._added[place - self._count]

    def __iter__(self) -> Iterator[Any]:
        return each(self)

    def append(self, item: Any, /) -> None:
        self._added.append(item)

    def extend(self, items: Any, /) -> None:
        extend(self, items)

    def exported(self) -> Any:
        unsupported("handing on a list while it is appended to")


def each(items: Any, /) -> Iterator[Any]:
    place = 0
    while place < len(items):
        yield items[place]
        place += 1


def extend(target: Any, added: Any, /) -> None:
    for item in list(added):
        target.append(item)


def keys(table: Any, /) -> Any:
    return list(table)


def values(table: Any, /) -> Any:
    return (table[key] for key in table)


def items(table: Any, /) -> Any:
    return ((key, table[key]) for key in table)


def update(target: Any, given: Any = (), /) -> None:
    """Item by item, so that their types are known."""
    for item in given.items() if isinstance(given, Mapping) else given:
        if isinstance(target, set):
            target.add(item)
        else:
            target[item[0]] = item[1]
