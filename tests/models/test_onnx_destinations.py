"""Outputs that are written to the caller's arrays, as for a cache that grows in place."""

import numpy as np
import pytest

import anyshape
from support.onnx_models import normal, parse, session

CACHE = "f32[n, 2, _, 8]"
DECODER = """g (float[n, s, 48] q, float[n, s, 16] k, float[n, 2, p, 8] old_k,
    float[n, 2, p, 8] old_v{inputs}) => (float[n, s, ?] y, float[n, 2, ?, 8] new_k,
    float[n, 2, ?, 8] new_v) {{ v = Neg(k) {nodes} }}"""
NODES = {
    "Concat": """k1 = Reshape(k, split) k2 = Transpose<perm = [0, 2, 1, 3]>(k1) v2 = Neg(k2)
        new_k = Concat<axis = 2>(old_k, k2) new_v = Concat<axis = -2>(old_v, v2)
        t = Transpose<perm = [0, 1, 3, 2]>(new_k) m = MatMul(k2, t) w = Softmax(m)
        o = MatMul(w, new_v) y = ReduceSum<keepdims = 0>(o, heads)""",
    "Attention": """y, new_k, new_v = Attention<q_num_heads = 6, kv_num_heads = 2, is_causal = 1>(
        q, k, v, , old_k, old_v)""",
    "MultiHeadAttention": """y, new_k, new_v = com.microsoft.MultiHeadAttention<num_heads = 2>(
        k, k, v, , , , old_k, old_v)""",
}


def compiled(model):
    return anyshape.compile_model(model, inputs=dict.fromkeys(["new_k", "new_v"], CACHE))


def assert_step(exe, reference, feed, **destinations):
    wanted = reference.run(None, {name: np.array(x) for name, x in feed.items()})
    found = exe(**feed, **destinations)
    assert all(found[name] is array for name, array in destinations.items())
    for ours, theirs in zip(found.values(), wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, 0, 1e-5, strict=True)


@pytest.mark.parametrize("kind", NODES)
def test_a_cache_that_grows(kind):
    weights = {"split": [0, 0, 2, 8], "heads": [1]} if kind == "Concat" else None
    model = parse(DECODER.format(inputs="", nodes=NODES[kind]), 23, weights)
    exe, reference = compiled(model), session(model)
    room, p = np.full((2, 3, 2, 400, 8), np.nan, np.float32), 0
    for s in (5, 1, 1, 300, 1):
        feed = {"q": normal(3, s, 48), "k": normal(3, s, 16, seed=p)}
        old, new = room[..., :p, :], room[..., : p + s, :]
        feed |= {"old_k": old[0], "old_v": old[1]}
        apart = np.empty(new.shape, np.float32, "F")
        assert_step(exe, reference, feed, new_k=apart[0], new_v=apart[1])
        assert_step(exe, reference, feed, new_k=new[0], new_v=new[1])
        p += s
    assert np.isnan(room[..., p:, :]).all()
    with pytest.raises(ValueError, match="but the array for it has"):
        exe(**feed, new_k=room[0], new_v=room[1])
    new.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        exe(**feed, new_k=new[0], new_v=new[1])


def test_a_cache_with_room_and_samples_of_different_lengths():
    nodes = """y, new_k, new_v = com.microsoft.GroupQueryAttention<num_heads = 6, kv_num_heads = 2>(
        q, k, v, old_k, old_v, last, total)"""
    model = parse(DECODER.format(inputs=", int32[n] last, int32 total", nodes=nodes))
    exe, reference = compiled(model), session(model)
    room = np.full((2, 2, 2, 30, 8), np.nan, np.float32)
    keys, values = room
    for s, lengths in (7, [7, 4]), (1, [8, 5]), (1, [9, 6]):
        total = np.array(max(lengths), np.int32)
        feed = {"q": normal(2, s, 48), "k": normal(2, s, 16, seed=int(total))}
        feed |= {"last": np.int32(lengths) - 1, "total": total}
        clean = np.nan_to_num(room)
        wanted, *caches = reference.run(None, feed | {"old_k": clean[0], "old_v": clean[1]})
        for new in np.empty_like(room), room:
            found = exe(**feed, old_k=keys, old_v=values, new_k=new[0], new_v=new[1])["y"]
            for sample, length in enumerate(lengths):
                np.testing.assert_allclose(found[sample, :length], wanted[sample, :length], 0, 1e-5)
                for ours, theirs in zip(new, caches, strict=True):
                    np.testing.assert_array_equal(
                        ours[sample, :, :length], theirs[sample, :, :length]
                    )
    assert np.isnan(room[..., 9:, :]).all()


def test_destinations_that_overlap_the_inputs():
    text = """g (float[n] a, float[m] b) => (float[?] joined) { joined = Concat<axis = 0>(a, b) }"""
    exe = anyshape.compile_model(parse(text), inputs={"joined": "f32[_]"})
    rng = np.random.default_rng(0)
    for _ in range(300):
        memory, (n, m) = normal(300), rng.choice([0, 1, 2, 33], 2)
        a, b, out = (memory[rng.integers(3) :: rng.integers(1, 3)][:k] for k in (n, m, n + m))
        wanted = np.concatenate([a, b])
        np.testing.assert_array_equal(exe(a, b, out)["joined"], wanted)


def test_any_output_may_have_a_destination():
    text = "g (float[n] a, float[n] b) => (x, y, z) { x = Neg(b) y = Identity(a) z = Identity(b) }"
    exe = anyshape.compile_model(parse(text), inputs={"x": "f32[n]", "y": "f32[_]"})
    a, b = normal(5), normal(5, seed=1)
    wanted = [-b, a.copy(), b.copy()]
    np.testing.assert_array_equal(list(exe(a, b, a, b).values()), wanted)
    with pytest.raises(ValueError, match="the output has shape"):
        exe(a, b, a, b[1:])
    for spec in "f64[n]", "f32[n, n]", "int":
        with pytest.raises(anyshape.SpecError, match="output 'x'"):
            anyshape.compile_model(parse(text), inputs={"x": spec})
