"""Makes the float model that a quantized ONNX model stands for: its activations are not rounded.

Each integer tensor that the graph computes becomes a float tensor of steps, with their fractions.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper


def unround(model: ModelProto) -> bool:
    """Rewrites the main graph. False if it rounds nothing."""
    graph, rewriter = model.graph, _Rewriter(model)
    nodes = list(graph.node)
    rounds = False
    for node in nodes:
        results = None if node.domain not in ("", "ai.onnx") else rewriter.rewrite(node)
        if results is None:
            rewriter.nodes.append(node)
            continue
        rounds |= node.op_type != "DequantizeLinear"
        for result, name in zip(results, node.output, strict=False):
            rewriter.nodes.append(helper.make_node("Identity", [result], [name]))
    rewritten = helper.make_graph(rewriter.nodes, "", [], [])
    for field in ("node", "value_info"):
        graph.ClearField(field)
    graph.node.extend(rewritten.node)
    for output in graph.output:
        output.ClearField("type")
    return rounds


class _Rewriter:
    def __init__(self, model: ModelProto) -> None:
        self.nodes: list[NodeProto] = []
        self._weights = {each.name: each for each in model.graph.initializer}
        for node in model.graph.node:
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                self._weights[node.output[0]] = node.attribute[0].t
        self._serials = itertools.count()

    def rewrite(self, node: NodeProto) -> list[str] | None:
        """What stands for its outputs, or None if it stays."""
        a, b, c, d, e, f, g, h, bias = [*node.input, *[""] * 9][:9]
        match node.op_type:
            case "DynamicQuantizeLinear":
                return [a, self._constant(1), self._constant(0)]
            case "QuantizeLinear" if self._is_activation(a, b):
                return [self._steps(a, b, c)]
            case "DequantizeLinear" if self._is_activation(a, b):
                return [self._real(a, b, c)]
            case "MatMulInteger":
                return [self._op("MatMul", self._real(a, "", c), self._real(b, "", d))]
            case "QLinearMatMul":
                product = self._op("MatMul", self._real(a, b, c), self._real(d, e, f))
                return [self._steps(product, g, h)]
            case "ConvInteger":
                return [self._op("Conv", self._real(a, "", c), self._filters(b, "", d), like=node)]
            case "QLinearConv":
                operands = [self._real(a, b, c), self._filters(d, e, f)]
                operands += [self._real(bias, self._op("Mul", b, e), "")] if bias else []
                return [self._steps(self._op("Conv", *operands, like=node), g, h)]
        return None

    def _is_activation(self, values: str, scale: str) -> bool:
        is_per_axis = scale in self._weights and math.prod(self._weights[scale].dims) > 1
        return values not in self._weights and not is_per_axis

    def _real(self, steps: str, scale: str, zero: str) -> str:
        centred = self._op("Sub", self._float(steps), self._float(zero) or self._constant(0))
        return self._op("Mul", centred, scale) if scale else centred

    def _filters(self, steps: str, scale: str, zero: str) -> str:
        """Their scales and zero points may go along the first axis."""
        rank = len(self._weights[steps].dims) if steps in self._weights else 1
        shape = self._constant([-1, *[1] * (rank - 1)], np.int64)
        scale, zero = (x and self._op("Reshape", self._float(x), shape) for x in (scale, zero))
        return self._real(steps, scale, zero)

    def _steps(self, real: str, scale: str, zero: str) -> str:
        """It still saturates, since quantizers leave a `Relu` to that."""
        steps = self._op("Div", real, scale)
        steps = self._op("Add", steps, self._float(zero)) if zero else steps
        kind = self._weights[zero].data_type if zero in self._weights else TensorProto.UINT8
        limits = np.iinfo(helper.tensor_dtype_to_np_dtype(kind))
        steps = self._op("Max", steps, self._constant(limits.min))
        return self._op("Min", steps, self._constant(limits.max))

    def _float(self, name: str) -> str:
        return name and self._op("Cast", name, to=TensorProto.FLOAT)

    def _constant(self, value: Any, dtype: type = np.float32) -> str:
        return self._op("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def _op(self, kind: str, *inputs: str, like: NodeProto | None = None, **attributes: Any) -> str:
        name = f"anyshape/unrounded/{next(self._serials)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        self.nodes[-1].attribute.extend(like.attribute if like else ())
        return name
