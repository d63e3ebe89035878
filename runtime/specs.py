"""Turns what a user writes as a spec (a string, a type, an example, a container) into a tree."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.runtime.arrays import as_example
from anyshape.runtime.constants import describe, is_named_tuple
from anyshape.runtime.dims import MAX_RANK, parse_dim
from anyshape.runtime.errors import SpecError
from anyshape.runtime.narrow_dtypes import NARROW_NAMES, is_narrow, narrow_dtype
from anyshape.runtime.objects import generator_kind, has_state
from anyshape.runtime.signature import (
    DTYPES,
    SCALAR_KINDS,
    ArraySpec,
    Group,
    ObjectSpec,
    ScalarSpec,
    Static,
    Tree,
    leaves,
)
from anyshape.runtime.structured import is_structured, structured_spec

MAX_DEPTH = 32
# Each number in a list is an argument of its own, and each length a variant.
MAX_LISTED_NUMBERS = 1000

_DTYPES = DTYPES | {dtype.name: dtype for dtype in DTYPES.values()}


def static(value: object) -> Static:
    """The spec of an argument that is a constant, such as an axis."""
    try:
        return Static(value)
    except RecursionError:
        raise SpecError("a static value cannot contain itself") from None


def parse_spec(spec: object, narrow: bool = False) -> Tree:
    """The tree that `spec` describes. Raises `SpecError` if it describes none.

    With `narrow`, its arrays may have the dtypes of `ml_dtypes`, as an ONNX model's do.
    """
    tree = _parse(spec, 0)
    for leaf in () if narrow else leaves(tree):
        if isinstance(leaf, ArraySpec) and is_narrow(leaf.dtype):
            raise SpecError(
                f"only the input of an ONNX model can have dtype {leaf.dtype}; "
                f"the dtypes are {', '.join(DTYPES)}"
            )
    return tree


def group_of(container: Any, items: tuple[Tree, ...]) -> Group:
    """The spec of a tuple, list or dict, given those of what it holds."""
    if isinstance(container, dict):
        return Group("dict", items, tuple(container), only=kind_of_dict(container))
    if is_named_tuple(container):
        cls = type(container)
        return Group("namedtuple", items, tuple(cls._fields), cls.__name__, cls)
    return Group("tuple" if isinstance(container, tuple) else "list", items)


def kind_of_dict(mapping: Any) -> tuple[type, Any]:
    return type(mapping), getattr(mapping, "default_factory", None)


def object_spec(example: object) -> Group:
    """Stands for any object of its class. The trace finds out which attributes it reads."""
    return Group("object", (), name=type(example).__name__, cls=type(example), only=example)


def _parse(spec: Any, depth: int) -> Tree:
    if depth > MAX_DEPTH:
        raise SpecError(f"a spec contains itself, or is nested more than {MAX_DEPTH} deep")
    if isinstance(spec, ArraySpec | ScalarSpec | Static | Group | ObjectSpec):
        return spec
    if kind := generator_kind(spec):
        return ObjectSpec(kind)
    if isinstance(spec, str):
        return _parse_text(spec)
    if isinstance(spec, tuple | list | dict):
        held = spec.values() if isinstance(spec, dict) else spec
        return group_of(spec, tuple(_parse(item, depth + 1) for item in held))
    if spec is None:
        return Static(None)
    if isinstance(spec, type | np.dtype):
        return _parse_type(spec)
    return _parse_example(spec)


def _dtype_named(name: str) -> np.dtype[Any] | None:
    return narrow_dtype(name) if name in NARROW_NAMES else _DTYPES.get(name)


def _parse_type(spec: type | np.dtype[Any]) -> ScalarSpec:
    if isinstance(spec, type) and spec in SCALAR_KINDS.values():
        return ScalarSpec(spec)
    raise SpecError(
        f"{describe(spec)} is not a spec. Write an array as 'f32[rows, n]' and a NumPy scalar as "
        "'f32[]', or wrap a constant in anyshape.static()"
    )


def _parse_example(example: Any) -> Tree:
    if not isinstance(example, np.generic):
        for kind in (bool, int, float, complex):
            if isinstance(example, kind):
                return ScalarSpec(kind)
    if is_structured(example):
        return structured_spec(example, "an example")
    array = as_example(example, "an example")
    if array is None and has_state(example):
        return object_spec(example)
    if array is None:
        raise SpecError(
            f"{describe(example)} is not a spec. Give a string such as 'f32[rows, n]', an example "
            "array, number or object, or a constant wrapped in anyshape.static()"
        )
    if (dtype := _dtype_named(array.dtype.name)) is None:
        raise SpecError(f"an example has dtype {array.dtype}; the dtypes are {', '.join(DTYPES)}")
    if array.ndim > MAX_RANK:
        raise SpecError(f"an example has {array.ndim} axes; the most is {MAX_RANK}")
    return ArraySpec(dtype, (None,) * array.ndim, isinstance(example, np.generic))


def _parse_text(text: str) -> ArraySpec | ScalarSpec | ObjectSpec:
    if text.strip() == "rng":
        return ObjectSpec("rng")
    if kind := SCALAR_KINDS.get(text.strip()):
        return ScalarSpec(kind)
    try:
        return _parse_array(text.strip())
    except SpecError as error:
        shown = text if len(text) <= 80 else f"{text[:77]}..."
        raise SpecError(f"malformed spec {shown!r}: {error}") from None


def _parse_array(text: str) -> ArraySpec:
    name, bracket, rest = text.partition("[")
    name = name.strip()
    if not bracket and name in _DTYPES:
        raise SpecError(f"the sizes are missing; write '{name}[n]', or '{name}[]' for 0-d")
    if not bracket:
        raise SpecError(
            "expected an array such as 'f32[rows, n]', or 'int', 'float', 'complex', 'bool' or "
            "'rng'; a constant string goes in anyshape.static()"
        )
    if (dtype := _dtype_named(name)) is None:
        raise SpecError(f"unknown dtype {describe(name)}; the dtypes are {', '.join(DTYPES)}")
    if not rest.endswith("]"):
        raise SpecError("it must end with ']'")
    dims = [dim.strip() for dim in rest[:-1].split(",", MAX_RANK + 1)]
    if not dims[-1]:
        dims.pop()  # no axes, or a trailing comma
    if len(dims) > MAX_RANK:
        raise SpecError(f"an array has at most {MAX_RANK} axes")
    return ArraySpec(dtype, tuple(map(_parse_size, dims)))


def _parse_size(text: str) -> int | str | None:
    if text == "_":
        return None
    expression = parse_dim(text)
    if isinstance(expression, int) and expression < 0:
        raise SpecError(f"bad size {text!r}: a size cannot be negative")
    return expression if isinstance(expression, int | str) else text
