"""`try` and `with`. An error that a handler would take is a jump to it, and no guard."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from anyshape.dialect import dims
from anyshape.frontend import floating_point, hosting, numbers, raising
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import Join, block, branch, resolving
from anyshape.frontend.heap import Variables
from anyshape.frontend.memory import usable
from anyshape.frontend.mixed_numbers import options_of
from anyshape.frontend.python import attributes, boxes, calls, objects, plain
from anyshape.frontend.python.generators import Coroutine
from anyshape.frontend.signals import PathEnded, Restart, unsupported
from anyshape.frontend.values import UNBOUND, Box, Made, Symbolic, constant
from anyshape.runtime.host_functions import Entered
from anyshape.runtime.objects import is_handle
from anyshape.runtime.signature import ObjectSpec

if TYPE_CHECKING:
    from anyshape.frontend.python.statements import Interpreter

Action = Callable[[], Any]
_FALLS, _RAISES, _BREAKS, _CONTINUES, _RETURNS = range(5)
CONTEXT_MANAGER = contextlib.contextmanager(iter).__code__


class Managed(Symbolic):
    """What a function under `contextlib.contextmanager` gives."""

    def __init__(self, generator: Coroutine) -> None:
        super().__init__()
        self.generator = generator


def catching(kinds: Any, attempt: Action, otherwise: Action) -> Any:
    """Traces `attempt`, and `otherwise` on the paths where one of Python's protocols raises."""
    return _handled(attempt, [((kinds,), False, lambda _: otherwise())], is_protocol=True)


def _handled(
    attempt: Action,
    handlers: Sequence[tuple[Any, bool, Callable[[Any], Any]]],
    is_protocol: bool = False,
    afterwards: Callable[[Any], Any] = lambda result: result,
) -> Any:
    """A handler is its classes, whether it looks at the error, and its code."""

    def whole(end: Join, catchers: tuple[raising.Catcher, ...] = ()) -> Any:
        if len(catchers) == len(handlers):
            with raising.caught_by(catchers):
                result = attempt()
            end.jump(afterwards(result))
        kinds, looks, handle = handlers[len(catchers)]

        def guarded(caught: Join) -> None:
            whole(end, (*catchers, raising.Catcher(kinds, caught.jump, looks, is_protocol)))

        end.jump(handle(block(guarded)))

    return block(whole)


class _Failure(NamedTuple):
    """What a recursive call gives in place of raising, since no jump can leave a function."""

    error: Any


def caught_around(function: Hashable) -> tuple[type, ...]:
    """The classes that a handler takes, round any call of a recursive function."""
    findings = current().findings
    known = findings.caught.get(function, ())
    findings.caught[function] = tuple(dict.fromkeys((*known, *raising.caught_kinds())))
    if findings.caught[function] != known and any(k[0] is function for k in current().recursions):
        raise Restart
    return findings.caught[function]


def returning_errors(kinds: tuple[type, ...], check: Action, body: Action) -> Any:
    def attempt() -> Any:
        check()
        return body()

    return _handled(attempt, [(kinds, True, _Failure)]) if kinds else attempt()


def raising_again(result: Any) -> Any:
    def settled(option: Any) -> Any:
        is_failure = type(option) is _Failure
        return resolving(raise_value, option.error, depth=0) if is_failure else option

    has_failed = any(type(option) is _Failure for option in options_of(result))
    return resolving(settled, result, depth=0) if has_failed else result


def run_try(interpreter: Interpreter, node: ast.Try) -> None:
    def handle(handler: ast.ExceptHandler, error: Any) -> None:
        if handler.name:
            interpreter.scope.store(handler.name, error)
        with interpreter.handling(error):
            interpreter.execute(handler.body)
        if handler.name:
            interpreter.scope.store(handler.name, UNBOUND)

    def without_finally() -> None:
        handlers = [
            (_kinds(interpreter, each), _looks_at_error(each), partial(handle, each))
            for each in node.handlers
        ]
        attempt = partial(interpreter.execute, node.body)
        _handled(attempt, handlers, afterwards=lambda _: interpreter.execute(node.orelse))

    if not node.finalbody:
        return without_finally()
    leaving = _Leaving(interpreter)
    leaving.run(without_finally, catches=True)
    interpreter.execute(node.finalbody)
    leaving.go_on()


def _kinds(interpreter: Interpreter, handler: ast.ExceptHandler) -> tuple[type, ...]:
    if handler.type is None:
        return (BaseException,)
    found = constant(interpreter.value(handler.type), "the class that is caught")
    kinds = found if isinstance(found, tuple) else (found,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise TypeError("catching classes that do not inherit from BaseException is not allowed")
    for kind in {KeyboardInterrupt, MemoryError}.intersection(kinds):
        unsupported(f"catching `{kind.__name__}`", "catch it around the call")
    return kinds


def _looks_at_error(handler: ast.ExceptHandler) -> bool:
    nodes = (node for statement in handler.body for node in ast.walk(statement))
    return any(
        (isinstance(node, ast.Raise) and node.exc is None)
        or (isinstance(node, ast.Name) and node.id == handler.name)
        for node in nodes
    )


class _Exit:
    def __init__(self, jump: Callable[[], Any]) -> None:
        self.jump = jump


class _Leaving:
    """Notes how a block is left, so that code can run before the program goes that way."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._state = current().heap.adopt(Variables(way=_FALLS, result=UNBOUND, error=UNBOUND))
        self._ways = {_FALLS}

    def run(self, body: Action, catches: bool) -> None:
        def attempt(done: Join) -> None:
            def leave(way: int, value: Any = None) -> Any:
                self._ways.add(way)
                self.set(way, **{"error" if way == _RAISES else "result": value})
                done.jump()

            exits = _Exit(partial(leave, _BREAKS)), _Exit(partial(leave, _CONTINUES))
            catcher = raising.Catcher((BaseException,), partial(leave, _RAISES), True)
            redirected = self._interpreter.leaving_by(exits, partial(leave, _RETURNS))
            with redirected, raising.caught_by([catcher] * catches):
                body()

        block(attempt)

    def set(self, way: int, **values: Any) -> None:
        current().heap.touch(self._state)
        self._state.update(values, way=way)

    def when(
        self, way: int, action: Callable[[Any], Any], otherwise: Action = lambda: None
    ) -> None:
        """The action gets the error, or the result."""

        def act() -> None:
            value = self._state["error" if way == _RAISES else "result"]
            resolving(lambda option: option is UNBOUND or action(usable(option)), value, depth=0)

        is_taken = way in self._ways and dims.eq(numbers.size_of(self._state["way"]), way)
        branch(is_taken, act, otherwise)

    def go_on(self) -> None:
        interpreter = self._interpreter
        self.when(_RAISES, raise_value)
        self.when(_RETURNS, lambda result: interpreter.leave(result))
        self.when(_BREAKS, lambda _: interpreter.exits[0].jump())
        self.when(_CONTINUES, lambda _: interpreter.exits[1].jump())


def run_with(interpreter: Interpreter, node: ast.With, first: int = 0) -> None:
    if first == len(node.items):
        return interpreter.execute(node.body)
    item = node.items[first]

    def body(entered: Any = None) -> None:
        if item.optional_vars is not None:
            interpreter.assign(item.optional_vars, entered)
        run_with(interpreter, node, first + 1)

    manager = interpreter.value(item.context_expr)
    interpreter.at(node)
    resolving(lambda option: _manage(interpreter, usable(option), body), manager, depth=0)


def _manage(interpreter: Interpreter, manager: Any, body: Callable[..., None]) -> None:
    leaving = _Leaving(interpreter)
    if isinstance(manager, floating_point.Settings):
        if not current().is_users:  # NumPy's own code, which only its calls to LAPACK heed
            with manager.for_library():
                return body()
        earlier = floating_point.in_force()
        floating_point.put_in_force(manager.settings)
        if floating_point.in_force() == earlier:
            return body()
        leaving.run(body, catches=bool(raising.caught_kinds()))
        floating_point.put_in_force(earlier)
        return leaving.go_on()
    if type(manager) is contextlib.nullcontext:
        return body(manager.enter_result)
    if type(manager) is contextlib.suppress:
        return _handled(body, [(manager._exceptions, False, lambda _: None)])  # type: ignore[attr-defined,no-any-return]
    if isinstance(manager, Managed):
        manager.generator.once.use()
        manager.generator.run(
            lambda value: leaving.run(partial(body, value), False), is_context=True
        )
    elif isinstance(manager, (Box, Made)) or is_handle(manager):
        _in_python(leaving, manager, body)
    else:
        _of_users(leaving, manager, body)
    leaving.go_on()


def _in_python(leaving: _Leaving, manager: Any, body: Callable[..., None]) -> None:
    if isinstance(manager, Box) and manager.holds != "handle":
        unsupported("`with` on what a host function gave", "put it around the call")
    entered = hosting.call("entering a `with`", Made(Entered, manager), hosting.ANYTHING, "keeps")
    value = hosting.ask(
        "entering a `with`", Made(getattr, entered, "value"), ObjectSpec("new handle")
    )
    leave = partial(hosting.call, "leaving a `with`", Made(Entered.leave, entered))
    try:
        leaving.run(partial(body, value), catches=bool(raising.caught_kinds()))
    except PathEnded:
        leave()  # which is never reached, but keeps the block open until the error
        raise
    leave()


def _of_users(leaving: _Leaving, manager: Any, body: Callable[..., None]) -> None:
    enter, leave = (attributes.special(manager, name) for name in ("enter", "exit"))
    if not enter or not leave:
        kind = type(manager).__name__
        if hasattr(type(manager), "__enter__") and not isinstance(manager, np.ndarray):
            unsupported(f"`with` on this {kind}", "put it around the call")
        raise TypeError(f"'{kind}' object does not support the context manager protocol")

    def with_error(error: Any) -> None:
        kind = Made(type, error) if isinstance(error, Box) else type(error)
        is_suppressed = objects.truth(calls.call(leave, (kind, error, None), {}))
        branch(is_suppressed, partial(leaving.set, _FALLS))

    leaving.run(partial(body, calls.call(enter, (), {})), catches=True)
    leaving.when(_RAISES, with_error, lambda: calls.call(leave, (None, None, None), {}) and None)


def raise_value(raised: Any) -> None:
    """The `raise` statement."""
    if isinstance(raised, type) and issubclass(raised, BaseException):
        raised = calls.call(raised, (), {})
    if isinstance(raised, Box) or boxes.is_opaque(raised):
        hosting.throw(raised)
    if not isinstance(raised, BaseException):
        raise TypeError("exceptions must derive from BaseException")
    if method := attributes.special(raised, "str"):
        raising.raise_at_run_time(raised, calls.call(method, (), {}))
    parts = tuple(map(objects.shown, raised.args))
    if plain.is_plain(raised.args):
        raising.raise_at_run_time(raised)
    raising.raise_at_run_time(raised, parts[0] if len(parts) == 1 else parts)
