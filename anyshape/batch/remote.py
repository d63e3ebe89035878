"""Builds on a compile server or a Dask cluster. Only the program's text goes there, no weights."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol

from anyshape import routing
from anyshape.batch.sandbox import Limits, Sandbox
from anyshape.batch.stamps import write_whole
from anyshape.building import builds
from anyshape.building.builds import Options, cache_key
from anyshape.building.entries import encode_entry
from anyshape.runtime.errors import Error, ServiceError
from anyshape.service.wire import Address

_CONNECT_SECONDS = 10
_WORKERLESS_SECONDS = 120


class Builder(Protocol):
    def build(self, text: str, options: Options, key: str) -> tuple[bytes, bool]:
        """The cache entry, and whether it was there already."""

    def close(self) -> None: ...


class Server:
    """Leaves half of the server's queue to others, and waits when they have filled it."""

    def __init__(self, address: str, limits: Limits) -> None:
        with closing(routing.connect(address)) as probe:  # which gives up soon on a dead server
            try:
                probe.capabilities()
            except ServiceError as error:
                if getattr(error.code, "name", "") != "RESOURCE_EXHAUSTED":
                    raise
        self._connection = routing.connect(address, limits.seconds, waits=True)
        room = self._connection.capabilities().limits
        places = min(room.workers + room.max_queued_builds // 2, room.max_requests)
        self._places = threading.Semaphore(max(places, 1))

    @staticmethod
    def check(address: str) -> None:
        """Raises, without connecting, if code cannot be taken from there safely."""
        with closing(routing.connect(address)) as connection:
            connection.check_trusted()

    def build(self, text: str, options: Options, key: str) -> tuple[bytes, bool]:
        with self._places:
            built, cache_hit = self._connection.build(text, options)
        return encode_entry(built, key), cache_hit

    def close(self) -> None:
        self._connection.close()


class Cluster:
    """Dask runs a task again if its worker dies. Workers need anyshape, but no shared files."""

    def __init__(self, address: str, limits: Limits) -> None:
        try:
            self._client = _dask().Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise Error(f"cannot reach the Dask scheduler at {address}: {error}") from None
        self._limits = limits

    @staticmethod
    def check(address: str) -> None:
        """As for a server."""
        comm = _dask().comm
        try:
            if comm.parse_address(address)[0] in ("tls", "wss"):
                return
            scheduler = Address(*comm.get_address_host_port(address))
        except ValueError as error:
            raise Error(f"{address!r} is not the address of a Dask scheduler: {error}") from None
        scheduler.refuse_plaintext("replace the code that it sends", "give a tls:// address")

    def build(self, text: str, options: Options, key: str) -> tuple[bytes, bool]:
        task = (text, options.target.full_name, options.disable, key, *self._limits)
        future = self._client.submit(build_on_worker, *task, key=f"anyshape-{key}")
        last_seen = time.monotonic()
        while True:
            try:
                return future.result(timeout=_CONNECT_SECONDS), False
            except TimeoutError:
                if self._client.nthreads():
                    last_seen = time.monotonic()
                elif time.monotonic() - last_seen > _WORKERLESS_SECONDS:
                    raise Error(
                        f"the cluster has had no workers for {_WORKERLESS_SECONDS} s"
                    ) from None
            except Error:
                raise
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
                raise Error(f"the Dask cluster failed to build it: {cause}") from None

    def close(self) -> None:
        self._client.close()


def _dask() -> Any:
    try:
        import distributed
    except ModuleNotFoundError:
        raise Error("--scheduler needs Dask: pip install 'anyshape[dask]'") from None
    return distributed


def build_on_worker(
    text: str, target: str, disable: tuple[str, ...], key: str, seconds: float, megabytes: float
) -> bytes:
    with closing(Sandbox()) as sandbox:
        return sandbox.run(Limits(seconds, megabytes), _build, text, target, disable, key)


def _build(text: str, target: str, disable: tuple[str, ...], key: str) -> bytes:
    options = Options.of(target, disable)
    if cache_key(text, options) != key:
        raise Error(
            "the Dask worker has another version of anyshape or its tools than this machine"
        )
    return builds.build_entry(text, options)


class Remote:
    """Connects when first needed, and asks once for each program, from any number of threads."""

    def __init__(self, connect: Callable[[], Builder], shelf: Path) -> None:
        self._connect, self._shelf = connect, shelf
        self._answers: dict[str, Future[Any]] = {}
        self._lock = threading.Lock()
        self._builder: Builder | None = None

    def shelve(self, text: str, options: Options) -> bool:
        """Puts the code where a job finds it. True for the one call that caused a build."""
        key = cache_key(text, options)

        def build() -> bool:
            self._builder = builder = self._once("connection", self._connect)[0]
            entry, cache_hit = builder.build(text, options, key)
            write_whole(self._shelf / key, entry)
            return not cache_hit

        return all(self._once(key, build))

    def close(self) -> None:
        if self._builder is not None:
            self._builder.close()

    def _once(self, key: str, work: Callable[[], Any]) -> tuple[Any, bool]:
        """What the first call with this key gave or raised, and whether this is that call."""
        with self._lock:
            is_first = key not in self._answers
            answer = self._answers.setdefault(key, Future())
        if is_first:
            try:
                answer.set_result(work())
            except Exception as error:
                answer.set_exception(error)
        return answer.result(), is_first
