"""Starts a compile server on loopback. Times hits beside cold compiles, then loads it with hits."""

from __future__ import annotations

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from programs import softmax

import anyshape
from anyshape import tracing
from anyshape.building.builds import Options
from anyshape.service.connection import Connection

ROUNDS = 7
HITS_PER_ROUND = 9
LOAD_STEPS = 5


def multiply_add(x: Any, y: Any) -> Any:
    return x * 2 + y


PROGRAMS: list[tuple[Callable[..., Any], list[str]]] = [
    (multiply_add, ["f32[n]", "f32[n]"]),
    (softmax, ["f32[rows, n]"]),
]


@contextmanager
def running_server(cache: str) -> Iterator[tuple[str, int]]:
    """Its address and its process."""
    command = [sys.executable, "-m", "anyshape", "serve", "--listen", "127.0.0.1:0"]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            [*command, "--cache", cache], stdout=subprocess.PIPE, stderr=log, text=True
        ) as process,
    ):
        try:
            assert process.stdout is not None
            if not (line := process.stdout.readline()):
                log.seek(0)
                raise SystemExit(log.read())
            yield line.split()[-1], process.pid
        finally:
            process.terminate()


def resident_megabytes(pid: int) -> float:
    [kilobytes] = re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) / 1024


def compare(client: anyshape.Client, cache: str) -> None:
    """Both times include tracing and loading. The rounds alternate, so noise hits both alike."""

    def seconds(function: Callable[..., Any], specs: list[str], is_hit: bool) -> float:
        start = time.perf_counter()
        if client.compile(function, *specs).cache_hit != is_hit:
            raise SystemExit(f"expected a {'hit' if is_hit else 'build'}")
        return time.perf_counter() - start

    print(f"{'program':14} {'cold':>10} {'hit':>10} {'hit / cold':>11}")
    for function, specs in PROGRAMS:
        cold, hits = [], []
        for _ in range(ROUNDS):
            for entry in Path(cache).iterdir():
                entry.unlink()
            cold.append(seconds(function, specs, is_hit=False))
            hits += [seconds(function, specs, is_hit=True) for _ in range(HITS_PER_ROUND)]
        build, hit = statistics.median(cold), statistics.median(hits)
        print(
            f"{function.__name__:14} {build * 1e3:7.1f} ms {hit * 1e3:7.1f} ms {hit / build:11.3f}"
        )


def load(address: str, pid: int, requests: int, threads: int) -> None:
    """Requests with a module that is traced already. Each fetches and verifies its artifact."""
    connection, options = Connection(address, timeout=60), Options.of("cpu", ())
    text = tracing.trace(*PROGRAMS[-1]).text
    # Keys of their own, or requests at the same moment would share one read of the cache.
    texts = [f"{text}// {number}" for number in range(2 * threads)]

    def request(number: int) -> float:
        start = time.perf_counter()
        connection.build(texts[number % len(texts)], options)
        return time.perf_counter() - start

    print(f"\n{'requests':>8} {'hits/s':>8} {'median':>10} {'99th':>10} {'server memory':>14}")
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(request, range(500)))
        first, step = resident_megabytes(pid), max(2, requests // LOAD_STEPS)
        for done in range(step, step * LOAD_STEPS + 1, step):
            start = time.perf_counter()
            times = list(pool.map(request, range(step)))
            rate = step / (time.perf_counter() - start)
            median, slow = statistics.median(times), statistics.quantiles(times, n=100)[98]
            print(
                f"{done:8} {rate:8.0f} {median * 1e3:7.1f} ms {slow * 1e3:7.1f} ms "
                f"{resident_megabytes(pid):11.1f} MB",
                flush=True,
            )
    print(f"memory at the end / after warming up: {resident_megabytes(pid) / first:.3f}")
    connection.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--threads", type=int, default=4)
    options = parser.parse_args()
    os.environ.pop("ANYSHAPE_CACHE_MB", None)
    with tempfile.TemporaryDirectory() as cache, running_server(cache) as (address, pid):
        with anyshape.Client(address, timeout=60) as client:
            compare(client, cache)
        load(address, pid, options.requests, options.threads)


if __name__ == "__main__":
    main()
