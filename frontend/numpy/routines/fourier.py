"""`np.fft`: lengths, axes and scales around the transforms of `fourier_stages`."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from anyshape.frontend.numpy.routines.common import laid_out_like
from anyshape.frontend.numpy.routines.fourier_stages import (
    complex_transform,
    has_prime_above,
    in_blocks,
    inverse_real_transform,
    real_transform,
    shared_roots,
)
from anyshape.frontend.numpy.shortcuts import join, on_gpu, store
from anyshape.frontend.operands import axes_of, one_axis
from anyshape.frontend.registry import routine
from anyshape.frontend.subroutines import subroutine
from anyshape.runtime.errors import UnsupportedError

_NUMPYS_RADIX = 61  # With a greater prime factor NumPy may convolve, and so lose any infinity.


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


def _along(work: Any, a: Any, axis: Any, taken: Any, given: Any, out: Any, *numbers: Any) -> Any:
    """`work` turns columns into columns. `taken` and `given` are their lengths and dtypes."""
    a, (length, dtype) = np.asarray(a), taken
    axis = one_axis(axis, a.ndim)
    if out is not None and (out.ndim != a.ndim or out.shape[axis] != given[0]):
        raise ValueError("output array has wrong shape.")
    before, after = a.shape[:axis], a.shape[axis + 1 :]
    lines = a.astype(dtype, copy=False).reshape(math.prod(before), a.shape[axis], math.prod(after))
    if length > lines.shape[1]:
        padded = np.zeros((len(lines), length, lines.shape[2]), dtype)
        padded[:, : lines.shape[1]] = lines
        lines = padded
    done = _of_lines(work, lines[:, :length], *given, *numbers).reshape(*before, given[0], *after)
    if out is None:
        return done if a.ndim < 2 or a.flags.c_contiguous else laid_out_like(done, a)
    np.copyto(out, done)
    return out


@subroutine
def _of_lines(work: Any, lines: Any, length: int, dtype: Any, sign: float, *more: Any) -> Any:
    known = shared_roots(max(length, lines.shape[1]), sign, np.result_type(dtype, 1j))
    return in_blocks(_minding_infinities, lines, length, dtype, work, known, sign, *more)


@subroutine
def _minding_infinities(columns: Any, work: Any, *numbers: Any) -> Any:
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
    done = work(rest, *numbers)
    if not (is_plain and _is_finite(done[0])):
        is_convolved = has_prime_above(max(len(columns), len(done)), _NUMPYS_RADIX)
        for column, spectrum in zip(columns.T, done.T, strict=False):
            if is_convolved or not np.isfinite(spectrum[0]):
                _refuse_infinity(column)
            head = _parts_of(column[0], finite=False)
            head = (head if np.iscomplexobj(done) else head.real).astype(done.dtype)
            for k, point in enumerate(spectrum):
                store(spectrum, k, point + head)
    return done


def _is_finite(line: Any) -> bool:
    if on_gpu():  # where the loop would wait for each point
        return bool(np.isfinite(line).all())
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


def _complex_dtype(a: Any) -> Any:
    return np.result_type(np.asarray(a), 1j)


def _complex(a: Any, n: Any, axis: Any, norm: Any, inverse: bool, out: Any) -> Any:
    length, dtype = _length(n, np.shape(a)[axis]), _complex_dtype(a)
    sign, scale = 1.0 if inverse else -1.0, _scale(norm, length, inverse)
    return _along(complex_transform, a, axis, (length, dtype), (length, dtype), out, sign, scale)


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
    dtype = _complex_dtype(a)
    taken, given = (length, np.finfo(dtype).dtype), (length // 2 + 1, dtype)
    return _along(real_transform, a, axis, taken, given, out, -1.0, _scale(norm, length, False))


@routine(np.fft.irfft)
def irfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    length = _length(n, 2 * (np.shape(a)[axis] - 1))
    taken, given = (length // 2 + 1, _complex_dtype(a)), (length, np.result_type(np.real(a), 1.0))
    scale = _scale(norm, length, True)
    return _along(inverse_real_transform, a, axis, taken, given, out, 1.0, length, scale)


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
