"""`reuse-buffers`: a kernel writes its result over an array that it is the last to read.

The bias and activation after a product then need no second array, and find theirs in the cache.
"""

from __future__ import annotations

from mlir import ir

from anyshape.dialect.access import Op, ancestor_in, block_of, body, ops_of
from anyshape.dialect.builder import is_number
from anyshape.dialect.usedef import made_by, uses
from anyshape.passes.analysis.accesses import STORES, indices_of
from anyshape.passes.kernels.anatomy import host_kernels, is_ordered, sizes_of

_DIRECT = (*STORES, "ash.load", "ash.stride")  # uses that leave no other name for an array


def reuse_buffers(function: Op) -> bool:
    changed, positions = False, dict[Op, int]()
    for kernel in host_kernels(function):
        ops = ops_of(body(kernel))
        stores = [op for op in ops if op.name == "ash.store"]
        if len(stores) != 1 or is_ordered(kernel) or any(len(op.regions) for op in ops):
            continue
        if kernel not in positions:
            positions |= {op: number for number, op in enumerate(ops_of(block_of(kernel)))}
        loads = (op for op in ops if op.name == "ash.load")
        if spent := next((op for op in loads if _can_serve(op, stores[0], positions)), None):
            target = stores[0].operands[0]
            target.replace_all_uses_with(spent.operands[0])
            positions.pop(target.owner.operation)
            target.owner.operation.erase()
            kernel.attributes["in_place"] = ir.UnitAttr.get()
            changed = True
    return changed


def _can_serve(load: Op, store: Op, positions: dict[Op, int]) -> bool:
    kernel, source, target = store.parent.operation, load.operands[0], store.operands[0]
    old, new = (made_by(ref, "ash.alloc") for ref in (source, target))
    if not old or not new or old == new or source.type != target.type:
        return False
    if list(old.operands) != list(new.operands) or indices_of(load) != indices_of(store):
        return False
    if any(block_of(alloc) != block_of(kernel) for alloc in (old, new)):
        return False

    def distance(user: Op) -> int:
        return positions[ancestor_in(block_of(kernel), user)] - positions[kernel]

    is_fresh = all(distance(op) > 0 for op, _ in uses(target) if op != store)
    is_spent = all(op.name in _DIRECT and distance(op) < 0 for op, _ in uses(source) if op != load)
    return is_fresh and is_spent and _covers(store, new)


def _covers(store: Op, alloc: Op) -> bool:
    """Whether the kernel stores each element of the new array once."""
    kernel = store.parent.operation
    sizes = dict(zip(body(kernel).arguments, sizes_of(kernel), strict=True))
    pairs = zip(indices_of(store), alloc.operands, strict=False)
    return (
        all(is_number(n, 1) or (i in sizes and sizes.pop(i) == n) for i, n in pairs) and not sizes
    )
