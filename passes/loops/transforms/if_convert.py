"""If-conversion: branches become selects and masks, so that iterations can run side by side."""

from __future__ import annotations

from itertools import takewhile

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, blocks_of, body, ops_of, terminator, walk
from anyshape.dialect.builder import Builder, to_attribute
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.scoped import ScopedDict
from anyshape.dialect.usedef import (
    constant_of,
    home,
    is_used,
    made_by,
    producer,
    redirect,
    replace,
    uses,
)
from anyshape.passes import structure
from anyshape.passes.analysis.accesses import ACCESSES, Element, defined_in, element_of
from anyshape.passes.analysis.dependences import is_in_range
from anyshape.passes.analysis.indices import ranges_of
from anyshape.passes.analysis.uniformity import is_uniform
from anyshape.passes.guards.order import CHECKS, has_checks
from anyshape.passes.kernels.anatomy import INNER_LOOPS, instructions
from anyshape.passes.kernels.building import load
from anyshape.passes.kernels.reductions import Accumulator, with_accumulator

_WORTH_SKIPPING = 40  # instructions
# A point that comes after a failed one may never end, and Python would not have started it.
MAX_SPECULATED = 1 << 24  # iterations of an inner loop

Mask = Value | None  # None is true


def branches_to_selects(root: Op) -> None:
    """For the results of branches that are light arithmetic."""
    for op in reversed([op for op in walk(root) if op.name == "scf.if"]):
        if sum(map(instructions, walk(op))) < _WORTH_SKIPPING:
            _move_out_of(op)
        arms, builder = blocks_of(op), Builder.before(op)
        yielded = (terminator(arm).operands for arm in arms)
        for result, *pair in zip(op.results, *yielded, strict=False):
            if not any(home(value) in arms for value in pair):
                result.replace_all_uses_with(select(builder, op.operands[0], *pair))


def _move_out_of(branch: Op) -> None:
    """Its arithmetic, the loads that are safe, and a store to one element that ends both arms."""
    arms = blocks_of(branch)
    for arm in arms:
        for op in takewhile(
            lambda op: structure.is_speculable(op) or op.name == "ash.load", ops_of(arm)
        ):
            is_free = not any(home(value) == arm for value in op.operands)
            if is_free and (op.name != "ash.load" or is_in_range(op, branch)):
                op.move_before(branch)
    structure.hoist_invariants(branch)
    last = [op for arm in arms for op in ops_of(arm)[-2:-1] if op.name == "ash.store"]
    is_free = not any(home(value) in arms for op in last for value in op.operands)
    if len(last) == 2 and is_free and element_of(last[0]) == element_of(last[1]):
        after, values = Builder.after(branch), (op.operands[1] for op in last)
        last[0].operands[1] = select(after, branch.operands[0], *values)
        after.move(last[0])
        last[1].erase()


def select(builder: Builder, flag: Value, if_true: Value, if_false: Value) -> Value:
    """In the plainest form, which is the one that the analysis of reductions knows."""
    if if_true == if_false or made_by(if_false, "ash.undefined"):
        return if_true
    if made_by(if_true, "ash.undefined"):
        return if_false
    if negation := made_by(flag, "ash.invert"):
        return select(builder, negation.operands[0], if_false, if_true)
    for taken, other, is_taken in ((if_true, if_false, True), (if_false, if_true, False)):
        if isinstance(truth := constant_of(taken), bool):
            side = flag if truth == is_taken else builder.apply("invert", flag)
            return builder.apply("bitwise_or" if truth else "bitwise_and", side, other)
    if (inner := made_by(if_true, "ash.select")) and inner.operands[2] == if_false:
        flag, if_true = builder.all_of(flag, inner.operands[0]), inner.operands[1]
    return builder.apply("select", flag, if_true, if_false)


def if_convert(kernel: Op) -> Op:
    """Leaves only control flow that all lanes take together, and gives the kernel.

    A guard cannot raise there. It stops its own point, and one after the kernel sums them up.
    """
    builder = Builder.after(kernel)
    kernel, is_good = _Converter(kernel).parallel(kernel, None)
    if is_good is not None:
        speculate(builder, is_good)
    return kernel


def speculate(builder: Builder, flag: Value) -> None:
    """A guard for a fast version, whose failure only sends the work back to the original."""
    builder.op("ash.guard", [flag], error="AssertionError", message="", speculative=True)


def _both(builder: Builder, a: Mask, b: Mask) -> Mask:
    return b if a is None else a if b is None else builder.apply("bitwise_and", a, b)


class _Converter:
    """`mask` says which lanes' paths lead to an op, and `good` which have failed no guard."""

    def __init__(self, kernel: Op) -> None:
        ops, inside = walk(kernel), defined_in(kernel)
        counters = {body(op).arguments[0] for op in ops if op.name == "scf.for"}
        tests = (op.operands[0] for op in ops if op.name == "scf.if")
        self._uniform = {flag for flag in tests if is_uniform(flag, inside, counters)}
        self._given_up: Value | None = None  # a flag in memory, for all threads
        if has_checks(kernel) and any(op.name == "scf.while" for op in ops):
            kind = types.ref(types.BOOL, 0)
            self._given_up = Builder.before(kernel).value("ash.alloc", [], kind, zeroed=True)
        self._wrapped: set[Op] = set()
        self._inside, self._counters = inside, {c for op in ops for c, _, _ in ranges_of(op)}
        self._of_floats: set[Mask] = {None}  # values of `good` that say nothing about any index
        self._touched: ScopedDict[Element, None] = ScopedDict()  # by all lanes, on the way here

    def block(self, block: ir.Block, mask: Mask, good: Mask) -> Mask:
        with self._touched.scope():
            for op in ops_of(block):
                builder = Builder.before(op)
                if op.name in CHECKS:
                    holds = op.operands[0]
                    if mask is not None:
                        holds = builder.apply("bitwise_or", builder.apply("invert", mask), holds)
                    is_of_floats = good in self._of_floats and tests_floats(op.operands[0])
                    good = _both(builder, good, holds)
                    self._of_floats.update([good] * is_of_floats)
                    op.erase()
                elif op.name in ACCESSES:
                    self._access(op, mask, good)
                elif op.name == "scf.if":
                    good = self._branch(op, mask, good)
                elif len(op.regions) and good is not None and op not in self._wrapped:
                    good = self._branch(self._unless_all_failed(op, good), mask, good)
                elif len(op.regions):
                    good = self._loop(op, mask, good)
        return good

    def _may_fail(self, root: Op) -> bool:
        is_limited = self._given_up is not None and any(op.name == "scf.while" for op in walk(root))
        return is_limited or has_checks(root)

    def _unless_all_failed(self, loop: Op, good: Value) -> Op:
        """After a failure, its bounds may be anything."""
        users, builder = [uses(result) for result in loop.results], Builder.after(loop)
        branch = _if_any(builder, good, [loop], list(loop.results))
        redirect(users, branch.results)
        self._uniform.add(branch.operands[0])
        self._wrapped.add(loop)
        return branch

    def _access(self, op: Op, mask: Mask, good: Mask) -> None:
        builder, (ref, *rest), element = Builder.before(op), op.operands, element_of(op)
        atoms = {atom for each in element.subscripts for atom in each.atoms} & self._inside
        if good in self._of_floats and atoms <= self._counters and op.name != "ash.accumulate":
            good = None  # the address is valid anyway, and nobody sees what a failed run stores
        is_optional = op.name == "ash.load" or (mask is None and op.name == "ash.store")
        is_certain = mask is None and good is None
        if is_certain or (is_optional and (element in self._touched or is_in_range(op, op))):
            if op.name in ("ash.load", "ash.store"):
                self._touched[element] = None
            return
        active = _both(builder, mask, good)
        if op.name == "ash.load":
            other = builder.value("ash.undefined", [], op.result.type)
            replace(op, [builder.value("ash.load_if", [ref, other, active, *rest], op.result.type)])
        elif op.name == "ash.store":
            builder.op("ash.store_if", [ref, rest[0], active, *rest[1:]])
            op.erase()
        else:
            op.operands[2] = _both(builder, active, op.operands[2])

    def _branch(self, op: Op, mask: Mask, good: Mask) -> Mask:
        builder, flag = Builder.before(op), op.operands[0]
        if len(blocks_of(op)) < 2:
            with builder.region(op, 1):
                builder.op("scf.yield")
        arms = blocks_of(op)
        if flag in self._uniform:
            is_checked = self._may_fail(op)
            goods = [self.block(arm, mask, good) for arm in arms]
            return _yielded(op, goods) if is_checked else good
        yields = []
        for arm, side in zip(arms, (flag, builder.apply("invert", flag)), strict=False):
            own, is_costly = _both(builder, mask, side), _is_costly(arm)
            after = self.block(arm, own, good)
            *ops, end = ops_of(arm)
            values = list(end.operands)
            if not is_costly:
                for inner in ops:
                    builder.move(inner)
            elif after is good:
                values = list(_if_any(builder, own, ops, values).results)
            else:
                branch = _if_any(builder, own, ops, [*values, after])
                terminator(body(branch, 1)).operands[-1] = good or Builder.before(branch).flag(True)
                *values, after = branch.results
            good = after
            yields.append(values)
        replace(op, [select(builder, flag, *pair) for pair in zip(*yields, strict=True)])
        return good

    def _loop(self, op: Op, mask: Mask, good: Mask) -> Mask:
        self._wrapped.discard(op)
        if op.name == "scf.while":
            return self._while(op, mask, good)
        builder, active = Builder.before(op), _both(Builder.before(op), mask, good)
        if op.name in INNER_LOOPS:
            builder = Builder.after(op)
            op, own = self.parallel(op, active)
            after = _both(builder, good, own)
        elif self._may_fail(op):
            op = structure.add_slots(op, [good or builder.flag(True)])
            own = self.block(body(op), mask, body(op).arguments[-1])
            structure.extend_terminator(body(op), [own])
            after = op.results[-1]
        else:
            after = good
            self.block(body(op), active, None)
        return after

    def parallel(self, loop: Op, mask: Mask) -> tuple[Op, Mask]:
        good = self.block(body(loop), mask, None)
        if good is None:
            return loop, None
        accumulator = Accumulator("bitwise_and", Builder.before(loop).flag(True))
        loop = with_accumulator(loop, accumulator, good)
        return loop, loop.results[-1]

    def _while(self, op: Op, mask: Mask, good: Mask) -> Mask:
        """It goes on while any lane does. The others keep the values that are read afterwards."""
        builder = Builder.before(op)
        kept = [slot for slot, result in enumerate(op.results) if is_used(result)]
        always = builder.flag(True)
        op = structure.add_slots(op, [good or always, _both(builder, mask, good) or always])
        for block in blocks_of(op):
            *state, so_far, active = block.arguments
            own, end = self.block(block, active, None), terminator(block)
            inside, is_test = Builder.before(end), end.name == "scf.condition"
            for slot in kept:
                following = end.operands[slot + is_test]
                end.operands[slot + is_test] = select(inside, active, following, state[slot])
            active = _both(inside, active, own)
            if is_test:
                active = _both(inside, active, end.operands[0])
                end.operands[0] = inside.value("ash.any", [active], types.FLAG)
            structure.extend_terminator(block, [_both(inside, so_far, own), active])
        if self._given_up is None:
            return good
        is_good, is_unfinished, _ = list(_limited(op, self._given_up).results)[-3:]
        after = Builder.after(is_good.owner.operation)

        def give_up() -> None:
            after.op("ash.store", [self._given_up, after.flag(True)])

        after.branch(after.value("ash.any", [is_unfinished], types.FLAG), [], give_up)
        return after.all_of(is_good, after.apply("invert", is_unfinished))


def tests_floats(flag: Value) -> bool:
    op = producer(flag)
    if op is None or op.name not in ELEMENTWISE or not len(op.operands):
        return False
    kinds = ((each, types.type_of(each).dtype.kind) for each in op.operands)
    return all(tests_floats(each) if kind == "b" else kind == "f" for each, kind in kinds)


def _limited(loop: Op, given_up: Value) -> Op:
    """Ends a `while` loop after very many iterations, or at once if another has ended so."""
    builder = Builder.before(loop)
    limits = builder.size(0), builder.size(MAX_SPECULATED)
    loop = structure.add_slots(loop, [builder.apply("select", load(builder, given_up), *limits)])
    test, iteration = blocks_of(loop)
    inside, left = Builder.before(end := terminator(test)), test.arguments[-1]
    end.operands[0] = inside.all_of(end.operands[0], inside.apply("less", 0, left))
    structure.extend_terminator(test, [left])
    inside = Builder.before(terminator(iteration))
    structure.extend_terminator(iteration, [inside.apply("add", iteration.arguments[-1], -1)])
    return loop


def _is_costly(arm: ir.Block) -> bool:
    ops = [inner for op in ops_of(arm) for inner in walk(op)]
    has_loops = any(op.name in (*structure.LOOPS, *INNER_LOOPS) for op in ops)
    return has_loops or sum(map(instructions, ops)) >= _WORTH_SKIPPING


def _yielded(branch: Op, goods: list[Mask]) -> Value:
    """Makes one more result of a branch."""
    for arm, good in zip(blocks_of(branch), goods, strict=True):
        structure.extend_terminator(arm, [good or Builder.before(terminator(arm)).flag(True)])
    return structure.add_slots(branch, [Builder.before(branch).flag(True)]).results[-1]


def _if_any(builder: Builder, mask: Mask, ops: list[Op], values: list[Value]) -> Op:
    """Moves ops into a branch that is taken if any lane is in the mask, and that gives values."""
    others = [builder.value("ash.undefined", [], value.type) for value in values]
    branch = structure.if_any(builder, mask, ops, values, others)
    branch.attributes["usual"] = to_attribute(True)
    return branch
