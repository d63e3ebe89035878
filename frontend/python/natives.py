"""Runs code that is not interpreted: built-in functions, the standard library, and plain NumPy.

Only a pure function runs (`origins.py`), and it may look only at plain values (`plain.py`). The
functions in the tables below may also store and hand on other values, without looking at them.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import heapq
import itertools
import operator
import re
import types
import typing
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from anyshape.frontend import memory
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import resolving
from anyshape.frontend.heap import CONTAINERS, contents_of
from anyshape.frontend.memory import usable
from anyshape.frontend.python import calls, containers, iteration, objects, origins, plain
from anyshape.frontend.raising import is_compiler_fault, program_errors, raise_from_native
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import Choice, Number, Symbolic, constant, python_type
from anyshape.runtime.constants import same_value

# A role says what a function does with an argument:
#   V  stores it or hands it on         I  iterates over it, and hands the items on
#   K  hashes it                        S  iterates over it, and hashes the items
#   -  looks at it                      E  iterates over it, and looks at the items
#   P  copies it, as `dict` does        C  calls it, and looks at the result, as with any `key`
# The last role is also that of further arguments. After a space comes that of the keywords.
_FUNCTIONS: dict[Any, str] = {
    **dict.fromkeys((tuple, collections.deque, itertools.cycle, itertools.tee), "I-"),
    **dict.fromkeys((itertools.islice, itertools.pairwise, itertools.permutations), "I-"),
    **dict.fromkeys((itertools.combinations, itertools.combinations_with_replacement), "I-"),
    **dict.fromkeys((zip, itertools.chain, itertools.product), "I"),
    **dict.fromkeys((set, frozenset), "S"),
    **dict.fromkeys((dict, collections.OrderedDict), "P V"),
    **dict.fromkeys((slice, typing.cast, types.SimpleNamespace, functools.partial), "V V"),
    **dict.fromkeys((operator.itemgetter, operator.methodcaller), "V V"),
    **dict.fromkeys((dataclasses.fields, dataclasses.is_dataclass), "V"),
    collections.defaultdict: "VP V",
    collections.Counter: "E",
    itertools.zip_longest: "I V",
    itertools.compress: "IE",
    itertools.repeat: "V-",
    itertools.groupby: "EC",
    operator.concat: "V",
    **dict.fromkeys((re.sub, re.subn), "-C-"),
    **dict.fromkeys((heapq.nsmallest, heapq.nlargest), "-EC"),
}
if hasattr(itertools, "batched"):
    _FUNCTIONS[itertools.batched] = "I-"


def _by_name(text: str) -> dict[str, str]:
    entries = (entry.partition(":") for entry in text.replace("\n", ",").split(","))
    return {name: roles.strip() for names, _, roles in entries for name in names.split()}


_SEQUENCES = _by_name("""
    append appendleft: V, insert __setitem__: -V, extend extendleft __init__ _make: I-
    pop popleft clear copy reverse rotate __len__ __iter__ __reversed__ __getitem__ __delitem__: -
    _replace _asdict: V V
""")
_MAPPINGS = _by_name("""
    get pop setdefault __setitem__: KV, move_to_end __getitem__ __delitem__ __contains__: K-
    keys values items copy clear popitem __len__ __iter__: -, update: P V, fromkeys: SV
""")
_SETS = _by_name("""
    add discard remove __contains__: K, pop clear copy __len__ __iter__: -
    update union intersection difference symmetric_difference issubset issuperset isdisjoint: S
""")
# Methods that do not look at what their object holds, by its nearest native class.
_METHODS: dict[type, dict[str, str]] = {
    **dict.fromkeys((list, tuple, collections.deque), _SEQUENCES),
    **dict.fromkeys((dict, collections.OrderedDict), _MAPPINGS | {"__init__": "P V"}),
    **dict.fromkeys((collections.defaultdict, types.MappingProxyType), _MAPPINGS),
    **dict.fromkeys((set, frozenset), _SETS),
    str: {"join": "E"},
    re.Pattern: {"sub": "C-", "subn": "C-"},
    object: {"__init__": "V V"},
}
_READ_ONLY = """
    get keys values items copy index count union intersection difference issubset issuperset
    isdisjoint symmetric_difference __len__ __iter__ __reversed__ __getitem__ __contains__ fromkeys
    tolist tobytes hex decode
"""


def _roles_of(function: Any, owner: Any) -> str | None:
    if owner is None:
        if isinstance(function, type) and hasattr(function, "_make"):
            return "V V"
        return _FUNCTIONS.get(function) if isinstance(function, Hashable) else None
    base = origins.native_base(owner)
    if issubclass(base, BaseException):
        return "V V" if function.__name__ == "__init__" else None
    return _METHODS.get(base, {}).get(function.__name__)


def run(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    roles: str | None = None,
) -> Any:
    """Calls a function now. What it raises, the program raises at run time."""
    if not origins.is_pure(function):
        origins.refuse_impure(function)
    if getattr(function, "__name__", None) in ("hash", "__hash__"):
        current().heap.outside.has_read_hashes = True
    is_method = isinstance(function, (types.MethodType, types.BuiltinMethodType, _SLOT))
    owner = getattr(function, "__self__", None) if is_method else None
    owner = None if isinstance(owner, types.ModuleType) else owner
    call = _Call(function, roles or _roles_of(function, owner))
    choices = [v for v in call.looked_at(arguments, keywords) if isinstance(v, Choice)]
    if choices:

        def settled(option: Any) -> Any:
            listed = [usable(option) if v is choices[0] else v for v in arguments]
            named = {k: usable(option) if v is choices[0] else v for k, v in keywords.items()}
            return run(function, listed, named, roles)

        return resolving(settled, choices[0], depth=0)
    with containers.naming(owner):
        result = call.make(owner, arguments, keywords)
    if origins.is_numpy(function) or origins.is_scipy(function):
        result = _new_arrays(result)
    return usable(current().heap.adopt(result))


_SLOT = type([].__len__)


class _Call:
    def __init__(self, function: Callable[..., Any], roles: str | None) -> None:
        self._function, self._what = function, f"`{origins.name_of(function)}`"
        self._is_listed = roles is not None
        self._positional, _, keyword = (roles or "-").partition(" ")
        self._keyword = keyword or "-"
        self._inspection = plain.Inspection()

    def _roles(self) -> Iterator[str]:
        return itertools.chain(self._positional, itertools.repeat(self._positional[-1]))

    def _role_of(self, keyword: str) -> str:
        return "C" if keyword == "key" and self._keyword == "-" else self._keyword

    def looked_at(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        found = [v for v, role in zip(arguments, self._roles(), strict=False) if role != "V"]
        return found if self._keyword == "V" else [*found, *keywords.values()]

    def make(self, owner: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        heap, function = current().heap, self._function
        given = list(map(self._prepared, arguments, self._roles()))
        named = {
            name: self._prepared(value, self._role_of(name)) for name, value in keywords.items()
        }
        if owner is not None and not self._is_listed:
            self._inspection.require(owner, self._what)
        elif owner is None and not hasattr(function, "__name__"):  # an object that can be called
            self._inspection.require(function, self._what)
        changes_owner = owner is not None and function.__name__ not in _READ_ONLY.split()
        if changes_owner and self._is_listed:
            heap.touch(owner)
        watched = []
        for each in self._inspection.mutable:
            if isinstance(each, CONTAINERS):
                watched.append((each, contents_of(each)))
            elif changes_owner if each is owner else _may_write(function):
                heap.touch(each)
        arrays = [(each, each.copy()) for each in self._inspection.arrays]
        try:
            return function(*given, **named)
        except Exception as error:
            if isinstance(error, RecursionError) or is_compiler_fault(error):
                raise
            failure = error
        finally:  # a call that fails may have made changes too, which a journal has to undo
            for container, contents in watched:
                heap.announce_change(container, contents)
            for each, elements in arrays:
                if not same_value(each, elements):
                    each[...] = elements
                    unsupported(f"{self._what}, which changes an array inside an object,")
        raise_from_native(failure)

    def _prepared(self, value: Any, role: str) -> Any:
        if role == "V":
            return value
        if role == "P":
            return self._pairs(value)
        if role == "-" and (hasattr(python_type(value), "__next__")):
            role = "E"
        if role in "ISE":
            if role == "E" and not hasattr(type(value), "__next__") and self._is_plain(value):
                return value
            each = {"I": "V", "S": "K", "E": "-"}[role]
            found = iteration.items(value)
            return found if each == "V" else (self._known(item, each) for item in found)
        if role == "C" and callable(value):
            return functools.partial(self._call_back, value)
        return self._known(value, role)

    def _is_plain(self, value: Any) -> bool:
        return not isinstance(value, Symbolic) and plain.is_plain(value)

    def _known(self, value: Any, role: str) -> Any:
        if isinstance(value, Number):
            value = constant(value, f"what is given to {self._what}")
        if role == "K":
            return plain.as_key(value)
        if not isinstance(value, plain.ATOMS):
            value = objects.as_number(value)
        self._inspection.require(value, self._what)
        return value

    def _pairs(self, value: Any) -> Iterator[tuple[Any, Any]]:
        pairs = objects.entries(value)
        if pairs is None:
            pairs = (iteration.unpack(pair, 2) for pair in iteration.items(value))
        return ((self._known(key, "K"), item) for key, item in pairs)

    def _call_back(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        given = [usable(current().heap.adopt(each)) for each in _new_arrays(arguments)]
        with program_errors():
            return self._known(calls.call(function, given, keywords), "-")


def _may_write(function: Any) -> bool:
    """Whether it may change an argument whose state cannot be compared afterwards."""
    return not origins.is_numpy(function) and function not in (len, bool, bytes, iter, sum)


def _new_arrays(result: Any) -> Any:
    """What NumPy made from constants is new on each call, and may be written to."""
    if type(result) is np.ndarray:
        return memory.to_buffer(memory.literal(result))
    if isinstance(result, (tuple, list)) and any(isinstance(v, np.ndarray) for v in result):
        return getattr(type(result), "_make", type(result))(map(_new_arrays, result))
    return result
