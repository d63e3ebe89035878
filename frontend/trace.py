"""Traces a function into a module whose `main` follows the runtime's calling convention."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from anyshape.dialect.access import Source
from anyshape.dialect.builder import Builder
from anyshape.dialect.usedef import is_used
from anyshape.frontend import numpy, scipy, stdlib
from anyshape.frontend.emitter import Emitter
from anyshape.frontend.inputs import Inputs, parameters_of
from anyshape.frontend.numpy.stale_copies import refuse_stale_copies
from anyshape.frontend.python.calls import call
from anyshape.frontend.raising import program_errors
from anyshape.frontend.results import Results
from anyshape.frontend.signals import ListGrows, NeedsConstant, PathEnded, Refusal, Restart
from anyshape.runtime.assumptions import Assumption
from anyshape.runtime.errors import UnsupportedError
from anyshape.runtime.signature import ArrayResult, Parameter, Signature, Tree, leaves

LIBRARIES = (numpy, scipy, stdlib)  # importing them fills the registry
# Each traced call, branch and loop takes some tens of the tracer's own frames.
_RECURSION_LIMIT = 12_000


class ConstantNeeded(UnsupportedError):
    """A value has to be a constant. It depends on these `leaves` of the parameters."""

    def __init__(self, message: str, leaves: frozenset[int] = frozenset()) -> None:
        super().__init__(message)
        self.leaves = leaves


class AlwaysRaises(UnsupportedError):
    """With arguments of the plain types that the specs stand for, every call would raise."""


class _AlwaysRaises(Refusal):
    pass


@dataclass(frozen=True)
class Trace:
    module: ir.Module
    signature: Signature
    weights: tuple[np.ndarray[Any, Any], ...]
    assumptions: tuple[Assumption, ...]  # about all that was read from outside
    errors: dict[str, type[BaseException]]  # by what the guards call them


def trace(function: Callable[..., Any], specs: Sequence[object]) -> Trace:
    """Traces `function` for a spec of each parameter. Call it inside `using_mlir`."""
    return trace_parameters(function, parameters_of(function, specs), is_declared=True)


def trace_parameters(
    function: Callable[..., Any], parameters: Sequence[Parameter], is_declared: bool = False
) -> Trace:
    """`is_declared` if the user wrote the specs, which then stand for good: see `Inputs`."""
    growing: dict[Any, Any] = {}
    try:
        return _trace_until_settled(
            function, parameters, growing, is_declared, prefers_growing=True
        )
    except UnsupportedError:
        if not growing:
            raise
    return _trace_until_settled(function, parameters, {}, is_declared, prefers_growing=False)


def _trace_until_settled(
    function: Callable[..., Any],
    parameters: Sequence[Parameter],
    growing: dict[Any, Any],
    is_declared: bool,
    prefers_growing: bool,
) -> Trace:
    while True:
        module, start = ir.Module.create(), _first_line(function)
        location = start.location()
        builder = Builder(ir.InsertionPoint(module.body), location)
        main = builder.op("func.func", regions=1, sym_name="main", function_type=_type_of([]))
        emitter = Emitter(builder.new_block(main, 0), start, growing)
        emitter.prefers_growing, emitter.interpret = prefers_growing, call
        with suppress(Restart), emitter.active(), _tracing():
            inputs = Inputs(parameters)
            with _reporting(emitter, inputs):
                outcomes = _trace_body(emitter, function, inputs)
            weights = _used_weights(emitter)
            inputs.move_sizes_last()
            main.attributes["function_type"] = _type_of(list(emitter.entry.arguments.types))
            name = getattr(function, "__name__", type(function).__name__)
            results = (leaf for outcome in outcomes for leaf in leaves(outcome))
            returns_arrays = any(isinstance(leaf, ArrayResult) for leaf in results)
            signature = Signature(name, inputs.described(returns_arrays, is_declared), outcomes)
            return Trace(
                module, signature, weights, emitter.heap.outside.assumptions(), emitter.errors
            )


def _trace_body(emitter: Emitter, function: Callable[..., Any], inputs: Inputs) -> tuple[Tree, ...]:
    results = Results()
    with suppress(PathEnded), program_errors():
        results.leave(call(function, inputs.arguments, inputs.keywords, results.leave))
    if not results.outcomes and emitter.failure is not None:
        error, text, source = emitter.failure
        emitter.move_to(source)
        cause = f"every call would raise {error.__name__}" + (f": {text}" if text else "")
        raise _AlwaysRaises(cause, "correct the program, or its specs")
    refuse_stale_copies()
    emitter.op("func.return")
    return tuple(results.outcomes)


@contextmanager
def _reporting(emitter: Emitter, inputs: Inputs) -> Iterator[None]:
    """Turns refusals into errors for the user."""
    try:
        yield
    except ListGrows as refusal:
        emitter.growing[refusal.site] = None
        raise Restart from None
    except NeedsConstant as refusal:
        behind = inputs.leaves_behind(refusal.arguments)
        cause, advice = inputs.explain(refusal, behind)
        raise ConstantNeeded(_message(emitter.source, cause, advice), behind) from None
    except Refusal as refusal:
        kind = AlwaysRaises if isinstance(refusal, _AlwaysRaises) else UnsupportedError
        raise kind(_message(emitter.source, refusal.cause, refusal.advice)) from None
    except RecursionError:
        cause, advice = "the program is nested too deeply", "split it into flatter functions"
        raise UnsupportedError(_message(emitter.source, cause, advice)) from None


@contextmanager
def _tracing() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        sys.setrecursionlimit(limit)


def _type_of(arguments: list[ir.Type]) -> ir.Attribute:
    return ir.TypeAttr.get(ir.FunctionType.get(arguments, []))


def _first_line(function: Any) -> Source:
    code = getattr(function, "__code__", None)
    return Source(code.co_filename, code.co_firstlineno) if code else Source("<unknown>", 0)


def _message(source: Source, cause: str, advice: str) -> str:
    line = linecache.getline(source.file, source.line).strip()
    shown = f"\n    {line}" if line else ""
    return f"{source.file}:{source.line}: {cause}{shown}\n  {advice}"


def _used_weights(emitter: Emitter) -> tuple[np.ndarray[Any, Any], ...]:
    weights = []
    for given, array in reversed(emitter.captured.values()):
        if is_used(array.ir):
            weights.append(given)
        else:
            emitter.heap.outside.layout(given)  # a call checks only that of a weight
            emitter.entry.erase_argument(ir.BlockArgument(array.ir).arg_number)
    return tuple(reversed(weights))
