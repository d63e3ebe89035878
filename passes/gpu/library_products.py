"""Offers the products of a kernel to cuBLASLt. The runtime takes those that are large enough.

Where the kernel only stores them, they go straight to their place. Otherwise they go to new arrays,
and the epilogue is a kernel of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, body, ops_of
from anyshape.dialect.builder import Builder, is_number, known
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import replace, uses
from anyshape.passes.analysis.accesses import indices_of
from anyshape.passes.gpu.factors import factor_of
from anyshape.passes.gpu.matmul import dots_of
from anyshape.passes.gpu.schedules import pointwise
from anyshape.passes.gpu.walking import Walker
from anyshape.passes.gpu.words import Word
from anyshape.passes.kernels.building import allocate, load, shape_of, volume

# With fewer terms a product is bound by memory, and a second pass over it costs too much.
_LEAST_DEPTH = 32


def offer_products(builder: Builder, kernel: Op) -> Word | None:
    """Gives whether the kernel's work is done, or None if it never can be."""
    dots = dots_of(kernel)
    left, right, *places = dots[0].operands
    dtype, depth = type_of(left).dtype, shape_of(builder, left)[-1]
    if dtype.kind != "f" or type_of(right).dtype != dtype or type_of(left).rank != len(places):
        return None
    if type_of(dots[0].result).dtype.itemsize != max(dtype.itemsize, 4):
        return None
    if stores := _plain_stores(kernel):
        targets = [(each.operands[0], indices_of(each)) for each in stores]
        return _multiply_all(builder, dots, targets)
    if isinstance(terms := known(depth), int) and terms < _LEAST_DEPTH:
        return None
    return _with_epilogue(builder, kernel, Word(builder, depth) > _LEAST_DEPTH - 1)


def _plain_stores(kernel: Op) -> list[Op]:
    """The store of each product, if the kernel at most rounds them to the factors' dtype."""
    stores, ops, axes = [], set(ops_of(body(kernel))[:-1]), set(body(kernel).arguments)
    for dot in dots_of(kernel):
        way = [dot, *(user for user, _ in uses(dot.result))]
        if way[-1].name == "ash.cast" and _is_like(way[-1].result, dot.operands[0]):
            way += [user for user, _ in uses(way[-1].result)]
        if [op.name for op in way[1:]] not in (["ash.store"], ["ash.cast", "ash.store"]):
            return []
        walked = [index for index in indices_of(way[-1]) if not is_number(index, 0)]
        if len(walked) != len(axes) or set(walked) != axes or not axes <= {*dot.operands}:
            return []
        stores.append(way[-1])
        ops -= set(way)
    return [] if ops else stores


def _is_like(value: Value, ref: Value) -> bool:
    return type_of(value).dtype == type_of(ref).dtype


def _with_epilogue(builder: Builder, kernel: Op, is_deep: Word) -> Word:
    dots = dots_of(kernel)
    shape, dtype = _sizes(builder, dots[0])[:-1], type_of(dots[0].result).dtype

    def would_take() -> Word:
        steps = [Word(builder, volume(builder, shape[k + 1 :])) for k in range(len(shape))]
        out = [is_deep.like(0), *(step * dtype.itemsize for step in steps)]
        return _offer(builder, dots[0], dtype.itemsize, out)

    def attempt() -> Word:
        refs = [allocate(builder, dtype, shape) for _ in dots]
        is_done = _multiply_all(builder, dots, [(ref, None) for ref in refs])
        is_done.then(partial(_epilogue, builder, kernel, refs))
        for ref in refs:
            builder.op("ash.release", [ref])
        return is_done

    return _and_then(_and_then(is_deep, would_take), attempt)


def _epilogue(builder: Builder, kernel: Op, refs: list[Value]) -> None:
    rest = builder.clone(kernel, {})
    for dot, ref in zip(dots_of(rest), refs, strict=True):
        replace(dot, [load(Builder.before(dot), ref, list(dot.operands)[2:])])
    pointwise(Walker(Builder.before(rest), rest))
    rest.erase()


def _and_then(flag: Word, second: Callable[[], Word]) -> Word:
    arms = (lambda: [second().ir]), (lambda: [flag.builder.flag(False)])
    return flag.like(flag.builder.branch(flag.ir, [types.FLAG], *arms)[0])


def _multiply_all(
    builder: Builder, dots: list[Op], targets: Sequence[tuple[Value, Sequence[Value] | None]]
) -> Word:
    """A target is an array, with its subscripts unless they are the product's own."""

    def multiply(dot: Op, ref: Value, subscripts: Sequence[Value] | None) -> Word:
        strides = [builder.stride(ref, axis) for axis in range(type_of(ref).rank)]
        if subscripts is not None:
            along = dict(zip(subscripts, strides, strict=True))
            strides = [along.get(place, builder.size(0)) for place in list(dot.operands)[2:]]
        out = [builder.value("ash.address", [ref], types.SIZE), *strides]
        return _offer(builder, dot, type_of(ref).dtype.itemsize, [Word(builder, v) for v in out])

    is_done = Word(builder, builder.flag(True))
    for dot, target in zip(dots, targets, strict=True):
        is_done = _and_then(is_done, partial(multiply, dot, *target))
    return is_done


def _sizes(builder: Builder, dot: Op) -> list[Value]:
    """The leading sizes, the rows, the columns and the terms."""
    *row_shape, depth = shape_of(builder, dot.operands[0])
    return [*row_shape, shape_of(builder, dot.operands[1])[-1], depth]


def _offer(builder: Builder, dot: Op, itemsize: int, out: list[Word]) -> Word:
    """`out` is the result's address and its strides."""
    sizes, rank = _sizes(builder, dot), len(out) - 1
    left = factor_of(builder, dot.operands[0], rank, rank - 2)
    right = factor_of(builder, dot.operands[1], rank, rank - 1)
    words: list[Word | Value | int] = [itemsize, left.dtype.itemsize, len(sizes), *sizes, *out, 0]
    words += [left.start, *left.steps, 0, *left.summed]
    words += [right.start, *right.steps[:-1], 0, right.steps[-1], *right.summed]
    operands = [Word(builder, word).ir for word in words]
    return Word(builder, builder.value("ash.offer_product", operands, types.FLAG))
