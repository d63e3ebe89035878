"""A kernel's accesses as addresses, and its domain as the nest that the runtime walks."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, body, ops_of, walk
from anyshape.dialect.builder import Builder, is_number, known
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import made_by, uses
from anyshape.passes.analysis.accesses import (
    ACCESSES,
    LOADS,
    defined_in,
    element_of,
    enclosing,
    indices_of,
    may_coincide,
)
from anyshape.passes.analysis.indices import ranges_of
from anyshape.passes.kernels.anatomy import may_overlap, sizes_of

# As in abi.h.
ORDERED, _SHORT_ROWS, MAY_OVERLAP, IN_STRIPS, SEARCHES = 1, 2, 4, 8, 16
READS, _WRITES, _IN_PLACE = 0x100, 0x200, 0x400
_USES = {"ash.load": READS, "ash.store": _WRITES}


@dataclass
class Address:
    """An operand of the nest, or else `start`, plus step * index for what the nest lacks."""

    start: Value
    operand: int | None
    steps: dict[Value, Value]


def address_of(host: Builder, access: Op, inside: set[Value]) -> tuple[Value, dict[Value, Value]]:
    """A start, and a step in bytes for each index that is among the values `inside` a kernel."""
    ref = access.operands[0]
    start: Value | int = host.value("ash.address", [ref], types.SIZE)
    steps: dict[Value, Value | int] = defaultdict(int)
    for axis, index in enumerate(indices_of(access)):
        stride = _stride(host, ref, axis)
        terms: list[tuple[Value | int, Value]] = [(1, index)]
        position = made_by(index, "ash.position")
        if position is not None and inside.isdisjoint(position.operands[1::2]):
            first, *pairs = position.operands
            terms = [(1, first), *zip(pairs[::2], pairs[1::2], strict=True)]
        for step, value in terms:
            scaled = host.multiply(step, stride)
            if value in inside:
                steps[value] = host.add(steps[value], scaled)
            else:
                start = host.add(start, host.multiply(scaled, value))
    return host.size(start), {index: host.size(step) for index, step in steps.items()}


def _stride(host: Builder, ref: Value, axis: int) -> Value | int:
    """Of an array that has elements. An empty one's are 0, which LLVM could not rule out."""
    alloc, kind = made_by(ref, "ash.alloc"), type_of(ref)
    step = known(alloc.operands[kind.rank + axis]) if alloc else None
    return step * kind.dtype.itemsize if isinstance(step, int) else host.stride(ref, axis)


@dataclass
class Row:
    """What a point walks in a single inner loop, or in several of the same length."""

    ref: Value
    operand: int
    length: Value
    step: Value
    use: int  # whether its first access reads, and whether any writes

    @property
    def itemsize(self) -> int:
        return int(type_of(self.ref).dtype.itemsize)


class Nest:
    def __init__(self, host: Builder, kernel: Op) -> None:
        ops, self._axes = walk(kernel), list(body(kernel).arguments)
        self.inside = inside = defined_in(kernel)
        self.rank, self.per_point = len(self._axes), ops_of(body(kernel))
        self.addresses: dict[Op, Address] = {}
        self.counters: dict[Value, int] = {}  # the operand for each index that is used as a number
        self.words = sizes_of(kernel)
        self.uses: list[int] = []  # of each operand, as the runtime's `sweep` takes them
        self.rereads_rows = False  # an inner loop loads the same for all points along some axis
        self._sizes: dict[Op, list[Value]] = {}  # of the inner loops that have been arranged
        self._lengths = {  # of the inner loops that have one axis, by its index
            counter: stop
            for ranges in map(ranges_of, ops[1:])
            for counter, first, stop in (ranges if len(ranges) == 1 else ())
            if is_number(first, 0) and stop not in inside
        }
        accesses = [op for op in ops if op.name in ACCESSES]
        self._add_operands(host, accesses, inside, may_overlap(kernel))
        for operand in self._pinned_operands(kernel, accesses):
            self.uses[operand] &= ~(READS | _WRITES)
        self.rows = self._find_rows(host, kernel, accesses, inside)
        for axis in filter(self.is_used_as_number, self._axes):
            unit = [host.size(1) if other == axis else None for other in self._axes]
            self.counters[axis] = self._add(host, host.size(0), unit)

    def _add_operands(
        self, host: Builder, accesses: list[Op], inside: set[Value], overlaps: bool
    ) -> None:
        """Stores come first. Where they may overlap the loads, the two share no operand."""
        operands: dict[tuple[object, ...], int] = {}
        for access in sorted(accesses, key=lambda op: op.name in LOADS):
            start, steps = address_of(host, access, inside)
            outer = [steps.pop(axis, None) for axis in self._axes]
            if all(step is None for step in outer):
                self.addresses[access] = Address(start, None, steps)
                continue
            place = (access.operands[0], *map(self._key_of, indices_of(access)))
            key = (overlaps and access.name, *place)
            if key not in operands:
                operands[key] = self._add(host, start, outer)
            self.addresses[access] = Address(start, operands[key], steps)
            use = type_of(access.operands[0]).dtype.itemsize
            use |= 0 if steps else _USES.get(access.name, 0)
            is_target = key[0] == "ash.load" and ("ash.store", *place) in operands
            self.uses[operands[key]] |= use | _IN_PLACE * is_target
            self.rereads_rows |= bool(steps) and any(step is None for step in outer)

    def _key_of(self, index: Value) -> object:
        """The same for the indices of inner loops that have the same length."""
        if position := made_by(index, "ash.position"):
            return tuple(map(self._key_of, position.operands))
        return ("within", self._lengths[index]) if index in self._lengths else index

    def _pinned_operands(self, kernel: Op, accesses: list[Op]) -> set[int]:
        """Those that the runtime may not copy: a point may skip one, or also reach its element
        through another, or the code gathers it faster."""
        pinned = [op for op in accesses if op.name not in _USES or op.parent != kernel]
        pinned += [op for op in accesses if "alternate" in op.attributes]
        for store in (op for op in accesses if op.name not in LOADS and not may_overlap(kernel)):
            own = self.addresses[store].operand
            for other in (op for op in accesses if op.operands[0] == store.operands[0]):
                is_other = self.addresses[other].operand != own
                if is_other and may_coincide(element_of(store), element_of(other)):
                    pinned += [store, other]
        return {operand for op in pinned if (operand := self.addresses[op].operand) is not None}

    def _find_rows(
        self, host: Builder, kernel: Op, accesses: list[Op], inside: set[Value]
    ) -> list[Row]:
        """Those that the runtime may copy: an array that is written must be just one row."""
        rows: dict[int, Row] = {}
        users: dict[Value, set[int | None]] = defaultdict(set)
        refused: set[int | None] = set()
        for access in accesses:
            ref, address = access.operands[0], self.addresses[access]
            users[ref].add(address.operand)
            index, *others = address.steps or [ref]
            around = list(map(ranges_of, enclosing(access, [kernel])[:-1]))
            bounds = [(first, stop) for ranges in around for _, first, stop in ranges]
            is_certain = all(around) and inside.isdisjoint(b for pair in bounds for b in pair)
            is_certain &= access.name in _USES and (len(bounds) == 1 or access.name in LOADS)
            if address.operand is None or others or index not in self._lengths or not is_certain:
                refused.add(address.operand)
                continue
            length, use = self._lengths[index], _USES[access.name]
            # If a loop around it is empty, the row need not be in range.
            runs = [host.apply("less", first, stop) for first, stop in bounds]
            length = host.apply("select", host.all_of(*runs), length, 0)
            row = Row(ref, address.operand, length, address.steps[index], use)
            if (known := rows.setdefault(row.operand, row)) is not row:
                known.use |= use & _WRITES
                known.length = host.apply("maximum", known.length, length)
        for ref in {op.operands[0] for op in accesses if op.name not in LOADS}:
            refused |= users[ref] if len(users[ref]) > 1 else set()
        return [row for row in rows.values() if row.operand not in refused]

    def arrange(self, host: Builder, ordered: bool, short_rows: bool = False) -> None:
        """With `short_rows`, the last axis stays the densest even if it is short."""
        if self.rank > 1:
            flags, addresses = ORDERED * ordered + _SHORT_ROWS * short_rows, self.operands
            self.words = _arranged(
                host, self.words, self.rank, addresses - len(self.counters), flags
            )

    def arrange_leaf(self, host: Builder, leaf: Op) -> None:
        """Sorts and merges the axes of an innermost loop, if they serve only in addresses."""
        indices = list(body(leaf).arguments)
        rank, zero = len(indices), host.size(0)
        if rank < 2 or any(map(self.is_used_as_number, indices)):
            return
        if not self.inside.isdisjoint(sizes_of(leaf)):
            return
        addresses = [self.addresses[op] for op in walk(leaf) if op in self.addresses]
        words = sizes_of(leaf)
        for address in addresses:
            words += [zero, *(address.steps.get(index, zero) for index in indices)]
        words = _arranged(host, words, rank, len(addresses), _SHORT_ROWS)
        self._sizes[leaf] = words[:rank]
        for number, address in enumerate(addresses, start=1):
            address.steps.update(zip(indices, words[number * (1 + rank) :], strict=False))

    def sizes_of(self, loop: Op) -> list[Value]:
        return self._sizes.get(loop) or sizes_of(loop)

    @property
    def operands(self) -> int:
        return len(self.uses)

    @property
    def row_length(self) -> Value:
        return self.words[self.rank - 1]

    def step_in_row(self, operand: int) -> Value:
        return self.words[self.rank + operand * (1 + self.rank) + self.rank]

    def _add(self, host: Builder, start: Value, steps: list[Value | None]) -> int:
        self.words += [start, *(host.size(0) if step is None else step for step in steps)]
        self.uses.append(0)
        return self.operands - 1

    def is_used_as_number(self, index: Value) -> bool:
        for user, number in uses(index):
            if user.name == "ash.position":
                if self.is_used_as_number(user.result):
                    return True
            elif user not in self.addresses or number < len(user.operands) - len(indices_of(user)):
                return True
        return False


def _arranged(
    host: Builder, words: list[Value], rank: int, addresses: int, flags: int
) -> list[Value]:
    settings = {"rank": rank, "addresses": addresses, "flags": flags}
    return list(host.op("ash.arrange", words, [types.SIZE] * len(words), 0, **settings).results)
