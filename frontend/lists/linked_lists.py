"""Lists in memory. They hold anything, and their items are the very arrays and objects."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.access import Value
from anyshape.dialect.dims import Condition, Size
from anyshape.dialect.types import BOOL, F64, I64, DType
from anyshape.frontend import memory, operands, ordering, slicing, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch, resolving
from anyshape.frontend.flow.loops import loop
from anyshape.frontend.linked import slots
from anyshape.frontend.linked.forms import ArrayForm, Key, NumberForm, Placed, admit, layout_of
from anyshape.frontend.linked.records import ITEMS, InMemory, forms_in, new_words, reached_from
from anyshape.frontend.lists.declaring import is_scalar
from anyshape.frontend.lists.growing import GrowingList
from anyshape.frontend.signals import Restart
from anyshape.frontend.tensors import Tensor, Window
from anyshape.frontend.values import Array, Indexed, known_size, python_type
from anyshape.runtime.errors import UnsupportedError
from anyshape.runtime.links import LIST_ITEMS, LIST_LENGTH, LIST_WIDTH

_MOST_FIXED = 8  # items of a list that may have a type for each place
_ROOM = LIST_ITEMS + 2  # the size in the view of the items
_NO_ARRAY = "this makes an array of a list that, unlike at other times, holds a "
_WALKED = "a list has changed its length while `zip`, `enumerate` or `reversed` walked it"


class _InMemoryList(InMemory, GrowingList):
    is_mutable = False

    def __init__(self, key: Key, ref: Value) -> None:
        InMemory.__init__(self, key, ref)
        self.site = key.site

    def _for_options(self, use: Any, item: Any) -> None:
        use(item)

    def each(self, visit: Callable[[Any], Any]) -> None:
        raise NotImplementedError

    def _copies(self, dtype: DType) -> GrowingList:
        """Its items as arrays or scalars, end to end. They have the highest rank that any may."""
        emitter, site = current(), ("copies", self.key, dtype)
        if site in emitter.findings.linked:
            self.needed_as("to make an array of it, the length of this list")
        emitter.growing.setdefault(site, None)
        found = GrowingList(site, ())

        def add(item: Any) -> None:
            if not is_scalar(item) and not issubclass(python_type(item), (np.ndarray, list, tuple)):
                emitter.fail(UnsupportedError, _NO_ARRAY, python_type(item).__name__)
            is_ready = isinstance(item, Array) and item.dtype == dtype and item.ndim
            item = item if is_ready else memory.result(operands.tensor(item, dtype))
            rank = getattr(emitter.growing[site], "rank", item.ndim)
            if item.ndim < rank:
                emitter.fail(UnsupportedError, _NO_ARRAY, f"{item.ndim}-d item")
            if item.ndim > rank:
                emitter.growing[site] = None
            found.append(item)

        self.each(lambda item: resolving(add, item))
        return found

    def _dtypes_present(self) -> list[tuple[DType, Condition]]:
        forms = (form for key in reached_from(self.key) for form in forms_in(layout_of(key)))
        numeric = (form.dtype for form in forms if isinstance(form, NumberForm | ArrayForm))
        dtypes = list(dict.fromkeys(numeric)) or [F64]
        if len(dtypes) == 1:
            return [(dtypes[0], True)]
        seen = memory.to_buffer(tensors.fill(tensors.constant(False, BOOL), (len(dtypes),)))
        flags = [memory.view(seen, Window((), [k], [])) for k in range(len(dtypes))]

        def mark(item: Any) -> None:
            if isinstance(item, _InMemoryList):
                item.each(lambda part: resolving(mark, part, 0))
            elif isinstance(item, tuple):
                for part in item:
                    resolving(mark, part, 0)
            elif is_scalar(item) or isinstance(item, Array):
                flag = flags[dtypes.index(operands.dtype_of(item))]
                memory.write(flag, tensors.constant(True, BOOL))

        mark(self)
        pairs = zip(dtypes, flags, strict=True)
        return [(dtype, current().condition(memory.read(flag).ir)) for dtype, flag in pairs]

    def as_dtype(self, dtype: DType) -> Tensor:
        return self._copies(dtype).as_dtype(dtype)

    def concatenated(self) -> Tensor:
        return self._copies(self._one_dtype()).concatenated()

    def order_bits(self) -> ordering.OrderBits:
        forms = forms_in(layout_of(self.key))
        has_order = any(isinstance(form, ArrayForm) and len(form.shape) > 1 for form in forms)
        return self._copies(self._one_dtype()).order_bits() if has_order else []

    @property
    def _may_hold_empty_lists(self) -> bool:
        return len(reached_from(self.key)) > 1


class LinkedList(_InMemoryList):
    """Its items are words in an array that doubles when it is full. Those that it has dropped keep
    their links until their places are used again."""

    @property
    def _words(self) -> Array:
        return slots.as_words(self._ref, LIST_WIDTH)

    def _size(self, place: int) -> Size:
        return current().symbol(slots.get_word(self._words, place), 0, dims.MAX_SIZE)

    @property
    def length(self) -> Size:
        return self._size(LIST_LENGTH)

    def _items(self) -> Array:
        return slots.as_words(slots.follow(self._words, LIST_ITEMS), self._size(_ROOM))

    def _block(self, items: Array, first: Size, count: Size) -> Array:
        width = layout_of(self.key).width
        terms = [(0, 0, width), (0, 1, 1)]
        return memory.view(items, Window((count, width), [first * width], terms))

    @property
    def holds_integers(self) -> bool:
        forms = self.key.fields.get(ITEMS[0], ())
        return len(forms) == 1 and isinstance(forms[0], NumberForm) and forms[0].dtype == I64

    def numbers(self) -> Array:
        return memory.view(self._items(), Window((self.length,), [0], [(0, 0, 1)]))

    def item(self, index: Size) -> Any:
        layout = layout_of(self.key)
        slot = layout.slots.get(ITEMS[0], Placed(0, ()))
        return slots.load(slot, self._items(), index * layout.width)

    def each(self, visit: Callable[[Any], Any]) -> None:
        loop(self.length, lambda index, _: visit(self.item(index)))

    def steady(self) -> Indexed:
        emitter, loops = current(), current().loops

        def item(index: Size) -> Any:
            emitter.require(dims.lt(index, self.length), UnsupportedError, _WALKED)
            if emitter.loops != loops:
                emitter.known["walked", self.key] = (*self._walked(), self)
            return self.item(index)

        return Indexed(self.length, item, list)

    def _walked(self) -> tuple[LinkedList, ...]:
        """The lists, which may be this one, that the open loops walk."""
        found: tuple[LinkedList, ...] = current().known.get(("walked", self.key), ())
        return found

    def _resize(self, length: Size) -> None:
        if self._walked() and (self.site, "changes in a loop") not in current().growing:
            current().growing[self.site, "changes in a loop"] = None
            current().findings.is_stale = True
        slots.set_word(self._words, LIST_LENGTH, current().compute(length))

    _truncate = _resize

    def _append(self, item: Any) -> None:
        for other in self._walked():
            current().require(dims.ne(self.address(), other.address()), UnsupportedError, _WALKED)
        admit(self.key, ITEMS[0], slots.forms_of(item))
        length, layout = self.length, layout_of(self.key)

        def grow() -> None:
            old, new = self._items(), slots.allocate(2 * length + 4, layout.width, layout.links)
            used = Window((length * layout.width,), [0], [(0, 0, 1)])
            memory.write(memory.view(new, used), memory.read(memory.view(old, used)))
            slots.link(self._words, LIST_ITEMS, new)
            blank = tensors.fill(tensors.constant(0, I64), used.shape)
            memory.write(memory.view(old, used), blank)  # the links have moved

        branch(dims.le(self._size(_ROOM), length * layout.width), grow)
        self._put(length, item)
        self._resize(length + 1)

    def _put(self, place: Size, item: Any) -> None:
        admit(self.key, ITEMS[0], slots.forms_of(item))
        layout = layout_of(self.key)
        slots.store(layout.slots[ITEMS[0]], self._items(), place * layout.width, item)

    def _move(self, source: Size, target: Size, count: Size) -> None:
        """The items that are overwritten take the places that are left, so no link is doubled."""
        items, count = self._items(), dims.maximum(count, 0)
        gap = dims.minimum(dims.maximum(source - target, target - source), count)
        skip = dims.choose(dims.lt(target, source), count - gap, 0)
        lost = memory.read(self._block(items, target + count - gap - skip, gap))
        moved = memory.read(self._block(items, source, count))
        memory.write(self._block(items, target, count), moved)
        memory.write(self._block(items, source + skip, gap), lost)

    def reverse(self) -> None:
        self.note_change()
        whole = self._block(self._items(), 0, self.length)
        turned = slicing.window_of(whole.sizes, [slice(None, None, -1), slice(None)])
        memory.write(whole, memory.read(memory.view(whole, turned)))

    def sliced(self, part: slice) -> GrowingList:
        (start, length, step), found = slicing.span(part, self.length), _empty(self.key)
        loop(length, lambda index, _: found.append(self.item(start + step * index)))
        return found


class FixedList(_InMemoryList):
    """One that the program uses as it would a tuple that can change, such as `[price, name]`."""

    @property
    def length(self) -> int:
        return len(self.key.names)

    def _vary(self, *_: Any, **__: Any) -> NoReturn:
        current().growing[self.site, "varies"] = None
        current().findings.layouts.clear()
        raise Restart

    _append = _move = _truncate = reverse = _vary

    def _place(self, index: Size) -> int:
        low, high = current().facts.bounds(current().facts.simplify(index))
        return low if low == high else self._vary()

    def item(self, index: Size) -> Any:
        slot = layout_of(self.key).slots.get(self._place(index), Placed(0, ()))
        return slots.load(slot, self._words, 0)

    def _put(self, place: Size, item: Any) -> None:
        self._store(self._place(place), item)

    def each(self, visit: Callable[[Any], Any]) -> None:
        for place in range(self.length):
            visit(self.item(place))

    def steady(self) -> Indexed:
        return Indexed(self.length, lambda k: self.item(known_size(k, "this index")), list)

    def sliced(self, part: slice) -> Any:
        start, length, step = slicing.span(part, self.length)
        items = [self.item(start + step * k) for k in range(self._place(length))]
        return linked_list(("slice", self.site, *current().site(current().source)), items)


def _empty(key: Key) -> LinkedList:
    return LinkedList(key, slots.allocate(1, LIST_WIDTH, 1 << LIST_ITEMS).ir)


def linked_list(site: Hashable, items: Sequence[Any]) -> GrowingList:
    site = current().findings.site_for(site)
    if 1 < len(items) <= _MOST_FIXED and (site, "varies") not in current().growing:
        key = Key(FixedList, list, site, tuple(range(len(items))))
        fixed = FixedList(key, new_words(key))
        for place, item in enumerate(items):
            fixed._put(place, item)
        return fixed
    found = _empty(Key(LinkedList, list, site))
    found.add_known(items)
    return found
