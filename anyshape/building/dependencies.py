"""Explains a missing compiler, which a deployment leaves out on purpose."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from anyshape.runtime.errors import Error


@contextmanager
def importing_compiler() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "anyshape").partition(".")[0]
        if package == "anyshape":
            raise
        raise Error(
            f"compiling needs the module `{package}`, which is not installed; install anyshape "
            "with its dependencies (without them it only loads and calls .ash files)"
        ) from None
