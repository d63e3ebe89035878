"""What a loop does with a value that it carries from one iteration to the next."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from anyshape.dialect.access import Op, Value, body, ops_of, terminator
from anyshape.dialect.elementwise import ELEMENTWISE, REDUCTIONS, can_regroup
from anyshape.dialect.types import SIZE, DType, is_ref, type_of
from anyshape.dialect.usedef import made_by, producer, uses
from anyshape.passes.analysis.accesses import defined_in
from anyshape.passes.analysis.indices import Index, index_of
from anyshape.passes.structure import LEADING_OPERANDS, STRUCTURED, derived, slots

_ORDERS = ("ash.less", "ash.less_equal")
_COMBINERS = {f"ash.{kind}": kind for kind in REDUCTIONS} | {"ash.subtract": "add"}


class Extreme(NamedTuple):
    """`if mask and term < best: best = term`, or the like, as a select."""

    select: Op
    comparison: Op
    kind: str  # "minimum" or "maximum"
    term: Value
    best: Value
    mask: Value | None
    skips_nan: bool  # as it does unless the term is taken when the comparison is false


@dataclass
class Reduction:
    """A carried value that is only combined with others, by one associative op."""

    kinds: set[str] = field(default_factory=set)
    updates: list[tuple[Op, Value]] = field(default_factory=list)  # each with its term
    extremes: list[Extreme] = field(default_factory=list)
    overflow_guards: list[Op] = field(default_factory=list)  # of a Python integer

    @property
    def kind(self) -> str:
        return next(iter(self.kinds))

    @property
    def needs_guards(self) -> bool:
        """Whether another order gives the same result only for usual values."""
        compares_floats = any(type_of(each.term).dtype.kind == "f" for each in self.extremes)
        return compares_floats or bool(self.overflow_guards)


def carried_by(loop: Op) -> list[tuple[Value, Value]]:
    """Each carried value of an `scf.for`, before an iteration and after it."""
    block = body(loop)
    return list(zip(list(block.arguments)[1:], terminator(block).operands, strict=True))


def induction_step(loop: Op, slot: int) -> Index | None:
    """What each iteration adds to a carried integer, if that is always the same."""
    old, new = carried_by(loop)[slot]
    if type_of(old) != SIZE:
        return None
    inside = defined_in(loop)
    step = index_of(new, inside) - Index.of(old)
    return None if step.uses_any(inside) else step


def extreme_of(select: Op, best: Value) -> Extreme | None:
    flag, *options = select.operands
    both = made_by(flag, "ash.bitwise_and")
    candidates = [(flag, None)] if both is None else itertools.permutations(both.operands)
    for test, mask in candidates:
        comparison = producer(test)
        if comparison is None or comparison.name not in _ORDERS or best not in options:
            continue
        skips_nan = options[1] == best
        if set(comparison.operands) == set(options) and (mask is None or skips_nan):
            kind = "minimum" if comparison.operands[0] == options[0] else "maximum"
            return Extreme(select, comparison, kind, options[not skips_nan], best, mask, skips_nan)
    return None


def reduction_of(loop: Op, slot: int) -> Reduction | None:
    """Follows the value through branches and inner loops. Nothing else may look at it."""
    old, new = carried_by(loop)[slot]
    found, dtype = Reduction(), type_of(old).dtype
    chain, pending = {old}, [old]
    members: list[Value] = [new]  # which have to prove part of the chain
    terms: list[Value] = []  # which must not
    comparisons: set[Op] = set()
    while pending:
        value = pending.pop()
        for user, port in uses(value):
            name, following = user.name, list(user.results)
            if name in _COMBINERS and (name != "ash.subtract" or port == 0):
                found.kinds.add(_COMBINERS[name])
                found.updates.append((user, user.operands[1 - port]))
                terms.append(user.operands[1 - port])
            elif name == "ash.select" and (extreme := extreme_of(user, value)):
                found.kinds.add(extreme.kind)
                found.extremes.append(extreme)
                terms.append(extreme.term)
            elif name == "ash.select" and port > 0:
                members += list(user.operands)[1:]
            elif name in _ORDERS:
                comparisons.add(user)
                following = []
            elif name in ("ash.add_overflows", "ash.subtract_overflows"):
                if (guards := _guards_against(user)) is None:
                    return None
                found.overflow_guards += guards
                found.updates.append((user, user.operands[1 - port]))
                terms.append(user.operands[1 - port])
                following = []
            elif name in LEADING_OPERANDS and port >= LEADING_OPERANDS[name]:
                holder = user if name in STRUCTURED else user.parent
                number = port - LEADING_OPERANDS[name]
                if holder == loop and number != slot:
                    return None
                sources, targets = ((), ()) if holder == loop else slots(holder)[number]
                members += sources
                following = list(targets)
            else:
                return None
            pending += (each for each in following if each not in chain)
            chain.update(following)
    is_linear = chain.issuperset(members) and chain.isdisjoint(terms) and len(found.kinds) == 1
    if is_ref(old) or not is_linear or comparisons != {e.comparison for e in found.extremes}:
        return None
    if not all(map(_is_only_selecting, found.extremes)):
        return None
    is_fit = may_reorder(found.kind, dtype) and (found.kind == "add" or not found.overflow_guards)
    return found if is_fit else None


def may_reorder(kind: str, dtype: DType) -> bool:
    """Part of a float product may overflow where the whole, in its own order, does not."""
    return can_regroup(kind, dtype) and (kind != "multiply" or dtype.kind != "f")


def _guards_against(overflows: Op) -> list[Op] | None:
    """None if anything else uses the flag."""
    negations = [user for user, _ in uses(overflows.result)]
    if any(op.name != "ash.invert" for op in negations):
        return None
    guards = [user for op in negations for user, _ in uses(op.result)]
    return guards if all(op.name == "ash.guard" for op in guards) else None


def _is_only_selecting(extreme: Extreme) -> bool:
    flags = extreme.comparison.result, extreme.select.operands[0]
    return all(len(uses(flag)) == 1 for flag in flags)


def depending_on_state(loop: Op) -> set[Value]:
    """What an `scf.for` carries, and all that its own block computes from that."""
    return derived(ops_of(body(loop)), (old for old, _ in carried_by(loop)))


def are_subtracted(loop: Op) -> bool:
    """Whether arithmetic on its float results is subtracted from more of the same, as in
    `n * sxx - sx * sx`. That magnifies the rounding of sums."""
    derived = {result for result in loop.results if type_of(result).dtype.kind == "f"}
    pending = list(derived) if len(derived) > 1 else []
    while pending:
        for user, _ in uses(pending.pop()):
            if user.name == "ash.subtract" and derived.issuperset(user.operands):
                return True
            if user.name in ELEMENTWISE and user.result not in derived:
                derived.add(user.result)
                pending.append(user.result)
    return False
