from pathlib import Path

import numpy as np
import pytest

import anyshape
from anyshape.runtime.targets import TARGETS, can_run
from support import assert_same

X = np.random.default_rng(0).random((40, 40))


def power_steps(a, steps):
    for _ in range(steps):
        a = a @ a.T
        a = np.tanh(a)
    return a.sum()


@pytest.mark.parametrize("target", ["cpu", "cuda:sim"])
def test_each_kernel_has_its_time_runs_and_lines_after_loading(target):
    built = anyshape.compile(power_steps, "f64[n, n]", "int", target=target)
    profile = anyshape.load(built.artifact.to_bytes()).profile(X, steps=3)
    assert_same(profile.result, power_steps(X, 3))
    kernels = {kernel.text: kernel for kernel in profile.kernels}
    names = ["matmul", "tanh"] if target == "cpu" else ["matmul, tanh"]  # a GPU has epilogues
    assert [kernels[name].runs for name in names] == [3] * len(names)
    assert "a = np.tanh(a)" in [line.text for line in kernels[names[-1]].lines]
    assert kernels["add.reduce"].seconds > 0
    assert sum(kernel.seconds for kernel in profile.kernels) < profile.seconds
    assert "tanh (3 runs)" in repr(profile)


def test_a_kernel_that_does_not_run_takes_no_time():
    profile = anyshape.compile(power_steps, "f64[n, n]", "int").profile(X, 0)
    assert [(k.seconds, k.runs) for k in profile.kernels if k.text == "tanh"] == [(0, 0)]


def test_copies_are_counted_apart():
    profile = anyshape.compile(lambda x: x.T.ravel(), "f64[n, m]").profile(X)
    assert [(kernel.text, kernel.runs) for kernel in profile.kernels] == [("copies", 1)]


def test_bad_arguments_raise_as_in_a_call_and_leave_later_calls_alone():
    exe = anyshape.compile(power_steps, "f64[n, n]", "int")
    with pytest.raises(anyshape.SpecError):
        exe.profile(X[0], 1)
    assert_same(exe(X, 1), power_steps(X, 1))


@pytest.mark.skipif(not can_run(TARGETS["cpu:x86-64-v3"]), reason="needs x86-64-v3")
def test_an_artifact_from_before_profiles_gives_one_total():
    exe = anyshape.load(Path(__file__).parents[1] / "samples" / "format-1-abi-1.ash")
    [kernel] = exe.profile(np.ones((5, 8), np.float32), 0, "mean").kernels
    assert "compile it again" in kernel.text
    assert kernel.runs > 1
