"""`ash.scan`, from NumPy's running totals down to loops and grids."""

import numpy as np
import pytest

import anyshape
from support import assert_matches

from .test_gpu import check  # noqa: F401
from .test_programs import matrices
from .text import after

SHAPES = [(0, 3), (3, 0), (1, 1), (1, 70), (70, 1), (5, 41), (3, 2500), (2500, 3), (140, 150)]
SCAN = """
  %x = "ash.read"(%a, %n, %m) : (!rm, i64, i64) -> !m
  %y = "ash.multiply"(%x, %x) : (!m, !m) -> !m
  %s = "ash.scan"(%y) {kind = "add", axis = 0} : (!m) -> !m
  %t = "ash.USER"(%s) : (!m) -> !m
  %r = "ash.to_buffer"(%t) : (!m) -> !rm
  "ash.output"(%r) {word = 1} : (!rm) -> ()
"""


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("user", "expected"),
    [
        ("negative", "kernel(for(multiply add negative))"),
        ("exp", "kernel(for(multiply add)) kernel(exp)"),
    ],
)
def test_a_scan_takes_in_its_producer_and_a_light_user(target, user, expected):
    arguments, body = "%a: !rm, %n: i64, %m: i64", SCAN.replace("USER", user)
    assert after("fuse", arguments, body, "multiply add negative exp", target=target) == expected


def running(x):
    down = np.cumsum(x * x, 0, x.dtype)
    x[:, ::-1] = np.maximum.accumulate(x, 1)
    return down + x, np.cumsum(x != 0), np.logical_xor.accumulate(x, 1), x.cumsum(1).cumsum(0)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32", "complex128"])
def test_scans_at_every_layout(dtype):
    shapes = SHAPES + [(700, 900)] * (dtype != "float16")
    assert_matches(running, f"{dtype}[n, m]", calls=[(x,) for x in matrices(dtype, shapes)])


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float64"])
@pytest.mark.one_in(2)
def test_scans_on_the_gpu(check, dtype):  # noqa: F811
    report = check(running, f"{dtype}[n, m]", calls=[(x,) for x in matrices(dtype, SHAPES)])
    assert "ash.fetch" not in report.stages["map-grids"]


@pytest.mark.parametrize(("dtype", "is_shared"), [("f32", True), ("f16", False)])
def test_blocks_share_a_line_unless_its_order_shows(dtype, is_shared):
    stages = anyshape.explain(lambda x: x.cumsum(), f"{dtype}[n]", target="cuda").stages
    assert ("ash.shuffle" in stages["map-grids"]) == is_shared


@pytest.mark.parametrize("target", ["cpu", "cuda:sim"])
def test_the_first_element_is_kept_as_it_is(target):
    def firsts(x, z):
        return (
            np.signbit(np.cumsum(x)),
            np.cumprod(z)[:1],
            np.fmin.accumulate(x / x),
            x[:1].cumsum(),
        )

    calls = [(np.full(n, -0.0), np.full(n, complex(np.inf, 1))) for n in (1, 3, 300)]
    assert_matches(firsts, "f64[n]", "c128[n]", calls=calls, target=target)


def test_a_sum_on_the_cpu_rounds_as_numpys_does():
    x = np.random.default_rng(0).random((300, 1000), np.float32)
    sums = anyshape.compile(lambda x: [x.cumsum(axis) for axis in (0, 1, None)], "f32[n, m]")(x)
    for axis, total in zip((0, 1, None), sums, strict=True):
        assert np.array_equal(total, x.cumsum(axis))


@pytest.mark.parametrize("target", ["cpu", "cuda:sim"])
def test_a_scan_may_write_over_what_it_reads(target):
    def in_place(x):
        np.cumsum(x, out=x)
        np.add.accumulate(x[:-1], out=x[1:])

    calls = [(np.arange(n) % 7,) for n in (0, 1, 9, 5000)]
    assert_matches(in_place, "i64[n]", calls=calls, target=target)
