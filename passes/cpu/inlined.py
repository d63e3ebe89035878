"""A kernel that `inline-small` has marked, with one masked vector loop for each dense row."""

from __future__ import annotations

from anyshape.dialect.access import Value, body, walk
from anyshape.dialect.builder import is_number
from anyshape.dialect.types import type_of
from anyshape.passes.cpu.launches import Launch


class Inlined(Launch):
    """The steps along the lanes are constants, so no code is made for other strides."""

    def emit(self) -> list[Value]:
        nest, host = self.nest, self.builder
        self._across, self._streamed = "inline" in self.kernel.attributes, set()
        steps = [nest.step_in_row(operand) for operand in range(nest.operands)]
        for loop in (op for op in walk(self.kernel) if "inline" in op.attributes):
            index = body(loop).arguments[-1]
            for access in filter(nest.addresses.__contains__, walk(loop)):
                address = nest.addresses[access]
                itemsize = host.size(type_of(access.operands[0]).dtype.itemsize)
                if index in address.steps and not is_number(address.steps[index], 0):
                    address.steps[index] = itemsize
                elif self._across and address.operand is not None:
                    steps[address.operand] = itemsize
        block = [nest.words[0], nest.row_length]
        for operand, step in enumerate(steps):
            block += [*nest.words[nest.rank + operand * (1 + nest.rank) :][:2], step]
        return self._block(block, None)

    def _stands_still(self, operand: int) -> bool:
        return is_number(self.nest.step_in_row(operand), 0)
