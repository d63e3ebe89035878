"""Python objects as arguments: which kinds there are, and what the box of each holds.

A box has the object's address and two more words. Those of a random generator say where its state
lies, so that compiled code draws from the very state that Python does.
"""

from __future__ import annotations

import collections
import ctypes
import functools
import random
import struct
import sys
import types
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from anyshape.runtime.assumptions import MISSING
from anyshape.runtime.constants import has_fields, is_named_tuple, same_value
from anyshape.runtime.errors import ArtifactError, UnsupportedError
from anyshape.runtime.signature import (
    ArraySpec,
    Either,
    Group,
    NumpyScalarResult,
    ObjectSpec,
    ScalarSpec,
    Static,
    Tree,
    attribute_name,
)

# The lock under which the code runs, and the two words. None for an object of another kind.
Parts: TypeAlias = tuple[object, int, int] | None

_CLASSES: dict[str, type] = {
    kind.__name__: kind for kind in (object, str, list, dict, set, collections.deque, BaseException)
}
_HANDLES = ("_io._IOBase", "logging.Logger", "logging.LoggerAdapter", "tqdm.std.tqdm")
_OF_SCIPY = """
    csr_matrix csc_matrix dia_matrix coo_matrix csr_array csc_array dia_array coo_array
    CubicSpline PchipInterpolator interp1d
"""

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def has_state(value: object) -> bool:
    """Whether its numbers and arrays are run-time values: it is the user's, or one of SciPy's."""
    kind = type(value)
    if is_handle(value):
        return False
    package = kind.__module__.partition(".")[0]
    if package == "scipy":
        return kind.__name__ in _OF_SCIPY.split()
    if kind is types.SimpleNamespace:
        return True
    if not has_fields(value) or is_named_tuple(value) or isinstance(value, type):
        return False
    found = getattr(sys.modules.get(kind.__module__), kind.__name__, None)
    is_standard = package in sys.stdlib_module_names and found is kind
    return not is_standard and package not in ("anyshape", "numba", "numpy")


def is_handle(value: object) -> bool:
    """Whether it is for talking to the user, so that its methods are host calls."""
    bases = {f"{base.__module__}.{base.__name__}" for base in type(value).__mro__}
    return not bases.isdisjoint(_HANDLES)


def generator_kind(value: object) -> str | None:
    if type(value) is random.Random:
        return "Random"
    if not type(value).__module__.startswith("numpy.random"):  # which may not be imported yet
        return None
    return {np.random.Generator: "rng", np.random.RandomState: "RandomState"}.get(type(value))


def _offset_in(probe: object, marker: bytes, what: str) -> int:
    """Where an object holds these bytes. Neither library says so, and a release may move them."""
    memory = ctypes.string_at(id(probe), type(probe).__basicsize__)
    if memory.count(marker) != 1:
        raise UnsupportedError(f"this release of {what} keeps its random state in an unknown form")
    return memory.index(marker)


@functools.cache
def _spare_normal_offset() -> int:
    """That of an `int`, which says whether the `double` 8 bytes on is a normal yet to be used."""
    probe, spare = np.random.RandomState(0), 1.2345678987654321
    probe.set_state(probe.get_state(legacy=False) | {"has_gauss": 1, "gauss": spare})
    return _offset_in(probe, struct.pack("id", 1, spare), "NumPy")


@functools.cache
def _twister_offset() -> int:
    """That of an `int`, which is the position in the 624 words that follow."""
    probe = random.Random(0)
    probe.random()
    *words, position = probe.getstate()[1]
    return _offset_in(probe, struct.pack("i624I", position, *words), "Python")


def _open_generator(value: Any) -> Parts:
    if type(value) is not np.random.Generator:
        return None
    bits = value.bit_generator
    return bits.lock, capsule_pointer(bits.capsule, b"BitGenerator"), 0


def _open_random_state(value: Any) -> Parts:
    if type(value) is not np.random.RandomState:
        return None
    bits = value._bit_generator
    spare = id(value) + _spare_normal_offset()
    return bits.lock, capsule_pointer(bits.capsule, b"BitGenerator"), spare


class _Spare(ctypes.Structure):
    """What `gauss` keeps in an attribute. `is_there` is -1 unless compiled code has borrowed it."""

    _fields_ = (("is_there", ctypes.c_int), ("value", ctypes.c_double))


SPARES: weakref.WeakKeyDictionary[random.Random, _Spare] = weakref.WeakKeyDictionary()


def _open_random(value: Any) -> Parts:
    if type(value) is not random.Random:
        return None
    spare = SPARES.setdefault(value, _Spare(-1))
    return None, id(value) + _twister_offset(), ctypes.addressof(spare)


def _without_lock(opener: Callable[[Any], Parts], value: Any) -> Parts:
    """A generator that the program has just made is no other thread's."""
    parts = opener(value)
    return parts and (None, *parts[1:])


_OPENERS: dict[str, Callable[[Any], Parts]] = {
    "rng": _open_generator,
    "RandomState": _open_random_state,
    "Random": _open_random,
    "handle": lambda value: (None, 0, 0) if is_handle(value) else None,
    "new handle": lambda value: (None, 0, 0),  # which a library has given for talking to the user
    "callable": lambda value: (None, 0, 0) if callable(value) else None,
}
for _kind in ("rng", "RandomState", "Random"):
    _OPENERS[f"new {_kind}"] = functools.partial(_without_lock, _OPENERS[_kind])


def opener_of(kind: str) -> type | Callable[[Any], Parts]:
    if found := _CLASSES.get(kind) or _OPENERS.get(kind):
        return found
    raise ArtifactError(f"the program takes an unknown kind of object, {kind!r}")


def class_of_kind(name: str) -> type:
    if name in ("rng", "RandomState"):
        return np.random.Generator if name == "rng" else np.random.RandomState
    return random.Random if name == "Random" else _CLASSES.get(name, object)


def is_of_kind(value: object, kind: str) -> bool:
    opener = opener_of(kind)
    return isinstance(value, opener) if isinstance(opener, type) else opener(value) is not None


def attribute_of(value: Any, key: Any) -> Any:
    """As `binding/objects.c` reads it."""
    if isinstance(key, tuple):
        with suppress(AttributeError, ValueError):
            return object.__getattribute__(value, key[0])
        return MISSING
    namespace = value if type(value) is dict else object.__getattribute__(value, "__dict__")
    return tuple(namespace) if key is None else namespace.get(key, MISSING)


def first_misfit(spec: Tree, value: Any, path: str) -> tuple[str, Tree, object] | None:
    """The path, the spec and the value of a part that the binding would not take."""
    if isinstance(spec, Either):
        fits = not all(first_misfit(option, value, path) for option in spec.options)
    elif isinstance(spec, Group) and (parts := _parts(spec, value)) is not None:
        pairs = zip(spec.items, parts, strict=True)
        found = (first_misfit(item, part, path + step) for item, (step, part) in pairs)
        return next(filter(None, found), None)
    else:
        fits = _is_leaf(spec, value)
    return None if fits else (path, spec, value)


def _parts(spec: Group, value: Any) -> list[tuple[str, object]] | None:
    if spec.kind == "object":
        if type(value).__name__ != spec.name or spec.cls not in (None, type(value)):
            return None
        names = (attribute_name(key or "__dict__") for key in spec.keys)
        return [(f".{n}", attribute_of(value, k)) for n, k in zip(names, spec.keys, strict=True)]
    kinds = {"dict": dict, "list": list}
    if not isinstance(value, kinds.get(spec.kind, tuple)) or len(value) != len(spec.items):
        return None
    if not isinstance(value, dict):
        return [(f"[{place}]", item) for place, item in enumerate(value)]
    return [(f"[{k!r}]", value[k]) for k in spec.keys] if tuple(value) == spec.keys else None


def _is_leaf(spec: Tree, value: Any) -> bool:
    match spec:
        case ArraySpec(dtype, dims):
            is_array = type(value) is np.ndarray or isinstance(value, np.generic)
            if not is_array or (value.dtype, value.ndim) != (dtype, len(dims)):
                return False
            return all(
                not isinstance(d, int) or d == n for d, n in zip(dims, value.shape, strict=True)
            )
        case NumpyScalarResult(dtype):
            return type(value) is dtype.type
        case ScalarSpec(kind):
            return type(value) is kind
        case Static(wanted):
            return same_value(wanted, value)
        case ObjectSpec(name):
            return is_of_kind(value, name)
    return not isinstance(spec, Group)
