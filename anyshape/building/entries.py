"""A cache entry: the result of a build, in the same checksummed zip as an artifact."""

from __future__ import annotations

import io

from anyshape.passes.build_result import BuildResult, Check, Failure, Kernel, Region
from anyshape.runtime.archive import ArchiveReader, write_archive

ENTRY_VERSION = 1

_LIBRARY = "library.so"


def encode_entry(built: BuildResult, key: str) -> bytes:
    manifest = {
        "entry_version": ENTRY_VERSION,
        "key": key,
        "code_bytes": built.code_bytes,
        "failures": [failure._asdict() for failure in built.failures],
        "guards": [guard._asdict() for guard in built.guards],
        "kernels": [kernel._asdict() for kernel in built.kernels],
        "regions": [region._asdict() for region in built.regions],
    }
    stream = io.BytesIO()
    write_archive(stream, manifest, {_LIBRARY: memoryview(built.library)})
    return stream.getvalue()


def decode_entry(data: bytes, key: str) -> BuildResult | None:
    """None if the entry is damaged, of another version, or was stored under another key."""
    try:
        archive = ArchiveReader(io.BytesIO(data))
        manifest = archive.manifest
        if (manifest["entry_version"], manifest["key"]) != (ENTRY_VERSION, key):
            return None
        failures = [Failure(**fields) for fields in manifest["failures"]]
        if any(tuple(map(type, failure)) != (str, str, int) for failure in failures):
            return None
        return BuildResult(
            library=archive.read(_LIBRARY).tobytes(),
            code_bytes=manifest["code_bytes"],
            failures=failures,
            guards=[Check(**fields) for fields in manifest["guards"]],
            kernels=[Kernel(**fields) for fields in manifest["kernels"]],
            regions=[Region(**fields) for fields in manifest["regions"]],
        )
    except Exception:  # zipfile and json raise many classes on damaged input
        return None
