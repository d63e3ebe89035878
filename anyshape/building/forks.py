"""What the forks of a compile server and of a batch run share. Each leads a process group, so that
killing it kills the tools that it started."""

from __future__ import annotations

import importlib
import os
import pkgutil
import resource
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

from anyshape import passes


def import_passes() -> None:
    """Call it before forking: a pass that a fork imported could be newer than the digest says."""
    for module in pkgutil.walk_packages(passes.__path__, f"{passes.__name__}."):
        importlib.import_module(module.name)


def detach(printed: Path) -> None:
    """In the fork. Its output goes to the file `printed`, and its temporary files beside that."""
    os.setpgid(0, 0)
    os.environ["TMPDIR"] = tempfile.tempdir = str(printed.parent)
    log = os.open(printed, os.O_WRONLY)
    os.dup2(log, 1)
    os.dup2(log, 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # if the machine runs out of memory, a fork goes first
        Path("/proc/self/oom_score_adj").write_text("1000")


def end(pid: int) -> int:
    """Kills a fork, whether or not it has detached yet, and gives its exit code."""
    with suppress(OSError):
        os.setpgid(pid, pid)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
