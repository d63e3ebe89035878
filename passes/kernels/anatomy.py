"""What several passes ask of a kernel: its loops, its accesses, its marks and its work."""

from __future__ import annotations

from anyshape.dialect.access import Op, Value, attribute, blocks_of, body, ops_of, outermost, walk
from anyshape.dialect.builder import Builder, to_attribute
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.dialect.types import FLAG, DType, type_of
from anyshape.passes.analysis.accesses import ACCESSES, GEMMS, LOADS, element_of
from anyshape.passes.structure import LOOPS

KERNELS = ("ash.kernel", "ash.reduction")
TIMED = (*KERNELS, *GEMMS, "ash.packed_kernel", "ash.sort_rows")
INNER_LOOPS = ("ash.forall", "ash.reduction")

_SLOW_CAST = 6


def inner_loops(op: Op) -> list[Op]:
    """The parallel loops and reductions in it that are inside no other."""
    return outermost(op, INNER_LOOPS)


def leaf_loops(kernel: Op) -> list[Op]:
    return [op for op in walk(kernel)[1:] if op.name in INNER_LOOPS and not inner_loops(op)]


def walking_loops(kernel: Op) -> list[Op]:
    """Its outermost sequential loops that touch memory, and hold no parallel loop."""
    found = []
    for op in (op for block in blocks_of(kernel) for op in ops_of(block) if len(op.regions)):
        if op.name in LOOPS and not inner_loops(op):
            found += [op] * any(inner.name in ACCESSES for inner in walk(op))
        else:
            found += walking_loops(op)
    return found


def counting_test(loop: Op) -> Op:
    """The op whose second operand ends an `scf.for`, or a `counted` loop."""
    if loop.name == "scf.for":
        return loop
    return next(op for op in ops_of(body(loop)) if op.name == "ash.less")


def sizes_of(loop: Op) -> list[Value]:
    return list(loop.operands)[len(loop.results) :]


def host_kernels(root: Op) -> list[Op]:
    """The kernels and reductions that are inside no other."""
    return outermost(root, KERNELS)


def host_loops(root: Op, nested: bool = False) -> list[Op]:
    """The loops in it that are outside kernels and checks: the outermost, or with `nested`, all."""
    loops = [op for op in outermost(root, (*LOOPS, *KERNELS, "ash.check")) if op.name in LOOPS]
    return [each for op in loops for each in (op, *(host_loops(op, True) if nested else ()))]


def is_ordered(kernel: Op) -> bool:
    return kernel.name == "ash.kernel" and bool(attribute(kernel, "ordered"))


def is_across(kernel: Op) -> bool:
    """Whether `split-columns` made it, for lanes that go across its points."""
    return "across" in kernel.attributes


def is_inlined(kernel: Op) -> bool:
    """Whether `inline-small` made it, for a few points."""
    return any("inline" in loop.attributes for loop in (kernel, *inner_loops(kernel)))


def may_overlap(kernel: Op) -> bool:
    """Whether its one target may overlap what it loads, all of which counts as loaded first."""
    return "overlaps" in kernel.attributes


def ignore_overlap(kernel: Op) -> None:
    """For one whose target proves to overlap only the very elements that each point loads."""
    if may_overlap(kernel):
        del kernel.attributes["overlaps"]
        accesses = [op for op in walk(kernel) if op.name in ACCESSES]
        loaded = {element_of(op) for op in accesses if op.name in LOADS}
        if any(element_of(op) in loaded for op in accesses if op.name not in LOADS):
            kernel.attributes["in_place"] = to_attribute(True)


def misses_sources(host: Builder, kernel: Op) -> list[Value]:
    """The tests after which `ignore_overlap` is right."""
    accesses = [op for op in walk(kernel) if op.name in ACCESSES and may_overlap(kernel)]
    stores = [op for op in accesses if op.name not in LOADS]
    stored = set(map(element_of, stores))
    sources = dict.fromkeys(op.operands[0] for op in accesses if element_of(op) not in stored)
    meetings = (host.value("ash.overlaps", [stores[0].operands[0], ref], FLAG) for ref in sources)
    return [host.apply("invert", meets) for meets in meetings]


def is_timed(op: Op) -> bool:
    return op.name in TIMED or "tiles" in op.attributes


def mark(kernel: Op) -> None:
    """Lets a profile find the kernel by the number that the report has given it, if any."""
    number = attribute(kernel, "number") if "number" in kernel.attributes else -1
    Builder.before(kernel).op("ash.mark", number=number)


def _is_slow_cast(*dtypes: DType) -> bool:
    """Most processors go between floats and 64-bit integers one lane at a time."""
    return any(d.kind in "fc" for d in dtypes) and any(d.char in "lLqQ" for d in dtypes)


def instructions(op: Op) -> int:
    """Roughly, for one element."""
    if op.name not in ELEMENTWISE:
        return 0
    if op.name == "ash.cast" and _is_slow_cast(
        type_of(op.operands[0]).dtype, type_of(op.result).dtype
    ):
        return _SLOW_CAST
    is_complex = type_of(op.operands[-1]).dtype.kind == "c"
    return ELEMENTWISE[op.name].cost * (4 if is_complex else 1)
