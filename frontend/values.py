"""What the traced program holds in place of arrays and numbers that exist only at run time.

Their operators, methods and NumPy protocols are attached by `numpy.protocols`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.access import Value
from anyshape.dialect.dims import Condition, Size
from anyshape.dialect.types import BOOL, C128, F64, I64, DType, type_of
from anyshape.frontend.emitter import current
from anyshape.frontend.heap import Stateless
from anyshape.frontend.messages import Message
from anyshape.frontend.signals import NeedsConstant, Refusal, unsupported

NUMBER_DTYPES: dict[type, DType] = {bool: BOOL, int: I64, float: F64, complex: C128}
NUMBER_KINDS = tuple(NUMBER_DTYPES)  # from the narrowest
_NUMBER_TYPES = {dtype: kind for kind, dtype in NUMBER_DTYPES.items()}


class Symbolic(Stateless):
    """Anything that stands for a run-time value."""

    kind: Any = object  # as `type` gives at run time

    def __init__(self) -> None:
        self.born = current().algebra.tick()

    def needed_as(self, what: str) -> NoReturn:
        raise NeedsConstant(what, frozenset())

    def __bool__(self) -> bool:
        self.needed_as("a condition inside a built-in function, or one without source,")

    def __index__(self) -> int:
        self.needed_as("this integer")

    def __float__(self) -> float:
        self.needed_as("this number")

    def __hash__(self) -> int:
        self.needed_as("a key of a dict or set")

    def __format__(self, spec: str) -> str:
        self.needed_as("a value that is turned into text")

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise Refusal(
            "a traced value was handed to code that needs a real array",
            "call that code outside the compiled function, and pass its result in",
        )


class Data(Symbolic):
    """An array or a number, held in one IR value."""

    def __init__(self, ir_value: Value) -> None:
        super().__init__()
        self.ir = ir_value

    def needed_as(self, what: str) -> NoReturn:
        raise NeedsConstant(what, current().arguments_behind(self.ir))

    def in_message(self) -> Value | str:
        return self.ir

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Number(Data):
    """A Python `bool`, `int`, `float` or `complex`."""

    def __init__(self, ir_value: Value) -> None:
        super().__init__(ir_value)
        self.kind = _NUMBER_TYPES[type_of(ir_value).dtype]

    def __repr__(self) -> str:
        return f"<traced {self.kind.__name__}>"


class Numeric(Data):
    """An array or a NumPy scalar."""

    sizes: tuple[Size, ...] = ()

    def __init__(self, ir_value: Value) -> None:
        super().__init__(ir_value)
        self.dtype: DType = type_of(ir_value).dtype

    @property
    def ndim(self) -> int:
        return len(self.sizes)


class Scalar(Numeric):
    """A NumPy scalar."""

    def __repr__(self) -> str:
        return f"<traced {self.dtype}>"


class Memory:
    """Where an array lies, as far as the trace can tell. Counts the writes that it has seen."""

    def __init__(self, kind: str) -> None:
        # "new", "argument" or "captured". After a join, "local" if all were new, else "unknown".
        self.kind = kind
        self.is_own = kind in ("new", "local")
        self.writes = 0
        self.born = current().algebra.tick() if kind == "new" else -1
        self.loops = current().loops  # those that were open when it was made
        self.joined = kind != "new"  # whether a join may have given it another name

    def may_share_with(self, other: Memory) -> bool:
        if self is other or not (self.joined and other.joined):
            return self is other
        kinds = {self.kind, other.kind}
        return "unknown" in kinds or kinds == {"new", "local"}


class Array(Numeric):
    """An `ndarray`: a view of memory."""

    kind = np.ndarray

    def __init__(
        self, ir_value: Value, sizes: tuple[Size, ...], memory: Memory, writeable: bool = True
    ) -> None:
        super().__init__(ir_value)
        self.sizes = sizes
        self.memory = memory
        self.writeable = writeable  # False where NumPy makes a view read-only
        self.contiguous = False  # whether it is known to be dense in C order

    def in_message(self) -> str:
        return "<array>"

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of rank {self.ndim}>"


class Choice(Symbolic):
    """One of several values of different types, as the path that was taken decides."""

    def __init__(
        self, tag: Size, options: list[Any], converted: dict[DType, Value] | None = None
    ) -> None:
        super().__init__()
        self.tag = tag
        self.options = options
        self.converted = converted or {}  # see `mixed_numbers`

    def needed_as(self, what: str) -> NoReturn:
        emitter = current()
        raise NeedsConstant(what, emitter.arguments_behind(emitter.compute(self.tag)))

    def in_message(self) -> Value | str:
        """A number is shown in the widest of its types."""
        widest = np.result_type(BOOL, *self.converted)
        return self.converted.get(widest, "?")

    def possible(self) -> list[tuple[Condition, Any]]:
        reduce = current().facts.reduce
        cases = [(reduce(dims.eq(self.tag, k)), option) for k, option in enumerate(self.options)]
        return [case for case in cases if case[0] is not False] or cases[:1]


class Text(Symbolic):
    """A string with run-time values in it. It can only become the message of an error."""

    kind = str

    def __init__(self, *parts: Any) -> None:
        super().__init__()
        self.message = Message.of(*parts)

    def in_message(self) -> Message:
        return self.message


class Bound(Symbolic):
    """A function with its first argument."""

    def __init__(self, function: Callable[..., Any], owner: Any) -> None:
        super().__init__()
        self.function, self.owner = function, owner

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.function(self.owner, *arguments, **keywords)

    def __bool__(self) -> bool:
        return True


class Accessor(Symbolic):
    """A library's object that answers the interpreter itself, such as `a.flat` or `a.flags`."""

    def get(self, key: Any) -> Any:
        raise NotImplementedError

    def put(self, key: Any, value: Any) -> None:
        unsupported(f"assigning to an item of this {self.kind.__name__}")

    def attribute(self, name: str) -> Any:
        unsupported(f"the attribute `{name}` of this {self.kind.__name__}")


class Indexed(Symbolic):
    """An iterable that a run-time loop can walk: a length, and an item for each index."""

    once: Once | None = None  # if it is an iterator

    def __init__(self, length: Size, item: Callable[[Size], Any], kind: type = range) -> None:
        super().__init__()
        self._length, self._item, self.kind = length, item, kind

    @property
    def length(self) -> Size:
        return self._length

    def item(self, index: Size) -> Any:
        return self._item(index)

    def needed_as(self, what: str) -> NoReturn:
        raise NeedsConstant(what, self.behind())

    def behind(self) -> frozenset[int]:
        """The arguments that its length depends on."""
        return current().arguments_behind(current().compute(self.length))

    def settled(self) -> Any:
        """What a NumPy function takes it for."""
        return self

    def __iter__(self) -> Iterator[Any]:
        count = known_size(self.length, "the length of what is unpacked or collected")
        return map(self.item, range(count))


class Once:
    """Keeps an iterator that the trace models from being walked twice."""

    def __init__(self) -> None:
        self._used = current().heap.adopt([False])

    def use(self) -> None:
        if self._used[0] is not False:
            raise Refusal(
                "this iterator has been used before", "make it anew, or make a list of it"
            )
        current().heap.touch(self._used)
        self._used[0] = True


@dataclass(frozen=True)
class Unusable(Stateless):
    """What a name holds when its paths could not be joined. Using it is refused."""

    refusal: Refusal


class _Unbound(Stateless):
    def __repr__(self) -> str:
        return "<unbound>"


UNBOUND = _Unbound()


def integer(size: Size) -> Any:
    """The Python `int` that has this value."""
    return size if isinstance(size, int) else Number(current().compute(size))


def boolean(condition: Condition) -> Any:
    condition = current().facts.reduce(condition)
    return condition if isinstance(condition, bool) else Number(current().compute(condition))


def known_size(size: Size, what: str) -> int:
    low, high = current().facts.bounds(current().facts.simplify(size))
    if low != high:
        integer(size).needed_as(what)
    return low


def python_type(value: Any) -> type:
    """What `type(value)` gives at run time."""
    if not isinstance(value, Symbolic):
        return type(value)
    return value.dtype.type if isinstance(value, Scalar) else value.kind


def is_integer(value: Any) -> bool:
    """Whether `operator.index` takes it."""
    if isinstance(value, Number):
        return value.kind in (int, bool)
    if isinstance(value, (Numeric, np.ndarray, np.generic)):
        return value.dtype.kind in "iu" and value.ndim == 0
    return not isinstance(value, Symbolic) and hasattr(value, "__index__")


def is_traced(value: Any) -> bool:
    """Whether it is, or its tuples, lists, dicts and slices hold, something of run time."""
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        if isinstance(item, (Symbolic, np.ndarray, Unusable)):
            return True
        if isinstance(item, slice):
            pending += (item.start, item.stop, item.step)
        elif isinstance(item, (tuple, list, dict)) and id(item) not in seen:
            seen.add(id(item))
            pending += item.values() if isinstance(item, dict) else item
    return False


def constant(value: Any, what: str) -> Any:
    """`value`, which has to be known when compiling, as do its items."""
    if isinstance(value, (tuple, list)):
        return tuple(constant(item, what) for item in value)
    if isinstance(value, Number) and value.kind is int:
        return known_size(current().symbol(value.ir), what)
    if isinstance(value, Symbolic):
        value.needed_as(what)
    return value
