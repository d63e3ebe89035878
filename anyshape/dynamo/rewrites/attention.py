"""Keeps attention on a GPU from becoming one of PyTorch's own kernels, which have no rewrites."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from anyshape.dynamo import devices
from anyshape.dynamo.reading import NAMESPACE, named_arguments
from anyshape.dynamo.rewrites.products import LIBRARY, are_plain

_NAME = "scaled_dot_product_attention"
LIBRARY.define(str(getattr(torch.ops.aten, _NAME).default._schema).removeprefix("aten::"))
_WHOLE = getattr(getattr(torch.ops, NAMESPACE), _NAME).default


def _by_products(*args: Any, **kwargs: Any) -> Any:
    with sdpa_kernel(SDPBackend.MATH):
        return scaled_dot_product_attention(*args, **kwargs)


torch.library.register_fake(f"{NAMESPACE}::{_NAME}", _by_products, lib=LIBRARY)


def keep_ours(module: Any) -> None:
    for each in module.modules():
        if isinstance(each, torch.fx.GraphModule):
            for node in each.graph.nodes:
                if node.target is scaled_dot_product_attention:
                    _redirect(node)
            each.recompile()


def _redirect(node: Any) -> None:
    if devices.is_on_gpu(result := node.meta.get("example_value")):
        given = named_arguments(_WHOLE, node.args, node.kwargs)
        factors = given["query"], given["key"], given["value"]
        is_whole = given.get("dropout_p", 0) == 0 and are_plain(node, *factors)
        node.target, node.args = _attention, (is_whole, result.dim_order(), *node.args)


def _attention(is_whole: bool, order: tuple[int, ...], /, *args: Any, **kwargs: Any) -> Any:
    """Later views may rely on the `order` of axes in memory that PyTorch's kernel would give."""
    result = (_WHOLE if is_whole else _by_products)(*args, **kwargs)
    return result.permute(order).contiguous().permute([*map(order.index, range(len(order)))])
