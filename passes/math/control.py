"""Branches and loops that all lanes take together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TypeVar

from anyshape.passes.math.recording import Region, Step, record, recording, scopes
from anyshape.passes.math.scalar import Scalar, select, step

_Result = TypeVar("_Result")


def shared(expand: Callable[[Scalar], _Result]) -> Callable[[Scalar], _Result]:
    """Expands once for each operand in a block. Plain steps do so anyway, but branches do not."""

    @wraps(expand)
    def once(x: Scalar) -> _Result:
        computed = scopes[-1].computed
        if (expand, x) not in computed:
            computed[expand, x] = expand(x)
        result: _Result = computed[expand, x]
        return result

    return once


def rarely(
    condition: Scalar, special: Callable[[], Sequence[Scalar]], *usual: Scalar
) -> list[Scalar]:
    """What `special` gives where the condition holds, and `usual` elsewhere.

    `special` is skipped unless some lane needs it, but must be harmless in every lane.
    """
    if condition.known is not None:
        return list(special() if condition.known else usual)
    taken = step("ash.any", condition)
    with recording() as if_true:
        chosen = [select(condition, *pair) for pair in zip(special(), usual, strict=True)]
        record(Step("scf.yield", chosen, ()))
    if_false = [Step("scf.yield", usual, ())]
    results = [Scalar(value.dtype) for value in usual]
    record(Step("scf.if", [taken], results, None, [Region((), if_true), Region((), if_false)]))
    return results


def repeat(
    iteration: Callable[..., tuple[Scalar, Sequence[Scalar]]], *initial: Scalar
) -> list[Scalar]:
    """Runs `iteration` on the state, and again while the flag that it gives is true in any lane.

    Further iterations must not change the result of a lane that has finished.
    """
    state, passed, results = ([Scalar(value.dtype) for value in initial] for _ in range(3))
    with recording() as steps:
        again, following = iteration(*state)
        record(Step("scf.condition", [step("ash.any", again), *following], ()))
    regions = [Region(state, steps), Region(passed, [Step("scf.yield", passed, ())])]
    record(Step("scf.while", initial, results, None, regions))
    return results
