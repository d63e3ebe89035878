"""Compares a compiled function with the same function under plain NumPy."""

import itertools
import warnings

import numpy as np

import anyshape
from support.arrays import arrays_in, fresh_copy
from support.passes import assert_scheduled

# By the size in bytes of a real element. Integers and booleans must match exactly.
TOLERANCE = {2: 1e-2, 4: 1e-4, 8: 1e-9}

_PYTHON_NUMBERS = (bool, int, float, complex)


def assert_matches(
    function,
    *specs,
    calls,
    tolerance=None,
    may_differ=0,
    widens=False,
    fires="",
    emits="",
    **options,
):
    """Compiles once, checks every call against NumPy, and returns the executable.

    `calls` is a list of tuples of arguments, which are never changed, or a function that builds
    such a list. `options` go to `anyshape.compile`; `assert_same` and `assert_scheduled` describe
    the other keywords.
    """
    if fires or emits:
        assert_scheduled(function, specs, fires, emits, **options)
    executable = anyshape.compile(function, *specs, **options)
    assert_behaves_like(
        executable, function, calls, tolerance=tolerance, may_differ=may_differ, widens=widens
    )
    return executable


def assert_behaves_like(compiled, function, calls, **leniency):
    """Checks results, exceptions, arguments afterwards, views, and that no buffer is left."""
    __tracebackhide__ = True
    if callable(calls):
        pairs = list(zip(calls(), calls(), strict=True))
    else:
        pairs = [(fresh_copy(call), fresh_copy(call)) for call in calls]
    assert pairs, "there are no calls to try"
    for number, (ours, theirs) in enumerate(pairs):
        assert isinstance(ours, tuple), "a call is a tuple of arguments"
        where = f"call {number}"
        anyshape.allocation_stats(reset=True)
        unreleased = anyshape.allocation_stats()["unreleased_buffers"]
        got, want = _outcome(compiled, ours), _outcome(function, theirs)
        unreleased = anyshape.allocation_stats()["unreleased_buffers"] - unreleased
        assert unreleased == 0, f"{where} left {unreleased} buffers unreleased"
        if isinstance(want, Exception):
            kind = next(cls for cls in type(want).__mro__ if cls.__module__ == "builtins")
            assert isinstance(got, kind), f"{where} gave {got!r}, but NumPy raised {want!r}"
            assert_same(ours, theirs, f"{where}: after the error, the arguments", **leniency)
            continue
        if isinstance(got, Exception):
            raise AssertionError(f"{where} raised {got!r}, but NumPy did not") from got
        assert_same(got, want, f"{where}: the result", **leniency)
        assert_same(ours, theirs, f"{where}: afterwards, the arguments", **leniency)
        assert _sharing(got, ours) == _sharing(want, theirs), (
            f"{where} gave a view where NumPy gives a copy, or the reverse"
        )


def assert_same(got, want, where="the value", tolerance=None, may_differ=0, widens=False):
    """Checks structure, Python types, dtypes, shapes and values.

    `tolerance` is relative; 0 asks for equal bits, except among NaNs. `may_differ` is the share
    of elements that may be wrong, for chaotic programs. With `widens`, a Python number may come
    back as the wider type that another path gives it.
    """
    __tracebackhide__ = True
    widened = widens and type(want) in _PYTHON_NUMBERS and np.isscalar(got)
    assert widened or type(got) is type(want), f"{where} is {got!r}, but should be {want!r}"
    if isinstance(want, dict | tuple | list):
        keys = list(want) if isinstance(want, dict) else range(len(want))
        given = list(got) if isinstance(got, dict) else range(len(got))
        assert given == keys, f"{where} has the items {given}, but should have {keys}"
        for key in keys:
            assert_same(got[key], want[key], f"{where}[{key!r}]", tolerance, may_differ, widens)
    elif isinstance(want, (np.ndarray, np.generic, *_PYTHON_NUMBERS)):
        got, want = np.asarray(got), np.asarray(want, np.result_type(got) if widened else None)
        assert got.dtype == want.dtype, f"{where} has dtype {got.dtype}, not {want.dtype}"
        assert got.shape == want.shape, f"{where} has shape {got.shape}, not {want.shape}"
        wrong = np.argwhere(~_close(np.atleast_1d(got), np.atleast_1d(want), tolerance))
        if len(wrong) > may_differ * want.size:
            at = tuple(wrong[0][: want.ndim].tolist())
            raise AssertionError(
                f"{where} differs in {len(wrong)} of {want.size} values; "
                f"at {at} it is {got[at]!r}, not {want[at]!r}"
            )
    else:
        assert got == want, f"{where} is {got!r}, but should be {want!r}"


def _close(got, want, tolerance):
    if want.dtype.kind not in "fc":
        return got == want
    if tolerance is None:
        tolerance = TOLERANCE[want.real.dtype.itemsize]
    if tolerance == 0 and want.dtype.kind == "c":
        return _close(got.real, want.real, 0) & _close(got.imag, want.imag, 0)
    if tolerance == 0:
        same = (got == want) & (np.signbit(got) == np.signbit(want))
        return same | (np.isnan(got) & np.isnan(want))
    with np.errstate(all="ignore"):
        # Cancellation leaves errors in proportion to the typical value, not to the result.
        sizes = np.abs(want[np.isfinite(want)])
        typical = float(np.quantile(sizes, 0.5, method="lower")) if sizes.size else 0.0
        margin = tolerance * typical if np.isfinite(typical) else 0.0
        return np.isclose(got, want, tolerance, margin, equal_nan=True)


def _outcome(function, arguments):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return function(*arguments)
        except Exception as error:
            return error


def _sharing(result, arguments):
    """Whether each returned array shares memory with each argument, and with each other one."""
    results = arrays_in(result)
    pairs = [*itertools.product(results, arrays_in(arguments)), *itertools.combinations(results, 2)]
    return [np.shares_memory(a, b) for a, b in pairs]
