"""Gives traced values their operators, methods and NumPy's protocols.

The interpreter goes to the library directly. These serve code that runs natively.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from anyshape.frontend.flow.joins import resolving
from anyshape.frontend.numpy import operators, subscripts, ufuncs
from anyshape.frontend.numpy.operators import Operator
from anyshape.frontend.numpy.registry import ATTRIBUTES, FUNCTIONS, METHODS, find, unsupported
from anyshape.frontend.values import Array, Data, Numeric, Symbolic, known_size, python_type


class Bound(Symbolic):
    """A function with its first argument."""

    def __init__(self, function: Callable[..., Any], owner: Any) -> None:
        super().__init__()
        self.function, self.owner = function, owner

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.function(self.owner, *arguments, **keywords)

    def __bool__(self) -> bool:
        return True


def attribute(value: Data, name: str) -> Any:
    kind = python_type(value)
    if name == "__class__":
        return kind
    if not hasattr(kind, name):
        raise AttributeError(f"'{kind.__name__}' object has no attribute '{name}'")
    if isinstance(value, Numeric) and name in ("dtype", "ndim"):
        return getattr(value, name)
    if name in ATTRIBUTES:
        return ATTRIBUTES[name](value)
    if (method := find(METHODS, name)) is not None:
        return Bound(method, value)
    unsupported(f"`{kind.__name__}.{name}`")


def _missing(value: Data, name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return attribute(value, name)


def _binary(op: Operator, reflected: bool = False, in_place: bool = False) -> Callable[..., Any]:
    def settled(pair: tuple[Any, Any]) -> Any:
        if operators.applies(*pair):
            return operators.binary(op, *pair, in_place)
        if op.special in ("eq", "ne") and pair[1] is None:
            return operators.unrelated(op, pair[0])
        return NotImplemented

    return lambda a, b: resolving(settled, (b, a) if reflected else (a, b))


def _array_ufunc(_: Data, ufunc: np.ufunc, method: str, /, *inputs: Any, **keywords: Any) -> Any:
    return ufuncs.entry_for(ufunc, method)(ufunc, *inputs, **keywords)


def _array_function(_: Data, function: Any, kinds: Any, arguments: Any, keywords: Any) -> Any:
    entry = find(FUNCTIONS, function) or unsupported(f"`np.{function.__name__}`")
    return entry(*arguments, **keywords)


def _length(array: Array) -> int:
    return known_size(subscripts.length(array), "a length in code whose source is not available")


def _rows(array: Array) -> Iterator[Any]:
    return map(partial(subscripts.row, array), range(_length(array)))


def _attach() -> None:
    methods: dict[str, Any] = {
        "getattr": _missing,
        "array_ufunc": _array_ufunc,
        "array_function": _array_function,
    }
    for name, op in operators.ARITHMETIC.items():
        methods[name], methods[f"r{name}"] = _binary(op), _binary(op, reflected=True)
        methods[f"i{name}"] = _binary(op, in_place=True)
    for name, op in operators.COMPARISONS.items():
        methods[name] = _binary(op)
    for name, op in operators.UNARY.items():
        methods[name] = lambda value, op=op: operators.unary(op, value)
    for name, method in methods.items():
        setattr(Data, f"__{name}__", method)
    of_arrays = {
        "getitem": subscripts.get,
        "setitem": subscripts.put,
        "len": _length,
        "iter": _rows,
    }
    for name, method in of_arrays.items():
        setattr(Array, f"__{name}__", method)


_attach()
