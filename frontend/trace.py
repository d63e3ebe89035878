"""Traces a function into a module whose `main` follows the runtime's calling convention."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from types import MethodType
from typing import Any

import numpy as np
from mlir import ir

from anyshape.dialect.access import Source
from anyshape.dialect.builder import Builder
from anyshape.frontend import hosting, lists, numpy, random, scipy, stdlib
from anyshape.frontend.emitter import Emitter
from anyshape.frontend.findings import Findings, Place
from anyshape.frontend.flow.joins import branch
from anyshape.frontend.inputs import Inputs
from anyshape.frontend.numpy.stale_copies import refuse_stale_copies
from anyshape.frontend.parameters import parameters_of
from anyshape.frontend.python import texts, unboxing
from anyshape.frontend.python.calls import call
from anyshape.frontend.raising import program_errors
from anyshape.frontend.reporting import (
    AlwaysRaises,
    ConstantNeeded,
    Refused,
    problem_of,
    with_problems,
)
from anyshape.frontend.results import Results
from anyshape.frontend.signals import (
    Consequence,
    ListGrows,
    NeedsConstant,
    NeedsLinks,
    PathEnded,
    Refusal,
    Restart,
    TooLarge,
)
from anyshape.frontend.state import State
from anyshape.runtime.assumptions import Assumption
from anyshape.runtime.errors import Problem, UnsupportedError
from anyshape.runtime.host_calls import Imports
from anyshape.runtime.objects import has_state
from anyshape.runtime.signature import ArrayResult, Parameter, Signature, leaves

LIBRARIES = (numpy, random, scipy, stdlib)  # importing them fills the registry
# Each traced call, branch and loop takes some tens of the tracer's own frames.
_RECURSION_LIMIT = 12_000
_MOST_STARTS = 500  # each has learnt something
_MOST_BLOCKED = 40  # statements, each of which may cost a trace


class _AlwaysRaises(Refusal):
    pass


@dataclass(frozen=True)
class Trace:
    module: ir.Module
    signature: Signature
    weights: tuple[np.ndarray[Any, Any], ...]
    assumptions: tuple[Assumption, ...]  # about all that was read from outside
    errors: dict[str, type[BaseException]]  # by what the guards call them
    imports: Imports
    shapes: Sequence[Sequence[Any]]  # see `result_sizes`
    depends_on_hashes: bool


def trace(function: Callable[..., Any], specs: Sequence[object]) -> Trace:
    """Traces `function` for a spec of each parameter. Call it inside `using_mlir`."""
    return trace_parameters(function, parameters_of(function, specs), is_declared=True)


def trace_parameters(
    function: Callable[..., Any],
    parameters: Sequence[Parameter],
    is_declared: bool = False,
    may_copy: bool = True,
    constant: Collection[Place] = (),
) -> Trace:
    """`is_declared` if the user wrote the specs, which then stand for good: see `Inputs`."""
    findings = Findings(is_declared=is_declared, may_unbox=may_copy, constant=set(constant))
    if not is_declared and isinstance(function, MethodType) and has_state(function.__self__):
        findings.captured[id(function.__self__)] = function.__self__
    attempt = partial(_trace_until_settled, function, parameters, is_declared=is_declared)
    try:
        return attempt(findings)
    except Refused as error:
        first = error
    sized = frozenset[int]()  # arguments with whose sizes it might do without its guesses
    if findings.has_guessed and not first.is_optional:
        try:
            return attempt(findings.without_guesses())
        except ConstantNeeded as error:
            sized = error.leaves
            first = error if error.may_be_fixed and not isinstance(first, AlwaysRaises) else first
        except Refused:
            pass
    if isinstance(first, ConstantNeeded) and first.may_be_fixed and not is_declared:
        raise first  # for `jit` to mend
    numbers, attributes = first.settings
    if numbers and not is_declared:
        needed = with_problems(ConstantNeeded(), first.problems)
        needed.leaves, needed.may_be_fixed = numbers, True
        raise needed
    if attributes:
        constant = findings.constant | attributes
        return trace_parameters(function, parameters, is_declared, may_copy, constant)
    problems = _all_problems(first, attempt, findings, is_declared)
    if sized and not is_declared and not isinstance(first, AlwaysRaises):
        first, sized = ConstantNeeded(), sized | getattr(first, "leaves", sized)
        first.leaves = sized
    raise with_problems(UnsupportedError() if type(first) is Refused else first, problems)


def _all_problems(
    first: Refused, attempt: Callable[[Findings], Trace], findings: Findings, is_declared: bool
) -> list[Problem]:
    problems, last = list(first.problems), first
    while last.statement not in (None, *findings.blocked) and len(findings.blocked) < _MOST_BLOCKED:
        findings.blocked[last.statement] = []
        try:
            attempt(findings)
        except Refused as error:
            last = error
            is_mended = isinstance(error, ConstantNeeded) and error.may_be_fixed and not is_declared
            is_own = not is_mended and not isinstance(error, AlwaysRaises)
            problems += error.problems if is_own and error.args[0] else []
    unreached = (each for found in findings.blocked.values() for each in found)
    problems += [problem_of(each, each.calls[0][1]) for each in unreached]
    return sorted(problems, key=lambda each: (each != problems[0], each.file, each.line))


def _trace_until_settled(
    function: Callable[..., Any],
    parameters: Sequence[Parameter],
    findings: Findings,
    is_declared: bool,
) -> Trace:
    for _ in range(_MOST_STARTS):
        module, start = ir.Module.create(), _first_line(function)
        builder = Builder(ir.InsertionPoint(module.body), start.location())
        main = builder.op("func.func", regions=1, sym_name="main", function_type=_type_of([]))
        findings.is_stale = False
        emitter = _new_emitter(builder.new_block(main, 0), start, findings)
        with suppress(Restart), emitter.active(), _tracing():
            inputs = Inputs(parameters)
            with _reporting(emitter, inputs):
                outcomes, shapes = _trace_body(emitter, function, inputs).described(inputs.names())
            emitter.state.settle()
            unboxing.choose(inputs.reached(), is_refused=False)
            results = (leaf for outcome in outcomes for leaf in leaves(outcome))
            given = inputs.finish(
                any(isinstance(leaf, ArrayResult) for leaf in results), is_declared
            )
            main.attributes["function_type"] = _type_of(list(emitter.entry.arguments.types))
            name = getattr(function, "__name__", type(function).__name__)
            imports = Imports(
                hosting.keep_used(module, "ash.host", emitter.host_calls, id),
                hosting.keep_used(module, "ash.native", emitter.symbols, str),
                tuple(findings.captured.values()),
            )
            signature = Signature(name, given.parameters, outcomes, given.captured)
            outside = emitter.heap.outside
            return Trace(
                module,
                signature,
                given.weights,
                outside.finish(),
                emitter.errors,
                imports,
                shapes,
                outside.has_read_hashes,
            )
    cause = "the types in this program's containers do not settle"
    raise UnsupportedError(f"{cause}; give the items of each one form, or split the function")


def _new_emitter(entry: ir.Block, start: Source, findings: Findings) -> Emitter:
    emitter = Emitter(entry, start, findings)
    emitter.interpret, emitter.divert, emitter.state = call, branch, State(findings)
    emitter.new_error, emitter.text_of = hosting.new_error, texts.of_message
    emitter.heap.before_change = emitter.state.before_change
    emitter.recursion_limit = sys.getrecursionlimit()
    return emitter


def _trace_body(emitter: Emitter, function: Callable[..., Any], inputs: Inputs) -> Results:
    results = Results()
    with suppress(PathEnded), program_errors():
        unboxing.unbox_all()
        results.leave(call(function, inputs.arguments, inputs.keywords, results.leave))
    if not results.outcomes and emitter.failure is not None and not emitter.host_calls:
        error, text, source = emitter.failure
        emitter.move_to(source)
        cause = f"every call would raise {error.__name__}" + (f": {text}" if text else "")
        raise _AlwaysRaises(cause, "correct the program, or its specs")
    refuse_stale_copies()
    emitter.op("func.return")
    return results


@contextmanager
def _reporting(emitter: Emitter, inputs: Inputs) -> Iterator[None]:
    """Turns refusals into errors for the user."""
    try:
        yield
    except RecursionError:
        emitter.findings.retreat()
        deep = TooLarge("the program is nested too deeply", "split it into flatter functions")
        raise _error_of(deep, emitter, inputs) from None
    except Refusal as refusal:
        site = refusal.site if isinstance(refusal, (ListGrows, NeedsConstant)) else None
        if isinstance(refusal, NeedsLinks):
            emitter.findings.link(site)
        if site is not None and site not in emitter.growing:
            lists.start_growing(site)
        if emitter.findings.is_stale:
            raise Restart from None
        place = refusal.place if isinstance(refusal, NeedsConstant) else None
        if place is not None and emitter.findings.leave_to_python(place):
            raise Restart from None
        emitter.findings.unroll()
        unboxing.choose(inputs.reached(), is_refused=True)
        error = _error_of(refusal, emitter, inputs)
        error.is_optional = inputs.is_under_flags(refusal) and any(error.settings)
        if not error.is_optional and not (isinstance(error, ConstantNeeded) and error.may_be_fixed):
            findings = emitter.findings
            error = findings.first_error = findings.first_error or error
            findings.retreat()
            findings.first_error = None
        raise error from None


def _error_of(refusal: Refusal, emitter: Emitter, inputs: Inputs) -> Refused:
    error = AlwaysRaises() if isinstance(refusal, _AlwaysRaises) else Refused()
    if isinstance(refusal, NeedsConstant):
        inputs.fix_attributes(refusal.arguments)
        error = ConstantNeeded()
        error.leaves = inputs.leaves_behind(refusal.arguments)
        error.may_be_fixed = inputs.may_be_fixed(error.leaves)
        refusal.cause, refusal.advice = inputs.explain(refusal, error.leaves)
    if not isinstance(refusal, Consequence):
        with_problems(error, [problem_of(refusal, emitter.source)])
    if not isinstance(refusal, (TooLarge, _AlwaysRaises)):
        error.settings = inputs.settings(refusal)
    error.statement = None if isinstance(refusal, TooLarge) else refusal.statement
    return error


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
