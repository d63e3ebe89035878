"""Functions that give the same elements in another shape, as a view where NumPy does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anyshape.dialect import dims, types
from anyshape.dialect.dims import Size
from anyshape.frontend import layout, memory, numbers, operands, overlaps, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch, resolving
from anyshape.frontend.numpy import subscripts
from anyshape.frontend.operands import array, axes_of, one_axis
from anyshape.frontend.registry import implements
from anyshape.frontend.signals import unsupported
from anyshape.frontend.tensors import Shape, Tensor, Window
from anyshape.frontend.values import Array, Scalar, constant, integer, is_integer


def rearranged(source: Array, axes: Sequence[int | None]) -> Array:
    return memory.view(source, Window.of_axes(source.sizes, axes))


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    if isinstance(a, Scalar):
        return a
    source = array(a)
    order = list(reversed(range(source.ndim))) if axes is None else axes_of(axes, source.ndim)
    if len(order) != source.ndim:
        raise ValueError("axes don't match array")
    return rearranged(source, order)


@implements(method="transpose")
def transpose_method(a: Any, *axes: Any) -> Any:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, method="swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    source = array(a)
    order, (i, j) = list(range(source.ndim)), (one_axis(k, source.ndim) for k in (axis1, axis2))
    order[i], order[j] = j, i
    return rearranged(source, order)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any) -> Array:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    whole = array(a)
    moved, places = axes_of(source, whole.ndim), axes_of(destination, whole.ndim)
    order = [axis for axis in range(whole.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return rearranged(whole, order)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Array:
    source = array(a)
    rank = source.ndim + (len(axis) if isinstance(axis, (tuple, list)) else 1)
    new, old = axes_of(axis, rank), iter(range(source.ndim))
    return rearranged(source, [None if place in new else next(old) for place in range(rank)])


@implements(np.squeeze, method="squeeze")
def squeeze(a: Any, axis: Any = None) -> Any:
    if isinstance(a, Scalar):
        return a
    source = array(a)
    if axis is not None:
        dropped = axes_of(axis, source.ndim)
        single = dims.all_of(*(dims.eq(source.sizes[each], 1) for each in dropped))
        message = ("cannot squeeze out an axis whose size is not 1, of shape ", source.sizes)
        current().require(single, ValueError, *message)
        return rearranged(source, [each for each in range(source.ndim) if each not in dropped])

    def from_axis(first: int, kept: list[int]) -> Any:
        if first == source.ndim:
            return rearranged(source, kept)
        return branch(
            dims.eq(source.sizes[first], 1),
            lambda: from_axis(first + 1, kept),
            lambda: from_axis(first + 1, [*kept, first]),
        )

    if sum(current().facts.prove(dims.eq(size, 1)) is None for size in source.sizes) > 4:
        unsupported("squeezing so many axes whose sizes may be 1", "name the axis")
    return from_axis(0, [])


def _register_at_least(function: Any, axes_by_rank: list[list[int | None]]) -> None:
    @implements(function)
    def at_least(*arys: Any) -> Any:
        found = [
            rearranged(each, axes_by_rank[each.ndim]) if each.ndim < len(axes_by_rank) else each
            for each in map(array, arys)
        ]
        return found[0] if len(found) == 1 else tuple(found)


_register_at_least(np.atleast_1d, [[None]])
_register_at_least(np.atleast_2d, [[None, None], [None, 0]])
_register_at_least(np.atleast_3d, [[None, None, None], [None, 0, None], [0, 1, None]])


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    source = array(m)
    flipped = axes_of(axis, source.ndim)
    steps = (-1 if each in flipped else None for each in range(source.ndim))
    return subscripts.get(source, tuple(slice(None, None, step) for step in steps))


@implements(np.broadcast_to, creates=True)
def broadcast_to(array: Any, shape: Any, subok: Any = False) -> Array:
    source, sizes, emitter = operands.array(array), operands.sizes(shape), current()
    allowed = dims.all_of(*(dims.le(0, size) for size in sizes))
    emitter.require(allowed, ValueError, "all elements of broadcast shape must be non-negative")
    total = _count([dims.maximum(size, 1) for size in sizes])
    emitter.require(dims.le(total, dims.MAX_SIZE), ValueError, "the shape ", sizes, " is too big")
    message = ("cannot broadcast an array of shape ", source.sizes, " to ", sizes)
    tensors.require_stretchable(source.sizes, sizes, *message)
    stretched = memory.view(source, Window.stretching(source.sizes, sizes))
    stretched.writeable = False
    return stretched


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Array, ...]:
    arrays = list(map(array, args))
    shape = tensors.common_shape([each.sizes for each in arrays])
    views = tuple(memory.view(each, Window.stretching(each.sizes, shape)) for each in arrays)
    for each, view in zip(arrays, views, strict=True):
        if view.ir != each.ir:
            overlaps.note_broadcast(view)
    return views


@implements(np.broadcast_shapes)
def broadcast_shapes(*args: Any) -> tuple[Any, ...]:
    return tuple(map(integer, tensors.common_shape(list(map(operands.sizes, args)))))


def _count(sizes: Sequence[Size]) -> Size:
    """The product of sizes that the user gave, which may be beyond any array's."""
    emitter, total = current(), dims.product(sizes)
    if emitter.facts.bounds(total)[1] > dims.INT_MAX:
        rough = tensors.constant(1, types.F64)
        for size in sizes:
            factor = tensors.of_size(dims.maximum(size, 1)).cast(types.F64)
            rough = tensors.apply("multiply", rough, factor)
        too_big = tensors.apply("less", rough.number(2.0**62), rough)
        emitter.forbid(too_big.ir, ValueError, "the shape ", tuple(sizes), " is too big")
    return total


def _resolved(old: Shape, asked: Shape) -> Shape:
    """The shape with its one negative size worked out, and checked against the old one."""
    emitter, total = current(), dims.product(old)
    message = ("cannot reshape array of shape ", old, " into shape ", asked)
    unknown = [emitter.facts.reduce(dims.lt(size, 0)) for size in asked]
    for index, first in enumerate(unknown):
        one = dims.negation(dims.all_of(first, dims.any_of(*unknown[index + 1 :])))
        emitter.require(one, ValueError, "can only specify one unknown dimension")
    factors = [dims.choose(test, 1, size) for test, size in zip(unknown, asked, strict=True)]
    known = dims.product(factors)
    if known == 0 or dims.mod(total, known) != 0:
        _count(factors)
    inferred = dims.any_of(*unknown)
    divides = dims.all_of(
        *(dims.ne(factor, 0) for factor in factors), dims.eq(dims.mod(total, known), 0)
    )
    fits = dims.any_of(
        dims.all_of(inferred, divides), dims.all_of(dims.negation(inferred), dims.eq(known, total))
    )
    emitter.require(fits, ValueError, *message)
    missing = dims.floordiv(total, known)
    shape = tuple(
        dims.choose(test, missing, size) for test, size in zip(unknown, asked, strict=True)
    )
    for size in shape:
        emitter.facts.assume(dims.le(0, size))
    return shape


def _same_but_for_ones(old: Shape, new: Shape) -> list[int | None] | None:
    kept = [axis for axis, size in enumerate(old) if size != 1]
    if [old[axis] for axis in kept] != [size for size in new if size != 1]:
        return None
    return [None if size == 1 else kept.pop(0) for size in new]


def reshaped(source: Array, shape: Shape) -> Any:
    """In C order, to a shape that is known to have as many elements."""
    emitter = current()
    memory.check_rank(len(shape))
    old, shape = (tuple(map(emitter.facts.simplify, each)) for each in (source.sizes, shape))
    if (axes := _same_but_for_ones(old, shape)) is not None:
        result = rearranged(source, axes)
    else:
        kind = types.ref(source.dtype, len(shape))
        ref = emitter.value("ash.reshape", [source.ir, *emitter.compute_all(shape)], kind)
        result = Array(ref, shape, source.memory, source.writeable)
        if not source.writeable:  # a copy may be written
            return _writeable_if_copied(source, result)
    result.contiguous = source.contiguous
    return result


def _writeable_if_copied(source: Array, result: Array) -> Any:
    emitter = current()
    shared = emitter.value("ash.overlaps", [source.ir, result.ir], types.FLAG)
    copy = Array(result.ir, result.sizes, result.memory)
    is_view = dims.any_of(emitter.condition(shared), *(dims.eq(size, 0) for size in source.sizes))
    return branch(is_view, lambda: result, lambda: copy)


def _order(order: Any) -> str:
    letter = constant(order, "`order`") or "C"
    if not isinstance(letter, str) or letter.upper() not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {letter!r})")
    return letter.upper()


def _in_c_or_f(source: Array, order: str, use: Callable[[str], Any]) -> Any:
    fortran = layout.is_fortran(source) if order == "A" else order == "F"
    return branch(fortran, lambda: use("F"), lambda: use("C"))


def require_view(source: Array, result: Array, error: type[Exception], message: str) -> None:
    if not source.contiguous:
        emitter = current()
        shared = emitter.value("ash.overlaps", [source.ir, result.ir], types.FLAG)
        empty = (dims.eq(size, 0) for size in source.sizes)
        emitter.require(dims.any_of(emitter.condition(shared), *empty), error, message)


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: Any = None) -> Any:
    given, order = array(a), _order(order)
    if order == "K":
        raise ValueError("order 'K' is not permitted for reshaping")
    sizes = _resolved(memory.shape_now(given), operands.sizes(shape))
    copies = None if copy is None else operands.flag(copy, "copy")

    def in_order(letter: str) -> Any:
        source = memory.to_buffer(tensors.in_order(memory.read(given), letter)) if copies else given
        if letter == "C":
            return reshaped(source, sizes)
        return resolving(transpose, reshaped(transpose(source), sizes[::-1]))

    result = _in_c_or_f(given, order, in_order)
    if copies is False:
        message = "Unable to avoid creating a copy while reshaping."
        resolving(lambda found: require_view(given, found, ValueError, message), result)
    return result


@implements(method="reshape")
def reshape_method(a: Any, *shape: Any, order: Any = "C", copy: Any = None) -> Any:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


def _flat_copy(source: Array) -> Any:
    copy = memory.to_buffer(tensors.in_order(memory.read(source)))
    return reshaped(copy, (dims.product(copy.sizes),))


@implements(method="flatten")
def flatten(a: Any, order: Any = "C") -> Any:
    source, order = array(a), _order(order)
    if order != "K":
        return _in_c_or_f(source, order, lambda letter: _flat_copy(_turned(source, letter)))
    values = memory.read(source)
    copy = memory.to_buffer(layout.elected(values, [values]))
    return reshaped(layout.in_memory_order(copy), (dims.product(copy.sizes),))


def _turned(source: Array, letter: str) -> Any:
    return transpose(source) if letter == "F" else source


@implements(np.ravel, method="ravel")
def ravel(a: Any, order: Any = "C") -> Any:
    source, order = array(a), _order(order)
    shape = (dims.product(source.sizes),)

    def in_order(letter: str) -> Any:
        walked = layout.in_memory_order(source) if letter == "K" else _turned(source, letter)
        return branch(
            layout.is_contiguous(walked),
            lambda: reshaped(walked, shape),
            lambda: flatten(source, letter),
        )

    return in_order("K") if order == "K" else _in_c_or_f(source, order, in_order)


def flat_values(a: Any) -> Tensor:
    """The values in C order, along one axis."""
    source = array(a)
    readable = Array(source.ir, source.sizes, source.memory)
    return memory.read(reshaped(readable, (dims.product(source.sizes),)))


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: Any = False, writeable: Any = False
) -> Array:
    source, lengths = array(x), operands.sizes(window_shape)
    listed = range(source.ndim) if axis is None else [axis] if is_integer(axis) else axis
    axes = [one_axis(each, source.ndim) for each in listed]
    if len(axes) != len(lengths):
        raise ValueError("window_shape must have one size for each axis that it slides along")
    sizes = list(source.sizes)
    for each, length in zip(axes, lengths, strict=True):
        fits = dims.all_of(dims.le(0, length), dims.le(length, sizes[each]))
        current().require(
            fits, ValueError, "a window of ", length, " does not fit in ", sizes[each]
        )
        sizes[each] = sizes[each] - length + 1
    terms = [(each, own, 1) for own, each in enumerate([*range(source.ndim), *axes])]
    windows = memory.view(source, Window((*sizes, *lengths), [0] * source.ndim, terms))
    if operands.flag(writeable, "writeable"):
        unsupported("a sliding window that can be written to", "write to slices of the array")
    windows.writeable = False
    return windows


@implements(np.diagonal, method="diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    source, shift = array(a), numbers.size_of(offset)
    if source.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    rows, columns = axes_of((axis1, axis2), source.ndim)
    shift = dims.maximum(dims.minimum(shift, dims.MAX_SIZE), -dims.MAX_SIZE)
    starts: list[Size] = [0] * source.ndim
    starts[rows], starts[columns] = dims.maximum(-shift, 0), dims.maximum(shift, 0)
    length = dims.maximum(dims.minimum(*(source.sizes[k] - starts[k] for k in (rows, columns))), 0)
    others = Window.of_axes(
        source.sizes, [k for k in range(source.ndim) if k not in (rows, columns)]
    )
    terms = [*others.terms, (rows, len(others.shape), 1), (columns, len(others.shape), 1)]
    line = memory.view(source, Window((*others.shape, length), starts, terms))
    line.writeable = False
    return line
