"""The parts of random loop nests: arrays, loops, subscripts, values and stores.

A shape is a string of the letters `n`, `m` and `w`. Arguments are made as they are needed.

The compiler may reorder a sum of floats, so such a sum has to be exact. Whether an array still
holds small integers is known only when a whole nest is written, so its lines have marks:

    `x[i]`       a term of a sum
    x[i] :+ v    adds to an element
    x[i] := v    assigns, and must not turn out to be an inexact sum
"""

import contextlib
import re
from typing import NamedTuple

import numpy as np
from fuzz.expressions import Choices
from fuzz.statements import indented

SPIKE = 100  # a value that some calls plant, on which each `fault` raises
_MOST_ARGUMENTS = 6
_MARKED = re.compile(r"(\s*)(\S.*) :([+=-]) (.+)")


class Index(NamedTuple):
    name: str
    size: str
    near: tuple = ()  # other subscripts that stay in range


class Parts(Choices):
    def __init__(self, draw, dtype):
        super().__init__(draw)
        self.is_float = np.dtype(dtype).kind == "f"
        self.is_narrow = np.dtype(dtype).itemsize < 4  # an index may be too large for it
        self.is_mixed = self.chance(0.15)  # some arguments have another width
        self.may_alias = not self.is_mixed and self.chance(0.45 if self.is_float else 0.9)
        self.arguments, self.lookups = {}, {}  # the shape of each, and the sizes that each maps
        self.shapes, self.flat = {}, set()  # of the arrays in scope
        self.made = set()  # the shapes of all arrays
        self.bases = {}  # of views
        self.indices, self.scalars, self.results = [], [], []
        self.steps = []  # for each step of Python's, the sizes whose product is its count
        self.has_array_statements = False
        self.assigned, self._summed = set(), set()
        self.start_nest()

    def start_nest(self):
        """Most nests are plain in all but one or two ways, or nothing could be done with them."""
        self.targets = []
        self.feedback = self.pick(0, 0, 0, 0.1, 0.3)  # how often a load is of a target
        self.oddness = self.pick(0, 0, 0, 0.1, 0.3)  # of subscripts
        self.variety = self.pick(0, 0, 0.3, 0.7)  # of ranges
        self.danger = self.pick(0, 0, 0, 0, 0.2)  # how often a value may raise

    @contextlib.contextmanager
    def scope(self, *indices):
        saved = dict(self.shapes), list(self.scalars), list(self.indices), list(self.targets)
        self.indices += indices
        yield
        shapes, self.scalars, self.indices, self.targets = saved
        self.shapes = shapes | self.arguments

    def spend(self, steps=1, more=""):
        self.steps += ["".join(index.size for index in self.indices) + more] * steps

    # Arrays

    def declare(self, stem, shape, may_be_flat=True):
        name = self.fresh(stem)
        self.shapes[name] = shape
        self.made.add(shape)
        if may_be_flat and len(shape) == 2 and self.chance(0.1):
            self.flat.add(name)
        return name

    def argument(self, shape, may_be_flat=True):
        name = self.declare("xau"[len(shape) - 1], shape, may_be_flat)
        self.arguments[name] = shape
        return name

    def source(self, shape, may_be_flat=True):
        """An array that this nest does not write, at least by that name."""
        barred = {*self.targets, *(() if may_be_flat else self.flat)}
        names = [name for name, own in self.shapes.items() if own == shape and name not in barred]
        if names and self.chance(0.6 if len(self.arguments) < _MOST_ARGUMENTS else 1):
            return self.pick(*names, names[-1])
        return self.argument(shape, may_be_flat)

    def local(self, lines, shape, may_be_flat=True, is_result=True):
        """A new array, whose definition is added to the lines."""
        model = self.source(shape, may_be_flat=False) if self.chance(0.3) else None
        name = self.declare("t", shape, may_be_flat and not model)
        sizes = (" * " if name in self.flat else ", ").join(shape)
        text = self.pick(f"np.zeros(({sizes}), T)", f"np.full(({sizes}), 3, T)")
        if model:
            text = self.pick(f"{model}.copy()", f"np.zeros_like({model})")
            self.assigned |= {name} if self._is_written(model) else set()
        lines.append(f"{name} = {text}")
        self.results += [name] * (is_result and not self.indices)
        return name

    def target(self, lines, shape, may_be_flat=True):
        name = self.local(lines, shape, may_be_flat) if self.chance(0.55) else None
        self.targets.append(name or self.source(shape, may_be_flat))
        return self.targets[-1]

    def lookup(self, index, size):
        """An index into an axis of this size, read from an array."""
        names = [name for name, sizes in self.lookups.items() if sizes == index.size + size]
        name = names[0] if names else self.fresh("p")
        self.lookups[name] = index.size + size
        return f"{name}[{index.name}]"

    def view(self, name):
        """A line that names a row or a column of a matrix, along the open loops."""
        axis, row = self.pick(0, 0, 1), self.fresh("row")
        sizes = self.shapes[name]
        self.shapes[row], self.bases[row] = sizes[1 - axis], name
        place = self.subscript(sizes[axis])
        return row, f"{row} = {name}[{':, ' * axis}{place}]"

    # Loops

    def loop(self, size, write_body, margins=None):
        """With `margins`, the index may go that far back and on."""
        i = self.fresh("ijlh"[len(self.indices) % 4])
        before, after = margins or self.pick(*[(0, 0)] * 5, (1, 0), (1, 1), (0, 1), (2, 0), (2, 2))
        near = [f"{i} - {d + 1}" for d in range(before)] + [f"{i} + {d + 1}" for d in range(after)]
        stop = f"{size} - {after}" if after else size
        bounds = f"{before}, {stop}" if before else stop
        if self.chance(self.variety):
            options = [
                *[(f"{stop} - 1, {before - 1}, -1", near)] * 2,
                (f"{before}, {stop}, {self.pick(2, 3, 'k + 1')}", near),
                (f"{stop} - 1, {before - 1}, -2", near),
            ]
            if not near:
                options += [
                    (f"{size} - k", [f"{i} + k"]),
                    (f"k, {size}", [f"{i} - k"]),
                    (f"max(0, -o), {size} - max(0, o)", [f"{i} + o"]),
                    (f"{size} // 2", [f"2 * {i}", f"2 * {i} + 1", f"{i} + {size} // 2"]),
                    *[(size, [f"-{i}", f"k - {i}", f"{size} - 2 - {i}"])]
                    * 2,  # which turn negative
                    (f"-{size}, 0", [f"{i} + {size}"]),
                    (f"-min({size}, 2), {size}", []),  # two elements come twice
                ]
            for outer in self.indices[-2:]:
                j = outer.name if outer.size == size else f"min({outer.name}, {size})"
                last = f"{j} - {after}" if after else j
                options += (3 if outer.size == size else 1) * [
                    (f"{before}, {last}", near),
                    (f"max({before}, {outer.name} + {self.pick(0, 1)}), {stop}", near),
                ]
                options += [(f"max({before}, {j} - 2), min({stop}, {j} + 3)", near)]
                options += [(f"{before} + {outer.name} % 2, {stop}, 2", near)]
            bounds, near = self.pick(*options)
        elif not near and self.chance(0.06):
            return self.enumerated(Index(i, size), write_body)
        return self.counted(Index(i, size, tuple(near)), bounds, write_body)

    def counted(self, index, bounds, write_body):
        with self.scope(index):
            self.spend()
            return [f"for {index.name} in range({bounds}):", *indented(write_body())]

    def enumerated(self, index, write_body):
        """Over the items of a vector, or the rows of a matrix."""
        rest = self.pick("", "", "m")
        name, item = (
            self.source(index.size + rest, may_be_flat=False),
            self.fresh("row" if rest else "v"),
        )
        with self.scope(index):
            if rest:
                self.shapes[item], self.bases[item] = rest, name
            else:
                self.scalars.append(item)
            return [f"for {index.name}, {item} in enumerate({name}):", *indented(write_body())]

    def nest(self, sizes, write_body, margins=None):
        if not sizes:
            return write_body()
        return self.loop(sizes[0], lambda: self.nest(sizes[1:], write_body, margins), margins)

    def in_any_order(self, shape):
        return "".join(self.random.sample(shape, len(shape))) if self.chance(0.3) else shape

    def repeated(self, write_body):
        return self.counted(Index(self.fresh("step"), "k"), self.pick("k", "k", "3"), write_body)

    @property
    def axes(self):
        return [index for index in self.indices if index.size != "k"]

    # Elements

    def subscript(self, size, index=None, shifted=0.5):
        own = [each for each in self.indices if each.size == size]
        if not own:
            return self.pick("0", "0", "-1", f"{size} // 2")
        index = index or own[-1]
        i, other = index.name, self.pick(*self.indices)
        if not self.chance(self.oddness):
            return self.pick(*index.near) if index.near and self.chance(shifted) else i
        return self.pick(
            *[lambda: self.lookup(index, size)] * 3,
            *[f"{size} - 1 - {i}", f"-1 - {i}", f"-{i}", f"{i} - 1", f"{i} - 1", f"{i} - k"],
            *[f"({i} + {self.pick(1, 'o', other.name)}) % {size}", f"{i} // 2", "0", "-1"],
            *[f"min({i} + 1, {size} - 1)", f"max({i} - 1, 0)", f"{i} * k % {size}"],
            self.pick(f"{i} + 1", f"{i} + o", f"{i} - {other.name}", other.name),  # may be too far
        )

    def at(self, name, *places):
        self.spend(2)
        if name not in self.flat:
            return f"{name}[{('][' if self.chance(0.05) else ', ').join(places)}]"
        (i, j), (height, width) = (f"({p})" if " " in p else p for p in places), self.shapes[name]
        if self.chance(self.oddness):
            return f"{name}[{self.pick(f'{j} * {height} + {i}', f'{i} * k + {j}', f'{i} + {j}')}]"
        return f"{name}[{i} * {width} + {j}]"

    def element(self, name, shifted=0.5):
        """Each axis takes a loop of its size, and mostly another than the axes before it."""
        free, places = self.axes[:: self.pick(1, 1, 1, -1)], []
        for size in self.shapes[name]:
            index = next((each for each in free if each.size == size), None)
            free = [each for each in free if each != index]
            places.append(self.subscript(size, index, shifted))
        return self.at(name, *places)

    def load(self):
        if self.targets and self.chance(self.feedback):
            return self.element(self.pick(*self.targets))
        axes = self.axes[-3:]
        chosen = [index for index in axes if self.chance(0.8)] or axes[-1:]
        return self.element(self.source("".join(index.size for index in chosen) or "n"))

    # Values

    def fault(self):
        """A small integer, or an error."""
        e, i = self.load(), self.pick(*(index.name for index in self.indices), "k")
        return self.pick(
            f"T(math.sqrt(abs(float({e}) % 128 - {SPIKE}) - 1) // 1)",
            f"T(math.log({SPIKE} - float({e})) > 0)",
            f"T(math.exp(8 * float({e})) > 2)",
            f"T(7 // int({e} != {SPIKE}))",
            f"T(1 / (float({e}) - {SPIKE}) > 0)",
            f"T(int({e}) % 5)",
            f"T(5 % ({i} - 3 * o) % 7)",
        )

    def value(self, depth=1):
        """A NumPy scalar, unless it is just a variable."""
        if depth <= 0:
            if self.chance(self.danger):
                return self.fault()
            return self.pick(*self.scalars) if self.scalars and self.chance(0.3) else self.load()

        def inner():
            return self.value(depth - self.pick(1, 1, 2))

        self.spend()
        weak = self.pick(self.number(), "k", *(f"{index.name} % 5" for index in self.indices))
        return self.pick(
            *[lambda: f"({inner()} {self.pick('+', '+', '-', '*')} {self.load()})"] * 6,
            lambda: f"({self.load()} {self.pick('+', '-', '*')} ({weak}))",
            lambda: f"({inner()} {'/ 3' if self.is_float else '// 3'})",
            lambda: f"abs({inner()})",
            lambda: f"T(math.sqrt(abs(float({self.load()}))) % 99)",
            lambda: f"{self.pick('min', 'max')}({inner()}, {inner()})",
            lambda: f"({inner()} if {self.test()} else {inner()})",
        )

    def term(self):
        if self.chance(self.danger):
            return self.fault()
        a = f"`{self.value(0) if self.scalars else self.load()}`"
        return self.pick(
            a,
            lambda: f"{a} * `{self.load()}`",
            lambda: f"{a} * `{self.load()}`",
            lambda: self.pick("({} - `{}`) ** 2", "abs({} - `{}`)").format(a, self.load()),
        )

    def test(self):
        def comparison():
            other = self.pick(self.number, self.number, self.load)
            return f"{self.value(0)} {self.pick('<', '>', '<=', '>=', '!=', '==')} {other}"

        i, j = (
            self.pick(*(index.name for index in self.indices or [Index("k", "k")])) for _ in "ij"
        )
        return self.pick(
            *[comparison] * 6,
            lambda: f"{comparison()} {self.pick('and', 'or')} {comparison()}",
            self.pick(f"{i} % 2 == 1", f"{i} > {self.pick(0, 'k')}", f"k > {self.pick(0, 1)}"),
            f"{i} {self.pick('!=', '<', '==')} {j if i != j else 'k'}",
        )

    # Statements

    def define(self, text):
        self.scalars.append(self.fresh("v"))
        return [f"{self.scalars[-1]} = {text}"]

    def store(self, name=None, value=None, shifted=0.1):
        element = self.element(name or self.pick(*self.targets), shifted)
        if value is None and self.chance(0.25):
            return [f"{element} :{self.pick('+', '+', '-')} {self.term()}"]
        return [f"{element} := {value or self.value(self.pick(1, 1, 2))}"]

    def when(self, write_body, write_other=None):
        lines = []
        for head, write in ((f"if {self.test()}:", write_body), ("else:", write_other)):
            with self.scope():
                lines += [head, *indented(write())] if write else []
        return lines

    def sometimes(self, write_body, share=0.25):
        return self.when(write_body) if self.chance(share) else write_body()

    def jump(self, share):
        if not self.chance(share):
            return []
        rare = f"{self.load()} == {self.pick(6, SPIKE, SPIKE)}"
        return self.pick(
            *[lambda: self.when(lambda: ["continue"])] * 3,
            lambda: self.when(lambda: ["break"]),
            [f"if {rare}:", "    break"],
            [f"if {rare}:", f"    return {self.indices[-1].name}"],
            [f"if {rare}:", "    raise KeyError(k)"],
            [f"assert not {rare}"],
        )

    # Marks

    def _names(self, text):
        return {self.bases.get(name, name) for name in re.findall(r"[a-z]+\d+", text)}

    def _is_among(self, text, written):
        if self.may_alias and not written.isdisjoint(self.arguments):
            written = written | set(self.arguments)
        return not written.isdisjoint(self._names(text))

    def _is_written(self, text):
        is_variable = re.search(r"\b[vs]\d", text)
        return bool(is_variable) or self._is_among(text, self.assigned | self._summed)

    def resolved(self, lines):
        for found in filter(None, map(_MARKED.fullmatch, lines)):
            written = self.assigned if found[3] == "=" else self._summed
            written |= self._names(found[2].partition("[")[0])
        return [self._resolved(re.sub("`([^`]*)`", self._term, line)) for line in lines]

    def _term(self, found):
        return (
            f"({found[1]} // 1 % 7)" if self.is_float and self._is_written(found[1]) else found[1]
        )

    def _resolved(self, line):
        if not (found := _MARKED.fullmatch(line)):
            return line
        indent, target, mark, value = found.groups()
        if mark == "=" and self.is_float and self._is_written(value):
            value = self.pick(f"({value}) % 7", f"0.25 * ({value}) + 1")
        elif mark != "=" and self.is_float and self._is_among(target, self.assigned):
            mark, value = "=", f"0.5 * {target} {mark} {value}"
        return f"{indent}{target} {mark.strip('=')}= {value}"
