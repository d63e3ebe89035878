"""`order-scatters`: an `accumulate` becomes a load and a store, and its kernel runs in order."""

from __future__ import annotations

from mlir import ir

from anyshape.dialect.access import attribute, constant_of
from anyshape.dialect.builder import Builder, to_attribute
from anyshape.passes.kernels.anatomy import host_kernels
from anyshape.passes.kernels.building import load
from anyshape.passes.loops.transforms.privatize import accumulates


def order_scatters(module: ir.Module) -> bool:
    """Says whether it found any."""
    if not accumulates(module.operation):
        return False
    for kernel in filter(accumulates, host_kernels(module)):
        kernel.attributes["ordered"] = to_attribute(True)
    for op in accumulates(module.operation):
        builder, (target, value, condition, *indices) = Builder.before(op), op.operands
        if constant_of(condition):
            total = builder.apply(attribute(op, "kind"), load(builder, target, indices), value)
            builder.op("ash.store", [target, total, *indices])
        else:
            old = builder.value("ash.load_if", [target, value, condition, *indices], value.type)
            total = builder.apply(attribute(op, "kind"), old, value)
            builder.op("ash.store_if", [target, total, condition, *indices])
        op.erase()
    return True
