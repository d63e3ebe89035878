"""Programs at the sizes and layouts where the CPU takes another way through a kernel."""

import numpy as np
import pytest

import anyshape
from support import assert_matches, fresh_copy, in_all_layouts, run_python

RANDOM = np.random.default_rng(8)
# How a launch asks the runtime for each of its ways through a kernel.
STAGED, TRANSPOSED = "uses = array<i64:", "rows = array<i64:"
MAY_OVERLAP, IN_STRIPS, SEARCHES = "flags = 4", "flags = 8", "flags = 16"


def floats(*shape, dtype=np.float64):
    return RANDOM.random(shape).astype(dtype) + 0.5


def numbers(*shape, dtype=np.int64):
    return RANDOM.integers(0, 100, shape).astype(dtype)


def stage(function, *specs, name):
    return anyshape.explain(function, *specs).stages[name]


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c16"])
def test_short_and_gapped_rows_are_staged(dtype):
    def mix(x, row, column):
        y = x * row + column[:, None]
        x[...] = y - x
        return y, y.sum(), np.ascontiguousarray(y.T), x[:, :1] + 1

    shapes = [(700, 3), (9001, 2), (301, 4), (130, 17), (9, 7), (3, 2500), (70, 131), (1, 64)]
    calls = [
        (numbers(n, m, dtype=dtype), numbers(m, dtype=dtype), numbers(n, dtype=dtype))
        for n, m in shapes
    ]
    name = np.dtype(dtype).name
    specs = (f"{name}[n, m]", f"{name}[m]", f"{name}[n]")
    assert_matches(mix, *specs, calls=in_all_layouts(*calls), emits=STAGED)


def test_no_point_of_a_write_in_place_is_done_twice():
    def bump(x, y, z):
        x += 1
        y -= z.sum(axis=1, keepdims=True)
        x *= y

    def twice(x, y, z):
        bump(x, y, z)
        z[...] = y + 1
        y[...] = y + 1

    calls = [tuple(numbers(5, n) for _ in "xyz") for n in (9, 21, 300)]
    assert_matches(twice, *["i64[n, m]"] * 3, calls=calls, emits="repeatable")


def test_a_stencil_reads_all_that_it_overwrites_first():
    def relax(u, reach):
        n = len(u) - 2 * reach
        u[reach : reach + n, 1:-1] += u[:n, :-2] - u[2 * reach :, 2:]

    shapes = [(5, 4), (40, 50), (300, 211), (2001, 130), (9000, 5), (12, 9000)]
    calls = [(numbers(*shape), reach) for shape in shapes for reach in (0, 1, 2)]
    calls += [(numbers(700, 40), 200), (numbers(4000, 40), 100)]
    assert_matches(relax, "i64[n, m]", "int", calls=in_all_layouts(*calls), emits=MAY_OVERLAP)


def test_any_overlap_of_a_target_with_its_sources():
    def combine(target, a, b):
        target[...] = a * 3 + b

    def calls():
        line, square = np.arange(200_000), np.arange(160_000).reshape(400, 400)
        views = [
            (line[None, 1:], line[None, :-1], line[None, 1:]),
            (line[None, :-5000], line[None, 5000:], line[None, 1:-4999]),
            (line[None], line[None, ::-1], line[None]),
            (line[None, :1000], line[None, :2000:2], line[None, 7:1007]),
            (square, square.T, square),
            (square, np.broadcast_to(square[7], square.shape), square[::-1]),
            (square, *(np.broadcast_to(v, square.shape) for v in (square[3], square[:, 3:4]))),
            (square[:, :37], square[:, :37], square[:, 50:87]),
        ]
        return [fresh_copy(call) for call in views]

    assert_matches(combine, *["i64[n, m]"] * 3, calls=calls, emits=MAY_OVERLAP)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "i8", "c16"])
def test_packing_by_a_mask_keeps_the_order(dtype):
    def chosen(x, limit):
        mask = x.real < limit
        return x[mask], np.nonzero(mask)

    shapes = [(0, 3), (1, 31), (3, 33), (2000, 3), (40, 700), (301, 1001)]
    calls = [(numbers(*shape, dtype=dtype), limit) for shape in shapes for limit in (0, 3, 50, 100)]
    assert_matches(
        chosen,
        f"{np.dtype(dtype).name}[n, m]",
        "int",
        calls=in_all_layouts(*calls),
        emits="ash.compact",
    )


def test_long_columns_are_reduced_in_bands():
    def columns(x, weights):
        shifted = x[1:] * weights[1:, None] - x[0]
        return x.max(axis=0), shifted.sum(axis=0) / 3, x.std(axis=0), x.argmin(axis=0)

    shapes = [(127, 300), (130, 300), (20_001, 2), (9000, 17), (3, 5), (40_000, 1)]
    calls = [(floats(n, m, dtype="f4"), floats(n, dtype="f4")) for n, m in shapes]
    assert_matches(columns, "f32[n, m]", "f32[n]", calls=in_all_layouts(*calls))
    assert "tiled" in stage(columns, "f32[n, m]", "f32[n]", name="split-columns")


def test_reductions_over_several_axes():
    def statistics(x):
        return x.sum(axis=(0, 2, 3)), x.max(axis=(2, 3)), x.sum(axis=(0, 1))

    last = numbers(9, 30, 31, 5).transpose(0, 3, 1, 2)
    calls = [(last,), *in_all_layouts((numbers(40, 20, 7, 7),), (numbers(1, 1, 1, 1),))]
    assert_matches(statistics, "i64[n, c, h, w]", calls=calls, fires="split-columns")


def test_a_long_narrow_sum_stays_accurate():
    exe = anyshape.compile(lambda x: (x.sum(), x.sum(axis=0), x.T.sum(axis=1)), "f32[n, 2]")
    tenth = np.float32(0.1)
    for total, count in zip(exe(np.full((3_000_000, 2), tenth)), (6e6, 3e6, 3e6), strict=True):
        np.testing.assert_allclose(total, count * float(tenth), rtol=2e-6)


def test_reused_operands_are_packed():
    def nearest(a, b):
        distances = np.abs(a[:, None] - b).sum(axis=-1)
        return distances, ((a[:, None] - b[::2]) ** 2).sum(axis=-1).argmin(axis=1)

    shapes = [(1, 1, 0), (70, 3, 2), (3, 70, 5), (67, 45, 33), (20, 20, 300), (0, 20, 3)]
    calls = [(numbers(n, d, dtype="f4"), numbers(m, d, dtype="f4")) for n, m, d in shapes]
    calls += [(a, np.asfortranarray(b)) for a, b in calls]
    exe = assert_matches(
        nearest, "f32[n, d]", "f32[m, d]", calls=in_all_layouts(*calls), fires="pack-operands"
    )
    buffers = []
    for order in "CF":  # only in the second are the rows of `b` side by side already
        anyshape.allocation_stats(reset=True)
        exe(numbers(67, 5, dtype="f4"), np.asarray(numbers(45, 5, dtype="f4"), order=order))
        buffers.append(anyshape.allocation_stats()["total_buffers"])
    assert buffers[0] > buffers[1]


@pytest.mark.parametrize("search", [np.argmin, np.argmax])
def test_a_search_in_one_pass_finds_the_first_extreme_or_nan(search):
    values = RANDOM.choice([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan], (400, 37, 1))
    values[100:, :, :][np.isnan(values[100:])] = 0
    values[300:350], values[350:] = np.inf, -np.inf
    calls = in_all_layouts((values,), (values[:, :3],), (values[:2],))

    def nearest(x):
        return search(x.sum(axis=2), axis=1)

    assert_matches(nearest, "f64[n, m, k]", calls=calls)
    assert len(anyshape.explain(nearest, "f64[n, m, k]").kernels) == 1


def test_counts_in_a_masked_loop_span_several_runs():
    def decay(x, steps, start):
        last, total = np.full(x.shape, -7), np.full(x.shape, start)
        for step in range(steps):
            alive = x > 1
            last[alive] = step + start
            total[alive] += 1 << 33
            x[alive] -= 1
        return last, total

    calls = [(numbers(99, dtype="f4") * 9, steps, 1 << 40) for steps in (0, 1, 256, 257, 2000)]
    assert_matches(decay, "f32[n]", "int", "int", calls=calls, fires="sink-loops")


def test_small_kernels_in_a_loop_run_inline():
    def triangle(a):
        total = 0.0
        for i in range(len(a)):
            a[:i, :i] *= 1.01
            total += (a[i, :i] * a[:i, i]).sum() + a[: i + 1, :2].max()
        return total

    assert_matches(triangle, "f64[n, n]", calls=in_all_layouts((floats(45, 45),), (floats(1, 1),)))
    assert "short" in stage(triangle, "f64[n, n]", name="inline-small")


@pytest.mark.parametrize("target", ["cpu", "cuda:sim"])
def test_rolled_arrays_are_read_in_place(target):
    def periodic(u, k):
        corner = np.roll(np.roll(u, k, 0), (1, -k, 2), (1, 1, 0))
        total = (u * np.roll(u, -1, 1)[::-1]).sum() + (np.roll(u, k, 1)[:, ::-2] * 2).sum()
        rows = (np.roll(u, 1, 0) + np.roll(u, 1, 1)).sum(axis=1)
        u += np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, k, 1)[::-1, ::-1] + corner
        return total, rows, corner, np.roll(u, k)

    shapes = [(0, 3), (1, 1), (2, 5), (7, 3), (41, 70)]
    calls = [(numbers(*shape), k) for shape in shapes for k in (0, 1, -2, 1000)]
    assert_matches(
        periodic,
        "i64[n, m]",
        "int",
        calls=in_all_layouts(*calls),
        target=target,
        fires="split-wraps" * (target == "cpu"),
    )


def test_a_periodic_stencil_allocates_only_its_result():
    exe = anyshape.compile(
        lambda u: np.roll(u, 1, 0) + np.roll(np.roll(u, 1, 0), -1, 1), "f64[n, m]"
    )
    anyshape.allocation_stats(reset=True)
    exe(floats(50, 60))
    assert anyshape.allocation_stats()["total_buffers"] == 1


def test_rows_that_indices_pick_are_read_whole():
    def rows(table, picks):
        return (
            table[picks] + 1,
            table[picks].sum(axis=1),
            table.T[:, picks[0]],
            table[picks % 2, picks % 3],
        )

    shapes = [(9, 3), (9, 37), (40, 130)]
    calls = [(numbers(n, d, dtype="i4"), RANDOM.integers(-n, n, (20, 33))) for n, d in shapes]
    calls += [(table, np.broadcast_to(picks[:, :1], picks.shape)) for table, picks in calls]
    assert_matches(rows, "i32[n, d]", "i64[b, t]", calls=in_all_layouts(*calls))


def test_shared_code_does_not_take_a_write_in_place_for_another():
    def scale(y, x):
        for i in range(len(y)):
            y[i] = x[i] * 3 + 1

    def both(x):
        y, z = x.copy(), x.copy()
        scale(y, y)
        scale(z, y)
        return y, z

    assert_matches(both, "i64[n]", calls=[(numbers(1001),)], fires="widen-loops")


@pytest.mark.parametrize("writes", [False, True])
def test_an_operand_is_packed_before_a_loop_only_if_that_leaves_it_alone(writes):
    def settle(a, b, rounds):
        total = np.zeros((len(a), len(b)))
        for step in range(rounds):
            total += np.abs(a[:, None] - b + step).sum(axis=-1)
            if writes:
                b += total[0, 0] % 7
        return total

    calls = [(numbers(30, 5, dtype="f8"), numbers(40, 5, dtype="f8"), k) for k in (-1, 0, 3)]
    assert_matches(settle, "f64[n, d]", "f64[m, d]", "int", calls=calls, fires="pack-operands")


def test_the_number_of_threads_changes_no_bit(tmp_path):
    script = """
        import hashlib, numpy as np, anyshape

        def everything(x):
            x[1:-1] = (x[:-2] + x[2:]) / 3
            rows = np.empty(len(x), x.dtype)
            for i in range(len(x)):
                rows[i] = np.sin(x[i, : i % 300]).sum()
            chosen = x[x > 0.3]
            return x, rows, chosen, np.sort(chosen), np.argsort(chosen), x.sum(axis=0)

        x = np.random.default_rng(0).random((3001, 301), np.float32)
        results = anyshape.jit(everything)(x)
        assert (results[3] == results[2][results[4]]).all() and (np.diff(results[3]) >= 0).all()
        print(hashlib.sha256(b"".join(each.tobytes() for each in results)).hexdigest())
    """
    assert len({run_python(tmp_path, script, ANYSHAPE_THREADS=n) for n in ("1", "3", "16")}) == 1


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_short_rows_are_transposed_for_the_lanes(dtype):
    def rows(x, y, gain):
        weights = np.exp(x - x.max(axis=1, keepdims=True))
        shares = weights / weights.sum(axis=1, keepdims=True)
        y += (x * gain).sum(axis=1, keepdims=True)
        return shares, (x[:, 1:] * y[:, :-1]).sum(axis=1), y.min(axis=1).sum()

    shapes = [(16, 1), (17, 2), (300, 3), (1001, 7), (259, 16), (5000, 19), (700, 36), (333, 72)]
    calls = [tuple(numbers(*s, dtype=dtype) % 5 for s in ((n, m), (n, m), (m,))) for n, m in shapes]
    specs = (f"{dtype}[n, m]", f"{dtype}[n, m]", f"{dtype}[m]")
    assert_matches(rows, *specs, calls=in_all_layouts(*calls), emits=TRANSPOSED)


def test_a_row_is_not_staged_if_its_array_is_also_read_in_another_way():
    def off_diagonal(x):
        return x.sum(axis=(1, 2)) - np.trace(x, axis1=1, axis2=2)

    calls = [(floats(n, m, m),) for n in (40, 301) for m in (0, 1, 3, 9)]
    assert_matches(off_diagonal, "f64[n, m, m]", calls=in_all_layouts(*calls), emits=TRANSPOSED)


def test_wide_pairs_go_in_strips():
    def distances(a, b):
        squares = ((a[:, None] - b) ** 2).sum(axis=2)
        return squares, np.abs(a[:, None] - b).max(axis=2).sum()

    calls = [
        (floats(n, d), floats(m, d)) for n, m, d in [(70, 3001, 3), (131, 299, 64), (9, 50, 7)]
    ]
    assert_matches(
        distances, "f64[n, d]", "f64[m, d]", calls=in_all_layouts(*calls), emits=IN_STRIPS
    )


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32", "float64"])
def test_a_search_stops_at_the_first_hit(dtype):
    def first(x):
        return x.argmax(axis=1), x.argmin(axis=0), x.argmax(), x[0, 1:].argmin()

    def with_ties(n, m, top):
        x = np.zeros((n, m), dtype)
        for row in x:
            row[RANDOM.integers(0, m, 2)] = top
        return (x,)

    tops = (1, np.nan) if dtype.startswith("float") else (1,)
    shapes = [(1, 2), (50, 16), (90, 97), (200, 129), (3, 100_001)]
    calls = [with_ties(*shape, top) for shape in shapes for top in tops]
    assert_matches(first, f"{dtype}[n, m]", calls=in_all_layouts(*calls), emits="searches")


def escape(c, steps, gives_z):
    z, count = np.zeros_like(c), np.zeros(c.shape, np.int64)
    for step in range(steps):
        inside = np.abs(z) < 2
        count[inside] = step
        z[inside] = z[inside] * z[inside] + c[inside]
    return (count, z) if gives_z else count


def bounce(x, steps):
    """Unmasked, a lane that has left the range would come back to it."""
    x, last = x.copy(), np.zeros_like(x)
    for _ in range(steps):
        inside = (x < 5) & (x > -3)
        last[inside] += x[inside]
        x[inside] = 3 - x[inside] * 1.5
    return last


def test_finished_lanes_run_on_only_where_nobody_sees_them():
    grid = np.linspace(-2.1, 0.6, 301) + 0j  # off this line, NumPy's products may round otherwise
    for gives_z in (False, True):
        specs = ("c128[n]", "int", anyshape.static(gives_z))
        assert_matches(escape, *specs, calls=[(grid, steps, gives_z) for steps in (0, 1, 9, 600)])
        stages = anyshape.explain(escape, *specs).stages
        assert (stages["free-lanes"] == stages["exit-early"]) == gives_z
    line = np.linspace(-8, 8, 1001)
    assert_matches(bounce, "f64[n]", "int", calls=[(line, steps) for steps in (0, 2, 7, 300)])
    stages = anyshape.explain(bounce, "f64[n]", "int").stages
    assert stages["free-lanes"] != stages["exit-early"]


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_loop_carries_its_mask(dtype):
    def survive(c, steps):
        z, last, alive = np.zeros_like(c), np.full(c.shape, steps), np.ones(c.shape, bool)
        for step in range(steps):
            z[alive] = z[alive] * z[alive] + c[alive]
            gone = alive & (np.abs(z) > 2)
            last[gone] = step
            alive &= ~gone
        return last, alive

    grid = np.linspace(-2.1 - 1j, 0.6 + 0.5j, 301).astype(dtype)
    assert_matches(
        survive,
        f"{dtype}[n]",
        "int",
        calls=[(grid, steps) for steps in (0, 1, 6)],
        fires="free-lanes",
    )


def test_a_reduction_joins_its_user_unless_it_is_broadcast():
    def weigh(x, weights):
        total = x.sum(axis=2) * weights
        return total, (np.sort(x).max(axis=2) + weights).min(axis=1)

    calls = [(floats(n, m, 3), floats(k)) for n, m, k in [(50, 70, 70), (50, 1, 70), (9, 40, 1)]]
    assert_matches(weigh, "f64[_, _, _]", "f64[_]", calls=in_all_layouts(*calls))
    stages = anyshape.explain(weigh, "f64[_, _, _]", "f64[_]").stages
    assert stages["inline-producers"].count("scf.if") == 2


@pytest.mark.parametrize("start", ["copy", "zeros_like"])
def test_only_the_border_of_a_stencils_new_array_is_filled(start):
    def steps(u, count):
        for _ in range(count):
            new = getattr(np, start)(u)
            u += 1
            new[1:-2, 2:] = u[:-3, 1:-1] - u[3:, :-2]
            u = new
        return u

    def sees_the_interior(u, count):
        new = getattr(np, start)(u)
        new[1:-1, 1:-1] += u[2:, 2:] * count
        return new

    shapes = [(0, 0), (1, 5), (2, 1), (3, 2), (4, 3), (30, 17), (300, 401)]
    calls = in_all_layouts(*((numbers(*shape), 3) for shape in shapes))
    assert_matches(steps, "i64[n, m]", int, calls=calls, fires="trim-fills")
    assert_matches(sees_the_interior, "i64[n, m]", int, calls=calls)


def test_any_and_all_end_early_and_miss_nothing():
    def truths(x):
        flags = x > 0
        first = flags.ravel().argmax(), (x.ravel() < 1).argmin()
        return flags.any(), (x < 1).all(), np.logical_xor.reduce(flags, None), first

    calls = []
    for shape in [(1, 1), (1, 4097), (3000, 3), (50, 90), (701, 1003)]:
        size = shape[0] * shape[1]
        for places in ([], [0], [255], [256, -1], [size // 2, size // 2 + 1], [-1]):
            x = np.zeros(shape)
            x.flat[[place % size for place in places]] = 1
            calls.append((x,))
    assert_matches(truths, "f64[n, m]", calls=in_all_layouts(*calls), emits=SEARCHES)


def test_a_search_reads_little_beyond_an_early_hit():
    endless = np.broadcast_to(np.arange(3.0)[::-1], (10**13, 3))
    assert anyshape.jit(lambda x: (x > 1).any())(endless)


def test_products_with_a_tall_matrix_and_its_transpose():
    def gradient(x, w):
        return x.T @ np.tanh(x @ w)

    shapes = [(0, 2), (5, 1), (300, 30), (20_001, 30), (2000, 130)]
    calls = in_all_layouts(*((floats(n, m) / 50, floats(m)) for n, m in shapes))
    assert_matches(gradient, "f64[n, m]", "f64[m]", calls=calls, fires="share-bands")


def test_bands_are_shared_only_if_nothing_is_broadcast_or_overlaps():
    def step(x, w, y, errors):
        errors[:] = x @ w - y
        return errors @ x

    x, w = numbers(5000, 20) * 1.0, numbers(20) * 1.0
    calls = [(x, w, y, np.zeros(5000)) for y in (x[:, 0].copy(), np.ones(1), np.ones(7))]
    specs = "f64[n, m]", "f64[m]", "f64[_]", "f64[n]"
    assert_matches(step, *specs, calls=calls)

    def fresh(x, w, y):
        return (x @ w - y) @ x

    calls = [call[:3] for call in calls]
    assert_matches(fresh, *specs[:3], calls=calls, fires="share-bands")


def test_an_update_of_a_slice_is_not_copied_back():
    def eliminate(a, w):
        a[5:, 5:] -= np.outer(a[5:, 5], w)

    calls = [(floats(n, n), floats(n - 5)) for n in (6, 40)]
    assert_matches(eliminate, "f64[n, m]", "f64[k]", calls=calls)
    assert "ash.copy" not in stage(eliminate, "f64[n, m]", "f64[k]", name="fuse")


def test_stacks_of_small_matrices():
    def spread(a, v):
        a[..., 1:] += v[..., None]
        return a * np.swapaxes(a, 0, 1)[:1, :1, :1] + v[..., None] * np.arange(a.shape[-1])

    rng = np.random.default_rng(0)
    shapes = [(1, 127, 3, 3), (1, 128, 2, 7), (2, 301, 7, 2), (3, 20_001, 3, 3), (2, 256, 8, 3)]
    calls = [(rng.random(shape), rng.random(shape[:-1])) for shape in shapes]
    calls += in_all_layouts(calls[2])
    assert_matches(spread, "f64[k, n, p, q]", "f64[k, n, p]", calls=calls, tolerance=0)
