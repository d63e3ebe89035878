"""An index that goes round its axis once becomes an `ash.wrap`, which `split-wraps` can remove."""

from __future__ import annotations

from anyshape.dialect.access import Op, Value, walk
from anyshape.dialect.builder import Builder, is_number
from anyshape.dialect.types import SIZE
from anyshape.dialect.usedef import made_by, replace
from anyshape.passes.analysis.accesses import defined_in, enclosing
from anyshape.passes.analysis.indices import Index, index_of, ranges_of
from anyshape.passes.kernels.building import emit
from anyshape.passes.loops.transforms.version import require


def find_wraps(root: Op) -> None:
    """In a version's loop: `(j + 1) % n` for `j` below `n`, and `j - 1` for `j` from 0."""
    inside = defined_in(root)
    for op in walk(root):
        is_index = op.name in ("ash.remainder", "ash.select") and op.result.type == SIZE.mlir
        if is_index and (found := _as_wrap(op, root, inside)) is not None:
            replace(op, [found])
            inside = defined_in(root)


def _as_wrap(op: Op, root: Op, inside: set[Value]) -> Value | None:
    is_remainder = op.name == "ash.remainder"
    index = index_of(op.operands[0 if is_remainder else 2], inside)
    ranges = (each for loop in enclosing(op, [root]) for each in ranges_of(loop))
    moving = [each for each in ranges if each[0] in index.atoms]
    if len(moving) != 1 or not is_number(moving[0][1], 0):
        return None
    [(counter, _, stop)] = moving
    step, rest = index.split(counter)
    if step.number != 1 or rest.uses_any(inside) or stop in inside:
        return None
    host, builder = Builder.before(root), Builder.before(op)
    if is_remainder:
        period = op.operands[1]
        spare = (index_of(period) - index_of(without_floor(stop))).number
        if period in inside or spare is None or spare < 0:
            return None
        first = emit(host, rest)
        if rest.number is None:  # NumPy's integers would wrap around
            require(host, host.apply("invert", host.apply("add_overflows", first, stop)))
        moved = Index.of(host.apply("remainder", first, period)) + Index.of(counter)
    else:
        test, moved = made_by(op.operands[0], "ash.less"), index_of(op.operands[1], inside)
        is_signed = test and test.operands[0] == op.operands[2] and is_number(test.operands[1], 0)
        low = index_of(op.operands[2]).split(counter)[1].number
        if not is_signed or (moved - index).uses_any(inside) or (low or 0) >= 0:
            return None
        period = emit(host, moved - index)
    return builder.apply("wrap", emit(builder, moved), period)


def without_floor(stop: Value) -> Value:
    """`n`, of `max(0, n)`. They are equal wherever a loop from 0 runs."""
    clamp = made_by(stop, "ash.maximum")
    others = [each for each in clamp.operands if not is_number(each, 0)] if clamp else []
    return others[0] if len(others) == 1 else stop
