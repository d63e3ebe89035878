"""From specs to the arguments of `main`, and to the traced values that the function is given."""

from __future__ import annotations

import inspect
from collections import namedtuple
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from mlir import ir

from anyshape.dialect import dims, types
from anyshape.dialect.access import Value
from anyshape.dialect.dims import Size
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.variables import size_of_axis
from anyshape.frontend.memory import shared_memory
from anyshape.frontend.signals import NeedsConstant
from anyshape.frontend.values import NUMBER_DTYPES, Array, Number
from anyshape.runtime.constants import same_value, snapshot
from anyshape.runtime.dims import names_in, parse_dim
from anyshape.runtime.errors import SpecError
from anyshape.runtime.outlines import outline
from anyshape.runtime.signature import (
    NO_DEFAULT,
    ArraySpec,
    Group,
    Parameter,
    ScalarSpec,
    Static,
    Tree,
    evaluate_dim,
    leaves,
    size_names,
)
from anyshape.runtime.specs import parse_spec

_Kind = inspect.Parameter


def parameters_of(function: Callable[..., Any], specs: Sequence[object]) -> list[Parameter]:
    """Gives the specs to the parameters in order. A parameter without one keeps its default."""
    name = getattr(function, "__name__", type(function).__name__)
    try:
        declared = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in function that does not describe itself
        declared = [_Kind(f"x{k}", _Kind.POSITIONAL_ONLY) for k in range(len(specs))]
    trees, parameters = [parse_spec(spec) for spec in specs], []
    for each in declared:
        default = NO_DEFAULT if each.default is _Kind.empty else each.default
        spec: Tree
        if each.kind is _Kind.VAR_POSITIONAL:
            required = sum(p.kind is p.KEYWORD_ONLY and p.default is p.empty for p in declared)
            count = max(len(trees) - required, 0)
            spec, trees = Group("tuple", tuple(trees[:count])), trees[count:]
        elif each.kind is _Kind.VAR_KEYWORD:
            spec = Group("dict", ())
        elif trees:
            spec = trees.pop(0)
        elif default is not NO_DEFAULT:
            spec = Static(default)
        else:
            raise SpecError(f"{name}() needs a spec for `{each.name}`, such as 'f32[n]' or 'int'")
        parameters.append(Parameter(each.name, each.kind, spec, default))
    if trees:
        raise SpecError(f"{name}() takes {len(specs) - len(trees)} specs, but got {len(specs)}")
    return parameters


def _is_left_out(parameter: Parameter) -> bool:
    spec = parameter.spec
    if parameter.kind in (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD):
        return isinstance(spec, Group) and not spec.items
    return isinstance(spec, Static) and same_value(spec.value, parameter.default)


class Inputs:
    """Until the trace ends, the named sizes stand before the weights, which are still unknown."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        emitter = current()
        self._leaves = [(each.name, leaf) for each in parameters for leaf in leaves(each.spec)]
        self._positions = [
            k for k, (_, leaf) in enumerate(self._leaves) if not isinstance(leaf, Static)
        ]
        self._values = iter([self._argument(self._leaves[k][1]) for k in self._positions])
        self._names = size_names(each.spec for each in parameters)
        self._size_values = [self._argument(ScalarSpec(int)) for _ in self._names]
        self._sizes = {
            name: emitter.symbol(value, 0, dims.MAX_SIZE)
            for name, value in zip(self._names, self._size_values, strict=True)
        }
        self._parameters = parameters
        self._given = {each.name: each.default for each in parameters}  # as the function gets it
        self.arguments: list[Any] = []
        self.keywords: dict[str, Any] = {}
        given = list(parameters)
        while given and _is_left_out(given[-1]):  # what a default means is the function's affair
            given.pop()
        for each in given:
            value = self._given[each.name] = self._build(each.spec)
            if each.kind is _Kind.VAR_POSITIONAL:
                self.arguments += value
            elif each.kind is _Kind.VAR_KEYWORD:
                self.keywords |= value
            elif each.kind is _Kind.KEYWORD_ONLY:
                self.keywords[each.name] = value
            else:
                self.arguments.append(value)

    def _argument(self, leaf: Tree) -> Value:
        if isinstance(leaf, ArraySpec):
            kind = types.ref(leaf.dtype, len(leaf.dims))
        else:
            assert isinstance(leaf, ScalarSpec)
            kind = types.scalar(NUMBER_DTYPES[leaf.kind])
        return current().entry.add_argument(kind.mlir, ir.Location.unknown())

    def _build(self, tree: Tree) -> Any:
        if isinstance(tree, Static):
            return current().heap.adopt(snapshot(tree.value), outside=True)
        if isinstance(tree, Group):
            items = [self._build(item) for item in tree.items]
            if tree.kind == "namedtuple":
                cls: Any = tree.cls or namedtuple("Arguments", tree.keys)
                return cls._make(items)
            if tree.kind == "tuple":
                return tuple(items)
            container = dict(zip(tree.keys, items, strict=True)) if tree.kind == "dict" else items
            current().heap.receive(container)
            return container
        value = next(self._values)
        if isinstance(tree, ArraySpec):
            sizes = tuple(self._size(value, axis, dim) for axis, dim in enumerate(tree.dims))
            return Array(value, sizes, shared_memory("argument"))
        if value.type == types.SIZE.mlir:
            current().symbol(value)
        return Number(value)

    def _size(self, array: Value, axis: int, dim: int | str | None) -> Size:
        if not isinstance(dim, str):
            return size_of_axis(array, axis) if dim is None else dim
        size: Size = evaluate_dim(dim, self._sizes)
        current().facts.assume(dims.all_of(dims.le(0, size), dims.le(size, dims.MAX_SIZE)))
        return size

    def described(self, returns_arrays: bool, is_declared: bool) -> tuple[Parameter, ...]:
        """The parameters, with what the trace did with each.

        Where the user declared the specs, a call checks that a static object has not changed, and
        a buffer such as an `array.array` is the array that its spec says, and not a sequence.
        """
        heap = current().heap
        usage = heap.usage
        usage.use(*(given for given, _ in current().captured.values()))

        def describe(tree: Tree, value: Any, is_used: bool, operations: set[str]) -> Tree:
            is_used = is_used or usage.is_used(value)
            if isinstance(tree, Group):
                operations |= usage.operations & {"__missing__"}
                parts = value.values() if isinstance(value, dict) else value if tree.items else ()
                pairs = zip(tree.items, parts, strict=True)
                return replace(
                    tree, items=tuple(describe(*pair, is_used, operations) for pair in pairs)
                )
            if isinstance(tree, Static):
                stored = outline(value) if is_used else outline(value, usage.is_used, usage.is_met)
                return Static(tree.value, heap.outside.about(value) if is_declared else (), stored)
            if is_used and isinstance(tree, ArraySpec):
                operations |= usage.operations_on(value) | {"result" if returns_arrays else "used"}
            return tree

        found = []
        for each in self._parameters:
            operations: set[str] = set()
            spec = describe(each.spec, self._given[each.name], False, operations)
            operations -= {"sequence"} if is_declared else set()
            found.append(replace(each, spec=spec, operations=tuple(sorted(operations))))
        return tuple(found)

    def move_sizes_last(self) -> None:
        entry = current().entry
        for value in self._size_values:
            value.replace_all_uses_with(self._argument(ScalarSpec(int)))
            entry.erase_argument(len(self._positions))

    def leaves_behind(self, arguments: frozenset[int]) -> frozenset[int]:
        """The leaves of the parameters that these arguments of `main` come from."""
        count = len(self._positions)
        names = {name for number, name in enumerate(self._names, count) if number in arguments}
        found = {position for number, position in enumerate(self._positions) if number in arguments}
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
