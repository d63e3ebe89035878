"""The server's side of the worker processes: see `service/worker/__main__.py` for theirs."""

from __future__ import annotations

import asyncio
import json
import math
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple

from grpc import StatusCode

from anyshape.building.builds import Options
from anyshape.runtime.errors import Error
from anyshape.service.server.calls import Refusal
from anyshape.service.server.settings import Settings
from anyshape.service.server.telemetry import Telemetry
from anyshape.service.worker.frames import LENGTH, frame, note

_START_SECONDS = 120
_MAX_NOTE_BYTES, _MAX_ENTRY_BYTES = 1 << 16, 1 << 30

# A worker gets these variables and no others, which leaves out the bucket's credentials.
_INHERITED = ("HOME", "LANG", "LC_", "LD_LIBRARY_PATH", "PATH", "PYTHON", "TMPDIR", "XDG_", "ZIG_")

# What C++, LLVM, the loader and the C library print when they cannot allocate.
_OUT_OF_MEMORY = ("bad_alloc", "out of memory", "failed to map segment", "cannot allocate memory")


class Compiler(NamedTuple):
    """The compiler that the workers have loaded."""

    digest: str
    passes: list[str]
    operations: list[str]


class Workers:
    compiler: Compiler

    def __init__(self, settings: Settings, telemetry: Telemetry) -> None:
        self._settings, self._telemetry = settings, telemetry
        self._parent: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._starting = asyncio.Lock()

    async def start(self) -> socket.socket:
        """The socket to the process that forks the builds, which is replaced if it has died."""
        async with self._starting:
            if self._parent is None or self._parent[0].poll() is not None:
                self.stop()
                control = self._spawn()
                try:
                    self.compiler = await _greeting(control)
                except BaseException:
                    self.stop()
                    raise
            assert self._parent is not None
            return self._parent[1]

    def stop(self) -> None:
        if self._parent is not None:
            (process, control), self._parent = self._parent, None
            control.close()
            process.kill()
            process.wait()

    async def build(
        self, key: str, text: str, options: Options, on_building: Callable[[], None]
    ) -> bytes:
        """The entry that a fresh process made, unchecked. Cancelling this kills that process."""
        with ExitStack() as stack:
            (channel, requests), lifeline = await self._fork(stack, key)
            is_admitted = False
            try:
                async with asyncio.timeout(self._settings.build_seconds):
                    requests.write(note(target=options.target.full_name, disable=options.disable))
                    requests.write(frame(text.encode()))
                    with suppress(asyncio.IncompleteReadError, ConnectionError):
                        while "stage" in (news := json.loads(await _read(channel))):
                            is_admitted = True
                            on_building()
                        if "done" in news:
                            return await _read(channel, _MAX_ENTRY_BYTES)
                        raise self._failure(news["failure"], news["message"], is_admitted)
                    raise self._crash((await lifeline.read()).decode(errors="replace"), is_admitted)
            except TimeoutError:
                raise Refusal(
                    StatusCode.DEADLINE_EXCEEDED,
                    f"the build passed the server's limit of {self._settings.build_seconds:g} s",
                ) from None

    def _spawn(self) -> socket.socket:
        control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        control.setblocking(False)
        limits = self._settings.build_memory_bytes, math.ceil(self._settings.build_seconds) + 5
        inherited = {name: os.environ[name] for name in os.environ if name.startswith(_INHERITED)}
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "anyshape.service.worker", *map(str, limits)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=inherited | {"OPENBLAS_NUM_THREADS": "1"},  # threads and fork do not mix
                start_new_session=True,  # Ctrl-C is for the server, which drains
            )
        self._parent = process, control
        self._telemetry.log("workers_started", pid=process.pid)
        return control

    async def _fork(
        self, stack: ExitStack, key: str
    ) -> tuple[tuple[asyncio.StreamReader, asyncio.StreamWriter], asyncio.StreamReader]:
        """The channel and the lifeline of a new build, which `stack` closes."""
        try:
            control = await self.start()
        except Error as error:
            raise Refusal(StatusCode.UNAVAILABLE, str(error)) from None
        pairs = [[stack.enter_context(end) for end in socket.socketpair()] for _ in range(2)]
        try:
            socket.send_fds(control, [b"+"], [theirs.fileno() for _, theirs in pairs])
            streams = []
            for ours, theirs in pairs:
                theirs.close()
                streams.append(await asyncio.open_unix_connection(sock=ours.dup()))
                # It holds on to the writer, whose end would close the reader too.
                stack.callback(lambda writer: writer.transport.abort(), streams[-1][1])
            channel, (lifeline, _) = streams
            pid = int(await asyncio.wait_for(lifeline.readline(), _START_SECONDS))
        except (OSError, ValueError):
            if self._parent is not None and self._parent[1] is control:
                self.stop()
            raise Refusal(StatusCode.UNAVAILABLE, "the server could not start a worker") from None
        self._telemetry.log("build_started", key=key, pid=pid)
        return channel, lifeline

    def _failure(self, failure: str, message: str, is_admitted: bool) -> Refusal:
        if failure in ("SpecError", "UnsupportedError"):
            return Refusal(StatusCode.INVALID_ARGUMENT, message, failure)
        is_unexplained = failure == "other" and any(s in message.lower() for s in _OUT_OF_MEMORY)
        if failure == "MemoryError" or is_unexplained:
            limit = f"the server's limit is {self._settings.build_memory_mb} MB"
            return Refusal(StatusCode.RESOURCE_EXHAUSTED, f"the build ran out of memory: {limit}")
        if failure == "InvalidIR" or not is_admitted:
            return Refusal(StatusCode.INVALID_ARGUMENT, f"the module is refused: {message}")
        return Refusal(StatusCode.INTERNAL, f"the build failed: {message}")

    def _crash(self, report: str, is_admitted: bool) -> Refusal:
        status, _, printed = report.partition("\n")
        number = -int(status or 0)
        how = signal.strsignal(number) if number > 0 else f"exit status {status or 'unknown'}"
        message = f"its worker died ({how}) {printed}".strip()
        # Only a fault while it was being read can be blamed on the module.
        return self._failure("other", message, is_admitted or number != signal.SIGSEGV)


async def _greeting(control: socket.socket) -> Compiler:
    try:
        async with asyncio.timeout(_START_SECONDS):
            hello = json.loads(await asyncio.get_running_loop().sock_recv(control, _MAX_NOTE_BYTES))
    except (OSError, ValueError):
        hello = {"error": "it died or stalled while loading the compiler"}
    if "error" in hello:
        raise Error(f"the server could not start a worker: {hello['error']}")
    return Compiler(**hello)


async def _read(stream: asyncio.StreamReader, limit: int = _MAX_NOTE_BYTES) -> bytes:
    (length,) = LENGTH.unpack(await stream.readexactly(LENGTH.size))
    if length > limit:
        raise Refusal(StatusCode.RESOURCE_EXHAUSTED, f"the result is larger than {limit:,} bytes")
    return await stream.readexactly(length)
