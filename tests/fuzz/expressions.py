"""Writes the expressions of a random program, and keeps track of its names and its work.

A shape is a string of the letters `n` and `m`. Integers wrap around and elementwise arithmetic is
correctly rounded, so only a float reduction could depend on its order. Its terms are made small
integers. Every program then has one right answer, to the bit.
"""

import contextlib
import random
from typing import NamedTuple

import numpy as np

SHAPES = ("nm", "n", "m")


class Index(NamedTuple):
    """The index of an open loop. It may move `before` back and `after` on, and stay in range."""

    name: str
    size: str
    before: int = 0
    after: int = 0


class Choices:
    def __init__(self, draw: random.Random):
        self.random, self._count = draw, 0

    def pick(self, *options):
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def chance(self, share):
        return self.random.random() < share

    def fresh(self, stem):
        self._count += 1
        return f"{stem}{self._count}"

    def number(self):
        return str(self.random.randint(1, 5))


class Expressions(Choices):
    def __init__(self, draw: random.Random, dtype):
        super().__init__(draw)
        self.is_float = np.dtype(dtype).kind == "f"
        self.arrays = {"nm": ["a", "b"], "n": ["x", "y"], "m": ["r"]}
        self.scalars = []
        self.indices = []
        self.hidden = set()  # arrays that the loop being written does not read
        self.steps = []  # for each step of Python's, the sizes whose product is its count
        self.points = []  # likewise, for each operation on an element of an array

    @contextlib.contextmanager
    def scope(self, *indices):
        """Names that are made inside are forgotten afterwards."""
        lists = [*self.arrays.values(), self.scalars, self.indices]
        lengths = list(map(len, lists))
        self.indices += indices
        yield
        for names, length in zip(lists, lengths, strict=True):
            del names[length:]

    def spend(self, shape="", steps=1):
        iterations = "".join(index.size for index in self.indices)
        self.steps += [iterations] * steps
        self.points.append(iterations + shape)

    def name(self, shape):
        names = [name for name in self.arrays[shape] if name not in self.hidden]
        names = names or self.arrays[shape]
        return self.random.choice([*names, names[-1]])  # people use what they have just made

    def small(self, text):
        """A term for a sum of arrays."""
        return f"np.clip(np.rint({text}), -9, 9)" if self.is_float else text

    def term(self, text):
        """A term for a sum that the program makes in a loop."""
        return f"{text} // 1 % 7" if self.is_float else text

    # Elements

    def subscript(self, size, plain=False):
        """Mostly in range. A `plain` one is a loop's index and an offset."""
        own = [index for index in self.indices if index.size == size]
        if not own:
            return self.pick("0", "0", "-1", f"{size} // 2", f"k % {size}")
        i, _, before, after = self.random.choice([*own, own[-1]])
        near = [i, i, *(f"{i} - {d + 1}" for d in range(before))]
        near += [f"{i} + {d + 1}" for d in range(after)]
        if plain or self.chance(0.7):
            return self.pick(*near)
        indirect = f"p[{i}]" if size == "n" else f"p[{self.subscript('n', True)}] % m"
        wraps = [f"{size} - 1 - {i}", f"-{i}", f"{i} - 1", f"({i} + k) % {size}", f"{i} // 2"]
        return self.pick(indirect, indirect, indirect, *wraps, f"{i} + {self.pick('1', 'k')}")

    def covered(self):
        """The shapes whose elements the open loops walk."""
        sizes = {index.size for index in self.indices}
        return [shape for shape in SHAPES if sizes.issuperset(shape)] or ["n"]

    def element(self, plain=False, shape=None, name=None):
        self.spend()
        shape = shape or self.pick(*self.covered())
        places = [self.subscript(size, plain) for size in shape]
        joint = "][" if not plain and self.chance(0.1) else ", "
        return f"{name or self.name(shape)}[{joint.join(places)}]"

    def scalar(self, depth=2, plain=False):
        """A NumPy scalar, unless it is just a variable."""
        if depth <= 0:
            if self.scalars and self.chance(0.25):
                return self.pick(*self.scalars)
            return self.element(plain) if self.indices else self.reduction("")

        def inner():
            return self.scalar(depth - self.random.randint(1, 2), plain)

        def weak():
            return self.pick(self.number(), self.number(), "k", *(i.name for i in self.indices))

        self.spend()
        return self.pick(
            *[lambda: f"({inner()} {self.pick('+', '+', '-', '*')} {inner()})"] * 5,
            lambda: f"({inner()} {self.pick('+', '-', '*')} {weak()})",
            lambda: f"({inner()} {'* 0.25' if self.is_float else '// 2'})",
            lambda: f"({inner()} % 5)",
            lambda: f"abs({inner()})",
            lambda: f"{self.pick('min', 'max')}({inner()}, {self.pick(inner, inner, '2')})",
            lambda: f"({inner()} if {self.test(plain)} else {self.pick(inner, '0')})",
        )

    def test(self, plain=False):
        def comparison():
            other = self.pick(self.number, lambda: self.scalar(0, plain))
            return f"{self.scalar(0, plain)} {self.pick('<', '>', '<=', '!=', '==')} {other}"

        counter = self.pick("k", *(index.name for index in self.indices))
        return self.pick(
            *[comparison] * 5,
            f"{counter} % {self.pick(2, 3)} == 1",
            f"k > {self.pick(0, 1, 2)}",
            lambda: f"{comparison()} {self.pick('and', 'or')} {comparison()}",
        )

    # Arrays

    def view(self, shape):
        name = self.name(shape)
        others = [f"{name}[::-1]"]
        if shape == "nm":
            others += [f"{name}[:, ::-1]", f"{name}.T[::-1].T"]
        elif any(index.size == (across := "nm".replace(shape, "")) for index in self.indices):
            place = self.subscript(across, plain=True)
            others += [f"{self.name('nm')}[{':, ' * (shape == 'n')}{place}]"] * 8
        return self.pick(*[name] * 4, *others)

    def mask(self, shape, depth=0):
        return f"({self.array(shape, depth)} {self.pick('<', '>', '>', '!=')} {self.number()})"

    def new_array(self, shape, depth=1):
        """One that shares no memory: NumPy is careless with some sources that overlap a target."""
        text = self.array(shape, depth)
        return text if text.endswith(")") else f"{text}.copy()"

    def reduction(self, kept, depth=0):
        """To the shape `kept`."""
        shape = "nm" if kept else self.pick(*SHAPES)
        axis = f"axis={int(kept == 'n')}, " if kept else ""
        values = self.array(shape, depth)
        if not kept and self.chance(0.4):
            values = f"{values}[{self.mask(shape)}]"
        self.spend(shape, steps=10)
        return self.pick(
            *[f"{self.small(values)}.sum({axis}dtype=T)"] * 2,
            f"{values}.max({axis}initial=0)",
            f"{values}.min({axis}initial=3)",
        )

    def array(self, shape, depth=2):
        self.spend(shape, steps=3)
        if depth <= 0:
            return self.view(shape)

        def inner(of=shape):
            return self.array(of, depth - self.random.randint(1, 2))

        def factor():
            return self.pick(self.number(), self.number(), "k", *self.scalars)

        options = [
            *[lambda: f"({inner()} {self.pick('+', '+', '-', '*')} {inner()})"] * 4,
            *[lambda: f"({inner()} {self.pick('+', '-', '*')} {factor()})"] * 2,
            lambda: f"({inner()} {self.pick('% 7', '/ 3' if self.is_float else '// 3')})",
            lambda: f"np.{self.pick('maximum', 'minimum')}({inner()}, {self.pick(inner, factor)})",
            lambda: f"np.where({self.mask(shape)}, {inner()}, {self.pick(inner, factor)})",
            lambda: f"np.{'sqrt' if self.is_float else 'square'}(np.abs({inner()}))",
            lambda: f"({inner()} - {self.reduction('')})",
            lambda: f"np.roll({inner()}, {self.pick(1, -1, 'k')}, {self.pick(0, -1)})",
            lambda: f"{inner()}[::-1]",
            lambda: f"{inner()}.copy()",
        ]
        if shape != "m":
            options += [lambda: f"{inner()}[p].copy()" if self.chance(0.1) else f"{inner()}[p]"]
        if shape == "nm":
            options += [
                lambda: f"({inner()} + {inner('m')})",
                lambda: f"({inner('n')}[:, None] * {inner('m')})",
                lambda: f"({inner()} - {self.reduction('n')}[:, None])",
                lambda: f"({inner()} * {self.reduction('m')})",
            ]
        else:
            turn = ".T" * (shape == "m")
            other = "nm".replace(shape, "")
            options += [
                *[lambda: self.reduction(shape, depth - 1)] * 2,
                lambda: f"({self.small(inner('nm'))}{turn} @ {self.small(inner(other))})",
                lambda: f"np.cumsum({self.small(inner())}, dtype=T)",
            ]
        return self.pick(*options)
