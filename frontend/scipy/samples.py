"""`scipy.stats`: summaries of samples, and the usual tests."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape.frontend.exporting import made
from anyshape.frontend.numpy.routines.common import inexact, merged_last
from anyshape.frontend.registry import foreign
from anyshape.frontend.scipy.special import in_scipy, special
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import StandIn

_in_stats = foreign("scipy.stats")
_QUARTILE = 0.6744897501960817  # of the standard normal distribution


class _Result(StandIn):
    """A tuple of the first `count` fields. SciPy's class of this name takes them all, also
    the private ones."""

    kind = tuple

    def __init__(self, name: str, count: int, **fields: Any) -> None:
        self._name, self._names, self._values = name, tuple(fields), tuple(fields.values())
        self._items = self._values[:count]

    def __getattr__(self, name: str) -> Any:
        name = "statistic" if name == "correlation" else name
        if name not in self._names:
            unsupported(f"`{name}` of a {self._name}", "call SciPy's through anyshape.host")
        return self._values[self._names.index(name)]

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Any:
        yield from self._items

    def exported(self) -> Any:
        fields = {name.lstrip("_"): self._values[k] for k, name in enumerate(self._names)}
        return made(tuple, in_scipy(f"stats._stats_py:{self._name}"), **fields)


def _rows(a: Any, axis: Any) -> Any:
    """Each sample along the last axis."""
    if np.iscomplexobj(a):
        unsupported("statistics of complex numbers")
    return merged_last(np.atleast_1d(inexact(a)), axis)


def _centered(rows: Any) -> Any:
    return rows - rows.mean(-1, keepdims=True)


def _standardized_moment(rows: Any, order: int) -> Any:
    """NaN where rounding alone could explain the spread."""
    spread = rows.var(-1)
    is_flat = spread <= (np.finfo(rows.dtype).eps * rows.mean(-1)) ** 2
    ratio = (_centered(rows) ** order).mean(-1) / spread ** (order / 2)
    return np.where(is_flat, np.nan, ratio)[()]


@_in_stats
def skew(a: Any, axis: Any = 0, bias: Any = True) -> Any:
    found, n = _standardized_moment(rows := _rows(a, axis), 3), rows.shape[-1]
    return found if bias or n < 3 else found * (math.sqrt((n - 1.0) * n) / (n - 2))


@_in_stats
def kurtosis(a: Any, axis: Any = 0, fisher: Any = True, bias: Any = True) -> Any:
    found, n = _standardized_moment(rows := _rows(a, axis), 4), float(rows.shape[-1])
    if not bias and n > 3:
        found = ((n * n - 1) * found - 3 * (n - 1) ** 2) / ((n - 2) * (n - 3)) + 3
    return found - 3 if fisher else found


@_in_stats
def sem(a: Any, axis: Any = 0, ddof: Any = 1) -> Any:
    rows = _rows(a, axis)
    error = rows.std(-1, ddof=ddof) / math.sqrt(rows.shape[-1])
    return error if rows.shape[-1] > 1 else error * math.nan


@_in_stats
def zscore(a: Any, axis: Any = 0, ddof: Any = 0) -> Any:
    a = inexact(a)
    mean, spread = a.mean(axis, keepdims=True), a.std(axis, ddof=ddof, keepdims=True)
    return np.where(spread <= np.abs(np.finfo(a.dtype).eps * mean), np.nan, (a - mean) / spread)


@_in_stats
def gmean(a: Any, axis: Any = 0) -> Any:
    return np.exp(np.log(_rows(a, axis)).mean(-1))


@_in_stats
def hmean(a: Any, axis: Any = 0) -> Any:
    rows = _rows(a, axis)
    return 1 / (1 / np.where(rows < 0, np.nan, rows)).mean(-1)


@_in_stats
def iqr(x: Any, axis: Any = None) -> Any:
    low, high = np.percentile(_rows(x, axis), [25, 75], -1).astype(inexact(x).dtype)
    return high - low


@_in_stats
def median_abs_deviation(x: Any, axis: Any = 0, *, scale: Any = 1.0) -> Any:
    rows = _rows(x, axis)
    found = np.median(np.abs(rows - np.median(rows, -1, keepdims=True)), -1)
    return found / (_QUARTILE if scale == "normal" else scale)


@_in_stats
def entropy(pk: Any, qk: Any = None, base: Any = None, axis: Any = 0) -> Any:
    if base is not None and base <= 0:
        raise ValueError("`base` must be a positive number or `None`.")
    tables = [_rows(each, axis) for each in ([pk] if qk is None else np.broadcast_arrays(pk, qk))]
    shares = [each / each.sum(-1, keepdims=True) for each in tables]
    total = special("entr" if qk is None else "rel_entr", *shares).sum(-1)
    return total if base is None else total / math.log(base)


def _ranks(line: Any, method: Any) -> Any:
    order = np.argsort(line)
    if method == "ordinal":
        ranks = np.arange(1.0, len(line) + 1)
    elif method == "dense":
        ranks = np.cumsum(np.append(True, line[order[1:]] != line[order[:-1]]))[: len(line)]
    else:
        ordered = line[order]
        least, most = ordered.searchsorted(ordered) + 1, ordered.searchsorted(ordered, "right")
        ranks = {"min": least, "max": most, "average": (least + most) / 2}[method]
    found = np.empty(len(line), np.float64 if method == "average" else np.int64)
    found[order] = ranks
    return np.full(len(line), np.nan) if np.isnan(line).any() else found


@_in_stats
def rankdata(a: Any, method: Any = "average", *, axis: Any = None) -> Any:
    if method not in ("average", "min", "max", "dense", "ordinal"):
        raise ValueError(f'unknown method "{method}"')
    if axis is None:
        return _ranks(np.ravel(a), method)
    return np.apply_along_axis(_ranks, axis, a, method)


def _chance(t: Any, df: Any, alternative: Any) -> Any:
    """That Student's distribution lies beyond."""
    if alternative not in ("two-sided", "less", "greater"):
        raise ValueError("`alternative` must be 'less', 'greater', or 'two-sided'.")
    if alternative == "two-sided":
        return (2 * special("stdtr", df, -np.abs(t))).astype(t.dtype)
    return special("stdtr", df, t if alternative == "less" else -t).astype(t.dtype)


def _t_test(estimate: Any, expected: Any, error: Any, df: Any, alternative: Any) -> _Result:
    chance = _chance(t := (estimate - expected) / error, df, alternative)
    side = {"less": -1, "greater": 1}.get(alternative, 0)
    more = {"_alternative": side, "_standard_error": error, "_estimate": estimate}
    return _Result(
        "TtestResult", 2, statistic=t, pvalue=chance, df=np.full(t.shape, df)[()], **more
    )


@_in_stats
def ttest_1samp(a: Any, popmean: Any, axis: Any = 0, *, alternative: Any = "two-sided") -> Any:
    if np.ndim(popmean):
        unsupported("an array for `popmean`", "subtract it from the sample, and give 0")
    rows = _rows(a, axis)
    return _t_test(rows.mean(-1), popmean, sem(rows, -1), rows.shape[-1] - 1, alternative)


@_in_stats
def ttest_rel(a: Any, b: Any, axis: Any = 0, *, alternative: Any = "two-sided") -> Any:
    return ttest_1samp(np.subtract(*_paired(a, b, axis)), 0, -1, alternative=alternative)


@_in_stats
def ttest_ind(
    a: Any, b: Any, *, axis: Any = 0, equal_var: Any = True, alternative: Any = "two-sided"
) -> Any:
    a, b = _samples(a, b, axis)
    m, n, u, v = a.shape[-1], b.shape[-1], (_centered(a) ** 2).sum(-1), (_centered(b) ** 2).sum(-1)
    if equal_var:
        df = u.dtype.type(m + n - 2)
        square = (u + v) / df * (m + n) / (m * n)
    else:
        u, v = u / (m - 1) / m, v / (n - 1) / n
        df, square = (u + v) ** 2 / (u * u / (m - 1) + v * v / (n - 1)), u + v
        df = np.where(np.isnan(df), 1, df)[()]
    return _t_test(a.mean(-1) - b.mean(-1), 0, np.sqrt(square), df, alternative)


def _samples(a: Any, b: Any, axis: Any) -> tuple[Any, Any]:
    rank = max(np.ndim(a), np.ndim(b))
    return _rows(np.array(a, ndmin=rank), axis), _rows(np.array(b, ndmin=rank), axis)


def _paired(a: Any, b: Any, axis: Any) -> tuple[Any, Any]:
    a, b = _samples(a, b, axis)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError("the samples must have the same length")
    return a, b


def _correlation(x: Any, y: Any) -> Any:
    u, v = [_centered(each) / np.abs(_centered(each)).max(-1, keepdims=True) for each in (x, y)]
    r = np.clip((u * v).sum(-1) / np.sqrt((u * u).sum(-1) * (v * v).sum(-1)), -1, 1)
    is_flat = (x == x[..., :1]).all(-1) | (y == y[..., :1]).all(-1)
    return np.where(is_flat, np.nan, r)[()]


def _chance_of_correlation(r: Any, n: int, alternative: Any) -> Any:
    return _chance(r * np.sqrt((n - 2) / ((1 - r) * (1 + r))), float(n - 2), alternative)


@_in_stats
def pearsonr(x: Any, y: Any, *, alternative: Any = "two-sided", axis: Any = 0) -> Any:
    x, y = _paired(x, y, axis)
    if (n := x.shape[-1]) < 2:
        raise ValueError("`x` and `y` must have length at least 2.")
    r = _correlation(x, y) if n > 2 else np.round(_correlation(x, y))
    chance = _chance_of_correlation(r, n, alternative) if n > 2 else np.abs(r)
    more = {"_alternative": alternative, "_n": n, "_x": x, "_y": y, "_axis": -1}
    return _Result("PearsonRResult", 2, statistic=r, pvalue=chance, **more)


def _lines(x: Any, y: Any, name: str) -> tuple[Any, Any]:
    if np.ndim(x) != 1 or np.ndim(y) != 1:
        unsupported(f"`{name}` of anything but two 1-D samples", "call it on each pair")
    return _paired(np.asarray(x, np.float64), np.asarray(y, np.float64), 0)


@_in_stats
def spearmanr(a: Any, b: Any, *, alternative: Any = "two-sided") -> Any:
    a, b = _lines(a, b, "spearmanr")
    r = _correlation(rankdata(a), rankdata(b)) if len(a) else np.float64(np.nan)
    chance = _chance_of_correlation(r, len(a), alternative)
    return _Result("SignificanceResult", 2, statistic=r, pvalue=chance)


@_in_stats
def linregress(x: Any, y: Any, alternative: Any = "two-sided") -> Any:
    x, y = _lines(x, y, "linregress")
    if (n := len(x)) > 1 and np.all(x == x[0]):
        raise ValueError("Cannot calculate a linear regression if all x values are identical")
    u, v = _centered(x), _centered(y)
    slope, r = u @ v / (u @ u), np.clip(u @ v / np.sqrt((u @ u) * (v @ v)), -1, 1)
    if n == 2:
        chance, error = np.float64(y[0] == y[1]) + 0 * slope, 0 * np.abs(slope)
    else:
        chance = _chance_of_correlation(r, n, alternative)
        error = np.sqrt((1 - r * r) * (v @ v) / (u @ u) / (n - 2))
    line = {"slope": slope, "intercept": y.mean() - slope * x.mean(), "rvalue": r}
    errors = {"stderr": error, "intercept_stderr": error * np.sqrt((x * x).mean())}
    return _Result("LinregressResult", 5, **line, pvalue=chance, **errors)
