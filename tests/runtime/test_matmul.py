import ctypes
import hashlib
import itertools
import mmap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import anyshape
from anyshape.runtime import _native

# Calls matmul on the views at three addresses. `kernels` picks a set, or 0 for the table's own.
MATMUL = """
const matmul_kernels *const *sets[] = {0, ash_portable_kernels,
#ifdef __x86_64__
                                       ash_avx2_kernels
#endif
};
const ash_word *c = (ash_word *)in[3], *a = (ash_word *)in[4], *b = (ash_word *)in[5];
if (in[0])
    ash_contract_with(sets[in[0]][in[1] == 8], call, 0, in[2], in[6], c, a, b);
else
    RT->contract(call, 0, in[1], in[2], in[6], c, a, b);
"""
KERNELS = ["best", "portable", "avx2"]


@pytest.fixture(scope="module")
def compiled(program, core_folder):
    sources = sorted(map(str, core_folder.glob("*.c")))
    options = ("-D_GNU_SOURCE", "-fwrapv", *sources)
    return program(MATMUL, *[int] * 7, helpers='#include "matmul.h"', options=options)


@pytest.fixture(params=KERNELS)
def matmul(request, compiled):
    if request.param == "avx2" and "fma" not in _native.cpu_features():
        pytest.skip("this processor has no AVX2")

    def multiply(a, b, out=None, depth=1):
        if out is None:
            out = np.full((*a.shape[:-depth], b.shape[-1]), np.nan, a.dtype)
        views = [np.array([0, x.ctypes.data, *x.shape, *x.strides]) for x in (out, a, b)]
        addresses = [view.ctypes.data for view in views]
        compiled(KERNELS.index(request.param), a.itemsize, out.ndim, *addresses, depth)
        return out

    return multiply


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_small_integers_multiply_exactly(matmul, random_view, dtype):
    rng = np.random.default_rng(0)
    sizes = [0, 1, 1, 1, 2, 3, 4, 5, 6, 7, 13, 16, 31, 32, 48, 64, 65, 77, 130]
    cases = [
        (tuple(rng.integers(1, 4, rng.integers(3))), *rng.choice(sizes, 3)) for _ in range(1500)
    ]
    large = [(129, 770, 601), (1, 5000, 300), (300, 5000, 1), (1, 20_000, 1), (3, 100, 4500)]
    large += [(2000, 40, 3), (700, 3, 700), (4, 9000, 2), (2, 77, 9001), (5, 100, 4500)]
    large += [(17, 10_001, 19)]
    cases += [((), *shape) for shape in large] * 5 + [((300,), 3, 3, 3), ((0,), 2, 2, 2)]
    for batch, m, k, n in cases:
        a = random_view(rng, (*batch, m, k), dtype, unaligned=rng.random() < 0.2)
        b = random_view(rng, (*batch, k, n), dtype, unaligned=rng.random() < 0.2)
        if batch and batch[0] and rng.random() < 0.3:
            b = np.broadcast_to(b[(0,) * len(batch)], b.shape)
        assert np.array_equal(matmul(a, b), a.copy() @ b.copy()), (a.shape, a.strides, b.strides)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_with_two_short_sides(matmul, dtype):
    rng = np.random.default_rng(0)
    short = [*range(1, 10), 16, 17, 31, 32, 33, 48, 64, 65, 129]
    for p, q, long in itertools.product(short, short, (29, 1601)):
        for m, k, n in (long, p, q), (p, long, q), (p, q, long):
            a, b = (
                rng.integers(-4, 5, shape).astype(dtype, order=rng.choice(["C", "F"]))
                for shape in [(m, k), (k, n)]
            )
            assert np.array_equal(matmul(a, b), a @ b), (a.shape, a.strides, b.shape, b.strides)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_over_several_axes(matmul, random_view, dtype):
    rng = np.random.default_rng(0)
    for _ in range(300):
        leading, depth = tuple(rng.integers(1, 5, rng.integers(4))), rng.integers(1, 4)
        summed = (*rng.integers(1, 5, depth - 1), rng.choice([0, 1, 3, 16, 70, 131]))
        m, n = rng.choice([1, 2, 7, 20], 1)[0], rng.choice([1, 4, 16, 37, 70])
        a = random_view(rng, (*leading, m, *summed), dtype)
        own = [size if rng.random() < 0.3 else 1 for size in leading]
        b = np.broadcast_to(random_view(rng, (*own, *summed, n), dtype), (*leading, *summed, n))
        k = int(np.prod(summed))
        expected = a.reshape(*leading, m, k) @ b.reshape(*leading, k, n)
        assert np.array_equal(matmul(a, b, depth=depth), expected), (a.shape, a.strides, b.strides)


def test_weights_are_packed_only_if_they_cannot_change():
    rng = np.random.default_rng(0)
    weights = rng.integers(-4, 5, (900, 300)).astype(np.float32)

    def layers(x, y):
        return x @ weights[: x.shape[1]], y @ weights.T

    exe = anyshape.compile(layers, "f32[m, k]", "f32[m, 300]")
    loaded, saved = anyshape.load(exe.artifact.to_bytes()), weights.copy()
    weights.flags.writeable = False

    def check(function, values, m, k):
        x, y = (np.ones((m, 1), "f4") * (np.arange(size, dtype="f4") % 7) for size in (k, 300))
        for found, expected in zip(function(x, y), (x @ values[:k], y @ values.T), strict=True):
            assert np.array_equal(found, expected)

    check(exe, weights, 20, 900)
    weights.flags.writeable = True
    weights += 1
    check(exe, weights, 20, 900)
    # More slices than there is room to keep.
    cases = [(m, k) for k in (900, 899, 500, 77, 898, 897) for m in (1, 4, 8, 13, 200)] * 2
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda case: check(loaded, saved, *case), cases))


def test_weights_are_mapped_only_on_request(tmp_path):
    weights, path = np.arange(600 * 600, dtype=np.float32).reshape(600, 600) % 5, tmp_path / "w.ash"
    anyshape.compile(lambda x: x @ weights, "f32[m, 600]").save(path)
    path.chmod(0o444)
    loaded, x = anyshape.load(path), np.ones((9, 600), np.float32)
    assert str(path) not in Path("/proc/self/maps").read_text()
    path.chmod(0o644)
    loaded = anyshape.load(path, mmap=True)
    assert str(path) in Path("/proc/self/maps").read_text()
    data = bytearray(path.read_bytes())
    anyshape.compile(lambda x: x, "int").save(path)
    assert np.array_equal(loaded(x), x @ weights)
    del loaded
    assert str(path) not in Path("/proc/self/maps").read_text()
    data[len(data) * 3 // 4] ^= 1
    path.write_bytes(data)
    for is_mapped in (False, True):
        with pytest.raises(anyshape.ArtifactError, match="checksum"):
            anyshape.load(path, mmap=is_mapped)


def test_a_loaded_file_may_be_overwritten_in_place(tmp_path):
    weights, path = np.arange(600 * 600, dtype=np.float32).reshape(600, 600) % 5, tmp_path / "w.ash"
    anyshape.compile(lambda x: x @ weights, "f32[m, 600]").save(path)
    loaded, x = anyshape.load(path), np.ones((9, 600), np.float32)
    path.write_bytes(bytes(path.stat().st_size))
    assert np.array_equal(loaded(x), x @ weights)


@pytest.mark.parametrize(("m", "n"), [(13, 37), (50, 3), (50, 2), (3, 5)])
def test_infinities_stay_in_their_rows_and_columns(matmul, m, n):
    a, b = np.ones((m, 21)), np.ones((21, n))
    a[1, -1], b[0, -1] = np.inf, np.nan
    want = np.full((m, n), 21.0)
    want[1], want[:, -1] = np.inf, np.nan
    np.testing.assert_array_equal(matmul(a, b), want)


def test_a_long_dot_product_is_accurate(matmul):
    a = np.full((1, 1 << 22), 0.1, np.float32)
    assert matmul(a, np.ones_like(a).T)[0, 0] == pytest.approx(a.sum(dtype=float), rel=2e-5)


def test_nothing_past_the_end_of_an_array_is_touched(matmul):
    def before_a_guard_page(shape, order):
        length = 16 * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, length + mmap.PAGESIZE), np.float32)
        guard = ctypes.c_void_p(memory.ctypes.data + length)
        assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
        values = memory[length // 4 - shape[0] * shape[1] : length // 4]
        values[:] = 1
        return values.reshape(shape, order=order)

    for m, k, n, *orders in itertools.product(*[(1, 5, 19, 67)] * 3, "CF", "CF"):
        a, b, out = map(before_a_guard_page, [(m, k), (k, n), (m, n)], [*orders, "C"])
        assert (matmul(a, b, out) == k).all()


def test_the_number_of_threads_does_not_change_a_product(program, in_new_process):
    body = "RT->matmul(call, 0, 4, 3, in, in + 8, in + 16);"
    function = program(body, "f32[b, m, n]", "f32[b, m, k]", "f32[b, k, n]")
    script = """
        import hashlib
        rng, digest = np.random.default_rng(0), hashlib.sha256()
        shapes = (1, 301, 700, 403), (3, 77, 64, 77), (1, 1, 900, 2001), (1, 2001, 900, 1)
        for b, m, k, n in *shapes, (1, 9, 50_001, 20), (1, 90_001, 3, 3), (1, 2, 90_001, 5):
            out = np.empty((b, m, n), "f4")
            exe(out, rng.random((b, m, k), "f4"), rng.random((b, k, n), "f4"))
            digest.update(out)
        print(digest.hexdigest())
    """
    digests = {in_new_process(function, script, ANYSHAPE_THREADS=count) for count in "1237"}
    assert [len(digest) for digest in digests] == [2 * hashlib.sha256().digest_size]
