"""Turns the failure of a call into the exception that NumPy would have raised."""

from __future__ import annotations

import builtins
import importlib
import math
import re
import struct
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from types import FunctionType

from anyshape.runtime.errors import ArtifactError, DeviceMemoryError
from anyshape.runtime.profile import SourceLine

_FIELD = re.compile(r"\{\{|\}\}|\{([0-9]{0,4})(?::(int|float|bool))?\}")


@dataclass(frozen=True)
class Site:
    """A place where the program can fail.

    `error` lists exception classes to try, separated by `|`: `module:qualname`, or the name of a
    built-in. In `message`, `{0}`, `{0:float}` and `{0:bool}` show a value of the failure.
    """

    error: str
    message: str
    file: str
    line: int
    source: str

    def redacted(self) -> Site:
        line = SourceLine(self.file, self.line, self.source).redacted()
        return Site(self.error, self.message, *line)

    @property
    def place(self) -> str:
        """What follows the message."""
        source = f"\n    {self.source}" if self.source else ""
        return f"\n  at {self.file}:{self.line}{source}" if self.file else ""


class Status(IntEnum):
    """The failing values of `ash_status`. For the last four, the values are an item size and a
    shape."""

    RAISED = 2
    NEGATIVE_SIZE = 3
    TOO_BIG = 4
    OUT_OF_MEMORY = 5
    OUT_OF_DEVICE_MEMORY = 6


def make_exception(
    sites: Sequence[Site],
    status: int,
    index: int,
    values: Sequence[int],
    known: Mapping[str, type[BaseException]],
) -> BaseException:
    site = sites[index] if 0 <= index < len(sites) else None
    if status != Status.RAISED:
        return _allocation_error(status, values[0], tuple(values[1:]), site.place if site else "")
    if site is None:
        return ArtifactError(f"the program failed at site {index}, which its artifact lacks")
    message = format_message(site.message, values) + site.place
    for candidate in (known.get(site.error), *site.error.split("|")):
        try:
            cls = _find(candidate) if isinstance(candidate, str) else candidate
            if isinstance(cls, type) and issubclass(cls, BaseException):
                return _instance_of(cls, message)
        except Exception:  # not imported here, or it cannot be made from a message
            continue
    return RuntimeError(message)


def _instance_of(cls: type[BaseException], message: str) -> BaseException:
    """The trace has run a constructor that is written in Python, and the message is its work."""
    if isinstance(cls.__init__, FunctionType) and not isinstance(cls.__str__, FunctionType):
        return cls.__new__(cls, message)
    return cls(message)


def format_message(template: str, values: Sequence[int]) -> str:
    """Like `str.format`, but it cannot fail or reach attributes: a bad field stays as it is."""
    unnumbered = iter(range(len(template)))

    def show(field: re.Match[str]) -> str:
        if field[1] is None:
            return field[0][0]
        index = int(field[1]) if field[1] else next(unnumbered)
        if index >= len(values):
            return field[0]
        if field[2] == "float":
            return repr(struct.unpack("d", struct.pack("q", values[index]))[0])
        return str(bool(values[index]) if field[2] == "bool" else values[index])

    return _FIELD.sub(show, template)


def _find(name: str) -> object:
    """Looks among imported modules only, since importing would run code that a file named."""
    module, _, qualname = name.rpartition(":")
    if module in ("numpy.exceptions", "numpy.linalg"):
        importlib.import_module(module)
    found: object = sys.modules[module] if module else builtins
    for part in qualname.split("."):
        found = getattr(found, part)
    return found


def _allocation_error(status: int, itemsize: int, shape: tuple[int, ...], where: str) -> Exception:
    if status == Status.NEGATIVE_SIZE:
        return ValueError(f"negative dimensions are not allowed, but the shape is {shape}{where}")
    size = itemsize * math.prod(shape)
    if status == Status.TOO_BIG:
        return ValueError(f"array is too big: the shape {shape} takes {size:,} bytes{where}")
    problem = f"unable to allocate {size:,} bytes for an array of shape {shape}{where}"
    if status == Status.OUT_OF_DEVICE_MEMORY:
        return DeviceMemoryError(f"the GPU is out of memory: {problem}")
    return MemoryError(problem)
