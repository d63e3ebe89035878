"""`fuse-epilogues`: pairs a packed matmul with the one elementwise kernel that reads its product.

The matmul moves down to the kernel, and notes which axis of the kernel walks each of its own. The
two then stay together while regions are shared, until `tile-packed` makes one op of them.
"""

from __future__ import annotations

from anyshape.dialect.access import Op, Value, ancestor_in, block_of, body, ops_of, walk
from anyshape.dialect.builder import Builder, is_number, to_attribute
from anyshape.dialect.usedef import made_by, replace, uses
from anyshape.passes.analysis.accesses import Footprint, element_of
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.analysis.indices import Index
from anyshape.passes.analysis.uniformity import has_uniform_loops
from anyshape.passes.graph.dead_code import remove_dead_code
from anyshape.passes.kernels import anatomy
from anyshape.passes.kernels.building import load
from anyshape.passes.structure import LOOPS


def fuse_epilogues(function: Op) -> bool:
    gemms = [op for op in walk(function) if op.name == "ash.packed_gemm"]
    if not gemms:
        return False
    aliases, taken = Aliases(function), set[Op]()
    orders = {block: ops_of(block) for block in set(map(block_of, gemms))}
    for gemm in reversed(gemms):  # of two products that one kernel reads, the later takes it
        target, ops = gemm.operands[0], orders[block_of(gemm)]
        loads = [op for op in _readers(target) if op != gemm]
        kernel = _kernel_of(loads, gemm)
        if kernel is None or kernel in taken or (axes := _axes(loads, kernel, target)) is None:
            continue
        passed = Footprint.of(ops[ops.index(gemm) + 1 : ops.index(kernel) + 1], aliases)
        if not passed.written.isdisjoint(Footprint.of([gemm], aliases).touched):
            continue
        host, indices = Builder.before(kernel), body(kernel).arguments
        places = [indices[axis] if axis >= 0 else host.size(0) for axis in axes]
        for op in loads:
            replace(op, [load(Builder.before(op), target, places)])
        gemm.attributes["epilogue"] = to_attribute(axes)
        host.move(gemm)
        ops.remove(gemm)
        ops.insert(ops.index(kernel), gemm)
        taken.add(kernel)
    if taken:
        remove_dead_code(function)
    # An allocation that stayed behind would become part of another region.
    for target in (gemm.operands[0] for gemm in gemms if "epilogue" in gemm.attributes):
        first = next(user for user, _ in uses(target) if user.name == "ash.packed_gemm")
        if all(user == first or user.name == "ash.load" for user, _ in uses(target)):
            target.owner.move_before(first)
    return bool(taken)


def _readers(ref: Value) -> list[Op]:
    users = (user for user, _ in uses(ref) if user.name not in ("ash.dim", "ash.stride"))
    return [e for op in users for e in (_readers(op.result) if op.name == "ash.view" else [op])]


def _kernel_of(loads: list[Op], gemm: Op) -> Op | None:
    if not made_by(gemm.operands[0], "ash.alloc") or {op.name for op in loads} != {"ash.load"}:
        return None
    kernel = ancestor_in(block_of(gemm), loads[0])
    if kernel.name != "ash.kernel" or any(op.parent != kernel for op in loads):
        return None
    is_bound = anatomy.is_ordered(kernel) or anatomy.may_overlap(kernel)
    has_loops = any(op.name in (*LOOPS, *anatomy.INNER_LOOPS) for op in walk(kernel))
    has_lanes = "scalar" not in kernel.attributes and has_uniform_loops(kernel)
    return kernel if has_lanes and not is_bound and not has_loops else None


def _axes(loads: list[Op], kernel: Op, target: Value) -> list[int] | None:
    """The kernel's axis for each of the product's, or -1 for one of size 1, if each point reads an
    element of its own."""
    subscripts, *others = {element_of(op).subscripts for op in loads}
    own = {Index.of(index): axis for axis, index in enumerate(body(kernel).arguments)}
    pairs = zip(subscripts, target.owner.operands, strict=False)
    if others or any(index not in own and not is_number(size, 1) for index, size in pairs):
        return None
    axes = [own.get(index, -1) for index in subscripts]
    return axes if sorted(axis for axis in axes if axis >= 0) == list(own.values()) else None
