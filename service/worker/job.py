"""One build, in a process that ends with it."""

from __future__ import annotations

import json
import socket

from anyshape.building.builds import Options, build_entry
from anyshape.dialect.verify import InvalidIR
from anyshape.runtime.errors import SpecError, UnsupportedError
from anyshape.service.worker.admission import admit
from anyshape.service.worker.frames import LENGTH, frame, note


def run_job(channel: socket.socket) -> None:
    stream = channel.makefile("rb")

    def receive() -> bytes:
        return stream.read(LENGTH.unpack(stream.read(LENGTH.size))[0])

    def fail(failure: str, message: object) -> None:
        channel.sendall(note(failure=failure, message=str(message)[:4000]))

    try:
        request, text = json.loads(receive()), receive().decode()
        admit(text)
        channel.sendall(note(stage="building"))
        entry = build_entry(text, Options.of(request["target"], request["disable"]))
    except (InvalidIR, SpecError, UnsupportedError, MemoryError) as error:
        fail(type(error).__name__, error)
    except Exception as error:
        fail("other", f"{type(error).__name__}: {error}")
    else:
        channel.sendall(note(done=True) + frame(entry))
