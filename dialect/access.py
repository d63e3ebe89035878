"""Reading and walking IR. The bindings offer several handles for an op; these give one kind."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote, unquote

from mlir import ir

from anyshape.dialect.ops import OPS, Effect

Op: TypeAlias = ir.Operation
Value: TypeAlias = ir.Value
Number: TypeAlias = bool | int | float | complex

TERMINATORS = frozenset({"scf.yield", "scf.condition", "func.return", "ub.unreachable"})
_PURE_DIALECTS = ("arith.", "math.", "complex.", "builtin.", "scf.")
_UNSAFE = re.compile("[%\udc80-\udcff]")


class Source(NamedTuple):
    file: str
    line: int

    def location(self) -> ir.Location:
        """MLIR takes only UTF-8, which the name of a file need not be."""
        name = _UNSAFE.sub(lambda found: quote(found[0], errors="surrogateescape"), self.file)
        return ir.Location.file(name, self.line, 0)


def ops_of(block: ir.Block) -> list[Op]:
    return [op.operation for op in block]


def body(op: Op, region: int = 0) -> ir.Block:
    return op.regions[region].blocks[0]


def blocks_of(op: Op) -> list[ir.Block]:
    return [block for region in op.regions for block in region.blocks]


def terminator(block: ir.Block) -> Op:
    return ops_of(block)[-1]


def yields(block: ir.Block) -> list[Value]:
    """The values of a region of an `ash` op, which may have none."""
    return [v for op in ops_of(block)[-2:-1] if op.name == "ash.yield" for v in op.operands]


def walk(root: Op) -> list[Op]:
    """The op and all that it holds, in the order of the text."""
    found: list[Op] = []

    def visit(op: Op) -> ir.WalkResult:
        found.append(op)
        return ir.WalkResult.ADVANCE

    root.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def outermost(root: Op, names: Container[str]) -> list[Op]:
    """The ops of these names that `root` holds, and that are inside no other of them."""
    found: list[Op] = []

    def visit(op: Op) -> ir.WalkResult:
        if op.name not in names or op == root:
            return ir.WalkResult.ADVANCE
        found.append(op)
        return ir.WalkResult.SKIP

    root.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def functions(module: ir.Module) -> list[Op]:
    return [op for op in ops_of(module.body) if op.name == "func.func"]


def block_of(op: Op) -> ir.Block:
    return ir.InsertionPoint(op).block


def ancestors(op: Op) -> Iterator[Op]:
    parent = op.parent
    while parent is not None:
        yield parent.operation
        parent = parent.parent


def ancestor_in(block: ir.Block, op: Op) -> Op:
    """The op of a block that is, or holds, this one."""
    return next(each for each in (op, *ancestors(op)) if block_of(each) == block)


def attribute(op: Op, name: str) -> Any:
    """An attribute as a Python string, integer or list of integers."""
    found: Any = op.attributes[name]
    return list(found) if isinstance(found, ir.DenseI64ArrayAttr) else found.value


def attributes(op: Op) -> dict[str, ir.Attribute]:
    held = op.attributes
    return {name: held[name] for name in held}


def own_effect(name: str) -> Effect:
    """What an op of this name does, apart from the ops that it holds."""
    definition = OPS.get(name)
    if definition is not None:
        return definition.effect
    if name == "scf.while":
        return Effect.CONTROL
    if name.startswith(_PURE_DIALECTS) or name == "ub.unreachable":
        return Effect.NONE
    return ~Effect.NONE


def source_of(location: ir.Location) -> Source | None:
    """The innermost source line of a location."""
    while location.is_a_callsite():
        location = location.callee
    if not location.is_a_file():
        return None
    return Source(unquote(str(location.filename), errors="surrogateescape"), location.start_line)
