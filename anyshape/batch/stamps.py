"""Records what each artifact was made from, so that a later run can tell whether it still holds."""

from __future__ import annotations

import hashlib
import json
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

from anyshape.runtime.files import replacing

VERSION = 1

# A file that changed this recently could change again without its times showing it.
_SETTLING_NS = 2 * 10**9


class FileState(NamedTuple):
    """An equal `status` saves reading the file. Only `digest` decides whether it has changed."""

    digest: str
    status: str

    @classmethod
    def of(cls, path: Path, earlier: FileState | None = None) -> FileState:
        facts = path.stat()
        status = f"{facts.st_ino} {facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"
        if earlier is not None and earlier.status == status:
            return earlier
        is_settled = abs(time.time_ns() - facts.st_ctime_ns) > _SETTLING_NS
        with path.open("rb") as file:
            return cls(hashlib.file_digest(file, "sha256").hexdigest(), status * is_settled)


@dataclass(frozen=True)
class Stamp:
    """`recipe` is a digest of all else that went in. `files` are relative to the model's folder."""

    recipe: str
    files: dict[str, FileState]
    artifact: FileState
    verified: str = ""  # a digest of the checks that it has passed

    def save(self, path: Path) -> None:
        write_whole(path, json.dumps({"version": VERSION, **asdict(self)}))


def current_stamp(path: Path, recipe: str, folder: Path, artifact: Path) -> Stamp | None:
    """The stamp at `path`, if the artifact is intact and would be made from the same again."""
    try:
        data = json.loads(path.read_bytes())
        if (data["version"], data["recipe"]) != (VERSION, recipe):
            return None
        files = {name: FileState(*state) for name, state in data["files"].items()}
        old = Stamp(recipe, files, FileState(*data["artifact"]), data["verified"])
        now = {name: FileState.of(folder / name, state) for name, state in files.items()}
        new = replace(old, files=now, artifact=FileState.of(artifact, old.artifact))
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    pairs = zip([*files.values(), old.artifact], [*now.values(), new.artifact], strict=True)
    if any(before.digest != after.digest for before, after in pairs):
        return None
    if new != old:
        new.save(path)
    return new


def stamped_digest(path: Path) -> str | None:
    """That of the artifact for which the stamp at `path` was written."""
    try:
        return str(json.loads(path.read_bytes())["artifact"][0])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=repr, sort_keys=True).encode()).hexdigest()


def write_whole(path: Path, content: str | bytes) -> None:
    """A reader sees the old file or the new one, and never a part."""
    with replacing(path) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)
