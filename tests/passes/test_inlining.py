"""Kernels that `inline-producers` moves into their reader, and those that it must leave apart."""

import random
import runpy

import numpy as np
import pytest

import anyshape
from support import assert_matches, in_all_layouts

RANDOM = np.random.default_rng(10)


def floats(*shape, dtype=np.float64):
    return RANDOM.random(shape).astype(dtype) + 0.5


def smooth(queries, places, colours):
    weights = np.exp(-((queries[:, None] - places) ** 2).sum(axis=2))
    return (weights[:, :, None] * colours).sum(axis=1)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.one_in(3)
def test_sums_of_short_vectors_at_every_length(dtype):
    sizes = [(0, 5, 3), (40, 0, 3), (1, 1, 1), (15, 9, 3), (301, 200, 3), (40, 1, 2)]
    sizes += [(33, 70, length) for length in range(7)]
    shapes = [[(n, 2), (m, 2), (m, length)] for n, m, length in sizes]
    shapes += [[(40, 2), (1, 2), (9, 3)], [(40, 2), (9, 2), (1, 3)], [(40, 1), (9, 2), (9, 3)]]
    calls = [tuple(floats(*shape, dtype=dtype) for shape in each) for each in shapes]
    assert_matches(
        smooth, *[f"{dtype}[_, _]"] * 3, calls=in_all_layouts(*calls), fires="inline-producers"
    )


@pytest.mark.parametrize("specs", [("f64[n, 2]", "f64[m, 2]", "f64[m, 3]"), ("f64[_, _]",) * 3])
def test_the_weights_of_short_vectors_get_no_memory(specs):
    arguments = floats(1000, 2), floats(1000, 2), floats(1000, 3)
    compiled = anyshape.compile(smooth, *specs)
    before = anyshape.allocation_stats(reset=True)["live_bytes"]
    compiled(*arguments)
    assert anyshape.allocation_stats()["peak_bytes"] - before < 1000 * 1000


def test_weights_as_large_as_their_source_get_no_second_version():
    def weigh(scores, colours):
        return (np.exp(scores)[:, :, None] * colours).sum(axis=1)

    stages = anyshape.explain(weigh, "f64[n, m]", "f64[m, c]").stages
    assert stages["inline-producers"].count("ash.kernel") == 2


def write_pairs(seed):
    """Exact arithmetic on a table of pairs, which then weighs short vectors."""
    draw = random.Random(seed)
    table = draw.choice([
        "((a[:, None] - b) ** 2).sum(2)",
        "np.abs(a[:, None] - b).max(2, initial=0)",
        "a.sum(1)[:, None] * b.sum(1) // 3 % 17",
        "(b[:, None] * a).sum(2).T",
    ])  # fmt: skip
    lines = ["out = np.ones((len(a), v.shape[1]), int)", f"w = {table}"]
    steps = [
        "w = w * v.sum(1) % 13 // 2",
        "w = (w + np.arange(len(a))[:, None]) % 11 // 2",
        "w = (w[:, :, None] % (v + 1)).sum(2)",
        "w = w[::-1]",
        "w[:1] = 5",
        "b[...] += 1",
        "v[...] += 1",
    ]
    lines += draw.choices(steps, [3, 3, 2, 1, 1, 1, 1], k=draw.randint(0, 3))
    terms = draw.choice([
        "(w[:, :, None] * v)",
        "(w[:, :, None] * (v - out[:, None]))",
        "(w[:, :, None] ^ v + np.arange(v.shape[1]))",
        "(w[:, :, None] * v[:, ::-1])",
    ])  # fmt: skip
    total = terms + draw.choice([".sum(1)", ".sum(1)", ".max(1, initial=0)", ".any(1)"])
    last = ["out = {}", "out = {} * 2 + out", "out += {}", "out[::-1] = {}", "out = ({}).sum(1)"]
    lines += [draw.choice(last).format(total), "return out"]
    return "import numpy as np\ndef program(a, b, v):\n" + "".join(f"    {s}\n" for s in lines)


def check_pairs(seed, path):
    path.write_text(write_pairs(seed))
    draw, program = np.random.default_rng(seed), runpy.run_path(str(path))["program"]
    fixed = 1 + seed % 5
    specs, lengths = [
        (("i64[n, d]", "i64[m, d]", f"i64[m, {fixed}]"), [fixed]),
        (("i64[n, d]", "i64[m, d]", "i64[m, c]"), range(6)),
        (("i64[_, _]",) * 3, range(6)),
    ][seed % 3]
    sizes = [(0, 2, 2), (1, 1, 1), (17, 0, 2), (37, 1, 3), (70, 41, 3)]
    shapes = [[(n, d), (m, d), (m, c)] for n, m, d in sizes for c in lengths]
    if seed % 3 == 2:
        shapes += [[(20, 2), (1, 2), (7, 3)], [(20, 1), (7, 2), (1, 3)]]
    calls = [tuple(draw.integers(0, 9, shape) for shape in each) for each in shapes]
    assert_matches(program, *specs, calls=calls)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.one_in(3)
def test_random_tables_of_pairs(seed, tmp_path):
    check_pairs(seed, tmp_path / "program.py")
