"""Hands what the function returns to the runtime, and records its structure as an outcome."""

from __future__ import annotations

from typing import Any, NoReturn

from anyshape.dialect.access import Value
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import resolving, with_choices
from anyshape.frontend.lists import GrowingList
from anyshape.frontend.memory import record
from anyshape.frontend.merging import for_result
from anyshape.frontend.python.scopes import usable
from anyshape.frontend.signals import NeedsConstant, PathEnded, Refusal
from anyshape.frontend.values import Array, Number, Scalar, is_traced, python_type
from anyshape.runtime.constants import is_named_tuple
from anyshape.runtime.signature import (
    ArrayResult,
    Group,
    NumpyScalarResult,
    ScalarSpec,
    Static,
    Tree,
)
from anyshape.runtime.specs import MAX_DEPTH

MAX_OUTCOMES = 256


class Results:
    def __init__(self) -> None:
        self.outcomes: list[Tree] = []
        current().undoable.append(self.outcomes)

    def leave(self, result: Any) -> NoReturn:
        """Traces a `return`. Each combination of types that it may have is an outcome."""
        resolving(self._emit, with_choices(for_result, result, MAX_DEPTH), MAX_DEPTH)
        raise PathEnded

    def _emit(self, result: Any) -> NoReturn:
        emitter, outputs = current(), list[tuple[Value, int]]()
        tree = _described(result, outputs, 0)
        if tree not in self.outcomes:
            self.outcomes.append(tree)
        if len(self.outcomes) > MAX_OUTCOMES:
            raise Refusal(
                f"the result has more than {MAX_OUTCOMES} different types, depending on the path",
                "give each of its parts one dtype and rank",
            )
        emitter.op("ash.output", [emitter.constant(self.outcomes.index(tree))], word=0)
        word = 1
        for value, words in outputs:
            emitter.op("ash.output", [value], word=word)
            word += words
        emitter.op("ash.return")
        raise PathEnded


def _described(value: Any, outputs: list[tuple[Value, int]], depth: int) -> Tree:
    if depth >= MAX_DEPTH:
        raise Refusal(f"the result is nested more than {MAX_DEPTH} deep", "return a flatter one")
    value = usable(value)
    if isinstance(value, Array):
        record("returned", value.memory)
        outputs.append((value.ir, 2 + 2 * value.ndim))
        return ArrayResult(value.dtype, value.ndim, value.writeable)
    if isinstance(value, (Number, Scalar)):
        outputs.append((value.ir, 2))
        return (
            ScalarSpec(value.kind) if isinstance(value, Number) else NumpyScalarResult(value.dtype)
        )
    if isinstance(value, GrowingList):
        advice = "return np.array or np.stack of it"
        raise NeedsConstant("the length of a list that is returned", value.behind(), advice)
    kind: Any = type(value)
    if kind in (tuple, list, dict) or is_named_tuple(value):
        parts = value.values() if kind is dict else value
        items = tuple(_described(part, outputs, depth + 1) for part in parts)
        if is_named_tuple(value):
            return Group("namedtuple", items, kind._fields, kind.__name__, kind)
        return Group(kind.__name__, items, tuple(value) if kind is dict else ())
    made_here = current().heap.born(value) >= 0 and kind is not set
    if is_traced(value) or made_here:
        raise Refusal(
            f"a compiled function cannot return this {python_type(value).__name__}",
            "return arrays, numbers, constants, or tuples, named tuples, lists and dicts of them",
        )
    return Static(value)
