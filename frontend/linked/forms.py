"""The types that a field or a list in memory holds, and the words that each takes.

They are found by tracing until nothing new shows, so they hold nothing of any one trace.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from anyshape.dialect.types import DType
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.patterns import MAX_VARIANTS
from anyshape.frontend.signals import unsupported
from anyshape.runtime.assumptions import MISSING

_LAST_LINK = 62  # the runtime has one bit for each word that may start a link


class Key(NamedTuple):
    """Names a layout. Two that differ only by their sites become one if a slot holds both."""

    wrap: Callable[[Key, Any], Any]  # gives the traced value, from its words
    kind: Any
    site: Hashable = None
    names: tuple[Any, ...] = ()  # the keys of a dict, or the indices of a list, if those are fixed

    @property
    def now(self) -> Key:
        return self._replace(site=current().findings.site_for(self.site))

    @property
    def fields(self) -> dict[Any, Slot]:
        found: dict[Any, Slot] = current().findings.layouts.setdefault(self, {})
        return found


@dataclass(frozen=True)
class Constant:
    identity: Hashable
    value: Any = field(compare=False)


@dataclass(frozen=True)
class NumberForm:
    kind: type
    dtype: DType


@dataclass(frozen=True)
class ArrayForm:
    dtype: DType
    writeable: bool
    shape: tuple[int | None, ...]


@dataclass(frozen=True)
class TupleForm:
    kind: Any
    slots: tuple[Slot, ...]


@dataclass(frozen=True)
class ObjectForm:
    key: Key


@dataclass(frozen=True)
class BoxForm:
    holds: str
    place: tuple[Hashable, ...]
    example: Any = field(compare=False)


Form: TypeAlias = Constant | NumberForm | ArrayForm | TupleForm | ObjectForm | BoxForm
Slot: TypeAlias = tuple[Form, ...]  # what one place may hold. With several, it has a tag.

UNSET = Constant(id(MISSING), MISSING)  # always the first, since new memory is zero


def head(form: Form) -> Hashable:
    """Equal for forms that have one wider form."""
    match form:
        case ArrayForm(dtype, writeable, shape):
            return ArrayForm, dtype, writeable, len(shape)
        case TupleForm(kind, slots):
            return TupleForm, kind, len(slots)
        case ObjectForm(key):
            return ObjectForm, key.kind, key.names
    return form


def widened(slot: Slot, forms: Iterable[Form]) -> Slot:
    found: dict[Hashable, Form] = {}
    for form in (*slot, *forms):
        found[head(form)] = _common(found.get(head(form), form), form)
    if len(found) > MAX_VARIANTS:
        unsupported(f"a container of objects with more than {MAX_VARIANTS} types in one place")
    return tuple(sorted(found.values(), key=lambda form: form != UNSET))


def _common(a: Any, b: Any) -> Any:
    findings = current().findings
    if isinstance(a, ArrayForm):
        pairs = zip(a.shape, b.shape, strict=True)
        return replace(a, shape=tuple(x if x == y else None for x, y in pairs))
    if isinstance(a, TupleForm):
        return replace(a, slots=tuple(map(widened, a.slots, b.slots)))
    if isinstance(a, ObjectForm):
        if a.key.now != b.key.now:
            findings.merged[b.key.now.site], findings.is_stale = a.key.now.site, True
        return ObjectForm(a.key.now)
    return a


def admit(key: Key, name: Any, forms: Iterable[Form]) -> None:
    """The rest of a trace that has widened a field only serves to find more."""
    if (slot := widened(key.fields.get(name, ()), forms)) != key.fields.get(name):
        key.fields[name], current().findings.is_stale = slot, True


class Placed(NamedTuple):
    """A slot with the first word of its tag and of each form. A tuple has its slots instead."""

    tag: int
    forms: tuple[tuple[Form, Any], ...]

    def leaves(self) -> Iterator[Form]:
        for form, where in self.forms:
            inner = where if isinstance(form, TupleForm) else ()
            yield from (form, *(leaf for each in inner for leaf in each.leaves()))


class Layout:
    def __init__(self, fields: Iterable[tuple[Any, Slot]]) -> None:
        self.width = self.links = 0  # as `ash.hold` takes them
        self.slots = {name: self._place(slot) for name, slot in fields}
        self.width = max(self.width, 1)

    def _take(self, count: int) -> int:
        self.width += count
        return self.width - count

    def _place(self, slot: Slot) -> Placed:
        tag, numbers = self._take(len(slot) > 1), dict[DType, int]()

        def place(form: Form) -> Any:
            match form:
                case Constant():
                    return None
                case TupleForm(_, slots):
                    return tuple(map(self._place, slots))
                case NumberForm(_, dtype):
                    if dtype not in numbers:
                        numbers[dtype] = self._take(1 + np.issubdtype(dtype, np.complexfloating))
                    return numbers[dtype]
            if self.width > _LAST_LINK:
                unsupported("a container of objects with so many attributes")
            self.links |= 1 << self.width
            return self._take(2 + 2 * (len(form.shape) if isinstance(form, ArrayForm) else 1))

        return Placed(tag, tuple((form, place(form)) for form in slot))


def layout_of(key: Key) -> Layout:
    return Layout(key.fields.items())
