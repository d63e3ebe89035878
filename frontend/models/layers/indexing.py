"""Work along one axis of a tensor: lines of indices or weights, and joins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Size
from anyshape.frontend import memory, numbers, overlaps, tensors
from anyshape.frontend.numpy import joining
from anyshape.frontend.numpy.shortcuts import box_of
from anyshape.frontend.operands import one_axis, require_equal, tensor
from anyshape.frontend.tensors import Shape
from anyshape.frontend.values import Array, integer


def positions(count: Any) -> Any:
    """`np.arange`, which is never stored."""
    return memory.to_buffer(tensors.iota((numbers.size_of(count),)))


def lined_up(line: Any, axis: int, rank: int) -> Any:
    """A view that broadcasts along all axes of a tensor but this one."""
    return line[(slice(None), *[None] * (rank - 1 - axis))]


def concatenate(parts: Sequence[Any], axis: int, out: Any = None) -> Any:
    """In `out` if that suits, or else in C order, which a key-value cache is returned in. Images
    keep their channels last."""
    if all(suits(out, part) for part in parts):
        return _joined_in(out, parts, one_axis(axis, out.ndim))
    joins_channels = parts[0].ndim > 2 and axis in (1, 1 - parts[0].ndim)
    if joins_channels or not any(isinstance(part, Array) for part in parts):
        return np.concatenate(parts, axis)
    return joining.join(list(map(tensor, parts)), axis, keep_order=False)


def suits(out: Any, part: Any) -> bool:
    """Whether there is an array to write to, and it is of the kind of this traced part."""
    is_traced = isinstance(out, Array) and isinstance(part, Array)
    return is_traced and (out.dtype, out.ndim) == (part.dtype, part.ndim)


def _joined_in(out: Array, parts: Sequence[Array], axis: int) -> Array:
    first, *rest = map(tensor, parts)
    lengths = [part.shape[axis] for part in (first, *rest)]
    for part in (first, *rest):
        whole = (*part.shape[:axis], sum(lengths), *part.shape[axis + 1 :])
        message = ("joining gives the shape ", whole, ", but the array for it has ", out.sizes)
        require_equal(whole, out.sizes, *message)
    fill_start(out, parts[0])
    for number, part in enumerate(rest, 1):
        starts = [sum(lengths[:number]) * (each == axis) for each in range(out.ndim)]
        memory.write(_box(out, part.shape, starts), part)
    return out


def fill_start(out: Array, part: Array) -> None:
    """Copies a part that fits to the start of each axis. That takes no time if it lies there."""
    memory.prepare_write(out, "output array")
    is_there = overlaps.coincide(_box(out, part.sizes), part)
    shape = (dims.choose(is_there, 0, part.sizes[0]), *part.sizes[1:])
    memory.write(_box(out, shape), memory.read(_box(part, shape)))


def _box(array: Array, shape: Shape, starts: Sequence[Size] = ()) -> Any:
    return box_of(
        array, *zip(map(integer, starts or [0] * len(shape)), map(integer, shape), strict=True)
    )


def triangle(x: Any, diagonal: Any, upper: bool) -> Any:
    """`np.triu` or `np.tril` of the last two axes. The result is known if both arguments are."""
    rows, columns = map(np.arange if isinstance(x, np.ndarray) else positions, x.shape[-2:])
    offsets = columns - rows[:, None]
    return np.where(offsets >= diagonal if upper else offsets <= diagonal, x, x.dtype.type(0))
