"""A time loop of stencils, borders and sources, with what may forbid a swap or a tiling."""

import random

import numpy as np
from fuzz.nest_programs import fenced
from fuzz.statements import indented

from support import layouts

FIRST = 202  # and every twentieth seed after it
_LONG = [(3001,), (1100, 135), (700, 11, 5)]
_SHORT = [(0,) * 3, (1,) * 3, (2, 3, 2), (5, 4, 7), (40, 23, 19)]


def is_for_stencils(seed):
    return seed >= FIRST and seed % 20 == FIRST % 20


class StencilProgram:
    """`u`, `v` and `f` have one shape, and the loop takes `k` steps."""

    tolerance = 0

    def __init__(self, seed):
        self.seed, self._random = seed, random.Random(seed)
        self.machine = {"own_cache_bytes": 4096, "last_cache_bytes": 1024}  # to tile small arrays
        self._dtype = np.dtype(self._pick("f8", "f8", "f4", "i8", "i4"))
        self._rank, self._has_loops = self._pick(1, 2, 2, 2, 3), False
        copies = [f"{x} = {x}.copy()" for x in "uv" if self._pick(True, True, False)]
        sweeps = [self._in_place] * 4 + [self._snapshot, self._rotation, self._by_hand]
        pieces = [self._in_place, *self._random.sample(sweeps, self._pick(0, 1, 1))]
        pieces += [self._border] * self._pick(0, 1, 2) + [self._hazard] * self._pick(0, 0, 0, 1)
        self._random.shuffle(pieces)
        steps = [line for piece in pieces for line in piece()]
        start = ["w, c = u[1:], 0", f"for t in range({self._pick('k', 'k', '2, k')}):"]
        result = self._pick("u, v, c", "u, c", "u, w, c")
        sizes, ending = self._pick("nmp", "___")[: self._rank], self._halves()
        lines = indented([*copies, *start, *indented(steps), *ending, f"return {result}"])
        self.text = "\n".join(["import numpy as np", "def program(u, v, f, k):", *lines, ""])
        self.specs = [*[f"{self._dtype.name}[{', '.join(sizes)}]"] * 3, int]

    def _pick(self, *options):
        return self._random.choice(options)

    def _stencil(self, *names):
        """A box, and a sum of these arrays around it."""
        margins = [self._pick(*[(1, 1)] * 4, (0, 1), (1, 0), (2, 1)) for _ in range(self._rank)]

        def box(shifts):
            pairs = zip(margins, shifts, strict=True)
            return ", ".join(f"{low + by}:{by - high or ''}" for (low, high), by in pairs)

        def near(name):
            return f"{name}[{box([self._random.randint(-low, high) for low, high in margins])}]"

        ends = (box([-low for low, _ in margins]), box([high for _, high in margins]))
        terms = [f"{names[0]}[{end}]" for end in ends] + [near(self._pick(*names))]
        total = f"{terms[0]} - {terms[1]} + {terms[2]}" + self._pick("", "", " + t", " + c")
        return box([0] * self._rank), f"({total}) {'/' if self._dtype.kind == 'f' else '//'} 2"

    def _in_place(self):
        target, other = self._pick("uv", "vu")
        box, value = self._stencil(self._pick(*[target] * 5, other), other, "f")
        return [f"{target}[{box}] {self._pick('=', '+=')} {value}"]

    def _snapshot(self):
        (box, value), (other, more) = self._stencil("old", "v"), self._stencil("old", "u")
        after = self._pick(f"v[{other}] = {more}", "v[...] = old", f"u[{other}] -= {more}")
        return [
            "old = u.copy()",
            *self._border() * self._pick(0, 0, 1),
            f"u[{box}] = {value}",
            after,
        ]

    def _rotation(self):
        box, value = self._stencil("u", "v")
        new = self._pick("u.copy()", "u.copy()", "np.zeros_like(u)", "v + 1")
        return [f"new = {new}", f"new[{box}] = {value}", self._pick("u = new", "v, u = u, new")]

    def _by_hand(self):
        self._has_loops, indices = True, "ijl"[: self._rank]
        at = [", ".join(f"{i} + {self._pick(-1, 0, 1)}" for i in indices) for _ in range(2)]
        lines = [f"v[{', '.join(indices)}] = u[{at[0]}] - {self._pick('u', 'u', 'v')}[{at[1]}]"]
        for axis, index in reversed(list(enumerate(indices))):
            lines = [f"for {index} in range(1, u.shape[{axis}] - 1):", *indented(lines)]
        return [*lines, self._pick("u, v = v, u", "u, v = v, u", "u[...] = v")]

    def _border(self):
        x, lead = self._pick("u", "v"), ":, " * self._random.randrange(self._rank)
        (edge, inner), point = self._pick((0, 1), (-1, -2)), ", ".join("2" * self._rank)
        return self._pick(
            [f"{x}[{lead}{edge}] = {x}[{lead}{inner}]"],
            [f"{x}[{lead}{edge}] = -{self._pick('u', 'v')}[{lead}{inner}]"],
            [f"{x}[{lead}{edge}] = t"],
            [f"{x}[len({x}) // 2{point[1:]}] += t"],
            [f"{x}[t{point[1:]}] = {x}[t + 1{point[1:]}]"],
            ["c += t"],
        )

    def _halves(self):
        """After the loop, a sweep over every other element."""
        target, first, second = (self._pick("1:-1:2", ":-2:2", "2::2") for _ in range(3))
        value = f"u[..., {first}] - {self._pick('u', 'v', 'f')}[..., {second}]"
        sweep = f"u[..., {target}] {self._pick('=', '+=')} {value}"
        return self._pick([sweep], [sweep], [f"u = {value}"], [])

    def _hazard(self):
        point = ", ".join("1" * self._rank)
        return self._pick(
            ["u[0] = u[-2]"],
            ["w[0] = t"],
            ["w = u[2:]"],
            ["c += 1 // (t - 9)"],
            [f"c = int(u[{point}] > 0)"],
            [f"held = u[{point}]", "u[1] = 0", f"v[{point}] = held"],
            ["if t % 3 == 0:", "    u[1] = 1"],
            ["if (u > 30).all():", "    break"],
            ["(u if t % 2 else v)[2] = 3"],
        )

    def calls(self):
        draw = np.random.default_rng(self.seed)
        long = (600, 4, 3) if self._has_loops else _LONG[self._rank - 1]
        sizes = [*((shape, draw.integers(7)) for shape in _SHORT), (long, 13), (long, 8)]
        return [(*self._arrays(draw, shape[: self._rank]), int(k)) for shape, k in sizes]

    def _arrays(self, draw, shape):
        u, v, f = (fenced(draw.integers(-9, 9, shape).astype(self._dtype), k) for k in range(3))
        match draw.integers(12):
            case 0:
                return u, u[::-1], f
            case 1:
                return u, v, u
            case 2:
                return layouts(u)[draw.integers(1, 5)], v, f
            case 3 if "_" in self.specs[0]:
                return u, v[:-1], f
        return u, v, f
