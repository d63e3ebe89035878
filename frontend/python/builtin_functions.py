"""Python's built-in functions, where they meet run-time values."""

from __future__ import annotations

import abc
import cmath
import json
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from types import BuiltinFunctionType, MethodWrapperType, UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np

from anyshape.dialect import dims
from anyshape.frontend import floating_point, numbers
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import for_each_option
from anyshape.frontend.memory import usable
from anyshape.frontend.operators import ARITHMETIC, COMPARISONS, UNARY
from anyshape.frontend.python import (
    attributes,
    boxes,
    calls,
    classes,
    container_functions,
    handling,
    natives,
    objects,
    origins,
    plain,
    texts,
)
from anyshape.frontend.python.handlers import NATIVE, handles
from anyshape.frontend.registry import find_foreign
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import (
    Array,
    Choice,
    Made,
    StandIn,
    Symbolic,
    boolean,
    constant,
    integer,
    is_integer,
    is_traced,
    python_type,
)

_CONVERSIONS: dict[Any, tuple[str, ...]] = {
    int: ("int", "index"),
    float: ("float", "index"),
    complex: ("complex", "float", "index"),
    operator.index: ("index",),
    **{each: (each.__name__,) for each in (round, hash, math.floor, math.ceil, math.trunc)},
}


def call_native(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """A function, class or method of Python's own that has no handler."""
    if type(function) in (operator.itemgetter, operator.attrgetter, operator.methodcaller):
        return _call_getter(function, *arguments)
    is_builtin = type(function) in (BuiltinFunctionType, MethodWrapperType, type)
    owner, name = (
        (getattr(function, "__self__", None), function.__name__) if is_builtin else (None, "")
    )
    for method_name in _CONVERSIONS.get(function, ()) if is_builtin and arguments else ():
        if method := attributes.special(arguments[0], method_name):
            result = calls.call(method, arguments[1:], keywords)
            return result if method_name == name else calls.call(function, (result,), {})
    is_generic = type(function) is MethodWrapperType and function.__objclass__ in (object, type)
    if is_generic and name in _PROTOCOL:
        return _PROTOCOL[name](owner, *arguments, **keywords)
    if owner is math or owner is cmath:
        converted = list(map(objects.as_number, arguments))
        if any(new is not old for new, old in zip(converted, arguments, strict=True)):
            return calls.call(function, converted, keywords)
        if is_traced((arguments, keywords)) and (entry := find_foreign(function)):
            return entry(*arguments, **keywords)
        if any(python_type(v) is not int and isinstance(v, Symbolic) for v in arguments):
            unsupported(f"`{origins.name_of(function)}` of a run-time value")
    is_statistic = origins.package_of(function) == "statistics"
    if (
        is_statistic
        and not plain.is_plain((arguments, keywords))
        and (entry := find_foreign(function))
    ):
        return entry(*arguments, **keywords)
    if isinstance(owner, str) and name == "join" and len(arguments) == 1:
        arguments = [calls.call(list, arguments, {})]
    is_text = isinstance(owner, str) and texts.has_method(name)
    if is_text and not plain.is_plain((arguments, keywords)):
        return texts.call_method(name, owner, *arguments, **keywords)
    result = container_functions.call_method(owner, name, arguments, keywords)
    return natives.run(function, arguments, keywords) if result is NATIVE else result


# What `super()` leads to, in a class that has its own way to do these.
_PROTOCOL: dict[str, Callable[..., Any]] = {
    "__getattribute__": lambda owner, name: attributes.stored_attribute(owner, name),
    "__setattr__": lambda owner, name, value: attributes.store_attribute(owner, name, value),
    "__call__": lambda kind, *given, **named: classes.construct(kind, given, named),
}


def _call_getter(getter: Any, value: Any) -> Any:
    maker, given = getter.__reduce__()
    given = list(map(usable, current().heap.adopt(given, outside=True)))
    if type(getter) is operator.methodcaller:
        name, *given = list(getattr(maker, "args", [])) + given
        return calls.call(
            attributes.get_attribute(value, name), given, getattr(maker, "keywords", {})
        )
    if maker is operator.itemgetter:
        found = [objects.get_item(value, key) for key in given]
    else:
        found = [reduce(attributes.get_attribute, path.split("."), value) for path in given]
    return found[0] if len(found) == 1 else tuple(found)


@handles(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is not None:
        return (find_foreign(pow) or unsupported("`pow` with a modulus"))(base, exp, mod)
    return objects.binary(ARITHMETIC["pow"], base, exp)


def _is_subclass(kind: type, kinds: Any) -> bool:
    if isinstance(kinds, (tuple, UnionType)) or get_origin(kinds) is Union:
        return any(_is_subclass(kind, each) for each in get_args(kinds) or kinds)
    if not isinstance(kinds, type) or not origins.is_interpreted(kinds):
        return issubclass(kind, kinds)
    if kinds in kind.__mro__:
        return True
    hook = attributes.lookup(kinds, "__subclasshook__")
    is_standard = origins.package_of(kinds) == "collections"
    if not is_standard and (
        attributes.is_users_code(hook)
        or getattr(kinds, "_is_protocol", False)
        or any(attributes.special(kinds, f"{what}check") for what in ("instance", "subclass"))
    ):
        unsupported(f"testing for a {kinds.__name__}, which has its own rule for that,")
    if isinstance(kinds, abc.ABCMeta) and not is_standard:  # it may be given subclasses later
        return bool(current().heap.outside.answer(kinds, issubclass, kind, kinds))
    return issubclass(kind, kinds)


def _class_asked_for(value: Any, operation: str = "type") -> type:
    if isinstance(value, Array) and current().heap.numpy_call is None:
        current().heap.usage.note(operation)
    kind = python_type(value) if isinstance(value, StandIn) else attributes.class_of(value)
    if origins.is_interpreted(kind):
        current().heap.outside.attribute(kind, "__mro__")
    return kind


@handles(isinstance, always=True, choices=True)
def _isinstance(value: Any, kinds: Any, /) -> Any:
    cases = value.possible() if isinstance(value, Choice) else [(True, value)]
    kinds = constant(kinds, "the class")
    if any(boxes.is_opaque(v) or python_type(v) is BaseException for _, v in cases):
        return boolean(boxes.test(isinstance, value, kinds))
    listed = kinds if isinstance(kinds, tuple) else get_args(kinds) or (kinds,)
    is_general = all(
        isinstance(each, type)
        and (each is np.ndarray or each.__module__ == "builtins" or issubclass(each, np.generic))
        for each in listed
    )
    asked = "isinstance" if is_general else "type"
    ours = tuple(each for each in listed if isinstance(each, type) and issubclass(each, StandIn))
    holding = [
        c
        for c, v in cases
        if isinstance(v, ours) or _is_subclass(_class_asked_for(usable(v), asked), kinds)
    ]
    return len(holding) == len(cases) or boolean(dims.any_of(*holding))


@handles(issubclass, always=True)
def _issubclass(kind: Any, kinds: Any, /) -> bool:
    if not isinstance(kind, type):
        raise TypeError("issubclass() arg 1 must be a class")
    return _is_subclass(kind, kinds)


@handles(type, always=True)
def _type(value: Any, /, *others: Any) -> Any:
    if boxes.is_opaque(value) or python_type(value) is BaseException:
        return Made(type, value)
    return (
        unsupported("defining a class", "define it outside") if others else _class_asked_for(value)
    )


@handles(super, always=True)
def _super(kind: type, instance: Any, /) -> Any:
    return super(kind, instance)


@handles(getattr, always=True)
def _getattr(owner: Any, name: str, /, *default: Any) -> Any:
    def read() -> Any:
        found = attributes.get_attribute(owner, name)
        current().heap.usage.use(found)
        return found

    return handling.catching(AttributeError, read, lambda: default[0]) if default else read()


@handles(globals, always=True)
def _globals() -> Any:
    """The interpreter takes the direct call, for which it knows the module."""
    unsupported("`globals` as a function that is passed on", "call it directly")


@handles(vars, always=True)
def _vars(owner: Any, /) -> Any:
    def fail() -> Any:
        raise TypeError("vars() argument must have __dict__ attribute")

    return handling.catching(AttributeError, lambda: _getattr(owner, "__dict__"), fail)


@handles(hasattr, always=True)
def _hasattr(owner: Any, name: str, /) -> Any:
    if boxes.is_opaque(owner):
        return boolean(boxes.test(hasattr, owner, name))
    if isinstance(owner, Symbolic):
        return hasattr(_class_asked_for(owner, name), name)

    def present() -> bool:
        attributes.get_attribute(owner, name)
        return True

    return handling.catching(AttributeError, present, lambda: False)


def _register_text(function: Any) -> None:
    @handles(function, always=True, choices=True)
    def text(value: Any = "", /, *rest: Any, **keywords: Any) -> Any:
        if plain.is_plain((value, rest)):
            return NATIVE
        if isinstance(value, Choice) and plain.is_plain(value.options):
            return for_each_option(value, lambda option: calls.call(function, (option, *rest), {}))
        return texts.converted(function, value, *rest)


for _function in (str, format, repr, ascii):
    _register_text(_function)


def _register_writer(function: Any) -> None:
    @handles(function, always=True)
    def written(*values: Any, **options: Any) -> Any:
        if plain.is_plain((values, options)):
            return NATIVE
        if function in (bin, oct, hex, chr) and not all(map(is_integer, values)):
            raise TypeError(f"{function.__name__}() takes an integer")
        text = texts.made_by(function, *values, **options)
        return text if function in (bin, oct, hex) else texts.evaluated(text)  # which may raise


for _writer in (bin, oct, hex, chr, json.dumps, np.binary_repr, np.base_repr):
    _register_writer(_writer)


@handles(np.errstate, always=True)
def _errstate(**settings: Any) -> Any:
    return floating_point.Settings(settings)


def _register_operators(table: dict[Any, Any]) -> None:
    for function, handler in table.items():
        handles(function, always=True)(handler)


_register_operators(
    {
        abs: lambda value: objects.unary(UNARY["abs"], value),
        callable: lambda value: callable(value) or getattr(value, "holds", "") == "callable",
        setattr: lambda owner, name, value: attributes.set_attribute(owner, name, value),
        bool: lambda value=False: boolean(objects.truth(value)),
        operator.truth: lambda value: boolean(objects.truth(value)),
        operator.not_: lambda value: boolean(dims.negation(objects.truth(value))),
        operator.is_: lambda a, b: boolean(objects.identical(a, b)),
        operator.is_not: lambda a, b: boolean(dims.negation(objects.identical(a, b))),
        operator.contains: lambda container, item: boolean(objects.contains(container, item)),
        operator.getitem: lambda container, key: objects.get_item(container, key),
        operator.setitem: lambda container, key, value: objects.set_item(container, key, value),
        operator.delitem: lambda container, key: objects.delete_item(container, key),
        operator.inv: lambda value: objects.unary(UNARY["invert"], value),
        operator.call: lambda function, /, *given, **named: calls.call(function, given, named),
    }
)
handles(operator.index)(lambda value: integer(numbers.size_of(value)))
for _op in (*ARITHMETIC.values(), *COMPARISONS.values()):
    handles(_op.native, always=True)(lambda a, b, op=_op: objects.binary(op, a, b))
    if _in_place := getattr(operator, f"__i{_op.special}__", None):
        handles(_in_place, always=True)(lambda a, b, op=_op: objects.binary(op, a, b, True))
for _op in UNARY.values():
    handles(_op.native, always=True)(lambda value, op=_op: objects.unary(op, value))
