"""What `Executable.profile` returns: where the time of one call went."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple


class SourceLine(NamedTuple):
    """A line of the user's program. `text` is empty if its file cannot be read."""

    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.text}" if self.text else f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Kernel:
    """One fused pass over memory."""

    text: str
    lines: list[SourceLine]


@dataclass(frozen=True)
class KernelTime(Kernel):
    """`seconds` is the total over all its `runs`."""

    seconds: float
    runs: int


@dataclass(frozen=True, repr=False)
class Profile:
    """`kernels` are in the order of `explain`. The last entry, if any ran, stands for copies.

    What is left of `seconds` went on scalar code, allocation and the call itself.
    """

    kernels: list[KernelTime]
    seconds: float
    result: Any

    def __repr__(self) -> str:
        def row(seconds: float, text: str) -> str:
            return f"{seconds * 1e3:10.3f} ms {seconds / (self.seconds or 1):4.0%}  {text}"

        lines = [row(self.seconds, "the whole call")]
        for kernel in sorted(self.kernels, key=lambda kernel: -kernel.seconds):
            runs = "" if kernel.runs == 1 else f" ({kernel.runs:,} runs)"
            lines += [row(kernel.seconds, kernel.text + runs), *listed(kernel.lines, indent=22)]
        rest = self.seconds - sum(kernel.seconds for kernel in self.kernels)
        return "\n".join([*lines, row(max(rest, 0), "outside kernels")])


def listed(lines: Iterable[SourceLine], indent: int) -> list[str]:
    known = (line for line in lines if line.file)
    return [f"{' ' * indent}{line._replace(file=os.path.basename(line.file))}" for line in known]
