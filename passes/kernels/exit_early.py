"""`exit-early`: a loop inside a kernel ends once an iteration has changed nothing.

If what an iteration changes does not depend on the loop's index, every later iteration would change
nothing either. The index may still be what is written, as in `count[inside] = step`.
"""

from __future__ import annotations

import numpy as np
from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, ancestors, body, ops_of, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.types import type_of
from anyshape.dialect.usedef import home, made_by, redirect, replace, uses
from anyshape.passes.analysis.accesses import STORES
from anyshape.passes.kernels.anatomy import KERNELS
from anyshape.passes.structure import derived, if_any

_COSTLY = 40  # instructions


def exit_early(function: Op) -> bool:
    loops = [op for op in walk(function) if op.name == "scf.for" and _is_in_kernel(op)]
    loops = [loop for loop in loops if not any(op.name in STORES for op in walk(loop))]
    for loop in loops:
        _skip_unselected(_rewrite(loop))
    return bool(loops)


def _is_in_kernel(op: Op) -> bool:
    return any(outer.name in KERNELS for outer in ancestors(op))


def _rewrite(loop: Op) -> ir.Block:
    """Gives the body of the loop, or of the one that takes its place."""
    iterations = body(loop)
    *ops, end = ops_of(iterations)
    index, *state = iterations.arguments
    timed, inside = derived(ops, [index]), Builder.before(end)
    changes = [
        _Changes(inside, ops, timed, old)(new) for old, new in zip(state, end.operands, strict=True)
    ]
    known = [change for change in changes if change is not None]
    if not known or len(known) < len(changes):
        return iterations
    changed = inside.any_of(*known)

    builder, (first, stop, step, *initial) = Builder.before(loop), loop.operands
    carried, work = [first, builder.flag(True), *initial], ops_of(iterations)[:-1]
    kinds = [value.type for value in carried]
    repeated = builder.op("scf.while", carried, kinds, regions=2, counted=True)
    with builder.region(repeated, 0, kinds) as values:
        again = builder.apply("bitwise_and", builder.apply("less", values[0], stop), values[1])
        builder.op("scf.condition", [again, *values])
    with builder.region(repeated, 1, kinds) as (number, _, *values):
        mapping = dict(zip(iterations.arguments, [number, *values], strict=True))
        *following, moved = builder.clone_all(work, mapping, [*end.operands, changed])
        active = builder.value("ash.any", [moved], types.FLAG)
        builder.op("scf.yield", [builder.apply("add", number, step), active, *following])
    replace(loop, list(repeated.results)[2:])
    return body(repeated, 1)


def _skip_unselected(iteration: ir.Block) -> None:
    """Costly work that only a select takes is skipped on the iterations where no lane selects
    it."""
    ops = ops_of(iteration)
    arithmetic = {op.result: (k, op) for k, op in enumerate(ops) if op.name in ELEMENTWISE}
    for select in ops:
        if select.name != "ash.select" or home(select.operands[0]) != iteration:
            continue
        private: dict[Op, int] = {}
        pending = [select.operands[1]]
        while pending:
            value = pending.pop()
            users = [user for user, port in uses(value) if (user, port) != (select, 1)]
            if value in arithmetic and all(user in private for user in users):
                position, op = arithmetic[value]
                pending += () if op in private else op.operands
                private[op] = position
        if sum(ELEMENTWISE[op.name].cost for op in private) >= _COSTLY:
            users, work = uses(select.result), [*sorted(private, key=private.__getitem__), select]
            mask, _, other = select.operands
            redirect(
                [users], if_any(Builder.after(select), mask, work, [select.result], [other]).results
            )


class _Changes:
    """Gives a flag that is false only if a value is `old`, whatever the index. None if unknown."""

    def __init__(self, builder: Builder, ops: list[Op], timed: set[Value], old: Value) -> None:
        self._builder, self._timed, self._old = builder, timed, old
        self._flags = {old: builder.flag(False)}  # of the selects that may give `old` itself
        self._derived = derived(ops, [old])
        for op in ops:
            if op.name == "ash.select" and op.operands[0] not in timed:
                self._select(op)

    def _select(self, op: Op) -> None:
        mask, *sides = op.operands
        if any(side in self._flags for side in sides):
            # A mask may stay true while it assigns the same value again and again.
            flags = [self._of(side, exactly=side not in self._derived) for side in sides]
            known = [self._builder.flag(True) if flag is None else flag for flag in flags]
            self._flags[op.result] = _either(self._builder, mask, *known)

    def __call__(self, new: Value) -> Value | None:
        """Comparing floats on every iteration pays only in a loop that has masks."""
        return self._of(new, type_of(new).dtype.kind in "biu" or bool(made_by(new, "ash.select")))

    def _of(self, new: Value, exactly: bool) -> Value | None:
        if new in self._flags or new in self._timed or not exactly:
            return self._flags.get(new)
        pairs = zip(self._bits(new), self._bits(self._old), strict=True)
        return self._builder.any_of(*(self._builder.apply("not_equal", *pair) for pair in pairs))

    def _bits(self, value: Value) -> list[Value]:
        """Equal floats may differ in sign, and a NaN equals nothing."""
        builder, dtype = self._builder, type_of(value).dtype
        if dtype.kind == "c":
            return [self._bits(builder.apply(part, value))[0] for part in ("real", "imag")]
        kind = types.scalar(np.dtype(f"i{dtype.itemsize}"))
        return [builder.value("arith.bitcast", [value], kind) if dtype.kind == "f" else value]


def _either(builder: Builder, mask: Value, if_true: Value, if_false: Value) -> Value:
    """A select of flags, in a form that folds when one of them is a constant."""
    taken = builder.apply("bitwise_and", mask, if_true)
    other = builder.apply("bitwise_and", builder.apply("invert", mask), if_false)
    return builder.apply("bitwise_or", taken, other)
