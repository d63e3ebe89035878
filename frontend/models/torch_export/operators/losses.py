"""Loss functions, as a model computes them when it is given labels."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.models import layers
from anyshape.frontend.models.torch_export.operators.elementwise import floating
from anyshape.frontend.models.torch_export.operators.indexing import gather
from anyshape.frontend.models.torch_export.operators.registry import operator
from anyshape.frontend.signals import Refusal

_NONE, _MEAN = 0, 1


def _reduced(terms: Any, reduction: int, weights: Any = None) -> Any:
    if reduction == _NONE:
        return terms
    if reduction != _MEAN:
        return np.sum(terms)
    return np.mean(terms) if weights is None else np.sum(terms) / np.sum(weights)


@operator("mse_loss")
def squared_error(x: Any, target: Any, reduction: int = _MEAN) -> Any:
    return _reduced(np.square(np.subtract(*floating(x, target))), reduction)


@operator("l1_loss")
def absolute_error(x: Any, target: Any, reduction: int = _MEAN) -> Any:
    return _reduced(abs(np.subtract(*floating(x, target))), reduction)


@operator("nll_loss nll_loss_nd")
def negative_likelihood(
    x: Any,
    target: Any,
    weight: Any = None,
    reduction: int = _MEAN,
    ignore_index: Any = -100,
    label_smoothing: float = 0.0,
) -> Any:
    if target.dtype.kind == "f":
        raise Refusal("a loss against probabilities is not supported", "give classes as the target")
    (x,), axis, counted = floating(x), min(x.ndim - 1, 1), target != ignore_index
    if weight is not None:
        x = x * layers.lined_up(weight, axis, x.ndim)
    classes = np.where(counted, target, 0).astype(np.int64)
    terms = -np.squeeze(gather(x, axis, np.expand_dims(classes, axis)), axis)
    if label_smoothing:
        terms = terms * (1 - label_smoothing) - np.mean(x, axis) * label_smoothing
    weights = np.where(counted, 1 if weight is None else weight[classes], 0)
    return _reduced(np.where(counted, terms, 0), reduction, weights)


@operator("cross_entropy_loss")
def cross_entropy(
    x: Any,
    target: Any,
    weight: Any = None,
    reduction: int = _MEAN,
    ignore_index: Any = -100,
    label_smoothing: float = 0.0,
) -> Any:
    logs = layers.log_softmax(x, min(x.ndim - 1, 1))
    return negative_likelihood(logs, target, weight, reduction, ignore_index, label_smoothing)
