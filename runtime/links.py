"""Makes Python's objects of those that compiled code keeps in memory and reaches through links.

A layout is `(how, class, width, names, slots, changed)`, and a slot is `(word of the tag, forms)`.
A form is a name and then what its method of `_Reading` takes. `frontend/linked/` writes both.

The objects of one layout are read together, a column at a time. Each is made empty and filled
later, so they may form cycles and long chains. The original of a copy gets the `changed` slots.
"""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from types import SimpleNamespace
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from anyshape.runtime.assumptions import MISSING
from anyshape.runtime.host_functions import new_object

# The words of a list: a view of those of its items, and how many there are.
LIST_ITEMS, LIST_LENGTH, LIST_WIDTH = 0, 4, 5
_ADDRESS = 1  # among the words of a view
_WORD = 8
_MANY = 32  # objects, whose words one gather reads sooner

Words: TypeAlias = NDArray[np.int64]  # a row for each object or item
Reader: TypeAlias = tuple[Callable[[bytes, Any, bool], Any], dict[Any, Any]]


def reader() -> NoReturn:
    """In a result or a host call, this stands for a function that follows a link to an array or a
    box, and for a dict that all parts of that value share."""
    raise NotImplementedError


def originals(addresses: NDArray[np.int64], objects: list[Any]) -> dict[int, Any]:
    return dict(zip(addresses.tolist(), objects, strict=True))


def unpacked(shared: Reader, layouts: Sequence[Any], words: Words, *known: Any) -> Any:
    """The object with these words, which has the first layout.

    `known` has the `originals` of each argument that was copied.
    """
    reading = _Reading(shared, layouts, known)
    [found] = reading.objects(0, [words.ctypes.data])
    while reading.unfilled:
        reading.fill(*reading.unfilled.popitem())
    return found


def _rows(addresses: Sequence[int], counts: Sequence[int], width: int) -> Words:
    if len(addresses) < _MANY or not any(counts):
        pairs = zip(addresses, counts, strict=True)
        parts = [ctypes.string_at(address, count * width * _WORD) for address, count in pairs]
        return np.frombuffer(b"".join(parts), np.int64).reshape(-1, width)
    sizes = np.array(counts) * width
    starts = np.array(addresses) // _WORD - (sizes.cumsum() - sizes)
    places = np.repeat(starts, sizes) + np.arange(sizes.sum())
    # An array over all the memory between them, of which only these words are read.
    first, last = int(places.min()), int(places.max())
    span = {"data": (first * _WORD, True), "shape": (last - first + 1,), "typestr": "=i8"}
    memory = np.asarray(SimpleNamespace(__array_interface__=span | {"version": 3}))
    words: Words = memory[places - first].reshape(-1, width)
    return words


class _Reading:
    def __init__(self, shared: Reader, layouts: Sequence[Any], known: Sequence[Any]) -> None:
        (self._follow, self._made), self._layouts, self._known = shared, layouts, known
        # Addresses, by their layout and by whether they are those of originals.
        self.unfilled: dict[tuple[int, bool], list[int]] = defaultdict(list)

    def objects(self, number: int, addresses: list[int]) -> list[Any]:
        how, kind, *_, changed = self._layouts[number]
        new = [each for each in dict.fromkeys(addresses) if each not in self._made]
        given: dict[int, Any] = {}
        for objects in self._known:
            (given if changed else self._made).update({k: objects[k] for k in new if k in objects})
        new = [each for each in new if each not in self._made]
        if new and callable(how):
            self._make(number, new, given)
        elif new:
            fresh = [each for each in new if each not in given]
            make = list if kind is list else partial(new_object, kind, {})
            self._made |= given | {each: make() for each in fresh}
            for is_given, own in enumerate((fresh, list(given))):
                self.unfilled[number, bool(is_given)] += own
        return [self._made[each] for each in addresses]

    def _make(self, number: int, addresses: list[int], given: dict[int, Any]) -> None:
        """A dict, a set or a deque is made from its own lists, so those are filled at once."""
        how, kind, width, _, slots, _ = self._layouts[number]
        others, self.unfilled = self.unfilled, defaultdict(list)
        states, own = self._fields(addresses, width, slots), self.unfilled
        self.unfilled = others
        for pair in own.items():
            self.fill(*pair)
        for address, state in zip(addresses, states, strict=True):
            found = how(kind, *state)
            if address in given:
                given[address].clear()
                (dict.update if isinstance(found, dict) else kind.extend)(given[address], found)
            self._made.setdefault(address, given.get(address, found))

    def _fields(self, addresses: list[int], width: int, slots: Sequence[Any]) -> list[Any]:
        return self._tuple(_rows(addresses, [1] * len(addresses), width), tuple, slots)

    def fill(self, group: tuple[int, bool], addresses: list[int]) -> None:
        how, _, width, names, slots, changed = self._layouts[group[0]]
        if group[1] and names:
            names, slots = ([each[k] for k in changed] for each in (names, slots))
        made = [self._made[each] for each in addresses]
        if how == "items":
            words = _rows(addresses, [1] * len(addresses), LIST_WIDTH)
            counts = words[:, LIST_LENGTH].tolist()
            starts = words[:, LIST_ITEMS + _ADDRESS].tolist()
            items = self._values(_rows(starts, counts, width), *slots)
            for each, (first, end) in zip(made, pairwise(accumulate([0, *counts])), strict=True):
                each[:] = items[first:end]
            return
        for each, values in zip(made, self._fields(addresses, width, slots), strict=True):
            if how == "positions":
                each[:] = values
                continue
            store = dict.__setitem__ if how == "keys" else object.__setattr__
            for name, value in zip(names, values, strict=True):
                if value is not MISSING:
                    store(each, name, value)

    def _values(self, words: Words, slot: Any) -> list[Any]:
        tag, forms = slot
        if len(forms) == 1:
            return self._of_form(words, *forms[0])
        found = [None] * len(words)
        for number, form in enumerate(forms):
            rows = np.flatnonzero(words[:, tag] == number)
            for row, value in zip(rows.tolist(), self._of_form(words[rows], *form), strict=True):
                found[row] = value
        return found

    def _of_form(self, words: Words, name: str, *details: Any) -> list[Any]:
        found: list[Any] = getattr(self, f"_{name}")(words, *details)
        return found

    def _constant(self, words: Words, value: Any) -> list[Any]:
        return [value] * len(words)

    def _number(self, words: Words, first: int, kind: Any) -> list[Any]:
        wide = np.dtype({"f": np.float64, "c": np.complex128}.get(np.dtype(kind).kind, np.int64))
        own = words[:, first : first + wide.itemsize // _WORD].copy()
        values = own.view(wide).ravel().astype(kind)
        return list(values) if issubclass(kind, np.generic) else values.tolist()

    def _tuple(self, words: Words, kind: Any, slots: Sequence[Any]) -> list[Any]:
        columns = [self._values(words, slot) for slot in slots]
        rows = zip(*columns, strict=True) if columns else [()] * len(words)
        return list(map(getattr(kind, "_make", tuple), rows))

    def _object(self, words: Words, first: int, number: int) -> list[Any]:
        return self.objects(number, words[:, first + _ADDRESS].tolist())

    def _array(self, words: Words, first: int, rank: int, dtype: Any, writeable: bool) -> list[Any]:
        keys = [(row.tobytes(), dtype, writeable) for row in words[:, first : first + 2 + 2 * rank]]
        self._made |= {key: self._follow(*key) for key in set(keys) if key not in self._made}
        return [self._made[key] for key in keys]
