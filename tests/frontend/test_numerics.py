"""Linear algebra, Fourier transforms, statistics and special functions."""

import itertools

import numpy as np
import pytest

import anyshape
from support import assert_matches, layouts

RANDOM = np.random.default_rng(0)


def samples(*shapes, dtype=float):
    """One array of each shape, and the first in every layout."""
    arrays = [RANDOM.normal(size=shape) + 1j * RANDOM.normal(size=shape) for shape in shapes]
    arrays = [a.astype(dtype) if np.dtype(dtype).kind == "c" else a.real for a in arrays]
    return [*layouts(arrays[0].astype(dtype)), *(a.astype(dtype) for a in arrays[1:])]


def with_nan(array):
    return np.where(RANDOM.random(array.shape) < 0.3, np.nan, array)


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.one_in(2)
def test_linear_systems(check_lines, dtype):
    singular = np.array([[1, 2], [2, 4]], dtype)
    check_lines(
        """
        np.linalg.solve(a, a[:, :1].sum(1) + 1)
        np.linalg.inv(a[None, None] * [[[[1]], [[-2]]]])
        np.linalg.det(a), np.linalg.slogdet(np.stack([a, -a]))
        np.linalg.cholesky(a @ a.conj().T + len(a) * np.eye(len(a), dtype=a.dtype))
        np.linalg.cholesky(np.stack([a @ a.conj().T + 1j * a - 1j * a.conj().T]), upper=True)
        """,
        {"a": f"{dtype}[n, m]"},
        [
            (a,)
            for a in (*samples((5, 5), (0, 0), (1, 1), (2, 3), (101, 101), dtype=dtype), singular)
        ],
        tolerance=1e-8 if dtype == "float64" else 1e-3,
    )


def test_products_of_matrices(check_lines):
    check_lines(
        """
        np.linalg.matrix_power(a, k)
        np.kron(a, a[:1]), np.kron(2, a), np.linalg.matmul(a, a.T), np.linalg.tensordot(a, a)
        np.matvec(a, a.sum(0)), np.vecmat(a.sum(1) * 1j, a), np.matmul(a * (1 + 2j), a.T - 1j)
        np.vecdot(a, a, axis=0), np.linalg.vecdot(a, a), np.linalg.matrix_transpose(a)
        np.linalg.cross(a, a[::-1]), np.matrix_transpose(a), np.trace(a), np.vander(a.sum(0), 3)
        np.linalg.multi_dot([a, a.T, a[:, :1]]), np.linalg.multi_dot([a.sum(1), a, a.T])
        np.linalg.vector_norm(a, ord=1, keepdims=True), np.linalg.matrix_norm(a)
        np.einsum("ij,kj,kl->li", a, a, a), np.einsum("i,j,ij", a.sum(1), a.sum(0), a)
        b = np.stack([a, -a]); np.einsum("bij,bkj->kbi", b, b), np.einsum("aij,bkj", b, b * 1j)
        np.einsum("ij,kj->ik", a, a[:, :1]), np.einsum("ij,kl->i", a, a), np.einsum(",", k, 2.0)
        np.einsum("ii,ij->j", a, a > 0), np.einsum("ij,kj->ik", a, a, out=np.empty_like(a))
        """,
        {"a": "f64[n, m]", "k": int},
        list(zip(samples((3, 3), (0, 0), (1, 1), (5, 7)), [0, 1, 2, 6, -3, 2, 5, 1], strict=True)),
    )


def over_windows(image, weights):
    windows = np.lib.stride_tricks.sliding_window_view(image, (2, 3), axis=(1, 2))
    plain = np.tensordot(windows, weights, ((0, 3, 4), (1, 2, 3)))
    turned = np.tensordot(weights * 1j, windows, ((3, 1), (4, 0)))
    stacked = np.einsum("ocab,chwab->cowh", weights, windows)
    return plain, turned, stacked, plain.flags.c_contiguous, turned.flags.c_contiguous


@pytest.mark.parametrize("target", ["cpu", "cuda:sim"])
def test_products_over_several_axes(target):
    calls = [
        (image, RANDOM.normal(size=(outputs, len(image), 2, 3)))
        for outputs in (0, 1, 19)
        for image in samples((5, 9, 12), (1, 2, 3), (0, 4, 4))
    ]
    assert_matches(over_windows, "f64[c, h, w]", "f64[o, c, 2, 3]", calls=calls, target=target)


def test_transforms_of_every_length(check_lines):
    lengths = [*range(40), 64, 97, 210, 1000, 1009, 2 * 37, 4096, 61 * 59, 2 * 67, 3**7]
    check_lines(
        """
        np.fft.fft(z)
        np.fft.ifft(z.astype("c8"), 2 * len(z) // 3, norm="ortho")
        np.fft.rfft(z.real, norm="forward")
        np.fft.irfft(z, 3 * len(z) // 2 + 1)
        np.fft.fftfreq(len(z), 0.5), np.fft.rfftfreq(len(z))
        np.fft.fftshift(z), np.fft.ifftshift(z)
        """,
        {"z": "c128[n]"},
        [(z,) for z in samples(9, *lengths, dtype=complex)],
    )


def test_transforms_along_several_axes(check_lines):
    check_lines(
        """
        np.fft.fft2(x)
        np.fft.irfft2(np.c_[x, x.sum(1)] * (1 + 1j), (4, 5))
        np.fft.ifft2(x, axes=[0]), np.fft.rfft2(x, axes=[1]), np.fft.fftshift(x, 0)
        np.fft.fftn(x, [3], [0]), np.fft.ifftn(x, axes=())
        np.fft.fftshift(x, ()), np.roll(x, 1, ())
        np.fft.irfftn(np.fft.rfftn(x, axes=[0]), axes=[0])
        """,
        {"x": "f64[n, m]"},
        [(x,) for x in samples((3, 5), (1, 1), (0, 3), (2, 0), (37, 8))],
    )


def test_transforms_of_many_lines(check_lines):
    """Few long lines are folded into matrices, and very many go in several blocks."""
    check_lines(
        """
        y = np.fft.fft(x); y, y.flags.f_contiguous
        y = np.fft.rfft(x, 2 * len(x.T) + 1); y, y.flags.f_contiguous
        y = np.fft.irfft(x, axis=0); y, y.flags.f_contiguous
        """,
        {"x": "f64[n, m]"},
        [
            (x,)
            for x in samples((50, 36), (3, 360), (47, 67), (1100, 128), (9, 4100), (5, 1), (1, 5))
            + samples((2, 8232), (74, 61))
        ],
    )


def test_transforms_are_good_to_a_few_ulp():
    compiled = anyshape.compile(lambda z: np.fft.fft(z), "c128[n]")
    for z in samples(9, 2**16, 10**5, 61**2, 10007, dtype=complex):
        exact = np.fft.fft(z.astype(np.clongdouble))
        assert np.linalg.norm(compiled(z) - exact) < 1e-15 * np.linalg.norm(exact)
    for z in samples(7 * 11 * 13, 13**3, dtype=complex):  # the largest radices lose the most
        exact = np.fft.fft(z.astype(np.clongdouble))
        assert np.linalg.norm(compiled(z) - exact) < 2e-15 * np.linalg.norm(exact)


def test_statistics(check_lines):
    matrices = samples((5, 7), (1, 1), (0, 3), (2, 0), (1, 4), (3, 1))
    check_lines(
        """
        np.cov(x), np.cov(x, rowvar=False, bias=True), np.corrcoef(x), np.cov(x.sum(0))
        np.cov(x, x * 1j, ddof=0), np.corrcoef(x.sum(1), x.prod(1))
        w = np.arange(x.shape[1]) + 1; np.cov(x, aweights=w), np.cov(x, fweights=w, aweights=1 / w)
        np.ptp(x, 0, np.empty(x.shape[1])), np.trace(x, out=np.empty(()))
        np.linspace(x[0], x[-1], 3, axis=1), np.logspace(0, 1, len(x), dtype="f4")
        np.average(x, 0, returned=True), np.average(x, 0, x * x, True)
        np.nanprod(x, 0), np.nancumsum(x), np.nancumprod(x, 1), np.nansum(x, where=x > 0)
        np.nanvar(x, 0), np.nanstd(x, 1, ddof=1, keepdims=True), np.nanvar(x > 0)
        np.nanargmax(x), np.nanargmin(x, 1), np.nanmin(x), np.amax(x), np.amin(x, 1), np.max(x)
        np.mean(x), np.std(x, correction=1), np.var(x, 0), np.prod(x), np.all(x)
        np.count_nonzero(x), np.argmax(x), np.argmin(x, 0), x.min(), np.cumsum(x, 0), x.cumprod()
        np.cumulative_sum(x, axis=1, include_initial=True), np.cumulative_prod(x.sum(0))
        """,
        {"x": "f64[n, m]"},
        [(x,) for x in (*matrices, with_nan(matrices[0]))],
    )


def test_quantiles(check_lines):
    matrices = samples((5, 7), (1, 1), (0, 3), (2, 0), (4, 200), dtype="f4")
    check_lines(
        """
        np.quantile(x, q)
        np.percentile(x, [0, 33, 100 * q], axis=1, keepdims=True)
        np.quantile((x > 0) * 7, [q, 0.5], 0, method="nearest")
        np.percentile(x, 40, (0, 1), method="midpoint")
        np.nanmedian(x, 0)
        np.nanquantile(x, q, 1)
        np.nanpercentile(x, [10, 90], method="higher")
        """,
        {"x": "f32[n, m]", "q": float},
        [(x, q) for x in (*matrices, with_nan(matrices[0])) for q in (0.0, 0.3, 1.0, 1.5)],
    )


def test_histograms(check_lines):
    lines = [*samples(33, 0, 1, 1000), np.arange(11) / 10, np.array([np.nan, 1, np.inf])]
    check_lines(
        """
        np.histogram(x, k), np.histogram_bin_edges(x.astype("f4"), k)
        np.histogram(x, k, (0, 1), weights=x > 0.5, density=False)[1], np.histogram(x > 0)
        np.histogram(x, 10, (-1, 0.5), True, np.abs(x))
        np.histogram(x, [-1, 0, 0, 0.3, k])
        np.histogram2d(x, x[::-1], [k, [0, 0.5, 1]]), np.histogram2d(x, x * x, 3, density=True)
        y = x.astype("f4"); np.histogram2d(y, y, 2, [(0, 1), None])
        """,
        {"x": "f64[n]", "k": int},
        [(x, k) for x in lines for k in (0, 1, 10)],
    )


def test_series(check_lines):
    check_lines(
        """
        np.gradient(x), np.gradient(x.astype("i2"), 0.5, axis=0, edge_order=2)
        np.gradient(x, np.arange(len(x)) ** 2, 3, edge_order=2)
        np.gradient(x, np.arange(len(x)), axis=0)
        np.ediff1d(x, 1.0, [2.0, 3]), np.unwrap(x * 3), np.unwrap(x.astype(int), period=3, axis=0)
        np.polyder(x.sum(0), 2), np.geomspace(-1, -len(x) - 9, x.size)
        np.hanning(len(x)), np.hamming(len(x)), np.blackman(x.size), np.bartlett(x.size)
        np.interp(x, x[0], x[0] * (1 + 2j), period=3)
        np.fix(x), np.around(x), np.isposinf(x / 0), np.isneginf(x / 0), np.imag(x), np.isreal(x)
        np.iscomplex(x * 1j), np.iscomplexobj(x), np.isrealobj(x), np.isscalar(x), np.ndim(x)
        """,
        {"x": "f64[n, m]"},
        [(x,) for x in samples((5, 7), (1, 1), (0, 3), (2, 0), (2, 2), (3, 3))],
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.one_in(2)
def test_special_functions(check_lines, dtype):
    edges = [0, -0.0, 1, 2, 5, -3, 1e-9, 0.5, 30.5, 171.2, -170.5, 800, np.inf, -np.inf, np.nan]
    matrices = samples((5, 7), (1, 1), (0, 3), dtype=dtype)
    check_lines(
        """
        special.erf(x), special.erfc(x), special.ndtr(x), special.erf(x > 0)
        special.expit(x), special.log_expit(x), special.logit(x)
        special.gamma(x), special.gammaln(x), special.gamma(x * 9)
        special.logsumexp(x, 1), special.logsumexp(x, 0, keepdims=True)
        special.logsumexp(x[:1], b=np.arange(x.shape[1]) % 3), special.logsumexp(x[0])
        special.softmax(x, 1), special.log_softmax(x)
        """,
        {"x": f"{dtype}[n, m]"},
        [(x,) for x in (*matrices, np.array(edges, dtype)[:, None])],
        tolerance=1e-5 if dtype == "float32" else 1e-13,
    )


def test_the_rest_of_math(check_lines):
    check_lines(
        """
        math.erf(f), math.erfc(f), math.frexp(f), math.modf(f), math.nextafter(f, n)
        math.gamma(f)
        math.lgamma(f)
        math.ldexp(f, 100 * n), math.isclose(f, n, rel_tol=0.3), math.dist((f, n), [1, 2])
        math.gcd(n, 12, -18), math.lcm(n, 4, -6)
        math.comb(n + 40, n + 12), math.comb(3, n)
        math.factorial(n), math.perm(7, n)
        math.asinh(f), math.atan(f), math.cbrt(f), math.radians(f), math.exp2(n), math.expm1(n)
        math.acosh(f), math.tan(f)
        z = n + 0.5j; cmath.cos(z), cmath.cosh(z), cmath.sin(z), cmath.sinh(z)
        z = n + 0.5j; cmath.tan(z), cmath.tanh(z), cmath.log(z)
        cmath.polar(complex(f, n)), cmath.rect(f, n)
        """,
        {"n": int, "f": float},
        [(0, 0.0), (1, 1.0), (20, 2.5), (-3, -2.5), (6, 200.0), (9, -4.0), (4, float("inf"))],
        tolerance=1e-13,
    )


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "fft2"])
@pytest.mark.one_in(3)
def test_a_transform_keeps_an_infinity_or_refuses_it(name):
    transform, rng = getattr(np.fft, name), np.random.default_rng(11)
    is_real = name == "rfft"
    exe = anyshape.compile(lambda x: transform(x), f"{'f64' if is_real else 'c128'}[n, m]")
    heads = [np.inf, -np.inf, np.nan] + [complex(1, -np.inf), complex(np.inf, np.inf)] * (
        not is_real
    )
    for length, head in itertools.product((2, 3, 4, 7, 12, 31, 61, 64, 1001), heads):
        x = rng.standard_normal((3, length)) * (1 if is_real else 1 + 2j)
        x[0, 0] = head
        with np.errstate(all="ignore"):
            found, expected = exe(x), transform(x)
        for part in (np.real, np.imag):
            np.testing.assert_allclose(part(found), part(expected), atol=1e-9)
    for length, place in ((8, 3), (68 if name == "irfft" else 67, 0)):
        x = np.zeros((2, length), float if is_real else complex)
        x[0, place] = np.inf
        with pytest.raises(anyshape.UnsupportedError, match="transform of an infinity"):
            exe(x)
        x[0, 1] = np.nan
        assert np.isnan(exe(x)[0]).all()


def test_a_transform_of_read_only_windows():
    def spectrogram(x, width):
        return np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x, width))

    assert_matches(spectrogram, "f64[n]", int, calls=[(np.arange(9.0) ** 2, k) for k in (4, 5)])
