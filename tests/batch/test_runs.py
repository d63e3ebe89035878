"""Whole runs of `anyshape batch` on this machine."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anyshape
from anyshape.batch import outputs, stamps
from anyshape.cli import main
from support.repositories import Batch, X, assert_dense, dense, write
from support.servers import is_running, wait_for

SAMPLES = Path(__file__).parents[1] / "samples"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def functions(repo, **bodies):
    """A function of one array for each body, whose module runs it on being imported."""
    entries = (
        f'functions.{name} = {{function = "{name}.py:f", specs = ["f64[n]"]}}' for name in bodies
    )
    write(repo, {"anyshape.toml": "\n".join(entries)})
    write(repo, {f"{name}.py": f"{body}\nf = lambda x: x + 1\n" for name, body in bodies.items()})


def test_a_mixed_repository(repo, out, capsys):
    shutil.copytree(SAMPLES / "repository", repo, dirs_exist_ok=True)
    for seed, name in enumerate(["dense.onnx", "hub/onnx/model.onnx", "drafts/a.onnx"]):
        dense(repo / name, seed)
    dense(repo / "net/2/model.onnx", 5, shape=None, data="weights.bin")
    config = 'max_batch_size: 4 input { name: "x" data_type: TYPE_FP32 dims: 4 }'
    write(repo, {"net/config.pbtxt": config, "hub/config.json": "{}", "trt/1/model.plan": "x"})
    run = Batch(repo, out, "--verify")
    assert run.named("compiled") == {"dense.onnx", "hub", "net/2", "total"}
    assert all(run.rows[name]["verified"] for name in run.named("compiled"))
    assert (run.named("skipped"), run.rows["trt/1"]["artifact"]) == ({"trt/1"}, None)
    assert list(run.rows["hub"])[:5] == ["name", "status", "artifact", "error", "seconds"]
    assert "4 compiled, 0 cached, 1 skipped, 0 failed" in capsys.readouterr().out
    assert_dense(out / "hub.ash", 1)
    assert_dense(out / "net/2.ash", 5)
    assert "2 * pairs" in str(anyshape.load(out / "dense.ash").signature)
    np.testing.assert_array_equal(anyshape.load(out / "total.ash")(np.ones((2, 3)), -1), [3, 3])
    assert not list(repo.rglob("__pycache__"))
    assert not Batch(repo, out, "--verify").named("compiled")


def test_each_broken_model_fails_alone(repo, out):
    whole = dense(repo / "good.onnx").read_bytes()
    dense(repo / "lost/a.onnx", data="a.bin").with_name("a.bin").unlink()
    dense(repo / "leaves/a.onnx", data="../outside.bin")
    dense(repo / "pointed/a.onnx", data="a.bin").with_name("a.bin").write_text(POINTER)
    dense(repo / "strange.onnx", activation="Frobnicate")
    (repo / "dangling.onnx").symlink_to("nowhere")
    write(repo, {"pointer.onnx": POINTER, "cut.onnx": whole[:2000], "text.pt2": "hello"})
    functions(
        repo,
        crashes="import os; print('last words', flush=True); os.kill(os.getpid(), 11)",
        exits="import os; os._exit(3)",
        raises="1 / 0",
        eats="import time; kept = b'x' * (900 << 20); time.sleep(100)",
    )  # fmt: skip
    causes = {
        "lost/a.onnx": "a.bin, which is missing",
        "leaves/a.onnx": "outside the model's folder",
        "pointed/a.onnx": "Git LFS pointer",
        "pointer.onnx": "Git LFS pointer",
        "strange.onnx": "Frobnicate",
        "dangling.onnx": "No such file",
        "cut.onnx": "truncated",
        "text.pt2": "not a zip",
        "crashes": "crashed (Segmentation fault): last words",
        "exits": "exit status 3",
        "raises": "ZeroDivisionError",
        "eats": "memory limit of 700 MB",
    }
    run = Batch(repo, out, "--memory-mb", 700)
    assert run.named("failed") == set(causes)
    for name, cause in causes.items():
        assert cause in run.rows[name]["error"]
    assert_dense(run.artifact("good.onnx"), 0)
    assert [path.name for path in out.rglob("*.ash")] == ["good.ash"]


def test_the_time_limit_ends_what_a_model_started(repo, out):
    start = "import subprocess; child = subprocess.Popen(['sleep', '300'])"
    functions(
        repo, slow=f"{start}; open({str(repo / 'pid')!r}, 'w').write(str(child.pid)); child.wait()"
    )
    assert "time limit of 3 s" in Batch(repo, out, "--timeout", 3).rows["slow"]["error"]
    wait_for(lambda: not is_running(int((repo / "pid").read_text())))


def test_only_what_changed_is_made_again(repo, out, monkeypatch):
    monkeypatch.setattr(stamps, "_SETTLING_NS", 0)  # so that the files' times are trusted
    for name in ("same", "touched", "edited", "deleted", "damaged", "respecified"):
        dense(repo / f"{name}.onnx")
    dense(repo / "external.onnx", data="external.bin")
    uses_helper = "from helper import g\ndef f(x):\n    return g(x)\n"
    uses_data = "import numpy as np\nw = np.load(__file__[:-2] + 'npy')\nf = lambda x: x * w\n"
    functions(repo, helped="", loaded="", plain="")
    write(
        repo, {"helped.py": uses_helper, "helper.py": "g = lambda x: x + 1", "loaded.py": uses_data}
    )
    np.save(repo / "loaded.npy", np.ones(2))
    Batch(repo, out)
    assert set(Batch(repo, out).statuses.values()) == {"cached"}

    (repo / "touched.onnx").touch()
    times = (repo / "edited.onnx").stat()
    os.utime(dense(repo / "edited.onnx", 1), ns=(times.st_atime_ns, times.st_mtime_ns))
    dense(repo / "external.onnx", 2, data="external.bin")
    (out / "deleted.ash").unlink()
    with (out / "damaged.ash").open("r+b") as file:
        file.seek(3000)
        file.write(b"damage")
    write(repo, {"helper.py": "g = lambda x: x + 2"})
    np.save(repo / "loaded.npy", np.full(2, 3.0))
    with (repo / "anyshape.toml").open("a") as file:
        file.write('\nmodels."respecified.onnx".inputs.x = "f32[3, 4]"')
    run = Batch(repo, out)
    assert run.named("cached") == {"same.onnx", "touched.onnx", "plain"}
    for name, seed in {"edited": 1, "external": 2, "deleted": 0, "damaged": 0}.items():
        assert_dense(run.artifact(f"{name}.onnx"), seed)
    assert anyshape.load(out / "helped.ash")(np.zeros(1)) == 2
    assert anyshape.load(out / "loaded.ash")(np.ones(2)).tolist() == [3, 3]

    monkeypatch.setattr(outputs, "source_digest", lambda folders: "another compiler")
    assert not Batch(repo, out).named("cached")


def test_targets_and_options(repo, out):
    dense(repo / "a.onnx")
    [row] = Batch(repo, out).report["models"]
    assert row["target"] in ("cpu:x86-64-v3", "cpu:aarch64")
    assert Batch(repo, out, "--disable", "dedup-regions").named("compiled")
    run = Batch(repo, out, "--target", "cpu:x86-64-v3,cpu:aarch64", "--verify")
    made = {row["artifact"]: row["verified"] for row in run.report["models"]}
    assert set(made) == {"cpu-x86-64-v3/a.ash", "cpu-aarch64/a.ash"}
    assert sorted(made.values()) == [False, True]


def test_fine_tunes_share_one_build_and_a_second_run_starts_no_process(
    repo, out, empty_cache, monkeypatch
):
    monkeypatch.setenv("ANYSHAPE_CACHE_MB", "0")
    for seed in range(100):
        dense(repo / f"tune{seed}/1/model.onnx", seed)
    run = Batch(repo, out, "--jobs", 3)
    assert (len(run.named("compiled")), run.report["builds"]) == (100, 1)
    for seed in (0, 1, 2, 99):
        assert_dense(run.artifact(f"tune{seed}/1"), seed)
    written = {path: path.stat().st_mtime_ns for path in out.rglob("*.ash")}
    monkeypatch.delattr(subprocess, "Popen")
    again = Batch(repo, out)
    assert (len(again.named("cached")), again.report["builds"]) == (100, 0)
    assert written == {path: path.stat().st_mtime_ns for path in written}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_resumes(repo, out, ending, capsys):
    pid = repo / "pid"
    stalls = f"import os, time\nif not os.path.exists({str(pid)!r}):\n"
    stalls += f"    open({str(pid)!r}, 'w').write(str(os.getpid())); time.sleep(300)"
    functions(repo, b=stalls)
    dense(repo / "a.onnx")
    dense(repo / "c.onnx")
    words = ["batch", str(repo), "--out", str(out), "--jobs", "1"]
    with subprocess.Popen(
        [sys.executable, "-m", "anyshape", *words],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        stalled = int(wait_for(lambda: pid.exists() and pid.read_text()))
        assert main(words) == 1
        assert "another `anyshape batch` is writing" in capsys.readouterr().err
        process.send_signal(ending)
        assert process.wait(60) == (-ending if ending == signal.SIGKILL else 130)
    wait_for(lambda: not is_running(stalled))
    write(out, {".0123456789abcdef.ash.tmp": "half", ".mine.tmp": "the user's"})
    run = Batch(repo, out)
    assert run.statuses == {"a.onnx": "cached", "b": "compiled", "c.onnx": "compiled"}
    assert [path.name for path in out.glob(".*.tmp")] == [".mine.tmp"]


def test_a_stamp_of_the_first_version_holds(tmp_path):
    write(tmp_path, {"model.onnx": "model", "model.ash": "artifact"})
    path = Path(shutil.copy(SAMPLES / "stamp-1.json", tmp_path))
    assert stamps.current_stamp(path, "recipe", tmp_path, tmp_path / "model.ash")
    for damaged in ("", "[]", json.dumps(json.loads(path.read_text()) | {"version": 2})):
        path.write_text(damaged)
        assert stamps.current_stamp(path, "recipe", tmp_path, tmp_path / "model.ash") is None


def test_one_file_is_a_repository(repo, out):
    run = Batch(dense(repo / "a.onnx", 4), out)
    assert anyshape.load(run.artifact("a.onnx"))(x=X)["y"].shape == (3, 300)
