"""Numbers all the objects that a trace could read, and hashes what it could find in them.

Two walks with one digest have met equal code and values, joined in the same way, so objects with
the same number stand for each other. What is a run-time value in any case is left out: the
elements of arrays, and the state of generators and files. The walk runs none of the user's code.
"""

from __future__ import annotations

import collections
import enum
import functools
import gc
import hashlib
import logging
import marshal
import operator
import re
import sys
import types
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from anyshape.runtime.assumptions import MISSING
from anyshape.runtime.callees import HostFunction
from anyshape.runtime.captured import global_generators
from anyshape.runtime.constants import IMMUTABLE_TYPE, fields_of, has_fields, qualified_name
from anyshape.runtime.objects import generator_kind, is_handle
from anyshape.runtime.packages import is_known

MAX_OBJECTS = 10_000  # which take about as long to walk as the smallest function does to trace

DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)
_MARSHAL_VERSION = 2  # later ones depend on counts of references
_SPELT = (type(None), bool, float, complex, type(...), type(NotImplemented))
_SEQUENCES = (tuple, list, set, frozenset)
# By class, the attributes that are all there is to an object.
_ATTRIBUTES: dict[type, str] = {
    object: "",
    property: "fget fset fdel",
    staticmethod: "__func__",
    classmethod: "__func__",
    types.MethodType: "__func__ __self__",
    types.BuiltinMethodType: "__name__ __self__",
    types.UnionType: "__args__",
    types.GenericAlias: "__origin__ __args__",
    functools.partial: "func args keywords __dict__",
    re.Pattern: "pattern flags",
    **dict.fromkeys((range, slice), "start stop step"),
    **dict.fromkeys(DESCRIPTORS, "__name__ __objclass__"),
    **dict.fromkeys((types.WrapperDescriptorType, types.MethodDescriptorType), "__qualname__"),
}
# These say what they hold when asked how to pickle them.
_REDUCED = (
    *(collections.deque, collections.OrderedDict, collections.defaultdict, collections.Counter),
    *(operator.itemgetter, operator.attrgetter, Decimal),
    type(vars(collections.namedtuple("Pair", "first"))["first"]),
)


class Opaque(Exception):
    """An object cannot be told from another in a later run."""


def is_library(module: object) -> bool:
    return isinstance(module, str) and (is_known(module) or module.split(".")[0] == "anyshape")


def library_name(item: Any) -> str | None:
    """`module:name` of a library's module, function or class."""
    kind = type(item)
    if kind is types.FunctionType:
        owner = item.__globals__.get("__name__")
    elif issubclass(kind, (type, types.ModuleType)):
        owner = item.__module__ if issubclass(kind, type) else item.__name__
    elif kind is np.ufunc and _is_special(item):
        return qualified_name(item) or f"scipy.special:{item.__name__}"  # it names no module
    elif kind.__flags__ & IMMUTABLE_TYPE:
        owner = "numpy" if kind is np.ufunc else getattr(item, "__module__", None)
    else:
        owner = None if _user_code_in(item) or kind is HostFunction else kind.__module__
    name = qualified_name(item) if is_library(owner) else None
    return name if name and is_library(name.partition(":")[0]) else None


def _is_special(ufunc: np.ufunc) -> bool:
    return vars(sys.modules.get("scipy.special", np)).get(ufunc.__name__) is ufunc


def _user_code_in(item: Any) -> Any:
    """The function under one of our decorators, or of Numba's."""
    names = {"anyshape": "__anyshape_function__", "numba": "py_func"}
    name = names.get(type(item).__module__.partition(".")[0])
    return name and getattr(item, name, None)


class Reachable:
    def __init__(self, root: object) -> None:
        self.objects: list[Any] = []
        self.numbers: dict[int, int] = {}  # by id
        self._hash = hashlib.sha256()
        self._walked: set[int] = set()
        self._names: set[str] = set()  # that any code mentions
        self._modules: list[tuple[dict[str, Any], set[str]]] = []  # with the names walked so far
        pending = collections.deque([root])
        count = 0
        while pending or self._add_module_entries(pending):
            parts = list(self._parts(pending.popleft()))
            self._note(len(parts))
            pending += parts
            if (count := count + len(parts)) > MAX_OBJECTS:
                raise Opaque(f"it reaches more than {MAX_OBJECTS:,} objects")
        self.digest = self._hash.hexdigest()

    def _note(self, *facts: object) -> None:
        self._hash.update(ascii(facts).encode())

    def _number(self, item: Any) -> None:
        number = self.numbers.setdefault(id(item), len(self.objects))
        self.objects.append(item)
        if type(item) not in (str, bytes):  # whether equal ones are shared is up to Python
            self._note(number)

    def _add_module_entries(self, pending: collections.deque[Any]) -> bool:
        """A module may reach any code, so each name in any code may be read from it."""
        for namespace, done in self._modules:
            for name in sorted((self._names - done) & namespace.keys()):
                done.add(name)
                pending += (name, namespace[name])
        return bool(pending)

    def _parts(self, item: Any) -> Iterable[Any]:
        kind = type(item)
        if kind in _SPELT or kind is int or item is MISSING:
            self._note(hex(item) if kind is int else "missing" if item is MISSING else item, kind)
            return ()
        if kind is tuple:
            self._note(kind)
            return item  # type: ignore[no-any-return]
        self._number(item)
        if kind in (str, bytes):
            self._note(item)
        elif id(item) not in self._walked:
            self._walked.add(id(item))
            if name := library_name(item):
                package = sys.modules.get(re.split("[.:]", name)[0], sys)
                self._note(name, kind.__name__, vars(package).get("__version__"))
            else:
                return [kind, *self._contents(item, kind)]
        return ()

    def _contents(self, item: Any, kind: Any) -> Iterable[Any]:
        if kind in _SEQUENCES:
            return _at_most(item)
        if kind is dict:
            return _at_most(item.items())
        if kind in _ATTRIBUTES:
            return [getattr(item, name) for name in _ATTRIBUTES[kind].split()]
        if kind in _REDUCED:
            _, *state = item.__reduce__()
            return [_at_most(each) if hasattr(each, "__next__") else each for each in state]
        if issubclass(kind, (np.ndarray, np.generic, np.dtype)):
            return _of_numpy(item, kind)
        if issubclass(kind, type):
            return self._of_class(item)
        if kind in (types.FunctionType, types.CodeType, types.CellType, types.ModuleType):
            return self._of_code(item, kind)
        if kind is types.MappingProxyType:
            return gc.get_referents(item)
        return self._of_instance(item, kind)

    def _of_class(self, kind: type) -> Iterable[Any]:
        if kind.__flags__ & IMMUTABLE_TYPE:
            return kind.__module__, kind.__qualname__
        self._number(*gc.get_referents(vars(kind)))
        # What is registered with an abstract class is asked for by `issubclass`, on each call.
        entries = (each for each in vars(kind).items() if each[0] != "_abc_impl")
        return kind.__name__, kind.__qualname__, kind.__mro__, *entries

    def _of_code(self, item: Any, kind: type) -> Iterable[Any]:
        if kind is types.CellType:
            return gc.get_referents(item)
        if kind is types.CodeType:
            self._hash.update(marshal.dumps(item, _MARSHAL_VERSION))
            return ()
        if kind is types.ModuleType:
            self._number(vars(item))
            self._modules.append((vars(item), set()))
            return [item.__name__]
        namespace, names = item.__globals__, _names_in(item.__code__)
        self._number(namespace)
        self._number(item.__builtins__)
        self._names.update(names)
        home = namespace.get("__name__")
        return (
            *(home, item.__module__, item.__name__, item.__qualname__, item.__code__),
            *(item.__defaults__, item.__kwdefaults__, item.__closure__, item.__dict__),
            *(namespace.get(name, MISSING) for name in names if not is_library(home)),
        )

    def _of_instance(self, item: Any, kind: type) -> Iterable[Any]:
        if generator := generator_kind(item):
            return [item is global_generators().get(generator)]
        if issubclass(kind, logging.Logger):  # compiled code asks for a registered one by name
            registered = item.manager.loggerDict.get(item.name)
            return item.name, item is registered, item is logging.root
        if is_handle(item):
            return ()
        if kind is HostFunction:
            return item.__name__, item.returns, type(item.function)
        if wrapped := _user_code_in(item):
            return [wrapped]
        if kind.__name__.startswith("cython_function") and is_library(item.__module__):
            return item.__module__, item.__qualname__
        if not (has_fields(item) or issubclass(kind, (tuple, enum.Enum))):
            raise Opaque(f"it reaches a {kind.__name__}, whose state is hidden")
        if kind.__dictoffset__:
            self._number(object.__getattribute__(item, "__dict__"))
        items = _at_most(tuple.__iter__(item)) if issubclass(kind, tuple) else ()
        return items, *_at_most(fields_of(item).items())


def _at_most(items: Iterable[Any]) -> tuple[Any, ...]:
    """Enough of them to pass the limit."""
    return tuple(item for item, _ in zip(items, range(MAX_OBJECTS + 1), strict=False))


def _of_numpy(item: Any, kind: type) -> Iterable[Any]:
    dtype = item if issubclass(kind, np.dtype) else item.dtype
    if (
        dtype.kind not in "biufc"
        or not is_library(kind.__module__)
        or "numpy.ma" in kind.__module__
    ):
        raise Opaque(f"it reaches a {kind.__name__} of {dtype}")
    if issubclass(kind, np.ndarray):
        return dtype.str, item.shape, item.strides, item.flags.writeable
    return dtype.str, item is dtype or item.tobytes()


def _names_in(code: types.CodeType) -> dict[str, None]:
    inner = (each for each in code.co_consts if type(each) is types.CodeType)
    return dict.fromkeys([*code.co_names, *(name for each in inner for name in _names_in(each))])
