"""Code that was written for Numba is traced as the Python that it wraps."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anyshape.frontend.emitter import current
from anyshape.frontend.python import calls, origins
from anyshape.frontend.registry import Entry, unlisted
from anyshape.frontend.signals import unsupported

# What each of these is without Numba's types and threads, and how many arguments that takes.
_PLAIN: dict[str, tuple[Any, int]] = {
    "List": (list, 1),
    "List.empty_list": (list, 0),
    "Dict": (dict, 1),
    "Dict.empty": (dict, 0),
    "get_num_threads": (Entry("get_num_threads", lambda: 1), 0),
    "get_thread_id": (int, 0),
}


def as_dtype(value: Any) -> np.dtype[Any] | None:
    """Of one of Numba's types for numbers."""
    types = sys.modules.get("numba.core.types")
    is_type = types is not None and isinstance(value, types.Number | types.Boolean)
    return np.dtype(value.name) if is_type else None


def applies(function: Any) -> bool:
    return "numba" in sys.modules and origins.package_of(function) == "numba"


def call(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], leave: Any) -> Any:
    numba, kind = sys.modules["numba"], type(function).__name__
    if function is numba.prange:
        return calls.call(range, arguments, keywords)
    if function in (numba.njit, numba.jit):  # on a function that is defined inside another
        return arguments[0] if arguments and callable(arguments[0]) else _unchanged
    if (dtype := as_dtype(function)) is not None:
        return calls.call(dtype.type, arguments, keywords)
    if (name := getattr(function, "__qualname__", "")) in _PLAIN:
        plain, count = _PLAIN[name]
        return calls.call(plain, arguments[:count], {})
    if kind == "DUFunc" and set(keywords) <= {"out"}:
        loops = tuple(function.types) if function._frozen else ()
        entry = unlisted("applying.with_loops", "numba.vectorize", settles=False)
        given, out = arguments[: function.nin], (*arguments, keywords.get("out"))[function.nin]
        return entry(_adopted(function._dispatcher.py_func), loops, tuple(given), out)
    if not hasattr(function, "py_func"):
        unsupported(f"Numba's `{origins.name_of(function)}`", origins.host_advice(function))
    return calls.call(_adopted(function.py_func), arguments, keywords, leave)


def _adopted(function: Any) -> Any:
    return current().heap.adopt(function, outside=True)


def _unchanged(function: Any) -> Any:
    return function
