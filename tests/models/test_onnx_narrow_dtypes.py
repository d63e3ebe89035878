"""Inputs, outputs and casts in the dtypes of `ml_dtypes`."""

import sys

import ml_dtypes
import numpy as np
import onnx
import pytest

import anyshape
from anyshape import ArtifactError, SpecError, UnsupportedError
from anyshape.export.libraries import export
from support.onnx_models import check, normal, parse

FLOATS = [
    "bfloat16",
    "float8e4m3fn",
    "float8e4m3fnuz",
    "float8e5m2",
    "float8e5m2fnuz",
    "float4e2m1",
]


def code_of(name):
    return onnx.TensorProto.DataType.Value(name.upper())


def dtype_of(name):
    return onnx.helper.tensor_dtype_to_np_dtype(code_of(name))


def every_value(name):
    dtype = dtype_of(name)
    bits = (ml_dtypes.iinfo if "int" in name else ml_dtypes.finfo)(dtype).bits
    return np.arange(2**bits).astype(f"u{dtype.itemsize}").view(dtype)


def assert_identical(ours, theirs):
    """Zeros keep their signs, and any NaN is as good as another."""
    assert ours.dtype == theirs.dtype
    with np.errstate(invalid="ignore"):
        ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
    np.testing.assert_array_equal(ours, theirs, strict=True)
    np.testing.assert_array_equal(np.signbit(ours[ours == 0]), np.signbit(theirs[ours == 0]))


def test_every_value_goes_in_and_comes_out():
    names = [*FLOATS, "float8e8m0", "int4", "uint4", "int2", "uint2"]
    inputs = ", ".join(f"{name}[?] x{k}" for k, name in enumerate(names))
    outputs = ", ".join(f"{name}[?] y{k}, float[?] z{k}" for k, name in enumerate(names))
    nodes = (f"y{k} = Concat<axis = 0>(x{k}, x{k}) z{k} = Cast<to = 1>(x{k})" for k in range(11))
    exe = anyshape.compile_model(parse(f"g ({inputs}) => ({outputs}) {{ {' '.join(nodes)} }}", 25))
    for part in slice(None), slice(0), slice(1, 2), slice(None, None, -3):
        given = [every_value(name)[part] for name in names]
        found = exe(*given)
        for k, each in enumerate(given):
            assert_identical(found[f"y{k}"], np.tile(each, 2))
            with np.errstate(invalid="ignore"):
                assert_identical(found[f"z{k}"], each.astype(np.float32))


@pytest.mark.parametrize(("saturate", "is_weight"), [(0, False), (1, False), (1, True)])
def test_floats_round_to_the_nearest_and_ties_to_even(saturate, is_weight):
    with np.errstate(invalid="ignore"):
        grid = every_value("bfloat16").astype(np.float32)  # which has every tie of the others
        x = np.concatenate([grid, np.nextafter(grid, 0), np.nextafter(grid, np.inf)])
    outputs = ", ".join(f"{name}[n] y{k}" for k, name in enumerate(FLOATS))
    casts = (
        f"y{k} = Cast<to = {code_of(e)}, saturate = {saturate}>(x)" for k, e in enumerate(FLOATS)
    )
    text = f"g (float[n] x) => ({outputs}) {{ {' '.join(casts)} }}"
    exe = anyshape.compile_model(parse(text, 25, {"x": x} if is_weight else {}))
    for name, found in zip(FLOATS, exe(*[x] * (not is_weight)).values(), strict=True):
        largest = float(ml_dtypes.finfo(dtype_of(name)).max)
        with np.errstate(all="ignore"):
            bounded = np.clip(x, -largest, largest) if saturate and name != "bfloat16" else x
            expected = np.where(np.isnan(x), np.nan, bounded).astype(dtype_of(name))
        assert_identical(found, expected)


def test_powers_of_two_and_small_integers_are_as_in_onnx_runtime():
    modes = [
        f'saturate = {s}, round_mode = "{m}"' for s in (0, 1) for m in ("up", "down", "nearest")
    ]
    steps = [f"Cast<to = 24, {mode}>(x)" for mode in modes]
    steps += ["Cast<to = 22>(small)", "Cast<to = 21>(whole)"]
    nodes = " ".join(f"t{k} = {e} y{k} = Cast<to = 1>(t{k})" for k, e in enumerate(steps))
    outputs = ", ".join(f"y{k}" for k in range(len(steps)))
    text = f"g (float x, float[n] small, int32[n] whole) => ({outputs}) {{ {nodes} }}"
    small, whole = np.float32([-7.5, -0.5, 0.49999997, 2.5, 7.4]), np.int32([-200, -1, 0, 16, 99])
    values = np.float32([0, 1e-40, 7e-39, 1e-38, 0.75, 1, 1.4, 1.5, 300, 2.0**127, 2e38, 3e38])
    exe = check(parse(text, 25), *((x, small, whole) for x in values))
    with pytest.raises(UnsupportedError, match="outside the range of int4"):
        exe(1.0, small + 1, whole)


@pytest.mark.parametrize("name", ["float8e4m3fn", "int4"])
def test_quantizing_and_dequantizing(name):
    text = """g (float[n, 3] x) => (float[n, 3] y) {
        q = QuantizeLinear(x, scale, zero)
        y = DequantizeLinear(q, scale, zero)
    }"""
    zero = np.array([0, 1, -2] if name == "int4" else [0, 0, 0]).astype(dtype_of(name))
    model = parse(text, 21, {"scale": np.float32([0.003, 0.3, 1]), "zero": zero})
    check(model, *((normal(n, 3),) for n in (0, 1, 333)))


def test_an_artifact_checks_the_dtype_and_names_the_package_that_it_needs(tmp_path, monkeypatch):
    text = "g (bfloat16[2] x, bfloat16 s) => (bfloat16[?] y) { y = Mul(x, s) }"
    anyshape.compile_model(parse(text), inputs={"x": "bfloat16[n]"}).save(tmp_path / "half.ash")
    exe, x = anyshape.load(tmp_path / "half.ash"), normal(7).astype(ml_dtypes.bfloat16)
    assert str(exe.signature) == "g(x: bfloat16[n], s: bfloat16[]) -> {'y': bfloat16[n]}"
    assert_identical(exe(x, x[0])["y"], x * x[0])
    for wrong in (x.view(np.uint16), x[0]), (x.astype(np.float16), x[0]), (x, 2.0):
        with pytest.raises(SpecError, match="must be bfloat16"):
            exe(*wrong)
    with pytest.raises(ArtifactError, match="dtype bfloat16 needs Python"):
        export(exe.artifact, tmp_path, None, "half")
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(ArtifactError, match="pip install ml_dtypes"):
        anyshape.load(tmp_path / "half.ash")


def test_the_bits_never_pass_for_numbers():
    for spec in "bfloat16[n]", (np.zeros(3, ml_dtypes.int4),):
        with pytest.raises(SpecError, match="only the input of an ONNX model"):
            anyshape.compile(lambda x: x, spec)
    with pytest.raises(UnsupportedError, match="an input of dtype int4"):
        anyshape.compile_model(parse("g (int4[n] x) => (y) { y = Add(x, x) }", 21))
    branch = "{0}_branch = {0} () => (int4[n] {0}_x) {{ {0}_x = Identity(x) }}".format
    text = f"g (int4[n] x, bool c) => (y) {{ y = If<{branch('then')}, {branch('else')}>(c) }}"
    with pytest.raises(UnsupportedError, match="leaves a branch"):
        anyshape.compile_model(parse(text, 21))


def test_cast_like_rounds_to_bfloat16_wherever_that_comes_from():
    text = """g (float[n] x, bfloat16[1] given, bool on) => (a, b, c, d) {
        made = Cast<to = 16>(x)
        later = Neg(made)
        a = local.through(x, later)
        b = local.through(x, x)
        c = If(on) <then_branch = t () => (y) { y = local.through(x, given) },
                    else_branch = e () => (y) { y = Identity(x) }>
        rounded = CastLike(x, given)
        d = CastLike(rounded, x)
    }
    <domain: "local", opset_import: ["" : 17]>
    through (x, like) => (y) {
        narrow = CastLike(x, like)
        y = Cast<to = 1>(narrow)
    }"""
    x, bfloat16 = normal(37), ml_dtypes.bfloat16
    found = anyshape.compile_model(parse(text))(x, np.ones(1, bfloat16), True)
    for name, ours in found.items():
        assert_identical(ours, x if name == "b" else x.astype(bfloat16).astype(np.float32))
    unknown = "g (bfloat16[n] x) => (y) { t = com.microsoft.Gelu(x) y = CastLike(x, t) }"
    with pytest.raises(UnsupportedError, match="whether the CastLike to 't' rounds"):
        anyshape.compile_model(parse(unknown))
