"""Sums, extremes, statistics, running totals and sorting."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape.frontend.models import layers
from anyshape.frontend.models.torch_export.dtypes import dtype_of
from anyshape.frontend.models.torch_export.graphs import Node
from anyshape.frontend.models.torch_export.operators.elementwise import floating, together
from anyshape.frontend.models.torch_export.operators.registry import operator
from anyshape.frontend.models.torch_export.operators.views import narrow
from anyshape.frontend.operands import axes_of


def _axes(x: Any, dim: Any) -> tuple[int, ...]:
    """No axes means all of them."""
    return tuple(axes_of(None if dim == [] or not x.ndim else dim, x.ndim))


def _in_dtype(node: Node, x: Any) -> Any:
    return together(x.astype(node.result.dtype, copy=False))[0]


def _register_total(name: str, function: Any) -> None:
    @operator(name, folds=True)
    def total(node: Node, x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
        return function(_in_dtype(node, x), _axes(x, dim), keepdims=keepdim)


def _register_extreme(name: str, value: Any, place: Any) -> None:
    @operator(f"a{name} {name}.default", folds=True)
    def extreme(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
        return value(x, _axes(x, dim), keepdims=keepdim)

    @operator(f"arg{name}")
    def position(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        return place(x, dim if x.ndim else None, keepdims=keepdim)

    @operator(f"{name}.dim")
    def both(x: Any, dim: int, keepdim: bool = False) -> Any:
        return extreme(x, dim, keepdim), position(x, dim, keepdim)


def _register_logical(name: str, function: Any) -> None:
    @operator(name)
    def logical(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
        return function(x, () if dim == [] else _axes(x, dim), keepdims=keepdim)


for _name in ("sum", "prod", "mean", "nansum"):
    _register_total(_name, getattr(np, _name))
_register_extreme("max", np.max, np.argmax)
_register_extreme("min", np.min, np.argmin)
_register_logical("any", np.any)
_register_logical("all", np.all)


@operator("count_nonzero")
def count_nonzero(x: Any, dim: Any = None) -> Any:
    return np.count_nonzero(x, _axes(x, dim))


def _register_spread(name: str, function: Any) -> None:
    @operator(name, folds=True)
    def spread(
        x: Any,
        dim: Any = None,
        unbiased: bool = True,
        correction: Any = None,
        keepdim: bool = False,
    ) -> Any:
        lost = int(unbiased) if correction is None else correction
        return function(floating(x)[0], _axes(x, dim), ddof=lost, keepdims=keepdim)

    @operator(f"{name}_mean", folds=True)
    def with_mean(
        x: Any,
        dim: Any = None,
        unbiased: bool = True,
        correction: Any = None,
        keepdim: bool = False,
    ) -> Any:
        mean = np.mean(floating(x)[0], _axes(x, dim), keepdims=keepdim)
        return spread(x, dim, unbiased, correction, keepdim), mean


_register_spread("var", np.var)
_register_spread("std", np.std)


@operator("logsumexp")
def logsumexp(x: Any, dim: Any, keepdim: bool = False) -> Any:
    return layers.log_sum_exp(floating(x)[0], _axes(x, dim), keepdim)


@operator("linalg_vector_norm", folds=True)
def vector_norm(
    x: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False, dtype: int | None = None
) -> Any:
    sizes = abs(floating(x if dtype is None else x.astype(dtype_of(dtype)))[0])
    axes = _axes(x, dim)
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(sizes, axes, keepdims=keepdim)
    if ord in (0, 1):
        return np.sum(sizes if ord else sizes != 0, axes, keepdims=keepdim)
    return np.sum(sizes**ord, axes, keepdims=keepdim) ** (1 / ord)


@operator("norm", folds=True)
def norm(x: Any, p: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return vector_norm(x, 2 if p is None else p, dim, keepdim, dtype)


@operator("cosine_similarity")
def cosine_similarity(x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> Any:
    a, b = np.broadcast_arrays(*floating(x1, x2))
    a, b = (each / np.maximum(vector_norm(each, 2, dim, True), eps) for each in (a, b))
    return np.sum(a * b, dim)


@operator("cdist _cdist_forward")
def distances(x1: Any, x2: Any, p: float = 2.0, compute_mode: Any = None) -> Any:
    return vector_norm(x1[..., None, :] - x2[..., None, :, :], p, -1)


def _register_running(name: str, function: Any) -> None:
    @operator(name)
    def running(node: Node, x: Any, dim: int, dtype: Any = None) -> Any:
        return function(_in_dtype(node, x), dim) if x.ndim else x


_register_running("cumsum", np.cumsum)
_register_running("cumprod", np.cumprod)


@operator("argsort")
def argsort(x: Any, stable: Any = None, dim: int = -1, descending: bool = False) -> Any:
    return layers.stable_order(x, dim, descending) if x.ndim else np.zeros_like(x, np.int64)


@operator("sort")
def sort(x: Any, stable: Any = None, dim: int = -1, descending: bool = False) -> Any:
    order = argsort(x, stable, dim, descending)
    return np.take_along_axis(x, order, dim) if x.ndim else x, order


@operator("topk")
def topk(x: Any, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    order = narrow(argsort(x, True, dim, largest), dim, 0, k)
    return np.take_along_axis(x, order, dim), order
