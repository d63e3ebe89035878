"""The demo, the benchmarks' programs and the examples in the docs all work."""

import re
import runpy
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest

import anyshape
from support import assert_behaves_like, assert_matches, run_python
from support.pages import ROOT, python_in

BENCHMARKS = runpy.run_path(ROOT / "benchmarks" / "programs.py")["BENCHMARKS"]


def test_the_demo_saves_a_picture(tmp_path):
    command = [sys.executable, ROOT / "examples" / "mandelbrot.py"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=180)
    agreement = [float(share) for share in re.findall(r"([\d.]+)%", printed)]
    assert len(agreement) == 3
    assert min(agreement) > 99
    picture = (tmp_path / "mandelbrot.png").read_bytes()
    width, height = struct.unpack_from(">II", picture, 16)
    rows = zlib.decompressobj().decompress(picture.partition(b"IDAT")[2])
    assert len(rows) == height * (1 + 3 * width)
    assert len(set(rows)) > 100


@pytest.mark.parametrize("benchmark", BENCHMARKS, ids=lambda each: each.function.__name__)
def test_a_benchmark_matches_numpy(benchmark):
    calls = [benchmark.make_arguments(*(min(n, 67) for n in size)) for size in benchmark.sizes]
    assert_matches(
        benchmark.function, *benchmark.specs, calls=calls, may_differ=benchmark.may_differ
    )


def test_the_whole_programs_match_python(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    for function, _ in runpy.run_path(ROOT / "benchmarks" / "whole_programs.py")["PROGRAMS"]:
        assert_behaves_like(anyshape.jit(function), function, [(200,)], tolerance=1e-7, widens=True)


@pytest.mark.thorough
def test_the_held_out_benchmarks_match_numpy():
    for program in runpy.run_path(ROOT / "benchmarks" / "held_out_programs.py")["PROGRAMS"]:
        call = program.arguments(np.random.default_rng(0), *program.sizes[-1])
        compiled = anyshape.jit(program.function)
        assert_behaves_like(compiled, program.function, [call], tolerance=1e-9)


@pytest.mark.parametrize(
    "page",
    ["README.md", *(f"docs/{name}.md" for name in ("usage", "language", "programs", "tutorial"))],
)
def test_the_python_in_the_docs_runs(page, tmp_path):
    blocks = python_in(page)
    assert blocks
    assert run_python(tmp_path, "\n".join([*blocks, "print('end')"])).endswith("end")
