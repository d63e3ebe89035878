"""Random programs with state: containers, objects, draws, output, handlers and generators."""

import io
import random
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

_PREAMBLE = """\
import bisect, contextlib, heapq, itertools
from collections import Counter, defaultdict, deque
import numpy as np
import anyshape

gene = "GATTACA" * 5

def evens(values, limit):
    for place, value in enumerate(values):
        if place > limit:
            return
        if value % 2 == 0:
            yield int(value)

def counting(start):
    while True:
        yield start
        start = (start * 3 + 1) % 17

def depth(n, cost):
    if n <= 0:
        return cost
    return (depth(n - 2, cost + 1) + 2 * depth(n - 3, cost)) % 101

@contextlib.contextmanager
def bracket(s):
    s.count += 100
    try:
        yield
    finally:
        s.count = s.count % 1000 - 1

class Cell:
    def __init__(self, value, inner=None):
        self.value, self.inner, self.marks = value, inner, np.zeros(2)

    def total(self):
        return self.value + (0 if self.inner is None else self.inner.total())

def facts(cell):
    return cell.total(), cell.marks

@anyshape.host(returns="int")
def ask(s, number):
    s.count += 1
    return 7 // number

def program(x, a, k, s):
    u, v = k, 1
"""
# By name, how each variable is made, the statements that change it, and integers that it gives.
_VARIABLES = {
    "items": (
        "[]",
        "items.append(E)|items.pop()|items[E] = E|bisect.insort(items, E)"
        "|items[E:E] = items[:E % 3]|items[::E] = items[::-1]|del items[E::E]",
        "len(items)|items[E]|sum(items) % 50",
    ),
    "pairs": (
        "[(0, 1)]",
        "heapq.heappush(pairs, (E, E))|u, v = heapq.heappop(pairs)",
        "pairs[0][1]",
    ),
    "rows": (
        "[[0]]",
        "rows.append([E])|rows[E].append(E)|rows[E][E] = E|rows[-1].pop()",
        "len(rows[E])|rows[E][-1]",
    ),
    "table": (
        "{}",
        "table[E] = E|table[E] += 1|del table[E]|table.pop(E, 0)|table.setdefault(E, E)",
        "table[E]|table.get(E, -1)|len(table)|int(E in table)|sum(table.values()) % 50",
    ),
    "groups": ("defaultdict(list)", "groups[E, 1].append(E)", "len(groups[E, 1])|len(groups)"),
    "counts": ("Counter()", "counts[E] += E % 9", "counts[E]|counts.total()"),
    "seen": (
        "set()",
        "seen.add(E)|seen.add(E % 9 * 8)|seen.discard(E)|seen.remove(E)|v = seen.pop()",
        "int(E in seen)|len(seen)|max(seen)",
    ),
    "queue": (
        "deque()",
        "queue.append(E)|queue.appendleft(E)|u = queue.popleft()|queue.pop()|queue.rotate(E)",
        "len(queue)|queue[E]",
    ),
    "frames": ("[]", "frames.append(x[:E] * 2)|frames.append(x + E)", "len(frames[E])"),
    "notes": ("[]", "notes.append({'at': E, 'text': f'{E:03d}'})", "len(notes)"),
    "cells": (
        "[Cell(1)]",
        "cells.append(Cell(E))|cells.append(cells[E])|cells[E].value += E|cells.pop(E)"
        "|cells.insert(E, Cell(E, cells[E]))|cells[E].marks[E] += 1|cells[E].marks = x[:2]"
        "|cells.sort(key=Cell.total)|cells.reverse()|cells.remove(cells[E])|del cells[E:E]",
        "len(cells)|cells[E].total() % 9|int(cells[E] is cells[E])|int(cells[E].marks.sum()) % 7",
    ),
    "nested": (
        "defaultdict(set)",
        "nested[E].add(E)|nested[E].discard(E)|nested[E] = nested[E]|nested[E] -= nested[E]",
        "len(nested[E])|int(E in nested[E])|len(nested[E] & nested[E])",
    ),
    "shared": (
        "[[0, 1], [2]]",
        "shared.append(shared[E])|shared[E].append(E)|shared[E] = [E, E]|shared[E][E] = E"
        "|shared[E:E] = shared[:E % 3]|shared.sort()",
        "len(shared[E])|shared[E][E]|int(shared[E] == shared[E])",
    ),
    "stream": ("counting(k)", "next(stream)", "next(stream)"),
    "odd": ("(int(n) for n in a if n % 2)", "next(odd, 0)", "next(odd, -1)"),
    "runs": (
        "itertools.groupby(a.tolist(), lambda n: n > 2)",
        "u = sum(next(runs, (0, ()))[1])|v = int(next(runs, (2, ()))[0])",
        "max(next(runs, (0, ()))[1], default=-1)",
    ),
    "fixed": (
        "tuple(int(n) for n in a if n)",
        "u = sum(fixed[E:] + (E,))|v = fixed.index(E)",
        "fixed[E]|len(fixed[:E])|int(E in fixed)",
    ),
    "letters": (
        "[]",
        "letters.append(gene[E])|letters.pop()",
        "int(letters[E] == gene[E])|ord(gene[E]) % 7",
    ),
}
_SHOWN = {"stream": "next(stream)", "cells": "[facts(cell) for cell in cells]"}
_SHOWN |= {"odd": "next(odd, 0)", "runs": "next(runs, (2,))[0]"}
_STATEMENTS = """
    u = E|v = E|x[E] += E|x[:E] *= -1|s.count += E|s.level = s.level / 2 + E|s.log.append(E)
    |s.table[E][E] += E|s.table[E].append(E)|s.flock[E].value += E|s.flock.append(s.flock[E])
    |s.grid = s.grid[:E] + 1|s.grid = np.append(s.grid, E)|s.grid += x.sum()|s.rng.shuffle(a)
    |x[...] = s.rng.integers(0, 9, len(x))|s.level = s.rng.normal(0, abs(E))
    |print(E, f'{s.level:.3f}', x[:3], file=s.out)|assert E != 3, f'at {E}'
"""
_INTEGERS = """
    u|v|k|len(x)|int(a[E])|(E + E) % 7|E - 2|12 // E|s.count % 5|len(s.grid)|len(s.log)|ask(s, E)
    |sum(map(sum, s.table)) % 7|sum(each.value for each in s.flock) % 7
    |int(s.rng.integers(5))|int(s.rng.random() < 0.5)|depth(E % 9, E)|sum(evens(a, E)) % 6
"""
_ERRORS = ("IndexError", "LookupError", "(KeyError, ValueError)", "ArithmeticError", "Exception")


def _options(text):
    return [each.strip() for each in text.split("|")]


@dataclass
class Member:
    value: int
    name: str


def _table():
    return [[row] * (row % 3) for row in range(101)]


def _flock():
    return [Member(k % 5, "ab"[k % 2]) for k in range(33)]


class State:
    def __init__(self, seed):
        self.count, self.level, self.grid, self.log = 0, 0.5, np.zeros(2), []
        self.table, self.flock = _table(), _flock()
        self.rng, self.out = np.random.default_rng(seed), io.StringIO()

    def _changes(self):
        pairs = (zip_longest(self.table, _table()), zip_longest(self.flock, _flock()))
        return [[(k, now) for k, (now, then) in enumerate(each) if now != then] for each in pairs]

    def _facts(self):
        drawn, printed = self.rng.bit_generator.state["state"], self.out.getvalue()
        return (
            self.count,
            self.level,
            self.grid.tolist(),
            self.log,
            self._changes(),
            drawn,
            printed,
        )

    def __eq__(self, other):
        return self._facts() == other._facts()

    def __repr__(self):
        return repr(self._facts())


class ScriptProgram:
    def __init__(self, seed):
        self.seed, self._draw = seed, random.Random(seed)
        self.specs = ["f64[n]", "i64[n]", int, State(0)]
        self._names = self._draw.sample(list(_VARIABLES), self._draw.randint(1, 2))
        made = [f"{name} = {_VARIABLES[name][0]}" for name in self._names]
        shown = [_SHOWN.get(name, name) for name in self._names]
        body = ["for i in range(len(a)):", *self._indented(self._guarded(1, True)), *self._block(2)]
        lines = [*made, *body, f"return u, v, {', '.join(shown)}"]
        self.text = _PREAMBLE + "\n".join(self._indented(lines)) + "\n"

    def calls(self):
        draw = np.random.default_rng(self.seed)
        return [
            (
                draw.integers(-2, 7, n) * 1.0,
                draw.integers(-2, 7, n),
                int(draw.integers(5)),
                State(n),
            )
            for n in (0, 1, 2, 3, 5, 8, 13, 21, 60)
        ]

    @staticmethod
    def _indented(lines):
        return [f"    {line}" for line in lines]

    def _filled(self, template, depth=2):
        first, *others = template.replace("Error", "\0").split("E")
        return (first + "".join(self._integer(depth) + rest for rest in others)).replace(
            "\0", "Error"
        )

    def _integer(self, depth):
        pick = self._draw.choice
        if not depth or self._draw.random() < 0.45:
            return pick(["u", "v", "k", "0", "1", "(-1)", "int(s.rng.integers(-1, 6))"])
        own = _VARIABLES[pick(self._names)][2]
        return f"({self._filled(pick(_options(pick([own, _INTEGERS]))), depth - 1)})"

    def _block(self, depth, in_loop=False):
        count = self._draw.randint(1, 3)
        return [line for _ in range(count) for line in self._statement(depth, in_loop)]

    def _guarded(self, depth, in_loop):
        pick, inner = self._draw.choice, lambda: self._indented(self._block(depth - 1, in_loop))
        lines = ["try:", *self._indented(self._block(depth, in_loop))]
        lines += [f"except {pick(_ERRORS[-1:] * 4 + _ERRORS)}:", *inner()]
        for clause in ("else:", "finally:"):
            lines += [clause, *inner()] if self._draw.random() < 0.2 else []
        return lines

    def _statement(self, depth, in_loop):
        pick = self._draw.choice
        if depth <= 0 or self._draw.random() < 0.6:
            own = _VARIABLES[pick(self._names)][1]
            return [self._filled(pick(_options(pick([own, own, _STATEMENTS]))))]

        def inner(looping=in_loop):
            return self._indented(self._block(depth - 1, looping))

        match self._draw.randrange(7):
            case 0:
                return self._guarded(depth - 1, in_loop)
            case 1:
                return [self._filled("if E > E:"), *inner(), "else:", *inner()]
            case 2:
                header = pick(["for j in range(E % 4):", "for v in evens(a, E % 9):"])
                return [self._filled(header), *inner(True)]
            case 3:
                cases = ["case (0 | 1, _):", *inner(), "case (u, 2) if u > 1:", *inner()]
                return [self._filled("match E, E:"), *self._indented(cases)]
            case 4:
                return [
                    f"with {pick(['bracket(s)', 'contextlib.suppress(LookupError)'])}:",
                    *inner(),
                ]
        ways = ["raise ValueError(E)", "return E", *["break", "continue"] * 2 * in_loop]
        return [self._filled("if E == 2:"), f"    {self._filled(pick(ways))}"]
