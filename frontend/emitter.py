"""The function being built: where ops go, what is known there, and sizes as IR."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, reduce
from typing import Any, NoReturn

from mlir import ir

from anyshape.dialect import dims, types
from anyshape.dialect.access import Number, Op, Source, Value, ancestors
from anyshape.dialect.builder import Builder
from anyshape.dialect.dims import Atom, Condition, Dim, Size, Test
from anyshape.dialect.facts import Facts
from anyshape.dialect.scoped import ScopedDict
from anyshape.dialect.types import BOOL, F64, I64, DType, Type, type_of
from anyshape.dialect.usedef import constant_of, producer, uses
from anyshape.frontend.budget import Budget
from anyshape.frontend.findings import Findings
from anyshape.frontend.heap import Heap
from anyshape.frontend.messages import Message, error_name
from anyshape.frontend.signals import Emitted, PathEnded, Refusal
from anyshape.runtime.errors import Error
from anyshape.runtime.host_calls import HostCall

MAX_NESTING = 64

_COMPARISONS = {"lt": "less", "le": "less_equal", "eq": "equal", "ne": "not_equal"}
_COMBINERS = {"all": "bitwise_and", "any": "bitwise_or", "min": "minimum", "max": "maximum"}
_COMBINERS |= {"floordiv": "floor_divide", "mod": "remainder"}

_SCAFFOLDING = frozenset({"ash.block", "ash.break", "ub.unreachable"})

_current: ContextVar[Emitter] = ContextVar("emitter")


def current() -> Emitter:
    try:
        return _current.get()
    except LookupError:
        raise RuntimeError("a traced value was used after its function was compiled") from None


class Emitter(Builder):
    """A builder that gives equal pure ops one value, and knows facts about sizes."""

    interpret: Callable[..., Any]  # traces a call of a Python function, for the libraries
    recursion_limit: int
    state: Any  # a `state.State`
    new_error: Callable[[type[BaseException], Sequence[Any]], Any]  # for a handler, from `args`
    text_of: Callable[[Message], Any]  # gives a traced string
    divert: Callable[[Condition, Callable[[], Any]], Any]  # traces a branch

    def __init__(self, entry: ir.Block, source: Source, findings: Findings) -> None:
        super().__init__(ir.InsertionPoint(entry), ir.Location.unknown())
        self.entry = entry
        self.algebra = dims.Algebra()
        self.known: ScopedDict[Any, Any] = ScopedDict()  # all that holds only where it dominates
        self.facts = Facts(self.known)
        self.depth = 0  # of run-time branches and loops
        self.failure: tuple[type[BaseException], str, Source] | None = None
        self.errors: dict[str, type[BaseException]] = {}  # by what the guards call them
        self.captured: dict[int, tuple[Any, Any]] = {}  # by id: an ndarray, and its traced array
        self.heap = Heap(self.algebra.tick)
        self.undoable: list[list[Any]] = []  # lists that an abandoned attempt cuts back
        self.literals: dict[Any, Any] = {}  # arrays that the program spells out, by content
        self.findings, self.growing = findings, findings.growing
        self.events: list[Any] = []  # of `memory.Event`
        self.undoable.append(self.events)
        self.callers: list[Source] = []
        self.calls: list[Hashable] = []  # the syntax of each call that is open
        self.functions: list[tuple[str, str] | None] = []  # each one's name and module, unless ours
        self.handled: list[Any] = []  # the errors of the handlers that are being traced
        self.recursions: dict[Any, Any] = {}  # that are being traced
        modes = dict.fromkeys(("divide", "over", "under", "invalid"), False)
        self.float_errors: dict[str, Any] = self.heap.adopt(modes)  # whether each raises
        self.invalid_handler: Any = None  # what NumPy's own code has LAPACK's failures call
        self.host_calls: list[HostCall] = []  # by the numbers that their ops have for now
        self.symbols: list[str] = []
        self.loops: tuple[int, ...] = ()  # when each enclosing run-time loop began
        self.plain_iterations: int | None = None  # left to a loop that is tried as plain Python
        self.memories: dict[str, Any] = {}
        self._symbols: dict[Atom, Value] = {}
        self.budget = Budget()
        self.source = Source("", 0)
        self.move_to(source)
        self.subroutines: set[str] = set()  # that the module holds
        self.names = itertools.count()  # for its recursive functions
        self.checks = True  # or else only a `raise` makes a guard

    def for_callee(self, entry: ir.Block) -> Emitter:
        """For a subroutine, which is traced into a module of its own."""
        other = Emitter(entry, self.source, Findings())
        other.interpret, other.divert, other.state = self.interpret, self.divert, self.state
        other.checks = False
        return other

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @property
    def is_users(self) -> bool:
        """Whether the innermost function that is being traced is not the library's."""
        return bool(self.functions) and self.functions[-1] is not None

    @property
    def forks(self) -> int:
        """The run-time branches and loops that are open, and the jumps that have left them."""
        return self.depth + sum(len(jumps) for jumps in self.undoable if jumps is not self.events)

    @contextmanager
    def as_caller(self, depth: int) -> Iterator[None]:
        """Goes back to the first so many open calls, as a `yield` does."""
        outer = self.callers, self.functions
        self.callers, self.functions = self.callers[:depth], self.functions[:depth]
        try:
            yield
        finally:
            self.callers, self.functions = outer

    def site(self, place: Hashable) -> tuple[Hashable, ...]:
        """Names what the program makes at this place of its text, in every trace alike."""
        return (place, *self.callers, *self.calls)

    def label(self, container: dict[str, Any], owner: Hashable = None) -> dict[str, Any]:
        """Lets a loop know a new dict for the one that it carried when it was last traced."""
        site = self.site((self.source, owner))
        labels = (("container", site, number) for number in itertools.count())
        label = next(each for each in labels if each not in self.known)
        self.known[label], self.known["label of", id(container)] = container, label
        return container

    def move_to(self, source: Source) -> None:
        if source != self.source:
            self.source = source
            self.location = source.location()

    @contextmanager
    def inside(self, block: ir.Block, repeats: bool = False) -> Iterator[None]:
        """Builds in a block that may not run, or with `repeats` may run many times."""
        if self.depth >= MAX_NESTING:
            raise Refusal(
                f"run-time branches and loops are nested more than {MAX_NESTING} deep",
                "write a recursion or a long chain of branches as a loop",
            )
        outer = self.loops
        self.depth += 1
        self.budget.regions += 1
        self.loops += (self.algebra.tick(),) * repeats
        try:
            with self.known.scope(), self.at(ir.InsertionPoint(block)):
                yield
        finally:
            self.depth -= 1
            self.loops = outer

    def op(
        self,
        name: str,
        operands: Sequence[Value] = (),
        results: Sequence[Type | ir.Type] = (),
        regions: int = 0,
        **attributes: Any,
    ) -> Op:
        if self.plain_iterations is not None and name not in _SCAFFOLDING:
            raise Emitted
        self.budget.spend()
        return super().op(name, operands, results, regions, **attributes)

    def value(
        self, name: str, operands: Sequence[Value], result: Type | ir.Type, **attributes: Any
    ) -> Value:
        if name in ("ash.to_buffer", "ash.read", "ash.reshape", "ash.get", "ash.declare"):
            return super().value(name, operands, result, **attributes)
        held = (tuple(item) if isinstance(item, list) else item for item in attributes.values())
        key = (name, result, *operands, *held)
        if key not in self.known:
            self.known[key] = super().value(name, operands, result, **attributes)
        found: Value = self.known[key]
        return found

    def symbol(self, value: Value, low: int = dims.INT_MIN, high: int = dims.INT_MAX) -> Size:
        """The size that stands for an `i64`."""
        number = constant_of(value)
        if isinstance(number, int):
            return number
        if ("size of", value) not in self.known:
            symbol = self.algebra.symbol(low, high)
            assert symbol.atom is not None
            self._symbols[symbol.atom] = value
            self.remember(symbol, value)
        found: Size = self.known["size of", value]
        return found

    def abbreviated(self, size: Dim) -> Size:
        """One symbol for a size of an axis, which hides how that is computed."""
        if ("short for", size) not in self.known:
            symbol, value = self.algebra.symbol(0, dims.MAX_SIZE), self.compute(size)
            assert symbol.atom is not None
            self._symbols[symbol.atom], self.known["short for", size] = value, symbol
            self.remember(symbol, value)
        found: Size = self.known["short for", size]
        return found

    def condition(self, flag: Value) -> Condition:
        """The condition that stands for an `i1`."""
        number = constant_of(flag)
        if number is not None:
            return bool(number)
        if ("size of", flag) not in self.known:
            self.remember(dims.ne(self.symbol(self.cast(flag, I64), 0, 1), 0), flag)
        found: Condition = self.known["size of", flag]
        return found

    def remember(self, meaning: Size | Condition, value: Value) -> None:
        """Notes that `value` computes a size or a condition."""
        if isinstance(meaning, (Dim, Test)):
            if ("value of", meaning) not in self.known:
                self.known["value of", meaning] = value
            self.known["size of", value] = meaning

    def compute(self, meaning: Size | Condition) -> Value:
        """The IR value of a size or a condition."""
        if isinstance(meaning, int):
            return self.constant(meaning, BOOL if isinstance(meaning, bool) else I64)
        if ("value of", meaning) not in self.known:
            built = self._test(meaning) if isinstance(meaning, Test) else self._sum(meaning)
            self.remember(meaning, built)
        found: Value = self.known["value of", meaning]
        return found

    def compute_all(self, sizes: Sequence[Size]) -> list[Value]:
        return [self.compute(size) for size in sizes]

    def _test(self, test: Test) -> Value:
        operands = self.compute_all(test.operands)
        return self._combine(_COMPARISONS.get(test.kind) or _COMBINERS[test.kind], operands)

    def _combine(self, function: str, operands: Sequence[Value]) -> Value:
        return reduce(lambda a, b: self.apply(function, a, b), operands)

    def _sum(self, size: Dim) -> Value:
        if (atom := size.atom) is not None:
            return self._atom(atom)
        terms = []
        for product, factor in size.terms:
            factors = self.compute_all([self.algebra.of(atom) for atom in product])
            terms.append(self._combine("multiply", factors + [self.size(factor)] * (factor != 1)))
        return self._combine("add", terms + [self.size(size.constant)] * (size.constant != 0))

    def _atom(self, atom: Atom) -> Value:
        if atom.kind == "symbol":
            return self._symbols[atom]
        operands = self.compute_all(atom.operands)
        if atom.kind == "choose":
            return self.apply("select", *operands)
        if atom.kind != "broadcast":
            return self._combine(_COMBINERS[atom.kind], operands)
        one = self.size(1)
        return reduce(
            lambda a, b: self.apply("select", self.apply("equal", a, one), b, a), operands
        )

    def require(self, condition: Condition, error: type[BaseException], *message: Any) -> None:
        """Raises `error` at run time unless the condition holds. It is a fact from here on."""
        reduced = self.facts.reduce(condition)
        if reduced is False:
            self.fail(error, *message)
        if reduced is not True and self.checks and self.catcher_of(error, message):
            self.divert(dims.negation(reduced), partial(self.fail, error, *message))
        elif reduced is not True and self.checks:
            self._guard(self.compute(reduced), error, Message.of(*message))
        self.facts.assume(reduced)

    def catcher_of(self, error: type[BaseException], message: Sequence[Any] = ()) -> Any:
        """Python would not have met one of our own limits, so no handler takes that."""
        is_limit = error is OverflowError and any(type(m) is str and "64" in m for m in message)
        if is_limit or issubclass(error, Error):
            return None
        return next((each for each in reversed(self.heap.catchers) if each.takes(error)), None)

    def forbid(self, flag: Value, error: type[BaseException], *message: Any) -> None:
        """Raises `error` at run time if an `i1` is true."""
        self.require(self.condition(self.apply("invert", flag)), error, *message)

    def fail(self, error: type[BaseException], *message: Any) -> NoReturn:
        text = Message.of(*message)
        if (catcher := self.catcher_of(error, message)) is not None:
            catcher.jump(catcher.looks and self.new_error(error, [self.text_of(text)]))
        self.raise_uncaught(error, text)

    def raise_uncaught(self, error: type[BaseException], text: Message) -> NoReturn:
        self._guard(self.flag(False), error, text)
        if self.failure is None or not self.depth:
            self.failure = (error, text.without_values(), self.source)
        raise PathEnded

    def _guard(self, holds: Value, error: type[BaseException], message: Message) -> None:
        template, values = message.template(self.compute)
        words = [self._word(value) for value in values]
        name = error_name(error)
        while self.errors.setdefault(name, error) is not error:  # two classes may have one name
            name = f"|{name}"
        self.op("ash.guard", [holds, *words], error=name, message=template)

    def _word(self, value: Value) -> Value:
        if type_of(value).dtype.kind == "f":
            return self.value("arith.bitcast", [self.cast(value, F64)], types.SIZE)
        return self.cast(value, I64)

    def number(self, number: Number, like: Value) -> Value:
        return self.constant(number, type_of(like).dtype)

    def cast(self, value: Value, dtype: DType) -> Value:
        number = constant_of(value)
        if isinstance(number, int) and dtype == I64 and number <= dims.INT_MAX:
            return self.constant(int(number))
        return super().cast(value, dtype)

    def arguments_behind(self, value: Value) -> frozenset[int]:
        """The numbers of the function's arguments from which `value` is computed."""
        seen, pending, found = {value}, [value], set()
        while pending:
            value = pending.pop()
            op = producer(value)
            if op is None and value.owner == self.entry:
                found.add(ir.BlockArgument(value).arg_number)
                continue
            if op is None:
                sources = list(value.owner.owner.operands)
            elif op.name == "ash.declare":
                writes = [user for user, _ in uses(value) if user.name == "ash.set"]
                sources = [write.operands[1] for write in writes]
                around = (outer for write in writes for outer in ancestors(write))
                sources += [operand for outer in around for operand in outer.operands]
            else:
                sources = list(op.operands)
            pending += [source for source in sources if source not in seen]
            seen.update(sources)
        return frozenset(found)
