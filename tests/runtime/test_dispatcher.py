import gc
import inspect
import sys
import types
import weakref

import numpy as np
import pytest

from anyshape.runtime.assumptions import MISSING, Probe
from anyshape.runtime.executable import Dispatcher
from anyshape.runtime.signature import Parameter, ScalarSpec, Static
from anyshape.runtime.specs import parse_spec


class Recorder(Dispatcher):
    def _miss(self, args, kwargs):
        self.missed = args, kwargs
        return lambda *given, **named: "miss"


@pytest.fixture
def variant(program):
    def make(number, *specs):
        return program(f"out[1] = {number};", *specs, returns=ScalarSpec(int))

    return make


def test_only_an_exact_match_is_a_hit(variant):
    function = Recorder()
    specs = ["f64[_]", "f64[]", float, int, (int,), {"a": int, "b": int}, Static("x"), complex]
    for number, spec in enumerate(specs):
        function._add_variant(variant(number, spec), ())
    hits = [np.ones(3), np.ones(()), 1.0, 1, (1,), {"a": 1, "b": 2}, "x", 1j]
    assert [function(value) for value in hits] == list(range(8))
    assert function(a=np.array(1.0)) == 1
    misses = [np.ones(3, "f4"), np.ones(3, ">f8"), np.ma.ones(3), np.int64(1), True, 2**64, [1]]
    for value in [*misses, {"b": 2, "a": 1}, "y"]:
        assert function(value) == "miss"
    assert (function(1, z=2), function.missed) == ("miss", ((1,), {"z": 2}))
    function._clear_variants()
    assert (function(1), function.missed) == ("miss", ((1,), {}))


def test_the_assumptions_must_hold(variant):
    value = object()
    scope, cell, listed = {"k": value}, types.CellType(value), [1.5, "a"]
    assumptions = (
        (Probe.ENTRY, scope, "k", value),
        (Probe.ENTRY, types.MappingProxyType(scope), "len", MISSING),
        (Probe.CALL, getattr, (cell, "cell_contents"), value),
        (Probe.CALL, getattr, (types.CellType(), "cell_contents"), MISSING),
        (Probe.ITEMS, listed, None, (1.5, "a")),
    )
    function = Recorder()
    function._add_variant(variant(0), assumptions)
    assert function() == 0
    for change in ({}, {"k": 1}, {"k": value, "len": 1}):
        scope.clear()
        scope.update(change)
        assert function() == "miss"
    del scope["len"], cell.cell_contents
    assert function() == "miss"
    cell.cell_contents = value
    listed[0] = float("1.5")
    assert function() == 0
    for change in ([1.5], [1.5, "b"], [np.float64(1.5), "a"]):
        listed[:] = change
        assert function() == "miss"


def test_a_hit_runs_no_python(variant):
    axis = Parameter("axis", inspect.Parameter.KEYWORD_ONLY, parse_spec(Static((0, 1))), (0, 1))
    executable = variant(1, ["f64[n, n + 1]"], float, axis)
    function = Recorder()
    function._add_variant(variant(0, int), ())
    function._add_variant(executable, ((Probe.ENTRY, {}, "k", MISSING),))
    x, events = [np.ones((2, 3))], []
    sys.setprofile(lambda frame, event, _: events.append(event))
    results = function(x, b=1.0), executable(x, 1, axis=(0, len(x)))
    sys.setprofile(None)
    assert results == (1, 1)
    assert "call" not in events


def test_cycles_are_collected(variant):
    function = Recorder()
    scope = {"f": function}
    function._add_variant(variant(0, Static(function)), ((Probe.ENTRY, scope, "f", function),))
    reference = weakref.ref(function)
    del function, scope
    gc.collect()
    assert reference() is None
