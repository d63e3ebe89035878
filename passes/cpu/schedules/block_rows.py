"""`block-rows`: a matmul, work on its rows, and a second matmul go a block of rows at a time.

That is the shape of attention. What lies between the two matmuls then stays in the cache, and
takes memory for one block, not for the whole square of scores.
"""

from __future__ import annotations

import itertools
from collections import Counter
from functools import reduce

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import (
    Op,
    Value,
    ancestors,
    block_of,
    body,
    functions,
    made_by,
    ops_of,
    uses,
    walk,
)
from anyshape.dialect.builder import Builder, is_number, known
from anyshape.dialect.types import is_ref, type_of
from anyshape.dialect.views import Term, View
from anyshape.passes.analysis.accesses import STORES
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.cpu.schedules.share_loops import mark_shared
from anyshape.passes.kernels.anatomy import inner_loops, is_ordered, shift_index, sizes_of

_LEAST_ROWS = 96  # of a block. Each packs the right factors again.
_TILE_ROWS = 12


def block_rows(module: ir.Module) -> bool:
    """Says whether it changed anything."""
    changed = False
    for function in functions(module):
        chains = [chain for op in walk(function) if op.name == "ash.gemm" and (chain := _chain(op))]
        aliases, members = Aliases(function) if chains else None, Counter(itertools.chain(*chains))
        for chain in chains:
            # Chains that follow one another are a stack of layers, with nothing wide between them.
            if aliases and all(members[op] == 1 for op in chain) and _can_wait(chain, aliases):
                _rewrite(chain)
                changed = True
    return changed


def _leading(ref: Value) -> list[Value]:
    """All sizes but the last of a new array."""
    return list(ref.owner.operands)[: type_of(ref).rank - 1]


def _source(last: Op) -> tuple[Value, list[Value | int]]:
    """The array under the left factor, and its step for each batch axis, which may be 0."""
    factor = last.operands[1]
    rank, op = type_of(factor).rank, made_by(factor, "ash.view")
    if op is not None and len(uses(factor)) == 1 and made_by(op.operands[0], "ash.alloc"):
        view, sizes = View.of(op), list(op.operands[0].owner.operands)
        same_axes = [term[:2] for term in view.terms] == [(k, k) for k in range(rank)]
        same_rows = view.sizes[-2:] == sizes[rank - 2 : rank] and len(sizes) == 2 * rank
        steps = [term.step for term in view.terms]
        plain = all(is_number(s, 0) for s in view.starts) and all(
            is_number(s, 1) for s in steps[-2:]
        )
        if same_axes and same_rows and plain:
            return op.operands[0], steps[:-2]
    return factor, [1] * (rank - 2)


def _writer(ref: Value, reader: Op) -> Op | None:
    """The op that fills a new array, if no other but the reader uses it."""
    alloc = made_by(ref, "ash.alloc")
    if alloc is None or block_of(alloc) != block_of(reader):
        return None
    users = {
        next(op for op in (user, *ancestors(user)) if block_of(op) == block_of(alloc))
        for user, _ in uses(ref)
    }
    writer, *others = users - {reader} or [reader]
    targets = {op.operands[0] for op in walk(writer) if op.name in STORES}
    return writer if not others and targets == {ref} and writer != reader else None


def _is_plain_kernel(op: Op) -> bool:
    return op.name == "ash.kernel" and not is_ordered(op)


def _keeps_to_rows(kernel: Op, ref: Value) -> bool:
    """Whether the kernel's first axes are the array's leading ones, in each access to it."""
    leading, axes = _leading(ref), iter(zip(body(kernel).arguments, sizes_of(kernel), strict=True))
    wanted = [(0, size) if is_number(size, 1) else next(axes, (-1, size)) for size in leading]
    if any(size != own for (_, size), own in zip(wanted, leading, strict=True)):
        return False
    for access in (op for op in walk(kernel) if ref in op.operands):
        places = list(access.operands)[-len(leading) - 1 : -1]
        if any(
            len({known(place), index}) > 1 for place, (index, _) in zip(places, wanted, strict=True)
        ):
            return False
    return True


def _chain(last: Op) -> list[Op]:
    """From a matmul, through kernels that keep to its rows, to `last`. Empty if there is none."""
    target, left, right = last.operands
    ref, rank = _source(last)[0], type_of(target).rank
    if type_of(left).rank != rank or right in (left, ref):
        return []
    reader = last if ref == left else left.owner.operation
    chain, writer = [last], _writer(ref, reader) if block_of(reader) == block_of(last) else None
    while writer is not None and _is_plain_kernel(writer) and _keeps_to_rows(writer, ref):
        chain.append(kernel := writer)
        loaded = dict.fromkeys(op.operands[0] for op in walk(kernel) if op.name == "ash.load")
        for source in (each for each in loaded if each != ref and made_by(each, "ash.alloc")):
            is_alike = _leading(source) == _leading(ref) and _keeps_to_rows(kernel, source)
            if is_alike and (writer := _writer(source, kernel)) is not None:
                ref = source
                break
        else:
            return []
    if writer is None or writer.name != "ash.gemm" or type_of(writer.operands[1]).rank != rank:
        return []
    return [writer, *reversed(chain)] if any(map(inner_loops, chain[1:])) else []


def _can_wait(chain: list[Op], aliases: Aliases) -> bool:
    """Whether all can run where the last does: nothing between them writes what they read."""
    ops, read = ops_of(block_of(chain[0])), set[Value]()
    for op in ops[ops.index(chain[0]) : ops.index(chain[-1])]:
        if op in chain:
            read.update(aliases.group(v) for inner in walk(op) for v in inner.operands if is_ref(v))
        elif any(aliases.group(w.operands[0]) in read for w in walk(op) if w.name in STORES):
            return False
    return True


def _rewrite(chain: list[Op]) -> None:
    first, *kernels, last = chain
    host, (source, steps) = Builder.after(last), _source(last)
    *batch, rows = _leading(last.operands[0])

    depth = host.value("ash.dim", [first.operands[1]], types.SIZE, axis=len(batch) + 1)
    least = host.apply("maximum", host.size(host.multiply(depth, 2)), host.size(_LEAST_ROWS))
    even = host.parts_of(
        rows, host.apply("maximum", host.apply("floor_divide", rows, least), host.size(1))
    )
    height = host.size(host.multiply(host.parts_of(even, _TILE_ROWS), _TILE_ROWS))
    blocks, always = host.parts_of(rows, height), host.flag(True)

    def iteration(number: Value, _: list[Value]) -> list[Value]:
        mark_shared(host, always)
        places: list[Value] = []
        for size in (blocks, *reversed(batch)):
            number, whole = host.apply("floor_divide", number, size), number
            places.insert(0, host.apply("subtract", whole, host.size(host.multiply(number, size))))
        places[-1] = host.size(host.multiply(places[-1], height))
        count = host.apply("minimum", height, host.apply("subtract", rows, places[-1]))
        sizes = [*[host.size(1)] * len(batch), count]
        earlier = [
            host.size(host.multiply(*pair)) for pair in zip(places, [*steps, 1], strict=True)
        ]

        made = [
            first.operands[0],
            *(next(op for op in walk(k) if op.name in STORES).operands[0] for k in kernels),
        ]
        small = {ref: _block_of(host, ref, sizes) for ref in made}
        factors = [
            _part(host, first.operands[1], earlier, sizes),
            _part(host, first.operands[2], earlier[:-1], sizes),
        ]
        _place_matmul(host, first, [small[made[0]], *factors])
        for kernel in kernels:
            _place_kernel(host, kernel, small, earlier, sizes)
        target, right = (
            _part(host, last.operands[0], places, sizes),
            _part(host, last.operands[2], places[:-1], sizes),
        )
        _place_matmul(host, last, [target, small[source], right])
        return []

    bounds = [0, reduce(host.multiply, batch, blocks), 1]
    loop = host.loop(list(map(host.size, bounds)), [], iteration)
    loop.attributes["whole"] = ir.UnitAttr.get()  # so that it is shared with what is around it


def _block_of(host: Builder, ref: Value, sizes: list[Value]) -> Value:
    width = ref.owner.operands[len(sizes)]
    strides = [
        *[host.size(host.multiply(sizes[-1], width))] * (len(sizes) - 1),
        width,
        host.size(1),
    ]
    return host.value("ash.alloc", [*sizes, width, *strides], ref.type, zeroed=False)


def _part(host: Builder, ref: Value, starts: list[Value], sizes: list[Value]) -> Value:
    """Cut along as many axes as there are starts."""
    axes = range(type_of(ref).rank)
    whole = [host.value("ash.dim", [ref], types.SIZE, axis=axis) for axis in axes[len(starts) :]]
    places = [*starts, *[host.size(0)] * len(whole)]
    return host.view(
        ref, View([*sizes[: len(starts)], *whole], places, [Term(a, a, 1) for a in axes])
    )


def _place_matmul(host: Builder, matmul: Op, operands: list[Value]) -> None:
    for port, operand in enumerate(operands):
        matmul.operands[port] = operand
    host.move(matmul)


def _place_kernel(
    host: Builder, kernel: Op, small: dict[Value, Value], starts: list[Value], sizes: list[Value]
) -> None:
    accesses = [op for op in walk(kernel) if len(op.operands) and op.operands[0] in small]
    before = [list(op.operands) for op in accesses]
    cut = [k for k, size in enumerate(_leading(before[0][0])) if not is_number(size, 1)]
    for axis, k in enumerate(cut):
        kernel.operands[axis] = sizes[k]
        shift_index(body(kernel).arguments[axis], host.size(1), starts[k], host)
    for access, (ref, *rest) in zip(accesses, before, strict=True):
        access.operands[0] = small[ref]
        for port in range(len(rest) - len(sizes), len(rest)):
            access.operands[port] = rest[port - 1]
    host.move(kernel)
