"""Takes a container apart into arrays, from which compiled code builds its own copy.

A shape is a tuple of options, and an option is a name and then what its method of `_Columns` takes.
`frontend/python/unboxing.py` has a reader for each.
"""

from __future__ import annotations

import array
import ctypes
import struct
from collections.abc import Sequence
from itertools import accumulate, chain, compress
from operator import attrgetter, itemgetter
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from anyshape.runtime.assumptions import MISSING
from anyshape.runtime.constants import describe
from anyshape.runtime.errors import CopyError, MisfitError

EMPTY, REMOVED = -1, -2  # in a slot of a hash table
_WORD = 8
_BY_TYPE = (
    "number",
    "list",
    "deque",
    "set",
    "object",
)  # the options that any value of their type fits
_SET = struct.Struct(f"{object.__basicsize__ + 2 * _WORD}xnP")  # as in `cpython/setobject.h`


def columns_of(
    container: Any, shape: Any, tells_apart: bool, *others: Sequence[Any]
) -> tuple[Any, list[Any]]:
    """This also lists the containers and objects that it has met, each once if it `tells_apart`.

    The program reaches the `others` in another way, so none of them may be among those.
    """
    found = _Columns(tells_apart)
    columns, met = found.of([container], shape), found.met
    distinct = set(map(id, met)) if tells_apart or others else set()
    is_twice = tells_apart and len(distinct) < len(met)
    if is_twice or not distinct.isdisjoint(map(id, chain(*others))):
        raise CopyError(
            "a container holds a list, a dict or an object that the function also reaches in "
            "another way; give it a copy"
        )
    return columns, met


def tables_of(sets: Sequence[Any]) -> tuple[NDArray[np.int64], ...]:
    """Where the slots of each set start, those slots, and the hashes of the keys, which are
    numbered in its order. That table decides the order of the sets that are made from it."""
    heads = (_SET.unpack(ctypes.string_at(id(each), _SET.size)) for each in sets)
    tables = [ctypes.string_at(table, 2 * _WORD * (mask + 1)) for mask, table in heads]
    entries, starts = np.frombuffer(b"".join(tables), np.int64), _offsets(tables) // (2 * _WORD)
    is_taken, hashes = entries[::2] != 0, entries[1::2]
    is_key = is_taken & (hashes != -1)
    numbers = np.cumsum(is_key) - 1 - np.repeat(_offsets(sets)[:-1], np.diff(starts))
    return starts, np.where(is_key, numbers, np.where(is_taken, REMOVED, EMPTY)), hashes[is_key]


def _offsets(containers: Sequence[Any]) -> NDArray[np.int64]:
    return np.fromiter(accumulate(map(len, containers), initial=0), np.int64, len(containers) + 1)


def _fits(value: Any, name: str, kind: Any, *details: Any) -> bool:
    if name == "constant":
        return value is kind or (type(value) is type(kind) and bool(value == kind))
    if type(value) is not kind:
        return False
    if name == "array":
        return bool((value.dtype, value.ndim) == details)
    if name == "dict":
        return getattr(value, "default_factory", None) is details[0]
    if name == "keys":
        return bool(tuple(value) == details[0])
    return name != "tuple" or len(value) == len(details[0])


def _refuse(value: Any) -> NoReturn:
    raise MisfitError(
        f"a container holds {describe(value)}, which is unlike the items that the function was "
        "compiled for; give its items one form"
    )


class _Columns:
    def __init__(self, tells_apart: bool) -> None:
        self._tells_apart = tells_apart
        self.met: list[Any] = []

    def of(self, values: list[Any], shape: Sequence[Any]) -> tuple[Any, ...]:
        """With several options, it starts with each value's option and its place among those."""
        if len(shape) == 1:
            self._check(values, *shape[0])
            return (self._of_option(values, *shape[0]),)
        tags = self._tags(values, shape)
        places, parts = np.zeros_like(tags), []
        for tag, option in enumerate(shape):
            chosen = tags == tag
            places[chosen] = np.arange(np.count_nonzero(chosen))
            parts.append(self._of_option(list(compress(values, chosen.tolist())), *option))
        return tags, places, *parts

    def _check(self, values: list[Any], name: str, kind: Any, *details: Any) -> None:
        is_alike = name in (*_BY_TYPE, "text", "tuple") and set(map(type, values)) <= {kind}
        if not is_alike or (name == "tuple" and set(map(len, values)) - {len(details[0])}):
            for value in values:
                if not _fits(value, name, kind, *details):
                    _refuse(value)

    def _tags(self, values: list[Any], shape: Sequence[Any]) -> NDArray[Any]:
        """A value is tested once for each type if that is enough, or else once for each object."""

        def tag_of(value: Any) -> int:
            fitting = (tag for tag, option in enumerate(shape) if _fits(value, *option))
            return tag if (tag := next(fitting, None)) is not None else _refuse(value)

        keys: list[Any] = list(map(type, values))
        if others := set(keys) - {kind for name, kind, *_ in shape if name in _BY_TYPE}:
            ids = list(map(id, values))
            is_mixed = len(others) < len(set(keys))
            keys = (
                [k if t in others else t for t, k in zip(keys, ids, strict=True)]
                if is_mixed
                else ids
            )
        tags = {key: tag_of(value) for key, value in dict(zip(keys, values, strict=True)).items()}
        return np.frombuffer(bytes(map(tags.__getitem__, keys)), np.uint8).astype(np.int64)

    def _of_option(self, values: list[Any], name: str, kind: Any, *details: Any) -> Any:
        take_apart = getattr(self, f"_{name}")
        if name in ("constant", "number", "text", "array", "tuple"):
            return take_apart(values, kind, *details)
        if not self._tells_apart:
            self.met += values
            return np.zeros(0, np.int64), len(values), take_apart(values, *details)
        distinct = list(dict(zip(map(id, values), values, strict=True)).values())
        if len(distinct) == len(values):
            places = np.arange(len(values))
        else:
            numbers = {id(each): number for number, each in enumerate(distinct)}
            places = np.array([numbers[id(each)] for each in values], np.int64)
        columns = take_apart(distinct, *details)
        self.met += distinct
        return places, len(distinct), columns

    def _constant(self, values: list[Any], value: Any) -> tuple[()]:
        return ()

    def _number(self, values: list[Any], kind: Any) -> NDArray[Any]:
        if kind in (int, float):  # which this converts twice as fast
            try:
                return np.asarray(array.array(np.dtype(kind).char, values))
            except OverflowError:
                raise CopyError("a container holds an integer beyond 64 bits") from None
        return np.fromiter(values, kind, len(values))

    def _text(self, values: list[Any], *_: Any) -> list[Any]:
        return values

    _array = _text

    def _parts(self, values: list[Any], getter: Any, keys: Any, shapes: Any) -> tuple[Any, ...]:
        pairs = zip(keys, shapes, strict=True)
        return tuple(self.of(list(map(getter(key), values)), shape) for key, shape in pairs)

    def _tuple(self, values: list[Any], kind: Any, shapes: Any) -> tuple[Any, ...]:
        return self._parts(values, itemgetter, range(len(shapes)), shapes)

    def _keys(self, values: list[Any], names: Any, shapes: Any) -> tuple[Any, ...]:
        return self._parts(values, itemgetter, names, shapes)

    def _object(self, values: list[Any], names: Any, shapes: Any) -> tuple[Any, ...]:
        try:
            return self._parts(values, attrgetter, names, shapes)
        except AttributeError:
            return self._parts(
                values, lambda name: lambda of: getattr(of, name, MISSING), names, shapes
            )

    def _whole(self, values: list[Any]) -> None:
        """It stays in Python."""

    def _list(self, values: Sequence[Any], shape: Any) -> tuple[Any, ...]:
        return _offsets(values), self.of(list(chain.from_iterable(values)), shape)

    def _deque(self, values: list[Any], shape: Any) -> tuple[Any, ...]:
        limits = [-1 if each.maxlen is None else each.maxlen for each in values]
        return *self._list(values, shape), np.array(limits, np.int64)

    def _dict(self, values: list[Any], factory: Any, keys: Any, shape: Any) -> tuple[Any, ...]:
        return *self._list(values, keys), self._list(list(map(dict.values, values)), shape)[1]

    def _set(self, values: list[Any], shape: Any) -> tuple[Any, ...]:
        return *self._list(values, shape), *tables_of(values)
