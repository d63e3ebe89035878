"""What a trace read from outside its function, in a form that a call can check without Python."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NamedTuple

from anyshape.runtime._native import MISSING, all_hold

__all__ = ["MISSING", "Assumption", "Probe", "all_hold"]


class Probe(IntEnum):
    """How to read the value again. `binding/assumptions.c` has the same kinds."""

    ENTRY = 0  # `holder[key]` of a dict or of a class's namespace, or MISSING
    CALL = 1  # `holder(*key)`, or MISSING if that raises
    ITEMS = 2  # a tuple of what a list holds, or of a dict's keys and values in turn
    FIELD = 3  # `holder.__get__(key)` of a descriptor that is written in C, or MISSING


class Assumption(NamedTuple):
    """Holds while the probe gives the same object, or an equal number, string or tuple."""

    probe: Probe
    holder: Any
    key: Any
    expected: Any
