"""Random tensors and dropout.

A node with a `seed` goes on from call to call, and one without it draws afresh.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto
from onnx.helper import np_dtype_to_tensor_dtype

from anyshape.frontend.models.onnx_import.operators.registry import (
    AsGiven,
    Node,
    dtype_named,
    one_of,
    operator,
    refuse,
)
from anyshape.frontend.models.onnx_import.routines import random
from anyshape.frontend.models.onnx_import.values import (
    filled,
    is_known,
    require,
    traced,
)
from anyshape.frontend.numpy.products import working
from anyshape.frontend.python.calls import call


def _drawn(
    routine: Any, seed: float | None, node: Node, *arguments: Any, kind: Any = np.random.default_rng
) -> Any:
    key = None
    if seed is not None:
        key = seed % 2**32 if isinstance(seed, int) else int(np.float32(seed).view(np.uint32))
    return call(routine, (node.generators.of(tuple(node.outputs), kind, key), *arguments), {})


def _floats(routine: Any, shape: Sequence[Any], dtype: Any, seed: Any, node: Node) -> Any:
    if dtype.kind != "f":
        refuse(f"drawing numbers of dtype {dtype}")
    return _drawn(routine, seed, node, tuple(shape), working(dtype))


@operator("RandomNormal", folds=False)
def normal(
    *, dtype: int, mean: float, scale: float, seed: Any = None, shape: Sequence[Any], node: Node
) -> Any:
    wanted = dtype_named(dtype)
    return (_floats(random.normal, shape, wanted, seed, node) * scale + mean).astype(wanted)


@operator("RandomUniform", folds=False)
def uniform(
    *, dtype: int, high: float, low: float, seed: Any = None, shape: Sequence[Any], node: Node
) -> Any:
    wanted = dtype_named(dtype)
    return (_floats(random.uniform, shape, wanted, seed, node) * (high - low) + low).astype(wanted)


@operator("RandomNormalLike", folds=False)
def normal_like(
    x: Any, *, dtype: int = 0, mean: float, scale: float, seed: Any = None, node: Node
) -> Any:
    code = dtype or np_dtype_to_tensor_dtype(x.dtype)
    return normal(dtype=code, mean=mean, scale=scale, seed=seed, shape=x.shape, node=node)


@operator("RandomUniformLike", folds=False)
def uniform_like(
    x: Any, *, dtype: int = 0, high: float, low: float, seed: Any = None, node: Node
) -> Any:
    code = dtype or np_dtype_to_tensor_dtype(x.dtype)
    return uniform(dtype=code, high=high, low=low, seed=seed, shape=x.shape, node=node)


@operator("Bernoulli", folds=False)
def bernoulli(chances: Any, *, dtype: int = 0, seed: Any = None, node: Node) -> Any:
    ones = _floats(random.uniform, chances.shape, chances.dtype, seed, node) < chances
    return ones.astype(dtype_named(dtype) if dtype else chances.dtype)


@operator("Multinomial", folds=False)
def multinomial(logits: Any, *, dtype: int, sample_size: int, seed: Any = None, node: Node) -> Any:
    """As in ONNX Runtime, a class whose logit is not finite is never drawn."""
    one_of("dtype", dtype, TensorProto.INT32, TensorProto.INT64)
    if logits.ndim != 2:
        raise ValueError("the logits must be a matrix")
    values = np.where(np.isfinite(logits), logits.astype(np.float64), -np.inf)
    top = np.max(values, 1, keepdims=True, initial=-np.inf)
    require(np.all(np.isfinite(top)), "a row has no class with a finite logit")
    totals = np.cumsum(np.exp(values - top), 1)
    return _drawn(random.classes, seed, node, totals, sample_size).astype(dtype_named(dtype))


@operator("Dropout", since=7, folds=False)
def dropout(
    x: Any, ratio: AsGiven = None, training_mode: AsGiven = None, *, seed: Any = None, node: Node
) -> Any:
    if any(is_known(e) and not e.any() for e in (ratio, training_mode)) or training_mode is None:
        mask = np.dtype(bool) if node.version >= 10 else x.dtype
        # Before opset 12 the standard leaves the mask open, and ONNX Runtime gives zeros.
        return [x, filled(x.shape, int(node.version >= 12), mask)] if node.wants(1) else x
    given: Any = traced(np.float32(0.5) if ratio is None else ratio)
    share = np.where(traced(training_mode), given.astype(working(x.dtype)), 0).reshape(())
    require((share >= 0) & (share < 1), "the ratio must be at least 0, and below 1")
    # The standard's tests expect the very draws of `RandomState`.
    is_kept = (
        _drawn(random.legacy_uniform, seed, node, x.shape, kind=np.random.RandomState) >= share
    )
    return [(x * is_kept / (1 - share)).astype(x.dtype, copy=False), is_kept]
