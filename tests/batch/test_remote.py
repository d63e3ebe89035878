"""Builds on a compile server and on a Dask cluster, on loopback."""

import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from unittest.mock import Mock

import grpc
import psutil
import pytest

from anyshape.batch import remote
from anyshape.cli import main
from anyshape.service.connection import Connection
from support.repositories import Batch, assert_dense, dense, weights
from support.servers import Server, closed_port, is_running, wait_for


def fine_tunes(repo):
    for seed in range(10):
        dense(repo / f"tune{seed}.onnx", seed)


def test_a_server_builds_once_and_gets_no_weights(repo, out, tmp_path, monkeypatch):
    fine_tunes(repo)
    sent, send = [], Connection._call

    def recording(connection, method, request, *others):
        sent.append(request.SerializeToString())
        return send(connection, method, request, *others)

    monkeypatch.setattr(Connection, "_call", recording)
    with Server(tmp_path / "server") as server:
        run = Batch(repo, out, "--server", server.address)
        assert (run.report["builds"], server.client.cache_stats().builds) == (1, 1)
    assert 0 < sum(map(len, sent)) < weights(0).nbytes
    for seed in range(10):
        assert_dense(run.artifact(f"tune{seed}.onnx"), seed)
    assert len(Batch(repo, out, "--server", server.address).named("cached")) == 10


def test_a_full_queue_is_waited_for(repo, out, tmp_path):
    for name in ("Tanh", "Sigmoid", "Abs", "Neg"):
        dense(repo / f"{name}.onnx", activation=name)

    def refusals():
        return sum(each["code"] == "RESOURCE_EXHAUSTED" for each in server.events("request"))

    with Server(tmp_path / "server", "--workers", 1, "--queue", 0) as server:
        other, _ = server.start_slow_build("another client's")
        threading.Thread(target=lambda: wait_for(refusals) and other.cancel()).start()
        assert len(Batch(repo, out, "--server", server.address).named("compiled")) == 4
        refused = {each["key"] for each in server.events("request") if "error" in each}
        assert len(refused) == 1  # the others waited their turn without asking


@pytest.mark.parametrize("words", ["--server far.invalid:1", "--scheduler tcp://far.invalid:1"])
def test_code_is_not_taken_from_afar_without_tls(repo, out, words, monkeypatch, capsys):
    monkeypatch.setattr(grpc, "insecure_channel", Mock())
    monkeypatch.setattr("distributed.Client", None)
    dense(repo / "a.onnx")
    assert main(["batch", str(repo), "--out", str(out), *words.split()]) == 1
    assert "ANYSHAPE_ALLOW_INSECURE" in capsys.readouterr().err and not out.exists()
    remote.Cluster.check("tls://far.invalid:1")
    monkeypatch.setenv("ANYSHAPE_ALLOW_INSECURE", "1")
    remote.Cluster.check("far.invalid:1")


def test_an_absent_scheduler_is_named(repo, out, monkeypatch):
    monkeypatch.setattr(remote, "_CONNECT_SECONDS", 1)
    fine_tunes(repo)
    with closed_port() as port:
        run = Batch(repo, out, "--scheduler", f"127.0.0.1:{port}")
    assert all(f"Dask scheduler at 127.0.0.1:{port}" in row["error"] for row in run.rows.values())


@contextmanager
def dask(folder, *words):
    settings = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    command = [sys.executable, "-m", "dask", *words, *settings, "--scheduler-file", "address.json"]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.kill()


def test_a_cluster_outlives_a_worker(repo, out, tmp_path):
    import distributed

    fine_tunes(repo)
    for name in ("Tanh", "Sigmoid", "Abs"):
        dense(repo / f"{name}.onnx", activation=name)
    with ExitStack() as stack:
        stack.enter_context(dask(tmp_path, "scheduler", "--port", "0"))
        words = ["worker", "--nthreads", "1", "--no-nanny", "--local-directory", str(tmp_path)]
        workers = [stack.enter_context(dask(tmp_path, *words)) for _ in range(2)]
        with distributed.Client(scheduler_file=tmp_path / "address.json", timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        builds = []

        def kill_a_busy_worker():
            busy = wait_for(lambda: [worker for worker in workers if worker.children()], 300)[0]
            builds.extend(busy.children())
            busy.kill()

        killer = threading.Thread(target=kill_a_busy_worker)
        killer.start()
        run = Batch(repo, out, "--scheduler", address, "--verify")
        killer.join()
        assert sum(is_running(worker.pid) for worker in workers) == 1
    assert (len(run.named("compiled")), run.report["builds"]) == (13, 4)
    wait_for(lambda: not any(is_running(build.pid) for build in builds))
