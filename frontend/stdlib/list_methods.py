"""What Python's lists can do beyond growing, for those that hold run-time values."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from anyshape.frontend.lists import are_numbers
from anyshape.frontend.signals import unsupported
from anyshape.frontend.subroutines import subroutine
from anyshape.frontend.values import is_traced
from anyshape.runtime.errors import UnsupportedError

_INEXACT = (float, complex, np.inexact)


@subroutine
def moved(line: Any, used: int, room: int) -> Any:
    """A new line with so much room, which starts with the part that is in use."""
    found = np.empty(room, line.dtype)
    kept = line[: min(used, room)]
    found[: len(kept)] = kept
    return found


def _stable_order(keys: Any, reverse: Any) -> Any:
    table = np.array(keys)
    if table.dtype.kind == "c":
        raise TypeError("complex numbers have no order")
    if np.isnan(table).any():
        raise UnsupportedError("Python's order is undefined for NaN: use np.sort")
    table = table[::-1] if reverse else table
    order = np.argsort(table) if table.ndim == 1 else np.lexsort(table.T[::-1])
    return len(table) - 1 - order[::-1] if reverse else order


def _merged_order(keys: Any, reverse: Any) -> Any:
    """A stable merge sort, for keys that only `<` can compare."""
    count = len(keys)
    order, spare, run = np.arange(count), np.empty(count, np.int64), 1
    while run < count:
        for start in range(0, count, 2 * run):
            left, right = start, min(start + run, count)
            middle, end = right, min(right + run, count)
            for place in range(start, end):
                is_right = left == middle
                if left < middle and right < end:
                    a, b = order[left], order[right]
                    is_right = bool(keys[a if reverse else b] < keys[b if reverse else a])
                spare[place] = order[right if is_right else left]
                left, right = left + (not is_right), right + is_right
        order, spare, run = spare, order, 2 * run
    return order


def _order(keys: Any, reverse: Any) -> Any:
    return (_stable_order if are_numbers(keys) else _merged_order)(keys, reverse)


def sorted_list(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    items = list(iterable)
    keys = items if key is None else [key(item) for item in items]
    if not is_traced(keys):
        return [items[k] for k in sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)]
    return in_order_of(items, keys, reverse)


def in_order_of(items: Any, keys: Any, reverse: Any, /) -> Any:
    order = _order(keys, reverse) if items else np.zeros(0, np.intp)
    return [items[order[k]] for k in range(len(items))]


class Compared:
    """What the key that `functools.cmp_to_key` gives makes of an item."""

    def __init__(self, compare: Any, item: Any) -> None:
        self.compare, self.item = compare, item

    def __lt__(self, other: Compared) -> Any:
        return self.compare(self.item, other.item) < 0

    def __gt__(self, other: Compared) -> Any:
        return self.compare(self.item, other.item) > 0


def sort(items: Any, /, *, key: Any = None, reverse: Any = False) -> None:
    ordered = sorted_list(items, key=key, reverse=reverse)
    for k in range(len(items)):
        items[k] = ordered[k]


def _matches(item: Any, value: Any) -> bool:
    if isinstance(item, np.ndarray) or isinstance(value, np.ndarray):
        unsupported("searching a list of arrays", "compare them in a loop, with np.array_equal")
    if (
        isinstance(item, _INEXACT)
        and isinstance(value, _INEXACT)
        and item != item
        and value != value
    ):
        raise UnsupportedError("whether Python finds a NaN depends on identity: use np.isnan")
    return bool((item,) == (value,))


def index(items: Any, value: Any, /) -> int:
    for place, item in enumerate(items):
        if _matches(item, value):
            return place
    raise ValueError(f"{value} is not in list")


def count(items: Any, value: Any, /) -> int:
    return sum(_matches(item, value) for item in items)


def remove(items: Any, value: Any, /) -> None:
    items.pop(index(items, value))


def copy(items: Any, /) -> Any:
    return items[:]


def compared(compare: Any, first: Any, second: Any, /) -> Any:
    for a, b in zip(first, second):  # noqa: B905
        if not (a,) == (b,):  # noqa: SIM201
            return (
                compare is operator.ne if compare in (operator.eq, operator.ne) else compare(a, b)
            )
    return compare(len(first), len(second))


def repeated(items: Any, count: Any, /) -> Any:
    return [item for _ in range(count) for item in items]


def joined(first: Any, second: Any, /) -> Any:
    return [item for part in (first, second) for item in part]


def of_line(line: Any, /) -> Any:
    return [element.tolist() for element in line]
