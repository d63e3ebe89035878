"""Where the elements of a matmul's factors lie, so that any views of them are read in place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from anyshape.dialect import types
from anyshape.dialect.access import Value
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import DType, type_of
from anyshape.passes.codegen.words import WORD
from anyshape.passes.gpu.schedules import for_each, ptr_load, ptr_store, scratch
from anyshape.passes.gpu.words import Word, product
from anyshape.passes.kernels.building import shape_of


class Factor(NamedTuple):
    """Its lines are the rows of the left factor, or the columns of the right one."""

    dtype: DType
    start: Word
    steps: list[Word]  # along the leading axes, and then from line to line
    summed: list[Word]  # the steps along the summed axes
    table: Word | None = None  # the offset of each term, if there are several such axes
    is_shared: bool = False  # it lies in the block's shared memory

    def line_at(self, indices: Sequence[Word]) -> Word:
        return sum(map(Word.__mul__, indices, self.steps), self.start)

    def load(self, line: Word, first: Word, k: Word) -> Value:
        """The term `first + k`. What does not depend on `first` can leave its loop."""
        if self.table is None:
            address = line + k * self.summed[0] + first * self.summed[0]
        else:
            address = line + k.like(ptr_load(self.table + (first + k) * WORD, k.ir))
        name = "ash.shared_load" if self.is_shared else "ash.ptr_load"
        return k.builder.value(name, [address.ir], types.scalar(self.dtype))


class Product(NamedTuple):
    """Matrices that share their right factors are stacked, and have `height` rows together."""

    left: Factor
    rights: list[Factor]  # one for each of the products that have this left factor
    row_shape: list[Word]  # the leading sizes, and then the rows of one matrix
    height: Word
    depth: Word
    columns: Word

    @property
    def stacks(self) -> Word:
        return product(self.height.builder, self.row_shape) // self.height.at_least(1)

    def right(self, number: Word) -> Factor:
        def chosen(*options: Word) -> Word:
            word = options[0]
            for other, option in enumerate(options[1:], start=1):
                word = number.equals(other).choose(option, word)
            return word

        words = ([each.start, *each.summed, *each.steps] for each in self.rights)
        (start, *steps), first = map(chosen, *words), self.rights[0]
        depth = len(first.summed)
        return first._replace(start=start, summed=steps[:depth], steps=steps[depth:])

    def indices_of(self, row: Word) -> list[Word]:
        """Of one among the rows of all stacks. With no branch, LLVM shares equal divisions."""
        indices = []
        for size in reversed(self.row_shape[1:]):
            indices.append(row % size)
            row = row // size
        return [row, *reversed(indices)]


@contextmanager
def product_of(builder: Builder, a: Value, bs: Sequence[Value], rank: int) -> Iterator[Product]:
    """For the launches inside. `rank` is that of the result. Several right factors have one shape,
    and only one summed axis."""
    sizes = [Word(builder, size) for size in shape_of(builder, a)]
    left = factor_of(builder, a, rank, rank - 2)
    rights = [factor_of(builder, b, rank, len(sizes) - 1) for b in bs]
    row_shape, summed = sizes[: rank - 1], sizes[rank - 1 :]
    height, is_shared = row_shape[-1], Word(builder, builder.flag(True))
    for axis in reversed(range(rank - 2)):
        for right in rights:
            is_shared &= right.steps[axis].equals(0) | row_shape[axis].equals(1)
        height *= is_shared.choose(row_shape[axis], 1)
    depth, columns = product(builder, summed), Word(builder, shape_of(builder, bs[0])[-1])
    if len(summed) == 1:
        yield Product(left, rights, row_shape, height, depth, columns)
        return
    [right] = rights
    with scratch(builder, types.I64, depth * 2) as start:
        tables = start, start + depth * WORD

        def fill(k: Word) -> None:
            indices = k.digits(summed)
            for factor, table in zip((left, right), tables, strict=True):
                offset = sum(map(Word.__mul__, indices, factor.summed), k.like(0))
                ptr_store(table + k * WORD, offset.ir)

        for_each(depth, fill)
        with_tables = left._replace(table=tables[0]), [right._replace(table=tables[1])]
        yield Product(*with_tables, row_shape, height, depth, columns)


def factor_of(builder: Builder, ref: Value, rank: int, line_axis: int) -> Factor:
    kind = type_of(ref)
    steps = [Word(builder, builder.stride(ref, axis)) for axis in range(kind.rank)]
    line, start = steps.pop(line_axis), builder.value("ash.address", [ref], types.SIZE)
    return Factor(kind.dtype, Word(builder, start), [*steps[: rank - 2], line], steps[rank - 2 :])
