"""`a[key]` and `a[key] = value`, with masks and arrays of indices."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Size
from anyshape.dialect.types import BOOL, I64, DType
from anyshape.frontend import layout, memory, operands, overlaps, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch
from anyshape.frontend.mixed_numbers import dtype_of, is_exact
from anyshape.frontend.numpy.formulas import select, with_number
from anyshape.frontend.slicing import window_of
from anyshape.frontend.tensors import Shape, Tensor, Window, apply
from anyshape.frontend.values import Array, Scalar, Symbolic, is_integer, python_type

_WHOLE = slice(None)
_VALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean "
    "arrays are valid indices"
)


class _Key(NamedTuple):
    view: Array  # after the basic indices
    arrays: list[tuple[int, Tensor]]  # each with the first axis of the view that it indexes
    place: int  # where the axes of the index arrays stand in the result
    is_element: bool
    copies: bool  # a 0-d array stood for an integer

    @property
    def mask(self) -> tuple[int, Tensor] | None:
        only = len(self.arrays) == 1 and self.arrays[0][1].dtype == BOOL
        return self.arrays[0] if only else None


def _item(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    kind = python_type(item)
    if kind in (bool, np.bool_) or (kind is np.ndarray and item.dtype == BOOL and not item.ndim):
        return operands.tensor(item)
    if is_integer(item):
        return item
    if not issubclass(kind, (np.ndarray, list, tuple, range)):
        if isinstance(item, Symbolic) and kind is object:
            item.needed_as("this index")
        raise IndexError(_VALID)
    index = operands.tensor(item)
    if kind is not np.ndarray and 0 in index.shape:
        index = index.cast(I64)
    if index.dtype.kind not in "biu":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    return index


def _axes_taken(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype == BOOL:
        return len(item.shape)
    return 0 if item is None or item is ... else 1


def _parse(array: Array, key: Any) -> _Key:
    items = [_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    taken, ellipses = sum(map(_axes_taken, items)), sum(item is ... for item in items)
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if taken > array.ndim:
        raise IndexError(
            f"too many indices for array: array is {array.ndim}-dimensional, "
            f"but {taken} were indexed"
        )
    basic, arrays, advanced = list[Any](), list[tuple[int, Tensor]](), list[int]()
    axis = place = 0
    for number, item in enumerate(items if ellipses else [*items, ...]):
        if item is None or item is ... or isinstance(item, slice):
            added: list[Any] = [_WHOLE] * (array.ndim - taken) if item is ... else [item]
        else:
            place = place if advanced else axis
            advanced.append(number)
            if not isinstance(item, Tensor):
                basic.append(item)
                continue
            # A single boolean is a mask on a new axis.
            arrays.append((axis, item if item.shape else tensors.fill(item, (1,))))
            added = [_WHOLE] * _axes_taken(item) if item.shape else [None]
        basic += added
        axis += len(added)
    view = memory.view(array, window_of(array.sizes, basic))
    for first, index in arrays:
        if index.dtype == BOOL:
            view = _under_mask(view, first, index.shape)
    adjacent = not advanced or advanced[-1] - advanced[0] < len(advanced)
    copies = any(isinstance(item, (Array, np.ndarray)) for item in items)
    return _Key(view, arrays, place if adjacent else 0, not ellipses and not view.ndim, copies)


def _under_mask(view: Array, first: int, shape: Shape) -> Array:
    """The part that a mask covers: all of it, but NumPy lets an empty axis match any other."""
    emitter, stop = current(), first + len(shape)
    sizes = view.sizes[first:stop]
    same = list(map(dims.eq, sizes, shape))
    fits = (dims.any_of(equal, dims.eq(size, 0)) for equal, size in zip(same, shape, strict=True))
    message = ("a boolean index of shape ", shape, " does not match ", sizes)
    emitter.require(dims.all_of(*fits), IndexError, *message)
    if emitter.facts.prove(dims.all_of(*same)):
        return view
    whole = Window.of_axes(view.sizes, range(view.ndim))
    return memory.view(
        view, whole._replace(shape=(*view.sizes[:first], *shape, *view.sizes[stop:]))
    )


def nonzero(mask: Tensor) -> list[Tensor]:
    axes = range(len(mask.shape))
    return [tensors.compress(tensors.iota(mask.shape, axis), mask) for axis in axes]


def in_range(index: Tensor, size: Size, axis: int, shape: Shape) -> Tensor:
    """Checks indices, unless `shape` is empty, and counts negative ones from the end."""
    emitter, may_be_negative = current(), index.dtype.kind == "i" or index.dtype.itemsize == 8
    index = index.cast(I64)
    # Shifted so that the valid indices are the least integers, one maximum finds any other.
    shift = with_number("add", tensors.of_size(size), np.iinfo(I64).min)
    worst = apply("subtract", tensors.reduce("maximum", apply("add", index, shift)), shift)
    found = emitter.symbol(worst.ir)
    inside = dims.all_of(dims.le(-size, found), dims.lt(found, size))
    message = ("index ", worst.ir, f" is out of bounds for axis {axis} with size ", size)
    emitter.require(dims.any_of(inside, *(dims.eq(n, 0) for n in shape)), IndexError, *message)
    if not may_be_negative:
        return index
    sign = with_number("right_shift", index, 63)
    return apply("add", index, apply("bitwise_and", sign, tensors.of_size(size)))


def picked_shape(indices: Iterable[Tensor]) -> Shape:
    complaint = "shape mismatch: indexing arrays could not be broadcast together with shapes"
    return tensors.common_shape([index.shape for index in indices], IndexError, complaint)


class _Lookup(NamedTuple):
    indices: list[Tensor]  # for each axis of the view. Their first axes are the index arrays'.
    order: list[int]  # of those axes in the result
    kept: list[int]  # the axes of the view that no array indexes

    @property
    def shape(self) -> Shape:
        return self.indices[0].shape


def _lookup(key: _Key, before_indices: Callable[[Shape], object] = tuple) -> _Lookup:
    """The function is given the shape of the result, which NumPy checks before the indices."""
    sizes = memory.shape_now(key.view)
    given, unchecked = dict[int, Tensor](), list[int]()
    for first, index in key.arrays:
        if index.dtype == BOOL:
            given.update(enumerate(nonzero(index), first))
        else:
            given[first] = index
            unchecked.append(first)
    picked = picked_shape(given.values())
    kept = [axis for axis in range(len(sizes)) if axis not in given]
    shape = (*picked, *(sizes[axis] for axis in kept))
    memory.check_rank(len(shape))
    others = list(range(len(picked), len(shape)))
    order = [*others[: key.place], *range(len(picked)), *others[key.place :]]
    before_indices(tuple(shape[axis] for axis in order))
    for axis in unchecked:
        given[axis] = in_range(given[axis], sizes[axis], axis, picked)
    leading = Window(shape, [0] * len(picked), [(axis, axis, 1) for axis in range(len(picked))])
    indices = [
        tensors.stretch(given[axis], picked).seen_through(leading)
        if axis in given
        else tensors.iota(shape, len(picked) + kept.index(axis))
        for axis in range(len(sizes))
    ]
    return _Lookup(indices, order, kept)


def _votes(key: _Key, lookup: _Lookup) -> list[Tensor]:
    """The kept axes are innermost, in their order. Without any, the index arrays decide."""
    shape, picked = lookup.shape, len(lookup.shape) - len(lookup.kept)
    votes = []
    if len(lookup.kept) > 1 and not key.view.contiguous:
        pairs = [(axis, picked + place) for place, axis in enumerate(lookup.kept)]
        votes.append(layout.vote(memory.read(key.view), shape, pairs))
    alone = current().facts.reduce(dims.all_of(*(dims.eq(size, 1) for size in shape[picked:])))
    for _, index in key.arrays if alone is not False else ():
        if (rank := len(index.shape)) > 1 and index.dtype != BOOL:
            pairs = [(axis, picked - rank + axis) for axis in range(rank)]
            votes.append(layout.vote(index, shape, pairs, dims.choose(alone, 1, 0)))
    return votes


def get(source: Any, subscript: Any) -> Any:
    key = _parse(operands.array(source), subscript)
    if key.is_element:
        return Scalar(memory.read(key.view).ir)
    if not key.arrays:
        return memory.to_buffer(memory.read(key.view)) if key.copies else key.view
    if key.mask is not None and len(key.mask[1].shape) == key.view.ndim:
        return memory.to_buffer(tensors.compress(memory.read(key.view), key.mask[1]))
    lookup = _lookup(key)
    values = tensors.gather(memory.read(key.view), lookup.indices)
    found = memory.to_buffer(layout.elected(values, _votes(key, lookup)))
    if lookup.order == sorted(lookup.order):
        return found
    return memory.view(found, Window.of_axes(found.sizes, lookup.order))


def put(target: Any, subscript: Any, value: Any) -> None:
    if not isinstance(target, (Array, np.ndarray)):
        raise TypeError(f"'{python_type(target).__name__}' object does not support item assignment")
    array = operands.array(target)
    memory.prepare_write(array)
    key = _parse(array, subscript)
    if not key.arrays:
        _assign_before_a_bad_item(key.view, value)
    values = (operands.tensor if key.arrays else operands.element)(value, array.dtype)
    takes_truth = array.dtype == BOOL and isinstance(value, (Array, np.ndarray))  # of one element
    if key.is_element and values.shape and not takes_truth:
        error = TypeError if array.dtype.kind == "c" else ValueError
        raise error("setting an array element with a sequence.")
    if not key.arrays:
        if isinstance(value, (list, tuple)) and len(values.shape) > key.view.ndim:
            raise ValueError("setting an array element with a sequence.")
        overlaps.refuse_crossing(key.view, value)
        assign(key.view, values)
        return
    items = subscript if isinstance(subscript, tuple) else (subscript,)
    if key.mask is not None and len(items) == 1 and len(key.mask[1].shape) == array.ndim:
        for operand in (value, *items):
            overlaps.refuse_overlap(array, operand, "a masked write")
    if key.mask is None or not _put_under_mask(key.view, *key.mask, values):
        lookup = _lookup(key, partial(_fitted, values))
        values = _fitted(values, tuple(lookup.shape[axis] for axis in lookup.order))
        back = [lookup.order.index(axis) for axis in range(len(lookup.order))]
        values = values.seen_through(Window.of_axes(values.shape, back))
        memory.scatter("assign", key.view, values, lookup.indices)


def combine_at(kind: str, target: Any, subscript: Any, value: Any) -> None:
    """As `ufunc.at`, for a kind of reduction. No element changes if an index is out of range."""
    array = operands.array(target)
    memory.prepare_write(array)
    key, values = _parse(array, subscript), operands.tensor(value, array.dtype)
    lookup = _lookup(key) if key.arrays else None
    shape = tuple(lookup.shape[k] for k in lookup.order) if lookup else memory.shape_now(key.view)
    message = ("values of shape ", values.shape, " do not broadcast to ", shape)
    tensors.require_stretchable(values.shape, shape, *message)
    values = tensors.stretch(values, shape)
    if lookup is None:
        memory.write(key.view, apply(kind, memory.read(key.view), values))
        return
    turned = Window.of_axes(lookup.shape, lookup.order)
    memory.scatter(kind, key.view, values, [each.seen_through(turned) for each in lookup.indices])


def _assign_before_a_bad_item(target: Array, items: Any) -> None:
    """NumPy converts a list of the right length straight into the target, one number at a time."""
    if target.memory.is_own or target.ndim != 1 or target.dtype.kind not in "iu":
        return
    if not isinstance(items, (list, tuple)) or any(dtype_of(item) is None for item in items):
        return
    risky = [place for place, item in enumerate(items) if _may_not_fit(item, target.dtype)]

    def in_turn() -> None:
        for place, item in enumerate(items[: max(risky) + 1]):
            put(target, place, item)

    if any(risky):
        branch(dims.eq(target.sizes[0], len(items)), in_turn)


def _may_not_fit(number: Any, dtype: DType) -> bool:
    if isinstance(number, (Symbolic, complex, np.complexfloating)):
        return not is_exact(number, dtype)
    return not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max


def _fitted(values: Tensor, shape: Shape) -> Tensor:
    return tensors.fit(_without_leading_axes(values, len(shape)), shape)


def _without_leading_axes(values: Tensor, rank: int) -> Tensor:
    """NumPy reshapes them away, which also works at any size if the other axes are empty."""
    extra = len(values.shape) - rank
    if extra <= 0:
        return values
    single = dims.all_of(*(dims.eq(size, 1) for size in values.shape[:extra]))
    allowed = dims.any_of(single, *(dims.eq(size, 0) for size in values.shape[extra:]))
    message = ("a value of shape ", values.shape, f" does not fit an index of {rank} axes")
    current().require(allowed, ValueError, *message)
    return values.seen_through(Window.of_axes(values.shape, range(extra, len(values.shape))))


def assign(target: Array, values: Tensor) -> None:
    shape = memory.shape_now(target)
    memory.write(target, tensors.fit(values, shape))


def _put_under_mask(target: Array, first: int, mask: Tensor, values: Tensor) -> bool:
    covers = len(mask.shape) == target.ndim
    if covers and len(values.shape) > 1:
        raise TypeError("boolean array indexing assignment requires a 0 or 1-dimensional input")
    if all(current().facts.prove(dims.eq(size, 1)) for size in values.shape):
        earlier = memory.read(target)
        terms = [(axis, first + axis, 1) for axis in range(len(mask.shape))]
        spread = mask.seen_through(Window(earlier.shape, [0] * len(mask.shape), terms))
        memory.write(target, select(spread, tensors.fit(values, ()), earlier))
        return True
    if covers:
        packed = tensors.fit(values, (tensors.count(mask),))
        memory.write(target, tensors.expand(packed, mask, memory.read(target)))
    return covers
