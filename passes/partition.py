"""Cuts a module of LLVM IR into parts that compile side by side."""

from __future__ import annotations

import re

_TASK = re.compile(r"@task\d+\b")
_DEFINITION = re.compile(r"^define (?:internal )?(.*) \{\n(?s:.*?)^\}\n", re.MULTILINE)
_LEAST_PART = 60_000  # characters, which take a few times as long to compile as the tools to start
_MOST_PARTS = 8


def partition(text: str) -> list[str]:
    """The cuts depend on the text alone, so that every machine builds the same library."""
    text = _without_twins(text)
    functions = list(_DEFINITION.finditer(text))
    rest = _DEFINITION.sub("", text)
    longest = max((len(function[0]) for function in functions), default=0)
    count = min(round(len(text) / max(longest, _LEAST_PART)), _MOST_PARTS)
    if count < 2 or re.search(r"^@", rest, re.MULTILINE):  # a variable would be defined twice
        return [text]
    shares: list[list[re.Match[str]]] = [[] for _ in range(count)]
    for function in sorted(functions, key=lambda function: -len(function[0])):
        min(shares, key=lambda share: sum(len(each[0]) for each in share)).append(function)
    return [rest + "".join(_entry(f, f in share) for f in functions) for share in shares]


def _without_twins(text: str) -> str:
    """Kernels that differ only in their operands, as those of two versions do, have equal tasks."""
    firsts, names = dict[str, str](), dict[str, str]()

    def unless_known(function: re.Match[str]) -> str:
        name = _TASK.search(function[1])
        if name is None:
            return function[0]
        names[name[0]] = firsts.setdefault(function[0].replace(name[0], "", 1), name[0])
        return function[0] * (names[name[0]] == name[0])

    return _TASK.sub(lambda name: names[name[0]], _DEFINITION.sub(unless_known, text))


def _entry(function: re.Match[str], is_defined: bool) -> str:
    if is_defined:
        return function[0].replace("define internal", "define hidden", 1)
    visibility = "hidden " if function[0].startswith("define internal") else ""
    return f"declare {visibility}{function[1]}\n"
