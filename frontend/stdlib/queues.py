"""`deque`, `heapq` and `bisect`, on lists whose length is known only at run time."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterator
from typing import Any

from anyshape.frontend.lists import growing_list, site_here
from anyshape.frontend.subroutines import unchecked
from anyshape.frontend.values import StandIn
from anyshape.runtime import host_functions


class Deque(StandIn):
    """A ring of `count` items in a list, from `first` on."""

    kind = collections.deque
    maker, state = host_functions.ring, ("ring", "_first", "_count", "maxlen")

    def __init__(self, site: Hashable, iterable: Any = (), maxlen: Any = None) -> None:
        if maxlen is not None and maxlen < 0:
            raise ValueError("maxlen must be non-negative")
        self.site, self.maxlen = site, maxlen
        self.ring: Any = growing_list((site, "ring"), ())
        self._first = self._count = 0
        self.extend(iterable)

    def __len__(self) -> int:
        return self._count

    @unchecked
    def _place(self, index: int) -> int:
        place = self._first + index
        return place - len(self.ring) if place >= len(self.ring) else place

    def _checked(self, index: Any) -> int:
        if not -self._count <= index < self._count:
            raise IndexError("deque index out of range")
        return self._place(int(index) + self._count if index < 0 else int(index))

    def __getitem__(self, index: Any) -> Any:
        return self.ring[self._checked(index)]

    def __setitem__(self, index: Any, item: Any) -> None:
        self.ring[self._checked(index)] = item

    def __iter__(self) -> Iterator[Any]:
        count = self._count
        for index in range(count):
            yield self.ring[self._place(index)]
            if self._count != count:
                raise RuntimeError("deque mutated during iteration")

    @unchecked
    def _make_room(self, item: Any) -> None:
        """Two rounds of the ring hold its items in one run."""
        if self._count == len(self.ring):
            self.ring.extend(self.ring)
            self.ring.append(item)

    @unchecked
    def append(self, item: Any, /) -> None:
        self._make_room(item)
        self.ring[self._place(self._count)] = item
        self._count += 1
        if self.maxlen is not None and self._count > self.maxlen:
            self._first, self._count = self._place(1), self._count - 1

    @unchecked
    def appendleft(self, item: Any, /) -> None:
        self._make_room(item)
        self._first = self._place(len(self.ring) - 1)
        self.ring[self._first] = item
        if self.maxlen is None or self._count < self.maxlen:
            self._count += 1

    @unchecked
    def pop(self) -> Any:
        if not self._count:
            raise IndexError("pop from an empty deque")
        self._count -= 1
        return self.ring[self._place(self._count)]

    @unchecked
    def popleft(self) -> Any:
        if not self._count:
            raise IndexError("pop from an empty deque")
        item = self.ring[self._first]
        self._first, self._count = self._place(1), self._count - 1
        return item

    def extend(self, iterable: Any, /) -> None:
        for item in iterable:
            self.append(item)

    def __iadd__(self, iterable: Any) -> Deque:
        self.extend(iterable)
        return self

    def extendleft(self, iterable: Any, /) -> None:
        for item in iterable:
            self.appendleft(item)

    def rotate(self, n: Any = 1, /) -> None:
        for _ in range(n % self._count if self._count and n > 0 else 0):
            self.appendleft(self.pop())
        for _ in range(-n % self._count if self._count and n < 0 else 0):
            self.append(self.popleft())

    def clear(self) -> None:
        self._count = 0

    def count(self, value: Any, /) -> int:
        return list(self).count(value)

    def copy(self) -> Deque:
        return Deque(site_here(), self, self.maxlen)


@unchecked
def _rise(heap: Any, item: Any, place: int, top: int) -> None:
    """Puts the item at that place, or as far up towards the top as it belongs."""
    while place > top:
        parent = heap[(place - 1) >> 1]
        if not item < parent:
            break
        heap[place], place = parent, (place - 1) >> 1
    heap[place] = item


@unchecked
def _sink(heap: Any, item: Any, top: int) -> None:
    """As Python does, it goes down to a leaf first. That decides the order of equal items."""
    place = top
    while (child := 2 * place + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[place], place = heap[child], child
    _rise(heap, item, place, top)


def heappush(heap: Any, item: Any, /) -> None:
    heap.append(item)
    _rise(heap, item, len(heap) - 1, 0)


def heappop(heap: Any, /) -> Any:
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heapreplace(heap: Any, item: Any, /) -> Any:
    least = heap[0]
    _sink(heap, item, 0)
    return least


def heappushpop(heap: Any, item: Any, /) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: Any, /) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, heap[top], top)


def nsmallest(n: Any, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key)[: max(n, 0)]


def nlargest(n: Any, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


def _bisect(a: Any, x: Any, lo: Any, hi: Any, key: Any, is_right: bool) -> int:
    if lo < 0:
        raise ValueError("lo must be non-negative")
    low, high = int(lo), len(a) if hi is None else int(hi)
    while low < high:
        middle = (low + high) >> 1
        found = a[middle] if key is None else key(a[middle])
        if (x < found) if is_right else not found < x:
            high = middle
        else:
            low = middle + 1
    return low


def bisect_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> int:
    return _bisect(a, x, lo, hi, key, False)


def bisect_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> int:
    return _bisect(a, x, lo, hi, key, True)


def insort_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(_bisect(a, x if key is None else key(x), lo, hi, key, False), x)


def insort_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(_bisect(a, x if key is None else key(x), lo, hi, key, True), x)
