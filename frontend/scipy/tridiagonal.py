"""A tridiagonal system that needs no pivoting, as those of implicit time steps do not.

Each row waits for a division in the row before it. So the rows are eliminated from both ends at
once, which a core can overlap, and the way back has no divisions.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.numpy.shortcuts import looked_up, store
from anyshape.frontend.subroutines import subroutine

_MAX_RATIO = 2  # of an element to its row's pivot


def _is_clear(pivot: Any, diagonal: Any) -> Any:
    """Of 0, by more than rounding could explain."""
    return abs(pivot) > abs(diagonal) * np.finfo(pivot.dtype).eps ** 0.5


class _Sweep:
    """Eliminates downwards. It holds the pivot and the right side of the current row."""

    def __init__(self, ab: Any, b: Any, x: Any) -> None:
        self.above, self.diagonal, self.below, self.b, self.x = ab[0, 1:], ab[1], ab[2], b, x
        self.pivot, self.side, self.is_stable = ab[1, 0], b[0], np.True_
        self.ratios = np.empty(len(b) // 2, b.dtype)

    def eliminate(self, row: int) -> None:
        inverse, below = np.reciprocal(self.pivot), looked_up(self.below, row)
        ratio, part = looked_up(self.above, row) * inverse, self.side * inverse
        self.is_stable &= _is_clear(self.pivot, looked_up(self.diagonal, row))
        self.is_stable &= abs(ratio) <= _MAX_RATIO
        store(self.ratios, row, ratio)
        store(self.x, row, part)
        self.pivot = looked_up(self.diagonal, row + 1) - below * ratio
        self.side = looked_up(self.b, row + 1) - below * part

    def substitute(self, row: int) -> None:
        """`side` is now the unknown of the row after."""
        self.side = looked_up(self.x, row) - looked_up(self.ratios, row) * self.side
        store(self.x, row, self.side)


@subroutine
def solved(ab: Any, b: Any) -> tuple[Any, Any]:
    """For two or more rows of real numbers. The flag says whether the solution can be trusted."""
    x, steps = np.empty(len(b), b.dtype), (len(b) - 1) // 2
    top, bottom = _Sweep(ab, b, x), _Sweep(ab[::-1, ::-1], b[::-1], x[::-1])
    for row in range(steps):
        top.eliminate(row)
        bottom.eliminate(row)
    is_even, middle = len(b) % 2 == 0, len(b) // 2
    if is_even:
        top.eliminate(steps)
    pivot = top.pivot + (bottom.pivot - ab[1, middle])
    x[middle] = top.side = bottom.side = (top.side + (bottom.side - b[middle])) / pivot
    if is_even:
        top.substitute(steps)
    for row in range(steps - 1, -1, -1):
        top.substitute(row)
        bottom.substitute(row)
    is_finite = np.isfinite(top.side) & np.isfinite(bottom.side)
    return x, top.is_stable & bottom.is_stable & _is_clear(pivot, ab[1, middle]) & is_finite
