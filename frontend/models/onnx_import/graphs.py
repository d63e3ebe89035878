"""The structure of a graph or a function: its subgraphs, its order and its opsets."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import onnx
from onnx import FunctionProto, GraphProto, NodeProto

from anyshape.frontend.models.files import ModelFileError

Nodes: TypeAlias = GraphProto | FunctionProto
Opsets: TypeAlias = Mapping[str, int]
FunctionKey: TypeAlias = tuple[str, str, str]

# The opsets that took these into the standard. ONNX Runtime writes and runs them in any before.
_EARLY = {"LayerNormalization": 17}


def domain_of(thing: NodeProto | FunctionProto | onnx.OperatorSetIdProto) -> str:
    return "" if thing.domain == "ai.onnx" else thing.domain


def full_name(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if domain_of(node) else node.op_type


def opsets_of(owner: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in owner.opset_import}


def functions_of(model: onnx.ModelProto) -> dict[FunctionKey, FunctionProto]:
    return {(domain_of(each), each.name, each.overload): each for each in model.functions}


def function_key(node: NodeProto) -> FunctionKey:
    return domain_of(node), node.op_type, node.overload


def schema_of(node: NodeProto, opsets: Opsets) -> onnx.defs.OpSchema | None:
    try:
        opset = max(opsets[domain_of(node)], _EARLY.get(full_name(node), 0))
        return onnx.defs.get_schema(node.op_type, opset, domain_of(node))
    except (KeyError, TypeError, onnx.defs.SchemaError):
        return None


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def graphs_in(graph: Nodes) -> Iterator[Nodes]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from graphs_in(inner)


def input_names(graph: Nodes) -> list[str]:
    return [each if isinstance(each, str) else each.name for each in graph.input]


def weight_names(graph: GraphProto) -> set[str]:
    sparse = (each.values for each in graph.sparse_initializer)
    return {each.name for each in (*graph.initializer, *sparse)}


def output_names(graph: Nodes) -> list[str]:
    return [each if isinstance(each, str) else each.name for each in graph.output]


def names_read(node: NodeProto) -> set[str]:
    """Its inputs, and what its subgraphs take from outside."""
    names = set(node.input)
    for graph in subgraphs(node):
        inner = set(output_names(graph)).union(*map(names_read, graph.node))
        own = {name for each in graph.node for name in each.output}
        names |= inner - own - set(input_names(graph)) - weight_names(graph)
    return names - {""}


def use_counts(graph: Nodes) -> Counter[str]:
    return Counter([*output_names(graph), *(n for node in graph.node for n in names_read(node))])


def needed_nodes(graph: Nodes) -> list[NodeProto]:
    """The nodes that the outputs depend on, each after its inputs and otherwise as listed."""
    nodes = list(graph.node)
    makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    waiting: dict[int, set[int]] = {}
    users = defaultdict(list)
    pending = [makers[name] for name in output_names(graph) if name in makers]
    while pending:
        if (at := pending.pop()) not in waiting:
            waiting[at] = {makers[name] for name in names_read(nodes[at]) if name in makers}
            pending += waiting[at]
            for source in waiting[at]:
                users[source].append(at)
    ready, ordered = sorted(at for at, sources in waiting.items() if not sources), []
    while ready:
        ordered.append(nodes[at := heapq.heappop(ready)])
        for user in users[at]:
            waiting[user].remove(at)
            if not waiting[user]:
                heapq.heappush(ready, user)
    if len(ordered) < len(waiting):
        raise ModelFileError(f"the model is malformed: the nodes of {graph.name!r} form a cycle")
    return ordered
