"""How an operator is declared.

Its code takes the node's inputs by position and its attributes by name, so one parameter serves
an opset where `axes` is an attribute and one where it is an input. An attribute that the code
does not name is refused. The annotation of a parameter says in what form it gets its value.
Several outputs are returned as a list. `NotImplemented` leaves the node to the standard's own
definition of the operator.

ONNX Runtime's own operators go by their full names, as in `com.microsoft.Gelu`. They have no
schema, so the code's defaults are theirs, and a parameter without one is required.
"""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple, NoReturn, TypeAlias, TypeVar

import numpy as np
from onnx import TensorProto

from anyshape.frontend.models.onnx_import import values
from anyshape.frontend.models.onnx_import.reading import element_dtype, numpy_dtype, type_name
from anyshape.frontend.signals import Refusal

F = TypeVar("F", bound=Callable[..., Any])

Body: TypeAlias = Callable[..., list[Any]]  # a subgraph

# Any other parameter is a tensor: known if the whole node is, and otherwise traced.
AsGiven: TypeAlias = Annotated[Any, lambda value, _: value]
Weight: TypeAlias = Annotated[Any, lambda value, _: values.kept(value)]
Known: TypeAlias = Annotated[Any, values.known]
KnownIntegers: TypeAlias = Annotated[Any, lambda v, what: values.known(v, what).ravel().tolist()]
KnownNumber: TypeAlias = Annotated[Any, lambda value, what: values.known(value, what).item()]
Integers: TypeAlias = Annotated[Any, lambda value, _: values.integers(value)]
Integer: TypeAlias = Annotated[Any, lambda value, _: values.one_integer(value)]


class Node(NamedTuple):
    """What an operator gets if it has a parameter named `node`."""

    version: int  # the opset that last changed the operator
    outputs: Sequence[str]  # one that is not wanted has an empty name
    generators: Any = None  # the `Generators` of the model
    destinations: Mapping[str, Any] = {}  # the arrays that the caller gives for outputs, by name

    def wants(self, output: int) -> bool:
        return any(self.outputs[output : output + 1])

    def destination(self, output: int) -> Any:
        """None if it has none. An operator need not use it."""
        return self.destinations.get(self.outputs[output]) if self.wants(output) else None


@dataclass(frozen=True)
class Operator:
    name: str
    code: Callable[..., Any]
    since: int = 1
    folds: bool = True  # the code also works on plain arrays
    moves: bool = False  # it only rearranges the elements of its first input, or of all
    keeps: int = 0  # so many first inputs stay known or quantized, even if the node is traced
    widens: bool = False  # it takes tensors of 2, 4 and 8 bits that NumPy has no dtype for

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.code).parameters

    @cached_property
    def _forms(self) -> dict[str, Callable[[Any, str], Any]]:
        function = getattr(self.code, "func", self.code)  # of a `partial`
        hints = typing.get_type_hints(function, include_extras=True).items()
        return {name: hint.__metadata__[0] for name, hint in hints if hasattr(hint, "__metadata__")}

    @cached_property
    def is_variadic(self) -> bool:
        return any(each.kind is each.VAR_POSITIONAL for each in self._parameters.values())

    def takes(self, attribute: str) -> bool:
        return attribute in self._parameters and attribute != "node"

    def lacking(self, inputs: Sequence[Any], attributes: Collection[str]) -> str | None:
        """The first required input or attribute that a node without a schema leaves out."""
        for place, (name, each) in enumerate(self._parameters.items()):
            if each.default is not each.empty or each.kind is each.VAR_POSITIONAL or name == "node":
                continue
            if each.kind is each.KEYWORD_ONLY:
                if name not in attributes:
                    return f"attribute `{name}`"
            elif place >= len(inputs) or inputs[place] is None:
                return f"input `{name}`"
        return None

    def bind(
        self, node: Node, inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any], list[int]]:
        """The arguments, the keywords, and the places of the arguments that are tensors."""
        for name in attributes:
            if not self.takes(name):
                refuse(f"the attribute `{name}`")
        keywords = {name: self._in_form(name, value) for name, value in attributes.items()}
        if "node" in self._parameters:
            keywords["node"] = node
        names = [name for name, e in self._parameters.items() if e.kind is not e.KEYWORD_ONLY]
        names += names[-1:] * len(inputs) * self.is_variadic
        if len(inputs) > len(names):
            refuse(f"more than {len(names)} inputs")
        given = list(zip(names, inputs, strict=False))
        data = [at for at, (n, e) in enumerate(given) if n not in self._forms and e is not None]
        return [self._in_form(*each) for each in given], keywords, data

    def _in_form(self, name: str, value: Any) -> Any:
        form = self._forms.get(name)
        return value if form is None or value is None else form(value, f"`{name}`")


OPERATORS: dict[str, Operator] = {}


def operator(*names: str, **traits: Any) -> Callable[[F], F]:
    def register(code: F) -> F:
        OPERATORS.update((name, Operator(name, code, **traits)) for name in names)
        return code

    return register


def refuse(what: str) -> NoReturn:
    raise Refusal(f"{what} is not supported", "change the model, or export it with other options")


def refuse_inputs(**inputs: Any) -> None:
    for name, value in inputs.items():
        if value is not None:
            refuse(f"the input `{name}`")


def dtype_named(code: int) -> np.dtype[Any]:
    """`bfloat16` is held as `float32`."""
    found = numpy_dtype(TensorProto.FLOAT if code == TensorProto.BFLOAT16 else code)
    return refuse(f"the dtype {type_name(code)}") if found is None else found


def result_dtype(code: int) -> np.dtype[Any]:
    """For an operator that can round to a narrow dtype."""
    found = element_dtype(code)
    return refuse(f"the dtype {type_name(code)}") if found is None else found


def one_of(name: str, value: Any, *allowed: Any) -> None:
    if value not in allowed:
        refuse(f"{name}={value!r}")
