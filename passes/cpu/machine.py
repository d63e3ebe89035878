"""A CPU, as the scheduler sees it."""

from __future__ import annotations

from anyshape.passes.loops.machine import Machine
from anyshape.runtime.targets import Target


def describe(target: Target) -> Machine:
    return Machine(
        vector_bytes=target.vector_bits // 8,
        accumulators=6,
        is_host=True,
        launch_instructions=224,
        chains=4,
        own_cache_bytes=(1 << 20 if target.vector_bits > 256 else 512 << 10),
        last_cache_bytes=16 << 20,
    )
