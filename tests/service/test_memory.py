"""The bytes of requests that a server holds, while they are open and afterwards."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
from grpc import StatusCode

from anyshape.protos import compile_service_pb2 as pb
from anyshape.service.wire import BUSY, ERROR_CLASS, REQUEST_SIZE, SERVICE
from support.servers import TARGET, Server, module, outcome, wait_for


def padded(text, megabytes):
    return f"{text}\n//{'x' * (megabytes << 20)}"


def test_the_memory_of_large_requests_goes_back_to_the_system(server):
    def resident():
        return psutil.Process(server.process.pid).memory_info().rss >> 20

    before = resident()
    with ThreadPoolExecutor(4) as pool:
        codes = pool.map(lambda k: outcome(server.compile(padded(f"?{k}", 12)))[0], range(4))
        assert set(codes) == {StatusCode.INVALID_ARGUMENT}
    wait_for(lambda: resident() < before + 12, 20)


def test_requests_past_the_total_wait_and_small_ones_pass(tmp_path):
    def send(label, stated=None):
        request = pb.CompileRequest(module=padded(module(label), 2), target=TARGET)
        size = str(stated or request.ByteSize())
        return server.call("Compile", request, metadata=[(REQUEST_SIZE, size)])

    with Server(tmp_path, "--workers", 1, "--max-module-mb", 4, "--max-total-mb", 6) as server:
        running, _ = server.start_slow_build("holds the worker, and over a megabyte")
        calls = [send(label) for label in "abcd"]
        wait_for(lambda: server.client.cache_stats().queued_builds == 2)
        liar = send("understated", 10)
        assert outcome(liar)[0] is StatusCode.RESOURCE_EXHAUSTED
        assert dict(liar.trailing_metadata())[ERROR_CLASS] == BUSY
        assert server.client.cache_stats().queued_builds == 2
        running.cancel()
        assert {outcome(call)[0] for call in calls} == {StatusCode.OK}


def test_a_caller_who_sends_nothing_does_not_keep_the_room(tmp_path):
    over = threading.Event()
    prelude = "from anyshape.service.server import calls; calls._GUESS_SECONDS = 0.1"
    with Server(tmp_path, "--max-total-mb", 1, prelude=prelude) as server:
        start = server.channel.stream_stream(f"/{SERVICE}/Compile")
        stalled = [start(iter(over.wait, True)) for _ in range(3)]
        try:
            assert not server.result(module()).cache_hit
            assert not any(call.done() for call in stalled)
        finally:
            over.set()
