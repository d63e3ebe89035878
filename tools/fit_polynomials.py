"""Fits the polynomials of the elementary functions, and writes `passes/math/coefficients.py`.

Run it from the root of the repository. It prints each fit's worst error, in units of the greatest
relative error of one rounding.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp  # type: ignore[import-untyped]
import numpy as np

mp.mp.prec = 256

PRECISIONS = {32: 24, 64: 53}
DIGIT_BITS = 52
DIGIT_COUNT = 23  # enough for the greatest f64
GRID_POINTS = 600

Function = Callable[[Any], Any]


class Fit(NamedTuple):
    """P(x) approximates `target`, and an error in P times `weight` is a relative error."""

    name: str
    width: int
    terms: int
    low: Any
    high: Any
    target: Function
    weight: Function


def odd(name: str, width: int, terms: int, limit: Any, f: Function) -> Fit:
    """f(x) = x + x^3 P(x^2)"""
    return Fit(
        name,
        width,
        terms,
        0,
        limit**2,
        lambda z: (f(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / f(mp.sqrt(z)),
    )


def fits(width: int) -> list[Fit]:
    def terms(single: int, double: int) -> int:
        return single if width == 32 else double

    def exp_tail(r: Any) -> Any:
        return (mp.expm1(r) - r) / r**2

    def log_series(u: Any) -> Any:
        return 2 * mp.atanh(u / 2)

    def scaled_erfc(t: Any) -> Any:
        x = 2 * (1 + t) / (1 - t)
        return mp.erfc(x) * mp.exp(x**2) * (x + 0.5)

    step = mp.log(2) / 2 * 1.0001
    angle = mp.pi / 4 + (0.045 if width == 32 else 0.0001)
    root = mp.sqrt(2) * 1.000001
    ratio = (root - 1) / (root + 1)
    # fmt: off
    return [
        # exp(r) = 1 + r + r^2 P(r)
        Fit("exp", width, terms(5, 10), -step, step, exp_tail, lambda r: r**2 / mp.exp(r)),
        Fit("expm1", width, terms(5, 10), -step, step, exp_tail, lambda r: r**2 / mp.expm1(r)),
        # 2^r = 1 + r P(r)
        Fit("exp2", width, terms(6, 11), -0.5, 0.5, lambda r: (2**r - 1) / r, lambda r: r / 2**r),
        # log(1 + f) = f + f^2 P(f), or with s = f / (2 + f), 2 s + s^3 P(s^2)
        Fit("log", 32, 8, 1 / root - 1, root - 1,
            lambda f: (mp.log1p(f) - f) / f**2, lambda f: f**2 / mp.log1p(f))
        if width == 32 else
        Fit("log", 64, 7, 0, ratio**2,
            lambda z: (log_series(2 * mp.sqrt(z)) / mp.sqrt(z) - 2) / z, lambda z: z / 2),
        # With u = 2 s, log(1 + f) = u + u^3 / 12 + u^5 P(u^2)
        Fit("power", width, terms(3, 7), 0, 4 * ratio**2,
            lambda z: (log_series(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 12) / z**2, lambda z: z**2),
        # cos(x) = 1 + x^2 P(x^2)
        Fit("cos", width, terms(4, 7), 0, angle**2,
            lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z / mp.cos(mp.sqrt(z))),
        odd("sin", width, terms(3, 6), angle, mp.sin),
        odd("sinh", width, terms(3, 7), mp.mpf(1), mp.sinh),
        odd("arcsin", width, terms(5, 12), mp.mpf(0.5), mp.asin),
        odd("arctan", width, terms(8, 20), mp.mpf(1), mp.atan),
        # erf(x) = x + x P(x^2), and in f32 1 - exp(P(x - 1)) from 1 on
        Fit("erf", width, terms(7, 13), 0, 1,
            lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: 1),
        *[Fit("erf_tail", 32, 7, 0, 3, lambda u: mp.log(mp.erfc(u + 1)),
              lambda u: mp.erfc(u + 1) + 2**-20)] * (width == 32),
        # With t = (x - 2) / (x + 2), erfc(x) = exp(-x^2) (1/2 + P(t)) / (x + 1/2)
        Fit("erfc", width, terms(10, 23), -0.6, 0.68 if width == 32 else 0.865,
            lambda t: scaled_erfc(t) - 0.5, lambda t: 1 / scaled_erfc(t)),
    ]
    # fmt: on


def nearest(value: Any, width: int, rounding: str = "n") -> float:
    return float(mp.fadd(value, 0, prec=PRECISIONS[width], rounding=rounding))


def minimax(basis: Any, targets: Any) -> Any:
    """The combination of columns with the least greatest error, by Lawson's reweighting."""
    emphasis = np.ones(len(targets))
    for _ in range(200):
        root = np.sqrt(emphasis / emphasis.sum())
        found = np.linalg.lstsq(basis * root[:, None], targets * root)[0]
        emphasis = root**2 * np.abs(targets - basis @ found) + 1e-300
    return found


def solve(fit: Fit) -> list[float]:
    """Rounds one coefficient at a time, so that the later ones make up for it."""
    nodes = np.cos(np.pi * (np.arange(GRID_POINTS) + 0.5) / GRID_POINTS)
    middle, radius = mp.mpf(fit.high + fit.low) / 2, mp.mpf(fit.high - fit.low) / 2
    points = np.array([middle + radius * node for node in nodes])
    weights = np.array([abs(fit.weight(x)) for x in points])
    errors = np.array([fit.target(x) for x in points]) * weights
    # Chebyshev's polynomials keep the equations well conditioned.
    chebyshev = np.polynomial.chebyshev.chebvander(nodes, fit.terms - 1)
    to_nodes = np.polynomial.Polynomial(np.array([-middle / radius, 1 / radius]))
    coefficients = np.array([mp.mpf(0)] * fit.terms)

    def add(power: int, amount: Any) -> None:
        coefficients[power] += amount
        errors[:] -= points**power * weights * amount

    for lowest in (0, *range(fit.terms)):  # the first fit is only as exact as an f64
        scales = (points**lowest * weights).astype(float)
        basis = chebyshev[:, : fit.terms - lowest] * scales[:, None]
        series = np.array([mp.mpf(c) for c in minimax(basis, errors.astype(float))])
        plain = np.polynomial.Polynomial(np.polynomial.chebyshev.cheb2poly(series))(to_nodes)
        for power, amount in enumerate(plain.coef, lowest):
            add(power, amount)
        add(lowest, nearest(coefficients[lowest], fit.width) - coefficients[lowest])
    worst = float(max(abs(errors)) * 2 ** PRECISIONS[fit.width])
    print(f"{fit.name:8} f{fit.width}  {worst:.5f}")
    return [float(coefficient) for coefficient in coefficients]


def split(value: Any, width: int, roundings: str) -> list[float]:
    """One part for each of mpmath's rounding modes: "n" for nearest, "d" for down."""
    found = []
    for rounding in roundings:
        found.append(nearest(value, width, rounding))
        value -= found[-1]
    return found


def gamma_series() -> dict[tuple[str, int], list[float]]:
    """1 / gamma(1 + f) to 32 digits for f up to 1/2, and Stirling's series z P(z^2) in z = 1/x."""
    taylor = [split(term, 64, "nn") for term in mp.taylor(mp.rgamma, 1, 31)]
    stirling = (mp.bernoulli(k) / (k * (k - 1)) for k in range(2, 14, 2))
    return {
        ("1/gamma", 64): [high for high, _ in taylor],
        ("1/gamma errors", 64): [low for _, low in taylor[:18]],
        ("stirling", 64): list(map(float, stirling)),
    }


def constants(width: int) -> dict[str, list[float]]:
    return {
        "ln2": split(mp.log(2), width, "nn"),
        "1/12": split(mp.mpf(1) / 12, width, "nn"),
        "pi": split(+mp.pi, width, "nn"),
        "log(2 pi / e) / 2": split((mp.log(2 * mp.pi) - 1) / 2, width, "nn"),
        # The parts of these must all be positive, for the sake of -0.0 and of infinity.
        "log10(2)": split(mp.log10(2), width, "dn"),
        "pi/2": split(mp.pi / 2, width, "ddn"),
    }


def two_over_pi() -> list[str]:
    with mp.workprec(DIGIT_BITS * (DIGIT_COUNT + 2)):
        whole = int(mp.ldexp(2 / mp.pi, DIGIT_BITS * DIGIT_COUNT))
    shifts = range(DIGIT_BITS * (DIGIT_COUNT - 1), -1, -DIGIT_BITS)
    return [f"0x{(whole >> shift) % 2**DIGIT_BITS:013X}" for shift in shifts]


def entry(start: str, words: list[str], end: str, indent: str = "") -> list[str]:
    text = f"{start}({', '.join(words)}){end}"
    return textwrap.wrap(
        text, 100, break_on_hyphens=False, initial_indent=indent, subsequent_indent=indent + " " * 4
    )


def table(name: str, entries: dict[tuple[str, int], list[float]]) -> list[str]:
    lines = [f"{name}: dict[tuple[str, int], tuple[float, ...]] = {{"]
    for (key, width), numbers in sorted(entries.items()):
        lines += entry(f'("{key}", {width}): ', list(map(repr, numbers)), ",", " " * 4)
    return [*lines, "}", ""]


def main() -> None:
    polynomials = {
        (fit.name, w): solve(fit) for w in PRECISIONS for fit in fits(w)
    } | gamma_series()
    parts = {(name, w): found for w in PRECISIONS for name, found in constants(w).items()}
    lines = [
        '"""Written by `tools/fit_polynomials.py`, which says what each one approximates."""',
        "",
        "# fmt: off",
        "# By name and width in bits, from the constant term up.",
        *table("POLYNOMIALS", polynomials),
        *table("CONSTANTS", parts),
        "# The digits of 2/pi after the point, in base 2^DIGIT_BITS.",
        f"DIGIT_BITS = {DIGIT_BITS}",
        *entry("TWO_OVER_PI = ", two_over_pi(), ""),
        "# fmt: on",
    ]
    Path("passes/math/coefficients.py").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
