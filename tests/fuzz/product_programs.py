"""A program for the GPU simulator, of products and what may or may not be fused with them."""

import random

import numpy as np
from fuzz.statements import indented

from support import layouts

FIRST = 1025  # and every fiftieth seed after it
# Stacks, rows, keys and columns. The last two are large enough for cuBLASLt.
_SIZES = [(2, 3, 5, 4), (1, 1, 1, 1), (0, 2, 3, 2), (2, 0, 3, 2), (1, 2, 0, 3), (1, 2, 3, 0)]
_SIZES += [(3, 4, 4, 4), (1, 67, 131, 5), (2, 67, 65, 66), (1, 129, 7, 65)]


def is_for_products(seed):
    return seed >= FIRST and seed % 50 == FIRST % 50


class ProductProgram:
    """`q` and each `t` are `[b, n, d]`, `k` and `v` are `[b, m, d]`, `w` and `u` are `[d, d]`."""

    def __init__(self, seed):
        self.seed, self._random = seed, random.Random(seed)
        self.dtype = np.dtype(self._pick("f8", "f8", "f4"))
        self.tolerance = 1e-9 if self.dtype.itemsize == 8 else 1e-3
        self._names, self._kept = ["q"], []
        pieces = [self._attention] * 3 + [self._siblings] * 2 + [self._reshape, self._steps]
        body = [line for _ in range(self._pick(1, 2, 3)) for line in self._pick(*pieces)()]
        results = ", ".join([*self._kept, *self._names[1:][-self._pick(1, 3) :]])
        lines = ["b, n, d = q.shape", *body, f"return {results}"]
        heading = ["import numpy as np", "def program(q, k, v, w, u, bias):"]
        self.text = "\n".join([*heading, *indented(lines)]) + "\n"
        shapes = "b, n, d", "b, m, d", "b, m, d", "d, d", "d, d", "n, m"
        self.specs = [f"{self.dtype.name}[{shape}]" for shape in shapes]
        if self._pick(True, False):  # as under `jit`
            self.specs = [f"{self.dtype.name}[{', '.join('_' * (3 - k // 3))}]" for k in range(6)]

    def _pick(self, *options):
        return self._random.choice(options)

    def _define(self, text):
        self._names.append(f"t{len(self._names)}")
        return f"{self._names[-1]} = {text}"

    def _disturbance(self, *names):
        """Most often nothing. Otherwise a write, or a further use, that may forbid a fusion."""
        name = self._pick(*names)
        if self._random.random() < 0.1:
            self._kept.append(kept := f"kept{len(self._kept)}")
            return [f"{kept} = {name} + 1"]
        return [f"{name}[..., :1] = 0.5"] * (self._random.random() < 0.15)

    def _attention(self):
        rows, keys = self._pick(*self._names), self._pick("k", "k", "v", "k[:, ::-1]", "(k @ w)")
        scores = f"{rows} @ {keys}.mT" + self._pick("", " / 4", " * 0.5 + bias", " - bias[::-1]")
        causal = "np.where(np.tri(n, k.shape[1], dtype=bool), {}, -np.inf)"
        scores = self._pick("{}", "{}", "np.tanh({})", causal).format(scores)
        top = f"s.max(-1, keepdims=True, initial={self._pick('-np.inf', '-np.inf', '-1e30', '0')})"
        shares = self._pick("e / {}", "e / {}", "e * (1 / {})", "e / ({} + 1)", "e * 2 / {}")
        shares = shares.format(f"e.sum({self._pick(-1, -1, -1, -1, -2)}, keepdims=True)")
        result = self._pick("p @ v", "p @ v", "p @ k + q", "p[..., ::-1] @ v", "(p @ v)[::-1]")
        return [
            f"s = {scores}",
            *self._disturbance("s", "k", rows),
            f"e = np.exp(s - {top})",
            f"p = {shares}",
            *self._disturbance("p", "e", "v", "bias"),
            self._define(f"np.tanh({result})"),
        ]

    def _siblings(self):
        left, lines = self._pick(*self._names), []
        for _ in range(self._pick(2, 3, 5)):
            product = f"{left} @ {self._pick('w', 'u', 'w.T', 'u[::-1]')}"
            # Neither gives mostly zeros, against which any rounding would be an error.
            epilogue = self._pick("{}", "np.maximum({}, -0.1)", "{} + " + self._pick(*self._names))
            lines += [self._define(epilogue.format(product)), *self._disturbance(left, "w", "u")]
        return lines

    def _reshape(self):
        made = f"{self._pick(*self._names)} {self._pick('@ w', '+ 1')}"
        flat = self._pick("z.transpose(1, 0, 2)", "z.mT", "z[::-1]", "z") + ".reshape(b * n, d)"
        lines = [f"z = {made}", f"flat = {flat}", *self._disturbance("z")]
        return [*lines, self._define("(flat @ u).reshape(b, n, d)")]

    def _steps(self):
        """Its launches recur, and so become graphs."""
        lines = [self._define(f"{self._pick(*self._names)} * 0.5")]
        name, other = self._names[-1], self._pick("0", "np.zeros_like(q)[::-1]", "q")
        step = f"{name} = np.tanh({name}[:, ::-1] @ w + {other})"
        return [*lines, f"for _ in range(n % 3 + {self._pick(1, 4)}):", f"    {step}"]

    def calls(self):
        draw = np.random.default_rng(self.seed)

        def array(*shape):
            values = (draw.standard_normal(shape) / max(shape[-1], 1) ** 0.5).astype(self.dtype)
            return values if draw.random() < 0.7 else layouts(values)[draw.integers(1, 5)]

        return [
            (array(b, n, d), array(b, m, d), array(b, m, d), array(d, d), array(d, d), array(n, m))
            for b, n, m, d in _SIZES
        ]
