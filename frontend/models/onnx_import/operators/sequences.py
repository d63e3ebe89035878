"""Sequences, whose lengths are known when compiling, and optional values."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend import numbers
from anyshape.frontend.models.onnx_import import values
from anyshape.frontend.models.onnx_import.operators.registry import AsGiven, KnownNumber, operator
from anyshape.frontend.models.onnx_import.operators.shapes import along, parts_of
from anyshape.frontend.operands import one_axis
from anyshape.frontend.values import known_size


@operator("SequenceEmpty")
def empty(*, dtype: int = 0) -> Any:
    return ()


@operator("SequenceConstruct")
def construct(*items: AsGiven) -> Any:
    return items


@operator("SequenceLength")
def length(sequence: AsGiven) -> Any:
    return np.int64(len(sequence))


@operator("SequenceAt")
def item_at(sequence: AsGiven, position: KnownNumber) -> Any:
    return sequence[position]


@operator("SequenceInsert")
def insert(sequence: AsGiven, item: AsGiven, position: KnownNumber = None) -> Any:
    position = len(sequence) if position is None else position
    if abs(position) > len(sequence):
        raise IndexError(f"cannot insert at {position} in a sequence of {len(sequence)}")
    return (*sequence[:position], item, *sequence[position:])


@operator("SequenceErase")
def erase(sequence: AsGiven, position: KnownNumber = None) -> Any:
    items = list(sequence)
    del items[-1 if position is None else position]
    return tuple(items)


@operator("ConcatFromSequence")
def concatenate(sequence: AsGiven, *, axis: int, new_axis: int) -> Any:
    return (np.stack if new_axis else np.concatenate)(list(map(values.traced, sequence)), axis)


@operator("SplitToSequence", folds=False)
def split_up(x: Any, split: AsGiven = None, *, axis: int, keepdims: int) -> Any:
    axis = one_axis(axis, x.ndim)
    if split is not None and split.shape:
        return tuple(parts_of(x, axis, values.integers(split)))
    size = known_size(numbers.size_of(x.shape[axis]), "the length of a sequence")
    step = 1 if split is None else values.known(split, "`split`").item()
    if split is None and not keepdims:
        return tuple(x[(*along(axis, at), ...)] for at in range(size))
    return tuple(x[along(axis, slice(at, at + step))] for at in range(0, size, step))


@operator("Optional")
def optional(value: AsGiven = None, *, type: Any = None) -> Any:
    return value


@operator("OptionalHasElement")
def has_element(value: AsGiven = None) -> Any:
    return np.bool_(value is not None)


@operator("OptionalGetElement")
def element(value: AsGiven) -> Any:
    if value is None:
        raise ValueError("the optional value is absent")
    return value
