"""Bits in and out of bytes."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.numpy.routines.common import line_or_axis
from anyshape.frontend.registry import routine


def _shifts(bitorder: str) -> Any:
    if bitorder not in ("big", "little"):
        raise ValueError("'order' must be either 'little' or 'big'")
    return tuple(map(np.uint8, range(8)))[:: -1 if bitorder == "big" else 1]


def _to_length(bits: Any, length: Any) -> Any:
    result, kept = np.zeros((*bits.shape[:-1], length), np.uint8), min(length, bits.shape[-1])
    result[..., :kept] = bits[..., :kept]
    return result


@routine(np.packbits)
def packbits(a: Any, /, axis: Any = None, bitorder: Any = "big") -> Any:
    a, axis = line_or_axis(a, axis)
    if a.dtype.kind not in "biu":
        raise TypeError("Expected an input array of integer or boolean data type")
    count = (a.shape[axis] + 7) // 8
    bits = _to_length(np.moveaxis(a, axis, -1) != 0, 8 * count)
    packed = (bits.reshape(*bits.shape[:-1], count, 8) << _shifts(bitorder)).sum(-1, np.uint8)
    return np.ascontiguousarray(np.moveaxis(packed, -1, axis))


@routine(np.unpackbits)
def unpackbits(a: Any, /, axis: Any = None, count: Any = None, bitorder: Any = "big") -> Any:
    a, axis = line_or_axis(a, axis)
    if a.dtype != np.uint8:
        raise TypeError("Expected an input array of unsigned byte data type")
    rows, length = np.moveaxis(a, axis, -1), 8 * a.shape[axis]
    line = rows.reshape(-1)
    bits = np.empty((len(line), 8), np.uint8)
    for place, byte in enumerate(line):
        for k, shift in enumerate(_shifts(bitorder)):
            bits[place, k] = byte >> shift & 1
    bits = bits.reshape(*rows.shape[:-1], length)
    if count is not None:
        if -count > length:
            raise ValueError("-count larger than number of elements")
        bits = _to_length(bits, length + count if count < 0 else count)
    return np.ascontiguousarray(np.moveaxis(bits, -1, axis))
