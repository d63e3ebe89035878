"""Keep in registers: a loop carries an element as a value, in place of loading it again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value, block_of, blocks_of, body, ops_of, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.usedef import made_by, redirect, replace, uses
from anyshape.passes.analysis.accesses import Access, Element, defined_in, element_of, enclosing
from anyshape.passes.analysis.dependences import Dependences, Verdict, is_in_range
from anyshape.passes.analysis.indices import Index, index_of
from anyshape.passes.kernels.anatomy import KERNELS
from anyshape.passes.kernels.building import emit
from anyshape.passes.loops.transforms.version import Version


def promote_invariants(loop: Op, version: Version, with_loads: bool) -> bool:
    """An element that all iterations update is loaded before the loop and stored after it.
    `with_loads` also takes those that are only read. That leaves variables to promote."""
    found, groups = version.dependences(loop), defaultdict[Element, list[Access]](list)
    for access in found.accesses:
        if not any(each.uses_any(found.inside) for each in access.element.subscripts):
            groups[access.element].append(access)
    chosen = []
    for element, group in groups.items():
        others = [each for each in found.accesses if each.element != element]
        around = [outer for each in group for outer in enclosing(each.op, [loop])]
        is_plain = all(each.op.name in ("ash.load", "ash.store") for each in group)
        is_wanted = with_loads or any(each.writes for each in group)
        if is_plain and is_wanted and not any(op.name in KERNELS for op in around):
            chosen += [element] * version.allows(found.between(group, others, []))
    for element in chosen:
        _promote(loop, element, [access.op for access in groups[element]])
    return any(each.writes for element in chosen for each in groups[element])


def load_before(host: Builder, element: Element) -> Value:
    """Loads an element that a loop may never have reached. Out of range, it gives 0."""
    ref, dtype = element.ref, types.type_of(element.ref).dtype
    indices = [emit(host, each) for each in element.subscripts]
    is_there = host.all_of(host.flag(True), *_range_tests(host, ref, indices))
    operands = [ref, host.constant(0, dtype), is_there, *indices]
    return host.value("ash.load_if", operands, types.scalar(dtype))


def _range_tests(host: Builder, ref: Value, indices: list[Value]) -> list[Value]:
    pairs = [(index, host.dim(ref, axis)) for axis, index in enumerate(indices)]
    tests = [host.apply("less_equal", 0, index) for index in indices]
    return tests + [host.apply("less", *pair) for pair in pairs]


def hoist_offsets(loop: Op, version: Version) -> bool:
    """An integer that all iterations load, as `w[i]` in `x[j - w[i]]`, is loaded before the
    version. The subscripts that use it are then affine."""
    found, held, changed = version.dependences(loop), defined_in(version.holder), False
    atoms = {atom for each in found.accesses for s in each.element.subscripts for atom in s.atoms}
    selects = [op for op in walk(loop) if op.name == "ash.select" and op.result in atoms]
    atoms.update(atom for op in selects for atom in index_of(op.operands[2]).atoms)
    for load in [each for each in found.accesses if each.op.name == "ash.load"]:
        ref, subscripts = load.element
        is_fixed = ref not in held and not any(each.uses_any(held) for each in subscripts)
        if load.op.result in atoms and is_fixed and load.op.parent == loop:
            others = version.dependences(loop).accesses
            if version.allows(found.between(others, [load], [])):
                replace(load.op, [load_before(Builder.before(version.holder), load.element)])
                changed = True
    return changed


def _promote(loop: Op, element: Element, accesses: list[Op]) -> None:
    """The loop may never have touched it, so it need not be in range, nor writable."""
    before, after, ref = Builder.before(loop), Builder.after(loop), element.ref
    indices, dtype = [emit(before, each) for each in element.subscripts], types.type_of(ref).dtype
    kind = types.scalar(dtype).mlir
    tests = [] if is_in_range(accesses[0], loop) else _range_tests(before, ref, indices)
    variable = before.value("ash.declare", [], types.variable_of(kind))
    masked = [before.constant(0, dtype), before.all_of(*tests)] if tests else []
    start = before.value("ash.load_if" if tests else "ash.load", [ref, *masked, *indices], kind)
    before.op("ash.set", [variable, start])
    is_written = any(op.name == "ash.store" for op in accesses)
    for op in accesses:
        builder = Builder.before(op)
        if op.name == "ash.load":
            replace(op, [builder.value("ash.get", [variable], kind)])
        else:
            builder.op("ash.set", [variable, op.operands[1]])
            op.erase()
    if not is_written:
        return
    tests += [] if made_by(ref, "ash.alloc") else [after.value("ash.writable", [ref], types.FLAG)]
    masks = [after.all_of(*tests)] if tests else []
    final = after.value("ash.get", [variable], kind)
    after.op("ash.store_if" if masks else "ash.store", [ref, final, *masks, *indices])


def carry_stores(loop: Op, found: Dependences, allows: Callable[[Verdict], bool]) -> bool:
    """In `d[j] = f(d[j - 1])`, what one iteration stores is handed to the next. That leaves
    variables, for `promote_variables`."""
    counter, order = body(loop).arguments[0], {op: k for k, op in enumerate(walk(loop))}
    index, stores = Index.of(counter), [each for each in found.accesses if each.writes]
    recurrences = []
    for element in _always_stored(body(loop)):
        atoms = {element.ref, *(atom for each in element.subscripts for atom in each.atoms)}
        if not found.inside.isdisjoint(atoms - {counter}):
            continue
        earlier = [each.substitute({counter: index - 1}) for each in element.subscripts]
        own = [s.op for s in stores if s.element == element and s.op.name == "ash.store"]
        others, loads = [each for each in stores if each.op not in own], []
        for load in found.accesses:
            if load.op.name != "ash.load" or load.element != (element.ref, tuple(earlier)):
                continue
            above = [each for each in stores if order[each.op] < order[load.op]]
            above = [each for each in above if not _are_apart(each.op, load.op, loop)]
            since = found.between(others, [load], [(index + 1, "=", index)])
            if allows(since) and allows(found.between(above, [load], [(index, "=", index)])):
                loads.append(load.op)
        recurrences += [(own, loads)] * bool(loads)
    if recurrences:
        _carry(loop, recurrences)
    return bool(recurrences)


def _always_stored(block: ir.Block) -> list[Element]:
    found = []
    for op in ops_of(block):
        if op.name == "ash.store":
            found.append(element_of(op))
        elif op.name == "scf.if" and len(arms := blocks_of(op)) == 2:
            first, second = map(_always_stored, arms)
            found += [element for element in first if element in second]
    return list(dict.fromkeys(found))


def _are_apart(a: Op, b: Op, root: Op) -> bool:
    """Whether they stand in different arms of one branch."""
    paths = ((op, *enclosing(op, [root])[:-1]) for op in (a, b))
    arms = [{op.parent.operation: block_of(op) for op in path} for path in paths]
    return any(arms[1].get(holder, arm) != arm for holder, arm in arms[0].items())


def _carry(loop: Op, recurrences: list[tuple[list[Op], list[Op]]]) -> None:
    """The first iteration goes ahead of the loop, as it was: a branch may be what makes a load
    safe."""
    builder, users = Builder.after(loop), [uses(result) for result in loop.results]
    (first, stop, _, *initial), variables = loop.operands, []
    for stores, loads in recurrences:
        kind = types.variable_of(loads[0].result.type)
        variables.append(Builder.before(loop).value("ash.declare", [], kind))
        for store in stores:
            Builder.before(store).op("ash.set", [variables[-1], store.operands[1]])

    def all_iterations() -> list[Value]:
        *ops, end = ops_of(body(loop))
        mapping = dict(zip(body(loop).arguments, [first, *initial], strict=True))
        builder.clone_all(ops, mapping)
        loop.operands[0] = builder.apply("add", first, 1)
        for port, value in enumerate(end.operands, start=3):
            loop.operands[port] = mapping.get(value, value)
        builder.move(loop)
        return list(loop.results)

    kinds, runs = list(loop.results.types), builder.apply("less", first, stop)
    redirect(users, builder.branch(runs, kinds, all_iterations, lambda: initial))
    top = Builder.before(ops_of(body(loop))[0])
    stored = [top.value("ash.get", [each], types.content_of(each.type)) for each in variables]
    for value, (_, loads) in zip(stored, recurrences, strict=True):
        for load in loads:
            replace(load, [value])
