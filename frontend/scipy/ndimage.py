"""The filters of `scipy.ndimage`. They add in `float64` and keep the input's dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.numpy.routines.common import merged_last
from anyshape.frontend.operands import axes_of
from anyshape.frontend.registry import foreign
from anyshape.frontend.scipy.signal import weighted_windows
from anyshape.frontend.signals import unsupported
from anyshape.frontend.subroutines import subroutine

_in_ndimage = foreign("scipy.ndimage")
_MODES: dict[str, Any] = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "constant": "constant",
}
_MODES |= {"grid-mirror": "symmetric", "grid-wrap": "wrap", "grid-constant": "constant"}


def _real(input: Any) -> Any:
    a = np.asarray(input)
    if a.dtype.kind == "c":
        unsupported("filtering a complex image", "filter its real and imaginary parts")
    return a


def _per_axis(value: Any, count: int) -> list[Any]:
    values = (
        list(value)
        if isinstance(value, (tuple, list, np.ndarray)) and np.ndim(value)
        else [value] * count
    )
    if len(values) != count:
        raise RuntimeError("sequence argument must have length equal to input rank")
    return values


def _padded(a: Any, sizes: Any, origins: Any, mode: Any, cval: Any) -> Any:
    if not isinstance(mode, str):
        unsupported("a mode for each axis in this filter", "give one mode")
    if mode not in _MODES:
        raise RuntimeError("boundary mode not supported")
    margins = [
        (k // 2 + shift, (k - 1) // 2 - shift) for k, shift in zip(sizes, origins, strict=True)
    ]
    if any(min(pair) < 0 for pair in margins):
        raise ValueError("a filter needs a size of at least 1, and an origin inside it")
    if _MODES[mode] == "constant" or not a.size:
        return np.pad(a, margins, constant_values=cval)
    return np.pad(a, margins, _MODES[mode])


def _into(output: Any, values: Any, dtype: Any) -> Any:
    if not isinstance(output, np.ndarray):
        return values.astype(dtype if output is None else output, copy=False)
    if output.shape != values.shape:
        raise RuntimeError("output shape not correct")
    output[...] = values
    return output


@_in_ndimage
def correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    a, weights = _real(input), _real(weights).astype(np.float64, copy=False)
    if weights.ndim != a.ndim or not weights.size:
        raise RuntimeError("filter weights array has incorrect shape.")
    padded = _padded(
        a.astype(np.float64, copy=False), weights.shape, _per_axis(origin, a.ndim), mode, cval
    )
    return _into(
        output, weighted_windows(padded, weights) if a.size else np.zeros(a.shape), a.dtype
    )


@_in_ndimage
def convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    origins = _mirrored(origin, np.shape(weights))
    return correlate(input, np.flip(weights), output, mode, cval, origins)


def _mirrored(origin: Any, sizes: Any) -> list[Any]:
    pairs = zip(_per_axis(origin, len(sizes)), sizes, strict=True)
    return [-shift - 1 + k % 2 for shift, k in pairs]


def _along(value: Any, other: Any, axis: Any, rank: int) -> list[Any]:
    [own] = axes_of(axis, rank)
    return [value if each == own else other for each in range(rank)]


def _register_line(name: str, function: Any) -> Any:
    @foreign("scipy.ndimage", name)
    def of_line(
        input: Any,
        weights: Any,
        axis: Any = -1,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
    ) -> Any:
        rank, weights = np.ndim(input), np.asarray(weights)
        if weights.ndim != 1:
            raise RuntimeError("no filter weights given")
        return function(
            input,
            weights[tuple(_along(slice(None), None, axis, rank))],
            output,
            mode,
            cval,
            _along(origin, 0, axis, rank),
        )

    return of_line


correlate1d = _register_line("correlate1d", correlate)
convolve1d = _register_line("convolve1d", convolve)


def _axis_by_axis(input: Any, output: Any, axes: Any, step: Any, *options: Any) -> Any:
    """Each step gives the output's dtype, as in SciPy."""
    a = _real(input)
    dtype = (
        a.dtype if output is None else output.dtype if isinstance(output, np.ndarray) else output
    )
    listed, result = axes_of(axes, a.ndim), a
    for axis, *own in zip(listed, *[_per_axis(each, len(listed)) for each in options], strict=True):
        result = step(result, axis, dtype, *own)
    return _into(output, result if listed else a.copy(), dtype)


@_in_ndimage
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Any:
    reach = int(truncate * float(sigma) + 0.5) if radius is None else radius
    if reach < 0 or order < 0:
        raise ValueError("the radius and the order must not be negative")
    x, variance = np.arange(-reach, reach + 1), float(sigma) * float(sigma)
    bell = np.exp(-0.5 / variance * x**2)
    earlier, weights = np.zeros(len(x)), bell / bell.sum()
    for count in range(order):  # Hermite's recurrence, mirrored as a correlation takes it
        earlier, weights = weights, (x * weights - count * earlier) / variance
    return correlate1d(input, weights, axis, output, mode, cval)


@_in_ndimage
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    def step(a: Any, axis: int, dtype: Any, sigma: Any, order: Any, mode: Any, radius: Any) -> Any:
        if sigma <= 1e-15:
            return a.astype(dtype)
        return gaussian_filter1d(a, sigma, axis, order, dtype, mode, cval, truncate, radius=radius)

    return _axis_by_axis(input, output, axes, step, sigma, order, mode, radius)


@_in_ndimage
def uniform_filter1d(
    input: Any,
    size: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    """A running sum, as in SciPy, so a NaN spoils the rest of its line."""
    a, [own] = _real(input), axes_of(axis, np.ndim(input))
    sizes, origins = _along(size, 1, own, a.ndim), _along(origin, 0, own, a.ndim)
    lines = np.moveaxis(
        _padded(a.astype(np.float64, copy=False), sizes, origins, mode, cval), own, 0
    )
    steps = np.moveaxis(np.empty(a.shape), own, 0)
    steps[:1], steps[1:] = lines[:size].sum(0), lines[size:] - lines[:-size]
    return _into(output, np.moveaxis(steps, 0, own).cumsum(own) / size, a.dtype)


@_in_ndimage
def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    def step(a: Any, axis: int, dtype: Any, size: Any, mode: Any, origin: Any) -> Any:
        return uniform_filter1d(a, size, axis, dtype, mode, cval, origin)

    return _axis_by_axis(input, output, axes, step, size, mode, origin)


def _register_edges(name: str, smoothing: Any) -> None:
    @foreign("scipy.ndimage", name)
    def edges(
        input: Any, axis: Any = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
    ) -> Any:
        [own], rank = axes_of(axis, np.ndim(input)), np.ndim(input)

        def step(a: Any, axis: int, dtype: Any) -> Any:
            return correlate1d(a, (-1, 0, 1) if axis == own else smoothing, axis, dtype, mode, cval)

        return _axis_by_axis(input, output, [own, *[k for k in range(rank) if k != own]], step)


_register_edges("sobel", (1, 2, 1))
_register_edges("prewitt", (1, 1, 1))


@_in_ndimage
def laplace(input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    a = _real(input)
    dtype = (
        a.dtype if output is None else output.dtype if isinstance(output, np.ndarray) else output
    )
    modes = enumerate(_per_axis(mode, a.ndim))
    parts = [correlate1d(a, (1, -2, 1), axis, dtype, each, cval) for axis, each in modes]
    return _into(output, sum(parts[1:], parts[0]), dtype)


def _on_windows(
    choose: Any,
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    axes: Any = None,
) -> Any:
    """`choose` gets the windows, and the axes of each."""
    a = _real(input)
    if axes is not None:
        if footprint is not None or np.ndim(size) or np.ndim(origin) or origin:
            unsupported("`axes` with anything but one size", "give the other axes a size of 1")
        size = [size if axis in axes_of(axes, a.ndim) else 1 for axis in range(a.ndim)]
    if size is None and footprint is None:
        raise RuntimeError("no footprint or filter size provided")
    sizes = _per_axis(size, a.ndim) if footprint is None else np.shape(footprint)
    padded = _padded(a, sizes, _per_axis(origin, a.ndim), mode, cval)
    if not a.size:
        return _into(output, a.copy(), a.dtype)
    windows = np.lib.stride_tricks.sliding_window_view(padded, sizes)
    inner = tuple(range(-a.ndim, 0))
    if footprint is not None:
        windows, inner = windows[..., np.asarray(footprint, bool)], (-1,)
    return _into(output, np.ascontiguousarray(choose(windows, inner)), a.dtype)


@subroutine
def _running_rank(windows: Any, first: Any, rank: int) -> Any:
    """For the windows of a line. One stays sorted, and the next value replaces the oldest."""
    found, held = np.empty(len(windows), windows.dtype), first.copy()
    found[0] = held[rank]
    for step in range(1, len(windows)):
        new, place = windows[step, -1], min(int((held < windows[step - 1, 0]).sum()), len(held) - 1)
        while place > 0 and new < held[place - 1]:
            held[place], place = held[place - 1], place - 1
        while place < len(held) - 1 and held[place + 1] < new:
            held[place], place = held[place + 1], place + 1
        held[place] = new
        found[step] = held[rank]
    return found


def _by_rank(rank_of: Any, input: Any, options: Any) -> Any:
    def choose(windows: Any, axes: Any) -> Any:
        rows = merged_last(windows, axes)
        if not -rows.shape[-1] <= (rank := rank_of(rows.shape[-1])) < rows.shape[-1]:
            raise RuntimeError("rank not within filter footprint size")
        if rows.ndim == 2 and options.get("footprint") is None and not np.isnan(input).any():
            return _running_rank(rows, np.sort(rows[0]), int(rank % rows.shape[-1]))
        return np.partition(rows, rank)[..., rank]

    return _on_windows(choose, input, **options)


@_in_ndimage
def median_filter(input: Any, **options: Any) -> Any:
    return _by_rank(lambda count: count // 2, input, options)


@_in_ndimage
def rank_filter(input: Any, rank: Any, **options: Any) -> Any:
    return _by_rank(lambda _: rank, input, options)


@_in_ndimage
def percentile_filter(input: Any, percentile: Any, **options: Any) -> Any:
    share = percentile + 100.0 if percentile < 0 else float(percentile)
    if not 0 <= share <= 100:
        raise RuntimeError("invalid percentile")
    return _by_rank(lambda count: min(int(count * share / 100.0), count - 1), input, options)


@_in_ndimage
def generic_filter(
    input: Any, function: Any, extra_arguments: Any = (), extra_keywords: Any = None, **options: Any
) -> Any:
    def choose(windows: Any, axes: Any) -> Any:
        result = np.empty(np.shape(input))
        for place in np.ndindex(result.shape):
            window = windows[place].astype(np.float64).ravel()
            result[place] = function(window, *extra_arguments, **(extra_keywords or {}))
        return result

    return _on_windows(choose, input, **options)


def _register_extreme(name: str, choose: Any) -> Any:
    @foreign("scipy.ndimage", f"{name}_filter")
    def extreme(input: Any, **options: Any) -> Any:
        return _on_windows(choose, input, **options)

    @foreign("scipy.ndimage", f"{name}_filter1d")
    def of_line(input: Any, size: Any, axis: Any = -1, origin: Any = 0, **options: Any) -> Any:
        sizes, origins = (
            _along(size, 1, axis, np.ndim(input)),
            _along(origin, 0, axis, np.ndim(input)),
        )
        return extreme(input, size=sizes, origin=origins, **options)

    return extreme


minimum_filter = _register_extreme("minimum", np.min)
maximum_filter = _register_extreme("maximum", np.max)
foreign("scipy.ndimage", "grey_erosion")(minimum_filter)


@_in_ndimage
def grey_dilation(
    input: Any, size: Any = None, footprint: Any = None, origin: Any = 0, **options: Any
) -> Any:
    if footprint is not None:
        size, footprint = np.shape(footprint), np.flip(footprint)
    origins = _mirrored(origin, _per_axis(size or 1, np.ndim(input)))
    return maximum_filter(input, size=size, footprint=footprint, origin=origins, **options)
