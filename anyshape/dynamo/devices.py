"""Where a graph runs: on the GPU that any of its tensors is on, or else on the CPU."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from anyshape.runtime.errors import UnsupportedError


def is_on_gpu(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cuda


def gpu_of(nodes: Iterable[Any]) -> Any:
    """Its `torch.device`, or None."""
    values = tree_leaves([node.meta.get("val") for node in nodes])
    found = sorted({value.device for value in values if is_on_gpu(value)}, key=str)
    if len(found) > 1:
        raise UnsupportedError(
            f"the graph has tensors on {found[0]} and on {found[1]}, but runs on one GPU; "
            "call torch._dynamo.graph_break() before and after a move between them"
        )
    return found[0] if found else None
