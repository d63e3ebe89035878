"""Shared builds, cancellation, limits, dying workers and draining."""

import os
import signal
from functools import partial
from pathlib import Path

import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

from anyshape.protos import compile_service_pb2 as pb
from support.servers import Server, is_running, module, outcome, slow_module, wait_for


def assert_stops(server, pid):
    wait_for(lambda: not is_running(pid) and not any(server.scratch.iterdir()))


def test_a_build_stops_when_its_last_waiter_leaves(server):
    first, pid = server.start_slow_build("shared")
    second = server.compile(slow_module("shared"))
    assert next(second).progress.stage == pb.STAGE_BUILDING
    cancelled = len(server.events("request"))
    first.cancel()
    wait_for(lambda: "CANCELLED" in [e["code"] for e in server.events("request")[cancelled:]])
    assert (server.client.cache_stats().running_builds, is_running(pid)) == (1, True)
    second.cancel()
    assert_stops(server, pid)
    assert server.client.cache_stats().running_builds == 0


def test_a_deadline_stops_a_build(server):
    started = len(server.events("build_started"))
    assert outcome(server.compile(slow_module("late"), 2))[0] is StatusCode.DEADLINE_EXCEEDED
    [event] = wait_for(lambda: server.events("build_started")[started:])
    assert_stops(server, event["pid"])


def test_a_crash_fails_one_build(server):
    other, other_pid = server.start_slow_build("bystander")
    call, pid = server.start_slow_build("crash")
    os.kill(pid, signal.SIGSEGV)
    code, details = outcome(call)
    assert (code, is_running(other_pid)) == (StatusCode.INTERNAL, True)
    assert "Segmentation fault" in details
    assert not server.result(module("after a crash")).cache_hit
    other.cancel()
    assert_stops(server, other_pid)


def test_the_parent_of_the_workers_is_replaced(tmp_path):
    with Server(tmp_path) as server:
        [parent] = wait_for(lambda: server.events("workers_started"))
        os.kill(parent["pid"], signal.SIGKILL)
        assert not server.client.compile(lambda x: x + 1, "f32[n]").cache_hit
        assert len(server.events("workers_started")) == 2


def test_a_build_has_limits_and_no_credentials_and_the_server_no_compiler(tmp_path):
    with Server(tmp_path, "--build-memory-mb", 3000, AWS_SECRET_ACCESS_KEY="hunter2") as server:
        _call, pid = server.start_slow_build("confined")
        assert b"hunter2" not in Path(f"/proc/{pid}/environ").read_bytes()
        assert str(3000 << 20) in Path(f"/proc/{pid}/limits").read_text()
        server.result(module())
        mapped = Path(f"/proc/{server.process.pid}/maps").read_text()
        assert "mlir" not in mapped
        assert "memfd:anyshape" not in mapped


def test_a_hung_build_meets_the_time_limit(tmp_path):
    with Server(tmp_path, "--build-seconds", 3) as server:
        call = server.compile(slow_module())
        pid = wait_for(lambda: server.events("build_started"))[0]["pid"]
        os.kill(pid, signal.SIGSTOP)
        code, details = outcome(call)
        assert code is StatusCode.DEADLINE_EXCEEDED
        assert "limit of 3 s" in details
        assert_stops(server, pid)
        assert not server.result(module()).cache_hit


def test_a_greedy_build_meets_the_memory_limit(tmp_path):
    with Server(tmp_path, "--build-memory-mb", 512) as server:
        code, details = outcome(server.compile(module("x" * (60 << 20))))
        assert code is StatusCode.RESOURCE_EXHAUSTED, details
        assert "512 MB" in details
        assert not server.result(module()).cache_hit


def test_a_full_queue_refuses_builds_but_not_hits_or_sharers(tmp_path):
    with Server(tmp_path, "--workers", 1, "--queue", 1, "--max-requests", 4) as server:
        server.result(module("cached"))
        running, _ = server.start_slow_build("running")
        queued, sharer = server.compile(module("queued")), server.compile(module("queued"))
        assert next(queued).progress.stage == next(sharer).progress.stage == pb.STAGE_QUEUED
        code, details = outcome(server.compile(module("refused")))
        assert (code, "queue is full" in details) == (StatusCode.RESOURCE_EXHAUSTED, True)
        assert server.result(module("cached")).cache_hit
        assert server.client.cache_stats().queued_builds == 1

        last = server.compile(module("queued"))
        next(last)
        code, details = outcome(server.compile(module("cached")))
        assert (code, "4 calls" in details) == (StatusCode.RESOURCE_EXHAUSTED, True)
        running.cancel()
        assert {outcome(call)[0] for call in (queued, sharer, last)} == {StatusCode.OK}
        assert server.client.cache_stats().builds == 2


def test_sigterm_finishes_open_calls_and_takes_no_more(tmp_path):
    with Server(tmp_path, "--workers", 1, "--drain-seconds", 600) as server:
        watch = health_pb2_grpc.HealthStub(server.channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        running, _ = server.start_slow_build("holds the worker")
        queued = server.compile(module("queued"))
        next(queued)
        server.process.terminate()
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        # A call that races the shutdown may get no answer until the server has gone.
        probe = partial(server.call, "GetCapabilities", b"", timeout=1)
        wait_for(lambda: outcome(probe())[0] is StatusCode.UNAVAILABLE)
        running.cancel()
        assert outcome(queued)[0] is StatusCode.OK
        assert server.process.wait(60) == 0
        assert len(list(server.cache.iterdir())) == 1
        assert not is_running(server.events("workers_started")[0]["pid"])


@pytest.mark.parametrize(("seconds", "signals"), [(0.2, 1), (600, 2)])
def test_draining_ends_on_time_or_at_a_second_signal(tmp_path, seconds, signals):
    with Server(tmp_path, "--drain-seconds", seconds) as server:
        call, pid = server.start_slow_build("too long")
        for _ in range(signals):
            server.process.send_signal(signal.SIGINT)
            wait_for(lambda: server.events("draining"))
        assert outcome(call)[0] is StatusCode.UNAVAILABLE  # so a client tries another replica
        assert server.process.wait(60) == 0
        assert_stops(server, pid)
