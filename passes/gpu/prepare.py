"""`prepare-gpu`: what the GPU back end needs from the program while it is still on tensors."""

from __future__ import annotations

from mlir import ir

from anyshape.dialect.access import functions, walk
from anyshape.dialect.builder import to_attribute
from anyshape.dialect.types import is_ref
from anyshape.passes.analysis.aliases import LINKING, WRITERS, Aliases, reaches
from anyshape.runtime.errors import UnsupportedError

WRITES_ARGUMENTS = "ash.writes_arguments"


def prepare_gpu(module: ir.Module) -> None:
    calls = [op for op in walk(module.operation) if op.name == "ash.host"]
    gives_back = any(reaches(op, "keeps") and any(map(is_ref, op.results)) for op in calls)
    shares_weights = gives_back or any(reaches(op, "memory") for op in calls)
    for function in functions(module):
        ops = walk(function)
        aliases = Aliases(function, ops)
        given = aliases.groups_of_arguments
        writes = any(aliases.group(op.operands[0]) in given for op in ops if op.name in WRITERS)
        writes |= any(reaches(op, "memory") for op in ops)
        extent = 2 if shares_weights else writes
        module.operation.attributes[WRITES_ARGUMENTS] = to_attribute(extent)
        if any(op.name in LINKING for op in ops):
            raise UnsupportedError(
                "a GPU cannot keep a container whose items are objects, or lists or arrays that "
                "have other names too; keep the fields in arrays, or compile for the CPU"
            )
        if any(op.name == "ash.packed_matmul" for op in ops):
            raise UnsupportedError("this model was traced for a CPU; trace it for the GPU")
