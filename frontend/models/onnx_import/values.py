"""What a name of the graph holds while it is traced.

|Value|Is|
|---|---|
|`np.generic`|A scalar of the architecture, which goes into the code|
|`np.ndarray`|A known tensor. It becomes a weight, unless an operator needs its values.|
|`Sizes`|A small tensor of symbolic sizes, or of conditions on them|
|`Array`|A tensor of run time|
|`Quantized`, `Dequantized`|A result of `DequantizeLinear`, with its integers for a product|
|`Summed`|A sum of such results, whose scales `QuantizeLinear` divides by its own|
|`Narrow`|One of a dtype of up to 8 bits that NumPy lacks|
|`tuple`, `None`|A sequence, and an absent value|
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Condition, Size
from anyshape.dialect.types import BOOL, I64, DType
from anyshape.frontend import memory, numbers, operands, operators, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.models.layers.packing import LARGE
from anyshape.frontend.models.layers.quantized import Quantized, fixed
from anyshape.frontend.numpy import shaping
from anyshape.frontend.signals import Refusal
from anyshape.frontend.tensors import Tensor
from anyshape.frontend.values import Array, Number, Scalar, integer, known_size
from anyshape.runtime.narrow_dtypes import is_narrow

MAX_SYMBOLIC = 64  # elements
_MOST_TERMS = 3  # A product, its bias and a residual. Each use adds them up again.
SIZE_DTYPES = (BOOL, np.dtype(np.int32), I64)


@dataclass(frozen=True)
class Sizes:
    items: tuple[Size | Condition, ...]  # in C order
    shape: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True)
class Dequantized:
    """Traced integers that stand for `(steps - zero) * scale`. The scale and the zero point, which
    may be None, are known or traced. For bytes, they are scalars."""

    steps: Array
    scale: Any
    zero: Any = None

    @property
    def values(self) -> Any:
        floats: Any = self.steps
        floats = floats.astype(np.float32)
        if self.zero is not None:
            floats = floats - traced(self.zero).astype(np.float32)
        values = floats * traced(self.scale).astype(np.float32, copy=False)
        return values.astype(self.scale.dtype, copy=False)


@dataclass(frozen=True)
class Summed:
    """The sum of its terms, which are `Dequantized` or known. All stand for `f32`."""

    terms: tuple[Any, ...]

    @property
    def values(self) -> Any:
        terms: list[Any] = [traced(numbers_of(each)) for each in self.terms]
        return reduce(np.add, terms)


def numbers_of(value: Any) -> Any:
    return value.values if isinstance(value, Quantized | Dequantized | Summed) else value


def holds_bytes(value: Any) -> bool:
    return isinstance(value, Dequantized) and value.steps.dtype.itemsize == 1


def factor(value: Any) -> Any:
    """The right factor of a product: traced, known or `Quantized`."""
    return value if isinstance(value, Quantized) else numbers_of(value)


def terms_of(value: Any) -> tuple[Any, ...]:
    return value.terms if isinstance(value, Summed) else (value,)


def summed(a: Any, b: Any) -> Summed | None:
    """`a + b`, if its terms can stay apart until they are quantized."""
    terms = [*terms_of(a), *terms_of(b)]
    stepped = [each for each in terms if isinstance(each, Dequantized)]
    known = [each for each in terms if isinstance(each, np.ndarray)]
    if not stepped or not len(stepped) + len(known) == len(terms) <= _MOST_TERMS:
        return None
    if any(each.dtype != np.float32 for each in (*known, *(each.scale for each in stepped))):
        return None
    tensors.common_shape([*(each.steps.sizes for each in stepped), *(each.shape for each in known)])
    return Summed(tuple(terms))


def learnt(value: Any) -> Any:
    """What was computed from weights, or from traced values."""
    return fixed(value) if is_known(value) else value


@dataclass(frozen=True)
class Narrow:
    values: Any  # traced, in the dtype that `held_as` gives
    dtype: DType

    @property
    def shape(self) -> Any:
        return self.values.shape

    @property
    def sizes(self) -> Any:
        return self.values.sizes


def held_as(dtype: DType) -> DType:
    """A dtype of NumPy's own that has all the values of this one."""
    if not is_narrow(dtype):
        return dtype
    return np.dtype({"i": np.int8, "u": np.uint8}.get(dtype.name[0], np.float32))


def has_narrow_dtype(value: Any) -> bool:
    return isinstance(value, Narrow) or (is_known(value) and is_narrow(value.dtype))


def sizes_tensor(items: Sequence[Any], shape: tuple[int, ...], dtype: DType = I64) -> Any:
    facts = current().facts
    simple = tuple(map(facts.reduce if dtype == BOOL else facts.simplify, items))
    if all(isinstance(item, int) for item in simple):
        return np.array(simple, I64).astype(dtype).reshape(shape)[()]
    return Sizes(simple, shape, dtype)


def is_known(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def as_sizes(value: Any) -> Sizes | None:
    if is_known(value) and value.dtype in SIZE_DTYPES and value.size <= MAX_SYMBOLIC:
        return Sizes(tuple(value.ravel().tolist()), value.shape, value.dtype)
    return value if isinstance(value, Sizes) else None


def kept(value: Any) -> Any:
    """Traced, unless it is known or quantized.

    Exporters merge small weights that happen to be equal, so each use of one is a weight of its
    own. Otherwise the code would depend on the values. Large ones are tied by design.
    """
    if isinstance(value, np.ndarray) and not has_narrow_dtype(value):
        return value.view() if value.size <= LARGE else value
    return value if isinstance(value, Quantized | Dequantized | Summed) else traced(value)


def traced(value: Any) -> Array:
    """A narrow dtype is lost."""
    if isinstance(value, Narrow):
        return traced(value.values)
    if has_narrow_dtype(value):
        value = value.astype(held_as(value.dtype))
    if isinstance(value, np.ndarray):
        return memory.capture(kept(value))
    if not isinstance(value, Sizes):
        if value is None or isinstance(value, tuple):
            raise TypeError("a tensor is needed, but this is absent or a sequence")
        return operands.array(value)
    parts = [Tensor(current().compute(item)).cast(value.dtype) for item in value.items]
    if not value.shape:
        return memory.to_buffer(parts[0])
    found: Array = shaping.reshaped(operands.stacked(parts, "a tensor of sizes"), value.shape)
    return found


def portable(value: Any) -> Any:
    """In the form that leaves a branch or a loop. Nothing writes to it, whatever its flag says."""
    if isinstance(value, tuple):
        return tuple(map(portable, value))
    value = numbers_of(value)
    if has_narrow_dtype(value):
        raise Refusal(
            f"a tensor of {value.dtype} that leaves a branch or a loop is not supported",
            "cast it to a wider dtype first",
        )
    if isinstance(value, np.ndarray | np.generic | Sizes):
        return traced(value)
    if isinstance(value, Array) and not value.writeable:
        return Array(value.ir, value.sizes, value.memory)
    return value


def integers(value: Any) -> list[Any]:
    """The elements, each an `int` or a traced one. Their number has to be known."""
    if isinstance(value, Sizes):
        return [integer(item) for item in value.items]  # type: ignore[arg-type]
    if not isinstance(value, Array):
        return [int(item) for item in np.ravel(value).tolist()]
    rows = operands.rows(shaping.flat_values(value))
    return [numbers.to_int(row.ir) for row in rows]


def one_integer(value: Any) -> Any:
    if isinstance(value, Array):
        return numbers.to_int(operators.only_element(value, ValueError, "expected one integer"))
    (found,) = integers(value)
    return found


def truth(value: Any) -> Condition:
    if isinstance(value, Array):
        return operators.truth(value)
    (found,) = value.items if isinstance(value, Sizes) else np.ravel(value).tolist()
    return found if value.dtype == BOOL else dims.ne(found, 0)  # type: ignore[arg-type,return-value]


def known(value: Any, what: str) -> np.ndarray[Any, Any]:
    if isinstance(value, Sizes):
        listed = [known_size(numbers.size_of(item), what) for item in integers(value)]
        return np.array(listed, value.dtype).reshape(value.shape)
    if isinstance(value, Array):
        if 0 not in value.sizes:
            value.needed_as(what)
        return np.empty(0, value.dtype)
    return np.asarray(value)


def require(holds: Any, *message: Any, error: type[Exception] = ValueError) -> None:
    """`holds` is a `bool` or a traced one."""
    condition = numbers.nonzero(holds.ir) if isinstance(holds, Number | Scalar) else bool(holds)
    current().require(condition, error, *message)


def require_shape(x: Array, what: str, *shape: Any) -> None:
    if x.ndim != len(shape):
        raise ValueError(f"{what} must have {len(shape)} axes, and not {x.ndim}")
    for size, wanted in zip(x.shape, shape, strict=True):
        require(size == wanted, f"{what} must have the shape ", shape, ", and not ", x.shape)


def is_one_number(value: Any) -> bool:
    return all(size == 1 for size in (value.shape if is_known(value) else value.sizes))


def is_same(a: Any, b: Any) -> bool:
    """Whether two sizes are known to be equal."""
    return current().facts.prove(dims.eq(numbers.size_of(a), numbers.size_of(b))) is True


def positions(count: Any, like: Any = None, axis: int = 0, rank: int = 1) -> Any:
    """`arange(count)` along one of `rank` axes. It is known if `like` is."""
    if is_known(like):
        line: Any = np.arange(count)
    else:
        line = memory.to_buffer(tensors.iota(operands.reserve((numbers.size_of(count),), I64)))
    return line[tuple(slice(None) if each == axis else None for each in range(rank))]


def filled(shape: Sequence[Any], value: Any, dtype: DType) -> Array:
    sizes = operands.reserve(operands.sizes(tuple(shape)), dtype)
    return memory.to_buffer(tensors.in_order(tensors.stretch(operands.tensor(value, dtype), sizes)))
