"""What the environment says about a program for a GPU. It is read when the program is loaded."""

from __future__ import annotations

import os

from anyshape.runtime.errors import Error


def _switch(name: str, default: bool) -> bool:
    value = os.environ.get(name, "")
    if value not in ("", "0", "1"):
        raise Error(f"{name} must be 0 or 1, but is {value!r}")
    return value == "1" if value else default


def uses_graphs() -> bool:
    return _switch("ANYSHAPE_CUDA_GRAPHS", True)
