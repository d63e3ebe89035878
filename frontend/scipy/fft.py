"""`scipy.fft`, which is NumPy's with a few more options."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.operands import axes_of
from anyshape.frontend.registry import FOREIGN, foreign
from anyshape.frontend.subroutines import subroutine

_TRANSFORMS = "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"


def _register(name: str) -> None:
    function = getattr(np.fft, name)

    @foreign("scipy.fft", name)
    def transform(x: Any, **options: Any) -> Any:
        x = np.asarray(x)
        if "s" in options and "axes" not in options and name.endswith("n"):
            options["axes"] = range(-len(options["s"]), 0)
        return function(x.astype(np.float32) if x.dtype == np.float16 else x, **options)


def _share(name: str) -> None:
    function = getattr(np.fft, name)
    foreign("scipy.fft", name)(lambda *given, **named: function(*given, **named))


for _name in _TRANSFORMS.split():
    _register(_name)
for _name in ("fftshift", "ifftshift", "fftfreq", "rfftfreq"):
    _share(_name)


def _register_legacy(suffix: str) -> None:
    """`scipy.fftpack` has other names for the arguments. Its real transforms are not these."""
    for name in (f"fft{suffix}", f"ifft{suffix}"):
        foreign("scipy.fftpack", name)(_legacy(FOREIGN["scipy.fft"][name].function, bool(suffix)))


def _legacy(transform: Any, has_axes: bool) -> Any:
    def of_line(x: Any, n: Any = None, axis: Any = -1) -> Any:
        return transform(x, n=n, axis=axis)

    def of_axes(x: Any, shape: Any = None, **options: Any) -> Any:
        return transform(x, **options) if shape is None else transform(x, s=shape, **options)

    return of_axes if has_axes else of_line


for _suffix in ("", "2", "n"):
    _register_legacy(_suffix)


@subroutine
def smooth_length(least: int, primes: Any) -> int:
    """The first length from there on that has no other prime factors."""
    length = max(least, 1)
    while True:
        rest = length
        for prime in primes:
            while rest % prime == 0:
                rest //= prime
        if rest == 1:
            return length
        length += 1


@foreign("scipy.fft")
def next_fast_len(target: Any, real: Any = False) -> int:
    if target < 0:
        raise ValueError("Target length must be positive")
    return smooth_length(int(target), (2, 3, 5) if real else (2, 3, 5, 7, 11)) if target else 0


def _first_kind(x: Any, is_sine: bool, is_unitary: bool) -> tuple[Any, Any]:
    """With the period of its symmetric extension."""
    if is_sine:
        zero = np.zeros((*x.shape[:-1], 1))
        whole = np.concatenate([zero, x, zero, -x[..., ::-1]], -1)
        return -np.fft.rfft(whole).imag[..., 1:-1], whole.shape[-1]
    if (n := x.shape[-1]) < 2:
        raise RuntimeError("a cosine transform of type 1 needs two points")
    ends = np.where(np.arange(n) % (n - 1) == 0, 2**0.5 if is_unitary else 1.0, 1.0)
    return np.fft.rfft(np.concatenate([x * ends, x[..., -2:0:-1]], -1)).real / ends, 2 * n - 2


def _cosines(x: Any, kind: Any, is_unitary: bool) -> Any:
    """Types 2 and 3 transform the even points followed by the odd ones in reverse (Makhoul)."""
    n, first = x.shape[-1], 2**0.5 if is_unitary else 1.0
    turns = np.exp(-0.5j * np.pi / max(n, 1) * np.arange(n if kind == 4 else n // 2 + 1))
    if kind == 4:
        whole = np.fft.fft(x * turns, 2 * n)[..., :n]
        return 2 * (whole * turns * np.exp(-0.25j * np.pi / n)).real
    if kind == 2:
        half = 2 * turns * np.fft.rfft(np.concatenate([x[..., ::2], x[..., 1::2][..., ::-1]], -1))
        y = np.concatenate([half.real, -half.imag[..., 1 : (n + 1) // 2][..., ::-1]], -1)
        y[..., 0] /= first
        return y
    half = x[..., : n // 2 + 1].astype(complex)
    half.imag[..., 1:] = -x[..., ::-1][..., : n // 2]
    half[..., 0] *= first
    mixed, y = np.fft.irfft(half * turns.conj(), n, norm="forward"), np.empty(x.shape)
    y[..., ::2], y[..., 1::2] = mixed[..., : (n + 1) // 2], mixed[..., ::-1][..., : n // 2]
    return y


def _real_transform(x: Any, name: str, kind: Any, axis: Any, norm: Any) -> Any:
    """A sine transform is a cosine transform with one side reversed, and the other alternating."""
    if np.iscomplexobj(x):
        real, imag = [_real_transform(part, name, kind, axis, norm) for part in (x.real, x.imag)]
        return real + 1j * imag
    if kind not in (1, 2, 3, 4) or norm not in (None, "backward", "ortho", "forward"):
        raise ValueError("invalid type or norm")
    dtype, is_inverse = np.float32 if x.dtype.char in "ef" else np.float64, name[0] == "i"
    x, is_unitary = np.moveaxis(x, axis, -1).astype(np.float64, copy=False), norm == "ortho"
    kind = 5 - kind if is_inverse and kind in (2, 3) else kind
    period, signs = 2 * x.shape[-1], 1 - np.arange(x.shape[-1]) % 2 * 2
    if kind == 1:
        y, period = _first_kind(x, "dst" in name, is_unitary)
    elif "dct" in name:
        y = _cosines(x, kind, is_unitary)
    elif kind == 2:
        y = _cosines(x * signs, kind, is_unitary)[..., ::-1]
    else:
        y = _cosines(x[..., ::-1], kind, is_unitary) * signs
    divisor = period**0.5 if is_unitary else period if (norm == "forward") != is_inverse else 1
    return np.ascontiguousarray(np.moveaxis(y / divisor, -1, axis), dtype)


def _register_real(name: str) -> None:
    @foreign("scipy.fft", name)
    def of_line(x: Any, type: Any = 2, *, axis: Any = -1, norm: Any = None) -> Any:
        return _real_transform(np.asarray(x), name, type, axis, norm)

    @foreign("scipy.fft", f"{name}n")
    def of_axes(x: Any, type: Any = 2, *, axes: Any = None, norm: Any = None) -> Any:
        for axis in axes_of(axes, np.ndim(x)):
            x = of_line(x, type, axis=axis, norm=norm)
        return x


for _name in ("dct", "idct", "dst", "idst"):
    _register_real(_name)


def _register_unscaled(name: str) -> None:
    @foreign("scipy.fftpack", name)
    def of_line(x: Any, type: Any = 2, *, axis: Any = -1, norm: Any = None) -> Any:
        """Its inverse transforms do not divide by the period."""
        is_unscaled = norm is None and name[0] == "i"
        return _real_transform(np.asarray(x), name, type, axis, "forward" if is_unscaled else norm)


for _name in ("dct", "idct", "dst", "idst"):
    _register_unscaled(_name)
