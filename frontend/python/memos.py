"""The decorators of `functools` that keep state: caches, and dispatch on a type."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import resolving
from anyshape.frontend.lists import is_numeric_key
from anyshape.frontend.memory import usable
from anyshape.frontend.python import attributes, calls, plain
from anyshape.frontend.python.source import definition_of
from anyshape.frontend.registry import Entry, unlisted
from anyshape.frontend.signals import Refusal
from anyshape.frontend.values import (
    UNBOUND,
    Array,
    Bound,
    Choice,
    Number,
    Scalar,
    constant,
    is_traced,
)
from anyshape.runtime.assumptions import MISSING

LRU_CACHE = functools._lru_cache_wrapper
DISPATCHING = functools.singledispatch(abs).__code__  # type: ignore[attr-defined]


def cached_attribute(
    cached: functools.cached_property[Any], owner: Any, namespace: dict[str, Any], own: Any
) -> Any:
    """`own` is the entry of the namespace. In an object made here, it is UNBOUND until computed."""
    heap, name = current().heap, str(cached.attrname)

    def settled(value: Any) -> Any:
        if value is not UNBOUND and value is not MISSING:
            return usable(value)
        value = calls.call(cached.func, (owner,), {})
        heap.touch(namespace)
        namespace[name] = value
        return value

    if heap.born(owner) >= 0 or own is not MISSING:
        return resolving(settled, own, depth=0)
    if current().forks:
        raise Refusal(
            f"`{name}` is a cached_property that would be filled only on some paths",
            "read it once before the call, or at the top of the function",
        )
    heap.usage.use(owner)
    _fill(lambda: cached.__get__(owner), name)
    heap.outside.forget(owner, name)
    return attributes.stored_attribute(owner, name)


def _fill(compute: Any, name: str) -> Any:
    """A cache from outside is filled as Python fills it, since it outlives the call.

    That code is given nothing of the trace, and what it gives comes from outside too.
    """
    try:
        return compute()
    except Exception as error:
        raise Refusal(
            f"`{name}` raised {type(error).__name__} when it was to be cached: {error}",
            "correct it, or call it outside the function",
        ) from None


def call_cached(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Calls what `functools.lru_cache` gave."""
    heap, given = current().heap, (*arguments, *keywords.values())
    if any(isinstance(value, Array) for value in given):
        raise TypeError("unhashable type: 'numpy.ndarray'")
    if all(map(_outlives_the_call, given)) and function.cache_parameters()["maxsize"] != 0:
        call = functools.partial(function, **keywords) if keywords else function
        _fill(lambda: call(*arguments), function.__name__)
        return usable(heap.adopt(heap.outside.answer(function, call, *arguments), outside=True))
    return _uncached(heap.read(function, "__wrapped__"), arguments, keywords)


def local_cache(function: Any) -> Bound:
    """What `functools.lru_cache` makes of a function inside the program."""
    memo = current().heap.adopt({})

    def call(_: Any, /, *arguments: Any, **keywords: Any) -> Any:
        heap, key = current().heap, (arguments, tuple(keywords.items()))
        if not plain.is_plain(key):
            return _uncached(function, arguments, keywords)
        if key not in memo:
            result = calls.call(function, arguments, keywords)
            if _is_immutable(result) and not heap.is_recent(heap.born(memo)):
                return result
            heap.touch(memo)
            memo[key] = result
        return usable(memo[key])

    return Bound(Entry("a cached function", call, settles=False), None)


def _memoised(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """A recursion would take for ever without its cache, so it gets one for each outermost call."""
    emitter = current()
    definition = definition_of(function) if type(function) is FunctionType else None
    node = getattr(getattr(function, "definition", definition), "node", None)
    key = tuple(each for each in arguments if is_numeric_key(each))
    if node not in emitter.findings.recursive or keywords or not key:
        return calls.call(function, arguments, keywords)
    name = "cache of", id(function), *(id(each) for each in arguments if not is_numeric_key(each))
    is_outermost = emitter.known.get(name) is None
    if is_outermost:
        emitter.known[name] = calls.call(
            unlisted("dicts.Dict", "").function, (emitter.site(node),), {}
        )
    try:
        look_up = unlisted("dicts.cached", "a cached function", settles=False)
        return look_up(emitter.known[name], key, function, tuple(arguments))
    finally:
        if is_outermost:
            emitter.known[name] = None


def _uncached(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    result = _memoised(function, arguments, keywords)
    if not _is_immutable(result):  # each call would have to give the same object
        what = "an argument of a cached function whose result may change"
        constant((*arguments, *keywords.values()), what)
        raise Refusal(
            f"{what} is an object that is made here", "call it outside, or remove its cache"
        )
    return result


def _outlives_the_call(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_outlives_the_call, value))
    return not is_traced(value) and (current().heap.born(value) < 0 or plain.is_plain(value))


def _is_immutable(value: Any) -> bool:
    if isinstance(value, (tuple, Choice)):
        return all(map(_is_immutable, value if isinstance(value, tuple) else value.options))
    if isinstance(value, Array):
        return not value.writeable and value.memory.is_own
    return isinstance(value, (Number, Scalar, *plain.ATOMS))


def _implementation(dispatcher: Any, value: Any) -> Any:
    heap = current().heap
    heap.read(dispatcher, "registry")
    if isinstance(value, Array):
        heap.usage.note("type")
    if not attributes.is_record(value):
        heap.usage.use(value)
    return dispatcher.dispatch(attributes.class_of(usable(value)))


def dispatch(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Calls what `functools.singledispatch` gave."""
    if not arguments:
        raise TypeError(f"{function.__name__} requires at least 1 positional argument")

    def settled(first: Any) -> Any:
        chosen = _implementation(function, first)
        return calls.call(chosen, (usable(first), *arguments[1:]), keywords)

    return resolving(settled, arguments[0], depth=0)


def dispatch_method(
    bound: tuple[Any, Any, type], first: Any, /, *rest: Any, **keywords: Any
) -> Any:
    method, instance, kind = bound

    def settled(first: Any) -> Any:
        chosen = attributes.bind(_implementation(method.dispatcher, first), instance, kind)
        return calls.call(chosen, (usable(first), *rest), keywords)

    return resolving(settled, first, depth=0)
