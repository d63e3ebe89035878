"""Takes the large weights out of a model's file before it is parsed.

The parser would copy them out of the file's bytes, and they would be copied again out of its
messages. This reads each straight into an array.
"""

from __future__ import annotations

import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

_LARGE_BYTES = 1 << 16
_ROUTE = (
    ModelProto.GRAPH_FIELD_NUMBER,
    GraphProto.INITIALIZER_FIELD_NUMBER,
    TensorProto.RAW_DATA_FIELD_NUMBER,
)
_NUMBER, _SIZED = 0, 2  # protobuf's wire types
_FIXED_BYTES = {1: 8, 5: 4}  # by the wire type


def split(path: Path, held: dict[str, memoryview]) -> bytes:
    """The model without that data, which goes to `held` under its tensor's new `doc_string`."""
    with path.open("rb") as file:
        try:
            return _rest(file, os.fstat(file.fileno()).st_size, _ROUTE, held)
        except DecodeError:  # The parser has the last word.
            held.clear()
            return path.read_bytes()


def _rest(file: BinaryIO, end: int, route: Sequence[int], held: dict[str, memoryview]) -> bytes:
    """Of the message up to `end`. The fields on the `route` lead to the data."""
    parts, mark, meetings = [], b"", 0
    while file.tell() < end:
        tag = _read_number(file)
        field, kind = divmod(tag, 8)
        if kind not in (_NUMBER, _SIZED, *_FIXED_BYTES):
            raise DecodeError
        number = None if kind in _FIXED_BYTES else _read_number(file)
        size = _FIXED_BYTES.get(kind, 0) if kind != _SIZED else number or 0
        if file.tell() + size > end:
            raise DecodeError
        meetings += field == route[0]
        if meetings > 1 and not route[1:]:
            raise DecodeError
        if field != route[0] or size < _LARGE_BYTES:
            parts += [_encoded(tag), b"" if number is None else _encoded(number), file.read(size)]
        elif route[1:]:
            inner = _rest(file, file.tell() + size, route[1:], held)
            parts += [_encoded(tag), _encoded(len(inner)), inner]
        else:
            name = secrets.token_hex()
            held[name] = np.fromfile(file, np.uint8, size).data.toreadonly()
            mark = TensorProto(doc_string=name).SerializeToString()
    return b"".join([*parts, mark])


def _read_number(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 64, 7):
        if not (octet := file.read(1)):
            break
        number |= (octet[0] & 127) << shift
        if octet[0] < 128:
            return number
    raise DecodeError


def _encoded(number: int) -> bytes:
    octets = bytearray()
    while number > 127:
        octets.append(number & 127 | 128)
        number >>= 7
    return bytes([*octets, number])
