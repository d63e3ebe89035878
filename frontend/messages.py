"""Text with run-time values in it, for the messages of errors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mlir import ir

from anyshape.dialect.access import Value
from anyshape.dialect.dims import Dim
from anyshape.dialect.types import type_of

_MAX_VALUES = 128


@dataclass(frozen=True)
class Message:
    parts: tuple[str | Dim | Value, ...]

    @classmethod
    def of(cls, *items: Any) -> Message:
        """Joins text, sizes, traced scalars and tuples of them."""
        parts: list[Any] = []
        for item in items:
            if isinstance(item, Message):
                parts += item.parts
            elif isinstance(item, tuple):
                listed = [part for element in item for part in (", ", element)][1:]
                parts += cls.of("(", *listed, ",)" if len(item) == 1 else ")").parts
            elif isinstance(item, (Dim, ir.Value)):
                parts.append(item)
            elif hasattr(type(item), "in_message"):
                parts += cls.of(item.in_message()).parts
            else:
                parts.append(str(item))
        return cls(tuple(parts))

    def without_values(self) -> str:
        return "".join(part if isinstance(part, str) else "?" for part in self.parts)

    def template(self, compute: Callable[[Dim], Value]) -> tuple[str, list[Value]]:
        """The text as the runtime formats it, and the values of its fields."""
        text, values = "", list[Value]()
        for part in self.parts:
            if isinstance(part, str):
                text += part.replace("{", "{{").replace("}", "}}")
                continue
            value = compute(part) if isinstance(part, Dim) else part
            kind = type_of(value).dtype.kind
            if kind == "c" or len(values) == _MAX_VALUES:
                text += "?"
                continue
            text += f"{{{len(values)}{ {'f': ':float', 'b': ':bool'}.get(kind, '') }}}"
            values.append(value)
        return text, values


def error_name(error: type[BaseException]) -> str:
    """The class and then its bases, down to a built-in one that every process has."""
    names: list[str] = []
    for base in error.__mro__:
        if base.__module__ == "builtins":
            return "|".join([*names, base.__name__])
        names.append(f"{base.__module__}:{base.__qualname__}")
    raise AssertionError("every exception derives from a built-in one")
