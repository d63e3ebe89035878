"""Gives every engine the same cores, and measures what those cores can do."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

import anyshape

_CHAINS = 12  # enough to hide the latency, and few enough to stay in registers
_ITERATIONS = 4_000_000
_MULTIPLY_ADDS = f"""
typedef float vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
int lanes(void) {{ return sizeof(vector) / sizeof(float); }}
float spin(float factor) {{
    vector sums[{_CHAINS}], total = {{0}};
    for (int k = 0; k < {_CHAINS}; k++) sums[k] = total + (float)k;
    for (long iteration = 0; iteration < {_ITERATIONS}; iteration++) {{
        #pragma GCC unroll {_CHAINS}
        for (int k = 0; k < {_CHAINS}; k++) sums[k] = sums[k] * factor + factor;
    }}
    for (int k = 0; k < {_CHAINS}; k++) total += sums[k];
    for (int k = 1; k < lanes(); k++) total[0] += total[k];
    return total[0];
}}
"""


def share_threads() -> None:
    """Call it before starting an engine. JAX has no setting, and counts the cores it may use."""
    threads = anyshape.thread_count()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    for library in ("ANYSHAPE", "MKL_NUM", "NUMBA_NUM", "OMP_NUM", "OPENBLAS_NUM"):
        os.environ[f"{library}_THREADS"] = str(threads)


def processor() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return names[0] if names else platform.machine()


def _best_time_on_all_threads(work: Callable[[int], object]) -> float:
    times = []
    with ThreadPoolExecutor(anyshape.thread_count()) as pool:
        for _ in range(40):
            start = time.perf_counter()
            list(pool.map(work, range(anyshape.thread_count())))
            times.append(time.perf_counter() - start)
    return min(times)


@cache
def bandwidth() -> float:
    """Bytes read and written each second, in a copy that fits no cache."""
    source, target = np.ones((2, anyshape.thread_count(), 2**28 // anyshape.thread_count()), "u1")
    seconds = _best_time_on_all_threads(lambda part: np.copyto(target[part], source[part]))
    return float(2 * source.nbytes / seconds)


@cache
def multiply_add_rate() -> float:
    """Of `float32`, each second."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "-xc", "-"]
        command = [os.environ.get("CC", "cc"), *flags, "-o", f"{folder}/spin.so"]
        subprocess.run(command, input=_MULTIPLY_ADDS, text=True, check=True)
        library = ctypes.CDLL(f"{folder}/spin.so")
    seconds = _best_time_on_all_threads(lambda _: library.spin(ctypes.c_float(0.5)))
    return float(anyshape.thread_count() * _ITERATIONS * _CHAINS * library.lanes() / seconds)
