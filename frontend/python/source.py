"""Finds the syntax tree of a function, and makes sure that it is the code that Python runs."""

from __future__ import annotations

import ast
import dis
import inspect
import linecache
import sys
import warnings
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from anyshape.frontend.python.syntax import Definition, FunctionNode
from anyshape.frontend.signals import Refusal

# These differ with what else was compiled in the same unit, as in a notebook.
_INCIDENTAL = frozenset({"PUSH_NULL", "PRECALL", "EXTENDED_ARG", "NOP", "RESUME", "NOT_TAKEN"})


class _File:
    def __init__(self, name: str, text: str) -> None:
        self.name = name
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text, name)
            module = compile(tree, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        self.codes: dict[tuple[str, int], list[CodeType]] = defaultdict(list)
        pending = [module]
        while pending:
            code = pending.pop()
            self.codes[code.co_name, code.co_firstlineno].append(code)
            pending += (inner for inner in code.co_consts if isinstance(inner, CodeType))
        self.nodes: dict[tuple[str, int], list[FunctionNode]] = defaultdict(list)
        for node in ast.walk(tree):
            if isinstance(node, ast.Lambda):
                self.nodes["<lambda>", node.lineno].append(node)
            elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
                first = min(part.lineno for part in (node, *node.decorator_list))
                self.nodes[node.name, first].append(node)
        self.definitions: dict[CodeType, Definition | None] = {}

    def find(self, code: CodeType) -> Definition | None:
        if code not in self.definitions:
            # A reloader may compile a function apart from its file, and so lose its line.
            key = (code.co_name, code.co_firstlineno)
            moved = [k for k in self.nodes if k[0] == key[0] != "<lambda>" and k != key]
            node = next(filter(None, (self._node_of(code, each) for each in (key, *moved))), None)
            self.definitions[code] = Definition(node, self.name) if node else None
        return self.definitions[code]

    def _node_of(self, code: CodeType, key: tuple[str, int]) -> FunctionNode | None:
        nodes = [node for node in self.nodes.get(key, ()) if _may_hold(node, code)]
        node = max(nodes, key=lambda node: node.col_offset, default=None)
        return node if node and any(_same(code, each, node) for each in self.codes[key]) else None


# The texts that files have had. A function from before a reload still runs its old code.
_seen: deque[_File] = deque(maxlen=64)


@lru_cache(maxsize=64)
def _parsed(name: str, text: str) -> _File | None:
    try:
        _seen.append(_File(name, text))
    except (SyntaxError, ValueError):
        return None
    return _seen[-1]


def _text_of(name: str, function: FunctionType) -> str:
    if name != "<string>":
        return "".join(linecache.getlines(name, function.__globals__))
    if sys.argv[:1] == ["-c"] and len(sys.argv) < len(sys.orig_argv):
        return sys.orig_argv[-len(sys.argv)]
    return ""


def _found_in(name: str, function: FunctionType) -> Definition | None:
    for _ in range(2):
        file = _parsed(name, _text_of(name, function))
        if file is not None and (found := file.find(function.__code__)) is not None:
            return found
        linecache.checkcache(name)
    earlier = (file.find(function.__code__) for file in reversed(_seen) if file.name == name)
    return next(filter(None, earlier), None)


def definition_of(function: FunctionType) -> Definition | None:
    """None if the function has no source."""
    code = function.__code__
    if found := _found_in(code.co_filename, function):
        return found
    if code.co_filename.startswith("<"):  # as for a frozen module, or after some reloaders
        module = function.__globals__.get("__file__")
        return _found_in(module, function) if isinstance(module, str) else None
    if not _text_of(code.co_filename, function):
        return None
    raise Refusal(
        f"the source of `{function.__name__}` has changed since Python loaded it",
        f"reload {code.co_filename}, or restart the program",
    )


def code_of(node: FunctionNode, outer: FunctionType) -> CodeType | None:
    """Of a function that is defined inside another."""
    line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    key = getattr(node, "name", "<lambda>"), line
    codes = (c for c in nested_codes(outer.__code__) if (c.co_name, c.co_firstlineno) == key)
    return next((code for code in codes if _may_hold(node, code)), None)


def folded_set(function: FunctionType, node: ast.Set) -> frozenset[Any] | None:
    """Python compiles a display of constants to this, whose order may differ from theirs."""
    steps = (step for code in nested_codes(function.__code__) for step in _constants_in(code))
    span = node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
    return next((step.argval for step in steps if tuple(step.positions or ()) == span), None)


def _constants_in(code: CodeType) -> Iterator[dis.Instruction]:
    if any(type(value) is frozenset for value in code.co_consts):
        yield from (step for step in dis.get_instructions(code) if type(step.argval) is frozenset)


def _may_hold(node: FunctionNode, code: CodeType) -> bool:
    """Tells lambdas on one line apart, by where their instructions come from."""
    if not isinstance(node, ast.Lambda):
        return True
    first = (node.body.lineno, node.body.col_offset)
    last = (node.body.end_lineno or 0, node.body.end_col_offset or 0)
    spans = [
        ((at.lineno, at.col_offset), (at.end_lineno, at.end_col_offset))
        for step in dis.get_instructions(code)
        if (at := step.positions) and at.end_col_offset and step.opname != "RETURN_VALUE"
    ]
    return all(first <= start and end <= last for start, end in spans)


def _same(running: CodeType, compiled: CodeType, node: FunctionNode) -> bool:
    if running == compiled:
        return True
    # A test runner rewrites assertions, so their lines are left out.
    rewritten = any(
        name.startswith("@py") for code in nested_codes(running) for name in code.co_names
    )
    asserts = [inner for inner in ast.walk(node) if rewritten and isinstance(inner, ast.Assert)]
    skipped = {n for each in asserts for n in range(each.lineno, (each.end_lineno or 0) + 1)}
    return _meaning(running, skipped) == _meaning(compiled, skipped)


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from nested_codes(inner)


def _meaning(code: CodeType, skipped: set[int]) -> list[Any]:
    parameters = inspect.getargs(code)
    steps: list[Any] = [parameters, code.co_posonlyargcount, code.co_kwonlyargcount]
    kept = [
        step
        for step in dis.get_instructions(code)
        if step.opname not in _INCIDENTAL
        and (line := step.positions.lineno if step.positions else None) not in skipped
        and not (skipped and line is None)
    ]
    offsets = [step.offset for step in kept]
    for step in kept:
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if isinstance(value, CodeType):
            steps.append(_meaning(value, skipped))
        elif step.opcode in dis.hasjrel:
            steps += [] if skipped else [(step.opname, bisect_left(offsets, value))]
        else:
            text = sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
            steps.append((step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), text))
    return steps
