"""What a sandbox does once, so that its forks need not."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Collection

from anyshape import tracing
from anyshape.service.builds import compiler_digest

_IMPORTERS = {".onnx": "onnx_import", ".pt2": "torch_export"}


def preload(suffixes: Collection[str], builds_here: bool) -> None:
    importlib.import_module("anyshape.batch.jobs")
    tracing.trace(lambda x: (x + 1).sum(), ["f32[n]"])  # which makes the MLIR context
    compiler_digest()
    if builds_here:
        passes = importlib.import_module("anyshape.passes")
        for module in pkgutil.walk_packages(passes.__path__, f"{passes.__name__}."):
            importlib.import_module(module.name)
    for suffix in _IMPORTERS.keys() & suffixes:
        importlib.import_module(f"anyshape.frontend.models.{_IMPORTERS[suffix]}")
