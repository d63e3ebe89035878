"""The exceptions that Python's protocols catch: the end of an iterator, a missing attribute."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import Join, block


def catching(
    kind: type[Exception], attempt: Callable[[], Any], otherwise: Callable[[], Any]
) -> Any:
    """Traces `attempt`, and `otherwise` on the paths where that raises `kind`."""
    catchers = current().heap.catchers

    def whole(end: Join) -> Any:
        def guarded(caught: Join) -> None:
            catchers.append((kind, caught.jump))
            try:
                result = attempt()
            finally:
                catchers.pop()
            end.jump(result)

        block(guarded)
        return otherwise()

    return block(whole)
