"""New arrays, views, kernels and indices, for the passes that write their own."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import reduce

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value
from anyshape.dialect.builder import Builder, is_number
from anyshape.dialect.types import DType, type_of
from anyshape.dialect.views import Term, View
from anyshape.passes.analysis.indices import Index, Monomial

Range = tuple[Value, Value]  # a start and a size


def shape_of(builder: Builder, ref: Value) -> list[Value]:
    return [builder.dim(ref, k) for k in range(type_of(ref).rank)]


def volume(builder: Builder, sizes: Sequence[Value | int]) -> Value:
    one: Value | int = 1
    return builder.size(reduce(builder.multiply, sizes, one))


def allocate(builder: Builder, dtype: DType, sizes: Sequence[Value]) -> Value:
    """A new array in C order."""
    steps = [volume(builder, sizes[axis + 1 :]) for axis in range(len(sizes))]
    return builder.value("ash.alloc", [*sizes, *steps], types.ref(dtype, len(sizes)), zeroed=False)


def allocate_like(builder: Builder, model: Value, sizes: Sequence[Value]) -> Value:
    """A new array with the dtype of another, and its order of axes."""
    steps = [builder.stride(model, axis) for axis in range(len(sizes))]
    layout = builder.op("ash.layout", [*sizes, *steps], [types.SIZE] * len(sizes), rule="like")
    return builder.value("ash.alloc", [*sizes, *layout.results], model.type, zeroed=False)


def cut(host: Builder, ref: Value, box: Sequence[Range]) -> Value:
    """A view of these ranges of its first axes."""
    whole = [(host.size(0), size) for size in shape_of(host, ref)[len(box) :]]
    starts, sizes = zip(*box, *whole, strict=True)
    return host.view(ref, View(sizes, starts, [Term(k, k, 1) for k in range(len(sizes))]))


def copy_border(
    host: Builder, target: Value, source: Value, shape: Sequence[Value], box: Sequence[Range]
) -> None:
    """Copies all that lies outside a box."""
    zero = host.size(0)
    for axis, ((start, size), length) in enumerate(zip(box, shape, strict=True)):
        stop = host.size(host.add(start, size))
        sides = [(zero, start)] * (not is_number(start, 0))
        sides += [(stop, host.apply("subtract", length, stop))] * (stop != length)
        for side in sides:
            slab = [*box[:axis], side, *((zero, each) for each in shape[axis + 1 :])]
            host.op("ash.copy", [cut(host, ref, slab) for ref in (target, source)])


def dense_buffer(builder: Builder, tensor: Value) -> Value:
    """A new array in C order that holds a tensor."""
    return builder.to_buffer(builder.value("ash.in_order", [tensor], tensor.type, order="C"))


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


def emit(builder: Builder, index: Index) -> Value:
    zero: Value | int = 0
    terms = (reduce(builder.multiply, monomial, n) for monomial, n in index.terms.items())
    return builder.size(reduce(builder.add, terms, zero))


def position(host: Builder, builder: Builder, index: Index, inside: Container[Value]) -> Value:
    """An index as a start and steps, which `host` computes, and the values `inside` a kernel."""
    steps: dict[Monomial, Index] = {}
    for monomial, number in index.terms.items():
        moving = Monomial(atom for atom in monomial if atom in inside)
        fixed = Monomial(atom for atom in monomial if atom not in inside)
        steps[moving] = steps.get(moving, Index()) + Index([(fixed, number)])
    start = steps.pop(Monomial(), Index())
    if not steps or (not start.terms and list(steps.values()) == [Index.of(1)]):
        return emit(builder if steps else host, index)
    pairs = [(emit(host, step), emit(builder, Index([(each, 1)]))) for each, step in steps.items()]
    numbers = [emit(host, start), *(number for pair in pairs for number in pair)]
    return builder.position(*numbers)
