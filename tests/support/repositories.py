"""Writes small model repositories, and runs `anyshape batch` over them."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import anyshape
from anyshape.cli import main

X = np.arange(12, dtype=np.float32).reshape(3, 4) / 8


def weights(seed):
    return np.random.default_rng(seed).normal(size=(4, 300)).astype(np.float32)


def dense(path, seed=0, activation="Relu", shape=("batch", 4), data=None):
    """Writes `y = activation(x @ w)`. With `data`, the weights go in that file beside it."""
    w = numpy_helper.from_array(weights(seed), "w")
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node(activation, ["h"], ["y"])],
        "dense",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 300])],
        [w],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    path.parent.mkdir(parents=True, exist_ok=True)
    if data is not None:
        stored = model.graph.initializer[0]
        (path.parent / data).write_bytes(stored.raw_data)
        onnx.external_data_helper.set_external_data(stored, data)
        stored.ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    return path


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def assert_dense(artifact, seed):
    got = anyshape.load(artifact)(X)["y"]
    np.testing.assert_allclose(got, np.maximum(X @ weights(seed), 0), atol=1e-5)


class Batch:
    """One run, and its report."""

    def __init__(self, repository, out, *options):
        self.out = out
        self.exit_status = main(["batch", str(repository), "--out", str(out), *map(str, options)])
        self.report = json.loads((out / "report.json").read_text())
        self.rows = {row["name"]: row for row in self.report["models"]}
        self.statuses = {name: row["status"] for name, row in self.rows.items()}
        assert self.exit_status == any(row["error"] for row in self.report["models"])

    def named(self, status):
        return {name for name, found in self.statuses.items() if found == status}

    def artifact(self, name):
        assert self.rows[name]["error"] is None, self.rows[name]["error"]
        return self.out / self.rows[name]["artifact"]
