"""Walking an iterable: as a run-time loop where it can be one, and otherwise item by item."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Hashable, Iterator, Sized
from contextlib import contextmanager, suppress
from functools import partial
from types import GeneratorType
from typing import Any, NoReturn

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Condition, Size
from anyshape.dialect.types import I64
from anyshape.frontend import numbers, operands, slicing
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import (
    Abandoned,
    Join,
    Live,
    block,
    branch,
    for_each_option,
    tentatively,
)
from anyshape.frontend.flow.loops import loop
from anyshape.frontend.heap import CONTAINERS, Variables
from anyshape.frontend.lists import GrowingList
from anyshape.frontend.memory import usable
from anyshape.frontend.raising import program_errors
from anyshape.frontend.registry import FUNCTIONS, unlisted
from anyshape.frontend.signals import (
    Emitted,
    ListGrows,
    NeedsConstant,
    NeedsUnrolling,
    PathEnded,
    Refusal,
    unsupported,
)
from anyshape.frontend.tensors import Tensor
from anyshape.frontend.values import (
    UNBOUND,
    Array,
    Box,
    Choice,
    Indexed,
    Made,
    Once,
    Parts,
    Symbolic,
    boolean,
    constant,
    integer,
    known_size,
    python_type,
)
from anyshape.runtime.assumptions import MISSING

MAX_UNROLLED = 100_000
# A loop that computes only on known values runs while tracing, for this many iterations in all.
_PLAIN_ITERATIONS = 1024
# A longer loop is not unrolled for the sake of a list that could grow at run time instead.
_SHORT = 32
# Nor is one that would take so many ops, unless it is tiny or the program needs that.
_CHEAP, _TINY = 3000, 4
# Each unrolled iteration with a way out nests the rest, and the passes take 256 levels.
_EXITING_ITERATIONS = 256
# The only way to ask `itertools.count` for its state.
_COUNTER = re.compile(r"count\((-?\d{1,18})(?:, ([1-9]\d{0,9}))?\)")

# Traces one iteration, given its item and where `continue` goes, if it has been asked for.
Visit = Callable[[Any, Any], None]


class Range(Indexed):
    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self.start, self.stop, self.step = start, stop, step
        super().__init__(numbers.size_of(slicing.range_length(start, stop, step)), self._number)

    def _number(self, index: Size) -> Any:
        # The result lies between the bounds, so it is right even if a part wraps around.
        emitter = current()
        first, last, step = map(numbers.size_of, (self.start, self.stop, self.step))
        number = first + step * index
        if not (first == 0 and step == 1):
            forward = emitter.facts.prove(dims.lt(0, step))
            low, high = (first, last - 1) if forward else (last + 1, first)
            if forward is not None:
                emitter.facts.assume(dims.all_of(dims.le(low, number), dims.le(number, high)))
        return integer(number)

    def sliced(self, part: slice) -> Range:
        skipped, count, stride = slicing.span(part, self.length)
        step = numbers.size_of(self.step)
        first = numbers.size_of(self.start) + step * skipped
        return Range(*map(integer, (first, first + step * stride * count, step * stride)))

    def parts(self) -> Parts:
        return Parts(Range, (self.start, self.stop, self.step), lambda bounds: Range(*bounds))

    def exported(self) -> Made:
        return Made(range, self.start, self.stop, self.step).of_class(range)

    def settled(self) -> Any:
        return branch(dims.lt(0, self.length), lambda: self, lambda: ())  # which is float64

    def as_tensor(self) -> Tensor:
        return operands.tensor(FUNCTIONS[np.arange](self.start, self.stop, self.step, I64))


class Walk(Indexed):
    """What `zip`, `enumerate` and `reversed` give."""

    def __init__(self, length: Size, item: Callable[[Size], Any], kind: type) -> None:
        super().__init__(length, item, kind)
        self.once = Once()

    def __iter__(self) -> Iterator[Any]:
        return items(self)


class Generator(Symbolic):
    """A lazy sequence. `push` traces a function on each item, and `pull` yields them."""

    kind = GeneratorType
    is_started = False  # by `next`, so that it has to go on in that way
    site: Hashable = None  # see `or_else`

    def __init__(
        self, push: Callable[[Callable[[Any], None]], None], pull: Callable[[], Iterator[Any]]
    ) -> None:
        super().__init__()
        self.push, self.pull, self.once = push, pull, Once()

    def __iter__(self) -> Iterator[Any]:
        self.once.use()
        with self._offering():
            return self._each(self.pull())

    def or_else(self, place: Hashable, resumable: Callable[[], Generator]) -> Generator:
        """Only a generator function gives items one by one at run time. If that turns out to be
        needed, the trace starts again, and makes an equal one at this place."""
        emitter = current()
        if (site := (*emitter.site(place), "resumable")) in emitter.growing:
            return resumable()
        self.site = site if emitter.findings.may_guess else None
        return self

    def _each(self, pulled: Iterator[Any]) -> Iterator[Any]:
        with self._offering():
            yield from pulled

    @contextmanager
    def _offering(self) -> Iterator[None]:
        try:
            yield
        except NeedsConstant as refusal:
            refusal.site = refusal.site or self.site
            raise


def lazily(iterator: Iterator[Any]) -> Iterator[Any]:
    """An iterator of the trace's own, which is unrolled wherever it is walked."""
    found: Iterator[Any] = current().heap.adopt(iterator)
    return found


class Cycle(itertools.cycle):  # type: ignore[type-arg]
    """An endless iterator that knows after how many items it repeats."""

    def __init__(self, period: Sized) -> None:
        self.period = len(period)


def indexed(value: Any) -> Indexed | None:
    """The form that a run-time loop can walk, if there is one. It uses an iterator up."""
    if isinstance(value, Indexed):
        if value.once is not None:
            value.once.use()
        return value.steady() if isinstance(value, GrowingList) else value
    if isinstance(value, (Array, np.ndarray)):
        array = operands.array(value)
        numpy_calls.note("iter", array)
        if not array.ndim:
            raise TypeError("iteration over a 0-d array")
        return Indexed(array.sizes[0], partial(slicing.row, array), np.ndarray)
    if isinstance(value, range) and all(map(dims.fits, (value.start, value.stop, value.step))):
        return Range(value.start, value.stop, value.step)
    return characters.walk(value) if characters.is_long(value) else None


def items(value: Any) -> Iterator[Any]:
    """The items one by one. Their number has to be known."""
    if isinstance(value, range):
        return _limited(iter(value))
    if (walk := indexed(value)) is not None:
        count = known_size(walk.length, "the length of what is unpacked or collected")
        return _limited(map(walk.item, range(count)))
    if isinstance(value, Choice):
        found = for_each_option(value, lambda option: tuple(items(option)))
        return iter(found) if isinstance(found, tuple) else value.needed_as("the length of this")
    if isinstance(value, Generator) and value.is_started:
        return _limited(_pulled(partial(calls.call, next, (value,), {})))
    if isinstance(value, Symbolic) and not isinstance(value, Generator):
        if hasattr(python_type(value), "__iter__"):
            value.needed_as("what is iterated over")
        raise TypeError(f"'{python_type(value).__name__}' object is not iterable")
    if (own := iterator_of(value)) is not value:
        return items(own)
    if method := attributes.special(value, "next"):
        return _limited(_pulled(partial(calls.call, method, (), {})))
    if hasattr(type(value), "__next__"):
        current().heap.touch(value)
        return _limited(_announcing(value, current().algebra.tick()))
    if isinstance(value, (list, tuple)) and len(value) > MAX_UNROLLED:
        _refuse_length()
    if isinstance(value, (Generator, objects.COLLECTIONS)):
        return _limited(iter(value))
    if not hasattr(type(value), "__iter__") and not hasattr(type(value), "__getitem__"):
        raise TypeError(f"'{type(value).__name__}' object is not iterable")
    return _limited(natives.run(iter, (value,), {}))


def iterator_of(value: Any) -> Any:
    """What an object of the user's, or one in Python, is iterated through. Any other stays."""
    if isinstance(value, Box) and value.kind in CONTAINERS:
        listed = value if value.kind is list else boxes.keys_of(value)
        return unlisted("boxed_containers.each", "iter", settles=False)(listed)
    if isinstance(value, GrowingList) and (value.site, "changes in a loop") in current().growing:
        return unlisted("boxed_containers.each", "iter", settles=False)(value)
    boxes.refuse_arithmetic(value)
    if method := attributes.special(value, "iter"):
        return calls.call(method, (), {})
    getter = None if hasattr(type(value), "__iter__") else attributes.special(value, "getitem")
    if not getter:
        return value
    length = calls.call(len, (value,), {}) if attributes.special(value, "len") else None
    if length is None or not _always_raises(IndexError, partial(calls.call, getter, (length,), {})):
        unsupported(f"iterating over this {type(value).__name__}", "give its class `__iter__`")
    return calls.call(map, (getter, calls.call(range, (length,), {})), {})


def _always_raises(kind: type[Exception], attempt: Callable[[], Any]) -> bool:
    """Finds out without tracing it."""
    emitter = current()
    earlier, emitter.failure, ends = emitter.failure, None, True
    with suppress(Abandoned), tentatively(Abandoned):
        with suppress(PathEnded), program_errors():
            attempt()
            ends = False
        raise Abandoned
    failure: Any = emitter.failure
    emitter.failure = earlier
    return ends and failure is not None and issubclass(failure[0], kind)


def _pulled(step: Callable[[], Any]) -> Iterator[Any]:
    while True:
        item = handling.catching(StopIteration, step, lambda: UNBOUND)
        if constant(boolean(objects.identical(item, UNBOUND)), "where this iterator ends"):
            return
        yield item


def _announcing(iterator: Iterator[Any], since: int) -> Iterator[Any]:
    """Whatever wraps it may advance it later, in a branch that was not yet open."""
    heap = current().heap
    while True:
        if not heap.is_recent(since):
            heap.touch(iterator)
            since = current().algebra.tick()
        if (item := next(iterator, MISSING)) is MISSING:
            return
        yield item


def _limited(iterator: Iterator[Any]) -> Iterator[Any]:
    for count, item in enumerate(iterator):
        if count == MAX_UNROLLED:
            _refuse_length()
        yield usable(current().heap.adopt(item))


def _refuse_length() -> NoReturn:
    raise Refusal(
        f"this loop would be unrolled more than {MAX_UNROLLED:,} times",
        "loop over a range or an array, and keep its state in numbers and arrays",
    )


def unpack(value: Any, count: int) -> tuple[Any, ...]:
    """Exactly so many items."""
    if isinstance(value, Choice):
        found: tuple[Any, ...] = for_each_option(value, lambda option: unpack(option, count))
        return found
    message = f"wrong number of values to unpack (expected {count}, got "
    if isinstance(value, Box) and value.kind is list:
        length = numbers.size_of(boxes.length(value))
        value = Indexed(length, partial(boxes.get_item, value))
    if (walk := indexed(value)) is not None:
        current().require(dims.eq(walk.length, count), ValueError, message, walk.length, ")")
        return tuple(map(walk.item, range(count)))
    found = tuple(itertools.islice(items(value), count + 1))
    if len(found) != count:
        raise ValueError(f"{message}{len(found) if len(found) < count else 'more'})")
    return found


def _one_iteration(visit: Visit, item: Any, live: Live | None, continues: bool) -> None:
    if continues:
        block(partial(visit, item), live)
    else:
        visit(item, None)


def iterate(
    value: Any,
    visit: Visit,
    live: Live | None = None,
    continues: bool = False,
    unroll: bool = False,
) -> None:
    """Traces a `for` loop. With `unroll`, one of known length is not tried as a run-time loop."""
    one_iteration = partial(_one_iteration, visit, live=live, continues=continues)
    if isinstance(value, Choice):
        for_each_option(value, lambda option: iterate(option, visit, live, continues, unroll))
    elif isinstance(value, Generator) and not value.is_started:
        value.once.use()
        value.push(partial(_one_iteration, visit, live=None, continues=continues))
    elif type(value) is itertools.count and (given := _COUNTER.fullmatch(repr(value))):
        current().heap.use_up(value)
        _count(range(int(given[1]), dims.INT_MAX, int(given[2] or 1)), visit, one_iteration, live)
    elif isinstance(value, Cycle):
        current().heap.use_up(value)
        period = list(_limited(itertools.islice(value, value.period)))

        def one_round(_: Any) -> None:
            for item in period:
                one_iteration(item)

        repeat(lambda: True, lambda: None, one_round, live, continues=False)
    elif (own := iterator_of(value)) is not value:
        iterate(own, visit, live, continues, unroll)
    elif isinstance(value, Generator) or attributes.special(value, "next"):

        def until_done(done: Join) -> None:
            def body(top: Any) -> None:
                visit(
                    handling.catching(
                        StopIteration, lambda: calls.call(next, (value,), {}), done.jump
                    ),
                    top,
                )

            repeat(lambda: True, lambda: None, body, live, continues)

        block(until_done, live)
    elif (walk := indexed(value)) is None:
        _unroll(value, one_iteration)
    else:
        _walk(walk, visit, one_iteration, live, unroll)


def _unroll(iterable: Any, one_iteration: Callable[[Any], None]) -> None:
    """An iterator may be endless, so one that is left at run time is given up early."""
    joins = [jumps for jumps in current().undoable if jumps is not current().events]
    jumps_before = sum(map(len, joins))

    def numbered_iteration(pair: tuple[int, Any]) -> None:
        count, item = pair
        may_jump = sum(map(len, joins)) > jumps_before
        if count >= _EXITING_ITERATIONS and may_jump and not isinstance(iterable, Sized):
            raise Refusal(
                f"this loop over an iterator has not ended after {count} unrolled iterations, "
                "which it may leave at run time",
                "loop over a range or itertools.count(), and index an array with `k % len(array)`",
            )
        one_iteration(item)

    iterations = len(iterable) if isinstance(iterable, (list, tuple, dict, set, str)) else 0
    current().budget.unroll(enumerate(items(iterable)), iterations, numbered_iteration)


def _count(
    steps: range, visit: Visit, one_iteration: Callable[[Any], None], live: Live | None
) -> None:
    """A loop over `itertools.count`, as one over a range that reaches the last integer."""
    refusal: NeedsConstant | None = None

    def unrolled() -> None:
        for number in steps[:_PLAIN_ITERATIONS]:
            _spend_iteration()
            one_iteration(number)
        raise refusal or Emitted

    walk = Range(steps.start, steps.stop, steps.step)
    _runs_as_python(unrolled)
    try:
        with tentatively(NeedsUnrolling):
            loop(walk.length, lambda index, top: visit(walk.item(index), top), live)
    except NeedsConstant as error:
        refusal = error
        unrolled()
    current().fail(OverflowError, numbers.TOO_WIDE)


def _walk(
    walk: Indexed,
    visit: Visit,
    one_iteration: Callable[[Any], None],
    live: Live | None,
    unroll: bool,
) -> None:
    facts = current().facts
    length = facts.simplify(walk.length)
    least, most = facts.bounds(length)

    def certain_iteration(index: int) -> None:
        _spend_iteration()
        one_iteration(walk.item(index))

    def unrolled() -> None:
        current().budget.unroll(range(least), least, certain_iteration)
        if least < most:
            block(optional_iterations)

    def optional_iterations(end: Join) -> None:
        for index in range(max(least, 0), most):
            branch(dims.le(length, index), end.jump)
            one_iteration(walk.item(index))

    if least == most and unroll and most <= (2 * _TINY if _may_roll() else MAX_UNROLLED):
        unrolled()
    elif not (least == most <= _PLAIN_ITERATIONS and _runs_as_python(unrolled)):
        start = current().budget.ops
        try:
            with tentatively(NeedsUnrolling):
                loop(length, lambda index, top: visit(walk.item(index), top), live)
        except NeedsUnrolling as refusal:
            grows = isinstance(refusal, ListGrows) and current().findings.may_guess
            if least < most > _PLAIN_ITERATIONS and type(refusal) is NeedsUnrolling:
                raise _blaming(length, refusal) from None
            if isinstance(refusal, ListGrows) and most > _most_unrolled(start) and _may_roll():
                if most <= _SHORT or (unroll and least == most):
                    current().findings.rolled.add(refusal.site)
                raise
            if most > (_SHORT if grows else MAX_UNROLLED if least == most else _PLAIN_ITERATIONS):
                raise
        else:
            return
        unrolled()


def _may_roll() -> bool:
    findings = current().findings
    return findings.may_guess and findings.may_roll and current().plain_iterations is None


def _most_unrolled(start: int) -> int:
    """For the sake of a list, given the count of ops from before an attempt at the loop."""
    return min(max(_CHEAP // max(current().budget.ops - start, 1), _TINY), _SHORT)


def _blaming(length: Size, refusal: Refusal) -> NeedsConstant:
    """The refusal would go away if this length were known."""
    behind = current().arguments_behind(current().compute(length))
    return NeedsConstant(f"{refusal.cause}. To unroll the loop, its length", behind, refusal.advice)


def _spend_iteration() -> None:
    emitter = current()
    if emitter.plain_iterations is not None:
        emitter.plain_iterations -= 1
        if emitter.plain_iterations < 0:
            raise Emitted


def _runs_as_python(run: Callable[[], None]) -> bool:
    """Runs a loop now, unless it needs run-time work or takes long."""
    emitter = current()
    if emitter.plain_iterations is not None:
        run()
        return True
    with suppress(Emitted, NeedsUnrolling), tentatively(Emitted, NeedsUnrolling):
        emitter.plain_iterations = _PLAIN_ITERATIONS
        try:
            run()
        finally:
            emitter.plain_iterations = None
        return True
    return False


def repeat(
    test: Callable[[], Condition],
    leave: Callable[[], None],
    body: Callable[[Any], None],
    live: Live | None,
    continues: bool,
) -> None:
    """Traces a `while` loop. `leave` is traced where the test fails, and has to jump."""
    refusal: NeedsUnrolling | None = None
    most = _PLAIN_ITERATIONS

    def unrolled() -> None:
        for count in itertools.count():
            _spend_iteration()
            holds = current().facts.reduce(test())
            if not isinstance(holds, bool) or count > most:
                if isinstance(refusal, ListGrows) and most < min(count, _SHORT):
                    current().findings.rolled.add(refusal.site)
                raise refusal or Emitted
            if not holds:
                leave()
            _one_iteration(lambda _, top: body(top), None, live, continues)

    def iteration(_: Size, top: Join) -> None:
        branch(dims.negation(test()), leave)
        body(top)

    _runs_as_python(unrolled)
    start = current().budget.ops
    try:
        with tentatively(NeedsUnrolling):
            loop(None, iteration, live)
    except NeedsUnrolling as error:
        refusal, source = error, current().source
        if isinstance(error, ListGrows) and current().findings.may_guess:
            most = _most_unrolled(start) if _may_roll() else _SHORT
    try:
        unrolled()
    except NeedsUnrolling as error:
        if error is refusal:
            current().move_to(source)
        raise


def reduce_items(value: Any, step: Callable[[Any, Any], Any], start: Any) -> Any:
    """As `functools.reduce`."""
    state: Variables = current().heap.adopt(Variables(accumulator=start))

    def visit(item: Any, _: Any) -> None:
        accumulator = step(usable(state["accumulator"]), item)
        current().heap.touch(state)
        state["accumulator"] = accumulator

    iterate(value, visit)
    return usable(state["accumulator"])


# Last, since these import the names above.
from anyshape.frontend.python import (  # noqa: E402
    attributes,
    boxes,
    calls,
    characters,
    handling,
    natives,
    numpy_calls,
    objects,
)
