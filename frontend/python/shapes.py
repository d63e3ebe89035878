"""What a container from outside is taken to hold, as `runtime/columns.py` describes that.

It is what its example has, and what a trace has seen the program store in it.
"""

from __future__ import annotations

import collections
import enum
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from anyshape.frontend.emitter import current
from anyshape.frontend.findings import Place
from anyshape.frontend.flow.patterns import MAX_VARIANTS
from anyshape.frontend.receiving import example_of
from anyshape.frontend.values import Box
from anyshape.runtime.assumptions import MISSING
from anyshape.runtime.signature import (
    ArraySpec,
    Either,
    Group,
    NumpyScalarResult,
    ObjectSpec,
    ScalarSpec,
    Static,
    Tree,
)

Shape = tuple[tuple[Any, ...], ...]

SEQUENCES = ("list", "deque", "set")
DICTS = (dict, collections.defaultdict, collections.Counter)
_FACTORIES = (None, int, float, list, set, dict)
_MOST_TEXTS = 4  # that are constants. Any other text is read from Python.
_MOST_KEYS = 32  # of a dict whose keys are text


class Shapeless(Exception):
    """Machine code cannot hold it."""


def shape_of(examples: Iterable[Tree], place: Place | None) -> Shape:
    stored = current().findings.types.get(place, ()) if place else ()
    groups: dict[Any, list[Any]] = collections.defaultdict(list)
    for each in _options((*examples, *stored)):
        groups[_class_of(each)].append(each)
    options = [o for kind, alike in groups.items() for o in _described(kind, alike, place)]
    if len(options) > MAX_VARIANTS:
        raise Shapeless
    return tuple(options) or (("number", float),)


def inner_shapes(name: str, *details: Any) -> tuple[Shape, ...]:
    """Of an option."""
    if name in ("tuple", "keys", "object"):
        return tuple(details[-1])
    return details[-2:] if name == "dict" else details[-1:] if name in SEQUENCES else ()


def names_in(shape: Shape) -> list[str]:
    """Of its options at every depth, the outer first."""
    inner = (each for option in shape for each in inner_shapes(*option))
    return [option[0] for option in shape] + [name for each in inner for name in names_in(each)]


def classes_in(box: Box) -> set[Any]:
    """Of the containers and objects that it is known to hold."""
    stored = current().findings.types.items()
    pending = [spec for at, specs in stored if at[: len(box.place)] == box.place for spec in specs]
    pending, found = [*pending, *box.example.items], set[Any]()
    while pending:
        for spec in _options([pending.pop()]):
            if isinstance(spec, Group):
                found |= {spec.cls or {"list": list, "dict": dict}.get(spec.kind)}
                pending += spec.items
    return {kind for kind in found if kind is not None and not issubclass(kind, tuple)}


def _options(specs: Iterable[Tree]) -> Iterator[Tree]:
    for spec in specs:
        if isinstance(spec, Either):
            yield from _options(spec.options)
        elif isinstance(spec, Group) and spec.kind == "object" and spec.only is not None:
            yield example_of(spec.only)
        elif isinstance(spec, Static) and type(spec.value) in (set, collections.deque):
            yield example_of(spec.value)
        else:
            yield spec


def _class_of(spec: Tree) -> Any:
    """Equal for specs that make one option, or one group of constants."""
    match spec:
        case ScalarSpec(kind):
            return "number", kind
        case NumpyScalarResult(dtype) | ArraySpec(dtype, ()):
            return "number", dtype.type
        case ArraySpec(dtype, dims):
            return "array", np.ndarray, dtype, len(dims)
        case ObjectSpec("str") | Static(str()) if type(getattr(spec, "value", "")) is str:
            return "text", str
        case Static(value) if value is None or value is MISSING or isinstance(value, enum.Enum):
            return "constant", type(value)
        case Group("tuple" | "namedtuple", items):
            return "tuple", spec.cls or tuple, len(items)
        case Group("list"):
            return (spec.cls or list).__name__, spec.cls or list
        case Group("dict") if spec.only and spec.only[0] in DICTS and spec.only[1] in _FACTORIES:
            is_named = spec.only[0] is dict and spec.keys and set(map(type, spec.keys)) == {str}
            return ("keys", dict, spec.keys) if is_named else ("dict", *spec.only)
        case Group("object"):
            return "object", spec.cls
    raise Shapeless


def _described(kind: Any, alike: list[Any], place: Place | None) -> list[tuple[Any, ...]]:
    def at(*keys: Any) -> Place | None:
        return place and (*place, *keys)

    def field(name: str) -> Shape:
        held = (dict(zip(each.keys, each.items, strict=True)) for each in alike)
        return shape_of((each.get(name, Static(MISSING)) for each in held), at(name))

    items = [item for each in alike for item in getattr(each, "items", ())]
    match kind:
        case "constant", cls:
            return [
                ("constant", each)
                for each in (cls if issubclass(cls, enum.Enum) else [alike[0].value])
            ]
        case "text", _:
            texts = dict.fromkeys(each.value for each in alike if isinstance(each, Static))
            return [*(("constant", each) for each in texts if len(texts) <= _MOST_TEXTS), kind]
        case "tuple", cls, width:
            return [("tuple", cls, tuple(shape_of(items[k::width], None) for k in range(width)))]
        case "list" | "deque", _:
            return [(*kind, shape_of(items, at(None)))]
        case "set", _:
            return [(*kind, _of_keys(items, at(None)))]
        case "keys", _, names if len(names) <= _MOST_KEYS:
            return [(*kind, tuple(map(field, names)))]
        case "dict", _, _:
            keys = [example_of(key) for each in alike for key in each.keys]
            return [(*kind, _of_keys(keys, at("keys", None)), shape_of(items, at(None)))]
        case "object", cls:
            names = tuple(sorted(current().findings.fields.setdefault(cls, set())))
            current().state.whole.attributes[cls] |= {name for each in alike for name in each.keys}
            return [("object", cls, names, tuple(map(field, names)))]
        case "keys", *_:
            raise Shapeless
    return [kind]


def _of_keys(examples: list[Tree], place: Place | None) -> Shape:
    def is_numeric(shape: Shape) -> bool:
        return all(
            o[0] == "number" or (o[0] == "tuple" and all(map(is_numeric, o[2]))) for o in shape
        )

    if not is_numeric(shape := shape_of(examples, place)):
        raise Shapeless
    return shape
