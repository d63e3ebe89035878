"""Finds what a program names in other libraries: Python functions, C functions and ufunc loops."""

from __future__ import annotations

import ctypes
import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from anyshape.runtime.callees import Frame, HostFunction, Transient
from anyshape.runtime.constants import Unstored, qualified_name
from anyshape.runtime.errors import ArtifactError
from anyshape.runtime.objects import capsule_pointer

# The only modules that loading imports. Any other that a file names has to be imported already.
_IMPORTED = """
    anyshape.runtime.columns anyshape.runtime.host_functions anyshape.runtime.links
    anyshape.runtime.structured
    collections contextlib logging numpy.exceptions numpy.linalg
    numpy.linalg._umath_linalg numpy.random._generator numpy.random.mtrand numpy.testing random
    scipy.linalg.cython_lapack scipy.sparse scipy.sparse.linalg scipy.special time tqdm
    tqdm.auto warnings
"""
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)


def _module(name: str) -> ModuleType:
    """A private module is loaded by the listed one that it lies in."""
    listed = [each for each in _IMPORTED.split() if f"{name}.".startswith(f"{each}.")]
    if listed and name not in sys.modules:
        package = name.partition(".")[0]
        try:
            importlib.import_module(max(listed, key=len))
        except ImportError as error:
            raise ArtifactError(
                f"the program needs {package}, which cannot be imported ({error}); "
                f"install it with `pip install {package}`"
            ) from None
    if name not in sys.modules:
        raise ArtifactError(f"the program uses the module `{name}`; import that before loading it")
    return sys.modules[name]


def _find(name: str) -> Any:
    module, _, path = name.partition(":")
    try:
        return functools.reduce(getattr, filter(None, path.split(".")), _module(module))
    except AttributeError:
        raise ArtifactError(f"the program uses `{path}`, which `{module}` does not have") from None


def _is_name(value: object) -> bool:
    return isinstance(value, Unstored) and (value.fingerprint or "*")[0] not in "*#["


def can_be_found(value: object) -> bool:
    """Whether `resolved` gives it again, after it has been saved."""
    return (
        isinstance(value, Frame | HostFunction | Transient)
        or _is_name(value)
        or bool(qualified_name(value))
    )


def resolved(value: Any, hosts: Mapping[str, Callable[..., object]]) -> Any:
    """The object that a constant of a result or a host call stands for."""
    if isinstance(value, Frame):
        return value.caller()
    if isinstance(value, Transient):
        return value.value
    if isinstance(value, HostFunction):
        if (found := value.function or hosts.get(value.__name__)) is None:
            name = value.__name__
            raise ArtifactError(
                f"the program calls the host function `{name}`; "
                f"give it with anyshape.load(..., hosts={{{name!r}: function}})"
            )
        return found
    return _find(value.fingerprint) if _is_name(value) else value


@functools.cache
def address_of(symbol: str) -> int:
    """Of `module:function`, which a Cython module declares or an extension's library exports."""
    name, _, function = symbol.partition(":")
    module = _module(name)
    if capsule := getattr(module, "__pyx_capi__", {}).get(function):
        return int(capsule_pointer(capsule, _capsule_name(capsule)))
    try:
        return ctypes.cast(ctypes.CDLL(module.__file__)[function], ctypes.c_void_p).value or 0
    except (AttributeError, OSError):
        raise ArtifactError(
            f"the program calls `{function}`, which `{name}` does not have"
        ) from None


def find_loop(target: str) -> tuple[Any, int]:
    """The ufunc of `module:name types`, and the number of its loop for those types."""
    name, types = target.split()
    ufunc = _find(name)
    if types not in getattr(ufunc, "types", ()):
        raise ArtifactError(
            f"the program runs `{name}` on {types}, which this release of it cannot"
        )
    return ufunc, ufunc.types.index(types)
