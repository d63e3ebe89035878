"""Iterators whose place is a run-time value."""

from __future__ import annotations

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


def groupby(iterable: Any, key: Any = None) -> Iterator[tuple[Any, Any]]:
    items = list(iterable)
    keys, start = items if key is None else [key(item) for item in items], 0
    for end in range(1, len(items) + 1):
        if end == len(items) or keys[end] != keys[start]:
            yield keys[start], iter(items[start:end])
            start = end
