"""The arguments of `main`, and the traced values that the function is given."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from inspect import Parameter as Kind
from itertools import islice
from types import CellType, MethodType
from typing import Any

from mlir import ir

from anyshape.dialect import dims
from anyshape.dialect.access import Value
from anyshape.dialect.dims import Size
from anyshape.dialect.types import FLAG, SIZE
from anyshape.dialect.usedef import is_used
from anyshape.frontend.emitter import current
from anyshape.frontend.findings import Place
from anyshape.frontend.flow.variables import size_of_axis
from anyshape.frontend.heap import CONTAINERS
from anyshape.frontend.input_specs import Finished, Finisher, Part, parts_in, reorder
from anyshape.frontend.memory import shared_memory
from anyshape.frontend.parameters import is_left_out
from anyshape.frontend.receiving import (
    BOX,
    box_of,
    container_of,
    ir_type,
    one_of,
    sample,
    spec_of,
    stand_in,
)
from anyshape.frontend.registry import unlisted
from anyshape.frontend.signals import NeedsConstant, Refusal, Restart
from anyshape.frontend.state import Attribute, Instance
from anyshape.frontend.values import Number
from anyshape.runtime import structured
from anyshape.runtime.assumptions import MISSING
from anyshape.runtime.constants import fields_of, is_named_tuple
from anyshape.runtime.dims import names_in, parse_dim
from anyshape.runtime.objects import attribute_of, has_state, is_handle
from anyshape.runtime.signature import (
    ArraySpec,
    Group,
    Leaf,
    NumpyScalarResult,
    ObjectSpec,
    Parameter,
    ScalarSpec,
    Static,
    Tree,
    evaluate_dim,
    leaves,
    size_names,
)
from anyshape.runtime.specs import MAX_DEPTH, MAX_LISTED_NUMBERS, group_of, object_spec

# So many parts of objects get stand-ins before the program has asked for them.
_BUILT_UNASKED = 400
# A loop over a table with more rows would take too long to compile, and its length would vary.
_UNROLLED, _UNROLLED_OBJECTS = 100, 32


class Inputs:
    """The arguments stand in the order in which they were made, until `finish`."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        emitter = current()
        self._state, self._findings = emitter.state, emitter.state.findings
        self._leaves = [(each.name, leaf) for each in parameters for leaf in leaves(each.spec)]
        self._origins: list[int | Place | None] = []  # of each argument: a leaf, or an attribute
        self._names = size_names(each.spec for each in parameters)
        self._size_values = [self._argument(SIZE.mlir, None) for _ in self._names]
        self.sizes = self._state.sizes = {
            name: emitter.symbol(value, 0, dims.MAX_SIZE)
            for name, value in zip(self._names, self._size_values, strict=True)
        }
        self._parameters, self._position, self._spare = parameters, 0, _BUILT_UNASKED
        self._objects: dict[int, Part] = {}
        self._containers: dict[int, Part] = {}
        self._is_open = True  # to new arguments
        self._parts = {each.name: self._declared(each.spec, (each.name,)) for each in parameters}
        self._captured = list(map(self._capture, self._findings.captured.values()))
        self._is_open = False
        self.arguments: list[Any] = []
        self.keywords: dict[str, Any] = {}
        given = list(parameters)
        while given and is_left_out(given[-1]):  # what a default means is the function's affair
            last = given.pop()
            if isinstance(last.spec, Static):
                self._parts[last.name].value = last.default
        for each in given:
            value = self._parts[each.name].value
            if each.kind is Kind.VAR_POSITIONAL:
                self.arguments += value
            elif each.kind is Kind.VAR_KEYWORD:
                self.keywords |= value
            elif each.kind is Kind.KEYWORD_ONLY:
                self.keywords[each.name] = value
            else:
                self.arguments.append(value)

    def _argument(self, kind: ir.Type, origin: int | Place | None) -> Value:
        self._origins.append(origin)
        return current().entry.add_argument(kind, ir.Location.unknown())

    def _leaf(self, spec: Tree, origin: int | Place) -> Part:
        part = Part(spec, None)

        def take(leaf: Leaf) -> Value:
            kind = ir_type(leaf)
            assert kind is not None
            part.arguments.append(self._argument(kind.mlir, origin))
            return part.arguments[-1]

        part.value = stand_in(spec, take, partial(shared_memory, "argument"), self._size)
        return part

    def _size(self, array: Value, axis: int, dim: int | str | None) -> Size:
        if not isinstance(dim, str):
            return size_of_axis(array, axis) if dim is None else dim
        size: Size = evaluate_dim(dim, self.sizes)
        current().facts.assume(dims.all_of(dims.le(0, size), dims.le(size, dims.MAX_SIZE)))
        return size

    def _declared(self, spec: Tree, place: Place) -> Part:
        """For a spec of the signature's, whose leaves the caller knows by their positions."""
        if isinstance(spec, Group) and spec.kind == "object":
            return self._object(spec.only)
        if _is_long(spec):
            self._findings.leave_to_python(place)
        if place in self._findings.boxed and _can_be_boxed(spec):
            self._position += len(leaves(spec))
            return self._boxed(spec, place)
        if isinstance(spec, Group):
            pairs = zip(spec.items, _places(spec, place), strict=True)
            return self._container(spec, [self._declared(*pair) for pair in pairs], place)
        self._position += 1
        return self._noted(self._leaf(spec, self._position - 1), place)

    def _noted(self, part: Part, place: Place) -> Part:
        if _can_be_boxed(part.spec):
            self._state.places[id(part.value)] = part.value, place
        if _is_table(part.spec):
            self._state.tables.add(id(part.value))
        return part

    def _container(self, spec: Group, items: list[Part], place: Place) -> Part:
        values = [item.value for item in items]
        make = _structured if spec.kind == "structured" else container_of
        part = Part(spec, make(spec, values), items=items)
        if spec.kind in ("list", "dict"):
            current().heap.receive(part.value)
            part.arguments.append(self._argument(BOX.mlir, None))
        return self._noted(part, place)

    def _boxed(self, spec: Tree, place: Place) -> Part:
        """A container or a function that stays in Python. `spec` is an example of it."""
        if isinstance(spec, Static):
            spec = sample(spec.value) if isinstance(spec.value, CONTAINERS) else spec
        holds = "callable" if isinstance(spec, Static) else getattr(spec.cls, "__name__", spec.kind)  # type: ignore[union-attr]
        part = self._leaf(ObjectSpec(str(holds)), place)
        part.value.example, part.value.place = spec, place
        if holds != "callable":
            self._state.whole.containers.append(part.value)
        return part

    def _capture(self, value: Any) -> Part:
        current().heap.receive(value)
        if has_state(value) or type(value) is CellType or id(value) in self._findings.assigned:
            return self._object(value)
        place = ("captured", id(value))
        spec = spec_of(value) or ObjectSpec("handle" if is_handle(value) else "object")
        is_container = isinstance(value, CONTAINERS)
        part = self._boxed(sample(value), place) if is_container else self._leaf(spec, place)
        self._state.boxes[id(value)] = part.value
        return part

    def _object(self, real: Any) -> Part:
        if id(real) in self._objects:
            return self._objects[id(real)]
        box = self._argument(BOX.mlir, None)
        instance = Instance(real, box_of(box, "object"), self._attribute)
        part = self._objects[id(real)] = Part(object_spec(real), real, [box], instance=instance)
        self._state.instances[id(real)] = instance
        current().heap.receive(real)
        names = ["cell_contents"] if type(real) is CellType else list(fields_of(real))
        names = sorted(self._findings.assigned[id(real)]) if type(real) is dict else names
        wanted = [
            at[1] for at in (*self._findings.wanted, *self._findings.types) if at[0] == _class(real)
        ]
        for name in dict.fromkeys([*names, *map(str, wanted)]):
            value = attribute_of(real, key := instance.key_of(name))
            count = _count(value, self._spare + 1)
            if count <= self._spare or name in wanted:
                self._spare = max(self._spare - count, 0)
                instance.attribute(key)
        return part

    def _method(self, method: MethodType, place: Place) -> Part:
        """Each call brings its own, which may be bound to another object of that class."""
        part = self._object(method)
        assert part.instance is not None
        for name in ("__func__", "__self__"):
            part.instance.read(name)
        self._state.places[id(method)] = method, place
        return part

    def _attribute(self, instance: Instance, key: Any) -> Attribute:
        value = attribute_of(instance.real, key)
        place = _class(instance.real), key[0] if isinstance(key, tuple) else key
        if key is None or (value is MISSING and place not in self._findings.types):
            part = Part(Static(value), value)
        elif self._is_open:
            part = self._found(value, place, 0)
        else:
            self._findings.restart_with(self._findings.wanted, place)
        return Attribute(place, part, current().heap.adopt({"value": part.value}, born=1))

    def _found(self, value: Any, place: Place, depth: int) -> Part:
        """For what an object holds. A container that has two names is one part."""
        if type(value) not in (list, dict):
            return self._new(value, place, depth)
        if id(value) not in self._containers:
            self._containers[id(value)] = self._new(value, place, depth)
        return self._containers[id(value)]

    def _new(self, value: Any, place: Place, depth: int) -> Part:
        findings, kind = self._findings, type(value)
        if has_state(value):
            return self._object(value)
        if kind is MethodType and has_state(value.__self__) and place not in findings.boxed:
            return self._method(value, place)
        is_nested = (kind in (tuple, list, dict) or is_named_tuple(value)) and depth < MAX_DEPTH
        length = len(value) if isinstance(value, (list, dict, set, deque)) else 0
        is_long = length > MAX_LISTED_NUMBERS
        if length > _UNROLLED_OBJECTS and _is_long(sample(value), length):
            findings.leave_to_python(place)
        if is_long or (
            place in findings.boxed and (isinstance(value, CONTAINERS) or callable(value))
        ):
            return self._boxed(
                sample(value) if isinstance(value, CONTAINERS) else Static(value), place
            )
        if is_nested:
            group, held = group_of(value, ()), value.values() if kind is dict else value
            pairs = zip(held, _places(group, place, len(value)), strict=True)
            items = [self._found(*pair, depth + 1) for pair in pairs]
            return self._container(replace(group, items=tuple(p.spec for p in items)), items, place)
        spec = (not is_nested and spec_of(value)) or (
            ObjectSpec("handle") if is_handle(value) else Static(value)
        )
        if place in findings.constant and isinstance(spec, ArraySpec):
            spec = ArraySpec(spec.dtype, value.shape)
        elif place in findings.constant and isinstance(spec, ScalarSpec | NumpyScalarResult):
            spec = Static(value)
        elif not depth:
            spec = one_of([spec, *findings.types.get(place, ())])
        return self._noted(self._leaf(spec, place), place)

    def finish(self, returns_arrays: bool, is_declared: bool) -> Finished:
        """Leaves `main` the arguments that the program uses, in the order of the convention."""
        emitter = current()
        finisher = Finisher([*self._parts.values(), *self._captured], returns_arrays, is_declared)
        parameters = tuple(
            finisher.parameter(each, self._parts[each.name]) for each in self._parameters
        )
        captured = tuple(finisher.tree(part, False, set(), True) for part in self._captured)
        weights = []
        for given, array in emitter.captured.values():
            if is_used(array.ir):
                weights.append(given)
                finisher.arguments.append(array.ir)
            else:
                emitter.heap.outside.layout(given)  # a call checks only that of a weight
        reorder(emitter.entry, [*finisher.arguments, *self._size_values])
        return Finished(parameters, captured, tuple(weights))

    def reached(self) -> set[Any]:
        """What a call has to pass: objects by their ids, and containers by `key_of`."""
        found = set[Any]()
        for part in parts_in([*self._parts.values(), *self._captured]):
            if part.instance is not None:
                found.add(id(part.instance.real))
            elif any(part.value is each for each in self._state.whole.containers):
                found.add(self._state.whole.key_of(part.value))
        return found

    def names(self) -> dict[str, Size]:
        """What a size may be written in: the specs' names, and the parameters that are `int`."""
        numbers = {name: part.value for name, part in self._parts.items()}
        found = {
            name: current().symbol(value.ir)
            for name, value in numbers.items()
            if isinstance(value, Number) and value.kind is int
        }
        return found | self.sizes

    def may_be_fixed(self, positions: frozenset[int]) -> bool:
        """Whether one of these leaves is a number, for which a constant could stand."""
        specs = (self._leaves[position][1] for position in positions)
        return any(map(_is_number, specs))

    def fix_attributes(self, arguments: frozenset[int]) -> None:
        """Starts again, if some of these arguments of `main` are attributes that may be fixed."""
        origins = (self._origins[k] for k in arguments if k < len(self._origins))
        new = {each for each in origins if isinstance(each, tuple)} - self._findings.constant
        if new:
            self._findings.constant |= new
            raise Restart

    def settings(self, refusal: Refusal) -> tuple[frozenset[int], set[Place]]:
        """The leaves and attributes whose values may keep the program from a refusal: the integers
        that alone decide a branch round it, or else all the flags that are used."""
        given = list(current().entry.arguments)[: len(self._origins)]
        flags = {k for k, each in enumerate(given) if each.type == FLAG.mlir and is_used(each)}
        numbers = flags | {
            k
            for k, each in enumerate(given)
            if each.type == SIZE.mlir and self._origins[k] is not None
        }
        chosen = next((each for each in refusal.tested[::-1] if each and each <= numbers), flags)
        origins = [self._origins[k] for k in chosen]
        leaves = (each for each in origins if isinstance(each, int))
        return (
            frozenset(each for each in leaves if isinstance(self._leaves[each][1], ScalarSpec)),
            {each for each in origins if isinstance(each, tuple)} - self._findings.constant,
        )

    def is_under_flags(self, refusal: Refusal) -> bool:
        """Whether flags alone decide a branch round it, and `jit` could fix those."""
        kinds = list(current().entry.arguments.types)[: len(self._origins)]
        return not self._findings.is_declared and any(
            each and all(k < len(kinds) and kinds[k] == FLAG.mlir for k in each)
            for each in refusal.tested
        )

    def leaves_behind(self, arguments: frozenset[int]) -> frozenset[int]:
        """The leaves of the parameters that these arguments of `main` come from."""
        names = {name for number, name in enumerate(self._names) if number in arguments}
        origins = (self._origins[k] for k in arguments if k < len(self._origins))
        found = {each for each in origins if isinstance(each, int)}
        for position, (_, leaf) in enumerate(self._leaves):
            spelled = [dim for dim in getattr(leaf, "dims", ()) if isinstance(dim, str)]
            if any(names.intersection(names_in(parse_dim(dim))) for dim in spelled):
                found.add(position)
        return frozenset(found)

    def explain(self, refusal: NeedsConstant, positions: frozenset[int]) -> tuple[str, str]:
        """The cause and the advice, in terms of the parameters."""
        behind = [self._leaves[position] for position in sorted(positions)]
        names = list(dict.fromkeys(f"`{name}`" for name, _ in behind))
        if not names:
            advice = "compute it from constants, outside any loop or branch on run-time values"
            return refusal.cause, refusal.advice or advice
        listed = ", ".join(names)
        cause = f"{refusal.cause}, but it depends on the argument{'s' * (len(names) > 1)} {listed}"
        advice = "give a constant size in the spec, or keep such values in an array"
        if all(isinstance(leaf, ScalarSpec) for _, leaf in behind):
            advice = (
                f"pass anyshape.static(value) as the spec of {listed}, or use anyshape.jit, which "
                "compiles once for each value"
            )
        return cause, refusal.advice or advice


def _structured(spec: Group, fields: list[Any]) -> Any:
    dtype = structured.dtype_of(spec.name)
    shape = fields[0].sizes[: fields[0].ndim - dtype[0].ndim]
    for each in fields:
        each.sizes = shape + each.sizes[len(shape) :]
    current().heap.usage.use(*fields)
    make = unlisted("records.Structured", "").function
    return current().interpret(make, (dtype, tuple(fields), True), {})


def _class(real: Any) -> Any:
    return id(real) if type(real) in (dict, CellType) else type(real)


def _places(group: Group, place: Place, count: int | None = None) -> list[Place]:
    count = len(group.items) if count is None else count
    keys = group.keys or (range(count) if group.kind == "tuple" else [None] * count)
    return [(*place, key) for key in keys]


def _can_be_boxed(spec: Tree) -> bool:
    if isinstance(spec, Static):
        return isinstance(spec.value, CONTAINERS) or callable(spec.value)
    return isinstance(spec, Group) and spec.kind in ("list", "dict")


def _is_table(spec: Tree) -> bool:
    """Whether it is a dict or a list of rows, of objects or of only numbers, text and sets."""
    if not isinstance(spec, Group) or spec.kind not in ("list", "dict") or spec.name:
        return False
    is_flat = spec.kind == "list" and all(isinstance(each, ScalarSpec) for each in spec.items)
    return _are_objects(spec) or (not is_flat and _is_plain(spec))


def _is_long(spec: Tree, length: int = 0) -> bool:
    """Whether it had better be passed whole. One that cannot be copied then is slow to read."""
    may_copy = current().findings.may_unbox
    if isinstance(spec, Static) and type(spec.value) is set:
        return may_copy and len(spec.value) > _UNROLLED
    if not isinstance(spec, Group) or spec.kind not in ("list", "dict"):
        return False
    length = length or len(spec.items)
    if not may_copy:
        return length > _UNROLLED and _is_table(spec) and not _are_objects(spec)
    if _are_objects(spec):
        return length > _UNROLLED_OBJECTS
    return (bool(spec.name) or length > _UNROLLED) and _is_plain(spec)


def _are_objects(spec: Group) -> bool:
    kinds = {each.cls if getattr(each, "kind", "") == "object" else None for each in spec.items}  # type: ignore[union-attr]
    return len(kinds) == 1 and None not in kinds


def _is_plain(spec: Tree) -> bool:
    if isinstance(spec, Group):
        return spec.kind not in ("object", "structured") and all(map(_is_plain, spec.items))
    if isinstance(spec, Static):
        return spec.value is None or type(spec.value) in (str, set)
    return _is_number(spec)


def _is_number(spec: Tree) -> bool:
    return isinstance(spec, ScalarSpec | NumpyScalarResult) or getattr(spec, "dims", None) == ()


def _count(value: Any, most: int) -> int:
    """Of its parts, as far as a limit. An object counts its own when it is reached."""
    count, pending = 0, [value]
    while pending and count < most:
        item, count = pending.pop(), count + 1
        if type(item) in (tuple, list, dict):
            pending += islice(item.values() if type(item) is dict else item, max(most, 0))
    return count
