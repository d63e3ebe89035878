"""`RNN`, `GRU` and `LSTM`. The inputs of all steps are multiplied at once, before the loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from anyshape.dialect.dims import Size
from anyshape.frontend.models.layers.normalization import widened
from anyshape.frontend.models.onnx_import.operators import elementwise
from anyshape.frontend.models.onnx_import.operators.control import repeat, row_of
from anyshape.frontend.models.onnx_import.operators.indexing import reverse_sequence
from anyshape.frontend.models.onnx_import.operators.registry import (
    AsGiven,
    Node,
    one_of,
    operator,
)
from anyshape.frontend.models.onnx_import.values import filled, is_known, require, traced
from anyshape.frontend.operands import require_equal
from anyshape.frontend.values import integer

Activation = Callable[[Any], Any]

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


class _Cell:
    """One direction of a layer. Its step takes the product of the input, and the states."""

    gates, states, activations = 1, 1, ("Tanh",)

    def __init__(
        self, recurrence: Any, bias: Any, peepholes: Any, functions: list[Activation], variant: int
    ) -> None:
        self.recurrence, self.bias, self.peepholes = recurrence, bias, peepholes
        self.functions, self.variant = functions, variant
        self.size = recurrence.shape[1]

    def gate(self, values: Any, number: int) -> Any:
        return values[..., number * self.size : (number + 1) * self.size]

    def recurrent(self, hidden: Any, first: int, end: int) -> Any:
        rows = slice(first * self.size, end * self.size)
        product = hidden @ widened(traced(self.recurrence[rows].T))
        return product if self.bias is None else product + self.bias[rows]

    def step(self, given: Any, *states: Any) -> list[Any]:
        return [self.functions[0](given + self.recurrent(states[0], 0, 1))]


class _Gated(_Cell):
    gates, states, activations = 3, 1, ("Sigmoid", "Tanh")  # type: ignore[assignment]

    def step(self, given: Any, *states: Any) -> list[Any]:
        (hidden,), (f, g) = states, self.functions
        sums = self.recurrent(hidden, 0, 3 if self.variant else 2)
        update, reset = (f(self.gate(given, k) + self.gate(sums, k)) for k in (0, 1))
        kept = reset * self.gate(sums, 2) if self.variant else self.recurrent(reset * hidden, 2, 3)
        return [(1 - update) * g(self.gate(given, 2) + kept) + update * hidden]


class _Memory(_Cell):
    gates, states, activations = 4, 2, ("Sigmoid", "Tanh", "Tanh")  # type: ignore[assignment]

    def step(self, given: Any, *states: Any) -> list[Any]:
        (hidden, cell), (f, g, h) = states, self.functions
        sums = given + self.recurrent(hidden, 0, 4)

        def opened(number: int, seen: Any) -> Any:
            total = self.gate(sums, number)
            return f(
                total
                if self.peepholes is None
                else total + self.gate(self.peepholes, number) * seen
            )

        entering = opened(0, cell)
        cell = (1 - entering if self.variant else opened(2, cell)) * cell
        cell = cell + entering * g(self.gate(sums, 3))
        return [opened(1, cell) * h(cell), cell]


def _run(
    cell: _Cell, products: Any, first: list[Any], lengths: Any, stacks: bool
) -> tuple[list[Any], list[Any]]:
    """The last states and, if `stacks`, all hidden ones. An ended sequence keeps its states."""

    def step(index: Size, states: tuple[Any, ...]) -> tuple[bool, list[Any], list[Any]]:
        new = cell.step(row_of(products, index), *states)
        if lengths is None:
            return True, new, new[:stacks]
        going = (integer(index) < lengths)[:, None]
        kept = [np.where(going, now, before) for now, before in zip(new, states, strict=True)]
        return True, kept, [np.where(going, new[0], 0)][:stacks]

    last, stacked = repeat(products.sizes[0], first, step)
    if lengths is not None:  # an empty sequence ends with zeros
        last = [np.where(lengths[:, None] > 0, state, 0) for state in last]
    return last, stacked


def _backwards(rows: Any, lengths: Any) -> Any:
    if lengths is None:
        return rows[::-1]
    return reverse_sequence(rows, lengths, batch_axis=1, time_axis=0)


def _layer(
    kind: type[_Cell],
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
    if clip is not None and kind is _Memory:  # runtimes differ on whether it limits the cell too
        one_of("clip", clip, None)
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    weights, recurrences = (e if is_known(e) else traced(e) for e in (weights, recurrences))
    given = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
    names = iter(activations or kind.activations * 2)
    dtype, size = x.dtype, recurrences.shape[2]
    x, *starts = (
        e if e is None else widened(np.swapaxes(e, 0, layout)) for e in (x, hidden, memory)
    )
    steps, batch, _ = x.shape
    if lengths is not None:
        require_equal(lengths.sizes, x.sizes[1:2], "each sequence needs one length")
        fits = np.all((lengths >= 0) & (lengths <= steps)).item()
        require(fits, "the length of a sequence is negative, or beyond the input's")
    finals, outputs, middle = [], [], kind.gates * size
    for way, is_reversed in enumerate(ways):
        products = (_backwards(x, lengths) if is_reversed else x) @ widened(traced(weights[way].T))
        bias = None
        if biases is not None:
            products, bias = products + biases[way, :middle], biases[way, middle:]
        functions = [_activation(next(names), given, clip) for _ in kind.activations]
        peephole = None if peepholes is None else peepholes[way]
        cell = kind(
            recurrences[way], bias, peephole, functions, input_forget or linear_before_reset
        )
        first = [filled((batch, size), 0, x.dtype) if e is None else e[way] for e in starts]
        for each in first:
            require_equal(each.sizes[:1], x.sizes[1:2], "each sequence needs one initial state")
        final, stacked = _run(cell, products, first[: kind.states], lengths, node.wants(0))
        finals.append(final)
        outputs += [_backwards(rows, lengths) if is_reversed else rows for rows in stacked]
    last = [np.stack(each, layout, dtype=dtype) for each in zip(*finals, strict=True)]
    if not node.wants(0):
        return [None, *last]
    every = np.stack(outputs, 1, dtype=dtype)
    return [every.transpose(2, 0, 1, 3) if layout else every, *last]


for _name, _kind in (("RNN", _Cell), ("GRU", _Gated), ("LSTM", _Memory)):
    operator(_name, since=7, folds=False)(partial(_layer, _kind))
