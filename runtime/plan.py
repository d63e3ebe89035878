"""Lowers a signature to the plain tuples that the binding reads (see `binding/plan.h`)."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Container, Mapping, Sequence
from enum import IntEnum
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from numpy.typing import NDArray

from anyshape.runtime.borrowing import borrow, device_type
from anyshape.runtime.constants import Watched, same_value, snapshot
from anyshape.runtime.dims import Expression, Operation, parse_dim, solve
from anyshape.runtime.foreign import unfit_libraries
from anyshape.runtime.host_calls import NO_IMPORTS, HostCall, Imports
from anyshape.runtime.linking import address_of, find_loop, resolved
from anyshape.runtime.links import reader
from anyshape.runtime.objects import opener_of
from anyshape.runtime.signature import (
    NO_DEFAULT,
    ArrayResult,
    ArraySpec,
    Either,
    Group,
    NumpyScalarResult,
    ObjectSpec,
    Same,
    ScalarSpec,
    Signature,
    Static,
    Tree,
    size_names,
)
from anyshape.runtime.weights import is_fixed


class Kind(IntEnum):
    ARRAY = 0
    READ_ONLY_ARRAY = 1
    NUMPY_SCALAR = 2
    BOOL = 3
    INT = 4
    FLOAT = 5
    COMPLEX = 6
    STATIC = 7
    TUPLE = 8
    LIST = 9
    DICT = 10
    NAMED_TUPLE = 11
    COMPUTED = 12
    OBJECT = 13
    ATTRIBUTES = 14
    EITHER = 15
    SAME = 16
    CALL = 17
    PYTHON = 18
    STORE = 19
    LOOP = 20
    READER = 21


class Opcode(IntEnum):
    """Steps of the stack machine that finds the named sizes: see `core/sizes.h`."""

    CONSTANT = 0
    LOAD = 1
    STORE = 2
    REQUIRE = 3
    ADD = 4
    SUBTRACT = 5
    MULTIPLY = 6
    DIVIDE = 7


class Node(NamedTuple):
    kind: Kind
    word: int = 0
    rank: int = 0
    detail: object = None
    items: tuple[Node, ...] = ()


class Plan(NamedTuple):
    parameters: tuple[
        tuple[object, ...], ...
    ]  # name, kind, `is_exact`, and the default if there is one
    inputs: Node
    weights: tuple[object, ...]  # after the captured objects
    weight_nodes: Node
    outcomes: Node
    size_program: tuple[int, ...]
    argument_words: int
    result_words: int
    same_value: Callable[[object, object], bool]
    borrow: Callable[..., object] | None
    fixed_bytes: int  # of the weights, or 0 if one of them may change
    hosts: Node
    symbols: tuple[int, ...]
    store_words: int


_SCALARS: dict[type, Kind] = {
    bool: Kind.BOOL,
    int: Kind.INT,
    float: Kind.FLOAT,
    complex: Kind.COMPLEX,
}
_BOX_VIEW = 4  # words
_OPCODES = {"+": Opcode.ADD, "-": Opcode.SUBTRACT, "*": Opcode.MULTIPLY, "//": Opcode.DIVIDE}


def make_plan(
    signature: Signature,
    weights: Sequence[NDArray[Any]],
    gpu: str = "",
    imports: Imports = NO_IMPORTS,
    hosts: Mapping[str, Callable[..., object]] | None = None,
) -> Plan:
    specs = tuple(parameter.spec for parameter in signature.parameters)
    arguments = _Layout(first_word=0, is_result=False)
    inputs = arguments.place(Group("tuple", specs))
    # The code relies on a weight's shape, which its owner can still change in place.
    weight_specs = tuple(ArraySpec(weight.dtype, weight.shape) for weight in weights)
    weight_nodes = arguments.place(Group("tuple", (*signature.captured, *weight_specs)))
    size_words = {name: arguments.take(1) for name in size_names(specs)}
    results = [_Layout(first_word=1, is_result=True, hosts=hosts) for _ in signature.outcomes]
    outcomes = tuple(map(_Layout.place, results, signature.outcomes))
    calls, store_words = _host_nodes(imports.calls, hosts)
    return Plan(
        parameters=tuple(
            (
                each.name,
                int(each.kind),
                each.is_exact,
                *(() if each.default is NO_DEFAULT else (each.default,)),
            )
            for each in signature.parameters
        ),
        inputs=inputs,
        weights=(*imports.captured, *weights),
        weight_nodes=weight_nodes,
        outcomes=Node(Kind.TUPLE, items=outcomes),
        size_program=_size_program(arguments.dims, size_words),
        argument_words=arguments.words,
        result_words=max((result.words for result in results), default=1),
        same_value=same_value,
        borrow=partial(borrow, device_type(gpu), unfit=unfit_libraries(signature)) if gpu else None,
        fixed_bytes=sum(weight.nbytes for weight in weights) * all(map(is_fixed, weights)),
        hosts=Node(Kind.TUPLE, items=calls),
        symbols=tuple(map(address_of, imports.symbols)),
        store_words=store_words,
    )


def _host_nodes(
    calls: Sequence[HostCall], hosts: Mapping[str, Callable[..., object]] | None
) -> tuple[tuple[Node, ...], int]:
    """And the number of words that the waiting stores take."""
    nodes, room = [], dict[str, int]()
    for call in calls:
        operands, results = _Layout(0, is_result=True, hosts=hosts), _Layout(0, is_result=True)
        items = operands.place(call.expression), results.place(call.result)
        kind = Kind.STORE if call.kind == "final" else Kind[call.kind.upper()]
        nodes.append(Node(kind, operands.words, detail=call.kind == "final", items=items))
        if kind is Kind.STORE:
            room[call.target] = max(room.get(call.target, 0), 1 + operands.words)
    starts = dict(zip(room, accumulate(room.values(), initial=0), strict=False))
    for number, call in enumerate(calls):
        if nodes[number].kind is Kind.STORE:
            nodes[number] = nodes[number]._replace(rank=starts[call.target])
        elif call.kind == "loop":
            ufunc, loop = find_loop(call.target)
            nodes[number] = nodes[number]._replace(rank=loop, detail=ufunc)
    return tuple(nodes), sum(room.values())


class _Layout:
    """Gives each leaf its words, as `ash_main` expects them."""

    def __init__(
        self,
        first_word: int,
        is_result: bool,
        hosts: Mapping[str, Callable[..., object]] | None = None,
    ) -> None:
        self.hosts = hosts or {}
        self.boxes: list[int] = []
        self.words = first_word
        self.is_result = is_result
        self.dims: dict[int, int | str | None] = {}  # by the word that holds the size

    def take(self, count: int) -> int:
        self.words += count
        return self.words - count

    def place(self, tree: Tree) -> Node:
        match tree:
            case ArraySpec(dtype, dims):
                word = self.take(2 + 2 * len(dims))
                self.dims.update(enumerate(dims, start=word + 2))
                return Node(Kind.ARRAY, word, len(dims), dtype)
            case ArrayResult(dtype, rank, writeable):
                kind = Kind.ARRAY if writeable else Kind.READ_ONLY_ARRAY
                return Node(kind, self.take(2 + 2 * rank), rank, dtype)
            case NumpyScalarResult(dtype):
                words = 2 if self.is_result or dtype.kind == "c" else 1
                return Node(Kind.NUMPY_SCALAR, self.take(words), detail=dtype)
            case ObjectSpec(name):
                return Node(Kind.OBJECT, self.take(_BOX_VIEW), detail=opener_of(name))
            case Same(box):
                return Node(Kind.SAME, self.boxes[box])
            case Either(options):
                word = self.take(2 if self.is_result else 1)
                items = tuple(map(self.place, options))
                return Node(Kind.EITHER, word, detail=self.words - word, items=items)
            case ScalarSpec(scalar):
                words = 2 if self.is_result or scalar is complex else 1
                return Node(_SCALARS[scalar], self.take(words))
            case Static(value, assumptions):
                value = resolved(value, self.hosts) if self.is_result else value
                if value is reader:
                    return Node(Kind.READER)
                if self.is_result and snapshot(value) is not value:
                    return Node(Kind.COMPUTED, detail=lambda: snapshot(value))
                return Node(
                    Kind.STATIC, detail=Watched(value, assumptions) if assumptions else value
                )
            case Group():
                return self.place_group(tree)

    def place_group(self, group: Group) -> Node:
        word = self.take(_BOX_VIEW * group.boxed)
        self.boxes += [word] * group.boxed
        items, boxed = tuple(map(self.place, group.items)), int(group.boxed)
        if group.kind == "call":
            return Node(Kind.CALL, detail=group.keys or None, items=items)
        if group.kind == "object":
            detail = group.cls or group.name, group.keys, group.only, group.others
            return Node(Kind.ATTRIBUTES, word, boxed, detail, items)
        if group.kind == "dict":
            return Node(Kind.DICT, word, boxed, tuple(group.keys), items)
        if group.kind in ("namedtuple", "structured"):
            name = group.name if group.name.isidentifier() else "Result"
            cls: Any = group.cls or namedtuple(name, group.keys, rename=True)
            # `_make` skips a subclass's `__new__`, which already ran while tracing.
            return Node(Kind.NAMED_TUPLE, detail=cls._make if self.is_result else cls, items=items)
        return Node(Kind.TUPLE if group.kind == "tuple" else Kind.LIST, word, boxed, items=items)


def _size_program(dims: dict[int, int | str | None], size_words: dict[str, int]) -> tuple[int, ...]:
    """Pairs of an opcode and its operand."""

    def push(expression: Expression, as_zero: Container[str] = ()) -> list[int]:
        if isinstance(expression, Operation):
            symbol, left, right = expression
            return [*push(left, as_zero), *push(right, as_zero), _OPCODES[symbol], 0]
        if isinstance(expression, int):
            return [Opcode.CONSTANT, expression]
        if expression in as_zero:
            return [Opcode.CONSTANT, 0]
        return [Opcode.LOAD, size_words[expression]]

    words = list(dims)
    unchecked = {word: dim for word, dim in dims.items() if dim is not None}
    program: list[int] = []
    for step in solve(list(dims.values())):
        if dims[word := words[min(step.weights)]] == step.name and len(step.weights) == 1:
            program += [Opcode.LOAD, word]
            del unchecked[word]
        else:
            program += [Opcode.CONSTANT, 0]
            for position, weight in step.weights.items():
                rest = push(parse_dim(str(dims[words[position]])), step.unknown)
                program += [Opcode.LOAD, words[position], *rest, Opcode.SUBTRACT, 0]
                program += [Opcode.CONSTANT, weight, _OPCODES["*"], 0, _OPCODES["+"], 0]
            program += [Opcode.CONSTANT, step.coefficient, Opcode.DIVIDE, 0]
        program += [Opcode.STORE, size_words[step.name]]
    for word, dim in unchecked.items():
        program += [*push(parse_dim(dim) if isinstance(dim, str) else dim), Opcode.REQUIRE, word]
    return tuple(program)
