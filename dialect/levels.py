"""What each level may hold. The verifier enforces it, and a server admits only the first level.

The `ash` ops have their levels in `ops.py`. Here are the upstream ops, and the discardable
attributes: those that an op may go without, by which one pass tells another what it has found.
"""

from __future__ import annotations

from typing import NamedTuple

from anyshape.dialect.ops import OPS, SPELT_OUT, Level, Place


class Declaration(NamedTuple):
    levels: Level
    place: Place
    attributes: dict[str, Level] | None  # None leaves them to MLIR's own verifier


class Discardable(NamedTuple):
    name: str
    ops: str
    levels: Level
    meaning: str


# What stands in their regions is in `Place.KERNEL`.
KERNELS = frozenset(
    {"ash.kernel", "ash.reduction", "ash.launch", "ash.launch_reduction", "ash.compact", "ash.grid"}
    | {"ash.packed_kernel", "ash.packed_launch", "ash.simd", "ash.simd_reduction"}
)

_STRUCTURED = Level.ANY & ~Level.TRACED
_OUTLINED = Level.BUFFERS | Level.LLVM

# fmt: off
# An op, its levels, its place and its own attributes.
_UPSTREAM = (
    ("builtin.module", Level.ANY, Place.HOST, ""),
    ("func.func", Level.ANY, Place.HOST, "function_type sym_name"),
    ("func.return", Level.ANY, Place.HOST, ""),
    ("func.call", Level.ANY, Place.HOST, "callee"),
    ("func.constant", Level.LLVM, Place.HOST, "value"),
    ("scf.if", Level.ANY, Place.ANY, ""),
    ("scf.yield", Level.ANY, Place.ANY, ""),
    ("scf.for", _STRUCTURED, Place.ANY, ""),
    ("scf.while", _STRUCTURED, Place.ANY, ""),
    ("scf.condition", _STRUCTURED, Place.ANY, ""),
    ("ub.unreachable", Level.ANY, Place.ANY, ""),
    ("arith.bitcast", Level.ANY, Place.ANY, ""),
    ("builtin.unrealized_conversion_cast", Level.TARGETS | Level.LLVM, Place.ANY, ""),
)
# Code generation may use any op of these dialects.
_GENERATED = ("arith.", "math.", "complex.", "vector.", "llvm.")

DISCARDABLE = tuple(Discardable(*row) for row in (
    ("ash.writes_arguments", "builtin.module", _STRUCTURED,
     "1 if the program may write to an argument, which then has to come back from the GPU. "
     "2 if Python may also write to a weight during the call, or hand one to the program."),
    ("stated", "ash.guard", Level.ASH & _STRUCTURED,
     "It comes from a `raise`, so no other guard may pass it."),
    ("speculative", "ash.guard", Level.LOOPS,
     "Only while a version is built: it may fail where the program has no error."),
    ("replay", "ash.check", Level.ARRAYS | Level.LOOPS,
     "Its body is the next op as it was written, and does the work that comes before the error."),

    ("in_place", "ash.kernel ash.reduction", Level.LOOPS,
     "It may store to the very elements that it loads."),
    ("overlaps", "ash.kernel", Level.LOOPS,
     "Its one target may overlap what it loads, all of which counts as loaded first."),
    ("long", "ash.kernel ash.reduction", Level.LOOPS,
     "It has many points, since a loop runs if there are few."),
    ("inline", "ash.kernel ash.reduction ash.forall ash.simd_reduction", Level.LOOPS | Level.CPU,
     "The lanes go along its few dense rows, and the kernel that it is or is in needs no launch."),
    ("scalar", "ash.kernel ash.reduction ash.forall", Level.LOOPS,
     "Its iterations cannot be the lanes of a vector, or would gain nothing by that."),
    ("tiled", "ash.kernel", Level.LOOPS, "It takes a band of rows, or runs where no bands pay."),
    ("across", "ash.kernel", Level.LOOPS, "Its lanes go across its points, not along its loops."),
    ("widened", "ash.reduction", Level.LOOPS,
     "The accumulators whose terms are cast to wider floats only for the sake of long sums."),
    ("number", "ash.kernel ash.reduction ash.gemm ash.packed_gemm ash.sort_rows scf.for",
     _OUTLINED, "Its place among the report's kernels, by which a profile finds it."),
    ("epilogue", "ash.packed_gemm", Level.BUFFERS,
     "The next kernel alone reads its product, and walks its axes with these. -1 is for size 1."),
    ("tiles", "scf.for", _OUTLINED, "It counts as one kernel, whose tiles it walks."),
    ("total", "ash.load", Level.LOOPS, "It loads a reduction's result, which is stored only once."),
    ("alternate", "ash.load ash.ptr_load", Level.LOOPS | Level.CPU,
     "Its lanes take every other element, which the runtime need not gather for it."),
    ("on_host", "ash.load ash.store ash.fetch", Level.LOOPS | Level.GPU,
     "It is in a serial loop, which the host runs on its own copy of a GPU's array."),
    ("falls", "ash.select", Level.LOOPS | Level.CPU,
     "It gives the next value of a carried mask, in which no lane ever comes on again."),
    ("fallback", "scf.for", _OUTLINED, "It does only the work that a faster version cannot."),
    ("counted", "scf.while", _OUTLINED, "It carries its index, and then whether it may go on."),
    ("usual", "scf.if", _OUTLINED, "Unlike other branches on `ash.any`, it is often taken."),
    ("short", "scf.for scf.while", _OUTLINED, "It has so few iterations that it need not poll."),
    ("scan", "scf.for", _OUTLINED, "It carries a running total of this kind, and stores each."),
    ("heavy", "scf.for", _STRUCTURED, "Even two of its iterations repay the threads."),
    ("whole", "scf.for", _OUTLINED, "A region takes all of it, or none."),
    ("sym_visibility", "func.func", _OUTLINED, "It is `private` for the function of a region."),
    ("reach", "func.call", Level.ANY, "It calls a recursive function, which may touch this much."),
    ("pure", "func.call", _STRUCTURED, "It writes to no argument, and returns new arrays."),
    ("origins", "func.call", _STRUCTURED, "For each origin in the callee, the one in the caller."),

    ("repeatable", "ash.simd", Level.CPU, "Its body for unit strides may do a point twice."),
    ("halves", "ash.simd", Level.CPU, "It also gets a body of half its `dense` lanes."),
    ("searches", "ash.simd_reduction", Level.CPU, "It may end at its first hit."),
    ("llvm.linkage", "func.func", Level.LLVM, "It is `internal` for all but the entry."),
    ("no_inline", "func.func", Level.LLVM, "LLVM may not inline it."),
    ("passthrough", "func.func", Level.LLVM, "It may use instructions that the target lacks."),
    ("nvvm.kernel", "func.func", Level.LLVM, "The host launches it on the GPU."),
    ("nvvm.maxntid", "func.func", Level.LLVM, "The most threads that a block of it has."),
    ("nvvm.minctasm", "func.func", Level.LLVM, "Its registers need leave room for no more blocks."),
))
# fmt: on


def _declarations() -> dict[str, Declaration]:
    rows = list(_UPSTREAM)
    for name, op in OPS.items():
        own = [port.name for port in op.attributes]
        for side, ports in (("operand", op.operands), ("result", op.results)):
            own += [f"{side}SegmentSizes"] * any(port.count in SPELT_OUT for port in ports)
        rows.append((name, op.levels, op.place, " ".join(own)))
    held = {name: dict.fromkeys(own.split(), levels) for name, levels, _, own in rows}
    for row in DISCARDABLE:
        for name in row.ops.split():
            held[name][row.name] = row.levels
    return {name: Declaration(levels, place, held[name]) for name, levels, place, _ in rows}


_DECLARATIONS = _declarations()


def declaration_of(name: str) -> Declaration:
    levels = Level.TARGETS | Level.LLVM if name.startswith(_GENERATED) else Level(0)
    return _DECLARATIONS.get(name, Declaration(levels, Place.ANY, None))


def held_by(level: Level) -> dict[str, set[str]]:
    """The ops that are declared by name for a level, each with the attributes that it may have."""
    return {
        name: {key for key, levels in (declared.attributes or {}).items() if level in levels}
        for name, declared in _DECLARATIONS.items()
        if level in declared.levels
    }


def describe(levels: Level) -> str:
    names = " or ".join(f"`{str(level.name).lower()}`" for level in levels)
    return f"the level {names}" if names else "no level"
