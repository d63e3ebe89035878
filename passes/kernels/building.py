"""New arrays and kernels, for the passes that write their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import DType, type_of


def shape_of(builder: Builder, ref: Value) -> list[Value]:
    return [builder.value("ash.dim", [ref], types.SIZE, axis=k) for k in range(type_of(ref).rank)]


def volume(builder: Builder, sizes: Sequence[Value | int]) -> Value:
    one: Value | int = 1
    return builder.size(reduce(builder.multiply, sizes, one))


def allocate(builder: Builder, dtype: DType, sizes: Sequence[Value]) -> Value:
    """A new array in C order."""
    steps = [volume(builder, sizes[axis + 1 :]) for axis in range(len(sizes))]
    return builder.value("ash.alloc", [*sizes, *steps], types.ref(dtype, len(sizes)), zeroed=False)


def load(builder: Builder, ref: Value, indices: Sequence[Value] = ()) -> Value:
    return builder.value("ash.load", [ref, *indices], types.scalar(type_of(ref).dtype))


def new_kernel(
    builder: Builder, sizes: Sequence[Value], work: Callable[[list[Value]], object]
) -> Op:
    """An unordered kernel. With no sizes, it has one point."""
    domain = list(sizes) or [builder.size(1)]
    kernel = builder.op("ash.kernel", domain, regions=1, ordered=False)
    with builder.region(kernel, 0, [types.SIZE] * len(domain)) as indices:
        work(indices[: len(sizes)])
        builder.end()
    return kernel
