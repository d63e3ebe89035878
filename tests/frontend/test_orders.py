"""New arrays have NumPy's order in memory, which decides whether a later reshape is a view."""

import itertools

import numpy as np

from support import layouts


def permuted(array):
    """Copies of an array in each order of its axes."""
    orders = map(list, itertools.permutations(range(array.ndim)))
    return [array.transpose(order).copy().transpose(np.argsort(order)) for order in orders]


CUBE = np.arange(24.0).reshape(2, 3, 4)
CUBES = [*permuted(CUBE), *layouts(CUBE)[2:], layouts(CUBE.T)[2].T]
PLACES = np.array([[0, 1, 1], [1, 0, 1]])


def test_new_arrays_follow_their_inputs(check_lines):
    check_lines(
        """
        np.concatenate([x, y]).strides, np.concatenate([x + 1, x[:, :1]], 1).strides
        np.stack([x, y]).strides, np.stack([x, y], 1).strides, np.stack([x * 2, y], -1).strides
        np.stack(x).strides, np.stack(x, 1).strides, np.stack(x, -1), np.hstack([x, y]).strides
        np.concatenate(x).strides, np.concatenate(x, 1), np.append(x, y, 2).strides
        x[i[0]].strides, x[:, i[0]].strides, x[..., i].strides, x[i, i].strides, x[i, :, i].strides
        x[i, i, i].strides, x[0, 0][i].strides, x[x[:, 0, 0] >= 0].strides, (x + 1)[i], x[i].strides
        np.take(x, i, 0).strides, np.take(x[0, 0], i).strides, np.repeat(x, 2, 0).strides
        np.pad(x, 1).strides, np.pad(x, 1, "edge").strides, np.pad(x, 1, "mean").strides
        np.delete(x, 0, 1).strides, np.delete(x, [0, 1], 2).strides, np.insert(x, 0, 1, 0).strides
        np.fft.fft(x).strides, np.fft.irfft(x, axis=1).strides, np.cross(x, y, axis=1).strides
        z = np.ones_like(x + 1, shape=(9, 8, 7)); z[1] = 5; z, z.strides
        z = np.concatenate([x, y]); z.reshape(-1)[0] = -1; z
        """,
        {"x": "f64[a, b, c]", "y": "f64[a, b, c]", "i": "i64[n, m]"},
        [(x, y, i) for x in CUBES for y in (x, CUBE) for i in permuted(PLACES)],
    )


def test_every_order_of_flattening(check_lines):
    others = [CUBE[:1], CUBE[:, :1].T, CUBE[:0], np.broadcast_to(CUBE[:, :1].T, (4, 3, 2))]
    check_lines(
        """
        x.ravel("K"), x.flatten("K"), np.ravel(x[0], "k"), (x + 1).ravel("K")
        x.ravel("A"), x.flatten("A"), x.reshape(-1, order="A"), x.reshape(-1, order="A", copy=True)
        x.reshape(-1, copy=False)
        x.reshape(-1, order="K")
        """,
        {"x": "f64[a, b, c]"},
        [(x,) for x in (*CUBES, *others)],
        refused=1,
    )


def test_an_empty_axis_of_a_mask_matches_any_size(check_lines):
    shapes = [(3, 4), (0, 4), (3, 0), (0, 0), (0, 3), (2, 0), (2, 4)]
    check_lines(
        """
        x[mask], x[..., 0][mask]
        x[:, mask.any(0)], x[mask.any(1)]
        x[mask] = 7; x
        x[..., 0][mask] = -x[..., 1][mask]; x
        y = x[..., 0] * 2; y[mask] += 1; y, y[mask].sum()
        """,
        {"x": "f64[a, b, c]", "mask": "bool[n, m]"},
        [(CUBE.reshape(3, 4, 2), np.indices(shape).sum(0) % 2 == 0) for shape in shapes],
    )


def test_cross_products_in_the_plane_and_transforms_into_arrays(check_lines):
    x = np.arange(12.0).reshape(4, 3) ** 2
    check_lines(
        """
        np.cross(a, b), np.cross(a[0], b[1]), np.cross(a.T, b, 0, -1, 0)
        np.linalg.cross(a, b)
        out = np.zeros(a.shape, complex); np.fft.fft(a, out=out) is out, out
        np.fft.irfft(a + 1j, b.shape[1], out=b)
        """,
        {"a": "f64[n, j]", "b": "f64[n, k]"},
        [(x[:, :j], x[::-1, :k] + 1) for j in (1, 2, 3) for k in (2, 3)],
    )


def test_joins_of_arrays_that_disagree(check_lines):
    rng = np.random.default_rng(5)

    def part(shape):
        stored = [1 if rng.random() < 0.15 else size for size in shape]
        x = permuted(rng.random(stored))[rng.integers(24)]
        return x if tuple(stored) == shape else np.broadcast_to(x, shape)

    def call():
        shape = tuple(rng.integers(1, 4, 3).tolist())
        return part((int(rng.integers(1, 3)), *shape)), part((int(rng.integers(1, 3)), *shape))

    check_lines(
        """
        np.concatenate([x, y]).strides, np.concatenate([x[0], y[0]], 1).strides
        np.stack([x[0], y[0]], 1).strides, np.stack(x, -1).strides, np.concatenate(x, 1).strides
        z = np.concatenate([x if k % 2 else y for k in range(len(x) + 1)]); z, z.strides
        z = np.stack([(x if k % 2 else y)[0] for k in range(len(x) + 1)], 2); z, z.strides
        z = np.hstack([(x if k % 2 else y)[0] for k in range(len(x) + 1)]); z, z.strides
        z = np.concatenate([np.asfortranarray(x[0, 0] + k) for k in range(len(x))]); z, z.strides
        z = [np.asfortranarray(x + k) for k in range(len(x))][-1]; z + 0, z.flags.f_contiguous
        """,
        {"x": "f64[a, b, c, d]", "y": "f64[e, b, c, d]"},
        [call() for _ in range(200)],
    )


def test_the_array_of_a_flat_iterator(check_lines):
    check_lines(
        """
        np.asarray(x.flat), np.ravel(x.flat), np.array(x.flat), np.sum(x.flat), x.flat == x[0, 0]
        np.asarray(x.flat)[::2] = -1; x
        y = x * 2; z = np.asarray(y.flat); y += 1; z
        x.flat[np.zeros(0, bool)]
        """,
        {"x": "f64[n, m]"},
        [(x,) for x in layouts(CUBE[0])],
    )


def test_copies_and_totals_follow_their_inputs(check_lines):
    check_lines(
        """
        np.array(x).strides, x.astype("f4").strides, np.array(x, order="A").strides, x.imag.strides
        x.round(1).strides, (x * 2).round(1).strides, np.tile(x, 1).strides, np.cumsum(x, 0).strides
        np.select([x > 2], [x]).strides, np.choose(x > 2, [x, 1]).strides, np.block(x).strides
        np.add.reduceat(x, [0, 1], 1).strides, np.linspace(x, 30, 3).strides
        np.median(x, 0).strides, np.quantile(x, [0.3, 0.5], 0).strides, np.vectorize(abs)(x).strides
        """,
        {"x": "f64[a, b, c]"},
        [(x,) for x in (*CUBES, np.broadcast_to(CUBE[:1], CUBE.shape))],
    )
