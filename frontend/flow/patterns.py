"""What a value looks like at the end of one path, and what several such have in common.

A pattern that covers every path says which parts stay fixed and which need a variable.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.access import Value
from anyshape.dialect.dims import Size
from anyshape.dialect.types import DTYPES, DType
from anyshape.frontend.emitter import current
from anyshape.frontend.memory import capture as capture_array
from anyshape.frontend.mixed_numbers import dtype_of
from anyshape.frontend.signals import NeedsLinks, NeedsUnrolling
from anyshape.frontend.values import (
    NUMBER_DTYPES,
    NUMBER_KINDS,
    Array,
    Choice,
    Data,
    Number,
    Scalar,
    StandIn,
    Symbolic,
    Unusable,
    python_type,
    site_of,
)
from anyshape.runtime.constants import fields_of, has_fields
from anyshape.runtime.host_functions import new_object

MAX_VARIANTS = 8


@dataclass(eq=False)
class Fixed:
    """A constant, or a value from before the paths parted."""

    value: Any


@dataclass(eq=False)
class Leaf:
    """A number or an array."""

    kind: type  # as `type` gives at run time
    dtype: DType
    # For each axis, or for an `int` itself, the sizes from before the paths that it equals.
    sizes: tuple[frozenset[Size], ...] = ()
    flag: bool = False  # an array is writeable; an `int` is not negative
    value: Any = None
    variable: Value | None = None
    own: bool = False  # an array lies in memory that the function allocated

    @property
    def form(self) -> tuple[type, DType, int]:
        """What two leaves need in common to share a variable."""
        return self.kind, self.dtype, len(self.sizes)


@dataclass(eq=False)
class Composite:
    key: Hashable
    build: Callable[[list[Any]], Any]
    items: list[Pattern]


@dataclass(eq=False)
class Variants:
    options: list[Pattern]
    value: Choice | None = None
    variable: Value | None = None  # for the tag
    numbers: dict[DType, Value] = dataclasses.field(default_factory=dict)  # a variable per dtype


Pattern: TypeAlias = Fixed | Leaf | Composite | Variants


class Capture:
    """Describes values as they are now, for use where the paths that parted `since` meet."""

    def __init__(self, since: int) -> None:
        self._since = since
        self._seen: set[int] = set()
        self._around: list[Hashable] = []  # the sites of what is being opened

    def __call__(self, value: Any) -> Pattern:
        if isinstance(value, (tuple, slice)):
            opened = self.open(value)
            assert isinstance(opened, Composite)
            return Fixed(value) if all(_is_whole(item) for item in opened.items) else opened
        born = value.born if isinstance(value, Symbolic) else current().heap.born(value)
        if born < self._since:
            return Fixed(value)
        name = python_type(value).__name__
        if not isinstance(held := current().heap.record_of(value), Symbolic) or held.is_mutable:
            if id(value) in self._seen:
                return _unusable(f"this {name}, which has two names,", value)
            self._seen.add(id(value))
        site = _site_to_link(value)
        if site is not None and site in self._around and not isinstance(value, (list, Symbolic)):
            current().findings.link(site)  # a tree or a chain, which has a new form at each depth
        self._around.append(site)
        found = self.open(value) or _unusable(f"this {name}", value)
        self._around.pop()
        return found

    def open(self, value: Any) -> Pattern | None:
        """The pattern of its parts, if a value like it can be put together again."""
        if isinstance(value, np.ndarray):
            if value.dtype not in DTYPES:  # it is refused only where it is used
                return None
            value = capture_array(value)
        value = current().heap.record_of(value)
        if isinstance(value, Choice):
            return Variants([self(option) for option in value.options], value)
        if isinstance(value, Symbolic) and (parts := value.parts()):
            return Composite(parts.key, parts.build, list(map(self, parts.items)))
        if isinstance(value, Array):
            sizes = tuple(map(self._earlier_forms, value.sizes))
            return Leaf(
                np.ndarray, value.dtype, sizes, value.writeable, value, own=value.memory.is_own
            )
        kind = python_type(value)
        if isinstance(value, (Scalar, np.generic)) and value.dtype in DTYPES:
            return Leaf(kind, value.dtype, value=value)
        if kind is int:
            size = current().symbol(value.ir) if isinstance(value, Number) else value
            if not dims.fits(size) and isinstance(size, int):
                return None
            positive = current().facts.prove(dims.le(0, size)) is True
            return Leaf(int, NUMBER_DTYPES[int], (self._earlier_forms(size),), positive, value)
        if kind in NUMBER_DTYPES:
            return Leaf(kind, NUMBER_DTYPES[kind], value=value)
        return self._composite(value)

    def _composite(self, value: Any) -> Composite | None:
        kind: Any = type(value)
        build: Callable[[list[Any]], Any]
        keys: tuple[Any, ...] = ()
        if kind is slice:
            items, build = [value.start, value.stop, value.step], lambda parts: slice(*parts)
        elif kind in (tuple, list) or hasattr(kind, "_make"):
            items, build = list(value), getattr(kind, "_make", kind)
        elif kind is dict:
            keys, items = tuple(value), list(value.values())
            build = lambda parts: dict(zip(keys, parts, strict=True))  # noqa: E731
        elif not isinstance(value, Symbolic) and (
            has_fields(value) or isinstance(value, BaseException)
        ):
            fields = fields_of(value) | (
                {"args": value.args} if isinstance(value, BaseException) else {}
            )
            keys, items = tuple(fields), list(fields.values())
            build = lambda parts: new_object(kind, dict(zip(keys, parts, strict=True)))  # noqa: E731
        else:
            return None
        if (site := current().heap.sites.get(id(value))) is not None:
            build = partial(_built_at, site, build)
        return Composite((kind, len(items), keys), build, [self(item) for item in items])

    def _earlier_forms(self, size: Size) -> frozenset[Size]:
        forms = (size, current().facts.simplify(size))
        return frozenset(form for form in forms if dims.newest(form) < self._since)


def _built_at(site: Hashable, build: Callable[[list[Any]], Any], parts: list[Any]) -> Any:
    heap = current().heap
    heap.sites[id(found := heap.adopt(build(parts)))] = site
    return found


def _is_whole(pattern: Pattern) -> bool:
    return isinstance(pattern, Fixed) and not isinstance(pattern.value, Unusable)


def _site_to_link(value: Any) -> Hashable:
    findings = current().findings
    site = site_of(value) if findings.can_link and not isinstance(value, Data) else None
    return None if site in findings.linked else site


def _unusable(what: str, value: Any) -> Fixed:
    cause = f"{what} cannot leave the run-time branch or loop that made it"
    return _refused(cause, "keep numbers, arrays or tuples of them instead", value)


def _refused(cause: str, advice: str, value: Any) -> Fixed:
    site = _site_to_link(value)
    refusal = NeedsUnrolling(cause, advice) if site is None else NeedsLinks(cause, advice, site)
    return Fixed(Unusable(refusal))


def _identity(value: Any) -> object:
    if isinstance(value, Unusable):
        return Unusable
    if isinstance(value, (int, float, complex, str, bytes, range, np.generic, np.dtype)):
        return type(value), repr(value)
    return (type(value), *map(_identity, value)) if isinstance(value, tuple) else id(value)


def outline(pattern: Pattern) -> object:
    """Equal for patterns that cover the same values."""
    if isinstance(pattern, Fixed):
        return _identity(pattern.value)
    if isinstance(pattern, Leaf):
        return pattern.kind, pattern.dtype, pattern.sizes, pattern.flag, pattern.own
    if isinstance(pattern, Composite):
        return pattern.key, *map(outline, pattern.items)
    return Variants, *map(outline, pattern.options)


def is_mutable(value: Any) -> bool:
    value = current().heap.record_of(value)
    if isinstance(value, Symbolic):
        return value.is_mutable
    return isinstance(value, (list, dict, StandIn))


def opened(pattern: Pattern) -> Pattern:
    """The parts of a fixed value. A list or dict from before keeps its identity instead."""
    if not isinstance(pattern, Fixed) or is_mutable(pattern.value):
        return pattern
    held = current().heap.record_of(pattern.value)
    if not isinstance(held, (Symbolic, tuple, slice, np.ndarray, np.generic, *NUMBER_KINDS)):
        return pattern
    return Capture(current().algebra.tick()).open(pattern.value) or pattern


def options_of(pattern: Pattern) -> list[Pattern]:
    if isinstance(pattern, Fixed) and isinstance(pattern.value, Choice):
        pattern = opened(pattern)
    return list(pattern.options) if isinstance(pattern, Variants) else [pattern]


def join(a: Pattern, b: Pattern) -> Pattern:
    """A pattern that covers both."""
    if isinstance(a, Fixed) and outline(a) == outline(b):
        return a
    for side in (a, b):
        if isinstance(side, Fixed) and isinstance(side.value, Unusable):
            return side
    options = options_of(a)
    for pattern in options_of(b):
        for index, option in enumerate(options):
            if (both := unify(option, pattern)) is not None:
                options[index] = both
                break
        else:
            options.append(pattern)
    if len(options) > MAX_VARIANTS:
        cause = f"this value has more than {MAX_VARIANTS} different types, depending on the path"
        return _refused(cause, "give it one dtype, rank and length", getattr(b, "value", None))
    return options[0] if len(options) == 1 else Variants(_sharing_floats(options))


def number_dtype(pattern: Pattern) -> DType | None:
    """None unless it is a number."""
    if isinstance(pattern, Fixed):
        return dtype_of(pattern.value)
    return pattern.dtype if isinstance(pattern, Leaf) and pattern.kind is not np.ndarray else None


def _sharing_floats(options: list[Pattern]) -> list[Pattern]:
    """A `float` and a `float64` share a variable, so that arithmetic on either is the same code."""
    dtypes = list(map(number_dtype, options))
    floats = [dtype.char if dtype is not None and dtype.kind in "fc" else "" for dtype in dtypes]
    pairs = zip(options, floats, strict=True)
    return [opened(option) if own and floats.count(own) > 1 else option for option, own in pairs]


def unify(a: Pattern, b: Pattern) -> Pattern | None:
    """One pattern without variants at its top that covers both, if there is one."""
    if isinstance(a, Fixed) and outline(a) == outline(b):
        return a
    a, b = opened(a), opened(b)
    if isinstance(a, Composite) and isinstance(b, Composite) and a.key == b.key:
        return Composite(a.key, a.build, list(map(join, a.items, b.items)))
    if not isinstance(a, Leaf) or not isinstance(b, Leaf) or a.form != b.form:
        return None
    if a.kind is np.ndarray and a.flag != b.flag:
        return None
    sizes = tuple(x & y for x, y in zip(a.sizes, b.sizes, strict=True))
    return Leaf(a.kind, a.dtype, sizes, a.flag and b.flag, own=a.own and b.own)
