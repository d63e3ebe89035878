"""Random numbers. PyTorch's generator draws them before the call, so its seeds apply."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch.fx.node import map_arg

from anyshape.dynamo.sizes import Symbols
from anyshape.runtime.errors import UnsupportedError

# They read the sizes of a tensor, if they take one, and never its values.
_BLIND = "rand randn randint randperm rand_like randn_like randint_like bernoulli.p uniform"
_BLIND += " normal_functional normal.float_float exponential cauchy log_normal geometric random"


def is_blind(operator: Any) -> bool:
    name = str(operator).removeprefix("aten.")
    return bool({name, name.partition(".")[0]} & set(_BLIND.split()))


def is_draw(node: Any) -> bool:
    later = (each.meta.get("val") for each in node.all_input_nodes[1:])
    is_call = isinstance(node.target, torch._ops.OpOverload)
    return is_call and is_blind(node.target) and not any(map(torch.is_tensor, later))


class Draw:
    def __init__(self, node: Any, symbols: Symbols) -> None:
        self._node, self._operands = node, {}
        for each in node.all_input_nodes:
            value = each.meta["val"]
            is_tensor = isinstance(value, torch.Tensor)
            formula = symbols.formula([*value.shape, *value.stride()] if is_tensor else [value])
            if formula is None:
                raise UnsupportedError(
                    f"the size or a setting of {node.target} depends on data, which is not "
                    "supported; call torch._dynamo.graph_break() before it"
                )
            kind = {"dtype": value.dtype, "device": value.device} if is_tensor else None
            self._operands[each] = formula, kind

    def __call__(self, symbols: Mapping[str, int]) -> Any:
        def operand(node: Any) -> Any:
            formula, kind = self._operands[node]
            numbers = formula(symbols)
            if kind is None:
                return numbers[0]
            rank = len(numbers) // 2
            return torch.empty_strided(numbers[:rank], numbers[rank:], **kind)

        node = self._node
        return node.target(*map_arg(node.args, operand), **map_arg(node.kwargs, operand))
