"""Dicts whose keys are known only at run time, or that lie in memory."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from anyshape.frontend.emitter import current
from anyshape.frontend.exporting import made
from anyshape.frontend.lists import site_here
from anyshape.frontend.signals import unsupported
from anyshape.frontend.stdlib.hash_tables import GONE, HashTable, hash_of
from anyshape.frontend.values import UNBOUND, StandIn
from anyshape.runtime.host_functions import hashed_dict


class _Entries(StandIn):
    """What a dict does by way of its `entries`, `key_at` and `value_at`."""

    kind: Any = dict

    def __iter__(self: Any) -> Iterator[Any]:
        for entry in self.entries():
            yield self.key_at(entry)

    def keys(self) -> _View:
        return _Keys(self)

    def values(self) -> _View:
        return _Values(self)

    def items(self) -> _View:
        return _Items(self)

    def __eq__(self: Any, other: object) -> bool:
        if not isinstance(other, Mapping) or len(other) != len(self):
            return False
        return all(key in self and self[key] == value for key, value in other.items())

    def __ne__(self, other: object) -> bool:
        return not self == other


class FixedDict(_Entries):
    """One in memory whose keys are text and never change, so that each value has its own type."""

    site: tuple[str, ...]  # its keys

    def entries(self) -> tuple[str, ...]:
        return self.site

    def key_at(self, entry: str) -> str:
        return entry

    def value_at(self, entry: str) -> Any:
        return getattr(self, f"_{entry}")

    def __len__(self) -> int:
        return len(self.site)

    def __contains__(self, key: Any) -> bool:
        return key in self.site

    def __getitem__(self, key: Any) -> Any:
        for entry in self.site:
            if key == entry:
                return self.value_at(entry)
        raise KeyError(key)

    def get(self, key: Any, default: Any = None, /) -> Any:
        return self[key] if key in self.site else default

    def __setitem__(self, key: Any, value: Any) -> None:
        for entry in self.site:
            if key == entry:
                return setattr(self, f"_{entry}", value)
        unsupported("a new key in a dict that a container at run time holds")

    def update(self, given: Any = (), /, **named: Any) -> None:
        for key, value in dict(given, **named).items():
            self[key] = value

    def copy(self) -> Any:
        return {key: self.value_at(key) for key in self.site}


class Dict(_Entries, HashTable):
    maker = hashed_dict
    state: tuple[str, ...] = ("hashes", "columns")

    def __init__(self, site: Hashable, given: Any = (), /, **named: Any) -> None:
        HashTable.__init__(self, site, 2)
        self.update(given)
        self.update(named)

    def hash(self, key: Any) -> Any:
        if isinstance(key, str):
            current().findings.keep_in_python(self.site)
        return hash_of(key)

    def __missing__(self, key: Any) -> Any:
        raise KeyError(key)

    def __getitem__(self, key: Any) -> Any:
        entry = self.find(key)[1]
        return self.columns[1][entry] if entry >= 0 else self.__missing__(key)

    def get(self, key: Any, default: Any = None, /) -> Any:
        entry = self.find(key)[1]
        return self.columns[1][entry] if entry >= 0 else default

    def __setitem__(self, key: Any, value: Any) -> None:
        at, entry, code = self.find(key)
        if entry >= 0:
            self.columns[1][entry] = value
        else:
            self.enter(at, code, key, value)

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        at, entry, code = self.find(key)
        if entry < 0:
            entry = np.int64(len(self.hashes))
            self.enter(at, code, key, default)
        return self.columns[1][entry]

    def __delitem__(self, key: Any) -> None:
        at, entry, _ = self.find(key)
        if entry < 0:
            raise KeyError(key)
        self.remove_at(at)

    def pop(self, key: Any, default: Any = UNBOUND, /) -> Any:
        at, entry, _ = self.find(key)
        if entry < 0:
            if default is UNBOUND:
                raise KeyError(key)
            return default
        value = self.columns[1][entry]
        self.remove_at(at)
        return value

    def popitem(self) -> tuple[Any, Any]:
        if not self.used:
            raise KeyError("popitem(): dictionary is empty")
        while self.hashes[-1] == GONE:
            for column in (self.hashes, *self.columns):
                column.pop()
        key = self.columns[0][-1]
        return key, self.pop(key)

    def update(self, given: Any = (), /) -> None:
        for key, value in given.items() if isinstance(given, Mapping) else given:
            self[key] = value

    def entries(self, step: int = 1) -> Iterator[Any]:
        used = self.used
        for place in range(len(self.hashes)):
            entry = place if step > 0 else len(self.hashes) - 1 - place
            if self.hashes[entry] != GONE:
                yield entry
                if self.used != used:
                    raise RuntimeError("dictionary changed size during iteration")

    def key_at(self, entry: Any) -> Any:
        return self.columns[0][entry]

    def value_at(self, entry: Any) -> Any:
        return self.columns[1][entry]

    def __reversed__(self) -> Iterator[Any]:
        for entry in self.entries(-1):
            yield self.columns[0][entry]

    def copy(self) -> Any:
        found = self.own_class()(site_here())
        Dict.update(found, self)
        return found


class _View(StandIn):
    def __init__(self, table: Any) -> None:
        self.table = table

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError

    def exported(self) -> Any:
        return made(self.kind, getattr(dict, self.kind.__name__.removeprefix("dict_")), self.table)


class _Keys(_View):
    kind: Any = type({}.keys())

    def __iter__(self) -> Iterator[Any]:
        yield from self.table

    def __contains__(self, key: Any) -> bool:
        return key in self.table


class _Values(_View):
    kind: Any = type({}.values())

    def __iter__(self) -> Iterator[Any]:
        for entry in self.table.entries():
            yield self.table.value_at(entry)


class _Items(_View):
    kind: Any = type({}.items())

    def __iter__(self) -> Iterator[Any]:
        for entry in self.table.entries():
            yield self.table.key_at(entry), self.table.value_at(entry)


class DefaultDict(Dict):
    kind = collections.defaultdict
    state = (*Dict.state, "default_factory")

    def __init__(self, site: Hashable, default_factory: Any = None, given: Any = (), /) -> None:
        self.default_factory = default_factory
        Dict.__init__(self, site, given)

    def __missing__(self, key: Any) -> Any:
        if self.default_factory is None:
            raise KeyError(key)
        self[key] = self.default_factory()
        return self.columns[1][-1]

    def copy(self) -> Any:
        return DefaultDict(site_here(), self.default_factory, self)


class OrderedDict(Dict):
    kind = collections.OrderedDict

    def __init__(self, site: Hashable, given: Any = (), /) -> None:
        self.first = 0  # no earlier entry is left
        Dict.__init__(self, site, given)

    def move_to_end(self, key: Any) -> None:
        at, entry, code = self.find(key)
        if entry < 0:
            raise KeyError(key)
        self.slots[at], self.hashes[entry] = len(self.hashes), np.int64(GONE)
        self.hashes.append(code)
        for column in self.columns:
            column.append(column[entry])
        self.tidy()

    def popitem(self, last: Any = True) -> tuple[Any, Any]:
        if last or not self.used:
            return Dict.popitem(self)
        while self.hashes[self.first] == GONE:
            self.first += 1
        key = self.columns[0][self.first]
        return key, self.pop(key)

    def close_gaps(self) -> None:
        self.first = 0
        Dict.close_gaps(self)

    def clear(self) -> None:
        self.first = 0
        Dict.clear(self)

    def __eq__(self, other: object) -> bool:
        is_ordered = isinstance(other, collections.OrderedDict)
        return Dict.__eq__(self, other) and (not is_ordered or list(self) == list(other))  # type: ignore[call-overload]


class Counter(Dict):
    kind = collections.Counter

    def __missing__(self, key: Any) -> int:
        return 0

    def __delitem__(self, key: Any) -> None:
        self.pop(key, None)

    def update(self, given: Any = (), /, sign: int = 1) -> None:
        for key, count in given.items() if isinstance(given, Mapping) else ((k, 1) for k in given):
            at, entry, code = self.find(key)
            if entry >= 0:
                self.columns[1][entry] += sign * count
            else:
                self.enter(at, code, key, sign * count)

    def subtract(self, given: Any = (), /) -> None:
        self.update(given, -1)

    def total(self) -> Any:
        return sum(self.values())

    def most_common(self, n: Any = None) -> Any:
        ranked = sorted(self.items(), key=lambda pair: pair[1], reverse=True)
        return ranked if n is None else ranked[: max(n, 0)]

    def elements(self) -> Iterator[Any]:
        for key, count in self.items():
            for _ in range(count):
                yield key


def paired(keys: Any, value: Any, /) -> Any:
    return ((key, value) for key in keys)


def cached(table: Dict, key: Any, function: Any, arguments: Any, /) -> Any:
    if key in table:
        return table[key]
    table[key] = found = function(*arguments)
    return found


def place_in(keys: Any, key: Any, /) -> Any:
    """Among the sorted keys of a constant dict. -1 if it is not there."""
    if isinstance(keys[0], tuple) or isinstance(key, tuple):
        for place in range(len(keys)):
            if keys[place] == key:
                return place
        return -1
    at = min(int(np.searchsorted(np.array(keys), key)), len(keys) - 1)
    return at if keys[at] == key else -1
