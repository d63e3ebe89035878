"""Ordering, sets, flat indices, and functions that take functions."""

import numpy as np
import pytest

import anyshape
from support import assert_matches, layouts

RANDOM = np.random.default_rng(0)
MATRICES = [
    *layouts(RANDOM.integers(-3, 6, (3, 5)).astype(float)),
    *(RANDOM.integers(-3, 6, shape).astype(float) for shape in [(1, 1), (0, 3), (2, 0), (7, 7)]),
]
CALLS = [(x, k) for x in MATRICES for k in (0, 2, -1, 40)]


def test_flat_iterators(check_lines):
    check_lines(
        """
        x.flat[k]
        x.flat[k:], x.flat[:k:-2], x.flat[x.ravel() > 0], len(x.flat)
        sum(x.flat, x.sum()), np.sum(x.flat)
        x.flat[[[k], [0]]]
        x.flat[k] = 9; x
        x.flat[1::2] = [k, 7, 8]; x
        x.T.flat = np.arange(k); x
        x.flat[:: x.shape[1] + 1] += 1; x
        np.put(x, [k, 1], [7, 8]); x
        x.put([k, -9], 5, "wrap"); x
        np.putmask(x, x > 0, [1, k]); x
        sum([i * v + j for (i, j), v in np.ndenumerate(x)], np.float64(0))
        """,
        {"x": "f64[n, m]", "k": int},
        CALLS,
    )


def test_inserting_and_picking(check_lines):
    check_lines(
        """
        np.delete(x, k, 1), np.delete(x, [k, 0])
        np.delete(x, np.s_[k::2], 0), np.delete(x, x.sum(0) > 0, 1)
        np.insert(x, k, 9, 1), np.insert(x, k, x.sum(0), 0), np.insert(x, k, [1, 2])
        np.insert(x, [abs(k), 0, abs(k)], [7, 8, 9])
        np.compress(x.sum(1) > k, x, 0), x.compress([False, True]), np.extract(x > k, x)
        np.choose(x > 0, [x, k]), (x > 1).choose(np.stack([x, -x]))
        np.choose(x.astype(int), [1, 2, 3], mode="wrap")
        np.ravel_multi_index((k, [0, 1]), x.shape)
        np.resize(x, (k, 3))
        np.pad(x, (k, 1), "linear_ramp", end_values=(1, 5)), np.pad(x.sum(0), k, "maximum")
        np.pad(x.astype("i2"), (1, k), "mean")
        np.trim_zeros(np.maximum(x, 0).sum(0)), np.diagflat(x[:1], 1), np.r_[:k, 0:1:3j, 7]
        np.tril_indices(len(x), k), np.triu_indices(len(x), 1, 4), np.diag_indices(len(x), 3)
        np.tril_indices_from(x), np.triu_indices_from(x, k)
        np.diag_indices_from(x)
        np.hsplit(x, [k]), np.vsplit(x, [1, k]), np.dsplit(x[None], 1), np.rollaxis(x[None], 2)
        np.unstack(np.stack([x, -x], 1), axis=1), np.block([[x, x], [np.hstack([x, x])]])
        np.concatenate(np.stack([x, x]), 1), np.hstack([x * i for i in range(k)])
        x[k > 0], x[..., k > 0, :1], x[np.True_, [0, 0]]
        x[k > 0] = x * 2; x
        """,
        {"x": "f64[n, m]", "k": int},
        CALLS,
    )


def test_functions_under_their_other_names(check_lines):
    check_lines(
        """
        np.transpose(x), np.ravel(x), np.reshape(x, -1, copy=True), np.squeeze(x[None], 0)
        np.atleast_1d(k), np.atleast_2d(x), np.flipud(x), np.diagonal(x), x.swapaxes(0, 1)
        np.asanyarray(x), np.astype(x, "i1"), np.empty_like(x).shape, np.size(x, 0), x.conjugate()
        np.result_type(x, k) == float, np.can_cast(x, "f4"), np.finfo(x[..., 0].dtype).eps
        np.iinfo(x.astype(int).dtype).max, np.zeros(2, device=x.device), x.to_device("cpu")
        x.__array_namespace__().abs(x), np.from_dlpack(x.copy()), np.ndarray((2, len(x))).shape
        x.nonzero(), x.take([k]), np.argsort(x, 0, stable=True)
        x[:1, :1].sum(keepdims=True).tolist()
        y = np.arange(x.size); z = y; y.shape = x.shape; z
        y = x.copy().T; y.shape = -1; y
        np.bool(k), np.int8(x), np.int16(k), np.int32(k), np.int64(x), np.float16(k), np.float64(k)
        np.uint8(k), np.uint16(k), np.uint32(k), np.uint64(k), np.complex64(k), np.complex128(x)
        """,
        {"x": "f64[n, m]", "k": int},
        CALLS,
    )


def test_functions_of_functions(check_lines):
    check_lines(
        """
        np.fromfunction(lambda i, j: i * k - j, x.shape, dtype=int)
        np.fromiter((i * i for i in range(k)), float)
        np.fromiter(x.flat, "i4", k)
        np.apply_along_axis(lambda line, s: np.array([line.sum(), s]), 0, x, k)
        np.piecewise(x, [x < 0, x > k], [lambda v: v * v, 1, np.sqrt])
        np.vectorize(lambda a, b: a - b if a > b else b / 2)(x, k)
        np.vectorize(lambda a: a // 2, otypes=[int])(x)
        """,
        {"x": "f64[n, m]", "k": int},
        CALLS,
    )


def test_sets_and_orders(check_lines):
    odd = np.where(MATRICES[-1] > 3, np.nan, MATRICES[-1])
    check_lines(
        """
        np.unique_all(x), np.sort(np.unique_values(x))
        np.unique_counts(x), np.unique_inverse(x > 0)
        np.unique(x[:, :2] > 0, True, True, True, axis=0)
        np.union1d(x, [1, 9]), np.intersect1d(x, [1, 2, 9]), np.setdiff1d(x, [1, 2])
        np.lexsort((x.sum(1), x.sum(1) > 3)), np.sort(np.nan_to_num(x) + 1j * x[::-1])
        np.arange(4).searchsorted(x), np.searchsorted(np.arange(len(x)), 2.5)
        """,
        {"x": "f64[n, m]"},
        [(x,) for x in (*MATRICES, odd)],
    )


@pytest.mark.parametrize("dtype", ["bool", "int16", "uint64", "float16", "float64", "complex64"])
def test_sorting_short_and_long_lines(dtype):
    both = anyshape.compile(lambda x: (np.sort(x), x.argsort()), f"{dtype}[n]")
    pool = RANDOM.normal(size=40) * 999
    if np.dtype(dtype).kind in "fc":
        pool[:7] = np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-7
    pool = pool.astype(dtype) if np.dtype(dtype).kind in "fc" else (pool.astype(int) % 99 - 9)
    for length in (0, 1, 2, 7, 128, 129, 4097):
        x = RANDOM.choice(pool, length).astype(dtype)
        if x.dtype.kind == "c":
            x.imag = RANDOM.choice(pool.real, length)
        values, order = both(x)
        np.testing.assert_array_equal(values, np.sort(x, stable=True))
        np.testing.assert_array_equal(order, np.argsort(x, stable=True))


def test_partitions(check_lines):
    """Only what NumPy specifies is compared: the element at `k`, and what lies on each side."""
    longer = [RANDOM.random((2, 501)), np.ones((1, 300)), np.arange(300.0)[None] % 7]
    longer[0][:, ::9] = np.nan
    check_lines(
        """
        p = np.partition(x, k); p[:, k], np.sort(p[:, :k]), np.sort(p)
        y = x.copy(); y.partition([k, 0], axis=0); y[k], y[0], y.sum(0)
        np.take_along_axis(x, np.argpartition(x, k), 1)[:, k]
        x.flat[x.argpartition(k, None)[k]]
        """,
        {"x": "f64[n, m]", "k": int},
        [(x, k) for x in (*MATRICES[1:6], *longer) for k in (0, 2, -1, 200)],
    )


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_neighbouring_floats(check_lines, dtype):
    facts = np.finfo(dtype)
    sizes = np.array(
        [0, 1, 0.75, 3, facts.max, facts.tiny, facts.smallest_subnormal, np.inf], dtype
    )
    check_lines(
        "np.frexp(x), np.spacing(x), np.nextafter(x, x[::-1]), np.nextafter(x, 0), np.ldexp(x, 2)",
        {"x": f"{dtype}[n]"},
        [(x,) for x in (*layouts(np.r_[sizes, -sizes, np.nan]), sizes[:0], sizes[:1])],
        tolerance=0,
    )


def test_views_as_another_dtype(check_lines):
    check_lines(
        """
        (0x5FE6EB50C7B537A9 - (x.view(np.int64) >> 1)).view(float), x.sum().view("u8")
        x.astype("f2").view("i2"), (x > 0).view("u1"), x.astype("i4").view("u4")
        """,
        {"x": "f64[n, m]"},
        [(x,) for x in MATRICES],
    )


def writes_the_source(x):
    bits = x.view(np.int64)
    x[0] = 1
    return bits + 1


def writes_the_view(x):
    x.view(np.int64)[0] = 1


def reshapes_an_argument(x):
    x.shape = (1, -1)


def reshapes_in_a_branch(x):
    y = x + 1
    if x[0] > 0:
        y.shape = (1, -1)
    return y


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (writes_the_source, "copy"),
        (writes_the_view, "copy"),
        (lambda x: x.view(np.int64)[1:], "copy"),
        (lambda x: x.view(bool) + 1, "same width"),
        (reshapes_an_argument, "reshape"),
        (reshapes_in_a_branch, "reshape"),
    ],
)
def test_sharing_that_cannot_be_kept_is_refused(function, advice):
    with pytest.raises(anyshape.UnsupportedError, match=f"(?s)test_placing.py:.*{advice}"):
        anyshape.compile(function, "f64[n]")


def test_reductions_in_turn(check_lines):
    numbers = [(x * 6).astype("i1") for x in MATRICES]
    check_lines(
        """
        np.gcd(x, x[::-1]), np.lcm(x, 100), np.gcd(x.astype("u2"), 12), np.gcd(x | -128, 0)
        np.gcd.reduce(x, None), np.lcm.reduce(x, 1, initial=2), np.logaddexp.reduce(x / 9, 1)
        np.subtract.reduce(x), np.divide.reduce(x, 1, keepdims=True), np.subtract.accumulate(x)
        np.subtract.reduce(x, None)
        np.hypot.reduce(x / 2, where=x > 0)
        np.add.reduceat(x, [0, 2, 1], 1), np.maximum.reduceat(x, [0])
        np.negative.at(x, ([0, 0], 0)); np.multiply.at(x, [0, 0], 3); x
        """,
        {"x": "i8[n, m]"},
        [(x,) for x in numbers],
        refused=1,
    )


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.one_in(2)
def test_complex_inverse_functions(check_lines, dtype):
    sizes = [0, 1e-30, 1e-5, 0.5, 1, 1.5, 40, 1e9, 1e30, np.inf, np.nan]
    z = np.empty((2 * len(sizes),) * 2, dtype)
    z.imag = np.r_[sizes, np.negative(sizes)]
    z.real = z.imag.T
    check_lines(
        """
        w = np.arcsin(z); w.real, w.imag, np.signbit(w.real) & (w.real == 0)
        w = np.arccos(z); w.real, w.imag, np.signbit(w.imag) & (w.imag == 0)
        w = np.arctan(z); np.where(np.isnan(z.real), abs(w.real), w.real), w.imag
        w = np.arcsinh(z); np.where(np.isnan(z.real), abs(w.real), w.real), w.imag
        w = np.arccosh(z); w.real, np.where(np.isnan(z.imag), abs(w.imag), w.imag)
        w = np.arctanh(z); w.real, np.where(np.isnan(z.imag), abs(w.imag), w.imag)
        w = z[abs(z) < 50]; np.exp2(w), np.expm1(w), np.log1p(w), np.fmax(z, z.T), np.fmin(z, 1)
        """,
        {"z": f"{dtype}[n, m]"},
        [(z,), (z.T,), (z[:0],), (z[3:4, 3:4],)],
        tolerance=1e-6 if dtype == "complex64" else 1e-14,
    )


def test_ufunc_at_takes_whole_rows_without_an_index_for_each_element():
    def add_rows(table, rows, values):
        np.add.at(table, rows, values)
        np.maximum.at(table, (rows,), table[0])

    random = np.random.default_rng(0)
    table, rows = random.integers(0, 9, (5, 3000)), random.integers(-5, 5, (40, 7))
    calls = [(table, rows, random.integers(0, 9, 3000)), (table, rows + 5, table[1])]
    exe = assert_matches(add_rows, "i64[n, m]", "i64[a, b]", "i64[m]", calls=calls)
    before = anyshape.allocation_stats(reset=True)["live_bytes"]
    exe(*calls[0])
    assert anyshape.allocation_stats()["peak_bytes"] - before < 4 * table.nbytes


@pytest.mark.parametrize("dtypes", ["i8 i8", "i1 u1", "i8 u8", "u8 i8", "u8 u8", "? i2"])
@pytest.mark.one_in(2)
def test_integers_are_found_in_near_and_far_sets(dtypes):
    own, other = (np.dtype(name) for name in dtypes.split())
    ends = [0, 1, -1, 127, -128, 2**60, 2**60 + 1, 2**63 - 1, -(2**63)]
    elements = np.array([*ends, 2, 3, -2]).astype(own).reshape(3, 4)
    sets = [[], [3, 1, 3], [-1, -2], [2**60, 2**60 + 1], ends[-2:], ends[-1:], ends[1:]]
    assert_matches(
        lambda x, members: (np.isin(x, members), np.isin(x.T, members, invert=True)),
        f"{own.name}[n, m]",
        f"{other.name}[k]",
        calls=[(x, np.array(s, int).astype(other)) for x in (elements, elements[:0]) for s in sets],
    )


def test_long_lines_are_counted_in_parts_and_split_at_samples(check_lines):
    lines = [RANDOM.normal(size=n) for n in (256, 257, 511, 512, 5000, 40_001)]
    lines += [np.sort(lines[-1]), lines[-1].round(), np.where(lines[-1] > 1, np.nan, lines[-1])]
    check_lines(
        """
        np.bincount(np.abs(np.nan_to_num(x) * 9).astype(int), np.nan_to_num(x))
        np.bincount(np.where(len(x) == 256, 2**63 - 2, x > 0))
        np.bincount(x > 0), np.histogram(x, 7, (-1, 1), weights=(x > 0).astype("i2"))
        k = [0, 9, len(x) // 2, -1]; np.partition(x, k)[k], x[np.argpartition(x, k)[k]]
        np.nanmedian(x), np.nanquantile(x, np.linspace(0, 1, 11))
        """,
        {"x": "f64[n]"},
        [(x,) for x in lines],
    )
