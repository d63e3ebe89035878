"""`thread-kernels`: gives kernels and shared loops to the runtime's threads, and polls to loops."""

from __future__ import annotations

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, attribute, blocks_of, body, ops_of
from anyshape.dialect.builder import Builder
from anyshape.dialect.dims import INT_MAX
from anyshape.dialect.usedef import replace
from anyshape.passes.analysis.accesses import ACCESSES
from anyshape.passes.codegen.host import add_poll, check_as_branch
from anyshape.passes.codegen.nests import address_of
from anyshape.passes.cpu.inlined import Inlined
from anyshape.passes.cpu.launches import Launch, at_address
from anyshape.passes.cpu.packed_launches import launch_tiles
from anyshape.passes.cpu.runs import is_tight, tighten
from anyshape.passes.kernels.anatomy import KERNELS, is_inlined, is_timed, mark
from anyshape.passes.structure import LOOPS
from anyshape.runtime.targets import Target


def thread_kernels(function: Op, target: Target) -> None:
    _map_block(body(function), target)


def _map_block(block: ir.Block, target: Target, is_marked: bool = False) -> None:
    for op in ops_of(block):
        if is_timed(op) and not is_marked:
            mark(op)
        if op.name in KERNELS and is_inlined(op):
            replace(op, Inlined(op, target).emit())
        elif op.name in KERNELS:
            replace(op, Launch(op, target).emit())
        elif op.name == "ash.packed_kernel":
            launch_tiles(op, target)
        elif op.name in ACCESSES:
            builder = Builder.before(op)
            replace(op, at_address(builder, op, address_of(builder, op, set())[0], {}))
        elif is_tight(op):
            _map_block(body(op), target)
            tighten(op)
        elif len(op.regions):
            markers = [inner for inner in ops_of(body(op)) if inner.name == "ash.share"]
            if op.name in LOOPS and "short" not in op.attributes:
                add_poll(op)
            for inner in blocks_of(op):
                _map_block(inner, target, is_marked or is_timed(op))
            for marker in markers:
                _share(op, marker)
            if op.name == "ash.check":
                check_as_branch(op)


def _share(loop: Op, marker: Op) -> None:
    builder = Builder.before(loop)
    limits = map(builder.size, (attribute(marker, "least"), INT_MAX))
    least = builder.apply("select", marker.operands[0], *limits)
    marker.erase()
    iterations = builder.op("ash.parallel_for", [*list(loop.operands)[:2], least], regions=1)
    with builder.region(iterations, 0, [types.SIZE] * 2) as bounds:
        builder.move(loop)
        loop.operands[0], loop.operands[1] = bounds
        builder.end()
