"""The generators of the seeded nodes, which an executable keeps from call to call."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from anyshape.frontend.emitter import current
from anyshape.frontend.python.calls import call
from anyshape.frontend.signals import Restart


class Generators:
    """A trace has to know from its start what it captures, so the first one only finds them."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def of(self, node: Hashable, kind: Callable[..., Any], seed: int | None) -> Any:
        """Without a seed it is new at each call, so that copies of the program draw apart."""
        state, kept = current().state, None
        if seed is not None:
            kept = self._made.setdefault((node, kind, seed), kind(seed))
            state.findings.captured[id(kept)] = kept
        return state.boxes[id(kept)] if id(kept) in state.boxes else call(kind, (seed,), {})

    def restart_if_new(self) -> None:
        if not all(id(each) in current().state.boxes for each in self._made.values()):
            raise Restart
