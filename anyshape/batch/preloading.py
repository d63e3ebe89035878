"""What a sandbox does once, so that its forks need not."""

from __future__ import annotations

import importlib
from collections.abc import Collection

from anyshape import models, tracing
from anyshape.building import forks
from anyshape.building.builds import compiler_digest


def preload(suffixes: Collection[str], builds_here: bool) -> None:
    importlib.import_module("anyshape.batch.jobs")
    tracing.trace(lambda x: (x + 1).sum(), ["f32[n]"])  # which makes the MLIR context
    compiler_digest()
    if builds_here:
        forks.import_passes()
    for suffix in models.FORMATS.keys() & suffixes:
        importlib.import_module(models.FORMATS[suffix].importer)
