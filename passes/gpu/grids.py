"""`map-grids`: each kernel becomes one or more grids of threads, sized at run time."""

from __future__ import annotations

from mlir import ir

from anyshape.dialect.access import TERMINATORS, Op, attribute, body, functions, ops_of
from anyshape.dialect.builder import Builder
from anyshape.dialect.usedef import replace, uses
from anyshape.passes.codegen.host import add_poll, check_as_branch
from anyshape.passes.codegen.nests import address_of
from anyshape.passes.gpu import scans, schedules
from anyshape.passes.gpu.attention import attention
from anyshape.passes.gpu.library_products import offer_products
from anyshape.passes.gpu.matmul import matmul
from anyshape.passes.gpu.residence import host_ops
from anyshape.passes.gpu.serial import ON_HOST
from anyshape.passes.gpu.sorting import sort_rows
from anyshape.passes.gpu.walking import Walker
from anyshape.passes.gpu.words import Word
from anyshape.passes.kernels.anatomy import TIMED, mark
from anyshape.passes.structure import LOOPS


def map_grids(module: ir.Module) -> None:
    for function in functions(module):
        # Some are erased along with others, and are then no longer fit to look at.
        skipped, ops = ("ash.store", *TERMINATORS), host_ops(body(function))
        for op in [op for op in ops if op.name not in skipped or ON_HOST in op.attributes]:
            _map(op, Builder.before(op))


def _map(op: Op, builder: Builder) -> None:
    name = op.name
    if name in TIMED:
        mark(op)
    if name == "ash.kernel":
        _kernel(op, builder)
        op.erase()
    elif name == "ash.reduction":
        [(store, _)] = uses(op.result)
        target = Word(builder, address_of(builder, store, set())[0])
        schedules.total(Walker(builder, op), target)
        store.erase()
        op.erase()
    elif name == "ash.sort_rows":
        sort_rows(builder, op)
        op.erase()
    elif name == "ash.load":
        address, _ = address_of(builder, op, set())
        held = {ON_HOST: True} if ON_HOST in op.attributes else {}
        replace(op, [builder.value("ash.fetch", [op.operands[0], address], op.result.type, **held)])
    elif name == "ash.store":
        builder.op("ash.send", [op.operands[0], address_of(builder, op, set())[0], op.operands[1]])
        op.erase()
    elif name == "ash.check":
        check_as_branch(op)
    elif name in LOOPS:
        add_poll(op)


def _kernel(op: Op, builder: Builder) -> None:
    own = {inner.name: inner for inner in ops_of(body(op))}
    if "ash.cursor" in own:
        scans.count_selected(Walker(builder, op), own["ash.cursor"])
    elif loop := scans.shared_scan(op):
        scans.scan_rows(Walker(builder, op), loop)
    elif "ash.attention" in own:
        attention(Walker(builder, op, arranged=False), own["ash.attention"])
    elif "ash.dot" in own:
        matmul(builder, op, unless=offer_products(builder, op))
    elif attribute(op, "ordered"):
        schedules.scatter(builder, op, own["ash.store"])
    elif schedules.team_loops(op):
        schedules.by_rows(Walker(builder, op))
    else:
        schedules.pointwise(Walker(builder, op))
