"""Trading channels for square blocks of pixels, in images `[..., channels, height, width]`.

The depth counts the channel slowest and then the place in a block, or with `blocks_first` the other
way round. `reshape` is the importer's own, which also takes its known tensors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Reshape = Callable[[Any, tuple[Any, ...]], Any]


def _block_axes(blocks_first: bool) -> tuple[int, int]:
    return (-5, -4) if blocks_first else (-4, -3)


def depth_to_space(x: Any, side: int, reshape: Reshape, blocks_first: bool = False) -> Any:
    *batch, depth, height, width = x.shape
    channels = depth // side**2
    parts = (side, side, channels) if blocks_first else (channels, side, side)
    split = reshape(x, (*batch, *parts, height, width))
    moved = np.moveaxis(split, _block_axes(blocks_first), (-3, -1))
    return reshape(moved, (*batch, channels, height * side, width * side))


def space_to_depth(x: Any, side: int, reshape: Reshape, blocks_first: bool = False) -> Any:
    *batch, channels, height, width = x.shape
    split = reshape(x, (*batch, channels, height // side, side, width // side, side))
    moved = np.moveaxis(split, (-3, -1), _block_axes(blocks_first))
    return reshape(moved, (*batch, channels * side**2, height // side, width // side))
