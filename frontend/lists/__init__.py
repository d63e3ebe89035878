"""Lists whose length is decided at run time.

The trace finds out that a list is one of these only when it grows in a run-time loop or branch.
It then starts again, and makes a `GrowingList` at the place that made that list.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable
from itertools import chain
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Size
from anyshape.dialect.types import I64
from anyshape.frontend import hosting, memory
from anyshape.frontend.emitter import current
from anyshape.frontend.lists.declaring import is_constant, is_scalar, start_growing
from anyshape.frontend.lists.growing import GrowingList
from anyshape.frontend.lists.list_items import Element
from anyshape.frontend.lists.nested import RecordList, Row, growing_list
from anyshape.frontend.lists.tuples import LongTuple, as_tuple, tuple_from
from anyshape.frontend.mixed_numbers import is_exact, merged, options_of
from anyshape.frontend.values import Box, Choice, Made, Scalar, integer
from anyshape.runtime.columns import tables_of

__all__ = [
    "GrowingList",
    "LongTuple",
    "RecordList",
    "Row",
    "address_as_key",
    "append",
    "are_numbers",
    "as_integers",
    "as_tuple",
    "growing_list",
    "integers",
    "is_constant",
    "is_numeric_key",
    "is_scalar",
    "is_told_apart",
    "new_list",
    "repeated",
    "site_here",
    "start_growing",
    "table_of_constant",
    "tuple_from",
]


def new_list(place: Hashable, items: list[Any]) -> Any:
    """The list that the program makes at this place of its text."""
    emitter = current()
    site = emitter.site(place)
    if site in emitter.findings.escaping:
        return emitter.state.in_python(site, emitter.heap.adopt(items))
    if site in emitter.growing or site in emitter.findings.linked:
        return growing_list(site, items)
    emitter.heap.sites[id(emitter.heap.adopt(items))] = site
    return items


def site_here() -> Hashable:
    """For a container that the library makes."""
    return current().site(current().source)


def repeated(item: Any, count: Size) -> Any:
    """`[item] * count`."""
    emitter = current()
    site = emitter.site(emitter.source)
    if site in emitter.findings.escaping:
        box = new_list(emitter.source, [item])
        hosting.call("repeating a list", Made(operator.imul, box, integer(count)))
        return box
    found = growing_list(site, ())
    found.add_copies(item, dims.maximum(count, 0))
    return found


def is_numeric_key(key: Any) -> bool:
    return all(map(is_numeric_key, key)) if isinstance(key, tuple) else is_scalar(key)


def are_numbers(items: Any) -> bool:
    """Whether a list holds only numbers, or only tuples of them."""
    if isinstance(items, GrowingList):
        parts = items.fields if isinstance(items, RecordList) else [items]
        return all(part.is_flat for part in parts)
    if isinstance(items, Choice):
        return all(map(are_numbers, items.options))
    if isinstance(items, Box):
        return False
    is_rows = all(isinstance(item, tuple) and len(item) == len(items[0]) for item in items)
    return all(map(is_scalar, chain(*items) if is_rows else items))


def is_told_apart(key: Any) -> bool:
    """Whether it is an object in memory that is equal only to itself."""
    kind: Any = type(key)
    is_plain = kind.__hash__ is object.__hash__ and kind.__eq__ is object.__eq__
    return is_plain and id(key) in current().heap.records


def address_as_key(key: Any) -> Any:
    address = current().heap.record_of(key).address() if is_told_apart(key) else None
    return None if address is None else Scalar(current().compute(address))


def as_integers(keys: Any, key: Any) -> tuple[Any, ...]:
    """If all are integers, an array for each part of the keys, and then the parts of this one."""
    parts = key if isinstance(key, tuple) else (key,)
    columns = keys.fields if isinstance(keys, RecordList) else [keys]
    is_alike = len(parts) == len(columns) and isinstance(key, tuple) == isinstance(keys, RecordList)
    if not is_alike or not all(isinstance(c, GrowingList) and c.holds_integers for c in columns):
        return ()
    if not all(is_exact(option, I64) for part in parts for option in options_of(part)):
        return ()
    return *(each.numbers() for each in columns), *(merged(part, I64) for part in parts)


def table_of_constant(items: Any) -> tuple[Any, ...]:
    return tuple(memory.to_buffer(memory.literal(each)) for each in tables_of([items])[1:])


def integers(site: Hashable) -> GrowingList:
    """An empty list for `int64` scalars."""
    current().growing[site] = Element(np.int64, I64)
    return growing_list(site, ())


def append(target: Any, item: Any) -> None:
    if isinstance(target, Box):
        emitter = current()
        emitter.interpret(emitter.interpret(getattr, (target, "append"), {}), (item,), {})
        return
    current().heap.touch(target)
    target.append(item)
