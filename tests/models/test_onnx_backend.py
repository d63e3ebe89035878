"""ONNX's own node tests. One in 23 runs, or all of them with `ANYSHAPE_ALL_NODE_TESTS=1`."""

import os
import runpy
import warnings
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import anyshape
from anyshape import onnx_backend
from anyshape.runtime.narrow_dtypes import is_narrow
from support.onnx_models import normal

ROOT = Path(__file__).parents[2]
REFUSALS = Path(__file__).with_name("onnx_refusals.txt")
STRIDE = 1 if os.environ.get("ANYSHAPE_ALL_NODE_TESTS") else 23

pytestmark = pytest.mark.xdist_group("onnx_backend")


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def sample(cases, stride):
    return [case for case in cases if zlib.crc32(case.name.encode()) % stride == 0]


def plain(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def assert_same(ours, theirs, case):
    if theirs is None or isinstance(theirs, list):
        assert type(ours) is type(theirs), case.name
        for pair in zip(ours or (), theirs or (), strict=True):
            assert_same(*pair, case)
        return
    theirs = np.asarray(plain(theirs))
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), case.name
    if case.name.startswith("test_bernoulli"):  # which expect one particular draw
        assert set(ours.flat) <= {0, 1}, case.name
        return
    # ONNX's own runner allows `bfloat16` two units in the last place.
    relative = 2**-6 if ours.dtype.name == "bfloat16" else case.rtol
    if is_narrow(ours.dtype):
        ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
    # These expect 2e-7, a rounding error of their own, where the exact answer is 0.
    margin = 3e-7 if case.name.startswith("test_dft_inverse") else case.atol
    np.testing.assert_allclose(ours, theirs, relative, margin, err_msg=case.name)


def assert_only_the_listed_are_refused(cases, form, adapt):
    """Every other case passes. `adapt` changes a model, and gives the inputs left."""
    lines = (line.split() for line in REFUSALS.read_text().splitlines() if line[:1] != "#")
    listed = {name for name, *forms in lines if not forms or form in forms}
    refused = set()
    for case in cases:
        try:
            for inputs, expected in case.data_sets:
                model = onnx.ModelProto.FromString(case.model.SerializeToString())
                given = adapt(model.graph, list(map(plain, inputs)))
                assert_same(list(onnx_backend.prepare(model).run(given)), list(expected), case)
        except anyshape.UnsupportedError:
            refused.add(case.name)
    print(f"{len(cases) - len(refused)} of {len(cases)} pass")
    assert sorted(refused) == sorted(listed & {case.name for case in cases})


def test_the_node_tests_pass_or_are_refused(cases):
    assert_only_the_listed_are_refused(sample(cases, STRIDE), "given", lambda graph, inputs: inputs)


def test_the_same_with_free_sizes(cases):
    def forget_sizes(graph, inputs):
        for each in graph.input:
            if each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
                for dim in each.type.tensor_type.shape.dim:
                    dim.Clear()
        return inputs

    assert_only_the_listed_are_refused(sample(cases, STRIDE * 4 + 1), "free", forget_sizes)


def test_the_same_with_weights_for_inputs(cases):
    def store_inputs(graph, inputs):
        for each, value in zip(graph.input, inputs, strict=True):
            if each.type.HasField("tensor_type"):
                graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), each.name))
        pairs = zip(graph.input, inputs, strict=True)
        return [value for each, value in pairs if not each.type.HasField("tensor_type")]

    assert_only_the_listed_are_refused(sample(cases, STRIDE * 2 + 1), "stored", store_inputs)


def test_a_single_node_runs_and_binds_each_value_of_a_constant():
    node, x = onnx.helper.make_node("ReduceSum", ["x", "axes"], ["y"]), normal(2, 3)
    for axis in (0, 1):
        found = onnx_backend.run_node(node, [x, np.array([axis])])
        np.testing.assert_allclose(found.y, x.sum(axis, keepdims=True), rtol=1e-6)
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("TPU")


def test_the_list_of_operators_is_current():
    tool, written = (
        runpy.run_path(str(ROOT / "tools/list_operators.py")),
        ROOT / "docs/operators.md",
    )
    if f"opset {onnx.defs.onnx_opset_version()}" not in written.read_text():
        pytest.skip("the page was written with another release of onnx")
    assert written.read_text() == tool["page"](), "run tools/list_operators.py"
