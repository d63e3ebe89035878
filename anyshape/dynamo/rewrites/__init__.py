"""Rewrites the operators that we lack in those that we have, by PyTorch's rules or by our own."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table

from anyshape.dynamo import draws
from anyshape.dynamo.reading import named_arguments
from anyshape.dynamo.rewrites import attention, basics, gradients, layers, products, registry
from anyshape.frontend.models.torch_export import operators
from anyshape.frontend.models.torch_export.graphs import make_node

# Importing them adds their rules.
__all__ = ["attention", "basics", "gradients", "layers", "products", "table"]


@cache
def table() -> dict[Any, Callable[..., Any]]:
    theirs = {**decomposition_table, **core_aten_decompositions()}
    rules = {
        operator: partial(_unless_supported, operator, rule)
        for operator, rule in theirs.items()
        if isinstance(operator, torch._ops.OpOverload) and not draws.is_blind(operator)
    }
    return rules | registry.RULES


def _unless_supported(operator: Any, rule: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = named_arguments(operator, args, kwargs)
    # Our batch norm gives no statistics, which a backward pass and the running means need.
    is_ours = operators.find(make_node(str(operator), given, [], {}))
    return NotImplemented if is_ours and not given.get("training") else rule(*args, **kwargs)
