import numpy as np
import pytest

import anyshape
from support import assert_matches, layouts

RANDOM = np.random.default_rng(3)
SPECIAL = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-7, -1e-7]


def rows_of(dtype, rows, count):
    """Random bits, a few distinct values, the extremes, and keys that differ only far down."""
    dtype = np.dtype(dtype)
    noise = np.frombuffer(RANDOM.bytes(rows * count * dtype.itemsize), dtype).reshape(rows, count)
    if dtype.kind == "b":
        return [RANDOM.random((rows, count)) < 0.5]
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        few = np.array([limits.min, limits.max, 0, 1, 2, limits.max - 1], dtype)
    else:
        few = np.array([*SPECIAL, 1, 1 + 2e-16, 1 + 5e-16, 1 + 2e-7], dtype)
    picked = RANDOM.choice(few, (rows, count))
    if dtype.kind == "c":
        picked.imag = RANDOM.choice(SPECIAL, picked.shape)
    ordered = np.sort(noise)
    nearly = np.roll(np.sort(picked), -1, 1)  # only its last key is out of place
    return [noise.copy(), picked, ordered, nearly, ordered[:, ::-1], np.full_like(noise, few[0])]


def orders(x):
    return np.sort(x, kind="stable"), np.argsort(x, kind="stable"), np.argsort(x, 0, stable=True)


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8"])
@pytest.mark.one_in(2)
def test_sorting_at_every_length_of_network(dtype):
    spec = f"{np.dtype(dtype).name}[n, m]"
    shapes = [(0, 3), (2, 0), (1, 40_001), (9, 3000), *((2, count) for count in range(1, 140, 3))]
    calls = [(x,) for shape in shapes for x in rows_of(dtype, *shape)]
    assert_matches(orders, spec, calls=calls, tolerance=0)
    exe = anyshape.compile(lambda x: np.sort(x), spec)
    for (x,) in calls:  # with AVX-512, NumPy 2.4's default sort can leave float16 out of order
        np.testing.assert_array_equal(exe(x), np.sort(x, kind="stable"), strict=True)


@pytest.mark.parametrize("target", ["cpu", "cuda:sim"])
def test_sorting_along_any_axis_in_any_layout(target):
    def sorts(x):
        results = np.sort(x, 0), np.sort(x, None), np.lexsort((x, x // 3)), x.argsort(1, "stable")
        x.sort(axis=1)
        return results, np.sort(x, 0).strides

    shapes = [(1, 1, 1), (3, 0, 2), (2, 17, 5), (3, 4, 33)]
    calls = [(x,) for shape in shapes for x in layouts(RANDOM.integers(-9, 9, shape))]
    assert_matches(sorts, "i64[a, b, c]", calls=calls, target=target)


@pytest.mark.parametrize("dtype", ["i2", "i8", "f4", "f8"])
def test_partitions_of_short_and_long_rows(dtype):
    def parted(x, k):
        return np.partition(x, k), np.argpartition(x, k), np.partition(x, [k // 2, k])

    compiled = anyshape.compile(parted, f"{np.dtype(dtype).name}[n, m]", int)
    for shape in [(1, 1), (3, 2), (40, 33), (2, 5001), (1, 200_003)]:
        for x in rows_of(dtype, *shape):
            wanted = np.sort(x)
            for k in {0, shape[1] // 3, shape[1] - 1}:
                values, places, twice = compiled(x, k)
                for found in (values, np.take_along_axis(x, places, 1), twice):
                    sides = np.sort(found[:, :k]), found[:, k : k + 1], np.sort(found[:, k + 1 :])
                    np.testing.assert_array_equal(np.hstack(sides), wanted)
                np.testing.assert_array_equal(twice[:, k // 2], wanted[:, k // 2])
                assert (np.sort(places) == np.arange(shape[1])).all()
