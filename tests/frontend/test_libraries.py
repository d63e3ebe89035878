"""NumPy's decompositions and polynomials, SciPy, and code for Numba or from SymPy."""

import math

import numba
import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.sparse
import sympy

import anyshape
from support import Cases, assert_matches, assert_script_matches, layouts

SCRIPTS = Cases()


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def matrices(sizes=(1, 2, 7, 40)):
    """A square matrix, a tall one, and a vector."""
    found = [(normal(n, n), normal(n + 3, n), normal(n)) for n in sizes]
    return [*found, *((each, *found[2][1:]) for each in layouts(found[2][0]) if each.flags.aligned)]


MATRICES = {"a": "f64[n, n]", "t": "f64[m, n]", "v": "f64[n]"}


def test_decompositions(check_lines):
    check_lines(
        """
        np.linalg.eigh(a + a.T), np.linalg.eigvalsh(a, "U"), np.linalg.eigh(a * 1j + a.T)
        np.linalg.eig(a), np.linalg.eigvals(a + a.T)
        np.linalg.svd(t), np.linalg.svd(t.T, full_matrices=False), np.linalg.svdvals(t)
        np.linalg.svd(np.stack([a, a.T]).astype("f"), compute_uv=False)
        np.linalg.qr(t), np.linalg.qr(t, "complete"), np.linalg.qr(t.T, "r")
        np.linalg.lstsq(t, t @ v + 1), np.linalg.lstsq(t.T, a, rcond=1e-9)[0]
        np.linalg.pinv(t), np.linalg.pinv(a + a.T, hermitian=True)
        np.linalg.cond(t), np.linalg.cond(a, 1), np.linalg.matrix_rank(np.outer(v, v))
        np.linalg.norm(t, 2), np.linalg.norm(t, -2, keepdims=True), np.linalg.norm(t, "nuc")
        np.linalg.eigh(t)
        np.linalg.svd(a * np.nan)
        """,
        MATRICES,
        [*matrices(), (np.ones((0, 0)), np.ones((3, 0)), np.ones(0))],
        refused=1,
        tolerance=1e-6,
    )


def conditioned(rows, columns, condition):
    left, right = np.linalg.qr(normal(rows, columns))[0], np.linalg.qr(normal(columns, columns))[0]
    return left * np.geomspace(1, 1 / condition, columns) @ right


def test_least_squares_of_tall_matrices_are_as_accurate_as_lapacks():
    compiled = anyshape.compile(np.linalg.lstsq, "f64[m, n]", "f64[m, k]", float)
    for condition in (1, 30, 900, 1e4, 1e9):
        for rows, columns in ((501, 1), (300, 3), (20_001, 17)):
            a, x = conditioned(rows, columns, condition), normal(columns, 2)
            got = compiled(a, a @ x, 1e-14)
            assert abs(got[0] - x).max() < 2e-14 * condition
            assert abs(got[3] - np.linalg.svdvals(a)).max() < 1e-12
    a, b = normal(300, 4), normal(300, 2)
    for call in [
        *((each, b, -1.0) for each in layouts(a) if each.flags.aligned),
        *((a * scale, b, -1.0) for scale in (0, 1e-170, 1e170, [1, 1e5, 1e-3, 7], [1, 1, 1, 0])),
        *((a, b * scale, -1.0) for scale in (0, 1e-300, 1e150, [1, np.nan])),
        *((a * [1, 1, 0.1, 1e-3], b, rcond) for rcond in (0.0, 1e-4, 0.01, 0.5, 2.0)),
        (a[:, [0, 1, 2, 0]], b, 1e-12),
    ]:
        for got, want in zip(compiled(*call), np.linalg.lstsq(*call), strict=True):
            np.testing.assert_allclose(got, want, 1e-8, strict=True)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_tridiagonal_systems(dtype):
    def solve(ab, b):
        return scipy.linalg.solve_banded((1, 1), ab, b)

    compiled = anyshape.jit(solve)
    for n in (2, 3, 4, 5, 64, 1001):
        bands, b = normal(3, n).astype(dtype), normal(n).astype(dtype)
        tiny_ends = np.abs(bands) + 1
        tiny_ends[1, [0, -1]] = 1e-20
        for ab in [
            *(
                each
                for each in layouts(bands + np.array([[0], [9], [0]], dtype))
                if each.flags.aligned
            ),
            np.tile(np.array([[-1], [2], [-1]], dtype), n),
            *([bands, tiny_ends] if n > 3 else []),  # which need pivots
        ]:
            x = compiled(ab, b)
            matrix = np.diag(ab[1]) + np.diag(ab[0, 1:], 1) + np.diag(ab[2, :-1], -1)
            limit = 8 * np.finfo(dtype).eps * abs(matrix).max() * abs(x).max()
            assert x.dtype == dtype
            assert abs(matrix.astype("f8") @ x - b).max() < limit
        insulated = np.tile(np.array([[-0.7], [1.4], [-0.7]], dtype), n)
        insulated[1, [0, -1]] = 0.7
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            compiled(insulated, b)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_convolution_spreads_a_nan_only_to_its_windows(dtype):
    compiled = anyshape.jit(lambda a, w: scipy.signal.convolve2d(a, w, "valid"))
    for rows, columns in ((5, 3), (6, 40), (8, 9), (11, 33), (13, 4), (301, 257)):
        a, w = normal(rows, columns).astype(dtype), normal(3, 2).astype(dtype)
        a[rows // 2, 1] = np.nan
        for each in layouts(a):
            want = scipy.signal.convolve2d(each, w, "valid")
            np.testing.assert_allclose(compiled(each, w), want, 0, 1e-5, strict=True)


def test_polynomials(check_lines):
    check_lines(
        """
        np.polyfit(x, y, k), np.polyfit(x, y, 1, w=y * y), np.polyfit(x, y, 2, cov=True)
        np.polyder(y, 2), np.polyint(y), np.polyadd(x, y[:k])
        np.polysub(x[:k], y), np.polymul(x, y)
        np.polydiv(x, y[:2])[0], np.poly(y[:k])
        np.sort(np.roots(y[:4]))
        p = np.poly1d(np.polyfit(x, y, k)); p(x), p.deriv()(0.5), (p * p + 1).c, np.polyder(p).c
        p = np.polynomial.polynomial; p.polyval(x, y), p.polyfit(x, y, k), p.polyder(y)
        c = np.polynomial.chebyshev; c.chebval(x, y), c.chebfit(x, y, 2), c.chebvander(x, k)
        np.polynomial.legendre.legval(x, y), np.polynomial.hermite_e.hermeval(x, y)
        np.polynomial.legendre.leggauss(k + 1)
        p = np.polynomial.Polynomial.fit(x, y, 2); p(x), p.deriv()(x), p.coef
        """,
        {"x": "f64[n]", "y": "f64[n]", "k": int},
        [(np.linspace(-1, 1, n), normal(n), k) for n, k in ((5, 1), (12, 3))],
        tolerance=1e-7,
    )


def test_bins_bits_and_strides(check_lines):
    check_lines(
        """
        np.histogramdd(a[:, :2], k)
        np.histogramdd((a[0], a[-1]), (2, k), [(-1, 1), (0, 2)], True)
        np.packbits(a > 0), np.packbits(a > 0, 0, "little")
        np.unpackbits((a * 9).astype("i").astype("B"), 1, k)
        np.lib.stride_tricks.as_strided(a[0], (a.shape[1] - k + 1, k), a.strides[1:] * 2)
        np.lib.stride_tricks.as_strided(a, (len(a) - 1, a.shape[1] - 1, 2, 2), a.strides * 2)
        np.lib.stride_tricks.as_strided(a, (min(a.shape),), (sum(a.strides),)).copy()
        w = np.lib.stride_tricks.as_strided(a[0], (2, 2), a.strides[1:] * 2); w[0, 1] = 7; w[1, 0]
        old = np.seterr(over="ignore"); np.seterr(**old); np.geterr() == old
        np.array2string(a, precision=2), np.array_str(a), np.array_repr(a)
        np.set_printoptions(threshold=1000)
        np.format_float_positional(a[0, 0], 3)
        """,
        {"a": "f64[n, m]", "k": int},
        [(normal(3, 4), 2), (normal(21, 13), 5), (np.asfortranarray(normal(5, 4)), 3)],
    )


@pytest.mark.parametrize(("shape", "strides"), [((5,), (8,)), ((2,), (-8,)), ((2,), (4,))])
def test_strides_stay_inside_their_array(shape, strides):
    view = anyshape.jit(lambda x, n, s: np.lib.stride_tricks.as_strided(x, n, s).sum())
    with pytest.raises(anyshape.UnsupportedError, match="reaches memory"):
        view(np.ones(4), shape, strides)


def test_scipy_linalg(check_lines):
    check_lines(
        """
        f = linalg.cho_factor(t.T @ t); linalg.cho_solve(f, v), linalg.cholesky(t.T @ t, len(v) > 2)
        linalg.cholesky(a)
        linalg.lu(t), linalg.lu(t.T, True), linalg.lstsq(t, t @ v + 1), linalg.lstsq(t.T, a)[0]
        linalg.eig(a), linalg.eigvals(a + a.T)
        linalg.toeplitz(v, t[:, 0]), linalg.block_diag(t, v, 2)
        f = linalg.lu_factor(a); f, linalg.lu_solve(f, t.T), linalg.lu_solve(f, v, 1)
        linalg.solve_triangular(a + 9, v), linalg.solve_triangular(a / 9, a, "T", True, True)
        linalg.solve_banded((1, 1), t[:3], v), linalg.solve_banded((2, 1), t[:4], a)
        linalg.solveh_banded(t[:2] + [[0], [9]], v) if len(v) > 1 else v
        linalg.solve(a, v), linalg.solve(t.T @ t, a, assume_a="pos"), linalg.inv(a), linalg.det(a)
        linalg.solve(a * np.nan, v)
        linalg.expm(a), linalg.expm(a * 0.01j), linalg.norm(v), linalg.norm(a, 1)
        linalg.eigh(a), linalg.eigh(a, t.T @ t), linalg.eigvalsh(a, lower=False)
        linalg.svd(t, False), linalg.svdvals(t), linalg.qr(t, mode="economic"), linalg.pinv(t)
        """,
        MATRICES,
        matrices(),
        refused=1,
        tolerance=1e-6,
        widens=True,
    )


def test_scipy_special_fft_and_distances(check_lines):
    check_lines(
        """
        special.j0(a), special.jv(2, v), special.erfinv(v / 9), special.betainc(1, 2.5, a / 9)
        special.digamma(v[0]), special.airy(v), special.ellipk(a.astype("f")), special.wofz(v * 1j)
        fft.fft(v), fft.ifft(v, 9), fft.rfft(t, axis=0, workers=2), fft.irfft(t.T), fft.ihfft(v)
        fft.hfft(t.T), fft.fft2(t), fft.ifft2(t), fft.rfft2(t), fft.irfft2(t.T)
        fft.fftn(t), fft.ifftn(t), fft.rfftn(t), fft.irfftn(t.T)
        fft.fftshift(v), fft.ifftshift(a), fft.fftfreq(len(v)), fft.rfftfreq(len(v), 0.1)
        fft.dct(t, axis=0), fft.idct(v, norm="ortho"), fft.dct(v * 1j, 3), fft.next_fast_len(t.size)
        u = np.arange(5) - v[0]; fft.dst(u), fft.idst(u, 1), fft.dstn(u, 1), fft.idstn(u, 1)
        u = np.arange(5) - v[0]; fft.dctn(u**3, 1), fft.idctn(u**3, 1), signal.csd(u, u, 2, u)
        u = np.arange(5) - v[0]; signal.welch(u, 2, u), signal.spectrogram(u, 2, u)
        distance.cdist(a, t), distance.cdist(a, t, "cityblock")
        distance.cdist(a, t, "minkowski", p=3)
        d = distance.pdist(t, "chebyshev"); d, distance.squareform(distance.squareform(d))
        distance.euclidean(v, a[0]), distance.sqeuclidean(v, a[0]), distance.cosine(v, a[0]) + 1
        distance.chebyshev(v, a[0]), distance.cityblock(v, a[0])
        """,
        MATRICES,
        matrices(),
        tolerance=1e-6,
    )


def test_scipy_signal(check_lines):
    check_lines(
        """
        signal.convolve(a, w), signal.convolve(a, w, "same"), signal.convolve(w[0], a[0], "valid")
        signal.fftconvolve(a, w, "same"), signal.oaconvolve(a[0], w[0])
        signal.correlate(a, w, "same")
        signal.convolve2d(a, w, "same", "wrap"), signal.correlate2d(a, w, "same", "symm")
        signal.lfilter(w[0], [2, 0.5], a, 0), signal.lfilter([1, 2], [1, 0.1, 0.2], a[0], zi=[1, 2])
        signal.filtfilt([1, 2], [2, 0.5], a), signal.hilbert(a, axis=0)
        signal.sosfilt([[1, 2, 1, 1, 0.1, 0.2], [1, 0, 0, 1, -0.5, 0]], a)
        """,
        {"a": "f64[n, m]", "w": "f64[p, q]"},
        [
            (normal(*a), normal(*w))
            for a, w in (((1, 1), (1, 1)), ((9, 8), (2, 3)), ((60, 45), (21, 22)))
        ],
        tolerance=1e-7,
    )


def test_scipy_distributions(check_lines):
    check_lines(
        """
        stats.norm(k, 2).sf(x), stats.norm.pdf(x, scale=k), stats.norm.ppf(q=x), stats.t.cdf(x, k)
        stats.lognorm.pdf(x, k), stats.uniform.logpdf(x, 0, k), stats.expon.cdf(x, scale=k)
        stats.gamma.logpdf(x, a=k), stats.chi2.sf(x, k), stats.beta.pdf(x, k, 2)
        stats.poisson.pmf(x, k), stats.binom.logpmf(x, k, 0.25)
        m = np.zeros(2); stats.multivariate_normal.pdf(m + 1, m, k)
        stats.multivariate_normal.logpdf(np.eye(2), np.ones(2), [[k, 0.5], [0.5, 2]])
        """,
        {"x": "f64[n]", "k": float},
        [
            (np.array([-1, 0, 0.3, 1, 2, 40, np.nan])[:n], k)
            for n in (0, 7)
            for k in (-1.0, 1.0, 3.0)
        ],
        tolerance=1e-12,
    )


def test_scipy_integrals_peaks_and_regions(check_lines):
    check_lines(
        """
        t = np.cumsum(a[0] ** 2 + 1); integrate.simpson(a, x=t), integrate.trapezoid(a, t)
        integrate.cumulative_trapezoid(a, dx=0.5, axis=0, initial=0)
        signal.find_peaks(a.ravel().repeat(2), 0, distance=7, prominence=(1, 4), width=2.2)
        ndimage.label(a > 0, ndimage.generate_binary_structure(2, 1))
        ndimage.binary_opening(a[0] > -1, [1, 1]), ndimage.binary_closing(a[0] > 0)
        ndimage.binary_erosion(a[0] > -1, border_value=1), ndimage.binary_dilation(a > 1, None, 2)
        """,
        {"a": "f64[n, m]"},
        [(normal(*shape),) for shape in ((0, 0), (1, 1), (3, 2), (9, 7), (60, 44))],
        tolerance=1e-12,
    )


def test_scipy_ndimage(check_lines):
    check_lines(
        """
        ndimage.convolve(a, w), ndimage.correlate(a, w, mode="constant", cval=2)
        ndimage.convolve1d(a, w[0], 0, mode="wrap"), ndimage.correlate1d(a, w[0], mode="mirror")
        ndimage.gaussian_filter(a, len(w) / 2), ndimage.gaussian_filter1d(a, 1.5, order=1)
        ndimage.uniform_filter(a, len(w), mode="nearest"), ndimage.uniform_filter1d(a, 4)
        ndimage.sobel(a, 0), ndimage.prewitt(a), ndimage.laplace((a * 9).astype("i"))
        ndimage.median_filter(a, 3), ndimage.median_filter(a, w.shape), ndimage.maximum_filter(a, 4)
        ndimage.minimum_filter(a, footprint=w >= w[0, 0])
        """,
        {"a": "f64[n, m]", "w": "f64[p, q]"},
        [
            (normal(*a), normal(*w))
            for a, w in (((2, 2), (1, 1)), ((9, 8), (2, 3)), ((70, 45), (5, 4)))
        ],
        tolerance=1e-7,
    )


@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array"])
def test_sparse_products(kind):
    def script(jit):
        @jit
        def products(a, x):
            y = a @ x
            return y, a.T @ y, (2 * a).dot(x[:, 0]), y[:, 0] @ a, a.diagonal(), a.shape, a.toarray()

        made = getattr(scipy.sparse, kind)
        sizes = ((1, 1), (7, 4), (300, 411))
        return [products(made(normal(n, m) * (normal(n, m) > 1)), normal(m, 2)) for n, m in sizes]

    assert_script_matches(script)


@SCRIPTS
def a_captured_sparse_matrix(jit):
    a = scipy.sparse.csr_array(np.triu(normal(5, 5)))
    step = jit(lambda x: x - a @ x)
    first = step(normal(5))
    a.data *= 2
    return first, step(normal(5))


@SCRIPTS
def functions_under_numba(jit):
    @numba.vectorize(["float32(float32, float32)", "float64(float64, float64)"])
    def gap(a, b):
        return a - b if a > b else 0

    @numba.vectorize
    def root(a):
        return math.sqrt(abs(a))

    @numba.njit
    def total(x):
        found = np.zeros(numba.get_num_threads(), numba.float64)
        for i in numba.prange(len(x)):
            found[0] += x[i]
        return found[0]

    run = jit(
        lambda x: (
            gap(x, 0.5),
            gap(x.astype("f"), x[:1, :1].astype("f")),
            root(x),
            float(total(x[0])),
        )
    )
    return run(normal(3, 4)), float(jit(total)(normal(9)))


@SCRIPTS
def functions_from_sympy(jit):
    x, y = sympy.symbols("x y")
    steps = sympy.Piecewise((x**2, x < 0), (sympy.sin(x) / y, (x < 1) & (y > 0)), (sympy.pi, True))
    slopes = sympy.Matrix([x * y, sympy.exp(x) + sympy.sqrt(y)]).jacobian([x, y])
    others = [sympy.Max(x, y), sympy.erf(x), sympy.besselj(1, x), sympy.Heaviside(x)]
    made = [jit(sympy.lambdify((x, y), each, cse=True)) for each in (steps, slopes, others)]
    plain = jit(sympy.lambdify((x, y), steps, "math"))
    return (
        made[0](normal(9), normal(9) + 0.5),
        made[1](0.5, 2.0),
        made[2](0.5, 2.0),
        plain(0.5, 2.0),
    )


PARTICLE = np.dtype([("x", "f8", (2,)), ("mass", "f4"), ("alive", "?"), ("kind", "i2")])


@SCRIPTS
def fields_of_structured_arrays(jit):
    @jit
    def step(particles, dt):
        particles["x"] += dt * particles["mass"][:, None]
        for i, particle in enumerate(particles):
            particle["kind"] = i + particles[i - 1]["alive"]
        heavy = particles[particles["mass"] > 1]
        made = np.zeros(len(heavy), [("a", float), ("b", int)])
        made["a"], made[:1] = heavy["x"][:, 0], (0.5, 7)
        return made, particles[1:]["mass"].sum(), particles.shape, heavy.copy()

    found = []
    for n in (0, 5):
        particles = np.zeros(n, PARTICLE)
        particles["mass"], particles["alive"] = np.arange(n), np.arange(n) % 2
        made, *rest, heavy = step(particles, 0.5)
        found += [str(made.dtype), made.tolist(), rest, heavy.tobytes(), particles.tobytes()]
    return found


@pytest.mark.parametrize("script", SCRIPTS)
def test_scripts(script):
    assert_script_matches(script)


def test_single_precision_stays_single():
    assert_matches(lambda a: np.linalg.qr(a).R, "f32[n, m]", calls=[(normal(5, 3).astype("f"),)])
