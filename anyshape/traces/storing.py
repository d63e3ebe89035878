"""A trace's entry in the cache folder."""

from __future__ import annotations

import hashlib
import io
import json
import logging
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

import anyshape.runtime
from anyshape.building.builds import source_digest
from anyshape.building.cache.disk import DiskCache
from anyshape.runtime.archive import ArchiveReader, write_archive
from anyshape.runtime.assumptions import all_hold
from anyshape.runtime.signature import Parameter
from anyshape.traces import pickling
from anyshape.traces.reachable import Opaque, Reachable
from anyshape.tracing import Program

_PROGRAM = "program.pickle.zlib"
_log = logging.getLogger("anyshape")


class StoredTrace:
    """Make it before tracing, which may fill caches in the objects that the function reaches.

    An entry holds a program, or else the leaves of the parameters that must be constants. A program
    is `found` only if the key is the same and all of its assumptions still hold.
    """

    def __init__(self, function: Callable[..., object], parameters: Sequence[Parameter]) -> None:
        self.found: Program | frozenset[int] | None = None
        self._cache, self._name = DiskCache.from_environment(), getattr(function, "__name__", "")
        try:
            self._outside: Reachable | None = Reachable((function, tuple(parameters)))
        except Exception as error:  # an object that is half made may raise anything
            self._give_up(error)
            return
        self._key = hashlib.sha256(
            f"{_tracer_digest()} {self._outside.digest}".encode()
        ).hexdigest()
        if data := self._cache.get(self._key, "trace"):
            try:
                self._read(data, self._outside)
            except Exception as error:  # zipfile and pickle raise many classes
                _log.debug("the stored trace of %s is not used: %s", self._name, error)

    def _read(self, data: bytes, outside: Reachable) -> None:
        archive = ArchiveReader(io.BytesIO(data))
        if archive.manifest["key"] == self._key:
            self.found = frozenset(archive.manifest["constants"]) or _current(
                zlib.decompress(archive.read(_PROGRAM).data), outside
            )

    def keep(self, found: Program | frozenset[int]) -> None:
        if self._outside is not None and isinstance(found, Program):
            self._keep_program(found, self._outside)
        elif self._outside is not None and isinstance(found, frozenset):
            self._write(found, {})

    def _keep_program(self, program: Program, outside: Reachable) -> None:
        sources = [source and tuple(source) for source in program.sources]
        try:
            if program.depends_on_hashes:
                raise Opaque("it depends on hashes, which differ between processes")
            data = pickling.dumps(replace(program, sources=sources, shapes=()), outside)  # type: ignore[arg-type]
            _current(data, outside)
        except Exception as error:
            self._give_up(error)
        else:
            self._write((), {_PROGRAM: memoryview(zlib.compress(data, 1))})

    def _write(self, constants: Iterable[int], members: dict[str, memoryview]) -> None:
        stream = io.BytesIO()
        write_archive(stream, {"key": self._key, "constants": sorted(constants)}, members)
        self._cache.put(self._key, stream.getvalue(), "trace")

    def _give_up(self, error: Exception) -> None:
        self._outside = None
        _log.debug("the trace of %s is not stored: %s", self._name, error)


def _current(data: bytes, outside: Reachable) -> Program:
    program = pickling.loads(data, outside)
    if not all_hold(program.assumptions):
        raise Opaque("something that it reads has changed")
    return program


@cache
def _tracer_digest() -> str:
    """Changes with any of our code that could change a trace. It imports none of that."""
    # Installed, the folders lie in one package; in a checkout, they lie beside it.
    root = os.path.dirname(anyshape.runtime.__path__[0])
    folders = [os.path.join(root, name) for name in ("dialect", "frontend", "runtime")]
    own = source_digest([*folders, os.path.dirname(__file__)])
    return json.dumps([sys.version, np.__version__, anyshape.__version__, own])
