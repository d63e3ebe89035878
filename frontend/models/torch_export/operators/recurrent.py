"""LSTM, GRU and plain recurrent layers, and their single cells."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anyshape.frontend.models.layers.recurrent import GRU, LSTM, RNN, Cell
from anyshape.frontend.models.torch_export.operators.activations import dropout as drop
from anyshape.frontend.models.torch_export.operators.activations import relu
from anyshape.frontend.models.torch_export.operators.registry import operator

_CELLS: dict[str, Callable[..., Cell]] = {
    "lstm": partial(LSTM, gates="ifco"),
    "gru": partial(GRU, gates="ruc"),
    "rnn_tanh": partial(RNN, activations=[np.tanh]),
    "rnn_relu": partial(RNN, activations=[relu]),
}


def _layers(
    make: Callable[..., Cell],
    x: Any,
    hx: Any,
    params: list[Any],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Any:
    drop(None, dropout if num_layers > 1 else 0, train)
    states, ways = hx if isinstance(hx, list) else [hx], 1 + bidirectional
    each, finals = len(params) // (num_layers * ways), []
    x = np.swapaxes(x, 0, 1) if batch_first else x
    for layer in range(num_layers):
        outputs = []
        for run in range(layer * ways, (layer + 1) * ways):
            own = params[run * each :][:each]  # two weights, perhaps two biases and a projection
            projection = {"projection": own[-1]} if each % 2 else {}
            cell = make(own[:2], own[2:4] if has_biases else [None, None], **projection)
            output, final = cell.run(x, [state[run] for state in states], reverse=run % ways == 1)
            outputs.append(output)
            finals.append(final)
        x = np.concatenate(outputs, -1) if bidirectional else outputs[0]
    stacked = (np.stack(parts) for parts in zip(*finals, strict=True))
    return np.swapaxes(x, 0, 1) if batch_first else x, *stacked


def _single_step(
    make: Callable[..., Cell],
    x: Any,
    hx: Any,
    w_ih: Any,
    w_hh: Any,
    b_ih: Any = None,
    b_hh: Any = None,
) -> Any:
    result = make([w_ih, w_hh], [b_ih, b_hh]).step(x, hx if isinstance(hx, list) else [hx])
    return result if len(result) > 1 else result[0]


for _name, _cell in _CELLS.items():
    operator(_name)(partial(_layers, _cell))
    operator(f"{_name}_cell")(partial(_single_step, _cell))
