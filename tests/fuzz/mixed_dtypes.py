"""Writes random programs over mixed dtypes, broadcasting, views, writes, masks and control flow.

Each piece is tried on example arrays as it is written, and dropped if NumPy refuses it. Floats
meet only correctly rounded operations, or hold small integers, so there is one right answer.
"""

import random
import warnings

import numpy as np

from support import layouts

DTYPES = ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16")
_COMMON = (*DTYPES, "i8", "i4", "f4", "f8", "f8", "f8")
_SHAPES = ("nm", "nm", "nm", "m", "m", "n1", "n", "1m", "", "2nm")
_ARGUMENTS = ("a", "b", "c")

PRELUDE = """\
import numpy as np
def small(x):
    return np.where(np.abs(x.real) < 100, x.real, 1).astype("i1")
def fit(x, target):
    if x.dtype.kind in "fc" and target.dtype.kind in "iu":
        return small(x)
    return x if target.dtype.kind in "bc" else x.real
"""

# The fields: `x` any value, `r` a real one, `m` a mask, `v` a view, `i` an integer, `d` a dtype,
# `a` an axis. A capital letter is drawn once for the whole template.
_VIEWS = """
    {v}[::-1] | {v}[..., ::-1] | {v}.T | {v}[1:] | {v}[:-1] | {v}[..., 1:] | {v}[..., :-1]
    {v}[::2] | {v}[{i}:] | {v}[..., :{i}] | {v}[:, None] | {v}[:1] | {v}[..., -1:] | {v}.real
    {v}[0] | {v}[..., -1] | {v}.swapaxes(0, -1) | {v}[-2:{i}:-1]
"""
_VALUES = """
    ({x} + {x}) | ({x} - {x}) | ({r} * {r}) | ({x} + {i}) | ({r} * 0.5) | ({r} * {i}) | ({x} - f)
    ({x} + {x}) | ({r} * {r}) | ({r} / (abs({r}) + 1)) | ({r} // 3) | ({r} % 5) | ({r} % {r})
    ({r} // (abs({r}) + 1)) | (-{x}) | abs({r}) | (~{x}) | ({x} & {x}) | ({x} ^ {x}) | {m}
    ({x} >> {i}) | ({x} << 2) | np.maximum({r}, {r}) | np.minimum({r}, {i}) | np.floor({r})
    np.sqrt(abs({r})) | np.sign({r}) | np.clip({r}, 1, 4) | np.conj({x}) | {x}.imag | ({r} ** 2)
    np.where({m}, {x}, {x}) | np.where({m}, {x}, {i}) | small({x}).astype({d}) | {x}.copy()
    fit({x}, np.dtype({D}).type(0)).astype({D}) | {x}[::-1] | {x}.T | {x}[..., None] | {x}[1:]
    small({x}).sum({a}) | small({x}).sum({a}, "f4", keepdims=True) | small({x}).mean({a})
    {r}.max({a}, initial=0) | {r}.min({a}, keepdims=True, initial=1) | {r}.argmax({a})
    {m}.any({a}) | {m}.all({a}, keepdims=True) | {m}.sum({a}) | small({x}).cumsum({a})
    ((small({x}) % 4).astype("f4") @ (small({x}) % 3).T) | (small({x}) @ small({x}))
    {V}[{V} != {i}] | {x}[{m}] | {V}[np.arange(len({V})) // 2] | {V}[small({x}) % len({V})]
    np.concatenate([{x}, {x}], {a}) | np.stack([{x}, {x}]) | np.roll({x}, {i}, {a})
    {x}.reshape(-1) | np.zeros_like({x}) | np.full({x}.shape, {i}, {d}) | np.arange(len({v}))
    np.argsort({r}, stable=True) | small({x}).astype("f4").sum({a}).argmin() | np.roll({x}, {i}, 0)
    np.sort({r}) | np.diff({x}) | np.broadcast_to({x}, {v}.shape).copy() | np.triu({x})
"""
_MASKS = """
    ({r} < {r}) | ({r} >= {i}) | ({x} != {x}) | ({r} > f) | ({x} == {i}) | (({r} > 1) & ({r} < 5))
"""
# Where NumPy's own handling of overlap is faulty, the source is a copy.
_WRITES = """
    {V}[...] = fit({x}, {V}) | {v}[...] += {x} | {v}[...] -= {i} | {R}[...] *= {r}
    {V}[1:] = fit({x}, {V})[:-1] | {V}[{m}] = {i} | {V}[{V} != {i}] = fit({x}, {V}).copy()
    mask = {m}; {V}[mask] = fit({x}, {V})[mask] | mask = {m}; {V}[mask] += {V}[mask][::-1]
    {V}[np.arange(len({V})) // 2] = fit({x}, {V}).copy() | np.add({x}, {x}, out={v})
    np.maximum({r} * 1, {r} * 1, out={v}, where={m})
    {V}[{i} % len({V})] = fit({x}, {V}).copy()
    np.add.at({V}, small({x}) % len({V}), 1) | {V}[...] = {V}[::-1]
    {N} = fit({N} + {x}, {N}).astype({N}.dtype) | {N} = np.where({m}, {N}, {N} + {i})
"""
# In loops over all the rows `p` or columns `q` of the first argument.
_ROW_WRITES = """
    {V}[p] = fit({v}[p] + {v}[p], {V}).copy() | {V}[p] = fit({V}[p - 1] + {v}[p], {V})
    {V}[p] = fit(small({v}[p]).sum(), {V}).astype({V}.dtype) | {V}[p, ...] += {v}[p]
"""
_ELEMENT_WRITES = """
    {V}[p, q] = fit({v}[p, q] + {v}[q], {V}).astype({V}.dtype) | {V}[p, q, ...] += {V}[p, q - 1]
    {V}[q] = fit({v}[p, q] - {V}[q], {V}).astype({V}.dtype) | {V}[p, q] = {V}[p - 1, q]
    if {r}[p, q] > 1: {V}[p, q] = {V}[p, q] + {V}[p, q]
"""
_CONDITIONS = "{m}.any() | {m}.all() | k > {i} | {i} % 2 == k % 2 | len({v}) > 3 | f < {i}"


def alternatives(text):
    return [option for line in text.strip().splitlines() for option in line.strip().split(" | ")]


class _Fields(dict):
    def __init__(self, writer, depth):
        self.writer, self.depth = writer, depth

    def __missing__(self, letter):
        text = self.writer.field(letter.lower(), self.depth, letter == "R")
        if letter.isupper():
            self[letter] = text
        return text


class MixedProgram:
    """The text of a module with a function `program`, its specs, and calls for it."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        palette = self.random.choices(_COMMON, k=self.random.randint(1, 3))
        self.dtypes = self.random.choices(palette, k=len(_ARGUMENTS))
        self.shapes = ["nm", *self.random.choices(_SHAPES, k=len(_ARGUMENTS) - 1)]
        self.names, self.indices, self.count = list(_ARGUMENTS), [], 0
        arrays = self._arrays(np.random.default_rng(seed), 5, 7)
        self.examples = dict(zip(_ARGUMENTS, arrays, strict=True), k=2, f=1.5)
        exec(PRELUDE, self.examples)
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            body = self._block(0, self.random.randint(2, 4))
        lines = ["def program(a, b, c, k, f):", *body, f"    return {', '.join(self.names)}"]
        self.text = PRELUDE + "\n".join(lines) + "\n"

    @property
    def specs(self):
        pairs = zip(self.dtypes, self.shapes, strict=True)
        named = self.seed % 2
        arrays = [
            f"{np.dtype(dtype).name}[{', '.join(shape if named else '_' * len(shape))}]"
            for dtype, shape in pairs
        ]
        return [*arrays, int, float]

    def calls(self):
        draw, calls = np.random.default_rng(self.seed), []
        sizes = [(5, 7), (1, 1), (0, 3), (2, 0), (4, 4), draw.integers(1, 40, 2), (67, 35)]
        if "add.at" not in self.text:  # whose work may grow as the fourth power
            sizes += [[(200, 3), (3, 200), (200, 131)][self.seed % 3]]
        for n, m in sizes:
            a, b, c = self._arrays(draw, n, m)
            if n == m and (a.dtype, a.shape) == (b.dtype, b.shape):
                b = [a, a.T, a[::-1]][draw.integers(3)]
            calls.append((a, b, c, int(draw.integers(0, 5)), draw.integers(-4, 9) / 2))
        return [(*call[:-1], float(call[-1])) for call in calls]

    def _arrays(self, draw, n, m):
        arrays = []
        for dtype, shape in zip(map(np.dtype, self.dtypes), self.shapes, strict=True):
            sizes = [{"n": n, "m": m, "1": 1, "2": 2}[letter] for letter in shape]
            values = draw.integers(-2, 7, sizes) * (draw.random(sizes) < 0.8)
            if dtype.kind in "fc":
                rare = draw.choice([np.nan, np.inf, -np.inf, 0.1, 300.25], sizes)
                values = np.where(draw.random(sizes) < 0.03, rare, values / 2)
            if dtype.kind == "c":
                values = values + 1j * draw.integers(-1, 2, sizes)
            arrays.append(layouts(np.asarray(values).astype(dtype))[draw.integers(-3, 5).clip(0)])
        return arrays

    def field(self, letter, depth, real_view=False):
        pick = self.random.choice
        if letter == "i":
            return pick([*self.indices * 2, "k", "0", "1", "2", "3"])
        if letter in "da":
            return repr(pick(_COMMON if letter == "d" else [0, -1, -1, 1, None]))
        if letter == "n":
            return pick(self.names)
        if letter == "m":
            return self._expression(_MASKS, depth - 1)
        if letter == "v" or real_view or depth <= 0 or self.random.random() < 0.3:
            text = self._expression(_VIEWS, 0) if self.random.random() < 0.3 else pick(self.names)
        else:
            text = self._expression(_VALUES, depth - 1)
        is_complex = np.iscomplexobj(eval(text, self.examples))
        return f"{text}.real" if letter == "r" and is_complex else text

    def _expression(self, templates, depth):
        while True:
            text = self.random.choice(alternatives(templates)).format_map(_Fields(self, depth))
            try:
                value = eval(text, self.examples)
            except (TypeError, ValueError, IndexError, ArithmeticError):
                continue
            if templates is _CONDITIONS or (np.ndim(value) <= 3 and np.size(value) <= 250):
                return text

    def _write(self, templates=_WRITES):
        while True:
            text = self.random.choice(alternatives(templates)).format_map(_Fields(self, 1))
            trial = self.examples | {"p": 1, "q": 1}
            try:
                exec(text, trial)
            except (TypeError, ValueError, IndexError, ArithmeticError):
                continue
            if all(
                self._type(trial[name]) == self._type(self.examples[name]) for name in self.names
            ):
                return text.split("; ")

    @staticmethod
    def _type(value):
        return type(value), value.dtype, value.shape

    def _statement(self, depth):
        self.count += 1
        draw, pick = self.random.random(), self.random.choice
        if draw < 0.35 and not depth:
            name, text = f"v{self.count}", self._expression(pick([_VALUES] * 4 + [_VIEWS]), 1)
            self.examples[name] = eval(text, self.examples)
            self.names.append(name)
            return [f"{name} = {text}"]
        if draw < 0.4 and not depth:
            return ["for p in range(len(a)):", f"    {self._write(_ROW_WRITES)[0]}"]
        if draw < 0.45 and not depth:
            loops = ["for p in range(len(a)):", "    for q in range(a.shape[1]):"]
            return [*loops, f"        {self._write(_ELEMENT_WRITES)[0]}"]
        if draw < 0.05:  # which may give it another dtype or rank on this path
            return [f"{pick(self.names)} = {pick(self.names)}"]
        if draw < 0.2:
            exits = ["break", "continue"] * bool(self.indices) + [f"return {pick(self.names)}"]
            return [f"if {self._expression(_CONDITIONS, 1)}:", f"    {pick(exits)}"]
        if draw < 0.7 or depth > 1:
            return self._write()
        if draw < 0.82:
            lines = [f"if {self._expression(_CONDITIONS, 1)}:", *self._block(depth + 1, 1)]
            return lines + (["else:", *self._block(depth + 1, 1)] if draw < 0.75 else [])
        index = f"i{self.count}"
        head = pick([
            [f"for {index} in range(k):"],
            [f"for {index} in range(1, min(len(a), 4)):"],
            [f"{index} = 0", f"while {index} < k:", f"    {index} += 1"],
        ])  # fmt: skip
        self.examples[index] = 1
        self.indices.append(index)
        body = self._block(depth + 1, self.random.randint(1, 2))
        self.indices.pop()
        return [*head, *body]

    def _block(self, depth, count):
        return [f"    {line}" for _ in range(count) for line in self._statement(depth)]
