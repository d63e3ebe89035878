"""Checks many one-line programs against NumPy with one compile."""

import cmath
import contextlib
import copy
import importlib
import itertools
import linecache
import math
import re
import warnings

import numpy as np
import pytest

import anyshape
from support import assert_behaves_like, fresh_copy

_numbers = itertools.count()
_ON_DEMAND = """
    bisect collections heapq random scipy.fft scipy.linalg scipy.ndimage scipy.signal
    scipy.spatial.distance scipy.special scipy.integrate scipy.interpolate scipy.sparse
    scipy.fftpack scipy.spatial scipy.stats statistics
"""


def _program(lines, names):
    """One function that runs the line that its first argument picks."""
    source = [f"def program(line, {', '.join(names)}):\n"]
    for number, line in enumerate(lines):
        *statements, result = line.split("; ")
        source += [f"    if line == {number}:\n"]
        source += [f"        {text}\n" for text in (*statements, f"return {result}")]
    file = f"<lines {next(_numbers)}>"
    linecache.cache[file] = (0, None, source, file)
    namespace = {"np": np, "math": math, "cmath": cmath, "copy": copy, "itertools": itertools}
    for module in _ON_DEMAND.split():
        if re.search(rf"(?<![\w.]){(name := module.rpartition('.')[2])}\.", " ".join(lines)):
            namespace[name] = importlib.import_module(module)
    exec(compile("".join(source), file, "exec"), namespace)
    return namespace["program"]


def _succeeds(program, number, call):
    with warnings.catch_warnings(), np.errstate(all="ignore"), contextlib.suppress(Exception):
        warnings.simplefilter("ignore")
        program(number, *fresh_copy(call))
        return True
    return False


@pytest.fixture
def check_lines():
    """Each line is an expression, after any statements that end in `; `.

    `refused` is how many of the lines may raise at every call, and so show only that they raise.
    """

    def check(text, specs, calls, refused=0, **leniency):
        __tracebackhide__ = True
        lines = [line.strip() for line in text.strip().splitlines()]
        program = _program(lines, specs)
        compiled = anyshape.compile(program, int, *specs.values())
        failures, always_raising = [], []
        for number, line in enumerate(lines):
            try:
                assert_behaves_like(compiled, program, [(number, *c) for c in calls], **leniency)
            except AssertionError as error:
                failures.append(f"{line}\n    {str(error)[:200]} {str(error)[200:][-150:]}")
            if not any(_succeeds(program, number, call) for call in calls):
                always_raising.append(line)
        assert len(always_raising) <= refused, f"NumPy never gets through {always_raising}"
        assert not failures, "\n".join(failures)

    return check
