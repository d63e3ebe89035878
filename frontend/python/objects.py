"""Python's operations on any value: truth, operators, items and attributes."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from functools import cached_property
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Condition
from anyshape.frontend import numbers
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch, for_each_option, resolving
from anyshape.frontend.library import lists, operands, operators, protocols, slicing, subscripts
from anyshape.frontend.library.attributes import Flags, set_shape
from anyshape.frontend.library.flat import Flat
from anyshape.frontend.library.operators import ARITHMETIC, COMPARISONS, Operator
from anyshape.frontend.library.registry import SUBSCRIPTS, Entry, find, list_routine, unsupported
from anyshape.frontend.python import calls, list_indexing, natives
from anyshape.frontend.python.iteration import Range, items, iterate
from anyshape.frontend.python.scopes import from_outside, usable
from anyshape.frontend.values import (
    Array,
    Choice,
    Data,
    Indexed,
    Numeric,
    Symbolic,
    Text,
    boolean,
    constant,
    is_traced,
    known_size,
    python_type,
)
from anyshape.runtime.executable import MISSING

_SINGLETONS = (type(None), type(...), type, np.dtype, str)


def special(value: Any, name: str) -> Callable[..., Any] | None:
    """A special method that the user wrote in Python, which is traced as any function is."""
    if isinstance(value, Symbolic):
        return None
    method = getattr(type(value), f"__{name}__", None)
    if not isinstance(method, FunctionType) or not natives.is_users(method):
        return None
    return None if method.__code__.co_filename == "<string>" else method


def truth(value: Any) -> Condition:
    if isinstance(value, Choice):
        return truth(for_each_option(value, lambda option: boolean(truth(usable(option)))))
    if isinstance(value, Data):
        return operators.truth(value)
    if isinstance(value, Indexed):
        return value.kind not in (range, list) or dims.lt(0, value.length)
    if isinstance(value, Text):
        value.needed_as("this text")
    if method := special(value, "bool") or special(value, "len"):
        return truth(calls.call(method, (value,), {}))
    return isinstance(value, Symbolic) or bool(value)


def unary(op: Operator, value: Any) -> Any:
    if isinstance(value, Choice):
        return for_each_option(value, lambda option: unary(op, usable(option)))
    if isinstance(value, Data):
        return operators.unary(op, value)
    if method := special(value, op.special):
        return calls.call(method, (value,), {})
    return natives.run(op.native, (value,), {})


def binary(op: Operator, a: Any, b: Any, in_place: bool = False) -> Any:
    if isinstance(a, Choice) or isinstance(b, Choice):
        return resolving(lambda v: _binary(op, usable(v[0]), usable(v[1]), in_place), (a, b), 1)
    return _binary(op, a, b, in_place)


_REFLECTED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def _binary(op: Operator, a: Any, b: Any, in_place: bool) -> Any:
    name, traced = op.special, isinstance(a, Symbolic) or isinstance(b, Symbolic)
    if in_place and name == "add" and python_type(a) is list and not isinstance(b, Numeric):
        extend(a, b)
        return a
    if operators.applies(a, b) and (traced or is_traced((a, b))):
        return operators.binary(op, a, b, in_place)
    attempts = [(f"i{name}", a, b)] if in_place else []
    attempts += [(name, a, b), (_REFLECTED.get(name, f"r{name}"), b, a)]
    for method_name, owner, other in attempts:
        method = special(owner, method_name)
        if method and (result := calls.call(method, (owner, other), {})) is not NotImplemented:
            return result
    return _on_containers(op, a, b, in_place)


def _on_containers(op: Operator, a: Any, b: Any, in_place: bool) -> Any:
    """An operator that is neither on numbers and arrays nor the user's own."""
    name, traced = op.special, isinstance(a, Symbolic) or isinstance(b, Symbolic)
    if name in ("add", "mod") and python_type(a) is str and is_traced((a, b)):
        return Text(a, b) if name == "add" else natives.formatted(a, b)
    if name in ("eq", "ne") and is_traced((a, b)):
        return _equality(op, a, b)
    if name == "mul" and type(a) is list and not in_place:
        count = current().facts.simplify(numbers.size_of(b))
        if not isinstance(count, int) and len(a) == 1 and lists.is_scalar(a[0]):
            return lists.repeated(a[0], count)
        return lists.new_list(current().source, a * known_size(count, "the number of repeats"))
    if name == "add" and traced and python_type(a) is python_type(b) is list:
        return list_routine("joined")(a, b)
    for operand in (a, b):
        if isinstance(operand, Indexed):
            operand.needed_as(f"for this operator, the length of the {operand.kind.__name__}")
    if traced and name == "mul":
        a, b = (constant(v, "the number of repeats") if isinstance(v, Data) else v for v in (a, b))
    elif traced:
        if any(isinstance(v, Symbolic) and not isinstance(v, Data) for v in (a, b)):
            unsupported(
                f"this operator on a {python_type(a).__name__} and a {python_type(b).__name__}"
            )
        if a is None or b is None:
            kinds = f"'{python_type(a).__name__}' and '{python_type(b).__name__}'"
            raise TypeError(f"unsupported operand type(s) for {op.ufunc.__name__}: {kinds}")
    function = getattr(operator, f"__i{name}__") if in_place else op.native
    return natives.run(function, (a, b), {})


def extend(target: Any, added: Any) -> None:
    added = tuple(added) if isinstance(added, list) else added  # it may be the target
    iterate(added, lambda item, _: lists.append(target, item), unroll=True)


def _equality(op: Operator, a: Any, b: Any) -> Any:
    for ours, other in ((a, b), (b, a)):
        if isinstance(ours, Data) and isinstance(other, _SINGLETONS):
            return operators.unrelated(op, ours)
    if any(isinstance(v, Symbolic) and not isinstance(v, Data) for v in (a, b)):
        unsupported(f"comparing a {python_type(a).__name__} with a {python_type(b).__name__}")
    if not any(isinstance(a, kind) and isinstance(b, kind) for kind in (tuple, list)):
        return natives.run(op.native, (a, b), {})
    same = len(a) == len(b) and _all_equal(list(zip(a, b, strict=True)))
    return boolean(same if op.special == "eq" else dims.negation(same))


def _same(a: Any, b: Any) -> Condition:
    return a is b or truth(binary(COMPARISONS["eq"], usable(a), usable(b)))


def _all_equal(pairs: list[tuple[Any, Any]]) -> Condition:
    if not any(isinstance(value, Array) for pair in pairs for value in pair):
        return dims.all_of(*(_same(a, b) for a, b in pairs))
    # The truth of an array may raise, so the comparison has to stop where Python's does.
    return truth(branch(_same(*pairs[0]), lambda: boolean(_all_equal(pairs[1:])), lambda: False))


def identical(a: Any, b: Any) -> Condition:
    for one, other in ((a, b), (b, a)):
        if isinstance(one, Choice):
            cases = one.possible()
            return dims.any_of(*(dims.all_of(case, identical(v, other)) for case, v in cases))
    if a is b or not (isinstance(a, Symbolic) or isinstance(b, Symbolic)):
        return a is b
    if python_type(a) is not python_type(b):
        return False
    if python_type(a) is bool:
        return numbers.compare("equal", a, b)
    if isinstance(a, Array) and isinstance(b, Array):
        kinds = {a.memory.kind, b.memory.kind}
        if (a.dtype, a.ndim) != (b.dtype, b.ndim):
            return False
        if "new" in kinds and not kinds & {"unknown", "local"} and a.memory is not b.memory:
            return False
    unsupported("`is` between run-time values", "compare them with ==, or with None")


def contains(container: Any, item: Any) -> Condition:
    if isinstance(container, Choice) or isinstance(item, Choice):
        return truth(resolving(lambda pair: boolean(contains(*pair)), (container, item), depth=1))
    if isinstance(container, Array):
        return truth(calls.call(np.any, (binary(COMPARISONS["eq"], container, item),), {}))
    if isinstance(container, (Range, range)) and python_type(item) is int:
        first, last, step = (
            numbers.size_of(getattr(container, k)) for k in ("start", "stop", "step")
        )
        number = numbers.size_of(item)
        rising = dims.all_of(dims.lt(0, step), dims.le(first, number), dims.lt(number, last))
        falling = dims.all_of(dims.lt(step, 0), dims.le(number, first), dims.lt(last, number))
        on_step = dims.eq(dims.mod(number, step), dims.mod(first, step))
        return dims.all_of(dims.any_of(rising, falling), on_step)
    if method := special(container, "contains"):
        return truth(calls.call(method, (container, item), {}))
    if isinstance(container, lists.GrowingList):
        return truth(list_routine("count")(container, item))
    by_value = isinstance(container, (tuple, list, Symbolic)) and is_traced(container)
    if by_value or is_traced(item):
        return dims.any_of(*(_same(candidate, item) for candidate in items(container)))
    return bool(natives.run(operator.contains, (container, item), {}))


def _known_key(container: Any, key: Any) -> Any:
    what = f"an index into a {type(container).__name__}"
    if isinstance(key, slice):
        return slice(*constant((key.start, key.stop, key.step), what))
    return constant(key, what) if is_traced(key) else key


def get_item(container: Any, key: Any) -> Any:
    if isinstance(container, Choice):
        return for_each_option(container, lambda option: get_item(usable(option), key))
    if isinstance(container, Numeric):
        return resolving(lambda settled: subscripts.get(container, settled), key)
    if isinstance(container, Flags):
        return container[constant(key, "the name of a flag")]
    if isinstance(container, Flat):
        return container.get(key)
    if isinstance(container, Indexed) and container.kind in (range, list):
        if isinstance(key, slice):
            if isinstance(container, lists.GrowingList):
                return container.sliced(key)
            container.needed_as("to slice this range, its length")
        length, item = container.length, container.item
        return resolving(lambda k: item(slicing.position(numbers.size_of(k), length, 0)), key)
    if isinstance(container, Symbolic):
        if isinstance(container, Text):
            container.needed_as("this text")
        raise TypeError(f"'{python_type(container).__name__}' object is not subscriptable")
    if method := special(container, "getitem"):
        return calls.call(method, (container, key), {})
    if container is np.s_ or container is np.index_exp:
        return container[key]
    if natives.is_numpy(type(container)) and (entry := find(SUBSCRIPTS, id(container))):
        return entry(key)
    if isinstance(key, Choice):
        return for_each_option(key, lambda option: get_item(container, usable(option)))
    if list_indexing.applies(container, key):
        return list_indexing.get(container, key)
    list_indexing.prefer_memory(container, key)
    key = _known_key(container, key)
    if isinstance(container, (tuple, list)) or type(container) is dict:
        found = container[key]
        return usable(current().heap.adopt(found) if isinstance(key, slice) else found)
    return natives.run(operator.getitem, (container, key), {})


def set_item(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, Choice):
        for_each_option(container, lambda option: set_item(usable(option), key, value))
    elif isinstance(container, Data):
        resolving(lambda pair: subscripts.put(container, *pair), (key, value))
    elif isinstance(container, Flat):
        container.put(key, value)
    elif isinstance(container, lists.GrowingList) and not isinstance(key, slice):
        resolving(lambda pair: container.put(*pair), (key, value), depth=1)
    elif isinstance(container, Symbolic):
        unsupported(f"assigning to an item of this {python_type(container).__name__}")
    elif method := special(container, "setitem"):
        calls.call(method, (container, key, value), {})
    elif _holds_numbers(container, value) and list_indexing.applies(container, key):
        list_indexing.put(container, key, value)
    else:
        key = _known_key(container, key)
        current().heap.touch(container)
        container[key] = list(items(value)) if isinstance(key, slice) else value


def _holds_numbers(container: Any, added: Any) -> bool:
    return type(container) is list and all(map(lists.is_scalar, (added, *container[:1])))


def delete_item(container: Any, key: Any) -> None:
    if isinstance(container, Data):
        raise ValueError("cannot delete array elements")
    if isinstance(container, Symbolic):
        container.needed_as("the container")
    key = _known_key(container, key)
    current().heap.touch(container)
    del container[key]


def get_attribute(owner: Any, name: str) -> Any:
    try:
        return find_attribute(owner, name)
    except natives.NoAttribute as error:
        current().fail(AttributeError, str(error))


def find_attribute(owner: Any, name: str) -> Any:
    """Raises `NoAttribute` if there is none."""
    if isinstance(owner, Choice):
        if any(callable(getattr(python_type(option), name, None)) for option in owner.options):
            return protocols.Bound(_call_on_choice, (owner, name))
        return for_each_option(owner, lambda option: get_attribute(usable(option), name))
    if isinstance(owner, Flags):
        return owner[name]
    if isinstance(owner, Data):
        if not hasattr(kind := python_type(owner), name):
            raise natives.NoAttribute(f"'{kind.__name__}' object has no attribute '{name}'")
        return protocols.attribute(owner, name)
    if isinstance(owner, Range) and name in ("start", "stop", "step"):
        return getattr(owner, name)
    if isinstance(owner, lists.GrowingList):
        return protocols.Bound(_list_method(owner, name), owner)
    if isinstance(owner, Symbolic):
        unsupported(f"the attribute `{name}` of this {python_type(owner).__name__}")
    if isinstance(owner, ModuleType):
        value = natives.attribute(owner, name)
        if natives.is_users(owner):
            from_outside(vars(owner), name, vars(owner).get(name, MISSING))
        return usable(value)
    return _object_attribute(owner, name)


def _list_method(owner: lists.GrowingList, name: str) -> Entry:
    if name in ("sort", "index", "count", "remove", "copy"):
        return list_routine(name)
    if name not in ("append", "extend", "pop", "insert", "reverse", "clear"):
        owner.needed_as(f"for `{name}`, the length of this list")
    method = {"append": lists.append, "extend": extend}.get(name) or getattr(type(owner), name)
    return Entry(f"list.{name}", method, settles=False)


def _call_on_choice(method: tuple[Choice, str], /, *arguments: Any, **keywords: Any) -> Any:
    def use(option: Any) -> Any:
        return calls.call(get_attribute(usable(option), method[1]), arguments, keywords)

    return for_each_option(method[0], use)


def _object_attribute(owner: Any, name: str) -> Any:
    heap, stored = current().heap, inspect.getattr_static(owner, name, MISSING)
    if not isinstance(owner, (type, super)):
        getter = stored.fget if isinstance(stored, property) else None
        getter = stored.func if isinstance(stored, cached_property) else getter
        if isinstance(getter, FunctionType):
            return calls.call(getter, (owner,), {})
        if stored is MISSING and (method := special(owner, "getattr")):
            return calls.call(method, (owner, name), {})
    value = natives.attribute(owner, name)
    attributes = getattr(owner, "__dict__", None)
    is_own = isinstance(attributes, dict) and name in attributes
    if is_own and heap.born(owner) < 0:
        from_outside(attributes, name, value)
    elif not is_own and stored is not MISSING and natives.is_users(owner):
        if heap.is_outside(owner) or isinstance(owner, type):
            seen = value if isinstance(stored, MemberDescriptorType) else stored
            heap.attributes[id(owner), name] = (owner, name, seen)
        else:
            heap.attributes[id(type(owner)), name] = (type(owner), name, stored)
        heap.adopt(value, outside=True)
    if isinstance(value, MethodType) and value.__self__ is owner and heap.born(owner) >= 0:
        return protocols.Bound(value.__func__, owner)
    return usable(heap.adopt(value, outside=heap.is_outside(owner)))


def set_attribute(owner: Any, name: str, value: Any) -> None:
    heap = current().heap
    if isinstance(owner, Choice):
        for_each_option(owner, lambda option: set_attribute(usable(option), name, value))
    elif isinstance(owner, Array) and name in ("real", "imag"):
        if name == "imag" and owner.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        set_item(operands.array(protocols.attribute(owner, name)), ..., value)
    elif isinstance(owner, Array) and name == "flat":
        Flat(owner).put(..., value)
    elif isinstance(owner, Array) and name == "shape":
        set_shape(owner, value)
    elif isinstance(owner, (Symbolic, type, ModuleType, FunctionType)):
        unsupported(f"assigning to the attribute `{name}`", "bind a new value to a local name")
    elif method := special(owner, "setattr"):
        calls.call(method, (owner, name, value), {})
    elif isinstance(stored := inspect.getattr_static(owner, name, None), property) and stored.fset:
        calls.call(stored.fset, (owner, value), {})
    else:
        has_dict = hasattr(owner, "__dict__") and not isinstance(stored, MemberDescriptorType)
        heap.touch(vars(owner) if has_dict and not heap.is_outside(owner) else owner)
        try:
            setattr(owner, name, value)
        except AttributeError as error:
            current().fail(type(error), str(error))


def add(a: Any, b: Any) -> Any:
    return binary(ARITHMETIC["add"], a, b)
