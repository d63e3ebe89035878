"""Finds a decoder's attention where an exporter has spelt it out, so that its mask skips work.

Its nodes have been traced by then. Their checks stay, and their work is dead code.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from anyshape.frontend.models import layers
from anyshape.frontend.models.layers.packing import is_for_cpu
from anyshape.frontend.models.onnx_import import graphs
from anyshape.frontend.models.onnx_import.values import is_same, traced
from anyshape.frontend.values import Array, Choice


class Spelling(NamedTuple):
    makers: Mapping[str, NodeProto]  # by their outputs
    uses: Callable[[], Mapping[str, int]]
    value: Callable[[str], Any]

    def attention(self, node: NodeProto) -> list[Any] | None:
        """The result of `MatMul(Softmax(MatMul(q, k) * scale + mask), v)`, if the node is that and
        each query has its own row of the mask."""
        if graphs.full_name(node) != "MatMul" or len(node.input) != 2 or not is_for_cpu():
            return None
        softmax = self._maker(node.input[0], "Softmax")
        if softmax is None or [each.i for each in softmax.attribute] not in ([-1], [3]):
            return None
        if (masking := self._maker(softmax.input[0], "Add")) is None:
            return None
        scores, scale = self._unscaled(masking.input[0])
        if (product := self._maker(scores, "MatMul")) is None:
            return None
        columns, factor = self._unscaled(product.input[1])
        names = softmax.input[0], product.input[0], columns, node.input[1], masking.input[1]
        whole, query, key, value, mask = given = list(map(self.value, names))
        if not all(_is_single(each, 4) for each in given):
            return None
        is_shown = any(self.uses()[name] > 1 for name in (node.input[0], softmax.output[0]))
        if is_shown or mask.sizes[1] != 1 or mask.sizes[2] == 1:
            return None
        key, (batch, heads, length, total) = np.swapaxes(key, 2, 3), whole.shape
        if is_grouped := self._expansion(node.input[1]) is not None:
            turn = self._maker(columns, "Transpose")
            if turn is None or [list(each.ints) for each in turn.attribute] != [[0, 1, 3, 2]]:
                return None  # `index-repeats` may yet spare the copy
            key, value = (self._unrepeated(e, heads) for e in (turn.input[0], node.input[1]))
            if key is None or value is None or not is_same(key.shape[1], value.shape[1]):
                return None
        query = np.broadcast_to(query, (batch, heads, length, query.shape[3]))
        key = np.broadcast_to(key, (*key.shape[:2], total, key.shape[3]))
        return [layers.literal_attention(query, key, value, mask, scale * factor, is_grouped)]

    def _maker(self, name: str, *operators: str) -> NodeProto | None:
        """It looks through casts that change nothing."""
        node = self.makers.get(name)
        while node is not None and graphs.full_name(node) == "Cast":
            is_idle = [each.i for each in node.attribute if each.name == "to"] == [
                TensorProto.FLOAT
            ]
            is_idle = is_idle and _is_single(self.value(node.input[0]), 4)
            node = self.makers.get(node.input[0]) if is_idle else None
        return node if node is not None and graphs.full_name(node) in operators else None

    def _unscaled(self, name: str) -> tuple[str, Any]:
        """What a scalar multiplies to give this, and that scalar."""
        node = self._maker(name, "Mul", "Div")
        if node is None or isinstance(given := self.value(node.input[1]), Choice):
            return name, 1.0
        number: Any = traced(given)
        if number.sizes not in ((), (1,)):
            return name, 1.0
        return node.input[0], (number if node.op_type == "Mul" else 1 / number).reshape(())

    def _expansion(self, name: str) -> NodeProto | None:
        merging = self._maker(name, "Reshape")
        return None if merging is None else self._maker(merging.input[0], "Expand")

    def _unrepeated(self, name: str, heads: Any) -> Any:
        """Of `[batch, heads, positions, features]`, if it only repeats each head of that."""
        if (expansion := self._expansion(name)) is None:
            return None
        source, spread, merged = map(self.value, (expansion.input[0], expansion.output[0], name))
        if not (_is_single(source, 5) and _is_single(spread, 5)) or source.sizes[2] != 1:
            return None
        batch, groups, repeats, *rest = spread.shape
        pairs = zip(
            (*merged.shape, heads), (batch, groups * repeats, *rest, groups * repeats), strict=True
        )
        is_plain = all(type(each) is int and each > 0 for each in (groups, repeats))
        return spread[:, :, 0] if is_plain and all(is_same(*pair) for pair in pairs) else None


def _is_single(value: Any, rank: int) -> bool:
    return isinstance(value, Array) and value.dtype == np.float32 and value.ndim == rank
