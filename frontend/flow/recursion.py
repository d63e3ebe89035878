"""A recursion whose depth is a run-time value becomes a function that calls itself.

It is traced in place, as a loop is, until what it takes, gives and changes has settled. What it
uses from around it then becomes further parameters.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

from mlir import ir

from anyshape.dialect import dims, types
from anyshape.dialect.access import Op, Value, attribute, ops_of, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.usedef import captures, made_by, producer, replace, uses
from anyshape.frontend import memory, raising
from anyshape.frontend.emitter import current
from anyshape.frontend.flow import joins, variables
from anyshape.frontend.flow.joins import Abandoned, Join, State, block, tentatively
from anyshape.frontend.flow.patterns import (
    Composite,
    Fixed,
    Leaf,
    Pattern,
    Variants,
    join,
    outline,
)
from anyshape.frontend.messages import Message
from anyshape.frontend.signals import PathEnded, Refusal

_MAX_ATTEMPTS, _MAX_PARTS = 24, 200
_ADVICE = "write it as a loop, with a list as its stack if it needs one"
_WRITERS = ("ash.write", "ash.scatter")
_TOO_DEEP = "maximum recursion depth exceeded"

Body = Callable[[Sequence[Any], Callable[[], None]], Any]


def call(key: Hashable, name: str, arguments: tuple[Any, ...], body: Body) -> Any:
    """`body` traces the function for some arguments, after the check that it is given."""
    emitter = current()
    if key not in emitter.recursions:
        return _Recursion(key, name, arguments, body).settle()
    if key != next(reversed(emitter.recursions)):
        raise Refusal("two functions that each call themselves also call each other", _ADVICE)
    return emitter.recursions[key].again(arguments)


def _variables(*patterns: Pattern) -> Iterator[Value]:
    for pattern in patterns:
        if isinstance(pattern, Composite):
            yield from _variables(*pattern.items)
        elif isinstance(pattern, Variants):
            assert pattern.variable is not None
            yield from (pattern.variable, *pattern.numbers.values(), *_variables(*pattern.options))
        elif isinstance(pattern, Leaf) and pattern.variable is not None:
            yield pattern.variable


class _Passed:
    """Variables for a value and for the containers that change, on one side of a call."""

    def __init__(self, value: Pattern, state: State) -> None:
        self.value, self.state = variables.declare(value), joins.declare_state(state)
        slots = (pattern for each in self.state.values() for pattern in each.values())
        self.variables = list(dict.fromkeys(_variables(self.value, *slots)))
        self.types = [types.content_of(each.type) for each in self.variables]

    def store(self, value: Pattern, state: State) -> list[Value]:
        with current().known.scope():
            variables.store(self.value, value)
            joins.store_state(self.state, state)
        return [
            current().value("ash.get", [v], k)
            for v, k in zip(self.variables, self.types, strict=True)
        ]

    def load(self, values: Sequence[Value], containers: dict[int, Any]) -> Any:
        for pair in zip(self.variables, values, strict=True):
            current().op("ash.set", pair)
        memory.forget_contents()
        joins.load_state(self.state, containers)
        return variables.load(self.value)


class _Recursion:
    def __init__(self, key: Hashable, name: str, arguments: tuple[Any, ...], body: Body) -> None:
        self._key, self._body, self._first = key, body, Fixed(arguments)
        self._name = f"routine{next(current().names)}_recursion"
        self._shown = name
        self._arguments: Pattern = self._first
        self._result: Pattern | None = None  # until some path has returned
        self._state: State = {}
        self._before: State = {}
        self._containers: dict[int, Any] = {}

    def settle(self) -> Any:
        emitter = current()
        emitter.recursions[self._key] = self
        try:
            for _ in range(_MAX_ATTEMPTS):
                with suppress(Abandoned), tentatively(Abandoned):
                    return self._attempt()
        finally:
            del emitter.recursions[self._key]
        raise Refusal(f"what `{self._shown}` takes or gives has a new type at every depth", _ADVICE)

    def _attempt(self) -> Any:
        emitter = current()
        self._seen: list[Pattern] = []  # the arguments of the inner calls
        self._top = top = Join()
        holder = emitter.op("ash.block", regions=1, label=-1)
        entry = emitter.new_block(holder, 0, [types.SIZE])
        with emitter.inside(entry, repeats=True), raising.only_outer(0):
            result, results = self._trace(entry)
        top.journal.undo()
        top.close()
        self._widen(result)
        others = (op for op in walk(holder) if not self._is_own_call(op))
        has_effects = any(op.name in _WRITERS or "reach" in op.attributes for op in others)
        reach = "memory" if has_effects or any(map(types.is_ref, results)) else "operands"
        shared = self._outline(holder, entry, results, reach)
        depth = emitter.constant(len(emitter.callers))
        emitter.heap.outside.assume(sys, sys.getrecursionlimit, emitter.recursion_limit)
        return self._call(depth, self._first, self._before, shared, reach)

    def _is_own_call(self, op: Op) -> bool:
        """No list of them would stay true, since a loop that is traced again erases its own."""
        return bool(op.name == "func.call" and attribute(op, "callee") == self._name)

    def _trace(self, entry: ir.Block) -> tuple[Pattern | None, list[Value]]:
        emitter, taken = current(), _Passed(self._arguments, self._state)
        self._depth = emitter.symbol(entry.arguments[0], 0, dims.MAX_SIZE)
        given = [entry.add_argument(kind, emitter.location) for kind in taken.types]
        arguments, result, values = taken.load(given, self._containers), None, list[Value]()
        with suppress(PathEnded):
            found = block(lambda _: self._body(arguments, self._check_depth))
            self._top.add_edge(entry.owner.operation, found)
            result = self._top.edges[-1].result
        if result is not None and self._result is not None and self._covers(result):
            state = self._top.state_before() | self._top.edges[-1].state
            values = _Passed(self._result, self._state).store(result, state)
        emitter.end()
        return result, values

    def _check_depth(self) -> None:
        emitter = current()
        emitter.require(dims.lt(self._depth, emitter.recursion_limit), RecursionError, _TOO_DEEP)
        has_stack = emitter.op("ash.has_stack", [], [types.FLAG]).result
        emitter.require(emitter.condition(has_stack), RecursionError, _TOO_DEEP)

    def _covers(self, result: Pattern) -> bool:
        assert self._result is not None
        is_same = outline(join(self._result, result)) == outline(self._result)
        return is_same and _outlines(self._needed()) == _outlines(self._state)

    def _needed(self) -> State:
        top = self._top
        return top.cover([top.state_before() | self._state, *(edge.state for edge in top.edges)])

    def again(self, arguments: tuple[Any, ...]) -> Any:
        emitter, top = current(), self._top
        top.add_edge(emitter.entry.owner.operation, arguments)
        edge = top.edges[-1]
        self._seen.append(edge.result)
        is_covered = outline(join(self._arguments, edge.result)) == outline(self._arguments)
        if (
            self._result is None
            or not is_covered
            or _outlines(self._needed()) != _outlines(self._state)
        ):
            raise PathEnded  # a later attempt goes on from here
        depth = emitter.compute(self._depth + 1)
        return self._call(depth, edge.result, top.state_before() | edge.state, [], "memory")

    def _call(
        self, depth: Value, arguments: Pattern, state: State, shared: list[Value], reach: str
    ) -> Any:
        emitter = current()
        given = _Passed(self._arguments, self._state).store(arguments, state)
        returned = _Passed(self._result or Fixed(None), self._state if self._result else {})
        callee = ir.FlatSymbolRefAttr.get(self._name)
        op = emitter.op(
            "func.call", [depth, *given, *shared], returned.types, callee=callee, reach=reach
        )
        if self._result is None:
            emitter.raise_uncaught(RecursionError, Message.of(_TOO_DEEP))
        return returned.load(list(op.results), self._containers)

    def _widen(self, result: Pattern | None) -> None:
        """Abandons the attempt, unless it has met only what it allowed for."""
        earlier = (
            outline(self._arguments),
            self._result and outline(self._result),
            _outlines(self._state),
        )
        self._arguments = reduce(join, self._seen, self._arguments)
        if result is not None:
            self._result = join(self._result or result, result)
        self._state, self._before = self._needed(), self._top.state_before()
        self._containers = {key: entry[0] for key, entry in self._top.journal.before.items()}
        if max(map(_size, (self._arguments, self._result))) > _MAX_PARTS:
            raise Refusal(
                f"`{self._shown}` takes or gives tuples that are nested to a run-time depth",
                "make the parts of a tree objects of a class, or dicts",
            )
        if earlier != (
            outline(self._arguments),
            self._result and outline(self._result),
            _outlines(self._state),
        ):
            raise Abandoned
        if self._result is None and self._seen:
            raise Refusal(
                f"every call of `{self._shown}` calls it again", "give the recursion a way to end"
            )

    def _outline(
        self, holder: Op, entry: ir.Block, results: list[Value], reach: str
    ) -> list[Value]:
        """Makes the function, and gives the values from around it that it has to be passed."""
        ops_of(entry)[-1].erase()
        Builder(ir.InsertionPoint(entry), holder.location).op("func.return", results)
        while copied := [v for v in captures(holder) if types.is_tensor(v) or _is_constant(v)]:
            for value in copied:
                copy = Builder.at_start(entry, holder.location).clone(producer(value), {})
                _redirect(value, copy.result, holder)
        shared = captures(holder)
        parameters = [entry.add_argument(value.type, holder.location) for value in shared]
        for value, parameter in zip(shared, parameters, strict=True):
            _redirect(value, parameter, holder)
        for op in list(filter(self._is_own_call, walk(holder))):
            settings = {"callee": op.attributes["callee"], "reach": reach}
            new = Builder.before(op).op(
                op.name, [*op.operands, *parameters], op.results.types, **settings
            )
            replace(op, list(new.results))
        kind = ir.TypeAttr.get(
            ir.FunctionType.get(list(entry.arguments.types), [v.type for v in results])
        )
        builder = Builder.before(current().entry.owner.operation)
        builder.location = holder.location
        function = builder.op("func.func", regions=1, sym_name=self._name, function_type=kind)
        entry.append_to(function.regions[0])
        holder.erase()
        return list(shared)


def _size(pattern: Pattern | None) -> int:
    return 1 + sum(map(_size, getattr(pattern, "items", None) or getattr(pattern, "options", ())))


def _outlines(state: State) -> dict[int, dict[Any, object]]:
    return {
        key: {name: outline(each) for name, each in slots.items()} for key, slots in state.items()
    }


def _is_constant(value: Value) -> bool:
    return made_by(value, "ash.constant") is not None


def _redirect(old: Value, new: Value, holder: Op) -> None:
    inside = set(walk(holder))
    for user, number in uses(old):
        if user in inside:
            user.operands[number] = new
