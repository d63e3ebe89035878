"""A kernel's accesses as addresses, and its domain as the nest that the runtime walks."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, blocks_of, body, made_by, uses, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import type_of
from anyshape.passes.kernels.anatomy import ACCESSES, indices_of, may_overlap, sizes_of

# As in abi.h.
ORDERED, _SHORT_ROWS, MAY_OVERLAP = 1, 2, 4
_IN_PLACE = 0x400
_USES = {"ash.load": 0x100, "ash.store": 0x200}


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
        stride = host.value("ash.stride", [ref], types.SIZE, axis=axis)
        terms: list[tuple[Value | int, Value]] = [(1, index)]
        if index in inside and (position := made_by(index, "ash.position")):
            first, *pairs = position.operands
            if inside.isdisjoint(pairs[::2]):
                terms = [(1, first), *zip(pairs[::2], pairs[1::2], strict=True)]
        for step, value in terms:
            scaled = host.multiply(step, stride)
            if value in inside:
                steps[value] = host.add(steps[value], scaled)
            else:
                start = host.add(start, host.multiply(scaled, value))
    return host.size(start), {index: host.size(step) for index, step in steps.items()}


class Nest:
    def __init__(self, host: Builder, kernel: Op) -> None:
        ops, axes = walk(kernel), list(body(kernel).arguments)
        inside = {result for op in ops[1:] for result in op.results}
        inside.update(value for op in ops for block in blocks_of(op) for value in block.arguments)
        self.rank = len(axes)
        self.addresses: dict[Op, Address] = {}
        self.counters: dict[Value, int] = {}  # the operand for each index that is used as a number
        self.words = sizes_of(kernel)
        self.is_banded = "banded" in kernel.attributes
        self._sizes: dict[Op, list[Value]] = {}  # of the inner loops that have been arranged
        self.uses: list[int] = []  # of each operand, as the runtime's `sweep` takes them

        operands: dict[tuple[object, ...], Address] = {}
        accesses = [op for op in ops if op.name in ACCESSES]
        for access in sorted(accesses, key=lambda op: not op.name.startswith("ash.store")):
            key = (may_overlap(kernel) and access.name, access.operands[0], *indices_of(access))
            if key not in operands:
                start, steps = address_of(host, access, inside)
                outer = [steps.pop(axis, None) for axis in axes]
                moves = any(step is not None for step in outer)
                operands[key] = Address(
                    start, self._add(host, start, outer) if moves else None, steps
                )
            address = self.addresses[access] = operands[key]
            if address.operand is not None:
                self.uses[address.operand] |= type_of(access.operands[0]).dtype.itemsize
                self.uses[address.operand] |= 0 if address.steps else _USES.get(access.name, 0)
        for key, address in operands.items():
            if key[0] == "ash.load" and ("ash.store", *key[1:]) in operands:
                self.uses[address.operand or 0] |= _IN_PLACE
        for axis in filter(self.is_used_as_number, axes):
            unit = [host.size(1) if other == axis else None for other in axes]
            self.counters[axis] = self._add(host, host.size(0), unit)

    def arrange(self, host: Builder, ordered: bool, short_rows: bool = False) -> None:
        """With `short_rows`, the last axis stays the densest even if it is short."""
        rank, kept = self.rank, list(range(len(self.words)))
        if self.is_banded:  # the first axis stays outermost, so its size and steps are left out
            rank -= 1
            kept = [k for k in kept if k and (k - self.rank) % (1 + self.rank) != 1]
        if rank > 1:
            flags = ORDERED * ordered + _SHORT_ROWS * short_rows
            words = [self.words[k] for k in kept]
            arranged = _arranged(host, words, rank, self.operands - len(self.counters), flags)
            for k, word in zip(kept, arranged, strict=True):
                self.words[k] = word

    def arrange_leaf(self, host: Builder, leaf: Op) -> None:
        """Sorts and merges the axes of an innermost loop, if they serve only in addresses."""
        indices = list(body(leaf).arguments)
        rank, zero = len(indices), host.size(0)
        if rank < 2 or self.is_banded or any(map(self.is_used_as_number, indices)):
            return
        own = (self.addresses[op] for op in walk(leaf) if op in self.addresses)
        addresses = list({id(address): address for address in own}.values())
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
