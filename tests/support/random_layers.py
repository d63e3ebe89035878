"""Random ONNX graphs of one layer with known weights, each with its answer in plain NumPy."""

from functools import partial
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

KINDS = [
    "f32",
    "f16",
    "bf16-valued",
    "f16-valued",
    "weight-only",
    "blocked",
    "nbits",
    "integer",
    "qdq",
    "qlinear",
    "conv",
    "conv-weight-only",
    "conv-integer",
    "conv-qdq",
    "lookup",
    "tied",
    "conv-depthwise",
    "conv-depthwise-integer",
]
ROWS = [(0,), (1,), (2,), (3,), (4,), (5,), (7,), (13,), (67,), (401,)]
BATCHES = [(1, 1), (3, 1), (2, 3), (0, 5), (5, 41), (2, 230)]
IMAGES = [(1, 5, 5), (2, 7, 6), (0, 6, 6), (1, 23, 31)]


class Layer(NamedTuple):
    model: onnx.ModelProto
    inputs: list
    answer: object
    tolerance: float


class _Graph:
    def __init__(self, seed):
        self.rng, self.nodes, self.weights = np.random.default_rng(seed), [], []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def integers(self, dtype, *shape, limit=255):
        bounds = ml_dtypes.iinfo(dtype)
        values = self.rng.integers(max(bounds.min, -limit), min(bounds.max, limit) + 1, shape)
        return values.astype(dtype)

    def scales(self, *shape):
        return self.rng.uniform(0.01, 0.03, shape).astype(np.float32)

    def op(self, name, *inputs, **attributes):
        names = []
        for each in inputs:
            if not isinstance(each, str):
                self.weights.append(
                    numpy_helper.from_array(np.array(each), f"w{len(self.weights)}")
                )
            names.append(each if isinstance(each, str) else self.weights[-1].name)
        domain, _, name = name.rpartition(".")
        result = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(name, names, [result], domain=domain, **attributes))
        return result

    def rows(self, depth, dtype):
        """The declared shape, and inputs in C order, in Fortran order and with gaps."""
        shapes = self.pick(
            ROWS, ROWS, BATCHES, BATCHES, [self.pick((), (1,), (9, 1), (1, 5, 1))] * 2
        )
        declared = [
            a if a == b else f"n{k}"
            for k, (a, b) in enumerate(zip(shapes[0], shapes[-1], strict=True))
        ]
        return [*declared, depth], [
            self._laid_out(self._values(dtype, *shape, depth)) for shape in shapes
        ]

    def images(self, channels, dtype):
        inputs = [self._laid_out(self._values(dtype, n, channels, h, w)) for n, h, w in IMAGES]
        return ["n", channels, "h", "w"], inputs

    def _values(self, dtype, *shape):
        is_float = np.dtype(dtype).kind == "f"
        return self.normal(*shape).astype(dtype) if is_float else self.integers(dtype, *shape)

    def _laid_out(self, x):
        return self.pick(x, np.asfortranarray(x), np.repeat(x, 2, -1)[..., ::2], x[::-1])

    def layer(self, last, given, answer, tolerance, columns=None):
        """A float result may get an epilogue."""
        if columns and self.pick(True, True, False):
            bias, plain = self.normal(*columns), answer
            last = self.op("Relu", self.op("Add", last, bias))
            answer = lambda x: np.maximum(plain(x) + bias, 0)  # noqa: E731
            if len(columns) == 3 and self.pick(True, False):  # the channels stay last in memory
                last, image = self.op("Transpose", last, perm=[0, 2, 3, 1]), answer
                answer = lambda x: image(x).transpose(0, 2, 3, 1)  # noqa: E731
        shape, inputs = given
        x = helper.make_tensor_value_info(
            "x", helper.np_dtype_to_tensor_dtype(inputs[0].dtype), shape
        )
        graph = helper.make_graph(
            self.nodes, "layer", [x], [onnx.ValueInfoProto(name=last)], self.weights
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return Layer(
            helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs, answer, tolerance
        )


def random_layer(kind, seed):
    graph = _Graph([seed, KINDS.index(kind)])
    if kind.startswith("conv"):
        return _convolution(graph, kind)
    k, n = graph.pick(1, 7, 32, 67, 128, 260), graph.pick(8, 16, 33, 80, 150, 272)
    if kind in ("lookup", "tied"):
        return _lookup(graph, kind == "tied")
    if kind in ("integer", "qdq", "qlinear"):
        return _bytes(graph, kind, k, n)
    if kind in ("weight-only", "blocked", "nbits"):
        return _weight_only(graph, kind, k, n)
    k, n = (graph.pick(259, 300), graph.pick(256, 270)) if "valued" in kind else (k + 64, n + 64)
    dtype = np.float16 if kind == "f16" else np.float32
    held = {"bf16-valued": ml_dtypes.bfloat16, "f16-valued": np.float16}.get(kind, dtype)
    w = graph.normal(k, n).astype(held).astype(dtype)
    tolerance, columns = (2e-3, None) if kind == "f16" else (1e-5, (n,))
    product = graph.op("MatMul", "x", w)
    return graph.layer(product, graph.rows(k, dtype), lambda x: x @ _wide(w), tolerance, columns)


def _wide(values):
    return np.asarray(values).astype(np.float64)


def _weight_only(graph, kind, k, n):
    if kind == "weight-only":
        dtype, axis = graph.pick(np.int8, np.uint8, ml_dtypes.int4), graph.pick(None, 0, 1, 1)
        steps, shape = graph.integers(dtype, k, n), () if axis is None else ((k, n)[axis],)
        scale, zero = graph.scales(*shape), graph.integers(dtype, *shape, limit=graph.pick(0, 200))
        lined = (np.reshape(_wide(e), (-1, 1) if axis == 0 else -1) for e in (zero, scale))
        w = (_wide(steps) - next(lined)) * next(lined)
        last = graph.op(
            "MatMul", "x", graph.op("DequantizeLinear", steps, scale, zero, axis=axis or 0)
        )
        return graph.layer(last, graph.rows(k, np.float32), lambda x: x @ w, 1e-5, (n,))
    bits, block = graph.pick(4, 4, 8), graph.pick(16, 32, 128)
    dtype, blocks = ml_dtypes.uint4 if bits == 4 else np.uint8, -(-k // block)
    steps, scale = graph.integers(dtype, blocks * block, n), graph.scales(blocks, n)
    has_zero = kind == "blocked" or graph.pick(True, False)
    zero = graph.integers(dtype, blocks, n) if has_zero else np.full((blocks, n), 1 << bits - 1)
    w = ((_wide(steps) - _wide(zero).repeat(block, 0)) * scale.repeat(block, 0))[:k]
    if kind == "blocked":
        values = graph.op("DequantizeLinear", steps[:k], scale, zero, axis=0, block_size=block)
        last = graph.op("MatMul", "x", values)
    else:
        given = [_octets(steps.T, bits).reshape(n, blocks, -1), scale.T.ravel()]
        given += [_octets(zero.T, bits).ravel()] * has_zero
        last = graph.op(
            "com.microsoft.MatMulNBits", "x", *given, K=k, N=n, bits=bits, block_size=block
        )
    return graph.layer(last, graph.rows(k, np.float32), lambda x: x @ w, 1e-5, (n,))


def _octets(values, bits):
    values = np.pad(values.astype(np.uint8), [(0, 0), (0, values.shape[1] * bits % 8 // bits)])
    return values if bits == 8 else values[:, ::2] | values[:, 1::2] << 4


def _quantizing(graph, outputs, *shape):
    """The input's dtype and zero point, and the weight's steps, scales and zero points."""
    given, dtype = graph.pick(np.uint8, np.int8), graph.pick(np.int8, np.int8, np.uint8)
    each = graph.pick((), (outputs,))
    steps = graph.integers(dtype, *shape, limit=graph.pick(64, 255))
    zero = graph.integers(dtype, *each, limit=graph.pick(0, 255))
    return given, graph.integers(given), steps, graph.scales(*each), zero


def _bytes(graph, kind, k, n):
    dtype, point, steps, scale, zero = _quantizing(graph, n, k, n)
    given, unit = graph.rows(k, dtype), np.float32(0.02)

    def sums(x):
        return (_wide(x) - point) @ (_wide(steps) - zero)

    if kind == "integer":
        return graph.layer(graph.op("MatMulInteger", "x", steps, point, zero), given, sums, 0)
    if kind == "qdq":
        a, b = (
            graph.op("DequantizeLinear", "x", unit, point),
            graph.op("DequantizeLinear", steps, scale, zero),
        )
        return graph.layer(
            graph.op("MatMul", a, b), given, lambda x: sums(x) * unit * scale, 1e-5, (n,)
        )
    last = graph.op(
        "QLinearMatMul", "x", unit, point, steps, scale, zero, np.float32(2), np.uint8(101)
    )
    # One step of 255, since the last bit of the scale decides a tie.
    return graph.layer(
        last, given, lambda x: np.clip(np.rint(sums(x) * unit * scale / 2) + 101, 0, 255), 0.011
    )


def _convolution(graph, kind):
    channels, n, taps = (
        graph.pick(3, 8, 21),
        graph.pick(16, 24, 70),
        graph.pick((1, 1), (3, 3), (2, 5)),
    )
    stride, pad, gap = graph.pick(1, 2), graph.pick(0, 1, 2), graph.pick(1, 1, 2)
    settings = {"strides": [stride] * 2, "pads": [pad] * 4, "dilations": [gap, 1]}

    def convolved(x, w, formula="ncyxij,ocij->noyx"):
        padded = np.pad(_wide(x), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
        span = (taps[0] - 1) * gap + 1, taps[1]
        windows = np.lib.stride_tricks.sliding_window_view(padded, span, (2, 3))
        return np.einsum(formula, windows[:, :, ::stride, ::stride, ::gap], w, optimize=True)

    if kind == "conv-depthwise":
        n = graph.pick(8, 16, 21, 96, 150)
        w, floats = graph.normal(n, 1, *taps), graph.images(n, np.float32)
        last = graph.op("Conv", "x", w, group=n, **settings)
        answer = partial(convolved, w=_wide(w[:, 0]), formula="ncyxij,cij->ncyx")
        return graph.layer(last, floats, answer, 1e-5, (n, 1, 1))
    if kind == "conv-depthwise-integer":
        n = graph.pick(8, 16, 21, 96, 150)
        dtype, point, steps, _, zero = _quantizing(graph, n, n, 1, *taps)
        last = graph.op("ConvInteger", "x", steps, point, zero, group=n, **settings)
        w = _wide(steps[:, 0]) - zero.reshape(-1, 1, 1)
        answer = partial(convolved, w=w, formula="ncyxij,cij->ncyx")
        return graph.layer(last, graph.images(n, dtype), lambda x: answer(_wide(x) - point), 0)
    floats = graph.images(channels, np.float32)
    if kind == "conv":
        w = graph.normal(n, channels, *taps)
        last = graph.op("Conv", "x", w, **settings)
        return graph.layer(last, floats, lambda x: convolved(x, _wide(w)), 1e-5, (n, 1, 1))
    dtype, point, steps, scale, zero = _quantizing(graph, n, n, channels, *taps)
    centred, given = _wide(steps) - zero.reshape(-1, 1, 1, 1), graph.images(channels, dtype)
    if kind == "conv-integer":
        last = graph.op("ConvInteger", "x", steps, point, zero, **settings)
        return graph.layer(last, given, lambda x: convolved(_wide(x) - point, centred), 0)
    w, values = (
        centred * scale.reshape(-1, 1, 1, 1),
        graph.op("DequantizeLinear", steps, scale, zero, axis=0),
    )
    if kind == "conv-weight-only":
        last = graph.op("Conv", "x", values, **settings)
        return graph.layer(last, floats, lambda x: convolved(x, w), 1e-5, (n, 1, 1))
    bias, image = graph.normal(n), graph.op("DequantizeLinear", "x", np.float32(0.5), point)
    last = graph.op("Conv", image, values, bias, **settings)
    return graph.layer(
        last,
        given,
        lambda x: convolved((_wide(x) - point) / 2, w) + bias[:, None, None],
        1e-5,
        (n, 1, 1),
    )


def _lookup(graph, is_tied):
    rows, width = graph.pick(1024, 1031), graph.pick(67, 96)
    kind = graph.pick("f4", "f2", ml_dtypes.bfloat16, ml_dtypes.int4, "u1")
    if kind in (ml_dtypes.int4, "u1"):
        steps, scale = graph.integers(kind, rows, width), graph.scales(rows, -(-width // 32))
        zero = graph.integers(kind, *scale.shape)
        table = (_wide(steps) - _wide(zero).repeat(32, 1)[:, :width]) * scale.repeat(32, 1)[
            :, :width
        ]
        given = graph.op("DequantizeLinear", steps, scale, zero, axis=1, block_size=32)
    else:
        table = graph.normal(rows, width).astype(kind).astype(np.float32)
        given = graph.op("Identity", table)
    last = graph.op("Gather", given, "x")
    indices = ["n"], [graph.rng.integers(-rows, rows, size) for size in (0, 1, 5, 130)]
    if not is_tied:
        return graph.layer(last, indices, lambda x: table[x], 1e-7)
    last = graph.op("Gemm", last, given, transB=1)
    return graph.layer(last, indices, lambda x: _wide(table[x]) @ table.T, 1e-5, (rows,))
