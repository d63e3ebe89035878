"""`try`, `with`, `match`, generators and recursion, on paths that are decided at run time."""

import contextlib
import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest

import anyshape
from support import Cases, assert_matches

CALLS = [(np.arange(1.0, n + 1), k) for n, k in ((0, 0), (1, 1), (5, 2), (6, -1), (40, 9))]
PROGRAMS = Cases()


class Diverged(ArithmeticError):
    def __init__(self, step):
        super().__init__(f"diverged at {step}")
        self.step = step


@PROGRAMS
def handlers_else_and_finally(x, k):
    path = []
    for i in range(4):
        try:
            path.append(x[i * k] + 1 / (i - k))
        except IndexError:
            path.append(-1.0)
            continue
        except (ZeroDivisionError, KeyError):
            break
        else:
            path.append(0.5)
        finally:
            path.append(9.0)
    return path


@PROGRAMS
def writes_before_an_error_stay(x, k):
    try:
        for i in range(k):
            x[i] = math.sqrt(3 - i)
    except ValueError:
        return -i
    finally:
        x *= 2
    return k


@PROGRAMS
def the_users_own_error(x, k):
    def advance(step):
        if step * k > 3:
            raise Diverged(step)

    try:
        for step in range(len(x)):
            advance(step)
    except Diverged as error:
        return error.step, str(error)
    return None


@PROGRAMS
def an_error_is_raised_again(x, k):
    try:
        return x[k] + np.ones(k) @ x[:2]
    except ValueError as error:
        if k > 5:
            raise
        raise RuntimeError("bad sizes") from error


@PROGRAMS
def errors_of_the_library(x, k):
    try:
        return np.linalg.solve(np.outer(x, x)[:2, :2] + k * np.eye(2), x[:2])
    except np.linalg.LinAlgError:
        return x * 0
    except Exception:
        return x - 1


@PROGRAMS
def floating_point_errors(x, k):
    try:
        with np.errstate(divide="raise", over="raise", invalid="raise"):
            return np.log(x - k) + np.exp(x * k * 9)
    except FloatingPointError:
        return 1 / (x - 1)


class Doubling:
    def __init__(self, x):
        self.x = x

    def __enter__(self):
        return self.x

    def __exit__(self, kind, error, traceback):
        self.x *= 2
        return kind is not None and len(self.x) > 3


@contextlib.contextmanager
def shifted(x, by):
    x += by
    try:
        yield x
    finally:
        x -= by / 2


@PROGRAMS
def context_managers(x, k):
    total = 0.0
    with Doubling(x) as y, shifted(x, k):
        total += y[7]
    with contextlib.suppress(ZeroDivisionError):
        total += 1 / k
    return total


@dataclass
class Point:
    x: float
    y: int


@PROGRAMS
def patterns(x, k):
    match (len(x), k):
        case (0, _):
            return 0.0
        case (1, 1 | 2):
            return 1.0
        case (n, m) if m < 0:
            return n / m
    match Point(x[0], k), {"k": k, "x": x}, [1, k, 3]:
        case Point(y=2), {"k": int(m)}, [_, *rest]:
            return m + 0.5 + sum(rest)
        case Point(first, _), _, _:
            return float(first)


def windows(x, width):
    for start in range(0, len(x), width):
        if x[start] > 20:
            return
        yield x[start : start + width]


def fibonacci():
    a, b = 0, 1
    while True:
        yield a
        a, b = b, a + b


def twice(items):
    yield from items
    yield from items


@PROGRAMS
def generators(x, k):
    numbers, taken = fibonacci(), []
    while len(taken) < k:
        taken.append(next(numbers))
    pairs = [i * v for i, v in zip(fibonacci(), x, strict=False)]
    first = list(itertools.islice(fibonacci(), len(x)))
    sums = [part.sum() for part in windows(x, abs(k) + 1)]
    return taken, pairs, first, sums, sum(twice(x)), next(windows(x, 2), None) is None


@PROGRAMS
def a_failed_pattern_binds_nothing(x, k):
    first = -1
    match len(x), k:
        case (first, 2):
            pass
    return first


@PROGRAMS
def a_format_fails_where_it_is_written(x, k):
    try:
        _ = f"{k:d} and {k / 2:d}"
    except ValueError:
        return k


@PROGRAMS
def iterators(x, k):
    items, total = iter(x), 0.0
    for first in items:
        total += first * next(items, 0.5)
    return total


@PROGRAMS
def recursion_on_numbers(x, k):
    def fib(n):
        return n if n < 2 else fib(n - 1) + fib(n - 2)

    def even(n):
        return n == 0 or odd(n - 1)

    def odd(n):
        return n != 0 and even(n - 1)

    return fib(k), even(len(x))


def quicksort(a, low, high):
    if low >= high:
        return
    i = low
    for j in range(low, high):
        if a[j] < a[high]:
            a[i], a[j] = a[j], a[i]
            i += 1
    a[i], a[high] = a[high], a[i]
    quicksort(a, low, i - 1)
    quicksort(a, i + 1, high)


def transform(x):
    if len(x) <= 1:
        return x + 0j
    even, odd = transform(x[::2]), transform(x[1::2])
    return np.concatenate([even + odd.sum(), odd * 1j])


@PROGRAMS
def recursion_on_arrays(x, k):
    y = np.cos(x * k)
    quicksort(y, 0, len(y) - 1)
    return y, transform(x)


@PROGRAMS
def recursion_that_fills_containers(x, k):
    memo, order, calls = {}, [], 0

    def paths(i, j):
        nonlocal calls
        calls += 1
        if i <= 0 or j <= 0:
            return 1
        if (i, j) not in memo:
            memo[i, j] = paths(i - 1, j) + paths(i, j - 1)
            order.append(i * j)
        return memo[i, j]

    return paths(len(x) % 9, k), order, calls


@PROGRAMS
def recursion_in_a_loop_that_is_traced_again(x, k):
    boards, size = [], len(x) % 6

    def place(row, columns):
        if row == size:
            boards.append(columns[:])
            return
        for column in range(size):
            if all(abs(column - other) not in (0, row - r) for r, other in enumerate(columns)):
                columns.append(column)
                place(row + 1, columns)
                columns.pop()

    place(0, [])
    return boards


@pytest.mark.parametrize("program", PROGRAMS)
def test_programs(program):
    assert_matches(program, "f64[n]", int, calls=CALLS, widens=True)


def depth(n):
    return 0.0 if n == 0 else math.sqrt(depth(n - 1) + n)


def test_a_recursion_that_is_too_deep_raises():
    compiled = anyshape.compile(depth, int)
    assert compiled(200) == depth(200)
    for n in (-1, 10**6):
        with pytest.raises(RecursionError):
            compiled(n)


@pytest.mark.parametrize(
    "program", [recursion_on_numbers, recursion_on_arrays, iterators, patterns]
)
def test_programs_on_the_gpu_simulator(program):
    assert_matches(program, "f64[n]", int, calls=CALLS[:3], widens=True, target="cuda:sim")
