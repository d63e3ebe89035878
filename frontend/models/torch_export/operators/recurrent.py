"""LSTM, GRU and plain recurrent layers. The steps are one loop, however many there are."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anyshape.frontend.models.torch_export.operators.activations import dropout as drop
from anyshape.frontend.models.torch_export.operators.activations import relu, sigmoid
from anyshape.frontend.models.torch_export.operators.products import linear
from anyshape.frontend.models.torch_export.operators.registry import operator, tracing
from anyshape.frontend.models.torch_export.routines import loops

# From the two projections, of the input and of the state, and the state, to the next state.
Cell = Callable[..., tuple[Any, ...]]


def _lstm(given: Any, recalled: Any, _: Any, cell: Any) -> tuple[Any, ...]:
    admit, forget, candidate, emit = np.split(given + recalled, 4, -1)
    cell = sigmoid(forget) * cell + sigmoid(admit) * np.tanh(candidate)
    return sigmoid(emit) * np.tanh(cell), cell


def _gru(given: Any, recalled: Any, hidden: Any) -> tuple[Any, ...]:
    new, old = np.split(given, 3, -1), np.split(recalled, 3, -1)
    candidate = np.tanh(new[2] + sigmoid(new[0] + old[0]) * old[2])
    return (candidate + sigmoid(new[1] + old[1]) * (hidden - candidate),)


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda given, recalled, _: (np.tanh(given + recalled),),
    "rnn_relu": lambda given, recalled, _: (relu(given + recalled),),
}


def _one_way(cell: Cell, x: Any, state: Any, weights: list[Any], reverse: bool) -> tuple[Any, Any]:
    """`weights` are those of the input and the state, then perhaps biases, then a projection."""
    biases = weights[2:4] if len(weights) > 3 else [None, None]

    def step(given: Any, *state: Any) -> tuple[Any, ...]:
        hidden, *rest = cell(given, linear(state[0], weights[1], biases[1]), *state)
        return (linear(hidden, weights[-1]) if len(weights) % 2 else hidden, *rest)

    hidden = tracing(np.empty, (*x.shape[:2], state[0].shape[-1]), x.dtype)
    order = slice(None, None, -1 if reverse else 1)
    start = tuple(part.copy() for part in state)
    projected = linear(x, weights[0], biases[0])
    return hidden, tracing(loops.recur, step, start, projected[order], hidden[order])


def _layers(
    cell: Cell,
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
            start, weights = [state[run] for state in states], params[run * each :][:each]
            output, final = _one_way(cell, x, start, weights, reverse=run % ways == 1)
            outputs.append(output)
            finals.append(final)
        x = np.concatenate(outputs, -1) if bidirectional else outputs[0]
    stacked = (np.stack(parts) for parts in zip(*finals, strict=True))
    return np.swapaxes(x, 0, 1) if batch_first else x, *stacked


def _single_step(
    cell: Cell, x: Any, hx: Any, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None
) -> Any:
    state = hx if isinstance(hx, list) else [hx]
    result = cell(linear(x, w_ih, b_ih), linear(state[0], w_hh, b_hh), *state)
    return result if len(result) > 1 else result[0]


for _name, _cell in _CELLS.items():
    operator(_name)(partial(_layers, _cell))
    operator(f"{_name}_cell")(partial(_single_step, _cell))
