"""What `np.ma` says of plain arrays. A masked array is refused where it enters the program."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.registry import foreign


@foreign("numpy.ma")
def getmask(a: Any) -> Any:
    return np.ma.nomask if type(a) is not np.ma.MaskedArray else a.mask


@foreign("numpy.ma")
def getmaskarray(arr: Any) -> Any:
    return np.full(np.shape(arr), getmask(arr))


@foreign("numpy.ma")
def is_masked(x: Any) -> bool:
    return bool(getmask(x))


@foreign("numpy.ma")
def isMaskedArray(x: Any) -> bool:
    return type(x) is np.ma.MaskedArray
