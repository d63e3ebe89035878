"""Starts a server, and drains it when it is told to stop."""

from __future__ import annotations

import asyncio
import gc
import signal
import ssl
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import start_http_server

from anyshape.building.cache.locations import open_cache
from anyshape.runtime.artifact import VERSION
from anyshape.runtime.errors import Error
from anyshape.service.server.calls import Gate
from anyshape.service.server.methods import Methods
from anyshape.service.server.settings import Settings
from anyshape.service.server.telemetry import Telemetry
from anyshape.service.server.workers import Workers
from anyshape.service.wire import SERVICE, Address

_CACHE_THREADS = 32
_FLUSH_SECONDS = 1.0  # for answers that are written but not yet delivered


def serve(settings: Settings) -> None:
    """Returns after SIGTERM or SIGINT, once the open calls have finished."""
    telemetry = Telemetry()
    workers = Workers(settings, telemetry)
    try:
        asyncio.run(_serve(settings, workers, telemetry))
    finally:
        workers.stop()
        telemetry.close()


async def _serve(settings: Settings, workers: Workers, telemetry: Telemetry) -> None:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(_CACHE_THREADS, "cache"))
    gate = Gate(settings, telemetry)
    cache = open_cache(settings.cache, telemetry.cache_failed)
    server = grpc.aio.server(
        handlers=[Methods(settings, cache, workers, telemetry).behind(gate)],
        options=[
            ("grpc.max_receive_message_length", settings.max_request_bytes),
            ("grpc.http2.bdp_probe", 0),  # or it takes in megabytes of each request that waits
            ("grpc.so_reuseport", 0),  # or a second server would share the port in silence
            ("grpc.keepalive_time_ms", 60_000),  # a client that vanished stops its build
            ("grpc.http2.max_pings_without_data", 0),
            ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
        ],
    )
    checks = health.aio.HealthServicer()
    await checks.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    services = [SERVICE, "grpc.health.v1.Health", reflection.SERVICE_NAME]
    reflection.enable_server_reflection(services, server)
    address = _bind(server, settings)
    metrics = settings.metrics and _serve_metrics(Address.parse(settings.metrics), telemetry)
    await workers.start()

    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, signals.put_nowait, None)
    gc.freeze()  # so that the collection after a large request is quick
    await server.start()
    print(f"listening on {address}", flush=True)
    telemetry.log(
        "started",
        address=str(address),
        metrics=metrics and str(metrics),
        cache=str(cache),
        version=VERSION,
        compiler=workers.compiler.digest,
    )
    await signals.get()

    telemetry.log("draining", open_calls=gate.open_calls)
    await checks.enter_graceful_shutdown()
    stopping = asyncio.create_task(server.stop(settings.drain_seconds))
    # That alone would wait for health watchers too, who never leave. A second signal ends this.
    while gate.open_calls and signals.empty() and not stopping.done():
        await asyncio.sleep(0.05)
    await asyncio.gather(server.stop(_FLUSH_SECONDS), stopping)
    telemetry.log("stopped")


def _bind(server: grpc.aio.Server, settings: Settings) -> Address:
    address = Address.parse(settings.listen)
    try:
        if settings.tls_cert is None or settings.tls_key is None:
            port = server.add_insecure_port(str(address))
        else:
            credentials = _credentials(Path(settings.tls_cert), Path(settings.tls_key))
            port = server.add_secure_port(str(address), credentials)
    except RuntimeError:
        raise Error(
            f"cannot listen on {address}: the port is in use, or the address is not this machine's"
        ) from None
    return address._replace(port=port)


def _credentials(certificate: Path, key: Path) -> grpc.ServerCredentials:
    pair = key.read_bytes(), certificate.read_bytes()
    try:  # gRPC would only say that it cannot bind
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except ssl.SSLError as error:
        raise Error(
            f"{certificate} and {key} are not a certificate and its unencrypted key, in PEM form "
            f"({error.reason or 'unreadable'})"
        ) from None
    return grpc.ssl_server_credentials([pair])


def _serve_metrics(address: Address, telemetry: Telemetry) -> Address:
    try:
        http, _ = start_http_server(address.port, address.host, telemetry.registry)
    except OSError as error:
        raise Error(f"cannot serve metrics on {address}: {error.strerror}") from None
    return address._replace(port=http.server_port)
