"""The functions of `copy`, and those of `dataclasses` that copy."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import for_each_option
from anyshape.frontend.heap import CONTAINERS
from anyshape.frontend.linked import slots
from anyshape.frontend.lists import GrowingList, Row, append, integers, new_list
from anyshape.frontend.memory import usable
from anyshape.frontend.python import (
    attributes,
    calls,
    classes,
    natives,
    origins,
)
from anyshape.frontend.python.handlers import NATIVE, handles
from anyshape.frontend.registry import FUNCTIONS, Entry, unlisted
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import (
    UNBOUND,
    Array,
    Box,
    Choice,
    Linked,
    Scalar,
    StandIn,
    Symbolic,
)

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
        made: Any = memo.setdefault(id(value), new_list((current().source, len(memo)), []))
        for item in value:
            append(made, deeper(item))
    elif kind is dict:
        made = memo.setdefault(id(value), heap.adopt({}))
        made |= {key: deeper(item) for key, item in value.items()}
    elif kind is SimpleNamespace or (origins.is_interpreted(kind) and attributes.is_record(value)):
        if any(attributes.special(value, hook) for hook in _COPY_HOOKS):
            unsupported(f"copying a {kind.__name__}, which has its own way for that,")
        make = SimpleNamespace.__new__ if kind is SimpleNamespace else object.__new__
        made = memo.setdefault(id(value), classes.allocate(make, kind))
        for slot, part in attributes.slots_of(value):
            attributes.store_attribute(made, slot.__name__, deeper(part))
        for name, part in (attributes.whole_namespace(value) or {}).items():
            if instance := current().state.instance(made):
                instance.write(name, deeper(part))
            else:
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


class _DeepCopy:
    """Python copies once what it meets twice. For what lies in memory, that is found out only at
    run time, and is refused then."""

    def __init__(self) -> None:
        self._loops, site = current().loops, current().site((current().source, "copied"))
        self._met, self._has_met = integers(site), False

    def whole(self, value: Any) -> Any:
        found = self._of({}, value)
        if self._has_met:
            unlisted("copies.require_distinct", "copy.deepcopy", settles=False)(self._met)
        return found

    def _of(self, memo: dict[int, Any], part: Any) -> Any:
        part = usable(part)
        if isinstance(part, Choice):
            return for_each_option(part, lambda option: self._of(dict(memo), option))
        if id(part) not in memo:
            self._meet(part)
            memo[id(part)], memo[-id(part)] = self._new(memo, part), part  # which stays alive
        return memo[id(part)]

    def _meet(self, part: Any) -> None:
        emitter = current()
        held = emitter.heap.record_of(part)
        if isinstance(held, Linked | Row):
            address = held.address()
        elif isinstance(part, Array) and part.memory.joined and emitter.findings.linked:
            address = slots.address_of(part)
        else:
            if emitter.loops != self._loops and emitter.heap.is_outside(part):
                unsupported("a deep copy of objects that share one from outside the function")
            return
        self._met.append(Scalar(emitter.compute(address)))
        self._has_met = True

    def _new(self, memo: dict[int, Any], part: Any) -> Any:
        if isinstance(part, GrowingList) or (isinstance(part, StandIn) and _is_container(part)):
            deeper = Entry("deepcopy", lambda item: self._of(dict(memo), item), settles=False)
            return unlisted("copies.deep_copy", "copy.deepcopy", settles=False)(part, deeper)
        made = _copied(part, functools.partial(self._of, memo), memo)
        return natives.run(copy.deepcopy, (part,), {}) if made is NATIVE else made


def _is_container(value: StandIn) -> bool:
    return issubclass(value.kind, CONTAINERS)


@handles(copy.deepcopy, always=True)
def _deep_copy(value: Any, /) -> Any:
    return _DeepCopy().whole(value)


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
