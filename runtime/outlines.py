"""What an artifact stores of a constant."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from anyshape.runtime.constants import (
    UNREAD,
    Digest,
    Fields,
    Unstored,
    fields_of,
    has_fields,
    is_storable,
    qualified_name,
    snapshot,
)

# Beyond these, a static value cannot be recognised after loading.
_MAX_DEPTH, _MAX_PARTS = 32, 100_000


def outline(
    value: Any,
    is_used: Callable[[Any], bool] = lambda _: True,
    is_met: Callable[[Any], bool] = lambda _: True,
) -> Any:
    """What to store of a value: enough to recognise it, and nothing that was not looked at.

    A value that `is_used` counts whole. Of one that only `is_met`, the class and the keys count.
    """
    around: set[int] = set()
    visits = itertools.count()

    def of(item: Any, is_whole: bool, is_field: bool) -> Any:
        is_whole = is_whole or is_used(item)
        kind = type(item)
        if item is None or kind is bool:
            return item
        if not is_whole and not (is_met(item) and (kind is dict or has_fields(item))):
            return UNREAD
        if (kind is np.ndarray and item.dtype.kind in "biufc") or (
            is_field and kind in (str, bytes)
        ):
            return Digest(item)
        if kind in (int, float, complex, str, bytes):
            return item
        if id(item) in around or len(around) == _MAX_DEPTH or next(visits) > _MAX_PARTS:
            return Unstored(f"<{kind.__name__}>", None)
        around.add(id(item))
        if kind is dict:
            found: Any = {key: of(part, is_whole, True) for key, part in item.items()}
        elif kind in (tuple, list, set, frozenset):
            found = kind(of(part, is_whole, is_field) for part in item)
        elif has_fields(item) and not qualified_name(item):
            found = Fields(kind, {k: of(v, is_whole, True) for k, v in fields_of(item).items()})
        elif kind is Unstored or is_storable(item) or qualified_name(item):
            found = snapshot(item)
        else:
            found = Unstored(f"<{kind.__name__}>", None)
        around.remove(id(item))
        return found

    return of(value, False, False)
