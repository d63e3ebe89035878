"""Attention for a CPU, in one pass over the keys.

A tile is some queries of the heads that share their keys. It takes those keys a block at a time,
and keeps a running maximum, total and result, so its scores never leave the cache.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.numpy.shortcuts import as_size, box_of, worth_threads
from anyshape.frontend.subroutines import subroutine

_ROWS = 96  # of a tile, at least. Each packs its keys again.
_SCORES = 48 << 10  # of a block, which keeps them in the second-level cache
_READING_ROWS = 16  # fetching a key takes as long as multiplying it by this many rows
_LEAST_WORK = 8 << 10  # in scores. With less for each head, a tile takes all heads.
_STRIP, _COLUMNS = 6, 64  # of the matmul's widest register tile
_TAME = 1e27  # A smaller score cannot make up for a bias that hides its key.


@subroutine
def attended(
    queries: Any,
    keys: Any,
    values: Any,
    is_seen: Any,
    bias: Any,
    sinks: Any,
    firsts: Any,
    ends: Any,
    is_causal: bool,
    is_literal: bool,
    scale: Any,
    softcap: Any,
) -> Any:
    """`queries`, `is_seen` and `bias` are `[batch, heads, group, queries, n]`, `sinks` lacks the
    last two axes, and the keys and values the group. Of each sample's queries, only the keys from
    `firsts` up to `ends` count. The result is `[batch, queries, heads, group, features]`, and
    may have surplus queries.

    A query that sees no key gives zeros, or NaN with `is_literal`."""
    batch, heads, group, length, depth = queries.shape
    total, features = values.shape[2:]
    parts = max(length * group // max(_ROWS, 2 * depth), 1)
    width = as_size(max(min(-(-length // (parts * _STRIP)) * _STRIP, length), 1))
    blocks = as_size(-(-length // width))
    is_light = (group * width + _READING_ROWS) * total < _LEAST_WORK
    taken, bands = as_size(heads if is_light else 1), as_size(1 if is_light else heads)
    step = as_size(max(_SCORES // max(taken * group * width, 1) // _COLUMNS, 1) * _COLUMNS)
    shape, dtype = (as_size(batch * bands * blocks), taken, group, width), queries.dtype
    tops, sums = np.full((*shape, 1), np.finfo(dtype).min, dtype), np.zeros((*shape, 1), dtype)
    results = np.zeros((*shape, features), dtype)
    skips = not is_literal or (blocks > 1 and _is_tame(queries, keys, values, scale))
    for number in range(shape[0]):
        worth_threads()
        sample, band = as_size(number // blocks // bands), number // blocks % bands
        row = as_size((blocks - 1 - number % blocks) * width)  # if causal, the longest comes first
        count, first, end = as_size(min(width, length - row)), 0, total
        if ends is not None and skips:
            first, end = total, 0
            for query in range(row, row + count):
                first = min(first, int(box_of(firsts, sample, query)))
                end = max(end, int(box_of(ends, sample, query)))
        if is_causal:
            end = min(end, row + count)
        shared = sample, (as_size(band * taken), taken)
        own = *shared, (0, group), (row, count)
        tile = number, (0, taken), (0, group), (0, count)
        top, total_so_far = box_of(tops, *tile, (0, 1)), box_of(sums, *tile, (0, 1))
        result = box_of(results, *tile, (0, features))
        for start in range(first, end, step):
            some = as_size(start), as_size(min(step, end - start))
            columns = box_of(keys, *shared, some, (0, depth))[:, None]
            scores = (box_of(queries, *own, (0, depth)) @ np.swapaxes(columns, 2, 3)) * scale
            if softcap is not None:
                scores = softcap * np.tanh(scores / softcap)
            if bias is not None:
                scores = scores + box_of(bias, *own, some)
            if is_seen is not None:
                scores = np.where(box_of(is_seen, *own, some), scores, -np.inf)
            if is_causal:
                last = np.minimum(np.arange(count) + (row - start), step).astype(np.int32)
                places = np.arange(some[1]).astype(np.int32)  # which take half the registers
                scores = np.where(places <= last[:, None], scores, -np.inf)
            higher = np.maximum(top, scores.max(-1, keepdims=True, initial=-np.inf))
            terms, kept = np.exp(scores - higher), np.exp(top - higher)
            total_so_far[...] = total_so_far * kept + terms.sum(-1, keepdims=True)
            top[...] = higher
            weighted = terms @ box_of(values, *shared, some, (0, features))[:, None]
            result[...] = result * kept + weighted
    apart = batch, bands, blocks, taken, group, width
    tops, sums = tops.reshape(*apart, 1), sums.reshape(*apart, 1)
    # Any row that sees a key has a term of 1.
    shares = 1 / np.maximum(sums, int(not is_literal or total == 0))
    if sinks is not None:
        extra = sinks.reshape(batch, bands, 1, taken, group, 1, 1)
        higher = np.maximum(tops, extra)
        kept = np.exp(tops - higher)
        shares = kept / np.maximum(sums * kept + np.exp(extra - higher), 1)
    found = (results.reshape(*apart, features) * shares)[:, :, ::-1]
    ordered = found.transpose(0, 2, 5, 1, 3, 4, 6).copy()
    return ordered.reshape(batch, blocks * width, heads, group, features)


def _is_tame(queries: Any, keys: Any, values: Any, scale: Any) -> bool:
    """Whether hidden keys add exactly nothing, which an infinity or NaN would not."""
    longest = float(_largest(queries)) * float(_largest(keys)) * keys.shape[3]
    return bool(longest * max(abs(scale), 1) < _TAME and _largest(values) < np.inf)


def _largest(x: Any) -> Any:
    return np.abs(x).max(initial=0)
