"""Attention on a CPU, which goes tile by tile and skips the keys that a mask hides."""

import os

import numpy as np
import pytest

import anyshape
from anyshape.frontend.models import layers
from anyshape.frontend.models.layers import packing

SEEDS = range(int(os.environ.get("ANYSHAPE_LAYER_SEEDS", "2")) * 2)
# Samples, heads of keys, queries and keys.
SIZES = [(1, 1, 1, 1), (2, 3, 1, 700), (3, 2, 7, 5), (2, 2, 203, 203), (1, 1, 301, 1300)]
EMPTY = [(0, 2, 3, 3), (2, 2, 0, 4), (2, 2, 3, 0)]
SPECS = "f32[b, h, n, 8]", "f32[b, g, t, 8]", "f32[b, g, t, 5]", "bool[_, _, _, t]"


def compiled(function, *specs):
    with packing.storing(packing.Storage(packs=True)):
        return anyshape.compile(function, *specs)


def attention(q, k, v, *masks, causal=False, softcap=0.0, sinks=None):
    k, v = (each.astype(float).repeat(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = q @ k.swapaxes(2, 3) * 0.7
    scores = softcap * np.tanh(scores / softcap) if softcap else scores
    for mask in (*masks, *[np.tri(*scores.shape[2:], dtype=bool)] * causal):
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    extra = -np.inf if sinks is None else sinks[:, None, None]
    top = np.maximum(scores.max(-1, keepdims=True, initial=-1e300), extra)
    terms = np.exp(scores - top)
    return terms @ v / np.maximum(terms.sum(-1, keepdims=True) + np.exp(extra - top), 1)


def random_mask(rng, b, h, n, t):
    """A band, padding on either side, or noise. Some queries see no key."""
    first, end = rng.integers(t + 1, size=(2, b, 1, 1, 1))
    distances = np.arange(n)[:, None] + t - n - np.arange(t)
    masks = [
        ((distances >= 0) & (distances <= rng.integers(t + 1)))[None, None],
        (first // 2 <= np.arange(t)) & (np.arange(t) <= end),
        (first <= np.arange(t)) & (distances >= 0),
        rng.random((1, h, n, t)) < rng.choice([0.002, 0.5]),
    ]
    return masks[rng.integers(len(masks))]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_masks_and_options(seed):
    rng = np.random.default_rng(seed)
    kind = ["flags", "finite", "both", "none"][seed % 4]
    causal = kind == "none" or (seed > 3 and bool(rng.integers(2)))
    softcap, has_sinks = float(rng.choice([0, 3])), bool(rng.integers(2))

    def masks_of(flags, bias):
        return {"flags": [flags], "finite": [bias], "both": [bias, flags], "none": []}[kind]

    def ours(q, k, v, flags, bias, sinks):
        options = {"causal": causal, "softcap": softcap, "sinks": sinks if has_sinks else None}
        return layers.attention(q, k, v, *masks_of(flags, bias), scale=0.7, grouped=True, **options)

    exe = compiled(ours, *SPECS, "f32[_, 1, _, t]", "f32[h]")
    for b, g, n, t in SIZES * 3 + EMPTY:
        h = g * rng.choice([1, 3])
        q, k, v, sinks = (
            rng.standard_normal(shape, np.float32)
            for shape in ((b, h, n, 8), (b, g, t, 8), (b, g, t, 5), h)
        )
        flags, shown = random_mask(rng, b, h, n, t), random_mask(rng, b, 1, n, t)
        hidden = rng.choice(np.float32([-np.inf, np.finfo(np.float32).min]))
        bias = np.where(shown, rng.standard_normal(shown.shape, np.float32), hidden)
        options = {"causal": causal, "softcap": softcap, "sinks": sinks if has_sinks else None}
        wanted = attention(q, k, v, *masks_of(flags, bias), **options)
        found = exe(q, np.asfortranarray(k) if rng.integers(2) else k, v, flags, bias, sinks)
        np.testing.assert_allclose(found, wanted.astype(np.float32), 0, 2e-5, strict=True)


def test_hidden_keys_are_not_read_and_scores_get_no_table():
    exe = compiled(lambda q, k, v, mask: layers.attention(q, k, v, mask, scale=0.7), *SPECS)
    rng = np.random.default_rng(0)
    q, k, v = (
        rng.standard_normal(shape, np.float32)
        for shape in ((2, 2, 500, 8), (2, 1, 9000, 8), (2, 1, 9000, 5))
    )
    mask = np.arange(9000) < np.reshape([8000, 30], (2, 1, 1, 1))
    wanted = attention(q[:, :, :9], k, v, mask)
    v[0, :, 8000:] = v[1, :, 30:] = np.nan
    before = anyshape.allocation_stats(reset=True)["live_bytes"]
    np.testing.assert_allclose(exe(q, k, v, mask)[:, :, :9], wanted, 0, 2e-5)
    assert anyshape.allocation_stats()["peak_bytes"] - before < 96 * 8000 * 4
    q[0, 0, 1, 0] = np.nan
    assert np.isnan(exe(q, k, v, mask)).sum() == 5
    with pytest.raises(ValueError, match="broadcast"):
        exe(q, k, v, mask.repeat(3, 2))
