"""Builds on a compile server and on a Dask cluster, and downloads from a hub. All on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from anyshape.batch import remote
from anyshape.service.connection import Connection
from support.repositories import Batch, assert_dense, dense, weights
from support.servers import Server, closed_port, is_running, wait_for

COMMIT = "c0ffee" + "0" * 34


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


@pytest.fixture
def hub(repo):
    """Serves `repo` as the model owner/name. Gives the server, with the files that it has sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, status = self.path.partition("?")[0], 200
            if path in (f"/api/models/owner/name{end}" for end in ("", "/revision/v2")):
                names = (str(each.relative_to(repo)) for each in repo.rglob("*.*"))
                siblings = [{"rfilename": name} for name in names]
                data = json.dumps(
                    {"id": "owner/name", "sha": COMMIT, "siblings": siblings}
                ).encode()
            elif path.startswith("/owner/name/resolve/"):
                data = (repo / (file := path.split("/", 5)[-1])).read_bytes()
                server.sent += [file] * (self.command == "GET")
            else:
                data, status = b"{}", 404
            self.send_response(status)
            self.send_header("Content-Length", len(data))
            self.send_header("ETag", f'"{hashlib.sha256(data).hexdigest()}"')
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            self.wfile.write(data * (self.command == "GET"))

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.sent = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_only_what_is_needed_comes_from_the_hub(repo, out, tmp_path, hub):
    dense(repo / "onnx/model.onnx", 3, data="weights.data")
    dense(repo / "onnx/model_fp16.onnx", data="other.data")
    (repo / "model.safetensors").write_text("large")
    environment = {name: os.environ[name] for name in os.environ if not name.startswith("HF_")}
    environment |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(tmp_path / "hub"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "no_proxy": "127.0.0.1",
    }

    def row(address, **settings):
        command = [sys.executable, "-m", "anyshape", "batch", address, "--out", out]
        subprocess.run(command, env=environment | settings, timeout=300)
        return json.loads((out / "report.json").read_text())["models"][0]

    assert row("hf://owner/name@v2")["status"] == "compiled"
    assert_dense(out / "owner/name.ash", 3)
    assert row("hf://owner/name")["status"] == "cached"
    assert row("hf://owner/name", HF_HUB_OFFLINE="1")["status"] == "cached"
    assert hub.sent == ["onnx/model.onnx", "onnx/weights.data"]
    assert "did you mean 'onnx/model.onnx'" in row("hf://owner/name/model.onnx")["error"]
    assert "404" in row("hf://owner/absent")["error"]
