"""What cannot be compiled is refused with the user's line, a cause and a way forward."""

import importlib.util
import linecache
import os

import numpy as np
import pytest

import anyshape
from support import assert_matches

TABLE = np.zeros(3)


def with_yield(x, k):  # here
    yield x


def writes_a_captured_array(x, k):
    TABLE[0] = k  # here


def run_time_axis(x, k):
    return x.sum(axis=k)  # here


def rank_grows(x, k):
    for _ in range(k):
        x = x[None]  # here
    return x


def listed_then_written(x, k):
    frames = []
    for _ in range(k):
        x += 1
        frames.append(x)
    return np.stack(frames)


def iterator_used_twice(x, k):
    pairs = enumerate(x)
    total = sum(i for i, _ in pairs)
    return total + sum(i for i, _ in pairs)  # here


def reversed_range_used_twice(x, k):
    steps = reversed(range(3))
    total = sum(x * step for step in steps)
    return total + sum(x * step for step in steps)  # here


def grows_after_zip(x, k):
    items = [1, 2]
    pairs = zip(items, x, strict=False)
    items.append(3)
    return sum(a * b for a, b in pairs)  # here


def orders_its_keys(x, k):
    table = {}
    if k:
        table["a"], table["b"] = 1, 2
    else:
        table["b"], table["a"] = 3, 4  # here
    return table


def always_fails(x, k):
    return x[0, k]  # here


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (with_yield, "generator"),
        (writes_a_captured_array, "array from outside"),
        (run_time_axis, r"depends on the argument `k`(?s:.*)anyshape\.static"),
        (rank_grows, "type"),
        (iterator_used_twice, "used before"),
        (reversed_range_used_twice, "used before"),
        (grows_after_zip, "changes while"),
        (orders_its_keys, "order of a dict"),
        (always_fails, "every call would raise IndexError"),
        (lambda x, k: np.linalg.eigvals(x), "np.linalg.eigvals"),  # here
        (lambda x, k: np.linalg.inv(TABLE), "np.linalg.inv"),  # here
        (lambda x, k: np.zeros(k, like=x), "with these arguments"),  # here
        (lambda x, k: x.astype(object), "dtype object"),  # here
        (lambda x, k: x + os.getpid(), "getpid` would run once"),  # here
        (lambda x, k: x.tobytes(), "tobytes"),  # here
        (lambda x, k: ([np.sin, abs] * 5)[k](x), "index into a list"),  # here
    ],
)
def test_refusal(function, cause):
    with pytest.raises(anyshape.UnsupportedError, match=cause) as raised:
        anyshape.compile(function, "f64[n]", int)
    place, source, advice = str(raised.value).split("\n")
    assert place.startswith(f"{__file__}:")
    assert source.endswith("here")
    assert advice.strip()
    assert not TABLE.any()


def test_a_list_shows_a_later_write_to_its_array():
    assert_matches(listed_then_written, "f64[n]", int, calls=[(np.ones(2), 3)])


@pytest.mark.parametrize("specs", [(), (int, int, int)])
def test_a_spec_for_each_parameter(specs):
    with pytest.raises(anyshape.SpecError):
        anyshape.compile(lambda a, b=1: a, *specs)


def test_source_that_changed_is_not_trusted(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def f(x):\n    return x + 1\n")
    spec = importlib.util.spec_from_file_location("edited", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    path.write_text("def f(x):\n    return x - 1\n")
    linecache.clearcache()
    with pytest.raises(anyshape.UnsupportedError, match="has changed"):
        anyshape.compile(module.f, float)


def test_an_impure_call_is_found_without_source():
    namespace = {"os": os}
    exec("f = lambda x: x + os.getpid()", namespace)
    with pytest.raises(anyshape.UnsupportedError, match="getpid"):
        anyshape.compile(namespace["f"], float)
