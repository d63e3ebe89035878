"""The uses for which the options of a mixed number come to the same thing, and need no branch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.types import F64, DType
from anyshape.frontend.flow.joins import branch, choices_in, with_choices
from anyshape.frontend.mixed_numbers import (
    as_integer,
    converts,
    dtype_of,
    is_exact,
    is_mixed,
    is_python,
    merged,
    options_of,
)
from anyshape.frontend.values import Choice, Number, Numeric, python_type

_FLOAT_ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide)


def for_operator(ufunc: np.ufunc, a: Any, b: Any) -> Sequence[Any]:
    if any(isinstance(value, (Numeric, np.generic)) for value in (a, b)):
        # `**` picks its ufunc by the exponent's type, and a `complex` takes a float64 itself.
        is_plain = ufunc is not np.power and complex not in map(python_type, options_of(a))
        return for_ufunc(ufunc, (a, b)) if is_plain else (a, b)
    if ufunc in _FLOAT_ARITHMETIC and float in map(python_type, (a, b)):
        return [_as_float(value) if is_mixed(value) else value for value in (a, b)]
    return a, b


def _as_float(choice: Choice) -> Any:
    """Python makes a float of an `int` before it does arithmetic with another."""
    options = options_of(choice)
    if not all(converts(v, F64) and (is_python(v) or dtype_of(v) == F64) for v in options):
        return choice
    if all(map(is_python, options)):
        return merged(choice, F64, Number)
    plain = merged(choice, F64, Number)
    kinds = [plain if is_python(option) else merged(choice, F64) for option in choice.options]
    return Choice(choice.tag, kinds, {F64: plain.ir})


def for_ufunc(ufunc: np.ufunc, inputs: Sequence[Any]) -> Sequence[Any]:
    """If every option leads to one loop of the ufunc, each is converted to that loop's dtype."""
    choices = [value for value in inputs if isinstance(value, Choice)]
    if (
        not choices
        or not all(map(is_mixed, choices))
        or ufunc.signature
        or len(inputs) != ufunc.nin
    ):
        return inputs
    loops = {_loop(ufunc, given) for given in itertools.product(*map(options_of, inputs))}
    if len(loops) > 1 or (loop := loops.pop()) is None:
        return inputs
    found = [for_dtype(value, dtype) for value, dtype in zip(inputs, loop, strict=False)]
    is_same = all(
        _loop(ufunc, given) == loop for given in itertools.product(*map(options_of, found))
    )
    return found if is_same else inputs


def _loop(ufunc: np.ufunc, inputs: Sequence[Any]) -> tuple[DType, ...] | None:
    kinds: list[Any] = [v.dtype if isinstance(v, Numeric) else dtype_of(v) for v in inputs]
    if any(kind is None for kind in kinds):
        return None
    weak = [is_python(value) and python_type(value) is not bool for value in inputs]
    if not all(weak):
        kinds = [python_type(v) if w else k for v, w, k in zip(inputs, weak, kinds, strict=True)]
    try:
        return tuple(ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout)))
    except TypeError:
        return None


def for_dtype(value: Any, dtype: DType) -> Any:
    """For an operand of a loop, or a value that is assigned to an array, of this dtype."""

    def fits(option: Any) -> bool:
        may_raise = not is_python(option) and dtype.kind in "iu" and not is_exact(option, dtype)
        return converts(option, dtype) and not may_raise

    return merged(value, dtype) if is_mixed(value) and all(map(fits, options_of(value))) else value


def for_float(value: Any) -> Any:
    """For an argument of a function of `math`, which makes a `float` of any real number."""
    is_real = is_mixed(value) and all(converts(option, F64) for option in options_of(value))
    return merged(value, F64, Number) if is_real else value


def for_index(key: Any) -> Any:
    return with_choices(as_integer, key)


def for_result(choice: Choice) -> Any:
    """A Python number may be returned as a wider type if its value is equal. Not so a `bool`."""
    if not is_mixed(choice):
        return choice
    options = options_of(choice)
    own = [option for option in options if not is_python(option)]
    for widest in own[:1] or options:
        dtype = dtype_of(widest)
        assert dtype is not None
        is_kept = len(own) <= 1 and all(
            is_exact(v, dtype) and (dtype_of(v) == np.bool_) == (dtype == np.bool_) for v in options
        )
        if is_kept:
            return merged(choice, dtype) if own else merged(choice, dtype, Number)
    return choice


def for_items(use: Callable[[Any], Any], items: Any) -> Any:
    """For a list that becomes an array: either some item has the widest dtype, or none has.

    That makes two cases of what would be one for each combination of the items' types.
    """
    choices = list(filter(is_mixed, choices_in(items))) if isinstance(items, (list, tuple)) else []
    options = [option for choice in choices for option in options_of(choice)]
    if len(choices) < 2:
        return use(items)
    widest = np.result_type(*{dtype_of(option): None for option in options})
    if not all(is_exact(option, widest) and _fits_any_dtype(option) for option in options):
        return use(items)
    cases = (case for choice in choices for case in choice.possible())
    has_widest = dims.any_of(*(holds for holds, option in cases if dtype_of(option) == widest))

    def widened() -> Any:
        return use(with_choices(lambda v: merged(v, widest) if is_mixed(v) else v, items))

    return branch(has_widest, widened, partial(use, items))


def _fits_any_dtype(value: Any) -> bool:
    """A Python `int` has to fit a dtype that the call asks for. A NumPy scalar wraps around."""
    return python_type(value) is not int or all(converts(value, np.dtype(code)) for code in "bB")
