"""Searching, ordering and copying containers whose items only the interpreter may look at."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import for_each_option, resolving
from anyshape.frontend.lists import GrowingList, is_scalar, new_list
from anyshape.frontend.memory import usable
from anyshape.frontend.python import (
    attributes,
    calls,
    classes,
    containers,
    memos,
    natives,
    objects,
    origins,
    plain,
)
from anyshape.frontend.python.handlers import NATIVE, handles
from anyshape.frontend.python.iteration import items
from anyshape.frontend.registry import FUNCTIONS, Entry, list_routine
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import (
    UNBOUND,
    Array,
    Box,
    Choice,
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


_COPY_HOOKS = ("copy", "deepcopy", "reduce", "reduce_ex", "getstate", "setstate", "getnewargs")


def _copied(value: Any, deeper: Callable[[Any], Any], memo: dict[int, Any]) -> Any:
    """A copy whose parts are what `deeper` gives for the original's."""
    heap, kind = current().heap, attributes.class_of(value)
    if isinstance(value, Array):
        return FUNCTIONS[np.copy](value)
    if (
        isinstance(value, Symbolic)
        or value is UNBOUND
        or (callable(value) and not attributes.is_record(value))
    ):
        return value
    if kind is tuple or hasattr(kind, "_make"):
        return tuple.__new__(kind, list(map(deeper, value)))
    if kind is list:
        made: Any = memo.setdefault(id(value), heap.adopt([]))
        made += map(deeper, value)
    elif kind is dict:
        made = memo.setdefault(id(value), heap.adopt({}))
        made |= {key: deeper(item) for key, item in value.items()}
    elif kind is SimpleNamespace or (origins.is_interpreted(kind) and attributes.is_record(value)):
        if any(attributes.special(value, hook) for hook in _COPY_HOOKS):
            unsupported(f"copying a {kind.__name__}, which has its own way for that,")
        make = SimpleNamespace.__new__ if kind is SimpleNamespace else object.__new__
        made = memo.setdefault(id(value), classes.allocate(make, kind))
        for slot, part in attributes.slots_of(value):
            slot.__set__(made, deeper(part))
        for name, part in (attributes.whole_namespace(value) or {}).items():
            vars(made)[name] = deeper(part)
    else:
        return NATIVE
    return made


@handles(copy.copy, always=True)
def _copy(value: Any, /) -> Any:
    if isinstance(value, (GrowingList, StandIn, Box)):
        return calls.call(attributes.get_attribute(value, "copy"), (), {})
    if method := attributes.special(value, "copy"):
        return calls.call(method, (), {})
    return _copied(value, lambda part: part, {})


@handles(copy.deepcopy, always=True)
def _deep_copy(value: Any, /) -> Any:
    memo: dict[int, Any] = {}

    def deeper(part: Any) -> Any:
        part = usable(part)
        if isinstance(part, GrowingList):
            return list_routine("deep_copy")(part)
        if isinstance(part, Choice):
            return for_each_option(part, _deep_copy)
        if id(part) not in memo:
            made = _copied(part, deeper, memo)
            memo[id(part)] = natives.run(copy.deepcopy, (part,), {}) if made is NATIVE else made
        return memo[id(part)]

    return deeper(value)


def _register_conversion(function: Any, gather: Callable[[Any], Any]) -> None:
    @handles(function, always=True)
    def convert(record: Any, /) -> Any:
        def converted(value: Any) -> Any:
            kind = type(value)
            if dataclasses.is_dataclass(kind):
                names = [field.name for field in dataclasses.fields(kind)]
                return gather({n: converted(attributes.get_attribute(value, n)) for n in names})
            if kind is dict:
                return {key: converted(item) for key, item in value.items()}
            if kind in (tuple, list) or hasattr(kind, "_make"):
                return getattr(kind, "_make", kind)(map(converted, value))
            return _deep_copy(value)

        if not dataclasses.is_dataclass(type(record)):
            raise TypeError(f"{function.__name__}() should be called on dataclass instances")
        return current().heap.adopt(converted(record))


_register_conversion(dataclasses.asdict, dict)
_register_conversion(dataclasses.astuple, lambda parts: tuple(parts.values()))


@handles(dataclasses.replace, always=True)
def _replace(record: Any, /, **changes: Any) -> Any:
    kind: Any = attributes.class_of(record)
    if not dataclasses.is_dataclass(kind):
        raise TypeError("replace() should be called on dataclass instances")
    stored = dataclasses.fields(kind)
    for name, field in kind.__dataclass_fields__.items():
        if not field.init and name in changes:
            raise ValueError(f"field {name} is declared with init=False, so it cannot be replaced")
        if name in changes or not field.init or classes.is_class_variable(field):
            continue
        if field not in stored and field.default is dataclasses.MISSING:
            raise ValueError(f"InitVar {name!r} must be specified with replace()")
        changes[name] = attributes.get_attribute(record, name)
    return calls.call(kind, (), changes)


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
