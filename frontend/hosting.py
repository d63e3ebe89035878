"""Calls out of the compiled code: into Python, to C functions, and to the loops of ufuncs."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from mlir import ir

from anyshape.dialect import access, types
from anyshape.dialect.access import walk
from anyshape.dialect.builder import to_attribute
from anyshape.dialect.ops import MAX_PASSED
from anyshape.frontend import memory, numbers, operands, raising
from anyshape.frontend.emitter import current
from anyshape.frontend.exporting import Export, exporting
from anyshape.frontend.flow.joins import branch, resolving
from anyshape.frontend.receiving import ir_type, stand_in
from anyshape.frontend.signals import PathEnded, Refusal
from anyshape.frontend.values import Array, Box, Choice, Linked, Made, Memory, Number, Scalar
from anyshape.runtime import host_functions
from anyshape.runtime.callees import Frame
from anyshape.runtime.host_calls import NO_RESULT, HostCall
from anyshape.runtime.profile import SourceLine
from anyshape.runtime.signature import Group, ObjectSpec, ScalarSpec, Tree, leaves

ANYTHING = ObjectSpec()


def call(
    what: str,
    expression: Made,
    returns: Tree = NO_RESULT,
    reach: str = "state",
    is_users: bool = False,
) -> Any:
    """Evaluates an expression in Python at run time. `reach` is as the dialect's `REACHES` says.

    The user's function may have changed attributes, even if it raises. Its result is converted.
    """
    current().state.is_watched |= is_users
    reload, exact = current().state.reload if is_users else lambda: None, not is_users
    if not (kinds := raising.caught_kinds()):
        found = _emit(_described("python", what, returns, is_exact=exact), expression, reach)
        reload()
        return found
    parts = kinds, expression.function, *expression.arguments
    attempt = Made(host_functions.attempt, *parts, **expression.keywords)
    outcome = Group("tuple", (ScalarSpec(bool), ANYTHING))
    failed, found = _emit(_described("python", what, outcome), attempt, reach)
    reload()
    branch(numbers.nonzero(failed.ir), partial(throw, Box(found.words, "BaseException")))
    if returns in (ANYTHING, NO_RESULT):
        return found if returns == ANYTHING else None
    unboxed = _described("python", what, returns, is_exact=exact)
    return _emit(unboxed, Made(host_functions.itself, found), reach)


def python(what: str, returns: Tree, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """As `call`, for the routines."""
    return call(what, Made(function, *arguments, **keywords), returns)


def method(
    what: str, returns: Tree, box: Box, name: str, /, *arguments: Any, **keywords: Any
) -> Any:
    return call(what, Made(Made(getattr, box, name), *arguments, **keywords), returns)


def changing(what: str, box: Box, name: str, /, *arguments: Any, **keywords: Any) -> None:
    """Calls a method that writes to its arguments."""
    call(what, Made(Made(getattr, box, name), *arguments, **keywords), reach="memory")


def words(box: Box) -> Array:
    return box.words


def attribute(box: Box, name: str) -> Made:
    return Made(getattr, box, name)


def at_once(function: Callable[..., Any], /, *arguments: Any) -> Any:
    """Lets a routine run a function on constants, whoever wrote it."""
    return function(*arguments)


def is_among(value: Any, others: Sequence[Any]) -> bool:
    return any(value is other for other in others)


def talk(what: str, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Calls a function that only talks to the user, as any method of its result does."""
    return call(what, at_line(function, *arguments, **keywords), ObjectSpec("new handle"))


def throw(error: Any) -> NoReturn:
    """Raises an exception that is in Python, unless a handler of the program's takes it."""
    emitter = current()
    for catcher in reversed(emitter.heap.catchers):
        jump = partial(catcher.jump, error)
        if BaseException in catcher.kinds:
            jump()
        if not catcher.is_protocol:
            matches = ask("`except`", Made(isinstance, error, catcher.kinds), ScalarSpec(bool))
            branch(numbers.nonzero(matches.ir), jump)
    ask("`raise`", at_line(host_functions.raise_error, error), NO_RESULT)
    emitter.op("ash.guard", [emitter.flag(False)], error="SystemError", message="")
    raise PathEnded


def new_error(kind: type[BaseException], arguments: Sequence[Any]) -> Any:
    """One that a handler looks at. Python has it, so that all errors have one form at a join."""
    made = Made(host_functions.new_object, kind, {"args": tuple(arguments)})
    return ask("making an exception", made, ObjectSpec("BaseException"))


def ask(what: str, expression: Made, returns: Tree = ANYTHING, reach: str = "state") -> Any:
    """As `call`, for an expression that the program is not to catch an error from."""
    return _emit(_described("python", what, returns), expression, reach)


def store(what: str, expression: Made, target: str, is_final: bool = False) -> None:
    """Evaluates it once Python next runs, unless a later one has this target by then.

    One that is final, or has objects in memory, waits for the end of the call, and so shows all
    changes to them.
    """
    _emit(
        _described("final" if is_final else "store", what, NO_RESULT, target), expression, "keeps"
    )


def later(what: str, function: Any, /, *arguments: Any) -> None:
    """As `store`, for the routines. `what` is also the target."""
    store(what, Made(function, *arguments), what)


def _described(kind: Any, what: str, returns: Tree, target: str = "", **more: Any) -> HostCall:
    source = current().source
    line = SourceLine(*source, linecache.getline(*source).strip())
    return HostCall(kind, NO_RESULT, returns, what, line, target, **more)


def _emit(model: HostCall, expression: Any, reach: str, writes: Sequence[int] = ()) -> Any:
    emitter, keeps = current(), reach in ("keeps", "memory")

    def emit(export: Export) -> Any:
        kinds = list(filter(None, map(ir_type, leaves(model.result))))
        if max(len(export.values), len(kinds)) > MAX_PASSED:
            raise Refusal(
                f"{model.what} would take or give more than {MAX_PASSED} arrays and numbers",
                "put the numbers in an array",
            )
        for array in export.arrays if keeps else ():
            array.memory.joined = True
            memory.record("returned", array.memory)
            if reach == "memory":
                memory.record("written", array.memory)
        kind = _noted(model.kind, export, reach)
        emitter.host_calls.append(replace(model, kind=kind, expression=export.tree))
        settings = {"number": len(emitter.host_calls) - 1, "reach": reach, "writes": writes}
        results = iter(emitter.op("ash.host", export.values, kinds, 0, **settings).results)
        if reach == "memory":
            memory.forget_contents()
        home = partial(memory.shared_memory, "unknown") if keeps else partial(Memory, "new")
        found = stand_in(model.result, lambda _: next(results), home)
        return None if model.result == NO_RESULT else found

    return exporting(expression, f"give {model.what}", keeps, emit)


def _noted(kind: Any, export: Export, reach: str) -> Any:
    """Notes what Python gets to see, and gives the kind that the call needs."""
    emitter, state = current(), current().state
    others = [
        each for each in export.copied if not isinstance(emitter.heap.record_of(each), Linked)
    ]
    has_links = len(others) < len(export.copied)
    kind = "final" if kind == "store" and has_links else kind
    state.has_final_stores |= kind == "final"
    state.is_watched |= kind == "python" and export.has_instances
    if reach == "keeps":
        state.note_copies(others if kind == "final" else export.copied, kind != "python")
    if reach == "memory" and has_links:
        emitter.findings.retreat()  # the function may change or keep them
    return kind


def at_line(function: Any, /, *arguments: Any, levels: int = 1, **keywords: Any) -> Made:
    """A call that finds the user's lines on the stack, so many of them as there are."""
    emitter, frames = current(), list[Frame]()
    sources = [*emitter.callers[1:], emitter.source]
    for source, owner in zip(sources, emitter.functions, strict=False):
        frames += [Frame(*source, *owner)] if owner else []
    first, *rest = *frames[-levels:], function
    return Made(first, *rest, *arguments, **keywords)


def native(
    symbol: str,
    dtype: Any,
    *arguments: Any,
    writes: Sequence[int] = (),
    reach: str = "operands",
) -> Any:
    """Calls a C function, which gives a scalar of this dtype, or with None nothing.

    It gets each array as the address of its first element, and writes to those that are listed.
    It ignores further arguments, so the words of a box at the end keep its object alive.
    """
    if any(isinstance(each, Choice) for each in arguments):
        call = partial(native, symbol, dtype, writes=writes, reach=reach)
        return resolving(lambda settled: call(*settled), arguments, 1)
    emitter = current()
    given = [each.ir if isinstance(each, Array) else operands.tensor(each).ir for each in arguments]
    kinds = [] if dtype is None else [types.scalar(np.dtype(dtype))]
    emitter.symbols.append(symbol)
    settings = {"number": len(emitter.symbols) - 1, "reach": reach, "writes": list(writes)}
    op = emitter.op("ash.native", given, kinds, 0, **settings)
    for place in writes:
        memory.note_write(arguments[place])
    return Scalar(op.result) if kinds else None


def ufunc_loop(
    name: str, sizes: Sequence[Any], inputs: Sequence[Any], outputs: Sequence[Any]
) -> Any:
    """Runs the loop of the ufunc `module:name` for these arrays, and says if it has failed.

    All have one axis before their core axes, whose `sizes` are in the order of the signature.
    """
    if any(isinstance(each, Choice) for each in inputs):
        return resolving(lambda settled: ufunc_loop(name, sizes, settled, outputs), inputs, 1)
    loop = "->".join("".join(each.dtype.char for each in side) for side in (inputs, outputs))
    numbers_given = [Number(current().compute(numbers.size_of(size))) for size in sizes]
    arrays = [*map(operands.array, inputs), *outputs]
    model = _described("loop", name, ScalarSpec(bool), f"{name} {loop}")
    changed = arrays if name.endswith("qr_r_raw") else outputs  # which factors its input in place
    writes = [len(sizes) + k for k, each in enumerate(arrays) if any(each is c for c in changed)]
    failed = _emit(model, (*numbers_given, *arrays), "operands", writes)
    for array in changed:
        memory.note_write(array)
    return failed


def keep_used(
    module: ir.Module, name: str, table: list[Any], key: Callable[[Any], Any]
) -> tuple[Any, ...]:
    """The entries that ops of this name still refer to, which are renumbered to match."""
    numbered: dict[Any, tuple[int, Any]] = {}
    for op in (op for op in (walk(module.operation) if table else ()) if op.name == name):
        entry = table[access.attribute(op, "number")]
        number, _ = numbered.setdefault(key(entry), (len(numbered), entry))
        op.attributes["number"] = to_attribute(number)
    return tuple(entry for _, entry in numbered.values())
