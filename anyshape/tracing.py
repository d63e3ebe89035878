"""Runs the frontend, and keeps of its trace only what can live outside the MLIR context."""

from __future__ import annotations

import linecache
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MethodType
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from anyshape.building.dependencies import importing_compiler
from anyshape.runtime.assumptions import Assumption
from anyshape.runtime.constants import describe
from anyshape.runtime.errors import SpecError
from anyshape.runtime.host_calls import NO_IMPORTS, Imports
from anyshape.runtime.profile import SourceLine
from anyshape.runtime.signature import Parameter, Signature

if TYPE_CHECKING:
    from anyshape.frontend.trace import Trace

_thread = threading.local()


@dataclass(frozen=True)
class Program:
    """`text` is the canonical IR: all that is hashed and built. The rest is attached later."""

    text: str
    sources: Sequence[tuple[str, int] | None]  # of each op
    signature: Signature
    weights: tuple[NDArray[Any], ...]
    assumptions: tuple[Assumption, ...]
    text_with_locations: str = ""  # only if it was asked for
    listings: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of a model's nodes
    errors: Mapping[str, type[BaseException]] = field(default_factory=dict)
    imports: Imports = NO_IMPORTS
    shapes: Sequence[Sequence[Any]] = ()  # see `frontend/result_sizes.py`
    depends_on_hashes: bool = False  # as the order of a set of strings does
    generation: Mapping[str, Any] | None = None  # see `runtime/generation.py`

    def line_of(self, origin: int) -> SourceLine:
        source = self.sources[origin]
        if source is None:
            return SourceLine("", 0, "")
        file, line = source
        if 0 < line <= len(self.listings.get(file, ())):
            return SourceLine(file, line, self.listings[file][line - 1])
        return SourceLine(*source, linecache.getline(*source).strip())

    def lines_of(self, origins: Iterable[int]) -> list[SourceLine]:
        distinct = {self.sources[origin]: origin for origin in origins}.values()
        return sorted(line for line in map(self.line_of, distinct) if line.file)


def trace(
    function: Callable[..., object], specs: Sequence[object], with_locations: bool = False
) -> Program:
    """Traces with specs as the user gives them, by position."""
    plain = plain_function(function)
    with importing_compiler():
        import anyshape.frontend.trace as frontend
    return _record(lambda: frontend.trace(plain, specs), with_locations)


def trace_parameters(
    function: Callable[..., object],
    parameters: Sequence[Parameter],
    with_locations: bool = False,
    may_copy: bool = True,
) -> Program:
    with importing_compiler():
        import anyshape.frontend.trace as frontend
    return _record(
        lambda: frontend.trace_parameters(function, parameters, may_copy=may_copy), with_locations
    )


def is_tracing() -> bool:
    """Whether this thread is inside a trace."""
    return getattr(_thread, "is_tracing", False)


def plain_function(function: object) -> Callable[..., object]:
    """The function without its `jit` wrapper, if it has one."""
    if isinstance(function, staticmethod | classmethod):
        raise SpecError(f"put @{type(function).__name__} above @anyshape.jit, not below it")
    if not callable(function):
        raise SpecError(f"only a function can be compiled, but {describe(function)} is not one")
    if isinstance(function, MethodType):
        return MethodType(plain_function(function.__func__), function.__self__)
    return getattr(function, "__anyshape_function__", function)


def _record(run: Callable[[], Trace], with_locations: bool) -> Program:
    from anyshape.dialect.canonical import canonical
    from anyshape.dialect.context import using_mlir

    def detach(traced: Trace) -> Program:
        text, sources = canonical(traced.module)
        located = ""
        if with_locations:
            operation = traced.module.operation
            located = str(operation.get_asm(enable_debug_info=True, use_local_scope=True))
        return Program(
            text,
            sources,
            traced.signature,
            traced.weights,
            traced.assumptions,
            located,
            errors=traced.errors,
            imports=traced.imports,
            shapes=traced.shapes,
            depends_on_hashes=traced.depends_on_hashes,
        )

    was_tracing, _thread.is_tracing = is_tracing(), True
    try:
        with using_mlir():
            return detach(run())
    finally:
        _thread.is_tracing = was_tracing
