"""Discrete Fourier transforms of any length, in O(n log n) whole-array steps."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from anyshape.frontend.library.operands import axes_of, one_axis
from anyshape.frontend.library.registry import routine
from anyshape.frontend.library.routines.elementary import join
from anyshape.frontend.library.shortcuts import looked_up

# A stage costs as much as its radix, so a length with a greater prime factor is convolved instead.
_MAX_RADIX = 31


def _turns(steps: Any, whole: Any, dtype: Any) -> Any:
    """exp(-2 pi i steps / whole), exact at quarter turns."""
    quarters = np.rint(steps * (4 / whole))
    angle = (4 * steps - quarters * whole) * (np.pi / 2 / whole)
    cos, sin, turn = np.cos(angle), np.sin(angle), quarters.astype(np.int64)
    re, im = np.where(turn & 1, -sin, cos), np.where(turn & 1, -cos, -sin)
    return join(np.where(turn & 2, -re, re), np.where(turn & 2, -im, im)).astype(dtype)


def _radix(length: int) -> int:
    """A small factor, or 0."""
    if length % 4 == 0:
        return 4
    for factor in range(2, _MAX_RADIX + 1):
        if length % factor == 0:
            return factor
    return 0


def _stockham(columns: Any) -> Any:
    """Transforms each column. After each stage, `done` points of every comb are transformed."""
    length, count = columns.shape
    roots, done = _turns(np.arange(length), length, columns.dtype), 1
    line = columns.reshape(-1)
    while done < length:
        radix = max(_radix(length // done), 2)
        left = length // done // radix
        x, k = line.reshape(done, radix, left * count), np.arange(done)[:, None] * left
        if radix == 4:
            a, b = x[:, 0], x[:, 1] * looked_up(roots, k)
            c, d = x[:, 2] * looked_up(roots, 2 * k), x[:, 3] * looked_up(roots, 3 * k)
            turned = join((b - d).imag, (d - b).real)
            parts = [(a + c) + (b + d), (a - c) + turned, (a + c) - (b + d), (a - c) - turned]
            line = np.array(parts).reshape(-1)
        else:
            r = np.arange(radix)
            twisted = x * looked_up(roots, k * r)[:, :, None]
            matrix = looked_up(roots, r[:, None] * r % radix * (length // radix))
            total = np.zeros((radix, done, left * count), x.dtype)
            for j in range(radix):
                total += matrix[j][:, None, None] * twisted[:, j]
            line = total.reshape(-1)
        done *= radix
    return line.reshape(length, count)


def _transform(columns: Any) -> Any:
    """Bluestein's convolution serves awkward lengths. The loop keeps the stages' code single."""
    length, count = columns.shape
    rest = length
    while _radix(rest):
        rest //= _radix(rest)
    work, chirp = columns, np.empty((0, 1), columns.dtype)
    if rest > 1:
        size = 4
        while size < 2 * length:
            size *= 2
        chirp = _turns(np.arange(length) ** 2 % (2 * length), 2 * length, columns.dtype)[:, None]
        work = np.zeros((size, count + 1), columns.dtype)
        work[:length, :count] = columns * chirp
        work[:length, count:] = chirp.conj()
        work[size - length + 1 :, count:] = chirp[:0:-1].conj()
    for turn in range(1 + (rest > 1)):
        work = _stockham(work)
        if rest > 1 and turn == 0:
            work = (work[:, :count] * work[:, count:]).conj() / len(work)
    return work[:length].conj() * chirp if rest > 1 else work


def _length(n: Any, default: Any) -> int:
    length = default if n is None else operator.index(n)
    if length < 1:
        raise ValueError(f"Invalid number of FFT data points ({length}) specified.")
    return int(length)


def _first_axis(a: Any, axis: Any, length: int) -> Any:
    """A complex copy with the axis first, cut or padded to a length."""
    moved = np.moveaxis(a, axis, 0)
    padded = np.zeros((length, *moved.shape[1:]), np.result_type(moved, 1j))
    padded[: len(moved)] = moved[:length]
    return padded


def _along_first(a: Any, norm: Any, inverse: bool) -> Any:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    columns = a.reshape(len(a), math.prod(a.shape[1:]))
    result = _transform(columns.conj() if inverse else columns).reshape(a.shape)
    scale = 1 / math.sqrt(len(a)) if norm == "ortho" else 1 / len(a)
    scale = scale if norm == "ortho" or (norm == "forward") != inverse else 1.0
    return join(result.real * scale, result.imag * (-scale if inverse else scale))


def _restored(result: Any, a: Any, axis: Any, out: Any) -> Any:
    values = np.moveaxis(result, 0, axis)
    if out is None:
        out = np.empty_like(a, values.dtype, shape=values.shape)
    elif out.ndim != values.ndim or out.shape[axis] != len(result):
        raise ValueError("output array has wrong shape.")
    np.copyto(out, values)
    return out


def _complex(a: Any, n: Any, axis: Any, norm: Any, inverse: bool, out: Any) -> Any:
    length = _length(n, np.shape(a)[axis])
    return _restored(_along_first(_first_axis(a, axis, length), norm, inverse), a, axis, out)


@routine(np.fft.fft)
def fft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    return _complex(a, n, axis, norm, False, out)


@routine(np.fft.ifft)
def ifft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    return _complex(a, n, axis, norm, True, out)


@routine(np.fft.rfft)
def rfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    if np.iscomplexobj(a):
        raise TypeError("rfft needs real numbers")
    length = _length(n, np.shape(a)[axis])
    half = _along_first(_first_axis(a, axis, length), norm, False)[: length // 2 + 1]
    half.imag[0] = 0
    if length % 2 == 0:
        half.imag[-1] = 0
    return _restored(half, a, axis, out)


@routine(np.fft.irfft)
def irfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    length = _length(n, 2 * (np.shape(a)[axis] - 1))
    whole = _first_axis(a, axis, length)
    whole[length // 2 + 1 :] = whole[1 : (length + 1) // 2][::-1].conj()
    whole.imag[0] = 0
    if length % 2 == 0:
        whole.imag[length // 2] = 0
    result = _along_first(whole, norm, True).real
    return _restored(result.astype(np.result_type(np.real(a), 1.0)), a, axis, out)


def _swapped(norm: Any) -> Any:
    return {None: "forward", "backward": "forward", "forward": "backward"}.get(norm, norm)


@routine(np.fft.hfft)
def hfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return irfft(np.conjugate(a), n, axis, _swapped(norm))


@routine(np.fft.ihfft)
def ihfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return np.conjugate(rfft(a, n, axis, _swapped(norm)))


def _plan(a: Any, s: Any, axes: Any) -> list[tuple[Any, int]]:
    """The length and the number of each axis to transform."""
    if axes is None:
        axes = range(-(np.ndim(a) if s is None else len(s)), 0)
    if s is not None and len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    numbers = [one_axis(axis, np.ndim(a)) for axis in axes]
    if s is None:
        return [(None, axis) for axis in numbers]
    return [(np.shape(a)[k] if n == -1 else n, k) for n, k in zip(s, numbers, strict=True)]


def _each(a: Any, plan: list[tuple[Any, int]], norm: Any, inverse: bool, out: Any) -> Any:
    for n, axis in plan[::-1]:
        a = _complex(a, n, axis, norm, inverse, out)
    return a


@routine(np.fft.fftn)
def fftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None) -> Any:
    return _each(a, _plan(a, s, axes), norm, False, out)


@routine(np.fft.ifftn)
def ifftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None) -> Any:
    return _each(a, _plan(a, s, axes), norm, True, out)


@routine(np.fft.rfftn)
def rfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None) -> Any:
    *others, last = _plan(a, s, axes)
    return _each(rfft(a, *last, norm, out), others, norm, False, out)


@routine(np.fft.irfftn)
def irfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None) -> Any:
    *others, last = _plan(a, s, axes)
    return irfft(_each(a, others, norm, True, None), *last, norm, out)


@routine(np.fft.fft2)
def fft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None) -> Any:
    return fftn(a, s, axes, norm, out)


@routine(np.fft.ifft2)
def ifft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None) -> Any:
    return ifftn(a, s, axes, norm, out)


@routine(np.fft.rfft2)
def rfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None) -> Any:
    return rfftn(a, s, axes, norm, out)


@routine(np.fft.irfft2)
def irfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None) -> Any:
    return irfftn(a, s, axes, norm, out)


def _bin_width(n: Any, d: Any) -> Any:
    if not isinstance(n, (int, np.integer)):
        raise ValueError("n should be an integer")
    return 1.0 / (n * d)


@routine(np.fft.fftfreq)
def fftfreq(n: Any, d: Any = 1.0) -> Any:
    width = _bin_width(n, d)
    if n < 0:
        raise ValueError("negative dimensions are not allowed")
    k = np.arange(n)
    return np.where(2 * k < n, k, k - n) * width


@routine(np.fft.rfftfreq)
def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    return _bin_width(n, d) * np.arange(n // 2 + 1)


def _centred(x: Any, axes: Any, sign: int) -> Any:
    numbers = axes_of(axes, np.ndim(x))
    return np.roll(np.asarray(x), [sign * (np.shape(x)[k] // 2) for k in numbers], numbers)


@routine(np.fft.fftshift)
def fftshift(x: Any, axes: Any = None) -> Any:
    return _centred(x, axes, 1)


@routine(np.fft.ifftshift)
def ifftshift(x: Any, axes: Any = None) -> Any:
    return _centred(x, axes, -1)
