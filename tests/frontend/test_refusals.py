"""What cannot be compiled is refused with the user's line, a cause and a way forward."""

import importlib.util
import linecache
import random
import time

import numpy as np
import pytest

import anyshape

TABLE = np.zeros(3)
LOG = []
GENERATOR = np.random.default_rng(0)
COUNT = 0


def with_try(x, k):
    try:  # here
        return x
    except ValueError:
        return k


def with_match(x, k):
    match k:  # here
        case _:
            return x


def with_yield(x, k):  # here
    yield x


def writes_a_global(x, k):
    global COUNT
    COUNT += 1  # here


def writes_a_captured_array(x, k):
    TABLE[0] = k  # here


def run_time_axis(x, k):
    return x.sum(axis=k)  # here


def strict_errors(x, k):
    with np.errstate(all="raise"):  # here
        return x


def recurses(x, k):
    return x if k == 0 else recurses(x, k - 1)  # here


def rank_grows(x, k):
    for _ in range(k):
        x = x[None]  # here
    return x


def listed_then_written(x, k):
    frames = []
    for _ in range(k):
        x += 1  # here
        frames.append(x)
    return np.stack(frames)


def grows_while_walked(x, k):
    queue = list(range(k))
    for item in queue:  # here
        if item == 1:
            queue.append(0)
    return len(queue)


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
        (with_try, "`try`"),
        (with_match, "`match`"),
        (with_yield, "generator"),
        (writes_a_global, "`COUNT`"),
        (writes_a_captured_array, "array from outside"),
        (run_time_axis, r"depends on the argument `k`(?s:.*)anyshape\.static"),
        (strict_errors, "errstate"),
        (recurses, "depth of this recursion"),
        (rank_grows, "type"),
        (listed_then_written, "append a copy"),
        (grows_while_walked, "changes while"),
        (iterator_used_twice, "used before"),
        (reversed_range_used_twice, "used before"),
        (grows_after_zip, "changes while"),
        (orders_its_keys, "order of a dict"),
        (always_fails, "every call would raise IndexError"),
        (lambda x, k: x + np.random.rand(), "np.random.rand"),  # here
        (lambda x, k: x + GENERATOR.normal(), "draw the numbers outside"),  # here
        (lambda x, k: x + random.random(), "draw the numbers outside"),  # here
        (lambda x, k: time.time(), "time.time"),  # here
        (lambda x, k: print(x), "print"),  # here
        (lambda x, k: LOG.append(x), "list from outside"),  # here
        (lambda x, k: np.linalg.eigvals(x), "np.linalg.eigvals"),  # here
        (lambda x, k: np.linalg.inv(TABLE), "np.linalg.inv"),  # here
        (lambda x, k: np.zeros(k, like=x), "with these arguments"),  # here
        (lambda x, k: x.astype(object), "dtype object"),  # here
        (lambda x, k: x.tobytes(), "tobytes"),  # here
        (lambda x, k: f"{k}", "cannot return this str"),  # here
        (lambda x, k: [x, None][k], "index into a list"),  # here
        (lambda x, k: {k: 1}, "must be known"),  # here
        (lambda x, k: list(x), "np.array or np.stack"),  # here
    ],
)
def test_refusal(function, cause):
    with pytest.raises(anyshape.UnsupportedError, match=cause) as raised:
        anyshape.compile(function, "f64[n]", int)
    place, source, advice = str(raised.value).split("\n")
    assert place.startswith(f"{__file__}:")
    assert source.endswith("here")
    assert advice.strip()
    assert not LOG and not TABLE.any() and not COUNT


def test_a_container_argument_cannot_change():
    with pytest.raises(anyshape.UnsupportedError, match="changes a list"):
        anyshape.compile(lambda items: items.pop(), ["f64[n]"])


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
    namespace = {"np": np}
    exec("f = lambda x: x + np.random.rand()", namespace)
    with pytest.raises(anyshape.UnsupportedError, match="random"):
        anyshape.compile(namespace["f"], float)
