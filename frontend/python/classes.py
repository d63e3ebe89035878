"""Making objects, and the methods that `dataclasses` writes."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import resolving
from anyshape.frontend.linked import records
from anyshape.frontend.memory import usable
from anyshape.frontend.operators import COMPARISONS
from anyshape.frontend.python import attributes, calls, natives, objects, origins
from anyshape.frontend.raising import raise_at_run_time
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import UNBOUND, StandIn, constant, python_type
from anyshape.runtime.assumptions import MISSING


def construct(kind: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    if issubclass(kind, enum.Enum) and len(arguments) == 1 and not keywords:
        return resolving(lambda value: _member(kind, usable(value)), arguments[0], depth=0)
    return instantiate(kind, *arguments, **keywords)


def _member(kind: Any, value: Any) -> Any:
    if isinstance(value, kind):
        return value
    value = constant(value, f"the value of a {kind.__name__}")
    hook = attributes.lookup(kind, "_missing_")
    values = [member._value_ for member in kind]
    if attributes.is_users_code(hook) and not objects.contains(values, value):
        found = calls.call(attributes.bind(hook, MISSING, kind), (value,), {})
        if found is None:
            raise ValueError(f"{value!r} is not a valid {kind.__qualname__}")
        return found
    return natives.run(enum.Enum.__new__, (kind, value), {}, roles="V-")


def instantiate(kind: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """As `type.__call__`."""
    if attributes.lookup(kind, "__del__") is not MISSING:
        unsupported(
            f"making a {kind.__name__}, which has `__del__`", "make it outside the function"
        )
    make = attributes.bind(attributes.lookup(kind, "__new__"), MISSING, kind)
    findings = current().findings
    if issubclass(kind, StandIn) and kind.maker and arguments[0] in findings.linked:
        arguments = findings.site_for(arguments[0]), *arguments[1:]
        made = records.new_object(kind, arguments[0])
    elif make is object.__new__:
        if (arguments or keywords) and kind.__init__ is object.__init__:
            raise TypeError(f"{kind.__name__}() takes no arguments")
        made = allocate(make, kind)
    else:
        made = calls.call(make, (kind, *arguments), keywords)

    def initialise(instance: Any) -> Any:
        actual = type(instance) if isinstance(instance, StandIn) else python_type(instance)
        method = attributes.lookup(actual, "__init__")
        if kind in actual.__mro__ and method is not object.__init__:
            calls.call(attributes.bind(method, instance, actual), arguments, keywords)
        return instance

    return resolving(lambda option: initialise(usable(option)), made, depth=0)


def allocate(make: Any, kind: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Calls a `__new__` that is native code."""
    base = origins.native_base(kind)
    if origins.is_numpy(base) and not issubclass(base, (BaseException, tuple)):
        unsupported(f"making a {kind.__name__}", "make it outside the function")
    if not origins.is_pure(base) and not issubclass(base, BaseException):
        origins.refuse_impure(base)
    if kind in current().findings.linked and base is object:
        return records.new_object(kind)
    roles = "V V"  # most leave their arguments to `__init__`
    if make is tuple.__new__:
        roles = "VI"
    elif (
        not issubclass(base, (tuple, list, dict, set, BaseException)) and make is not object.__new__
    ):
        roles = "V-"
    instance = natives.run(make, (kind, *arguments), keywords, roles)
    if isinstance(instance, StandIn):
        current().label(vars(instance))
    for each in filter(origins.is_interpreted, kind.__mro__):
        for name, found in vars(each).items():
            is_cached = type(found) is functools.cached_property
            if (
                is_cached
                and attributes.lookup(kind, name) is found
                and hasattr(instance, "__dict__")
            ):
                vars(instance)[name] = UNBOUND  # so that a branch that fills it adds no key
    return instance


def is_generated(function: Any) -> bool:
    """Whether `dataclasses` wrote it."""
    return type(function) is FunctionType and function.__code__.co_qualname.startswith(
        "__create_fn__.<locals>."
    )


def call_generated(method: FunctionType, instance: Any, /, *arguments: Any, **keywords: Any) -> Any:
    name = method.__name__.strip("_")
    bases = attributes.class_of(instance).__mro__
    kind: Any = next(base for base in bases if vars(base).get(method.__name__) is method)
    if name == "init":
        return _initialise(kind, MethodType(method, instance), arguments, keywords)
    if name == "setattr":
        if type(instance) is kind or arguments[0] in kind.__dataclass_fields__:
            message = f"cannot assign to field {arguments[0]!r}"
            raise_at_run_time(dataclasses.FrozenInstanceError(message))
        return calls.call(
            attributes.get_attribute(super(kind, instance), "__setattr__"), arguments, {}
        )
    if name not in COMPARISONS:
        return natives.run(hash if name == "hash" else repr, (instance,), {})
    (other,) = arguments
    if attributes.class_of(other) is not type(instance):
        return NotImplemented
    names = [field.name for field in dataclasses.fields(kind) if field.compare]
    left, right = (
        tuple(attributes.get_attribute(each, n) for n in names) for each in (instance, other)
    )
    return objects.binary(COMPARISONS[name], left, right)


def is_class_variable(field: Any) -> bool:
    return bool(field._field_type.name == "_FIELD_CLASSVAR")


def _initialise(
    kind: Any, method: MethodType, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> None:
    heap, instance, options = current().heap, method.__self__, kind.__dataclass_params__
    try:
        given = inspect.signature(method).bind(*arguments, **keywords).arguments
    except TypeError as error:
        raise TypeError(f"{kind.__name__}(): {error}") from None
    assign = attributes.store_attribute if options.frozen else attributes.set_attribute
    stored, passed_on = dataclasses.fields(kind), []
    for name, field in kind.__dataclass_fields__.items():
        if is_class_variable(field):
            continue
        if name in given:
            value = given[name]
        elif field.default_factory is not dataclasses.MISSING:
            value = calls.call(field.default_factory, (), {})
        elif field.default is not dataclasses.MISSING and (field.init or "__slots__" in vars(kind)):
            value = usable(heap.adopt(field.default, outside=True))
        else:
            continue
        if field in stored:
            assign(instance, name, value)
        else:
            passed_on.append(value)
    if "__post_init__" in method.__code__.co_names:
        calls.call(attributes.get_attribute(instance, "__post_init__"), passed_on, {})
