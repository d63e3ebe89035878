"""Growing lists of tuples, and of lists of numbers."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

from anyshape.dialect.dims import Condition, Size
from anyshape.dialect.types import I64, DType
from anyshape.frontend import memory, operands, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import resolving
from anyshape.frontend.lists.growing import Buffer, GrowingList, Record
from anyshape.frontend.signals import Refusal, Restart
from anyshape.frontend.tensors import Tensor
from anyshape.frontend.values import Array, integer

_USE_AN_ARRAY = "keep the table in an array with two axes"


class RecordList(GrowingList):
    """A list of tuples of one length, as a list for each of their fields."""

    def _make_storage(self) -> None:
        self._fields = [growing_list((self._site, k), ()) for k in range(self._element.width)]

    @property
    def length(self) -> Size:
        return self._fields[0].length

    def _paired(self, item: Any) -> Iterator[tuple[GrowingList, Any]]:
        if type(item) is not self._element.kind or len(item) != self._element.width:
            self.needed_as("the length of a list that holds items of different forms")
        return zip(self._fields, item, strict=True)

    def _built(self, parts: list[Any]) -> Any:
        return getattr(self._element.kind, "_make", tuple)(parts)

    def _append(self, item: Any) -> None:
        for field, part in self._paired(item):
            field.append(part)

    def item(self, index: Size) -> Any:
        return self._built([field.item(index) for field in self._fields])

    def put(self, index: Any, item: Any) -> None:
        for field, part in self._paired(item):
            resolving(partial(field.put, index), part, depth=0)

    def insert(self, index: Any, item: Any, /) -> None:
        for field, part in self._paired(item):
            field.insert(index, part)

    def pop(self, place: Any = -1, /) -> Any:
        return self._built([field.pop(place) for field in self._fields])

    def clear(self) -> None:
        for field in self._fields:
            field.clear()

    def reverse(self) -> None:
        for field in self._fields:
            field.reverse()

    def sliced(self, part: slice) -> GrowingList:
        found = copy.copy(self)
        found._fields = [field.sliced(part) for field in self._fields]
        return found

    def as_dtype(self, dtype: DType) -> Tensor:
        columns = [field.as_dtype(dtype) for field in self._fields]
        return memory.read(operands.stacked(columns, "np.array", 1))

    def _dtypes_present(self) -> list[tuple[DType, Condition]]:
        return [pair for field in self._fields for pair in field._dtypes_present()]

    def concatenated(self) -> Tensor:
        self.needed_as("to concatenate a list of tuples, its length")


class _Span(Buffer):
    """A part of another buffer, which can neither grow nor shrink."""

    def __init__(self, whole: Buffer, start: Size, length: Size) -> None:
        self._whole, self._start, self._state = whole, start, {"used": integer(length)}

    @property
    def line(self) -> Array:
        return self._whole.window(self._start, (self.used,))

    def set(self, **changes: Any) -> NoReturn:
        raise Refusal("this changes the length of a row in a list of lists", _USE_AN_ARRAY)

    def add(self, values: Tensor) -> NoReturn:
        self.set()


class _Gone(Buffer):
    """What is left of a list whose numbers have moved into a table."""

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> NoReturn:
        raise Refusal(
            "this list is used after it became a row of a list that grows at run time",
            "reach it through the outer list, or " + _USE_AN_ARRAY,
        )


class Table(GrowingList):
    """A list of lists of numbers. A row moves in when it is appended, and is then reached here."""

    def _make_storage(self) -> None:
        self._numbers = growing_list((self._site, "numbers"), ())
        self._item_type, self._lines = self._numbers._item_type, self._numbers._lines
        self._table = Buffer(I64)

    def _append(self, item: Any) -> None:
        emitter = current()
        if type(item) is list and (site := emitter.heap.sites.get(id(item))) is not None:
            emitter.growing[site] = None
            raise Restart
        is_row = type(item) is GrowingList and item._table is None
        if not is_row or type(item._values) is not Buffer or not emitter.heap.is_recent(item.born):
            raise Refusal(
                "a list of lists grows at run time by something other than a new list of numbers",
                _USE_AN_ARRAY,
            )
        if item._element is not None:
            self._numbers.admit(item._element)
        if self._numbers._element is not None:  # so that both have the same lines
            item.admit(self._numbers._element)
        assert self._table is not None
        for number in (self._values.used, item.length):
            self._table.add(tensors.of_size(number))
        for line, values in zip(self._lines, item._read_slice(slice(None)), strict=True):
            line.add(values)
        item._lines = [_Gone() for _ in item._lines]

    def item(self, index: Size) -> Any:
        start, (length,), _ = self._entry(index)
        row = copy.copy(self._numbers)
        row._lines = [_Span(line, start, length) for line in self._lines]
        return row

    def _refuse(self, *given: Any, **named: Any) -> NoReturn:
        raise Refusal("a growing list of lists can only be appended to", _USE_AN_ARRAY)

    put = insert = pop = clear = reverse = sliced = _refuse


def growing_list(site: Hashable, items: Sequence[Any]) -> GrowingList:
    element = current().growing.setdefault(site, None)
    if isinstance(element, Record):
        return RecordList(site, items)
    return (Table if element is not None and element.kind is list else GrowingList)(site, items)
