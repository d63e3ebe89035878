"""The random program of a seed: its text, its specs, its options, and calls for it."""

import math
import random

import numpy as np
from fuzz.idioms import Writer
from fuzz.mixed_dtypes import MixedProgram
from fuzz.mixed_numbers import NumberProgram
from fuzz.nest_programs import NestProgram
from fuzz.product_programs import ProductProgram, is_for_products
from fuzz.scripts import ScriptProgram
from fuzz.stencil_programs import StencilProgram, is_for_stencils

from support import layouts

NEST_DIGITS = (1, 3, 6)  # in which the seeds of nests end
FIRST_SCRIPT = 1007  # the seeds before it are known to catch the planted bugs
_DTYPES = ("f8",) * 5 + ("f4",) * 3 + ("i8",) * 4 + ("i4", "i4", "i2", "u1")
_SHAPES = ("nm", "nm", "n", "n", "m")
# What NumPy may spend on a large call: steps of Python's, and operations on elements of arrays.
_STEPS, _POINTS = 300_000, 30_000_000
_LARGE = [(100_003, 2), (20_011, 3), (3, 20_011), (2053, 19), (19, 2053), (263, 389)]


def random_program(seed):
    """Most have one dtype: loops among arrays, or nests alone. Others mix dtypes or numbers,
    have state, or are time loops or products for a GPU."""
    if seed >= FIRST_SCRIPT and seed % 10 == FIRST_SCRIPT % 10:
        return ScriptProgram(seed)
    if is_for_products(seed):
        return ProductProgram(seed)
    if is_for_stencils(seed):
        return StencilProgram(seed)
    kinds = dict.fromkeys(NEST_DIGITS, NestProgram) | {4: NumberProgram, 9: MixedProgram}
    return kinds.get(seed % 10, LoopProgram)(seed)


class LoopProgram:
    def __init__(self, seed):
        self.seed, draw = seed, random.Random(seed)
        self.dtype = np.dtype(draw.choice(_DTYPES))
        self._writer = Writer(draw, self.dtype)
        self._writer.calls_library = seed % 50 == 48  # seldom, since they are slow to compile
        lines = ["import numpy as np", f"T = np.{self.dtype.name}", *self._writer.function()]
        self.text = "\n".join(lines) + "\n"
        self._width = draw.choice([3, 8]) if draw.random() < 0.1 else None
        self._is_named = draw.random() < 0.5  # otherwise each size is free, as under `jit`

    @property
    def specs(self):
        def spec(dtype, shape):
            sizes = (self._width if size == "m" and self._width else size for size in shape)
            named = (s if self._is_named or isinstance(s, int) else "_" for s in sizes)
            return f"{dtype}[{', '.join(map(str, named))}]"

        return [*(spec(self.dtype.name, shape) for shape in _SHAPES), spec("i64", "n"), int]

    def calls(self):
        draw = np.random.default_rng(self.seed)
        sizes = [(5, 7), (1, 1), (0, 3), (2, 0), (4, 4), (3, 2), draw.integers(6, 40, 2), (6, 5)]
        sizes += [(131, 5), (9, 131), *(_LARGE[k] for k in draw.choice(len(_LARGE), 2, False))]
        calls = []
        for n, m in sizes:
            k = int(draw.integers(0, 4))
            calls.append(self._call(draw, *self._affordable(int(n), int(m), k), k))
        return calls

    def _affordable(self, n, m, k):
        def total(products):
            sizes = {"n": n, "m": self._width or m, "k": 3 if k else 1}
            return sum(math.prod(map(sizes.get, product)) for product in products)

        while total(self._writer.steps) > _STEPS or total(self._writer.points) > _POINTS:
            if max(n, m) < 8:
                break
            n, m = (n * 3 // 4, m) if n > m or (self._width and n > 7) else (n, m * 3 // 4)
        return n, self._width or m

    def _call(self, draw, n, m, k):
        def array(*shape):
            values = draw.integers(0 if self.dtype.kind == "u" else -2, 7, shape).astype(self.dtype)
            if self.dtype.kind == "f" and values.size and draw.random() < 0.05:
                values.flat[draw.integers(values.size)] = draw.choice([np.nan, np.inf, 0.1])
            return values if draw.random() < 0.65 else layouts(values)[draw.integers(1, 5)]

        a, b, x, y, r = array(n, m), array(n, m), array(n), array(n), array(m)
        p = draw.integers(-n if draw.random() < 0.2 else 0, n or 1, n)
        match draw.integers(24):
            case 0:
                b, y = a, x
            case 1:
                b, y = a[::-1], x[::-1]
            case 2 | 3:
                rows, line = array(n + 1, m), array(n + 1)
                a, b, x, y = rows[1:], rows[:-1], line[1:], line[:-1]
                a, b, x, y = (a, b, x, y) if draw.integers(2) else (b, a, y, x)
            case 4 if n and m:
                x, r = a[:, -1], b[0]
            case 5 if n == m:
                b, r = a.T, x
            case 6 | 7 if n:
                p[draw.integers(n)] = draw.choice([n, -n - 1])
            case 8:
                [a, b, x, y, r][draw.integers(5)].flags.writeable = self._writes_at
            case 9 | 10 if not self._is_named:
                y, b = y[: draw.choice([1, n // 2, n - 1])], b[: draw.choice([1, n - 1, n])]
        return a, b, x, y, r, p, k

    @property
    def _writes_at(self):
        """`ufunc.at` is the one write that NumPy makes to a read-only array."""
        return "add.at" in self.text
