"""Takes a graph from Dynamo through AOTAutograd, which gives functional graphs in ATen."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd

from anyshape.building.builds import Options
from anyshape.dynamo import rewrites
from anyshape.dynamo.graphs import CompiledGraph
from anyshape.runtime.errors import SpecError


def compile_graph(
    module: Any,
    example_inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`mode` tunes Inductor, and means nothing here. The one option is `disable`."""
    if unknown := set(options or ()) - {"disable"}:
        raise SpecError(f"the anyshape backend has no option {min(unknown)!r}; it has 'disable'")
    build = Options.of("cpu", (options or {}).get("disable", ()))

    def forward(graph: Any, examples: Sequence[Any]) -> CompiledGraph:
        weights = torch._guards.TracingContext.get().fw_metadata.static_input_indices
        return CompiledGraph(graph, build, weights)

    def backward(graph: Any, examples: Sequence[Any]) -> CompiledGraph:
        return CompiledGraph(graph, build, None)

    rewrites.products.keep_whole(module)
    rewrites.attention.keep_ours(module)
    compiler = aot_autograd(
        fw_compiler=forward, bw_compiler=backward, decompositions=rewrites.table()
    )
    compiled: Callable[..., Any] = compiler(module, example_inputs)
    return compiled
