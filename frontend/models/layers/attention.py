"""Scaled dot-product attention, its masks, and rotary position embeddings."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.frontend import numbers
from anyshape.frontend.emitter import current
from anyshape.frontend.models.layers.activations import softmax
from anyshape.frontend.models.layers.indexing import concatenate, positions
from anyshape.frontend.models.layers.normalization import widened
from anyshape.frontend.models.layers.packing import is_for_cpu
from anyshape.frontend.models.layers.routines.attention_tiles import attended
from anyshape.frontend.models.reshaping import reshaped
from anyshape.frontend.operands import array, require_equal
from anyshape.frontend.python.calls import call

_FEW_SCORES = 1 << 12  # of a head. If it never has more, a table of them is faster.
_HIDING = 1e30  # A key whose bias lies this far below another's has no share.


def split_heads(x: Any, heads: Any) -> Any:
    """From `[batch, positions, heads * features]` to `[batch, heads, positions, features]`."""
    batch, length, width = x.shape
    return np.swapaxes(reshaped(x, (batch, length, heads, _share(width, heads, "features"))), 1, 2)


def merge_heads(x: Any) -> Any:
    batch, heads, length, width = x.shape
    return reshaped(np.swapaxes(x, 1, 2), (batch, length, heads * width))


def _share(total: Any, heads: Any, what: str) -> Any:
    whole, parts = numbers.size_of(total), numbers.size_of(heads)
    message = (whole, f" {what} cannot be shared equally among ", parts, " heads")
    current().require(dims.lt(0, parts), ValueError, *message)
    current().require(dims.eq(dims.mod(whole, parts), 0), ValueError, *message)
    return total // heads


def key_distances(queries: Any, keys: Any, offset: Any = 0) -> Any:
    """How far each key lies before each query, if the first query is at the position `offset`."""
    return positions(queries)[:, None] + offset - positions(keys)


def score_bias(*masks: Any, dtype: np.dtype[Any]) -> Any:
    """What the masks add to the scores, or None. A boolean one is true where a key counts."""
    total = None
    for mask in (array(each) for each in masks if each is not None):
        term: Any = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
        term = term.astype(dtype, copy=False)
        total = term if total is None else total + term
    return total


def attention(
    query: Any,
    key: Any,
    value: Any,
    *masks: Any,
    causal: bool = False,
    scale: Any = None,
    grouped: bool = False,
    softcap: float = 0.0,
    sinks: Any = None,
) -> Any:
    """Attention over `[..., positions, features]`. A query that sees no key gives zeros.

    With `causal`, query `i` sees keys up to `i`. With `grouped`, each head of the keys serves
    several adjacent heads of queries. Those become the rows of one product, so no key is repeated.
    `sinks` has a further score for each head, which takes a share of the softmax and has no value.
    """
    rows, keys, values = widened(query), widened(key), widened(value)
    given = [array(each) for each in masks if each is not None]
    if is_for_cpu() and _suits_tiles(rows, keys, values, given, grouped):
        factor = rows.shape[-1] ** -0.5 if scale is None else scale
        found = _in_tiles(rows, keys, values, given, grouped, factor, causal, softcap, sinks)
        return found.astype(query.dtype, copy=False)
    shape, bias = rows.shape, score_bias(*given, dtype=rows.dtype)
    is_seen = key_distances(shape[-2], keys.shape[-2]) >= 0 if causal else None
    sinks = None if sinks is None else array(sinks).astype(rows.dtype, copy=False)[:, None, None]
    if grouped:
        rows, bias, is_seen, sinks = (_folded(e, shape, keys) for e in (rows, bias, is_seen, sinks))
    scores = np.matmul(rows, np.swapaxes(keys, -1, -2))
    scores = scores * (shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    if is_seen is not None:
        scores = np.where(is_seen, scores, -np.inf)
    if bias is not None:
        scores = scores + bias
    shares = softmax(scores, -1, safe=True) if sinks is None else _softmax_beside(scores, sinks)
    if grouped and values.sizes[-3] != keys.sizes[-3]:
        shares = _folded(_unfolded(shares, shape), shape, values)
    result = np.matmul(shares, values)
    return (_unfolded(result, shape) if grouped else result).astype(query.dtype, copy=False)


def literal_attention(
    query: Any, key: Any, value: Any, bias: Any, scale: Any, grouped: bool
) -> Any:
    """`softmax(query @ key.mT * scale + bias) @ value` on a CPU, with every NaN that this gives."""
    return _in_tiles(query, key, value, [bias], grouped, scale, is_literal=True)


def _suits_tiles(rows: Any, keys: Any, values: Any, masks: list[Any], grouped: bool) -> bool:
    is_alike = all((e.ndim, e.dtype) == (rows.ndim, rows.dtype) for e in (keys, values))
    if not is_alike or rows.ndim not in (3, 4) or any(e.ndim > rows.ndim for e in masks):
        return False
    if dims.bounds(rows.sizes[-2] * keys.sizes[-2])[1] <= _FEW_SCORES:
        return False
    return not grouped or current().facts.prove(dims.eq(keys.sizes[-3], values.sizes[-3])) is True


def _in_tiles(
    rows: Any,
    keys: Any,
    values: Any,
    masks: list[Any],
    grouped: bool,
    scale: Any,
    causal: bool = False,
    softcap: float = 0.0,
    sinks: Any = None,
    is_literal: bool = False,
) -> Any:
    rank, dtype = rows.ndim, rows.dtype
    rows, keys, values, *masks = (e[(None,) * (4 - e.ndim)] for e in (rows, keys, values, *masks))
    length, total, features = rows.shape[2], keys.shape[2], values.shape[3]
    message = ("the queries ", rows.sizes, " do not suit the keys ", keys.sizes, " and the values ")
    inner = rows.sizes[3], values.sizes[2]
    require_equal(inner, (keys.sizes[3], keys.sizes[2]), *message, values.sizes)
    group = _share(rows.shape[1], keys.shape[1], "query heads") if grouped else 1
    leading = (rows.shape[0], 1 if grouped else rows.shape[1]), keys.shape[:2], values.shape[:2]
    batch, heads = call(np.broadcast_shapes, leading, {})

    def in_groups(x: Any, *last: Any) -> Any:
        if x is None:
            return None
        spread: Any = np.broadcast_to(x, (batch, heads * group, *last))
        return reshaped(spread, (batch, heads, group, *last))

    flags = [each for each in masks if each.dtype == bool]
    is_seen = reduce(operator.and_, flags) if flags else None
    bias = score_bias(*(each for each in masks if each.dtype != bool), dtype=dtype)
    counts = is_seen
    if is_seen is None and bias is not None and bias.sizes[1] == 1 and not causal:
        counts = ~(bias < np.max(bias, -1, keepdims=True, initial=-np.inf) - _HIDING)
    found = attended(
        in_groups(rows, *rows.shape[2:]),
        *(np.broadcast_to(each, (batch, heads, *each.shape[2:])) for each in (keys, values)),
        *(in_groups(each, length, total) for each in (is_seen, bias)),
        in_groups(None if sinks is None else array(sinks).astype(dtype, copy=False)),
        *_spans(counts, batch, length, total),
        bool(causal),
        is_literal,
        scale * 1.0,  # an `int` would have to be a size
        softcap or None,
    )
    whole = found[:, :length]
    result = np.swapaxes(reshaped(whole, (batch, length, heads * group, features)), 1, 2)
    return result[0] if rank == 3 else result


def _spans(counts: Any, batch: Any, length: Any, total: Any) -> list[Any]:
    """For each query of each sample, the first key that counts and the end of those."""
    if counts is None:
        return [None, None]
    places = positions(total)
    firsts = np.min(np.where(counts, places, total), (1, 3), initial=dims.MAX_SIZE)
    ends = np.max(np.where(counts, places + 1, 0), (1, 3), initial=0)
    return [np.broadcast_to(each, (batch, length)) for each in (firsts, ends)]


def _folded(x: Any, queries: tuple[Any, ...], keys: Any) -> Any:
    """Joins each group of heads in what broadcasts against `[..., heads, queries, n]`."""
    group, length = _share(queries[-3], keys.shape[-3], "query heads"), queries[-2]
    if x is None or numbers.size_of(group) == 1:
        return x
    x = x[(None,) * (3 - x.ndim)] if x.ndim < 3 else x
    if x.sizes[-3:-1] == (1, 1):
        return x
    *batch, _, _, width = x.shape
    heads = 1 if x.sizes[-3] == 1 else keys.shape[-3]
    spread: Any = np.broadcast_to(x, (*batch, heads * group, length, width))
    return reshaped(spread, (*batch, heads, group * length, width))


def _unfolded(x: Any, queries: tuple[Any, ...]) -> Any:
    return reshaped(x, (*x.shape[:-3], *queries[-3:-1], x.shape[-1]))


def _softmax_beside(scores: Any, sinks: Any) -> Any:
    top = np.maximum(np.max(scores, -1, keepdims=True, initial=np.finfo(scores.dtype).min), sinks)
    terms = np.exp(scores - top)
    return terms * (1 / (np.sum(terms, -1, keepdims=True) + np.exp(sinks - top)))


def rotary_embedding(x: Any, cos: Any, sin: Any, interleaved: bool) -> Any:
    """Turns a pair of the first features of `x` by each angle, and keeps the others.

    The two of a pair are neighbours if `interleaved`, and otherwise half of the turned ones apart.
    """
    values, count = widened(x), cos.shape[-1]
    turning, width = numbers.size_of(2 * count), values.sizes[-1]
    message = ("cannot rotate ", turning, " features of a head that has ", width)
    current().require(dims.le(turning, width), ValueError, *message)
    if interleaved:
        a, b = values[..., : 2 * count : 2], values[..., 1 : 2 * count : 2]
    else:
        a, b = values[..., :count], values[..., count : 2 * count]
    parts = [a * cos - b * sin, a * sin + b * cos]
    if interleaved:
        pairs: Any = np.stack(parts, -1)
        parts = [reshaped(pairs, (*a.shape[:-1], 2 * count))]
    if turning != width:
        parts.append(values[..., 2 * count :])
    return (concatenate(parts, -1) if parts[1:] else parts[0]).astype(x.dtype, copy=False)
