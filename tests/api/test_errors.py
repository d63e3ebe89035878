"""An error lists every blocker, as the user wrote it, with a fix that works."""

import os
import pickle
import re

import numpy as np
import pytest
import scipy.optimize
import scipy.stats as st
from scipy.cluster.vq import whiten as scaled

import anyshape

SCRATCH = np.zeros(3)


def density(x):
    return st.gumbel_r.pdf(x)  # blocks


def smoothed(x):
    y = density(x * 2)
    return y + 1


def analysis(x, k):
    total = x.sum()
    y = smoothed(x)
    for _ in range(k):
        total += os.getpid()  # blocks
    z = scaled(np.outer(y, y))  # blocks
    if z.sum() > 0:
        total += scipy.optimize.brentq(np.sin, total, 4)  # blocks
        print(np.median(z), np.hanning(5))
    SCRATCH[0] = k  # blocks
    return x.sum(axis=k - 1)


def marked_lines():
    with open(__file__) as source:
        return [number for number, line in enumerate(source, 1) if line.endswith("# blocks\n")]


def test_every_blocker_is_found_at_once():
    with pytest.raises(anyshape.UnsupportedError) as raised:
        anyshape.jit(analysis)(np.ones(3), 1)
    problems = pickle.loads(pickle.dumps(raised.value)).problems
    assert [(each.file, each.line) for each in problems] == [(__file__, n) for n in marked_lines()]
    assert str(raised.value) == "\n\n".join(each.message for each in problems)
    assert re.findall(r"called from .*?: (.*)", problems[0].message) == [
        "y = density(x * 2)",
        "y = smoothed(x)",
    ]
    for problem, name in zip(problems, ("st.gumbel_r.pdf", "os.getpid", "scaled"), strict=False):
        assert f"`{name}`" in problem.message
        assert f"anyshape.host({name})" in problem.message


def test_what_jit_would_mend_is_a_blocker_for_compile():
    with pytest.raises(anyshape.UnsupportedError) as raised:
        anyshape.compile(analysis, "f64[n]", int)
    assert [each.line for each in raised.value.problems] == [
        *marked_lines(),
        marked_lines()[-1] + 1,
    ]


@pytest.mark.parametrize(
    ("call", "returns"),
    [
        ("st.gumbel_r.pdf(x)", "f64[_]"),
        ("scaled(np.diag(x))", "f64[_, _]"),
        ("scipy.optimize.brentq(np.sin, x[0] + 1, 4)", "float"),
        ("os.cpu_count()", "int"),
        ("np.busday_count('2020-01', '2020-02', weekmask=x.astype(int).repeat(7)[:7])", "int"),
    ],
)
def test_following_the_advice_works(tmp_path, call, returns):
    def loaded(text):
        path, namespace = tmp_path / f"{len(text)}.py", dict(globals())
        path.write_text(f"def f(x):\n    return {text} * 2\n")
        exec(compile(path.read_text(), str(path), "exec"), namespace)
        return namespace["f"]

    x = np.array([1.0, 2.0])
    with pytest.raises(anyshape.UnsupportedError) as raised:
        anyshape.jit(loaded(call))(x)
    name = re.search(r"write anyshape\.host\((.*?)\)", str(raised.value))[1]
    mended = call.replace(name, f"anyshape.host({name}, returns={returns!r})", 1)
    assert np.array_equal(anyshape.jit(loaded(mended))(x), loaded(call)(x))
