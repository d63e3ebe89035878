"""A list of numbers, or of arrays of one dtype and rank, in buffers that double when full."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, ClassVar, NoReturn

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Condition, Size
from anyshape.dialect.types import F64, I64, DType
from anyshape.frontend import memory, numbers, operands, ordering, slicing, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.findings import Copying
from anyshape.frontend.flow.joins import branch, for_each_case, resolving
from anyshape.frontend.flow.loops import loop
from anyshape.frontend.lists import list_items
from anyshape.frontend.lists.buffers import Buffer
from anyshape.frontend.lists.declaring import Constants, declare, is_constant, is_scalar
from anyshape.frontend.lists.list_items import Element
from anyshape.frontend.messages import Message
from anyshape.frontend.mixed_numbers import is_mixed
from anyshape.frontend.signals import Refusal, Restart
from anyshape.frontend.tensors import Shape, Tensor, Window
from anyshape.frontend.values import (
    Array,
    Indexed,
    Made,
    Parts,
    Symbolic,
    integer,
    python_type,
)
from anyshape.runtime import host_functions
from anyshape.runtime.errors import UnsupportedError


class GrowingList(Indexed):
    """Its public methods are Python's. A subclass has its own storage, and the private ones."""

    kind = list
    is_mutable = True
    outgrown: ClassVar[type[GrowingList]]
    _dtype: DType | None = None  # of an array of its numbers, where `settled` has decided that
    _table: Buffer | None = None  # a row for each array: its start, its shape and its order bits

    def __init__(self, site: Hashable, first: Sequence[Any]) -> None:
        Symbolic.__init__(self)
        self.site, self._element, self._holder = site, current().growing[site], self
        self._lines: list[Buffer] = []
        self._children: list[GrowingList] = []
        self._status: dict[str, Any] = current().heap.adopt({})  # stands for it, and for its twins
        self._make_storage()
        self.add_known(first)

    def add_known(self, items: Sequence[Any]) -> None:
        if len(items) > 1 and is_scalar(items[0]) and all(item is items[0] for item in items):
            self.add_copies(items[0], len(items))
        else:
            for item in items:
                self.append(item)

    def _make_storage(self) -> None:
        self._item_type: Element = self._element or Element(float, F64)
        self._lines = [Buffer(dtype, self.site) for dtype in self._item_type.lines]
        if self._element is not None and self._element.kind is np.ndarray:
            self._table = Buffer(I64, self.site)

    @property
    def changeable(self) -> list[Any]:
        """What any change to it touches."""
        return [self._status]

    def parts(self) -> Parts:
        buffers = [*self._lines, *filter(None, [self._table])]

        def build(held: list[Any]) -> GrowingList:
            twin = copy.copy(self)
            Symbolic.__init__(twin)
            twin._status, twin._children = held[0], list(held[1])
            twin._lines = list(map(Buffer.of, held[2:]))
            twin._table = twin._lines.pop() if self._table else None
            return twin

        items = [self._status, tuple(self._children), *(each.state for each in buffers)]
        return Parts((GrowingList, self.site, self._dtype), items, build)

    def note_change(self) -> None:
        emitter, key = current(), (self.site, "changed while walked")
        emitter.state.before_change(self._status)
        emitter.state.whole.need(Copying.WRITTEN, self.site)
        if ("walked", id(self._status)) in emitter.known and key not in emitter.growing:
            emitter.growing[key], emitter.findings.is_stale = None, True

    @property
    def _values(self) -> Buffer:
        return self._lines[0]

    @property
    def length(self) -> Size:
        return (
            self._values.used
            if self._table is None
            else dims.floordiv(self._table.used, self._width)
        )

    @property
    def _width(self) -> int:
        rank: int = self._element.rank
        return 1 + rank + ordering.order_words(rank)

    def steady(self) -> Indexed:
        """The list as it is now, for a loop that does not change its length."""
        length = self.length

        def item(index: Size) -> Any:
            current().known["walked", id(self._status)] = True
            # A loop may carry a list by a wrong guess, and so give it a new length.
            if self.length != length and (self.site, "changed while walked") in current().growing:
                if (self.site, "changes in a loop") in current().growing:
                    raise Refusal("this list changes while a loop walks it", "use a `while` loop")
                current().growing[self.site, "changes in a loop"] = None
                raise Restart
            return self.item(index)

        return Indexed(length, item, list)

    def append(self, item: Any, /) -> None:
        self.note_change()
        self._for_options(self._append, item)

    def _for_options(self, use: Any, item: Any) -> None:
        if is_mixed(item):
            use(item)
        else:
            resolving(lambda option: use(memory.usable(option)), item, depth=0)

    def _append(self, item: Any) -> None:
        if not self._admits(item):
            return self._append(item)
        parts = list_items.encoded(self._element, item)
        if self._table is not None:
            for word in (tensors.of_size(self._values.used), *self._description(item, parts[0])):
                self._table.add(word)
        for line, part in zip(self._lines, parts, strict=True):
            line.add(part)

    def _description(self, array: Any, values: Tensor) -> list[Tensor]:
        memory.record("listed", operands.array(array).memory, self._holder)
        return [*map(tensors.of_size, values.shape), *ordering.order_bits_of(values)]

    @property
    def is_flat(self) -> bool:
        return type(self) is GrowingList and self._table is None

    def add_copies(self, item: Any, count: Size) -> None:
        if not self.is_flat or not is_scalar(item) or not self._admits(item):
            return loop(count, lambda *_: self.append(item))
        for line, value in zip(self._lines, list_items.encoded(self._element, item), strict=True):
            line.add(tensors.fill(value, operands.reserve((count,), value.dtype)))

    def add_blank(self) -> bool:
        """An item that is never read. Says whether it can hold one."""
        for line in self._lines if self.is_flat else ():
            line.resize(line.used + 1)
        return self.is_flat

    def move_to_memory(self, what: str) -> NoReturn:
        """Starts again with a list that can do more, if there is one."""
        current().findings.link(self.site)
        self.needed_as(f"the length of a list that {what}")

    def add_all(self, other: GrowingList) -> None:
        if not self.is_flat or not other.is_flat or self._element != other._element:
            return loop(other.length, lambda index, _: self.append(other.item(index)))
        self.note_change()
        for line, values in zip(self._lines, other._read_slice(slice(None)), strict=True):
            line.add(values)

    def sliced(self, part: slice) -> GrowingList:
        found = GrowingList(self.site, ())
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
        self.note_change()
        turned = self.sliced(slice(None, None, -1))
        for own, other in zip(
            *([*each._lines, each._table] for each in (self, turned)), strict=True
        ):
            if own is not None and other is not None:
                own.set(**other.state)

    def _move(self, source: Size, target: Size, count: Size) -> None:
        """Copies items, as if all were read first."""
        count = dims.maximum(count, 0)
        if self._table is not None:
            moved = self.sliced(slice(integer(source), integer(source + count)))
            return loop(count, lambda index, _: self._put(target + index, moved.item(index)))
        for line in self._lines:
            line.move(source, target, count)

    def _truncate(self, length: Size) -> None:
        if self._table is None:
            for line in self._lines:
                line.set(used=integer(length))
        else:
            self._values.set(used=integer(0 if length == 0 else self._entry(length)[0]))
            self._table.set(used=integer(length * self._width))

    def insert(self, index: Any, item: Any, /) -> None:
        length, place = self.length, slicing.span(slice(index, None), self.length)[0]
        place = dims.minimum(place, length)
        self.append(item)
        self._move(place, place + 1, length - place)
        self.put_at(place, item)

    def assign(self, part: slice, added: GrowingList) -> None:
        self.note_change()
        (start, count, step), length, new = (
            slicing.span(part, self.length),
            self.length,
            added.length,
        )
        message = ("attempt to assign sequence of size ", new, " to extended slice of size ", count)
        current().require(dims.any_of(dims.eq(step, 1), dims.eq(new, count)), ValueError, *message)
        start = dims.minimum(start, length)

        def resize() -> None:
            loop(dims.maximum(new - count, 0), lambda index, _: self.append(added.item(index)))
            self._move(start + count, start + new, length - start - count)
            self._shorten(length + new - count)

        branch(dims.ne(new, count), resize)
        loop(new, lambda index, _: self.put_at(start + step * index, added.item(index)))

    def delete(self, part: slice) -> None:
        self.note_change()
        (start, count, step), length = slicing.span(part, self.length), self.length
        first, stride = dims.minimum(start, start + step * (count - 1)), dims.maximum(step, -step)

        def close_gap(index: Size, _: Any) -> None:
            after = first + stride * index + 1
            kept = dims.choose(dims.lt(index + 1, count), stride - 1, length - after)
            self._move(after, after - index - 1, kept)

        loop(count, close_gap)
        self._shorten(length - count)

    def _shorten(self, length: Size) -> None:
        branch(dims.lt(length, self.length), lambda: self._truncate(dims.maximum(length, 0)))

    def clear(self) -> None:
        self.note_change()
        self._truncate(0)

    def pop(self, place: Any = -1, /) -> Any:
        self.note_change()
        current().require(dims.lt(0, self.length), IndexError, "pop from empty list")
        last, taken = self.length - 1, slicing.position(numbers.size_of(place), self.length, 0)
        item = self.item(taken)
        if taken != last:
            self._move(taken + 1, taken, last - taken)
        self._truncate(last)
        return item

    def _admits(self, item: Any) -> bool:
        """If not, it becomes a list that is outgrown."""
        emitter, is_plain = current(), is_scalar(item) or python_type(item) is np.ndarray
        if is_constant(item) and self._element is not None:
            self.add_constant(item)
        declare(self.site, item)
        if self._element == emitter.growing[self.site] and self.site not in emitter.findings.linked:
            return is_plain or self.move_to_memory(f"holds a {python_type(item).__name__}")
        self.__class__, emitter.findings.is_stale = self.outgrown, True
        return False

    def add_constant(self, item: Any) -> None:
        """Starts again, with a list that can hold it."""
        if current().findings.may_guess:
            growing = current().growing
            growing[self.site] = Constants((*getattr(growing[self.site], "values", ()), item))
            raise Restart

    def _entry(self, index: Size) -> tuple[Size, Shape, ordering.OrderBits]:
        assert self._table is not None
        width, count = self._width, 1 + self._element.rank
        words = [memory.read(self._table.window(index * width + k, ())) for k in range(width)]
        start, *shape = (current().symbol(word.ir, 0, dims.MAX_SIZE) for word in words[:count])
        return start, tuple(shape), words[count:]

    def item(self, index: Size) -> Any:
        if self._element is None:  # nothing is ever put in it, unless the trace starts again
            current().raise_uncaught(IndexError, Message.of("list index out of range"))
        return self._get(index)

    def _get(self, index: Size) -> Any:
        if self._table is None:
            values = [memory.read(line.window(index, ())).ir for line in self._lines]
            return list_items.decoded(self._item_type, values)
        start, shape, order_bits = self._entry(index)
        taken = memory.to_buffer(
            ordering.ordered(memory.read(self._values.window(start, shape)), order_bits)
        )
        memory.record("taken", taken.memory, self._holder)
        return taken

    def put(self, index: Any, item: Any) -> None:
        self.put_at(slicing.position(numbers.size_of(index), self.length, 0), item)

    def put_at(self, place: Size, item: Any) -> None:
        """At a place that it is known to have."""
        self.note_change()
        self._for_options(partial(self._put, place), item)

    def _put(self, place: Size, item: Any) -> None:
        if not self._admits(item):
            return self._put(place, item)
        parts = list_items.encoded(self._element, item)
        if self._table is None:
            for line, value in zip(self._lines, parts, strict=True):
                memory.write(line.window(place, ()), value)
            return
        (start, shape, _), [values] = self._entry(place), parts
        old, new = dims.product(shape), dims.product(values.shape)
        branch(dims.ne(old, new), partial(self._shift_after, place, start + old, new - old))
        memory.write(self._values.window(start, values.shape), values)
        for k, word in enumerate(self._description(item, values), 1):
            memory.write(self._table.window(place * self._width + k, ()), word)

    def _shift_after(self, place: Size, end: Size, gap: Size) -> None:
        """Keeps the arrays end to end, where the one at a place changes its size."""
        assert self._table is not None
        used = self._values.used
        self._values.resize(used + gap)
        self._values.move(end, end + gap, dims.maximum(used - end, 0))
        later = Window(
            (dims.maximum(self.length - place - 1, 0),),
            [(place + 1) * self._width],
            [(0, 0, self._width)],
        )
        starts = memory.view(self._table.line, later)
        memory.write(starts, tensors.apply("add", memory.read(starts), tensors.of_size(gap)))

    def exported(self) -> Any:
        lines = [line.window(0, (line.used,)) for line in self._lines]
        if self._table is None:
            kinds = tuple(option.kind for option in self._item_type.options)
            return Made(host_functions.numbers, kinds, *lines).of_class(list)
        memory.record("exported", self._values.line.memory, self._holder)
        table = self._table.window(0, (self.length, self._width))
        return Made(host_functions.arrays, *lines, table, self._element.rank).of_class(list)

    @property
    def holds_integers(self) -> bool:
        return self.is_flat and self._item_type.dtypes == [I64]

    def numbers(self) -> Array:
        """A view of its items, which are numbers of one type."""
        return self._values.window(0, (self.length,))

    def as_tensor(self) -> Tensor:
        """The items along a new first axis. With no items, the others have the size 0."""
        found = self.as_dtype(dtype := self._one_dtype())
        if self._may_hold_empty_lists and dtype != F64:
            is_right = dims.any_of(dims.lt(0, dims.product(found.shape)), dims.eq(self.length, 0))
            message = "an array of empty lists needs a dtype: give np.array one"
            current().require(is_right, UnsupportedError, message)
        return found

    @property
    def _may_hold_empty_lists(self) -> bool:
        return False

    def _one_dtype(self) -> DType:
        if self._dtype is not None:
            return self._dtype
        cases = list_items.promotions(self._dtypes_present())
        widest = np.result_type(*cases)
        if len(cases) > 1:
            is_right = dims.any_of(cases[widest], dims.eq(self.length, 0))
            message = f"no item of this list is a {widest}, though some could be: use np.array"
            current().require(is_right, UnsupportedError, message)
        return widest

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
        memory.record("read", self._values.line.memory, self._holder)
        axes = range(first_axis, self._element.rank)
        return tuple(self.one_size(self._column(1 + axis), axis) for axis in axes)

    @staticmethod
    def one_size(sizes: Tensor, axis: int) -> Size:
        emitter = current()
        most = emitter.symbol(tensors.reduce("maximum", sizes).ir, high=dims.MAX_SIZE)
        least = emitter.symbol(tensors.reduce("minimum", sizes).ir, 0)
        message = ("the arrays have sizes from ", least, " to ", most, f" on axis {axis}")
        emitter.require(dims.le(most, least), ValueError, *message)
        return dims.maximum(most, 0)

    def settled(self) -> Any:
        """What a NumPy function takes it for. An empty list is float64, and has one axis."""
        if self.is_flat and self._item_type.dtypes == [F64]:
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
