"""The characters of constant text, at places that are known only at run time.

Such a one is a choice among the text's letters, so all that works on a constant works on it.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Condition, Size
from anyshape.dialect.types import I64
from anyshape.frontend import memory, numbers, slicing
from anyshape.frontend.emitter import current
from anyshape.frontend.values import Choice, Data, Indexed, is_integer, python_type

_SHORT = 32  # characters, a loop over which is unrolled
_MOST_LETTERS = 32


def _is_simple(text: Any) -> bool:
    return type(text) is str and 0 < len(set(text)) <= _MOST_LETTERS


def _character(text: str, place: Size) -> Any:
    if isinstance(place, int):
        return text[place]
    if len(letters := sorted(set(text))) == 1:
        return text[0]
    return Choice(_looked_up(list(map(letters.index, text)), place), list(letters))


def _looked_up(numbers: list[int], place: Size) -> Size:
    emitter, table = current(), np.array(numbers, np.int8)
    found = slicing.row(memory.capture(emitter.literals.setdefault(table.tobytes(), table)), place)
    return emitter.symbol(emitter.cast(found.ir, I64), min(numbers), max(numbers))


def can_index(text: Any, key: Any) -> bool:
    return _is_simple(text) and isinstance(key, Data) and is_integer(key)


def item(text: str, key: Any) -> Any:
    return _character(text, slicing.position(numbers.size_of(key), len(text), 0))


def is_long(text: Any) -> bool:
    return _is_simple(text) and len(text) > _SHORT


def walk(text: str) -> Indexed:
    return Indexed(len(text), partial(_character, text), str)


def _options(value: Any) -> list[Any]:
    return value.options if isinstance(value, Choice) else [value]


def are_texts(*values: Any) -> bool:
    return all(python_type(option) is str for value in values for option in _options(value))


def are_equal(a: Any, b: Any) -> Condition | None:
    """With no branch for each pair of options. None unless all of those are constant text."""
    if not all(type(option) is str for option in (*_options(a), *_options(b))):
        return None
    codes = {text: code for code, text in enumerate(dict.fromkeys([*_options(a), *_options(b)]))}

    def code_of(value: Any) -> Size:
        if not isinstance(value, Choice):
            return codes[value]
        own = [codes[option] for option in value.options]
        return value.tag if own == list(range(len(own))) else _looked_up(own, value.tag)

    return dims.eq(code_of(a), code_of(b))
