"""Interchange, skew, unroll and jam, distribute and version: IR in and IR out."""

import pytest

from anyshape.passes.loops.transforms.distribute import distribute, reload_stored, writers_in
from anyshape.passes.loops.transforms.interchange import interchange, skew
from anyshape.passes.loops.transforms.unroll import unroll_and_jam
from support.loop_ir import program

TABLE = "for i in range(m):\n for j in range(p): {}"


def swapped(version, outer, *_):
    return interchange(outer, version)


def jammed(version, outer, *_):
    return unroll_and_jam(outer, 2, version)


def first_apart(version, loop, *_):
    reload_stored(loop)
    return distribute(loop, writers_in(loop)[:1], version)


def assert_left_alone(text, transform):
    with program(text) as p:
        before = str(p)
        assert not p.in_version(transform)
        assert str(p) == before


def test_interchange_sinks_what_stands_between_the_loops():
    text = """
        for i in range(m):
            x = b[i] * 2.0
            for j in range(p):
                a[i + 1, j + 1] = a[i, j] + x
    """
    with program(text) as p:
        assert p.in_version(swapped)
        p.check("""
            for i in range(p):
                for j in range(m):
                    a[j + 1, i + 1] = a[j, i] + (b[j] * 2.0)
        """)


@pytest.mark.parametrize(
    "text",
    [
        TABLE.format("a[i + 1, j] = a[i, j + 1]"),
        TABLE.format("a[i + j] = b[i, j]"),
        TABLE.format("a[Z[i], j] = a[Z[j], i]"),
        "for i in range(m):\n for j in range(i): a[i, j] = 1.0",
        "for i in range(m):\n b[i] = 0.0\n for j in range(p): a[i, j] = 1.0",
        "for i in range(m):\n x = a[i, 0]\n for j in range(p): a[i, j] = x + 1.0",
    ],
)
def test_what_cannot_be_interchanged(text):
    assert_left_alone(text, swapped)


def test_arguments_get_a_version_for_when_they_overlap():
    with program(TABLE.format("A[i, j] = B[j, i]")) as p:
        assert p.in_version(swapped)
        p.check("""
            if ...:
                for i in range(p):
                    for j in range(m):
                        A[j, i] = B[i, j]
            else:
                for i in range(m):
                    for j in range(p):
                        A[i, j] = B[j, i]
        """)


def test_a_version_assumes_that_no_index_counts_from_the_end():
    def assumed(version, loop):
        version.assume_no_negative_indices()
        return version.may_fall_back

    text = "for i in range(m):\n k = i + {}\n a[i] = b[select(k < 0, k + n, k)]"
    with program(text.format("p")) as p:
        assert p.in_version(assumed)
        p.check("""
            if 0 <= p:
                for i in range(m):
                    a[i] = b[i + p]
            else:
                for i in range(m):
                    a[i] = b[select((i + p) < 0, i + n + p, i + p)]
        """)
    assert_left_alone(text.format("0 - 1"), assumed)  # which is certain to
    assert_left_alone(text.format("Z[i]"), assumed)


def test_rows_that_cannot_be_jammed_can_be_after_a_skew():
    def wavefront(version, outer, inner):
        skew(outer, inner, 1)
        return jammed(version, outer)

    text = TABLE.format("a[i + 1, j] = a[i, j + 1]")
    assert_left_alone(text, jammed)
    with program(text) as p:
        assert p.in_version(wavefront)
        p.check("""
            for i in range(floor_divide(m, 2)):
                for j in range(2 * i, 2 * i + 2):
                    for k in range(j, minimum(j + p, 2 * i + 1)):
                        a[j + 1, k - j] = a[j, k - j + 1]
                for j in range(2 * i + 1, maximum(2 * i + 1, 2 * i + p)):
                    a[2 * i + 1, j - 2 * i] = a[2 * i, j - 2 * i + 1]
                    a[2 * i + 2, j - 2 * i - 1] = a[2 * i + 1, j - 2 * i]
                for j in range(2 * i, 2 * i + 2):
                    for k in range(maximum(j, maximum(2 * i + 1, 2 * i + p)), j + p):
                        a[j + 1, k - j] = a[j, k - j + 1]
            for i in range(2 * floor_divide(m, 2), m):
                for j in range(i, i + p):
                    a[i + 1, j - i] = a[i, j - i + 1]
        """)
    assert_left_alone(TABLE.format("a[i + 1, j] = a[i, j + 2]"), wavefront)


def test_skew_alone_keeps_the_order():
    with program(TABLE.format("a[i, j] = b[j]")) as p:
        p.in_version(lambda version, outer, inner: skew(outer, inner, 2) or True)
        p.check("""
            for i in range(m):
                for j in range(2 * i, 2 * i + p):
                    a[i, j - 2 * i] = b[j - 2 * i]
        """)


@pytest.mark.parametrize(
    "text",
    [
        "for i in range(m):\n for j in range(p - i): a[i, j] = 1.0",
        "for i in range(m):\n for j in range(Z[i]): a[i, j] = 1.0",
        "for i in range(m):\n for j in range(p):\n  guard(j != i)\n  a[i, j] = 1.0",
    ],
)
def test_what_cannot_be_jammed(text):
    assert_left_alone(text, jammed)


def test_a_statement_goes_before_the_recurrence_that_reads_it():
    with program("for i in range(m):\n a[i] = exp(b[i])\n c[i + 1] = c[i] * a[i]") as p:
        assert p.in_version(first_apart)
        p.check("""
            for i in range(m):
                a[i] = exp(b[i])
            for i in range(m):
                c[i + 1] = c[i] * a[i]
        """)


def test_a_statement_goes_after_the_recurrence_that_feeds_it():
    text = "s = 1.0\nfor i in range(m):\n a[i] = exp(c[i])\n s = s * 0.5 + b[i]\n c[i + 1] = s"
    with program(text) as p:
        assert p.in_version(first_apart)
        p.check("""
            r1 = for i in range(m) with s0 = 1.0:
                c[i + 1] = (s0 * 0.5) + b[i]
                yield (s0 * 0.5) + b[i]
            for i in range(m):
                a[i] = exp(c[i])
        """)


@pytest.mark.parametrize(
    "statements",
    [
        "a[i + 1] = c[i]; c[i + 1] = a[i]",
        "a[i] = s; s = s * b[i]; c[i] = s",
        "a[i] = 1.0; guard(b[i] < 2.0); c[i + 1] = c[i]",
    ],
)
def test_what_cannot_be_distributed(statements):
    assert_left_alone(f"s = 1.0\nfor i in range(m): {statements}", first_apart)
