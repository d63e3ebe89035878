"""The specs that `jit` reads off the arguments of a call."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from anyshape.runtime.arrays import as_example
from anyshape.runtime.constants import is_named_tuple
from anyshape.runtime.dims import MAX_RANK
from anyshape.runtime.errors import CallError, SpecError
from anyshape.runtime.foreign import require_plain
from anyshape.runtime.signature import DTYPES, NO_DEFAULT, Group, Parameter, Static, Tree
from anyshape.runtime.specs import MAX_DEPTH, group_of, parse_spec

# Each number in a list is an argument of its own, and each length a variant.
MAX_LISTED_NUMBERS = 1000

_NUMBERS = (int, float, complex)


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
        self.signature = signature
        self._values: list[object] = []  # of the leaves
        self.labels: list[object] = []
        self.converted: list[str] = []  # each argument that is traced as a plainer type
        self.specs = tuple(
            self._infer(value, f"{name}(): argument `{parameter}`", 0)
            for parameter, value in bound.arguments.items()
        )

    def scalars_among(self, leaves: Collection[int]) -> frozenset[int]:
        """The leaves that a variant may be specialised on. An array is never one."""
        return frozenset(
            at for at in leaves if isinstance(self._values[at], (*_NUMBERS, np.generic))
        )

    def specialised(self, constants: Collection[int]) -> tuple[Tree, ...]:
        """`specs`, with these leaves fixed to their values."""
        if not constants:
            return self.specs
        values: Iterator[tuple[int, object]] = enumerate(self._values)

        def fix(tree: Tree) -> Tree:
            if isinstance(tree, Group):
                return replace(tree, items=tuple(map(fix, tree.items)))
            at, value = next(values)
            return Static(value) if at in constants else tree

        return tuple(map(fix, self.specs))

    def parameters(self, constants: Collection[int]) -> list[Parameter]:
        declared = self.signature.parameters.values()
        return [
            Parameter(p.name, p.kind, spec, NO_DEFAULT if p.default is p.empty else p.default)
            for p, spec in zip(declared, self.specialised(constants), strict=True)
        ]

    def _note_type(self, value: object, subject: str) -> None:
        kind = type(value)
        is_plain = kind in (bool, *_NUMBERS, tuple, list, dict, np.ndarray) or is_named_tuple(value)
        if not is_plain and not (isinstance(value, np.generic) and kind is value.dtype.type):
            self.converted.append(f"{subject} is a {kind.__name__}")

    def _infer(self, value: Any, subject: str, depth: int) -> Tree:
        if isinstance(value, (*_NUMBERS, tuple, list, dict)):
            require_plain(value, None, subject)
        if not isinstance(value, tuple | list | dict):
            self._values.append(value)
            spec = _leaf_spec(value, subject)
            if not isinstance(spec, Static):
                self._note_type(value, subject)
            return spec
        self._note_type(value, subject)
        if depth >= MAX_DEPTH:
            raise SpecError(f"{subject} contains itself, or is nested more than {MAX_DEPTH} deep")
        held = list(value.values() if isinstance(value, dict) else value)
        if sum(isinstance(item, (*_NUMBERS, np.generic)) for item in held) > MAX_LISTED_NUMBERS:
            raise SpecError(
                f"{subject} holds more than {MAX_LISTED_NUMBERS} separate numbers; "
                "pass np.asarray() of them"
            )
        items = tuple(self._infer(item, subject, depth + 1) for item in held)
        group = group_of(value, items)
        self.labels += [group.cls, *group.keys]
        return group


def _leaf_spec(value: object, subject: str) -> Tree:
    if isinstance(value, str | bytes | enum.Enum):
        return Static(value)
    if isinstance(value, int) and not -(1 << 63) <= value < 1 << 63:
        return Static(value)  # such as a mask for uint64
    if isinstance(value, _NUMBERS):
        return parse_spec(value)
    array = as_example(value, subject)
    if array is None:
        return Static(value)
    if array.dtype not in DTYPES.values():
        raise SpecError(f"{subject} has dtype {array.dtype}; the dtypes are {', '.join(DTYPES)}")
    if array.ndim > MAX_RANK:
        raise SpecError(f"{subject} has {array.ndim} axes; the most is {MAX_RANK}")
    return parse_spec(array)
