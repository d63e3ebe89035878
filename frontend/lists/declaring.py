"""Notes in the findings what the list from a site holds, which decides its storage."""

from __future__ import annotations

import enum
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np

from anyshape.dialect.types import F64
from anyshape.frontend import numbers
from anyshape.frontend.emitter import current
from anyshape.frontend.linked.slots import is_object, move_to_memory
from anyshape.frontend.lists import list_items
from anyshape.frontend.lists.list_items import Element
from anyshape.frontend.mixed_numbers import is_mixed, options_of
from anyshape.frontend.signals import Refusal, Restart
from anyshape.frontend.values import (
    Linked,
    python_type,
)

ROWS = Element(list, F64, 1)  # what a list of lists holds


class Record(NamedTuple):
    kind: Any  # `tuple`, or a class of named tuples
    width: int


class Constants(NamedTuple):
    values: tuple[Any, ...]  # that the list holds, beside run-time items of one form


def is_constant(item: Any) -> bool:
    return item is None or isinstance(item, (str, enum.Enum))


def start_growing(site: Hashable) -> NoReturn:
    """Starts again. What the list has held so far spares a further start for each type."""
    current().growing[site] = None
    with suppress(Refusal):
        for item in current().heap.last_held(site):
            for option in options_of(item):
                declare(site, option)
    raise Restart


def declare(site: Hashable, item: Any) -> None:
    """Notes that the list from a site holds this."""
    growing, kind = current().growing, python_type(item)
    earlier = growing.get(site)
    if is_scalar(item) or kind is np.ndarray:
        own = list_items.element_of(item)
        if isinstance(earlier, Element) and not list_items.can_mix(earlier, own):
            current().findings.link(site)
        growing[site] = (
            list_items.common(earlier, own) if isinstance(earlier, Element) else earlier or own
        )
    elif earlier is None and is_constant(item):
        growing[site] = Constants((item,))
    elif earlier is None and isinstance(item, tuple) and item:
        growing[site] = Record(kind, len(item))
        for place, part in enumerate(item):
            declare((site, place), part)
    elif earlier is None and kind is list and not isinstance(item, Linked):
        growing[site] = ROWS
        if type(item) is list and (row := current().heap.sites.get(id(item))) is not None:
            growing.setdefault(row, None)
            for part in item:
                declare(row, part)
                declare((site, "items"), part)
    elif earlier is None and is_object(item) and current().findings.can_link:
        move_to_memory(item)
        current().findings.linked.add(site)


def is_scalar(value: Any) -> bool:
    is_numpy = issubclass(python_type(value), (np.number, np.bool_))
    return is_numpy or numbers.is_number(value) or is_mixed(value)
