"""The random operators. Their draws are not ONNX Runtime's, so it is their laws that count."""

import numpy as np
import pytest

import anyshape
from support.onnx_models import normal, parse


def test_each_distribution_also_after_saving(tmp_path):
    text = """g (float[n] p, float[m, k] logits) => (a, b, c, d, e, f) {
        a = RandomNormalLike<mean = 2.0, scale = 3.0>(p)
        b = RandomUniformLike<low = -1.0, high = 3.0, dtype = 11>(p)
        c = Bernoulli<dtype = 9>(p)
        d = Multinomial<sample_size = 20000>(logits)
        e = RandomNormal<shape = [2, 3], seed = 0.5, dtype = 10>()
        f = RandomUniform<shape = [2, 3]>()
    }"""
    exe = anyshape.compile_model(parse(text))
    exe.save(tmp_path / "random.ash")
    chances, logits = np.full(40001, 0.2, np.float32), np.float32([[0, -np.inf, 1], [9, 9, np.nan]])
    first, second = exe(chances, logits), anyshape.load(tmp_path / "random.ash")(chances, logits)
    assert not np.array_equal(first["e"], exe(chances, logits)["e"])
    assert [each.dtype.char for each in second.values()] == list("fd?ief")
    assert [name for name in first if np.array_equal(first[name], second[name])] == ["e"]
    a, b, c, d, _, _ = second.values()
    # The margins are over six standard errors.
    assert [a.mean(), a.std(), b.mean(), b.min(), b.max()] == pytest.approx(
        [2, 3, 1, -1, 3], abs=0.1
    )
    shares = [c.mean(), *(np.bincount(d[0]) / 20000), *(np.bincount(d[1]) / 20000)]
    assert shares == pytest.approx([0.2, 0.269, 0, 0.731, 0.5, 0.5], abs=0.025)
    for n in (0, 1):
        found = exe(chances[:n], np.zeros((n, 1), np.float32))
        assert (found["a"].shape, found["d"].shape, found["d"].any()) == ((n,), (n, 20000), False)
    with pytest.raises(ValueError, match="no class with a finite logit"):
        exe(chances, np.float32([[-np.inf]]))


def test_a_seeded_node_goes_on_with_each_iteration_and_each_call():
    text = """g (int64 count) => (rows) {
        rows = Loop(count, "") <body = step (int64 i, bool on) => (bool more, float[4] row) {
            more = Identity(on)
            row = RandomNormal<shape = [4], seed = 3.0>()
        }>
    }"""
    exe = anyshape.compile_model(parse(text))
    rows = exe(5)["rows"]
    assert len(np.unique(rows)) == 20
    again = anyshape.compile_model(parse(text))
    assert again.cache_hit
    np.testing.assert_array_equal(again(3)["rows"], rows[:3])
    copy = anyshape.load(again.artifact.to_bytes())
    for each in (again, copy):
        np.testing.assert_array_equal(each(2)["rows"], rows[3:])


def test_dropout_in_training_and_out_of_it():
    text = (
        "g (float[n, 3] x, float r, bool on) => (y, mask) { y, mask = Dropout<seed = 7>(x, r, on) }"
    )
    exe, state = anyshape.compile_model(parse(text)), np.random.RandomState(7)
    for n, ratio, on in (0, 0.5, True), (1, 0.0, True), (333, 0.25, True), (5, 0.25, False):
        x, share = normal(n, 3), ratio * on
        y, mask = exe(x, ratio, on).values()
        np.testing.assert_array_equal(mask, state.random((n, 3)) >= share)
        np.testing.assert_allclose(y, x * mask / (1 - share), 1e-6)
    with pytest.raises(ValueError, match="below 1"):
        exe(x, 1.0, True)
