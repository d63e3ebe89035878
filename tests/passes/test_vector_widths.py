"""Runs the code meant for other processors here, by having LLVM build it for this one."""

import platform
from dataclasses import replace

import numpy as np
import pytest
from fuzz.judging import function_of
from fuzz.programs import random_program

from anyshape.passes import toolchain
from anyshape.runtime import targets
from support import assert_matches, layouts

from .test_programs import escape_times, matrices

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the stand-in is x86-64-v3")


@pytest.fixture(params=["cpu:x86-64-v4", "cpu:x86-64-v3", "cpu:aarch64"])
def target(request, monkeypatch, empty_cache):
    wanted, here = targets.TARGETS[request.param], targets.TARGETS["cpu:x86-64-v3"]
    monkeypatch.setitem(targets.TARGETS, wanted.name, replace(wanted, triple=here.triple))
    monkeypatch.setattr(targets, "_host_features", lambda: frozenset(wanted.features))
    build = toolchain.compile_llvm_ir
    monkeypatch.setattr(
        toolchain, "compile_llvm_ir", lambda text, *_: build(text, here.triple, here.cpu)
    )
    return wanted.name


@pytest.mark.parametrize("dtype", ["uint8", "float16", "complex64"])
@pytest.mark.one_in(2)
def test_masks_gathers_and_tails(target, dtype):
    def mixed(x):
        x[:, ::2] = x[:, ::2] * x[:, ::2]
        return x + x.max(axis=1, keepdims=True), x[:, np.arange(x.shape[1]) // 2], x.any(axis=0)

    calls = [(x,) for x in matrices(dtype, [(1, 1), (3, 131), (131, 3)])]
    assert_matches(mixed, f"{dtype}[n, m]", calls=calls, target=target)


def test_a_masked_loop(target):
    plane = np.add.outer(np.r_[-1:1:23j] * 1j, np.r_[-2:2:77j])
    calls = [(z, -0.5 + 0.25j, 30, 2.0) for z in (plane, plane.T, plane[:, ::2])]
    specs = "c128[n, m]", complex, int, float
    assert_matches(escape_times, *specs, calls=calls, tolerance=1e-6, target=target)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float64", "complex64"])
@pytest.mark.one_in(5)
def test_any_stride_beside_an_inner_loop(target, dtype):
    def scaled_peaks(out, scale, table):
        out[:, 1] = table.max(axis=0) * scale
        return table.max(axis=0) > scale

    random, calls = np.random.default_rng(3), []
    for n in (0, 1, 37, 261):
        scale, table = (random.integers(0, 9, shape).astype(dtype) for shape in (n, (3, n)))
        scales = [*layouts(scale), np.broadcast_to(np.ones((), dtype), n)]
        calls += [(out, each, table) for out in layouts(table.T) for each in scales]
    specs = f"{dtype}[n, 3]", f"{dtype}[n]", f"{dtype}[k, n]"
    assert_matches(scaled_peaks, *specs, calls=calls, target=target)


@pytest.mark.parametrize("seed", range(200, 204))
@pytest.mark.one_in(5)
def test_a_random_program(target, seed):
    program, leniency = random_program(seed), {"tolerance": 1e-300, "widens": True}
    function = function_of(program.text)
    assert_matches(function, *program.specs, calls=program.calls, target=target, **leniency)


def test_the_schedules(target):
    def schedules(x, picks):
        nearest = np.abs(x[:, None] - x[:40]).sum(axis=-1).argmin(axis=1)
        chosen = (x + np.roll(x, 1, 0))[(x > 3) & (x < 90)]
        x[1:] += x[:-1] * x[0]
        return nearest, chosen, x.sum(axis=0), x[picks], x[picks].sum(axis=0)

    random = np.random.default_rng(0)
    shapes = [(1, 1), (150, 3), (700, 67)]
    calls = [(random.integers(0, 99, s).astype("f4"), random.integers(0, s[0], 70)) for s in shapes]
    assert_matches(schedules, "f32[n, m]", "i64[k]", calls=calls, target=target)
