"""A weight as a file holds it: in the order of its memory, without what the program never reads."""

from __future__ import annotations

import math
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anyshape.runtime.archive import ArchiveReader, filling
from anyshape.runtime.signature import DTYPES, dtype_name
from anyshape.runtime.weights import Mask

_POSITION = np.dtype("<i8")


class StoredWeight(NamedTuple):
    """`values` are flat, with the axes in `order`. If there are `positions`, they say where each
    value goes, and the other elements are 0."""

    shape: tuple[int, ...]
    order: list[int]
    values: NDArray[Any]
    positions: NDArray[np.int64] | None

    @classmethod
    def of(cls, weight: NDArray[Any], mask: Mask) -> StoredWeight:
        order = sorted(range(weight.ndim), key=lambda axis: -abs(weight.strides[axis]))
        values, positions = weight.transpose(order), None
        if mask is not None:
            mask = mask.transpose(order)
            if np.count_nonzero(mask) * (weight.itemsize + _POSITION.itemsize) < weight.nbytes:
                values, positions = values[mask], np.flatnonzero(mask)
            else:
                values = np.where(mask, values, weight.dtype.type(0))
        return cls(weight.shape, order, np.ascontiguousarray(values).reshape(-1), positions)

    @classmethod
    def read(
        cls,
        archive: ArchiveReader,
        name: str,
        dtype: str,
        shape: list[int],
        order: list[int],
        count: int | None = None,
    ) -> StoredWeight:
        data, positions = archive.read(name), None
        if data.size != (math.prod(shape) if count is None else count) * DTYPES[dtype].itemsize:
            raise ValueError(f"a weight of shape {shape} has {data.size} bytes")
        if count is not None:
            packed = archive.read(f"{name}.steps").data
            steps = zlib.decompressobj().decompress(packed, count * _POSITION.itemsize + 1)
            positions = np.frombuffer(steps, _POSITION).reshape(count).cumsum()
        return cls(tuple(shape), order, data.view(DTYPES[dtype]), positions)

    def to_json(self) -> dict[str, Any]:
        fields = {"dtype": dtype_name(self.values.dtype), "shape": self.shape, "order": self.order}
        return fields if self.positions is None else fields | {"count": self.values.size}

    def members(self, name: str) -> dict[str, memoryview]:
        members = {name: self.values.view(np.uint8).data}
        if self.positions is not None:
            steps = np.diff(self.positions, prepend=0).astype(_POSITION)
            members[f"{name}.steps"] = memoryview(zlib.compress(steps.tobytes()))
        return members

    def array(self) -> NDArray[Any]:
        if self.positions is None:
            return self._shaped(self.values)
        with filling(math.prod(self.shape) * self.values.itemsize) as data:
            data.view(self.values.dtype)[self.positions] = self.values
        return self._shaped(data.view(self.values.dtype))

    def mask(self) -> Mask:
        if self.positions is None:
            return None
        flat = np.zeros(math.prod(self.shape), bool)
        flat[self.positions] = True
        return self._shaped(flat)

    def _shaped(self, flat: NDArray[Any]) -> NDArray[Any]:
        dense = flat.reshape([self.shape[axis] for axis in self.order])
        return dense.transpose([self.order.index(axis) for axis in range(len(self.shape))])
