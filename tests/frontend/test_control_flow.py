"""Branches, loops and exits that run-time values decide."""

import itertools
import math

import numpy as np
import pytest

import anyshape
from support import assert_matches

LINES = [np.array(values, float) for values in ([], [2], [-1, 3, 0, 8, -4], [5, 1, 4, 4])]
CALLS = [(x, k) for x in LINES for k in (-1, 0, 1, 2, 4)]
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def loop_else(x, k):
    for i, value in enumerate(x):
        if value < 0:
            continue
        if i == k:
            break
    else:
        return "finished"
    return i, value


@program
def while_else(x, k):
    count = 0
    while count < len(x) and x[count] != 0:
        count += 1
        if count == k:
            break
    else:
        count = -count
    return count


@program
def index_after_the_loop(x, k):
    for i in range(k, len(x), 2):
        x[i] += 1
    return i


@program
def nested_exits(x, k):
    total = 0
    for i in reversed(range(len(x))):
        for j in range(i):
            if x[j] > x[i]:
                break
            if j == k:
                return total, j
            total += 1
        else:
            continue
        total *= 2
    return total


def first_above(values, limit):
    for value in values:
        if value > limit:
            return value
    return None


@program
def optional_result(x, k):
    found = first_above(x, k)
    if found is None:
        return x
    return x * found


@program
def starts_as_none(x, k):
    best = None
    for a, b in zip(x[1:], x, strict=False):
        if best is None or a - b > best[0]:
            best = (a - b, np.full(2, a))
    return best


@program
def rank_depends_on_the_path(x, k):
    y = x[:, None] if k > 1 else x.astype(np.float32) if k else 3
    return y * 2, np.ndim(y), y.sum() if isinstance(y, np.ndarray) else y


@program
def picks_a_function_and_a_key(x, k):
    function, name = (np.sin, "a") if k > 0 else (np.cos, "b")
    return function(x) * {"a": 1, "b": 2}[name]


@program
def integers_of_two_types(x, k):
    count = np.int8(k) if k > 1 else len(x)
    return sum(int(x[i]) for i in range(count))


@program
def exits_from_iterators(x, k):
    for i, limit in enumerate([3, 1, 0]):
        if k > limit:
            return i
    return any(a * k > b for a, b in zip([1, 2], [len(x), 3], strict=True))


@program
def rank_changes_on_the_first_iteration(x, k):
    total = 0
    for i in range(k):
        total = total + x * i
    return total


@program
def carried_containers(x, k):
    state, pair = {"sum": np.float64(0), "x": x}, [0, 1]
    for _ in range(k):
        state["x"] = state["x"][1:]
        state["sum"] += state["x"].sum()
        pair[0], pair[1] = pair[1], pair[0] + pair[1]
    return state, pair


@program
def closure_with_state(x, k):
    count = 0

    def bump(by=1):
        nonlocal count
        count += by
        return count

    for value in x:
        if value > k:
            bump()
    return bump(by=10)


@program
def generators(x, k):
    return (
        sum(i * j for i in range(k) for j in range(len(x)) if i != j),
        any(value > k for value in x),
        all(x[i] < 9 for i in range(min(k, len(x)))),
        max((i for i, value in enumerate(x, 1) if value > k), default=0),
        next((i for i in range(len(x)) if x[i] > k), None),
        sum(map(int, filter(None, x))),
        math.prod(range(1, k + 1)),
    )


@program
def generator_stops_early(x, k):
    return any(x[i] > 4 for i in range(k))


@program
def argmax_by_key(x, k):
    return max(range(len(x)), key=lambda i: x[i] * k)


@program
def unrolls_for_a_constant(x, k):
    y = x[:, None] + x
    for axis in range(2):
        y = y.sum(axis=axis, keepdims=True)
    last = 0
    for i in range(2):
        y, last = y * 2, last + (1, 0)[i]
    y = y.sum(axis=last)
    for weight, value in zip([1, 10, 100], x, strict=False):
        y += weight * value
    return y


@program
def plain_python_stays_constant(x, k):
    rank, size = 0, 1
    while size < 4:
        rank, size = rank + 1, size * 2
    shape = ()
    for _ in range(rank):
        shape += (1,)
    return x.reshape(*shape, len(x)).sum(axis=rank)


@program
def exits_from_an_unrolled_loop(x, k):
    total = 0
    for limit in (0, 1, 3):
        if k == limit:
            continue
        if len(x) == limit:
            break
        total += limit + 1
    return total


@program
def raises(x, k):
    assert k >= 0, f"k is {k}"
    if len(x) == k:
        raise KeyError(k)
    if not 0 <= k - 1 < len(x):
        raise NotImplementedError
    return {"a": 1}["b"] if k == 2 else x[k - 1]


@program
def written_mask_inside_a_loop(x, k):
    keep, total = x > 0, 0
    for i in range(min(k, len(x))):
        total += len(x[keep])
        keep[i] = not keep[i]
    return total, x[keep]


@program
def aliases_through_a_join(x, k):
    a, b = x + 1, x + 2
    before = a.sum()
    target = a if k > 0 else b if k else x
    target += 5
    return before, a.sum(), b.sum(), x.sum()


@program
def lists_of_numbers(x, k):
    squares, stack = [i * i for i in range(k * 9)], []
    for value in x:
        while stack and stack[-1] < value:
            stack.pop()
        stack.append(value)
    squares += [7]
    squares[0] = -1
    return np.array(squares), np.array(stack), sum(squares), len(stack)


@program
def lists_as_tables(x, k):
    weights, counts, seen, best = (1.5, 2.5, 4.0), [0, 0, 0], [False] * 40, [0] * (k + 1)
    total = 0.0
    for value in x:
        total += weights[int(value) % 3] * weights[k - 2]
        counts[int(value) % 3] += 1
        seen[int(value)] = True
        for room in range(k, 0, -1):
            best[room] = max(best[room], best[room - 1] + int(value))
    best.reverse()
    return total, counts, sum(seen), np.array(best[::-2])


@program
def products_of_ranges(x, k):
    total = 0
    for i, j in itertools.product(range(len(x)), range(k)):
        total += int(x[i]) * j
    for (i,) in np.ndindex(x.shape):
        if x[i] == 0:
            break
        total += sum(int(a < b) for a, b in itertools.pairwise(x[i:]))
    return total


@program
def an_empty_list_is_float64(x, k):
    return np.array([int(value) for value in x if value > k])


@program
def lists_of_arrays(x, k):
    frames, pieces = [x.copy()], []
    for i in range(k * 5):
        x += 1
        frames.append(x.copy())
        pieces.append(frames[-2][: i % 3])
    return np.array(frames), np.stack(frames, axis=1), np.concatenate(pieces)


@program
def ragged_list(x, k):
    return np.stack([x[:i] for i in range(k)])


@pytest.mark.parametrize("function", PROGRAMS)
def test_matches_python(function):
    assert_matches(function, "f64[n]", int, calls=CALLS)


def test_a_python_number_may_widen():
    def total(x):
        result = 0
        for value in x:
            result += value
        return result

    compiled = assert_matches(total, "f64[n]", calls=[(x,) for x in LINES], widens=True)
    assert len(compiled.signature.outcomes) == 1


def test_messages_show_run_time_values():
    def check(x, limit):
        if x.max() > limit:
            raise ValueError(f"{x.max()} of {x.shape} is above {limit}")

    with pytest.raises(ValueError, match=r"8.0 of \(5,\) is above 3\n.*test_control_flow.py"):
        anyshape.compile(check, "f64[n]", int)(LINES[2], 3)
    with pytest.raises(IndexError, match="index -7 is out of bounds for axis 0 with size 5"):
        anyshape.compile(lambda x, k: x[k], "f64[n]", "i64[k]")(LINES[2], np.array([1, -7, 5]))


def test_a_long_constant_loop_may_return_its_list():
    def powers(x):
        found = []
        for _ in range(40):
            x = x * 2
            found.append(x)
        return found

    assert_matches(powers, float, calls=[(1.5,)])
