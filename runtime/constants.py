"""Python values fixed at compile time: comparing them strictly, and storing them as JSON."""

from __future__ import annotations

import base64
import dataclasses
import enum
import json
import reprlib
import sys
import types
from dataclasses import dataclass
from typing import Any

import numpy as np

_SEQUENCES = {kind.__name__: kind for kind in (tuple, list)}
_SETS = {kind.__name__: kind for kind in (set, frozenset)}
_RANGES = {kind.__name__: kind for kind in (range, slice)}
_NUMPY_TYPES: list[type] = [np.dtype(code).type for code in "?bhilqBHILQefdFD"]
_TYPES: dict[str, type] = {
    f"{kind.__module__}.{kind.__name__}": kind
    for kind in (bool, int, float, complex, str, *_NUMPY_TYPES)
}


@dataclass(frozen=True)
class Unstored:
    """Stands, in a loaded artifact, for a value that JSON cannot hold.

    A value with the same fingerprint matches it. With no fingerprint, nothing does.
    """

    description: str
    fingerprint: str | None

    def __repr__(self) -> str:
        return self.description


def is_named_tuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(type(value), "_fields")


def describe(value: object) -> str:
    """A short text for messages, without the addresses that would differ from run to run."""
    if name := _qualified_name(value):
        return name.replace(":", ".")
    if isinstance(value, Unstored):
        return value.description
    if isinstance(value, types.FunctionType):
        return value.__qualname__
    text = repr(value) if isinstance(value, np.generic | np.dtype) else reprlib.repr(value)
    return f"<{type(value).__name__}>" if text.startswith("<") or " at 0x" in text else text


def snapshot(value: Any) -> Any:
    """A copy of the mutable containers in `value`; the value itself if it has none."""
    kind = type(value)
    if kind is np.ndarray:
        return value.copy(order="K")
    if kind is dict:
        return {key: snapshot(item) for key, item in value.items()}
    if kind in (set, bytearray):
        return kind(value)
    if kind in (list, tuple) or is_named_tuple(value):
        items = [snapshot(item) for item in value]
        if kind is list:
            return items
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return tuple.__new__(kind, items)
    return value


def same_value(wanted: Any, given: Any) -> bool:
    """Whether a program could not tell the two apart: 1, 1.0 and True all differ, as do 0.0 and
    -0.0, and NaN equals itself."""
    if wanted is given:
        return True
    if isinstance(wanted, Unstored):
        return wanted.fingerprint is not None and wanted.fingerprint == _fingerprint(given)
    if type(wanted) is not type(given):
        return False
    if isinstance(wanted, np.ndarray | np.generic):
        is_alike = (wanted.dtype, wanted.shape) == (given.dtype, given.shape)
        return is_alike and wanted.tobytes() == given.tobytes()
    if isinstance(wanted, float | complex):
        return repr(complex(wanted)) == repr(complex(given))
    if isinstance(wanted, tuple | list):
        return len(wanted) == len(given) and all(map(same_value, wanted, given))
    if isinstance(wanted, dict):
        return same_value(list(wanted.items()), list(given.items()))
    if isinstance(wanted, set | frozenset):
        return len(wanted) == len(given) and all(
            any(same_value(item, other) for other in given) for item in wanted
        )
    if isinstance(wanted, range | slice):
        return same_value(_bounds(wanted), _bounds(given))
    try:
        if _is_record(wanted):
            return same_value(_fields(wanted), _fields(given)) and _same_attributes(wanted, given)
        return (wanted == given) is True and _same_attributes(wanted, given)
    except Exception:  # a user's `__eq__` may raise anything
        return False


def _same_attributes(wanted: object, given: object) -> bool:
    """An `__eq__` may ignore some, or take 1 for 1.0. One that only one side has is a cache."""
    ours, theirs = getattr(wanted, "__dict__", {}), getattr(given, "__dict__", {})
    return all(same_value(ours[name], theirs[name]) for name in ours.keys() & theirs.keys())


def is_storable(value: object) -> bool:
    """Whether `decode_value` gives the value back, with no stand-in anywhere inside it."""
    return not _holds(encode_value(value), "unstored")


def encode_value(value: Any) -> Any:
    """JSON for `value`: itself, or a list that starts with a tag."""
    kind = type(value)
    if value is None or kind in (bool, str):
        return value
    if value is Ellipsis:
        return ["ellipsis"]
    if kind is int:
        return value if abs(value) < 1 << 53 else ["int", hex(value)]
    if kind is float:
        return ["float", repr(value)]
    if kind is complex:
        return ["complex", repr(value.real), repr(value.imag)]
    if kind is bytes:
        return ["bytes", base64.b64encode(value).decode()]
    if kind in _SEQUENCES.values():
        return [kind.__name__, *map(encode_value, value)]
    if kind in _SETS.values():
        return [kind.__name__, *sorted(map(encode_value, value), key=json.dumps)]
    if kind in _RANGES.values():
        return [kind.__name__, *map(encode_value, _bounds(value))]
    if kind is dict:
        return ["dict", *map(encode_value, value.items())]
    if isinstance(value, np.dtype) and value.kind in "biufc":
        return ["dtype", value.str]
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufc":
        tag = "array" if kind is np.ndarray else "scalar"
        return [tag, value.dtype.str, base64.b64encode(value.tobytes()).decode(), *value.shape]
    for name, known in _TYPES.items():
        if value is known:
            return ["type", name]
    return ["unstored", describe(value), _fingerprint(value)]


def decode_value(data: Any) -> Any:
    if not isinstance(data, list):
        return data
    tag, *parts = data
    if tag in _SEQUENCES or tag in _SETS:
        return (_SEQUENCES | _SETS)[tag](map(decode_value, parts))
    if tag in _RANGES:
        return _RANGES[tag](*map(decode_value, parts))
    match tag:
        case "ellipsis":
            return Ellipsis
        case "int":
            return int(parts[0], 16)
        case "float":
            return float(parts[0])
        case "complex":
            return complex(*map(float, parts))
        case "bytes":
            return base64.b64decode(parts[0])
        case "dict":
            return dict(map(decode_value, parts))
        case "dtype":
            return np.dtype(parts[0])
        case "array" | "scalar":
            array = np.frombuffer(base64.b64decode(parts[1]), parts[0]).reshape(parts[2:])
            return array.copy() if tag == "array" else array[()]
        case "type":
            return _TYPES[parts[0]]
        case "unstored":
            return Unstored(*parts)
    raise ValueError(f"unknown kind of value {tag!r}")


def _bounds(value: Any) -> tuple[object, ...]:
    return value.start, value.stop, value.step


def _is_record(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _fields(record: Any) -> list[object]:
    return [getattr(record, field.name, None) for field in dataclasses.fields(record)]


def _holds(data: Any, tag: str) -> bool:
    return isinstance(data, list) and (data[0] == tag or any(_holds(d, tag) for d in data[1:]))


def _has_unmatchable(data: Any) -> bool:
    if not isinstance(data, list):
        return False
    return data[2] is None if data[0] == "unstored" else any(map(_has_unmatchable, data[1:]))


def _qualified_name(value: object) -> str | None:
    """`module:name`, if that name leads back to this very object. Lambdas and closures share
    their names with others, so they have none."""
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, enum.Enum):
        owner = _qualified_name(type(value))
        return f"{owner}.{value.name}" if owner and value.name else None
    if not callable(value):
        return None
    module = getattr(value, "__module__", "numpy")  # older ufuncs have no module
    name = getattr(value, "__qualname__", getattr(value, "__name__", None))
    if not isinstance(module, str) or not isinstance(name, str):
        return None
    found: object = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return f"{module}:{name}" if found is value else None


def _fingerprint(value: Any) -> str | None:
    """Text that identifies the value in another process, if any can."""
    if isinstance(value, Unstored):
        return value.fingerprint
    if name := _qualified_name(value):
        return name
    if (is_named_tuple(value) or _is_record(value)) and (name := _qualified_name(type(value))):
        data = encode_value(list(value) if is_named_tuple(value) else _fields(value))
        return None if _has_unmatchable(data) else f"{name}{json.dumps(data)}"
    return None
