"""Objects in memory, and how Python gets them.

The program works on a blank object of the class, whose attributes are diverted to a `Record`. Two
blank objects may stand for the same one.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from anyshape.dialect.access import Value
from anyshape.dialect.dims import Size
from anyshape.frontend import hosting, memory
from anyshape.frontend.emitter import current
from anyshape.frontend.findings import Copying
from anyshape.frontend.linked import slots
from anyshape.frontend.linked.forms import (
    UNSET,
    ArrayForm,
    Constant,
    Form,
    Key,
    Layout,
    NumberForm,
    ObjectForm,
    Placed,
    TupleForm,
    admit,
    layout_of,
)
from anyshape.frontend.signals import Restart
from anyshape.frontend.values import Array, Linked, Made, Parts, StandIn, Symbolic
from anyshape.runtime import host_functions, links
from anyshape.runtime.assumptions import MISSING
from anyshape.runtime.signature import ObjectSpec

ITEMS = ("items",)  # the one field in the layout of a list, which each of its items has


class InMemory(Linked):
    def __init__(self, key: Key, ref: Value) -> None:
        Symbolic.__init__(self)
        self.key, self._ref = key, ref
        self.kind = key.kind.kind if issubclass(key.kind, StandIn) else key.kind

    @property
    def _words(self) -> Array:
        return slots.as_words(self._ref, layout_of(self.key).width)

    @property
    def words(self) -> Array:
        return self._words

    def address(self) -> Size:
        return slots.address_of(self._words)

    def parts(self) -> Parts:
        key = self.key
        return Parts(key, [self.words], lambda held: slots.wrapped(key, held[0].ir))

    def note_change(self, name: str | None = None) -> None:
        state, written = current().state, current().findings.written
        if state.whole.originals and state.whole.has_unboxed and (self.key, name) not in written:
            written.add((self.key, name))
            current().findings.is_stale = True
        current().state.whole.need(Copying.WRITTEN, self.key.site)
        memory.record("changed", self._words.memory, self.key)

    def note_handed_out(self) -> None:
        for key in reached_from(self.key):
            memory.record("handed out", self._words.memory, key)

    def exported(self) -> Made:
        words, keys = self.words, reached_from(self.key)
        layouts = tuple(_described(key, keys) for key in keys)
        known = current().state.whole.originals
        return Made(links.unpacked, links.reader, layouts, words, *known).of_class(self.kind)

    def snapshot(self) -> Any:
        return hosting.ask("copying an object", Made(host_functions.itself, self), ObjectSpec())

    def _store(self, name: Hashable, value: Any) -> None:
        admit(self.key, name, slots.forms_of(value))
        slots.store(layout_of(self.key).slots[name], self._words, 0, value)


class Record(InMemory):
    """It has the methods of a `state.Instance`."""

    is_written = True

    def __init__(self, key: Key, ref: Value) -> None:
        super().__init__(key, ref)
        self.assigned: set[str] | None = None  # on every path, while it has no other name

    def __bool__(self) -> bool:
        return True

    @property
    def attributes(self) -> list[str]:
        return list(self.key.fields)

    @property
    def words(self) -> Array:
        """Whatever takes these may read any field."""
        self._allow_unset(*self.key.fields)
        self.assigned = None
        return self._words

    def _allow_unset(self, *names: str) -> None:
        for name in names:
            if self.assigned is not None and name not in self.assigned:
                admit(self.key, name, [UNSET])

    def _want(self, name: str | None) -> None:
        """Of the objects from outside, only the attributes that the program uses are copied."""
        findings, kind = current().findings, self.key.kind
        theirs = current().state.whole.attributes.get(kind, set())
        wanted = theirs if name is None else theirs & {name}
        if not wanted <= findings.fields.get(kind, wanted):
            findings.fields[kind] |= wanted
            raise Restart

    def read(self, name: str | None) -> Any:
        if name == "site" and issubclass(self.key.kind, StandIn):
            return self.key.names or self.key.site
        self._want(name)
        if name is None or name not in self.key.fields:
            return MISSING
        self._allow_unset(name)
        return slots.load(layout_of(self.key).slots[name], self._words, 0)

    def write(self, name: str, value: Any) -> None:
        if name == "site" and issubclass(self.key.kind, StandIn):
            return
        self._want(name)
        if self.assigned is None:
            self.note_change(name)
        elif current().heap.is_recent(self.born):
            self.assigned.add(name)
        self._store(name, value)


def _blank_object(key: Key, ref: Value) -> Any:
    heap = current().heap
    found = heap.adopt(host_functions.new_object(key.kind, {}))
    heap.records[id(found)] = Record(key, ref)
    return found


def new_words(key: Key) -> Value:
    layout = layout_of(key)
    return slots.allocate(1, layout.width, layout.links).ir


def new_object(kind: type, site: Hashable = None, names: tuple[str, ...] = ()) -> Any:
    key = Key(_blank_object, kind, site, names)
    found = _blank_object(key, new_words(key))
    current().heap.records[id(found)].assigned = set()
    return found


def forms_in(layout: Layout) -> list[Form]:
    return [form for slot in layout.slots.values() for form in slot.leaves()]


def _linked_to(key: Key) -> list[Key]:
    return [form.key.now for form in forms_in(layout_of(key)) if isinstance(form, ObjectForm)]


def reached_from(root: Key) -> list[Key]:
    found = [root]
    for key in found:
        found += [each for each in dict.fromkeys(_linked_to(key)) if each not in found]
    return found


def _described(key: Key, keys: list[Key]) -> tuple[Any, ...]:
    """As `runtime/links.py` reads it."""
    layout, kind = layout_of(key), key.kind
    how: Any = "attributes"
    names = fields = tuple(layout.slots)
    if kind is list:
        how, names = "positions" if key.names else "items", ()
        fields = key.names or ITEMS
    elif issubclass(kind, StandIn):
        how, names, kind = kind.maker or "keys", key.names, kind.kind
        fields = key.kind.state or tuple(f"_{name}" for name in names)
    held = tuple(_slot(layout.slots.get(name, Placed(0, ())), keys) for name in fields)
    written = current().findings.written
    changed = tuple(k for k, name in enumerate(fields) if (key, name) in written)
    if kind is list or callable(how):  # which are written whole
        own = [key] if kind is list else _linked_to(key)
        changed += (0,) * any((each, None) in written for each in own)
    return how, kind, layout.width, names, held, changed


def _slot(slot: Placed, keys: list[Key]) -> tuple[Any, ...]:
    def described(form: Form, where: Any) -> tuple[Any, ...]:
        match form:
            case Constant(_, value):
                return "constant", value
            case NumberForm(kind, _):
                return "number", where, kind
            case TupleForm(kind, _):
                return "tuple", kind, tuple(_slot(each, keys) for each in where)
            case ObjectForm(key):
                return "object", where, keys.index(key.now)
            case ArrayForm(dtype, writeable, shape):
                return "array", where, len(shape), dtype, writeable
        return "array", where, 1, None, False

    return slot.tag, tuple(described(*each) for each in slot.forms)
