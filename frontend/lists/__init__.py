"""Lists whose length is decided at run time.

The trace finds out that a list is one of these only when it grows in a run-time loop or branch.
It then starts again, and makes a `GrowingList` at the place that made that list.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from anyshape.dialect import dims
from anyshape.dialect.dims import Size
from anyshape.frontend.emitter import current
from anyshape.frontend.lists.growing import GrowingList, is_scalar
from anyshape.frontend.lists.nested import growing_list

__all__ = ["GrowingList", "append", "is_scalar", "new_list", "repeated"]


def new_list(place: Hashable, items: list[Any]) -> Any:
    """The list that the program makes at this place of its text."""
    emitter = current()
    site = (place, *emitter.callers)
    if site in emitter.growing:
        return growing_list(site, items)
    emitter.heap.sites[id(emitter.heap.adopt(items))] = site
    return items


def repeated(scalar: Any, count: Size) -> GrowingList:
    """`[scalar] * count`."""
    emitter = current()
    site = (emitter.source, *emitter.callers)
    emitter.growing.setdefault(site, None)
    found = GrowingList(site, ())
    found.add_copies(scalar, dims.maximum(count, 0))
    return found


def append(target: Any, item: Any) -> None:
    current().heap.touch(target)
    target.append(item)
