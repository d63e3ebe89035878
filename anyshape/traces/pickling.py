"""Pickles a traced program. What it refers to outside itself is named, and never copied."""

from __future__ import annotations

import gc
import importlib
import io
import pickle
import sys
import types
from collections.abc import Hashable
from functools import reduce
from typing import Any

import numpy as np

from anyshape.runtime.assumptions import MISSING, Probe
from anyshape.runtime.captured import global_generators
from anyshape.runtime.objects import generator_kind
from anyshape.traces.reachable import DESCRIPTORS, Opaque, Reachable, is_library, library_name
from anyshape.tracing import Program

_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, tuple)
# A copy of one that is from outside fails the assumption through which the trace found it.
_COPIED = (
    *(list, dict, set, frozenset, bytearray, range, slice, BaseException, np.generic, np.dtype),
    *(*DESCRIPTORS, types.MappingProxyType, types.MethodType, types.BuiltinMethodType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType),
)
_UNNAMED = {id(kind): name for name, kind in vars(types).items() if isinstance(kind, type)}


def dumps(program: Program, outside: Reachable) -> bytes:
    """Raises `Opaque` if another run could not find all that the program refers to."""
    stream = io.BytesIO()
    _Pickler(stream, program, outside).dump(program)
    return stream.getvalue()


def loads(data: bytes, outside: Reachable) -> Program:
    program: Program = _Unpickler(data, outside).load()
    return program


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, program: Program, outside: Reachable) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._numbers, self._weights = outside.numbers, set(map(id, program.weights))
        self._places: dict[int, tuple[str, str]] = {id(sys.modules): ("sys", "modules")}
        for probe, holder, key, expected in program.assumptions:
            if probe is Probe.ENTRY and (module := _library_of(holder)):
                self._places[id(holder)] = module, "__dict__"
                self._places.setdefault(id(expected), (module, key))
        holders = (each[1] for each in program.assumptions if each[0] in (Probe.ENTRY, Probe.ITEMS))
        for each in (*map(_unwrapped, holders), *program.imports.captured):
            if self.persistent_id(each) is None:
                raise Opaque(f"it reads a {type(each).__name__} that only the trace found")

    def persistent_id(self, item: Any) -> Hashable:
        kind = type(item)
        if id(item) in self._numbers:
            return self._numbers[id(item)]
        if kind in _PLAIN:
            return None
        if item is MISSING:
            return ("missing",)
        if (generator := generator_kind(item)) and item is global_generators().get(generator):
            return "generator", generator
        if id(item) in _UNNAMED:
            return "library", "types", _UNNAMED[id(item)], None
        if place := self._places.get(id(item)):
            is_namespace = place[1] == "__dict__" or item is sys.modules
            return "library", *place, None if is_namespace else Reachable(item).digest
        if name := library_name(item):
            module, _, path = name.partition(":")
            return "library", module, path, Reachable(item).digest
        is_ours = kind.__module__.startswith(("anyshape.runtime.", "anyshape.tracing"))
        if is_ours or issubclass(kind, _COPIED) or id(item) in self._weights:
            return None
        raise Opaque(f"it holds a {kind.__name__} that only the trace found")

    def reducer_override(self, item: Any) -> Any:
        kind = type(item)
        if kind in DESCRIPTORS:
            return _own_attribute, (item.__objclass__, item.__name__)
        if kind is types.MappingProxyType:
            return kind, (_unwrapped(item),)
        if kind is types.MethodType:
            return kind, (item.__func__, item.__self__)
        if kind is np.ndarray:  # a literal, which is dense but need not be in C order
            memory = bytearray(item.ravel("K").tobytes())
            return kind, (item.shape, item.dtype, memory, 0, item.strides)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, outside: Reachable) -> None:
        super().__init__(io.BytesIO(data))
        self._objects = outside.objects
        self._found: dict[Any, Any] = {("missing",): MISSING}

    def persistent_load(self, name: Any) -> Any:
        if isinstance(name, int):
            return self._objects[name]
        if name not in self._found:
            kind, *rest = name
            self._found[name] = _find(*rest) if kind == "library" else global_generators()[rest[0]]
        return self._found[name]


def _find(module: str, path: str, digest: str | None) -> Any:
    found = reduce(getattr, filter(None, path.split(".")), importlib.import_module(module))
    if digest is not None and Reachable(found).digest != digest:
        raise Opaque(f"{module}.{path} has changed")
    return found


def _library_of(namespace: Any) -> str | None:
    name = namespace.get("__name__") if type(namespace) is dict else None
    is_its_own = (
        is_library(name) and getattr(sys.modules.get(str(name)), "__dict__", 0) is namespace
    )
    return name if is_its_own else None


def _unwrapped(holder: Any) -> Any:
    """A class gives a new proxy of its namespace each time."""
    return gc.get_referents(holder)[0] if type(holder) is types.MappingProxyType else holder


def _own_attribute(kind: type, name: str) -> Any:
    return vars(kind)[name]
