"""The bundle runs with NumPy alone, and its checks find faults."""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import anyshape

pytestmark = pytest.mark.xdist_group("gpu_bundle")  # one worker, so that it is built once

ROOT = Path(__file__).parents[2]


def build(folder, *options):
    archive = folder / "bundle.tar.gz"
    command = [sys.executable, ROOT / "tools" / "gpu_bundle.py", "--out", archive, *options]
    subprocess.run(command, check=True, timeout=600)
    assert archive.stat().st_size < 60_000_000
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    (folder / "site").mkdir()
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (folder / "site" / path.name).symlink_to(path)
    return folder


def run(folder, *options, script="anyshape-gpu/run.py"):
    """`-S` hides every installed package, and the environment adds NumPy back."""
    command = [sys.executable, "-S", script, *options]
    environment = {"PYTHONPATH": "site", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return build(tmp_path_factory.mktemp("bundle"), "--target", "cuda:sim")


def test_every_check_passes_on_the_simulator(bundle):
    done = run(bundle, "--small", "--report", "report.json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("\nok ") == len(list(bundle.glob("*/artifacts/*.ash"))) + 3
    report = json.loads((bundle / "report.json").read_text())
    assert (report["target"], report["faults"], report["finished"]) == ("cuda:sim", [], True)
    assert len(report["passed"]) == done.stdout.count("\nok ")


def test_a_program_that_hangs_or_crashes_costs_only_its_own_checks(bundle, tmp_path):
    def endless(x):
        for _ in range(10**15):
            x = np.cumsum(x)
        return x

    copy = shutil.copytree(bundle, tmp_path / "copy", symlinks=True)
    exe = anyshape.compile(endless, "f32[_]", target="cuda:sim")
    exe.save(copy / "anyshape-gpu" / "artifacts" / "gelu.ash")
    with (copy / "anyshape-gpu" / "gpu_programs.py").open("a") as programs:
        programs.write(  # the crash keeps the report as it was at that moment
            "import os, shutil\n"
            "def crash(*size):\n"
            "    shutil.copy('report.json', 'earlier.json')\n"
            "    os._exit(7)\n"
            "WORKLOADS[3] = WORKLOADS[3]._replace(make_arguments=crash)\n"
        )
    only = [f"--only={name}" for name in ("chain", "gelu", "softmax", "above")]
    assert run(copy, "--small", "--limit=3", "--report=report.json", *only).returncode == 1
    earlier, last = (json.loads((copy / f"{x}.json").read_text()) for x in ("earlier", "report"))
    faults = ["gelu was stopped after 3 s", "softmax ended its process, with exit code 7"]
    assert (earlier["passed"], earlier["faults"]) == (["chain"], faults[:1])
    assert (last["passed"], last["faults"]) == (["chain", "above"], faults)
    assert (earlier["finished"], last["finished"]) == (False, True)


def test_a_wrong_answer_fails_the_run(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy", symlinks=True)
    wrong = anyshape.compile(lambda x: np.maximum(x, 0), "f32[_]", target="cuda:sim")
    wrong.save(copy / "anyshape-gpu" / "artifacts" / "gelu.ash")
    done = run(copy, "--small", "--only", "gelu")
    assert done.returncode == 1
    assert "FAILED gelu (4099,) through DeviceArray: " in done.stdout


def test_without_a_gpu_it_says_so(tmp_path):
    done = run(build(tmp_path, "--only", "gelu"))
    assert done.returncode == 1
    assert done.stderr.startswith("this program needs an NVIDIA GPU")


def test_each_program_counts_once_towards_the_goals(bundle):
    (bundle / "anyshape-gpu" / "goals.py").write_text(
        "from gpu_timings import Row, show, verdicts\n"
        "rows = [Row('mandelbrot', (9, 9), 1, cupy, None, None) for cupy in (32, 128)]\n"
        "rows.append(Row('gelu', (9,), 2, 2, 1, 0.9))\n"
        "print(*show(rows[2]).split())\n"
        "print(*verdicts(rows), sep='\\n')\n"
    )
    assert run(bundle, script="anyshape-gpu/goals.py").stdout.splitlines() == [
        "gelu 9 2000.000 ms 2000.000 ms 1000.000 ms 1.00x 0.50x 90%",
        "Lowest share of copy bandwidth, if memory-bound: 0.90; the goal of 0.9 is met",
        "Geometric mean over CuPy: 8.00; the goal of 4 is met",
        "Geometric mean over torch.compile, 1 of 3 rows: 0.50; the goal of 1.5 is missed",
        "Mandelbrot over CuPy: 64.00; the goal of 50 is met",
    ]
