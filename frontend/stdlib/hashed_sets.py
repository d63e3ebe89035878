"""Sets whose items are known only at run time. They keep CPython's order: see `hash_tables`."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from anyshape.frontend.lists import site_here, table_of_constant
from anyshape.frontend.stdlib.hash_tables import HashTable
from anyshape.frontend.values import is_traced
from anyshape.runtime.columns import EMPTY
from anyshape.runtime.host_functions import hashed_set


class Set(HashTable):
    kind: Any = set
    maker, state = hashed_set, ("slots", "columns")

    def __init__(self, site: Hashable, given: Any = (), /) -> None:
        HashTable.__init__(self, site, 1)
        self.finger = 0  # where `pop` looks next
        self.update(given)

    def __iter__(self) -> Iterator[Any]:
        used = self.used
        for at in range(len(self.slots)):
            if self.slots[at] >= 0:
                yield self.columns[0][self.slots[at]]
                if self.used != used:
                    raise RuntimeError("Set changed size during iteration")

    def add(self, key: Any, /) -> None:
        at, entry, code = self.find(key)
        if entry < 0:
            self.enter(at, code, key)

    def discard(self, key: Any, /) -> None:
        at, entry, _ = self.find(key)
        if entry >= 0:
            self.remove_at(at)

    def remove(self, key: Any, /) -> None:
        at, entry, _ = self.find(key)
        if entry < 0:
            raise KeyError(key)
        self.remove_at(at)

    def pop(self) -> Any:
        if not self.used:
            raise KeyError("pop from an empty set")
        at = self.finger % len(self.slots)
        while self.slots[at] < 0:
            at = (at + 1) % len(self.slots)
        key, self.finger = self.columns[0][self.slots[at]], at + 1
        self.remove_at(at)
        return key

    def update(self, *others: Any) -> None:
        for other in others:
            if type(other) in (set, frozenset) and not is_traced(other):
                other = self._like(other)
            if isinstance(other, (set, frozenset, dict)) and len(other):
                self._make_room(len(other))
            if hasattr(other, "slots") and not self.filled and self._is_like(other):
                self._take_over(other)
            else:
                for key in other:
                    self.add(key)

    def _like(self, constant: Any) -> Set:
        found = Set(site_here())
        found.columns[0].extend(list(constant))
        found.take_table(*table_of_constant(constant))
        return found

    def take_table(self, slots: Any, hashes: Any) -> None:
        """That of a set of Python's, whose keys it has been given."""
        self.slots, self.used = slots.copy(), len(hashes)
        self.filled = int(np.count_nonzero(slots != EMPTY))
        self.hashes.extend(hashes)

    def _make_room(self, count: int) -> None:
        if (self.filled + count) * 5 >= (len(self.slots) - 1) * 3:
            self.resize((self.used + count) * 2)

    def _is_like(self, other: Set) -> bool:
        return len(self.slots) == len(other.slots) and other.filled == other.used

    def _take_over(self, other: Set) -> None:
        self.slots, self.used, self.filled = other.slots.copy(), other.used, other.used
        for own, theirs in ((self.hashes, other.hashes), (self.columns[0], other.columns[0])):
            own.clear()
            own.extend(theirs)

    def _new(self, given: Any = (), kind: Any = None) -> Set:
        found: Set = (kind or self.own_class())(site_here(), given)
        return found

    def copy(self) -> Set:
        return self._new(self)

    def union(self, *others: Any) -> Set:
        found = self.copy()
        for other in others:
            if other is not self:
                found.update(other)
        return found

    def intersection(self, other: Any, /) -> Set:
        found = self._new()
        if other is self:
            found.update(self)
        elif isinstance(other, (set, frozenset)) and len(other) > len(self):
            found.update(key for key in self if key in other)
        else:
            found.update(key for key in other if key in self)
        return found

    def difference(self, other: Any, /) -> Set:
        found = self._new()
        if not isinstance(other, (set, frozenset, dict)) or len(self) >> 2 > len(other):
            found.update(self)
            found.difference_update(other)
        else:
            found.update(key for key in self if key not in other)
        return found

    def difference_update(self, other: Any, /) -> None:
        if other is self:
            self.clear()
        for key in list(other):
            self.discard(key)
        if self.filled - self.used > (len(self.slots) - 1) // 4:
            self.resize(self.used * (2 if self.used > 50_000 else 4))

    def issubset(self, other: Any, /) -> bool:
        return all(key in other for key in self)

    def issuperset(self, other: Any, /) -> bool:
        return all(key in self for key in other)

    def isdisjoint(self, other: Any, /) -> bool:
        return not any(key in self for key in other)

    def __ior__(self, other: Any) -> Set:  # type: ignore[misc]
        if other is not self:
            self.update(other)
        return self

    def __isub__(self, other: Any) -> Set:
        self.difference_update(other)
        return self

    def __ror__(self, other: Any) -> Set:
        return self._new(other, _class_for(other)).union(self)

    def __rand__(self, other: Any) -> Set:
        return self._new(other, _class_for(other)).intersection(self)

    def __rsub__(self, other: Any) -> Set:
        return self._new(other, _class_for(other)).difference(self)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, (set, frozenset))
            and len(other) == len(self)
            and self.issuperset(other)
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    __or__, __and__, __sub__, __le__, __ge__ = union, intersection, difference, issubset, issuperset


class FrozenSet(Set):
    """A program cannot reach the methods that would change it."""

    kind = frozenset
    __ior__, __isub__ = Set.union, Set.difference


def _class_for(other: Any) -> type[Set]:
    return FrozenSet if isinstance(other, frozenset) else Set
