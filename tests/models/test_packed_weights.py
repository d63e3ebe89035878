"""Products with known weights: their generated kernels, their storage, and `weights=`."""

import os
import re
from dataclasses import replace

import numpy as np
import pytest

import anyshape
from anyshape.passes import pipeline, toolchain
from anyshape.passes.cpu import microkernels, packed_gemm
from anyshape.runtime.targets import resolve_target
from support.onnx_models import assert_agrees, check, normal, parse, session
from support.random_layers import KINDS, random_layer

SEEDS = range(int(os.environ.get("ANYSHAPE_LAYER_SEEDS", "2")))


def assert_right(layer, **options):
    exe = anyshape.compile_model(layer.model, **options)
    for x in layer.inputs:
        [found], wanted = exe(x).values(), layer.answer(x)
        assert found.shape == wanted.shape and found.flags.c_contiguous
        scale = np.abs(wanted).max(initial=0)
        np.testing.assert_allclose(found, wanted, 0, layer.tolerance * (scale + 1))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.one_in(2)
def test_random_layers(kind, seed):
    assert_right(random_layer(kind, seed))


@pytest.mark.parametrize("kind", ["qdq", "nbits", "conv-qdq"])
def test_without_epilogues(kind):
    assert_right(random_layer(kind, 100), disable=["fuse-epilogues"])


@pytest.mark.parametrize("kind", ["f32", "integer", "nbits", "tied", "conv-qdq"])
def test_on_a_gpu(kind):
    layer = random_layer(kind, 101)
    assert_right(layer._replace(inputs=layer.inputs[:3]), target="cuda:sim")


@pytest.mark.parametrize(
    ("bits", "tiles"), [(128, "IntegerTiles"), (256, "PairTiles"), (512, "PairTiles")]
)
def test_the_tiles_of_other_processors(bits, tiles, monkeypatch, empty_cache):
    """LLVM cuts their vectors to the width of this one."""

    def lowering(target):
        return packed_gemm.PackedGemms(replace(target, vector_bits=bits))

    monkeypatch.setattr(pipeline, "PackedGemms", lowering)
    for name in ("VnniTiles", "ByteTiles", "PairTiles", "DotTiles"):
        monkeypatch.setattr(packed_gemm, name, getattr(microkernels, tiles))
    monkeypatch.setattr(packed_gemm, "DepthwisePairTiles", microkernels.DepthwiseByteTiles)
    depthwise = [("conv-depthwise-integer", 104)] * (bits == 128)
    for kind, seed in (("integer", 102), ("nbits", 103), *depthwise):
        assert_right(random_layer(kind, seed))


def bytes_model(weight):
    k, n = weight.shape
    text = f"g (uint8[m, {k}] x) => (int32[m, {n}] y) {{ y = MatMulInteger(x, w) }}"
    return parse(text, weights={"w": weight})


@pytest.mark.parametrize("extreme", [-128, -65, -64, 64, 65, 127])
def test_sums_of_bytes_never_saturate(extreme):
    exe = anyshape.compile_model(bytes_model(np.full((1024, 80), extreme, np.int8)))
    for rows in (1, 9):
        assert (exe(np.full((rows, 1024), 255, np.uint8))["y"] == 255 * extreme * 1024).all()


@pytest.mark.parametrize("name", ["cpu:x86-64-v3", "cpu:x86-64-v4"])
def test_vnni_takes_the_rows_as_its_unsigned_factor(name):
    target, model = resolve_target(name), bytes_model(np.ones((64, 64), np.int8))
    llvm = anyshape.explain(model, target=name).stages["llvm"]
    code = toolchain.compile_llvm_ir(llvm, target.triple, target.cpu, "asm").decode()
    broadcast, checked = set(), 0
    for line in code.splitlines():
        registers = re.findall(r"%[yz]mm\d+", line.partition("#")[0])
        if "vpdpbusd" in line:  # signed, unsigned, sums
            assert registers[-2] in broadcast, line
            checked += 1
        if registers:
            (broadcast.add if "vpbroadcastd" in line else broadcast.discard)(registers[-1])
    assert checked > 30


LANGUAGE_MODEL = """
g (int64[n] ids) => (float[n, 1000] y) {
    rows = Gather(table, ids)
    wide = MatMul(rows, up)
    active = Relu(wide)
    narrow = MatMul(active, down)
    y = MatMul(narrow, head)
}"""


def language_model(table=None):
    table = normal(1000, 128) if table is None else table
    weights = {"up": normal(128, 640), "down": normal(640, 128), "head": table.T.copy()}
    return parse(LANGUAGE_MODEL, weights=weights | {"table": table})


def stored_bytes(exe):
    return sum(weight.nbytes for weight in exe.artifact.weights)


@pytest.mark.parametrize(
    ("weights", "share", "error"),
    [(None, 1.01, 1e-5), ("bf16", 0.51, 0.005), ("int8", 0.27, 0.02), ("int4", 0.22, 0.2)],
)
def test_compact_weights_are_small_close_and_tied(weights, share, error, tmp_path):
    model, ids = language_model(), np.arange(-3, 40)
    anyshape.compile_model(model, weights=weights).save(tmp_path / "m.ash")
    exe, [wanted] = anyshape.load(tmp_path / "m.ash"), session(model).run(None, {"ids": ids})
    assert stored_bytes(exe) < share * 4 * 128 * (1000 + 2 * 640)
    for count in (1, len(ids)):
        difference = exe(ids[:count])["y"] - wanted[:count]
        assert np.linalg.norm(difference) < error * np.linalg.norm(wanted[:count])
    with pytest.raises(IndexError, match="index 1000 is out of bounds"):
        exe(np.array([1000]))


def test_weights_that_differ_in_one_place_are_not_tied():
    model = language_model()
    [head] = (each for each in model.graph.initializer if each.name == "head")
    head.raw_data = np.float32(9).tobytes() + head.raw_data[4:]
    check(model, [np.arange(5)])


def test_compact_weights_keep_zeros_and_infinities():
    weight = normal(64, 64)
    weight[:, 3], text = 0, "g (float[m, 64] x) => (float[m, 64] y) { y = MatMul(x, w) }"
    x = np.ones((5, 64), np.float32)
    assert not anyshape.compile_model(parse(text, weights={"w": weight}), weights="int4")(x)["y"][
        :, 3
    ].any()
    weight[0, 0] = -np.inf
    found = anyshape.compile_model(parse(text, weights={"w": weight}), weights="int8")(x)["y"]
    np.testing.assert_allclose(found, x @ weight, atol=1e-4)


def test_other_settings_of_weights_are_refused():
    with pytest.raises(anyshape.SpecError, match="one of int8, int4, bf16, not 'fp8'"):
        anyshape.compile_model(language_model(), weights="fp8")
    with pytest.raises(anyshape.UnsupportedError, match="for a CPU"):
        anyshape.compile_model(language_model(), "cuda", weights="int8")


def test_an_epilogue_is_part_of_its_product():
    exe = anyshape.compile_model(language_model())
    [fused] = (
        each
        for each in exe.profile(np.arange(300)).kernels
        if "maximum" in each.text and "matmul" in each.text
    )
    assert fused.runs == 1 and fused.seconds > 0


def test_a_kernel_that_reads_two_products_and_a_part_of_each():
    text = """g (float[b, n, 64] x) => (float[b, ?, 70] y) {
        p = MatMul(x, w)
        q = MatMul(x, v)
        both = Mul(p, q)
        y = Slice(both, starts, ends, axes)
    }"""
    ranges = {"starts": [0, 0], "ends": [-1, 70], "axes": [1, 2]}
    model = parse(text, weights={"w": normal(64, 150), "v": normal(64, 150, seed=1), **ranges})
    check(model, *([normal(b, n, 64)] for b, n in ((1, 1), (2, 2), (3, 50), (1, 900))))


def test_epilogues_whose_operands_are_broadcast_strided_or_looked_up():
    text = """g (float[b, n, 64] x, float[c, m, 70] other, int64[70] places) => (y, z) {
        p = MatMul(x, w)
        y = Add(p, other)
        q = MatMul(x, v)
        picked = Gather(table, places)
        above = Greater(q, picked)
        z = Where(above, places, zero)
    }"""
    weights = {"w": normal(64, 70), "v": normal(64, 70, seed=1).round(), "table": normal(9)}
    model = parse(text, weights=weights | {"zero": 0})
    calls = []
    for b, n in (1, 1), (1, 7), (3, 50):
        whole = normal(b, n, 70)
        for other in whole, whole[:1, :1], np.asfortranarray(whole), whole[:, ::-1, ::-1]:
            calls.append([normal(b, n, 64).round(), other, np.arange(70) % 9])
    check(model, *calls)


@pytest.mark.parametrize("rows", ["9, 1", "1, 5, 1", "b, 1, 1", "1"])
def test_rows_with_constant_sizes_of_1(rows):
    text = f"g (float[{rows}, 64] x) => (float[{rows}, 80] y) {{ y = MatMul(x, w) }}"
    shape = [7 if size == "b" else int(size) for size in rows.split(", ")]
    check(parse(text, weights={"w": normal(64, 80)}), [normal(*shape, 64)])


GROUPED_ATTENTION = """
g (float[b, 6, n, 8] q, float[b, 2, t, 8] k, float[b, 2, t, 8] v) => (float[b, 6, n, 8] y) {
    batch = Shape <end = 1> (k)
    length = Shape <start = 2> (k)
    apart = Concat <axis = 0> (batch, groups, length)
    merged = Concat <axis = 0> (batch, heads, length)
    k1 = Unsqueeze(k, two)
    k2 = Expand(k1, apart)
    k3 = Reshape <allowzero = 1> (k2, merged)
    k4 = Transpose <perm = [0, 1, 3, 2]> (k3)
    v1 = Unsqueeze(v, two)
    v2 = Expand(v1, apart)
    v3 = Reshape <allowzero = 1> (v2, merged)
    scores = MatMul(q, k4)
    shares = Softmax(scores)
    y = MatMul(shares, v3)
}"""


def test_repeated_keys_are_not_copied():
    model = parse(GROUPED_ATTENTION, weights={"groups": [2, 3], "heads": [6], "two": [2]})
    exe, reference = anyshape.compile_model(model), session(model)
    for b, n, t in ((1, 1, 1), (3, 1, 50), (2, 7, 9), (2, 250, 130), (1, 0, 4)):
        inputs = [
            normal(b, 6, n, 8),
            np.asfortranarray(normal(b, 2, t, 8)),
            normal(b, 2, t, 8, seed=1),
        ]
        assert_agrees(exe, reference, inputs)
    stages = anyshape.explain(model).stages
    assert "ash.reshape" in stages["fuse"] and "ash.reshape" not in stages["index-repeats"]


@pytest.mark.parametrize(
    "node",
    [
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, scales, zeros, bias)",
        "q, s, z = DynamicQuantizeLinear(x) "
        "y = com.microsoft.MatMulIntegerToFloat(q, w, s, scales, z, zeros, bias)",
        "q = QuantizeLinear(x, unit, point) "
        "y = com.microsoft.QGemm <alpha = 0.5> (q, unit, point, w, scales, zeros, sums)",
        "q = QuantizeLinear(x, unit, point) "
        "r = com.microsoft.QGemm <transB = 1> "
        "(q, unit, point, w, scales, zeros, sums, step, point) "
        "y = DequantizeLinear(r, step, point)",
        "a = Abs(x) b = Cast <to = 7> (a) c = com.microsoft.GatherBlockQuantized <block_size = 16> "
        "(octets, b, blocks) y = ReduceSum <keepdims = 0> (c, one)",
    ],
)
def test_onnx_runtimes_quantized_operators(node):
    rng = np.random.default_rng(0)
    weights = {
        "w": rng.integers(-60, 60, (48, 48), np.int8),
        "scales": np.abs(normal(48)) / 64,
        "zeros": rng.integers(-3, 3, 48, np.int8),
        "bias": normal(48),
        "sums": rng.integers(-999, 999, 48, np.int32),
        "unit": np.float32(1 / 32),
        "step": np.float32(1 / 4),
        "point": np.uint8(121),
        "octets": rng.integers(0, 256, (9, 24), np.uint8),
        "blocks": normal(9, 3),
        "one": [1],
    }
    used = {name: value for name, value in weights.items() if re.search(rf"\b{name}\b", node)}
    model = parse(f"g (float[m, 48] x) => (float[m, 48] y) {{ {node} }}", weights=used)
    model.opset_import.add(domain="com.microsoft", version=1)
    check(model, [normal(1, 48)], [normal(21, 48)])
