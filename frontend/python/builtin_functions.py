"""Python's built-in functions, where they meet run-time values."""

from __future__ import annotations

import cmath
import copy
import math
import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.frontend import numbers
from anyshape.frontend.library import creation
from anyshape.frontend.library.lists import GrowingList, is_scalar
from anyshape.frontend.library.operators import ARITHMETIC, COMPARISONS, UNARY
from anyshape.frontend.library.registry import find_foreign, list_routine, unsupported
from anyshape.frontend.python import natives, objects
from anyshape.frontend.python.handlers import NATIVE, handles
from anyshape.frontend.python.iteration import items
from anyshape.frontend.python.scopes import usable
from anyshape.frontend.values import (
    Array,
    Choice,
    Symbolic,
    Text,
    boolean,
    constant,
    integer,
    is_traced,
    python_type,
)


def _has_scalars(values: Sequence[Any]) -> bool:
    """Whether they are numbers or tuples and lists of numbers, and some exist only at run time."""
    flat = [v for value in values for v in (value if isinstance(value, (list, tuple)) else [value])]
    return is_traced(flat) and all(map(is_scalar, flat))


def _sorts_late(iterable: Any, keywords: Mapping[str, Any]) -> bool:
    """Whether the order may depend on run-time values. Pairs of a name and an array do not."""
    if not isinstance(iterable, (list, tuple)):
        return isinstance(iterable, Symbolic)
    return _has_scalars(iterable) or ("key" in keywords and is_traced(iterable))


def call_native(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if isinstance(owner, str) and is_traced((arguments, keywords)):
        if name not in ("format", "join"):
            unsupported(f"`str.{name}` of run-time values")
        given = (*arguments, *keywords.values())
        return natives.formatted(owner, given) if name == "format" else Text(tuple(items(*given)))
    of_math = (owner is math or owner is cmath) and is_traced((arguments, keywords))
    if of_math and (entry := find_foreign(function)):
        return entry(*arguments, **keywords)
    if of_math and any(python_type(v) is not int and isinstance(v, Symbolic) for v in arguments):
        unsupported(f"`{natives.name_of(function)}` of a run-time value")
    searches = isinstance(owner, (list, tuple)) and name in ("index", "count")
    if searches and len(arguments) == 1 and _has_scalars((owner, *arguments)):
        return list_routine(name)(owner, *arguments)
    if isinstance(owner, list) and name == "sort" and _has_scalars(owner):
        return list_routine(name)(owner, *arguments, **keywords)
    if function is sorted and len(arguments) == 1 and _sorts_late(arguments[0], keywords):
        return list_routine("sorted_list")(*arguments, **keywords)
    if isinstance(owner, list) and name == "extend" and len(arguments) == 1:
        return objects.extend(owner, arguments[0])
    return natives.run(function, arguments, keywords)


@handles(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is not None:
        return (find_foreign(pow) or unsupported("`pow` with a modulus"))(base, exp, mod)
    return objects.binary(ARITHMETIC["pow"], base, exp)


@handles(isinstance, choices=True)
def _isinstance(value: Any, kinds: Any, /) -> Any:
    cases = value.possible() if isinstance(value, Choice) else [(True, value)]
    kinds = constant(kinds, "the class")
    return boolean(dims.any_of(*(c for c, v in cases if issubclass(python_type(usable(v)), kinds))))


@handles(type)
def _type(value: Any, /) -> type:
    return python_type(value)


@handles(callable)
def _callable(value: Any, /) -> bool:
    return callable(value)


@handles(getattr, always=True)
def _getattr(owner: Any, name: str, /, *default: Any) -> Any:
    try:
        return (objects.find_attribute if default else objects.get_attribute)(owner, name)
    except natives.NoAttribute:
        return default[0]


@handles(hasattr)
def _hasattr(owner: Any, name: str, /) -> bool:
    return hasattr(python_type(owner), name)


@handles(str, repr, format, always=True)
def _text(*given: Any) -> Any:
    return Text(given[0]) if is_traced(given) else NATIVE


def _copy(of_list: str, value: Any, /) -> Any:
    if isinstance(value, Array):
        return creation.copy(value)
    if isinstance(value, GrowingList):
        return list_routine(of_list)(value)
    if not isinstance(value, Symbolic) and is_traced(getattr(value, "__dict__", value)):
        unsupported("copying a container of arrays with the `copy` module", "copy each array")
    return value if isinstance(value, Symbolic) else NATIVE


@handles(np.errstate, always=True)
def _errstate(**settings: Any) -> Any:
    if any(value not in ("ignore", "warn", None) for value in settings.values()):
        unsupported(
            "`np.errstate` with anything but 'ignore' or 'warn'",
            "test the result with np.isfinite, and raise if it is not",
        )
    return NATIVE


handles(copy.copy, always=True)(partial(_copy, "copy"))
handles(copy.deepcopy, always=True)(partial(_copy, "deep_copy"))
handles(abs, always=True)(lambda value: objects.unary(UNARY["abs"], value))
handles(bool, operator.truth, always=True)(lambda value=False: boolean(objects.truth(value)))
handles(operator.getitem, always=True)(lambda container, key: objects.get_item(container, key))
handles(operator.index)(lambda value: integer(numbers.size_of(value)))
handles(setattr, always=True)(lambda owner, name, value: objects.set_attribute(owner, name, value))
for _op in (*ARITHMETIC.values(), *COMPARISONS.values()):
    handles(_op.native, always=True)(lambda a, b, op=_op: objects.binary(op, a, b))
for _op in UNARY.values():
    handles(_op.native, always=True)(lambda value, op=_op: objects.unary(op, value))
