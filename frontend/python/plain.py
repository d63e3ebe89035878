"""Which values code that is not interpreted may look at.

A plain value holds no stand-in, and nothing through which that code could reach the user's. What
it holds from outside the function is assumed to stay as it is.
"""

from __future__ import annotations

import array
import decimal
import enum
import fractions
import gc
import operator
import re
import struct
from collections import defaultdict
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    GenericAlias,
    MethodType,
    ModuleType,
    UnionType,
)
from typing import Any, NoReturn

import numpy as np

from anyshape.frontend.emitter import current
from anyshape.frontend.heap import CONTAINERS, VIEWS, Stateless
from anyshape.frontend.memory import usable
from anyshape.frontend.outside import members
from anyshape.frontend.python import attributes, origins
from anyshape.frontend.signals import Refusal
from anyshape.frontend.values import (
    Array,
    Choice,
    Data,
    Linked,
    Symbolic,
    Text,
    Unusable,
    python_type,
)
from anyshape.runtime.assumptions import MISSING
from anyshape.runtime.constants import IMMUTABLE_TYPE

ATOMS = (
    *(type(None), type(...), type(NotImplemented), int, float, complex, str, bytes, range),
    *(np.generic, np.dtype, np.finfo, np.iinfo, type(np._NoValue), fractions.Fraction),
    *(re.Pattern, re.Match, struct.Struct, GenericAlias, UnionType),
)
_COMMON = frozenset({type(None), bool, int, float, complex, str, bytes})
_BUFFERS = (bytearray, array.array, memoryview)
# These never change, and hold nothing but what the collector sees.
_WRAPPERS: tuple[type, ...] = (*VIEWS, slice, operator.itemgetter, operator.attrgetter)
# Methods that no native code calls on an object that exists already.
_MAKERS = frozenset({"__new__", "__init__", "__post_init__", "__init_subclass__", "__replace__"})


class Inspection:
    """Walks values. With `as_keys`, they will only be hashed and compared for equality."""

    def __init__(self, as_keys: bool = False) -> None:
        self.mutable: list[Any] = []  # what native code could change
        self.arrays: list[Any] = []  # those in the state of native objects
        self._as_keys = as_keys
        self._seen: set[int] = set()

    def obstacle(self, value: Any, holder: Any = None) -> Any:
        """The first part that is not plain, or MISSING. A native `holder` may keep arrays."""
        pending = [value]
        while pending:
            item = pending.pop()
            if type(item) in _COMMON or id(item) in self._seen:
                continue
            self._seen.add(id(item))
            if holder is not None and type(item) is np.ndarray and not item.dtype.hasobject:
                self.arrays.append(item)
                if current().heap.is_outside(holder):
                    current().heap.outside.elements(item)
                continue
            if (parts := self._parts(item)) is None:
                return item
            pending += parts
        return MISSING

    def require(self, value: Any, what: str) -> None:
        """`what` names the code that would look at it."""
        if (found := self.obstacle(value)) is not MISSING:
            refuse(found, what)

    def _parts(self, item: Any) -> list[Any] | None:
        kind: Any = type(item)
        if isinstance(current().heap.record_of(item), (Symbolic, Unusable, np.ndarray)):
            return None
        if issubclass(kind, Stateless):
            return []
        if self._as_keys and kind.__hash__ is object.__hash__ and kind.__eq__ is object.__eq__:
            current().state.compare(item)
            return []
        if issubclass(kind, type):
            return [] if self._is_plain_class(item) else None
        if origins.is_interpreted(kind):
            return self._of_users_object(item)
        return self._of_native_object(item, kind)

    def _is_plain_class(self, kind: type) -> bool:
        if type(kind) is enum.EnumType:
            return not has_code(kind)
        return not origins.is_interpreted(kind) and origins.is_pure(kind)

    def _of_users_object(self, item: Any) -> list[Any] | None:
        kind = attributes.class_of(item)
        instance = current().state.instance(item)
        if has_code(kind, self._as_keys) or (instance is not None and instance.is_written):
            return None
        if attributes.lookup(kind, "__eq__") is object.__eq__:
            current().state.compare(item)
        if issubclass(kind, enum.Enum):
            return []
        base = origins.native_base(item)
        parts = [] if base is object else self._of_native_object(item, base)
        if parts is None:
            return None
        parts += (value for _, value in attributes.slots_of(item))
        namespace = attributes.whole_namespace(item)
        return parts if namespace is None else [*parts, namespace]

    def _of_native_object(self, item: Any, kind: type) -> list[Any] | None:
        heap = current().heap
        if issubclass(kind, (*ATOMS, enum.Enum)):
            return []
        if kind is decimal.Decimal:
            heap.outside.answer(decimal, _decimal_rules)
            return []
        if issubclass(kind, (tuple, frozenset)):
            return list(members(item))
        if issubclass(kind, CONTAINERS):
            self.mutable.append(item)
            factory = [heap.read(item, "default_factory")] if kind is defaultdict else []
            return [*members(item), *factory]
        if issubclass(kind, _WRAPPERS):
            return gc.get_referents(item)
        if issubclass(kind, _BUFFERS):
            self.mutable.append(item)
            if heap.is_outside(item):
                heap.outside.elements(item)
            return []
        if kind is partial:
            return [heap.read(item, name) for name in ("func", "args", "keywords")]
        if kind in (FunctionType, BuiltinFunctionType, MethodType, np.ufunc, type(np.sum)):
            function, owner = getattr(item, "__func__", item), getattr(item, "__self__", None)
            is_users = type(function) is FunctionType and origins.is_interpreted(function)
            if is_users or not origins.is_pure(function):
                return None
            return [] if isinstance(owner, ModuleType) else [owner]
        if kind is ModuleType and item.__name__ in ("numpy", "scipy._lib.array_api_compat.numpy"):
            return []  # which SciPy hands round as `xp`
        if not origins.is_pure(kind) or kind is ModuleType or hasattr(kind, "__next__"):
            return None
        namespace = attributes.whole_namespace(item)
        if namespace is not None and (kind.__module__ == "types" or _is_all_python(kind)):
            holder = None if kind.__module__ == "types" else item  # such as a polynomial
            return [] if self.obstacle(namespace, holder) is MISSING else None
        if kind is object or kind.__module__ == "typing":
            return []
        if heap.is_outside(item):
            return None  # its state is hidden, so a change could not be noticed
        self.mutable.append(item)
        return []


def has_code(kind: type, as_key: bool = False) -> bool:
    """Whether native code could reach the user's through an instance."""
    names = ["__hash__", "__eq__"]
    if not as_key:
        is_value = issubclass(kind, (tuple, enum.Enum, *ATOMS))
        bases = filter(origins.is_interpreted, kind.__mro__)
        names = [name for base in bases for name in vars(base) if name not in _MAKERS]
        names = [name for name in names if not is_value or name.startswith("__")]
    return any(attributes.is_users_code(attributes.lookup(kind, name)) for name in names)


def _is_all_python(kind: type) -> bool:
    return not any(base.__flags__ & IMMUTABLE_TYPE for base in kind.__mro__[:-1])


def _decimal_rules() -> tuple[Any, ...]:
    context = decimal.getcontext()
    return context.prec, context.rounding, context.Emin, context.Emax, *context.traps.values()


def is_plain(value: Any) -> bool:
    return Inspection().obstacle(value) is MISSING


def as_key(value: Any) -> Any:
    """The value, if a dict or a set can hash it."""
    if type(value) not in _COMMON and python_type(value) is not FunctionType:
        Inspection(as_keys=True).require(value, "a dict or set, as a key,")
    return value


def refuse(found: Any, what: str) -> NoReturn:
    """`found` is a part that is not plain, of something that `what` would look at."""
    found = current().heap.record_of(usable(found))
    if isinstance(found, (Data, Choice, Text, Linked)) and not isinstance(found, Array):
        found.needed_as(f"what is given to {what}")
    kind = python_type(found)
    if isinstance(found, Symbolic):
        raise Refusal(
            f"{what} does not take a run-time {kind.__name__}",
            "write it with NumPy's functions or a loop, or do it outside the function",
        )
    if not origins.is_interpreted(kind) and not origins.is_pure(kind):
        origins.refuse_impure(kind)
    raise Refusal(
        f"{what} is not supported on this {kind.__name__}, whose code would run untraced or "
        "whose state could change unnoticed",
        "use numbers, strings and built-in containers of them, or do it outside the function",
    )
