"""The memory of a container that grows at run time."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from anyshape.dialect import dims
from anyshape.dialect.dims import Size
from anyshape.dialect.types import DType
from anyshape.frontend import memory, numbers, operands
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch
from anyshape.frontend.registry import unlisted
from anyshape.frontend.tensors import Shape, Tensor, Window
from anyshape.frontend.values import Array, integer

_FIRST_CAPACITY = 16


class Buffer:
    """A line of values that doubles when it is full. Joins carry its state."""

    def __init__(self, dtype: DType, site: Hashable = None) -> None:
        first = memory.to_buffer(operands.undefined((_FIRST_CAPACITY,), dtype))
        self.state: dict[str, Any] = current().label({"line": first, "used": 0}, site)
        current().heap.adopt(self.state)

    @classmethod
    def of(cls, state: dict[str, Any]) -> Buffer:
        found = cls.__new__(cls)
        found.state = state
        return found

    @property
    def line(self) -> Array:
        found: Array = self.state["line"]
        return found

    @property
    def used(self) -> Size:
        found = numbers.size_of(self.state["used"])
        current().facts.assume(dims.all_of(dims.le(0, found), dims.le(found, dims.MAX_SIZE)))
        return found

    def set(self, **changes: Any) -> None:
        current().heap.touch(self.state)
        self.state.update(changes)

    def window(self, start: Size, shape: Shape) -> Array:
        terms = [(0, axis, dims.product(shape[axis + 1 :])) for axis in range(len(shape))]
        return memory.view(self.line, Window(shape, [start], terms))

    def resize(self, length: Size) -> None:
        used, moved = self.used, unlisted("list_methods.moved", "").function

        def grow() -> None:
            self.set(line=moved(self.line, integer(used), integer(2 * length)))

        branch(dims.lt(self.line.sizes[0], length), grow)
        self.set(used=integer(length))

    def add(self, values: Tensor) -> None:
        start = self.used
        self.resize(start + dims.product(values.shape))
        memory.write(self.window(start, values.shape), values)

    def move(self, source: Size, target: Size, count: Size) -> None:
        memory.write(self.window(target, (count,)), memory.read(self.window(source, (count,))))
