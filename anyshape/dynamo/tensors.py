"""From tensors to arrays and back, without copies."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import to_dlpack

from anyshape.dynamo import devices
from anyshape.dynamo.sizes import Symbols
from anyshape.runtime.errors import Error


class _Lent:
    """`Tensor.numpy` would forbid resizing the tensor for good, and its `__dlpack__` is slow."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __dlpack__(self, **options: object) -> Any:
        return to_dlpack(self._tensor)


def as_argument(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    if value.dtype is torch.bfloat16:
        value = value.float()
    if value.is_conj() or value.is_neg():
        value = value.resolve_conj().resolve_neg()
    if value._is_zerotensor():  # it has no memory
        value = torch.zeros(value.shape, dtype=value.dtype, device=value.device)
    return value.detach() if devices.is_on_gpu(value) else np.from_dlpack(_Lent(value))


def storages_of(values: Iterable[Any]) -> set[int]:
    return {each.untyped_storage().data_ptr() for each in values if isinstance(each, torch.Tensor)}


class Result:
    """Gives a result the device, dtype and strides that it has in PyTorch, as later views need."""

    def __init__(self, example: Any, symbols: Symbols) -> None:
        self._device, self._dtype, self._rank = example.device, example.dtype, example.ndim
        self._layout = symbols.formula([*example.shape, *example.stride()])
        self._order = example.dim_order() if self._layout is None and example.ndim > 1 else None

    def __call__(self, array: Any, symbols: Mapping[str, int], taken: set[int]) -> Any:
        """`taken` has the storages on the GPU that are another tensor's. It gets this one's."""
        if isinstance(array, torch.Tensor):
            tensor, storages = array, storages_of([array])
            is_own = not tensor.storage_offset() and storages.isdisjoint(taken)
            taken |= storages
        else:
            array = np.asarray(array)
            if not array.flags.writeable or min(array.strides, default=0) < 0:
                array = array.copy()
            tensor, is_own = torch.from_numpy(array), True
        shape, strides = self._expected(sizes := tuple(array.shape), symbols)
        if shape != sizes:
            raise Error(f"internal error: a result has the shape {sizes}, and not {shape}")
        if is_own and tensor.dtype is self._dtype and tensor.device == self._device:
            if (found := tensor.stride()) == strides:
                return tensor
            axes = zip(shape, found, strides, strict=True)
            if 0 not in shape and all(size == 1 or ours == theirs for size, ours, theirs in axes):
                return tensor.as_strided_(shape, strides)
        copy = torch.empty_strided(shape, strides, dtype=self._dtype, device=self._device)
        return copy.copy_(tensor)

    def _expected(
        self, shape: tuple[int, ...], symbols: Mapping[str, int]
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        if self._layout is not None:
            numbers = self._layout(symbols)
            return numbers[: self._rank], numbers[self._rank :]
        strides, step = [1] * self._rank, 1
        for axis in reversed(self._order or ()):
            strides[axis], step = step, step * max(shape[axis], 1)
        return shape, tuple(strides)
