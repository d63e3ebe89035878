"""Folds each batch norm into the convolution before it, when all their weights are constant."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from anyshape.frontend.models import layers
from anyshape.frontend.models.torch_export.graphs import Name, Node, Program, names_in
from anyshape.frontend.models.torch_export.weights import frozen

_CONVOLUTIONS = ("aten.conv1d.", "aten.conv2d.", "aten.conv3d.", "aten.convolution.")
_NORMS = ("aten.batch_norm.", "aten._native_batch_norm_legit_no_training.")
_STATISTICS = ("weight", "bias", "running_mean", "running_var")


def fold_batch_norms(program: Program) -> None:
    graph, weights = program.graph, program.weights
    uses = Counter(names_in([*(node.arguments for node in graph.nodes), graph.outputs]))
    makers = {name: node for node in graph.nodes for name in names_in(node.outputs)}
    for norm in graph.nodes:
        if not norm.target.startswith(_NORMS) or norm.arguments.get("training"):
            continue
        source, *others = names_in(norm.arguments)
        maker = makers.get(source)
        if maker is None or not maker.target.startswith(_CONVOLUTIONS) or uses[source] > 1:
            continue
        needed = [*others, *list(names_in(maker.arguments))[1:]]
        if (
            all(name in weights for name in needed)
            and not any(uses[name] for name in names_in(norm.outputs[1:]))
            and not maker.arguments.get("transposed")
            and len(maker.result.sizes) == weights[maker.arguments["weight"].text].ndim
        ):
            _fold(maker, norm, weights)
            for name in needed:
                uses[name] -= 1
                if not uses[name]:
                    del weights[name]


def _fold(convolution: Node, norm: Node, weights: dict[str, np.ndarray]) -> None:
    given = [convolution.arguments.get(key) for key in ("weight", "bias")]
    given += [norm.arguments[key] for key in _STATISTICS]
    values: list[Any] = [*(name and weights[name.text] for name in given), norm.arguments["eps"]]
    weight, bias = layers.fold_batch_norm(*values)
    # In the order that the convolution reads it, which then needs no second copy.
    order = [*range(2, weight.ndim), 1, 0]
    weight = np.ascontiguousarray(weight.transpose(order)).transpose(np.argsort(order))
    for key, value in (("weight", weight), ("bias", bias)):
        name = convolution.arguments[key] = Name(f"{norm.outputs[0]}.{key}")
        weights[name.text] = frozen(value)
    norm.target, norm.outputs = "aten.alias.default", norm.outputs[:1]
    norm.arguments, norm.copies = {"x": norm.arguments["x"]}, False
