"""Decides how a known weight is stored, and packs it as `dialect/packing.py` describes."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyshape.dialect.packing import PANEL, PER_WORD, WORD_BYTES
from anyshape.frontend import memory
from anyshape.frontend.models import bfloat16
from anyshape.frontend.models.layers.quantized import Quantized
from anyshape.frontend.tensors import Tensor
from anyshape.runtime.archive import filling

LARGE = 1 << 16  # elements. Smaller weights may be equal by chance, or round by chance.
# Elements, by the use. The runtime is as fast with smaller floats, and faster by Winograd's method.
_LEAST_PACKED = {"matmul": 1 << 12, "convolution": 1 << 8, "winograd": math.inf, "lookup": 1 << 14}
_LEAST_COLUMNS = 8  # or a panel of bytes would be larger than the floats
_BLOCKS = {4: 32, 8: 128}  # by the bits of an integer, how many share a scale
_LEAST_BLOCK_OF_BYTES = 64


@dataclass
class Packed:
    """A matrix whose rows are some taps, each with `channels` that may have been filled up."""

    element: str
    words: NDArray[np.int32]  # `[panels, words, PANEL]`, in any layout until a product needs it
    channels: int
    columns: int
    factors: tuple[NDArray[np.float32], ...] = ()
    is_dense: bool = False

    def operands(self, dense: bool) -> list[Tensor]:
        """A table that is also a factor is stored once, in the layout of the factor."""
        if dense and not self.is_dense:
            given, self.words, self.is_dense = self.words, _aligned(self.words), True
            memory.recapture(given, self.words)
        return [memory.read(memory.capture(each)) for each in (self.words, *self.factors)]


@dataclass
class Storage:
    compact: str | None = None  # what float weights become: "int8", "int4" or "bf16"
    packs: bool = False  # the program is for a CPU
    is_mapped: bool = False  # float weights have to stay in their file
    known: dict[Hashable, tuple[Any, Packed]] = field(default_factory=dict)  # the large weights


_storage = ContextVar[Storage]("storage")


@contextmanager
def storing(storage: Storage) -> Iterator[None]:
    token = _storage.set(storage)
    try:
        yield
    finally:
        _storage.reset(token)


def is_for_cpu() -> bool:
    return _storage.get(Storage()).packs


def packed(weight: Any, use: str) -> Packed | None:
    """Of a weight of shape `[*taps, channels, columns]`, or None if it should stay plain.

    The `use` is a key of `_LEAST_PACKED`, or "integers" for a product of bytes.
    """
    storage = _storage.get(Storage())
    if not storage.packs or not isinstance(weight, np.ndarray | Quantized) or 0 in weight.shape:
        return None
    if use != "integers" and (weight.dtype.char not in "ef" or weight.shape[-1] < _LEAST_COLUMNS):
        return None
    if isinstance(weight, Quantized):
        factors = [] if use == "integers" else [weight.scale, weight.zero, np.array(weight.blocks)]
        arrays = [weight.steps, *factors]
    else:
        arrays = [weight]
    # An exporter may have made a transposed copy of a tied weight, so the values decide.
    key = tuple((each.dtype, each.shape, each[..., -1].tobytes()) for each in arrays)
    earlier, found = storage.known.get(key, ((), None))
    if found and all(map(np.array_equal, earlier, arrays)):
        return found
    if not isinstance(weight, Quantized):
        found = _from_floats(weight, use, storage)
    else:
        found = (_from_bytes if use == "integers" else _from_quantized)(weight.signed())
    if found and arrays[0].size > LARGE:
        storage.known[key] = arrays, found
    return found


def depthwise(weight: NDArray[Any]) -> Packed | None:
    """Of a weight of shape `[*taps, 1, channels]`. It is small, so each element takes a word: as
    an `f32`, or as an `i32` if it is an integer."""
    storage, channels = _storage.get(Storage()), weight.shape[-1]
    if not storage.packs or channels < _LEAST_COLUMNS or 0 in weight.shape:
        return None
    held = np.float32 if weight.dtype.kind == "f" else np.int32
    words = _panels(weight.astype(held).reshape(-1, channels).view(np.int32))
    return Packed("depthwise", words, len(words) * PANEL, channels)


def _from_bytes(weight: Quantized) -> Packed:
    steps = _filled(weight.steps, PER_WORD["i8"])
    is_reduced = steps.min() >= -64 and steps.max() <= 64  # as by a quantizer's `reduce_range`
    return _from_bits(steps.view(np.uint8), "i7" if is_reduced else "i8", weight.shape)


def _from_floats(weight: NDArray[Any], use: str, storage: Storage) -> Packed | None:
    if use == "lookup" and weight.size < _LEAST_PACKED[use]:
        return None
    element = "f16" if weight.dtype == np.float16 else "f32"
    if storage.compact == "bf16":
        if element == "f32":
            element, weight = "bf16", bfloat16.rounded(weight)
    elif storage.compact and np.isfinite([weight.min(), weight.max()]).all():
        # An error in an embedding is not averaged over a sum.
        return _quantized(weight, 4 if storage.compact == "int4" and use != "lookup" else 8)
    elif storage.is_mapped or weight.size < _LEAST_PACKED[use]:
        return None
    elif element == "f32" and weight.size > LARGE:
        element = _narrowest(weight)
    matrix, size = _filled(weight, PER_WORD[element]), WORD_BYTES // PER_WORD[element]
    if element == "bf16":
        return _from_bits(matrix.view(np.uint32) >> 16, element, weight.shape)
    return _from_bits(matrix.astype(f"f{size}", copy=False).view(f"u{size}"), element, weight.shape)


def _narrowest(weight: NDArray[np.float32]) -> str:
    """Many checkpoints were trained in 16 bits, and exported in 32."""

    def fits(element: str, values: NDArray[np.float32]) -> bool:
        if element == "bf16":
            return not np.bitwise_or.reduce(values.view(np.uint32), None) & 0xFFFF
        with np.errstate(over="ignore"):
            return np.array_equal(values.astype(np.float16), values)

    first = weight[..., :1]
    return next((e for e in ("bf16", "f16") if fits(e, first) and fits(e, weight)), "f32")


def _quantized(weight: NDArray[Any], bits: int) -> Packed:
    """Rounds each block to multiples of a scale, such that its extreme is the lowest integer."""
    matrix = _filled(weight, 32 // bits).astype(np.float32, copy=False)
    block = math.gcd(len(matrix), _BLOCKS[bits])
    block = len(matrix) if bits == 8 and block < _LEAST_BLOCK_OF_BYTES else block
    blocks, half = matrix.reshape(-1, block, matrix.shape[-1]), 1 << bits - 1
    low, high = blocks.min(1, keepdims=True), blocks.max(1, keepdims=True)
    scales = np.where(-low > high, low, high) / -half
    steps: Any = blocks / np.where(scales, scales, 1)
    steps = np.clip(np.rint(steps, out=steps), -half, half - 1, out=steps).astype(np.int8)
    return _from_integers(steps.reshape(matrix.shape), bits, weight.shape, scales[:, 0])


def _from_quantized(weight: Quantized) -> Packed | None:
    bits = 4 if weight.bits <= 4 else 8
    unit = 32 // bits
    if not weight.is_by_column:
        if weight.ndim > 2 or weight.blocks[0] % unit:
            return None
        unit = weight.blocks[0]
    factors = [weight.scale, weight.zero][: 1 + bool(weight.zero.any())]
    lines = (_filled(weight.spread(each, [-1]), 1) for each in factors)
    return _from_integers(_filled(weight.steps, unit), bits, weight.shape, *lines)


def _from_integers(
    steps: NDArray[np.int8], bits: int, shape: tuple[int, ...], *factors: NDArray[Any]
) -> Packed:
    found = _from_bits(steps.view(np.uint8) & (1 << bits) - 1, f"i{bits}", shape)
    lines = (np.broadcast_to(each, (len(each), shape[-1])) for each in factors)
    found.factors = tuple(_aligned(_panels(each)) for each in lines)
    return found


def _from_bits(bits: NDArray[Any], element: str, shape: tuple[int, ...]) -> Packed:
    count = PER_WORD[element]
    words = bits[::count].astype(np.uint32, copy=count > 1)
    for part in range(1, count):
        words |= np.left_shift(bits[part::count], 32 // count * part, dtype=np.uint32)
    channels = len(bits) // math.prod(shape[:-2])
    return Packed(element, _panels(words.view(np.int32)), channels, shape[-1])


def _filled(weight: NDArray[Any], unit: int) -> NDArray[Any]:
    """As a matrix, with zeros that make its channels a multiple of `unit`."""
    if extra := -weight.shape[-2] % unit:
        weight = np.pad(weight, [*[(0, 0)] * (weight.ndim - 2), (0, extra), (0, 0)])
    return weight.reshape(-1, weight.shape[-1])


def _panels(matrix: NDArray[Any]) -> NDArray[Any]:
    if extra := -matrix.shape[1] % PANEL:
        matrix = np.pad(matrix, [(0, 0), (0, extra)])
    panels = matrix.reshape(len(matrix), -1, PANEL).transpose(1, 0, 2)
    panels.flags.writeable = False
    return panels


def _aligned(values: NDArray[Any]) -> NDArray[Any]:
    with filling(values.nbytes) as data:
        data.view(values.dtype).reshape(values.shape)[...] = values
    return data.view(values.dtype).reshape(values.shape)
