"""Writes random programs in which a number is Python's on one path and NumPy's on another."""

import contextlib
import copy
import random
import sys

import numpy as np
from fuzz.mixed_dtypes import alternatives
from fuzz.statements import indented

_DTYPES = ("f8", "f8", "f4", "i8", "i4", "u1", "?")
_STARTS = ("0", "0", "1", "-1", "300", "0.0", "0.5", "np.inf", "False", "k", "f", "2**53 + 1")
# The fields: `u` a variable, `v` any number, `e` an element, `c` a condition.
_VALUES = """
    {u} + {e} | {u} - {v} | {u} % 7 * {v} | {u} / {v} | {u} // {v} | -{u} | abs({u}) | {e} | {v}
    min({u}, {v}) | max({v}, {u}) | {v} if {c} else {v} | {u} or {v} | {u} + f | {u} > {v}
    np.maximum({u}, {e}) | float({u}) | {u} * 0.5 | items[-1] | items[k % len(items)]
"""
_EFFECTS = """
    items.append({v}) | items[0] = {v} | items.insert(1, {u}) | y[...] = y * 0 + {u} | y[i] = {u}
    pair[k % 2] = {v} | pair[i % 2] += {e}
"""
_CONDITIONS = "{u} < {v} | {e} > {u} | {u} == {v} | k > 1 | {u} | isinstance({u}, int) | {e} > 2"
# All but the first show a number's type, which a returned number need not keep.
_RESULTS = """
    {u} | np.asarray({u}) | x * {u} | np.array([{u}, {u}, {v}]) | np.array(items) | {u} is False
    np.where(x > 1, {u}, x) | np.array(pair) | isinstance({u}, float) | np.full(2, {u})
    np.asarray(sum(items)) | x[: {u}] if isinstance({u}, (int, np.integer)) else x
"""


class NumberProgram:
    rounding = 1e-6  # its sums are not exact: they may start from 2**53, or from a quotient

    def __init__(self, seed):
        self.seed, self._random = seed, random.Random(seed)
        self._dtypes = [np.dtype(code) for code in self._random.choices(_DTYPES, k=2)]
        self.specs = [*(f"{dtype.name}[n]" for dtype in self._dtypes), int, float]
        self._has_index = False
        starts = [f"{name} = {self._random.choice(_STARTS)}" for name in "uw"]
        body = [line for _ in range(self._random.randint(1, 2)) for line in self._statement(0)]
        results = ", ".join(self._text(_RESULTS) for _ in range(2))
        lines = [*starts, "items, pair, i = [u], [0, w], 0", *body, f"return {results}"]
        self.text = "\n".join(["import numpy as np", "def program(x, y, k, f):", *indented(lines)])

    def __getitem__(self, field):
        choice = self._random.choice
        if field == "c":
            return self._text(_CONDITIONS)
        variable = choice("uw")
        element = f"{choice('xxy')}[i]" if self._has_index else "x.max(initial=x.dtype.type(1))"
        others = [variable, variable, element, "2", "0.25", "k", "f"]
        return {"u": variable, "e": element}.get(field) or choice(others)

    def _text(self, templates):
        return self._random.choice(alternatives(templates)).format_map(self)

    def _statement(self, depth):
        draw = self._random.random()
        if depth == 2 or (depth and draw < 0.75):
            is_effect = self._random.random() < 0.25
            return [self._text(_EFFECTS) if is_effect else f"{self['u']} = {self._text(_VALUES)}"]
        had_index = self._has_index
        is_loop = not had_index and self._random.random() < 0.7
        head = "for i in range(len(x)):" if is_loop else f"if {self['c']}:"
        self._has_index |= is_loop
        count = self._random.randint(1, 2)
        body = [line for _ in range(count) for line in self._statement(depth + 1)]
        self._has_index = had_index
        return [head, *indented(body)]

    def calls(self):
        draw, calls = np.random.default_rng(self.seed), []
        for n in (0, 0, 1, 1, 2, 3, 3, 5, 9):
            arrays = [draw.integers(0, 5, n).astype(dtype) for dtype in self._dtypes]
            calls.append((*arrays, int(draw.integers(0, 4)), float(draw.integers(-2, 5) / 2)))
        return [call for call in calls if self._fits_64_bits(call)]

    def _fits_64_bits(self, call):
        """Beyond that, compiled code is meant to raise where Python goes on."""
        namespace, seen = {}, [0]

        def watch(frame, event, argument):
            if frame.f_code is not namespace["program"].__code__:
                return None
            seen.extend(value for value in frame.f_locals.values() if type(value) is int)
            return watch

        exec(self.text, namespace)
        earlier = sys.gettrace()
        sys.settrace(watch)
        try:
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                namespace["program"](*copy.deepcopy(call))
        finally:
            sys.settrace(earlier)
        return -(2**63) <= min(seen) <= max(seen) < 2**63
