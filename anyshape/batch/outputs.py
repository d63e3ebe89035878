"""The output folder: where each artifact goes, and what a run keeps beside them."""

from __future__ import annotations

import fcntl
import importlib
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from anyshape.batch.entries import Entry
from anyshape.batch.jobs import Output
from anyshape.batch.stamps import digest_of
from anyshape.runtime.errors import Error
from anyshape.service.builds import Options, compiler_digest, source_digest

_STATE = ".anyshape"
_PARTIAL = re.compile(r"\.[0-9a-f]{16}(\.ash)?\.tmp")
# What shapes an artifact besides the passes, which `compiler_digest` covers.
_TRACING_PACKAGES = ("anyshape", "anyshape.frontend", "anyshape.runtime")


class OutputFolder:
    def __init__(self, path: Path, entries: Sequence[Entry], targets: Sequence[Options]) -> None:
        self.path, self._targets = path.absolute(), targets
        self.shelf = self.path / _STATE / "builds"
        self._stamps = self.path / _STATE / "stamps"
        self._files = _file_names([entry.name for entry in entries])
        folders = [importlib.import_module(name).__path__[0] for name in _TRACING_PACKAGES]
        self._compiler = compiler_digest() + source_digest(folders)

    def outputs(self, entry: Entry) -> tuple[Output, ...]:
        """With several targets, each has a folder."""
        file = entry.source.name if isinstance(entry.source, Path) else ""
        found = []
        for options in self._targets:
            folder = options.target.name.replace(":", "-") if len(self._targets) > 1 else ""
            relative = Path(folder, self._files[entry.name])
            recipe = digest_of(self._compiler, asdict(options), file, entry.inputs, entry.served)
            stamp = self._stamps / f"{digest_of(str(relative))}.json"
            found.append(Output(options, self.path / relative, stamp, recipe))
        return tuple(found)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other runs out, and removes what a killed one left half written."""
        if self.path.exists() and not self.path.is_dir():
            raise Error(f"--out must be a folder, but {self.path} is a file")
        self._stamps.mkdir(parents=True, exist_ok=True)
        with (self.path / _STATE / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Error(f"another `anyshape batch` is writing to {self.path}") from None
            self._tidy()
            self.shelf.mkdir()
            try:
                yield
            finally:
                self._tidy()

    def _tidy(self) -> None:
        shutil.rmtree(self.shelf, ignore_errors=True)
        for path in self.path.rglob(".*.tmp"):
            if _PARTIAL.fullmatch(path.name):
                path.unlink(missing_ok=True)


def _file_names(names: Sequence[str]) -> dict[str, str]:
    """`a.onnx` becomes `a.ash`, unless another model would too."""
    short = {name: re.sub(r"\.(onnx|pt2)$|\.py(?=:)", "", name).replace(":", ".") for name in names}
    uses = Counter(short.values())
    files = {name: f"{short[name] if uses[short[name]] == 1 else name}.ash" for name in names}
    for file, count in Counter(files.values()).items():
        if count > 1:
            clashing = " and ".join(name for name in names if files[name] == file)
            raise Error(f"{clashing} would both be written to {file}; rename one")
    return files
