"""`scipy.spatial.distance`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anyshape.frontend.registry import foreign
from anyshape.frontend.signals import unsupported

_in_distance = foreign("scipy.spatial.distance")


def _ratio(above: Any, below: Any) -> Any:
    return np.where(below == 0, 0.0, above / below)


def _cosine(u: Any, v: Any) -> Any:
    lengths = np.sqrt((u * u).sum(-1)) * np.sqrt((v * v).sum(-1))
    return 1 - np.clip((u * v).sum(-1) / lengths, -1, 1)


def _minkowski(u: Any, v: Any, p: Any = 2, w: Any = 1) -> Any:
    sizes = np.abs(u - v)
    if p == np.inf:
        return (sizes * np.not_equal(w, 0)).max(-1, initial=0)
    return (sizes**p * w).sum(-1) ** (1 / p)


def _jaccard(u: Any, v: Any) -> Any:
    return _ratio(((u != 0) != (v != 0)).sum(-1), ((u != 0) | (v != 0)).sum(-1))


def _mahalanobis(u: Any, v: Any, VI: Any) -> Any:
    return np.sqrt(((u - v) @ VI * (u - v)).sum(-1))


# Of points along the last axis.
_METRICS: dict[str, Callable[..., Any]] = {
    "braycurtis": lambda u, v: np.abs(u - v).sum(-1) / np.abs(u + v).sum(-1),
    "canberra": lambda u, v: _ratio(np.abs(u - v), np.abs(u) + np.abs(v)).sum(-1),
    "chebyshev": lambda u, v: np.abs(u - v).max(-1, initial=0),
    "cityblock": lambda u, v: np.abs(u - v).sum(-1),
    "correlation": lambda u, v: _cosine(
        u - u.mean(-1, keepdims=True), v - v.mean(-1, keepdims=True)
    ),
    "cosine": _cosine,
    "euclidean": lambda u, v, w=1: np.sqrt(((u - v) ** 2 * w).sum(-1)),
    "hamming": lambda u, v: (u != v).mean(-1),
    "jaccard": _jaccard,
    "mahalanobis": _mahalanobis,
    "minkowski": _minkowski,
    "seuclidean": lambda u, v, V: np.sqrt(((u - v) ** 2 / V).sum(-1)),
    "sqeuclidean": lambda u, v, w=1: ((u - v) ** 2 * w).sum(-1),
}


def _points(*arrays: Any) -> list[Any]:
    found = [np.asarray(each, np.float64) for each in arrays]
    if any(each.ndim != 2 for each in found) or found[0].shape[1] != found[-1].shape[1]:
        raise ValueError("the points must be in 2-D arrays with the same number of columns")
    return found


def _between(u: Any, v: Any, metric: Any, **options: Any) -> Any:
    if callable(metric):
        u, v = np.broadcast_arrays(u, v)
        result = np.empty(u.shape[:-1])
        for place in np.ndindex(result.shape):
            result[place] = metric(u[place], v[place], **options)
        return result
    if metric not in _METRICS:
        unsupported(f"the metric {metric!r}", f"use one of {', '.join(_METRICS)}")
    return _METRICS[metric](u, v, **options)


def _completed(options: Any, metric: Any, *sets: Any) -> Any:
    """Two metrics take the spread of the points, unless they are given one."""
    if options or callable(metric):
        return options
    if metric == "seuclidean":
        return {"V": np.concatenate(sets).var(0, ddof=1)}
    if metric == "mahalanobis":
        if len(points := np.concatenate(sets)) <= points.shape[1]:
            raise ValueError("The number of observations is too small for a covariance matrix")
        centered = points - points.mean(0)
        return {"VI": np.linalg.inv(centered.T @ centered / (len(points) - 1))}
    return options


@_in_distance
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Any:
    a, b = _points(XA, XB)
    options = _completed(options, metric, a, b)
    return np.ascontiguousarray(_between(a[:, None], b, metric, **options))


@foreign("scipy.spatial")
def distance_matrix(x: Any, y: Any, p: Any = 2) -> Any:
    return cdist(x, y) if p == 2 else cdist(x, y, "minkowski", p=p)


def _start(row: Any, count: Any) -> Any:
    """Of a row's pairs, among the condensed distances."""
    return row * (2 * count - row - 1) // 2


@_in_distance
def pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Any:
    [points] = _points(X)
    count, options = len(points), _completed(options, metric, points)
    result = np.empty(_start(count, count))
    for row in range(count - 1):
        result[_start(row, count) : _start(row + 1, count)] = _between(
            points[row], points[row + 1 :], metric, **options
        )
    return result


@_in_distance
def squareform(X: Any, force: Any = "no", checks: Any = True) -> Any:
    x = np.asarray(X)
    if force.lower() == ("tomatrix" if x.ndim == 2 else "tovector"):
        raise ValueError(f"Forcing '{force}' does not suit the input")
    if x.ndim == 2:
        if x.shape[0] != x.shape[1] or (checks and (np.any(x != x.T) or np.any(np.diagonal(x)))):
            raise ValueError(
                "a distance matrix must be square and symmetric, with a diagonal of zeros"
            )
        return x[~np.tri(len(x), dtype=bool)]
    count = math.ceil(math.sqrt(2 * len(x))) if len(x) else 1
    if x.ndim != 1 or _start(count, count) != len(x):
        raise ValueError("Incompatible vector size. It must be a binomial coefficient n choose 2")
    result = np.zeros((count, count), x.dtype)
    for row in range(count - 1):
        result[row, row + 1 :] = result[row + 1 :, row] = x[
            _start(row, count) : _start(row + 1, count)
        ]
    return result


def _register(name: str) -> None:
    @foreign("scipy.spatial.distance", name)
    def of_pair(u: Any, v: Any, **options: Any) -> Any:
        if np.ndim(u) != 1 or np.ndim(v) != 1:
            raise ValueError("Input vector should be 1-D.")
        found = _between(np.asarray(u), np.asarray(v), name, **options)
        return float(found) if name == "euclidean" else found


for _name in ("chebyshev", "cityblock", "cosine", "euclidean", "sqeuclidean"):
    _register(_name)
