"""Calls: which callables are interpreted, which the library has, and which run natively."""

from __future__ import annotations

import ast
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any, NoReturn

import numpy as np

from anyshape.dialect.access import Source
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import block, for_each_option
from anyshape.frontend.library import ufuncs
from anyshape.frontend.library.protocols import Bound
from anyshape.frontend.library.registry import (
    FUNCTIONS,
    Entry,
    find,
    find_foreign,
    unlisted,
    unsupported,
)
from anyshape.frontend.python import (
    builtin_functions,
    handlers,
    natives,
    objects,
    sourceless,
    statements,
)
from anyshape.frontend.python.scopes import Scope, is_ours, usable
from anyshape.frontend.python.source import definition_of
from anyshape.frontend.python.syntax import Definition
from anyshape.frontend.signals import Refusal
from anyshape.frontend.values import Choice, Symbolic, is_traced, python_type

MAX_CALL_DEPTH = 100

Returning = Callable[[Any], NoReturn]


class Closure(Symbolic):
    """A function that the interpreter can enter. `parent` is the traced scope that defined it."""

    kind = FunctionType

    def __init__(
        self,
        definition: Definition,
        function: FunctionType,
        parent: Scope | None,
        defaults: Sequence[Any],
        keyword_defaults: Mapping[str, Any],
    ) -> None:
        super().__init__()
        self.definition, self.function, self.parent = definition, function, parent
        self._signature = _signature(definition.node.args, defaults, keyword_defaults)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.enter(arguments, keywords)

    def __hash__(self) -> int:
        return id(self)

    def enter(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any], leave: Returning | None = None
    ) -> Any:
        """Traces the body. If `leave` is given, each `return` calls it."""
        emitter, definition = current(), self.definition
        name = getattr(definition.node, "name", "<lambda>")
        try:
            bound = self._signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise TypeError(f"{name}(): {error}") from None
        bound.apply_defaults()
        caller, located = emitter.source, not is_ours(self.function.__module__)
        if definition.suspends:
            emitter.move_to(Source(definition.file, definition.node.lineno))
            unsupported("a generator or coroutine", "return a list, or use a generator expression")
        if len(emitter.callers) == MAX_CALL_DEPTH:
            raise Refusal(
                f"calls are nested more than {MAX_CALL_DEPTH} deep",
                "write a recursion whose depth depends on the data as a loop",
            )

        def body(returning: Returning | None) -> Any:
            scope = Scope(definition.locals, self.parent, self.function, definition.globals)
            scope.variables.update(bound.arguments)
            if definition.node.args.kwarg:
                emitter.heap.adopt(bound.arguments[definition.node.args.kwarg.arg])
            return statements.Interpreter(definition, scope, located).run(returning)

        emitter.callers.append(caller)
        try:
            if leave is None and definition.returns_early:
                result = block(lambda end: body(end.jump))
            else:
                result = body(leave)
        finally:
            emitter.callers.pop()
        emitter.move_to(caller)
        return usable(result)


def _signature(
    node: ast.arguments, defaults: Sequence[Any], keyword_defaults: Mapping[str, Any]
) -> inspect.Signature:
    make, empty = inspect.Parameter, inspect.Parameter.empty
    positional = [(arg, make.POSITIONAL_ONLY) for arg in node.posonlyargs]
    positional += [(arg, make.POSITIONAL_OR_KEYWORD) for arg in node.args]  # type: ignore[misc]
    padded = [*[empty] * len(positional), *defaults][len(defaults) :]
    found = [make(a.arg, kind, default=d) for (a, kind), d in zip(positional, padded, strict=True)]
    found += [make(node.vararg.arg, make.VAR_POSITIONAL)] if node.vararg else []
    for arg in node.kwonlyargs:
        found.append(make(arg.arg, make.KEYWORD_ONLY, default=keyword_defaults.get(arg.arg, empty)))
    found += [make(node.kwarg.arg, make.VAR_KEYWORD)] if node.kwarg else []
    return inspect.Signature(found)


def _closure_of(function: FunctionType) -> Closure | None:
    definition = definition_of(function)
    if definition is None:
        return None
    defaults, keyword_defaults = function.__defaults__ or (), function.__kwdefaults__ or {}
    current().heap.adopt((*defaults, *keyword_defaults.values()), outside=True)
    return Closure(definition, function, None, defaults, keyword_defaults)


def _is_hashable(function: Any) -> bool:
    return type(function).__hash__ is not None


def call(
    function: Any,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    leave: Returning | None = None,
) -> Any:
    if isinstance(function, Entry):
        return function(*arguments, **keywords)
    if isinstance(function, Symbolic):
        return _call_traced(function, arguments, keywords, leave)
    if (
        isinstance(function, MethodType)
        and natives.is_users(function.__func__)
        and not natives.is_numpy(function)
    ):
        return call(function.__func__, (function.__self__, *arguments), keywords, leave)
    # `functools.wraps` copies this attribute of a jit wrapper to a plain function around it.
    if not isinstance(function, (type, FunctionType)) and hasattr(
        function, "__anyshape_function__"
    ):
        return call(function.__anyshape_function__, arguments, keywords, leave)
    if isinstance(function, functools.partial):
        current().heap.adopt((*function.args, *function.keywords.values()), outside=True)
        arguments, keywords = (*function.args, *arguments), {**function.keywords, **keywords}
        return call(function.func, tuple(map(usable, arguments)), keywords, leave)
    if natives.is_scipy(function):
        return _call_scipy(function, arguments, keywords)
    if isinstance(function, np.vectorize) and is_traced((arguments, keywords)):
        return _call_vectorized(function, arguments, keywords)
    if isinstance(function, FunctionType) and natives.is_users(function):
        if is_ours(function.__module__) and ".routines." not in function.__module__:
            return function(*arguments, **keywords)  # a routine calls on the library's own code
        if (closure := _closure_of(function)) is not None:
            return closure.enter(arguments, keywords, leave)
        return sourceless.run(function, arguments, keywords)
    if _is_hashable(function) and (handler := handlers.HANDLERS.get(function)) is not None:
        result = handler(*arguments, **keywords)
        if result is not handlers.NATIVE:
            return result
    natives.refuse_impure(function)
    if natives.is_numpy(function) or isinstance(function, np.ufunc):
        return _call_numpy(function, arguments, keywords)
    if isinstance(function, type):
        return _construct(function, arguments, keywords)
    if method := objects.special(function, "call"):
        return call(method, (function, *arguments), keywords, leave)
    if isinstance(function, functools._lru_cache_wrapper) and is_traced((arguments, keywords)):
        return call(function.__wrapped__, arguments, keywords, leave)
    return builtin_functions.call_native(function, arguments, keywords)


def _call_traced(
    function: Symbolic,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    leave: Returning | None,
) -> Any:
    if isinstance(function, Closure):
        return function.enter(arguments, keywords, leave)
    if isinstance(function, Bound):
        return call(function.function, (function.owner, *arguments), keywords, leave)
    if isinstance(function, Choice):
        return for_each_option(function, lambda option: call(usable(option), arguments, keywords))
    raise TypeError(f"'{python_type(function).__name__}' object is not callable")


def _call_numpy(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    owner, entry = getattr(function, "__self__", None), None
    if _is_hashable(function) and np.ufunc not in map(type, (owner, function)):
        # No routine stands for a class, so one that is missing need not load them.
        entry = FUNCTIONS.get(function) if isinstance(function, type) else find(FUNCTIONS, function)
    if function is np.vectorize:
        return _vectorize(*arguments, **keywords)
    is_record = isinstance(function, type) and issubclass(function, tuple)
    if is_record or not ((entry and entry.creates) or is_traced((arguments, keywords))):
        return natives.run(function, arguments, keywords)
    if isinstance(function, np.ufunc):
        return ufuncs.entry_for(function)(function, *arguments, **keywords)
    if isinstance(owner, np.ufunc):
        return ufuncs.entry_for(owner, function.__name__)(owner, *arguments, **keywords)
    if entry is None:
        unsupported(f"`{natives.name_of(function)}`")
    return entry(*arguments, **keywords)


def _call_scipy(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    if not is_traced((arguments, keywords)):
        return natives.run(function, arguments, keywords)
    entry = find_foreign(function) or unsupported(f"SciPy's `{function.__name__}`")
    return entry(*arguments, **keywords)


def _vectorize(pyfunc: Any, otypes: Any = None, **others: Any) -> Any:
    if others:
        unsupported(f"`{next(iter(others))}` in `np.vectorize`", "write a loop")
    entry = unlisted("applying.vectorized", "np.vectorize", settles=False)
    return Bound(Entry("np.vectorize", lambda code, *given: entry(code, otypes, given)), pyfunc)


def _call_vectorized(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    others = {name: None for name in ("excluded", "signature") if getattr(function, name)}
    return call(_vectorize(function.pyfunc, function.otypes, **others), arguments, keywords)


def _construct(kind: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    heap = current().heap
    if issubclass(kind, BaseException):
        return heap.adopt(kind(*arguments, **keywords))
    initialise = kind.__init__
    plain = kind.__new__ is object.__new__ and type(kind).__call__ is type.__call__
    if not plain or not isinstance(initialise, FunctionType) or not natives.is_users(kind):
        return natives.run(kind, arguments, keywords)
    instance = heap.adopt(object.__new__(kind))
    if not dataclasses.is_dataclass(kind) or objects.special(instance, "init"):
        call(initialise, (instance, *arguments), keywords)
        return instance
    # A generated `__init__` only stores its arguments, and then calls code that has source.
    later = []
    if hook := objects.special(instance, "post_init"):
        if not hasattr(instance, "__dict__"):
            unsupported("`__post_init__` in a dataclass with slots")
        vars(instance)["__post_init__"] = lambda *given: later.append(given)
    initialise(instance, *arguments, **keywords)
    getattr(instance, "__dict__", {}).pop("__post_init__", None)
    heap.adopt(tuple(getattr(instance, field.name, None) for field in dataclasses.fields(kind)))
    for given in later:
        call(hook, (instance, *given), {})
    return instance
