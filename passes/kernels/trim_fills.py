"""`trim-fills`: a new array whose interior is about to be overwritten gets only its border filled.

A stencil that starts each step with `u.copy()` or `np.zeros_like(u)` then passes over memory once.
"""

from __future__ import annotations

from anyshape.dialect.access import Op, Value, ancestor_in, attribute, block_of, body, ops_of
from anyshape.dialect.builder import Builder, is_number, known, to_attribute
from anyshape.dialect.usedef import made_by, uses
from anyshape.dialect.views import View
from anyshape.passes.analysis.accesses import indices_of
from anyshape.passes.analysis.indices import index_of
from anyshape.passes.kernels.anatomy import host_kernels, sizes_of
from anyshape.passes.kernels.building import copy_border


def trim_fills(function: Op) -> bool:
    ops = [op for kernel in host_kernels(function) for op in ops_of(body(kernel))]
    return sum(_trim(op, op.parent.operation) for op in ops if op.name == "ash.store") > 0


def _trim(store: Op, kernel: Op) -> bool:
    view, block = made_by(store.operands[0], "ash.view"), block_of(kernel)
    alloc = made_by(view.operands[0], "ash.alloc") if view else None
    if not view or not alloc or block_of(alloc) != block:
        return False
    if indices_of(store) != list(body(kernel).arguments):
        return False
    array, starts = alloc.result, _starts(View.of(view), sizes_of(kernel), list(alloc.operands))
    users = {op for ref in (array, view.result) for op, _ in uses(ref)} - {view, store}
    early = [op for op in users if not kernel.is_before_in_block(ancestor_in(block, op))]
    fills = [(op.name, op.operands[0], block_of(op)) for op in early]
    is_copied = fills == [("ash.copy", array, block)]
    if not starts or not (is_copied or (attribute(alloc, "zeroed") and not early)):
        return False
    host, shape = Builder.before([*early, kernel][0]), list(alloc.operands)[: len(starts)]
    if is_copied:
        source = early[0].operands[1]
    else:
        zero = host.value("ash.alloc", [host.size(1)] * 2 * len(shape), array.type, zeroed=True)
        source = host.view(zero, View(shape, [0] * len(shape), []))
    pairs = zip(starts, shape, strict=True)
    corner = (host.size(start and host.apply("minimum", length, start)) for start, length in pairs)
    copy_border(host, array, source, shape, list(zip(corner, sizes_of(kernel), strict=True)))
    alloc.attributes["zeroed"] = to_attribute(False)
    for copy in early:
        copy.erase()
    return True


def _starts(view: View, sizes: list[Value], shape: list[Value]) -> list[int]:
    """Where a view of these sizes starts, if it leaves out a constant part of each axis."""
    axes = [(term.source, term.result, is_number(term.step, 1)) for term in view.terms]
    if axes != [(k, k, True) for k in range(len(view.starts))] or len(sizes) != len(axes):
        return []
    found = []
    for start, size, whole in zip(map(known, view.starts), sizes, shape, strict=False):
        clamp = made_by(size, "ash.maximum")
        plain = clamp.operands[1] if clamp and is_number(clamp.operands[0], 0) else size
        gap = (index_of(whole) - index_of(plain)).number
        if not isinstance(start, int) or gap is None or not 0 <= start <= gap:
            return []
        found.append(start)
    return found
