"""The discrete Fourier transform of each column of a matrix, in O(n log n) at any length.

A stage is a stack of small real matrix products, whose left factors hold the twiddles too. That is
more arithmetic than butterflies need, but it passes over memory once, and at any radix.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.numpy.shortcuts import join

# A stage costs as much as its radix, so a length with a greater prime factor is convolved instead.
_MAX_RADIX = 61
_BEST_RADIX = 8
# With fewer columns than this, making the matrices would cost more than using them.
_MANY_COLUMNS = 48


def _counting(count: int) -> Any:
    return np.arange(count).astype(np.float64)


def _cosine(turns: Any, whole: Any) -> Any:
    """cos(2 pi turns / whole), exact at quarter turns."""
    nearest = np.abs(turns - whole * np.rint(turns * (1 / whole)))
    return np.sin((whole / 4 - nearest) * (2 * np.pi / whole))


def _roots(turns: Any, whole: Any, dtype: Any) -> Any:
    """exp(-2 pi i turns / whole)."""
    return join(_cosine(turns, whole), _cosine(turns + whole / 4, whole)).astype(dtype)


def _radix(length: int) -> int:
    """The factor to take next, or 1 if none is small enough."""
    best = 1
    for factor in range(2, min(length, _MAX_RADIX) + 1):
        is_better = (best == 1) | (factor <= _BEST_RADIX) | (length <= 2 * _BEST_RADIX)
        best = factor if is_better and length % factor == 0 else best
    return best


def _factor_above(length: int, least: float) -> int:
    """The product of the first radices that reaches `least`, or of them all."""
    found = 1
    while found < least and (radix := _radix(length // found)) > 1:
        found *= radix
    return found


def is_awkward(length: int) -> bool:
    """Whether it has a prime factor that is too large for a stage."""
    return _factor_above(length, length) < length


def _stages(planes: Any, length: int) -> Any:
    """Transforms columns of a length, given as their real and imaginary parts in two rows.

    The state's axes are the frequency's highest digit, its other digits, the part, and what is
    left of the positions with the columns. Reading it turned keeps the frequencies in order.
    """
    done, state = 1, planes[None, None]
    while done < length:
        radix = max(_radix(length // done), 2)
        high, low, _, points = state.shape
        whole, columns = done * radix, points // radix
        frequencies = _counting(whole).reshape(radix, high, low).transpose(1, 2, 0)
        parts = _counting(2)
        quarters = (parts[:, None] - parts)[:, :, None] * (whole / 4)
        turns = frequencies[..., None, None, None] * _counting(radix) + quarters
        matrices = _cosine(turns, whole).astype(planes.dtype, order="C")
        stack = (high, low, 2 * radix)
        product = matrices.reshape(*stack, 2 * radix) @ state.reshape(*stack, columns)
        done, state = whole, product.reshape(done, radix, 2, columns).swapaxes(0, 1)
    return state


def _smooth_transform(columns: Any) -> Any:
    """With few columns, a second round of stages has the first one's frequencies as columns."""
    length, count = columns.shape
    first = _factor_above(length, length if count >= _MANY_COLUMNS else length**0.5)
    line, size, rest = columns.ravel(), first, length // first
    while True:
        state = _stages(np.stack([line.real, line.imag]), size)
        values = join(state[:, :, 0], state[:, :, 1])
        if rest == 1:
            return values.copy().reshape(length, count)
        high, low = state.shape[:2]
        places = np.repeat(_counting(rest), count)
        coarse = _roots(_counting(high)[:, None, None] * (places * low), length, columns.dtype)
        fine = _roots(_counting(low)[:, None] * places, length, columns.dtype)
        values = np.multiply(values, coarse * fine, order="C").reshape(first, rest, count)
        line, size, rest = values.swapaxes(0, 1).reshape(length * count), rest, 1


def transform(columns: Any) -> Any:
    """Bluestein's convolution serves awkward lengths. The loop keeps the stages' code single."""
    length, count = columns.shape
    convolves = is_awkward(length)
    work, chirp = columns, np.empty((0, 1), columns.dtype)
    if convolves:
        unit = 2 ** max(length.bit_length() - 2, 0)
        size = -(-2 * length // unit) * unit
        turns = (np.arange(length) ** 2 % (2 * length)).astype(np.float64)
        chirp = _roots(turns, 2 * length, columns.dtype)[:, None]
        work = np.zeros((size, count + 1), columns.dtype)
        work[:length, :count] = columns * chirp
        work[:length, count:] = chirp.conj()
        work[size - length + 1 :, count:] = work[length - 1 : 0 : -1, count:]
    for turn in range(1 + convolves):
        work = _smooth_transform(work)
        if convolves and turn == 0:
            work = (work[:, :count] * work[:, count:]).conj() * (1 / len(work))
    return work[:length].conj() * chirp if convolves else work


def _untangled(half: Any, length: int) -> Any:
    """Between the spectrum of real points and, twice over, that of their pairs as numbers."""
    turned = _roots(_counting(len(half)) + length / 4, length, half.dtype)[:, None]
    mirrored = half[::-1].conj()
    return (half + mirrored) + turned * (half - mirrored)


def real_transform(columns: Any) -> Any:
    """The first half of the spectrum. At an even length, two neighbours go as one number."""
    length = len(columns)
    is_odd = length % 2 == 1
    if is_odd:
        work = join(columns, columns.dtype.type(0))
    else:
        work = join(columns[::2] / 2, columns[1::2] / 2)
    work = transform(work)
    half = work[: length // 2 + 1] if is_odd else _untangled(np.vstack([work, work[:1]]), length)
    _make_ends_real(half, length)
    return half


def inverse_real_transform(half: Any, length: int) -> Any:
    """The real points that have this half of a spectrum, times their number. It changes `half`."""
    is_odd = length % 2 == 1
    _make_ends_real(half, length)
    work = np.vstack([half.conj(), half[:0:-1]]) if is_odd else _untangled(half.conj(), length)[:-1]
    work = transform(work)
    if is_odd:
        return work.real
    points = np.empty_like(work.real, shape=(length, work.shape[1]))
    points[::2], points[1::2] = work.real, -work.imag
    return points


def _make_ends_real(half: Any, length: int) -> None:
    half.imag[0] = 0
    if length % 2 == 0:
        half.imag[-1] = 0
