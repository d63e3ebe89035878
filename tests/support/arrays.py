"""Equal arrays in other layouts, and copies that keep theirs."""

import numpy as np

ALIGNMENT = 64


def layouts(array):
    """Five copies of `array`: C order, Fortran order, strided, reversed and unaligned."""
    array = np.asarray(array)
    shape, dtype = array.shape, array.dtype
    bytes_ = np.zeros(array.nbytes + 1, np.uint8)
    copies = [
        np.zeros(shape, dtype),
        np.zeros(shape, dtype, order="F"),
        np.zeros([2 * size + 1 for size in shape], dtype)[(*[np.s_[1::2]] * array.ndim, ...)],
        np.zeros(shape, dtype)[(*[np.s_[::-1]] * array.ndim, ...)],
        np.ndarray(shape, dtype, bytes_, offset=1),
    ]
    for copy in copies:
        copy[...] = array
    return copies


def in_all_layouts(*calls):
    """Each call once for each layout of its first argument."""
    return [(first, *rest) for array, *rest in calls for first in layouts(array)]


def map_leaves(function, value):
    if isinstance(value, dict):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [map_leaves(function, item) for item in value]
        return getattr(type(value), "_make", type(value))(items)
    return function(value)


def arrays_in(value):
    found = []
    map_leaves(found.append, value)
    return [leaf for leaf in found if isinstance(leaf, np.ndarray)]


def fresh_copy(value):
    """Copies nested arguments, keeping each array's strides, alignment, flags and overlaps."""
    arrays = {id(array): array for array in arrays_in(value)}
    copies = {}
    for start, stop, members in _overlapping(arrays.values()):
        memory = np.zeros(stop - start + 2 * ALIGNMENT, np.uint8)
        shift = (start - memory.ctypes.data) % ALIGNMENT
        for array in members:
            offset = shift + (array.ctypes.data - start if array.size else 0)
            copy = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
            copy[...] = array
            copy.flags.writeable = array.flags.writeable
            copies[id(array)] = copy
    return map_leaves(lambda leaf: copies.get(id(leaf), leaf), value)


def _overlapping(arrays):
    """Groups of arrays whose ranges of addresses meet, each with the range that it covers."""
    groups = []
    for array in sorted(arrays, key=np.lib.array_utils.byte_bounds):
        start, stop = np.lib.array_utils.byte_bounds(array)
        stop = max(start, stop)
        if groups and start < groups[-1][1]:
            groups[-1][1] = max(groups[-1][1], stop)
            groups[-1][2].append(array)
        else:
            groups.append([start, stop, [array]])
    return groups
