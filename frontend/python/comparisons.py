"""Comparing containers and objects that are not plain, and have no method of the user's for it."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from functools import partial
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Condition
from anyshape.frontend import lists, operators
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch
from anyshape.frontend.memory import usable
from anyshape.frontend.operators import COMPARISONS, Operator
from anyshape.frontend.python import (
    attributes,
    natives,
    objects,
    origins,
    plain,
)
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import (
    Array,
    Data,
    Numeric,
    Symbolic,
    boolean,
    python_type,
)

_SINGLETONS = (type(None), type(...), type, np.dtype, str, ModuleType, FunctionType)


def equality(op: Operator, a: Any, b: Any) -> Any:
    for ours, other in ((a, b), (b, a)):
        if isinstance(ours, Data) and isinstance(other, _SINGLETONS):
            return operators.unrelated(op, ours)
    same = _equal(a, b)
    return boolean(same if op.special == "eq" else dims.negation(same))


def _equal(a: Any, b: Any) -> Condition:
    """For two values of which one is not plain, and neither has an answer of the user's."""
    bases: list[Any] = [origins.native_base(attributes.class_of(value)) for value in (a, b)]
    if isinstance(a, Symbolic) or isinstance(b, Symbolic):
        traced = [value for value in (a, b) if isinstance(value, Symbolic)]
        is_alien = object in bases or type(None) in bases or bases[0] is bases[1] is FunctionType
        if is_alien and not any(isinstance(value, Array) for value in traced):
            return a is b
    elif any(isinstance(a, kind) and isinstance(b, kind) for kind in objects.SEQUENCES):
        return len(a) == len(b) and _all_equal(list(zip(a, b, strict=True)))
    elif isinstance(a, dict) and isinstance(b, dict) and set(bases) <= _DICTS:
        is_ordered = bases[0] is bases[1] is OrderedDict
        alike = list(a) == list(b) if is_ordered else a.keys() == b.keys()
        return alike and _all_equal([(dict.get(a, key), dict.get(b, key)) for key in a])
    elif bases[0] is bases[1] is SimpleNamespace:
        return _equal(*map(attributes.whole_namespace, (a, b)))
    elif all(base.__eq__ is object.__eq__ or base in _INCOMPARABLE for base in bases):
        return objects.identical(a, b)
    kinds = (python_type(value).__name__ for value in (a, b))
    unsupported("comparing a {} with a {}".format(*kinds))


_DICTS = {dict, OrderedDict, defaultdict}
# Of different kinds, these are never equal to each other.
_INCOMPARABLE = {
    tuple,
    list,
    deque,
    *_DICTS,
    SimpleNamespace,
    type(None),
    bool,
    int,
    float,
    str,
    set,
}


def ordering(op: Operator, a: Any, b: Any) -> Any:
    """`<` and its kin. Sequences are ordered by their first items that differ."""
    if not any(isinstance(a, kind) and isinstance(b, kind) for kind in objects.SEQUENCES):
        bases = {origins.native_base(python_type(value)) for value in (a, b)}
        is_alien = bases & {object, dict} and not any(isinstance(v, Numeric) for v in (a, b))
        if is_alien or a is None or b is None:
            kinds = f"'{python_type(a).__name__}' and '{python_type(b).__name__}'"
            raise TypeError(f"no order is defined between instances of {kinds}")
        return natives.run(op.native, (a, b), {})

    def from_place(first: int) -> Any:
        for place in range(first, min(len(a), len(b))):
            alike = current().facts.reduce(same(a[place], b[place]))
            if alike is not True:
                differing = partial(objects.binary, op, usable(a[place]), usable(b[place]))
                return branch(alike, partial(from_place, place + 1), differing)
        return op.native(len(a), len(b))

    return from_place(0)


def same(a: Any, b: Any) -> Condition:
    """Whether a container takes the two for equal."""
    return a is b or objects.truth(objects.binary(COMPARISONS["eq"], usable(a), usable(b)))


def _all_equal(pairs: list[tuple[Any, Any]]) -> Condition:
    def is_simple(value: Any) -> bool:
        return isinstance(value, plain.ATOMS) or lists.is_scalar(value)

    if all(is_simple(value) for pair in pairs for value in pair):
        return dims.all_of(*(same(a, b) for a, b in pairs))
    # Comparing the others may raise or do anything, so it has to stop where Python's does.
    for place, pair in enumerate(pairs):
        if (alike := current().facts.reduce(same(*pair))) is not True:
            rest = pairs[place + 1 :]
            return objects.truth(branch(alike, lambda: boolean(_all_equal(rest)), lambda: False))  # noqa: B023
    return True
