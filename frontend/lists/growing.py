"""A list of numbers, or of arrays of one dtype and rank, in buffers that double when full."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Condition, Size
from anyshape.dialect.types import F64, I64, DType
from anyshape.frontend import memory, numbers, operands, ordering, slicing, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch, for_each_case, resolving
from anyshape.frontend.flow.loops import loop
from anyshape.frontend.lists import list_items
from anyshape.frontend.lists.list_items import Element
from anyshape.frontend.mixed_numbers import is_mixed
from anyshape.frontend.signals import Refusal, Restart
from anyshape.frontend.tensors import Shape, Tensor, Window
from anyshape.frontend.values import (
    Array,
    Indexed,
    Symbolic,
    integer,
    python_type,
)
from anyshape.runtime.errors import UnsupportedError

_FIRST_CAPACITY = 16
_PREALLOCATE = "allocate an array beforehand and assign to its elements"


class Record(NamedTuple):
    kind: Any  # `tuple`, or a class of named tuples
    width: int


class Buffer:
    """A line of values that doubles when it is full. Joins carry its state."""

    def __init__(self, dtype: DType) -> None:
        first = memory.to_buffer(operands.undefined((_FIRST_CAPACITY,), dtype))
        self._state: dict[str, Any] = current().heap.adopt({"line": first, "used": 0})

    @property
    def line(self) -> Array:
        found: Array = self._state["line"]
        return found

    @property
    def used(self) -> Size:
        return numbers.size_of(self._state["used"])

    def set(self, **changes: Any) -> None:
        current().heap.touch(self._state)
        self._state.update(changes)

    def window(self, start: Size, shape: Shape) -> Array:
        terms = [(0, axis, dims.product(shape[axis + 1 :])) for axis in range(len(shape))]
        return memory.view(self.line, Window(shape, [start], terms))

    def add(self, values: Tensor) -> None:
        start = self.used
        current().facts.assume(dims.all_of(dims.le(0, start), dims.le(start, dims.MAX_SIZE)))
        end = start + dims.product(values.shape)

        def grow() -> None:
            kept = memory.read(self.window(0, (start,)))
            shape = operands.reserve((2 * end,), values.dtype)
            self.set(line=memory.to_buffer(operands.undefined(shape, values.dtype)))
            memory.write(self.window(0, (start,)), kept)

        branch(dims.lt(self.line.sizes[0], end), grow)
        memory.write(self.window(start, values.shape), values)
        self.set(used=integer(end))


class GrowingList(Indexed):
    kind = list
    _dtype: DType | None = None  # of an array of its numbers, where `settled` has decided that

    def __init__(self, site: Hashable, first: Sequence[Any]) -> None:
        Symbolic.__init__(self)
        self._site, self._element = site, current().growing[site]
        self._make_storage()
        is_flat = type(self) is GrowingList and len(first) > 1 and is_scalar(first[0])
        if is_flat and all(item is first[0] for item in first):
            self.add_copies(first[0], len(first))
        else:
            for item in first:
                self.append(item)

    def _make_storage(self) -> None:
        self._item_type: Element = self._element or Element(float, F64)
        self._lines = list(map(Buffer, self._item_type.lines))
        # For a list of arrays, a row for each: where its values start, its shape and order bits.
        holds_arrays = self._element is not None and self._element.kind is np.ndarray
        self._table = Buffer(I64) if holds_arrays else None

    @property
    def _values(self) -> Buffer:
        return self._lines[0]

    @property
    def length(self) -> Size:
        if self._table is None:
            return self._values.used
        return dims.floordiv(self._table.used, self._width)

    @property
    def _width(self) -> int:
        rank: int = self._element.rank
        return 1 + rank + ordering.order_words(rank)

    def steady(self) -> Indexed:
        """The list as it is now, for a loop that must not change it."""
        length = self.length

        def item(index: Size) -> Any:
            if self.length != length:
                raise Refusal("this list changes while a loop walks it", "use a `while` loop")
            return self.item(index)

        return Indexed(length, item, list)

    def append(self, item: Any, /) -> None:
        if is_mixed(item):
            self._append(item)
        else:
            resolving(self._append, item, depth=0)

    def _append(self, item: Any) -> None:
        parts = self._admitted(item)
        if self._table is not None:
            memory.record("listed", operands.array(item).memory, self)
            sizes = map(tensors.of_size, (self._values.used, *parts[0].shape))
            for word in (*sizes, *ordering.order_bits_of(parts[0])):
                self._table.add(word)
        for line, part in zip(self._lines, parts, strict=True):
            line.add(part)

    def add_copies(self, scalar: Any, count: Size) -> None:
        for line, value in zip(self._lines, self._admitted(scalar), strict=True):
            line.add(tensors.fill(value, operands.reserve((count,), value.dtype)))

    def sliced(self, part: slice) -> GrowingList:
        found = GrowingList(self._site, ())
        if self._table is not None:
            start, length, step = slicing.span(part, self.length)
            loop(length, lambda index, _: found.append(self.item(start + step * index)))
            return found
        for line, values in zip(found._lines, self._read_slice(part), strict=True):
            line.add(values)
        return found

    def _read_slice(self, part: slice) -> list[Tensor]:
        window = slicing.window_of((self.length,), [part])
        wholes = [line.window(0, (self.length,)) for line in self._lines]
        return [memory.read(memory.view(whole, window)) for whole in wholes]

    def reverse(self) -> None:
        self._require_numbers("reverses")
        for line, values in zip(self._lines, self._read_slice(slice(None, None, -1)), strict=True):
            memory.write(line.window(0, values.shape), values)

    def _require_numbers(self, action: str) -> None:
        if self._table is not None:
            raise Refusal(f"this {action} a list of arrays that grows at run time", _PREALLOCATE)

    def _shift(self, source: Size, target: Size, count: Size) -> None:
        count = dims.maximum(count, 0)
        for line in self._lines:
            memory.write(line.window(target, (count,)), memory.read(line.window(source, (count,))))

    def insert(self, index: Any, item: Any, /) -> None:
        length, place = self.length, slicing.span(slice(index, None), self.length)[0]
        place = dims.minimum(place, length)
        self.append(item)
        self._require_numbers("inserts into")
        self._shift(place, place + 1, length - place)
        resolving(lambda settled: self.put(integer(place), settled), item, depth=0)

    def clear(self) -> None:
        for buffer in filter(None, (*self._lines, self._table)):
            buffer.set(used=0)

    def _admitted(self, item: Any) -> list[Tensor]:
        kind = python_type(item)
        if isinstance(item, tuple) and item and self._element is None:
            current().growing[self._site] = Record(kind, len(item))
            raise Restart
        if kind is list and self._element is None:
            self.admit(Element(list, F64, 1))
        if not is_scalar(item) and kind is not np.ndarray:
            self.needed_as(f"the length of a list that holds a {kind.__name__}")
        self.admit(list_items.element_of(item))
        return list_items.encoded(self._element, item)

    def admit(self, element: Element) -> None:
        """Starts the trace again if this list has to hold more than it was made for."""
        if self._element is not None:
            element = list_items.common(self._element, element)
        if element != self._element:
            current().growing[self._site] = element
            raise Restart

    def _entry(self, index: Size) -> tuple[Size, Shape, ordering.OrderBits]:
        assert self._table is not None
        width, count = self._width, 1 + self._element.rank
        words = [memory.read(self._table.window(index * width + k, ())) for k in range(width)]
        start, *shape = (current().symbol(word.ir, 0, dims.MAX_SIZE) for word in words[:count])
        return start, tuple(shape), words[count:]

    def item(self, index: Size) -> Any:
        if self._table is None:
            values = [memory.read(line.window(index, ())).ir for line in self._lines]
            return list_items.decoded(self._item_type, values)
        start, shape, order_bits = self._entry(index)
        taken = memory.to_buffer(
            ordering.ordered(memory.read(self._values.window(start, shape)), order_bits)
        )
        memory.record("taken", taken.memory, self)
        return taken

    def put(self, index: Any, item: Any) -> None:
        if self._table is not None:
            raise Refusal("this replaces an array in a list that grows at run time", _PREALLOCATE)
        place = slicing.position(numbers.size_of(index), self.length, 0)
        for line, value in zip(self._lines, self._admitted(item), strict=True):
            memory.write(line.window(place, ()), value)

    def pop(self, place: Any = -1, /) -> Any:
        current().require(dims.lt(0, self.length), IndexError, "pop from empty list")
        index = self.length - 1
        taken = slicing.position(numbers.size_of(place), self.length, 0)
        item = self.item(taken)
        if taken != index:
            self._require_numbers("pops from inside")
            self._shift(taken + 1, taken, index - taken)
        if self._table is None:
            for line in self._lines:
                line.set(used=integer(index))
        else:
            self._values.set(used=integer(self._entry(index)[0]))
            self._table.set(used=integer(index * self._width))
        return item

    def as_tensor(self) -> Tensor:
        """The items along a new first axis. With no items, the others have the size 0."""
        if self._dtype is not None:
            return self.as_dtype(self._dtype)
        cases = list_items.promotions(self._dtypes_present())
        widest = np.result_type(*cases)
        if len(cases) > 1:
            is_right = dims.any_of(cases[widest], dims.eq(self.length, 0))
            message = f"no item of this list is a {widest}, though some could be: use np.array"
            current().require(is_right, UnsupportedError, message)
        return self.as_dtype(widest)

    def as_dtype(self, dtype: DType) -> Tensor:
        shape = (self.length, *(self._shared_shape(0) if self._table is not None else ()))
        lines = [memory.read(line.window(0, shape)) for line in self._lines]
        return list_items.as_dtype(self._item_type, lines, dtype)

    def _dtypes_present(self) -> list[tuple[DType, Condition]]:
        if len(self._item_type.dtypes) == 1:
            return [(self._item_type.dtype, True)]
        tags = self._lines[-1]
        return list_items.dtypes_among(self._item_type, memory.read(tags.window(0, (tags.used,))))

    def concatenated(self) -> Tensor:
        """The items one after another, along their first axis."""
        current().require(dims.lt(0, self.length), ValueError, "need an array to concatenate")
        if self._table is None or not self._element.rank:
            raise ValueError("zero-dimensional arrays cannot be concatenated")
        total = tensors.reduce("add", self._column(1))
        shape = (current().symbol(total.ir, 0, dims.MAX_SIZE), *self._shared_shape(1))
        return memory.read(self._values.window(0, shape))

    def order_bits(self) -> ordering.OrderBits:
        """What its arrays say about the order in memory of their join."""
        if self._element is None or self._element.kind is not np.ndarray:
            return []
        places = range(1 + self._element.rank, self._width)
        return [tensors.reduce("bitwise_or", self._column(place)) for place in places]

    def _column(self, place: int) -> Tensor:
        assert self._table is not None
        window = Window((self.length,), [place], [(0, 0, self._width)])
        return memory.read(memory.view(self._table.line, window))

    def _shared_shape(self, first_axis: int) -> Shape:
        emitter, shape = current(), []
        memory.record("read", self._values.line.memory, self)
        for axis in range(first_axis, self._element.rank):
            sizes = self._column(1 + axis)
            most = emitter.symbol(tensors.reduce("maximum", sizes).ir, high=dims.MAX_SIZE)
            least = emitter.symbol(tensors.reduce("minimum", sizes).ir, 0)
            message = ("the arrays have sizes from ", least, " to ", most, f" on axis {axis}")
            emitter.require(dims.le(most, least), ValueError, *message)
            shape.append(dims.maximum(most, 0))
        return tuple(shape)

    def settled(self) -> Any:
        """What a NumPy function takes it for. An empty list is float64, and has one axis."""
        is_flat = type(self) is GrowingList and self._table is None
        if is_flat and self._item_type.dtypes == [F64]:
            return self
        cases = list_items.promotions(self._dtypes_present())
        twins = [self._taken_as(dtype) for dtype in cases] if len(cases) > 1 else [self]
        pairs = list(zip(cases.values(), twins, strict=True))
        filled = partial(for_each_case, pairs, lambda twin: twin)
        return branch(dims.lt(0, self.length), filled, lambda: ())

    def _taken_as(self, dtype: DType) -> GrowingList:
        twin = copy.copy(self)
        twin._dtype = dtype
        return twin


def is_scalar(value: Any) -> bool:
    is_numpy = issubclass(python_type(value), (np.number, np.bool_))
    return is_numpy or numbers.is_number(value) or is_mixed(value)
