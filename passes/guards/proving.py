"""Drops the guards that follow from earlier ones, from branches taken and from loop bounds."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from mlir import ir

from anyshape.dialect import dims
from anyshape.dialect.access import Op, Value, blocks_of, body, constant_of, ops_of, producer
from anyshape.dialect.dims import Condition, Size
from anyshape.dialect.facts import Facts
from anyshape.dialect.scoped import ScopedDict
from anyshape.dialect.types import I64, type_of

_DEEPEST = 8  # below this, a value is just a symbol
_WIDEST = 16

_ARITHMETIC: dict[str, Callable[[Size, Size], Size]] = {
    "ash.add": operator.add,
    "ash.subtract": operator.sub,
    "ash.multiply": operator.mul,
}
_EXTREMES = {"ash.minimum": dims.minimum, "ash.maximum": dims.maximum}
_COMPARISONS = {"ash.less": "lt", "ash.less_equal": "le", "ash.equal": "eq", "ash.not_equal": "ne"}
_CONNECTIVES = {"ash.bitwise_and": dims.all_of, "ash.bitwise_or": dims.any_of}


def drop_proven_guards(function: Op) -> bool:
    """Says whether there was any."""
    prover = _Prover()
    prover.block(body(function))
    return prover.changed


class _Prover:
    def __init__(self) -> None:
        self._algebra = dims.Algebra()
        self._known: ScopedDict[Any, Any] = ScopedDict()  # facts, and what values mean under them
        self._facts = Facts(self._known)
        self.changed = False

    def block(self, block: ir.Block) -> None:
        for op in ops_of(block):
            if op.name == "ash.guard":
                holds = self._condition(op.operands[0], _DEEPEST)
                if self._facts.prove(holds):
                    op.erase()
                    self.changed = True
                else:
                    self._facts.assume(holds)
            elif op.name.startswith("scf."):
                for index, inner in enumerate(blocks_of(op)):
                    with self._known.scope():
                        self._facts.assume(self._on_entry(op, index))
                        self.block(inner)

    def _on_entry(self, op: Op, region: int) -> Condition:
        if op.name == "scf.if":
            taken = self._condition(op.operands[0], _DEEPEST)
            return dims.negation(taken) if region else taken
        if op.name != "scf.for":
            return True
        first, stop = (self._size(bound, _DEEPEST) for bound in list(op.operands)[:2])
        index = self._size(body(op).arguments[0], 0)
        return dims.all_of(dims.le(first, index), dims.lt(index, stop))

    def _condition(self, flag: Value, depth: int) -> Condition:
        if ("means", flag) not in self._known:
            self._known["means", flag] = self._read_condition(flag, depth - 1)
        found: Condition = self._known["means", flag]
        return found

    def _read_condition(self, flag: Value, depth: int) -> Condition:
        op, truth = producer(flag), constant_of(flag)
        if truth is not None:
            return bool(truth)
        if op is not None and depth > 0:
            if op.name in _CONNECTIVES:
                return _CONNECTIVES[op.name](*(self._condition(v, depth) for v in op.operands))
            if op.name == "ash.invert":
                return dims.negation(self._condition(op.operands[0], depth))
            if op.name in _COMPARISONS and type_of(op.operands[0]).dtype == I64:
                a, b = (self._size(value, depth) for value in op.operands)
                return dims.compare(_COMPARISONS[op.name], a, b)
        return dims.ne(self._algebra.symbol(0, 1), 0)

    def _size(self, value: Value, depth: int) -> Size:
        if ("means", value) not in self._known:
            self._known["means", value] = self._read_size(value, depth - 1)
        found: Size = self._known["means", value]
        return found

    def _read_size(self, value: Value, depth: int) -> Size:
        op, number = producer(value), constant_of(value)
        if isinstance(number, int):
            return number
        if op is not None and op.name == "ash.dim":
            return self._algebra.symbol(0, dims.MAX_SIZE)
        if op is not None and depth > 0 and (op.name in _ARITHMETIC or op.name in _EXTREMES):
            a, b = (self._size(operand, depth) for operand in op.operands)
            exact = (_ARITHMETIC.get(op.name) or _EXTREMES[op.name])(a, b)
            low, high = self._facts.bounds(exact)
            # The op wraps around, and the algebra does not.
            if low >= dims.INT_MIN and high <= dims.INT_MAX and dims.term_count(exact) <= _WIDEST:
                return exact
        return self._algebra.symbol()
