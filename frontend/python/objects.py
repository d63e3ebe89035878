"""Python's operations on any value: truth, operators, items and text."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from functools import partial
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Condition
from anyshape.frontend import lists, merging, numbers, operators, slicing
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import Join, block, branch, for_each_option, resolving
from anyshape.frontend.heap import CONTAINERS, VIEWS
from anyshape.frontend.memory import usable
from anyshape.frontend.operators import ARITHMETIC, COMPARISONS, Operator
from anyshape.frontend.python import (
    attributes,
    boxes,
    calls,
    characters,
    comparisons,
    containers,
    list_indexing,
    natives,
    numpy_calls,
    origins,
    overloads,
    plain,
    texts,
)
from anyshape.frontend.python.iteration import Range, indexed, items, iterate
from anyshape.frontend.python.scopes import Globals
from anyshape.frontend.raising import raise_at_run_time
from anyshape.frontend.registry import ARRAYS, SUBSCRIPTS, find, list_routine
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import (
    UNBOUND,
    Accessor,
    Array,
    Box,
    Choice,
    Data,
    Indexed,
    Linked,
    Made,
    Numeric,
    Symbolic,
    Text,
    boolean,
    constant,
    is_traced,
    known_size,
    python_type,
    site_of,
)
from anyshape.runtime.assumptions import MISSING

SEQUENCES: Any = (tuple, list, deque)
_INDEXABLE: Any = (*SEQUENCES, dict)
# What these hold can be counted and listed without looking at it.
_COMPARED = 16  # keys that are worth a comparison each
_ALWAYS_TRUE = ("callable", "rng", "RandomState", "Random")
COLLECTIONS: Any = (tuple, frozenset, str, bytes, range, *CONTAINERS, *VIEWS)


def truth(value: Any) -> Condition:
    if isinstance(value, Choice):
        return truth(for_each_option(value, lambda option: boolean(truth(usable(option)))))
    if isinstance(value, Data):
        return operators.truth(value)
    if isinstance(value, Indexed):
        return value.kind not in (range, list, tuple) or dims.lt(0, value.length)
    if isinstance(value, Box | Made) and getattr(value, "holds", "") not in _ALWAYS_TRUE:
        return boxes.test(operator.truth, value)
    if isinstance(value, Symbolic):
        return True
    if method := attributes.special(value, "bool") or attributes.special(value, "len"):
        return truth(calls.call(method, (), {}))
    kind = type(value)
    if issubclass(kind, (*plain.ATOMS, *COLLECTIONS)) or not any(
        hasattr(kind, name) for name in ("__bool__", "__len__")
    ):
        return bool(value)
    return bool(natives.run(bool, (value,), {}))


def as_number(value: Any, methods: tuple[str, ...] = ("index", "float")) -> Any:
    """What an object of the user's says that it is as a number. Any other value stays."""
    method = next(filter(None, (attributes.special(value, name) for name in methods)), None)
    return value if method is None else calls.call(method, (), {})


def shown(value: Any, method: str = "str") -> Any:
    """What stands for a value in a message."""
    if isinstance(value, Symbolic) or plain.is_plain(value):
        return value
    if type(value) is tuple:
        return tuple(map(shown, value))
    if (own := attributes.special(value, method) or attributes.special(value, "repr")) is not None:
        return calls.call(own, (), {})
    return texts.made_by(repr if method == "repr" else str, value)


def entries(mapping: Any) -> Iterator[tuple[Any, Any]] | None:
    """The keys and values that `dict` and `**` take from it. None if it is no mapping."""
    mapping = constant(mapping, "the keys of this mapping") if type(mapping) is Choice else mapping
    if attributes.lookup(attributes.class_of(mapping), "keys") is MISSING:
        return None
    keys = calls.call(attributes.get_attribute(mapping, "keys"), (), {})
    return ((key, get_item(mapping, key)) for key in list(items(keys)))


def unary(op: Operator, value: Any) -> Any:
    if isinstance(value, Choice):
        return for_each_option(value, lambda option: unary(op, usable(option)))
    boxes.refuse_arithmetic(value := attributes.as_operand(value))
    if isinstance(value, Data):
        return numpy_calls.operate(op.special, op.native, partial(ARRAYS.unary, op), value)
    if method := attributes.special(value, op.special):
        return calls.call(method, (), {})
    return natives.run(op.native, (value,), {})


def binary(op: Operator, a: Any, b: Any, in_place: bool = False) -> Any:
    if isinstance(a, Choice) or isinstance(b, Choice):
        if op.special in ("eq", "ne") and (same := characters.are_equal(a, b)) is not None:
            return boolean(same if op.special == "eq" else dims.negation(same))
        if in_place and op.special == "add" and current().loops and characters.are_texts(a, b):
            return texts.evaluated(texts.joined(a, b))  # or else its options would never settle
        pair = tuple(merging.for_operator(op.ufunc, a, b))
        return resolving(lambda v: _binary(op, usable(v[0]), usable(v[1]), in_place), pair, 1)
    return _binary(op, a, b, in_place)


def _binary(op: Operator, a: Any, b: Any, in_place: bool) -> Any:
    if in_place and attributes.as_operand(a) is not a:
        unsupported("changing a sparse matrix in place", "write a = a * x, or change its `data`")
    a, b = map(attributes.as_operand, (a, b))

    def from_attempt(attempts: list[Any]) -> Any:
        if not attempts:
            return _built_in(op, a, b, in_place)

        def settled(result: Any) -> Any:
            return from_attempt(attempts[1:]) if result is NotImplemented else usable(result)

        return resolving(settled, attempts[0](), depth=0)

    return from_attempt(overloads.users_methods(op, a, b, in_place))


def _built_in(op: Operator, a: Any, b: Any, in_place: bool) -> Any:
    name, traced = op.special, isinstance(a, Symbolic) or isinstance(b, Symbolic)
    if in_place and name == "add" and python_type(a) is list and not isinstance(b, Numeric):
        extend(a, b)
        return a
    if isinstance(a, Box | Made) or isinstance(b, Box | Made):
        return _in_python(op, a, b, in_place)
    if operators.applies(a, b) and (traced or is_traced((a, b))):
        native = getattr(operator, f"__i{name}__") if in_place else op.native

        def compute(a: Any, b: Any) -> Any:
            return ARRAYS.binary(op, a, b, in_place)

        return numpy_calls.operate(f"i{name}" if in_place else name, native, compute, a, b)
    return _on_containers(op, a, b, in_place)


def _in_python(op: Operator, a: Any, b: Any, in_place: bool) -> Any:
    """An operator on run-time text, or on an object that stays in Python."""
    if op.special in COMPARISONS:
        return boolean(boxes.test(op.native, a, b))
    boxes.refuse_arithmetic(a, *([] if python_type(a) is str else [b]))
    if python_type(a) is python_type(b) is list and op.special == "add":
        return list_routine("joined")(a, b)
    if python_type(a) is not str and op.special != "mul":
        unsupported(f"this operator on a {python_type(a).__name__} and a {python_type(b).__name__}")
    text = texts.joined(a, b) if op.special == "add" else texts.made_by(op.native, a, b)
    grows = in_place and current().loops and isinstance(text, Text)  # and would never settle
    return texts.evaluated(text) if grows else text


def _on_containers(op: Operator, a: Any, b: Any, in_place: bool) -> Any:
    """An operator that is neither on numbers and arrays nor the user's own."""
    name, traced = op.special, isinstance(a, Symbolic) or isinstance(b, Symbolic)
    if name in ("mod", "mul") and python_type(a) is str and not plain.is_plain((a, b)):
        return texts.made_by(op.native, a, b)
    if traced and python_type(a) is python_type(b) is tuple and name in ("add", *COMPARISONS):
        a, b = (v.listed if isinstance(v, lists.LongTuple) else list(items(v)) for v in (a, b))
        found = _on_containers(op, a, b, False)
        return lists.as_tuple(found) if name == "add" else found
    if name in COMPARISONS and traced and python_type(a) is python_type(b) is list:
        return list_routine("compared")(op.native, a, b)
    if name in COMPARISONS and not plain.is_plain((a, b)):
        return (
            comparisons.equality(op, a, b)
            if name in ("eq", "ne")
            else comparisons.ordering(op, a, b)
        )
    if {python_type(a), python_type(b)} <= {list, tuple} and name not in ("add", *COMPARISONS):
        natives.run(op.native, (python_type(a)(), python_type(b)()), {})  # which raises
    if name == "mul" and type(a) is tuple and isinstance(b, Data) and len(a) == 1:
        return lists.tuple_from(
            lambda: a * constant(as_index(b), "the number of repeats"),
            lambda: _on_containers(op, list(a), b, False),
        )
    if name == "mul" and type(b) is list and not in_place:
        a, b = b, a
    if name == "mul" and type(a) is list and not in_place:
        count = current().facts.simplify(numbers.size_of(b))
        if not isinstance(count, int) and len(a) == 1 and _can_repeat(a[0]):
            return lists.repeated(a[0], count)
        return lists.new_list(current().source, a * known_size(count, "the number of repeats"))
    if name == "mul" and isinstance(a, lists.GrowingList) and not in_place:
        return list_routine("repeated")(a, b)
    if name == "add" and traced and python_type(a) is python_type(b) is list:
        return list_routine("joined")(a, b)
    for operand in (a, b):
        if isinstance(operand, Indexed):
            operand.needed_as(f"for this operator, the length of the {operand.kind.__name__}")
    if traced and name == "mul" and any(isinstance(v, COLLECTIONS) for v in (a, b)):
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
    if name in ("add", "mul", "or") and all(type(v) in (*SEQUENCES, dict, int) for v in (a, b)):
        if in_place:
            current().heap.touch(a)
        found = natives.run(function, (a, b), {}, roles="V")  # which only moves their items
        return found if in_place else _with_site(found)
    if traced and plain.is_plain(a if isinstance(b, Symbolic) else b):
        _raise_if_python_does(function, a, b)
    return natives.run(function, (a, b), {})


def _with_site(made: Any) -> Any:
    if type(made) is list:
        return lists.new_list((current().source, "operator"), made)
    return current().heap.adopt(made)


def _can_repeat(item: Any) -> bool:
    if type(item) is tuple:
        return bool(item) and all(map(_can_repeat, item))
    is_held = isinstance(item, Array) or lists.is_constant(item) or site_of(item) is not None
    return lists.is_scalar(item) or (is_held and current().findings.may_guess)


def _raise_if_python_does(function: Any, a: Any, b: Any) -> None:
    """Between a Python number and a constant, whether an operator exists is up to their types."""
    if not isinstance(a, Numeric) and not isinstance(b, Numeric):
        examples = [v.kind(1) if isinstance(v, Data) else v for v in (a, b)]
        natives.run(function, examples, {})


def extend(target: Any, added: Any) -> None:
    if isinstance(target, Box):
        calls.call(attributes.get_attribute(target, "extend"), (added,), {})
        return
    if isinstance(target, lists.GrowingList) and isinstance(added, lists.GrowingList):
        return target.add_all(added)
    added = tuple(added) if isinstance(added, list) else added  # it may be the target
    iterate(added, lambda item, _: lists.append(target, item), unroll=True)


def identical(a: Any, b: Any) -> Condition:
    for one, other in ((a, b), (b, a)):
        if isinstance(one, Choice):
            return dims.any_of(*(_identical_if(*case, other) for case in one.possible()))
    a, b = map(current().heap.record_of, map(current().heap.usage.original, (a, b)))
    if a is not b and (isinstance(a, Linked) or isinstance(b, Linked)):
        is_alike = isinstance(a, Linked) and isinstance(b, Linked) and a.key == b.key
        return is_alike and dims.eq(a.address(), b.address())
    if a is not b and not any(v is mark for v in (a, b) for mark in (UNBOUND, MISSING)):
        is_boxed = isinstance(a, Box) and python_type(a) is python_type(b)
        if is_boxed or boxes.is_opaque(a) or boxes.is_opaque(b):
            return boxes.test(operator.is_, a, b)
        current().state.compare(a, b)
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


def _identical_if(holds: Condition, option: Any, other: Any) -> Condition:
    """Python may be asked about an option only where that exists."""
    if isinstance(option, Box | Made) or isinstance(other, Box | Made):
        return truth(branch(holds, lambda: boolean(identical(option, other)), lambda: False))
    return dims.all_of(holds, identical(option, other))


def contains(container: Any, item: Any) -> Condition:
    if isinstance(container, Choice) or isinstance(item, Choice):
        return truth(resolving(lambda pair: boolean(contains(*pair)), (container, item), depth=1))
    if isinstance(container, Globals):
        return container.has(item)
    if isinstance(container, Box | Made):
        return boxes.test(operator.contains, container, item)
    if isinstance(container, Array):
        current().heap.usage.note("__contains__")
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
    if method := attributes.special(container, "contains"):
        return truth(calls.call(method, (item,), {}))
    if isinstance(container, (lists.GrowingList, lists.LongTuple)):
        return truth(list_routine("count")(container, item))
    is_hashed = isinstance(container, (dict, set, frozenset, MappingProxyType, type({}.keys())))
    if is_hashed and containers.is_table(container, item) and len(container) > _COMPARED:
        return truth(containers.look_up(dict.fromkeys(container, True), item, lambda: False))
    if is_hashed and lists.is_told_apart(item):
        containers.prefer_run_time(container, item)
    if is_hashed and not is_traced(item):
        return plain.as_key(item) in container
    if isinstance(container, str) or plain.is_plain((container, item)):
        return bool(natives.run(operator.contains, (container, item), {}))
    if isinstance(container, COLLECTIONS) and not isinstance(item, Array):
        candidates = list(items(container))
        if all(isinstance(v, plain.ATOMS) or lists.is_scalar(v) for v in (item, *candidates)):
            return dims.any_of(*(comparisons.same(candidate, item) for candidate in candidates))

    def search(end: Join) -> bool:
        iterate(
            container, lambda each, _: branch(comparisons.same(each, item), lambda: end.jump(True))
        )
        return False

    return truth(block(search))


def known_key(container: Any, key: Any) -> Any:
    what = f"an index into a {type(container).__name__}"
    containers.prefer_run_time(container, key)
    with containers.naming(container):
        if isinstance(container, dict):
            return plain.as_key(constant(key, what) if is_traced(key) else key)
        if isinstance(key, slice):
            return slice(*constant(tuple(map(as_index, (key.start, key.stop, key.step))), what))
        return constant(key, what) if is_traced(key := as_index(key)) else key


def as_index(value: Any) -> Any:
    return as_number(value, ("index",))


def get_item(container: Any, key: Any) -> Any:
    if isinstance(container, Choice):
        return for_each_option(container, lambda option: get_item(usable(option), key))
    if isinstance(container, Numeric):
        return numpy_calls.operate("getitem", operator.getitem, ARRAYS.get_item, container, key)
    if isinstance(container, Accessor):
        return container.get(key)
    if isinstance(container, range) and is_traced(key):
        container = indexed(container)
    if isinstance(container, lists.LongTuple):
        found = get_item(container.listed, key)
        return resolving(lists.as_tuple, found, depth=0) if isinstance(key, slice) else found
    if isinstance(container, Indexed) and container.kind in (range, list):
        if isinstance(key, slice):
            if isinstance(container, lists.GrowingList):
                return container.sliced(key)
            if isinstance(container, Range):
                return resolving(container.sliced, key, depth=1)
            container.needed_as("to slice this sequence, its length")
        length, item = container.length, container.item
        place = merging.for_index(key)
        return resolving(lambda k: item(slicing.position(numbers.size_of(k), length, 0)), place)
    if isinstance(container, Box | Made):
        return boxes.get_item(container, key)
    if isinstance(container, Symbolic):
        raise TypeError(f"'{python_type(container).__name__}' object is not subscriptable")
    if method := attributes.special(container, "getitem"):
        return calls.call(method, (key,), {})
    if container is np.s_ or container is np.index_exp:
        return container[key]
    if origins.is_numpy(type(container)) and (entry := find(SUBSCRIPTS, id(container))):
        return entry(numpy_calls.admitted(key, "this subscript"))
    if isinstance(key, Choice):
        return for_each_option(key, lambda option: get_item(container, usable(option)))
    if container is None:
        raise TypeError("'NoneType' object is not subscriptable")
    if characters.can_index(container, key):
        return characters.item(container, key)
    if list_indexing.applies(container, key):
        return list_indexing.get(container, key)
    if id(container) not in current().heap.sites and containers.is_table(container, key):
        return containers.look_up(container, key, partial(_raise_key_error, key))
    list_indexing.prefer_memory(container, key)
    if list_indexing.branches(container, key):
        return list_indexing.picked(container, key)
    if isinstance(container, defaultdict):
        containers.before_keyed_change(container, key)
    with list_indexing.offering_branches(container, key):
        key = known_key(container, key)
    if isinstance(container, dict) and key not in container:
        return _missing_key(container, key)
    if isinstance(container, _INDEXABLE):
        found = container[key]
        return _with_site(found) if isinstance(key, slice) else usable(found)
    if isinstance(container, MappingProxyType):
        return natives.run(container.__getitem__, (key,), {})
    return natives.run(operator.getitem, (container, key), {})


def _missing_key(container: dict[Any, Any], key: Any) -> Any:
    current().heap.usage.note("__missing__")
    if method := attributes.special(container, "missing"):
        return calls.call(method, (key,), {})
    if not isinstance(container, defaultdict):
        return container[key] if isinstance(container, Counter) else _raise_key_error(key)
    if (factory := current().heap.read(container, "default_factory")) is None:
        _raise_key_error(key)
    value = calls.call(factory, (), {})
    set_item(container, key, value)
    return value


def _raise_key_error(key: Any) -> NoReturn:
    raise_at_run_time(KeyError(key), shown(key, "repr"))


def set_item(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, Choice):
        for_each_option(container, lambda option: set_item(usable(option), key, value))
    elif isinstance(container, Data):
        numpy_calls.operate("setitem", operator.setitem, ARRAYS.set_item, container, key, value)
    elif isinstance(container, Accessor):
        container.put(key, value)
    elif isinstance(container, lists.GrowingList) and isinstance(key, slice):
        _assign_slice(container, key, value)
    elif isinstance(container, lists.GrowingList):
        resolving(lambda settled: container.put(settled, value), merging.for_index(key), depth=0)
    elif isinstance(container, Box | Made):
        boxes.set_item(container, key, value)
    elif container is None:
        raise TypeError("'NoneType' object does not support item assignment")
    elif isinstance(container, Symbolic):
        unsupported(f"assigning to an item of this {python_type(container).__name__}")
    elif method := attributes.special(container, "setitem"):
        calls.call(method, (key, value), {})
    elif _holds_numbers(container, value) and list_indexing.applies(container, key):
        list_indexing.put(container, key, value)
    elif isinstance(container, _INDEXABLE):
        list_indexing.prefer_memory(container, key)
        containers.before_keyed_change(container, key)
        key = known_key(container, key)
        if isinstance(value, Array) and _holds(container, key, value):  # as after `a[k] += 1`
            return
        current().heap.touch(container)
        container[key] = list(items(value)) if isinstance(key, slice) else value
    else:
        natives.run(operator.setitem, (container, key, value), {})


def _assign_slice(target: lists.GrowingList, part: slice, given: Any) -> None:
    added = lists.growing_list((target.site, "assigned"), ())
    extend(added, given)  # first, since it may be made from the target
    resolving(lambda settled: target.assign(settled, added), part, depth=1)


def _holds(container: Any, key: Any, value: Any) -> bool:
    if isinstance(container, dict):
        return dict.get(container, key) is value
    is_inside = isinstance(key, int) and -len(container) <= key < len(container)
    return is_inside and not isinstance(container, tuple) and container[key] is value


def _holds_numbers(container: Any, added: Any) -> bool:
    return type(container) is list and all(map(lists.is_scalar, (added, *container[:1])))


def delete_item(container: Any, key: Any) -> None:
    if isinstance(container, Choice):
        for_each_option(container, lambda option: delete_item(usable(option), key))
        return
    if isinstance(container, Data):
        raise ValueError("cannot delete array elements")
    if isinstance(container, Box | Made):
        return boxes.delete_item(container, key)
    if isinstance(container, lists.GrowingList):
        resolving(container.delete if isinstance(key, slice) else container.pop, key, depth=1)
        return
    if isinstance(container, Symbolic):
        container.needed_as("the container")
    if method := attributes.special(container, "delitem"):
        calls.call(method, (key,), {})
    elif isinstance(container, _INDEXABLE):
        containers.before_keyed_change(container, key)
        key = known_key(container, key)
        current().heap.touch(container)
        del container[key]
    else:
        natives.run(operator.delitem, (container, key), {})


def add(a: Any, b: Any) -> Any:
    return binary(ARITHMETIC["add"], a, b)


class Ordered:
    """Lets native code order a value, by asking the interpreter."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __lt__(self, other: Ordered) -> bool:
        less = binary(COMPARISONS["lt"], usable(self.value), usable(other.value))
        return bool(constant(boolean(truth(less)), "the order of these items"))
