"""Runs `anyshape serve` as a real process, on loopback, and writes modules to send to it."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path

import grpc

import anyshape
from anyshape.protos import compile_service_pb2 as pb
from anyshape.service.wire import SERVICE

TARGET = "cpu:x86-64-v3"


def module(label="", body=""):
    """A tiny module. Each label gives another key, and comes back in the artifact."""
    return f"""func.func @main(%ok: i1, %x: !ash.ref<tensor<?xf64>>, %n: i64) {{
      "ash.guard"(%ok) {{error = "ValueError", message = "{label}"}} : (i1) -> ()
      {body}
      return
    }}"""


def slow_module(label=""):
    """Takes about ten seconds to build, so a test can be sure to find it in flight."""
    tensor, count = "tensor<?xf64>", 20_000
    lines = [f'%0 = "ash.read"(%x, %n) : (!ash.ref<{tensor}>, i64) -> {tensor}']
    lines += [f'%{k + 1} = "ash.tan"(%{k}) : ({tensor}) -> {tensor}' for k in range(count)]
    lines += [f'"ash.write"(%x, %{count}) : (!ash.ref<{tensor}>, {tensor}) -> ()']
    return module(label, "\n".join(lines))


def wait_for(condition, seconds=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@contextmanager
def closed_port():
    """A port of ours that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@contextmanager
def http_server(handler):
    """Gives its port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def outcome(call):
    """The status and details with which a call ends."""
    try:
        list(call)
    except grpc.RpcError:
        return call.code(), call.details()
    return grpc.StatusCode.OK, ""


class Server:
    """`prelude` is Python that runs in the server's process first, to inject a fault."""

    def __init__(self, folder, *options, prelude="", **environment):
        folder.mkdir(exist_ok=True)
        self.cache, self.scratch = folder / "cache", folder / "scratch"
        self.scratch.mkdir(exist_ok=True)
        self._log = folder / f"{time.monotonic_ns()}.log"
        script = f"{prelude}\nimport sys\nfrom anyshape.cli import main\nsys.exit(main())"
        words = ["serve", "--listen", "127.0.0.1:0", "--cache", self.cache, "--workers", "2"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-c", script, *words, *map(str, options)],
                cwd=folder,
                env=os.environ | {"TMPDIR": str(self.scratch)} | environment,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        line = self.process.stdout.readline()
        assert line.startswith("listening on 127.0.0.1:"), self._log.read_text()
        self.address = line.split()[-1]
        self.channel = grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)])
        self.client = anyshape.Client(self.address, timeout=120)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.channel.close()
        self.client.close()
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        assert not self.events("bug")

    def call(self, method, request, timeout=120, **options):
        """Starts a call. The request is a message or raw bytes."""
        data = request if isinstance(request, bytes) else request.SerializeToString()
        kind = getattr(pb, f"{method}Response")
        start = self.channel.unary_stream(f"/{SERVICE}/{method}", None, kind.FromString)
        return start(data, timeout=timeout, **options)

    def compile(self, text, timeout=120, **fields):
        request = pb.CompileRequest(module=text, **{"target": TARGET} | fields)
        return self.call("Compile", request, timeout)

    def result(self, text, **fields):
        replies = list(self.compile(text, **fields))
        return next(reply.result for reply in replies if reply.HasField("result"))

    def start_slow_build(self, label, timeout=120):
        """The call, once its module is being built, and the process that builds it."""
        started = len(self.events("build_started"))
        call = self.compile(slow_module(label), timeout)
        next(reply for reply in call if reply.progress.stage == pb.STAGE_BUILDING)
        return call, wait_for(lambda: self.events("build_started")[started:])[-1]["pid"]

    def events(self, name):
        """Every line of the log must be JSON, apart from those of gRPC's own core."""
        lines = self._log.read_text().split("\n")[:-1]
        records = [json.loads(line) for line in lines if not _is_from_grpc(line)]
        return [record for record in records if record["event"] == name]


def _is_from_grpc(line):
    return line.startswith("WARNING: All log messages") or ".cc:" in line.partition("]")[0]
