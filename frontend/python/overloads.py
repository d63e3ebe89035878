"""Which methods of the user's an operator tries, and in what order."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.frontend import numbers
from anyshape.frontend.flow.joins import resolving
from anyshape.frontend.memory import usable
from anyshape.frontend.operators import Operator
from anyshape.frontend.python import (
    attributes,
    calls,
    objects,
    origins,
)
from anyshape.frontend.raising import raise_at_run_time
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import (
    Array,
    Numeric,
    Scalar,
    StandIn,
    boolean,
    python_type,
)
from anyshape.runtime.assumptions import MISSING

_REFLECTED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def users_methods(op: Operator, a: Any, b: Any, in_place: bool) -> list[Any]:
    """Calls of the user's methods for this operator, in the order that Python tries them."""
    name, (left, right) = op.special, map(_class_of, (a, b))
    if not origins.is_interpreted(left) and not origins.is_interpreted(right):
        return []
    is_comparison, mirrored = name in _REFLECTED, _REFLECTED.get(name, f"r{name}")
    attempts = [(a, name, b)]
    if is_comparison or left is not right:
        ours, theirs = (attributes.lookup(kind, f"__{mirrored}__") for kind in (left, right))
        is_first = left is not right and left in right.__mro__
        is_first = is_first and (is_comparison or ours is not theirs)
        if attributes.special(b, mirrored) and isinstance(a, (Numeric, np.generic)):
            a = _deferring(a, b, in_place)
        attempts.insert(0 if is_first else 1, (b, mirrored, a))
    if in_place:
        attempts.insert(0, (a, f"i{name}", b))
    found = []
    for owner, method_name, other in attempts:
        if method := attributes.special(owner, method_name):
            found.append(partial(calls.call, method, (other,), {}))
        elif method_name == "ne" and (method := attributes.special(owner, "eq")):
            found.append(partial(_negated, method, other))
        elif owner is a and _knows(a, method_name, other):
            break
    if not is_comparison and (origins.is_polynomial(a) or origins.is_polynomial(b)):
        # They give NotImplemented after any error, which may lie on a run-time path.
        found.append(partial(raise_at_run_time, TypeError("unsupported operand types")))
    return found


def _class_of(value: Any) -> type:
    return type(value) if isinstance(value, StandIn) else python_type(value)


def _knows(owner: Any, name: str, other: Any) -> bool:
    """Whether a native method takes the other operand, whose own is then never asked."""
    base = origins.native_base(_class_of(owner))
    return base is not object and hasattr(base, f"__{name}__") and isinstance(other, base)


def _negated(equals: Any, other: Any) -> Any:
    def negation(result: Any) -> Any:
        return (
            result
            if result is NotImplemented
            else boolean(dims.negation(objects.truth(usable(result))))
        )

    return resolving(negation, calls.call(equals, (other,), {}), depth=0)


def _deferring(left: Any, right: Any, in_place: bool) -> Any:
    """What NumPy hands to the reflected method of an object on its right."""
    kind, is_array = type(right), isinstance(left, Array)
    hook = attributes.lookup(kind, "__array_ufunc__")
    priority = attributes.lookup(kind, "__array_priority__")
    is_higher = hook is MISSING and isinstance(priority, (int, float)) and priority > 0
    if is_higher or (hook is None and not (in_place and is_array)):
        return left
    converts = ("__array_ufunc__", "__array__", "__len__", "__index__", "__float__")
    if is_array or any(attributes.lookup(kind, name) is not MISSING for name in converts):
        unsupported(
            f"an operator between NumPy's values and a {kind.__name__}",
            f"put the {kind.__name__} on the left, or give its class `__array_ufunc__ = None`",
        )
    return numbers.item(left.ir) if isinstance(left, Scalar) else left.item()
