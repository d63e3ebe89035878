"""What the host's code needs around its kernels, on any target: polls and failing checks."""

from __future__ import annotations

from anyshape.dialect.access import Op, blocks_of, body, ops_of
from anyshape.dialect.builder import Builder


def add_poll(loop: Op) -> None:
    Builder.at_start(blocks_of(loop)[-1], loop.location).op("ash.poll")


def check_as_branch(check: Op) -> None:
    builder = Builder.before(check)

    def fail() -> None:
        for op in ops_of(body(check))[:-1]:
            builder.move(op)
        # Only an index that wraps around 64 bits and lands in range again comes this far.
        message = "an index does not fit in 64 bits"
        builder.op("ash.guard", [builder.flag(False)], error="OverflowError", message=message)

    builder.branch(check.operands[0], [], list, fail)
    check.erase()
