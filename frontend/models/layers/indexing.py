"""Lines of indices or weights, laid along one axis of a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend import memory, numbers, tensors


def positions(count: Any) -> Any:
    """`np.arange`, which is never stored."""
    return memory.to_buffer(tensors.iota((numbers.size_of(count),)))


def lined_up(line: Any, axis: int, rank: int) -> Any:
    """A view that broadcasts along all axes of a tensor but this one."""
    return line[(slice(None), *[None] * (rank - 1 - axis))]


def triangle(x: Any, diagonal: Any, upper: bool) -> Any:
    """`np.triu` or `np.tril` of the last two axes. The result is known if both arguments are."""
    rows, columns = map(np.arange if isinstance(x, np.ndarray) else positions, x.shape[-2:])
    offsets = columns - rows[:, None]
    return np.where(offsets >= diagonal if upper else offsets <= diagonal, x, x.dtype.type(0))
