"""What the traced program holds in place of arrays and numbers that exist only at run time.

Their operators, methods and NumPy protocols are attached by `numpy.protocols`.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.access import Value
from anyshape.dialect.dims import Condition, Size
from anyshape.dialect.types import BOOL, C128, F64, I64, DType, type_of
from anyshape.frontend.emitter import current
from anyshape.frontend.heap import Stateless
from anyshape.frontend.messages import Message
from anyshape.frontend.signals import NeedsConstant, Refusal, unsupported
from anyshape.runtime.constants import has_fields
from anyshape.runtime.objects import class_of_kind

NUMBER_DTYPES: dict[type, DType] = {bool: BOOL, int: I64, float: F64, complex: C128}
NUMBER_KINDS = tuple(NUMBER_DTYPES)  # from the narrowest
_FIELD = re.compile(r"\{[^{}]*\}|%[-+ #0-9.]*[a-zA-Z]")
_NUMBER_TYPES = {dtype: kind for kind, dtype in NUMBER_DTYPES.items()}


class Parts(NamedTuple):
    key: Hashable  # equal for values that `build` could make
    items: Sequence[Any]
    build: Callable[[list[Any]], Any]


class StandIn:
    """A library's class that is traced as the user's are, and that stands for one of Python's."""

    kind: Any
    # A container is what this host function makes of its `kind` and of these attributes.
    maker: Any = None
    state: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        """Only the program may reach a `__getattr__`, and not the compiler's own `hasattr`."""
        if "__getattr__" in vars(cls):
            cls.__program_getattr__ = vars(cls)["__getattr__"]  # type: ignore[attr-defined]
            delattr(cls, "__getattr__")

    def own_class(self) -> type:
        """`type` would give the class that it stands for."""
        return type(self)

    def exported(self) -> Any:
        """What makes it in Python. This is traced too."""
        unsupported(f"handing this {self.kind.__name__} to Python", "make a list of its items")


class Symbolic(Stateless):
    """Anything that stands for a run-time value."""

    kind: Any = object  # as `type` gives at run time
    is_mutable = False  # so that it may have only one name where paths join

    def __init__(self) -> None:
        self.born = current().algebra.tick()

    def parts(self) -> Parts | None:
        """What a join carries of it, unless it cannot leave the branch that made it."""
        return None

    def exported(self) -> Any:
        """What makes it in Python, if anything does."""
        return None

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
    bits_of: np.dtype[Any] | None = None  # the dtype of `ml_dtypes` that it is returned as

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


class Box(Symbolic):
    """A Python object that exists only at run time. `holds` is the kind of its `ObjectSpec`.

    A container that stays in Python has an `example` of its items, and the `place` that it is from.
    """

    example: Any = None
    place: tuple[Hashable, ...] = ()

    def __init__(self, words: Array, holds: str) -> None:
        super().__init__()
        self.words, self.holds = words, holds.removeprefix("new ")
        self.kind = class_of_kind(self.holds)

    def at(self, place: tuple[Hashable, ...]) -> Box:
        self.place = place
        return self

    def with_words(self, words: Array) -> Box:
        found = Box(words, self.holds)
        found.example, found.place = self.example, self.place
        return found

    def parts(self) -> Parts:
        key = Box, self.holds, self.place
        return Parts(key, [self.words], lambda items: self.with_words(items[0]))

    def in_message(self) -> str:
        return f"<{self.kind.__name__}>"

    def __repr__(self) -> str:
        return f"<traced {self.kind.__name__}>"


class Linked(Symbolic):
    """An object or a container in memory: see `linked/`."""

    key: Any

    @property
    def words(self) -> Array:
        raise NotImplementedError

    def address(self) -> Size:
        raise NotImplementedError

    def note_handed_out(self) -> None:
        """Python has a copy of all that it leads to."""
        raise NotImplementedError

    def snapshot(self) -> Box:
        raise NotImplementedError


class Made(Symbolic):
    """What a call in Python gives. The call is made only when Python gets the result."""

    def __init__(self, function: Any, /, *arguments: Any, **keywords: Any) -> None:
        super().__init__()
        self.function, self.arguments, self.keywords = function, arguments, keywords

    def of_class(self, kind: type) -> Self:
        self.kind = kind
        return self

    def with_arguments(self, arguments: Sequence[Any]) -> Self:
        return type(self)(self.function, *arguments, **self.keywords).of_class(self.kind)

    def parts(self) -> Parts:
        key = type(self), id(self.function), len(self.arguments), *self.keywords

        def build(items: list[Any]) -> Made:
            function, arguments, keywords = items[0], items[1], dict(items[2])
            return type(self)(function, *arguments, **keywords).of_class(self.kind)

        return Parts(key, [self.function, self.arguments, tuple(self.keywords.items())], build)

    def in_message(self) -> Message | str:
        return f"<{self.kind.__name__}>"

    def __repr__(self) -> str:
        return f"<traced {self.kind.__name__}>"


class Text(Made):
    """A string with run-time values in it."""

    kind = str

    def in_message(self) -> Message:
        """The message of an error is made without Python, so it ignores formats."""
        first, *others = self.arguments or ("",)
        if self.function in (format, str, repr, ascii):
            return Message.of(first)
        if self.function not in (operator.mod, str.format) or not isinstance(first, str):
            return Message.of(*self.arguments)
        if self.function is operator.mod and isinstance(others[0], tuple):
            others = list(others[0])
        start, *pieces = _FIELD.split(first)
        shown = [*others, *self.keywords.values(), *["?"] * len(pieces)]
        return Message.of(
            start, *(part for pair in zip(shown, pieces, strict=False) for part in pair)
        )


class Bound(Symbolic):
    """A function with its first argument."""

    def __init__(self, function: Callable[..., Any], owner: Any) -> None:
        super().__init__()
        self.function, self.owner = function, owner

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.function(self.owner, *arguments, **keywords)

    def parts(self) -> Parts | None:
        if isinstance(self.function, Symbolic):
            return None
        key = Bound, id(self.function)
        return Parts(key, [self.owner], lambda held: Bound(self.function, held[0]))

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

    def assign(self, name: str, value: Any) -> None:
        unsupported(f"assigning to the attribute `{name}` of this {self.kind.__name__}")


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

    @property
    def is_used(self) -> bool:
        return self._used[0] is not False

    def use(self) -> None:
        if self.is_used:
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
    if not isinstance(value, (Symbolic, StandIn)):
        return type(value)
    return value.dtype.type if isinstance(value, Scalar) else value.kind


def site_of(value: Any) -> Any:
    """What `Findings.linked` would name it by. A row goes with its table."""
    if isinstance(value, (Symbolic, StandIn)):
        return getattr(getattr(value, "table", value), "site", None)
    heap = current().heap
    is_made = heap.born(value) >= 0 and has_fields(value) and not isinstance(value, tuple)
    return heap.sites.get(id(value), type(value) if is_made else None)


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
        if isinstance(item, (Symbolic, StandIn, np.ndarray, Unusable)):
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
