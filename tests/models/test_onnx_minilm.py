"""A real encoder, `Xenova/all-MiniLM-L6-v2`, from the Hugging Face Hub."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import anyshape
from anyshape.runtime import _native
from support.onnx_models import assert_agrees, session

pytestmark = pytest.mark.xdist_group("minilm")


@pytest.fixture(scope="module")
def path():
    try:
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


def test_compiling_takes_less_than_a_gigabyte_and_twice_the_weights(path):
    script = "import sys, anyshape; anyshape.compile_model(sys.argv[1]); "
    script += "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    peak = subprocess.check_output([sys.executable, "-P", "-c", script, path], timeout=600)
    assert int(peak) * 1024 < 1e9 + 2 * path.stat().st_size


def test_one_binary_agrees_with_onnx_runtime_at_every_shape(path):
    exe, reference, random = anyshape.compile_model(path), session(path), np.random.default_rng(0)
    for batch, length in (1, 1), (1, 16), (3, 7), (8, 33), (2, 128), (1, 512):
        inputs = {
            "input_ids": random.integers(30522, size=(batch, length)),
            "attention_mask": 1 * (np.arange(length) <= random.integers(length, size=(batch, 1))),
            "token_type_ids": random.integers(2, size=(batch, length)),
        }
        assert_agrees(exe, reference, inputs, 1e-4)
    with pytest.raises(ValueError, match="limit of 512"):
        exe(*np.zeros((3, 1, 513), np.int64))
    with pytest.raises(IndexError, match="index 40000 is out of bounds"):
        exe(np.array([[40000]]), *np.zeros((2, 1, 1), np.int64))


def test_what_the_optimizer_of_onnx_runtime_makes_of_it(path):
    from onnxruntime.transformers.optimizer import optimize_model

    optimized = optimize_model(str(path), "bert", 12, 384, opt_level=0).model
    assert {"Attention", "SkipLayerNormalization"} <= {e.op_type for e in optimized.graph.node}
    exe, reference = anyshape.compile_model(optimized), session(optimized)
    for batch, length in (1, 1), (3, 70):
        ids = np.random.default_rng(0).integers(30522, size=(batch, length))
        mask = 1 * (np.arange(length) <= 30 * np.arange(batch)[:, None])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
        assert_agrees(exe, reference, inputs, 1e-4)


def test_the_six_layers_share_their_code(path):
    report = anyshape.explain(path)
    shared = " ".join(line.text for e in report.regions if e.uses >= 6 for line in e.lines)
    assert all(f"/layer.{layer}/attention/self/Softmax" in shared for layer in range(6))
    assert len(report.kernels) < 30


def test_a_gpu_needs_under_fifty_launches_and_replays_them_at_another_size(path):
    exe, theirs = anyshape.compile_model(path, target="cuda:sim"), session(path)
    for ids, replays in (np.arange(1000, 1010).reshape(2, 5), 0), (np.array([[7, 8, 9]]), 1):
        inputs = {"input_ids": ids, "attention_mask": 1 * (ids < 1008), "token_type_ids": ids % 2}
        before, [want] = _native.device_activity(), theirs.run(None, inputs)
        np.testing.assert_allclose(exe(**inputs)["last_hidden_state"], want, atol=1e-4)
        launches, _, replayed, _ = np.subtract(_native.device_activity(), before)
        assert (launches, replayed) == (47, replays)
