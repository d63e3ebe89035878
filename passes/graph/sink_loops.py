"""`sink-loops`: a loop whose iterations are elementwise over one domain becomes a loop over
tensors.

`fuse` puts such a loop inside a kernel, where its state stays in registers. The original loop
stays in front with only its scalar work and guards, and is dead if it has none.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, body, ops_of, own_effect, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.ops import Effect
from anyshape.dialect.types import is_ref, is_tensor, type_of
from anyshape.dialect.usedef import home, made_by, replace, uses
from anyshape.dialect.views import Shapes
from anyshape.passes.analysis.aliases import Aliases
from anyshape.passes.graph.folding import base_of
from anyshape.passes.graph.idle_exits import exiting_loop
from anyshape.passes.guards.order import is_our_limit
from anyshape.passes.structure import hoist_invariants, passed

_POINTWISE = frozenset({*ELEMENTWISE, "ash.like", "ash.in_order", "ash.fill", "arith.bitcast"})
_CHECKS = ("ash.guard", "ash.reserve")


def sink_loops(function: Op) -> bool:
    for loop in [op for op in walk(function) if op.name == "scf.while"]:
        _drop_idle_exit(function, loop)
    aliases, changed = None, False
    for loop in [op for op in walk(function) if op.name == "scf.for"]:
        if any(len(op.regions) for op in ops_of(body(loop))):
            continue
        hoist_invariants(loop)
        aliases = aliases or Aliases(function)
        if plan := _Plan(loop).judged(aliases):
            plan.rewrite()
            aliases, changed = None, True
    return changed


def _drop_idle_exit(function: Op, loop: Op) -> None:
    """Only if the loop is then certain to sink."""
    exiting = exiting_loop(loop)
    if exiting is None:
        return
    plain = exiting.without_exit()
    hoist_invariants(plain)
    plan = _Plan(plain).judged(Aliases(function))
    if plan is None or plan.suspects:
        plain.erase()
        return
    for slot, result in zip(exiting.slots, plain.results, strict=True):
        loop.results[slot].replace_all_uses_with(result)
    loop.erase()


@dataclass
class _Plan:
    loop: Op
    invariant: list[Op] = field(default_factory=list)  # the same on every iteration
    varying: list[Op] = field(default_factory=list)
    written: list[Value] = field(default_factory=list)
    domain: list[Value] = field(default_factory=list)
    suspects: list[tuple[Value, Value]] = field(default_factory=list)  # must not overlap
    needs_an_iteration: bool = False

    def judged(self, aliases: Aliases) -> _Plan | None:
        *ops, end = ops_of(body(self.loop))
        self.written = list(dict.fromkeys(op.operands[0] for op in ops if op.name == "ash.write"))
        creations = [made_by(value, "ash.to_buffer") for value in end.operands if is_ref(value)]
        if not self._split(ops) or not self._renames_only(creations) or not self._one_domain():
            return None
        may_fail = any(op.name in _CHECKS and not is_our_limit(op) for op in ops)
        if may_fail and any(map(aliases.may_be_given, self.written)):
            return None  # the iterations before a bad one have to make their writes
        read = [op.operands[0] for op in self.invariant if op.name == "ash.read"]
        read += filter(is_ref, passed(self.loop))
        pairs = [*itertools.combinations(self.written, 2), *itertools.product(self.written, read)]
        self.suspects = [pair for pair in dict.fromkeys(pairs) if aliases.may_overlap(*pair)]
        if any(base_of(a) == base_of(b) for a, b in self.suspects):
            return None
        if any(home(ref) == body(self.loop) for pair in self.suspects for ref in pair):
            return None
        self.needs_an_iteration = (
            bool(creations or self.suspects) or not self._is_safe_without_iterations()
        )
        return self

    def _split(self, ops: list[Op]) -> bool:
        arguments = list(body(self.loop).arguments)
        changing = set(arguments)
        state = {*self.written, *arguments}
        for op in ops:
            name, operands = op.name, list(op.operands)
            if name in _CHECKS:
                continue
            if name == "ash.read" and operands[0] in state:
                fits = changing.isdisjoint(operands[1:])
            elif name == "ash.write":
                fits = operands[0] not in changing
            elif name == "ash.to_buffer":
                fits = True
            elif changing.isdisjoint(operands):
                if own_effect(name) not in (Effect.NONE, Effect.READ):
                    return False
                self.invariant.append(op)
                continue
            else:
                fits = name in _POINTWISE
                fits = fits and (name != "ash.fill" or changing.isdisjoint(operands[1:]))
            memory = name in ("ash.read", "ash.write", "ash.to_buffer")
            if not fits or (memory and not type_of(operands[0]).rank):
                return False
            changing.update(op.results)
            self.varying.append(op)
        return True

    def _renames_only(self, creations: list[Op | None]) -> bool:
        """Whether each carried array is new on every iteration, and no other array is made."""
        made = [op for op in self.varying if op.name == "ash.to_buffer"]
        single = all(len(uses(creation.result)) == 1 for creation in made)
        return single and all(creations) and set(creations) == set(made)

    def _one_domain(self) -> bool:
        shapes = Shapes()
        tensors = [v for op in self.varying for v in (*op.results, *op.operands) if is_tensor(v)]
        stored = [
            op.operands[-1] for op in self.varying if op.name in ("ash.write", "ash.to_buffer")
        ]
        reads = [op.result for op in self.varying if op.name == "ash.read"]
        if not stored or len({type_of(tensor).rank for tensor in tensors}) != 1:
            return False
        self.domain = shapes(stored[0])
        return all(shapes(value) == self.domain for value in stored + reads)

    def _is_safe_without_iterations(self) -> bool:
        """The body may rely on facts that creation only if it runs, such as equal sizes."""
        shapes = Shapes()
        if any(op.name != "ash.fill" for op in self.invariant):
            return False
        creations = [made_by(ref, "ash.to_buffer") for ref in self.written]
        tensors = [value for op in self.varying for value in op.operands if is_tensor(value)]
        tensors += [creation.operands[0] for creation in creations if creation is not None]
        return all(creations) and all(shapes(tensor) == self.domain for tensor in tensors)

    def rewrite(self) -> None:
        loop, builder = self.loop, Builder.before(self.loop)
        if not self.needs_an_iteration:
            replace(loop, self._sunk(builder))
            return
        worthwhile = builder.apply("less", loop.operands[0], loop.operands[1])
        for pair in self.suspects:
            apart = builder.apply("invert", builder.value("ash.overlaps", pair, types.FLAG))
            worthwhile = builder.apply("bitwise_and", worthwhile, apart)

        def as_written() -> list[Value]:
            return list(builder.clone(loop, {}).results) if self.suspects else passed(loop)

        kinds = list(loop.results.types)
        replace(loop, builder.branch(worthwhile, kinds, lambda: self._sunk(builder), as_written))

    def _sunk(self, builder: Builder) -> list[Value]:
        loop, iterations = self.loop, body(self.loop)
        results = self._scalar_loop(builder)
        mapping: dict[Value, Value] = {}
        builder.clone_all(self.invariant, mapping)
        domain = [mapping.get(size, size) for size in self.domain]
        index, *arguments = iterations.arguments
        state = [*arguments, *self.written]

        def initial(name: Value, value: Value) -> Value:
            if not is_ref(value):
                return value
            if any(op.name == "ash.read" for op, _ in uses(name)) or name in self.written:
                return builder.read(mapping.get(value, value), domain)
            unused = builder.value("ash.undefined", [], types.scalar(type_of(value).dtype))
            return builder.fill(unused, domain)

        def iteration(number: Value, values: list[Value]) -> list[Value]:
            current = dict(zip(state, values, strict=True))
            inner = mapping | {index: number} | {k: v for k, v in current.items() if not is_ref(k)}
            for op in self.varying:
                last = inner.get(op.operands[-1], op.operands[-1])
                if op.name == "ash.read":
                    inner[op.result] = current[op.operands[0]]
                elif op.name == "ash.write":
                    current[op.operands[0]] = last
                elif op.name == "ash.to_buffer":
                    inner[op.result] = last
                else:
                    builder.clone(op, inner)
            following = [inner.get(value, value) for value in ops_of(iterations)[-1].operands]
            return following + [current[ref] for ref in self.written]

        first = list(map(initial, state, [*passed(loop), *self.written]))
        final = builder.count(list(loop.operands)[:3], first, iteration)
        for ref, value in zip(self.written, final[len(arguments) :], strict=True):
            builder.op("ash.write", [mapping.get(ref, ref), value])
        return [
            builder.to_buffer(value) if is_ref(result) else result
            for result, value in zip(results, final, strict=False)
        ]

    def _scalar_loop(self, builder: Builder) -> list[Value]:
        """A copy of the loop without its work on arrays, which it carries unchanged."""
        iterations = body(self.loop)
        *ops, end = ops_of(iterations)
        on_arrays = {
            op for op in self.varying if any(type_of(v).rank for v in (*op.operands, *op.results))
        }

        def iteration(number: Value, values: list[Value]) -> list[Value]:
            mapping = dict(zip(iterations.arguments, [number, *values], strict=True))
            for op in ops:
                if op not in on_arrays:
                    builder.clone(op, mapping)
            pairs = zip(end.operands, values, strict=True)
            return [old if is_ref(old) else mapping.get(new, new) for new, old in pairs]

        return builder.count(list(self.loop.operands)[:3], passed(self.loop), iteration)
