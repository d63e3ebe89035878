"""`widen-loops`: looks for the outermost of a user's loops that can be a kernel. Where one cannot,
it may be distributed, and the search goes on in its parts or inside it."""

from __future__ import annotations

from anyshape.dialect.access import Op, ancestors, body, ops_of, walk
from anyshape.dialect.builder import Builder, to_attribute
from anyshape.dialect.usedef import constant_of
from anyshape.passes.analysis.dependences import Dependences
from anyshape.passes.analysis.scratch import scratch_arrays
from anyshape.passes.guards.order import CHECKS, has_checks
from anyshape.passes.kernels.anatomy import KERNELS, host_kernels, host_loops, is_ordered
from anyshape.passes.loops import costs
from anyshape.passes.loops.scheduler.candidates import is_plain_nest
from anyshape.passes.loops.scheduler.context import Context
from anyshape.passes.loops.scheduler.kernels import KernelFromNest
from anyshape.passes.loops.scheduler.loop_parts import widen_part
from anyshape.passes.loops.scheduler.privatize_scatters import share_in_chunks
from anyshape.passes.loops.subscripts import rebase
from anyshape.passes.loops.transforms import distribute
from anyshape.passes.loops.transforms.chunks import private_targets
from anyshape.passes.loops.transforms.version import Version
from anyshape.passes.structure import LOOPS


def widen_loops(context: Context) -> bool:
    pending, changed = [(loop, True) for loop in host_loops(context.function)], False
    while pending:
        loop, may_distribute = pending.pop()
        is_candidate = is_plain_nest(loop, with_arrays=True) and _can_absorb_kernels(loop)
        may_cut = is_candidate and context.machine.is_host and _suits_chunks(loop)
        targets = private_targets(loop, context.aliases) if may_cut else None
        if is_candidate and KernelFromNest(loop, context, targets is not None).build():
            changed = True
        elif targets is not None:
            share_in_chunks(loop, targets, context)
            changed = True
            if not widen_part(loop, context):
                pending += [(inner, True) for inner in host_loops(loop)]
        elif is_candidate and may_distribute and (parts := _distributed(loop, context)):
            changed = True
            pending += [(part, False) for part in parts]
        elif widen_part(loop, context):
            changed = True
        else:
            changed |= context.machine.is_host and _privatize_scratch(loop, context)
            pending += [(inner, True) for inner in host_loops(loop)]
    return changed


def _privatize_scratch(loop: Op, context: Context) -> bool:
    """Each iteration makes its own scratch arrays, if `share-loops` can then share the loop."""
    if loop.name != "scf.for" or len(loop.results) or not (host_loops(loop) or host_kernels(loop)):
        return False
    found = Dependences(context.aliases, loop)
    if not (arrays := scratch_arrays(loop, found)):
        return False
    found.accesses = [each for each in found.accesses if each.element.ref not in arrays]
    if not found.carried(body(loop).arguments[0]).is_legal:
        return False
    ops, host = ops_of(body(loop)), Builder.at_start(body(loop), loop.location)
    for array in arrays:
        own = host.clone(array.owner.operation, {})
        own.attributes["zeroed"] = to_attribute(False)
        for op in ops:
            rebase(op, array, own.result, own.result)
    del context.aliases  # which knows nothing of the new views
    context.note(loop, "makes its own scratch arrays in each iteration")
    return context.applied("privatize")


def _suits_chunks(loop: Op) -> bool:
    """Whether it may be long, and has scalar work that masks would slow."""
    names, count = {op.name for op in walk(loop)[1:]}, constant_of(loop.operands[1])
    is_brief = names.isdisjoint(LOOPS) and any(op.name in LOOPS for op in ancestors(loop))
    if is_brief or (isinstance(count, int) and count < costs.WIDE_ROW):
        return False
    return is_plain_nest(loop) and not names.isdisjoint(("scf.if", "scf.while", *CHECKS))


def _can_absorb_kernels(loop: Op) -> bool:
    """A check between kernels is already a pass of its own, which masks would only slow."""
    kernels = [op for op in walk(loop) if op.name in KERNELS]
    return not kernels or not (has_checks(loop) or any(map(is_ordered, kernels)))


def _distributed(loop: Op, context: Context) -> list[Op]:
    """Takes the statements that carry nothing out of a sequential loop, if they are much work."""
    statements = len(distribute.writers_in(loop)) + bool(len(loop.results))
    if has_checks(loop) or statements < 2 or not is_plain_nest(loop):
        return []
    version = Version(loop, context.aliases)
    [copy], chosen = version.find("scf.for"), list[Op]()
    distribute.reload_stored(copy)
    found, index = version.dependences(copy), body(copy).arguments[0]
    for writer in distribute.writers_in(copy):
        part = distribute.slice_of(copy, [*chosen, writer])
        own = found.accesses_of(*part.ops)
        if not part.slots and found.between(own, own, [(index, "<", index)]).is_legal:
            chosen.append(writer)
    pays = sum(map(costs.work_of, distribute.slice_of(copy, chosen).ops)) >= costs.WORTH_A_LOOP
    if len(chosen) == statements or not pays or not distribute.distribute(copy, chosen, version):
        version.abandon()
        return []
    parts = version.find("scf.for")
    context.note(loop, "is split into a loop that can be parallel and one that cannot")
    context.applied("distribute", *["version"] * version.may_fall_back)
    version.commit()
    return parts
