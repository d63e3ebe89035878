"""Recognises a kernel that takes a softmax of each row, however that was written."""

from __future__ import annotations

import math
from typing import NamedTuple

from mlir import ir

from anyshape.dialect.access import Op, Value, attribute, attributes, body, ops_of, walk, yields
from anyshape.dialect.types import DType, type_of
from anyshape.dialect.usedef import constant_of, home, made_by, producer, uses
from anyshape.passes.analysis.accesses import indices_of
from anyshape.passes.structure import dependents


class Softmax(NamedTuple):
    """It stores `exp(score - top)`, multiplied or divided by numbers that are the same all along
    the row. `top` is the greatest of the scores and the floors."""

    length: Value
    scores: ir.Block  # which yields the score for an index
    floors: list[Value]
    top: Value
    total: Value  # of the exponentials
    factors: list[tuple[str, Value]]  # each with its op
    before: list[Op]  # a row's other work, that needs neither `top` nor `total`
    after: list[Op]  # and that does


def softmax_of(kernel: Op, store: Op) -> Softmax | None:
    loops = [op for op in walk(kernel)[1:] if len(op.regions)]
    names = ["ash.reduction", "ash.reduction", "ash.forall"]
    if [op.name for op in loops] != names or any(op.parent != kernel for op in loops):
        return None
    peak, adding, storing = loops
    starts = [(attribute(op, "kind"), constant_of(op.operands[0])) for op in (peak, adding)]
    shapes = {tuple(op.operands)[len(op.results) :] for op in loops}
    if starts != [("maximum", -math.inf), ("add", 0)] or [len(each) for each in shapes] != [1]:
        return None
    if store.parent != storing or indices_of(store)[-1] != body(storing).arguments[0]:
        return None
    term, factors = _unscaled(store.operands[1], body(storing))
    summed = _before_widening(yields(body(adding))[0])
    exponential = made_by(summed, "ash.exp")
    difference = exponential and made_by(exponential.operands[0], "ash.subtract")
    if difference is None or type_of(summed).dtype.kind != "f":
        return None
    (score, top), numbers = difference.operands, _numbered(loops)
    pairs = (_before_widening(term), summed), (score, _before_widening(yields(body(peak))[0]))
    if any(a not in numbers or numbers[a] != numbers.get(b) for a, b in pairs):
        return None
    if (way := _way_to_top(peak.result, top)) is None or home(top) != body(kernel):
        return None
    floors = [v for op in way for v in op.operands if producer(v) not in {peak, *way}]
    others = [op for op in ops_of(body(kernel))[:-1] if op not in {*loops, *way}]
    after = dependents(others, {top, adding.result})
    if any(producer(floor) in {adding, *after} for floor in floors):
        return None
    before = [op for op in others if op not in after]
    return Softmax(peak.operands[1], body(peak), floors, top, adding.result, factors, before, after)


def _unscaled(value: Value, loop: ir.Block) -> tuple[Value, list[tuple[str, Value]]]:
    """What a value is made from, by factors from outside the loop and casts to narrower floats."""
    op = producer(value)
    if op is None or home(value) != loop or type_of(value).dtype.kind != "f":
        return value, []
    if op.name == "ash.cast" and _widens(type_of(value).dtype, type_of(op.operands[0]).dtype):
        return _unscaled(op.operands[0], loop)
    for side in {"ash.multiply": (0, 1), "ash.divide": (0,)}.get(op.name, ()):
        if home(factor := op.operands[1 - side]) != loop:
            term, factors = _unscaled(op.operands[side], loop)
            return term, [*factors, (op.name, factor)]
    return value, []


def _widens(narrow: DType, wide: DType) -> bool:
    return narrow.kind == wide.kind == "f" and narrow.itemsize < wide.itemsize


def _before_widening(value: Value) -> Value:
    cast = made_by(value, "ash.cast")
    is_wider = cast and _widens(type_of(cast.operands[0]).dtype, type_of(value).dtype)
    return _before_widening(cast.operands[0]) if cast and is_wider else value


def _numbered(loops: list[Op]) -> dict[Value, int]:
    """Values of these loops that have one number are equal at equal indices."""
    numbers = dict.fromkeys((body(loop).arguments[0] for loop in loops), -1)
    keys: dict[tuple[object, ...], int] = {}
    for op in (op for loop in loops for op in ops_of(body(loop)) if len(op.results) == 1):
        operands = [numbers.get(value, value) for value in op.operands]
        key = (op.name, op.result.type, *attributes(op).items(), *operands)
        numbers[op.result] = keys.setdefault(key, len(keys))
    return numbers


def _way_to_top(peak: Value, top: Value) -> list[Op] | None:
    """The ops by which the greatest score becomes `top`, if nothing else needs it on the way."""
    way: list[Op] = []
    while peak != top:
        users = [user for user, _ in uses(peak)]
        is_narrowed = not way and type_of(peak).dtype != type_of(top).dtype
        if [user.name for user in users] != ["ash.cast" if is_narrowed else "ash.maximum"]:
            return None
        way += users
        peak = users[0].result
    return way
