"""A window that is cut off at the edges, as `range(max(i - w, 0), i)` is, becomes a whole one with
a test in it. All iterations of the loop around it then take as many steps, as lanes have to."""

from __future__ import annotations

import itertools

from anyshape.dialect.access import Op, Value, body, ops_of, walk
from anyshape.dialect.builder import Builder, is_number
from anyshape.dialect.usedef import producer, replace
from anyshape.passes.analysis.accesses import defined_in
from anyshape.passes.analysis.indices import Index, index_of
from anyshape.passes.kernels.building import emit
from anyshape.passes.loops.transforms.parallelize import iteration_count
from anyshape.passes.loops.transforms.version import require
from anyshape.passes.loops.transforms.wraps import without_floor

_SPARE = 64  # steps, by which a window may be longer than the loop around it
_LARGEST = 1 << 40
_SIGNS = {"ash.minimum": 1, "ash.maximum": -1}  # with which each operand gives an upper bound


def unclamp_windows(root: Op) -> None:
    """In a version's loop."""
    for loop in [op for op in reversed(walk(root)[1:]) if op.name == "scf.for"]:
        is_counted = is_number(loop.operands[0], 0) and is_number(loop.operands[2], 1)
        if is_counted and (window := _whole_window(loop.operands[1], defined_in(root))):
            host = Builder.before(root)
            length = host.apply("maximum", emit(host, window[0]), 0)
            most = host.apply("add", iteration_count(host, root), _SPARE)
            pairs = [(length, most)]
            for atom in window[0].atoms:  # or the length might have wrapped around
                pairs += [(host.size(-_LARGEST), atom), (atom, host.size(_LARGEST))]
            require(host, host.all_of(*(host.apply("less_equal", *pair) for pair in pairs)))
            _widen(loop, length, window[1])


def _whole_window(count: Value, inside: set[Value]) -> tuple[Index, Index] | None:
    """Its length, and how many steps are cut off its start."""
    length = index_of(without_floor(count), inside)
    makers = (producer(atom) for atom in length.atoms if atom in inside)
    clamps = [op for op in makers if op is not None and op.name in _SIGNS]
    if not 1 <= len(clamps) <= 2:
        return None
    if any(length.split(op.result)[0].number != _SIGNS[op.name] for op in clamps):
        return None
    for chosen in itertools.product(*(filter(inside.__contains__, op.operands) for op in clamps)):
        bounds = {op.result: index_of(v, inside) for op, v in zip(clamps, chosen, strict=True)}
        whole = length.substitute(bounds)
        if not whole.uses_any(inside) and all(len(monomial) < 2 for monomial in whole.terms):
            starts = [op.result for op in clamps if op.name == "ash.maximum"]
            return whole, sum((Index.of(each) - bounds[each] for each in starts), Index())
    return None


def _widen(loop: Op, length: Value, skipped: Index) -> None:
    builder, (first, count, step, *initial) = Builder.before(loop), loop.operands
    *ops, end = ops_of(body(loop))

    def iteration(index: Value, state: list[Value]) -> list[Value]:
        own = emit(builder, Index.of(index) - skipped)
        mapping = dict(zip(body(loop).arguments, [own, *state], strict=True))
        tests = builder.apply("less_equal", 0, own), builder.apply("less", own, count)
        return builder.branch(
            builder.all_of(*tests),
            list(loop.results.types),
            lambda: builder.clone_all(ops, mapping, end.operands),
            lambda: state,
        )

    replace(loop, builder.count([first, length, step], initial, iteration))
