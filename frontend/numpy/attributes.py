"""What an array tells about itself."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.dialect import dims, types
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.frontend import layout, memory, numbers, operands, operators, slicing, tensors
from anyshape.frontend.emitter import current
from anyshape.frontend.numpy import shaping, subscripts, ufuncs
from anyshape.frontend.numpy.flat import Flat
from anyshape.frontend.registry import ATTRIBUTES, implements, list_routine, unlisted
from anyshape.frontend.signals import unsupported
from anyshape.frontend.tensors import Tensor
from anyshape.frontend.values import (
    Accessor,
    Array,
    Number,
    Numeric,
    Scalar,
    boolean,
    constant,
    integer,
)


@implements(np.shape)
def shape(a: Any) -> tuple[Any, ...]:
    return tuple(map(integer, operands.shape_of(a)))


@implements(np.ndim)
def ndim(a: Any) -> int:
    return len(operands.shape_of(a))


@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    sizes = operands.shape_of(a)
    total = dims.product(sizes[each] for each in operands.axes_of(axis, len(sizes)))
    return integer(total)


def _part(value: Any, name: str) -> Any:
    if isinstance(value, Number):
        if value.kind is complex:
            return Number(current().apply(name, value.ir))
        real = numbers.unary("positive", value)
        return real if name == "real" else 0.0 if value.kind is float else 0
    source = value if isinstance(value, Scalar) else operands.array(value)
    if source.dtype.kind != "c" and name == "real":
        return source
    if isinstance(source, Scalar):
        if source.dtype.kind != "c":
            return source.dtype.type(0)
        return Scalar(tensors.apply(name, Tensor(source.ir)).ir)
    if source.dtype.kind != "c":
        values = tensors.fill(tensors.constant(0, source.dtype), source.sizes)
        zeros = layout.new_in_order(values, "A", source)
        zeros.writeable = False
        return zeros
    kind = types.ref(ELEMENTWISE["ash.real"].result_dtype(source.dtype), source.ndim)
    ref = current().value("ash.part", [source.ir], kind, index=int(name == "imag"))
    return Array(ref, source.sizes, source.memory, source.writeable)


@implements(np.real)
def real(val: Any) -> Any:
    return _part(val, "real")


@implements(np.imag)
def imag(val: Any) -> Any:
    return _part(val, "imag")


@implements(method="conj conjugate")
def conjugate(a: Any) -> Any:
    if isinstance(a, Number):
        return Number(current().apply("conjugate", a.ir)) if a.kind is complex else real(a)
    return ufuncs.call(np.conjugate, a) if a.dtype.kind == "c" else a


@implements(method="item")
def item(a: Any, *index: Any) -> Any:
    if len(index) == 1 and not isinstance(index[0], tuple):
        a = subscripts.get(memory.to_buffer(shaping.flat_values(a)) if a.ndim != 1 else a, index)
    elif index:
        a = subscripts.get(a, index[0] if len(index) == 1 else index)
    message = "can only convert an array of size 1 to a Python scalar"
    return numbers.item(operators.only_element(a, ValueError, message))


@implements(method="tolist")
def tolist(a: Any) -> Any:
    def nested(values: Tensor) -> Any:
        return list(map(nested, operands.rows(values))) if values.shape else numbers.item(values.ir)

    if not all(isinstance(current().facts.simplify(size), int) for size in operands.shape_of(a)):
        return list_routine("of_line")(a)
    return current().heap.adopt(nested(operands.tensor(a)))


@implements(method="view")
def view(a: Any, dtype: Any = None) -> Any:
    dtype = operands.given_dtype(dtype, a.dtype)
    if isinstance(a, (Scalar, np.generic)):
        return Scalar(_retyped(operands.tensor(a), dtype).ir)
    source = operands.array(a)
    if dtype == source.dtype:
        return shaping.rearranged(source, range(source.ndim))
    if dtype.kind != "b" and (
        dtype.itemsize != a.dtype.itemsize or "c" in a.dtype.kind + dtype.kind
    ):
        values = operands.tensor(unlisted("retyping.resplit", ".view()")(source, dtype))
    else:
        values = _retyped(memory.read(source), dtype)
    copy = memory.to_buffer(values)
    memory.record("retyped", source.memory, copy.memory)
    return copy


def _retyped(values: Tensor, dtype: types.DType) -> Tensor:
    given = values.dtype
    if given == dtype:
        return values
    if given.itemsize != dtype.itemsize or dtype.kind in "bc" or given.kind == "c":
        unsupported(
            f"viewing {given} as {dtype}",
            "view it as an integer or float of the same width, or use .real, .imag and shifts",
        )
    bits = tensors.apply("to_bits", values) if given.kind == "f" else values
    if dtype.kind != "f":
        return bits.cast(dtype)
    return tensors.apply("from_bits", bits.cast(np.dtype(f"u{dtype.itemsize}")))


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> Any:
    return np.result_type(*map(_example, arrays_and_dtypes))


def _example(value: Any) -> Any:
    if isinstance(value, Number):
        return value.kind(0)
    return value.dtype if isinstance(value, (Numeric, np.ndarray)) else value


@implements(np.iscomplexobj)
def iscomplexobj(x: Any) -> bool:
    return operands.dtype_of(x).kind == "c"


@implements(np.isrealobj)
def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)


@implements(np.isscalar)
def isscalar(element: Any) -> bool:
    return isinstance(element, (Number, Scalar))


@implements(np.finfo)
def finfo(dtype: Any) -> Any:
    return np.finfo(operands.dtype_of(dtype))


@implements(np.iinfo)
def iinfo(int_type: Any) -> Any:
    return np.iinfo(operands.dtype_of(int_type))


@implements(np.can_cast)
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return bool(np.can_cast(_example(from_), to, constant(casting, "`casting`")))


@implements(method="__len__")
def length(a: Any) -> Any:
    return integer(slicing.length_of(a))


@implements(method="__array_namespace__")
def array_namespace(a: Any, *, api_version: Any = None) -> Any:
    return np


@implements(method="__array_wrap__")
def array_wrap(a: Any, array: Any, /) -> Any:
    return array


@implements(method="to_device")
def to_device(a: Any, device: Any, /) -> Any:
    if constant(device, "the device") != "cpu":
        raise ValueError(f"Unsupported device: {device}. Only 'cpu' is accepted.")
    return a


def set_shape(array: Array, shape: Any) -> None:
    """Changes the object itself, so it has to be the only stand-in for its array, on every path."""
    emitter = current()
    if array.memory.joined or not emitter.heap.is_recent(array.born):
        unsupported(
            "assigning to the shape of an argument, or of an array from before a branch or loop,",
            "write a = a.reshape(...)",
        )
    view = shaping.reshape(array, shape)
    if not isinstance(view, Array):
        unsupported("assigning to the shape of a read-only view", "write a = a.reshape(...)")
    message = "Incompatible shape for in-place modification."
    shaping.require_view(array, view, AttributeError, message)
    memory.record("written", array.memory)
    array.ir, array.sizes, array.contiguous = view.ir, view.sizes, view.contiguous


@implements(method="setflags")
def setflags(a: Any, write: Any = None) -> None:
    """As with `set_shape`, a change needs the only stand-in for the array."""
    wanted = None if write is None else bool(constant(write, "`write`"))
    if not isinstance(a, Array) or wanted is None or (wanted == a.writeable and a.memory.is_own):
        return
    if wanted or a.memory.joined or not current().heap.is_recent(a.born):
        unsupported(
            "making an array writeable, or locking one from before this function, branch or loop,",
            "do it outside the function, or copy the array",
        )
    a.writeable = False


class Flags(Accessor):
    def __init__(self, array: Array) -> None:
        super().__init__()
        self._array = array

    def get(self, key: Any) -> Any:
        return self.attribute(constant(key, "the name of a flag"))

    __getitem__ = get  # for code that runs natively

    def put(self, key: Any, value: Any) -> None:
        self.assign(constant(key, "the name of a flag").lower(), value)

    def assign(self, name: str, value: Any) -> None:
        if name not in ("writeable", "w"):
            unsupported(f"assigning to the flag `{name}`")
        setflags(self._array, value)

    def attribute(self, name: str) -> Any:
        array, name = self._array, name.lower()
        if name in ("c_contiguous", "contiguous", "c", "f_contiguous", "fortran", "f"):
            return boolean(layout.is_contiguous(array, name[0].upper()))
        if name == "fnc":
            return boolean(layout.is_fortran(array))
        if name in ("writeable", "w"):
            if not array.writeable or array.memory.is_own:
                return array.writeable
            return Number(current().value("ash.writable", [array.ir], types.FLAG))
        unsupported(f"the flag `{name}`")


ATTRIBUTES.update(
    shape=shape,
    size=size,
    real=real,
    imag=imag,
    T=shaping.transpose,
    mT=shaping.matrix_transpose,
    itemsize=lambda a: a.dtype.itemsize,
    nbytes=lambda a: integer(dims.product(a.sizes) * a.dtype.itemsize),
    strides=lambda a: tuple(map(integer, layout.strides(operands.array(a)))),
    flat=lambda a: Flat(operands.array(a)),
    device=lambda a: "cpu",
    flags=lambda a: Flags(operands.array(a)),
)
