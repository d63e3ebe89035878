"""The steps from a nest of sequential loops to a kernel, and the choices on the way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace as with_fields

from anyshape.dialect.access import Op, Value, ancestors, body, ops_of, outermost, walk
from anyshape.dialect.builder import Builder, known, to_attribute
from anyshape.dialect.ops import MAX_ACCUMULATORS
from anyshape.dialect.usedef import replace
from anyshape.passes.analysis.accesses import is_in_place
from anyshape.passes.analysis.recurrences import are_subtracted, reduction_of
from anyshape.passes.build_result import BuildResult
from anyshape.passes.graph.simplify import simplify
from anyshape.passes.graph.variables import promote_variables
from anyshape.passes.guards.order import CHECKS, has_checks
from anyshape.passes.kernels import anatomy
from anyshape.passes.kernels.anatomy import INNER_LOOPS, KERNELS, leaf_loops
from anyshape.passes.loops import costs
from anyshape.passes.loops.scheduler.candidates import ARRAY_WORK
from anyshape.passes.loops.scheduler.context import Context, place_of
from anyshape.passes.loops.scheduler.inlining import fits_in_lanes
from anyshape.passes.loops.subscripts import make_explicit
from anyshape.passes.loops.transforms import jam, recurrences
from anyshape.passes.loops.transforms.checks import may_repeat, may_speculate, place_checks
from anyshape.passes.loops.transforms.if_convert import branches_to_selects, if_convert
from anyshape.passes.loops.transforms.interchange import interchange, sole_inner_loop
from anyshape.passes.loops.transforms.parallelize import (
    collapse,
    iteration_count,
    loads_ahead,
    parallelize,
)
from anyshape.passes.loops.transforms.registers import (
    carry_stores,
    hoist_offsets,
    promote_invariants,
)
from anyshape.passes.loops.transforms.serialize import accumulates, as_loops
from anyshape.passes.loops.transforms.unclamp import unclamp_windows
from anyshape.passes.loops.transforms.version import Version
from anyshape.passes.loops.transforms.wraps import find_wraps
from anyshape.passes.structure import LOOPS, hoist_invariants, is_speculable, sources

# The rounding of a longer sum depends on its order enough to show in a difference of such sums.
_MAX_REORDERED = 1 << 17


class KernelFromNest:
    """Works on a version of the nest, and gives that up if any step is refused."""

    def __init__(self, loop: Op, context: Context, can_be_cut: bool) -> None:
        self._loop, self._context, self._machine = loop, context, context.machine
        self._can_be_cut = can_be_cut  # into chunks of the loop as it is written
        self._draft = with_fields(context, built=BuildResult())
        self._inner = {op.name for op in walk(loop)[1:]}
        count = known(loop.operands[1]) if self._machine.is_host else None
        self._is_short = isinstance(count, int) and count < costs.WIDE_ROW
        self._is_sunk = False  # it has gone inside another loop
        self._is_repeated, self._cancels = any(op.name in LOOPS for op in ancestors(loop)), False

    def build(self, before_commit: Callable[[Version], None] | None = None) -> bool:
        if self._is_short and self._inner.isdisjoint((*LOOPS, *KERNELS)):
            return False
        for loop in reversed([self._loop, *anatomy.host_loops(self._loop, nested=True)]):
            hoist_invariants(loop)  # so that the version can assume things of them
        self._version = version = Version(self._loop, self._context.aliases)
        steps = self._normalize, self._parallelize, self._choose_lanes, self._carry, self._mask
        if not all(step() for step in steps):
            version.abandon()
            return False
        pays = self._pays()
        if pays is not None or version.may_fall_back:
            self._draft.applied("version")
            self._draft.note(self._loop, "runs as written if it is short or a run-time test fails")
        if before_commit is not None:
            before_commit(version)
        version.commit(pays, is_rare=not self._cancels)
        return self._context.adopt(self._draft)

    def _normalize(self) -> bool:
        """Array statements become loops like the user's, and all are put in a good order."""
        version = self._version
        if not self._inner.isdisjoint(ARRAY_WORK) and not self._absorb_kernels():
            return False
        roots = version.find("scf.for") if self._machine.is_host else []
        if any(hoist_offsets(root, version) for root in roots):
            version.simplify()
            version.assume_ranges()
        version.assume_no_negative_indices()
        branches_to_selects(version.holder)
        version.simplify()
        version.assume_invariant_guards()
        for root in version.find("scf.for"):
            find_wraps(root)
            if self._machine.is_host:
                unclamp_windows(root)
        pending = version.find("scf.for")
        while pending:
            loop = pending.pop()
            if self._should_interchange(loop) and interchange(loop, version):
                self._is_sunk |= loop.parent == version.holder
                self._draft.applied("interchange")
                self._draft.note(loop, f"is moved outside {place_of(_loops_in(loop)[0])}")
            if promote_invariants(loop, version, with_loads=loop.parent != version.holder):
                self._draft.applied("keep-in-registers")
            recurrences.substitute_inductions(loop)
            pending += _loops_in(loop)
        promote_variables(version.holder)
        branches_to_selects(version.holder)
        version.simplify()
        return len(version.find("scf.for")) == 1

    def _absorb_kernels(self) -> bool:
        version = self._version
        [loop] = version.find("scf.for")
        jam.carry_in_place(loop, version)
        jam.copies_to_kernels(*version.find("scf.for"))
        simplify(version.holder)
        version.assume_no_broadcasting()
        for kernel in filter(anatomy.may_overlap, walk(version.holder)):
            found = version.dependences(kernel)
            if not all(version.allows(found.carried(i)) for i in body(kernel).arguments):
                return False
        for loop in [op for op in walk(version.holder) if op.name == "scf.for"]:
            if jam.jam_kernels(loop, version):
                self._draft.applied("fuse")
        for loop in version.find("scf.for"):
            jam.contract_arrays(loop)
        for kernel in [op for op in walk(version.holder) if op.name == "ash.kernel"]:
            replace(kernel, as_loops(Builder.before(kernel), kernel))
        version.simplify()
        ops = (op for loop in version.find("scf.for") for op in walk(loop))
        return not any(op.name in ("ash.alloc", "ash.layout") for op in ops)

    def _should_interchange(self, outer: Op) -> bool:
        """A parallel loop goes outside a sequential one, if that then keeps an element in a
        register or walks along memory. On a GPU it always saves launches."""
        inner = sole_inner_loop(outer)
        if inner is None or inner.name != "scf.for" or len(inner.results):
            return False
        i, j = (body(loop).arguments[0] for loop in (outer, inner))
        found = self._version.dependences(outer)
        stored = [each.element.subscripts for each in found.accesses if each.writes]
        pays = any(all(i not in x.atoms for x in each[:-1]) for each in stored)
        if (self._machine.is_host and not pays) or found.carried(i).is_legal:
            return False
        return found.between(found.accesses, found.accesses, [(j, "<", j)]).is_legal

    def _is_independent(self, loop: Op) -> bool:
        verdict = self._version.dependences(loop).carried(body(loop).arguments[0])
        return self._version.allows(verdict)

    def _parallelize(self) -> bool:
        version, [root] = self._version, self._version.find("scf.for")
        is_independent = self._is_independent(root)
        if not is_independent and self._machine.is_host and loads_ahead(root, version):
            parallelize(root, [], is_kernel=True).attributes["overlaps"] = to_attribute(True)
            return True
        if not is_independent:
            scatters = not len(root.results) and recurrences.updates_to_accumulates(root)
            if not scatters or not self._is_independent(root):
                return False
        if len(root.results):
            recurrences.split_selections(root, may_repeat(root, version))
            version.simplify()
        for loop in version.find("scf.for"):
            if not self._make_parallel(loop, may_speculate(loop, version)):
                return False
        version.simplify()
        return True

    def _make_parallel(self, loop: Op, may_guess: bool) -> bool:
        """And then the loops inside it, of which any may stay sequential."""
        slots, is_root = range(len(loop.results)), loop.parent == self._version.holder
        found = [each for slot in slots if (each := reduction_of(loop, slot))]
        if len(found) < len(slots) or len(slots) >= MAX_ACCUMULATORS:
            return False
        is_exact = not any(each.needs_guards for each in found)
        if not is_root and not ((is_exact or may_guess) and self._is_independent(loop)):
            return False
        kinds = [each.kind for each in found]
        if is_root and kinds.count("add") > 1 and self._machine.is_host:
            self._cancels = are_subtracted(self._loop)
        for slot in slots:
            recurrences.make_associative(loop, slot)
        pending = _loops_in(parallelize(loop, kinds, is_kernel=is_root))
        while pending:
            inner = pending.pop()
            is_wanted = self._machine.is_host or sole_inner_loop(inner.parent.operation)
            if not is_wanted or not self._make_parallel(inner, may_guess):
                pending += _loops_in(inner)
        return True

    def _collapsed(self, loop: Op) -> Op:
        while (inner := sole_inner_loop(loop)) is not None and inner.name in INNER_LOOPS:
            repeated = sum(map(costs.work_of, ops_of(body(loop)))) - costs.work_of(inner)
            is_light = repeated <= costs.work_of(inner) // 4 + 4 or not self._machine.is_host
            note = inner.location, f"is one more axis of {place_of(loop)}"
            if not is_light or (new := collapse(loop, self._version)) is None:
                break
            self._draft.note(*note)
            loop = new
        for inner in anatomy.inner_loops(loop):
            self._collapsed(inner)
        return loop

    def _choose_lanes(self) -> bool:
        for kernel in map(self._collapsed, self._version.find(*KERNELS)):
            if not self._machine.is_host:  # each point has one thread
                for inner in [op for op in reversed(walk(kernel)[1:]) if op.name in INNER_LOOPS]:
                    replace(inner, as_loops(Builder.before(inner), inner))
                continue
            loops = [kernel, *(op for op in walk(kernel)[1:] if op.name in INNER_LOOPS)]
            scalar = [loop for loop in loops if not costs.gains_from_lanes(loop, self._machine)]
            for loop in scalar:
                loop.attributes["scalar"] = to_attribute(True)
            # With no lanes, `share-loops` serves better, if it can: it times the iterations.
            is_brief = self._is_repeated and self._inner.isdisjoint(LOOPS)
            if self._can_be_cut and (scalar == loops or accumulates(kernel)):
                return False
            if self._is_repeated and accumulates(kernel) and has_checks(kernel):
                return False  # making its checks first would do all the work twice
            if scalar == loops and (is_brief or not (len(kernel.results) or accumulates(kernel))):
                return False
            if self._is_short and len(body(kernel).arguments) == 1:
                return False
        return bool(self._version.find(*KERNELS))

    def _carry(self) -> bool:
        """A sweep such as `x[k] = f(x[k - 1])` need not load what it has just stored."""
        version = self._version
        loops = [op for op in walk(version.holder) if op.name == "scf.for" and not has_checks(op)]
        flat = [loop for loop in loops if not any(len(op.regions) for op in walk(loop)[1:])]
        for loop in flat if self._machine.is_host else ():
            if carry_stores(loop, version.dependences(loop), version.allows):
                promote_variables(version.holder)
                self._draft.applied("keep-in-registers")
        return True

    def _mask(self) -> bool:
        version, machine = self._version, self._machine
        for kernel in filter(has_checks, version.find(*KERNELS)):
            may_stay = machine.is_host or kernel.name == "ash.kernel"  # they need an accumulator
            if not place_checks(kernel, version, may_stay):
                return False
        for kernel in version.find(*KERNELS):
            if any(op.name in ("scf.if", "scf.while", *CHECKS) for op in walk(kernel)):
                kernel = if_convert(kernel)
                self._draft.applied("if-convert")
            if not machine.is_host and len(kernel.results) > machine.accumulators:
                return False
            make_explicit(kernel)
        version.simplify()
        for kernel in version.find(*KERNELS):
            if is_in_place(kernel):
                kernel.attributes["in_place"] = to_attribute(True)
            self._describe(kernel)
        return self._draft.applied("parallelize")

    def _describe(self, kernel: Op) -> None:
        crosses, leaves = "scalar" not in kernel.attributes, leaf_loops(kernel)
        self._draft.note(kernel, "is shared among threads" + " and vectorized" * crosses)
        for op in (op for op in walk(kernel)[1:] if op.name in (*LOOPS, *INNER_LOOPS)):
            if op in leaves and "scalar" not in op.attributes:
                unless = ", unless sizes and strides favor that loop" * crosses
                self._draft.note(op, f"is vectorized inside {place_of(kernel)}{unless}")
            else:
                self._draft.note(op, f"runs in order inside {place_of(kernel)}")

    def _pays(self) -> Value | None:
        """None if the kernel always does."""
        loop, host = self._loop, Builder.before(self._version.holder)
        count, tests = iteration_count(host, loop), []
        if not self._inner.isdisjoint(KERNELS):  # in a short loop, each has the threads to itself
            tests.append(
                host.apply("less_equal", 2 if self._is_sunk else 2 * costs.WIDE_ROW, count)
            )
        elif self._is_repeated:
            tests.append(costs.repays_launch(host, loop, count, self._machine))
        kernels = self._version.find(*KERNELS)
        for kernel in kernels if tests else ():
            kernel.attributes["long"] = to_attribute(True)
        is_sole = len(kernels) == 1 and not anatomy.may_overlap(kernels[0])
        if tests and self._machine.is_host and self._inner.isdisjoint(KERNELS) and is_sole:
            # `tile-steps` would take a branch on an `or` for a rare one.
            is_inlined = self._needs_no_launch(kernels[0], host)
            tests[0] = host.apply("select", tests[0], tests[0], is_inlined)
        if self._cancels:
            tests.append(host.apply("less_equal", count, _MAX_REORDERED))
            self._draft.note(loop, "keeps its order if it is long, since its sums are subtracted")
        return host.all_of(*tests) if tests and self._machine.is_host else None

    def _needs_no_launch(self, kernel: Op, host: Builder) -> Value:
        """Whether `inline-small` will take it, so that a few iterations are enough."""
        fits = fits_in_lanes(Builder.before(kernel), kernel, self._machine)
        needed = [] if fits is None else sources(ops_of(body(self._version.holder)), {fits})
        if fits is None or not all(map(is_speculable, needed)):
            return host.flag(False)
        for op in needed:
            host.move(op)
        return fits


def _loops_in(root: Op) -> list[Op]:
    """The outermost `scf.for` loops inside an op."""
    return outermost(root, ["scf.for"])
