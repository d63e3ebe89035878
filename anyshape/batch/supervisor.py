"""Runs a preparation once, then forks for each call, and watches the fork's time and memory.

Standard input is a socket. Once it closes, as it does when the caller dies, the fork is killed
with the tools that it started.
"""

from __future__ import annotations

import gc
import os
import pickle
import select
import signal
import tempfile
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import psutil

from anyshape.batch.sandbox import Limits
from anyshape.building import forks
from anyshape.commands import describe_error

_POLL_SECONDS = 0.1
_LAST_WORDS = 1000


def main() -> None:
    caller = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with suppress(Exception):  # a call that needs what failed will say why
        if prepare := caller.recv():
            prepare()
    gc.freeze()  # or a collection in a fork would copy every page
    with suppress(EOFError, ConnectionError):
        while True:
            limits, call = caller.recv()
            with tempfile.TemporaryDirectory(prefix="anyshape-batch-") as folder:
                reply = _supervise(caller, limits, call, Path(folder))
            caller.send_bytes(reply)
    os._exit(0)  # the caller waits, and there is nothing to tidy


def _supervise(caller: Connection, limits: Limits, call: bytes, folder: Path) -> bytes:
    printed, reply = folder / "printed", folder / "reply"
    printed.touch()
    ended, running = os.pipe()
    if not (pid := os.fork()):
        caller.close()
        _serve(call, printed, reply)
    os.close(running)
    try:
        failure = _watch(pid, ended, caller, limits)
    finally:
        os.close(ended)
        status = forks.end(pid)
    if failure is None and reply.exists():
        return reply.read_bytes()
    if failure is None:
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        hint = ", perhaps for lack of memory" * (status == -signal.SIGKILL)
        last = printed.read_bytes()[-_LAST_WORDS:].decode(errors="replace").strip()
        failure = f"its process crashed ({how}{hint})" + f": {last}" * bool(last)
    return pickle.dumps((failure, None))


def _watch(pid: int, ended: int, caller: Connection, limits: Limits) -> str | None:
    """Waits for the fork to end, or gives the limit that it has passed."""
    deadline, process = time.monotonic() + limits.seconds, psutil.Process(pid)
    while not (ready := select.select([ended, caller.fileno()], [], [], _POLL_SECONDS)[0]):
        if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            return None  # a fork of its own still holds the pipe
        if time.monotonic() > deadline:
            return f"it passed the time limit of {limits.seconds:g} s; raise --timeout"
        if _megabytes(process) > limits.megabytes:
            return f"it passed the memory limit of {limits.megabytes:g} MB; raise --memory-mb"
    if ended not in ready:
        raise EOFError
    return None


def _megabytes(process: psutil.Process) -> float:
    """Mapped files do not count, since the system can drop their pages."""
    total = 0
    with suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                memory = each.memory_info()
                total += memory.rss - memory.shared
    return total / 2**20


def _serve(call: bytes, printed: Path, reply: Path) -> NoReturn:
    try:
        forks.detach(printed)
        try:
            function, arguments = pickle.loads(call)
            outcome = pickle.dumps((None, function(*arguments)))
        except BaseException as error:
            outcome = pickle.dumps((describe_error(error), None))
        partial = reply.with_suffix(".partial")
        partial.write_bytes(outcome)
        partial.replace(reply)
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
