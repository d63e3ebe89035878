"""Making, shaping, joining and reducing arrays."""

import numpy as np

from support import layouts

RANDOM = np.random.default_rng(0)
MATRICES = [
    *layouts(RANDOM.normal(size=(3, 4)))[:4],
    *(RANDOM.normal(size=shape) for shape in [(1, 1), (0, 3), (2, 0), (5, 1), (3, 3)]),
]


def test_creation(check_lines):
    check_lines(
        """
        np.zeros(n), np.ones((n, 2), int), np.full([2, n], f), np.empty((n, 3), "f4").shape
        np.zeros((n, 2), order="F").flags.f_contiguous, np.full((2, 2), [n, 1])
        np.zeros(n * 2**58); 0
        np.zeros(f)
        np.arange(n), np.arange(2, n), np.arange(9, n, -2), np.arange(n, dtype="f4")
        np.arange(1, 9, n)
        np.arange(f), np.arange(0.5, n, 0.25), np.arange(n, f, -0.3, dtype="f4")
        np.arange(0, 2, f)
        np.arange(n, 300, 100, dtype="u1")
        np.linspace(0, f, n), np.linspace(f, 9, n, endpoint=False, dtype=int)
        [np.asarray(v) for v in np.linspace(np.float32(1), f, n, retstep=True)]
        np.linspace([0, 1], f, n)
        np.logspace(0, 1, n)
        np.eye(n), np.eye(2, n, 1, dtype=bool), np.identity(n)
        np.tri(n, 3, -1)
        np.indices((2, n)), np.mgrid[0:2, 1:n], np.ogrid[:n, 0:1:3j], np.r_[n, [1.5], 2]
        np.meshgrid(np.arange(n), [1.0, f]), np.meshgrid([1, 2], [f], indexing="ij", sparse=True)
        a = np.array([1, 2, 3]); a[0] += n; a
        np.array(n), np.asarray(f), np.array(range(n)), np.array([], "f4"), np.array(f, ndmin=2)
        np.hanning(5) * f
        """,
        {"n": int, "f": float},
        [(0, 0.0), (1, 2.5), (5, -1.0), (-1, 0.7), (4, 3.0)],
        refused=1,
    )


def test_views_and_copies(check_lines):
    check_lines(
        """
        x.T, x.transpose(1, 0), np.swapaxes(x, 0, -1), np.moveaxis(x[None], 0, 2), x.mT, x.view()
        np.expand_dims(x, (0, 2)), np.atleast_3d(x), np.flip(x), np.fliplr(x), np.rot90(x, 3)
        x.squeeze()
        x.squeeze(1)
        x.ravel(), x.flatten(), x.reshape(-1), x.ravel("F"), x.reshape(x.shape[::-1], order="F")
        x.reshape(2, -1)
        x.reshape(-1, 1, x.shape[1])
        x.reshape(-1, -1)
        x.reshape(3, 4), x.reshape((2, 2, 3))
        x.copy(), np.copy(x), np.array(x), np.asarray(x), x.astype(float, copy=False)
        np.ascontiguousarray(x), np.asfortranarray(x), np.asarray(x, "f4")
        x.copy().flags.c_contiguous, np.copy(x).flags.c_contiguous, x.copy("A").flags.c_contiguous
        np.ones_like(x).flags.f_contiguous, x.astype(int).flags.c_contiguous, x.flags["F"]
        np.zeros_like(x, bool), np.full_like(x, 2, shape=3), x.strides, np.shape(x), len(x)
        np.broadcast_to(x, (2, 3, 4))
        np.broadcast_to(x, x.shape)[0] = 1; x
        y = np.broadcast_to(x[:1], x.shape).reshape(-1); y[:1] = 1; y
        np.broadcast_arrays(x, x[:1]), np.broadcast_shapes(x.shape, (3, 1))
        np.lib.stride_tricks.sliding_window_view(x, (2, 2))
        x.diagonal(), x.diagonal(1), np.diag(x, -1), np.diag(x[:, :1].ravel(), 1), x.trace()
        np.tril(x), np.triu(x, 1)
        np.fill_diagonal(x, 5); x
        np.split(x, 2, axis=1)
        np.array_split(x, 3), np.split(x, [1, 2])
        """,
        {"x": "f64[n, m]"},
        [(x,) for x in MATRICES],
        refused=2,
    )


def test_joining_and_moving(check_lines):
    check_lines(
        """
        np.concatenate((x, x[:1] > 0)), np.concatenate([x, -x], axis=-1), np.append(x, 1)
        np.concatenate((x, x.T))
        np.stack([x, x * 2], 1), np.vstack([x, x.sum(0)]), np.hstack([x, x]), np.stack(x[None], 2)
        np.stack([x, x.T])
        np.column_stack([x, x.sum(1)]), np.dstack([x, x]), np.c_[x, x.sum(1)]
        np.roll(x, k), np.roll(x, -k, 1), np.roll(x, (1, k), (0, 1))
        np.tile(x, abs(k)), np.tile(x, (2, 1, abs(k)))
        np.repeat(x, k), x.repeat(k, 1)
        x.repeat(np.arange(len(x)) + k, axis=0)
        np.pad(x, k), np.pad(x, ((1, 0), (k, 2)), constant_values=(1, 2))
        np.pad(x, (k, 1), "edge"), np.pad(x, k, "symmetric")
        np.diff(x), np.diff(x, k, 0), np.diff(x > 0, prepend=False)
        """,
        {"x": "f64[n, m]", "k": int},
        [(x, k) for x in MATRICES[1:] for k in (0, 2, 5, -1)],
    )


def test_reductions(check_lines):
    with_nan = np.where(MATRICES[0] > 0.5, np.nan, MATRICES[0])
    check_lines(
        """
        x.sum(), x.sum(0), np.sum(x, (0, -1), keepdims=True), x.prod(1), x.sum(dtype="f4")
        x.sum(1, where=x > 0, initial=2), x.max(1, initial=0.5), x.mean(where=x > 0)
        x.max(0), np.min(x, 0, keepdims=True), x.argmax(0), np.nanmax(x, 0)
        x.max(), x.argmin(), x.argmax(keepdims=True), np.ptp(x)
        x.sum(2)
        x.sum((0, 0))
        x.mean(), x.mean(1), x.std(0), x.var(1, ddof=1, keepdims=True), x.sum(())
        (x > 0).any(), (x > 0).all(1), np.any(x, 0), np.logical_xor.reduce(x > 0)
        out = np.zeros(len(x), "f4"); x.sum(1, out=out); out
        x.cumsum(), x.cumsum(0), np.cumprod(x, 1), np.nansum(x, 0), np.nanmean(x, 1)
        np.linalg.norm(x), np.linalg.norm(x, axis=1), np.linalg.norm(x, 3, 0, True)
        np.linalg.norm(x, np.inf), np.linalg.norm(x, 1, axis=0), np.linalg.norm(x, 0, axis=1)
        np.average(x, 1, np.arange(x.shape[1]))
        np.allclose(x, x + 1e-12), np.array_equal(x, x.T), np.trapezoid(x, dx=0.5)
        np.median(x), np.median(x, axis=1, keepdims=True)
        sum(x), [row.sum() for row in x[:2]][-1]
        max(x[0]), min(v for v in x[0] if v > 0)
        """,
        {"x": "f64[n, m]"},
        [(x,) for x in (*MATRICES, with_nan)],
        refused=2,
    )


def test_products(check_lines):
    shapes = [
        ((3, 4), (4, 2)),
        ((1, 1), (1, 1)),
        ((2, 0), (0, 3)),
        ((3, 3), (3, 3)),
        ((2, 3), (2, 3)),
    ]
    check_lines(
        """
        a @ b, a.dot(b), a[0] @ b, a @ b[:, 0], np.dot(a[0], b[:, 0]), np.dot(a, 2)
        np.stack([a, -a]) @ b, a @ np.stack([b, b])[:, None], np.dot(a[None], b[None])
        (a * 9).astype(int) @ (b * 9).astype("i1"), (a > 0.5) @ (b > 0.5), a.astype("f2") @ b
        np.outer(a, b), np.inner(a, a), np.vecdot(a, a), np.tensordot(a, a), np.tensordot(a, b, 0)
        np.tensordot(a, b, ([1], [0])), np.einsum("ij,jk->ki", a, b), np.einsum("...j,j", a, a[0])
        np.einsum("ii", a), np.einsum("ii->i", a)
        a @= b; a
        np.cross(a, b)
        np.polyval(a[0], b), np.interp(a, np.arange(len(b.T)) / 3, b.sum(0))
        np.convolve(a.ravel(), b.ravel()), np.convolve(a[0], b.ravel(), "same")
        np.correlate(a.ravel(), b[0]), np.correlate(b[0], a.ravel(), "same")
        """,
        {"a": "f64[n, k]", "b": "f32[l, m]"},
        [(RANDOM.random(s), RANDOM.random(t, np.float32)) for s, t in shapes],
    )


def test_sorting(check_lines):
    lines = [RANDOM.integers(0, 9, size).astype(float) for size in (0, 1, 6, 100, 258)]
    lines[3][::7] = np.nan
    check_lines(
        """
        np.sort(x), x.argsort(kind="stable")
        x.reshape(2, -1).sort(axis=0); x
        np.unique(x, return_index=True, return_inverse=True, return_counts=True)
        np.searchsorted(np.sort(x), x, "right"), np.digitize(x, [7, 3, 1]), np.isin(x, [1, 4])
        np.bincount(x[x > 0].astype(int), x[x > 0], 12)
        """,
        {"x": "f64[n]"},
        [(x,) for x in lines],
    )
