"""An argument is taken for a plain array only where that gives Python's answer."""

import array
import collections

import numpy as np
import pytest
import torch

import anyshape

X = np.arange(4.0)


class Degrees(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return getattr(ufunc, method)(*(np.radians(np.asarray(v)) for v in inputs), **options)


class Doubling(np.ndarray):
    def sum(self, *arguments, **options):
        return 2 * np.asarray(self).sum()


class Labelled(np.ndarray):
    def __array_finalize__(self, original):
        self.unit = getattr(original, "unit", "m")


class Column:
    """Like a column of a data frame, with a mean of its own."""

    def __array__(self, dtype=None, copy=None):
        return X

    def mean(self, *arguments, **options):
        return -1


class Quantity(Column):
    def __array_function__(self, function, kinds, arguments, options):
        return -1


class Celsius(float):
    def __mul__(self, other):
        return -1


def routes(function, spec="f64[n]"):
    compiled = anyshape.compile(function, spec)
    return anyshape.jit(function), compiled, anyshape.load(compiled.artifact.to_bytes())


def swap(x):
    x[0], x[1] = x[1], x[0]


@pytest.mark.parametrize(
    ("function", "argument", "cause"),
    [
        (lambda x: np.sin(x), X.view(Degrees), "__array_ufunc__"),
        (lambda x: np.sum(x), X.view(Doubling), "`sum`"),
        (lambda x: x * 2, X.view(Labelled), "__array_finalize__"),
        (lambda x: hasattr(x, "unit"), X.view(Labelled), "`unit`"),
        (lambda x: isinstance(x, Labelled), X.view(Labelled), "its class"),
        (lambda x: np.mean(x), Column(), "`mean`"),
        (lambda x: np.cumsum(x), Quantity(), "__array_function__"),
        (lambda x: (x * 2).std(), torch.from_numpy(X), "`std`"),
        (lambda x: x.max(axis=0), torch.from_numpy(X), "`max`"),
        (lambda x: (x > 1) * 0.5, torch.from_numpy(X), "mixing dtypes"),
        (swap, torch.from_numpy(X), "__getitem__"),
    ],
)
def test_a_difference_is_refused(function, argument, cause):
    for route in routes(function):
        with pytest.raises(anyshape.SpecError, match=cause):
            route(argument)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda x: np.asarray(x).std(), [X.view(Degrees), Quantity(), torch.from_numpy(X)]),
        (lambda x: np.sum(x) * 2, [X.view(Labelled), Column(), array.array("d", X)]),
        (lambda x: (x[1:] * 2 + x.shape[0]).sum(), [torch.from_numpy(X)]),
        (lambda x: isinstance(x, np.ndarray) * x.std(), [X.view(np.memmap), X.view(np.recarray)]),
    ],
)
def test_the_same_answer_is_given(function, arguments):
    for route in routes(function):
        for argument in arguments:
            assert float(route(argument)) == pytest.approx(float(function(argument)))


def test_an_attribute_of_its_own_is_not_said_to_be_missing():
    with pytest.raises(anyshape.SpecError, match="is a Labelled"):
        anyshape.jit(lambda x: x.unit)(X.view(Labelled))


def test_a_buffer_is_a_sequence_unless_a_spec_says_otherwise():
    with pytest.raises(anyshape.SpecError, match="sequence"):
        anyshape.jit(lambda x: x * 2)(array.array("d", X))
    with pytest.raises(anyshape.SpecError, match="Python's numbers"):
        anyshape.compile(lambda x: x[0] + 200, "u8[n]")(bytearray([100]))


def test_subclasses_of_numbers_and_dicts():
    for route in routes(lambda t: t * 2, float):
        with pytest.raises(anyshape.SpecError, match="__mul__"):
            route(Celsius(1))
    for route in routes(lambda table: table["b"] if table["a"] else 0, {"a": int}):
        with pytest.raises(anyshape.SpecError, match="Counter"):
            route(collections.Counter(a=1))
