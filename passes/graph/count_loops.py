"""`count-loops`: `while i < n: ...; i += 1` becomes a counted loop, which can sink and hoist."""

from __future__ import annotations

from typing import NamedTuple

from anyshape.dialect.access import Op, Value, blocks_of, ops_of, walk
from anyshape.dialect.builder import Builder, is_number
from anyshape.dialect.types import SIZE, type_of
from anyshape.dialect.usedef import constant_of, home, made_by, replace
from anyshape.passes.structure import hoist_invariants, is_speculable, next_state


class Ending(NamedTuple):
    """A loop's test is `not flag`, and `counter < stop` if it has a counter. Both are slots."""

    flag: int
    counter: int | None = None
    stop: Value | None = None


def loop_ending(loop: Op) -> Ending | None:
    test = blocks_of(loop)[0]
    *ops, decision = ops_of(test)
    arguments, named = list(test.arguments), {op.name: op for op in ops}
    negation, less = named.get("ash.invert"), named.get("ash.less")
    if negation is None or negation.operands[0] not in arguments:
        return None
    flag, (again, *passed) = arguments.index(negation.operands[0]), decision.operands
    if passed != arguments:
        return None
    if len(ops) == 1 and again == negation.result:
        return Ending(flag)
    both = made_by(again, "ash.bitwise_and")
    if len(ops) != 3 or less is None or both is None:
        return None
    counter, stop = less.operands
    joined = set(both.operands) == {less.result, negation.result}
    plain = joined and counter in arguments and stop not in arguments
    return Ending(flag, arguments.index(counter), stop) if plain else None


def increment_of(new: Value, old: Value) -> Op | None:
    """The op that makes `new`, if that is `old + 1`."""
    step = made_by(new, "ash.add")
    return step if step and step.operands[0] == old and is_number(step.operands[1], 1) else None


def count_loops(function: Op) -> bool:
    loops = [op for op in walk(function) if op.name == "scf.while"]
    return sum(map(_count, reversed(loops))) > 0


def _count(loop: Op) -> bool:
    ending, iteration = loop_ending(loop), blocks_of(loop)[1]
    if ending is None or ending.counter is not None or len(ops_of(iteration)) < 3:
        return False
    hoist_invariants(loop)
    *before, branch, _ = ops_of(iteration)
    arms, arguments = blocks_of(branch), list(iteration.arguments)
    test = made_by(branch.operands[0], "ash.less") if branch.name == "scf.if" else None
    bounds = list(test.operands) if test else []
    if branch.name == "scf.if" and (test := made_by(branch.operands[0], "ash.less_equal")):
        bounds, arms = list(test.operands)[::-1], arms[::-1]  # `not index < stop`
    if not bounds or len(arms) != 2 or not all(map(is_speculable, before)):
        return False
    going, leaving = (next_state(loop, branch, arm) for arm in arms)
    (index, stop), flag = bounds, ending.flag
    if index not in arguments or type_of(index) != SIZE or home(stop) == iteration:
        return False
    counter = arguments.index(index)
    others = [k for k in range(len(arguments)) if k != flag]
    plain = (
        increment_of(going[counter], index) is not None,
        going[flag] == arguments[flag] and constant_of(loop.operands[flag]) is False,
        constant_of(leaving[flag]) is True and all(leaving[k] == arguments[k] for k in others),
        all(op.name == "ash.constant" for op in ops_of(arms[1])[:-1]),
    )
    if not all(plain):
        return False
    builder = Builder.before(loop)

    def once(number: Value, state: list[Value]) -> list[Value]:
        mapping = dict(zip(arguments, state, strict=True)) | {index: number}
        return builder.clone_all((*before, *ops_of(arms[0])[:-1]), mapping, going)

    first = loop.operands[counter]
    stop = builder.apply("maximum", first, stop)
    results = builder.count([first, stop, builder.size(1)], list(loop.operands), once)
    results[counter], results[flag] = stop, builder.flag(True)
    replace(loop, results)
    return True
