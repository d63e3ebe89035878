"""`scipy.signal`: convolutions and recursive filters."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape.frontend.numpy.shortcuts import looked_up, store
from anyshape.frontend.operands import axes_of
from anyshape.frontend.registry import foreign
from anyshape.frontend.scipy.fft import smooth_length
from anyshape.frontend.subroutines import subroutine

_in_signal = foreign("scipy.signal")
_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}
# From the value at an end, and those beside it in reverse.
_EXTENSIONS: dict[Any, Any] = {
    "odd": lambda end, mirrored: 2 * end - mirrored,
    "even": lambda end, mirrored: mirrored,
    "constant": lambda end, mirrored: np.broadcast_to(end, mirrored.shape),
    None: lambda end, mirrored: mirrored,
}
_DIRECT_TAPS = 400  # beyond so many, transforms are quicker


def weighted_windows(padded: Any, weights: Any) -> Any:
    """The sum of products with the weights, at each place where they lie wholly inside."""
    is_image = padded.ndim == 2 and padded.dtype == weights.dtype and weights.dtype.char in "fd"
    if is_image and len(weights) > 2 and len(padded) > len(weights) + 2:
        return _by_four_rows(padded, weights)
    return _by_points(padded, weights)


@subroutine
def _by_four_rows(padded: Any, weights: Any) -> Any:
    """Loads limit the speed, so each serves the four results below each other that need it."""
    (height, width), zero = weights.shape, weights.dtype.type(0)
    rows, columns = len(padded) - height + 1, padded.shape[1] - width + 1
    result = np.empty((rows, columns), weights.dtype)
    for band in range(rows // 4):
        for x in range(columns):
            first = second = third = fourth = zero
            for j in range(width):
                a, b, c = [_at(padded, 4 * band + k, x + j) for k in range(3)]
                for i in range(height):
                    d, weight = _at(padded, 4 * band + 3 + i, x + j), weights[i, j]
                    first, second = first + weight * a, second + weight * b
                    third, fourth = third + weight * c, fourth + weight * d
                    a, b, c = b, c, d
            for k, total in enumerate((first, second, third, fourth)):
                store(looked_up(result, 4 * band + k), x, total)
    if rows % 4:
        result[rows - rows % 4 :] = _by_points(padded[rows - rows % 4 :], weights)
    return result


def _at(table: Any, row: int, column: int) -> Any:
    return looked_up(looked_up(table, row), column)


@subroutine
def _by_points(padded: Any, weights: Any) -> Any:
    shape = [n - k + 1 for n, k in zip(padded.shape, weights.shape, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, weights.shape)
    return np.ascontiguousarray(
        (windows * weights).sum(tuple(range(-weights.ndim, 0)), weights.dtype).reshape(shape)
    )


def _operands(in1: Any, in2: Any, mode: Any, axes: Any = None) -> tuple[Any, Any]:
    a, b = np.asarray(in1), np.asarray(in2)
    if a.ndim != b.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if mode not in ("full", "same", "valid"):
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    if not a.size or not b.size:
        raise ValueError("the arrays to convolve must not be empty")
    a, b = a.astype(np.result_type(a, b), copy=False), b.astype(np.result_type(a, b), copy=False)
    if mode != "valid" or all(a.shape[k] >= b.shape[k] for k in axes_of(axes, a.ndim)):
        return a, b
    if any(a.shape[k] > b.shape[k] for k in axes_of(axes, a.ndim)):
        raise ValueError(
            "For 'valid' mode, one must be at least as large as the other in every dimension"
        )
    return b, a


def _margins(kernel: Any, mode: str) -> list[tuple[Any, Any]]:
    """How far a convolution's windows reach beyond each end of each axis."""
    if mode == "same":
        return [(k // 2, (k - 1) // 2) for k in kernel.shape]
    return [(k - 1, k - 1) if mode == "full" else (0, 0) for k in kernel.shape]


def _directly(a: Any, kernel: Any, margins: Any, **padding: Any) -> Any:
    return weighted_windows(np.pad(a, margins, **padding), np.flip(kernel).copy())


def _by_transforms(a: Any, kernel: Any, mode: str, axes: Any = None) -> Any:
    """The other axes broadcast."""
    axes, margins = axes_of(axes, a.ndim), _margins(kernel, mode)
    lengths = [smooth_length(a.shape[k] + kernel.shape[k] - 1, (2, 3, 5)) for k in axes]
    forward, back = (
        (np.fft.fftn, np.fft.ifftn) if a.dtype.kind == "c" else (np.fft.rfftn, np.fft.irfftn)
    )
    full = back(forward(a, lengths, axes) * forward(kernel, lengths, axes), lengths, axes)
    parts = []
    for axis, n in enumerate(a.shape):
        start = (full.shape[axis] - n) // 2
        (before, after), taps = margins[axis], kernel.shape[axis]
        other = slice(start, start + n) if mode == "same" else slice(None)
        parts.append(slice(taps - 1 - before, n + after) if axis in axes else other)
    return full[tuple(parts)].copy()


@_in_signal
def fftconvolve(in1: Any, in2: Any, mode: Any = "full", axes: Any = None) -> Any:
    a, b = _operands(in1, in2, mode, axes)
    return _by_transforms(a, b, mode, axes)


foreign("scipy.signal", "oaconvolve")(fftconvolve)


@_in_signal
def convolve(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    a, b = _operands(in1, in2, mode)
    if method != "direct" and a.dtype.char in "fdFD" and min(a.size, b.size) > _DIRECT_TAPS:
        return _by_transforms(a, b, mode).astype(a.dtype, copy=False)
    if mode == "full" and b.size > a.size:
        a, b = b, a
    return _directly(a, b, _margins(b, mode))


@_in_signal
def correlate(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    return convolve(in1, np.flip(in2).conj(), mode, method)


def _in_plane(a: Any, b: Any, mode: Any, boundary: Any, fillvalue: Any, is_mirrored: bool) -> Any:
    if np.ndim(a) != 2 or boundary not in _BOUNDARIES:
        raise ValueError("both inputs must be 2-D, and the boundary 'fill', 'wrap' or 'symm'")
    a, b = _operands(a, b, mode)
    margins = [pair[::-1] if is_mirrored else pair for pair in _margins(b, mode)]
    options = {"constant_values": fillvalue} if boundary == "fill" else {}
    return _directly(a, b, margins, mode=_BOUNDARIES[boundary], **options)


@_in_signal
def convolve2d(
    in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0
) -> Any:
    return _in_plane(in1, in2, mode, boundary, fillvalue, False)


@_in_signal
def correlate2d(
    in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0
) -> Any:
    return _in_plane(in1, np.flip(in2).conj(), mode, boundary, fillvalue, True)


@subroutine
def _filtered(b: Any, a: Any, rows: Any, delays: Any) -> tuple[Any, Any]:
    """The transposed direct form II. Each row of the delays has a 0 at its end."""
    out, state = np.empty(rows.shape, rows.dtype), delays.copy()
    for row in range(len(rows)):
        first = state[row, 0]
        for step in range(rows.shape[1]):
            x = rows[row, step]
            out[row, step] = y = first + b[0] * x
            first = state[row, 1] + b[1] * x - a[1] * y
            for tap in range(2, len(b)):
                state[row, tap - 1] = state[row, tap] + b[tap] * x - a[tap] * y
        state[row, 0] = first
    return out, state


@_in_signal
def lfilter(b: Any, a: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    has_feedback = isinstance(a, np.ndarray) or np.size(a) > 1  # as far as is known by now
    b, a, x = np.atleast_1d(b), np.atleast_1d(a), np.moveaxis(np.asarray(x), axis, -1)
    if b.ndim != 1 or a.ndim != 1 or not len(b) or not len(a) or a[0] == 0:
        raise ValueError("b and a must be 1-D arrays that are not empty, and a[0] must not be 0")
    dtype = np.result_type(b, a, x, *([] if zi is None else [np.asarray(zi)]))
    dtype = dtype if dtype.kind in "fc" else np.dtype(np.float64)
    order, stack = max(len(a), len(b)) - 1, x.shape[:-1]
    if zi is None and not has_feedback:
        kernel, margins = np.array(b / a[0], dtype, ndmin=x.ndim), [(0, 0)] * len(stack)
        y = _directly(x.astype(dtype, copy=False), kernel, [*margins, (order, 0)])
        return np.ascontiguousarray(np.moveaxis(y, -1, axis))
    taps = np.zeros((2, max(order, 1) + 1), dtype)
    taps[0, : len(b)], taps[1, : len(a)] = b / a[0], a / a[0]
    delays = np.zeros((*stack, taps.shape[1]), dtype)
    if zi is not None:
        if np.ndim(zi) != x.ndim or np.shape(zi)[axis] != order:
            raise ValueError(f"Unexpected shape for zi: {np.shape(zi)}")
        delays[..., :order] = np.moveaxis(np.asarray(zi), axis, -1)
    count = math.prod(stack)
    rows = x.astype(dtype, copy=False).reshape(count, x.shape[-1])
    out, state = _filtered(taps[0], taps[1], rows, delays.reshape(count, taps.shape[1]))
    y = np.ascontiguousarray(np.moveaxis(out.reshape(x.shape), -1, axis))
    final = np.moveaxis(state.reshape(delays.shape)[..., :order], -1, axis)
    return y if zi is None else (y, final.copy())


def _sections(sos: Any) -> Any:
    sections = np.atleast_2d(sos)
    if sections.ndim != 2 or sections.shape[1] != 6 or np.any(sections[:, 3] != 1):
        raise ValueError("sos must have the shape (n_sections, 6), and sos[:, 3] must be all ones")
    return sections


@subroutine
def _cascaded(sections: Any, rows: Any, delays: Any) -> tuple[Any, Any]:
    """Each sample goes through all the sections, whose steps a core can then overlap."""
    out, state = np.empty(rows.shape, rows.dtype), delays.copy()
    for row in range(len(rows)):
        for step in range(rows.shape[1]):
            x = rows[row, step]
            for k in range(len(sections)):
                y = sections[k, 0] * x + state[k, row, 0]
                state[k, row, 0] = sections[k, 1] * x - sections[k, 4] * y + state[k, row, 1]
                state[k, row, 1], x = sections[k, 2] * x - sections[k, 5] * y, y
            out[row, step] = x
    return out, state


@_in_signal
def sosfilt(sos: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    sections, x = _sections(sos), np.moveaxis(np.asarray(x), axis, -1)
    dtype = np.result_type(sections, x, 1.0 if zi is None else np.asarray(zi), 1.0)
    shape, count = (len(sections), *x.shape[:-1], 2), math.prod(x.shape[:-1])
    inner = axis % x.ndim + 1
    delays = np.zeros(shape, dtype) if zi is None else np.moveaxis(np.asarray(zi, dtype), inner, -1)
    if delays.shape != shape:
        raise ValueError(f"Invalid zi shape {np.shape(zi)}")
    rows = x.astype(dtype, copy=False).reshape(count, x.shape[-1])
    out, state = _cascaded(sections.astype(dtype), rows, delays.reshape(len(sections), count, 2))
    y = np.moveaxis(out.reshape(x.shape), -1, axis)
    return y if zi is None else (y, np.moveaxis(state.reshape(shape), -1, inner))


def _steady(b: Any, a: Any) -> Any:
    """The delays of a filter that has always been given ones."""
    taps = max(len(a), len(b))
    b, a = np.pad(b / a[0], (0, taps - len(b))), np.pad(a / a[0], (0, taps - len(a)))
    return np.cumsum((b - a * (b.sum() / a.sum()))[:0:-1])[::-1]


def _both_ways(run: Any, x: Any, axis: Any, padtype: Any, margin: Any) -> Any:
    """Each end is extended, and each pass starts as if it had always run."""
    if padtype not in _EXTENSIONS:
        raise ValueError(f"Unknown value '{padtype}' given to padtype")
    y, margin = np.moveaxis(np.asarray(x), axis, -1), max(margin, 0) if padtype else 0
    if (length := y.shape[-1]) <= margin:
        raise ValueError(f"The length of the input vector x must be greater than padlen, {margin}")
    ends = y[..., :1], y[..., -1:]
    mirrored = y[..., margin:0:-1], y[..., -2 : -margin - 2 : -1]
    before, after = map(_EXTENSIONS[padtype], ends, mirrored)
    y = np.concatenate([before, y, after], -1)
    for _ in range(2):
        y = run(y)[..., ::-1]
    return np.moveaxis(y[..., margin : margin + length], -1, axis)


@_in_signal
def filtfilt(
    b: Any, a: Any, x: Any, axis: Any = -1, padtype: Any = "odd", padlen: Any = None
) -> Any:
    b, a = np.atleast_1d(b), np.atleast_1d(a)
    margin, steady = 3 * max(len(a), len(b)) if padlen is None else padlen, _steady(b, a)
    return _both_ways(
        lambda y: lfilter(b, a, y, -1, steady * y[..., :1])[0], x, axis, padtype, margin
    )


@_in_signal
def sosfiltfilt(sos: Any, x: Any, axis: Any = -1, padtype: Any = "odd", padlen: Any = None) -> Any:
    sections = _sections(sos)
    taps = 2 * len(sections) + 1 - int((sections[:, 2::3] == 0).sum(0).min())
    steady, level = np.empty((len(sections), 2)), np.float64(1)
    for k, section in enumerate(sections):
        steady[k] = _steady(section[:3], section[3:]) * level
        level *= section[:3].sum() / section[3:].sum()
    steady = np.expand_dims(steady, tuple(range(1, np.ndim(x))))
    steady = steady.astype(np.result_type(sections, 1.0))
    margin = 3 * taps if padlen is None else padlen
    return _both_ways(
        lambda y: sosfilt(sections, y, -1, steady * y[..., :1])[0], x, axis, padtype, margin
    )


@_in_signal
def hilbert(x: Any, N: Any = None, axis: Any = -1) -> Any:
    if np.iscomplexobj(x):
        raise ValueError("x must be real.")
    spectrum = np.moveaxis(np.fft.fft(x, N, axis), axis, -1)
    length = spectrum.shape[-1]
    spectrum[..., 1 : (length + 1) // 2] *= 2
    spectrum[..., length // 2 + 1 :] = 0
    return np.fft.ifft(np.moveaxis(spectrum, -1, axis), None, axis)
