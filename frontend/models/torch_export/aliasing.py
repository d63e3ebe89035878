"""Decides which in-place operators have to write to memory.

Most change a tensor that nothing else looks at, as `out += identity` does. Those give a new value,
which fuses. The others write, to memory that is laid out as PyTorch's was, so that the same
reshapes share it. A write that would have to show through a view that is a copy here is refused.
"""

from __future__ import annotations

from collections import defaultdict

from anyshape.frontend.models.torch_export import operators
from anyshape.frontend.models.torch_export.graphs import Graph, Node, Program, names_in, stateful
from anyshape.runtime.errors import UnsupportedError


def plan_writes(program: Program) -> None:
    for name in _plan(program.graph) & program.weights.keys():
        raise stateful(program.name, name.partition("_")[2])
    for node in program.graph.walk():
        for inner in node.arguments.values():
            if isinstance(inner, Graph) and _plan(inner):
                raise UnsupportedError(
                    f"a function in {node.target} changes its operand in place; clone that first"
                )


def _plan(graph: Graph) -> set[str]:
    """Marks the nodes, and gives the inputs that are written to."""
    last_use = {name: k for k, node in enumerate(graph.nodes) for name in names_in(node.arguments)}
    last_use |= dict.fromkeys(names_in(graph.outputs), len(graph.nodes))
    inputs, written = set(names_in(graph.inputs)), set[str]()
    owners = {name: name for name in inputs}  # the tensor whose memory each one is part of
    needed_until: dict[str, int] = defaultdict(int)
    ties: dict[str, dict[str, str]] = {}  # owners that are one in PyTorch, and what tied them
    for position, node in enumerate(graph.nodes):
        operator, owner = operators.require(node), None
        first = next(names_in(node.arguments), "")
        if operator.in_place:
            sharers = ties.get(owners[first], {owners[first]: ""})
            seen = [name for name in sharers if name in inputs or needed_until[name] > position]
            if set(seen) - {owners[first]}:
                raise UnsupportedError(
                    f"`{node}` changes memory that is also seen through "
                    f"{max(sharers.values())}, which is not supported; clone one of the two first"
                )
            if seen:
                node.writes, owner = True, owners[first]
                written.add(owner)
        elif operator.views == "in PyTorch":
            for operand, result in _viewed(node):
                ties[result] = ties.setdefault(owners[operand], {owners[operand]: ""})
                ties[result][result] = node.target
        elif operator.views and first and _shares_memory(node, first, operator.views):
            owner = owners[first]
        for name in names_in(node.outputs):
            owners[name] = owner or name
            needed_until[owners[name]] = max(needed_until[owners[name]], last_use.get(name, 0))
    for node in graph.nodes:
        node.copies = any(owners[name] == name for name in names_in(node.outputs))
    graph.written = written - inputs
    return written & inputs


def _viewed(node: Node) -> list[tuple[str, str]]:
    """Each operand, with the result that is a view of it."""
    if "equation" in node.arguments:  # of an `einsum`, which is a view unless it multiplies or sums
        given, arrow, kept = node.arguments["equation"].replace(" ", "").partition("->")
        letters = [letter for letter in given if letter != "."]
        if "," in given or (
            set(letters) - set(kept) if arrow else len(set(letters)) < len(letters)
        ):
            return []
    return list(zip(names_in(node.arguments), names_in(node.outputs), strict=False))


def _shares_memory(node: Node, operand: str, views: str) -> bool:
    if views == "always" or operand not in node.metas:
        return True
    before, after = node.metas[operand], node.result
    same = (before.code, before.strides) == (after.code, after.strides)
    return same and not node.arguments.get("copy")
