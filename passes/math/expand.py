"""The pass that rewrites constants and scalar elementwise ops into upstream ops."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from mlir import ir

from anyshape.dialect.access import Op, Value, block_of, constant_of, walk
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.types import DType, Form, type_of
from anyshape.passes.math import (  # noqa: F401  (importing them fills the table of rules)
    complex_arithmetic,
    complex_functions,
    error_functions,
    exponentials,
    floats,
    gamma,
    integers,
    inverse_trigonometry,
    logarithms,
    magnitudes,
    powers,
    trigonometry,
)
from anyshape.passes.math.casts import cast, convert
from anyshape.passes.math.recording import Emitter, Node, Step, prune, recording
from anyshape.passes.math.rules import RULES, Number
from anyshape.passes.math.scalar import F16, F32, Complex, Scalar, constant, sized, step

_CONVERSION = "builtin.unrealized_conversion_cast"

# These only move bits, so they need not widen f16.
_BIT_MOVES = frozenset(
    {"select", "negative", "absolute", "copysign", "signbit", "nextafter", "to_bits"}
)


@dataclass
class _Block:
    """What the expansions in one block share."""

    computed: dict[tuple[object, ...], Any] = field(default_factory=dict)
    constants: dict[Node, Value] = field(default_factory=dict)


@dataclass
class _Expansion:
    op: Op
    block: _Block
    steps: list[Step]
    result: Number
    escapes: bool = False  # to an op that stays


def expand_math(module: ir.Module) -> None:
    """Expands in place. An op whose result is not needed leaves nothing behind."""
    expansions = _record([op for op in walk(module.operation) if _is_scalar_math(op)])
    for expansion in reversed(expansions):
        if expansion.escapes:
            for part in _parts(expansion.result):
                part.needed = True
        prune(expansion.steps)
    replacements = [_emit(expansion) for expansion in expansions]
    for expansion, value in zip(reversed(expansions), reversed(replacements), strict=True):
        if value is not None:
            expansion.op.result.replace_all_uses_with(value)
        expansion.op.erase()


def _is_scalar_math(op: Op) -> bool:
    name = op.name
    return name == "ash.constant" or (
        name in ELEMENTWISE and type_of(op.result).form is Form.SCALAR
    )


def _parts(number: Number) -> tuple[Scalar, ...]:
    return number if isinstance(number, Complex) else (number,)


def _record(ops: list[Op]) -> list[_Expansion]:
    blocks: dict[ir.Block, _Block] = {}
    numbers: dict[Value, Number] = {}
    given: dict[Value, Scalar] = {}
    expansions = []
    for op in ops:
        place = block_of(op)
        block = blocks.get(place) or blocks.setdefault(place, _Block())
        with recording(block.computed) as steps:
            operands = [
                numbers[value] if value in numbers else _take(value, given) for value in op.operands
            ]
            result = numbers[op.result] = _expand(op, operands)
        expansions.append(_Expansion(op, block, steps, result))
    expanded = set(ops)
    for expansion in expansions:
        users = (use.owner.operation for use in expansion.op.result.uses)
        expansion.escapes = not expanded.issuperset(users)
    return expansions


def _take(value: Value, given: dict[Value, Scalar]) -> Number:
    """A value from an op that stays, as signless or real parts."""
    dtype = type_of(value).dtype
    if value not in given:
        given[value] = Scalar(dtype)
        given[value].value = value
    whole = given[value]
    if dtype.kind == "c":
        part = sized("f", dtype.itemsize // 2)
        return Complex(step("complex.re", whole, dtype=part), step("complex.im", whole, dtype=part))
    return step(_CONVERSION, whole) if dtype.kind == "u" else whole


def _expand(op: Op, operands: list[Number]) -> Number:
    dtype = type_of(op.result).dtype
    if not operands:
        return _literal(constant_of(op.result), dtype)
    name, last = ELEMENTWISE[op.name].name, operands[-1]
    if name == "cast":
        return cast(last, dtype)
    if isinstance(last, Complex):
        return RULES[name, "c"](*operands)
    if last.dtype == F16 and name not in _BIT_MOVES:
        widened = [cast(operand, F32) for operand in operands]
        result = (floats.HALF_RULES.get(name) or RULES[name, "f"])(*widened)
        assert isinstance(result, Scalar)
        return convert(result, dtype)
    return RULES[name, last.dtype.kind](*operands)


def _literal(number: Any, dtype: DType) -> Number:
    if dtype.kind != "c":
        return constant(number, dtype)
    part = sized("f", dtype.itemsize // 2)
    return Complex(constant(number.real, part), constant(number.imag, part))


def _emit(expansion: _Expansion) -> Value | None:
    """Creates the ops, and gives the result in its original type if that is needed."""
    if not expansion.steps and not expansion.escapes:
        return None
    op = expansion.op
    emitter = Emitter(ir.InsertionPoint(op), op.location, expansion.block.constants)
    emitter.emit(expansion.steps)
    if not expansion.escapes:
        return None
    values = [emitter.value_of(part) for part in _parts(expansion.result)]
    kind = type_of(op.result).dtype.kind
    if kind not in "uc":
        return values[0]
    name = "complex.create" if kind == "c" else _CONVERSION
    return emitter.create(name, values, [op.result.type]).result
