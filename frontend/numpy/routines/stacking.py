"""Joining arrays in the ways that `np.concatenate` does not, and splitting them."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.numpy.routines.common import along
from anyshape.frontend.numpy.shortcuts import in_joined_order
from anyshape.frontend.operands import one_axis
from anyshape.frontend.registry import if_present, routine


@routine(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    parts = [np.atleast_1d(part) for part in tup]
    if not parts:
        raise ValueError("need at least one array to concatenate")
    return np.concatenate(parts, int(parts[0].ndim > 1), dtype=dtype, casting=casting)


@routine(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return np.concatenate([np.atleast_2d(part) for part in tup], dtype=dtype, casting=casting)


@routine(np.dstack)
def dstack(tup: Any) -> Any:
    return np.concatenate([np.atleast_3d(part) for part in tup], 2)


@routine(np.column_stack)
def column_stack(tup: Any) -> Any:
    return np.concatenate([p if np.ndim(p) > 1 else np.atleast_2d(p).T for p in tup], 1)


@routine(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate((np.asarray(arr), np.asarray(values)), axis)


def joined_along(parts: Any, axis: Any, dtype: Any, casting: Any) -> Any:
    """`np.concatenate` of a list of run-time length, which itself joins only along axis 0."""
    if axis is None:
        return np.concatenate([np.reshape(p, -1) for p in parts], dtype=dtype, casting=casting)
    turned = [np.moveaxis(part, axis, 0) for part in parts]
    joined = np.moveaxis(np.concatenate(turned, dtype=dtype, casting=casting), 0, axis)
    return in_joined_order(joined, parts)


def _nesting(blocks: Any) -> int:
    return 1 + _nesting(blocks[0]) if isinstance(blocks, list) else 0


def _rank(blocks: Any) -> int:
    return max([_rank(each) for each in blocks]) if isinstance(blocks, list) else np.ndim(blocks)


def _assembled(blocks: Any, depth: int, rank: int) -> Any:
    if isinstance(blocks, tuple):
        raise TypeError("only lists can be used to arrange blocks")
    if isinstance(blocks, list) != (depth > 0):
        raise ValueError("List depths are mismatched")
    if not depth:
        return np.array(blocks, ndmin=rank)
    return np.concatenate([_assembled(each, depth - 1, rank) for each in blocks], -depth)


@routine(np.block)
def block(arrays: Any) -> Any:
    result = _assembled(arrays, _nesting(arrays), max(_nesting(arrays), _rank(arrays)))
    return result if isinstance(arrays, list) else result.copy()


@routine(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    axis = one_axis(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        cuts = [0] + list(indices_or_sections) + [ary.shape[axis]]  # noqa: RUF005
    elif indices_or_sections <= 0:
        raise ValueError("number sections must be larger than 0.")
    else:
        each, extra = divmod(ary.shape[axis], indices_or_sections)
        cuts = [k * each + min(k, extra) for k in list(range(indices_or_sections + 1))]
    return [ary[along(axis, slice(cuts[k], cuts[k + 1]))] for k in range(len(cuts) - 1)]


@routine(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if not np.ndim(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


def _register_split(function: Any, least_rank: int, axis: int) -> None:
    @routine(function)
    def split(ary: Any, indices_or_sections: Any) -> Any:
        if ary.ndim < least_rank:
            raise ValueError(f"this split needs an array of {least_rank} or more dimensions")
        return np.split(ary, indices_or_sections, min(axis, ary.ndim - 1))


_register_split(np.vsplit, 2, 0)
_register_split(np.hsplit, 1, 1)
_register_split(np.dsplit, 3, 2)


@routine(*if_present("unstack"))
def unstack(x: Any, /, *, axis: Any = 0) -> Any:
    return tuple(np.moveaxis(x, axis, 0))
