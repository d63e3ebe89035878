"""What an exported program takes and returns, and the checks that its arguments must pass."""

from __future__ import annotations

import inspect
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from anyshape.dialect import dims
from anyshape.frontend import numbers
from anyshape.frontend.emitter import current
from anyshape.frontend.models.torch_export import expressions
from anyshape.frontend.models.torch_export.graphs import Name, Program, Tree
from anyshape.frontend.signals import Refusal
from anyshape.frontend.values import integer
from anyshape.runtime import signature
from anyshape.runtime.errors import ConstraintError, SpecError
from anyshape.runtime.signature import ArraySpec, Group, Parameter, ScalarSpec, Static
from anyshape.runtime.specs import parse_spec

# PyTorch traces as if every size were at least this, and then lets its programs take 0 and 1.
_ASSUMED_SIZE = 2


def parameters_of(program: Program, overrides: Mapping[str, object]) -> tuple[Parameter, ...]:
    if unknown := [name for name in overrides if name not in program.arguments]:
        known = ", ".join(program.arguments)
        raise SpecError(f"{program.name} has no input {unknown[0]!r}; its inputs are {known}")
    leaves, parameters = iter(program.inputs), list[Parameter]()
    for name, tree in program.arguments.items():
        spec = _declared(program, tree, leaves)
        if name in overrides:
            spec = _narrowed(name, spec, parse_spec(overrides[name]))
        parameters.append(Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, spec))
    # Constants at the end may be left out of a call.
    for position in reversed(range(len(parameters))):
        each = parameters[position]
        if not isinstance(each.spec, Static):
            break
        parameters[position] = Parameter(each.name, each.kind, each.spec, each.spec.value)
    return tuple(parameters)


def _declared(program: Program, tree: Tree, leaves: Iterator[Any]) -> signature.Tree:
    if tree.kind is not None:
        items = tuple(_declared(program, child, leaves) for child in tree.children)
        kind: Any = tree.kind
        return Group(kind, items, tuple(tree.keys), "Arguments" * (kind == "namedtuple"))
    leaf = next(leaves)
    if not isinstance(leaf, Name):
        return Static(leaf)
    if (meta := program.graph.metas.get(leaf.text)) is None:
        return ScalarSpec(int if leaf.text in program.scalars else float)
    return ArraySpec(meta.dtype, tuple(map(_dim, meta.sizes)))


def _dim(size: int | str) -> int | str | None:
    if isinstance(size, int):
        return size
    factors, constant = expressions.linear(size) or ({}, 0)
    if len(factors) != 1 or min(factors.values()) < 1:
        return None
    ((name, factor),) = factors.items()
    offset = f" {'-+'[constant > 0]} {abs(constant)}" * (constant != 0)
    return f"{factor}*" * (factor != 1) + name + offset


def _narrowed(name: str, declared: signature.Tree, given: signature.Tree) -> signature.Tree:
    """The graph may have a fixed size folded into anything, so an override cannot free one."""
    match declared, given:
        case ArraySpec(dtype, old), ArraySpec(other, new) if (dtype, len(old)) == (other, len(new)):
            for axis, (fixed, asked) in enumerate(zip(old, new, strict=True)):
                if isinstance(fixed, int) and asked != fixed:
                    raise SpecError(
                        f"axis {axis} of `{name}` was exported with the fixed size {fixed}, so "
                        f"{given} does not suit it; export it with `dynamic_shapes`"
                    )
            return given
        case Group(_, old_items, keys), Group(_, items) if len(old_items) == len(items):
            by_key = dict(zip(given.keys, items, strict=False))
            if declared.kind != "dict" or set(by_key) == set(keys):
                ordered = [by_key[key] for key in keys] if declared.kind == "dict" else items
                parts = tuple(map(_narrowed, [name] * len(items), old_items, ordered))
                return Group(declared.kind, parts, keys, declared.name)
        case ScalarSpec(kind), Static(value) if type(value) is kind:
            return given
    if declared != given:
        raise SpecError(f"`{name}` was exported as {declared}, so it cannot be {given}")
    return given


def flattened(tree: Tree, value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Each leaf, with how the user would write it."""
    if tree.kind is None:
        yield path, value
    for position, child in enumerate(tree.children):
        key = tree.keys[position] if tree.kind == "dict" else position
        yield from flattened(child, value[key], f"{path}[{key!r}]")


def nested(tree: Tree, leaves: Iterator[Any]) -> Any:
    if tree.kind is None:
        return next(leaves)
    items = [nested(child, leaves) for child in tree.children]
    if tree.kind == "namedtuple":
        cls: Any = namedtuple("Result", tree.keys)  # type: ignore[misc]
        return cls(*items)
    if tree.kind == "dict":
        return dict(zip(tree.keys, items, strict=True))
    return tuple(items) if tree.kind == "tuple" else items


def check_sizes(program: Program, leaves: Sequence[tuple[str, Any]]) -> None:
    """Requires the relations and the ranges that the program was exported with."""
    sizes: list[tuple[str, int | str, Any]] = []
    for declared, (path, value) in zip(program.inputs, leaves, strict=True):
        name = declared.text if isinstance(declared, Name) else ""
        if name in program.graph.metas:
            pairs = enumerate(zip(program.graph.metas[name].sizes, value.shape, strict=True))
            sizes += [(f"{path}.shape[{axis}]", text, size) for axis, (text, size) in pairs]
        elif name in program.scalars:
            sizes.append((path, program.scalars[name], value))
    symbols: dict[str, Any] = {}
    for what, text, size in sizes:
        factors, constant = (isinstance(text, str) and expressions.linear(text)) or ({}, 0)
        for name, factor in factors.items():
            if len(factors) == 1 and factor > 0 and name not in symbols:
                root = dims.floordiv(numbers.size_of(size) - constant, factor)
                symbols[name] = integer(root)
                low, high = program.ranges.get(name, (None, None))
                if low is not None and low <= _ASSUMED_SIZE:
                    low = min(low, 0)
                ends = (None if end is None else end * factor + constant for end in (low, high))
                _check_range(what, numbers.size_of(size), *ends)
    for what, text, size in sizes:
        expected = text if isinstance(text, int) else expressions.evaluate_size(text, symbols)
        if expected is None:
            raise Refusal(f"the size of {what} cannot be checked", "export it with a named `Dim`")
        same = dims.eq(numbers.size_of(size), numbers.size_of(expected))
        message = (f"{what} is ", size, ", but the exported program needs ", expected)
        current().require(same, ConstraintError, *message)


def _check_range(what: str, size: dims.Size, low: int | None, high: int | None) -> None:
    message = (f"{what} is ", size, ", but the program was exported for ")
    if low is not None:
        current().require(dims.le(low, size), ConstraintError, *message, f"at least {low}")
    if high is not None and high < dims.INT_MAX:
        current().require(dims.le(size, high), ConstraintError, *message, f"at most {high}")


def check_guards(
    program: Program, arguments: Sequence[Any], leaves: Sequence[tuple[str, Any]]
) -> None:
    """Requires what PyTorch found that its trace depends on."""
    named = dict(zip(program.arguments, arguments, strict=True))
    for name, value in list(named.items()):
        packed, _, position = name.rpartition("_")  # the items of `*args` are `args_0`, ...
        if position.isdigit() and packed not in program.arguments:
            named.setdefault(packed, {})[int(position)] = value
    named.setdefault("kwargs", named)
    named.setdefault("flat_args", [value for _, value in leaves])  # as a strict export has them
    for text in program.guards:
        message = f"the program was exported only for arguments with {text}"
        current().require(expressions.guard_holds(text, named), ConstraintError, message)
