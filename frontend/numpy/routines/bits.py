"""Bits in and out of bytes."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.numpy.routines.common import line_or_axis
from anyshape.frontend.registry import routine
from anyshape.frontend.subroutines import subroutine


def _shifts(bitorder: str) -> Any:
    if bitorder not in ("big", "little"):
        raise ValueError("'order' must be either 'little' or 'big'")
    return tuple(map(np.uint8, range(8)))[:: -1 if bitorder == "big" else 1]


def _to_length(bits: Any, length: Any) -> Any:
    result, kept = np.zeros((*bits.shape[:-1], length), np.uint8), min(length, bits.shape[-1])
    result[..., :kept] = bits[..., :kept]
    return result


@subroutine
def _paired(line: Any, first: Any, second: Any) -> Any:
    """Every other byte can be loaded by whole vectors, which every eighth cannot."""
    count = len(line) // 2
    return line[: 2 * count : 2] * first + line[1 : 2 * count : 2] * second


@routine(np.packbits)
def packbits(a: Any, /, axis: Any = None, bitorder: Any = "big") -> Any:
    a, axis = line_or_axis(a, axis)
    if a.dtype.kind not in "biu":
        raise TypeError("Expected an input array of integer or boolean data type")
    count = (a.shape[axis] + 7) // 8
    bits = _to_length(np.moveaxis(a, axis, -1) != 0, 8 * count)
    line, is_big = bits.reshape(-1), bool(_shifts(bitorder)[0])
    for width in (1, 2, 4):
        line = _paired(line, np.uint8(1 << width * is_big), np.uint8(1 << width * (not is_big)))
    packed = line.reshape(*bits.shape[:-1], count)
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
