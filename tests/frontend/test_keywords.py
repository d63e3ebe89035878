"""The rarer keywords and relatives of the common functions, and `itertools`."""

import itertools

import numpy as np
import pytest

import anyshape
from support import layouts

DRAW = np.random.default_rng(0)
MATRICES = [
    *layouts(DRAW.normal(size=(6, 4))),
    *(DRAW.normal(size=shape) for shape in ((1, 1), (0, 2), (2, 0), (37, 2))),
]
LINES = [DRAW.normal(size=size) for size in (0, 1, 2, 5, 8, 40, 101)]


def test_keywords(check_lines):
    check_lines(
        """
        np.var(x, 0, mean=x[:1]), np.nanstd(x, 1, mean=x[:, :1], correction=1)
        np.clip(x, 0, 1, out=x, where=x < 2), np.clip(x, 0.1, None, dtype="f4")
        np.clip(x, 0, 1, dtype=int)
        np.eye(len(x), 2, order="F").flags.f_contiguous, np.arange(len(x), like=None)
        np.einsum(x, [0, 1], x, [2, 1], [2, 0]), np.einsum(x, [..., 30], x, [..., 1])
        np.einsum("ij,kj", x, x, dtype="f4", casting="same_kind", order="F").flags.f_contiguous
        np.fill_diagonal(x, [1, 2, 3], wrap=True); x
        np.place(x, x > 0, [7, 8, 9]); x
        np.insert(x, slice(1, None, 2), 5, 0), np.logspace(x[0], 2, 3, axis=1)
        np.unravel_index(np.arange(x.size), x.shape, "F")
        np.ravel_multi_index(np.nonzero(x), x.shape, order="F")
        np.linalg.outer(x[0], x[0]), np.linalg.trace(x, offset=1), np.linalg.diagonal(x)
        np.polynomial.polynomial.polyval(x, [1, 2, 3]), np.polynomial.polynomial.polyval(2, x[0])
        np.intersect1d(x.astype(int), [1, 0, 0], return_indices=True), np.setxor1d(x // 1, [0, 5])
        np.fft.hfft(x + 1j, norm="forward"), np.fft.ihfft(x)
        special.erf(x, out=x), special.expit(x, x), special.xlogy(x // 0.3, x - 0.6)
        """,
        {"x": "f64[n, m]"},
        [(x,) for x in MATRICES],
        refused=1,
    )


def test_the_sign_of_a_sum_of_exponentials(check_lines):
    check_lines(
        "special.logsumexp(x, 1, x, return_sign=True), special.logsumexp(x, return_sign=True)",
        {"x": "f64[n, m]"},
        [(x,) for x in MATRICES if x.size],
    )


def test_the_other_modes_of_pad(check_lines):
    check_lines(
        """
        np.pad(x, (1, k), "reflect", reflect_type="odd")
        np.pad(x, ((k, 2), (0, k)), "symmetric", reflect_type="odd")
        np.pad(x, k, "median"), np.pad(x, 1, "maximum", stat_length=(k, 2))
        np.pad(x, k, "empty")[k:-k, k:-k]
        """,
        {"x": "f64[n, m]", "k": int},
        [(x, k) for x in MATRICES for k in (1, 3, 14)],
    )


def test_every_definition_of_a_quantile(check_lines):
    check_lines(
        """
        np.quantile(x, q, method="inverted_cdf"), np.quantile(x, q, method="closest_observation")
        np.quantile(x, q, method="averaged_inverted_cdf"), np.quantile(x, q, method="weibull")
        np.quantile(x, q, None, None, False, "hazen"), np.median(x, overwrite_input=False)
        """,
        {"x": "f64[n]", "q": "f64[m]"},
        [(x, np.arange(17) / 16) for x in LINES[1:]],
    )


def test_estimated_numbers_of_bins(check_lines):
    check_lines(
        """
        np.histogram(x, "auto"), np.histogram_bin_edges((x * 3).astype("i1"), "scott")
        np.histogram_bin_edges(x, "rice", (-1, 0.5))
        """,
        {"x": "f64[n]"},
        [(x,) for x in LINES],
    )


def test_views_as_a_dtype_of_another_width(check_lines):
    check_lines(
        """
        x.view(np.uint8).copy(), x.view("i4") + 0
        x.view(complex).copy()
        (x + 2j).view(float).copy(), x.astype("c8").view("u8").copy()
        x.astype("f2").view("i4").copy()
        """,
        {"x": "f64[n, m]"},
        [(x,) for x in MATRICES],
        tolerance=0,
    )


def test_itertools_at_run_time(check_lines):
    check_lines(
        """
        sum((a * b for a, b in itertools.product(x, x)), x[:0].sum())
        sum((a - b for a, b in itertools.combinations(x, 2)), x[:0].sum())
        sum(i * j for i, j in itertools.combinations_with_replacement(range(len(x)), 2))
        np.array(list(itertools.accumulate(x))), np.array(list(itertools.chain(x, x[:k])))
        np.array(list(itertools.accumulate(x, max, initial=x[:0].sum())))
        np.array(list(itertools.islice(x, 1, k + 4, 2))), sum(itertools.repeat(3, k))
        next(j for j in itertools.count(k, 3) if j > len(x))
        """,
        {"x": "f64[n]", "k": int},
        [(x, k) for x in LINES for k in (0, 3)],
    )


def test_an_endless_cycle_is_a_loop():
    def program(limit):
        total, weights = 0, itertools.cycle([1, 10, 100])
        next(weights)
        for weight in weights:
            if total > limit:
                break
            total += weight
        for _ in itertools.repeat(None):
            total -= 7
            if total < 0:
                return total

    compiled = anyshape.compile(program, int)
    for limit in (-1, 0, 10, 110, 111, 100_000):
        assert compiled(limit) == program(limit)


def test_any_other_endless_iterator_is_refused_early():
    def program(limit):
        for k, weight in enumerate(itertools.cycle([1, 2])):
            if k * weight > limit:
                return k

    with pytest.raises(anyshape.UnsupportedError, match="256 unrolled iterations"):
        anyshape.compile(program, int)


def test_zip_over_an_array_whose_rank_depends_on_the_path(check_lines):
    check_lines(
        """
        y = np.array([x[:2] * j for j in range(k)]); sum(int(b.sum() > a) for a, b in zip(x, y))
        y = x if k else x[:, None]; sum(j * r.size for j, r in enumerate(reversed(y)))
        """,
        {"x": "f64[n]", "k": int},
        [(x, k) for x in LINES for k in (0, 3)],
    )
