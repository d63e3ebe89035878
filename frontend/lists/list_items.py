"""What a list that grows at run time holds, and how an item goes to and from its lines of memory.

Numbers of several types take a line for each of their dtypes, and one for a tag.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.access import Value
from anyshape.dialect.dims import Condition
from anyshape.dialect.types import I64, DType
from anyshape.frontend import mixed_numbers, operands, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.signals import Refusal
from anyshape.frontend.tensors import Tensor
from anyshape.frontend.values import NUMBER_DTYPES, Choice, Number, Scalar, python_type

_TAG = np.dtype(np.int8)


class Element(NamedTuple):
    kind: type
    dtype: DType
    rank: int = 0
    others: tuple[Element, ...] = ()  # the further types of a list of numbers

    @property
    def options(self) -> list[Element]:
        return [self._replace(others=()), *self.others]

    @property
    def dtypes(self) -> list[DType]:
        return list(dict.fromkeys(option.dtype for option in self.options))

    @property
    def lines(self) -> list[DType]:
        return self.dtypes + [_TAG] * bool(self.others)


def element_of(item: Any) -> Element:
    """Of a number, a choice of numbers or an array."""
    options = mixed_numbers.options_of(item)
    each = [Element(python_type(v), _dtype_of(v), getattr(v, "ndim", 0)) for v in options]
    return reduce(common, each)


def _dtype_of(value: Any) -> DType:
    """It leaves the IR alone, which may be gone."""
    return NUMBER_DTYPES[value.kind] if isinstance(value, Number) else operands.dtype_of(value)


def can_mix(a: Element, b: Element) -> bool:
    return a == b or not {np.ndarray, list} & {a.kind, b.kind}


def common(a: Element, b: Element) -> Element:
    first, *others = sorted({*a.options, *b.options}, key=lambda each: each.kind.__name__)
    if not can_mix(a, b):
        raise Refusal(
            f"a list that grows at run time holds items of two types, {_name(a)} and {_name(b)}",
            "convert them to one dtype and rank",
        )
    return first._replace(others=tuple(others))


def _name(element: Element) -> str:
    if element.kind is np.ndarray:
        return f"{element.dtype} of rank {element.rank}"
    return element.kind.__name__


def encoded(element: Element, item: Any) -> list[Tensor]:
    """What goes into each line."""
    if not element.others:
        return [operands.tensor(mixed_numbers.options_of(item)[0])]
    emitter, kinds = current(), [option.kind for option in element.options]
    cases = item.possible() if isinstance(item, Choice) else [(True, item)]
    tag: dims.Size = kinds.index(python_type(cases[0][1]))
    for holds, option in cases[1:]:
        tag = dims.choose(holds, kinds.index(python_type(option)), tag)
    values = [(mixed_numbers.converted(item, dtype), dtype) for dtype in element.dtypes]
    found = [tensors.constant(0, dtype) if v is None else Tensor(v) for v, dtype in values]
    return [*found, Tensor(emitter.cast(emitter.compute(tag), _TAG))]


def decoded(element: Element, values: Sequence[Value]) -> Any:
    """The number that these values of the lines stand for."""
    held = dict(zip(element.dtypes, values, strict=False))
    options = [
        (Number if each.kind in NUMBER_DTYPES else Scalar)(held[each.dtype])
        for each in element.options
    ]
    if not element.others:
        return options[0]
    tag = current().symbol(current().cast(values[-1], I64), 0, len(options) - 1)
    return Choice(tag, options, held)


def as_dtype(element: Element, lines: Sequence[Tensor], dtype: DType) -> Tensor:
    """All items, each converted from its own type."""
    if not element.others:
        return lines[0].cast(dtype)
    held = dict(zip(element.dtypes, lines, strict=False))
    if dtype in held and all(np.can_cast(own, dtype) for own in held):
        return held[dtype]
    found = lines[0].cast(dtype)
    for tag, option in enumerate(element.others, 1):
        found = tensors.apply("select", _has(lines[-1], tag), held[option.dtype].cast(dtype), found)
    return found


def _has(tags: Tensor, tag: int) -> Tensor:
    return tensors.apply("equal", tags, tensors.constant(tag, _TAG))


def dtypes_among(element: Element, tags: Tensor) -> list[tuple[DType, Condition]]:
    """Each option's dtype, and whether some item has it."""
    flags = (operands.any_true(_has(tags, tag)).ir for tag in range(len(element.options)))
    pairs = zip(element.options, flags, strict=True)
    return [(option.dtype, current().condition(flag)) for option, flag in pairs]


def promotions(present: Sequence[tuple[DType, Condition]]) -> Mapping[DType, Condition]:
    """The dtypes that NumPy may give an array of such items, and when it gives each."""
    flags: dict[DType, Condition] = defaultdict(bool)
    for dtype, holds in present:
        flags[dtype] = dims.any_of(flags[dtype], holds)
    found: dict[DType, Condition] = defaultdict(bool)
    for count in range(1, len(flags) + 1):
        for some in itertools.combinations(flags, count):
            exactly = dims.all_of(*(c if d in some else dims.negation(c) for d, c in flags.items()))
            dtype = np.result_type(*some)
            found[dtype] = dims.any_of(found[dtype], exactly)
    return {dtype: holds for dtype, holds in found.items() if holds is not False}
