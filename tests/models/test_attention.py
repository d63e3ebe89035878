"""Attention on a CPU, which goes tile by tile and skips the keys that a mask hides."""

import itertools
import os

import numpy as np
import pytest

import anyshape
from anyshape.frontend.models import layers
from anyshape.frontend.models.layers import packing
from anyshape.passes.pipeline import run_passes
from anyshape.tracing import trace
from support.onnx_models import normal, parse

SEEDS = range(int(os.environ.get("ANYSHAPE_LAYER_SEEDS", "2")) + 1)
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
    causal = seed % 4 > 1 if seed < 4 else bool(rng.integers(2))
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


def test_the_threads_share_the_tiles_at_once():
    with packing.storing(packing.Storage(packs=True)):
        text = trace(lambda q, k, v: layers.attention(q, k, v), SPECS[:3]).text
    names = "loops-to-scf", "fold-buffers", "simplify", "fuse", "share-loops"
    assert "least = 0" in run_passes(text, *names)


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


SPELT_OUT = """g (float[b, 6, n, 8] q, float[b, 2, t, 8] k, float[b, 2, t, 8] v,
    float[c, 1, m, t] mask) => (float[b, 6, n, 8] y) {{
    batch = Shape <end = 1> (k)
    length = Shape <start = 2> (k)
    apart = Concat <axis = 0> (batch, groups, length)
    merged = Concat <axis = 0> (batch, heads, length)
    {repeating}
    columns = Transpose <perm = [0, 1, 3, 2]> (keys)
    products = MatMul(q, columns)
    scores = Div(products, root)
    masked = Add(scores, mask)
    shares = Softmax <axis = -1> (masked)
    same = Cast <to = 1> (shares)
    y = MatMul(same, values)
}}"""
REPEATING = "{0}1 = Unsqueeze({0}, {2}) {0}2 = Expand({0}1, apart) {1} = Reshape({0}2, merged) "


@pytest.mark.parametrize("axis", [2, 1])
def test_attention_that_an_exporter_has_spelt_out(axis):
    """Along axis 1, the heads are tiled and not repeated."""
    repeating = REPEATING.format("k", "keys", "axis") + REPEATING.format("v", "values", "axis")
    weights = {"groups": [2, 3] if axis == 2 else [3, 2], "heads": [6], "axis": [axis]}
    model = parse(SPELT_OUT.format(repeating=repeating), 17, weights | {"root": np.float32(3)})
    exe, rng = anyshape.compile_model(model), np.random.default_rng(0)
    assert any("minimum.reduce" in each.text for each in exe.artifact.kernels) == (axis == 2)
    for (b, _, n, t), hidden, spoilt in itertools.product(SIZES, (-np.inf, -3e38), "qkv-"):
        feed = {"q": normal(b, 6, n, 8), "k": normal(b, 2, t, 8), "v": normal(b, 2, t, 8, seed=1)}
        feed["mask"] = np.where(random_mask(rng, b, 1, n, t), 0, np.float32(hidden))
        if spoilt in feed:
            feed[spoilt][0, 1, -1, 0] = np.nan
        k, v = (np.stack([feed[name]] * 3, axis).reshape(b, 6, t, 8) for name in "kv")
        scores = feed["q"] @ k.swapaxes(2, 3) / 3 + feed["mask"]
        with np.errstate(invalid="ignore"):
            terms = np.exp(scores - scores.max(-1, keepdims=True))
        np.testing.assert_allclose(exe(**feed)["y"], terms @ v / terms.sum(-1)[..., None], 0, 2e-5)
