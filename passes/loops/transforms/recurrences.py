"""Rewrites what a user's loop carries, until only plain reductions are left.

Some of this is exact only for usual values. The others fail a guard of the fast version.
"""

from __future__ import annotations

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, block_of, body, ops_of, terminator, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.dims import INT_MAX
from anyshape.dialect.elementwise import REDUCTIONS, identity
from anyshape.dialect.types import F64, type_of
from anyshape.dialect.usedef import constant_of, home, is_used, made_by, producer, replace, uses
from anyshape.passes.analysis import recurrences
from anyshape.passes.analysis.accesses import ACCESSES, ELEMENT_STORES, element_of, indices_of
from anyshape.passes.analysis.indices import Index, index_of
from anyshape.passes.graph.variables import promote_variables
from anyshape.passes.guards.order import CHECKS
from anyshape.passes.kernels.building import emit
from anyshape.passes.loops.transforms.distribute import slice_of
from anyshape.passes.loops.transforms.if_convert import speculate
from anyshape.passes.loops.transforms.parallelize import iteration_count
from anyshape.passes.structure import add_slots, extend_terminator

_ROOM = 1 << 61  # for a Python integer's start, and again for all that is added to it
_SMALL_TERM = 16  # no loop runs long enough to use up that room with these


def substitute_inductions(loop: Op) -> bool:
    """`k += 2` becomes a function of the loop's index."""
    steps = [recurrences.induction_step(loop, slot) for slot in range(len(loop.results))]
    host, inside = Builder.before(loop), Builder.before(ops_of(body(loop))[0])
    passed = Index.of(body(loop).arguments[0]) - Index.of(loop.operands[0])
    for slot, step in enumerate(steps):
        if step is not None:
            start, count = Index.of(loop.operands[3 + slot]), Index.of(iteration_count(host, loop))
            current = emit(inside, start + step * passed)
            body(loop).arguments[1 + slot].replace_all_uses_with(current)
            loop.results[slot].replace_all_uses_with(emit(host, start + step * count))
    return any(step is not None for step in steps)


def make_associative(loop: Op, slot: int) -> None:
    """Replaces comparisons by `minimum` or `maximum`, and tests for overflow by bounds."""
    host, start = Builder.before(loop), loop.operands[3 + slot]
    reduction = recurrences.reduction_of(loop, slot)
    assert reduction is not None
    if reduction.extremes:
        _refuse_unordered(host, start, not all(each.skips_nan for each in reduction.extremes))
    for select, comparison, kind, term, best, mask, skips_nan in reduction.extremes:
        builder, dtype = Builder.before(select), type_of(term).dtype
        _refuse_unordered(builder, term, not skips_nan)
        flags = [builder.apply("equal", term, term)] * (dtype.kind == "f" and skips_nan)
        if flags := flags + [mask] * (mask is not None):
            neutral = builder.constant(identity(kind, dtype), dtype)
            term = builder.apply("select", builder.all_of(*flags), term, neutral)
        # An earlier select may have been replaced since `best` was found.
        best, flag = select.operands[1 + skips_nan], select.operands[0].owner.operation
        replace(select, [builder.apply(kind, best, term)])
        for op in dict.fromkeys([flag, comparison]):
            op.erase()
    if reduction.overflow_guards:
        limits = (host.size(-_ROOM), start), (start, host.size(_ROOM))
        speculate(host, host.all_of(*(host.apply("less", *pair) for pair in limits)))
        _bound_terms(loop, reduction)


def _refuse_unordered(builder: Builder, value: Value, with_nan: bool) -> None:
    """Which of two zeros wins depends on their order, and so may what a NaN does."""
    number = constant_of(value)
    if type_of(value).dtype.kind != "f" or repr(number) not in ("None", "-0.0", "nan"):
        return
    if with_nan:
        speculate(builder, builder.apply("equal", value, value))
    if not made_by(value, "ash.absolute"):
        zero = builder.constant(0, type_of(value).dtype)
        is_zero = builder.apply("equal", value, zero)
        is_odd = builder.all_of(builder.apply("signbit", value), is_zero)
        speculate(builder, builder.apply("invert", is_odd))


def has_small_terms(reduction: recurrences.Reduction) -> bool:
    numbers = [constant_of(term) for _, term in reduction.updates]
    return all(isinstance(number, int) and abs(number) <= _SMALL_TERM for number in numbers)


def _bound_terms(loop: Op, reduction: recurrences.Reduction) -> None:
    """If no iteration adds more than its share of the room, no order of them overflows."""
    if not has_small_terms(reduction):
        host, inside = Builder.before(loop), Builder.before(ops_of(body(loop))[0])
        kind = types.scalar(F64).mlir
        added = inside.value("ash.declare", [], types.variable_of(kind))
        inside.op("ash.set", [added, inside.constant(0, F64)])
        for op, term in reduction.updates:
            builder = Builder.before(op)
            size = builder.apply("absolute", builder.cast(term, F64))
            so_far = builder.value("ash.get", [added], kind)
            builder.op("ash.set", [added, builder.apply("add", so_far, size)])
        count = host.cast(iteration_count(host, loop), F64)
        share = host.apply("divide", host.constant(_ROOM, F64), count)
        end = Builder.before(terminator(body(loop)))
        speculate(end, end.apply("less", end.value("ash.get", [added], kind), share))
    for guard in reduction.overflow_guards:
        guard.erase()
    for op in {op: None for op, _ in reduction.updates if op.name.endswith("_overflows")}:
        for user, _ in uses(op.result):
            user.erase()
        op.erase()
    promote_variables(loop)


def split_selections(loop: Op, may_replay: bool) -> None:
    """Where the loop keeps values from one of its iterations, as `argmin` does, it finds only
    which iteration that is. A replay of that one then gives the values."""
    stateful, groups = recurrences.depending_on_state(loop), dict[Value | None, list[int]]()
    for slot, (old, new) in enumerate(recurrences.carried_by(loop)):
        select, flag, value = made_by(new, "ash.select"), None, new
        if select is not None and select.operands[2] == old and len(uses(old)) == 1:
            flag, value = select.operands[0], select.operands[1]
        is_plain = not is_used(old) if flag is None else len(uses(new)) == 1
        if is_plain and value not in stateful and (may_replay or constant_of(value) is not None):
            groups.setdefault(flag, []).append(slot)
    for flag, members in groups.items():
        builder = Builder.after(loop)
        if flag is None:
            place = builder.apply("subtract", iteration_count(builder, loop), 1)
        elif home(flag) != body(loop):
            last = builder.apply("subtract", iteration_count(builder, loop), 1)
            place = builder.apply("select", flag, last, -1)
        elif flag not in stateful:
            loop = _with_place(loop, flag, is_last=True)
            place = loop.results[-1]
        elif may_replay and (found := _place_of_extreme(builder, loop, flag, stateful)) is not None:
            place = found
        else:
            continue
        _replay(builder, loop, place, members, is_selected=flag is not None)


def _with_place(loop: Op, flag: Value, is_last: bool) -> Op:
    """The loop with one more result: the last or first iteration at which the flag is true."""
    missing = Builder.before(loop).size(-1 if is_last else INT_MAX)
    loop = add_slots(loop, [missing])
    builder, (index, *_, old) = Builder.before(terminator(body(loop))), body(loop).arguments
    number = emit(builder, Index.of(index) - index_of(loop.operands[0], within=()))
    hit = builder.apply("select", flag, number, missing)
    extend_terminator(body(loop), [builder.apply("maximum" if is_last else "minimum", old, hit)])
    return loop


def _place_of_extreme(
    builder: Builder, loop: Op, flag: Value, stateful: set[Value]
) -> Value | None:
    """A second loop looks for the extreme that the first has found. -1 if it never changed."""
    for slot, (old, new) in enumerate(recurrences.carried_by(loop)):
        select = made_by(new, "ash.select")
        extreme = (
            recurrences.extreme_of(select, old) if select and select.operands[0] == flag else None
        )
        if not extreme or not extreme.skips_nan or stateful & {extreme.term, extreme.mask}:
            continue
        best, mapping = loop.results[slot], dict[Value, Value]()
        search = without_effects(builder.clone(loop, mapping))
        inside = Builder.before(terminator(body(search)))
        is_strict = extreme.comparison.name == "ash.less"
        hit = inside.apply("equal", mapping.get(extreme.term, extreme.term), best)
        if extreme.mask is not None:
            hit = inside.all_of(hit, mapping.get(extreme.mask, extreme.mask))
        place = _with_place(search, hit, is_last=not is_strict).results[-1]
        if not is_strict:
            return place
        pair = [best, loop.operands[3 + slot]][:: 1 if extreme.kind == "minimum" else -1]
        return builder.apply("select", builder.apply("less", *pair), place, -1)
    return None


def _replay(
    builder: Builder, loop: Op, place: Value, members: list[int], is_selected: bool
) -> None:
    first, _, _, *initial = loop.operands

    def iteration() -> list[Value]:
        index = builder.apply("add", first, place)
        mapping = dict(zip(body(loop).arguments, [index, *initial], strict=True))
        kept = [recurrences.carried_by(loop)[slot][1] for slot in members]
        kept = [value.owner.operands[1] for value in kept] if is_selected else kept
        for op in slice_of(loop, [], values=kept).ops:
            without_effects(builder.clone(op, mapping))
        return [mapping.get(value, value) for value in kept]

    starts = [initial[slot] for slot in members]
    is_found = builder.apply("less_equal", 0, place)
    values = builder.branch(is_found, [start.type for start in starts], iteration, lambda: starts)
    for slot, value in zip(members, values, strict=True):
        loop.results[slot].replace_all_uses_with(value)


def without_effects(root: Op, names: tuple[str, ...] = (*CHECKS, *ELEMENT_STORES)) -> Op:
    for op in reversed([op for op in walk(root)[1:] if op.name in names]):
        op.erase()
    return root


def updates_to_accumulates(loop: Op) -> bool:
    """`h[k] += w` becomes one op, for each array that the loop touches in no other way."""
    accesses = [op for op in walk(loop) if op.name in ACCESSES]
    updates = {op: update for op in accesses if op.name == "ash.store" and (update := _update(op))}
    own = {*updates, *(load for load, _, _ in updates.values())}
    others = {element_of(op).ref for op in accesses if op not in own}
    updates = {op: update for op, update in updates.items() if element_of(op).ref not in others}
    for store, (load, combiner, term) in updates.items():
        builder, kind = Builder.before(store), combiner.name.removeprefix("ash.")
        if kind == "subtract":
            kind, term = "add", builder.apply("negative", term)
        operands = [store.operands[0], term, builder.flag(True), *indices_of(store)]
        builder.op("ash.accumulate", operands, kind=kind)
        for op in (store, combiner, load):
            op.erase()
    return bool(updates)


def _update(store: Op) -> tuple[Op, Op, Value] | None:
    """The load, the combining op and the term, if nothing else is stored from that load on."""
    combiner, dtype = producer(store.operands[1]), type_of(store.operands[1]).dtype
    name = "" if combiner is None else combiner.name.removeprefix("ash.")
    if combiner is None or name not in (*REDUCTIONS, "subtract"):
        return None
    if not recurrences.may_reorder(name.replace("subtract", "add"), dtype):
        return None
    for port, value in enumerate(list(combiner.operands)[: 1 if name == "subtract" else 2]):
        load = made_by(value, "ash.load")
        if not load or block_of(load) != block_of(store) or element_of(load) != element_of(store):
            continue
        ops = ops_of(block_of(store))
        between = [inner for op in ops[ops.index(load) : ops.index(store)] for inner in walk(op)]
        is_alone = len(uses(value)) == len(uses(combiner.result)) == 1
        if is_alone and not any(op.name in ELEMENT_STORES for op in between):
            return load, combiner, combiner.operands[1 - port]
    return None
