"""Finds the model in a folder, and tells why a file is not a model. Needs no framework."""

from __future__ import annotations

import os
from pathlib import Path

from anyshape.runtime.errors import ArtifactError, UnsupportedError

SUFFIXES = (".onnx", ".pt2")

_LFS_POINTER = b"version https://git-lfs"


class ModelFileError(UnsupportedError, ArtifactError):
    """A model's file is damaged or incomplete, so it cannot be compiled."""


def candidates(folder: Path) -> list[Path]:
    """The model files at any depth of a folder, but for those in hidden folders."""
    found = []
    for parent, children, names in os.walk(folder):
        children[:] = [name for name in children if not name.startswith(".")]
        found += [Path(parent, name) for name in names if is_model_name(name)]
    return sorted(found)


def is_model_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


def model_file(path: Path) -> Path:
    """The file itself, or the only model of a folder."""
    if path.is_dir():
        found = candidates(path)
        if not found:
            raise ModelFileError(
                f"{path} holds no .onnx or .pt2 file; export the model with torch.export or to ONNX"
            )
        if len(found) > 1:
            listed = "".join(f"\n  {each.relative_to(path)}" for each in found)
            raise ModelFileError(f"{path} holds {len(found)} models; give the path of one:{listed}")
        path = found[0]
    refuse_placeholder(path)
    if path.suffix.lower() not in SUFFIXES:
        raise ModelFileError(f"{path} is not a model: its name must end in .onnx or .pt2")
    return path


def refuse_placeholder(path: Path) -> None:
    """Raises if the file is missing or empty, or only points to its contents."""
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise ModelFileError(f"{path} is empty")
    if start.removeprefix(b"\xef\xbb\xbf").startswith(_LFS_POINTER):
        raise ModelFileError(
            f"{path} is a Git LFS pointer, not the file that it points to; run `git lfs pull`"
        )
