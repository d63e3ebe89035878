"""What every call goes through: tokens, limits, statuses, the log and the metrics."""

from __future__ import annotations

import asyncio
import hashlib
import hmac
import re
import time
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message
from grpc import StatusCode

from anyshape.service.server.memory import Budget, Share
from anyshape.service.server.settings import Settings
from anyshape.service.server.telemetry import Telemetry
from anyshape.service.wire import BUSY, ERROR_CLASS, REQUEST_SIZE

Request = TypeVar("Request", bound=Message)

_MAX_DETAIL_BYTES = 1500  # escaped, they must fit in the 8 KiB that clients allow for metadata
_UPLOAD_SECONDS, _GUESS_SECONDS = 300, 3
_SIZE = re.compile(r"[0-9]{1,18}")


class Refusal(Exception):
    """Ends a call with a status. `error_class` names what a local compile would have raised."""

    def __init__(self, code: StatusCode, details: str, error_class: str = "") -> None:
        super().__init__(details)
        self.code, self.error_class = code, error_class
        self.details = details.encode(errors="replace")[:_MAX_DETAIL_BYTES].decode(errors="ignore")


@dataclass
class Call:
    context: grpc.aio.ServicerContext[bytes, bytes]
    logged: dict[str, object] = field(default_factory=dict)
    share: Share = field(default_factory=Share)

    def header(self, name: str) -> str:
        metadata: Any = self.context.invocation_metadata() or ()
        return str(dict(metadata).get(name, ""))

    async def send(self, reply: Message) -> None:
        await self.context.write(reply.SerializeToString())


class Gate:
    def __init__(self, settings: Settings, telemetry: Telemetry) -> None:
        self._tokens = [_hashed(token) for token in settings.read_tokens()]
        self._max_requests, self._telemetry = settings.max_requests, telemetry
        self._largest, self._budget = settings.max_request_bytes, Budget(settings.max_total_bytes)
        self.open_calls = 0

    def guard(
        self, name: str, kind: type[Request], answer: Callable[[Request, Call], Awaitable[None]]
    ) -> grpc.RpcMethodHandler[bytes, bytes]:
        """On the wire every call is a pair of streams. Handling it as one lets us refuse a caller
        before we take in its request, and say what is wrong with one that does not decode."""

        async def handle(_: object, context: grpc.aio.ServicerContext[bytes, bytes]) -> None:
            call, start, code = Call(context), time.perf_counter(), StatusCode.CANCELLED
            self.open_calls += 1
            try:
                self._admit(call)
                await answer(await self._receive(call, kind, name == "Compile"), call)
                code = StatusCode.OK
            except grpc.aio.InternalError:  # the caller left while we wrote to it
                pass
            except Exception as error:
                refusal = self._as_refusal(error)
                code, call.logged["error"] = refusal.code, refusal.details
                context.set_code(code)
                context.set_details(refusal.details)
                if refusal.error_class:
                    context.set_trailing_metadata(((ERROR_CLASS, refusal.error_class),))
            finally:
                self.open_calls -= 1
                self._budget.release(call.share)
                self._record(name, call, code, time.perf_counter() - start)

        behaviour: Any = handle
        return grpc.stream_stream_rpc_method_handler(behaviour)

    def _admit(self, call: Call) -> None:
        if self._tokens:
            scheme, _, token = call.header("authorization").partition(" ")
            if scheme.lower() != "bearer":
                raise Refusal(StatusCode.UNAUTHENTICATED, "this server needs a bearer token")
            given = _hashed(token.strip())
            if not any(hmac.compare_digest(given, known) for known in self._tokens):
                raise Refusal(StatusCode.UNAUTHENTICATED, "the bearer token is wrong")
        if self.open_calls > self._max_requests:
            raise Refusal(
                StatusCode.RESOURCE_EXHAUSTED,
                f"the server has its limit of {self._max_requests} calls open; try again later",
                BUSY,
            )

    async def _receive(self, call: Call, kind: type[Request], may_be_large: bool) -> Request:
        """Waits for room first. A request that does not state its size may be of the largest."""
        stated = call.header(REQUEST_SIZE)
        is_stated = _SIZE.fullmatch(stated) is not None
        size = min(int(stated), self._largest) if is_stated else self._largest * may_be_large
        await self._budget.reserve(call.share, size)
        # A caller who stalls must not keep others out with room that it may never need.
        delay = _UPLOAD_SECONDS if is_stated else _GUESS_SECONDS
        lapse = asyncio.get_running_loop().call_later(delay, self._budget.resize, call.share, 0)
        try:
            data = await _read(call.context)
        finally:
            lapse.cancel()
        if not self._budget.resize(call.share, len(data)):
            raise Refusal(
                StatusCode.RESOURCE_EXHAUSTED,
                f"the server holds its limit of {self._budget.size:,} bytes of requests; try again "
                "later",
                BUSY,
            )
        try:
            return kind.FromString(data)
        except DecodeError:
            raise Refusal(StatusCode.INVALID_ARGUMENT, f"this is not a {kind.__name__}") from None

    def _as_refusal(self, error: Exception) -> Refusal:
        if isinstance(error, Refusal):
            return error
        self._telemetry.log("bug", "error", traceback="".join(traceback.format_exception(error)))
        return Refusal(StatusCode.INTERNAL, f"the server failed with {type(error).__name__}")

    def _record(self, method: str, call: Call, code: StatusCode, seconds: float) -> None:
        self._telemetry.requests.labels(method, code.name).inc()
        self._telemetry.request_seconds.labels(method).observe(seconds)
        self._telemetry.log(
            "request",
            {StatusCode.OK: "info", StatusCode.INTERNAL: "error"}.get(code, "warning"),
            method=method,
            code=code.name,
            seconds=round(seconds, 6),
            peer=call.context.peer(),
            **call.logged,
        )


async def _read(context: grpc.aio.ServicerContext[bytes, bytes]) -> bytes:
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            data = await context.read()
        if not isinstance(data, bytes):
            raise Refusal(StatusCode.INVALID_ARGUMENT, "the request is missing, or is too large")
        return data
    except TimeoutError:
        raise Refusal(StatusCode.DEADLINE_EXCEEDED, "the request took too long to arrive") from None


def _hashed(token: str) -> bytes:
    """Equal lengths, so that the time of a comparison says nothing."""
    return hashlib.sha256(token.encode(errors="replace")).digest()
