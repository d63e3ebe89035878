"""Gives traced values their operators, methods and NumPy's protocols.

The interpreter finds them in the registry. Code that runs natively finds them on the classes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from anyshape.frontend import merging, operators, slicing
from anyshape.frontend.flow.joins import resolving
from anyshape.frontend.numpy import arithmetic, attributes, subscripts, ufuncs
from anyshape.frontend.operators import Operator
from anyshape.frontend.registry import ARRAYS, ATTRIBUTES, FUNCTIONS, METHODS, Entry, find
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import Array, Bound, Data, Numeric, known_size, python_type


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
    if name.strip("_") in (*operators.ARITHMETIC, "getitem") and isinstance(value, Array):
        return Bound(Entry(f".{name}()", getattr(Array, name)), value)
    unsupported(f"`{kind.__name__}.{name}`")


def _get_item(container: Any, key: Any) -> Any:
    return resolving(lambda settled: subscripts.get(container, settled), merging.for_index(key))


def _set_item(container: Any, key: Any, value: Any) -> None:
    value = merging.for_dtype(value, container.dtype) if isinstance(container, Array) else value
    resolving(lambda pair: subscripts.put(container, *pair), (merging.for_index(key), value))


def _missing(value: Data, name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return attribute(value, name)


def _binary(op: Operator, reflected: bool = False, in_place: bool = False) -> Callable[..., Any]:
    def settled(pair: tuple[Any, Any]) -> Any:
        if operators.applies(*pair):
            return arithmetic.binary(op, *pair, in_place)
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
    return known_size(slicing.length_of(array), "a length in code whose source is not available")


def _rows(array: Array) -> Iterator[Any]:
    return map(partial(slicing.row, array), range(_length(array)))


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
        methods[name] = lambda value, op=op: arithmetic.unary(op, value)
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
ARRAYS.unary, ARRAYS.binary, ARRAYS.ufunc = arithmetic.unary, arithmetic.binary, ufuncs.entry_for
ARRAYS.get_item, ARRAYS.set_item = _get_item, _set_item
ARRAYS.get_attribute, ARRAYS.set_shape = attribute, attributes.set_shape
