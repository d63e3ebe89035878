"""From a spec to the traced value that stands for what fits it, and from a value to its spec."""

from __future__ import annotations

import enum
from collections import Counter, namedtuple
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from anyshape.dialect import types
from anyshape.dialect.access import Value
from anyshape.dialect.dims import Size
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import Abandoned, tentatively
from anyshape.frontend.flow.variables import size_of_axis
from anyshape.frontend.heap import CONTAINERS
from anyshape.frontend.memory import read
from anyshape.frontend.mixed_numbers import dtype_of, options_of
from anyshape.frontend.values import (
    NUMBER_DTYPES,
    Array,
    Box,
    Choice,
    Memory,
    Number,
    Scalar,
    StandIn,
    Symbolic,
    python_type,
)
from anyshape.runtime.constants import fields_of, is_named_tuple, snapshot
from anyshape.runtime.dims import MAX_RANK
from anyshape.runtime.narrow_dtypes import stored_as
from anyshape.runtime.objects import generator_kind, has_state
from anyshape.runtime.signature import (
    ArraySpec,
    Either,
    Group,
    Leaf,
    NumpyScalarResult,
    ObjectSpec,
    ScalarSpec,
    Static,
    Tree,
)
from anyshape.runtime.specs import group_of, kind_of_dict

BOX = types.ref(types.I64, 1)
_BOX_WORDS = 3
_DEPTH = 4
_SAMPLED = 64  # items of a container from outside. Of the others, one of each class is taken.


def ir_type(leaf: Leaf) -> types.Type | None:
    """None for a leaf that takes no words."""
    if isinstance(leaf, ArraySpec):
        return types.ref(stored_as(leaf.dtype), len(leaf.dims))
    if isinstance(leaf, ScalarSpec | NumpyScalarResult):
        return types.scalar(
            NUMBER_DTYPES[leaf.kind] if isinstance(leaf, ScalarSpec) else leaf.dtype
        )
    return BOX if isinstance(leaf, ObjectSpec) else None


def box_of(words: Value, holds: str) -> Box:
    return Box(Array(words, (_BOX_WORDS,), Memory("new"), writeable=False), holds)


def _any_size(array: Value, axis: int, dim: int | str | None) -> Size:
    return dim if isinstance(dim, int) else size_of_axis(array, axis)


def stand_in(
    tree: Tree,
    take: Callable[[Leaf], Value],
    memory: Callable[[], Memory],
    size: Callable[[Value, int, int | str | None], Size] = _any_size,
) -> Any:
    """`take` gives the IR value of each leaf that has one, in order."""
    emitter = current()
    if isinstance(tree, Static):
        return emitter.heap.adopt(snapshot(tree.value), outside=True)
    if isinstance(tree, Either):
        tag = emitter.symbol(take(ScalarSpec(int)), 0, len(tree.options) - 1)
        return Choice(tag, [stand_in(option, take, memory, size) for option in tree.options])
    if isinstance(tree, Group):
        items = [stand_in(item, take, memory, size) for item in tree.items]
        return emitter.heap.adopt(container_of(tree, items))
    value = take(tree)
    if isinstance(tree, ArraySpec):
        sizes = tuple(size(value, axis, dim) for axis, dim in enumerate(tree.dims))
        array = Array(value, sizes, memory())
        return Scalar(read(array).ir) if tree.is_scalar else array
    if isinstance(tree, ObjectSpec):
        return box_of(value, tree.kind)
    if isinstance(tree, NumpyScalarResult):
        return Scalar(value)
    if value.type == types.SIZE.mlir:
        emitter.symbol(value)
    return Number(value)


def container_of(group: Group, items: list[Any]) -> Any:
    if group.kind == "namedtuple":
        cls: Any = group.cls or namedtuple("Arguments", group.keys)
        return cls._make(items)
    if group.kind == "dict":
        return dict(zip(group.keys, items, strict=True))
    return tuple(items) if group.kind == "tuple" else items


def spec_of(value: Any) -> Tree | None:
    """Of a number, an array, a generator, a simple constant or a tuple of them, real or traced."""
    kind = python_type(value)
    if kind is np.ndarray:
        is_supported = value.dtype in types.DTYPES and value.ndim <= MAX_RANK
        return ArraySpec(np.dtype(value.dtype.str), (None,) * value.ndim) if is_supported else None
    if (dtype := dtype_of(value)) is not None:
        return ScalarSpec(kind) if kind in NUMBER_DTYPES else NumpyScalarResult(dtype)
    if isinstance(value, Box):
        return ObjectSpec(value.holds)
    if holds := generator_kind(value):
        return ObjectSpec(holds)
    if type(value) is tuple or is_named_tuple(value):
        items = [item for item in map(spec_of, value) if item is not None]
        return group_of(value, tuple(items)) if len(items) == len(value) else None
    return Static(value) if value is None or type(value) is str else None


def one_of(options: list[Tree]) -> Tree:
    flat = (one for each in options for one in getattr(each, "options", [each]))
    distinct = tuple(dict.fromkeys(flat))
    return distinct[0] if len(distinct) == 1 else Either(distinct)


def example_of(value: Any, depth: int = _DEPTH) -> Tree:
    """The types in a value, real or traced, that a container in Python holds."""
    kind = python_type(value)
    if isinstance(value, CONTAINERS) and depth:
        return sample(value, depth)
    if isinstance(value, Box):
        return value.example if isinstance(value.example, Group) else ObjectSpec(value.holds)
    if not isinstance(value, (Symbolic, StandIn)) and has_state(value) and depth:
        fields = fields_of(value)
        items = tuple(example_of(each, depth - 1) for each in fields.values())
        return Group("object", items, tuple(fields), kind.__name__, kind)
    if type(value) is str or isinstance(value, enum.Enum):
        return Static(value)
    if kind is str or issubclass(kind, CONTAINERS):
        return ObjectSpec(next(k for k in (str, *CONTAINERS) if issubclass(kind, k)).__name__)
    options = map(spec_of, options_of(value))
    return one_of([each or ObjectSpec() for each in options])


def sample(container: Any, depth: int = _DEPTH) -> Group:
    """The types of some items. Its `cls` is the plain class that the container is of."""
    base = next(kind for kind in CONTAINERS if isinstance(container, kind))
    pairs = list(container.items() if base is dict else enumerate(container))
    others = {(type(key), type(item)): (key, item) for key, item in pairs[_SAMPLED:]}
    pairs = [*pairs[:_SAMPLED], *others.values()]
    keys, held = tuple(key for key, _ in pairs) * (base is dict), [item for _, item in pairs]
    made = list[Tree]()
    if (factory := getattr(container, "default_factory", None)) in (int, float, list, set, dict):
        held.append(factory())
    elif isinstance(factory, Symbolic):
        with suppress(Abandoned), tentatively(Abandoned):
            made.append(example_of(current().interpret(factory, (), {})))
            raise Abandoned
    held += [0] * isinstance(container, Counter)
    items = (*(example_of(item, depth - 1) for item in held), *made)
    only = kind_of_dict(container) if base is dict else None
    return Group("dict" if base is dict else "list", items, keys, cls=base, only=only)
