"""Integer arithmetic as polynomials, which is how every pass reads an index or a loop bound."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import reduce
from operator import add, mul
from typing import Any, TypeAlias

from anyshape.dialect.access import Op, Value, body
from anyshape.dialect.usedef import constant_of, producer
from anyshape.dialect.views import View

Atom: TypeAlias = Any  # a value that is not looked into, or a `Span`

# Past these limits a value is an atom. Small numbers also keep a wrap-around from being mistaken
# for a distance.
_MAX_DEPTH = 10
_MAX_TERMS = 10
_MAX_COEFFICIENT = 1 << 16
_MAX_CONSTANT = 1 << 48

INDEXED_LOOPS = ("scf.for", "ash.kernel", "ash.forall", "ash.reduction")


class Span:
    """Stands for every index below `size`, or with no size, for any at all."""

    def __init__(self, size: Value | None = None) -> None:
        self.size = size


class Monomial(tuple[Atom, ...]):
    """A product of atoms. Their order is kept for the code that is generated, and not compared."""

    def __hash__(self) -> int:
        return sum(map(hash, self))

    def __eq__(self, other: Any) -> bool:
        return self is other or sorted(map(hash, self)) == sorted(map(hash, other))


_ONE = Monomial()


class Index:
    """A sum of monomials, each times an integer."""

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        sums: dict[Monomial, int] = {}
        for monomial, number in terms:
            sums[monomial] = sums.get(monomial, 0) + number
        self.terms = {monomial: number for monomial, number in sums.items() if number}
        self._hash = hash(frozenset(self.terms.items()))

    @classmethod
    def of(cls, item: Atom) -> Index:
        """An integer, or an atom."""
        return cls([(_ONE, item) if isinstance(item, int) else (Monomial([item]), 1)])

    def __add__(self, other: Index | int) -> Index:
        return Index([*self.terms.items(), *_index(other).terms.items()])

    def __sub__(self, other: Index | int) -> Index:
        return self + _index(other) * -1

    def __mul__(self, other: Index | int) -> Index:
        mine, others = self.terms.items(), _index(other).terms.items()
        return Index((Monomial(a + b), m * n) for a, m in mine for b, n in others)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    @property
    def number(self) -> int | None:
        """Its value, if it is a constant."""
        return None if any(self.terms) else self.terms.get(_ONE, 0)

    @property
    def atoms(self) -> dict[Atom, None]:
        return {atom: None for monomial in self.terms for atom in monomial}

    def split(self, atom: Atom) -> tuple[Index, Index]:
        """`step` and `rest` such that this is `step * atom + rest`, with no `atom` in `rest`."""
        step, rest, key = [], [], hash(atom)
        for monomial, number in self.terms.items():
            place = next((k for k, each in enumerate(monomial) if hash(each) == key), None)
            if place is None:
                rest.append((monomial, number))
            else:
                step.append((Monomial(monomial[:place] + monomial[place + 1 :]), number))
        return Index(step), Index(rest)

    def substitute(self, mapping: Mapping[Atom, Index]) -> Index:
        products = (
            reduce(mul, (mapping.get(atom) or Index.of(atom) for atom in monomial), _index(number))
            for monomial, number in self.terms.items()
        )
        return reduce(add, products, Index())

    def uses_any(self, atoms: Container[Atom]) -> bool:
        return any(isinstance(atom, Span) or atom in atoms for atom in self.atoms)


def _index(item: Index | int) -> Index:
    return Index.of(item) if isinstance(item, int) else item


def index_of(value: Value | int, within: Container[Value] | None = None) -> Index:
    """With `within`, only those values are looked into."""
    seen: dict[Value, Index] = {}

    def read(value: Value, depth: int) -> Index:
        if value not in seen:
            found = expand(value, depth)
            seen[value] = found if found is not None and _is_small(found) else Index.of(value)
        return seen[value]

    def expand(value: Value, depth: int) -> Index | None:
        op = producer(value)
        name = "" if op is None else op.name
        if name == "ash.constant":
            return Index.of(constant_of(value))
        if op is None or name not in _ARITHMETIC or not depth:
            return None
        if within is not None and value not in within:
            return None
        found: Index = _ARITHMETIC[name](*(read(each, depth - 1) for each in op.operands))
        return found

    return Index.of(value) if isinstance(value, int) else read(value, _MAX_DEPTH)


_ARITHMETIC: dict[str, Any] = {
    "ash.add": Index.__add__,
    "ash.subtract": Index.__sub__,
    "ash.multiply": Index.__mul__,
    "ash.negative": lambda a: a * -1,
    "ash.position": lambda start, *pairs: sum(map(mul, pairs[::2], pairs[1::2]), start),
}


def _is_small(index: Index) -> bool:
    return len(index.terms) <= _MAX_TERMS and all(
        len(monomial) <= 3 and abs(number) <= (_MAX_COEFFICIENT if monomial else _MAX_CONSTANT)
        for monomial, number in index.terms.items()
    )


def through(view: View, point: Sequence[Index], within: Container[Value] | None) -> list[Index]:
    """The subscripts in a view's source that stand for a point of its result."""
    outer = [index_of(start, within) for start in view.starts]
    for source, result, step in view.terms:
        outer[source] += point[result] * index_of(step, within)
    return outer


def ranges_of(loop: Op) -> list[tuple[Value, Value | int, Value]]:
    """Each index of a loop, its first value, and the value that it stays below."""
    if loop.name not in INDEXED_LOOPS:
        return []
    indices, operands = list(body(loop).arguments), list(loop.operands)
    if loop.name == "scf.for":
        return [(indices[0], operands[0], operands[1])]
    sizes = operands[-len(indices) :]
    return [(index, 0, size) for index, size in zip(indices, sizes, strict=True)]


def extreme(index: Index, loops: Iterable[Op], highest: bool) -> Index | None:
    """A bound on an index over these loops, innermost first. None if its direction is unknown."""
    for loop in loops:
        for counter, first, stop in ranges_of(loop):
            step, rest = index.split(counter)
            if step.number is None:
                return None
            end = index_of(stop) - 1 if (step.number > 0) == highest else index_of(first)
            index = rest + step * end
    return index
