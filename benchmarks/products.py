"""Matrix products beside NumPy's OpenBLAS."""

from __future__ import annotations

import math
from functools import partial

import machine
import numpy as np
import tables
from contest import OURS, Entrant, engines, race
from programs import matmul, noise
from tables import figure, heading, row

import anyshape

SIZES = [
    *((side, side, side) for side in (64, 257, 1024, 2048)),
    *((1, 2048, 2048), (16, 768, 3072), (129, 768, 3001), (20011, 64, 33), (64, 20011, 64)),
    *((20011, 64, 4), (200_003, 3, 3), (1, 20011, 10), (3, 3, 200_003)),
]

_jitted = anyshape.jit(matmul)


def _entrant(engine: str, dtype: str, m: int, k: int, n: int) -> Entrant:
    factors = noise(m, k, dtype=dtype), noise(k, n, dtype=dtype, seed=1)
    return Entrant(partial(_jitted if engine == OURS else matmul, *factors))


def run() -> None:
    columns = "Type", tables.size("mkn"), "OpenBLAS", OURS, "Ratio", "Of the FMA peak"
    peak = machine.multiply_add_rate()
    heading("Matrix products", "GFLOP/s.", *columns)
    with engines(["NumPy", OURS]) as field:
        for dtype in map(np.dtype, ("float32", "float64")):
            for size in SIZES:
                found = race(field, _entrant, dtype.name, *size)
                theirs, ours = (math.prod(size) / each.seconds for each in found.values())
                rates = map(figure, (2 * theirs / 1e9, 2 * ours / 1e9, ours / theirs))
                share = ours / peak * dtype.itemsize / 4
                row(f"`f{dtype.itemsize * 8}`", tables.size(size), *rates, f"{share:.0%}")
