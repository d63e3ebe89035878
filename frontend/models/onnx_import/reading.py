"""Reads a model's file, and its tensors as read-only arrays."""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from anyshape.dialect.types import DTYPES
from anyshape.frontend.models import bfloat16
from anyshape.frontend.models.files import ModelFileError, refuse_placeholder
from anyshape.frontend.models.onnx_import.graphs import Nodes, graphs_in
from anyshape.runtime.narrow_dtypes import is_narrow


def load(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.ModelProto.FromString(path.read_bytes())
        _check_names(model)
    except DecodeError:
        raise ModelFileError(
            f"{path} is truncated or damaged, or is not an ONNX model: it cannot be parsed"
        ) from None
    return model


def _check_names(message: Any) -> None:
    """The parser gives `bytes` for a string that is not UTF-8."""
    if isinstance(message, TensorProto):  # listing its fields would copy its data
        fields = [message.name, message.external_data]
    else:
        listed = message.ListFields()
        fields = [v for f, v in listed if f.cpp_type == f.CPPTYPE_MESSAGE or _is_name(f)]
    for field in fields:
        for item in [field] if isinstance(field, str | bytes | Message) else field:
            if isinstance(item, bytes):
                raise DecodeError
            if isinstance(item, Message):
                _check_names(item)


def _is_name(field: Any) -> bool:
    return bool(field.type == field.TYPE_STRING and field.name != "doc_string")


def type_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return str(TensorProto.DataType.Name(code)).lower() if known else f"type {code}"


def numpy_dtype(code: int) -> np.dtype[Any] | None:
    """The dtype of an element type, if NumPy itself has one."""
    name = {"float": "float32", "double": "float64"}.get(type_name(code), type_name(code))
    return next((dtype for dtype in DTYPES if dtype.name == name), None)


def element_dtype(code: int) -> np.dtype[Any] | None:
    """The dtype of an element type, be it NumPy's or one of `ml_dtypes`."""
    if code in helper.get_all_tensor_dtypes():
        dtype = helper.tensor_dtype_to_np_dtype(code)
        return dtype if dtype in DTYPES or is_narrow(dtype) else None
    return None


def _tensors_in(model: onnx.ModelProto) -> Iterator[TensorProto]:
    owners: list[Nodes] = [model.graph, *model.functions]
    for owner in owners:
        for graph in graphs_in(owner):
            attributes = [each for node in graph.node for each in node.attribute]
            yield from getattr(graph, "initializer", ())
            yield from (each.t for each in attributes if each.HasField("t"))
            sparse = [each.sparse_tensor for each in attributes if each.HasField("sparse_tensor")]
            for each in (*getattr(graph, "sparse_initializer", ()), *sparse):
                yield from (each.values, each.indices)


class Reader:
    """Unless `mapped`, external data is read, so that overwriting its file changes no weight."""

    def __init__(self, path: Path | None, mapped: bool = False) -> None:
        self.path, self._mapped = path, mapped
        self._contents: dict[Path, memoryview] = {}

    def external_files(self, model: onnx.ModelProto) -> list[Path]:
        """The other files that its weights lie in. Raises if one is missing or too short."""
        outside = (t for t in _tensors_in(model) if t.data_location == TensorProto.EXTERNAL)
        return sorted({self._extent(tensor)[0] for tensor in outside})

    def array(self, tensor: TensorProto) -> NDArray[Any]:
        """`bfloat16` is widened to `float32`, which holds every value exactly."""
        try:
            values = self._decoded(tensor)
        except (ValueError, TypeError, KeyError) as error:
            raise self._damaged(tensor, f"cannot be read: {error}") from None
        values.flags.writeable = False
        return values

    def sparse_array(self, tensor: onnx.SparseTensorProto) -> NDArray[Any]:
        values = self.array(tensor.values)
        try:
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            if values.size:  # otherwise it need have no indices
                places = self.array(tensor.indices)
                shape = (dense.size,) if places.ndim == 1 else dense.shape
                flat = np.ravel_multi_index(tuple(np.atleast_2d(places.T)), shape)
                dense.reshape(-1)[flat] = values.reshape(flat.shape)
        except (ValueError, TypeError, MemoryError) as error:
            raise self._damaged(tensor.values, f"cannot be made dense: {error}") from None
        dense.flags.writeable = False
        return dense

    def _decoded(self, tensor: TensorProto) -> NDArray[Any]:
        shape, dtype = tuple(tensor.dims), numpy_dtype(tensor.data_type)
        data: bytes | memoryview | None = None
        if tensor.data_location == TensorProto.EXTERNAL:
            data = self._external(*self._extent(tensor))
        elif tensor.HasField("raw_data"):
            data = tensor.raw_data
        if tensor.data_type == TensorProto.BFLOAT16:
            halves = (
                np.array(tensor.int32_data, "u2") if data is None else np.frombuffer(data, "u2")
            )
            return bfloat16.from_bits(halves).reshape(shape)
        if data is not None and dtype is not None:
            values = np.frombuffer(data, dtype).reshape(shape)
            return values if values.flags.aligned else values.copy()
        if data is not None:
            tensor = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=bytes(data))
        return np.asarray(numpy_helper.to_array(tensor))

    def _external(self, file: Path, offset: int, length: int) -> memoryview:
        if file not in self._contents:
            self._contents[file] = _contents(file, self._mapped)
        return self._contents[file][offset : offset + length]

    def _extent(self, tensor: TensorProto) -> tuple[Path, int, int]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = self._file(tensor, entries.get("location", ""))
        size, dtype = file.stat().st_size, numpy_dtype(tensor.data_type)
        try:
            offset = int(entries.get("offset") or 0)
            whole = size - offset if dtype is None else math.prod(tensor.dims) * dtype.itemsize
            length = int(entries.get("length") or whole)
        except ValueError:
            raise self._damaged(tensor, "has an offset or a length that is no number") from None
        if min(offset, length) < 0 or offset + length > size:
            raise self._damaged(
                tensor,
                f"needs bytes {offset:,} to {offset + length:,} of the external data file {file}, "
                f"which is truncated at {size:,}",
            )
        return file, offset, length

    def _file(self, tensor: TensorProto, location: str) -> Path:
        if self.path is None:
            raise self._damaged(
                tensor,
                "is in external data that was not loaded; give the path of the model instead",
            )
        file = self.path.parent / location
        leaves = os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == ".."
        if leaves or "\0" in location or not _belongs_to(Path(os.path.realpath(file)), self.path):
            raise self._damaged(
                tensor, f"is in the external data {location!r}, outside the model's folder"
            )
        if not file.is_file():
            raise self._damaged(tensor, f"is in the external data file {file}, which is missing")
        refuse_placeholder(file)
        return file

    def _damaged(self, tensor: TensorProto, problem: str) -> ModelFileError:
        return ModelFileError(f"{self.path or 'the model'}: the tensor {tensor.name!r} {problem}")


def _contents(path: Path, mapped: bool) -> memoryview:
    with path.open("rb") as file:
        if not mapped:
            return np.fromfile(file, np.uint8).data.toreadonly()
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _belongs_to(file: Path, model: Path) -> bool:
    """In Hugging Face's cache, the files of `REPOSITORY/snapshots` are links into `blobs`: that of
    the repository, or the one beside it that all repositories share."""
    folder = model.parent.resolve()
    repositories = [each.parent for each in folder.parents if each.name == "snapshots"]
    stores = [(each / "blobs", each.parent / "blobs") for each in repositories]
    is_blob = any(file.parent == own or file.parent.parent == shared for own, shared in stores)
    return is_blob or file.is_relative_to(folder) or file.parent == model.resolve().parent
