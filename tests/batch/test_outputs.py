"""What a run does to the output folder, and what it leaves alone."""

import json
import os
import shutil

import numpy as np
import onnx
import pytest

import anyshape
from anyshape.batch.reporting import Row, write_report
from anyshape.cli import main
from support.repositories import Batch, X, assert_dense, dense, write


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "text", ['{"sales": 1}', '{"version": 1, "models": []}', "[1]", "", "\xe9"]
)
def test_another_program_s_report_stops_the_run(repo, out, text, capsys):
    dense(repo / "a.onnx")
    write(out, {"report.json": text.encode("latin-1")})
    before = contents(out)
    assert main(["batch", str(repo), "--out", str(out)]) == 1
    assert "report.json is a file that `anyshape batch` did not write" in capsys.readouterr().err
    assert contents(out) == before


def test_a_user_s_files_stay_where_they_are(repo, out):
    for name in ("notes", "pinned", "damaged", "private"):
        dense(repo / f"{name}.onnx")
    write(out, {"notes.ash": "mine"})
    assert Batch(repo, out).named("failed") == {"notes.onnx"}
    anyshape.compile(lambda n: n + 1, "int").save(out / "pinned.ash")
    write(out, {"damaged.ash": "cut", "damaged.ash.stale": "older"})
    (out / "private.ash").chmod(0o600)
    dense(repo / "private.onnx", 1)
    run = Batch(repo, out)
    assert run.named("failed") == {"notes.onnx", "pinned.onnx"}
    assert "did not write" in run.rows["pinned.onnx"]["error"]
    assert anyshape.load(out / "pinned.ash")(1) == 2
    kept = [
        (out / name).read_text()
        for name in ("notes.ash", "damaged.ash.stale", "damaged.ash.stale2")
    ]
    assert kept == ["mine", "older", "cut"]
    assert_dense(out / "damaged.ash", 0)
    assert (out / "private.ash").stat().st_mode & 0o777 == 0o600


def test_artifacts_are_known_again_without_their_stamps(repo, out):
    dense(repo / "a.onnx")
    Batch(repo, out)
    [stamp] = out.glob(".anyshape/stamps/*.json")
    stamp.unlink()  # as when a run is killed just after it wrote the artifact
    dense(repo / "a.onnx", 1)
    assert_dense(Batch(repo, out).artifact("a.onnx"), 1)
    shutil.rmtree(out / ".anyshape")
    assert Batch(repo, out).named("compiled")


@pytest.mark.parametrize(
    "link", ["a.ash", "sub", "report.json", ".anyshape", ".anyshape/lock", ".anyshape/stamps"]
)
def test_no_link_is_followed_out(repo, out, tmp_path, link):
    dense(repo / "a.onnx")
    dense(repo / "sub/deep/b.onnx")
    write(elsewhere := tmp_path / "elsewhere", {"file": "kept", ".0123456789abcdef.tmp": "kept"})
    (out / link).parent.mkdir(parents=True)
    is_folder = link in ("sub", ".anyshape", ".anyshape/stamps")
    (out / link).symlink_to(elsewhere if is_folder else elsewhere / "file")
    before = contents(elsewhere)
    assert main(["batch", str(repo), "--out", str(out)]) == 1
    assert contents(elsewhere) == before and len(list(elsewhere.iterdir())) == 2
    assert (out / link).is_symlink()


def test_the_artifacts_of_failed_models_are_moved_aside(repo, out, tmp_path):
    for name in ("a.onnx", "gone.onnx", "net/1/model.onnx", "net/2/model.onnx"):
        dense(repo / name)
    write(repo, {"net/config.pbtxt": "version_policy { all {} }"})
    out.mkdir()
    (tmp_path / "link").symlink_to(out)
    Batch(repo, tmp_path / "link")
    (repo / "gone.onnx").unlink()
    write(repo, {"a.onnx": "cut", "net/config.pbtxt": "input {"})
    run = Batch(repo, out)
    assert run.rows["a.onnx"]["stale"] == ["a.ash.stale"]
    assert run.rows["net"]["stale"] == ["net/1.ash.stale", "net/2.ash.stale"]
    assert [path.name for path in out.rglob("*.ash")] == ["gone.ash"]
    assert_dense(out / "a.ash.stale", 0)
    assert run.rows["a.onnx"]["error"].startswith("a.onnx is truncated")
    assert tmp_path.name not in (out / "report.json").read_text()
    dense(repo / "a.onnx")
    assert Batch(repo, out).named("compiled") == {"a.onnx"}


def test_the_report_has_no_folders_but_keeps_what_looks_like_them(tmp_path):
    (folder := tmp_path / "my models").mkdir()
    error = f"{folder}/a.onnx: in `/net/y = Foo(/net/x)`, '{folder}/b.bin' / 2"
    write_report(tmp_path / "report.json", [Row("a", "failed", None, error, 0, "cpu")], 0)
    [row] = json.loads((tmp_path / "report.json").read_text())["models"]
    assert row["error"] == "a.onnx: in `/net/y = Foo(/net/x)`, 'b.bin' / 2"


def test_names_that_are_no_text_or_are_taken(repo, out, tmp_path):
    odd = os.fsdecode(b"caf\xe9")
    names = [f"{odd}.onnx", f"{odd}/1/model.onnx", "report.json/1/model.onnx"]
    for seed, name in enumerate(names):
        dense(repo / name, seed, data=f"{seed}.bin")
    manifest = 'functions.".anyshape/f" = {function = "k.py:f", specs = ["f64[n]", "int"]}'
    write(repo, {"anyshape.toml": manifest, "k.py": "f = lambda x, i: x[i]"})
    repo = repo.rename(tmp_path / odd)
    run = Batch(repo, out, "--verify")
    for seed, name in enumerate([f"{odd}.onnx", f"{odd}/1", "report.json/1"]):
        assert_dense(run.artifact(name), seed)
    assert run.rows["report.json/1"]["artifact"] == "report.json_/1.ash"
    assert run.artifact(".anyshape/f") == out / ".anyshape_/f.ash"
    assert len(Batch(repo, out).named("cached")) == 4
    assert main(["inspect", str(run.artifact(f"{odd}.onnx"))]) == 0


@pytest.mark.parametrize("order", ["x, float[4] scale", "scale, float[4] x"])
def test_an_optional_input_of_triton_has_its_initializer_as_default(repo, out, order):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        net (float[4] {order}, float[1] shift) => (float[4] y)
        <float[4] scale = {{1, 2, 3, 4}}, float[1] shift = {{10}}> {{
            scaled = Mul(x, scale)
            y = Add(scaled, shift)
        }}""")
    config = """input [{ name: "x" data_type: TYPE_FP32 dims: 4 },
        { name: "scale" data_type: TYPE_FP32 dims: 4 optional: true }]"""
    write(repo, {"net/1/model.onnx": model.SerializeToString(), "net/config.pbtxt": config})
    exe = anyshape.load(Batch(repo, out, "--verify").artifact("net/1"))
    np.testing.assert_array_equal(exe(X[1])["y"], X[1] * [1, 2, 3, 4] + 10)
    np.testing.assert_array_equal(exe(X[1], scale=X[2])["y"], X[1] * X[2] + 10)


def test_one_build_takes_one_target(repo, out, capsys):
    words = ["compile", str(dense(repo / "a.onnx")), "-o", str(out), "--target", "cpu:aarch64"]
    with pytest.raises(SystemExit, match="2"):
        main([*words, "--target", "cpu:x86-64-v3"])
    assert "one --target" in capsys.readouterr().err and not out.exists()
