"""The `.ash` file: a compiled program with its signature, error sites and weights.

Nothing here runs the program's code.
"""

from __future__ import annotations

import dataclasses
import io
import math
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from anyshape.runtime import _native
from anyshape.runtime.archive import ArchiveReader, write_archive
from anyshape.runtime.constants import describe, is_storable
from anyshape.runtime.errors import ArtifactError, SpecError
from anyshape.runtime.failures import Site
from anyshape.runtime.profile import Kernel, SourceLine
from anyshape.runtime.signature import DTYPES, Group, Signature, Static, Tree, dtype_name
from anyshape.runtime.targets import Target

VERSION = "0.1.0"
FORMAT_VERSION = 1
ABI_VERSION: int = _native.ABI_VERSION

PathLike: TypeAlias = str | os.PathLike[str]

_LIBRARY = "library.so"


@dataclass(frozen=True, eq=False)
class Artifact:
    """The versions are those of whatever built it."""

    signature: Signature
    target: Target
    library: bytes = field(repr=False)
    sites: tuple[Site, ...] = field(default=(), repr=False)
    weights: tuple[NDArray[Any], ...] = field(default=(), repr=False)
    format_version: int = FORMAT_VERSION
    abi_version: int = ABI_VERSION
    anyshape_version: str = VERSION
    kernels: tuple[Kernel, ...] = field(default=(), repr=False)

    def to_bytes(self) -> bytes:
        stream = io.BytesIO()
        self._write(stream)
        return stream.getvalue()

    def save(self, path: PathLike) -> None:
        """Write the file whole or not at all: a reader never sees a part of it."""
        destination = Path(os.path.realpath(path))
        if destination.exists() and not destination.is_file():
            Path(path).write_bytes(self.to_bytes())  # a device or a pipe must not be replaced
            return
        temporary = destination.with_name(f".{secrets.token_hex(8)}.ash.tmp")
        try:
            with temporary.open("xb") as stream:
                self._write(stream)
                stream.flush()
                os.fsync(stream.fileno())
            temporary.replace(destination)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        finally:
            if temporary.exists():
                temporary.unlink()

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> Artifact:
        return cls._read(io.BytesIO(data), "the artifact")

    @classmethod
    def from_path(cls, path: PathLike) -> Artifact:
        with Path(path).open("rb") as stream:
            seekable = stream if stream.seekable() else io.BytesIO(stream.read())
            return cls._read(seekable, os.fspath(path))

    def _write(self, stream: IO[bytes]) -> None:
        for parameter in self.signature.parameters:
            _check_storable(parameter.spec, is_result=False)
        for outcome in self.signature.outcomes:
            _check_storable(outcome, is_result=True)
        members = {_LIBRARY: memoryview(self.library)}
        weights = []
        for number, weight in enumerate(self.weights):
            order = sorted(range(weight.ndim), key=lambda axis: -abs(weight.strides[axis]))
            dense = np.ascontiguousarray(weight.transpose(order))
            members[f"weights/{number}"] = dense.reshape(-1).view(np.uint8).data
            weights.append(
                {"dtype": dtype_name(weight.dtype), "shape": weight.shape, "order": order}
            )
        manifest = {
            "format_version": self.format_version,
            "abi_version": self.abi_version,
            "anyshape_version": self.anyshape_version,
            "target": dataclasses.asdict(self.target),
            "signature": self.signature.to_json(),
            "sites": [dataclasses.asdict(site) for site in self.sites],
            "weights": weights,
            "kernels": [[kernel.text, kernel.lines] for kernel in self.kernels],
        }
        write_archive(stream, manifest, members)

    @classmethod
    def _read(cls, stream: IO[bytes], name: str) -> Artifact:
        try:
            archive = ArchiveReader(stream)
            manifest = archive.manifest
            _check_versions(manifest, name)
            target = manifest["target"]
            return cls(
                Signature.from_json(manifest["signature"]),
                Target(**target | {"features": tuple(target["features"])}),
                archive.read(_LIBRARY).tobytes(),
                tuple(Site(**site) for site in manifest["sites"]),
                tuple(
                    _as_weight(archive.read(f"weights/{number}"), **weight)
                    for number, weight in enumerate(manifest["weights"])
                ),
                manifest["format_version"],
                manifest["abi_version"],
                manifest["anyshape_version"],
                tuple(
                    Kernel(text, [SourceLine(*line) for line in lines])
                    for text, lines in manifest.get("kernels", ())
                ),
            )
        except (ArtifactError, MemoryError):
            raise
        except Exception as error:  # zipfile and json raise many classes on damaged input
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ArtifactError(f"{name} is damaged, or is not an .ash file: {cause}") from error


def _check_versions(manifest: dict[str, Any], name: str) -> None:
    for label, newest in (("format", FORMAT_VERSION), ("ABI", ABI_VERSION)):
        version = manifest[f"{label.lower()}_version"]
        if type(version) is not int or version < 1:
            raise ValueError(f"its {label} version is {describe(version)}")
        if version > newest:
            raise ArtifactError(
                f"{name} is too new: anyshape {manifest.get('anyshape_version')} wrote it with "
                f"{label} version {version}, and anyshape {VERSION} reads up to {newest}; "
                "upgrade anyshape, or compile it again"
            )


def _check_storable(tree: Tree, is_result: bool) -> None:
    """A static argument needs only to be recognised later, but these must be rebuilt."""
    needed = [tree.value] if is_result and isinstance(tree, Static) else []
    if isinstance(tree, Group):
        needed += tree.keys
        for item in tree.items:
            _check_storable(item, is_result)
    for value in needed:
        if not is_storable(value):
            raise SpecError(
                f"the program cannot be saved: {describe(value)} is a result or a dict key, and "
                "only plain values (numbers, strings, dtypes and containers of them) can be stored"
            )


def _as_weight(
    data: NDArray[np.uint8], dtype: str, shape: list[int], order: list[int]
) -> NDArray[Any]:
    if data.size != math.prod(shape) * DTYPES[dtype].itemsize:
        raise ValueError(f"a weight of shape {shape} has {data.size} bytes")
    dense = data.view(DTYPES[dtype]).reshape([shape[axis] for axis in order])
    return dense.transpose([order.index(axis) for axis in range(len(shape))])
