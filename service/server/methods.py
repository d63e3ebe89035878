"""The methods of `CompileService`, as `compile_service.proto` documents them."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator

import grpc
from grpc import StatusCode

from anyshape.building.builds import Options, cache_key, key_prefix
from anyshape.building.cache.interface import KEY, Cache
from anyshape.protos import compile_service_pb2 as pb
from anyshape.runtime.artifact import ABI_VERSION, VERSION
from anyshape.runtime.constants import describe
from anyshape.runtime.errors import Error
from anyshape.runtime.targets import TARGETS
from anyshape.service.server.calls import Call, Gate, Refusal
from anyshape.service.server.scheduler import Scheduler
from anyshape.service.server.settings import MAX_LOOK_UP_KEYS, Settings
from anyshape.service.server.telemetry import Telemetry
from anyshape.service.server.workers import Workers
from anyshape.service.wire import CHUNK_BYTES, SERVICE

_MAX_PASS_NAMES = 100
_LOOK_UP_THREADS = 8


class Methods:
    def __init__(
        self, settings: Settings, cache: Cache, workers: Workers, telemetry: Telemetry
    ) -> None:
        self._settings, self._telemetry = settings, telemetry
        self._cache, self._workers = cache, workers
        self._scheduler = Scheduler(settings, cache, workers, telemetry)

    def behind(self, gate: Gate) -> grpc.GenericRpcHandler:
        answers = {
            "Compile": self._compile,
            "FetchArtifact": self._fetch_artifact,
            "LookUpKeys": self._look_up_keys,
            "GetCapabilities": self._get_capabilities,
            "GetCacheStats": self._get_cache_stats,
        }
        handlers = {
            name: gate.guard(name, getattr(pb, f"{name}Request"), answer)  # type: ignore[arg-type]
            for name, answer in answers.items()
        }
        return grpc.method_handlers_generic_handler(SERVICE, handlers)

    async def _compile(self, request: pb.CompileRequest, call: Call) -> None:
        options, text = self._options_of(request), request.module
        size, limit = len(text.encode()), self._settings.max_module_bytes
        if size > limit:
            raise Refusal(
                StatusCode.RESOURCE_EXHAUSTED,
                f"the module has {size:,} bytes, and this server takes at most {limit:,}",
            )
        compiler = self._workers.compiler.digest
        if size > CHUNK_BYTES:  # hashing it here would hold up every other call
            key = await asyncio.to_thread(cache_key, text, options, compiler)
        else:
            key = cache_key(text, options, compiler)
        call.logged.update(key=key, target=options.target.full_name, module_bytes=size)

        async def report(stage: pb.Stage) -> None:
            await call.send(pb.CompileResponse(progress=pb.Progress(stage=stage)))

        entry, outcome = await self._scheduler.obtain(key, text, options, report)
        self._telemetry.compiles.labels(outcome).inc()
        call.logged["outcome"] = outcome
        result = pb.CompileResult(
            digest=entry.digest,
            cache_hit=outcome != "miss",
            target=options.target.full_name,
            compiler_digest=compiler,
        )
        await call.send(pb.CompileResponse(result=result))
        for chunk in () if request.omit_artifact else _chunks(entry.data):
            await call.send(pb.CompileResponse(chunk=chunk))

    def _options_of(self, request: pb.CompileRequest) -> Options:
        theirs = request.version
        if request.HasField("version") and (theirs.release, theirs.abi) != (VERSION, ABI_VERSION):
            raise Refusal(
                StatusCode.FAILED_PRECONDITION,
                f"the client is anyshape {theirs.release[:40]} (ABI {theirs.abi}), but the server "
                f"is anyshape {VERSION} (ABI {ABI_VERSION}); install the same version on both",
            )
        if len(request.disabled_passes) > _MAX_PASS_NAMES:
            raise Refusal(StatusCode.INVALID_ARGUMENT, f"more than {_MAX_PASS_NAMES} pass names")
        try:
            passes = self._workers.compiler.passes
            return Options.of(request.target[:100], list(request.disabled_passes), passes)
        except Error as error:
            raise Refusal(StatusCode.INVALID_ARGUMENT, str(error), type(error).__name__) from None

    async def _fetch_artifact(self, request: pb.FetchArtifactRequest, call: Call) -> None:
        key, sha256 = request.digest.key, request.digest.sha256
        _check_hashes(key, sha256 or key)
        call.logged["key"] = key
        entry = await self._scheduler.find(key)
        if entry is None or sha256 not in ("", entry.digest.sha256):
            raise Refusal(StatusCode.NOT_FOUND, "the cache has no artifact with this digest")
        for number, chunk in enumerate(_chunks(entry.data)):
            digest = None if number else entry.digest
            await call.send(pb.FetchArtifactResponse(digest=digest, chunk=chunk))

    async def _look_up_keys(self, request: pb.LookUpKeysRequest, call: Call) -> None:
        if len(request.keys) > MAX_LOOK_UP_KEYS:
            raise Refusal(
                StatusCode.INVALID_ARGUMENT,
                f"one look-up takes at most {MAX_LOOK_UP_KEYS} keys, not {len(request.keys)}",
            )
        _check_hashes(*request.keys)
        pending, found = iter(set(request.keys)), set[str]()

        async def look() -> None:  # a few at a time, which leaves threads for the other calls
            for key in pending:
                if await asyncio.to_thread(self._cache.has, key):
                    found.add(key)

        await asyncio.gather(*(look() for _ in range(_LOOK_UP_THREADS)))
        await call.send(pb.LookUpKeysResponse(found_keys=filter(found.__contains__, request.keys)))

    async def _get_capabilities(self, request: pb.GetCapabilitiesRequest, call: Call) -> None:
        compiler, settings = self._workers.compiler, self._settings
        reply = pb.GetCapabilitiesResponse(
            version=pb.Version(release=VERSION, abi=ABI_VERSION),
            compiler_digest=compiler.digest,
            targets=[
                pb.Target(name=target.full_name, key_prefix=key_prefix(target, compiler.digest))
                for target in TARGETS.values()
            ],
            optional_passes=compiler.passes,
            allowed_operations=compiler.operations,
            limits=pb.Limits(
                max_module_bytes=settings.max_module_bytes,
                max_look_up_keys=MAX_LOOK_UP_KEYS,
                workers=settings.workers,
                max_queued_builds=settings.queue,
                max_build_seconds=settings.build_seconds,
                max_build_memory_bytes=settings.build_memory_bytes,
                max_requests=settings.max_requests,
            ),
        )
        await call.send(reply)

    async def _get_cache_stats(self, request: pb.GetCacheStatsRequest, call: Call) -> None:
        try:
            usage = await asyncio.to_thread(self._cache.usage)
        except (Error, OSError) as error:
            raise Refusal(StatusCode.UNAVAILABLE, f"the cache cannot be listed: {error}") from None
        count = self._telemetry.count
        reply = pb.GetCacheStatsResponse(
            entries=usage.entries,
            size_bytes=usage.size,
            max_size_bytes=self._cache.max_bytes,
            hits=count("compiles_total", outcome="hit"),
            misses=count("compiles_total", outcome="miss"),
            merged=count("compiles_total", outcome="merged"),
            builds=count("builds_total", code="OK"),
            running_builds=count("running_builds"),
            queued_builds=count("queued_builds"),
        )
        await call.send(reply)


def _check_hashes(*hashes: str) -> None:
    for given in hashes:
        if not KEY.fullmatch(given):
            raise Refusal(
                StatusCode.INVALID_ARGUMENT,
                f"a digest is 64 lowercase hexadecimal digits, but got {describe(given)}",
            )


def _chunks(data: bytes) -> Iterator[bytes]:
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))
