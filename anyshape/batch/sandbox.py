"""Runs a function in a process of its own, under limits. `supervisor.py` is the other side.

It contains a model's crashes and appetite. It is no defence against hostile code.
"""

from __future__ import annotations

import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, TypeVar

from anyshape.runtime.errors import Error

T = TypeVar("T")


class Limits(NamedTuple):
    seconds: float
    megabytes: float


class Sandbox:
    """Serves one call at a time, each in a fresh fork of a process that has run `prepare`."""

    def __init__(self, prepare: Callable[[], None] | None = None) -> None:
        self._prepare = prepare
        self._supervisor: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._is_closed = False

    def run(self, limits: Limits, function: Callable[..., T], *arguments: Any) -> T:
        """Any failure is an `Error` that says why."""
        if self._is_closed:
            raise Error("the run was interrupted")
        is_new = self._supervisor is None
        process, channel = self._supervisor = self._supervisor or self._start()
        try:
            with Connection(os.dup(channel.fileno())) as connection:
                if is_new:
                    connection.send(self._prepare)
                connection.send((limits, pickle.dumps((function, arguments))))
                failure, result = connection.recv()
        except (EOFError, OSError):
            self._stop()
            raise Error(f"the process that supervised it ended ({process.returncode})") from None
        if failure is not None:
            raise Error(failure)
        return result  # type: ignore[no-any-return]

    def close(self) -> None:
        """Ends the call in progress too, from any thread."""
        self._is_closed = True
        self._stop()

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "anyshape.batch.supervisor"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # threads and fork do not mix
                start_new_session=True,  # Ctrl-C is for the caller, who then closes this
            )
        return process, ours

    def _stop(self) -> None:
        supervisor, self._supervisor = self._supervisor, None
        if supervisor is not None:
            process, channel = supervisor
            with suppress(OSError):
                channel.shutdown(socket.SHUT_RDWR)
            channel.close()
            process.wait()
