"""New tensors, copies and conversions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.types import F64, I64
from anyshape.frontend import memory, numbers, operands, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.models import bfloat16, layers
from anyshape.frontend.models.layers import positions
from anyshape.frontend.models.torch_export.dtypes import BFLOAT16, promoted
from anyshape.frontend.models.torch_export.graphs import Node
from anyshape.frontend.models.torch_export.operators.elementwise import require_none
from anyshape.frontend.models.torch_export.operators.registry import operator, tracing
from anyshape.frontend.values import integer


def _filled(node: Node, size: Any, value: Any) -> Any:
    dtype = node.result.dtype
    shape = operands.reserve(operands.sizes(tuple(size)), dtype)
    scalar = operands.tensor(value).cast(dtype)
    return memory.to_buffer(tensors.fill(scalar, shape) if shape else scalar)


def _register_constant(name: str, value: int) -> None:
    operator(name)(lambda node, size, dtype=None: _filled(node, size, value))
    operator(f"new_{name}")(lambda node, x, size, dtype=None: _filled(node, size, value))
    operator(f"{name}_like")(lambda node, x, dtype=None: _filled(node, x.shape, value))


_register_constant("zeros", 0)
_register_constant("ones", 1)
_register_constant("empty", 0)


@operator("empty_strided new_empty_strided empty_permuted")
def empty_strided(
    node: Node,
    size: Any,
    x: Any = None,
    stride: Any = None,
    physical_layout: Any = None,
    dtype: Any = None,
) -> Any:
    return _filled(node, size, 0)


@operator("full new_full full_like")
def full(node: Node, fill_value: Any, size: Any = None, x: Any = None, dtype: Any = None) -> Any:
    return _filled(node, x.shape if size is None else size, fill_value)


@operator("fill zero")
def fill(node: Node, x: Any, value: Any = 0) -> Any:
    return _filled(node, x.shape, value)


@operator("scalar_tensor")
def scalar_tensor(node: Node, s: Any, dtype: Any = None) -> Any:
    return _filled(node, (), s)


@operator("arange")
def arange(node: Node, end: Any, start: Any = 0, step: Any = 1, dtype: Any = None) -> Any:
    exact = promoted(start, end, step).kind != "f"
    if exact and isinstance(step, int) and step:
        count = -dims.floordiv(numbers.size_of(start) - numbers.size_of(end), step)
    else:
        count = numbers.size_of(tracing(math.ceil, (end - start) / step))
    message = "the bounds of `arange` are inconsistent with the sign of its step"
    current().require(dims.le(0, count), ValueError, message)
    line = tensors.iota(operands.reserve((count,), node.result.dtype))
    return memory.to_buffer(line.cast(I64 if exact else F64)) * step + start


@operator("linspace")
def linspace(start: Any, end: Any, steps: Any, dtype: Any = None) -> Any:
    return tracing(np.linspace, start, end, steps, dtype=np.float64)


@operator("eye")
def eye(n: Any, m: Any = None, dtype: Any = None) -> Any:
    return positions(n)[:, None] == positions(n if m is None else m)


@operator("clone lift_fresh_copy", folds=True)
def clone(x: Any) -> Any:
    """A result is copied if it shares memory with an operand."""
    return x


@operator("copy")
def copy(x: Any, src: Any) -> Any:
    source = operands.tensor(src).cast(x.dtype)
    return memory.to_buffer(tensors.fit(source, operands.shape_of(x)))


@operator("_to_copy", folds=True)
def to_copy(node: Node, x: Any, dtype: Any = None) -> Any:
    source = node.metas[node.arguments["x"].text]
    return bfloat16.rounded(x) if node.result.code == BFLOAT16 != source.code else x


@operator("to type_as contiguous", folds=True, views="if unchanged")
def to(node: Node, x: Any, dtype: Any = None, other: Any = None, copy: bool = False) -> Any:
    return to_copy(node, x)


@operator("one_hot")
def one_hot(x: Any, num_classes: Any = -1) -> Any:
    if isinstance(num_classes, int) and num_classes < 0:
        num_classes = integer(numbers.size_of(np.max(x))) + 1
    require_none((x < 0) | (x >= num_classes), ValueError, "a class is out of range")
    return x[..., None] == positions(num_classes)


@operator("tril")
def lower_triangle(x: Any, diagonal: Any = 0) -> Any:
    return layers.triangle(x, diagonal, upper=False)


@operator("triu")
def upper_triangle(x: Any, diagonal: Any = 0) -> Any:
    return layers.triangle(x, diagonal, upper=True)
