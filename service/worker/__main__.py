"""Loads the compiler once, then forks a fresh copy of it for each build.

No build sees what another left in memory, so a module that corrupts its process spoils only its
own result. Standard input is a socket, on which the server passes two more for each build: a
channel (see `frames`) and a lifeline. Closing the lifeline, as a dying server does too, kills the
build and the tools that it started.
"""

from __future__ import annotations

import gc
import json
import os
import resource
import select
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from anyshape.building import builds, forks
from anyshape.building.dependencies import importing_compiler
from anyshape.runtime.errors import Error

# Building it proves that the tools work, and leaves less for each fork to set up.
_WARM_UP = """
func.func @main(%x: !ash.ref<tensor<?xf32>>, %n: i64) {
  %0 = "ash.read"(%x, %n) : (!ash.ref<tensor<?xf32>>, i64) -> tensor<?xf32>
  %1 = "ash.add"(%0, %0) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  "ash.write"(%x, %1) : (!ash.ref<tensor<?xf32>>, tensor<?xf32>) -> ()
  return
}
"""


class Limits(NamedTuple):
    memory_bytes: int
    cpu_seconds: int


def main(limits: Limits) -> None:
    control = socket.socket(fileno=0)
    try:
        with importing_compiler():
            from anyshape.service.worker.admission import ALLOWED, admit
            from anyshape.service.worker.job import run_job
        forks.import_passes()
        admit(_WARM_UP)
        builds.build_entry(_WARM_UP, builds.Options.of("cpu:x86-64-v3", ()))
    except Error as error:
        control.send(json.dumps({"error": str(error)}).encode())
        return
    gc.freeze()  # or a collection in a fork would copy every page
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system reaps the supervisors
    optional, operations = sorted(builds.optional_passes()), sorted(ALLOWED)
    hello = {"digest": builds.compiler_digest(), "passes": optional, "operations": operations}
    with suppress(ConnectionError):  # the server is gone
        control.send(json.dumps(hello).encode())
        while descriptors := socket.recv_fds(control, 1, 2)[1]:
            channel, lifeline = (socket.socket(fileno=number) for number in descriptors)
            with channel, lifeline:
                _fork(partial(_supervise, run_job, channel, lifeline, limits))


def _fork(run: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        run()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _supervise(
    job: Callable[[socket.socket], None],
    channel: socket.socket,
    lifeline: socket.socket,
    limits: Limits,
) -> None:
    """Stays clear of the module, so it can always clean up and say how the build ended."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # lets go of the control socket
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    ended, running = os.pipe()
    with tempfile.TemporaryDirectory(prefix="anyshape-build-") as folder:
        output = Path(folder, "output")
        output.touch()

        def build() -> None:
            lifeline.close()
            channel.set_inheritable(False)
            forks.detach(output)
            os.chdir(folder)
            _apply(limits)
            job(channel)

        pid = _fork(build)
        os.close(running)
        channel.close()
        with suppress(OSError):
            lifeline.sendall(f"{pid}\n".encode())
        select.select([ended, lifeline.fileno()], [], [])
        status = forks.end(pid)
        with suppress(OSError), output.open("rb") as printed:
            lifeline.sendall(f"{status}\n".encode() + printed.read(2000))


def _apply(limits: Limits) -> None:
    for kind, limit in (
        (resource.RLIMIT_CPU, limits.cpu_seconds),  # in case the supervisor itself is killed
        (resource.RLIMIT_FSIZE, limits.memory_bytes),
        (resource.RLIMIT_AS, limits.memory_bytes),
    ):
        with suppress(ValueError):  # the server's own hard limit is lower still
            resource.setrlimit(kind, (limit, limit))


if __name__ == "__main__":
    main(Limits(*map(int, sys.argv[1:])))
