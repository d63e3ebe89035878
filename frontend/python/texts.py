"""Strings with run-time values in them. Python formats one only when it gets to see it."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from anyshape.dialect.dims import Dim
from anyshape.frontend import hosting
from anyshape.frontend.emitter import current
from anyshape.frontend.exporting import as_it_is_now
from anyshape.frontend.messages import Message
from anyshape.frontend.python import attributes, calls
from anyshape.frontend.raising import raise_at_run_time
from anyshape.frontend.registry import Entry
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import (
    Array,
    Bound,
    Box,
    Choice,
    Data,
    Made,
    Scalar,
    Text,
    integer,
    python_type,
)
from anyshape.runtime.host_functions import concatenate
from anyshape.runtime.signature import ObjectSpec, ScalarSpec

_METHODS = """
    capitalize center expandtabs format join ljust lower lstrip removeprefix removesuffix replace
    rjust rstrip strip swapcase title upper zfill
"""
_QUESTIONS = {"count": int, "find": int, "index": int, "startswith": bool, "endswith": bool}


def is_text(value: Any) -> bool:
    return isinstance(value, (Text, Box)) and value.kind is str


def made_by(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """What a function of Python's makes of these values as they are now."""
    if function in (format, operator.mod, str.format):
        _raise_as_python_would(function, arguments, keywords)
    given = [_shown(value) for value in arguments]
    text = Text(function, *given, **{name: _shown(value) for name, value in keywords.items()})
    return evaluated(text) if any(map(_may_change, (*arguments, *keywords.values()))) else text


def _raise_as_python_would(function: Any, arguments: Any, keywords: Mapping[str, Any]) -> None:
    """A format that does not suit the types of its values fails here, not where it is printed."""

    def example(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(example, value))
        if isinstance(value, Array):
            return np.ones((1,) * value.ndim, value.dtype)
        return python_type(value)(1) if isinstance(value, Data) else value

    given, named = example(arguments), {name: example(value) for name, value in keywords.items()}
    parts = [*given, *named.values(), *(given[-1] if type(given[-1]) is tuple else ())]
    if all(
        isinstance(each, (tuple, str, int, float, complex, np.generic, np.ndarray))
        for each in parts
    ):
        try:
            function(*given, **named)
        except (TypeError, ValueError) as error:
            if not any(isinstance(each, np.ndarray) for each in parts) or function is format:
                raise_at_run_time(error)


def joined(*parts: Any) -> Any:
    flat = [p for part in parts for p in (part.arguments if _is_joined(part) else [part])]
    return made_by(concatenate, *flat)


def of_message(message: Message) -> Any:
    def shown(part: Any) -> Any:
        if isinstance(part, str):
            return part
        return Text(str, integer(part) if isinstance(part, Dim) else Scalar(part))

    return Text(concatenate, *map(shown, message.parts))


def _is_joined(value: Any) -> bool:
    return isinstance(value, Text) and value.function is concatenate


def evaluated(text: Text) -> Any:
    return hosting.call("formatting", text, ObjectSpec("str"))


def _may_change(value: Any) -> bool:
    is_box = isinstance(value, Box) and value.holds not in ("str", "BaseException")
    return is_box or current().state.instance(value) is not None


def _shown(value: Any) -> Any:
    return value if _may_change(value) else as_it_is_now(value)


def converted(function: Any, value: Any, *rest: Any) -> Any:
    """`str`, `repr`, `ascii` or `format` of a value that is not plain."""
    names = {format: ("format", "str", "repr"), str: ("str", "repr")}.get(function, ("repr",))
    names = names[:1] if any(map(_is_given, rest)) else names
    for name in () if isinstance(value, (Choice, Made)) else names:
        if attributes.is_users_code(attributes.lookup(python_type(value), f"__{name}__")) and (
            own := attributes.special(value, name)
        ):
            return calls.call(own, (rest or ("",)) if name == "format" else (), {})
    if is_text(value) and function in (str, format) and not any(map(_is_given, rest)):
        return value
    return made_by(function, value, *rest)


def _is_given(spec: Any) -> bool:
    return not isinstance(spec, str) or bool(spec)


def _asked(name: str, text: Any, /, *arguments: Any) -> Any:
    is_bits = isinstance(text, Text) and text.function is bin and name == "count"
    if is_bits and len(arguments) == 1 and type(arguments[0]) is str and arguments[0] == "1":
        return calls.call(int.bit_count, (calls.call(int, text.arguments, {}),), {})
    asking = Made(getattr(str, name), text, *arguments)
    return hosting.call(f"`str.{name}`", asking, ScalarSpec(_QUESTIONS[name]))


def method(text: Any, name: str) -> Any:
    if name in _QUESTIONS:
        return Bound(Entry(f"str.{name}", partial(_asked, name), settles=False), text)
    if name not in _METHODS.split():
        unsupported(f"`str.{name}` of text with run-time values in it", "call it on constant text")
    return Bound(Entry(f"str.{name}", partial(call_method, name), settles=False), text)


def has_method(name: str) -> bool:
    return name in _METHODS.split()


def call_method(name: str, /, *arguments: Any, **keywords: Any) -> Any:
    if name == "join" and len(arguments) == 2:
        arguments = arguments[0], calls.call(list, arguments[1:], {})
    return made_by(getattr(str, name), *arguments, **keywords)
