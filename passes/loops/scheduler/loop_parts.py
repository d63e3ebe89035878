"""For an innermost loop that cannot be a kernel as it stands: a part of it may be."""

from __future__ import annotations

from anyshape.dialect.access import Op, Value, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.usedef import constant_of
from anyshape.passes.loops import costs
from anyshape.passes.loops.scheduler.candidates import is_plain_nest
from anyshape.passes.loops.scheduler.context import Context
from anyshape.passes.loops.scheduler.kernels import KernelFromNest
from anyshape.passes.loops.transforms import expand
from anyshape.passes.loops.transforms.parallelize import iteration_count
from anyshape.passes.loops.transforms.split_at_store import find_meeting, split
from anyshape.passes.loops.transforms.version import Version, emit_tests
from anyshape.passes.structure import unless

_LEAST_ITERATIONS = 32
_LEAST_WORK = 16  # instructions, beside these for each value that is passed
_WORK_OF_PASSING = 4


def widen_part(loop: Op, context: Context) -> bool:
    if not context.machine.is_host or not is_plain_nest(loop):
        return False
    is_innermost = all(op.name == "scf.if" for op in walk(loop)[1:] if len(op.regions))
    count = constant_of(loop.operands[1])
    if not is_innermost or (isinstance(count, int) and count < _LEAST_ITERATIONS):
        return False
    return _split_range(loop, context) or _expand_scalars(loop, context)


def _split_range(loop: Op, context: Context) -> bool:
    if (meeting := find_meeting(loop, context.aliases)) is None:
        return False
    parts, copy = split(loop, meeting)
    if not KernelFromNest(copy, context, can_be_cut=False).build():
        parts.erase()
        return False
    host = Builder.after(loop)
    _prefer(parts, loop, emit_tests(host, meeting.verdict.tests), host)
    return context.applied("split-range")


def _expand_scalars(loop: Op, context: Context) -> bool:
    """Heavy work before a recurrence, or after it, gets a kernel."""
    if costs.work_of(loop) < _LEAST_WORK:
        return False
    cut = expand.cut_before_recurrence(loop, context.aliases)
    if _pays(cut.first.ops, cut) and _try(loop, cut, 0, context):
        return True
    other = expand.cut_after_recurrence(loop, context.aliases)
    return other is not None and _pays(other.second.ops, other) and _try(loop, other, 1, context)


def _pays(ops: list[Op], cut: expand.Cut) -> bool:
    least = _LEAST_WORK + _WORK_OF_PASSING * len(cut.passed)
    return bool(cut.passed) and sum(map(costs.work_of, ops)) >= least


def _try(loop: Op, cut: expand.Cut, parallel: int, context: Context) -> bool:
    """`parallel` is the number of the part that is to be a kernel."""
    strips = expand.Strips(loop, cut)

    def with_recurrence(version: Version) -> None:
        """If a check fails in the first part, the strip runs as it was written."""
        version.allows(cut.verdict)
        version.extend(strips.parts[1], strips.whole_strip())

    kernel = KernelFromNest(strips.parts[parallel], context, can_be_cut=False)
    if not kernel.build(None if parallel else with_recurrence):
        strips.outer.erase()
        return False

    host = Builder.after(loop)
    context.note(loop, "keeps only its recurrence in order")
    _prefer(strips.outer, loop, host.flag(True), host)
    del context.aliases  # which knows nothing of the new views
    return context.applied("distribute")


def _prefer(new: Op, loop: Op, is_legal: Value, host: Builder) -> None:
    """The original stays, for a short range."""

    def instead() -> list[Value]:
        host.move(new)
        return list(new.results)

    is_long = host.apply("less_equal", _LEAST_ITERATIONS, iteration_count(host, loop))
    unless(host, host.all_of(is_legal, is_long), instead, loop)
