"""`a.flat`: the elements in C order, wherever they lie."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Size
from anyshape.frontend import layout, memory, overlaps
from anyshape.frontend.flow.joins import branch
from anyshape.frontend.numpy import shaping
from anyshape.frontend.registry import unlisted
from anyshape.frontend.tensors import Tensor, Window
from anyshape.frontend.values import Accessor, Array, Indexed, Once, Scalar, integer


class Flat(Indexed, Accessor):
    def __init__(self, array: Array) -> None:
        super().__init__(dims.product(array.sizes), self._element, np.flatiter)
        self._array, self.once = array, Once()

    def _place(self, index: Size) -> list[Size]:
        found: list[Size] = []
        for size in self._array.sizes[:0:-1]:
            index, found = dims.floordiv(index, size), [dims.mod(index, size), *found]
        return [index, *found][: self._array.ndim]

    def _element(self, index: Size) -> Scalar:
        return Scalar(memory.read(memory.view(self._array, Window((), self._place(index), []))).ir)

    def numbered(self, index: Size) -> tuple[tuple[Any, ...], Scalar]:
        """As `np.ndenumerate` gives it."""
        return tuple(map(integer, self._place(index))), self._element(index)

    def as_tensor(self) -> Tensor:
        return shaping.flat_values(self._array)

    def settled(self) -> Any:
        """A view of an array in C order, and a read-only copy of any other."""
        array = self._array

        def copied() -> Any:
            copy = shaping.flatten(array)
            copy.writeable = False
            return copy

        return branch(layout.is_contiguous(array), lambda: shaping.ravel(array), copied)

    def get(self, key: Any) -> Any:
        return unlisted("placing.flat_get", ".flat")(self._array, key)

    def put(self, key: Any, value: Any) -> None:
        for operand in (key, value):
            overlaps.refuse_overlap(self._array, operand, "a write through `.flat`")
        unlisted("placing.flat_put", ".flat")(self._array, key, value)
