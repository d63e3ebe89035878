"""The scheduler: its choices in order, and the machines that each is for."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from anyshape.passes.loops.scheduler import bands, fusion, locality, nests, serial, time_loops
from anyshape.passes.loops.scheduler.block_rows import block_rows
from anyshape.passes.loops.scheduler.context import Context
from anyshape.passes.loops.scheduler.inlining import inline_small
from anyshape.passes.loops.scheduler.privatize_scatters import privatize_scatters


class Choice(NamedTuple):
    name: str
    make: Callable[[Context], bool]  # says whether it changed anything
    needs_host: bool = True  # it is about a core's caches and registers, or its scalar code


# These decide which kernels there are.
ACROSS_KERNELS = (
    Choice("widen-loops", nests.widen_loops, needs_host=False),
    Choice("swap-buffers", time_loops.swap_buffers),
    Choice("privatize-scatters", privatize_scatters),
    Choice("block-rows", block_rows),
    Choice("merge-siblings", fusion.merge_siblings, needs_host=False),
    Choice("share-bands", bands.share_bands),
    Choice("inline-producers", fusion.inline_producers, needs_host=False),
    Choice("tile-steps", time_loops.tile_time_loops),
    Choice("share-loops", serial.share_loops),
    Choice("skew-loops", serial.skew_loops),
    Choice("carry-stores", serial.carry_stores),
    Choice("load-alternate", locality.load_alternate),
)
# These come after equal regions are shared, so each is made once for all uses.
WITHIN_KERNELS = (
    Choice("merge-checks", locality.merge_checks),
    Choice("inline-small", inline_small),
    Choice("split-wraps", locality.split_wraps),
    Choice("split-columns", bands.split_columns),
    Choice("pack-operands", locality.pack_operands),
)
