"""What the routines need from the primitives and cannot say in NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.types import FLAG, I64, DType
from anyshape.frontend import memory, numbers, operands, ordering, overlaps, slicing, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.numpy import reductions, subscripts
from anyshape.frontend.values import Memory, Number, integer

_EXACT_HALVES = 2048


def primitive(name: str, *arrays: Any) -> Any:
    """An elementwise op of the dialect, on operands of one dtype."""
    return memory.result(tensors.apply(name, *map(operands.tensor, arrays)))


def join(re: Any, im: Any) -> Any:
    """Unlike `re + 1j * im`, keeps infinities and the signs of zeros."""
    return primitive("complex", re, im)


def on_gpu() -> Any:
    """Unknown while tracing, and a constant in the build. It must not change any result."""
    return Number(current().value("ash.on_gpu", [], FLAG))


def worth_threads() -> None:
    """Starts the body of a `for` loop whose iterations repay the threads, however few they are."""
    current().op("ash.heavy")


def block_of(array: Any, axis: int, number: Any, width: Any) -> Any:
    """One of the blocks of a width that cover an axis, unchecked. The last may be narrower.

    Unlike those of a slice, its bounds show plainly that the blocks are apart.
    """
    emitter, whole = current(), tensors.Window.of_axes(array.sizes, range(array.ndim))
    start, most = (operands.tensor(each, I64) for each in (number, width))
    start = tensors.apply("multiply", start, most)
    left = tensors.apply("subtract", tensors.of_size(array.sizes[axis]), start)
    shape, starts = list(whole.shape), list(whole.starts)
    shape[axis] = emitter.symbol(tensors.apply("minimum", left, most).ir, 1, dims.MAX_SIZE)
    starts[axis] = emitter.symbol(start.ir, 0, dims.MAX_SIZE)
    return memory.view(array, tensors.Window(tuple(shape), starts, whole.terms))


def box_of(array: Any, *places: Any) -> Any:
    """A view, unchecked. Each axis gets an index, or a start and a size, which it then has."""
    starts = [numbers.size_of(e[0] if isinstance(e, tuple) else e) for e in places]
    kept = [axis for axis, each in enumerate(places) if isinstance(each, tuple)]
    shape = tuple(numbers.size_of(places[axis][1]) for axis in kept)
    terms = [(axis, own, 1) for own, axis in enumerate(kept)]
    return memory.view(array, tensors.Window(shape, starts, terms))


def positions(part: slice, size: Any) -> Any:
    """`np.arange(size)[part]`, at no more cost than what it picks."""
    start, length, step = slicing.span(part, numbers.size_of(size))
    steps = tensors.apply("multiply", tensors.iota((length,)), tensors.of_size(step))
    return memory.to_buffer(tensors.apply("add", steps, tensors.of_size(start)))


def checked_indices(array: Any, keys: list[Any]) -> list[Any]:
    """New arrays of the indices into the first axes, broadcast and counted from the start."""
    if len(keys) > array.ndim:
        raise IndexError("too many indices for array")
    given = list(map(operands.tensor, keys))
    shape = subscripts.picked_shape(given)
    places = (subscripts.in_range(key, array.sizes[k], k, shape) for k, key in enumerate(given))
    return [memory.to_buffer(tensors.in_order(tensors.stretch(each, shape))) for each in places]


def sorted_rows(keys: Any, as_positions: bool = False, ranks: Any = ()) -> Any:
    """Of `int32` or `int64` keys; or the positions that sort `int64` keys stably."""
    wanted = list(map(numbers.size_of, ranks))
    return memory.to_buffer(tensors.sort(operands.tensor(keys), as_positions, wanted))


def along_rows(array: Any, indices: Any) -> Any:
    """`np.take_along_axis(array, indices, -1)`, unchecked."""
    last = operands.tensor(indices)
    rows = [tensors.iota(last.shape, axis) for axis in range(len(last.shape) - 1)]
    return memory.to_buffer(tensors.gather(operands.tensor(array), [*rows, last]))


def looked_up(line: Any, indices: Any) -> Any:
    """`line[indices]`, unchecked. They are in range, from 0, and `intp` if an array."""
    places = operands.tensor(indices)
    if not places.shape:
        return slicing.row(operands.array(line), numbers.size_of(indices))
    return memory.to_buffer(tensors.in_order(tensors.gather(operands.tensor(line), [places])))


def rotated(array: Any, axis: int, first: Any) -> Any:
    """A copy that starts at `first` along an axis and goes round. `first` is at most its size."""
    emitter, given = current(), operands.tensor(array)
    # A rotation of a rotation reads the first one's source.
    source, firsts = emitter.known.get(("rotated", given.ir), (given, {}))
    size, start = tensors.of_size(given.shape[axis]), operands.tensor(first, I64)
    if axis in firsts:
        start = tensors.apply("wrap", tensors.apply("add", start, firsts[axis]), size)
    firsts = firsts | {axis: start}
    places = [tensors.iota(given.shape, each) for each in range(len(given.shape))]
    for each, start in firsts.items():
        shifted = tensors.apply("add", places[each], start)
        places[each] = tensors.apply("wrap", shifted, tensors.of_size(given.shape[each]))
    result = tensors.like(tensors.gather(source, places), given)
    emitter.known["rotated", result.ir] = (source, firsts)
    return memory.to_buffer(result)


def store(line: Any, index: Any, value: Any) -> None:
    """`line[index] = value`, unchecked, for a line that may be written and a value of its dtype."""
    target = operands.array(line)
    memory.record("written", target.memory)
    place = memory.view(target, tensors.Window((), [numbers.size_of(index)], []))
    memory.write(place, operands.tensor(value))


def scanned(kind: str, array: Any, axis: int) -> Any:
    return memory.to_buffer(tensors.scan(kind, operands.tensor(array), axis))


def add_at(line: Any, indices: Any, values: Any) -> None:
    """`np.add.at(line, indices, values)`, unchecked, for a new line and `intp` indices from 0."""
    target, places = operands.array(line), operands.tensor(indices)
    memory.record("written", target.memory)
    terms = tensors.stretch(operands.tensor(values, target.dtype), places.shape)
    memory.scatter("add", target, terms, [places])


def combiner_at(ufunc: np.ufunc, dtype: DType, values: Any) -> str | None:
    """The reduction that does for `ufunc.at`, with the values cast to the dtype first, if any."""
    given = operands.dtype_of(values)
    loop = ufunc.resolve_dtypes((dtype, given, None))
    kind = "add" if ufunc is np.subtract else reductions.kind_of(ufunc, dtype)
    wraps = {dtype.kind, loop[0].kind} <= set("iu") and kind not in ("maximum", "minimum")
    if wraps or loop[0] == dtype or _is_held(values, dtype):
        return kind if dtype.kind == "b" or loop[-1].kind != "b" else None
    return None


def _is_held(number: Any, dtype: DType) -> bool:
    """Whether it is a known number, and arithmetic with it in this dtype rounds as in a wider."""
    if type(number) not in (int, float) or not abs(number) < _EXACT_HALVES:
        return False
    if dtype.kind in "iu":
        return dtype.kind == "i" and dtype.itemsize > 1 and type(number) is int
    return dtype.kind == "f" and float(dtype.type(number)) == number


def refuse_overlap(target: Any, source: Any, write: str) -> None:
    overlaps.refuse_overlap(operands.array(target), source, write)


def in_joined_order(values: Any, parts: Any) -> Any:
    """A copy in the order of `np.concatenate(parts)`, for an array or a list of run-time length."""
    return memory.to_buffer(
        ordering.ordered(operands.tensor(values), ordering.order_bits_of_rows(parts))
    )


def note_copy(array: Any) -> None:
    """Python gets a copy where it would have had a view, so a later write has to be refused."""
    memory.record("retyped", array.memory, Memory("new"))


def as_size(number: Any) -> Any:
    """`int(number)`, unchecked, for one that is fit for a size."""
    return integer(current().symbol(operands.tensor(number, I64).ir, 0, dims.MAX_SIZE))


def outermost_function() -> Any:
    """The function of NumPy's that the program has called, if this is part of its work."""
    return getattr(current().heap.numpy_call, "function", None)
