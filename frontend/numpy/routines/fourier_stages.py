"""The discrete Fourier transform of each column of a matrix, in O(n log n) at any length.

Neighboring columns go side by side in the lanes of a vector. `sign` is that of the exponent.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape.frontend.numpy.shortcuts import block_of, join, looked_up, on_gpu, worth_threads
from anyshape.frontend.subroutines import subroutine

# A stage's time grows with its radix. A length with a greater prime factor is convolved.
_MAX_RADIX = 61
_MAX_HORNER = 13  # whose error grows with the radix
_LANES = 16  # columns
_BLOCK = 8192  # points, of which two copies stay in the cache
_LONG = 2048  # A longer column is folded into a matrix.
_SHORT = 64  # That is the limit where there are few columns.
_FINE = 128  # roots that are computed one by one, and not as products
_LEAST_SHARED = 8  # blocks


def in_blocks(work: Any, lines: Any, length: int, dtype: Any, *more: Any) -> Any:
    """Gives `work` the lines along the middle axis as columns, a block at a time on each thread.

    Its columns, of this length and dtype, become the lines of the result. A GPU takes them all as
    one block.
    """
    outer, given, inner = lines.shape
    result = np.empty((outer, length, inner), dtype)
    source, target = lines.swapaxes(0, 1), result.swapaxes(0, 1)
    if outer < min(inner, _LEAST_SHARED):
        source, target = source.swapaxes(1, 2), target.swapaxes(1, 2)
    count = max(_BLOCK // _LANES // given, 1) * _LANES if given <= 2 * _LONG else 1
    if _BLOCK // 4 <= lines.size <= _BLOCK * 2 and count > 1:  # two halves repay the threads
        count = -(-outer * inner // _LANES) * (_LANES // 2)
    width = max(count // max(source.shape[2], 1), source.shape[1] * on_gpu(), 1)
    blocks = (source.shape[1] + width - 1) // width

    def take(number: int) -> None:
        block, own = block_of(source, 1, number, width), block_of(target, 1, number, width)
        done = work(block.reshape(given, block.shape[1] * block.shape[2]), *more)
        own[...] = done.reshape(own.shape)

    if given > _BLOCK and blocks < _LEAST_SHARED:  # the threads share the work on each line
        for number in range(blocks):
            take(number)
    else:
        for number in range(blocks):
            worth_threads()
            take(number)
    return result


@subroutine
def _radix(length: int, most: int) -> int:
    """The factor to take next. If none is small enough, it is above `most`."""
    factor = 4 if length % 4 == 0 else 2
    while factor <= most and length % factor:
        factor += 1
    return factor


@subroutine
def _factor_above(length: int, least: float, most: int) -> Any:
    """The product of the first radices up to `most` that reaches `least`, or of them all."""
    found = 1
    while found < least and (radix := _radix(length // found, most)) <= most:
        found *= radix
    return found


def has_prime_above(length: int, most: int) -> bool:
    return bool(_factor_above(length, float(length), most) < length)


@subroutine
def _counting(count: int) -> Any:
    return np.arange(count).astype(np.float64)


@subroutine
def _cosines(a: Any, b: Any, whole: float) -> Any:
    """cos(2 pi a b / whole) for each pair, and then the sines. They are exact at quarter turns."""
    turns = a[:, None] * b - _counting(2)[:, None, None] * (whole / 4)
    nearest = np.abs(turns - whole * np.rint(turns * (1 / whole)))
    return np.sin((whole / 4 - nearest) * (2 * np.pi / whole))


@subroutine
def _roots(a: Any, b: Any, whole: float, sign: float, dtype: Any) -> Any:
    """exp(sign 2 pi i a b / whole), for each pair."""
    parts = _cosines(a, b, whole)
    return join(parts[0], parts[1] * sign).astype(dtype)


@subroutine
def roots(count: int, whole: int, sign: float, dtype: Any) -> Any:
    """The first so many powers of the root of unity of an order."""
    direct = count if count < 2 * _FINE else _FINE
    numbers = _counting(max(count // _FINE + 1, direct, 2))
    fine = _roots(numbers[1:2], numbers[:direct], float(whole), sign, dtype)
    if count > direct:
        coarse = _roots(numbers[: count // _FINE + 1], numbers[1:2], whole / _FINE, sign, dtype)
        fine = coarse * fine
    return fine.reshape(fine.size)[:count]


def shared_roots(length: int, sign: float, dtype: Any) -> Any:
    """Those that all blocks need. A long line is a block by itself, and gets none."""
    return roots(length if length <= 2 * _LONG else 0, length, sign, dtype)


def _roots_among(known: Any, count: int, whole: int, sign: float) -> Any:
    """`known` is empty, or all the roots of a multiple of this order."""
    if len(known):
        return known[:: len(known) // whole][:count]
    return roots(count, whole, sign, known.dtype)


def _quarter_turned(z: Any, sign: Any) -> Any:
    return join(z.imag * -sign, z.real * sign)


@subroutine
def _stage_of_four(given: Any, turns: Any, sign: Any) -> Any:
    done, _, rest = given.shape
    result, twice, thrice = np.empty((4, done, rest), given.dtype), turns[::2], turns[::3]
    for m in range(rest):
        for k in range(done):
            a, b = given[k, 0, m], given[k, 1, m] * looked_up(turns, k)
            c, d = given[k, 2, m] * looked_up(twice, k), given[k, 3, m] * looked_up(thrice, k)
            turned = _quarter_turned(b - d, sign)
            result[0, k, m], result[2, k, m] = (a + c) + (b + d), (a + c) - (b + d)
            result[1, k, m], result[3, k, m] = (a - c) + turned, (a - c) - turned
    return result


@subroutine
def _stage_of_five(given: Any, turns: Any, sign: Any) -> Any:
    """Points that mirror each other share their products."""
    done, _, rest = given.shape
    result, powers = np.empty((5, done, rest), given.dtype), [turns[::j] for j in (1, 2, 3, 4)]
    for m in range(rest):
        for k in range(done):
            first = given[k, 0, m]
            a, b, c, d = [given[k, j, m] * looked_up(powers[j - 1], k) for j in (1, 2, 3, 4)]
            gaps = _quarter_turned(a - d, sign), _quarter_turned(b - c, sign)
            result[0, k, m] = first + ((a + d) + (b + c))
            for high in (1, 2):
                angle = 2 * math.pi * high / 5
                even = first + _weighted(a + d, b + c, math.cos(angle), math.cos(2 * angle))
                odd = _weighted(*gaps, math.sin(angle), math.sin(2 * angle))
                result[high, k, m], result[5 - high, k, m] = even + odd, even - odd
    return result


def _weighted(y: Any, z: Any, first: float, second: float) -> Any:
    return join(y.real * first + z.real * second, y.imag * first + z.imag * second)


@subroutine
def _twiddled(folded: Any, turns: Any) -> Any:
    height, width, count = folded.shape
    turned = np.empty((width, height, count), folded.dtype)
    for column in range(count):
        for w in range(width):
            for h in range(height):
                turned[w, h, column] = folded[h, w, column] * looked_up(turns, h * w)
    return turned


@subroutine
def _stage_by_product(given: Any, turns: Any, sign: Any) -> Any:
    """For an odd radix, as a real matrix times the parts. Mirrored results share their sums."""
    (done, radix, rest), real = given.shape, turns.real.dtype
    half, numbers, count = radix // 2 + 1, _counting(radix), done * rest
    table = _cosines(numbers[:half], numbers, float(radix)).astype(real, copy=False)
    turned = _twiddled(given, turns).reshape(radix, count)
    parts = np.concatenate([turned.real, turned.imag], axis=1)
    sums = (table.reshape(2 * half, radix) @ parts).reshape(2, half, 2, count)
    even, odd = join(sums[0, :, 0], sums[0, :, 1]), join(sums[1, :, 0], sums[1, :, 1])
    result = np.empty((2 * half, count), given.dtype)
    result[:half] = even + _quarter_turned(odd, sign)
    result[half:] = (even - _quarter_turned(odd, sign))[::-1]
    return result[:radix].reshape(radix, done, rest)


@subroutine
def _any_stage(given: Any, turns: Any) -> Any:
    """Each result is a polynomial in one root, by Horner's rule."""
    done, radix, rest = given.shape
    result, falling = np.empty((radix, done, rest), given.dtype), given[:, ::-1]
    for m in range(rest):
        for high in range(radix):
            for k in range(done):
                total, root = falling[k, 0, m], looked_up(turns, high * done + k)
                for j in range(1, radix):
                    total = total * root + falling[k, j, m]
                result[high, k, m] = total
    return result


@subroutine
def _stages(columns: Any, turns: Any, sign: float) -> Any:
    """Stockham's algorithm. Before each stage, the axes are the frequency so far, the next digit
    of the position, and its other digits with the columns. So nothing has to be reordered."""
    (length, count), state, done = columns.shape, columns.reshape(columns.size), 1
    way = turns.real.dtype.type(sign)
    while True:  # at least once, so that the result is a new array
        radix = _radix(length // done, _MAX_RADIX) if length > 1 else 1
        left = length // done // radix
        given, own = state.reshape(done, radix, left * count), turns[::left]
        if radix == 4:
            result = _stage_of_four(given, own, way)
        elif radix == 5:
            result = _stage_of_five(given, own, way)
        elif radix > _MAX_HORNER:
            result = _stage_by_product(given, own, way)
        else:
            result = _any_stage(given, own)
        state, done = result.reshape(columns.size), done * radix
        if done == length:
            return result.reshape(length, count)


@subroutine
def _short_transform(lines: Any, sign: float) -> Any:
    length = lines.shape[1]
    turns = roots(length, length, sign, lines.dtype)
    return in_blocks(_stages, lines, length, lines.dtype, turns, sign)


@subroutine
def _smooth_transform(columns: Any, known: Any, sign: float) -> Any:
    """Folded into a matrix, a column needs the transforms of that one's columns, twiddles, and
    then the transforms of its rows."""
    (length, count), dtype = columns.shape, columns.dtype
    if length <= (_LONG if count >= _LANES // 2 else _SHORT):
        return _stages(columns, _roots_among(known, length, length, sign), sign)
    height = _factor_above(length, length**0.5, _MAX_RADIX)
    width = length // height
    if columns.size <= _BLOCK // 2:
        turns = _roots_among(known, length, length, sign)
        folded = _stages(columns.reshape(height, width * count), turns[::width], sign)
        turned = _twiddled(folded.reshape(height, width, count), turns)
        return _stages(turned.reshape(width, height * count), turns[::height], sign).reshape(
            length, count
        )
    low = _factor_above(height, height**0.5, _MAX_RADIX)
    folded = _short_transform(columns.reshape(1, height, width * count), sign)
    numbers = _counting(max(height, width))
    coarse = _roots(numbers[:height:low], numbers[:width], float(length), sign, dtype)
    fine = _roots(numbers[:low], numbers[:width], float(length), sign, dtype)
    parts = folded.reshape(height // low, low, width, count)
    parts *= (coarse[:, None] * fine)[..., None]
    turned = folded.reshape(height, width, count).swapaxes(0, 1)
    return _short_transform(turned.reshape(1, width, height * count), sign).reshape(length, count)


@subroutine
def _times(columns: Any, factors: Any, length: int) -> Any:
    """Each column times the factors, as far as both go, and then zeros up to a length."""
    result = np.zeros((length, columns.shape[1]), columns.dtype)
    count = min(len(columns), len(factors))
    result[:count] = columns[:count] * factors[:count, None]
    return result


@subroutine
def transform(columns: Any, known: Any, sign: float) -> Any:
    """Bluestein's convolution with a chirp serves lengths with a large prime factor."""
    length, dtype = len(columns), columns.dtype
    if not has_prime_above(length, _MAX_RADIX):
        return _smooth_transform(columns, known, sign)
    unit = 2 ** max(length.bit_length() - 2, 0)
    size = -(-2 * length // unit) * unit
    turns, one = (np.arange(length) ** 2 % (2 * length)).astype(np.float64), _counting(2)[1:]
    chirp, inverse = (_roots(one, turns, 2.0 * length, way, dtype)[0] for way in (sign, -sign))
    response = np.zeros((size, 1), dtype)
    response[:length, 0], response[size - length + 1 :, 0] = inverse, inverse[:0:-1]
    none = known[:0]
    response = scaled(_smooth_transform(response, none, -1.0), 1 / size)[:, 0]
    spectra = _smooth_transform(_times(columns, chirp, size), none, -1.0)
    return _times(_smooth_transform(_times(spectra, response, size), none, 1.0), chirp, length)


@subroutine
def scaled(z: Any, scale: float) -> Any:
    return join(z.real * scale, z.imag * scale)


def complex_transform(columns: Any, known: Any, sign: float, scale: float) -> Any:
    spectra = transform(columns, known, sign)
    return spectra if scale == 1 else scaled(spectra, scale)


def _untangled(half: Any, known: Any, length: int, sign: float, scale: float) -> Any:
    """Between the spectrum of real points and, twice over, that of their pairs as numbers."""
    mirrored = half[::-1].conj()
    turned = _roots_among(known, len(half), length, sign)[:, None] * (half - mirrored)
    total = (half + mirrored) + _quarter_turned(turned, sign)
    return join(total.real * scale, total.imag * scale)


def real_transform(columns: Any, known: Any, sign: float, scale: float) -> Any:
    """The first half of the spectrum. At an even length, two neighbors go as one number."""
    length, columns = len(columns), np.ascontiguousarray(columns)
    if length % 2:
        whole = transform(columns.astype(np.result_type(columns, 1j)), known, sign)
        half = scaled(whole[: length // 2 + 1], scale)
    else:
        work = transform(join(columns[::2], columns[1::2]), known, sign)
        half = _untangled(np.concatenate([work, work[:1]]), known, length, sign, scale / 2)
    _make_ends_real(half, length)
    return half


def inverse_real_transform(given: Any, known: Any, sign: float, length: int, scale: float) -> Any:
    """The real points that have this half of a spectrum."""
    half = given.copy()
    _make_ends_real(half, length)
    if length % 2:
        whole = np.concatenate([half, half[:0:-1].conj()])
        return scaled(transform(whole, known, sign), scale).real
    work = transform(_untangled(half, known, length, sign, scale)[:-1], known, sign)
    points = np.empty((length, half.shape[1]), half.real.dtype)
    points[::2], points[1::2] = work.real, work.imag
    return points


def _make_ends_real(half: Any, length: int) -> None:
    half.imag[:: max((length + 1) // 2, 1)] = 0
