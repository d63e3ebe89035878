"""Choosing, limiting and copying elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.types import BOOL, F64, DType
from anyshape.frontend import layout, memory, numbers, operands, overlaps, tensors
from anyshape.frontend.numpy import subscripts, ufuncs
from anyshape.frontend.numpy.formulas import select, with_number
from anyshape.frontend.operands import deliver, tensor
from anyshape.frontend.registry import implements
from anyshape.frontend.tensors import Tensor, apply
from anyshape.frontend.values import Array, constant, integer, python_type


@implements(np.nonzero, method="nonzero")
def nonzero(a: Any) -> tuple[Array, ...]:
    mask = tensor(a, BOOL)
    if not mask.shape:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    return tuple(map(memory.to_buffer, subscripts.nonzero(mask)))


@implements(np.where)
def where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return nonzero(condition)
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    dtype = operands.promoted(*choices)
    a, b = (tensor(choice).cast(dtype) for choice in choices)
    return memory.to_buffer(select(tensor(condition, BOOL), a, b))


@implements(np.clip, method="clip")
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if where is not True or dtype is not None or casting != "same_kind":
        given = [a, *(each for each in (a_min, a_max, min, max) if each is not None)]
        if dtype is not None and not np.can_cast(operands.promoted(*given), dtype, casting):
            raise TypeError(f"Cannot cast the input of clip to {dtype} by the rule {casting!r}")
        a, a_min, a_max, min, max = (
            v if v is None or dtype is None else memory.to_buffer(tensor(v, np.dtype(dtype)))
            for v in (a, a_min, a_max, min, max)
        )
        limited = clip(a, a_min, a_max, min=min, max=max)
        return ufuncs.call(np.maximum, limited, limited, out=out, where=where, casting=casting)
    values = tensor(a)
    low = _loosened(min if a_min is None else a_min, values.dtype, "min")
    high = _loosened(max if a_max is None else a_max, values.dtype, "max")
    if low is None and high is None:
        return ufuncs.call(np.positive, a, out=out)
    if low is None or high is None:
        ufunc, bound = (np.minimum, high) if low is None else (np.maximum, low)
        return ufuncs.call(ufunc, operands.array(a), bound, out=out)
    dtype = operands.promoted(operands.array(a), low, high)
    raised = apply("maximum", values.cast(dtype), tensor(low, dtype))
    result = apply("minimum", raised, tensor(high, dtype))
    if out is not None:
        result = tensors.fit(result, operands.out_array(out).sizes)
    return deliver(result, out)


def _loosened(bound: Any, dtype: DType, side: str) -> Any:
    """A Python integer beyond the dtype, on the side where it limits nothing, is let through."""
    if python_type(bound) is not int or dtype.kind not in "iu":
        return bound
    size, limits = numbers.size_of(bound), np.iinfo(dtype)
    if side == "min":
        return integer(dims.maximum(size, limits.min))
    return integer(dims.minimum(size, limits.max))


@implements(np.round, np.around, method="round")
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    decimals, source = constant(decimals, "`decimals`"), operands.array(a)
    values, kind = rounded(tensor(source), decimals), source.dtype.kind
    if out is not None or not source.ndim or (kind in "bf" and not decimals):
        return deliver(values, out)
    is_copy = kind == "c" or (kind in "iu" and decimals >= 0)
    return layout.new_in_order(values, "K" if is_copy else "A", source)


def rounded(values: Tensor, decimals: int) -> Tensor:
    kind = values.dtype.kind
    if kind == "c":
        return apply("complex", *(rounded(apply(p, values), decimals) for p in ("real", "imag")))
    if kind in "iu":
        return values if decimals >= 0 else rounded(values.cast(F64), decimals).cast(values.dtype)
    if not decimals:
        return ufuncs.of(np.rint, values)
    if kind == "b":
        raise TypeError("cannot round booleans to decimals")
    there, back = ("multiply", "divide") if decimals > 0 else ("divide", "multiply")
    scale = np.float64(10) ** abs(decimals)
    return with_number(back, apply("rint", with_number(there, values, scale)), scale)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, casting = operands.out_array(dst), constant(casting, "`casting`")
    natural = operands.promoted(target, src) if numbers.is_number(src) else operands.dtype_of(src)
    if not np.can_cast(natural, target.dtype, casting):
        raise TypeError(f"Cannot cast from {natural} to {target.dtype} by the rule {casting!r}")
    values = tensor(src, natural).cast(target.dtype)
    overlaps.refuse_crossing(target, src)
    if where is not True:
        overlaps.refuse_overlap(target, where, "`np.copyto` with a mask")
        earlier = memory.read(target)
        mask, values = (tensors.fit(each, earlier.shape) for each in (tensor(where, BOOL), values))
        values = select(mask, values, earlier)
    subscripts.assign(target, values)


@implements(method="fill")
def fill(a: Any, value: Any) -> None:
    if operands.shape_of(value):
        raise ValueError("setting an array element with a sequence.")
    subscripts.put(operands.array(a), ..., value)
