"""Tells the libraries that the compiler knows from all other code, which counts as the user's."""

from __future__ import annotations

import sys

LIBRARIES = ("numba", "numpy", "scipy", "tqdm")


def is_known(module: str) -> bool:
    """Whether the module is of the standard library or of one of `LIBRARIES`."""
    package = module.partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in LIBRARIES
    file = getattr(sys.modules.get(module), "__file__", None)  # a user's file may take the name
    return file is None or file.startswith((sys.base_prefix, sys.base_exec_prefix))
