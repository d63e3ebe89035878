"""Programs in the styles of several fields, written with no thought for what compiles."""

import numpy as np
import pytest

import anyshape
from support import assert_behaves_like

from . import algebra, discrete, inference, physics, signals

CASES = [
    pytest.param(function, calls, id=function.__name__)
    for field in (algebra, discrete, inference, physics, signals)
    for function, calls in field.cases(np.random.default_rng(0))
]


@pytest.mark.parametrize(("function", "calls"), CASES)
@pytest.mark.one_in(2)
def test_matches_numpy(function, calls):
    compiled = anyshape.jit(function)
    assert_behaves_like(compiled, function, calls)
    assert compiled.compile_count == 1
