"""Operators that make tensors, or give the same elements in another shape."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Size
from anyshape.frontend import memory, numbers, operands, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.models import layers, reshaping
from anyshape.frontend.models.layers import shuffling, windows
from anyshape.frontend.models.onnx_import import values
from anyshape.frontend.models.onnx_import.operators.registry import (
    AsGiven,
    Integer,
    Integers,
    KnownIntegers,
    Node,
    dtype_named,
    one_of,
    operator,
    refuse,
)
from anyshape.frontend.models.onnx_import.values import (
    Sizes,
    filled,
    is_known,
    positions,
    require,
    traced,
)
from anyshape.frontend.operands import one_axis
from anyshape.frontend.tensors import Window
from anyshape.frontend.values import Array, Number, integer

# Anything larger that a few numbers describe is computed where it is used, and not stored.
_LARGEST_STORED = 1024


def _sizes_of(x: Any) -> tuple[Size, ...]:
    return tuple(x.sizes if isinstance(x, Array | values.Narrow) else x.shape)


def _is_small(shape: Any) -> bool:
    return all(isinstance(size, int) for size in shape) and math.prod(shape) <= _LARGEST_STORED


def along(axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)


@operator("Constant")
def constant(
    *,
    value: Any = None,
    sparse_value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Any:
    forms: list[tuple[Any, Any]] = [(value, None), (sparse_value, None)]
    forms += [(value_int, np.int64), (value_ints, np.int64)]
    forms += [(value_float, np.float32), (value_floats, np.float32)]
    (found,) = (np.asarray(given, dtype) for given, dtype in forms if given is not None)
    return found


@operator("Identity", widens=True)
def identity(x: AsGiven) -> Any:
    return x


@operator("Shape", widens=True)
def shape_of(x: AsGiven, *, start: int = 0, end: int | None = None) -> Any:
    sizes = _sizes_of(x)[start:end]
    return values.sizes_tensor(sizes, (len(sizes),))


@operator("Size", widens=True)
def size_of(x: AsGiven) -> Any:
    return values.sizes_tensor([dims.product(_sizes_of(x))], ())


@operator("ConstantOfShape")
def constant_of_shape(shape: Integers, *, value: Any = None) -> Any:
    item = np.float32(0) if value is None else value.reshape(())[()]
    return np.full(shape, item) if _is_small(shape) else filled(shape, item, item.dtype)


@operator("Range")
def arange(start: AsGiven, limit: AsGiven, delta: AsGiven, *, stash_type: int = 1) -> Any:
    dtype, given = start.dtype, (start, limit, delta)
    if dtype.kind == "f":
        first, last, step = (
            each.item() if is_known(each) else traced(each).item() for each in given
        )
        require(step != 0, "the step of a range is 0")
        count = -_floor((first - last) / step)
    else:
        first, last, step = map(values.one_integer, given)
        require(step != 0, "the step of a range is 0")
        count = last - first if values.is_same(step, 1) else -((first - last) // step)
    count = integer(current().facts.simplify(dims.maximum(numbers.size_of(count), 0)))
    is_stored = _is_small([count]) and all(map(is_known, given))
    return (first + positions(count, start if is_stored else None) * step).astype(dtype)


def _floor(number: Any) -> Any:
    if not isinstance(number, Number):
        return math.floor(number)
    return numbers.to_int(current().apply("floor", number.ir))


@operator("EyeLike", folds=False)
def eye_like(x: Any, *, dtype: int = 0, k: int = 0) -> Any:
    rows, columns = x.shape
    ones = positions(rows)[:, None] + k == positions(columns)
    return ones.astype(dtype_named(dtype) if dtype else x.dtype)


@operator("Reshape", since=5, moves=True)
def reshape(x: Any, shape: Integers, *, allowzero: int = 0) -> Any:
    if not allowzero:
        shape = [*map(_unless_zero, shape, _sizes_of(x)), *shape[x.ndim :]]
    return reshaped(x, shape)


def _unless_zero(asked: Any, old: Size) -> Any:
    """A 0 stands for the old size of that axis."""
    facts, size = current().facts, numbers.size_of(asked)
    plain = facts.reduce(dims.any_of(dims.ne(size, 0), dims.eq(old, size)))
    if isinstance(size, int) or facts.bounds(size)[0] < 0:
        return integer(dims.choose(facts.reduce(dims.eq(size, 0)), old, size))
    # This size is that of some axis. Where it is empty, to copy another is not what was meant.
    message = ("a computed size of 0 would stand for the old size ", old, "; set allowzero=1")
    current().require(plain, ValueError, *message)
    return asked


def reshaped(x: Any, shape: Any) -> Any:
    if is_known(x) and all(isinstance(size, int) for size in shape):
        return x.reshape(shape)
    return reshaping.reshaped(values.portable(traced(x)), shape)


@operator("Flatten", moves=True)
def flatten(x: Any, *, axis: int = 1) -> Any:
    sizes = _sizes_of(x)
    if not -x.ndim <= axis <= x.ndim:
        raise np.exceptions.AxisError(axis, x.ndim)
    return reshaped(x, [integer(dims.product(part)) for part in (sizes[:axis], sizes[axis:])])


@operator("Squeeze", moves=True)
def squeeze(x: Any, axes: KnownIntegers = None) -> Any:
    return np.squeeze(x, tuple(axes) if axes else None)


@operator("Unsqueeze", moves=True)
def unsqueeze(x: Any, axes: KnownIntegers) -> Any:
    return np.expand_dims(x, tuple(axes))


@operator("Transpose", moves=True, widens=True)
def transpose(x: Any, *, perm: Any = None) -> Any:
    return np.transpose(x, perm)


@operator("Expand", moves=True)
def expand(x: Any, shape: Integers) -> Any:
    asked = operands.sizes(tuple(shape))
    allowed = dims.all_of(*(dims.le(0, size) for size in asked))
    current().require(allowed, ValueError, "cannot expand to the shape ", asked)
    sizes = tensors.common_shape([_sizes_of(x), asked])
    if is_known(x) and _is_small(sizes):
        return np.broadcast_to(x, sizes)  # type: ignore[arg-type]
    source = traced(x)
    return memory.view(source, Window.stretching(source.sizes, operands.reserve(sizes, x.dtype)))


@operator("Tile", since=6, moves=True)
def tile(x: Any, repeats: Integers) -> Any:
    pairs = list(zip(repeats, x.shape, strict=True))
    spread = expand(x[(None, slice(None)) * x.ndim], [size for pair in pairs for size in pair])
    return reshaped(spread, [count * size for count, size in pairs])


@operator("Concat", since=4, moves=True)
def concatenate(*parts: Any, axis: int, node: Node) -> Any:
    return parts[0] if len(parts) == 1 else layers.concatenate(parts, axis, node.destination(0))


@operator("Split", since=2, moves=True)
def split(
    x: Any, split: Integers = None, *, axis: int = 0, num_outputs: int = 0, node: Node
) -> Any:
    axis, count = one_axis(axis, x.ndim), len(node.outputs)
    if not split:
        length = x.shape[axis]
        if node.version < 18:
            require(length % count == 0, "cannot split ", length, f" into {count} equal parts")
        each = (length + count - 1) // count
        split = [*[each] * (count - 1), length - each * (count - 1)]
    return parts_of(x, axis, split)


def parts_of(x: Any, axis: int, lengths: list[Any]) -> list[Any]:
    message = ("cannot split ", x.shape[axis], " into the sizes ", tuple(lengths))
    for holds in (*(length >= 0 for length in lengths), sum(lengths) == x.shape[axis]):
        require(holds, *message)
    parts, start = [], 0
    for length in lengths:
        parts.append(x[along(axis, slice(start, start + length))])
        start = start + length
    return parts


def _register_shuffle(name: str, layer: Callable[..., Any]) -> None:
    @operator(name)
    def shuffle(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
        one_of("mode", mode, "DCR", "CRD")
        require(x.ndim == 4, "the input needs four axes")
        return layer(x, blocksize, reshaped, blocks_first=mode == "DCR")


_register_shuffle("DepthToSpace", shuffling.depth_to_space)
_register_shuffle("SpaceToDepth", shuffling.space_to_depth)


@operator("Pad", since=2)
def pad(
    x: Any,
    pads: Integers,
    value: AsGiven = None,
    axes: KnownIntegers = None,
    *,
    mode: str = "constant",
) -> Any:
    one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    listed = operands.axes_of(axes, x.ndim)
    if len(pads) != 2 * len(listed):
        raise ValueError(f"{len(listed)} axes need {2 * len(listed)} pads, not {len(pads)}")
    widths, cuts = [(0, 0)] * x.ndim, {}
    for axis, before, after in zip(listed, pads, pads[len(listed) :], strict=False):
        widths[axis] = (_positive_part(before), _positive_part(after))
        cuts[axis] = (_positive_part(-before), _positive_part(-after))  # a negative pad cuts
    if mode != "constant":
        return np.pad(_cut(x, cuts), widths, mode)  # type: ignore[call-overload]
    filler: Any = np.reshape(traced(value) if isinstance(value, Sizes) else value, ())
    if value is None or (is_known(filler) and not filler and not np.signbit(filler)):
        return _cut(_padded_with_zeros(x, widths), cuts)
    if not (is_known(x) and is_known(filler)):
        x, filler = traced(x), traced(filler)
    return _cut(np.pad(x, widths, constant_values=filler), cuts)


def _padded_with_zeros(x: Any, widths: list[tuple[Any, Any]]) -> Any:
    """An image is laid out as the convolution that usually follows would pad it."""
    plain = [all(values.is_same(width, 0) for width in pair) for pair in widths]
    if all(plain):
        return x
    if is_known(x) or x.ndim < 4 or not all(plain[:2]):
        return np.pad(x, widths)
    image = windows.channels_last(operands.tensor(x))
    axes = [
        windows.Axis(length, 1, 1, 1, numbers.size_of(before), numbers.size_of(after), 0, 0)
        for length, (before, after) in zip(image.shape[1:-1], widths[2:], strict=True)
    ]
    return memory.to_buffer(windows.channels_first(windows.padded(image, axes, 0)))


def _cut(x: Any, cuts: dict[int, tuple[Any, Any]]) -> Any:
    for axis, (first, last) in cuts.items():
        require(first + last <= x.shape[axis], "the pads cut off more than the axis holds")
        x = x[along(axis, slice(first, x.shape[axis] - last))]
    return x


def _positive_part(number: Any) -> Any:
    return integer(current().facts.simplify(dims.maximum(numbers.size_of(number), 0)))


@operator("Trilu")
def triangle(x: Any, k: Integer = None, *, upper: int = 1) -> Any:
    if x.ndim < 2:
        refuse("an input with fewer than two axes")
    return layers.triangle(x, 0 if k is None else k, bool(upper))
