"""Brings together the units of one use of a helper, between which fusion has left other uses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from mlir import ir

from anyshape.dialect.access import Op, Value, own_effect
from anyshape.dialect.ops import Effect
from anyshape.dialect.types import is_ref
from anyshape.dialect.usedef import producer
from anyshape.passes.analysis.accesses import STORES
from anyshape.passes.graph.folding import base_of
from anyshape.passes.regions.units import Unit, is_arithmetic

_FARTHEST = 256  # ops


def gather(units: list[Unit]) -> bool:
    """Moves each repeated unit down to its first user, if that is repeated as often."""
    counts = Counter(unit.key for unit in units)
    owners = {op: unit for unit in units for op in unit.ops}
    movable = [unit for unit in units if unit.is_costly and counts[unit.key] > 1]
    ends: dict[Unit, Unit] = {}  # for each unit, the last one of its use
    return sum(_sink(unit, owners, counts, ends) for unit in reversed(movable)) > 0


def _sink(
    unit: Unit, owners: dict[Op, Unit], counts: Counter[Hashable], ends: dict[Unit, Unit]
) -> bool:
    op, moved, made = unit.ops[0], list[Op](), set[Value]()
    met: list[tuple[Unit, int]] = []  # each with how many ops would move in front of it
    for _ in range(_FARTHEST):
        other = owners.get(op)
        if other is None and not is_arithmetic(op):
            return False
        if other is unit or (other is None and not made.isdisjoint(op.operands)):
            moved.append(op)
            made.update(op.results)
        elif other is not None:
            met += [(other, len(moved))] * (op == other.ops[0])
            if op == other.ops[-1] and any(value in made for *_, value in other.mentions):
                break
        op = ir.InsertionPoint.after(op).ref_operation.operation
    else:
        return False
    user = met[-1][0]
    if counts[user.key] != counts[unit.key]:
        return False
    ends[unit] = ends.get(user, user)
    while len(met) > 1 and ends.get(met[-2][0]) is ends[unit]:
        met.pop()
    if len(met) == 1 or not _arrays(unit) <= _arrays(user):
        return False
    if not _writes_only_its_own(unit, Effect.WRITE | Effect.CONTROL) or not all(
        _writes_only_its_own(other, Effect.WRITE) for other, _ in met[:-1]
    ):
        return False
    for op in moved[: met[-1][1]]:
        op.move_before(met[-1][0].ops[0])
    return True


def _arrays(unit: Unit) -> set[Value]:
    """The earlier results that it uses, which a move must not keep in memory for longer."""
    bases = (base_of(value) for *_, value in unit.mentions if is_ref(value))
    return {base for base in bases if producer(base) is not None and base not in unit.results}


def _writes_only_its_own(unit: Unit, effects: Effect) -> bool:
    """Whether its ops with these effects are all stores to the arrays that it allocates."""
    own = {op.result for op in unit.ops if op.name == "ash.alloc"}
    return all(
        op.name in STORES and base_of(op.operands[0]) in own
        for op in unit.everything
        if own_effect(op.name) & effects
    )
