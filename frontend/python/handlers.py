"""The table of the built-in and standard functions that the interpreter handles itself.

The modules named `*_functions` fill it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from anyshape.frontend.flow.joins import resolving
from anyshape.frontend.memory import usable
from anyshape.frontend.merging import for_float
from anyshape.frontend.python import calls
from anyshape.frontend.python.iteration import Generator, items, iterate
from anyshape.frontend.values import Choice, Symbolic

F = TypeVar("F", bound=Callable[..., Any])

NATIVE = object()  # a handler's answer when the real function can do the work
HANDLERS: dict[Any, Callable[..., Any]] = {}


def handles(
    *functions: Any, always: bool = False, choices: bool = False, floats: bool = False
) -> Callable[[F], F]:
    """Unless `always`, the handler is asked only about calls with a run-time argument.

    Unless it takes `choices`, it is asked once for each option of one. One that makes
    `floats` of its arguments is asked only once about a real number of several types.
    """

    def register(handler: F) -> F:
        def settled(*arguments: Any, **keywords: Any) -> Any:
            given = (*arguments, *keywords.values())
            if not always and not any(isinstance(value, Symbolic) for value in given):
                return NATIVE
            try:
                return handler(*arguments, **keywords)
            except TypeError:
                if _takes(handler, arguments, keywords):
                    raise
                return NATIVE  # which knows whether the call is wrong, or only unusual

        for function in functions:
            HANDLERS[function] = settled if choices else _per_option(function, settled, floats)
        return handler

    return register


def _takes(handler: Callable[..., Any], arguments: Any, keywords: Any) -> bool:
    try:
        inspect.signature(handler).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def _per_option(function: Any, handler: Callable[..., Any], floats: bool) -> Callable[..., Any]:
    def dispatch(*arguments: Any, **keywords: Any) -> Any:
        arguments = tuple(map(for_float, arguments)) if floats else arguments
        if not any(isinstance(value, Choice) for value in arguments):
            return handler(*arguments, **keywords)

        def call(options: Any) -> Any:
            return calls.call(function, [*map(usable, options)], keywords)

        if function not in (zip, enumerate, reversed):
            return usable(resolving(call, arguments, 1))

        # An iterator cannot leave the branch that made it, so the loop moves into the branch.
        def push(visit: Callable[[Any], None]) -> None:
            resolving(lambda v: iterate(call(v), lambda item, _: visit(item)), arguments, 1)

        return Generator(push, lambda: items(resolving(lambda v: (*items(call(v)),), arguments, 1)))

    return dispatch
