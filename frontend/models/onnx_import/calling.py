"""Calls an operator's code: in NumPy if its inputs are known, and otherwise on traced arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anyshape.dialect.types import DTYPES
from anyshape.frontend.models.onnx_import import symbolic
from anyshape.frontend.models.onnx_import.operators.registry import Node, Operator, refuse
from anyshape.frontend.models.onnx_import.values import (
    SIZE_DTYPES,
    Narrow,
    Sizes,
    has_narrow_dtype,
    is_known,
    kept,
    learnt,
    traced,
)
from anyshape.frontend.values import Data, Symbolic


def call(
    operator: Operator, node: Node, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> Sequence[Any]:
    has_sizes = any(isinstance(each, Sizes) for each in inputs)
    if has_sizes and (result := symbolic.computed(operator.name, inputs, attributes)) is not None:
        return [result]
    for each in inputs:
        is_foreign = isinstance(each, Narrow) or (is_known(each) and each.dtype not in DTYPES)
        if is_foreign and not (operator.widens or (operator.moves and has_narrow_dtype(each))):
            refuse(f"an input of dtype {each.dtype}")
    arguments, keywords, data = operator.bind(node, inputs, attributes)

    def run(replaced: Mapping[int, Any]) -> Sequence[Any]:
        given = (replaced.get(place, each) for place, each in enumerate(arguments))
        outputs = operator.code(*given, **keywords)
        return outputs if isinstance(outputs, list) else [outputs]

    rest = [each for place, each in enumerate(arguments) if place not in data]
    if operator.folds and not any(map(_is_of_run_time, rest)):
        if all(is_known(arguments[place]) for place in data):
            return [_held(each, inputs) for each in run({})]
        moving = data if operator.is_variadic else data[:1]
        if operator.moves and all(is_known(arguments[place]) for place in data[len(moving) :]):
            sources = [arguments[place] for place in moving]
            if (results := symbolic.moved(lambda *e: run(dict(enumerate(e))), sources)) is not None:
                return results
    converted = {at: (kept if at < operator.keeps else traced)(arguments[at]) for at in data}
    found = [_held(each, inputs) for each in run(converted)]
    if operator.moves and has_narrow_dtype(inputs[0]):
        return [Narrow(each, inputs[0].dtype) for each in found]
    return found


def _is_of_run_time(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_of_run_time, value))
    return isinstance(value, Symbolic | Sizes | Narrow)


def _held(result: Any, inputs: Sequence[Any]) -> Any:
    """In the form that a name holds. What comes from a weight is a weight, even a scalar."""
    if isinstance(result, Data):
        return traced(result)
    if not is_known(result):
        return result
    is_learnt = any(isinstance(e, np.ndarray) and e.dtype not in SIZE_DTYPES for e in inputs)
    if not result.ndim and not is_learnt:
        return result[()]
    return learnt(result)
