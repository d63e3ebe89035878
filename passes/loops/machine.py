"""What the scheduler knows of a machine. Each back end describes its own."""

from __future__ import annotations

from typing import NamedTuple


class Machine(NamedTuple):
    vector_bytes: int
    accumulators: int  # that one reduction keeps side by side
    # Whether kernels run on the processor that runs the scalar code. Then a loop is an alternative
    # to a launch, and the program's own order of work decides what the caches hold.
    is_host: bool
    launch_instructions: int = 0  # scalar ones that take as long as starting a kernel
    chains: int = 1  # independent chains of arithmetic that a core overlaps
    own_cache_bytes: int = 0  # of the largest cache that a core has to itself
    last_cache_bytes: int = 0
