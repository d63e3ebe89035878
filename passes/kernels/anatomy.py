"""What several passes ask of a kernel: its loops, and the work in its ops."""

from __future__ import annotations

from anyshape.dialect.access import Op, attribute, body, ops_of
from anyshape.dialect.builder import Builder
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.types import type_of

KERNELS = ("ash.kernel", "ash.fold")
TIMED = (*KERNELS, "ash.gemm")
INNER_LOOPS = ("ash.each", "ash.fold")


def inner_loops(op: Op) -> list[Op]:
    return [inner for inner in ops_of(body(op)) if inner.name in INNER_LOOPS]


def mark(kernel: Op) -> None:
    """Lets a profile find the kernel by the number that the report has given it, if any."""
    number = attribute(kernel, "number") if "number" in kernel.attributes else -1
    Builder.before(kernel).op("ash.mark", number=number)


def instructions(op: Op) -> int:
    """Roughly, for one element."""
    if op.name not in ELEMENTWISE:
        return 0
    is_complex = type_of(op.operands[-1]).dtype.kind == "c"
    return ELEMENTWISE[op.name].cost * (4 if is_complex else 1)
