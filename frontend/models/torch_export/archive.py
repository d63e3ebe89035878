"""Reads a `.pt2` file: a zip of JSON and raw tensors. Nothing in it is unpickled or run."""

from __future__ import annotations

import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyshape.frontend.models.files import ModelFileError
from anyshape.frontend.models.torch_export.graphs import Program, parse_meta, parse_program
from anyshape.frontend.models.torch_export.weights import frozen, storage_of
from anyshape.runtime.errors import UnsupportedError

_MODEL = re.compile(r"(|[^/]*/)models/([^/]*)\.json")
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)
_CONTENT_ERRORS = (LookupError, ValueError, TypeError, AttributeError, RuntimeError, OverflowError)
_SAVE_AGAIN = "load it with a PyTorch that you trust it with, and save it with one from 2.9 on"


def read(path: Path) -> Program:
    try:
        with zipfile.ZipFile(path) as archive:
            # In a file that lacks its end, the zip of the sample inputs may be found instead.
            if min((member.header_offset for member in archive.infolist()), default=0):
                raise zipfile.BadZipFile("its directory is missing")
            return _Archive(path, archive).program()
    except _ZIP_ERRORS as error:
        with path.open("rb") as file:
            start = file.read(2)
        cause = f"is truncated or damaged ({error})" if start == b"PK" else "is not a zip archive"
        raise ModelFileError(f"{path} {cause}; torch.export.save writes a .pt2 file") from None
    except _CONTENT_ERRORS as error:
        detail = f"{type(error).__name__}: {error}"
        raise ModelFileError(f"{path} is damaged: its program is malformed ({detail})") from None


class _Archive:
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self._path, self._archive = path, archive
        self._members = set(archive.namelist())
        self._root, self._model = self._find_model()
        self._storages: dict[tuple[str, int], NDArray[Any]] = {}
        self._payloads = {**self._listed("weights"), **self._listed("constants")}

    def program(self) -> Program:
        order = f"{self._root}byteorder"
        if order in self._members and self._archive.read(order) != b"little":
            raise UnsupportedError(f"{self._path} was saved on a big-endian machine")
        data = json.loads(self._read(f"models/{self._model}.json"))
        return parse_program(self._path.stem, data, self._weight)

    def _find_model(self) -> tuple[str, str]:
        found = sorted((m[1], m[2]) for m in map(_MODEL.fullmatch, self._members) if m)
        if len(found) == 1:
            return found[0]
        if found:
            listed = ", ".join(name for _, name in found)
            raise UnsupportedError(f"{self._path} holds several programs ({listed}); save one")
        if "serialized_exported_program.json" in self._members:
            raise self._pickled("its weights")
        if any("data/aotinductor/" in name for name in self._members):
            raise ModelFileError(
                f"{self._path} is an AOTInductor package: it holds compiled code, and not the "
                "model's graph\n  save the ExportedProgram that it was built from with "
                "torch.export.save, and compile that file"
            )
        if any(name.endswith("/data.pkl") for name in self._members):
            cause = "was written by torch.save or TorchScript, as a pickle"
        else:
            cause = "holds no exported program"
        raise ModelFileError(f"{self._path} {cause}; write it with torch.export.save")

    def _pickled(self, what: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self._path} keeps {what} in a pickle, which could run any code when read\n"
            f"  {_SAVE_AGAIN}, with plain tensors as its weights"
        )

    def _read(self, member: str) -> bytes:
        if self._root + member not in self._members:
            raise ModelFileError(f"{self._path} is damaged: it lacks {member}")
        return self._archive.read(self._root + member)

    def _listed(self, folder: str) -> dict[str, Any]:
        if f"{self._root}data/{folder}/{self._model}.pt" in self._members:
            raise self._pickled(f"its {folder}")
        config = json.loads(self._read(f"data/{folder}/{self._model}_{folder}_config.json"))
        return {name: {**entry, "folder": folder} for name, entry in config["config"].items()}

    def _weight(self, name: str) -> NDArray[Any]:
        entry = self._payloads[name]
        if entry["use_pickle"]:
            raise self._pickled(f"`{name}`")
        meta: Any = parse_meta(entry["tensor_meta"])
        if 0 in meta.sizes:
            return frozen(np.zeros(meta.sizes, meta.dtype))
        key = (f"data/{entry['folder']}/{entry['path_name']}", meta.code)
        if key not in self._storages:
            self._storages[key] = storage_of(self._read(key[0]), meta.code)
        storage, width = self._storages[key], meta.dtype.itemsize
        reach = sum((size - 1) * step for size, step in zip(meta.sizes, meta.strides, strict=True))
        is_negative = min([meta.offset, *meta.sizes, *meta.strides]) < 0
        if is_negative or meta.offset + reach >= len(storage):
            raise ModelFileError(f"{self._path} is damaged: it lacks some of the data of `{name}`")
        strides = [step * width for step in meta.strides]
        return frozen(np.ndarray(meta.sizes, meta.dtype, storage, meta.offset * width, strides))
