"""Weights that stay integers, with the scales and zero points that make numbers of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Quantized:
    """It stands for `(steps - zero) * scale`. Along each axis, one scale and one zero point serve a
    block of so many `steps`. Those are `int8` or `uint8`, and fit in `bits`."""

    steps: NDArray[Any]
    scale: NDArray[np.float32]
    zero: NDArray[np.float32]
    blocks: tuple[int, ...]
    bits: int
    dtype: np.dtype[Any]

    @classmethod
    def of(
        cls, steps: NDArray[Any], scale: Any, zero: Any, axis: int, block: int = 0, bits: int = 8
    ) -> Quantized:
        """There is one scale, one for each index of `axis`, or one for each `block` along it."""
        scale = np.asarray(scale)
        zero = np.asarray(0 if zero is None else zero).astype(np.float32)
        blocks = [1 if block else max(size, 1) for size in steps.shape]
        if block or max(scale.size, zero.size) > 1:
            blocks[axis] = block or 1
        shape = tuple(-(-size // each) for size, each in zip(steps.shape, blocks, strict=True))
        for each in (scale, zero):
            if each.size != 1 and each.shape != (shape if block else (shape[axis],)):
                raise ValueError(
                    f"scales or zero points of shape {each.shape} do not suit {steps.shape} weights"
                )
        scales, zeros = (
            np.broadcast_to(each.astype(np.float32).reshape(() if each.size == 1 else shape), shape)
            for each in (scale, zero)
        )
        octets = steps.astype("u1" if steps.dtype.name.startswith("u") else "i1", copy=False)
        return cls(octets, scales, zeros, tuple(blocks), bits, scale.dtype)

    def signed(self) -> Quantized:
        """The same numbers, with steps in the signed range of their bits."""
        if self.steps.dtype.kind == "i":
            return self
        half = 1 << self.bits - 1
        return replace(self, steps=(self.steps - np.uint8(half)).view("i1"), zero=self.zero - half)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.steps.shape

    @property
    def ndim(self) -> int:
        return self.steps.ndim

    @property
    def T(self) -> Quantized:
        return self.transpose(range(self.ndim)[::-1])

    def transpose(self, order: Sequence[int]) -> Quantized:
        steps, scale, zero = (each.transpose(order) for each in (self.steps, self.scale, self.zero))
        blocks = tuple(self.blocks[axis] for axis in order)
        return replace(self, steps=steps, scale=scale, zero=zero, blocks=blocks)

    @property
    def is_by_column(self) -> bool:
        """Whether the scale changes at most along the last axis."""
        return all(size == 1 for size in self.scale.shape[:-1])

    def spread(self, factors: NDArray[Any], axes: Sequence[int] | None = None) -> NDArray[Any]:
        """Scales or zero points, such that they broadcast against the steps along these axes."""
        for axis in range(self.ndim) if axes is None else axes:
            if 1 < factors.shape[axis] < self.shape[axis]:
                factors = factors.take(np.arange(self.shape[axis]) // self.blocks[axis], axis)
        return factors

    @cached_property
    def values(self) -> NDArray[Any]:
        centred = self.steps - self.spread(self.zero)
        return fixed((centred * self.spread(self.scale)).astype(self.dtype, copy=False))


def plain(weight: Any) -> Any:
    """The numbers of a weight that may be quantized."""
    return weight.values if isinstance(weight, Quantized) else weight


def fixed(values: Any) -> NDArray[Any]:
    """What was computed from weights, as a weight. A NumPy scalar would go into the code."""
    weight = np.asarray(values)
    weight.flags.writeable = False
    return weight
