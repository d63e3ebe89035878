"""Calls: which callables are interpreted, which the library has, and which run natively."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import (
    BuiltinFunctionType,
    FunctionType,
    GenericAlias,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    WrapperDescriptorType,
)
from typing import Any, NoReturn

from anyshape.dialect.access import Source
from anyshape.frontend.emitter import current
from anyshape.frontend.flow import recursion
from anyshape.frontend.flow.joins import block, for_each_option
from anyshape.frontend.memory import usable
from anyshape.frontend.python import (
    attributes,
    boxes,
    builtin_functions,
    classes,
    for_numba,
    generators,
    handlers,
    handling,
    memos,
    numpy_calls,
    origins,
    sourceless,
    statements,
)
from anyshape.frontend.python.scopes import Scope
from anyshape.frontend.python.source import code_of, definition_of
from anyshape.frontend.python.syntax import Definition
from anyshape.frontend.registry import Entry, find_foreign, is_routine
from anyshape.frontend.signals import Refusal, unsupported
from anyshape.frontend.values import (
    Array,
    Bound,
    Box,
    Choice,
    Data,
    Indexed,
    Made,
    Symbolic,
    python_type,
)
from anyshape.runtime import host_functions
from anyshape.runtime.callees import HostFunction
from anyshape.runtime.hosts import host
from anyshape.runtime.objects import generator_kind, is_handle

MAX_CALL_DEPTH = 100
_MOST_COMPARED = 16  # items
_DEFAULTS = ("__defaults__", "__kwdefaults__")
# These take fewer arguments than what they stand for.
_PARTIAL = ("anyshape.frontend.random.", "anyshape.frontend.scipy.")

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
        self._defaults = tuple(defaults), dict(keyword_defaults)
        self._signature = _signature(definition.node.args, defaults, keyword_defaults)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.enter(arguments, keywords)

    def __bool__(self) -> bool:
        return True

    def __hash__(self) -> int:
        return id(self)

    def exported(self) -> Made | None:
        """For Python to run, with the values that the variables round it have now."""
        node, code = self.definition.node, code_of(self.definition.node, self.function)
        is_changing = any(isinstance(each, ast.Nonlocal) for each in ast.walk(node))
        if code is None or self.parent is None or is_changing:
            return None
        held = tuple(map(self.parent.load, code.co_freevars))
        if any(each is self for each in held):
            return None
        parts = self.function, code, held, *self._defaults
        return Made(host_functions.closure, *parts).of_class(FunctionType)

    def enter(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any], leave: Returning | None = None
    ) -> Any:
        """Traces the body. If `leave` is given, each `return` calls it."""
        emitter, definition = current(), self.definition
        name = getattr(definition.node, "name", "<lambda>")
        try:
            bound = self._signature.bind(*arguments, **keywords)
        except TypeError as error:
            for each in () if origins.is_library(self.function) else _DEFAULTS:
                emitter.heap.read(self.function, each)
            if self.function.__module__.startswith(_PARTIAL):
                shown = getattr(emitter.heap.numpy_call, "name", f"`{name}`")
                unsupported(f"{shown} with these arguments ({error})", "use anyshape.host")
            raise TypeError(f"{name}(): {error}") from None
        bound.apply_defaults()
        located = not origins.is_library(self.function)
        packs = (
            part.arg for part in (definition.node.args.vararg, definition.node.args.kwarg) if part
        )
        for pack in (bound.arguments[name] for name in packs):
            emitter.heap.usage.use(*(pack.values() if isinstance(pack, dict) else pack))
        if isinstance(definition.node, ast.AsyncFunctionDef):
            emitter.move_to(Source(definition.file, definition.node.lineno))
            unsupported("`async`", "write a plain function or a generator")
        if len(emitter.callers) == MAX_CALL_DEPTH:
            raise Refusal(
                f"calls are nested more than {MAX_CALL_DEPTH} deep",
                "write a recursion whose depth depends on the data as a loop",
            )

        def interpreter(own: Definition) -> statements.Interpreter:
            scope = Scope(own.locals, self.parent, self.function, own.globals)
            scope.variables.update(bound.arguments)
            if own.node.args.kwarg:
                emitter.heap.adopt(bound.arguments[own.node.args.kwarg.arg])
            return statements.Interpreter(own, scope, located)

        def entered(trace: Callable[[], Any]) -> Any:
            caller = emitter.source
            emitter.callers.append(caller)
            emitter.functions.append((name, self.function.__module__) if located else None)
            try:
                result = trace()
            except Refusal:
                if origins.is_installed(emitter.source.file) and not origins.is_installed(
                    caller.file
                ):
                    emitter.move_to(caller)  # the line that the user can change
                raise
            finally:
                emitter.callers.pop()
                emitter.functions.pop()
            emitter.move_to(caller)
            return usable(result)

        def body(leave: Returning | None = None) -> Any:
            if leave is None and definition.returns_early:
                return block(lambda end: interpreter(definition).run(end.jump))
            return interpreter(definition).run(leave)

        if definition.suspends:
            return generators.Coroutine(definition, interpreter, entered)
        if definition.node in emitter.findings.recursive:

            def with_arguments(values: Sequence[Any], check: Callable[[], None]) -> Any:
                bound.arguments.update(zip(bound.arguments, values, strict=True))
                return handling.returning_errors(caught, check, lambda: entered(body))

            key = definition.node, id(self.function), id(self.parent)
            caught = handling.caught_around(definition.node)
            found = recursion.call(key, name, tuple(bound.arguments.values()), with_arguments)
            return handling.raising_again(found)
        known = _known((self.function, self.parent, *bound.arguments.values()))
        with emitter.budget.calling(definition.node, known, emitter.forks, emitter.findings):
            return entered(functools.partial(body, leave))


def _known(value: Any, depth: int = 3) -> object:
    """Equal for values that look the same when compiling."""
    if isinstance(value, Array):
        return [size if isinstance(size, int) else None for size in value.sizes]
    if isinstance(value, Data | Choice | Indexed):
        return None
    if type(value) in (tuple, list) and depth:
        return len(value), [_known(item, depth - 1) for item in value[:_MOST_COMPARED]]
    return value if type(value) in (int, float, str) else hex(id(value))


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


def call_function(
    function: FunctionType,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    leave: Returning | None,
) -> Any:
    heap = current().heap
    if classes.is_generated(function):
        heap.usage.use(*arguments, *keywords.values())
        return classes.call_generated(function, *arguments, **keywords)
    if not origins.is_library(function):
        heap.read(function, "__code__")
        for name in _DEFAULTS:
            if getattr(function, name):  # new ones would matter only to a call that now fails
                heap.read(function, name)
    elif origins.is_ours(function.__module__) and not is_routine(function):
        return function(*arguments, **keywords)  # a routine calls on the library's own code
    if (definition := definition_of(function)) is None:
        heap.usage.use(*arguments, *keywords.values(), *(function.__defaults__ or ()))
        heap.usage.use(*(function.__kwdefaults__ or {}).values())
        return sourceless.run(function, arguments, keywords)
    defaults, keyword_defaults = function.__defaults__ or (), function.__kwdefaults__ or {}
    closure = Closure(definition, function, None, defaults, keyword_defaults)
    return closure.enter(arguments, keywords, leave)


def call(
    function: Any,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    leave: Returning | None = None,
) -> Any:
    heap, kind = current().heap, type(function)
    if isinstance(function, Symbolic):
        return _call_traced(function, arguments, keywords, leave)
    if not attributes.is_record(function):
        heap.usage.use(function)
    if kind is FunctionType and function.__code__ is memos.DISPATCHING:
        return memos.dispatch(function, arguments, keywords)
    is_manager = kind is FunctionType and function.__code__ is handling.CONTEXT_MANAGER
    if is_manager and not origins.is_numpy(function.__wrapped__):
        return handling.Managed(call(heap.read(function, "__wrapped__"), arguments, keywords))
    if function is host:
        return boxes.host_function(*arguments, **keywords)
    if kind is HostFunction:
        return boxes.call(function, arguments, keywords)
    if kind is MethodType and type(function.__func__) is HostFunction:
        return boxes.call(function.__func__, (function.__self__, *arguments), keywords)
    if kind is FunctionType and origins.is_interpreted(function):
        return call_function(function, arguments, keywords, leave)
    if kind is MethodType and generator_kind(function.__self__):
        return _call_native(function, arguments, keywords)
    if kind is MethodType and attributes.is_interpreted_method(function):
        return call(function.__func__, (function.__self__, *arguments), keywords, leave)
    if hasattr(kind, "__anyshape_function__"):
        return call(function.__anyshape_function__, arguments, keywords, leave)
    if for_numba.applies(function):
        return for_numba.call(function, arguments, keywords, leave)
    if (own := attributes.as_operand(function)) is not function:
        return call(own, arguments, keywords, leave)
    if kind is GenericAlias:
        return call(function.__origin__, arguments, keywords)
    if kind is functools.partial:
        inner, given, named = (heap.read(function, name) for name in ("func", "args", "keywords"))
        named = {name: usable(value) for name, value in named.items()}
        return call(inner, (*map(usable, given), *arguments), named | dict(keywords), leave)
    if kind is not Entry and kind is not type and (method := attributes.special(function, "call")):
        return call(method, arguments, keywords, leave)
    _note_use(function, arguments, keywords)
    if kind is Entry:
        return function(*arguments, **keywords)
    if not callable(function):
        usable(function)  # paths that could not be joined are no error of the program's
        raise TypeError(f"'{kind.__name__}' object is not callable")
    return _call_native(function, arguments, keywords)


def _note_use(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """Code that is not interpreted may look at all that it gets, but for a few functions."""
    is_method = type(function) in (MethodType, BuiltinFunctionType, MethodWrapperType)
    owner = function.__self__ if is_method else None
    if arguments and isinstance(arguments[0], Data):
        skipped = any(function is each for each in numpy_calls.CONVERTERS)
    else:
        skipped = any(function is each for each in (getattr, hasattr, isinstance))
        skipped = skipped and bool(arguments) and attributes.is_record(arguments[0])
    usage = current().heap.usage
    usage.use(function, *arguments[skipped:], *keywords.values())
    if not (isinstance(owner, dict) and function.__name__ == "get"):
        usage.use(owner)


def _call_native(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    kind = type(function)
    if kind is memos.LRU_CACHE and origins.is_ours(function.__module__):
        return function(*arguments, **keywords)
    if kind is memos.LRU_CACHE and not origins.is_scipy(function):
        return memos.call_cached(function, arguments, keywords)
    if kind in (MethodDescriptorType, WrapperDescriptorType) and arguments:
        return _call_unbound(function, arguments, keywords)
    if kind in (FunctionType, BuiltinFunctionType) and function.__name__ == "__new__" and arguments:
        return classes.allocate(function, *arguments, **keywords)
    if kind.__hash__ is not None and (handler := handlers.HANDLERS.get(function)) is not None:
        result = handler(*arguments, **keywords)
        if result is not handlers.NATIVE:
            return result
    if isinstance(function, type) and (
        origins.is_interpreted(function) or issubclass(function, BaseException)
    ):
        return classes.construct(function, arguments, keywords)
    owner = getattr(function, "__self__", None)
    if owner is not None and (
        is_handle(owner) or generator_kind(owner) or isinstance(usable(owner), Box)
    ):
        return call(attributes.get_attribute(usable(owner), function.__name__), arguments, keywords)
    if not origins.is_pure(function) and (entry := find_foreign(function)):
        return entry(*arguments, **keywords)
    if numpy_calls.applies(function):
        return numpy_calls.call(function, arguments, keywords)
    return builtin_functions.call_native(function, arguments, keywords)


def _call_unbound(method: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Such as `list.append(items, 1)`."""
    owner, *rest = arguments
    if not isinstance(owner, Symbolic):
        return call(method.__get__(owner), rest, keywords)
    if not isinstance(owner, Choice) and not issubclass(python_type(owner), method.__objclass__):
        raise TypeError(f"'{method.__name__}' does not apply to a {python_type(owner).__name__}")
    return call(attributes.get_attribute(owner, method.__name__), rest, keywords)


def _call_traced(
    function: Symbolic,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    leave: Returning | None,
) -> Any:
    if isinstance(function, Closure):
        return function.enter(arguments, keywords, leave)
    if isinstance(function, Bound):
        given = (function.owner, *arguments)
        if isinstance(function.owner, Data) and isinstance(function.function, Entry):
            _note_use(function.function, given, keywords)
            return numpy_calls.call_method(function.function, given, keywords)
        return call(function.function, given, keywords, leave)
    if isinstance(function, Box | Made) and function.kind is object:
        return boxes.call(function, arguments, keywords)
    if isinstance(function, Choice):
        return for_each_option(function, lambda option: call(usable(option), arguments, keywords))
    raise TypeError(f"'{python_type(function).__name__}' object is not callable")
