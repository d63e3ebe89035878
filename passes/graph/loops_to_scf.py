"""`loops-to-scf`: jumps become structure or flags, and variables become carried values."""

from __future__ import annotations

from typing import NamedTuple

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import (
    Op,
    Value,
    attribute,
    blocks_of,
    body,
    ops_of,
    terminator,
    walk,
)
from anyshape.dialect.builder import Builder, to_attribute
from anyshape.passes.graph.variables import promote_variables
from anyshape.passes.structure import dissolve
from anyshape.runtime.errors import UnsupportedError

# What follows an early exit moves into a branch, so a run of exits nests.
MAX_DEPTH = 256

_JUMPS = ("ash.break", "ash.continue", "ash.return")
_LABELLED = ("ash.block", "ash.loop", "ash.for")


class _Target(NamedTuple):
    jump: str
    label: int = 0


class _Flow(NamedTuple):
    exits: frozenset[_Target] = frozenset()
    falls_through: bool = True


def loops_to_scf(function: Op) -> None:
    _Structurer(body(function)).run()
    promote_variables(function)
    for hint in [op for op in walk(function) if op.name == "ash.heavy"]:
        if hint.parent.name == "scf.for":
            hint.parent.attributes["heavy"] = to_attribute(True)
        hint.erase()


def _target(jump: Op) -> _Target:
    return _Target(jump.name, 0 if jump.name == "ash.return" else attribute(jump, "label"))


class _Structurer:
    def __init__(self, entry: ir.Block) -> None:
        self._entry = entry
        self._flows: dict[Op, _Flow] = {}
        self._flags: dict[_Target, Value] = {}  # a variable that says that the jump was taken
        self._scopes: dict[_Target, ir.Block] = {_Target("ash.return"): entry}

    def run(self) -> None:
        self._lower(self._entry, frozenset(self._scopes), 0)

    def _flow(self, op: Op) -> _Flow:
        if op.name in _JUMPS:
            return _Flow(frozenset({_target(op)}), False)
        if not len(op.regions):
            return _Flow()
        if op not in self._flows:
            arms = [self._flow_of_block(block) for block in blocks_of(op)]
            exits = frozenset().union(*(arm.exits for arm in arms))
            falls = op.name != "ash.loop"
            if op.name in ("scf.if", "ash.block"):
                falls = any(arm.falls_through for arm in arms) or len(arms) < len(op.regions)
            if op.name in _LABELLED:
                label = attribute(op, "label")
                falls = falls or _Target("ash.break", label) in exits
                exits -= {_Target("ash.break", label), _Target("ash.continue", label)}
            self._flows[op] = _Flow(exits, falls)
        return self._flows[op]

    def _flow_of_block(self, block: ir.Block) -> _Flow:
        exits: frozenset[_Target] = frozenset()
        for flow in map(self._flow, ops_of(block)):
            exits |= flow.exits
            if not flow.falls_through:
                return _Flow(exits, False)
        return _Flow(exits)

    def _lower(self, block: ir.Block, tail: frozenset[_Target], depth: int) -> set[_Target]:
        """Gives the flags that the block may set. Its end leads to each target in `tail`."""
        if depth > MAX_DEPTH:
            raise UnsupportedError(
                f"branches, loops and early exits are nested more than {MAX_DEPTH} deep; "
                "write a long run of exits as a loop over an array or a range"
            )
        ops = ops_of(block)[:-1]
        for index, op in enumerate(ops):
            if op.name not in _JUMPS and not len(op.regions):
                continue
            flow = self._flow(op)
            if not flow.exits:
                self._lower_op(op, frozenset(), depth)
                continue
            rest = ops[index + 1 :]
            if not flow.falls_through:
                self._erase(rest)
            elif rest and not self._move_into_arm(op, rest):
                raised = self._lower_op(op, frozenset(), depth)
                return raised | self._lower(self._unless(raised, rest), tail, depth + 1)
            return self._lower_op(op, tail, depth)
        return set()

    def _erase(self, ops: list[Op]) -> None:
        for op in reversed(ops):
            op.erase()
        if ops:
            self._flows.clear()  # a new op may take the place of an erased one

    def _move_into_arm(self, op: Op, rest: list[Op]) -> bool:
        if op.name != "scf.if" or len(op.results) or len(blocks_of(op)) < 2:
            return False
        arms = [arm for arm in blocks_of(op) if self._flow_of_block(arm).falls_through]
        if len(arms) != 1:
            return False
        end = terminator(arms[0])
        for following in rest:
            following.move_before(end)
        return True

    def _unless(self, raised: set[_Target], rest: list[Op]) -> ir.Block:
        builder = Builder.before(rest[0])
        branch = builder.op("scf.if", [self._none_of(builder, raised)], regions=2)
        for index in range(2):
            with builder.region(branch, index):
                for op in rest if index == 0 else ():
                    builder.move(op)
                builder.op("scf.yield")
        return body(branch)

    def _none_of(self, builder: Builder, raised: set[_Target]) -> Value:
        flags = [builder.value("ash.get", [self._flags[t]], types.FLAG) for t in sorted(raised)]
        if not flags:
            return builder.flag(True)
        return builder.apply("invert", builder.any_of(*flags))

    def _lower_op(self, op: Op, tail: frozenset[_Target], depth: int) -> set[_Target]:
        self._flows.pop(op, None)
        if op.name in _JUMPS:
            return self._jump(op, tail)
        if op.name not in _LABELLED:
            tail = tail if op.name == "scf.if" else frozenset()
            return set().union(*(self._lower(arm, tail, depth + 1) for arm in blocks_of(op)))
        label = attribute(op, "label")
        leave, again = _Target("ash.break", label), _Target("ash.continue", label)
        outer = {target: self._flags.pop(target, None) for target in (leave, again)}
        self._scopes[leave] = self._scopes[again] = body(op)
        if op.name == "ash.block":
            raised = self._lower(body(op), tail | {leave}, depth)
            dissolve(op)
        else:
            raised = self._lower(body(op), frozenset({again}), depth + 1) - {again}
            self._loop(op, raised)
        for target, flag in outer.items():
            self._flags.pop(target, None)
            if flag is not None:
                self._flags[target] = flag
        return raised - {leave}

    def _jump(self, op: Op, tail: frozenset[_Target]) -> set[_Target]:
        target = _target(op)
        if target not in tail:
            if target not in self._flags:
                scope = self._scopes[target]
                start = Builder.at_start(scope, op.location)
                if target.jump == "ash.break":
                    start = Builder.before(scope.owner.operation)
                self._flags[target] = _variable(start, start.flag(False))
            builder = Builder.before(op)
            builder.op("ash.set", [self._flags[target], builder.flag(True)])
        op.erase()
        return {target} - tail

    def _loop(self, op: Op, raised: set[_Target]) -> None:
        builder, iterations, counted = Builder.before(op), body(op), op.name == "ash.for"
        end = terminator(iterations)
        finish = Builder.before(end)
        if counted and not raised:
            loop = builder.op("scf.for", [*op.operands, builder.constant(1)], regions=1)
            region = loop.regions[0]
        else:
            counter = _variable(builder, op.operands[0]) if counted else None
            loop = builder.op("scf.while", regions=2)
            with builder.region(loop):
                again = self._none_of(builder, raised)
                if counter is not None:
                    index = builder.value("ash.get", [counter], types.SIZE)
                    more = builder.apply("less", index, op.operands[1])
                    again = builder.apply("bitwise_and", more, again)
                builder.op("scf.condition", [again])
            if counter is not None:
                start = Builder.at_start(iterations, op.location)
                index = start.value("ash.get", [counter], types.SIZE)
                iterations.arguments[0].replace_all_uses_with(index)
                iterations.erase_argument(0)
                finish.op("ash.set", [counter, finish.apply("add", index, finish.constant(1))])
            region = loop.regions[1]
        finish.op("scf.yield")
        end.erase()
        iterations.append_to(region)
        op.erase()


def _variable(builder: Builder, initial: Value) -> Value:
    variable = builder.value("ash.declare", [], types.variable_of(initial.type))
    builder.op("ash.set", [variable, initial])
    return variable
