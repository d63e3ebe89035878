"""Bytes by key in a folder of bounded size, which any number of processes may share.

There are no locks: a file appears whole, by a rename, and equal keys hold equal programs. A
folder that cannot be read or written acts as an empty cache, and so does one in which a stranger
could put code.
"""

from __future__ import annotations

import logging
import os
import re
import secrets
import stat
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from anyshape.building.cache.interface import (
    ENTRY_NAME,
    Claim,
    OnError,
    Unopposed,
    Usage,
    entry_name,
    ignore_error,
)
from anyshape.building.dependencies import importing_compiler
from anyshape.building.switches import is_on
from anyshape.runtime.errors import Error

DEFAULT_MEGABYTES = 256

# The folder may hold a user's own files too, and those are never removed.
_PARTIAL = re.compile(r"[0-9a-f]{64}\.[0-9a-f]{16}\.partial")
_TRACE = re.compile(r"[0-9a-f]{64}\.trace")
_ABANDONED_SECONDS = 3600


class _File(NamedTuple):
    used_ns: int
    size: int
    path: str


@dataclass(frozen=True)
class DiskCache:
    """A file's time says when it was last used."""

    folder: Path
    max_bytes: int
    on_error: OnError = ignore_error
    trusts_all: bool = False

    @classmethod
    def from_environment(
        cls, folder: str | None = None, on_error: OnError = ignore_error
    ) -> DiskCache:
        path = Path(os.path.expanduser(folder or _folder()))
        return cls(path, int(_megabytes() * 2**20), on_error, is_on("ANYSHAPE_TRUST_CACHE"))

    def __str__(self) -> str:
        return str(self.folder)

    def is_trusted(self) -> bool:
        """False for a folder that is missing too, since anyone might be about to make it."""
        try:
            status = self.folder.stat()
        except OSError:
            return False
        is_open = status.st_mode & stat.S_IWOTH and stat.S_ISDIR(status.st_mode)
        if self.trusts_all or not (is_open or status.st_uid not in (0, os.geteuid())):
            return True
        reason = "every user may write to it" if is_open else "another user owns it"
        _say_once(
            f"the cache {self.folder} is not used, since it holds native code and {reason}; "
            "use a folder of your own, or set ANYSHAPE_TRUST_CACHE=1",
            self.on_error,
        )
        return False

    def get(self, key: str, kind: str = "entry") -> bytes | None:
        path = self.folder / entry_name(key, kind)
        if not self.is_trusted():
            return None
        try:
            data = path.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            self.on_error("get", error)
            return None
        with suppress(OSError):  # a read-only cache still serves
            _mark_used(path)
        return data

    def has(self, key: str) -> bool:
        return os.path.isfile(self.folder / entry_name(key)) and self.is_trusted()

    def put(self, key: str, data: bytes, kind: str = "entry") -> None:
        path = self.folder / entry_name(key, kind)
        if len(data) > self.max_bytes:
            return
        partial = self.folder / f"{key}.{secrets.token_hex(8)}.partial"
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.is_trusted():
                return
            try:
                partial.write_bytes(data)  # no fsync: a torn entry fails its checksum
                _mark_used(partial)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
            self._evict()
        except OSError as error:
            self.on_error("put", error)

    def claim(self, key: str, seconds: float) -> Claim:
        return Unopposed()

    def usage(self) -> Usage:
        self.is_trusted()  # which says so if it is not
        return _total(self._scan()[0])

    def clear(self) -> Usage:
        entries, abandoned = self._scan()
        for file in entries + abandoned:
            Path(file.path).unlink(missing_ok=True)
        return _total(entries)

    def _evict(self) -> None:
        entries, doomed = self._scan()
        excess = _total(entries).size - self.max_bytes
        for file in sorted(entries):
            if excess <= 0:
                break
            excess -= file.size
            doomed.append(file)
        for file in doomed:
            with suppress(OSError):
                os.unlink(file.path)

    def _scan(self) -> tuple[list[_File], list[_File]]:
        """The entries, and the writes that a dead process left."""
        entries, abandoned = [], []
        with suppress(FileNotFoundError), os.scandir(self.folder) as files:
            for file in files:
                with suppress(OSError):  # another process removed it first
                    status = file.stat()
                    found = _File(status.st_mtime_ns, status.st_size, file.path)
                    is_old = status.st_mtime < time.time() - _ABANDONED_SECONDS
                    if ENTRY_NAME.fullmatch(file.name) or _TRACE.fullmatch(file.name):
                        entries.append(found)
                    elif is_old and _PARTIAL.fullmatch(file.name):
                        abandoned.append(found)
        return entries, abandoned


@cache
def _say_once(message: str, on_error: OnError) -> None:
    if on_error is ignore_error:
        logging.getLogger("anyshape").warning("anyshape: %s", message)
    else:
        on_error("trust", Error(message))


def _total(files: list[_File]) -> Usage:
    """The traces of `jit` functions take room, but only builds are counted."""
    builds = sum(not file.path.endswith(".trace") for file in files)
    return Usage(builds, sum(file.size for file in files))


def _mark_used(path: Path) -> None:
    now = time.time_ns()  # the file system's own clock ticks too slowly to order two uses
    os.utime(path, ns=(now, now))


def _folder() -> str:
    if folder := os.environ.get("ANYSHAPE_CACHE"):
        if "://" in folder:
            raise Error(
                f"ANYSHAPE_CACHE must be a folder, but is {folder!r}; to share a bucket, run "
                "`anyshape serve --cache s3://BUCKET/PREFIX` and set ANYSHAPE_SERVER"
            )
        return folder
    with importing_compiler():
        import platformdirs
    return platformdirs.user_cache_dir("anyshape")


def _megabytes() -> float:
    setting = os.environ.get("ANYSHAPE_CACHE_MB") or str(DEFAULT_MEGABYTES)
    with suppress(ValueError):
        if 0 <= float(setting) < 2**40:
            return float(setting)
    raise Error(f"ANYSHAPE_CACHE_MB must be a number of megabytes, 0 or more, but is {setting!r}")
