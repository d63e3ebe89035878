"""Replaces a file whole or not at all, without changing who may read it."""

from __future__ import annotations

import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedRandom
from pathlib import Path

PARTIAL = re.compile(r"\.[0-9a-f]{16}(\.ash)?\.tmp")  # the name of a file that is being written


@contextmanager
def replacing(path: Path) -> Iterator[BufferedRandom]:
    """A stream whose file takes the place of `path` at the end. A link there is not followed."""
    partial = path.with_name(f".{secrets.token_hex(8)}.tmp")
    is_new = path.is_symlink() or not path.is_file()
    flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
    try:
        with open(os.open(partial, flags, 0o666 if is_new else 0o600), "w+b") as stream:
            if not is_new:
                _copy_access(path, partial)
            yield stream
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def _copy_access(old: Path, new: Path) -> None:
    wanted = old.stat()
    for owner in ((-1, wanted.st_gid), (wanted.st_uid, -1)):
        with suppress(OSError):  # only root may give a file away
            os.chown(new, *owner)
    with suppress(PermissionError):  # some file systems have no modes
        shutil.copystat(old, new)  # with its access control list
        if new.stat().st_gid != wanted.st_gid:  # this group gets only what everyone had
            others = (wanted.st_mode & stat.S_IRWXO) << 3
            new.chmod(stat.S_IMODE(wanted.st_mode) & (~stat.S_IRWXG | others))
    os.utime(new)
