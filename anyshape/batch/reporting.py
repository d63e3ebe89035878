"""`report.json`, and the table that a run ends with."""

from __future__ import annotations

import json
import os
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from anyshape.batch.stamps import write_whole
from anyshape.runtime.artifact import VERSION as RELEASE

VERSION = 1
STATUSES = ("compiled", "cached", "skipped", "failed")

_PATH_START = re.compile(r"""(?<![^\s'"`(])(?=/)""")


@dataclass(frozen=True)
class Row:
    """A model's outcome for one target."""

    name: str
    status: str
    artifact: str | None
    error: str | None
    seconds: float
    target: str
    reason: str | None = None  # for which it was skipped
    built: bool = False
    verified: bool = False
    stale: Sequence[str] = ()  # where its earlier artifacts were moved to


def is_report(path: Path) -> bool:
    try:
        found = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return False
    return isinstance(found, dict) and {"version", "anyshape_version", "models"} <= found.keys()


def write_report(path: Path, rows: Sequence[Row], seconds: float) -> None:
    report = {
        "version": VERSION,
        "anyshape_version": RELEASE,
        "seconds": round(seconds, 3),
        "builds": sum(row.built for row in rows),
        "models": [asdict(row) | {"error": _without_folders(row.error)} for row in rows],
    }
    write_whole(path, json.dumps(report, indent=1) + "\n")


def _without_folders(error: str | None) -> str | None:
    """The report is deployed with the artifacts, so it keeps only the last part of a path."""
    return error and "".join(map(_after_folders, _PATH_START.split(error)))


def _after_folders(text: str) -> str:
    """Only the file system can tell a path from the name of a node, such as `/encoder/Add`."""
    end = 0
    while text.startswith("/") and (more := text.find("/", end + 1) + 1):
        if not os.path.isdir(text[:more]):
            break
        end = more
    return text[end:]


def summary(rows: Sequence[Row], seconds: float, verifies: bool) -> str:
    table = [("MODEL", "TARGET", "STATUS", "SECONDS", "ARTIFACT")]
    for row in rows:
        note = row.artifact or row.reason or ""
        if verifies and row.artifact:
            note += " (verified)" if row.verified else " (not verified: it cannot run here)"
        if row.stale:
            note += f" (earlier artifact moved to {', '.join(row.stale)})"
        table.append((row.name, row.target, row.status, f"{row.seconds:.1f}", note.strip()))
    name, target, status, time, _ = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = [
        f"{a:{name}}  {b:{target}}  {c:{status}}  {d:>{time}}  {e}".rstrip()
        for a, b, c, d, e in table
    ]
    for failed, error in dict.fromkeys((row.name, row.error) for row in rows if row.error):
        lines += ["", f"{failed} failed:", textwrap.indent(error, "  ")]
    counts, builds = Counter(row.status for row in rows), sum(row.built for row in rows)
    totals = ", ".join(f"{counts[each]} {each}" for each in STATUSES)
    lines += ["", f"{totals}; {builds} build{'s' * (builds != 1)} in {seconds:.1f} s"]
    return "\n".join(lines)
