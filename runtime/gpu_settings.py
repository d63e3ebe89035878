"""What the environment says about a program for a GPU. It is read when the program is loaded."""

from __future__ import annotations

import os
import sys

from anyshape.runtime.errors import Error

# Each with the folder of its wheel.
_FILES = ("cu13", "libcublasLt.so.13"), ("cublas", "libcublasLt.so.12")


def _switch(name: str, default: bool) -> bool:
    value = os.environ.get(name, "")
    if value not in ("", "0", "1"):
        raise Error(f"{name} must be 0 or 1, but is {value!r}")
    return value == "1" if value else default


def uses_graphs() -> bool:
    return _switch("ANYSHAPE_CUDA_GRAPHS", True)


def cublaslt_paths(gpu: str) -> bytes:
    """Where to look for cuBLASLt, each ended by a NUL. The simulator has a stand-in on request."""
    if not _switch("ANYSHAPE_CUBLASLT", gpu != "sim"):
        return b""
    # PyTorch, CuPy and JAX use a wheel's copy if there is one, and a process should have only one.
    wheels = [
        os.path.join(root, "nvidia", part, "lib", name)
        for part, name in _FILES
        for root in sys.path
    ]
    paths = [*filter(os.path.isfile, wheels), *(name for _, name in _FILES)]
    return b"".join(os.fsencode(path) + b"\0" for path in paths)
