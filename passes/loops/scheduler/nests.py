"""`widen-loops`: a user's nest becomes a kernel, if some order of its loops has a parallel one
outermost. Otherwise it may be distributed, and the search goes on in its parts or inside it."""

from __future__ import annotations

from mlir import ir

from anyshape.dialect.access import (
    Op,
    Value,
    ancestors,
    blocks_of,
    body,
    ops_of,
    replace,
    walk,
)
from anyshape.dialect.builder import Builder, is_number, known, to_attribute
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.ops import MAX_ACCUMULATORS
from anyshape.dialect.types import is_ref, type_of
from anyshape.passes.analysis.accesses import ELEMENT_STORES, LOADS
from anyshape.passes.analysis.indices import Index
from anyshape.passes.analysis.recurrences import are_subtracted, reduction_of
from anyshape.passes.graph.variables import promote_variables
from anyshape.passes.guards.order import CHECKS
from anyshape.passes.kernels.anatomy import (
    INNER_LOOPS,
    KERNELS,
    host_loops,
    inner_loops,
    is_ordered,
    leaf_loops,
    may_overlap,
    sizes_of,
)
from anyshape.passes.loops import costs
from anyshape.passes.loops.scheduler.context import Context, place_of
from anyshape.passes.loops.subscripts import make_explicit
from anyshape.passes.loops.transforms import recurrences
from anyshape.passes.loops.transforms.distribute import distribute, slice_of, writers_in
from anyshape.passes.loops.transforms.if_convert import branches_to_selects, has_checks, if_convert
from anyshape.passes.loops.transforms.inspect import may_repeat, may_speculate, place_checks
from anyshape.passes.loops.transforms.interchange import interchange, sole_inner_loop
from anyshape.passes.loops.transforms.parallelize import (
    collapse,
    iteration_count,
    parallelize,
)
from anyshape.passes.loops.transforms.registers import promote_invariants
from anyshape.passes.loops.transforms.serialize import as_loops
from anyshape.passes.loops.transforms.version import Version
from anyshape.passes.structure import LOOPS, STRUCTURED

_MAX_OPS = 600  # of a nest, since all of it is compiled for each direction of the lanes
# The rounding of a longer sum depends on its order enough to show in a difference of such sums.
_MAX_REORDERED = 1 << 17
_IN_KERNELS = frozenset(ELEMENTWISE).union(
    (
        "ash.load",
        "ash.store",
        *STRUCTURED,
        *KERNELS,
        "ash.forall",
        "ash.guard",
        "ash.check",
        "arith.bitcast",
    ),
    ("ash.constant", "ash.undefined", "ash.view", "ash.position", "ash.any"),
    ("scf.yield", "scf.condition", "ash.yield", "ub.unreachable"),
)


def widen_loops(context: Context) -> bool:
    pending, changed = [(loop, True) for loop in host_loops(body(context.function))], False
    while pending:
        loop, may_distribute = pending.pop()
        if is_scalar_nest(loop, with_kernels=True):
            if _Attempt(loop, context).run():
                changed = True
                continue
            if may_distribute and (parts := _distributed(loop, context)):
                changed = True
                pending += [(part, False) for part in parts]
                continue
        pending += [(inner, True) for block in blocks_of(loop) for inner in host_loops(block)]
    return changed


def is_scalar_nest(loop: Op, with_kernels: bool = False) -> bool:
    """Whether it is a counted loop that makes no array and calls nothing."""
    if (
        loop.name != "scf.for"
        or not is_number(loop.operands[2], 1)
        or not {"scan", "fallback"}.isdisjoint(loop.attributes)
    ):
        return False
    ops = walk(loop)
    replayed = {inner for op in ops if op.name == "ash.check" for inner in walk(op)[1:]}
    ops = [op for op in ops if op not in replayed]
    if len(ops) > _MAX_OPS or any(
        op.name != "ash.view" and any(map(is_ref, op.results)) for op in ops
    ):
        return False
    if not all(op.name in _IN_KERNELS or _is_query(op, loop) for op in ops):
        return False
    kernels = [op for op in ops if op.name in KERNELS]
    # A check between kernels has been made a pass of its own, which masks would only slow.
    return not kernels or (
        with_kernels and not has_checks(loop) and not any(map(is_ordered, kernels))
    )


def _is_query(op: Op, loop: Op) -> bool:
    """Whether it asks about an array from outside the loop, and so will leave it."""
    if op.name not in ("ash.dim", "ash.stride", "ash.writable"):
        return False
    owner = op.operands[0].owner
    return loop not in ancestors(owner.operation) if hasattr(owner, "operation") else True


def _is_shared_only_so(kernel: Op) -> bool:
    """`share-loops` takes no reduction. Other loops it serves better, since it times them."""
    return bool(len(kernel.results)) or any(op.name == "ash.accumulate" for op in walk(kernel))


def _loops_in(root: Op) -> list[Op]:
    """The outermost `scf.for` loops inside an op."""
    found = []
    for op in (op for block in blocks_of(root) for op in ops_of(block) if op.name != "ash.check"):
        found += [op] if op.name == "scf.for" else _loops_in(op) if len(op.regions) else []
    return found


class _Attempt:
    """Builds the kernel in a version of the nest, and gives that up if any step is refused."""

    def __init__(self, loop: Op, context: Context) -> None:
        self._loop, self._context, self._machine = loop, context, context.machine
        self._notes: list[tuple[ir.Location, str]] = []
        self._applied, self._has_sums = {"parallelize"}, False
        self._had_kernels = any(op.name in KERNELS for op in walk(loop))

    def run(self) -> bool:
        count = known(self._loop.operands[1])
        is_few = isinstance(count, int) and count < costs.WIDE_ROW and self._machine.is_host
        if is_few and not any(op.name in (*LOOPS, *KERNELS) for op in walk(self._loop)[1:]):
            return False
        self._version = version = Version(self._loop, self._context.aliases)
        if not (self._normalize() and self._parallelize(is_few) and self._mask()):
            version.abandon()
            return False
        pays = self._pays()
        if pays is not None or version.tests or version.find("ash.guard"):
            self._applied.add("version")
            self._note(
                self._loop, "runs as written if it is short, if arrays overlap or if a check fails"
            )
        version.commit(pays, is_rare=not self._cancels)
        for note in self._notes:
            self._context.note(*note)
        return self._context.applied(*self._applied)

    def _note(self, loop: Op, text: str) -> None:
        self._notes.append((loop.location, text))

    def _normalize(self) -> bool:
        """Array statements become loops like the user's, and all are put in a good order."""
        version = self._version
        for kernel in [op for op in walk(version.holder) if op.name == "ash.kernel"]:
            found = version.dependences(kernel)
            axes = body(kernel).arguments if may_overlap(kernel) else ()
            if not all(version.allows(found.carried(axis)) for axis in axes):
                return False
            replace(kernel, as_loops(Builder.before(kernel), kernel))
        version.assume_no_negative_indices()
        branches_to_selects(version.holder)
        version.simplify()
        pending = version.find("scf.for")
        while pending:
            loop = pending.pop()
            if self._should_interchange(loop) and interchange(loop, version):
                self._applied.add("interchange")
                self._note(loop, f"is moved outside the loop of {place_of(_loops_in(loop)[0])}")
            if promote_invariants(loop, version, with_loads=loop.parent != version.holder):
                self._applied.add("keep-in-registers")
            recurrences.substitute_inductions(loop)
            pending += _loops_in(loop)
        promote_variables(version.holder)
        branches_to_selects(version.holder)
        version.simplify()
        return len(version.find("scf.for")) == 1

    def _should_interchange(self, outer: Op) -> bool:
        """A parallel loop goes outside a sequential one, if that then keeps an element in a
        register or walks along memory. A GPU always saves the launches."""
        inner = sole_inner_loop(outer)
        if inner is None or inner.name != "scf.for" or len(inner.results):
            return False
        found, (i, j) = (
            self._version.dependences(outer),
            (body(op).arguments[0] for op in (outer, inner)),
        )
        stored = [each.element.subscripts for each in found.accesses if each.writes]
        pays = any(all(i not in x.atoms for x in each) or i in each[-1].atoms for each in stored)
        if not (pays or not self._machine.is_host) or found.carried(i).is_legal:
            return False
        return found.between(found.accesses, found.accesses, [(j, "<", j)]).is_legal

    def _parallelize(self, is_few: bool) -> bool:
        version, [root] = self._version, self._version.find("scf.for")
        verdict = version.dependences(root).carried(body(root).arguments[0])
        if (
            not verdict.is_legal
            and not len(root.results)
            and recurrences.updates_to_accumulates(root)
        ):
            verdict = version.dependences(root).carried(body(root).arguments[0])
        if not version.allows(verdict):
            return False
        if len(root.results):
            recurrences.split_selections(root, may_repeat(root, version))
            version.simplify()
        for loop in version.find("scf.for"):
            self._may_speculate = may_speculate(loop, version)
            if self._as_parallel(loop, is_kernel=True) is None:
                return False
        version.simplify()
        for kernel in map(self._collapsed, version.find(*KERNELS)):
            loops = [kernel, *leaf_loops(kernel)] if self._machine.is_host else []
            for loop in (op for op in loops if not costs.gains_from_lanes(op, self._machine)):
                loop.attributes["scalar"] = to_attribute(True)
            if (
                loops
                and all("scalar" in op.attributes for op in loops)
                and not _is_shared_only_so(kernel)
            ):
                return False
            if is_few and len(sizes_of(kernel)) == 1:
                return False
        return bool(version.find(*KERNELS))

    def _as_parallel(self, loop: Op, is_kernel: bool) -> Op | None:
        """And then the loops inside it, of which any may stay sequential."""
        slots = range(len(loop.results))
        found = [each for slot in slots if (each := reduction_of(loop, slot))]
        if len(found) < len(slots) or len(slots) >= MAX_ACCUMULATORS:
            return None
        if not is_kernel:
            floats = (
                e for each in found for e in each.extremes if type_of(e.term).dtype.kind == "f"
            )
            if not self._may_speculate and (any(floats) or any(e.overflow_guards for e in found)):
                return None
            if not self._version.allows(
                self._version.dependences(loop).carried(body(loop).arguments[0])
            ):
                return None
        self._has_sums |= is_kernel and sum(each.kind == "add" for each in found) > 1
        for slot in slots:
            recurrences.make_associative(loop, slot)
        new = parallelize(loop, [each.kind for each in found], is_kernel)
        pending = _loops_in(new)
        while pending:
            inner = pending.pop()
            is_wanted = self._machine.is_host or sole_inner_loop(inner.parent.operation) == inner
            if not is_wanted or self._as_parallel(inner, is_kernel=False) is None:
                pending += _loops_in(inner)
        return new

    def _collapsed(self, loop: Op) -> Op:
        while (inner := sole_inner_loop(loop)) is not None and inner.name in INNER_LOOPS:
            repeated = sum(map(costs.work_of, ops_of(body(loop)))) - costs.work_of(inner)
            is_light = repeated * 4 <= costs.work_of(inner) + 16 or not self._machine.is_host
            note = inner.location, f"is one more axis of the loop of {place_of(loop)}"
            if not is_light or (new := collapse(loop, self._version)) is None:
                break
            self._notes.append(note)
            loop = new
        for inner in inner_loops(loop):
            self._collapsed(inner)
        return loop

    def _mask(self) -> bool:
        version, machine = self._version, self._machine
        for kernel in version.find(*KERNELS):
            for inner in () if machine.is_host else reversed(walk(kernel)[1:]):
                if inner.name in INNER_LOOPS:
                    replace(inner, as_loops(Builder.before(inner), inner))
            may_stay = machine.is_host or kernel.name == "ash.kernel"  # they need an accumulator
            if has_checks(kernel) and not place_checks(kernel, version, may_stay):
                return False
        for kernel in version.find(*KERNELS):
            is_branching = any(op.name in ("scf.if", "scf.while", *CHECKS) for op in walk(kernel))
            kernel = if_convert(kernel) if is_branching else kernel
            self._applied.update(["if-convert"] * is_branching)
            if not machine.is_host and len(kernel.results) > machine.accumulators:
                return False
            make_explicit(kernel)
        version.simplify()
        for kernel in version.find(*KERNELS):
            self._describe(kernel)
        return True

    def _describe(self, kernel: Op) -> None:
        ops = walk(kernel)
        loaded, stored = (
            {op.operands[0] for op in ops if op.name in names} for names in (LOADS, ELEMENT_STORES)
        )
        if loaded & stored:
            kernel.attributes["in_place"] = to_attribute(True)
        crosses = "scalar" not in kernel.attributes
        self._note(kernel, "is shared among threads" + ", and vectorized" * crosses)
        for op in ops[1:]:
            if (
                op.name in INNER_LOOPS
                and op in leaf_loops(kernel)
                and "scalar" not in op.attributes
            ):
                unless = ", unless the sizes and strides favor the outer loop" * crosses
                self._note(op, f"is vectorized inside the loop of {place_of(kernel)}{unless}")
            elif op.name in (*LOOPS, *INNER_LOOPS):
                self._note(op, f"runs in order inside the loop of {place_of(kernel)}")

    def _pays(self) -> Value | None:
        """None if the original loop is worth no code of its own."""
        loop, host = self._loop, Builder.before(self._version.holder)
        is_repeated = any(op.name in LOOPS for op in ancestors(loop))
        self._cancels = self._machine.is_host and self._has_sums and are_subtracted(loop)
        count, tests = iteration_count(host, loop), []
        if self._cancels:
            tests.append(host.apply("less_equal", count, host.size(_MAX_REORDERED)))
            self._note(
                loop, f"keeps its order beyond {_MAX_REORDERED:,} iterations, since its sums cancel"
            )
        if not self._machine.is_host or not (is_repeated or self._had_kernels):
            return host.all_of(*tests) if tests else None
        for kernel in self._version.find(*KERNELS):
            kernel.attributes["long"] = to_attribute(True)
        if self._had_kernels:  # each of which has the threads to itself, if the loop is short
            return host.all_of(
                host.apply("less_equal", host.size(2 * costs.WIDE_ROW), count), *tests
            )
        return host.all_of(costs.repays_launch(host, loop, count, self._machine), *tests)


def _distributed(loop: Op, context: Context) -> list[Op]:
    """Takes the statements that carry nothing out of a sequential loop, if they are much work."""
    if has_checks(loop) or len(writers_in(loop)) + bool(len(loop.results)) < 2:
        return []
    version = Version(loop, context.aliases)
    [copy], chosen = version.find("scf.for"), list[Op]()
    found, index = version.dependences(copy), Index.of(body(copy).arguments[0])
    for writer in writers_in(copy):
        part = slice_of(copy, [*chosen, writer])
        own = found.accesses_of(*part.ops)
        if not part.slots and found.between(own, own, [(index, "<", index)]).is_legal:
            chosen.append(writer)
    is_proper = len(chosen) < len(writers_in(copy)) + len(copy.results)
    work = sum(map(costs.work_of, slice_of(copy, chosen).ops))
    if not is_proper or work < costs.WORTH_A_LOOP or not distribute(copy, chosen, version):
        version.abandon()
        return []
    parts = version.find("scf.for")
    context.note(loop, "is split into a loop that can be parallel and one that cannot")
    context.applied("distribute", *["version"] * bool(version.tests))
    version.commit()
    return parts
