"""Reshapes for models, which need not show NumPy's choice between a view and a copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anyshape.dialect import dims
from anyshape.dialect.dims import Size
from anyshape.frontend import memory, operands
from anyshape.frontend.emitter import current
from anyshape.frontend.numpy import shaping
from anyshape.frontend.tensors import Shape, Window
from anyshape.frontend.values import Array, integer


def reshaped(x: Array, shape: Sequence[Any]) -> Any:
    """One size may be -1. It is worked out from the symbols, so an empty batch has an answer."""
    facts = current().facts
    old = tuple(map(facts.simplify, x.sizes))
    new = list(map(facts.simplify, operands.sizes(tuple(shape))))
    if new.count(-1) == 1:
        total, known = dims.product(old), -dims.product(new)
        if known != 0 and dims.mod(total, known) == 0:
            new[new.index(-1)] = dims.floordiv(total, known)
    if (window := _splitting(old, tuple(new))) is not None:
        return memory.view(x, window)
    return shaping.reshape(x, tuple(map(integer, new)))


def _splitting(old: Shape, new: Shape) -> Window | None:
    """A reshape that only splits axes is a view of any layout, so kernels fuse across it."""
    if not all(current().facts.prove(dims.le(0, size)) for size in new):
        return None
    terms: list[tuple[int, int, Size]] = []
    own = len(new)
    for axis in reversed(range(len(old))):
        step: Size = 1
        while step != old[axis]:
            own -= 1
            if own < 0:
                return None
            terms += [(axis, own, step)] * (new[own] != 1)
            step = step * new[own]
    return Window(new, [0] * len(old), terms[::-1]) if set(new[:own]) <= {1} else None
