"""Keeps matrix products whole where no gradient is needed.

PyTorch would rewrite each into reshapes, copies and a product of fixed rank, in a way that depends
on sizes and strides. Whole, they fuse better, and every layout gives the same program.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch._subclasses import FakeTensor

from anyshape.dynamo.reading import NAMESPACE

LIBRARY = torch.library.Library(NAMESPACE, "DEF")
LIBRARY.define("linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor")
LIBRARY.define("matmul(Tensor self, Tensor other) -> Tensor")
torch.library.register_fake(f"{NAMESPACE}::linear", torch.nn.functional.linear, lib=LIBRARY)
torch.library.register_fake(f"{NAMESPACE}::matmul", torch.matmul, lib=LIBRARY)

_NAMES: dict[Any, str] = {torch.nn.functional.linear: "linear"}
_NAMES |= dict.fromkeys((torch.matmul, operator.matmul, "matmul"), "matmul")


def keep_whole(module: Any) -> None:
    for node in module.graph.nodes:
        if node.op in ("call_function", "call_method") and node.target in _NAMES and _suits(node):
            node.op = "call_function"
            node.target = getattr(getattr(torch.ops, NAMESPACE), _NAMES[node.target]).default
    module.recompile()


def _suits(node: Any) -> bool:
    return not node.kwargs and are_plain(node, *(each for each in node.args if each is not None))


def are_plain(node: Any, *operands: Any) -> bool:
    """With no gradient, not under autocast, which would change a dtype, and not of a subclass."""
    metas = (getattr(each, "meta", {}) for each in (node, *operands))
    values: list[Any] = [meta.get("example_value") for meta in metas]
    return (
        all(type(each) is FakeTensor and each.dtype == values[0].dtype for each in values)
        and not any(torch._C._functorch.is_functorch_wrapped_tensor(each) for each in values)
        and not values[0].requires_grad
        and torch.autograd.forward_ad._current_level < 0
    )
