"""Times `anyshape batch` over a repository of small models: cold, unchanged, and after one edit."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def write_model(path: Path, width: int, seed: int) -> None:
    """A perceptron with one hidden layer. Each width is another program."""
    draw = np.random.default_rng(seed)
    shapes = {"w1": (32, width), "w2": (width, 10)}
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["x", "w1"], ["a"]),
            helper.make_node("Relu", ["a"], ["h"]),
            helper.make_node("MatMul", ["h", "w2"], ["y"]),
        ],
        "perceptron",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 32])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(draw.random(s, np.float32), name) for name, s in shapes.items()],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(helper.make_model(graph).SerializeToString())
    (path.parents[1] / "config.pbtxt").write_text('backend: "onnxruntime"\nmax_batch_size: 8\n')


def timed(label: str, folder: Path, jobs: int) -> float:
    """From the start of the process to its end."""
    words = ["batch", "models", "--out", "out", "--jobs", str(jobs)]
    environment = os.environ | {"ANYSHAPE_CACHE": str(folder / "cache")}
    start = time.perf_counter()
    command = [sys.executable, "-m", "anyshape", *words]
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    seconds = time.perf_counter() - start
    report = json.loads((folder / "out/report.json").read_text())
    compiled = sum(row["status"] == "compiled" for row in report["models"])
    print(f"  {label:10}{seconds:7.2f} s  {compiled:4} compiled  {report['builds']:4} builds")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    for title, step in (("Distinct architectures", 1), ("Fine-tunes of one architecture", 0)):
        print(f"{title}: {options.models} models, {options.jobs} jobs")
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for number in range(options.models):
                write_model(folder / f"models/m{number}/1/model.onnx", 64 + step * number, number)
            first, second = (timed(label, folder, options.jobs) for label in ("first", "second"))
            write_model(folder / "models/m0/1/model.onnx", 64, options.models)
            timed("one edit", folder, options.jobs)
            print(f"  the second run takes {second / first:.1%} of the first")


if __name__ == "__main__":
    main()
