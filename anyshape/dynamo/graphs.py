"""One of AOTAutograd's graphs as a callable.

All its arithmetic is one executable. The views at its end are taken in PyTorch afterwards, so that
results share memory with each other and with the inputs exactly as they do in eager mode.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.fx.node import map_arg

from anyshape.building.builds import Options
from anyshape.dynamo import devices, draws
from anyshape.dynamo.importing import compile_nodes
from anyshape.dynamo.sizes import NUMBERS, Formula, Symbols
from anyshape.dynamo.tensors import Result, as_argument, storages_of


class CompiledGraph:
    def __init__(self, module: Any, options: Options, weights: Collection[int] | None) -> None:
        """`weights` has the places of parameters and buffers among the inputs, if it is forward."""
        self._boxed_call = True  # so AOTAutograd passes one list, which we may empty
        nodes = list(module.graph.nodes)
        self._inputs = [node for node in nodes if node.op == "placeholder"]
        self._returned = nodes[-1].args[0]
        self._symbols = symbols = Symbols(self._inputs)
        self._draws = {node: draws.Draw(node, symbols) for node in nodes if draws.is_draw(node)}
        given = [*self._inputs, *self._draws]
        self._views: list[Any] = []
        self._numbers: dict[Any, Formula] = {}
        self._results: dict[Any, Result | None] = {}
        wanted = set(nodes[-1].all_input_nodes)
        for node in reversed(nodes):
            if node not in wanted or node.op == "placeholder" or node in self._draws:
                continue
            value = node.meta.get("val")
            if _is_view(node):
                self._views.insert(0, node)
                wanted.update(node.all_input_nodes)
            elif isinstance(value, NUMBERS) and (formula := symbols.formula([value])):
                self._numbers[node] = formula
            else:
                is_tensor = isinstance(value, torch.Tensor)
                self._results[node] = Result(value, symbols) if is_tensor else None
        fixed = None if weights is None else {self._inputs[place] for place in weights}
        self._gpu = devices.gpu_of(nodes)
        if self._gpu is not None:
            options = Options.of("cuda", options.disable)
        self._executable, self._arguments = compile_nodes(
            module, given, list(self._results), fixed, options
        )

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        values = dict(zip(self._inputs, inputs, strict=True))
        inputs.clear()
        symbols = self._symbols.bind(values)
        values.update({node: draw(symbols) for node, draw in self._draws.items()})
        values.update({node: formula(symbols)[0] for node, formula in self._numbers.items()})
        if self._executable is not None:
            arguments = [as_argument(values[node]) for node in self._arguments]
            if self._gpu is None:
                found, taken = self._executable(*arguments), set()
            else:
                with torch.cuda.device(self._gpu.index):  # for a call with no argument there
                    found, taken = self._executable(*arguments), storages_of(arguments)
            for (node, convert), result in zip(self._results.items(), found, strict=True):
                values[node] = result if convert is None else convert(result, symbols, taken)
        known = values.__getitem__
        for node in self._views:
            values[node] = node.target(*map_arg(node.args, known), **map_arg(node.kwargs, known))
        return list(map_arg(self._returned, known))


def _is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return node.op == "call_function" and bool(getattr(node.target, "is_view", False))
