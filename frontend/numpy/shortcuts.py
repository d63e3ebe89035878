"""What the routines need from the primitives and cannot say in NumPy."""

from __future__ import annotations

from typing import Any

from anyshape.dialect.types import I64
from anyshape.frontend import memory, numbers, operands, ordering, overlaps, slicing, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.variables import size_of_axis
from anyshape.frontend.numpy import subscripts
from anyshape.frontend.values import Array


def primitive(name: str, *arrays: Any) -> Any:
    """An elementwise op of the dialect, on operands of one dtype."""
    return memory.result(tensors.apply(name, *map(operands.tensor, arrays)))


def join(re: Any, im: Any) -> Any:
    """Unlike `re + 1j * im`, keeps infinities and the signs of zeros."""
    return primitive("complex", re, im)


def with_plain_sizes(array: Array) -> Array:
    """The same view, with a symbol for each size, which spares proofs about long expressions.

    It is for reading, and so is not marked read-only, which would make a reshape of it branch.
    """
    sizes = tuple(size_of_axis(array.ir, axis) for axis in range(array.ndim))
    return Array(array.ir, sizes, array.memory)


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


def sorted_rows(keys: Any, as_positions: bool = False) -> Any:
    """Of `int32` or `int64` keys; or the positions that sort `int64` keys stably."""
    return memory.to_buffer(tensors.sort(operands.tensor(keys), as_positions))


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


def refuse_overlap(target: Any, source: Any, write: str) -> None:
    overlaps.refuse_overlap(operands.array(target), source, write)


def in_joined_order(values: Any, parts: Any) -> Any:
    """A copy in the order of `np.concatenate(parts)`, for an array or a list of run-time length."""
    return memory.to_buffer(
        ordering.ordered(operands.tensor(values), ordering.ballot_of_rows(parts))
    )
