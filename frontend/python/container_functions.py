"""Searching and ordering containers whose items only the interpreter may look at."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import resolving
from anyshape.frontend.lists import is_scalar, new_list
from anyshape.frontend.memory import usable
from anyshape.frontend.python import (
    attributes,
    calls,
    containers,
    memos,
    objects,
    plain,
)
from anyshape.frontend.python.handlers import NATIVE, handles
from anyshape.frontend.python.iteration import items
from anyshape.frontend.registry import Entry, list_routine
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import (
    StandIn,
    Symbolic,
    boolean,
    constant,
    is_traced,
)

_KEYED = ("add", "discard", "get", "pop", "remove", "setdefault")
_MERGING = ("update", "union", "intersection", "difference")


def call_method(
    owner: Any, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    if isinstance(owner, list) and name == "extend" and len(arguments) == 1:
        return objects.extend(owner, arguments[0])
    if name in _KEYED and arguments:
        containers.prefer_run_time(owner, arguments[0])
        if name != "get":
            containers.before_keyed_change(owner, arguments[0])
    if isinstance(owner, (set, dict)) and name in _MERGING and any(map(is_traced, arguments)):
        containers.prefer_run_time(
            owner, next((v for v in arguments if not isinstance(v, (dict, set))), None), True
        )
    if isinstance(owner, dict) and name == "get" and arguments:
        return _get(owner, *arguments)
    if not isinstance(owner, (list, tuple, deque)):
        return NATIVE
    if name == "sort" and not arguments:
        if _sorts_late(owner, keywords):
            return list_routine(name)(owner, **keywords)
        return objects.set_item(owner, slice(None), _sorted(owner, **keywords))
    if name in ("index", "count", "remove") and len(arguments) == 1:
        return NATIVE if plain.is_plain((owner, arguments)) else _search(owner, name, *arguments)
    return NATIVE


def _get(table: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    def settled(key: Any) -> Any:
        found = dict.get(table, objects.known_key(table, key), default)
        if not attributes.is_record(found) or is_chosen:
            current().heap.usage.use(found)
        return usable(found)

    if containers.is_table(table, key):
        current().heap.usage.use(table)
        return containers.look_up(table, key, lambda: default)
    is_chosen = isinstance(key, Symbolic)
    return resolving(settled, key) if is_traced(key) else settled(key)


def _search(owner: Any, name: str, value: Any) -> Any:
    if name != "remove":
        return list_routine(name)(tuple(owner), value)
    objects.delete_item(owner, list_routine("index")(tuple(owner), value))
    return None


def _sorts_late(iterable: Any, keywords: Mapping[str, Any]) -> bool:
    """Whether the order may depend on run-time values. Pairs of a name and an array do not."""
    if not isinstance(iterable, (list, tuple)):
        return isinstance(iterable, (Symbolic, StandIn))
    flat = [v for item in iterable for v in (item if isinstance(item, (list, tuple)) else [item])]
    has_key = keywords.get("key") is not None
    return is_traced(flat) and (has_key or all(map(is_scalar, flat)))


@handles(sorted, always=True)
def _sorted(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    listed: Any = iterable if isinstance(iterable, (Symbolic, StandIn)) else list(items(iterable))
    if _sorts_late(listed, {"key": key}):
        return list_routine("sorted_list")(listed, key=key, reverse=reverse)
    keys = listed if key is None else [calls.call(key, (item,), {}) for item in listed]
    if _sorts_late(keys, {}):
        return list_routine("in_order_of")(listed, keys, reverse)
    keys = keys if plain.is_plain(keys) else list(map(objects.Ordered, keys))
    falling = bool(constant(boolean(objects.truth(reverse)), "`reverse`"))
    order = sorted(range(len(keys)), key=keys.__getitem__, reverse=falling)
    return new_list(current().source, [listed[place] for place in order])


@handles(functools.cmp_to_key, always=True)
def _cmp_to_key(mycmp: Any) -> Any:
    return current().heap.adopt(functools.partial(list_routine("Compared").function, mycmp))


@handles(functools.wraps, always=True)
def _wraps(wrapped: Any, /) -> Any:
    """The names that it would copy cannot be read from a function that is made here."""
    return Entry("functools.wraps", lambda wrapper: wrapper, settles=False)


@handles(functools.cache, functools.lru_cache, always=True)
def _cache(maxsize: Any = 128, typed: Any = False) -> Any:
    if callable(maxsize):
        return memos.local_cache(maxsize)
    if typed or (maxsize is not None and maxsize < 128):
        unsupported("a small or typed `lru_cache` inside the function", "use functools.cache")
    return Entry("functools.lru_cache", memos.local_cache, settles=False)
