"""Moves traced values to and from the words of an object in memory."""

from __future__ import annotations

import enum
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anyshape.dialect import dims, types
from anyshape.dialect.access import Value
from anyshape.dialect.dims import Size
from anyshape.dialect.types import F64, I64, DType
from anyshape.frontend import hosting, memory, mixed_numbers, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import for_each_case, for_each_option
from anyshape.frontend.flow.variables import size_of_axis
from anyshape.frontend.heap import CONTAINERS
from anyshape.frontend.linked.forms import (
    ArrayForm,
    BoxForm,
    Constant,
    Form,
    Key,
    NumberForm,
    ObjectForm,
    Placed,
    TupleForm,
    head,
    widened,
)
from anyshape.frontend.messages import Message
from anyshape.frontend.receiving import box_of
from anyshape.frontend.signals import unsupported
from anyshape.frontend.tensors import Tensor, Window
from anyshape.frontend.values import (
    NUMBER_DTYPES,
    Array,
    Box,
    Choice,
    Linked,
    Number,
    Scalar,
    Symbolic,
    Text,
    python_type,
    site_of,
)
from anyshape.runtime.constants import is_named_tuple
from anyshape.runtime.signature import ObjectSpec

_U64 = np.dtype(np.uint64)


def allocate(count: Size, width: int, links: int) -> Array:
    zeros = memory.to_buffer(tensors.fill(tensors.constant(0, I64), (count * width,)))
    _hold(zeros, width, links, "keeps")
    return as_words(zeros.ir, count * width)


def address_of(array: Array) -> Size:
    return current().symbol(_hold(array, 1, 0, "operands"), 0)


def _hold(array: Array, width: int, links: int, reach: str) -> Value:
    settings: dict[str, Any] = {"width": width, "links": links, "reach": reach, "writes": []}
    return current().op("ash.hold", [array.ir], [types.SIZE], **settings).result


def as_words(ref: Value, size: Size) -> Array:
    return Array(ref, (size,), memory.shared_memory("local"))


def _word(words: Array, place: Size) -> Array:
    return memory.view(words, Window((), [place], []))


def get_word(words: Array, place: Size) -> Value:
    return memory.read(_word(words, place)).ir


def set_word(words: Array, place: Size, value: Value) -> None:
    memory.write(_word(words, place), Tensor(value))


def link(words: Array, place: Size, target: Array) -> None:
    current().op("ash.link", [_word(words, place).ir, target.ir], reach="keeps", writes=[0])
    memory.note_write(words)


def follow(words: Array, place: Size, dtype: DType = I64, rank: int = 1) -> Value:
    given, kind = [_word(words, place).ir], types.ref(dtype, rank)
    return current().op("ash.follow", given, [kind], reach="keeps", writes=[]).result


def wrapped(key: Key, ref: Value) -> Any:
    return key.wrap(key.now, ref)


def forms_of(value: Any) -> list[Form]:
    """Those that it may have. One that has first to move to memory has none in this trace."""
    found = (_form_of(memory.usable(option)) for option in mixed_numbers.options_of(value))
    return [form for form in found if form is not None]


def _form_of(value: Any) -> Form | None:
    heap = current().heap
    if isinstance(held := heap.record_of(value), Linked):
        return ObjectForm(held.key)
    if (dtype := mixed_numbers.dtype_of(value)) is not None:
        return NumberForm(python_type(value), dtype)
    if isinstance(value, Array):
        shape = (size if isinstance(size, int) else None for size in memory.shape_now(value))
        return ArrayForm(value.dtype, value.writeable, tuple(shape))
    if isinstance(value, Box):
        return BoxForm(value.holds, value.place, value.example)
    if isinstance(value, Text):
        return BoxForm("str", (), None)
    if type(value) is tuple or is_named_tuple(value):
        return TupleForm(type(value), tuple(widened((), forms_of(part)) for part in value))
    if isinstance(value, (str, bytes, range, enum.Enum, np.dtype)):
        return Constant((type(value), value), value)
    is_given = heap.born(value) < 0 and id(value) not in heap.sites
    if is_given and not isinstance(value, (Symbolic, *CONTAINERS)):
        return Constant(id(value), value)
    site, findings = site_of(value), current().findings
    if site is None or (site in findings.linked and not findings.is_stale):
        unsupported(f"a {python_type(value).__name__} inside a container of objects")
    move_to_memory(value)
    return None


def is_object(value: Any) -> bool:
    """Whether it lies in memory, or could."""
    return site_of(value) is not None


def move_to_memory(value: Any) -> None:
    """From the next trace on."""
    findings = current().findings
    if not isinstance(current().heap.record_of(value), Linked):
        findings.linked.add(site_of(value))
        findings.is_stale = True
    if isinstance(value, (frozenset, *CONTAINERS)) and not has_fixed_keys(value):
        findings.growing.setdefault(site_of(value), None)


def has_fixed_keys(value: Any) -> bool:
    return type(value) is dict and bool(value) and all(type(key) is str for key in value)


def store(slot: Placed, words: Array, start: Size, value: Any) -> None:
    """The slot has admitted the value's forms."""
    if isinstance(value, Choice) and not mixed_numbers.is_mixed(value):
        return for_each_option(value, partial(store, slot, words, start))  # type: ignore[no-any-return]
    value, heads = memory.usable(value), [head(form) for form, _ in slot.forms]
    cases = value.possible() if isinstance(value, Choice) else [(True, value)]
    forms = [_form_of(option) for _, option in cases]
    if None in forms:
        return None
    tags = [heads.index(head(form)) for form in forms if form is not None]
    form, where = slot.forms[tags[0]]
    if isinstance(form, NumberForm):
        for dtype, first in _numbers_in(slot).items():
            if (number := mixed_numbers.converted(value, dtype)) is not None:
                for k, word in enumerate(_words_of(number, dtype)):
                    set_word(words, start + first + k, word)
    elif isinstance(form, TupleForm):
        for inner, part in zip(where, value, strict=True):
            store(inner, words, start, part)
    elif not isinstance(form, Constant):
        link(words, start + where, _target(value))
    if len(heads) > 1:  # last, since the object may be read after an error on the way
        tag: Size = tags[0]
        for (holds, _), other in zip(cases[1:], tags[1:], strict=True):
            tag = dims.choose(holds, other, tag)
        set_word(words, start + slot.tag, current().compute(tag))
    return None


def _target(value: Any) -> Array:
    if isinstance(value, Text):
        value = hosting.call("formatting", value, ObjectSpec("str"))
    if not isinstance(value, Array):
        found: Array = current().heap.record_of(value).words
        return found
    value.memory.joined = True
    memory.record("returned", value.memory)
    return value


def _numbers_in(slot: Placed) -> dict[DType, int]:
    return {form.dtype: where for form, where in slot.forms if isinstance(form, NumberForm)}


def _words_of(number: Value, dtype: DType) -> list[Value]:
    apply, cast = current().apply, current().cast
    if dtype.kind not in "fc":
        return [cast(number, I64)]
    parts = [apply("real", number), apply("imag", number)] if dtype.kind == "c" else [number]
    return [cast(apply("to_bits", cast(part, F64)), I64) for part in parts]


def _number_at(words: Array, first: Size, dtype: DType) -> Value:
    apply, cast = current().apply, current().cast
    if dtype.kind not in "fc":
        return cast(get_word(words, first), dtype)
    count = 1 + (dtype.kind == "c")
    parts = [apply("from_bits", cast(get_word(words, first + k), _U64)) for k in range(count)]
    return cast(apply("complex", *parts) if dtype.kind == "c" else parts[0], dtype)


def load(slot: Placed, words: Array, start: Size) -> Any:
    if not slot.forms:  # nothing is ever put there, unless the trace starts again
        current().raise_uncaught(IndexError, Message.of("list index out of range"))
    numbers = {
        dtype: _number_at(words, start + first, dtype) for dtype, first in _numbers_in(slot).items()
    }
    options = [partial(_loaded, *each, words, start, numbers) for each in slot.forms]
    if len(options) == 1:
        return options[0]()
    tag = current().symbol(get_word(words, start + slot.tag), 0, len(options) - 1)
    if all(isinstance(form, NumberForm) for form, _ in slot.forms):
        return Choice(tag, [option() for option in options], numbers)
    cases: list[tuple[Any, Callable[[], Any]]]
    cases = [(dims.eq(tag, k), option) for k, option in enumerate(options)]
    return for_each_case(cases, lambda option: option())


def _loaded(form: Form, where: Any, words: Array, start: Size, numbers: dict[DType, Value]) -> Any:
    match form:
        case Constant(_, value):
            return value
        case NumberForm(kind, dtype):
            return (Number if kind in NUMBER_DTYPES else Scalar)(numbers[dtype])
        case TupleForm(kind, _):
            return getattr(kind, "_make", tuple)([load(each, words, start) for each in where])
        case ObjectForm(key):
            return wrapped(key, follow(words, start + where))
        case BoxForm(holds, place, example):
            box = box_of(follow(words, start + where), holds).at(place)
            box.example = example
            return box
        case ArrayForm(dtype, writeable, shape):
            ref = follow(words, start + where, dtype, len(shape))
            sizes = (size_of_axis(ref, k) if n is None else n for k, n in enumerate(shape))
            return Array(ref, tuple(sizes), memory.shared_memory("unknown"), writeable)
