"""Plain, GRU and LSTM cells, and the loop that runs one along a sequence.

Sequences are `[steps, batch, features]`. A cell computes in a dtype that is fit for sums.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from anyshape.dialect.dims import Size
from anyshape.frontend import memory, operands, slicing, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.loops import loop
from anyshape.frontend.models.layers.activations import sigmoid
from anyshape.frontend.models.layers.normalization import widened
from anyshape.frontend.values import integer

Activation = Callable[[Any], Any]
States = tuple[Any, ...]  # the hidden state comes first


class Linear:
    """`x @ weight.T + bias`, for the given rows of a weight and of a bias that may be None."""

    def __init__(self, weight: Any, bias: Any = None, rows: slice = slice(None)) -> None:
        self._matrix = widened(weight[rows].T)
        self._bias = None if bias is None else widened(bias[rows])

    def __call__(self, x: Any) -> Any:
        product = x @ self._matrix
        return product if self._bias is None else product + self._bias


class Cell:
    """A weight has a block of rows for each gate, and `gates` names those in order."""

    def __init__(self, weight: Any, bias: Any, gates: str) -> None:
        self._gates, self._size = gates, weight.shape[0] // len(gates)
        self._input = Linear(weight, bias)

    def _gate(self, values: Any, name: str) -> Any:
        first = self._gates.index(name) * self._size
        return values[..., first : first + self._size]

    def _step(self, inputs: Any, *states: Any) -> States:
        """The next states. `inputs` is already multiplied by its weight."""
        raise NotImplementedError

    def step(self, x: Any, states: Sequence[Any]) -> States:
        return self._step(self._input(widened(x)), *map(widened, states))

    def run(
        self,
        x: Any,
        first: Sequence[Any],
        reverse: bool = False,
        lengths: Any = None,
        stores: bool = True,
    ) -> tuple[Any, States]:
        """The hidden state after each step if it `stores` those, and the last states.

        Beyond its own length, a sequence keeps its states and gives zeros.
        """
        for state in first:
            operands.require_equal(
                state.sizes[:1], x.sizes[1:2], "each sequence needs one initial state"
            )
        inputs, steps, heap = self._input(widened(x)), x.sizes[0], current().heap
        carried = heap.adopt({"states": tuple(widened(state).copy() for state in first)})
        shape = operands.reserve((steps if stores else 0, *first[0].sizes), inputs.dtype)
        outputs = memory.to_buffer(tensors.in_order(operands.undefined(shape, inputs.dtype)))

        def iteration(index: Size, _: Any) -> None:
            time, before = steps - 1 - index if reverse else index, carried["states"]
            states = self._step(slicing.row(inputs, time), *before)
            output = states[0]
            if lengths is not None:
                inside = (integer(time) < lengths)[:, None]
                states = tuple(np.where(inside, *each) for each in zip(states, before, strict=True))
                output = np.where(inside, states[0], 0)
            if stores:
                memory.write(slicing.row(outputs, time), operands.tensor(output))
            heap.touch(carried)
            carried["states"] = states

        loop(steps, iteration)
        return outputs, carried["states"]


class RNN(Cell):
    """Here and below, `weights` and `biases` are those of the input and of the hidden state."""

    def __init__(
        self, weights: Sequence[Any], biases: Sequence[Any], activations: Sequence[Activation]
    ) -> None:
        super().__init__(weights[0], biases[0], "h")
        self._hidden, (self._activation,) = Linear(weights[1], biases[1]), activations

    def _step(self, inputs: Any, *states: Any) -> States:
        return (self._activation(inputs + self._hidden(states[0])),)


class GRU(Cell):
    """The gates are `r`eset and `u`pdate in either order, and then the `c`andidate.

    With `resets_first`, the hidden state is reset before it is multiplied for the candidate.
    """

    def __init__(
        self,
        weights: Sequence[Any],
        biases: Sequence[Any],
        gates: str,
        activations: Sequence[Activation] = (sigmoid, np.tanh),
        resets_first: bool = False,
    ) -> None:
        super().__init__(weights[0], biases[0], gates)
        self._activations, split = activations, 2 * self._size if resets_first else None
        self._hidden = Linear(weights[1], biases[1], slice(split))
        self._reset = Linear(weights[1], biases[1], slice(split, None)) if resets_first else None

    def _step(self, inputs: Any, *states: Any) -> States:
        (hidden,), (of_gates, of_candidate) = states, self._activations
        sums = self._hidden(hidden)
        reset, update = (of_gates(self._gate(inputs, k) + self._gate(sums, k)) for k in "ru")
        kept = self._reset(reset * hidden) if self._reset else reset * self._gate(sums, "c")
        candidate = of_candidate(self._gate(inputs, "c") + kept)
        return (candidate + update * (hidden - candidate),)


class LSTM(Cell):
    """The gates are `i`nput, `f`orget, `c`andidate and `o`utput.

    `peepholes` has, by gate, the weights with which it sees the cell state. If `coupled`, the cell
    forgets as much as it takes in. `projection` is a last weight on the hidden state.
    """

    def __init__(
        self,
        weights: Sequence[Any],
        biases: Sequence[Any],
        gates: str,
        activations: Sequence[Activation] = (sigmoid, np.tanh, np.tanh),
        peepholes: Mapping[str, Any] | None = None,
        coupled: bool = False,
        projection: Any = None,
    ) -> None:
        super().__init__(weights[0], biases[0], gates)
        self._hidden, self._activations = Linear(weights[1], biases[1]), activations
        self._peepholes, self._coupled = peepholes, coupled
        self._projection = None if projection is None else Linear(projection)

    def _step(self, inputs: Any, *states: Any) -> States:
        (hidden, cell), (of_gates, of_candidate, of_cell) = states, self._activations
        sums = inputs + self._hidden(hidden)

        def gate(name: str, seen: Any) -> Any:
            part = self._gate(sums, name)
            return of_gates(part + self._peepholes[name] * seen if self._peepholes else part)

        entering = gate("i", cell)
        staying = 1 - entering if self._coupled else gate("f", cell)
        cell = staying * cell + entering * of_candidate(self._gate(sums, "c"))
        hidden = gate("o", cell) * of_cell(cell)
        return self._projection(hidden) if self._projection else hidden, cell
