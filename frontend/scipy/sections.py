"""`scipy.signal.zpk2sos`, whose own Python takes too long to compile."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.registry import foreign
from anyshape.frontend.subroutines import subroutine

_REAL = 100 * np.finfo(np.float64).eps  # the largest ratio of a real root's imaginary part


def _take_pair(roots: Any, is_left: Any, costs: Any) -> tuple[Any, Any]:
    """The cheapest root that is left, and the quadratic of that and its partner."""
    first = np.argmin(np.where(is_left, costs, np.inf))
    is_left[first], other = False, roots[first].conjugate()
    if not other.imag:
        second = np.argmin(np.where(is_left & (roots.imag == 0), costs, np.inf))
        is_left[second], other = False, roots[second]
    return roots[first], np.array([1, -(roots[first] + other).real, (roots[first] * other).real])


@subroutine
def _paired(roots: Any) -> Any:
    """The poles nearest the unit circle come last, each with the nearest zeros."""
    roots = np.where(np.abs(roots.imag) <= _REAL * np.abs(roots), roots.real, roots)
    if np.any((roots.imag > 0).sum(1) != (roots.imag < 0).sum(1)):
        raise ValueError("Array contains complex value with no matching conjugate.")
    (zeros, poles), is_left = roots, roots.imag >= 0
    sections = np.empty((len(poles) // 2, 6))
    for section in sections[::-1]:
        pole, section[3:] = _take_pair(poles, is_left[1], np.abs(1 - np.abs(poles)))
        section[:3] = _take_pair(zeros, is_left[0], np.abs(zeros - pole))[1]
    return sections


@foreign("scipy.signal")
def zpk2sos(z: Any, p: Any, k: Any) -> Any:
    roots = np.zeros((2, (max(len(z), len(p), 1) + 1) // 2 * 2), complex)
    roots[0, : len(z)], roots[1, : len(p)] = z, p
    sections = _paired(roots)
    sections[0, :3] *= k
    return sections
