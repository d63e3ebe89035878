"""Library code that a program holds once, however often it is used.

A subroutine is traced for the dtypes and ranks of its arguments, and knows nothing of their sizes.
That suits long routines which would gain nothing from being fused with their callers.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from mlir import ir

from anyshape.dialect import dims, types
from anyshape.dialect.access import Value, attribute, functions
from anyshape.dialect.builder import Builder
from anyshape.dialect.dims import Size
from anyshape.dialect.types import type_of
from anyshape.frontend import memory, numbers, operands
from anyshape.frontend.emitter import Emitter, current
from anyshape.frontend.flow.variables import size_of_axis
from anyshape.frontend.registry import Entry
from anyshape.frontend.values import Array, Data, Memory, Number, Scalar, python_type

F = TypeVar("F", bound=Callable[..., Any])


class _Result(NamedTuple):
    kind: types.Type
    sizes: list[int | None]  # of each axis: its place among the arguments' sizes, if it has one
    contiguous: bool
    is_size: bool


class _Function(NamedTuple):
    name: str
    results: list[_Result]
    gives_tuple: bool
    errors: dict[str, type[BaseException]]  # by what its guards call them
    text: str  # of a module that holds it, after the subroutines that it calls


# A process traces each once, whatever program asks for it.
_traced: dict[Hashable, _Function] = {}


def subroutine(function: Callable[..., Any]) -> Any:
    """For plain NumPy that writes to no argument, and returns new arrays, NumPy scalars or
    sizes.

    Arrays and numbers are passed at run time, and an `int` must be fit for a size. Any other
    argument, such as a dtype, a function or a known `bool`, selects a copy of the code.
    """
    return Entry(function.__name__, partial(_call, function))


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    emitter, given = current(), list(map(_passed, arguments))
    key = function, *(type_of(each.ir) if isinstance(each, Data) else each for each in given)
    if key not in _traced:
        _traced[key] = _trace(function, given, emitter)
    callee = _traced[key]
    if any(map(emitter.catcher_of, callee.errors.values())):  # an error in a call cannot be a jump
        return _inlined(function, given)
    emitter.errors.update(callee.errors)
    _link(callee, emitter)
    call = emitter.op(
        "func.call",
        [each.ir for each in given if isinstance(each, Data)],
        [result.kind for result in callee.results],
        callee=ir.FlatSymbolRefAttr.get(callee.name),
    )
    results = tuple(map(partial(_received, _sizes(given)), call.results, callee.results))
    return results if callee.gives_tuple else results[0]


def unchecked(function: F) -> F:
    """For library code that is traced in place, and in which only a `raise` can fail."""

    def traced(*arguments: Any) -> Any:
        return _inlined(function, list(arguments))

    return cast(F, traced)


def _inlined(function: Callable[..., Any], given: list[Any]) -> Any:
    emitter = current()
    checks, emitter.checks = emitter.checks, False
    try:
        return emitter.interpret(function, given, {})
    finally:
        emitter.checks = checks


def _passed(value: Any) -> Data | Hashable:
    kind = python_type(value)
    if isinstance(value, np.generic):
        return Scalar(operands.tensor(value).ir)
    if kind in (int, float):
        return Number(operands.tensor(value).ir)
    return operands.array(value) if kind is np.ndarray else value


def _sizes(arguments: list[Any]) -> list[Size]:
    found: list[Size] = []
    for each in arguments:
        is_size = isinstance(each, Number) and each.kind is int
        found += (
            each.sizes if isinstance(each, Array) else [numbers.size_of(each)] if is_size else []
        )
    return found


def _link(callee: _Function, emitter: Emitter) -> None:
    """Gives the module those of its functions that it lacks."""
    if callee.name not in emitter.subroutines:
        module = ir.Module.parse(callee.text)
        for each in functions(module):
            if (name := attribute(each, "sym_name")) not in emitter.subroutines:
                emitter.subroutines.add(name)
                each.move_before(emitter.entry.owner.operation)


def _trace(function: Callable[..., Any], given: list[Any], caller: Emitter) -> _Function:
    module = ir.Module.create()
    builder = Builder(ir.InsertionPoint(module.body), caller.location)
    kinds = [each.ir.type for each in given if isinstance(each, Data)]
    callee = builder.op("func.func", regions=1, sym_name="unnamed")
    emitter = caller.for_callee(builder.new_block(callee, 0, kinds))
    with emitter.active():
        values = iter(emitter.entry.arguments)
        parameters = [_parameter(v, next(values)) if isinstance(v, Data) else v for v in given]
        returned = emitter.interpret(function, parameters, {})
        results = returned if isinstance(returned, tuple) else (returned,)
        assert not memory.shared_memory("argument").writes
        assert all(each.memory.is_own for each in results if isinstance(each, Array))
        emitter.op("func.return", [each.ir for each in results])
        known = list(map(emitter.facts.simplify, _sizes(parameters)))
        described = [_described(each, known) for each in results]
    signature = ir.FunctionType.get(kinds, [each.kind.mlir for each in described])
    callee.attributes["function_type"] = ir.TypeAttr.get(signature)
    # Its name comes from its code, so a program is the same text whatever was traced before it.
    digest = hashlib.sha256(str(callee.get_asm(assume_verified=True)).encode()).digest()
    name = f"routine{int.from_bytes(digest[:8])}_{function.__name__.strip('_')}"
    callee.attributes["sym_name"] = ir.StringAttr.get(name)
    text = str(module.operation.get_asm(assume_verified=True))
    return _Function(name, described, isinstance(returned, tuple), emitter.errors, text)


def _parameter(model: Data, value: Value) -> Data:
    if isinstance(model, Array):
        sizes = tuple(size_of_axis(value, axis) for axis in range(model.ndim))
        return Array(value, sizes, memory.shared_memory("argument"))
    if isinstance(model, Number) and model.kind is int:
        current().symbol(value, 0, dims.MAX_SIZE)
    return Number(value) if isinstance(model, Number) else Scalar(value)


def _described(result: Data, known: list[Size]) -> _Result:
    sizes = map(current().facts.simplify, getattr(result, "sizes", ()))
    places = [known.index(size) if size in known else None for size in sizes]
    contiguous = isinstance(result, Array) and result.contiguous
    return _Result(type_of(result.ir), places, contiguous, python_type(result) is int)


def _received(known: list[Size], value: Value, result: _Result) -> Data:
    if result.is_size:
        current().symbol(value, 0, dims.MAX_SIZE)
        return Number(value)
    if type_of(value).form is not types.Form.REF:
        return Scalar(value)
    places = enumerate(result.sizes)
    sizes = tuple(size_of_axis(value, axis) if k is None else known[k] for axis, k in places)
    array = Array(value, sizes, Memory("new"))
    array.contiguous = result.contiguous
    return array
