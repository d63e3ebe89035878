"""Kernels and folds that `merge-siblings` joins, and those that it must leave apart."""

import random
import runpy

import numpy as np
import pytest

import anyshape
from support import assert_matches, fresh_copy, in_all_layouts

RANDOM = np.random.default_rng(9)
SHAPES = [(1, 1), (3, 5), (40, 37), (2, 9001), (20_001, 3), (301, 400)]


def floats(*shape, dtype=np.float64):
    return RANDOM.random(shape).astype(dtype) + 0.5


def kernels(function, *specs):
    return len(anyshape.explain(function, *specs).kernels)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int16", "complex64"])
@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.one_in(4)
def test_totals_of_any_types_share_a_pass(dtype, axis):
    def totals(x):
        return x.min(axis), (x == 1).sum(axis), x.mean(axis), x.max(axis), (x != 0).all(axis)

    calls = [((floats(*shape) * 3).astype(dtype),) for shape in SHAPES]
    assert_matches(totals, f"{dtype}[n, m]", calls=in_all_layouts(*calls))
    assert kernels(totals, f"{dtype}[n, m]") <= 2


def test_more_totals_than_one_fold_takes():
    def powers(x):
        return [(x + k).sum() for k in range(9)]

    assert_matches(powers, "f64[n]", calls=[(floats(n),) for n in (0, 1, 77, 300_001)])
    assert kernels(powers, "f64[n]") == 2


def test_a_merged_sum_stays_accurate():
    def sums(x):
        return x.sum(), x.astype(np.float64).sum()

    x = np.full(5_000_003, 0.1, np.float32)
    narrow, wide = anyshape.compile(sums, "f32[n]")(x)
    assert narrow == pytest.approx(float(x[0]) * len(x), rel=1e-6)
    assert wide == pytest.approx(float(x[0]) * len(x), rel=1e-14)


def test_the_totals_of_a_row_share_its_loop():
    def scale(x):
        low, high = x.min(axis=1, keepdims=True), x.max(axis=1, keepdims=True)
        return (x - low) / (high - low + x.sum(axis=1, keepdims=True))

    calls = [(floats(*shape, dtype="f4"),) for shape in SHAPES]
    assert_matches(scale, "f32[n, m]", calls=in_all_layouts(*calls))
    assert anyshape.explain(scale, "f32[n, m]").stages["merge-siblings"].count("ash.reduction") == 1


def test_a_value_that_only_merged_kernels_need_gets_no_memory():
    def both(x, y):
        shared = np.exp(x * y)
        return shared + x, shared - y, shared.max(initial=0)

    calls = [(floats(*shape), floats(*shape)) for shape in [(0, 4), *SHAPES]]
    assert_matches(both, *["f64[n, m]"] * 2, calls=in_all_layouts(*calls))
    stage = anyshape.explain(both, *["f64[n, m]"] * 2).stages["merge-siblings"]
    assert stage.count("ash.alloc") == 2
    assert kernels(both, *["f64[n, m]"] * 2) == 1


def test_updates_in_place_are_each_done_once():
    def step(x, rounds):
        a, b, norm = x.copy(), x + 1, np.int64(0)
        for _ in range(rounds):
            a += b
            b -= a
            a ^= b
            norm += (a * b).sum()
        return a, b, norm

    calls = [(RANDOM.integers(0, 9, n), rounds) for n in (0, 5, 37, 70_001) for rounds in (0, 3)]
    assert_matches(step, "i64[n]", "int", calls=calls, fires="merge-siblings")


def test_what_depends_on_other_points_stays_apart():
    def mix(x, y):
        grown = np.exp(x)
        first = (x * y).sum()
        x[0] = 7
        turned, spread = grown[::-1] + grown, ((y - first) ** 2).sum()
        y[...] = x + y
        return grown, turned, spread, (x * y).sum()

    def calls():
        line = np.linspace(0, 1, 9001)
        pairs = [(line[:5], line[5:10]), (line, line), (line[1:], line[:-1]), (line, line[::-1])]
        return [fresh_copy(pair) for pair in pairs]

    assert_matches(mix, "f64[n]", "f64[n]", calls=calls)


def test_a_write_is_not_moved_past_an_error():
    def bump(x, k):
        x += 1
        chosen = x[k]
        return x * chosen, x * 2

    assert_matches(
        bump, "f64[n]", "int", calls=[(floats(50), k) for k in (3, 50)], fires="merge-siblings"
    )


def test_writes_to_different_columns_share_a_pass():
    def spin(p):
        x, y = p[:, 0], p[:, 1]
        woven, crossed = np.empty(2 * len(p)), np.zeros(3 * len(p))
        woven[0::2] = x - y
        woven[1::2] = x + y
        crossed[: 2 * len(p) : 2] = x * 2
        crossed[::3] = x * 3
        return np.stack([x * y, y + 1, x / y], axis=1), woven, crossed

    calls = [(floats(n, 2),) for n in (0, 1, 7, 301, 40_001)]
    assert_matches(spin, "f64[n, 2]", calls=in_all_layouts(*calls))

    def columns(p):
        return np.stack([p[:, 0] * p[:, 1], p[:, 1] + 1, p[:, 0] / p[:, 1]], axis=1)

    assert kernels(columns, "f64[n, 2]") == 1


def write_siblings(seed):
    """Exact work on a few arrays of one shape, so that many kernels share their operands."""
    draw, names, scalars = random.Random(seed), ["a", "b", "u", "v"], ["k"]

    def value(depth=2):
        if not depth or draw.random() < 0.2:
            return draw.choice(names) + draw.choice(["", "", "", "", "[::-1]"])
        form = draw.choice(["({} + {})", "({} * {} % 11)", "np.maximum({}, {})", "({} ^ {s})"])
        return form.format(value(depth - 1), value(depth - 1), s=draw.choice(scalars))

    lines, results = ["u, v = a + 1, b.copy()"], []
    for number in range(draw.randint(3, 8)):
        new, target = f"t{number}", draw.choice(["u", "v", "u", "v", "a"])
        total = draw.choice(["sum({})", "max({}initial=0)", "min({}initial=5)"])
        statement, kept = draw.choice([
            (f"{new} = {value()} // 3 + 0", names),
            (f"{new} = ({value()}).{total.format('')}", scalars),
            (f"{new} = ({value(1)}).{total.format('')}", scalars),
            (f"{new} = ({value()}).{total.format(draw.choice(['0, ', '1, ']))}", results),
            (f"{new} = np.stack([{value(1)}, {value(1)}], -1)", results),
            (f"{new} = a[k, 0]", scalars),
            (f"{target} += {value()} % 7", None),
            (f"{target}[...] = {value()}", None),
            (f"{target}[:, {draw.choice(['::2', '1::2', ':1', '::3'])}] += 1", None),
        ])  # fmt: skip
        lines.append(statement)
        if kept is not None:
            kept.append(new)
    made = [*names[2:], *scalars[1:], *results]
    lines.append(f"return {', '.join(draw.sample(made, max(2, len(made) - 2)))}")
    return "import numpy as np\ndef program(a, b, k):\n" + "".join(f"    {s}\n" for s in lines)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.one_in(3)
def test_random_siblings(seed, tmp_path):
    (path := tmp_path / "program.py").write_text(write_siblings(seed))
    draw, program = np.random.default_rng(seed), runpy.run_path(str(path))["program"]
    shapes = [(0, 2), (1, 1), (3, 37), (300, 5), (260, 301)]
    calls = [(draw.integers(0, 9, shape), draw.integers(0, 9, shape), 2) for shape in shapes]
    calls += [(calls[2][0], calls[2][0], 1), (np.asfortranarray(calls[4][0]), calls[4][1], 0)]
    assert_matches(program, "i64[n, m]", "i64[n, m]", "int", calls=calls)


def test_a_result_takes_the_place_of_an_array_that_is_spent():
    def layer(x, w, bias):
        return np.maximum(x @ w + bias, 0)

    def still_needed(x, w, bias):
        kept, twice, turned, again = x @ w, x @ (w + 1), x @ (w + 2), x @ (w + 3)
        rounds = [again + k for k in range(2)]
        for _ in range(len(bias) % 3):
            rounds[0] = again * 2
        return kept + 1, kept, (twice + 1) @ twice.T, turned + turned[::-1], rounds[0]

    specs = "f64[n, k]", "f64[k, m]", "f64[m]"
    calls = [(floats(n, 5), floats(5, m), floats(m)) for n, m in [(0, 3), (7, 13), (301, 200)]]
    for function in (layer, still_needed):
        assert_matches(function, *specs, calls=calls)
    assert anyshape.explain(layer, *specs).stages["reuse-buffers"].count("ash.alloc") == 1


def test_what_merged_sums_share_is_never_stored():
    def forces(x, y):
        dx, dy = x - x[:, None], y - y[:, None]
        pull = (dx * dx + dy * dy + 0.01) ** -1.5
        return (dx * pull).sum(axis=1), (dy * pull).sum(axis=1)

    calls = [(floats(n), floats(n)) for n in (0, 1, 7, 301)]
    assert_matches(forces, "f64[n]", "f64[n]", calls=calls)
    assert kernels(forces, "f64[n]", "f64[n]") == 1


def test_a_reader_may_take_what_the_iteration_before_stored():
    def lagged(x, steps):
        last, totals = np.zeros_like(x), np.zeros(steps)
        for step in range(steps):
            totals[step] = (last * x).sum()
            last[...] = np.exp(x) + step
        return totals

    assert_matches(
        lagged,
        "f64[n]",
        "int",
        calls=[(floats(99), steps) for steps in (0, 1, 4)],
        fires="merge-siblings",
    )
