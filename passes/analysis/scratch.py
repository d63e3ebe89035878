"""Arrays whose values no iteration of a loop takes from another, or leaves for what follows."""

from __future__ import annotations

from anyshape.dialect.access import Op, Value, walk
from anyshape.dialect.builder import is_number
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import home, made_by
from anyshape.passes.analysis.accesses import (
    ON_ELEMENTS,
    QUERIES,
    Access,
    enclosing,
    users_of,
)
from anyshape.passes.analysis.constraints import Constraints
from anyshape.passes.analysis.dependences import Dependences
from anyshape.passes.analysis.indices import Atom, Index, Span, index_of, ranges_of

_OVERWRITERS = ("ash.store", "ash.copy", "ash.gemm")
_MAX_ACCESSES = 24  # of one array, since each load is a question to isl


def scratch_arrays(loop: Op, found: Dependences) -> list[Value]:
    """New arrays that only this loop touches, and of which each iteration loads only elements that
    it has stored."""
    order, arrays = {op: number for number, op in enumerate(walk(loop))}, []
    for ref in dict.fromkeys(each.element.ref for each in found.accesses if each.writes):
        users = (op for op, _ in users_of(ref) if op.name not in (*QUERIES, "ash.overlaps"))
        if ref in found.inside or not made_by(ref, "ash.alloc") or type_of(ref).dtype.kind == "c":
            continue  # a store may fill only one part of a complex number
        own = [each for each in found.accesses if each.element.ref == ref]
        if len(own) > _MAX_ACCESSES or not all(
            op in order and op.name in ON_ELEMENTS for op in users
        ):
            continue
        loads = (each for each in own if not each.writes or each.op.name == "ash.accumulate")
        stores = [each for each in own if each.writes and each.op.name in _OVERWRITERS]
        if all(_is_covered(load, stores, loop, order) for load in loads):
            arrays.append(ref)
    return arrays


def _is_covered(load: Access, stores: list[Access], loop: Op, order: dict[Op, int]) -> bool:
    system, (ref, subscripts) = Constraints(()), load.element
    system.reach(load.op, enclosing(load.op, [loop]), 0)
    pairs = zip(subscripts, map(index_of, ref.owner.operands), strict=False)
    bounds = [bound for each, size in pairs for bound in (each, size - each - 1)]
    misses = [f"{system.text(each, 0)} >= 0" for each in bounds]
    for store in stores:
        if (slacks := _slacks(store, load, loop, order[store.op] < order[load.op])) is not None:
            misses.append(" or ".join(f"{system.text(each, 0)} < 0" for each in slacks) or "false")
    return not system.may_hold(*misses)


def _slacks(store: Access, load: Access, loop: Op, is_above: bool) -> list[Index] | None:
    """If none of these is negative, the store has written the load's element before it runs."""
    around, shared = (enclosing(each.op, [loop])[:-1] for each in (store, load))
    ranges = {index: bounds for op in around for index, *bounds in ranges_of(op)}
    solved, slacks = dict[Atom, Index](), list[Index]()  # the instance that stores the element
    for own, wanted in zip(store.element.subscripts, load.element.subscripts, strict=True):
        moving = [atom for atom in own.atoms if isinstance(atom, Span) or atom in ranges]
        step, rest = own.split(moving[0]) if moving else (Index(), own)
        if moving[1:] or step.number not in ((1, -1) if moving else (0,)) or solved.keys() & moving:
            return None
        solved |= dict.fromkeys(moving, (wanted - rest) * step)
        slacks += [] if moving else [wanted - own, own - wanted]
    spans = {x: [0, x.size] for x in solved if isinstance(x, Span) and x.size is not None}
    if store.op.name != "ash.store" and len(solved) < type_of(store.op.operands[0]).rank:
        return None  # its other axes may be empty
    ages = []  # how many iterations ago
    for op in around:
        indices = [index for index, _, _ in ranges_of(op)]
        if not indices or (op.name == "scf.for" and not is_number(op.operands[2], 1)):
            return None
        if op in shared:
            ages += [Index.of(index) - solved[index] for index in indices if index in solved]
            slacks += [age * -1 for age in ages if op.name != "scf.for"]
        else:
            solved = {index: index_of(ranges[index][0]) for index in indices} | solved
    limits = {x: list(map(index_of, pair)) for x, pair in (ranges | spans).items() if x in solved}
    parts = [*store.element.subscripts, *(each for pair in limits.values() for each in pair)]
    atoms = (atom for each in parts for atom in each.atoms if not isinstance(atom, Span))
    if any(atom not in ranges and home(atom).owner.operation in around for atom in atoms):
        return None  # it may differ between the two instances
    for atom, pair in limits.items():
        first, stop = (each.substitute(solved) for each in pair)
        slacks += [solved[atom] - first, stop - solved[atom] - 1]
    return [*slacks, *ages, sum(ages, Index()) - int(not is_above)]
