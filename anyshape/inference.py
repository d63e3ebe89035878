"""The specs that `jit` reads off the arguments of a call."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, chain
from typing import Any

import numpy as np

from anyshape.runtime.arrays import as_example
from anyshape.runtime.constants import is_named_tuple
from anyshape.runtime.dims import MAX_RANK
from anyshape.runtime.errors import CallError, SpecError
from anyshape.runtime.foreign import require_plain
from anyshape.runtime.objects import generator_kind, has_state, is_handle
from anyshape.runtime.signature import (
    DTYPES,
    NO_DEFAULT,
    ArraySpec,
    Group,
    NumpyScalarResult,
    ObjectSpec,
    Parameter,
    ScalarSpec,
    Static,
    Tree,
    leaves,
)
from anyshape.runtime.specs import MAX_DEPTH, MAX_LISTED_NUMBERS, group_of, parse_spec
from anyshape.runtime.structured import is_structured, structured_spec

_NUMBERS = (int, float, complex)
_SCALARS = frozenset(dtype.type for dtype in DTYPES.values())
_COORDINATES = 8  # a last axis of up to so many seldom changes its size


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    # Some built-ins have no signature, and a ufunc's lists defaults that it would not accept.
    if not isinstance(function, np.ufunc):
        with suppress(ValueError):
            # A decorator's wrapper need not take what the function under it takes.
            return inspect.signature(function, follow_wrapped=False)
    return inspect.signature(lambda *args, **kwargs: None)


class Call:
    """The arguments of one call. `specs` is as general as their ranks and dtypes allow.

    `labels` has what equal specs may differ in: named tuples' classes, and keys like 1 and 1.0.
    """

    def __init__(
        self,
        name: str,
        signature: inspect.Signature,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> None:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise CallError(f"{name}(): {error}") from None
        bound.apply_defaults()
        self.signature, self.arguments = signature, bound.arguments
        self.args, self.kwargs = tuple(args), dict(kwargs)
        self._values: list[list[object]] = []  # of each parameter's leaves
        self.labels: list[list[object]] = []
        self.converted: list[str] = []  # each argument that is traced as a plainer type
        self.too_long = ""  # why a list cannot be passed item by item
        specs = []
        for parameter, value in bound.arguments.items():
            self._values.append([])
            self.labels.append([])
            specs.append(self._infer(value, f"{name}(): argument `{parameter}`", 0))
        self.specs = tuple(specs)

    def scalars_among(self, leaves: Collection[int]) -> frozenset[int]:
        """The leaves whose values a variant may be specialised on. An array is never one."""
        values = list(chain.from_iterable(self._values))
        return frozenset(at for at in leaves if isinstance(values[at], (*_NUMBERS, np.generic)))

    def narrow_among(self, leaves: Collection[int]) -> frozenset[int]:
        """The arrays whose last size a variant may be specialised on."""
        values = list(chain.from_iterable(self._values))
        return frozenset(at for at in leaves if _is_narrow(values[at]))

    def specialised(self, constants: Collection[int], counted: Sequence[Tree]) -> tuple[Tree, ...]:
        """`specs`, with the leaves fixed to their values that have these positions in `counted`."""
        if not constants:
            return self.specs

        def fix(tree: Tree, values: Iterator[tuple[int, Any]]) -> Tree:
            if isinstance(tree, Group):
                return replace(tree, items=tuple(fix(item, values) for item in tree.items))
            at, value = next(values)
            if at not in constants:
                return tree
            if isinstance(tree, ArraySpec) and tree.dims:
                return replace(tree, dims=(*tree.dims[:-1], np.shape(value)[-1]))
            return Static(value)

        starts = accumulate((len(leaves(spec)) for spec in counted), initial=0)
        return tuple(map(fix, self.specs, map(enumerate, self._values, starts)))

    def parameters(self, constants: Collection[int]) -> list[Parameter]:
        declared = self.signature.parameters.values()
        return [
            Parameter(p.name, p.kind, spec, NO_DEFAULT if p.default is p.empty else p.default)
            for p, spec in zip(declared, self.specialised(constants, self.specs), strict=True)
        ]

    def _note_type(self, value: object, subject: str) -> None:
        kind = type(value)
        is_plain = kind in (bool, *_NUMBERS, tuple, list, dict, np.ndarray) or is_named_tuple(value)
        if not is_plain and not (isinstance(value, np.generic) and kind is value.dtype.type):
            self.converted.append(f"{subject} is a {kind.__name__}")

    def _infer(self, value: Any, subject: str, depth: int) -> Tree:
        if isinstance(value, (*_NUMBERS, tuple, list, dict)):
            require_plain(value, None, subject)
        if is_structured(value):
            fields = structured_spec(value, subject)
            self._values[-1] += [value[name] for name in fields.keys]
            return fields
        if not isinstance(value, tuple | list | dict):
            spec = _leaf_spec(value, subject)
            self._values[-1] += [] if isinstance(spec, Group) else [value]
            if isinstance(spec, ArraySpec | ScalarSpec):
                self._note_type(value, subject)
            return spec
        self._note_type(value, subject)
        if depth >= MAX_DEPTH:
            raise SpecError(f"{subject} contains itself, or is nested more than {MAX_DEPTH} deep")
        held = list(value.values() if isinstance(value, dict) else value)
        if sum(isinstance(item, (*_NUMBERS, np.generic)) for item in held) > MAX_LISTED_NUMBERS:
            advice = "pass np.asarray() of them"
            refusal = f"{subject} holds more than {MAX_LISTED_NUMBERS} separate numbers; {advice}"
            if isinstance(value, tuple):
                raise SpecError(refusal)
            # It is passed as one object, and is refused if the function cannot do with that.
            self.too_long = refusal
            places = {type(item): place for place, item in enumerate(held)}.values()
            some = tuple(self._infer(held[place], subject, depth + 1) for place in places)
            group = group_of(value, some)
            keys = tuple(group.keys[place] for place in places) if group.keys else ()
            return replace(group, keys=keys, name=refusal)
        items = tuple(self._infer(item, subject, depth + 1) for item in held)
        group = group_of(value, items)
        self.labels[-1] += [group.cls, *group.keys]
        return group


def _is_narrow(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 0 and value.shape[-1] <= _COORDINATES


def _leaf_spec(value: object, subject: str) -> Tree:
    if isinstance(value, str | bytes | enum.Enum):
        return Static(value)
    if isinstance(value, int) and not -(1 << 63) <= value < 1 << 63:
        return Static(value)  # such as a mask for uint64
    if type(value) in _SCALARS:  # unlike a 0-d array, it has no `+=` and is a number
        return NumpyScalarResult(np.dtype(type(value)))
    if isinstance(value, _NUMBERS):
        return parse_spec(value)
    array = as_example(value, subject)
    if array is None:
        if is_handle(value):
            return ObjectSpec("handle")
        return parse_spec(value) if generator_kind(value) or has_state(value) else Static(value)
    if array.dtype not in DTYPES.values():
        raise SpecError(f"{subject} has dtype {array.dtype}; the dtypes are {', '.join(DTYPES)}")
    if array.ndim > MAX_RANK:
        raise SpecError(f"{subject} has {array.ndim} axes; the most is {MAX_RANK}")
    return parse_spec(array)
