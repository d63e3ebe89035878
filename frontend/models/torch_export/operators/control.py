"""Branches, loops, assertions, and the steps between tensors and numbers."""

from __future__ import annotations

from typing import Any

from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch
from anyshape.frontend.models.torch_export.expressions import truth
from anyshape.frontend.models.torch_export.operators.registry import operator, tracing
from anyshape.frontend.models.torch_export.routines import loops


@operator("higher_order.cond", keeps="3")
def cond(predicate: Any, if_true: Any, if_false: Any, operands: list[Any]) -> Any:
    holds = truth(tracing(bool, predicate))
    return branch(holds, lambda: if_true(*operands), lambda: if_false(*operands))


@operator("higher_order.while_loop", keeps="3")
def while_loop(condition: Any, body: Any, state: list[Any], others: list[Any]) -> Any:
    return tracing(
        loops.while_loop, _closed(condition, others), _closed(body, others), tuple(state)
    )


def _closed(function: Any, others: list[Any]) -> Any:
    """Keeps constants from the tracer, which would hide that they are."""
    return lambda *arguments: function(*arguments, *others)


@operator("higher_order.scan", keeps="3")
def scan(body: Any, state: list[Any], sequences: list[Any], others: list[Any]) -> Any:
    return tracing(loops.scan, _closed(body, others), tuple(state), tuple(sequences))


@operator("higher_order.map_impl", keeps="2")
def map_(body: Any, sequences: list[Any], others: list[Any]) -> Any:
    return scan(body, [], sequences, others)


@operator("sym_size", folds=True)
def size(x: Any, dim: int) -> Any:
    return x.shape[dim]


@operator("sym_numel", folds=True)
def element_count(x: Any) -> Any:
    return x.size


@operator("item _local_scalar_dense")
def item(x: Any) -> Any:
    return x.item()


@operator("is_nonzero")
def is_nonzero(x: Any) -> Any:
    return tracing(bool, x)


@operator("_assert_scalar _assert_async")
def check(x: Any, assert_msg: str = "an assertion of the model failed") -> None:
    current().require(truth(tracing(bool, x)), RuntimeError, assert_msg)


@operator("sym_constrain_range")
def check_range(size: Any, min: int | None = None, max: int | None = None) -> None:
    message = ("the value ", size, f" is outside the range from {min} to {max}")
    for inside in (min is None or size >= min, max is None or size <= max):
        current().require(truth(inside), RuntimeError, *message)


@operator("sym_constrain_range_for_size")
def check_size(size: Any, min: int | None = None, max: int | None = None) -> None:
    check_range(size, min or 0, max)


@operator("_assert_tensor_metadata", folds=True)
def check_metadata(a: Any, size: Any = None, stride: Any = None, dtype: Any = None) -> None:
    """Every result is given the dtype that PyTorch recorded, and strides do not matter here."""
    for actual, expected in zip(a.shape, size or (), strict=False):
        check(actual == expected, "a tensor lacks the size that it was exported with")
