"""Functions of each element that NumPy composes from ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.frontend.registry import routine


@routine(np.nan_to_num)
def nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    result = np.array(x, copy=copy)
    if result.dtype.kind in "fc":
        for part in (result.real, result.imag) if result.dtype.kind == "c" else (result,):
            limits = np.finfo(part.dtype)
            top = limits.max if posinf is None else posinf
            bottom = limits.min if neginf is None else neginf
            finite = np.where(part == np.inf, top, np.where(part == -np.inf, bottom, part))
            part[...] = np.where(np.isnan(part), nan, finite)
    return result if result.ndim else result[()]


@routine(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    if isinstance(b, (int, float, complex)):
        b = b + 0.0
    else:
        b = np.asarray(b)
        b = b.astype(np.result_type(b, 1.0), copy=False)
    close = (np.abs(np.subtract(a, b)) <= atol + rtol * abs(b)) & np.isfinite(b) | np.equal(a, b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


@routine(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> bool:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


@routine(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> bool:
    a, b = np.asarray(a1), np.asarray(a2)
    if a.shape != b.shape:
        return False
    return bool(np.all((a == b) | np.isnan(a) & np.isnan(b) if equal_nan else a == b))


@routine(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select needs as many choices as conditions, and at least one")
    choices = [c if np.isscalar(c) else np.asarray(c) for c in (*choicelist, default)]
    dtype = np.result_type(*choices)
    result = np.asarray(default).astype(dtype)
    for condition, choice in reversed(list(zip(condlist, choices, strict=False))):
        if np.asarray(condition).dtype != bool:
            raise TypeError("an entry of condlist is not a boolean array")
        result = np.where(condition, np.asarray(choice).astype(dtype), result)
    return result.copy()  # in C order


@routine(np.angle)
def angle(z: Any, deg: Any = False) -> Any:
    z = np.asarray(z)
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / np.pi) if deg else radians


@routine(np.sinc)
def sinc(x: Any) -> Any:
    turned = np.pi * np.asarray(x)
    turned = np.where(turned == 0, np.finfo(turned.dtype).eps, turned)
    return np.sin(turned) / turned


@routine(np.isposinf)
def isposinf(x: Any) -> Any:
    return np.isinf(x) & ~np.signbit(x)


@routine(np.isneginf)
def isneginf(x: Any) -> Any:
    return np.isinf(x) & np.signbit(x)


@routine(np.isreal)
def isreal(x: Any) -> Any:
    return np.imag(x) == 0


@routine(np.iscomplex)
def iscomplex(x: Any) -> Any:
    return np.imag(x) != 0 if np.iscomplexobj(x) else np.zeros(np.shape(x), bool)[()]


@routine(np.fix)
def fix(x: Any) -> Any:
    return np.trunc(x)
