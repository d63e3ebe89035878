"""`np.fft`: lengths, axes and scales around the transforms of `fourier_stages`."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from anyshape.frontend.numpy.routines.fourier_stages import (
    inverse_real_transform,
    is_awkward,
    real_transform,
    transform,
)
from anyshape.frontend.numpy.shortcuts import join, store, with_plain_sizes
from anyshape.frontend.operands import axes_of, one_axis
from anyshape.frontend.registry import routine
from anyshape.runtime.errors import UnsupportedError

# Lines are transformed in blocks of about so many points, which stay in the cache.
_BLOCK = 2**17
_LEAST_COLUMNS = 120


def _length(n: Any, default: Any) -> int:
    length = default if n is None else operator.index(n)
    if length < 1:
        raise ValueError(f"Invalid number of FFT data points ({length}) specified.")
    return int(length)


def _scale(norm: Any, length: int, inverse: bool) -> float:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    if norm == "ortho":
        return 1 / math.sqrt(length)
    return 1 / length if (norm == "forward") != inverse else 1.0


def _along(work: Any, a: Any, axis: Any, taken: int, given: int, dtype: Any, out: Any) -> Any:
    """`work` turns columns of `taken` points into columns of `given` points."""
    shape = list(np.shape(a))
    shape[axis] = given
    if out is not None and (out.ndim != len(shape) or out.shape[axis] != given):
        raise ValueError("output array has wrong shape.")
    result = np.empty_like(a, dtype, shape=shape)
    source, target = _columns(a, axis)[:taken], _columns(result, axis)
    if len(source) < taken:
        padded = np.zeros((taken, *source.shape[1:]), source.dtype)
        padded[: len(source)] = source
        source = padded
    depth = max(math.prod(source.shape[2:]), 1)
    width = max(max(_BLOCK // taken, _LEAST_COLUMNS) // depth, 1)
    for start in range(0, source.shape[1], width):
        block = with_plain_sizes(source[:, start : start + width])
        done = _minding_infinities(work, block.reshape(taken, math.prod(block.shape[1:])))
        target[:, start : start + width] = with_plain_sizes(done).reshape(given, *block.shape[1:])
    if out is None:
        return result
    np.copyto(out, result)
    return out


def _minding_infinities(work: Any, columns: Any) -> Any:
    """Our products turn an infinity into NaN, where NumPy's sums may keep it.

    NumPy only ever adds the first point to the others, so that is done here too. What it makes of
    an infinity elsewhere depends on how it factors the length and rounds its twiddles. Loops over
    elements keep the code for all this small.
    """
    rest, is_plain = columns, _is_finite(columns[0])
    if not is_plain:
        rest = columns.copy()
        for k, head in enumerate(columns[0]):
            store(rest[0], k, _parts_of(head, finite=True))
    done = work(rest)
    if not (is_plain and _is_finite(done[0])):
        is_convolved = is_awkward(max(len(columns), len(done)))
        for column, spectrum in zip(columns.T, done.T, strict=False):
            if is_convolved or not np.isfinite(spectrum[0]):
                _refuse_infinity(column)
            head = _parts_of(column[0], finite=False)
            head = (head if np.iscomplexobj(done) else head.real).astype(done.dtype)
            for k, point in enumerate(spectrum):
                store(spectrum, k, point + head)
    return done


def _is_finite(line: Any) -> bool:
    for point in line:  # noqa: SIM110
        if not np.isfinite(point):
            return False
    return True


def _parts_of(z: Any, finite: bool) -> Any:
    """The parts of a number that are finite, or those that are not, with 0 for the others."""
    if np.iscomplexobj(z):
        return join(_parts_of(z.real, finite), _parts_of(z.imag, finite))
    return np.where(np.isfinite(z) == finite, z, 0)[()]


def _refuse_infinity(line: Any) -> None:
    """Beside a NaN it does not matter, since that reaches every result."""
    infinities = nans = 0
    for point in line:
        infinities, nans = infinities | int(np.isinf(point)), nans | int(np.isnan(point))
    if infinities and not nans:
        raise UnsupportedError(
            "this Fourier transform of an infinity is not supported, since which results NumPy "
            "makes infinite and which NaN depends on its rounding; replace it with np.nan_to_num"
        )


def _columns(a: Any, axis: int) -> Any:
    """A view with the axis first, and at least one more."""
    return np.moveaxis(a, axis, 0) if np.ndim(a) > 1 else np.asarray(a)[:, None]


def _complex_dtype(a: Any) -> Any:
    return np.result_type(np.asarray(a), 1j)


def _scaled(z: Any, real: float, imaginary: float) -> Any:
    return join(z.real * real, z.imag * imaginary)


def _complex(a: Any, n: Any, axis: Any, norm: Any, inverse: bool, out: Any) -> Any:
    length, dtype = _length(n, np.shape(a)[axis]), _complex_dtype(a)
    scale = _scale(norm, length, inverse)

    def work(columns: Any) -> Any:
        spectra = transform((columns.conj() if inverse else columns).astype(dtype, copy=False))
        return _scaled(spectra, scale, -scale if inverse else scale)

    return _along(work, a, axis, length, length, dtype, out)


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
    scale, dtype = _scale(norm, length, False), _complex_dtype(a)

    def work(columns: Any) -> Any:
        spectra = real_transform(columns.astype(np.finfo(dtype).dtype, copy=False))
        return _scaled(spectra, scale, scale)

    return _along(work, a, axis, length, length // 2 + 1, dtype, out)


@routine(np.fft.irfft)
def irfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    length = _length(n, 2 * (np.shape(a)[axis] - 1))
    scale = _scale(norm, length, True)

    def work(columns: Any) -> Any:
        return inverse_real_transform(columns.astype(_complex_dtype(a), "C"), length) * scale

    return _along(work, a, axis, length // 2 + 1, length, np.result_type(np.real(a), 1.0), out)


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
