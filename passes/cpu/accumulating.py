"""`order-scatters`: an `accumulate` becomes a load and a store, in order wherever points meet."""

from __future__ import annotations

from anyshape.dialect.access import Op
from anyshape.dialect.builder import Builder
from anyshape.dialect.usedef import replace
from anyshape.passes.kernels.anatomy import host_kernels, inner_loops, sizes_of
from anyshape.passes.loops.transforms import serialize


def order_scatters(function: Op) -> bool:
    if not serialize.accumulates(function):
        return False
    for kernel in filter(serialize.accumulates, host_kernels(function)):
        axes = serialize.colliding_axes(kernel)
        if len(axes) == len(sizes_of(kernel)) and not inner_loops(kernel):  # so, a plain loop
            replace(kernel, serialize.in_order(Builder.before(kernel), kernel, axes, {}))
        else:
            serialize.serialize(kernel)
    for op in serialize.accumulates(function):
        serialize.as_update(op)
    return True
