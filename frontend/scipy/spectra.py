"""`scipy.signal`: spectra of overlapping segments. SciPy's own Python makes the windows."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from anyshape.frontend.registry import foreign
from anyshape.frontend.scipy.special import in_scipy
from anyshape.frontend.signals import unsupported
from anyshape.runtime.errors import UnsupportedError

_in_signal = foreign("scipy.signal")


def _taper(window: Any, nperseg: Any, length: int) -> Any:
    if not isinstance(window, (str, tuple)):
        if np.ndim(window) != 1 or len(window) > length or nperseg not in (None, len(window)):
            raise ValueError("the window must be 1-D, as long as `nperseg`, and fit the signal")
        return np.asarray(window, np.float64)
    if (wanted := 256 if nperseg is None else int(nperseg)) > length:
        warnings.warn(
            f"nperseg={wanted} is greater than signal length max(len(x), len(y)) = {length}, "
            f"using nperseg = {length}",
            stacklevel=1,
        )
    return in_scipy("signal:get_window")(window, min(wanted, length))


def _detrended(segments: Any, kind: Any) -> Any:
    if kind not in (False, "constant", "linear"):
        unsupported(f"`detrend={kind!r}`", "give 'constant', 'linear' or False")
    centered = segments - segments.mean(-1, keepdims=True) if kind else segments
    if kind != "linear":
        return centered
    ramp = np.arange(segments.shape[-1]) - (segments.shape[-1] - 1) / 2
    return centered - (centered * ramp).sum(-1, keepdims=True) * ramp / max(ramp @ ramp, 0.5)


def _products(
    signals: Any,
    axis: Any,
    overlap_divisor: int,
    *,
    window: Any = "hann",
    fs: Any = 1.0,
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: Any = True,
    scaling: Any = "density",
) -> tuple[Any, Any, Any]:
    """The frequencies, the times, and the product for each segment and frequency."""
    lines = [np.moveaxis(np.asarray(each), axis, -1) for each in signals]
    if not (length := lines[0].shape[-1]) or lines[-1].shape[-1] != length:
        raise UnsupportedError("give signals of one length, which is not 0")
    taper = _taper(window, nperseg, length)
    size, dtype = len(taper), np.result_type(*lines, np.complex64)
    points = size if nfft is None else int(nfft)
    hop = size - (size // overlap_divisor if noverlap is None else int(noverlap))
    if points < size or hop < 1 or scaling not in ("density", "spectrum"):
        raise ValueError("`nfft`, `noverlap` or `scaling` does not suit these segments")
    is_onesided = return_onesided and not any(map(np.iscomplexobj, lines))
    spectra = []
    for line in lines:
        segments = np.lib.stride_tricks.sliding_window_view(line, size, -1)[..., ::hop, :]
        tapered = _detrended(segments, detrend) * taper
        spectra.append((np.fft.rfft if is_onesided else np.fft.fft)(tapered, points))
    scale = 1 / (fs * (taper @ taper) if scaling == "density" else taper.sum() ** 2)
    products = spectra[0].conj() * spectra[-1] * scale
    if is_onesided:
        products[..., 1 : (points + 1) // 2] *= 2
    frequencies = (np.fft.rfftfreq if is_onesided else np.fft.fftfreq)(points, 1 / fs)
    times = (size / 2 + hop * np.arange(products.shape[-2])) / fs
    return frequencies, times, products.astype(dtype, copy=False)


def _unbiased_median(products: Any) -> Any:
    """The median of exponential variates is below their mean, by an alternating harmonic sum."""
    if np.iscomplexobj(products):
        return _unbiased_median(products.real) + 1j * _unbiased_median(products.imag)
    terms = np.arange(1, (products.shape[-2] - 1) // 2 * 2 + 2)
    return np.median(products, -2) / float(((terms % 2 * 2 - 1) / terms).sum())


@_in_signal
def csd(x: Any, y: Any, *, axis: Any = -1, average: Any = "mean", **options: Any) -> Any:
    if average not in ("mean", "median"):
        raise ValueError(f"Parameter {average=} must be 'median' or 'mean'!")
    frequencies, _, products = _products([x] if x is y else [x, y], axis, 2, **options)
    products = products.real if x is y else products
    found = products.mean(-2) if average == "mean" else _unbiased_median(products)
    return frequencies, np.moveaxis(found, -1, axis)


@_in_signal
def welch(x: Any, **options: Any) -> Any:
    x = np.asarray(x)
    return csd(x, x, **options)


@_in_signal
def spectrogram(x: Any, *, window: Any = ("tukey", 0.25), axis: Any = -1, **options: Any) -> Any:
    frequencies, times, products = _products([x], axis, 8, window=window, **options)
    return frequencies, times, np.moveaxis(products.real, -1, axis % np.ndim(x))
