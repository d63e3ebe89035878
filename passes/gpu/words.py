"""Arithmetic on sizes and indices, written with operators. All of them are non-negative."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import TypeAlias

from anyshape.dialect import types
from anyshape.dialect.access import Value
from anyshape.dialect.builder import Builder

THREADS = 256  # ASH_BLOCK_THREADS
WARP = 32

Operand: TypeAlias = "Word | Value | int"


def _operator(name: str, result: types.Type | None = None) -> Callable[[Word, Operand], Word]:
    return lambda a, b: a.like(a.builder.value(name, [a.ir, a.like(b).ir], result or a.ir.type))


class Word:
    """An `i64`, or a flag. Its ops go wherever its builder stands when they are written."""

    def __init__(self, builder: Builder, value: Operand) -> None:
        self.builder = builder
        self.ir: Value = value.ir if isinstance(value, Word) else builder.size(value)

    def like(self, value: Operand) -> Word:
        return Word(self.builder, value)

    __add__, __sub__, __mul__ = map(_operator, ("ash.add", "ash.subtract", "ash.multiply"))
    __floordiv__, __mod__ = _operator("arith.divui"), _operator("arith.remui")
    __lshift__, __rshift__ = _operator("arith.shli"), _operator("arith.shrui")
    __and__, __or__, __xor__ = (_operator(f"ash.bitwise_{name}") for name in ("and", "or", "xor"))
    at_most, at_least = _operator("ash.minimum"), _operator("ash.maximum")
    __lt__, equals = _operator("ash.less", types.FLAG), _operator("ash.equal", types.FLAG)

    def __gt__(self, other: Operand) -> Word:
        return self.like(other) < self

    def parts_of(self, size: Operand) -> Word:
        """How many parts of this size cover it."""
        return (self + (self.like(size) - 1)) // size

    def bits(self) -> Word:
        """The exponent of the least power of two that is not below it."""
        zeros = self.builder.value("math.ctlz", [(self.at_least(1) - 1).ir], types.SIZE)
        return self.like(64) - self.like(zeros)

    def choose(self, if_true: Operand, if_false: Operand) -> Word:
        options = (self.like(option).ir for option in (if_true, if_false))
        return self.like(self.builder.apply("select", self.ir, *options))

    def then(self, build: Callable[[], object]) -> None:
        def arm() -> None:
            build()

        self.builder.branch(self.ir, [], arm)

    def up_to(
        self,
        stop: Operand,
        step: Operand,
        carried: Sequence[Value],
        iteration: Callable[[Word, list[Value]], Sequence[Value]],
    ) -> list[Value]:
        """A loop that starts here."""
        bounds = [self.ir, self.like(stop).ir, self.like(step).ir]
        return self.builder.count(
            bounds, carried, lambda at, state: iteration(self.like(at), state)
        )

    def _quotient(self, size: Word) -> Word:
        """Division is slow, and merged axes often need none."""
        arms = (lambda: [self.like(0).ir]), (lambda: [(self // size).ir])
        return self.like(self.builder.branch((self < size).ir, [types.SIZE], *arms)[0])

    def digits(self, sizes: Sequence[Word]) -> list[Word]:
        """The indices of this position in C order."""
        indices, rest = [], self
        for size in reversed(sizes[1:]):
            quotient = rest._quotient(size)
            indices.append(rest - size * quotient)
            rest = quotient
        return [rest, *reversed(indices)][: len(sizes)]


def product(builder: Builder, sizes: Iterable[Operand]) -> Word:
    return reduce(Word.__mul__, sizes, Word(builder, 1))
