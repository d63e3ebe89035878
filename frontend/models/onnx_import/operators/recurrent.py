"""`RNN`, `GRU` and `LSTM`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from anyshape.frontend.models.layers.recurrent import GRU, LSTM, RNN, Activation, Cell
from anyshape.frontend.models.onnx_import.operators import elementwise
from anyshape.frontend.models.onnx_import.operators.registry import (
    AsGiven,
    Node,
    one_of,
    operator,
)
from anyshape.frontend.models.onnx_import.values import filled, is_known, require, traced
from anyshape.frontend.operands import require_equal

_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}

# Each with the parameters that it takes from `activation_alpha` and `activation_beta`.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {
    "relu": (elementwise.relu, ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (elementwise.sigmoid, ()),
    "softplus": (elementwise.softplus, ()),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "leakyrelu": (elementwise.leaky_relu, ("alpha",)),
    "elu": (elementwise.elu, ("alpha",)),
    "hardsigmoid": (elementwise.hard_sigmoid, ("alpha", "beta")),
}


def _activation(name: str, given: dict[str, Iterator[float]], clip: float | None) -> Activation:
    one_of("activation", name.lower(), *_ACTIVATIONS)
    function, parameters = _ACTIVATIONS[name.lower()]
    taken = {key: value for key in parameters if (value := next(given[key], None)) is not None}
    return lambda x: function(x if clip is None else np.clip(x, -clip, clip), **taken)


def _layer(
    kind: str,
    x: Any,
    weights: AsGiven,
    recurrences: AsGiven,
    biases: Any = None,
    lengths: Any = None,
    hidden: Any = None,
    memory: Any = None,
    peepholes: Any = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str,
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    node: Node,
) -> list[Any]:
    one_of("direction", direction, "forward", "reverse", "bidirectional")
    if clip is not None and kind == "LSTM":  # runtimes differ on whether it limits the cell too
        one_of("clip", clip, None)
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    weights, recurrences = (e if is_known(e) else traced(e) for e in (weights, recurrences))
    given = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
    names = iter(activations or _DEFAULTS[kind] * 2)
    x, *starts = (e if e is None else np.swapaxes(e, 0, layout) for e in (x, hidden, memory))
    starts = starts if kind == "LSTM" else starts[:1]
    (steps, batch, _), size = x.shape, recurrences.shape[2]
    if lengths is not None:
        require_equal(lengths.sizes, x.sizes[1:2], "each sequence needs one length")
        fits = np.all((lengths >= 0) & (lengths <= steps)).item()
        require(fits, "the length of a sequence is negative, or beyond the input's")

    def cell(way: int) -> Cell:
        pair, rows = (weights[way], recurrences[way]), weights.shape[1]
        offsets = (None, None) if biases is None else (biases[way, :rows], biases[way, rows:])
        functions = [_activation(next(names), given, clip) for _ in _DEFAULTS[kind]]
        if kind == "RNN":
            return RNN(pair, offsets, functions)
        if kind == "GRU":
            return GRU(pair, offsets, "urc", functions, resets_first=not linear_before_reset)
        lines = () if peepholes is None else np.split(peepholes[way], 3)
        by_gate = dict(zip("iof", lines, strict=False))
        return LSTM(pair, offsets, "iofc", functions, by_gate, coupled=bool(input_forget))

    finals, outputs = [], []
    for way, is_reversed in enumerate(ways):
        first = [filled((batch, size), 0, x.dtype) if e is None else e[way] for e in starts]
        output, final = cell(way).run(x, first, is_reversed, lengths, stores=node.wants(0))
        if lengths is not None:  # an empty sequence ends with zeros
            final = tuple(np.where(lengths[:, None] > 0, state, 0) for state in final)
        outputs.append(output)
        finals.append(final)
    last = [np.stack(each, layout, dtype=x.dtype) for each in zip(*finals, strict=True)]
    if not node.wants(0):
        return [None, *last]
    every = np.stack(outputs, 1, dtype=x.dtype)
    return [every.transpose(2, 0, 1, 3) if layout else every, *last]


for _name in _DEFAULTS:
    operator(_name, since=7, folds=False)(partial(_layer, _name))
