"""The process that uses the GPU, so that a program that hangs or faults costs only its own time.

Nothing stops a kernel but the end of its process, and after a fault the driver refuses all work.
"""

from __future__ import annotations

import multiprocessing
import time
from collections.abc import Iterator
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import gpu_checks
import gpu_paths
import gpu_timings
import numpy as np
from gpu_programs import WORKLOADS

import anyshape

ARTIFACTS = Path(__file__).parent / "artifacts"
START_SECONDS = 300  # to import the libraries and open the GPU

Finding = tuple[str, Any]  # "fault", "row" or "machine", and its value

_WORKLOADS = {each.name: each for each in WORKLOADS}


def load(name: str) -> anyshape.Executable:
    hosts = {function.__name__: function for function in _WORKLOADS[name].hosts}
    return anyshape.load(ARTIFACTS / f"{name}.ash", hosts=hosts)


class _Jobs:
    def __init__(self, target: str) -> None:
        self._target = target
        self._routes: list[gpu_checks.Route] = []

    @cached_property
    def _race(self) -> gpu_timings.Race:
        return gpu_timings.Race()

    def start(self, is_simulated: bool) -> Iterator[Finding]:
        """No library can reach the simulator's memory."""
        array = anyshape.to_device([0], self._target)
        self._routes = gpu_checks.own_routes(self._target)
        self._routes += [] if is_simulated else gpu_checks.library_routes()
        yield "machine", f"NumPy {np.__version__}, {array}"

    def check(self, name: str, large: bool) -> Iterator[Finding]:
        for fault in gpu_checks.check(_WORKLOADS[name], load(name), self._routes, large):
            yield "fault", fault

    def exhaust(self) -> Iterator[Finding]:
        for fault in gpu_checks.check_exhaustion(load("distances")):
            yield "fault", fault

    def graphs(self) -> Iterator[Finding]:
        for fault in gpu_paths.check_graphs(load, self._target):
            yield "fault", fault

    def cublaslt(self, is_simulated: bool) -> Iterator[Finding]:
        for fault in gpu_paths.check_cublaslt(load, 83 if is_simulated else 1024):
            yield "fault", fault

    def torch_compile(self) -> Iterator[Finding]:
        for fault in gpu_paths.check_torch_compile("cuda"):
            yield "fault", fault

    def describe(self) -> Iterator[Finding]:
        yield "machine", self._race.describe()

    def time(self, name: str) -> Iterator[Finding]:
        exe = load(name)
        for size in _WORKLOADS[name].timed:
            yield "row", self._race.run(_WORKLOADS[name], exe, size)
            while self._race.faults:
                yield "fault", self._race.faults.pop(0)


def _serve(connection: Connection, target: str) -> None:
    """Sends each finding of a job as it is made, and then None."""
    jobs = _Jobs(target)
    while True:
        name, *arguments = connection.recv()
        try:
            for finding in getattr(jobs, name)(*arguments):
                connection.send(finding)
        except Exception as error:
            is_ours = isinstance(error, anyshape.DeviceError)
            connection.send(("fault", str(error) if is_ours else f"raised {error!r}"))
        connection.send(None)


class Worker:
    """One process does job after job, since importing the libraries is slow, until one fails."""

    def __init__(self, target: str, is_simulated: bool) -> None:
        self._target, self._is_simulated = target, is_simulated
        self._process: Any = None

    def start(self) -> Iterator[Finding]:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._target))
        self._process.start()
        theirs.close()
        yield from self.do(START_SECONDS, "start", self._is_simulated)

    def do(self, seconds: float, *job: object) -> Iterator[Finding]:
        """`job` is the name of a method of `_Jobs`, and its arguments."""
        if self._process is None:
            yield from (finding for finding in self.start() if finding[0] == "fault")
        if self._process is None:
            return
        has_failed = False
        for finding in self._findings(job, seconds):
            has_failed |= finding[0] == "fault"
            yield finding
        if has_failed:
            self.stop()

    def _findings(self, job: tuple[object, ...], seconds: float) -> Iterator[Finding]:
        deadline = time.monotonic() + seconds
        try:
            self._connection.send(job)
            while self._connection.poll(max(deadline - time.monotonic(), 0)):
                if (finding := self._connection.recv()) is None:
                    return
                yield finding
            yield "fault", f"was stopped after {seconds:g} s"
        except (EOFError, OSError):
            self._process.join(10)
            yield "fault", f"ended its process, with exit code {self._process.exitcode}"

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None
