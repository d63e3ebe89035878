"""Rules that replace one op by a simpler value. Each is exact for every input."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, attribute
from anyshape.dialect.builder import Builder
from anyshape.dialect.types import BOOL, I64, type_of
from anyshape.dialect.usedef import constant_of, home, made_by, producer
from anyshape.passes.structure import STRUCTURED, slots

Rule = Callable[[Op, list[Value]], Value | None]
RULES: dict[str, Rule] = {}

_MOST_FOLLOWED = 64  # values
_EXACT: dict[str, Callable[..., Any]] = {
    "ash.add": operator.add,
    "ash.subtract": operator.sub,
    "ash.multiply": operator.mul,
    "ash.maximum": max,
    "ash.minimum": min,
    "ash.bitwise_and": operator.and_,
    "ash.bitwise_or": operator.or_,
    "ash.equal": operator.eq,
    "ash.not_equal": operator.ne,
    "ash.less": operator.lt,
    "ash.less_equal": operator.le,
}
_NEUTRAL = {
    ("ash.add", I64): 0,
    ("ash.multiply", I64): 1,
    ("ash.bitwise_and", BOOL): True,
    ("ash.bitwise_or", BOOL): False,
}
_ABSORBING = {
    ("ash.multiply", I64): 0,
    ("ash.bitwise_and", BOOL): False,
    ("ash.bitwise_or", BOOL): True,
}


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


@_rule(*_EXACT)
def _arithmetic(op: Op, operands: list[Value]) -> Value | None:
    kind = type_of(operands[0])
    if kind.dtype not in (I64, BOOL) or type_of(op.result).rank:
        return None
    if operands[0] == operands[1] and op.name in ("ash.bitwise_and", "ash.bitwise_or"):
        return operands[0]
    numbers = list(map(constant_of, operands))
    if None not in numbers:
        dtype = type_of(op.result).dtype
        exact = _EXACT[op.name](*numbers)
        return Builder.before(op).constant(bool(exact) if dtype == BOOL else exact, dtype)
    widened = made_by(operands[0], "ash.cast")
    is_flag = widened is not None and type_of(widened.operands[0]).dtype == BOOL
    if widened and is_flag and numbers[1] == 0 and op.name in ("ash.equal", "ash.not_equal"):
        flag = widened.operands[0]
        return Builder.before(op).apply("invert", flag) if op.name == "ash.equal" else flag
    for side, number in enumerate(numbers):
        if number is not None and number == _NEUTRAL.get((op.name, kind.dtype)):
            return operands[1 - side]
        if number is not None and number == _ABSORBING.get((op.name, kind.dtype)):
            return operands[side]
    return None


@_rule("ash.invert")
def _invert(op: Op, operands: list[Value]) -> Value | None:
    if inner := made_by(operands[0], "ash.invert"):
        return inner.operands[0]
    number = constant_of(operands[0])
    return Builder.before(op).flag(not number) if isinstance(number, bool) else None


@_rule("ash.select")
def _select(op: Op, operands: list[Value]) -> Value | None:
    truth = constant_of(operands[0])
    if type_of(op.result).rank:
        return None
    if truth is None and operands[1] != operands[2]:
        return _unchanged_tag(op.result)
    return operands[1 if truth else 2]


def _unchanged_tag(value: Value) -> Value | None:
    """`tag`, if this is `2 if tag == 2 else 1 if tag == 1 else 0`, and it can be nothing else."""
    tags, numbers = set(), set()
    while (select := made_by(value, "ash.select")) is not None:
        test, number = made_by(select.operands[0], "ash.equal"), constant_of(select.operands[1])
        if test is None or type(number) is not int or constant_of(test.operands[1]) != number:
            return None
        tags.add(test.operands[0])
        numbers.add(number)
        value = select.operands[2]
    tag, last = tags.pop(), constant_of(value)
    if tags or last is None or tag.type != value.type:
        return None
    return tag if _is_among(tag, {*numbers, last}) else None


def _is_among(value: Value, numbers: set[Any]) -> bool:
    """Whether selects, branches and loops can only hand it one of these constants."""
    pending, seen = [value], {value}
    while pending and len(seen) < _MOST_FOLLOWED:
        value = pending.pop()
        owner = producer(value) or home(value).owner.operation
        if owner.name == "ash.select":
            sources = set(list(owner.operands)[1:])
        elif owner.name in STRUCTURED and (own := [s for s in slots(owner) if value in s.targets]):
            sources = set(own[0].sources)
        elif constant_of(value) in numbers:
            continue
        else:
            return False
        pending += sources - seen
        seen |= sources
    return not pending


@_rule("ash.dim")
def _dim(op: Op, operands: list[Value]) -> Value | None:
    maker = producer(operands[0])
    first = {"ash.view": 1, "ash.reshape": 1, "ash.alloc": 0}.get(maker.name) if maker else None
    return None if maker is None or first is None else maker.operands[first + attribute(op, "axis")]


@_rule("ash.writable")
def _writable(op: Op, operands: list[Value]) -> Value | None:
    base = base_of(operands[0])
    if made_by(base, "ash.to_buffer"):
        return Builder.before(op).flag(True)
    return None if base == operands[0] else Builder.before(op).value(op.name, [base], types.FLAG)


@_rule("ash.like")
def _like(op: Op, operands: list[Value]) -> Value | None:
    return operands[0] if type_of(op.result).rank < 2 else None


@_rule("ash.in_order")
def _in_order(op: Op, operands: list[Value]) -> Value | None:
    already = attribute(op, "order") == "C" and any(
        made_by(operands[0], name) for name in ("ash.matmul", "ash.packed_matmul")
    )
    return operands[0] if already or type_of(op.result).rank < 2 else None


def base_of(ref: Value) -> Value:
    """The ref that a chain of views starts from."""
    while (op := producer(ref)) is not None and op.name in ("ash.view", "ash.part"):
        ref = op.operands[0]
    return ref
