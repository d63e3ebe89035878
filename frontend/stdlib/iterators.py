"""Iterators whose place is a run-time value."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from anyshape.frontend.values import StandIn


class Cursor(StandIn):
    kind: Any = type(iter([]))

    def __init__(self, sequence: Any) -> None:
        self._sequence, self._place = sequence, 0

    def __iter__(self) -> Cursor:
        return self

    def __next__(self) -> Any:
        if self._place >= len(self._sequence):
            raise StopIteration
        self._place += 1
        return self._sequence[self._place - 1]


def zipped(first: Any, /, *others: Any, strict: bool = False) -> Iterator[tuple[Any, ...]]:
    iterators, end = [iter(each) for each in others], Cursor
    for item in first:
        row = (item,)
        for iterator in iterators:
            following = next(iterator, end)
            if following is end:
                if strict:
                    raise ValueError("zip() has an argument that is shorter than the first")
                return
            row += (following,)  # type: ignore[assignment]
        yield row
    for iterator in iterators if strict else ():
        if next(iterator, end) is not end:
            raise ValueError("zip() has an argument that is longer than the first")


def islice(iterable: Any, start: Any, stop: Any, step: Any) -> Iterator[Any]:
    first, stride = 0 if start is None else start, 1 if step is None else step
    if first < 0 or stride < 1 or (stop is not None and stop < 0):
        raise ValueError("islice() takes indices from 0, and a positive step")
    if stop is not None and max(first, stop) == 0:
        return
    for place, item in enumerate(iterable):
        if place >= first and (place - first) % stride == 0 and (stop is None or place < stop):
            yield item
        if stop is not None and place + 1 >= max(first, stop):
            return


def takewhile(predicate: Any, iterable: Any) -> Iterator[Any]:
    for item in iterable:
        if not predicate(item):
            return
        yield item


def dropwhile(predicate: Any, iterable: Any) -> Iterator[Any]:
    is_dropping = True
    for item in iterable:
        is_dropping = is_dropping and bool(predicate(item))
        if not is_dropping:
            yield item


def filterfalse(predicate: Any, iterable: Any) -> Iterator[Any]:
    for item in iterable:
        if not (item if predicate is None else predicate(item)):
            yield item


def filtered(predicate: Any, iterable: Any) -> Iterator[Any]:
    for item in iterable:
        if item if predicate is None else predicate(item):
            yield item


def mapped(function: Any, iterable: Any) -> Iterator[Any]:
    for item in iterable:
        yield function(item)


def from_iterable(iterables: Any) -> Iterator[Any]:
    for each in iterables:
        yield from each


def starmap(function: Any, iterable: Any) -> Iterator[Any]:
    for given in iterable:
        yield function(*given)


def compress(data: Any, selectors: Any) -> Iterator[Any]:
    for item, is_kept in zip(data, selectors, strict=False):
        if is_kept:
            yield item


def zip_longest(*iterables: Any, fillvalue: Any = None) -> Iterator[tuple[Any, ...]]:
    pools = [list(each) for each in iterables]
    for place in range(max(map(len, pools))):
        yield tuple([each[place] if place < len(each) else fillvalue for each in pools])


class _Branch(Cursor):
    """Its sequence has what any branch has taken from the iterator."""

    def __init__(self, iterator: Any, taken: list[Any]) -> None:
        super().__init__(taken)
        self._iterator = iterator

    def __next__(self) -> Any:
        if self._place == len(self._sequence):
            self._sequence.append(next(self._iterator))
        return super().__next__()


def tee(iterable: Any, count: int) -> tuple[Any, ...]:
    if count < 0:
        raise ValueError("n must be >= 0")
    iterator, taken = iter(iterable), []  # type: ignore[var-annotated]
    return tuple([_Branch(iterator, taken) for _ in range(count)])


class Groups(StandIn):
    """`itertools.groupby`, whose groups all take their items from one iterator."""

    kind: Any = itertools.groupby

    def __init__(self, iterable: Any, key: Any = None) -> None:
        self._iterator, self._key_of = iter(iterable), key
        self._item = self._key = self._wanted = None
        self._has_item = self._is_first = False  # whether one waits, and is its group's first
        self._number = 0  # of the only group that may still give items

    def __iter__(self) -> Groups:
        return self

    def __next__(self) -> tuple[Any, Any]:
        self._number += 1
        while self._goes_on(self._number > 1):
            self._has_item = self._is_first = False
        self._wanted, self._is_first = self._key, True
        return self._key, _Group(self, self._number)

    def _goes_on(self, has_group: bool = True) -> bool:
        """Whether the next item is in the group of the last. StopIteration if there is none."""
        if not self._has_item:
            self._item = next(self._iterator)
            self._key = self._item if self._key_of is None else self._key_of(self._item)
            self._has_item = True
        return self._is_first or (has_group and bool(self._wanted == self._key))


class _Group(StandIn):
    kind: Any = type(next(itertools.groupby([0]))[1])

    def __init__(self, groups: Groups, number: int) -> None:
        self._groups, self._number = groups, number

    def __iter__(self) -> _Group:
        return self

    def __next__(self) -> Any:
        groups = self._groups
        if groups._number != self._number or not groups._goes_on():
            raise StopIteration
        groups._has_item = groups._is_first = False
        return groups._item
