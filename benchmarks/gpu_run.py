"""Checks anyshape's GPU programs against NumPy, and times them beside CuPy and torch.compile."""

from __future__ import annotations

import argparse
import importlib.util
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gpu_timings
from gpu_programs import WORKLOADS
from gpu_worker import ARTIFACTS, Finding, Worker, load


class Report:
    """Its file is whole and up to date at every moment, since the run may be cut short."""

    def __init__(self, path: Path | None, target: str) -> None:
        self._path, self._target = path, target
        self.passed: list[str] = []
        self.faults: list[str] = []
        self.rows: list[gpu_timings.Row] = []
        self.machine: list[str] = []
        self.save()

    def take(self, name: str, findings: Iterable[Finding]) -> bool:
        """Whether they hold no fault."""
        before = len(self.faults)
        for kind, value in findings:
            if kind == "fault":
                self.faults.append(f"{name} {value}")
                print(f"FAILED {name} {value}", flush=True)
            elif kind == "row":
                self.rows.append(value)
                print(gpu_timings.show(value), flush=True)
            else:
                self.machine.append(value)
                print(f"{value}\n", flush=True)
            self.save()
        return len(self.faults) == before

    def check(self, name: str, findings: Iterable[Finding]) -> None:
        if self.take(name, findings):
            self.passed.append(name)
            self.save()
            print(f"ok     {name}", flush=True)

    def save(self, is_finished: bool = False) -> None:
        if not self._path:
            return
        results: dict[str, Any] = {
            "target": self._target,
            "machine": "; ".join(self.machine),
            "passed": self.passed,
            "faults": self.faults,
            "timings": [row._asdict() for row in self.rows],
            "finished": is_finished,
        }
        draft = self._path.with_name(f"{self._path.name}.new")
        draft.write_text(json.dumps(results, indent=1))
        draft.replace(self._path)


def parse_options(names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=names, help="run only this program")
    parser.add_argument("--checks-only", action="store_true", help="take no timings")
    parser.add_argument("--small", action="store_true", help="leave out the largest checks")
    parser.add_argument("--report", type=Path, help="write the results to this file, as JSON")
    parser.add_argument(
        "--limit",
        type=float,
        default=120,
        metavar="SECONDS",
        help="the time for each program's checks, and again for its timings (default: 120)",
    )
    options = parser.parse_args()
    if not 0 < options.limit <= 86_400:
        parser.error("--limit must be above 0, and at most a day")
    if options.report and (options.report.is_dir() or not options.report.parent.is_dir()):
        parser.error("--report must name a file in a folder that exists")
    return options


def check_backend(worker: Worker, report: Report, limit: float) -> None:
    """It compiles on this machine, and the compiler's packages are too large for the bundle."""
    if importlib.util.find_spec("mlir"):
        report.check("torch.compile backend", worker.do(limit, "torch_compile"))
    else:
        note = "The torch.compile backend is not checked: anyshape's dependencies are not installed"
        report.take("", [("machine", note)])


def take_timings(worker: Worker, report: Report, limit: float) -> None:
    """Only of programs that passed their checks."""
    print()
    if not report.take("timings", worker.do(limit, "describe")):
        return
    print(gpu_timings.HEADING)
    for each in WORKLOADS:
        if each.timed and each.name in report.passed:
            report.take(each.name, worker.do(limit, "time", each.name))
    print("", *gpu_timings.verdicts(report.rows), sep="\n")


def main() -> int | str:
    names = [each.name for each in WORKLOADS if (ARTIFACTS / f"{each.name}.ash").exists()]
    if not names:
        return "this script runs in a bundle; `make gpu-bundle` builds one"
    options = parse_options(names)
    chosen = [name for name in names if name in (options.only or names)]
    target = load(chosen[0]).artifact.target
    is_simulated = target.gpu == "sim"
    worker, report = Worker(target.name, is_simulated), Report(options.report, target.name)
    try:
        print(target)
        if not report.take("to start:", worker.start()):
            return report.faults[0].removeprefix("to start: ")
        for name in chosen:
            report.check(name, worker.do(options.limit, "check", name, not options.small))
        if "distances" in chosen:
            report.check("exhausted memory", worker.do(options.limit, "exhaust"))
        if "heat" in chosen:
            report.check("CUDA graphs", worker.do(options.limit, "graphs"))
        if {"matmul_f32", "matmul_f16"} <= set(chosen):
            report.check("cuBLASLt", worker.do(options.limit, "cublaslt", is_simulated))
        if not (is_simulated or options.only):
            check_backend(worker, report, options.limit)
        if not (is_simulated or options.checks_only):  # the simulator's times mean nothing
            take_timings(worker, report, options.limit)
    finally:
        worker.stop()
    report.save(is_finished=True)
    print(f"\n{len(report.faults)} faults")
    return int(bool(report.faults))


if __name__ == "__main__":
    sys.exit(main())
