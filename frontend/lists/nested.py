"""Growing lists of tuples, of constants and of lists, and the choice among all kinds."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NoReturn

from anyshape.dialect import dims
from anyshape.dialect.dims import Condition, Size
from anyshape.dialect.types import I64, SIZE, DType
from anyshape.frontend import memory, numbers, operands, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch, for_each_case
from anyshape.frontend.flow.loops import loop
from anyshape.frontend.linked import slots
from anyshape.frontend.lists.buffers import Buffer
from anyshape.frontend.lists.declaring import ROWS, Constants, Record, is_constant, start_growing
from anyshape.frontend.lists.growing import GrowingList
from anyshape.frontend.lists.linked_lists import linked_list
from anyshape.frontend.lists.list_items import Element
from anyshape.frontend.lists.tuples import LongTuple
from anyshape.frontend.signals import Restart
from anyshape.frontend.tensors import Tensor, Window
from anyshape.frontend.values import Array, Indexed, Linked, Made, Parts, Symbolic, integer
from anyshape.runtime import host_functions
from anyshape.runtime.errors import UnsupportedError

_START, _LENGTH, _ROOM = range(3)
_MOST_CONSTANTS = 6  # each is an option of every item that is read


class _Columns(GrowingList):
    """Each item is spread over several lists of one length."""

    @property
    def length(self) -> Size:
        return self._children[0].length

    def add_blank(self) -> bool:
        return all(field.add_blank() for field in self._children)

    def _move(self, source: Size, target: Size, count: Size) -> None:
        for field in self._children:
            field._move(source, target, count)

    def _truncate(self, length: Size) -> None:
        for field in self._children:
            field._truncate(length)

    def reverse(self) -> None:
        self.note_change()
        for field in self._children:
            field.reverse()

    def sliced(self, part: slice) -> GrowingList:
        found = growing_list(self.site, ())
        found._children = [field.sliced(part) for field in self._children]
        return found


class RecordList(_Columns):
    """A list of tuples of one length, as a list for each of their fields."""

    def _make_storage(self) -> None:
        self._children = [growing_list((self.site, k), ()) for k in range(self._element.width)]

    @property
    def fields(self) -> list[GrowingList]:
        return self._children

    def _paired(self, item: Any) -> Iterator[tuple[GrowingList, Any]]:
        if is_constant(item):
            self.add_constant(item)
        if type(item) is not self._element.kind or len(item) != self._element.width:
            self.move_to_memory("holds items of different forms")
        return zip(self._children, item, strict=True)

    def _built(self, parts: list[Any]) -> Any:
        return getattr(self._element.kind, "_make", tuple)(parts)

    def _append(self, item: Any) -> None:
        for field, part in self._paired(item):
            field.append(part)

    def _get(self, index: Size) -> Any:
        return self._built([field.item(index) for field in self._children])

    def _put(self, place: Size, item: Any) -> None:
        for field, part in self._paired(item):
            field.put_at(place, part)

    def columns(self) -> tuple[Any, ...]:
        """`zip(*self)`, if it is not empty."""
        return tuple(map(LongTuple, self.sliced(slice(None))._children))

    def add_all(self, other: GrowingList) -> None:
        if not isinstance(other, RecordList) or other._element != self._element:
            return super().add_all(other)
        self.note_change()
        for field, added in zip(self._children, other._children, strict=True):
            field.add_all(added)

    def as_dtype(self, dtype: DType) -> Tensor:
        columns = [field.as_dtype(dtype) for field in self._children]
        return memory.read(operands.stacked(columns, "np.array", 1))

    def _dtypes_present(self) -> list[tuple[DType, Condition]]:
        return [pair for field in self._children for pair in field._dtypes_present()]

    def concatenated(self) -> Tensor:
        self.move_to_memory("holds tuples and is concatenated")

    def exported(self) -> Made:
        return Made(host_functions.records, self._element.kind, *self._children).of_class(list)


class TaggedList(_Columns):
    """A list with text, None or members of enums in it. Each item has the number of its constant,
    or a number beyond those if it is the one at its place in a second list."""

    def _make_storage(self) -> None:
        current().growing[self.site, "tags"] = Element(int, I64)
        self._children = [growing_list((self.site, part), ()) for part in ("tags", "others")]
        self._has_others = current().growing[self.site, "others"] is not None

    def _tag_of(self, item: Any) -> int:
        values = self._element.values
        found = (k for k, each in enumerate(values) if type(each) is type(item) and each == item)
        if (tag := next(found, None) if is_constant(item) else len(values)) is not None:
            return tag
        if len(values) < _MOST_CONSTANTS:
            self.add_constant(item)
        self.move_to_memory("holds so many different constants")

    def _append(self, item: Any) -> None:
        tags, others = self._children
        tags.append(self._tag_of(item))
        if not is_constant(item):
            others.append(item)
        elif not others.add_blank():
            self.move_to_memory("holds both constants and arrays or lists")

    def _put(self, place: Size, item: Any) -> None:
        self._children[0].put_at(place, self._tag_of(item))
        if not is_constant(item):
            self._children[1].put_at(place, item)

    def _get(self, index: Size) -> Any:
        tags, others = self._children
        tag = numbers.size_of(tags.item(index))
        cases = [(dims.eq(tag, k), each) for k, each in enumerate(self._element.values)]
        cases += [(True, others)] * self._has_others
        return for_each_case(cases, lambda each: others.item(index) if each is others else each)

    def _dtypes_present(self) -> NoReturn:
        self.move_to_memory("may hold text or None and becomes an array")

    def as_dtype(self, dtype: DType) -> NoReturn:
        self._dtypes_present()

    def exported(self) -> Made:
        return Made(host_functions.tagged, self._element.values, *self._children).of_class(list)


class Table(GrowingList):
    """A list of lists. The items of all its rows lie in one list, where a row that outgrows its
    room moves to the end. The table itself holds the numbers of its rows."""

    def _make_storage(self) -> None:
        current().growing[self.site, "numbers"] = Element(int, I64)
        self._children = [growing_list((self.site, part), ()) for part in ("numbers", "items")]
        self._lines = [
            Buffer(I64, self.site)
        ]  # for each row's number: its start, its length and its room

    @property
    def items(self) -> GrowingList:
        return self._children[1]

    @property
    def length(self) -> Size:
        return self._children[0].length

    def word(self, number: Size, field: int) -> Size:
        found = memory.read(self._lines[0].window(3 * number + field, ()))
        return current().symbol(found.ir, 0, dims.MAX_SIZE)

    def set_word(self, number: Size, field: int, value: Size) -> None:
        memory.write(self._lines[0].window(3 * number + field, ()), tensors.of_size(value))

    def _number_of(self, row: Any) -> Any:
        """A list from elsewhere moves in."""
        emitter = current()
        if isinstance(row, Row) and row.table is self:
            return integer(row.number)
        if type(row) is list and (site := emitter.heap.sites.get(id(row))) is not None:
            emitter.heap.note_held(row)
            start_growing(site)
        is_own = isinstance(row, GrowingList) and not isinstance(row, Row | Linked)
        if not is_own or not emitter.heap.is_recent(row.born):
            self.move_to_memory("holds lists that have other names")
        start, number = self.items.length, dims.floordiv(self._lines[0].used, 3)
        self.items.add_all(row)
        for word in (start, row.length, row.length):
            self._lines[0].add(tensors.of_size(word))
        vars(row).clear()
        row.__class__ = Row
        Row.__init__(row, self, number)
        return integer(number)

    def _append(self, item: Any) -> None:
        self._children[0].append(self._number_of(item))

    def _put(self, place: Size, item: Any) -> None:
        self._children[0].put_at(place, self._number_of(item))

    def _get(self, index: Size) -> Any:
        number = numbers.size_of(self._children[0].item(index))
        current().facts.assume(dims.all_of(dims.le(0, number), dims.le(number, dims.MAX_SIZE)))
        return Row(self, number)

    def _move(self, source: Size, target: Size, count: Size) -> None:
        self._children[0]._move(source, target, count)

    def _truncate(self, length: Size) -> None:
        self._children[0]._truncate(length)

    def reverse(self) -> None:
        self.note_change()
        self._children[0].reverse()

    def sliced(self, part: slice) -> NoReturn:
        self.move_to_memory("holds lists and is sliced")

    def _column(self, field: int) -> Tensor:
        rows = tensors.apply("multiply", self._children[0].as_dtype(I64), tensors.of_size(3))
        words = memory.read(self._lines[0].window(0, (self._lines[0].used,)))
        return tensors.gather(words, [tensors.apply("add", rows, tensors.of_size(field))])

    def as_dtype(self, dtype: DType) -> Tensor:
        items, width = self.items.as_dtype(dtype), self.one_size(self._column(_LENGTH), 0)
        shape = (self.length, width, *items.shape[1:])
        starts = self._column(_START).seen_through(Window(shape, [0], [(0, 0, 1)]))
        places = [tensors.iota(shape, axis) for axis in range(1, len(shape))]
        return tensors.gather(items, [tensors.apply("add", starts, places[0]), *places[1:]])

    def _dtypes_present(self) -> list[tuple[DType, Condition]]:
        return self.items._dtypes_present()

    def concatenated(self) -> Tensor:
        self.move_to_memory("holds lists and is concatenated")

    @property
    def _may_hold_empty_lists(self) -> bool:
        return True

    def exported(self) -> Made:
        words = self._lines[0].window(0, (self._lines[0].used,))
        return Made(host_functions.rows, self.items, words, self._children[0]).of_class(list)


class Row(GrowingList):
    """A list that lies in a table."""

    is_mutable = False  # its state is all the table's

    def __init__(self, table: Table, number: Size) -> None:
        Symbolic.__init__(self)
        self.table, self.number, self.site = table, number, (table.site, "items")

    def parts(self) -> Parts:
        def build(held: list[Any]) -> Row:
            if not isinstance(held[0], Table):
                self.table.move_to_memory("holds rows that a branch picks from several such lists")
            return Row(held[0], numbers.size_of(held[1]))

        return Parts((Row, self.site), [self.table, integer(self.number)], build)

    @property
    def length(self) -> Size:
        return self.table.word(self.number, _LENGTH)

    def address(self) -> Size:
        """Tells it from all other rows, as that of an object in memory does."""
        return slots.address_of(self.table._lines[0].line) + 1 + self.number

    def _start(self) -> Size:
        return self.table.word(self.number, _START)

    def note_change(self) -> None:
        self.table.note_change()

    def steady(self) -> Indexed:
        length = self.length

        def item(index: Size) -> Any:
            message = "a row of a list of lists has changed its length while a loop walked it"
            current().require(dims.eq(self.length, length), UnsupportedError, message)
            return self.item(index)

        return Indexed(length, item, list)

    def item(self, index: Size) -> Any:
        return self.table.items.item(self._start() + index)

    def _put(self, place: Size, item: Any) -> None:
        self.table.items.put_at(self._start() + place, item)

    def _append(self, item: Any) -> None:
        table, length, items = self.table, self.length, self.table.items

        def grow() -> None:
            old, new, room = self._start(), items.length, 2 * length + 2
            items.add_copies(item, room)
            items._move(old, new, length)
            table.set_word(self.number, _START, new)
            table.set_word(self.number, _ROOM, room)

        branch(dims.le(table.word(self.number, _ROOM), length), grow)
        self._put(length, item)
        table.set_word(self.number, _LENGTH, length + 1)

    def _move(self, source: Size, target: Size, count: Size) -> None:
        self.table.items._move(self._start() + source, self._start() + target, count)

    def _truncate(self, length: Size) -> None:
        self.table.set_word(self.number, _LENGTH, length)

    def reverse(self) -> None:
        self.note_change()
        turned = self.sliced(slice(None, None, -1))
        loop(self.length, lambda index, _: self._put(index, turned.item(index)))

    def sliced(self, part: slice) -> GrowingList:
        start = self._start()
        whole = self.table.items.sliced(slice(integer(start), integer(start + self.length)))
        return whole if part == slice(None) else whole.sliced(part)

    def settled(self) -> Any:
        return self.sliced(slice(None)).settled()

    def as_tensor(self) -> Tensor:
        return self.sliced(slice(None)).as_tensor()

    def as_dtype(self, dtype: DType) -> Tensor:
        return self.sliced(slice(None)).as_dtype(dtype)

    def exported(self) -> Any:
        return self.sliced(slice(None))


class Outgrown(GrowingList):
    """A list that has been given more than it was made for. The trace will start again, but first
    goes on to find what else it needs. A new list stands in at each use, since no code will run."""

    @property
    def length(self) -> Size:
        return current().symbol(current().op("ash.undefined", [], [SIZE]).result, 0, dims.MAX_SIZE)

    def parts(self) -> Parts:
        return Parts((Outgrown, self.site), [], lambda _: self)

    def item(self, index: Size) -> Any:
        return growing_list(self.site, ()).item(index)

    def _append(self, item: Any) -> None:
        growing_list(self.site, ()).append(item)

    def _put(self, place: Size, item: Any) -> None:
        self._append(item)

    def sliced(self, part: slice) -> GrowingList:
        return copy.copy(self)

    def numbers(self) -> Array:
        return memory.to_buffer(operands.undefined((self.length,), I64))

    def _stay(self, *_: Any, **__: Any) -> None:
        pass

    def _start_again(self, *_: Any, **__: Any) -> NoReturn:
        raise Restart

    _move = _truncate = reverse = _stay
    _dtypes_present = as_dtype = concatenated = exported = _start_again


GrowingList.outgrown = Outgrown


def growing_list(site: Hashable, items: Sequence[Any]) -> GrowingList:
    element = current().growing.setdefault(site, None)
    if site in current().findings.linked:
        return linked_list(site, items)
    if isinstance(element, Record):
        return RecordList(site, items)
    if isinstance(element, Constants):
        return TaggedList(site, items)
    return (Table if element == ROWS else GrowingList)(site, items)
