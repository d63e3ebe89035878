"""Use-def chains: where a value comes from, what uses it, and how to change that."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from mlir import ir

from anyshape.dialect.access import Number, Op, Value, block_of, blocks_of, walk
from anyshape.dialect.types import type_of


def producer(value: Value) -> Op | None:
    owner = value.owner
    return None if isinstance(owner, ir.Block) else owner.operation


def made_by(value: Value, name: str) -> Op | None:
    """The op that defines `value`, if it has this name."""
    op = producer(value)
    return op if op is not None and op.name == name else None


def home(value: Value) -> ir.Block:
    """The block in which `value` is defined."""
    owner = value.owner
    return owner if isinstance(owner, ir.Block) else block_of(owner.operation)


def uses(value: Value) -> list[tuple[Op, int]]:
    return [(use.owner.operation, use.operand_number) for use in value.uses]


def is_used(value: Value) -> bool:
    return next(iter(value.uses), None) is not None


def captures(root: Op) -> list[Value]:
    """The values from outside that the regions of `root` use, in order of first use."""
    inside: set[Value] = set()
    found: dict[Value, None] = {}
    for op in walk(root):
        if op != root:
            found.update((operand, None) for operand in op.operands if operand not in inside)
            inside.update(op.results)
        for block in blocks_of(op):
            inside.update(block.arguments)
    return list(found)


def constant_of(value: Value) -> Number | None:
    op = made_by(value, "ash.constant")
    if op is None:
        return None
    stored: Any = op.attributes["value"]
    dtype = type_of(value).dtype
    if dtype.kind == "c":
        return complex(*stored)
    if dtype.kind == "f":
        return float(stored.value)
    if dtype.kind == "b":
        return bool(stored.value)
    return int(stored.value) % 2**64 if dtype.kind == "u" else int(stored.value)


def replace(op: Op, values: Iterable[Value]) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


def redirect(users: Iterable[list[tuple[Op, int]]], values: Iterable[Value]) -> None:
    """Gives each list from `uses` a new value. Uses that have been made since keep the old one."""
    for ports, value in zip(users, values, strict=True):
        for user, port in ports:
            user.operands[port] = value
