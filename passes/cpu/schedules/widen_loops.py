"""`widen-loops`: a loop over elements whose iterations are independent also gets a kernel.

The kernel runs if the loop is long enough and its arrays prove to be apart. Both arms of a branch
are computed, which is harmless as long as neither touches an element that the iteration would not.
"""

from __future__ import annotations

from functools import reduce

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import (
    Op,
    Value,
    ancestors,
    blocks_of,
    body,
    captures,
    constant_of,
    functions,
    ops_of,
    producer,
    terminator,
    walk,
)
from anyshape.dialect.builder import Builder
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.types import is_ref, type_of
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.cpu.schedules.elements import Element, Sum, always_touched, element_of
from anyshape.passes.cpu.schedules.independence import Iterations
from anyshape.passes.kernels.anatomy import host_loops, instructions
from anyshape.passes.structure import LOOPS, hoist_invariants

_ALLOWED = frozenset(ELEMENTWISE).union(
    ("ash.constant", "ash.view", "ash.load", "ash.store", "ash.guard", "scf.if", "scf.yield")
)
_LAUNCH = 800  # scalar instructions that a launch has to save
_LEAST_ITERATIONS = 16


def widen_loops(module: ir.Module) -> bool:
    """Says whether it changed anything."""
    changed = False
    for function in functions(module):
        aliases = None
        for loop in filter(_is_plain, host_loops(body(function), nested=True)):
            hoist_invariants(loop)
            aliases = aliases or Aliases(function)
            iterations = Iterations(loop, aliases)
            if iterations.written and iterations.are_independent() and _can_widen(loop):
                _widen(loop, iterations)
                changed = True
    return changed


def _is_plain(loop: Op) -> bool:
    if loop.name != "scf.for" or len(loop.results) or constant_of(loop.operands[2]) != 1:
        return False
    stop = constant_of(loop.operands[1])
    return (not isinstance(stop, int) or stop >= _LEAST_ITERATIONS) and all(
        op.name in _ALLOWED for op in walk(loop)[1:]
    )


def _is_invariant(value: Value, loop: Op, inside: set[Op]) -> bool:
    op = producer(value)
    return value != body(loop).arguments[0] if op is None else op not in inside


def _can_widen(loop: Op) -> bool:
    ops = walk(loop)[1:]
    inside = set(ops)
    for op in ops:
        if op.name == "ash.guard" and not _is_invariant(op.operands[0], loop, inside):
            return False
        if any(map(is_ref, op.results)) and (
            op.name != "ash.view" or type_of(op.result).rank or producer(op.operands[0]) in inside
        ):
            return False
    touched = always_touched(body(loop), ("ash.load", "ash.store"), inside)
    stored: dict[Value, Element] = {}
    for access in (op for op in ops if op.name in ("ash.load", "ash.store")):
        element = element_of(access, inside)
        if element not in touched or stored.get(element.ref, element) != element:
            return False
        if access.name == "ash.store":
            stored[element.ref] = element
    return True


def _widen(loop: Op, iterations: Iterations) -> None:
    host, (first, stop, _) = Builder.after(loop), loop.operands
    work = sum(instructions(op) or op.name == "scf.if" for op in walk(loop)) + 1
    count = host.apply("subtract", stop, first)
    is_long = host.apply("less_equal", host.size(max(_LAUNCH // work, _LEAST_ITERATIONS)), count)
    for guard in (op for op in walk(loop) if op.name == "ash.guard"):
        is_long = host.apply("bitwise_and", is_long, guard.operands[0])
    around = [op for op in ancestors(loop) if op.name in LOOPS]
    if around and iterations.bases <= set(captures(around[0])):  # then the test moves out of it
        fits = host.apply("bitwise_and", is_long, iterations.test(host))
    else:
        [fits] = host.branch(
            is_long, [types.FLAG], lambda: [iterations.test(host)], lambda: [is_long]
        )

    def kernel() -> None:
        op = host.op("ash.kernel", [count], regions=1, ordered=False)
        op.attributes["long"] = ir.UnitAttr.get()
        _Body(loop, op).build()
        loaded, stored = (
            {access.operands[0] for access in walk(op) if access.name == name}
            for name in ("ash.load", "ash.store")
        )
        if loaded & stored:
            op.attributes["in_place"] = ir.UnitAttr.get()

    loop.attributes["fallback"] = ir.UnitAttr.get()
    host.branch(fits, [], kernel, lambda: host.move(loop))
    for outer in around:
        hoist_invariants(outer)


class _Body:
    """Follows an iteration, and stores each element once at its end."""

    def __init__(self, loop: Op, kernel: Op) -> None:
        self._loop, self._host = loop, Builder.before(kernel)
        self._inside = set(walk(loop)[1:])
        block = self._host.new_block(kernel, 0, [types.SIZE])
        self._builder = Builder(ir.InsertionPoint(block), loop.location)
        self._counter, self._index = body(loop).arguments[0], block.arguments[0]
        self._mapping = {self._counter: self._place(frozenset({(self._counter, 1)}))}

    def build(self) -> None:
        stored: dict[Element, Value] = {}
        self._follow(body(self._loop), stored)
        for element, value in stored.items():
            self._builder.op("ash.store", [element.ref, value, *map(self._place, element.indices)])
        self._builder.end()

    def _mapped(self, value: Value) -> Value:
        return self._mapping.get(value, value)

    def _place(self, index: Sum) -> Value:
        host, terms = self._host, dict(index)
        step = terms.pop(self._counter, 0)
        start, varying = host.multiply(self._loop.operands[0], step), []
        for value, times in terms.items():
            if value is not None and producer(value) in self._inside:
                varying.append(self._builder.multiply(self._mapped(value), times))
            else:
                start = host.add(start, host.multiply(1 if value is None else value, times))
        place = host.size(start)
        if step:
            place = self._builder.value(
                "ash.position", [place, host.size(step), self._index], types.SIZE
            )
        return self._builder.size(reduce(self._builder.add, varying, place))

    def _content(self, element: Element, stored: dict[Element, Value]) -> Value:
        if element in stored:
            return stored[element]
        kind = types.scalar(type_of(element.ref).dtype)
        return self._builder.value(
            "ash.load", [element.ref, *map(self._place, element.indices)], kind
        )

    def _follow(self, block: ir.Block, stored: dict[Element, Value]) -> list[Value]:
        for op in ops_of(block)[:-1]:
            self._builder.location = op.location
            if op.name == "ash.load":
                self._mapping[op.result] = self._content(element_of(op, self._inside), stored)
            elif op.name == "ash.store":
                stored[element_of(op, self._inside)] = self._mapped(op.operands[1])
            elif op.name == "scf.if":
                self._branch(op, stored)
            elif op.name not in ("ash.view", "ash.guard"):
                self._builder.clone(op, self._mapping)
        return list(map(self._mapped, terminator(block).operands))

    def _branch(self, op: Op, stored: dict[Element, Value]) -> None:
        arms = [dict(stored), dict(stored)]
        yields = list(map(self._follow, blocks_of(op), arms))
        condition = self._mapped(op.operands[0])
        for result, *pair in zip(op.results, *yields, strict=True):
            self._mapping[result] = self._builder.apply("select", condition, *pair)
        for element in arms[0] | arms[1]:
            pair = [self._content(element, arm) for arm in arms]
            stored[element] = self._builder.apply("select", condition, *pair)
