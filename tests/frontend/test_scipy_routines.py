"""More of SciPy and the standard library. Sizes are fixed, which compiles sooner."""

import numpy as np
import scipy.interpolate
import scipy.stats

from support import assert_script_matches

SPECS = {"a": "f64[3, 3]", "v": "f64[9]", "x": float}
DRAW = np.random.default_rng(0)
CALLS = [(DRAW.normal(size=(3, 3)), DRAW.normal(size=9).round(1), x) for x in (0.3, 0.8)]
LENIENCY = {"tolerance": 1e-8, "widens": True}


def test_factorisations(check_lines):
    check_lines(
        """
        linalg.eigh(a * 1j, subset_by_index=(1, 2))
        linalg.eigh_tridiagonal(v, v[1:], False, "i", (0, 1)), linalg.eigvalsh_tridiagonal(v, v[1:])
        linalg.schur(a), linalg.solve_sylvester(a, a, a**2)
        linalg.solve_continuous_lyapunov(a, a**2)
        linalg.sqrtm(a * 1j), linalg.logm(a * 1j)
        linalg.cho_solve_banded((linalg.cholesky_banded(a[:2] + [[0], [9]]), False), v[:3])
        linalg.solve_toeplitz(v, v**2), linalg.circulant(v), linalg.pinvh(a)
        linalg.qr(a, False, None, "r", True)[1]
        """,
        SPECS,
        CALLS,
        **LENIENCY,
    )


def test_filters_in_sections(check_lines):
    check_lines(
        """
        signal.sosfiltfilt(signal.zpk2sos([-1, 1], [x, 0.5j, -0.5j], 2), v, padlen=2)
        """,
        SPECS,
        CALLS,
        **LENIENCY,
    )


def test_images(check_lines):
    check_lines(
        """
        ndimage.rank_filter(v, -2, 3), ndimage.percentile_filter(v, 90, 3)
        ndimage.minimum_filter1d(v, 2), ndimage.maximum_filter1d(v, 3, mode="wrap")
        ndimage.grey_erosion(v, 2), ndimage.grey_dilation(v, 2), ndimage.generic_filter(v, max, 2)
        ndimage.binary_fill_holes(v > 0), ndimage.distance_transform_edt(v > -x)
        ndimage.zoom(v, 2)
        ndimage.center_of_mass(a**2), spatial.distance_matrix(a, a * x)
        """,
        SPECS,
        CALLS,
        **LENIENCY,
    )


def test_statistics(check_lines):
    check_lines(
        """
        stats.skew(v), stats.kurtosis(v, bias=False), stats.sem(v), stats.zscore(v)
        stats.gmean(v**2), stats.hmean(v**2), stats.entropy(v**2, base=2)
        stats.iqr(v), stats.median_abs_deviation(v), stats.expon.rvs(size=2, random_state=1)
        stats.ttest_ind(v, a[0], equal_var=False).pvalue, stats.ttest_1samp(v, x).df
        t, p = stats.ttest_rel(v, v**2); t, p, stats.pearsonr(v, v**2)[1]
        stats.rankdata(v), stats.spearmanr(v, v**2).pvalue, tuple(stats.linregress(v, v**2))
        stats.t.interval(x, 4), stats.norm.isf(x), stats.binom.cdf(2, 5, x), stats.poisson.sf(2, x)
        statistics.geometric_mean([x, 2.0]), statistics.mode([x, 0.3, 0.8])
        statistics.quantiles([x, 0.5])
        """,
        SPECS,
        CALLS,
        **LENIENCY,
    )


def test_interpolants_and_special_functions(check_lines):
    check_lines(
        """
        interpolate.CubicSpline(np.arange(9), v)(x), interpolate.interp1d([0, 1, 2], a[0])(x * 3)
        interpolate.PchipInterpolator(np.arange(9), v)(v, 1)
        special.sph_harm_y(3, -2, v, x), special.erf(x * 1j), special.comb(9 * x, 2)
        np.polynomial.Polynomial([x], [0, 3]).convert().coef
        special.roots_hermite(2), special.roots_laguerre(2), special.roots_legendre(2)
        """,
        SPECS,
        CALLS,
        **LENIENCY,
    )


def test_sparse_matrices_that_are_built(check_lines):
    check_lines(
        """
        m = sparse.coo_matrix((v[:3], ([0, 1, 0], [1, 1, 1]))); (m - sparse.identity(2)).sum()
        sparse.kron(sparse.diags([x, 2], [0, 1], (2, 3)), sparse.eye(3)) @ v
        sparse.diags_array(a[0]).shape, sparse.eye_array(3).shape, sparse.coo_array(a).shape
        sparse.csr_matrix(sparse.csc_matrix(sparse.csr_array(sparse.csc_array(a)))).ndim
        """,
        SPECS,
        CALLS,
        **LENIENCY,
    )


def test_numbers_text_and_iterators(check_lines):
    check_lines(
        """
        cmath.acos(x), cmath.acosh(x), cmath.asin(x), cmath.asinh(x), cmath.atan(x), cmath.atanh(x)
        cmath.log10(x), cmath.isfinite(x), cmath.isinf(x), cmath.isnan(x), math.remainder(x, 0.2)
        n = int(x * 9); bin(n).count("1"), np.binary_repr(n), "ab"[n % 2]
        np.printoptions(precision=2); np.format_float_scientific(x)
        r = range(int(x * 5)); sum(i * j for i, j in itertools.permutations(r, 2))
        sum(i * p * q for (i, p), q in itertools.product(enumerate(v), (1, 2)))
        [len(list(run)) for _, run in itertools.groupby(v[: int(x * 9)], lambda e: e > 0)]
        np.vectorize(lambda p, q: (p * q[0], 1), excluded=[1])(v, v)
        r = np.array([(x, 2), (0.5, 1)], [("a", "f8"), ("b", "i4")]); np.sort(r, order="a")["b"]
        r = np.ones(2, [("a", "f8")]); r["a"] = v[:2]; r[0] = r[1]; np.append(r, r[:1])["a"]
        v <= None if x > 0.5 else 0
        """,
        SPECS,
        CALLS,
        **LENIENCY,
    )


def test_interpolants_from_outside_and_what_is_printed():
    def script(jit):
        knots = np.arange(4.0)
        curve = scipy.interpolate.CubicSpline(knots, knots**4)

        @jit
        def run(table, v):
            with np.printoptions(precision=2):
                print(*v, v)
            result = scipy.stats.pearsonr(knots * v[0], knots)
            return table(v), curve(v[0]), v[:, None].tolist(), callable(result)

        return [run(scipy.interpolate.interp1d(knots, -knots), knots[1:n] / 3) for n in (2, 4)]

    assert_script_matches(script)
