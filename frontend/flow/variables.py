"""Moves values through IR variables, as a pattern lays them out."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from anyshape.dialect import dims, types
from anyshape.dialect.access import Value
from anyshape.dialect.dims import Condition, Size
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.patterns import (
    Composite,
    Fixed,
    Leaf,
    Pattern,
    Variants,
    number_dtype,
    opened,
    outline,
    unify,
)
from anyshape.frontend.memory import shared_memory
from anyshape.frontend.mixed_numbers import converted
from anyshape.frontend.values import NUMBER_DTYPES, Array, Choice, Data, Number, Scalar, integer


def declare(pattern: Pattern) -> Pattern:
    """A copy of the pattern with a variable for each part that needs one."""
    if isinstance(pattern, Composite):
        return Composite(pattern.key, pattern.build, list(map(declare, pattern.items)))
    if isinstance(pattern, Variants):
        return _declare_variants(pattern)
    if isinstance(pattern, Fixed):
        return pattern
    kind = types.scalar(pattern.dtype)
    if pattern.kind is np.ndarray:
        kind = types.ref(pattern.dtype, len(pattern.sizes))
    return replace(pattern, value=None, variable=_variable(kind))


def _declare_variants(pattern: Variants) -> Variants:
    dtypes = list(map(number_dtype, pattern.options))
    distinct = dict.fromkeys(dtype for dtype in dtypes if dtype is not None)
    numbers = {dtype: _variable(types.scalar(dtype)) for dtype in distinct}
    options = [
        replace(option, value=None, variable=numbers[dtype])
        if isinstance(option, Leaf) and dtype is not None
        else declare(option)
        for option, dtype in zip(pattern.options, dtypes, strict=True)
    ]
    return Variants(options, variable=_variable(types.SIZE), numbers=numbers)


def _variable(kind: types.Type) -> Value:
    return current().value("ash.declare", [], types.variable_of(kind.mlir))


def store(pattern: Pattern, captured: Pattern) -> None:
    """Sets the variables of `pattern` from one of the paths that it covers."""
    emitter = current()
    if isinstance(pattern, Fixed):
        return
    source = opened(captured)
    if isinstance(pattern, Variants):
        _store_variants(pattern, source if isinstance(source, Variants) else captured)
    elif isinstance(source, Variants):
        for holds, option in _cases(source):
            _store_if(holds, pattern, option)
    elif isinstance(pattern, Composite):
        assert isinstance(source, Composite)
        for item, part in zip(pattern.items, source.items, strict=True):
            store(item, part)
    else:
        assert isinstance(source, Leaf)
        assert pattern.variable is not None
        emitter.op("ash.set", [pattern.variable, _as_ir(source.value, pattern.dtype)])


def _cases(source: Pattern) -> list[tuple[Condition, Pattern]]:
    if not isinstance(source, Variants):
        return [(True, source)]
    assert source.value is not None
    return [(dims.eq(source.value.tag, k), option) for k, option in enumerate(source.options)]


def _store_variants(pattern: Variants, source: Pattern) -> None:
    """The tag and the numbers need no branch."""
    emitter, tag = current(), None
    for holds, option in _cases(source):
        index = _covering(pattern.options, option)
        own = emitter.constant(index)
        tag = own if tag is None else emitter.apply("select", emitter.compute(holds), own, tag)
        if number_dtype(option) is None:
            _store_if(holds, pattern.options[index], option)
    assert pattern.variable is not None and tag is not None
    emitter.op("ash.set", [pattern.variable, tag])
    for dtype, variable in pattern.numbers.items():
        if (number := converted(getattr(source, "value", None), dtype)) is not None:
            emitter.op("ash.set", [variable, number])


def _store_if(holds: Condition, pattern: Pattern, captured: Pattern) -> None:
    emitter = current()

    def store_in_scope() -> None:
        with emitter.known.scope():
            store(pattern, captured)

    if holds is True:
        store(pattern, captured)
    elif not isinstance(pattern, Fixed):
        emitter.branch(emitter.compute(holds), [], store_in_scope)


def _covering(options: list[Pattern], captured: Pattern) -> int:
    for index, option in enumerate(options):
        both = unify(option, captured)
        if both is not None and outline(both) == outline(option):
            return index
    raise AssertionError("a pattern covers each path that it was joined from")


def _as_ir(value: Any, dtype: types.DType) -> Value:
    if isinstance(value, Array):
        value.memory.joined = True
    if isinstance(value, Data):
        return current().cast(value.ir, dtype)
    return current().constant(dtype.type(value).item(), dtype)


def load(pattern: Pattern) -> Any:
    """The value that the variables of `pattern` hold here."""
    emitter = current()
    if isinstance(pattern, Fixed):
        return pattern.value
    if isinstance(pattern, Composite):
        return emitter.heap.adopt(pattern.build(list(map(load, pattern.items))))
    if isinstance(pattern, Leaf):
        return _leaf(pattern, _get(pattern.variable))
    tag = emitter.symbol(_get(pattern.variable), 0, len(pattern.options) - 1)
    numbers = {dtype: _get(variable) for dtype, variable in pattern.numbers.items()}
    options = [
        _leaf(option, numbers[option.dtype])
        if isinstance(option, Leaf) and option.kind is not np.ndarray
        else load(option)
        for option in pattern.options
    ]
    return Choice(tag, options, numbers)


def _get(variable: Value | None) -> Value:
    assert variable is not None
    return current().value("ash.get", [variable], types.content_of(variable.type))


def _leaf(pattern: Leaf, value: Value) -> Any:
    if pattern.kind is np.ndarray:
        sizes = tuple(
            _simplest(forms) if forms else size_of_axis(value, axis)
            for axis, forms in enumerate(pattern.sizes)
        )
        return Array(
            value, sizes, shared_memory("local" if pattern.own else "unknown"), pattern.flag
        )
    if pattern.kind is int:
        if pattern.sizes[0]:
            return integer(_simplest(pattern.sizes[0]))
        current().symbol(value, 0 if pattern.flag else dims.INT_MIN)
    return Number(value) if pattern.kind in NUMBER_DTYPES else Scalar(value)


def size_of_axis(array: Value, axis: int) -> Size:
    emitter = current()
    return emitter.symbol(
        emitter.value("ash.dim", [array], types.SIZE, axis=axis), 0, dims.MAX_SIZE
    )


def _simplest(forms: frozenset[Size]) -> Size:
    return min(forms, key=lambda size: -1 if isinstance(size, int) else size.serial)
