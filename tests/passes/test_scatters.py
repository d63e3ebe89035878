"""Scatters that combine: privatisation alone, and whole programs on both targets."""

import numpy as np
import pytest

import anyshape
from anyshape.dialect.ops import MAX_ACCUMULATORS
from support import assert_matches, layouts
from support.processes import run_python

from .test_gpu import check  # noqa: F401
from .text import after

ARGUMENTS = "%h: !r, %g: !r, %keys: !ash.ref<tensor<?xi64>>, %w: f64, %c: i1, %n: i64"
INTO = '"ash.accumulate"(%h, %w, %c, %k) {kind = "add"} : (!r, f64, i1, i64) -> ()'


def kernel(work, size="%n", ordered=0):
    return f"""
      %few = "ash.constant"() {{value = 100}} : () -> i64
      "ash.kernel"({size}) ({{ ^bb0(%i: i64):
        %k = "ash.load"(%keys, %i) : (!ash.ref<tensor<?xi64>>, i64) -> i64
        {work}
        ub.unreachable
      }}) {{ordered = {ordered}}} : (i64) -> ()
    """


def privatized(text, arguments=ARGUMENTS):
    return after("privatize-scatters", arguments, text, "alloc store share accumulate reduction")


def test_each_chunk_gets_a_copy_of_each_target():
    fill, combine = "if(alloc kernel(store) | )", "if(kernel(reduction store) | )"
    assert privatized(kernel(INTO)) == f"{fill} for(share kernel(accumulate)) {combine}"
    both = privatized(kernel(INTO + INTO.replace("%h", "%g").replace("add", "maximum")))
    assert both == f"{fill} {fill} for(share kernel(accumulate accumulate)) {combine} {combine}"


@pytest.mark.parametrize(
    "text",
    [
        kernel(INTO, ordered=1),
        kernel(INTO, size="%few"),
        kernel(INTO.replace("%k)", "%i)")),  # no two points meet
        kernel(INTO + INTO.replace("add", "multiply")),
    ],
)
def test_what_is_not_privatized(text):
    assert "share" not in privatized(text)


def test_sums_of_halves_keep_their_order():
    halves = "!ash.ref<tensor<?xf16>>"
    text, arguments = (t.replace("f64", "f16").replace("!r", halves) for t in (INTO, ARGUMENTS))
    assert privatized(kernel(text), arguments) == "kernel(accumulate)"


def test_on_the_cpu_a_conditional_accumulate_touches_nothing_unless_it_holds():
    shown = after("order-scatters", ARGUMENTS, kernel(INTO))
    assert shown == "for(load load_if add store_if)"


TABLE = """
  %sum = "ash.reduction"(%w, %n, %n) ({ ^bb0(%i: i64, %j: i64):
    %k = "ash.load"(%keys, %i) : (!ash.ref<tensor<?xi64>>, i64) -> i64
    "ash.accumulate"(%h, %w, %c, INDICES) {kind = "add"} : (!rm, f64, i1, i64, i64) -> ()
    "ash.yield"(%w) {operandSegmentSizes = array<i32: PORTS>} : (f64) -> ()
    ub.unreachable
  }) {kind = "add", operandSegmentSizes = array<i32: PORTS, 2>,
      resultSegmentSizes = array<i32: PORTS>} : (f64, i64, i64) -> f64
  "ash.output"(%sum) {word = 1} : (f64) -> ()
""".replace("PORTS", "1" + ", 0" * (MAX_ACCUMULATORS - 1))


@pytest.mark.parametrize(
    ("indices", "on_cpu", "on_gpu"),
    [
        ("%i, %j", "reduction(store_if)", "reduction(accumulate)"),
        ("%k, %j", "reduction(for(store_if))", "reduction(for(accumulate))"),
        ("%k, %k", "for(for(store_if))", "reduction(for(for(accumulate)))"),
    ],
)
def test_only_the_axes_along_which_points_meet_are_serialized(indices, on_cpu, on_gpu):
    arguments, text = ARGUMENTS.replace("%h: !r", "%h: !rm"), TABLE.replace("INDICES", indices)
    assert after("order-scatters", arguments, text, "store_if") == on_cpu
    assert after("keep-on-device", arguments, text, "accumulate") == on_gpu


def combining(x, keys, values):
    top, other = x.copy(), np.ones_like(x)
    np.maximum.at(top, keys, values)
    np.multiply.at(other, keys, values == values[::-1])
    np.add.at(x, keys, values)
    return top, other, np.bincount(keys % 5, minlength=3), np.bincount(keys % 5, values != 0)


def draws(dtype, sizes):
    draw = np.random.default_rng(0)
    for bins, count in sizes:
        keys, values = draw.integers(-bins, bins or 1, count), draw.integers(0, 4, count)
        yield draw.integers(0, 4, bins).astype(dtype), keys, values.astype(dtype)


SIZES = [(0, 0), (3, 0), (1, 1), (7, 50), (3000, 50), (40, 3001)]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "complex128"])
@pytest.mark.one_in(2)
def test_scatters_on_the_cpu(dtype):
    calls = list(draws(dtype, [*SIZES, (1, 100_001), (700, 300_007)]))
    calls += [(x, *calls[-1][1:]) for x in layouts(calls[-1][0])]
    specs = f"{dtype}[n]", "i64[k]", f"{dtype}[k]"
    assert_matches(combining, *specs, calls=calls, fires="privatize-scatters")


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "float16", "float64"])
def test_scatters_on_the_gpu(check, dtype):  # noqa: F811
    specs = f"{dtype}[n]", "i64[k]", f"{dtype}[k]"
    report = check(combining, *specs, calls=list(draws(dtype, SIZES)))
    assert "atom." in report.stages["ptx"] or "red." in report.stages["ptx"]


def by_rows(table, rows, values):
    np.add.at(table, rows, values)
    np.subtract.at(table.T, (slice(None), rows), values.T * 2)
    np.minimum.at(table, (rows[:, None], np.arange(table.shape[1])), 9)
    np.add.at(table, table[:, :1].sum(1) > 3, 1)
    np.add.at(table[:2], np.s_[..., ::2], 3.0)


@pytest.mark.parametrize("target", ["cpu", "cuda:sim"])
def test_every_kind_of_index(target):
    draw, calls = np.random.default_rng(0), []
    for n, m, k in [(1, 1, 1), (4, 0, 3), (5, 37, 300), *[(3, 21, 9000)] * (target == "cpu")]:
        rows, values = draw.integers(-n, n, k), draw.integers(0, 4, (k, m)).astype(float)
        calls += [(table, rows, values) for table in layouts(np.ones((n, m)))]
    assert_matches(by_rows, "f64[n, m]", "i64[k]", "f64[k, m]", calls=calls, target=target)


@pytest.mark.parametrize("target", ["cpu", "cuda:sim"])
def test_a_bad_index_changes_nothing_and_operands_are_read_first(target):
    def shifting(x, keys):
        np.add.at(x, keys, x[: len(keys)])
        np.bitwise_xor.at(x, x % len(x), 5)

    calls = [(np.arange(6), np.array(keys)) for keys in ([1, 2, 3, 3], [1, 2, 6], [0, -7, 1])]
    assert_matches(shifting, "i64[n]", "i64[k]", calls=calls, target=target)


def test_values_may_be_broadcast_on_the_gpu():
    calls = [(np.zeros(3), np.arange(500) % 3, np.ones(count)) for count in (1, 500)]
    specs = "f64[n]", "i64[k]", "f64[_]"
    assert_matches(lambda x, k, v: np.add.at(x, k, v), *specs, calls=calls, target="cuda:sim")


def test_casts_and_other_ufuncs_go_one_step_at_a_time():
    def stepwise(whole, single, keys):
        np.add.at(whole, keys, -0.5)
        np.maximum.at(whole, keys, 300)
        np.add.at(single, keys, np.float64(2**-24 + 2**-50))
        np.floor_divide.at(whole, keys, keys + 2)
        np.logical_and.at(whole, keys[:1], 2)
        return single > 1

    calls = [(np.arange(90, 93, dtype=np.int8), np.ones(3, np.float32), np.array([1, 2, 2, 2]))]
    assert_matches(stepwise, "i8[n]", "f32[n]", "i64[k]", calls=calls)


def test_an_element_that_no_index_names_keeps_its_sign():
    exe = anyshape.compile(lambda x, keys: np.add.at(x, keys, 1.0), "f64[n]", "i64[k]")
    exe(x := np.full(2, -0.0), np.zeros(100_000, np.int64))
    assert (x[0], np.signbit(x[1])) == (100_000, True)


def test_sums_of_floats_do_not_depend_on_the_number_of_threads(tmp_path):
    script = """
        import anyshape, numpy as np
        draw = np.random.default_rng(0)
        keys, weights = draw.integers(0, 9, 2_000_000), draw.standard_normal(2_000_000)
        print(anyshape.jit(lambda k, w: np.bincount(k, w))(keys, weights).tobytes())
    """
    assert len({run_python(tmp_path, script, ANYSHAPE_THREADS=count) for count in "15"}) == 1


def test_sums_of_floats_are_repeatable_on_the_gpu():
    draw = np.random.default_rng(0)
    keys, weights = draw.integers(0, 9, 5000), draw.standard_normal(5000)
    exe = anyshape.compile(lambda k, w: np.bincount(k, w), "i64[n]", "f64[n]", target="cuda:sim")
    assert len({exe(keys, weights).tobytes() for _ in range(4)}) == 1
    np.testing.assert_allclose(exe(keys, weights), np.bincount(keys, weights), rtol=1e-9)
