"""Fourier transforms. A complex number is a last axis of size 2."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.models.onnx_import.operators.registry import Integer, KnownNumber, operator
from anyshape.frontend.models.onnx_import.operators.shapes import along
from anyshape.frontend.models.onnx_import.values import require
from anyshape.frontend.operands import one_axis
from anyshape.frontend.values import constant


def _as_numbers(x: Any) -> Any:
    parts = constant(x.shape[-1], "the size of the last axis")
    if parts not in (1, 2):
        raise ValueError(f"the last axis has size {parts}, not 1 or 2")
    # The standard's tests expect double precision of a real signal, and not of a complex one.
    return x[..., 0].astype(np.float64) if parts == 1 else x[..., 0] + x[..., 1] * 1j


def _transformed(x: Any, length: Any, axis: int, onesided: int) -> Any:
    if onesided and x.dtype.kind == "f":
        return np.fft.rfft(x, length, axis)
    whole = np.fft.fft(x, length, axis)
    return whole[along(axis, slice(whole.shape[axis] // 2 + 1))] if onesided else whole


@operator("DFT", folds=False)
def transform(
    x: Any, length: Integer = None, axis: KnownNumber = None, *, inverse: int, onesided: int
) -> Any:
    values, axis = _as_numbers(x), one_axis(-2 if axis is None else axis, x.ndim)
    if inverse and onesided:
        return np.fft.irfft(values, length, axis)[..., None].astype(x.dtype, copy=False)
    found = (
        np.fft.ifft(values, length, axis)
        if inverse
        else _transformed(values, length, axis, onesided)
    )
    return np.stack([found.real, found.imag], -1, dtype=x.dtype)


@operator("STFT", folds=False)
def short_time_transform(
    signal: Any, step: Integer, window: Any = None, length: Integer = None, *, onesided: int
) -> Any:
    values = _as_numbers(signal[..., None] if signal.ndim == 2 else signal)
    if length is None:
        length = values.shape[1] if window is None else window.shape[0]
    require(step > 0, "the step between frames must be positive")
    frames = np.lib.stride_tricks.sliding_window_view(values, length, 1)[:, ::step]
    found = _transformed(frames if window is None else frames * window, None, 2, onesided)
    return np.stack([found.real, found.imag], -1, dtype=signal.dtype)
