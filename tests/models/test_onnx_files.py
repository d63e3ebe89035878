"""Finding and reading models, their inputs, and what a model that cannot be compiled is told."""

import io
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import anyshape
from anyshape import SpecError, UnsupportedError, compile_model, onnx_backend
from anyshape.frontend.models.onnx_import import reading
from anyshape.models import trace_model
from support.onnx_models import normal, parse

WEIGHT = normal(4, 300)


def linear():
    return parse("linear (float[b, 4] x) => (y) { y = MatMul(x, w) }", weights={"w": WEIGHT})


def assert_linear(exe):
    np.testing.assert_allclose(exe(normal(2, 4))["y"], normal(2, 4) @ WEIGHT, atol=1e-5)


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    onnx.save(linear(), path, save_as_external_data=True, location="weights.bin")
    return path


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = str(location)
    path.write_bytes(model.SerializeToString())


def test_a_folder_with_one_model_is_that_model(tmp_path):
    with pytest.raises(anyshape.Error, match=r"holds no \.onnx or \.pt2 file"):
        compile_model(tmp_path)
    (tmp_path / "onnx").mkdir()
    onnx.save(linear(), tmp_path / "onnx/model.onnx")
    compile_model(str(tmp_path)).save(tmp_path / "model.ash")
    assert_linear(anyshape.load(tmp_path / "model.ash"))
    onnx.save(linear(), tmp_path / "onnx/model_fp16.onnx")
    with pytest.raises(anyshape.Error, match=r"2 models.*\n  onnx/model.onnx\n  onnx/model_fp16"):
        compile_model(tmp_path)


def test_external_data_may_be_overwritten_after_compiling(external):
    exe, data = compile_model(external), external.parent / "weights.bin"
    data.write_bytes(bytes(data.stat().st_size))
    assert_linear(exe)


@pytest.mark.parametrize("mmap", [False, True])
def test_external_data_is_mapped_only_on_request(external, mmap):
    exe, data = compile_model(external, mmap=mmap), external.parent / "weights.bin"
    assert_linear(exe)
    assert (str(data) in Path("/proc/self/maps").read_text()) == mmap
    assert reading.Reader(external).external_files(reading.load(external)) == [data]


def with_sparse_weight(values, places, is_listed=False):
    model = parse(
        f"sparse (float[2, 2] x{', float[2, 2] w' * is_listed}) => (y) {{ y = Add(x, w) }}"
    )
    parts = map(onnx.numpy_helper.from_array, (np.float32(values), np.int64(places)), "wi")
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 2]))
    return model


@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize("places", [[1, 2], [[0, 1], [1, 0]], []])
def test_a_sparse_initializer_is_a_weight(places, is_listed):
    model, x = with_sparse_weight([5, 7][: len(places)], places, is_listed), normal(2, 2)
    expected = x + np.float32([[0, 5], [7, 0]]) * bool(places)
    np.testing.assert_array_equal(compile_model(model)(x)["y"], expected)
    np.testing.assert_array_equal(onnx_backend.run_model(model, [x]).y, expected)


@pytest.mark.parametrize("places", [[1, 4], [-1, 0], [[0, 2], [1, 0]], [1, 2, 3]])
def test_a_sparse_initializer_with_bad_indices_is_named(places):
    with pytest.raises(UnsupportedError, match="'w' cannot be made dense"):
        compile_model(with_sparse_weight([5, 7], places))


def test_the_links_of_a_hugging_face_cache_are_followed(external, tmp_path):
    snapshot = tmp_path / "snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate(sorted(external.parent.iterdir())):
        file.rename(tmp_path / f"blobs/{number}")
        (snapshot / file.name).symlink_to(f"../../../blobs/{number}")
    assert_linear(compile_model(snapshot.parent))


def test_external_data_stays_in_the_folder_of_its_model(external, tmp_path):
    outside = (external.parent / "weights.bin").rename(tmp_path / "weights.bin")
    with pytest.raises(anyshape.Error, match=r"'w' is in the external data file .* is missing"):
        compile_model(external)
    (external.parent / "link").symlink_to(outside)
    for location in ("../weights.bin", outside, "a/../../weights.bin", "link"):
        relocate(external, location)
        with pytest.raises(anyshape.Error, match="outside the model's folder"):
            compile_model(external)


@pytest.mark.parametrize("name", ["model.onnx", "weights.bin"])
def test_a_damaged_file_is_named(external, name):
    file = external.parent / name
    whole, pointer = file.read_bytes(), b"version https://git-lfs.github.com/spec/v1\nsize 9\n"
    for contents, cause in (whole[:-9], "truncated"), (pointer, "Git LFS pointer"), (b"", "empty"):
        file.write_bytes(contents)
        with pytest.raises(anyshape.Error, match=rf"{name}.*{cause}"):
            compile_model(external)


def test_a_model_in_memory_has_no_folder_for_its_data(external):
    with pytest.raises(anyshape.Error, match="give the path of the model"):
        compile_model(onnx.load(external, load_external_data=False))


def test_every_change_to_one_byte_gives_a_model_or_an_error_of_ours(tmp_path):
    text = """small (float[b, 4] x) => (float[b, 2] y) {
        shape = Constant<value_ints = [0, 2, 2]>()
        split = Reshape(x, shape)
        sum = Add(split, w)
        y = ReduceMax<axes = [1], keepdims = 0>(sum)
    }"""
    whole, path = parse(text, weights={"w": normal(2)}).SerializeToString(), tmp_path / "m.onnx"
    for place in range(len(whole)):
        for flip in (1, 8, 128):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ flip]) + whole[place + 1 :])
            try:
                trace_model(path)
            except anyshape.Error as error:
                assert str(error)


def test_what_is_no_model_is_refused(tmp_path):
    with pytest.raises(SpecError, match="a dict is not a model"):
        compile_model({})
    with pytest.raises(FileNotFoundError):
        compile_model(tmp_path / "absent.onnx")
    with pytest.raises(SpecError, match="declares its own specs"):
        anyshape.explain(linear(), "f32[n]")


def test_a_missing_extra_is_named(external, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "anyshape.frontend.models.onnx_import")
    with pytest.raises(anyshape.Error, match=r"pip install 'anyshape\[onnx\]'"):
        compile_model(external)


def test_one_error_lists_every_missing_operator():
    model = parse("""
        odd (bool c, float[n] x) => (y) {
            a = com.example.Fused(x)
            b = com.example.Fused(a)
            d = local.lower(b)
            y = If(c) <
                then_branch = one () => (p) { p = MelWeightMatrix(d) },
                else_branch = other () => (q) { q = Neg(d) }
            >
        }
        <domain: "local", opset_import: ["" : 17]>
        lower (a) => (b) { b = StringNormalizer(a) }
    """)
    listed = r"Matrix \(1 node\)\s+StringNormalizer \(1 node\)\s+com.example.Fused \(2 nodes\)"
    with pytest.raises(UnsupportedError, match=listed):
        compile_model(model)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = Relu<leak = 1>(x)", r"in `y = Relu\(x\)`, the attribute `leak` is not supported"),
        ("y = Cast<to = 8>(x)", "the dtype string is not supported"),
        ("y = Add(x, z)", "nothing defines the value 'z'"),
        ('y = Add(x, "")', "lacks its input `B`"),
        ("y = Add(x, y)", "form a cycle"),
        ("y = Softmax<axis = 3>(x)", r"(?s)every call would raise AxisError.*y = Softmax\(x\)"),
        ("y = IsNaN(x)", "declared as float32, but the graph computes bool"),
    ],
)
def test_a_faulty_node_is_named(node, message):
    with pytest.raises(UnsupportedError, match=message):
        compile_model(parse(f"faulty (float[n] x) => (float[n] y) {{ {node} }}"))


def test_inputs_go_by_position_or_by_any_name():
    model = parse("""named (float[n] "input.1", float[n] "past.0.key") => (float[n] "out:0") {
        "out:0" = Sub("input.1", "past.0.key")
    }""")
    exe, a, b = compile_model(model), np.float32([5]), np.float32([3])
    assert exe(a, b) == exe(a, **{"past.0.key": b}) == exe(**{"past.0.key": b, "input.1": a})
    assert exe(a, b) == {"out:0": 2}
    with pytest.raises(SpecError, match=r"`past.0.key` must be f32\[n\]"):
        exe(a, normal(2))


def test_declared_sizes_become_specs_and_may_be_overridden():
    model = parse("""sizes (float[1, ?, "a b", "a b", "n / 2", "?", "?", n] x) => (y) {
        y = Neg(x)
    }""")
    (parameter,) = trace_model(model).signature.parameters
    assert str(parameter.spec) == "f32[1, _, a_b, a_b, _, _, _, n]"
    spec = "f32[b, 2, 2, 2, 2, 2, 2, 2]"
    assert str(trace_model(model, {"x": spec}).signature.parameters[0].spec) == spec
    for inputs, message in [
        ({"z": spec}, "no input 'z'; its inputs are x"),
        ({"x": "f32[n]"}, "rank 8"),
        ({"x": spec.replace("f32", "f64")}, "dtype float32"),
    ]:
        with pytest.raises(SpecError, match=message):
            compile_model(model, inputs=inputs)


def test_an_input_that_has_to_be_constant_can_be_bound():
    model = parse("total (float[a, b] x, int64[1] axes) => (y) { y = ReduceSum(x, axes) }")
    with pytest.raises(UnsupportedError, match=r"(?s)`axes` must be known.*anyshape.static"):
        compile_model(model)
    exe = compile_model(model, inputs={"axes": anyshape.static(np.array([1]))})
    assert exe(np.ones((1, 3), "f"), np.array([1]))["y"] == 3


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_compile_shows_its_stage_only_on_a_terminal(is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr("anyshape.progress.QUIET_SECONDS", 0.01)
    monkeypatch.setattr("anyshape.compiling.make_executable", lambda *_: time.sleep(0.6))
    compile_model(linear())
    assert ("anyshape: building machine code [00:0" in stream.getvalue()) == is_terminal
    assert is_terminal or not stream.getvalue()
