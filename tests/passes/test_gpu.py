"""Each program runs on the simulator against NumPy, and its PTX goes through `ptxas`."""

import importlib.util
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from fuzz.judging import function_of
from fuzz.programs import random_program

import anyshape
from support import assert_matches

from .test_dedup_regions import draw, stack, stack_specs
from .test_programs import escape_times, matrices
from .text import after

NVCC = Path(importlib.util.find_spec("nvidia.cuda_nvcc").submodule_search_locations[0])


def assemble(ptx, architecture, folder, *options):
    (folder / "kernels.ptx").write_text(ptx)
    command = [NVCC / "bin/ptxas", f"-arch={architecture}", "kernels.ptx", "-o", "kernels.cubin"]
    done = subprocess.run([*command, *options], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.fixture
def check(tmp_path):
    def check(function, *specs, calls, **leniency):
        assert_matches(function, *specs, calls=calls, target="cuda:sim", **leniency)
        report = anyshape.explain(function, *specs, target="cuda")
        for architecture in ("sm_80", "sm_90"):
            assemble(report.stages["ptx"], architecture, tmp_path)
        return report

    return check


def test_no_kernel_of_the_benchmark_spills(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    warnings = "--warn-on-spills", "--warn-on-local-memory-usage"
    for workload in importlib.import_module("gpu_programs").WORKLOADS:
        exe = anyshape.compile(workload.function, *workload.specs, target="cuda")
        ptx = re.search(rb"\.version 7\.8[^\0]*", exe.artifact.library)[0].decode()
        for architecture in ("sm_80", "sm_90"):
            assemble(ptx, architecture, tmp_path, *warnings)
    with pytest.raises(AssertionError, match="spilled"):
        ptx = anyshape.explain(lambda a, b: a @ b, "f32[m, k]", "f32[k, n]", target="cuda").stages[
            "ptx"
        ]
        assemble(ptx.replace(".minnctapersm 1", ".minnctapersm 8"), "sm_80", tmp_path, *warnings)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float16", "float32", "complex128"])
@pytest.mark.one_in(2)
def test_every_kind_of_kernel_at_every_layout(check, dtype):
    def mixed(x):
        x[::2] = x[::2] * x[::2]
        x[x == 0] = x[x == 0][::-1]
        top = x.max(axis=1, keepdims=True, initial=0)
        return x + top, x.T.ravel(), (x != 0).sum(axis=0), x.min(initial=1), x[x != 1]

    shapes = [(0, 3), (3, 0), (1, 1), (2, 67), (67, 2), (40, 132)]
    check(mixed, f"{dtype}[n, m]", calls=[(x,) for x in matrices(dtype, shapes)])


def test_reductions_of_every_proportion(check):
    def reductions(x):
        centred = x - x.mean(axis=1, keepdims=True)
        return x.sum(axis=0), x.sum(axis=1), x.sum(), x.max(axis=1).sum(), centred, x.argmax(axis=0)

    shapes = [(1, 40_000), (40_000, 1), (3, 9001), (9001, 3), (300, 260), (5, 5), (2000, 40)]
    calls = [(layout(draw(*shape)),) for shape in shapes for layout in (np.copy, np.asfortranarray)]
    check(reductions, "f64[n, m]", calls=calls, tolerance=1e-8)


def test_reductions_over_several_axes(check):
    def nested(x):
        return x.sum(axis=(0, 2)), x.max(axis=2).sum(axis=1), x - x.sum(axis=(1, 2), keepdims=True)

    shapes = [(1, 1, 1), (5, 3, 41), (2, 90, 64)]
    check(nested, "f32[a, b, c]", calls=[(x,) for x in matrices("f4", shapes)])


def test_the_last_write_to_an_element_wins(check):
    def assign(x, rows, columns):
        x[rows, columns] = np.arange(len(rows))
        return x[columns % len(x)]

    picks = np.random.default_rng(0).integers(-4, 4, (2, 3000))
    calls = [(np.zeros((4, 5)), *picks[:, :n]) for n in (0, 1, 3000)]
    check(assign, "f64[n, m]", "i64[k]", "i64[k]", calls=[*calls, (np.zeros((3, 5)), *picks)])


@pytest.mark.parametrize("dtype", ["int32", "float64"])
def test_sorts_of_short_and_long_rows(check, dtype):
    def sorts(x):
        return np.sort(x), np.argsort(x, kind="stable")

    def keys(*shape):
        """Any bits at all, with many ties."""
        rng = np.random.default_rng(0)
        return rng.choice(np.frombuffer(rng.bytes(8000), dtype), shape)

    shapes = [(0, 2000), (3, 0), (1, 1), (37, 9), (2, 1024), (1, 1025), (5, 2049), (1, 9001)]
    calls = [(keys(*shape),) for shape in shapes]
    calls += [(keys(1100, 2).T,), (keys(2, 3001)[::-1, ::-2],), (np.ones((1, 4500), dtype),)]
    check(sorts, f"{dtype}[n, m]", calls=calls, tolerance=1e-300)


def test_an_index_from_the_device_stays_there(check):
    def greatest(x):
        return np.take(x, np.reshape(x[:, 0].argmax(), 1), axis=0, mode="clip")

    report = check(greatest, "f64[4, m]", calls=[(x,) for x in matrices("f8", [(4, 1), (4, 333)])])
    assert "ash.fetch" not in report.stages["map-grids"]
    calls = [(np.ones((rows, 2)), np.arange(count) - 2) for rows in (0, 3) for count in (0, 7)]
    check(lambda x, k: np.take(x, k, 0, mode="clip"), "f64[n, m]", "i64[k]", calls=calls)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_matrix_products(check, dtype):
    def products(a, b):
        return a @ b, a[0] @ b

    def whole(*shape):
        return np.round(draw(*shape)).astype(dtype)

    sizes = [(1, 1, 1), (0, 3, 2), (3, 0, 2), (130, 37, 65), (17, 16, 140)]
    calls = [(whole(2, m, k), whole(k, n)) for m, k, n in sizes]
    calls.append((whole(1, 40, 21).transpose(0, 2, 1), whole(33, 40).T[::-1]))
    report = check(products, f"{dtype}[b, m, k]", f"{dtype}[k, n]", calls=calls, tolerance=1e-30)
    assert ("mma.sync.aligned.m16n8k16" in report.stages["ptx"]) == (dtype == "float16")


def test_a_masked_loop_is_one_kernel(check):
    plane = np.add.outer(np.r_[-1:1:23j] * 1j, np.r_[-2:2:37j])
    calls = [(plane, -0.5 + 0.25j, iterations, 2.0) for iterations in (0, 30)]
    report = check(escape_times, "c128[n, m]", complex, int, float, calls=calls, tolerance=1e-6)
    assert sum("loop" in kernel.text for kernel in report.kernels) == 1


def test_shared_regions(check):
    calls = [(draw(9, 5), [(draw(5, 7), draw(7, 5))] * 3)]
    assert check(stack, *stack_specs(3), calls=calls).regions


FUNCTIONS = """exp log sin tan tanh arcsin arctanh cbrt sqrt floor rint sign expm1 log1p reciprocal
    power arctan2 hypot remainder floor_divide fmod divide""".split()  # noqa: SIM905


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_math_functions_need_no_library(check, dtype):
    ufuncs = [getattr(np, name) for name in FUNCTIONS]

    def functions(x, y, k):
        integers = k // (k - 3), k**3, k << 2, x.astype(np.uint8)
        return [ufunc(*(x, y)[: ufunc.nin]) for ufunc in ufuncs], integers, np.exp(x * 1j) / y

    x = np.linspace(0.05, 0.95, 37).astype(dtype)
    calls = [(x, x[::-1] + 0.25, np.arange(37))]
    report = check(functions, f"{dtype}[n]", f"{dtype}[n]", "i64[n]", calls=calls)
    assert ".extern" not in report.stages["ptx"]


def test_dense_accesses_are_sixteen_bytes_wide_and_products_are_not_fused(check):
    report = check(lambda x, y: x * x - y, "f32[n]", "f32[n]", calls=[(draw(99, dtype="f4"),) * 2])
    ptx = report.stages["ptx"]
    assert "ld.global.v4" in ptx
    assert "st.global.v4" in ptx
    assert "mul.rn.f32" in ptx
    assert "fma" not in ptx


def test_the_host_waits_only_for_values_that_it_needs(check):
    def standardise(x):
        return (x - x.mean()) / (x.std() + x[0])

    def converge(x):
        while x.sum() > 1:
            x = x / x.max() / 2
        return x[1:].copy()

    for function, waits in ((standardise, 0), (converge, 1)):
        report = check(function, "f64[n]", calls=[(np.arange(1.0, n),) for n in (2, 3)])
        assert report.stages["map-grids"].count("ash.fetch") == waits


def test_scalar_loops_run_on_the_host(check):
    def running_maximum(x, start):
        for i in range(1, len(x)):
            x[i] = max(x[i], x[i - 1]) + start
        return x[-1]

    check(
        running_maximum,
        "f32[n]",
        "f32[]",
        calls=[(draw(n, dtype="f4"), np.float32(1)) for n in (0, 1, 9)],
    )


@pytest.mark.parametrize("seed", range(100, 110))
@pytest.mark.one_in(2)
def test_random_programs(check, seed):
    program = random_program(seed)
    calls = program.calls()[:8]  # the simulator is too slow for the large ones
    check(function_of(program.text), *program.specs, calls=calls, tolerance=1e-300, widens=True)


def test_keep_on_device_makes_kernels_of_copies_and_of_stores_by_the_host():
    body = """
      "ash.copy"(%a, %b) : (!r, !r) -> ()
      "ash.store"(%a, %x, %zero) : (!r, f64, i64) -> ()
    """
    shown = after("keep-on-device", "%a: !r, %b: !r, %x: f64", body, "load store")
    assert shown == "kernel(load store) kernel(store)"


def test_map_grids_sums_in_two_grids():
    body = """
      %x = "ash.read"(%a, %n) : (!r, i64) -> !t
      %s = "ash.reduce"(%x) {kind = "add", axes = array<i64: 0>} : (!t) -> f64
      "ash.output"(%s) {word = 1} : (f64) -> ()
    """
    passes = "fuse keep-on-device place-buffers map-grids"
    shown = after(passes, "%a: !r, %n: i64", body, "shuffle fetch")
    assert shown == "grid(for(shuffle)) grid(for(shuffle)) fetch"
