"""How the runtime makes a Python object of a traced value, for a result or a host call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from anyshape.dialect.access import Value
from anyshape.frontend import memory
from anyshape.frontend.emitter import current
from anyshape.frontend.findings import Copying
from anyshape.frontend.flow.joins import for_each_option
from anyshape.frontend.heap import CONTAINERS, contents_of
from anyshape.frontend.mixed_numbers import is_mixed
from anyshape.frontend.signals import Refusal
from anyshape.frontend.values import (
    UNBOUND,
    Array,
    Box,
    Choice,
    Linked,
    Made,
    Number,
    Scalar,
    StandIn,
    Symbolic,
    integer,
    is_traced,
    python_type,
)
from anyshape.runtime import host_functions
from anyshape.runtime.constants import fields_of, has_fields, is_named_tuple, snapshot
from anyshape.runtime.signature import (
    ArrayResult,
    Group,
    NumpyScalarResult,
    ObjectSpec,
    ScalarSpec,
    Static,
    Tree,
)
from anyshape.runtime.specs import MAX_DEPTH

T = TypeVar("T")


class _Unsettled(Exception):
    """The value holds a choice whose options cannot all be built."""


class Export:
    """`values` are the leaves of `tree`, and `copied` the containers and objects that it rebuilds.

    Python may keep what is `shared`, so an object from outside has to be that very object.
    """

    def __init__(self, value: Any, verb: str, shared: bool) -> None:
        self._verb, self._shared = verb, shared
        self.values: list[Value] = []
        self.arrays: list[Array] = []
        self.copied: list[Any] = []
        self.has_instances = False
        self.tree = self._of(value, 0)

    def _of(self, value: Any, depth: int) -> Tree:
        if depth >= MAX_DEPTH:
            raise Refusal(
                f"a compiled function cannot {self._verb} a value that is nested more than "
                f"{MAX_DEPTH} deep",
                "use a flatter one",
            )
        value = memory.usable(value)
        if isinstance(value, (Array, Number, Scalar, Box)):
            return self._leaf(value)
        if isinstance(value, Choice):
            if not is_mixed(value):
                raise _Unsettled(value)
            picked = Made(host_functions.pick, integer(value.tag), *value.options).of_class(float)
            return self._of(picked, depth)
        if isinstance(value, Made):
            parts = (value.function, *value.arguments, *value.keywords.values())
            items = tuple(self._of(part, depth + 1) for part in parts)
            return Group("call", items, tuple(value.keywords), value.kind.__name__)
        if (box := current().state.box_for(value, self._shared)) is not None:
            self.has_instances |= box.holds == "object"
            return self._leaf(box)
        if (rebuilt := _rebuilt(value)) is not None:
            if (site := getattr(value, "site", None)) is not None:
                current().state.whole.need(Copying.TOLD_APART, site)
            self.copied.append(value)
            return self._of(rebuilt, depth)
        return self._container(value, depth)

    def _leaf(self, value: Array | Number | Scalar | Box) -> Tree:
        self.values.append(value.words.ir if isinstance(value, Box) else value.ir)
        if isinstance(value, Box):
            return ObjectSpec()
        if isinstance(value, Array):
            self.arrays.append(value)
            dtype = value.dtype if value.bits_of is None else value.bits_of
            return ArrayResult(dtype, value.ndim, value.writeable)
        return (
            ScalarSpec(value.kind) if isinstance(value, Number) else NumpyScalarResult(value.dtype)
        )

    def _container(self, value: Any, depth: int) -> Tree:
        kind: Any = type(value)
        if kind in (tuple, list, dict) or is_named_tuple(value):
            self.copied += [value] * (kind in (list, dict))
            parts = value.values() if kind is dict else value
            items = tuple(self._of(part, depth + 1) for part in parts)
            if is_named_tuple(value):
                return Group("namedtuple", items, kind._fields, kind.__name__, kind)
            return Group(kind.__name__, items, tuple(value) if kind is dict else ())
        if is_traced(value) or (current().heap.born(value) >= 0 and kind is not set):
            raise Refusal(
                f"a compiled function cannot {self._verb} this {python_type(value).__name__}",
                "use arrays, numbers, text, containers or objects of them, or an outside value",
            )
        self.copied += [value] * (kind is set)
        return Static(value)


def _rebuilt(value: Any) -> Any:
    """What makes an equal object, for one that is no plain container. None if nothing does."""
    kind: Any = type(value := current().heap.record_of(value))
    if isinstance(value, Symbolic):
        return value.exported()
    if isinstance(value, StandIn) and kind.maker:
        held = (getattr(value, name) for name in value.state)
        return Made(kind.maker, value.kind, *held).of_class(value.kind)
    if isinstance(value, StandIn):
        return current().interpret(type(value).exported, (value,), {})
    if kind is slice and is_traced(value):
        return Made(slice, value.start, value.stop, value.step).of_class(slice)
    if current().heap.born(value) < 0 or kind in (list, dict, set):
        return None
    if isinstance(value, CONTAINERS) and kind.__module__ == "collections":
        held = contents_of(value)
        factory = [value.default_factory] if hasattr(value, "default_factory") else []
        limit = [value.maxlen] if hasattr(value, "maxlen") else []
        return Made(kind, *factory, held, *limit).of_class(kind)
    base = next(each for each in kind.__mro__ if each.__module__ in ("builtins", "collections"))
    if base in (list, dict):
        fields = None if kind.__dictoffset__ and vars(value) is value else fields_of(value)
        parts = kind, base, contents_of(value), fields
        return Made(host_functions.new_container, *parts).of_class(kind)
    if isinstance(value, BaseException) or (has_fields(value) and not is_named_tuple(value)):
        fields = {name: part for name, part in fields_of(value).items() if part is not UNBOUND}
        fields |= {"args": value.args} if isinstance(value, BaseException) else {}
        return Made(host_functions.new_object, kind, fields).of_class(kind)
    return None


def exporting(value: Any, verb: str, shared: bool, use: Callable[[Export], T]) -> T:
    """Traces `use` for each form that the value may have. `verb` says what is done with it."""
    try:
        export = Export(value, verb, shared)
    except _Unsettled as unsettled:
        found: T = for_each_option(unsettled.args[0], lambda _: exporting(value, verb, shared, use))
        return found
    return use(export)


def as_it_is_now(value: Any, depth: int = 0) -> Any:
    """A stand-in for the value that no later change shows in."""
    value = value if isinstance(value, np.ndarray) else memory.usable(value)
    kind = type(value)
    if isinstance(linked := current().heap.record_of(value), Linked):
        return linked.snapshot()
    if isinstance(value, Array):
        return memory.to_buffer(memory.read(value))
    if isinstance(value, Choice) and not is_mixed(value):
        return for_each_option(value, as_it_is_now)
    if not is_traced(value) and kind in (tuple, list, dict, set):
        return snapshot(value)
    if depth >= MAX_DEPTH or isinstance(value, Choice) or python_type(value) is str:
        return value
    if isinstance(value, Made):
        return value.with_arguments([as_it_is_now(part, depth + 1) for part in value.arguments])
    if isinstance(value, tuple):
        return getattr(kind, "_make", tuple)(as_it_is_now(part, depth + 1) for part in value)
    if kind in (list, dict):
        parts = tuple(value.items() if kind is dict else value)
        return Made(kind, as_it_is_now(parts, depth)).of_class(kind)
    rebuilt = None if isinstance(value, Box) else _rebuilt(value)
    return value if rebuilt is None else as_it_is_now(rebuilt, depth + 1)


def made(kind: type, function: Any, /, *arguments: Any, **keywords: Any) -> Made:
    """For the routines, which cannot make one of the trace's own objects."""
    return Made(function, *arguments, **keywords).of_class(kind)
