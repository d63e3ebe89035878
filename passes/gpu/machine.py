"""A GPU, as the scheduler sees it."""

from __future__ import annotations

from anyshape.passes.loops.machine import Machine
from anyshape.runtime.targets import Target


def describe(target: Target) -> Machine:
    return Machine(vector_bytes=16, accumulators=1, is_host=False)
