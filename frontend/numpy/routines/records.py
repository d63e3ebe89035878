"""Structured arrays, as one array for each field."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from anyshape.frontend import hosting
from anyshape.frontend.exporting import made
from anyshape.frontend.numpy.shortcuts import note_copy
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import StandIn
from anyshape.runtime import structured

_ADVICE = "use its fields, as in a['x']"


class Structured(StandIn):
    """With `is_view`, the fields lie in an argument. With no axes it stands for one record."""

    kind: Any = np.recarray

    def __init__(self, dtype: Any, fields: Any, is_view: bool) -> None:
        self.dtype, self._fields, self._is_view = dtype, fields, is_view
        self.ndim = fields[0].ndim - dtype[0].ndim

    def __getattr__(self, name: str) -> Any:
        unsupported(f"`{name}` of a structured array", _ADVICE)

    def __array__(self) -> Any:
        unsupported("this operation on a whole structured array", _ADVICE)

    def __eq__(self, other: object) -> Any:
        return self.__array__()

    __ne__ = __bool__ = __eq__

    @property
    def shape(self) -> Any:
        return self._fields[0].shape[: self.ndim]

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self._fields[0]) if self.ndim else len(self._fields)

    def __iter__(self) -> Iterator[Any]:
        for place in range(len(self)):
            yield self[place]

    def _name(self, key: Any) -> Any:
        """Of the field that the key selects, if it selects one."""
        name = self.dtype.names[key] if not self.ndim and isinstance(key, int) else key
        if isinstance(name, list) and name and isinstance(name[0], str):
            unsupported("selecting several fields at once", _ADVICE)
        if isinstance(name, str) and name not in self.dtype.names:
            raise ValueError(f"no field of name {name}")
        return name if isinstance(name, str) else None

    def _keys(self, key: Any) -> list[Any]:
        parts = key if isinstance(key, tuple) else (key,)
        parts = parts if any(part is ... for part in parts) else (*parts, ...)
        return [(*parts, *[slice(None)] * (each.ndim - self.ndim)) for each in self._fields]

    def __getitem__(self, key: Any) -> Any:
        if (name := self._name(key)) is not None:
            field = self._fields[self.dtype.names.index(name)]
            return field if field.ndim else field[()]
        parts = [self._fields[k][own] for k, own in enumerate(self._keys(key))]
        return Structured(self.dtype, tuple(parts), self._is_view)

    def __setitem__(self, key: Any, value: Any) -> None:
        if (name := self._name(key)) is not None:
            self._fields[self.dtype.names.index(name)][...] = value
            return
        if isinstance(value, list):
            unsupported("assigning a list to a structured array", "assign a tuple to each item")
        if isinstance(value, Structured):
            value = value.copy()._fields
        values = value if isinstance(value, tuple) else (value,) * len(self._fields)
        if len(values) != len(self._fields):
            raise ValueError(f"could not assign {len(values)} values to {len(self._fields)} fields")
        for k, own in enumerate(self._keys(key)):
            self._fields[k][own] = values[k]

    def copy(self) -> Structured:
        return Structured(self.dtype, tuple([each.copy() for each in self._fields]), False)

    def _pool(self) -> Any:
        """Its fields, with one axis for the records."""
        return [each.reshape(self.size, *each.shape[self.ndim :]) for each in self._fields]

    def argsort(self, *, kind: Any = None, order: Any = ()) -> Any:
        """The fields that `order` leaves out break ties."""
        first = [order] if isinstance(order, str) else list(order or ())
        keys = [self[name] for name in (*first, *[n for n in self.dtype.names if n not in first])]
        if self.ndim != 1 or max([each.ndim for each in keys]) > 2:
            unsupported("sorting this structured array", _ADVICE)
        lines = [line for each in keys for line in ([each] if each.ndim == 1 else each.T)]
        return np.lexsort(lines[::-1])

    def sort(self, **options: Any) -> None:
        self[...] = self[self.argsort(**options)]

    def item(self) -> Any:
        if self.ndim:
            unsupported("`item` of a structured array", _ADVICE)
        return tuple([each.copy() if each.ndim else each.item() for each in self._fields])

    def exported(self) -> Any:
        for each in () if self._is_view else self._fields:
            note_copy(each)
        text = hosting.at_once(structured.text_of, self.dtype)
        whole = made(np.ndarray, structured.assembled, text, self._is_view, *self._fields)
        return whole if self.ndim else made(np.void, operator.getitem, whole, ())


def _filled(fill: Any, shape: Any, dtype: Any) -> Structured:
    sizes, dtype = tuple(shape) if np.ndim(shape) else (shape,), np.dtype(dtype)
    fields = [fill((*sizes, *dtype[name].shape), dtype[name].base) for name in dtype.names]
    return Structured(dtype, tuple(fields), False)


def _of_rows(rows: Any, dtype: Any) -> Structured:
    result = _filled(np.zeros, len(rows), dtype)
    for place, row in enumerate(rows):
        if not isinstance(rows, list) or not isinstance(row, (tuple, Structured)):
            unsupported("a structured array of anything but a list of tuples", "fill `np.zeros`")
        result[place] = row
    return result


def _rearranged(parts: Any, arrange: Any) -> Structured:
    """A function that only copies items is given the records' numbers in their place."""
    if not all(isinstance(each, Structured) and each.dtype == parts[0].dtype for each in parts):
        unsupported("joining a structured array with anything of another dtype", _ADVICE)
    numbers, count = [], 0
    for each in parts:
        numbers.append(np.arange(count, count + each.size).reshape(each.shape))
        count += each.size
    places, pools = arrange(*numbers), zip(*[each._pool() for each in parts], strict=True)
    fields = [np.concatenate(pool)[places, ...] for pool in pools]
    return Structured(parts[0].dtype, tuple(fields), False)


def call(function: Any, /, *arguments: Any, **options: Any) -> Any:
    """Of a NumPy function that makes a structured array, or is given one."""
    name = hosting.at_once(getattr, function, "__name__")
    if name in ("zeros", "empty", "ones"):
        return _filled(np.ones if name == "ones" else np.zeros, *arguments, **options)
    first, *others = arguments or (options.pop("object"),)
    if name in ("array", "asarray") and not isinstance(first, Structured):
        return _of_rows(first, *others, **options)
    if name in ("concatenate", "hstack"):
        return _rearranged(first, lambda *parts: function(parts, *others, **options))
    if name == "append":
        return _rearranged(
            [first, others[0]], lambda *parts: function(*parts, *others[1:], **options)
        )
    if name in ("delete", "repeat", "roll", "take", "tile"):
        return _rearranged([first], lambda part: function(part, *others, **options))
    if name in ("sort", "argsort") and not others:
        return first.argsort(**options) if name == "argsort" else first[first.argsort(**options)]
    if name in _OF_ONE and isinstance(first, Structured) and not others and not options:
        return _OF_ONE[name](first)
    unsupported(f"`np.{name}` of a structured array", _ADVICE)


_OF_ONE: dict[str, Any] = {
    **dict.fromkeys(("array", "copy", "empty_like"), Structured.copy),
    **{name: operator.attrgetter(name) for name in ("ndim", "shape", "size")},
    "asarray": lambda a: a,
    "zeros_like": lambda a: _filled(np.zeros, a.shape, a.dtype),
}
