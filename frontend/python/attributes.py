"""Finding and assigning attributes as Python does, with the user's descriptors interpreted."""

from __future__ import annotations

import enum
import functools
import sys
from collections import namedtuple
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    DynamicClassAttribute,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, NoReturn

import numpy as np

from anyshape.frontend import hosting, lists
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import for_each_option
from anyshape.frontend.heap import Stateless
from anyshape.frontend.memory import usable
from anyshape.frontend.python import (
    boxes,
    calls,
    classes,
    handling,
    iteration,
    memos,
    objects,
    origins,
)
from anyshape.frontend.python import plain as plain_values
from anyshape.frontend.python.scopes import if_set
from anyshape.frontend.raising import raise_at_run_time
from anyshape.frontend.registry import ARRAYS, Entry, list_routine, unlisted
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import (
    UNBOUND,
    Accessor,
    Array,
    Bound,
    Box,
    Choice,
    Data,
    Made,
    Numeric,
    StandIn,
    Symbolic,
    integer,
    python_type,
)
from anyshape.runtime.assumptions import MISSING
from anyshape.runtime.callees import HostFunction
from anyshape.runtime.constants import has_fields
from anyshape.runtime.objects import generator_kind, has_state, is_handle
from anyshape.runtime.signature import ObjectSpec

_TUPLE_FIELD = type(vars(namedtuple("Pair", "first"))["first"])
# Binding one of these reads nothing that could change.
_BINDERS = (MethodDescriptorType, WrapperDescriptorType, ClassMethodDescriptorType, _TUPLE_FIELD)


def class_of(value: Any) -> type:
    if isinstance(value, Bound):
        return BuiltinFunctionType if isinstance(value.owner, Symbolic) else MethodType
    if isinstance(value, StandIn):
        return type(value)
    kind = python_type(value)
    if not isinstance(value, Symbolic) and origins.is_interpreted(kind):
        heap = current().heap
        if (
            heap.born(value) < 0
            and not isinstance(value, tuple)
            and not current().state.instance(value)
        ):
            heap.outside.field(value, vars(object)["__class__"])
    return kind


def lookup(kind: type, name: str, after: type | None = None) -> Any:
    """What a class or its bases hold under a name, or MISSING. `after` is as for `super`."""
    heap, bases = current().heap, kind.__mro__
    if _may_change(kind):
        heap.outside.attribute(kind, "__mro__")
    for base in bases if after is None else bases[bases.index(after) + 1 :]:
        if _may_change(base):
            found = heap.outside.entry(base, vars(base), name)
        else:
            found = vars(base).get(name, MISSING)
        if found is not MISSING:
            return found if origins.is_ours(base.__module__) else heap.adopt(found, outside=True)
    return MISSING


def _may_change(kind: type) -> bool:
    module = str(kind.__module__)
    is_fixed = module.partition(".")[0] in ("anyshape", "numpy") or module == "collections.abc"
    return not is_fixed and origins.is_interpreted(kind)


def is_users_code(found: Any) -> bool:
    """Whether using this attribute of a class may run code that has to be interpreted."""
    if isinstance(found, (staticmethod, classmethod)):
        found = found.__func__
    if type(found) is FunctionType:
        return origins.is_interpreted(found) and not classes.is_generated(found)
    if isinstance(found, (*_BINDERS, MemberDescriptorType, GetSetDescriptorType, enum.property)):
        return False
    if type(found) is BuiltinFunctionType:
        return False
    return hasattr(type(found), "__get__") or (callable(found) and not isinstance(found, type))


def is_interpreted_method(method: MethodType) -> bool:
    return is_users_code(method.__func__) or classes.is_generated(method.__func__)


def is_record(value: Any) -> bool:
    """Whether reading one of its attributes or keys leaves the others unread."""
    return type(value) is dict or (not isinstance(value, Symbolic) and has_fields(value))


def special(value: Any, name: str) -> Any:
    """A special method that is not native code, bound to the value. None if it has none."""
    if isinstance(value, Symbolic) or not origins.is_interpreted(type(value)):
        return None
    kind = class_of(value)
    found = lookup(kind, f"__{name}__")
    is_borrowed = isinstance(found, _BINDERS) and found.__name__ != f"__{name}__"
    is_own = is_borrowed or is_users_code(found) or classes.is_generated(found)
    return bind(found, value, kind) if is_own else None


def namespace_of(owner: Any) -> dict[str, Any] | None:
    """Its `__dict__`, if it has one."""
    heap, field = current().heap, lookup(type(owner), "__dict__")
    if not isinstance(field, (GetSetDescriptorType, MemberDescriptorType)):
        return None
    found: dict[str, Any] = (
        field.__get__(owner) if heap.born(owner) >= 0 else heap.outside.field(owner, field)
    )
    return found


def whole_namespace(owner: Any) -> dict[str, Any] | None:
    """As `namespace_of`, for code that may read any of it."""
    heap = current().heap
    if (instance := current().state.instance(owner)) is not None and hasattr(owner, "__dict__"):
        instance.read(None)
        names = [*vars(owner), *(key for key in instance.attributes if isinstance(key, str))]
        held = {name: value for name in names if (value := instance.read(name)) is not MISSING}
        current().state.note_snapshot(held)
        return held
    found: dict[str, Any] | None = heap.adopt(namespace_of(owner), outside=heap.born(owner) < 0)
    return found


def read_field(field: Any, owner: Any) -> Any:
    """A slot, or an attribute that C code gives. MISSING if it is not set."""
    heap = current().heap
    if (instance := current().state.instance(owner)) and type(field) is MemberDescriptorType:
        return instance.read(field.__name__)
    if heap.born(owner) < 0:
        return heap.adopt(heap.outside.field(owner, field), outside=True)
    try:
        return heap.adopt(field.__get__(owner), born=heap.born(owner))
    except AttributeError:
        return MISSING


def slots_of(owner: Any) -> list[tuple[Any, Any]]:
    """Those of its `__slots__` that are set, with their values."""
    bases = filter(origins.is_interpreted, type(owner).__mro__)
    slots = [
        each for base in bases for each in vars(base).values() if type(each) is MemberDescriptorType
    ]
    return [(slot, value) for slot in slots if (value := read_field(slot, owner)) is not MISSING]


def get_attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Choice):
        if any(callable(getattr(python_type(option), name, None)) for option in owner.options):
            return Bound(Entry(f".{name}()", _call_on_choice, settles=False), (owner, name))
        if name == "ndim" and all(isinstance(option, Numeric) for option in owner.options):
            first, second, *others = (option.ndim for option in owner.options)
            if not others:  # so that a test of it tells which option it is
                return integer(first + (second - first) * owner.tag)
        return for_each_option(owner, lambda option: get_attribute(usable(option), name))
    if isinstance(owner, Accessor):
        return owner.attribute(name)
    if isinstance(owner, Box | Made):
        return boxes.attribute(owner, name)
    if isinstance(owner, Symbolic):
        return _of_traced(owner, name)
    if is_handle(owner) and (found := _of_handle(owner, name)) is not None:
        return found
    if is_handle(owner) or generator_kind(owner):
        boxed = current().state.boxes.get(id(owner)) or current().state.capture(owner)
        return boxes.attribute(boxed, name)
    if (own := as_operand(owner)) is not owner:
        return get_attribute(own, name)
    kind = class_of(owner)
    if python_type(owner) is frozenset and not hasattr(frozenset, name) and current().is_users:
        _missing(owner, name)
    if issubclass(kind, ModuleType):
        return _of_module(owner, name)
    if kind is super:
        found = lookup(owner.__self_class__, name, after=owner.__thisclass__)
        instance = MISSING if owner.__self__ is owner.__self_class__ else owner.__self__
        return (
            _missing(owner, name)
            if found is MISSING
            else bind(found, instance, owner.__self_class__)
        )
    if _is_fixed(owner, kind):
        return _natively(owner, name)
    if special(owner, "getattribute"):  # which even `isinstance` would run
        unsupported(f"a {kind.__name__}, which has `__getattribute__`,", "use `__getattr__`")
    fallback = special(owner, "program_getattr" if isinstance(owner, StandIn) else "getattr")
    if fallback is None:
        return stored_attribute(owner, name)
    usual = functools.partial(stored_attribute, owner, name)
    return handling.catching(AttributeError, usual, lambda: calls.call(fallback, (name,), {}))


def as_operand(value: Any) -> Any:
    """What stands in for a sparse matrix or an interpolant. Any other value stays."""
    kind = type(value)
    if not kind.__module__.startswith("scipy.") or not has_state(value):
        return value
    state = current().state
    instance = state.instance(value) or state.capture(value)
    read = Entry("reading", lambda name: usable(instance.read(name)))
    return unlisted(f"{kind.__module__.split('.')[1]}.from_outside", "")(kind.__name__, read)


def _of_handle(owner: Any, name: str) -> Any:
    return unlisted("output.attribute_of_handle", name).function(owner, name)


def _is_fixed(owner: Any, kind: type) -> bool:
    """Whether its attributes are native, and never change."""
    if issubclass(kind, type):
        return not origins.is_interpreted(owner)
    if origins.is_ours(kind.__module__):
        return not issubclass(kind, StandIn)
    unchanging = (*plain_values.ATOMS, Stateless, np.ufunc, BuiltinFunctionType, MethodType)
    is_struct = kind is slice or (issubclass(kind, tuple) and kind.__module__ == "sys")
    is_family = kind.__module__.startswith("scipy.stats.") and kind.__name__.endswith("_gen")
    return (
        is_struct
        or is_family
        or (issubclass(kind, unchanging) and not origins.is_interpreted(kind))
    )


def _natively(owner: Any, name: str) -> Any:
    try:
        return usable(current().heap.adopt(getattr(owner, name), outside=True))
    except AttributeError as error:
        failure = error
    raise_at_run_time(failure)


def _missing(owner: Any, name: str) -> NoReturn:
    if isinstance(owner, StandIn) and hasattr(owner.kind, name):
        unsupported(f"`{name}` of a {owner.kind.__name__} that changes at run time", "write a loop")
    if isinstance(owner, type):
        subject = f"type object '{owner.__name__}'"
    else:
        subject = f"'{python_type(owner).__name__}' object"
    raise_at_run_time(AttributeError(f"{subject} has no attribute '{name}'"))


def _of_traced(owner: Symbolic, name: str) -> Any:
    if isinstance(owner, Data):
        exists = hasattr(python_type(owner), name)
        if isinstance(owner, Array):
            usage = current().heap.usage
            is_method = callable(getattr(np.ndarray, name, None))  # which is noted when called
            if current().heap.numpy_call is None and (name == "__class__" or not is_method):
                usage.note("type" if name == "__class__" else name)
        return ARRAYS.get_attribute(owner, name) if exists else _missing(owner, name)
    if isinstance(owner, iteration.Range) and name in ("start", "stop", "step"):
        return getattr(owner, name)
    if isinstance(owner, lists.LongTuple) and name in ("index", "count"):
        return _of_traced(owner.listed, name)
    if isinstance(owner, lists.GrowingList):
        return Bound(_list_method(owner, name), owner)
    unsupported(f"the attribute `{name}` of this {python_type(owner).__name__}")


def _list_method(owner: lists.GrowingList, name: str) -> Entry:
    if name in ("sort", "index", "count", "remove", "copy"):
        return list_routine(name)
    is_ours = name == "numbers" and not current().is_users
    if name not in ("append", "extend", "pop", "insert", "reverse", "clear") and not is_ours:
        owner.needed_as(f"for `{name}`, the length of this list")
    own = {"append": lists.append, "extend": objects.extend}
    return Entry(f"list.{name}", own.get(name) or getattr(type(owner), name), settles=False)


def _call_on_choice(method: tuple[Choice, str], /, *arguments: Any, **keywords: Any) -> Any:
    def use(option: Any) -> Any:
        return calls.call(get_attribute(usable(option), method[1]), arguments, keywords)

    return for_each_option(method[0], use)


def _of_module(module: ModuleType, name: str) -> Any:
    heap, namespace = current().heap, vars(module)
    if module is sys and name in ("stdout", "stderr"):  # which a caller may redirect
        return hosting.ask(f"`sys.{name}`", Made(getattr, sys, name), ObjectSpec("new handle"))
    if origins.is_ours(module.__name__) and name in namespace:
        return usable(namespace[name])
    if (instance := current().state.holding(namespace, name)) is not None:
        return if_set(instance.read(name), functools.partial(_missing, module, name))
    if not origins.is_interpreted(module) and name not in namespace:
        found = _natively(module, name)  # which may import it, and then stores it
        heap.outside.entry(module, namespace, name)
        return found
    found = heap.outside.entry(module, namespace, name)
    if found is not MISSING:
        return usable(heap.adopt(found, outside=True))
    fallback = heap.outside.entry(module, namespace, "__getattr__")
    if fallback is MISSING or hasattr(type(module), name):
        return stored_attribute(module, name)
    return calls.call(fallback, (name,), {})


def stored_attribute(owner: Any, name: str) -> Any:
    """As `object.__getattribute__`, or as `type.__getattribute__` for a class."""
    heap, kind = current().heap, class_of(owner)
    native = getattr(origins.native_base(kind).__getattribute__, "__objclass__", kind)
    if not origins.is_pure(native):  # it has attributes by rules of its own
        origins.refuse_impure(native)
    inherited = lookup(kind, name)
    if inherited is not MISSING and _takes_precedence(inherited):
        return bind(inherited, owner, kind)
    if isinstance(owner, type):
        own = lookup(owner, name)
        if own is not MISSING:
            return bind(own, MISSING, owner)
    elif (instance := current().state.instance(owner)) and hasattr(owner, "__dict__"):
        return if_set(instance.read(name), functools.partial(_inherited, owner, name, inherited))
    elif (namespace := namespace_of(owner)) is not None:
        if heap.born(owner) < 0:
            own = heap.adopt(heap.outside.entry(owner, namespace, name), outside=True)
        else:
            own = namespace.get(name, MISSING)
        if type(inherited) is functools.cached_property:
            return memos.cached_attribute(inherited, owner, namespace, own)
        if own is not MISSING:
            return usable(own)
    return _inherited(owner, name, inherited)


def _inherited(owner: Any, name: str, inherited: Any) -> Any:
    kind = class_of(owner)
    if type(inherited) is functools.cached_property and (
        instance := current().state.instance(owner)
    ):
        instance.write(name, value := calls.call(inherited.func, (owner,), {}))
        return value
    if inherited is not MISSING:
        return bind(inherited, owner, kind)
    if hasattr(origins.native_base(kind), "__getattr__") and not isinstance(owner, type):
        unsupported(f"the attribute `{name}` of this {kind.__name__}")
    return _missing(owner, name)


def _takes_precedence(found: Any) -> bool:
    """Whether it is a data descriptor, which an instance's own entry does not hide."""
    has = [
        lookup(type(found), name) is not MISSING for name in ("__get__", "__set__", "__delete__")
    ]
    return has[0] and any(has[1:])


def bind(found: Any, instance: Any, kind: type) -> Any:
    """An attribute of a class, as seen through an instance. With MISSING, through the class."""
    heap, made_by = current().heap, type(found)
    is_jit = hasattr(made_by, "__anyshape_function__")
    if not is_jit and (getter := special(found, "get")):
        return calls.call(getter, (None if instance is MISSING else instance, kind), {})
    if not hasattr(made_by, "__get__"):
        return usable(found)
    if isinstance(found, staticmethod):
        return found.__func__
    if isinstance(found, classmethod):
        return MethodType(found.__func__, kind)
    if isinstance(found, functools.singledispatchmethod):
        method = Entry(f".{found.func}()", memos.dispatch_method, settles=False)
        return Bound(method, (found, instance, kind))
    if isinstance(found, enum.property) and instance is MISSING:
        return found.__get__(None, kind)
    if isinstance(found, _BINDERS):
        return usable(found.__get__(None if instance is MISSING else instance, kind))
    if instance is MISSING:
        return found
    if isinstance(found, (property, DynamicClassAttribute)):
        return _property(found, instance)
    if isinstance(found, (MemberDescriptorType, GetSetDescriptorType)):
        return _field(found, instance)
    if isinstance(found, functools.partialmethod):
        function, given, named = (heap.read(found, name) for name in ("func", "args", "keywords"))
        return heap.adopt(functools.partial(bind(function, instance, kind), *given, **named))
    if made_by is FunctionType and not origins.is_interpreted(found):
        return MethodType(found, instance)
    if made_by is HostFunction and not isinstance(found.function, FunctionType):
        return found
    if made_by in (FunctionType, HostFunction, memos.LRU_CACHE) or is_jit:
        return (Bound if heap.born(instance) >= 0 else MethodType)(found, instance)
    if isinstance(found, functools.partial):
        return found
    plain_values.refuse(
        instance if not plain_values.is_plain(instance) else found, "this attribute"
    )


def _property(found: Any, instance: Any) -> Any:
    if found.fget is None:
        raise_at_run_time(AttributeError("this property has no getter"))
    if isinstance(instance, enum.Enum) and origins.package_of(found.fget) == "enum":
        return usable(current().heap.adopt(found.fget(instance), outside=True))
    return calls.call(found.fget, (instance,), {})


def _field(field: Any, owner: Any) -> Any:
    name, defining = field.__name__, field.__objclass__
    if name == "__class__":
        return class_of(owner)
    if name == "__dict__":
        current().heap.usage.use(owner)
        if isinstance(owner, type):
            return current().heap.adopt(MappingProxyType(vars(owner)), outside=True)
        found = whole_namespace(owner) or {}
        options = (each for v in found.values() for each in getattr(v, "options", [v]))
        if any(option is UNBOUND for option in options):
            unsupported("`__dict__` of an object with a `cached_property`", "read its attributes")
        return whole_namespace(owner)
    if not origins.is_interpreted(defining) and not origins.is_pure(defining):
        origins.refuse_impure(defining)
    value = read_field(field, owner)
    return if_set(value, functools.partial(_missing, owner, name))


def set_attribute(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, Choice):
        for_each_option(owner, lambda option: set_attribute(usable(option), name, value))
    elif isinstance(owner, Array) and name in ("real", "imag", "flat", "shape"):
        current().heap.usage.note("__setattr__")
        _set_on_array(owner, name, value)
    elif isinstance(owner, Accessor):
        owner.assign(name, value)
    elif method := special(owner, "setattr"):
        calls.call(method, (name, value), {})
    else:
        store_attribute(owner, name, value)


def _set_on_array(array: Array, name: str, value: Any) -> None:
    if name == "imag" and array.dtype.kind != "c":
        raise TypeError("array does not have imaginary part to set")
    if name == "shape":
        ARRAYS.set_shape(array, value)
    else:
        objects.set_item(ARRAYS.get_attribute(array, name), ..., value)


def store_attribute(owner: Any, name: str, value: Any) -> None:
    """As `object.__setattr__`."""
    state = current().state
    if isinstance(owner, ModuleType):
        state.assign_global(vars(owner), name, value)
        return
    if isinstance(owner, Box | Made):
        return boxes.set_attribute(owner, name, value)
    if isinstance(owner, (Symbolic, type, FunctionType, enum.Enum)):
        unsupported(f"assigning to the attribute `{name}`", "bind a new value to a local name")
    heap, found = current().heap, lookup(class_of(owner), name)
    if setter := special(found, "set"):
        calls.call(setter, (owner, value), {})
    elif isinstance(found, property) and found.fset is not None:
        calls.call(found.fset, (owner, value), {})
    elif (instance := state.instance(owner)) and (
        type(found) is MemberDescriptorType
        or (hasattr(owner, "__dict__") and not hasattr(type(found), "__set__"))
    ):
        instance.write(name, value)
    elif type(found) is MemberDescriptorType and origins.is_interpreted(found.__objclass__):
        heap.touch(owner)
        found.__set__(owner, value)
    elif isinstance(found, (property, _TUPLE_FIELD)):
        raise_at_run_time(AttributeError(f"can't set attribute '{name}'"))
    elif name == "__dict__" and value is owner and heap.is_recent(heap.born(owner)):
        heap.touch(owner)
        found.__set__(owner, value)  # a dict whose keys are its attributes
    elif hasattr(type(found), "__set__"):
        unsupported(f"assigning to the attribute `{name}`", "bind a new value to a local name")
    elif (namespace := namespace_of(owner)) is None:
        _missing(owner, name)
    else:
        heap.touch(owner if heap.is_outside(owner) else namespace)
        namespace[name] = value
