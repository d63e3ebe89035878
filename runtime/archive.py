"""A deterministic zip of uncompressed, aligned members, all covered by SHA-256 checksums."""

from __future__ import annotations

import hashlib
import io
import json
import mmap
import struct
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from anyshape.runtime.weights import declare_fixed

ALIGNMENT = 64

_MANIFEST = "manifest.json"
_MANIFEST_CHECKSUM = "manifest.sha256"
_PADDING_FIELD = 0xD935  # the id that Android's zipalign uses for the same purpose
_LOCAL_HEADER_BYTES = 30
_ZIP64_FIELD_BYTES = 20


def write_archive(
    stream: IO[bytes], manifest: Mapping[str, Any], members: Mapping[str, memoryview]
) -> None:
    """The manifest gains the members' checksums, and a member of its own holds the manifest's."""
    checksums = {name: _checksum(data) for name, data in members.items()}
    text = json.dumps({**manifest, "checksums": checksums}, indent=1).encode()
    contents = {
        _MANIFEST: memoryview(text),
        _MANIFEST_CHECKSUM: memoryview(_checksum(text).encode()),
        **members,
    }
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in contents.items():
            is_large = data.nbytes >= 1 << 30
            header = _LOCAL_HEADER_BYTES + len(name) + is_large * _ZIP64_FIELD_BYTES
            info = zipfile.ZipInfo(name)
            info.external_attr = 0o644 << 16
            info.extra = _padding(stream.tell() + header)
            with archive.open(info, "w", force_zip64=is_large) as member:
                member.write(data)


class ArchiveReader:
    """Raises `ValueError`, or whatever `zipfile` and `json` raise, on damaged input."""

    def __init__(self, stream: IO[bytes], is_mapped: bool = False) -> None:
        self._archive = zipfile.ZipFile(stream)
        size = stream.seek(0, io.SEEK_END)
        self._contents = _mapped(stream, size) if is_mapped else _read_aligned(stream, size)
        text = self._read_unchecked(_MANIFEST).tobytes()
        if _checksum(text).encode() != self._read_unchecked(_MANIFEST_CHECKSUM).tobytes():
            raise ValueError(f"the checksum of {_MANIFEST} does not match")
        self.manifest: dict[str, Any] = json.loads(text)

    def read(self, name: str) -> NDArray[np.uint8]:
        """The verified bytes of a member, in aligned, read-only memory."""
        data = self._read_unchecked(name)
        if _checksum(data.data) != self.manifest["checksums"][name]:
            raise ValueError(f"the checksum of {name} does not match")
        return data

    def _read_unchecked(self, name: str) -> NDArray[np.uint8]:
        if name not in self._archive.NameToInfo:
            raise ValueError(f"it has no {name}")
        info = self._archive.getinfo(name)
        if info.compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"{name} is compressed")
        self._archive.open(info).close()  # which checks the member's own header
        lengths = struct.unpack_from("<HH", self._contents.data, info.header_offset + 26)
        start = info.header_offset + _LOCAL_HEADER_BYTES + sum(lengths)
        data = self._contents[start : start + info.file_size]
        if data.size != info.file_size:
            raise ValueError(f"{name} is cut short")
        # Another tool may have written the zip again, without the padding.
        return _read_aligned(io.BytesIO(data.data), data.size) if start % ALIGNMENT else data


def _mapped(stream: IO[bytes], size: int) -> NDArray[np.uint8]:
    """A mapping shares its pages with other processes, but overwriting its file would change them
    after their checksums were taken, or crash us. So only those who ask get one."""
    with suppress(OSError):  # it is no file, or its file system cannot map it
        whole = np.frombuffer(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        declare_fixed(whole)
        return whole
    return _read_aligned(stream, size)


def _read_aligned(stream: Any, size: int) -> NDArray[np.uint8]:
    with filling(size) as data:
        stream.seek(0)
        if stream.readinto(data.data) != size:
            raise ValueError("it was cut short while it was being read")
    return data


@contextmanager
def filling(size: int) -> Iterator[NDArray[np.uint8]]:
    """Aligned zeros, which can be written only inside the block."""
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    data = memory[-memory.ctypes.data % ALIGNMENT :][:size]
    yield data
    # Both, so that a GPU can trust its copy of a weight.
    memory.flags.writeable = data.flags.writeable = False
    declare_fixed(memory)


def _checksum(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def _padding(offset: int) -> bytes:
    """An extra field that, placed at `offset`, ends on a multiple of `ALIGNMENT`."""
    zeros = -(offset + 6) % ALIGNMENT
    return struct.pack("<HHH", _PADDING_FIELD, 2 + zeros, ALIGNMENT) + bytes(zeros)
