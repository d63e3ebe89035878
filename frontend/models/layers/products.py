"""Products with known weights, and lookups in them. Such weights are stored packed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anyshape.dialect.packing import PANEL, PER_WORD, is_integer
from anyshape.frontend import memory, tensors
from anyshape.frontend.models.layers.packing import Packed, packed
from anyshape.frontend.models.layers.quantized import Quantized, fixed, plain
from anyshape.frontend.models.layers.windows import permuted
from anyshape.frontend.numpy.formulas import with_number
from anyshape.frontend.numpy.subscripts import in_range
from anyshape.frontend.operands import array, require_equal, tensor
from anyshape.frontend.tensors import Tensor, Window, apply
from anyshape.frontend.values import known_size

# How the importer makes a traced array of a weight that is not packed.
Capture = Callable[[Any], Any]

_F32, _I32, _U32, _U8 = map(np.dtype, ("f4", "i4", "u4", "u1"))


def packed_product(left: Tensor, weight: Packed, depth: int = 1) -> Tensor:
    """Sums over the last `depth` axes of `left`, which is `f32` or `u8`."""
    rank = len(left.shape) - depth
    rows = left if rank else permuted(left, [None, *range(depth)])
    sums = tensors.packed_matmul(rows, weight.operands(dense=True), weight.element, depth)
    kept = Window.of_axes(sums.shape, range(not rank, len(sums.shape)))
    return sums.seen_through(kept._replace(shape=(*kept.shape[:-1], weight.columns)))


def _left_factor(values: Tensor, shape: tuple[int, ...], weight: Packed) -> Tensor:
    message = ("matmul: the inner sizes of ", values.shape, " and ", shape, " differ")
    require_equal(values.shape[-1:], shape[:1], *message)
    if weight.channels == shape[0]:
        return values
    widths = [*[(0, 0)] * (len(values.shape) - 1), (0, weight.channels - shape[0])]
    return tensor(np.pad(memory.to_buffer(values), widths))


def linear(x: Any, weight: Any, capture: Capture = array) -> Any:
    """`x @ weight`, for a weight that is traced, known or `Quantized`."""
    is_plain = len(weight.shape) == 2 and x.ndim and x.dtype == weight.dtype
    found = packed(weight, "matmul") if is_plain else None
    if found is None:
        return np.matmul(array(x), capture(plain(weight)))
    left = _left_factor(tensor(x).cast(_F32), weight.shape, found)
    return memory.to_buffer(tensors.in_order(packed_product(left, found).cast(x.dtype)))


def unsigned(steps: Tensor, zero: Any) -> tuple[Tensor, Any]:
    """Bytes as `u8`, and their zero point, which may be None, as `i32`. A known one stays known."""
    shift = 0 if steps.dtype == _U8 else 128
    octets = with_number("bitwise_xor", steps.cast(_U8), shift) if shift else steps
    if isinstance(zero, np.ndarray):
        return octets, fixed(zero.astype(_I32) + shift)
    point = tensor(0 if zero is None else zero).cast(_I32)
    return octets, memory.to_buffer(with_number("add", point, shift) if shift else point)


def centred_product(left: Tensor, zero: Any, weight: Quantized, found: Packed) -> Tensor:
    """The sums of `(left - zero) * (steps - their zero)` in `i32`. The factors stay bytes, and the
    zero points are taken off afterwards. What fills up the channels of `left` does not count."""
    depth, columns, weight = weight.ndim - 1, weight.shape[-1], weight.signed()
    points = np.broadcast_to(weight.spread(weight.zero, [-1]).reshape(-1), columns).astype(_I32)
    totals = weight.steps.sum(tuple(range(depth)), _I32) - points * (weight.steps.size // columns)
    sums = apply("subtract", packed_product(left, found, depth), _times(zero, totals))
    if not points.any() or found.element == "depthwise":  # which is packed less its zero points
        return sums
    rank, whole = len(left.shape) - depth, Window.of_axes(left.shape, range(len(left.shape)))
    given = left.seen_through(whole._replace(shape=(*left.shape[:-1], weight.shape[-2])))
    rows = tensors.reduce("add", given.cast(_I32), range(rank, rank + depth))
    offsets = apply("multiply", permuted(rows, [*range(rank), None]), tensor(fixed(points)))
    return apply("subtract", sums, offsets)


def _times(zero: Any, totals: np.ndarray[Any, Any]) -> Tensor:
    if isinstance(zero, np.ndarray) and not zero.ndim:
        return tensor(fixed(zero * totals))
    return apply("multiply", tensor(zero), tensor(fixed(totals)))


def integer_linear(steps: Any, zero: Any, weight: Quantized) -> Any:
    """`centred_product` of a matrix, or None if that is not packed. `zero` is a scalar, or has one
    value for each row and a last axis of size 1."""
    found = packed(weight, "integers") if weight.ndim == 2 and steps.ndim else None
    if found is None:
        return None
    left, point = unsigned(tensor(steps), zero)
    sums = centred_product(_left_factor(left, weight.shape, found), point, weight, found)
    return memory.to_buffer(tensors.in_order(sums))


def embedding(table: Any, indices: Any, capture: Capture = array) -> Any:
    """`table[indices]`, for traced indices and a table that is traced, known or `Quantized`."""
    is_known = isinstance(table, np.ndarray | Quantized) and table.ndim == 2
    found = packed(table.T, "lookup") if is_known and indices.dtype.kind in "iu" else None
    if found is None:
        return capture(plain(table))[indices, ...]
    given = tensor(indices)
    rows = in_range(given, table.shape[0], 0, given.shape)
    shape = (*rows.shape, table.shape[1])
    rows = tensors.stretch(permuted(rows, [*range(len(rows.shape)), None]), shape)
    panel = with_number("right_shift", rows, PANEL.bit_length() - 1)
    column = with_number("bitwise_and", rows, PANEL - 1)
    places = tensors.iota(shape, len(shape) - 1)

    def looked_up(source: Tensor) -> Tensor:
        each = found.channels // known_size(source.shape[1], "the size of a weight")
        line = places if each == 1 else with_number("floor_divide", places, each)
        return tensors.gather(source, [panel, line, column])

    words, *factors = map(looked_up, found.operands(dense=False))
    values = _element(words, places, found.element)
    for function, factor in reversed(list(zip(("multiply", "subtract"), factors, strict=False))):
        values = apply(function, values, factor)
    return memory.to_buffer(tensors.in_order(values.cast(table.dtype)))


def _element(words: Tensor, places: Tensor, element: str) -> Tensor:
    count = PER_WORD[element]
    bits = 32 // count
    if count > 1:
        above = with_number(
            "bitwise_and", with_number("bitwise_xor", places.cast(_I32), -1), count - 1
        )
        raised = apply("left_shift", words, with_number("multiply", above, bits))
        words = with_number("right_shift", raised, 32 - bits)
    if is_integer(element):
        return words.cast(_F32)
    if element == "f16":
        return apply("from_bits", words.cast(np.dtype(np.uint16)))
    return apply(
        "from_bits", (with_number("left_shift", words, 16) if count > 1 else words).cast(_U32)
    )
