"""A channel to a compile server: IR goes out, and a verified result comes back."""

from __future__ import annotations

import hashlib
import math
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import Message

from anyshape.building.builds import Options, cache_key
from anyshape.building.entries import decode_entry
from anyshape.passes.build_result import BuildResult
from anyshape.protos import compile_service_pb2 as pb
from anyshape.runtime.artifact import ABI_VERSION, VERSION
from anyshape.runtime.constants import describe
from anyshape.runtime.errors import Error, ServiceError, SpecError, UnsupportedError
from anyshape.service.wire import (
    BUSY,
    CHUNK_BYTES,
    ERROR_CLASS,
    REQUEST_SIZE,
    SERVICE,
    TOKEN,
    Address,
)

Tls: TypeAlias = bool | str | os.PathLike[str] | bytes | grpc.ChannelCredentials | None
Reply = TypeVar("Reply", bound=Message)

PATIENCE_SECONDS = 10.0  # with an unavailable server, when there is no timeout
_FIRST_DELAY, _LONGEST_DELAY = 0.1, 2.0

_ERRORS: dict[object, type[Error]] = {cls.__name__: cls for cls in (SpecError, UnsupportedError)}
_CHANNEL_OPTIONS = (
    # gRPC's own wait before it reconnects grows to two minutes, and is shared between channels.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.keepalive_time_ms", 60_000),  # notices a server that vanished during a long build
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.lb_policy_name", "round_robin"),  # over the replicas that one name resolves to
)


class Connection:
    """Any number of threads may share one. `anyshape.Client` documents the arguments.

    With `waits`, a server that is too busy for a request is tried again until the timeout.
    """

    def __init__(
        self,
        address: str,
        token: str | None = None,
        tls: Tls = None,
        timeout: float | None = None,
        allow_insecure: bool | None = None,
        waits: bool = False,
    ) -> None:
        self.address = Address.parse(address)
        if token is not None and not (isinstance(token, str) and TOKEN.fullmatch(token)):
            raise Error("a token must be a string of printable ASCII, with no spaces or newlines")
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < 1e8):
            raise Error(f"a timeout must be a positive number of seconds, not {describe(timeout)}")
        if not isinstance(allow_insecure, bool | None):
            raise Error(f"allow_insecure must be True or False, not {describe(allow_insecure)}")
        self._has_tls, self._allow_insecure = tls not in (None, False), allow_insecure
        if token:
            self._require_tls("read the token")
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._timeout, self._waits = timeout, waits
        self._is_closed = False
        options = [*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", int(not self.address.is_loopback))]
        target = f"dns:///{self.address}"  # or a host called `unix` would be read as a scheme
        self._channel = (
            grpc.secure_channel(target, _credentials(tls), options)
            if self._has_tls
            else grpc.insecure_channel(target, options)
        )

    def close(self) -> None:
        self._is_closed = True
        self._channel.close()

    def check_trusted(self) -> None:
        """Raises unless native code may be taken from this connection."""
        self._require_tls("replace the native code that the server sends")

    def _require_tls(self, risk: str) -> None:
        if not self._has_tls:
            remedy = "turn it on with ANYSHAPE_TLS, or the Client's tls"
            self.address.refuse_plaintext(risk, remedy, self._allow_insecure)

    def build(self, text: str, options: Options) -> tuple[BuildResult, bool]:
        """The result, and whether this request did without a build of its own."""
        self.check_trusted()
        deadline = self._deadline()
        if len(text) > CHUNK_BYTES and (built := self._fetch(text, options, deadline)):
            return built, True
        request = pb.CompileRequest(
            module=text,
            target=options.target.full_name,
            disabled_passes=options.disable,
            version=pb.Version(release=VERSION, abi=ABI_VERSION),
        )
        replies = self._call("Compile", request, pb.CompileResponse, deadline)
        result = next((r.result for r in replies if r.HasField("result")), pb.CompileResult())
        key = cache_key(text, options, result.compiler_digest)
        entry = b"".join(reply.chunk for reply in replies)
        return self._verified(entry, result.digest, key), result.cache_hit

    def look_up(self, keys: Sequence[str]) -> list[str]:
        """Those of the keys that the server's cache holds."""
        deadline, found = self._deadline(), list[str]()
        step = self.capabilities(deadline).limits.max_look_up_keys
        for start in range(0, len(keys), step):
            request = pb.LookUpKeysRequest(keys=keys[start : start + step])
            [reply] = self._call("LookUpKeys", request, pb.LookUpKeysResponse, deadline)
            found += reply.found_keys
        return found

    def capabilities(self, deadline: float | None = None) -> pb.GetCapabilitiesResponse:
        request, kind = pb.GetCapabilitiesRequest(), pb.GetCapabilitiesResponse
        return self._call("GetCapabilities", request, kind, deadline or self._deadline())[0]

    def cache_stats(self) -> pb.GetCacheStatsResponse:
        request, kind = pb.GetCacheStatsRequest(), pb.GetCacheStatsResponse
        return self._call("GetCacheStats", request, kind, self._deadline())[0]

    def _fetch(self, text: str, options: Options, deadline: float) -> BuildResult | None:
        """Saves uploading a large module that the server has built before."""
        server = self.capabilities(deadline)
        if (server.version.release, server.version.abi) != (VERSION, ABI_VERSION):
            return None  # the compile that follows is refused, with both versions
        key = cache_key(text, options, server.compiler_digest)
        request = pb.FetchArtifactRequest(digest=pb.Digest(key=key))
        try:
            replies = self._call("FetchArtifact", request, pb.FetchArtifactResponse, deadline)
        except ServiceError as error:
            if error.code is grpc.StatusCode.NOT_FOUND:
                return None
            raise
        return self._verified(b"".join(reply.chunk for reply in replies), replies[0].digest, key)

    def _verified(self, entry: bytes, digest: pb.Digest, key: str) -> BuildResult:
        if (len(entry), hashlib.sha256(entry).hexdigest()) != (digest.size_bytes, digest.sha256):
            problem = "does not match its digest"
        elif (built := decode_entry(entry, key)) is None:
            problem = "is damaged, or was built from another program or for another machine"
        else:
            return built
        raise self._error(grpc.StatusCode.DATA_LOSS, f"the artifact that it sent {problem}")

    def _deadline(self) -> float:
        return time.monotonic() + (self._timeout or math.inf)

    def _call(self, name: str, request: Message, kind: type[Reply], deadline: float) -> list[Reply]:
        """All the replies, of which there is at least one. Every call is safe to repeat."""
        self._check_open()
        # On the wire, a unary call is a stream of one.
        method: Callable[..., Any] = self._channel.unary_stream(
            f"/{SERVICE}/{name}", type(request).SerializeToString, kind.FromString
        )
        metadata = (*self._metadata, (REQUEST_SIZE, str(request.ByteSize())))
        delays = _delays(deadline)
        while True:
            timeout = None if self._timeout is None else deadline - time.monotonic()
            call = method(request, timeout=timeout, metadata=metadata)
            try:
                if replies := list(call):
                    return replies
                raise self._error(grpc.StatusCode.DATA_LOSS, "its answer is empty")
            except grpc.RpcError:
                code = call.code()
                if code is grpc.StatusCode.CANCELLED and not self._is_closed:
                    code = grpc.StatusCode.UNAVAILABLE  # it arrived as the server began to stop
                kind_of_error = dict(call.trailing_metadata() or ()).get(ERROR_CLASS)
                is_busy = self._waits and kind_of_error == BUSY
                is_transient = code is grpc.StatusCode.UNAVAILABLE or is_busy
                if not is_transient or (delay := next(delays, None)) is None:
                    cls, details = _ERRORS.get(kind_of_error), call.details()
                    raise (cls(details) if cls else self._error(code, details)) from None
            finally:
                call.cancel()  # so that Ctrl-C stops the build too
            time.sleep(delay)
            self._check_open()

    def _check_open(self) -> None:
        if self._is_closed:
            raise self._error(grpc.StatusCode.CANCELLED, "this client is closed")

    def _error(self, code: grpc.StatusCode, details: str) -> ServiceError:
        return ServiceError(f"the compile server at {self.address}: {code.name}: {details}", code)


def _delays(deadline: float) -> Iterator[float]:
    """Doubling and jittered. They end early enough for the last try to report its own failure."""
    if deadline == math.inf:
        deadline = time.monotonic() + PATIENCE_SECONDS
    delay = _FIRST_DELAY
    while (left := deadline - time.monotonic() - 2 * _FIRST_DELAY) > 0:
        yield min(left, random.uniform(delay / 2, delay))
        delay = min(2 * delay, _LONGEST_DELAY)


def _credentials(tls: Tls) -> grpc.ChannelCredentials:
    if isinstance(tls, grpc.ChannelCredentials):
        return tls
    if tls is True:
        return grpc.ssl_channel_credentials()
    if isinstance(tls, str | os.PathLike):
        try:
            tls = Path(tls).read_bytes()
        except OSError as error:
            raise Error(
                f"cannot read the certificates in {error.filename}: {error.strerror}"
            ) from None
    if not isinstance(tls, bytes) or b"-----BEGIN CERTIFICATE-----" not in tls:
        raise Error(
            "tls must be True, the path or the bytes of a certificate authority in PEM form, "
            "or a grpc.ChannelCredentials"
        )
    return grpc.ssl_channel_credentials(tls)
