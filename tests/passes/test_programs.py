"""Whole programs against NumPy, chosen for the paths that they take through the back end."""

import numpy as np
import pytest

import anyshape
from support import assert_matches, layouts

DTYPES = [
    "bool",
    "int8",
    "uint16",
    "int32",
    "uint64",
    "float16",
    "float32",
    "complex64",
    "complex128",
]
SHAPES = [(0, 3), (3, 0), (1, 1), (2, 67), (67, 2), (33, 17), (301, 259)]


def matrices(dtype, shapes=SHAPES):
    draw = np.random.default_rng(0)
    for shape in shapes:
        values = draw.integers(0, 4, shape)
        turned = 1j * draw.integers(0, 4, shape) if np.dtype(dtype).kind == "c" else 0
        yield from layouts((values + turned).astype(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.one_in(2)
def test_every_dtype_at_every_layout_and_tail(dtype):
    def mixed(x):
        x[::2] = x[::2] * x[::2]
        top = x.max(axis=1, keepdims=True, initial=0)
        return x + top, x.T * x.T, (x != 0).sum(axis=0), x.min(initial=1), x[x != 1]

    assert_matches(mixed, f"{dtype}[n, m]", calls=[(x,) for x in matrices(dtype)])


def test_results_have_numpys_strides():
    def strides(x, y):
        both = x[:, :, None] * y
        results = (
            x + 1,
            x + x.T.T[::-1],
            x.copy(order="K"),
            both,
            both.sum(axis=1),
            np.zeros_like(x),
        )
        return [result.strides for result in results]

    calls = [(x, np.ones(5)) for x in matrices("f8", [(3, 4), (6, 2)])]
    assert_matches(strides, "f64[n, m]", "f64[k]", calls=calls)


def test_a_value_that_a_row_needs_twice_is_computed_once():
    def softmaxes(x, k):
        e, f, g = np.exp(x), np.exp(x + 1), np.exp(x + 2)
        parts = f[:, :k] / f.sum(axis=1, keepdims=True), g[:, ::-1] / g.sum(axis=1, keepdims=True)
        return e / e.sum(axis=1, keepdims=True), parts

    assert_matches(softmaxes, "f32[n, m]", int, calls=[(x, 1) for x in matrices("f4")])
    fused = anyshape.explain(softmaxes, "f32[n, m]", int).stages["fuse"]
    assert fused.count("ash.exp") == 1 + 2 + 2


def test_reductions_inside_reductions():
    def nested(x):
        spread = np.abs(x - x.max(axis=(1, 2), keepdims=True, initial=0)).sum(axis=(1, 2))
        return spread, x.max(axis=2, initial=0).sum(), x.sum(axis=(0, 2)), x.sum(axis=2).sum(axis=1)

    shapes = [(0, 2, 3), (2, 0, 3), (1, 1, 1), (5, 3, 41), (40, 37, 3), (3, 200, 129)]
    assert_matches(nested, "f64[a, b, c]", calls=[(x,) for x in matrices("f8", shapes)])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-7), ("float64", 1e-14)])
def test_long_sums_stay_accurate(dtype, tolerance):
    def sums(x):
        return x.sum(), x.reshape(2, -1).sum(axis=1)

    calls = [(np.full(4_000_000, 0.1, dtype),)]
    assert_matches(sums, f"{dtype}[2 * n]", calls=calls, tolerance=tolerance)


def escape_times(z, c, iterations, radius):
    count = np.zeros(z.shape, int)
    for step in range(iterations):
        inside = np.abs(z) < radius
        count[inside] = step
        z[inside] = z[inside] ** 2 + c
    return count


def renamed(x, iterations):
    steps = np.zeros(x.shape, np.int32)
    for _ in range(iterations):
        going = x != 1
        x = np.where(going, np.where(x % 2 == 0, x // 2, 3 * x + 1), x)
        steps += going
    return x, steps


def stops_first(c, iterations):
    z, count = c.copy(), np.zeros(c.shape, int)
    for _ in range(iterations):
        inside = z.real**2 + z.imag**2 <= 4
        if not inside.any():
            break
        z = np.where(inside, z * z + c, z)
        count += inside
    return z, count


def stops_last(c, iterations):
    z, count, inside = np.zeros_like(c), np.zeros(c.shape, int), np.ones(c.shape, bool)
    for step in range(iterations):
        z[inside] = z[inside] ** 2 + c[inside]
        count[inside] = step
        inside &= np.abs(z) < 2
        if not np.any(inside):
            break
    return z, count, inside


def stops_when_all_are_done(c, iterations):
    x = np.abs(c) + 1
    for _ in range(iterations):
        done = x < 1.01
        if done.all():
            break
        x[~done] = np.sqrt(x[~done])
    return x


def stops_without_a_count(c, iterations):
    x, steps = np.ceil(np.abs(c) * iterations).astype(int) + 1, np.zeros(c.shape, int)
    while (going := x != 1).any():
        x[going] = np.where(x[going] % 2 == 0, x[going] // 2, 3 * x[going] + 1)
        steps[going] += 1
    return steps


def counts_in_a_while(c, iterations):
    z, smooth, alive, step = np.zeros_like(c), np.zeros(c.shape), np.ones(c.shape, bool), 1
    while step < iterations:
        z[alive] = z[alive] ** 2 + c[alive]
        escaped = alive & (np.abs(z) > 2)
        smooth[escaped] = step - np.log2(np.log(np.abs(z[escaped])))
        alive[np.abs(z) > 2] = False
        step += 1
    return smooth, step


def parks_what_escapes(c, iterations):
    z, when = np.zeros_like(c), np.full(c.shape, iterations)
    for step in range(iterations):
        z = z**2 + c
        escaped = np.abs(z) > 2
        when[escaped & (when == iterations)] = step
        z[escaped] = 2
    return z, when


def counts_every_iteration(c, iterations):
    z, count = c.copy(), np.zeros(c.shape, int)
    for _ in range(iterations):
        inside = np.abs(z) < 2
        if not inside.any():
            break
        z[inside] *= 3
        count += 1
    return count


def revives(c, iterations):
    z = c.copy()
    for _ in range(iterations):
        z = z / 2
        large = np.abs(z) > 1
        if not large.any():
            break
        z = np.where(large, z - 1, z)
    return z


def tells_its_last_iteration(c, iterations):
    z, step = c.copy(), -1
    for step in range(iterations):  # noqa: B007
        inside = np.abs(z) < 2
        if not inside.any():
            break
        z[inside] *= 3
    return z, step


def has_sunk_loop(function, *specs):
    kernels = anyshape.explain(function, *specs).kernels
    return any("loop with an early exit" in kernel.text for kernel in kernels)


def test_a_masked_loop_runs_inside_one_kernel():
    specs, plane = (
        ("c128[n, m]", complex, int, float),
        np.add.outer(np.r_[-1:1:23j] * 1j, np.r_[-2:2:37j]),
    )
    settings = [(0, 2.0), (30, 2.0), (9, 1e200), (5, -1.0), (5, np.nan)]
    calls = [(z, -0.5 + 0.25j, *setting) for z in layouts(plane) for setting in settings]
    assert_matches(escape_times, *specs, calls=calls, tolerance=1e-6)
    assert has_sunk_loop(escape_times, *specs)


def test_a_long_loop_keeps_its_vectors_across_polls():
    def count_down(x, iterations):
        for _ in range(iterations):
            x = np.where(x > 0, x - 1, x)
        return x

    calls = [(np.arange(0, 32000, 100, dtype=np.int16).repeat(16), 20_000)]
    assert_matches(count_down, "i16[n]", int, calls=calls)


def test_a_loop_that_renames_its_arrays_runs_inside_one_kernel():
    calls = [(np.arange(1, n), iterations) for n in (1, 2, 300) for iterations in (0, 1, 200)]
    assert_matches(renamed, "i64[n]", int, calls=calls)
    assert has_sunk_loop(renamed, "i64[n]", int)


@pytest.mark.parametrize(
    ("function", "sinks"),
    [
        *((function, True) for function in (stops_first, stops_last, stops_when_all_are_done)),
        *((f, True) for f in (stops_without_a_count, counts_in_a_while, parks_what_escapes)),
        *(
            (function, False)
            for function in (counts_every_iteration, revives, tells_its_last_iteration)
        ),
    ],
)
def test_iterations_are_skipped_or_added_only_where_they_would_do_nothing(function, sinks):
    plane = np.add.outer(np.r_[-1:1:22j] * 1j, np.r_[-2:2:36j])
    calls = [
        (c, iterations)
        for c in (plane, plane[:0], plane + 9, plane + 2.5)
        for iterations in (0, 1, 20)
    ]
    assert_matches(function, "c128[n, m]", int, calls=calls, tolerance=1e-6)
    assert has_sunk_loop(function, "c128[n, m]", int) == sinks


@pytest.mark.parametrize("target", ["cpu:x86-64-v3", "cpu:x86-64-v4", "cpu:aarch64"])
def test_every_cpu_target_builds(target):
    def mixed(x, half, flags):
        return np.exp(x - x.max(axis=1, keepdims=True)) * half, x[flags], flags.sum(axis=0)

    report = anyshape.explain(mixed, "c64[n, m]", "f16[m]", "bool[n, m]", target=target)
    assert report.code_bytes > 0
