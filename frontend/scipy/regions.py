"""`scipy.ndimage` on masks: binary morphology, connected regions and distances."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.registry import foreign
from anyshape.frontend.subroutines import subroutine
from anyshape.runtime.errors import UnsupportedError

_in_ndimage = foreign("scipy.ndimage")


@_in_ndimage
def generate_binary_structure(rank: Any, connectivity: Any) -> Any:
    if rank < 1:
        return np.array(True)
    return np.abs(np.indices((3,) * rank) - 1).sum(0) <= max(connectivity, 1)


def _structure(given: Any, rank: int) -> Any:
    found = generate_binary_structure(rank, 1) if given is None else np.asarray(given, bool)
    if found.ndim != rank or not found.size:
        raise RuntimeError("the structure must have the input's rank, and must not be empty")
    return found


def _spread(mask: Any, structure: Any, margins: Any, iterations: Any, border: Any) -> Any:
    """Sets each element that has a set one under the structure. Below 1, until nothing changes."""
    done = 0
    while mask.size and (iterations < 1 or done < iterations):
        padded, earlier = np.pad(mask, margins, constant_values=border), mask
        mask, done = np.zeros(mask.shape, bool), done + 1
        for corner in np.argwhere(structure):
            mask |= padded[
                tuple([slice(corner[k], corner[k] + n) for k, n in enumerate(mask.shape)])
            ]
        if iterations < 1 and np.array_equal(mask, earlier):
            break
    return mask


def _mask(input: Any) -> Any:
    if np.iscomplexobj(input):
        raise TypeError("complex images are not supported")
    return np.ascontiguousarray(np.asarray(input) != 0)


@_in_ndimage
def binary_dilation(
    input: Any, structure: Any = None, iterations: Any = 1, *, border_value: Any = 0
) -> Any:
    structure = np.flip(_structure(structure, np.ndim(input)))
    margins = [((k - 1) // 2, k // 2) for k in structure.shape]
    return _spread(_mask(input), structure, margins, iterations, bool(border_value))


@_in_ndimage
def binary_erosion(
    input: Any, structure: Any = None, iterations: Any = 1, *, border_value: Any = 0
) -> Any:
    structure = _structure(structure, np.ndim(input))
    margins = [(k // 2, (k - 1) // 2) for k in structure.shape]
    return ~_spread(~_mask(input), structure, margins, iterations, not border_value)


@_in_ndimage
def binary_opening(input: Any, structure: Any = None, iterations: Any = 1) -> Any:
    return binary_dilation(binary_erosion(input, structure, iterations), structure, iterations)


@_in_ndimage
def binary_closing(input: Any, structure: Any = None, iterations: Any = 1) -> Any:
    return binary_erosion(binary_dilation(input, structure, iterations), structure, iterations)


@subroutine
def _flooded(mask: Any, offsets: Any) -> Any:
    """Numbers the regions of a flat mask, from whose set elements no offset leads outside."""
    labels, pending, count = np.zeros(len(mask), np.int32), np.empty(len(mask), np.intp), 0
    for seed in range(len(mask)):
        if mask[seed] and not labels[seed]:
            count += 1
            labels[seed], pending[0], waiting = count, seed, 1
            while waiting:
                waiting -= 1
                place = pending[waiting]
                for offset in offsets:
                    if mask[place + offset] and not labels[place + offset]:
                        labels[place + offset], pending[waiting] = count, place + offset
                        waiting += 1
    return labels


@_in_ndimage
def label(input: Any, structure: Any = None) -> tuple[Any, int]:
    structure = _structure(structure, np.ndim(input))
    if structure.shape != (3,) * structure.ndim or (structure != np.flip(structure)).any():
        raise ValueError("the structure must be symmetric, with a size of 3 on each axis")
    if not np.size(input):
        return np.zeros(np.shape(input), np.int32), 0
    padded = np.pad(_mask(input), 1)
    places = np.ravel_multi_index(np.nonzero(structure), padded.shape)
    center = np.ravel_multi_index((1,) * padded.ndim, padded.shape)
    labels = _flooded(padded.ravel(), places - center).reshape(padded.shape)
    return labels[(slice(1, -1),) * padded.ndim].copy(), int(labels.max())


@_in_ndimage
def binary_fill_holes(input: Any, structure: Any = None) -> Any:
    gaps = label(np.pad(~_mask(input), 1, constant_values=True), structure)[0]
    return gaps[(slice(1, -1),) * gaps.ndim] != 1


@subroutine
def _nearest_on_lines(squares: Any, step: Any) -> Any:
    """The least, over the points of its row, of their value plus the squared distance.

    That is the lower envelope of parabolas, by Felzenszwalb and Huttenlocher's method.
    """
    result, length = np.full(squares.shape, np.inf), squares.shape[1]
    tips, starts = np.empty(length, np.intp), np.empty(length)
    for row, line in enumerate(squares):
        count = 0
        for place in range(length):
            start = np.float64(-np.inf)
            while count and line[place] < np.inf:
                tip = tips[count - 1]
                start = (
                    (line[place] - line[tip]) / (step * step * (place - tip)) + place + tip
                ) / 2
                if start > starts[count - 1]:
                    break
                count -= 1
            if line[place] < np.inf:
                tips[count], starts[count], count = place, start, count + 1
        for place in range(length - 1 if count else -1, -1, -1):
            while starts[count - 1] > place:
                count -= 1
            result[row, place] = line[tips[count - 1]] + ((place - tips[count - 1]) * step) ** 2
    return result


@_in_ndimage
def distance_transform_edt(input: Any, sampling: Any = None) -> Any:
    mask = _mask(input)
    if mask.all():
        raise UnsupportedError("`distance_transform_edt` needs an element that is 0")
    squares = np.where(mask, np.inf, 0.0)
    steps = np.broadcast_to(1.0 if sampling is None else np.asarray(sampling, float), mask.ndim)
    for axis in range(mask.ndim):
        lines = np.moveaxis(squares, axis, -1)
        found = _nearest_on_lines(lines.reshape(-1, lines.shape[-1]).copy(), steps[axis])
        squares = np.moveaxis(found.reshape(lines.shape), -1, axis)
    return np.ascontiguousarray(np.sqrt(squares))
