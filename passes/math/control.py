"""Branches and loops that all lanes take together."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from anyshape.dialect.access import Value
from anyshape.passes.math.scalar import Scalar, select, step
from anyshape.passes.math.scopes import entered, scopes


def rarely(
    condition: Scalar, special: Callable[[], Sequence[Scalar]], *usual: Scalar
) -> list[Scalar]:
    """What `special` gives where the condition holds, and `usual` elsewhere.

    `special` is skipped unless some lane needs it, but must be harmless in every lane.
    """
    if condition.known is not None:
        return list(special() if condition.known else usual)

    @entered()
    def chosen() -> list[Value]:
        return [select(condition, *pair).value for pair in zip(special(), usual, strict=True)]

    taken, values = step("ash.any", condition).value, [each.value for each in usual]
    kinds = [value.type for value in values]
    return _like(usual, scopes[-1].emitter.branch(taken, kinds, chosen, values.copy))


def repeat(
    iteration: Callable[..., tuple[Scalar, Sequence[Scalar]]], *initial: Scalar
) -> list[Scalar]:
    """Runs `iteration` on the state, and again while the flag that it gives is true in any lane.

    Further iterations must not change the result of a lane that has finished.
    """

    @entered()
    def once(state: list[Value]) -> tuple[Value, list[Value]]:
        again, following = iteration(*_like(initial, state))
        return step("ash.any", again).value, [each.value for each in following]

    return _like(initial, scopes[-1].emitter.repeat([each.value for each in initial], once))


def _like(models: Sequence[Scalar], values: Sequence[Value]) -> list[Scalar]:
    return [Scalar(model.dtype, value) for model, value in zip(models, values, strict=True)]
