"""The operators of object detectors."""

from __future__ import annotations

from typing import Any

import numpy as np


def suppress(low: Any, high: Any, scores: Any, limit: Any, overlap: Any, floor: Any) -> Any:
    """Keeps the best boxes of each class that do not overlap a better one. `floor` may be None."""
    batches, classes, boxes = scores.shape
    areas = np.prod(high - low, -1)
    chosen = np.empty((batches * classes * min(max(limit, 0), boxes), 3), np.int64)
    count = 0
    for batch in range(batches):
        for kind in range(classes):
            first = count
            for box in np.argsort(-scores[batch, kind], kind="stable"):
                if count - first >= limit:
                    break
                if floor is not None and not scores[batch, kind, box] > floor:
                    break
                kept = chosen[first:count, 2]
                ends = np.minimum(high[batch, kept], high[batch, box])
                shared = np.prod(
                    np.maximum(ends - np.maximum(low[batch, kept], low[batch, box]), 0), -1
                )
                if not np.any(shared / (areas[batch, kept] + areas[batch, box] - shared) > overlap):
                    chosen[count, 0], chosen[count, 1], chosen[count, 2] = batch, kind, box
                    count += 1
    return chosen[:count]


def _samples(start: Any, extent: Any, bins: int, ratio: int, size: Any) -> tuple[Any, Any, Any]:
    """The two neighbours of each sample of each bin, their weights, and the samples to a bin."""
    count = ratio if ratio > 0 else max(int(np.ceil(extent / bins)), 0)
    steps = np.arange(bins)[:, None] + (np.arange(count) + 0.5) / max(count, 1)
    places = start + steps.astype(extent.dtype) * (extent / bins)
    inside, clamped = (places >= -1) & (places <= size), np.clip(places, 0, size - 1)
    below = clamped.astype(np.int64)
    share = clamped - np.floor(clamped)
    neighbours = np.stack([below, np.minimum(below + 1, size - 1)], -1)
    return neighbours, np.stack([1 - share, share], -1) * inside[..., None], count


def align_regions(
    x: Any, corners: Any, images: Any, shape: tuple[int, int], ratio: int, least: float | None
) -> Any:
    """Averages samples over a grid of bins in each region, which is at least `least` wide."""
    result = np.empty((len(corners), x.shape[1], *shape), x.dtype)
    for region in range(len(corners)):
        left, top, right, bottom = corners[region]
        width, height = right - left, bottom - top
        if least is not None:
            width, height = np.maximum(width, least), np.maximum(height, least)
        rows, row_weights, down = _samples(top, height, shape[0], ratio, x.shape[2])
        columns, column_weights, across = _samples(left, width, shape[1], ratio, x.shape[3])
        near = x[images[region]][:, rows[..., None, None, None], columns]
        terms = near * (row_weights[..., None, None, None] * column_weights)
        result[region] = np.sum(terms, (2, 3, 5, 6)) / max(down * across, 1)
    return result
