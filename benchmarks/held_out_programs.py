"""Programs from other fields than `programs.py`, which are timed only to report.

The compiler is never changed to suit one of these. If one has to be studied, move it to
`programs.py`, and write a new one here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def epidemic(contacts: Array, infected: Array, days: int) -> Array:
    """Susceptible, exposed and infectious shares of each age group in each region."""
    healthy, exposed, ill = 1 - infected, np.zeros_like(infected), infected.copy()
    curve = np.empty(days)
    for day in range(days):
        cases = healthy * (1 - np.exp(-0.4 * (ill @ contacts) / len(contacts)))
        onsets = exposed / 4
        healthy, exposed, ill = healthy - cases, exposed + cases - onsets, ill + onsets - ill / 7
        curve[day] = ill.mean()
    return curve


def count_kmers(bases: Array, k: int) -> Array:
    codes = np.zeros(len(bases) - k + 1, np.int64)
    for offset in range(k):
        codes = codes * 4 + bases[offset : offset + len(codes)]
    return np.bincount(codes, minlength=4**k)


def fold_rna(bases: Array) -> Any:
    """Nussinov's table of the most pairs that each stretch can form."""
    n = len(bases)
    pairs = np.zeros((n, n), np.int64)
    for i in range(n - 2, -1, -1):
        for j in range(i + 1, n):
            best = pairs[i + 1, j - 1] + (1 if bases[i] + bases[j] == 3 else 0)
            for k in range(i, j):
                best = max(best, pairs[i, k] + pairs[k + 1, j])
            pairs[i, j] = best
    return pairs[0, n - 1]


def periodogram(times: Array, flux: Array, frequencies: Array) -> Array:
    """Lomb and Scargle's, for a star that was seen at uneven times."""
    power, y = np.empty(len(frequencies)), flux - flux.mean()
    for k, w in enumerate(frequencies):
        lag = np.arctan2(np.sin(2 * w * times).sum(), np.cos(2 * w * times).sum()) / 2
        c, s = np.cos(w * times - lag), np.sin(w * times - lag)
        power[k] = (y @ c) ** 2 / (c @ c) + (y @ s) ** 2 / (s @ s)
    return power


def orbit_anomalies(mean: Array, eccentricity: Array) -> Array:
    angle = mean.copy()
    for _ in range(50):
        step = (angle - eccentricity * np.sin(angle) - mean) / (1 - eccentricity * np.cos(angle))
        angle -= step
        if np.abs(step).max() < 1e-10:
            break
    return angle


def river_flow(rain: Array, capacity: Array) -> Array:
    """A leaking bucket for each catchment, a day at a time."""
    soil, flow = capacity / 2, np.empty_like(rain)
    for day in range(len(rain)):
        soil = soil + rain[day] - 0.3 * soil / capacity
        spill = np.maximum(soil - capacity, 0)
        seep = 0.05 * (soil - spill) ** 1.5
        soil, flow[day] = soil - spill - seep, spill + seep
    return flow


def quake_triggers(trace: Array, short: int, long: int) -> Any:
    energy = np.cumsum(trace**2)
    recent = (energy[long:] - energy[long - short : -short]) / short
    usual = (energy[long:] - energy[:-long]) / long
    loud = recent > 1.2 * usual
    return np.flatnonzero(loud[1:] & ~loud[:-1])


def back_project(sinogram: Array) -> Any:
    views, width = sinogram.shape
    places = np.arange(width) - width / 2
    image = np.zeros((width, width))
    for view in range(views):
        angle = np.pi * view / views
        reach = places.reshape(1, -1) * np.cos(angle) + places.reshape(-1, 1) * np.sin(angle)
        image += np.interp(reach, places, sinogram[view])
    return image / views


def spiking_network(weights: Array, drive: Array, steps: int) -> Array:
    voltage, counts = np.zeros_like(drive), np.zeros(len(drive), np.int64)
    for _ in range(steps):
        fired = voltage > 1
        counts += fired
        voltage[fired] = 0
        voltage += 0.1 * (2 * drive - voltage) + weights[fired].sum(axis=0) / len(drive)
    return counts


def total_claims(severity: Array, rate: float) -> Array:
    """Panjer's recursion for a Poisson number of claims."""
    chances = np.zeros(len(severity))
    chances[0] = np.exp(rate * (severity[0] - 1))
    for total in range(1, len(chances)):
        sizes = np.arange(1, total + 1)
        terms = sizes * severity[1 : total + 1] * chances[total - 1 :: -1]
        chances[total] = rate / total * terms.sum()
    return chances


def inside_border(x: Array, y: Array, corners: Array) -> Array:
    inside = np.zeros(len(x), np.int64)
    for i in range(len(x)):
        last = len(corners) - 1
        for k in range(len(corners)):
            x0, y0, x1, y1 = corners[k, 0], corners[k, 1], corners[last, 0], corners[last, 1]
            if (y0 > y[i]) != (y1 > y[i]) and x[i] < (x1 - x0) * (y[i] - y0) / (y1 - y0) + x0:
                inside[i] = 1 - inside[i]
            last = k
    return inside


def site_dissimilarity(abundance: Array) -> Array:
    """Bray and Curtis's, between all pairs of sites."""
    result = np.empty((len(abundance), len(abundance)))
    for k, site in enumerate(abundance):
        result[k] = np.abs(abundance - site).sum(axis=1) / (abundance + site).sum(axis=1)
    return result


def word_weights(counts: Array) -> Any:
    rarity = np.log((1 + len(counts)) / (1 + (counts > 0).sum(axis=0))) + 1
    weights = np.log1p(counts) * rarity
    return weights / np.sqrt((weights**2).sum(axis=1)).reshape(-1, 1)


def steer_beams(echoes: Array, sines: Array) -> Any:
    """The power that a line of antennas gets from each direction."""
    covariance = echoes @ echoes.conj().T / echoes.shape[1]
    steering = np.exp(1j * np.pi * np.outer(np.arange(len(echoes)), sines))
    return 1 / (steering.conj() * np.linalg.solve(covariance, steering)).sum(axis=0).real


def gate_noise(sound: Array, width: int) -> Array:
    window, clean = np.hanning(width), np.zeros_like(sound)
    for start in range(0, len(sound) - width, width // 2):
        spectrum = np.fft.rfft(sound[start : start + width] * window)
        level = np.abs(spectrum)
        clean[start : start + width] += np.fft.irfft(spectrum * level / (level + level.mean()))
    return clean


def rate_players(winners: Array, losers: Array, players: int) -> Array:
    ratings = np.full(players, 1500.0)
    for game in range(len(winners)):
        a, b = winners[game], losers[game]
        gain = 20 / (1 + 10 ** ((ratings[a] - ratings[b]) / 400))
        ratings[a] += gain
        ratings[b] -= gain
    return ratings


class Program(NamedTuple):
    function: Callable[..., Any]
    arguments: Callable[..., tuple[Any, ...]]  # from a generator and a size
    sizes: list[tuple[int, ...]]


def _complex_noise(r: np.random.Generator, *shape: int) -> Array:
    return r.standard_normal(shape) + 1j * r.standard_normal(shape)


# fmt: off
PROGRAMS = [
    Program(epidemic, lambda r, n, ages: (r.random((ages, ages)), r.random((n, ages)) / 100, 200),
            [(3001, 16), (10, 9)]),
    Program(count_kmers, lambda r, n, k: (r.integers(0, 4, n, np.uint8), k),
            [(3_000_001, 8), (5001, 4)]),
    Program(fold_rna, lambda r, n: (r.integers(0, 4, n),), [(201,), (41,)]),
    Program(periodogram, lambda r, n, m: (100 * r.random(n), r.random(n), 1 + r.random(m)),
            [(5001, 500), (101, 200)]),
    Program(orbit_anomalies, lambda r, n: (6 * r.random(n), 0.8 * r.random(n)),
            [(500_001,), (1001,)]),
    Program(river_flow, lambda r, days, n: (r.random((days, n)), 1 + r.random(n)),
            [(365, 10_001), (3650, 20)]),
    Program(quake_triggers, lambda r, n: (r.standard_normal(n), 50, 1000),
            [(4_000_001,), (12_001,)]),
    Program(back_project, lambda r, *shape: (r.random(shape),), [(90, 401), (30, 49)]),
    Program(spiking_network, lambda r, n: (r.standard_normal((n, n)), r.random(n), 200),
            [(2001,), (101,)]),
    Program(total_claims, lambda r, n: (r.dirichlet(np.ones(n)), 3.0), [(8001,), (201,)]),
    Program(inside_border, lambda r, n, m: (r.random(n), r.random(n), r.random((m, 2))),
            [(10_001, 101), (301, 12)]),
    Program(site_dissimilarity, lambda r, *shape: (r.random(shape),), [(601, 301), (41, 23)]),
    Program(word_weights, lambda r, *shape: (r.poisson(0.3, shape) + np.eye(*shape),),
            [(1001, 4001), (41, 301)]),
    Program(steer_beams, lambda r, n, m, k: (_complex_noise(r, n, m), r.random(k)),
            [(128, 4001, 1801), (8, 101, 181)]),
    Program(gate_noise, lambda r, n, width: (r.standard_normal(n), width),
            [(1_000_001, 2048), (8001, 256)]),
    Program(rate_players, lambda r, n, m: (r.integers(0, m, n), r.integers(0, m, n), m),
            [(200_001, 5001), (1001, 20)]),
]
# fmt: on
