"""Arithmetic on tensors of sizes, done while tracing, so that it leaves no work for run time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Size
from anyshape.dialect.types import BOOL, I64
from anyshape.frontend import numbers
from anyshape.frontend.emitter import current
from anyshape.frontend.models.onnx_import.reading import numpy_dtype
from anyshape.frontend.models.onnx_import.values import MAX_SYMBOLIC, Sizes, as_sizes, sizes_tensor
from anyshape.frontend.values import integer


def _checked(name: str, a: Size, b: Size) -> Size:
    return numbers.size_of(numbers.binary(name, integer(a), integer(b)))


def _choose(condition: Any, a: Any, b: Any) -> Any:
    return dims.choose(current().facts.reduce(condition), a, b)


def _magnitude(a: Size) -> Size:
    return _choose(dims.lt(a, 0), _checked("subtract", 0, a), a)  # type: ignore[no-any-return]


def _truncated_quotient(a: Size, b: Size) -> Size:
    size = _checked("floor_divide", _magnitude(a), _magnitude(b))
    signed = _choose(dims.lt(a, 0), -size, size)
    return _choose(dims.lt(b, 0), -signed, signed)  # type: ignore[no-any-return]


_OF_INTEGERS: dict[str, Callable[..., Any]] = {
    "Add": partial(_checked, "add"),
    "Sub": partial(_checked, "subtract"),
    "Mul": partial(_checked, "multiply"),
    "Mod": partial(_checked, "remainder"),
    "Neg": partial(_checked, "subtract", 0),
    "Div": _truncated_quotient,
    "Abs": _magnitude,
    "Max": dims.maximum,
    "Min": dims.minimum,
    "Relu": partial(dims.maximum, 0),
    "Where": _choose,
}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "Equal": dims.eq,
    "Less": dims.lt,
    "LessOrEqual": dims.le,
    "Greater": lambda a, b: dims.lt(b, a),
    "GreaterOrEqual": lambda a, b: dims.le(b, a),
}
_OF_CONDITIONS: dict[str, Callable[..., Any]] = {
    "Not": dims.negation,
    "And": dims.all_of,
    "Or": dims.any_of,
}


def computed(operator: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    """The result of an operator on tensors of sizes, or None if it needs a real tensor."""
    given = [found for each in inputs if (found := as_sizes(each)) is not None]
    if len(given) < len(inputs) or attributes.get("fmod"):
        return None
    first, dtype = given[0], given[-1].dtype
    if operator in ("Cast", "CastLike"):
        return _cast(first, numpy_dtype(attributes["to"]) if "to" in attributes else dtype)
    if operator == "ReduceProd" and len(first.shape) == 1 and dtype != BOOL:
        if attributes.get("noop_with_empty_axes"):
            return None
        product = reduce(_OF_INTEGERS["Mul"], first.items)
        return _result([product], (1,) * attributes["keepdims"], first.dtype)
    rules = _OF_CONDITIONS if dtype == BOOL else _OF_INTEGERS | _COMPARISONS
    if operator not in rules:
        return None
    places = np.broadcast_arrays(*(np.arange(len(e.items)).reshape(e.shape) for e in given))
    if places[0].size > MAX_SYMBOLIC:
        return None
    columns = ([e.items[k] for k in at.flat] for e, at in zip(given, places, strict=True))
    items = list(map(rules[operator], *columns))
    return _result(items, places[0].shape, BOOL if operator in _COMPARISONS else dtype)


def _cast(value: Sizes, dtype: Any) -> Any:
    items: Sequence[Any] = value.items
    if dtype is None or dtype not in (BOOL, np.int32, I64):
        return None
    if value.dtype == BOOL != dtype:
        items = [dims.choose(item, 1, 0) for item in items]
    elif dtype == BOOL != value.dtype:
        items = [dims.ne(item, 0) for item in items]
    return _result(items, value.shape, dtype)


def _result(items: Sequence[Any], shape: tuple[int, ...], dtype: Any) -> Any:
    """A size that the model narrows has to fit, since its symbol cannot wrap around."""
    for item in items if dtype == np.int32 else ():
        if not isinstance(item, int):
            fits = dims.all_of(dims.le(-(2**31), item), dims.lt(item, 2**31))
            current().require(fits, OverflowError, "the size ", item, " does not fit in int32")
    return sizes_tensor(items, shape, dtype)


def moved(move: Callable[..., Sequence[Any]], data: Sequence[Any]) -> list[Any] | None:
    """Applies an operator that only rearranges elements, by running it on their numbers."""
    pool: list[Any] = []
    numbered = []
    for each in map(as_sizes, data):
        if each is None:
            return None
        numbered.append(np.arange(len(pool), len(pool) + len(each.items)).reshape(each.shape))
        pool += each.items
    results = move(*numbered)
    if not all(isinstance(e, np.ndarray | np.generic) and e.size <= MAX_SYMBOLIC for e in results):
        return None
    return [sizes_tensor([pool[k] for k in e.flat], e.shape, data[0].dtype) for e in results]
