"""Compiles the nodes of a graph that its results need."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import torch

from anyshape import models
from anyshape.building.builds import Options
from anyshape.compiling import make_executable
from anyshape.dynamo.reading import Reader, named_arguments, target_name
from anyshape.dynamo.sizes import expression
from anyshape.dynamo.specs import interface_of
from anyshape.frontend.models.torch_export.flat import import_graph
from anyshape.frontend.reporting import ConstantNeeded
from anyshape.runtime.errors import UnsupportedError
from anyshape.runtime.executable import Executable

# What they give depends on the sizes that PyTorch saw.
_SPECIALIZED = ("aten.squeeze", "aten.unbind", "aten.split", "aten.unsafe_split", "higher_order.")


def compile_nodes(
    module: Any,
    given: Sequence[Any],
    results: Sequence[Any],
    weights: Collection[Any] | None,
    options: Options,
) -> tuple[Executable | None, list[Any]]:
    """The executable, unless there is nothing to compute, and which of `given` it takes.

    `weights` are the inputs whose sizes never change. It is None for a backward graph.
    """
    body, inputs = _needed(module, given, results)
    if not body:
        return None, []

    def attempt(varying: Collection[Any] = ()) -> tuple[Executable, list[Any]]:
        interface, arguments = interface_of(inputs, varying)
        reader = Reader(module, forgets_sizes=bool(varying))
        model = import_graph(reader.graph(inputs, body, results), reader.weights, interface)
        program = models.trace_imported(model, for_gpu=bool(options.target.gpu))
        return make_executable(program, options), arguments

    if weights is not None and all(map(_is_generic, body)):
        with suppress(UnsupportedError):
            return attempt(set(inputs) - set(weights))
    while True:
        try:
            return attempt()
        except ConstantNeeded as error:
            # A backward graph is compiled too late for Dynamo to take a new guard.
            arguments = interface_of(inputs, ())[1]
            needed = [arguments[leaf] for leaf in sorted(error.leaves)]
            if weights is None or not _fix_sizes(needed):
                raise


def _fix_sizes(nodes: Sequence[Any]) -> bool:
    """Makes constants of some symbols: integers first, then the sizes of a kernel, then others.
    Dynamo traces again for each other value."""
    values = [node.meta["val"] for node in nodes]
    numbers = [each for each in values if isinstance(each, torch.SymInt)]
    tensors = list(filter(torch.is_tensor, values))
    for sizes in numbers, *(each.shape[2:] for each in tensors), *(each.shape for each in tensors):
        if free := [n for n in sizes if not expression(n).is_Integer and n.node.has_hint()]:
            for size in free:
                int(size)  # which adds the guard
            return any(expression(size).is_Integer for size in free)
    return False


def _needed(module: Any, given: Sequence[Any], results: Sequence[Any]) -> tuple[list[Any], ...]:
    """The nodes to compute, in order, and the given ones that they read."""
    wanted, stops, body = set(results), set(given), []
    for node in reversed(module.graph.nodes):
        if node not in stops and (node in wanted or _has_effect(node)):
            body.append(node)
            wanted.update(node.all_input_nodes)
    return body[::-1], [node for node in given if node in wanted]


def _has_effect(node: Any) -> bool:
    """Any operator that returns nothing counts, so that one that we lack is refused."""
    schema = getattr(node.target, "_schema", None)
    if schema is None or target_name(node.target).startswith("aten._assert_tensor_metadata"):
        return False
    return bool(schema.is_mutable or not schema.returns)


def _is_generic(node: Any) -> bool:
    """Whether it would be the same node at other sizes."""
    if node.op != "call_function":
        return True
    takes_sizes = named_arguments(node.target, node.args, node.kwargs).get("size")
    return not takes_sizes and not target_name(node.target).startswith(_SPECIALIZED)
