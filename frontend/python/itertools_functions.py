"""The functions of `itertools`, over sequences whose lengths are known only at run time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Size
from anyshape.frontend import numbers, operands
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch
from anyshape.frontend.memory import usable
from anyshape.frontend.python import calls, objects
from anyshape.frontend.python.handlers import NATIVE, handles
from anyshape.frontend.python.iterable_functions import as_indexed, is_open_ended, is_walkable
from anyshape.frontend.python.iteration import (
    Cycle,
    Generator,
    Range,
    Walk,
    items,
    iterate,
    lazily,
    reduce_items,
)
from anyshape.frontend.registry import unlisted
from anyshape.frontend.values import (
    UNBOUND,
    Indexed,
    StandIn,
    Symbolic,
    boolean,
    constant,
    integer,
    is_traced,
)

Consumer = Callable[[Any], None]


def _is_sequence(value: Any) -> bool:
    """Whether it can be walked any number of times."""
    return is_walkable(value) and not isinstance(value, Walk)


@handles(itertools.pairwise)
def _pairwise(iterable: Any, /) -> Any:
    if not is_walkable(iterable):
        return NATIVE
    walk = as_indexed(iterable)
    count, held = dims.maximum(walk.length - 1, 0), current().heap.adopt({"last": UNBOUND})

    def pair(index: Size) -> tuple[Any, Any]:
        if isinstance(walk, Range) or getattr(iterable, "ndim", 1) > 1:
            return walk.item(index), walk.item(index + 1)
        # An item is read once, so a write to it between two iterations does not show.
        is_first = objects.identical(held["last"], UNBOUND)
        first = branch(is_first, lambda: walk.item(index), lambda: usable(held["last"]))
        current().heap.touch(held)
        held["last"] = walk.item(index + 1)
        return first, held["last"]

    return Walk(count, pair, itertools.pairwise)


@handles(itertools.product, always=True)
def _product(*iterables: Any, repeat: Any = 1) -> Any:
    are_ours = [is_walkable(each) or isinstance(each, Generator) for each in iterables]
    if not any(are_ours) or any(map(is_open_ended, iterables)):
        return NATIVE
    factors = tuple(map(_collected, iterables)) * constant(repeat, "`repeat`")

    def push(visit: Consumer, chosen: tuple[Any, ...] = ()) -> None:
        if len(chosen) == len(factors):
            visit(chosen)
        else:
            iterate(factors[len(chosen)], lambda item, _: push(visit, (*chosen, item)))

    return Generator(push, lambda: itertools.product(*map(items, factors)))


def _collected(sequence: Any) -> Any:
    """Python takes the items at the start, so a later write to a line of numbers does not show."""
    if isinstance(sequence, (range, Range, tuple)) or getattr(sequence, "ndim", 1) != 1:
        return sequence
    return calls.call(np.copy if hasattr(sequence, "ndim") else list, (sequence,), {})


@handles(np.ndindex, always=True)
def _ndindex(*shape: Any) -> Any:
    sizes = operands.sizes(shape[0] if len(shape) == 1 else shape)
    allowed = dims.all_of(*(dims.le(0, size) for size in sizes))
    current().require(allowed, ValueError, "negative dimensions are not allowed")
    return _product(*(calls.call(range, (integer(n),), {}) for n in sizes)) if sizes else NATIVE


def _register_choices(function: Any, gap: int) -> None:
    @handles(function)
    def choices(iterable: Any, r: Any) -> Any:
        if not is_walkable(iterable) or constant(r, "`r`") < 0:
            return NATIVE
        pool = as_indexed(_collected(iterable))

        def push(visit: Consumer, first: Size = 0, chosen: tuple[Any, ...] = ()) -> None:
            def choose(number: Any, _: Any) -> None:
                place = numbers.size_of(number)
                push(visit, place + gap, (*chosen, pool.item(place)))

            if len(chosen) == r:
                visit(chosen)
            else:
                iterate(Range(integer(first), integer(pool.length), 1), choose)

        return Generator(push, lambda: function(items(pool), r))


_register_choices(itertools.combinations, 1)
_register_choices(itertools.combinations_with_replacement, 0)


@handles(itertools.permutations)
def _permutations(iterable: Any, r: Any = None) -> Any:
    if not is_walkable(iterable) or r is None or constant(r, "`r`") < 0:
        return NATIVE
    pool = as_indexed(_collected(iterable))

    def push(visit: Consumer, chosen: tuple[Size, ...] = ()) -> None:
        def choose(number: Any, _: Any) -> None:
            place = numbers.size_of(number)
            is_new = dims.all_of(*(dims.ne(place, each) for each in chosen))
            branch(is_new, lambda: push(visit, (*chosen, place)))

        if len(chosen) == r:
            visit(tuple(map(pool.item, chosen)))
        else:
            iterate(Range(0, integer(pool.length), 1), choose)

    return Generator(push, lambda: itertools.permutations(items(pool), r))


@handles(itertools.chain)
def _chain(*iterables: Any) -> Generator:
    def push(visit: Consumer) -> None:
        for each in iterables:
            iterate(each, lambda item, _: visit(item))

    return Generator(push, lambda: itertools.chain.from_iterable(map(items, iterables)))


@handles(itertools.accumulate, always=True)
def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    def combined(accumulator: Any, item: Any) -> Any:
        return (
            objects.add(accumulator, item)
            if func is None
            else calls.call(func, (accumulator, item), {})
        )

    def push(visit: Consumer) -> None:
        def step(accumulator: Any, item: Any) -> Any:
            is_first = objects.identical(accumulator, UNBOUND)
            accumulator = branch(
                is_first, lambda: item, lambda: combined(usable(accumulator), item)
            )
            visit(accumulator)
            return accumulator

        if initial is not None:
            visit(initial)
        reduce_items(iterable, step, UNBOUND if initial is None else initial)

    def pull() -> Iterator[Any]:
        return itertools.accumulate(items(iterable), combined, initial=initial)

    return Generator(push, pull) if isinstance(iterable, Symbolic) else lazily(pull())


@handles(itertools.islice, always=True)
def _islice(iterable: Any, /, *bounds: Any) -> Any:
    part = slice(*bounds)
    if is_open_ended(iterable):
        return _in_routine("islice", iterable, part.start, part.stop, part.step)
    if not _is_sequence(iterable) or not is_traced((iterable, bounds)):
        return NATIVE
    walk = as_indexed(iterable)
    start, stop, step = (
        default if given is None else numbers.size_of(given)
        for given, default in ((part.start, 0), (part.stop, walk.length), (part.step, 1))
    )
    allowed = dims.all_of(dims.le(0, start), dims.le(0, stop), dims.lt(0, step))
    current().require(allowed, ValueError, "islice() takes indices from 0, and a positive step")
    places = Range(integer(start), integer(dims.minimum(stop, walk.length)), integer(step))
    return Walk(places.length, lambda i: walk.item(numbers.size_of(places.item(i))), type(iter(())))


@handles(itertools.repeat, always=True)
def _repeat(object: Any, times: Any = None) -> Any:
    if times is None:
        return current().heap.adopt(Cycle([object]))
    if isinstance(times, int):
        return NATIVE
    return Walk(dims.maximum(numbers.size_of(times), 0), lambda _: object, itertools.repeat)


@handles(itertools.cycle, always=True)
def _cycle(iterable: Any, /) -> Any:
    if isinstance(iterable, (tuple, list, range)) and iterable:
        return current().heap.adopt(Cycle(iterable))
    return NATIVE


@handles(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Generator:
    def push(visit: Consumer) -> None:
        def advance(number: Any, _: Any) -> Any:
            visit(number)
            return objects.add(number, step)

        reduce_items(Indexed(dims.INT_MAX, lambda _: None), advance, start)

    steps = itertools.repeat(step)
    return Generator(push, lambda: itertools.accumulate(steps, objects.add, initial=start))


def _is_of_run_time(*iterables: Any) -> bool:
    return any(isinstance(each, (Symbolic, StandIn)) for each in iterables)


def _in_routine(name: str, /, *arguments: Any, **keywords: Any) -> Any:
    return unlisted(f"iterators.{name}", f"itertools.{name}", settles=False)(*arguments, **keywords)


@handles(itertools.chain.from_iterable, always=True)
def _from_iterable(iterables: Any, /) -> Any:
    if _is_of_run_time(iterables):
        return _in_routine("from_iterable", iterables)
    return lazily(item for each in items(iterables) for item in items(each))


@handles(itertools.starmap, always=True)
def _starmap(function: Any, iterable: Any, /) -> Any:
    if _is_of_run_time(iterable):
        return _in_routine("starmap", function, iterable)
    return lazily(calls.call(function, list(items(given)), {}) for given in items(iterable))


def _register_collecting(function: Any) -> None:
    """Ours may take all the items at the start, so no generator may give them."""

    @handles(function)
    def collecting(*given: Any, **named: Any) -> Any:
        if not _is_of_run_time(*given) or any(map(is_open_ended, given)):
            return NATIVE
        return _in_routine(function.__name__, *given, **named)


for _collector in (itertools.compress, itertools.zip_longest):
    _register_collecting(_collector)


@handles(itertools.tee)
def _tee(iterable: Any, n: Any = 2, /) -> Any:
    return _in_routine("tee", iterable, constant(n, "`n`")) if _is_of_run_time(iterable) else NATIVE


@handles(itertools.groupby)
def _groupby(iterable: Any, key: Any = None) -> Any:
    if not _is_of_run_time(iterable):
        return NATIVE
    return unlisted("iterators.Groups", "itertools.groupby", settles=False)(iterable, key)


def _register_filter(function: Any) -> None:
    @handles(function, always=True)
    def filtered(predicate: Any, iterable: Any, /) -> Any:
        if _is_of_run_time(iterable):
            return _in_routine(function.__name__, predicate, iterable)

        def holds(item: Any) -> bool:
            found = item if predicate is None else calls.call(predicate, (item,), {})
            what = f"which items `itertools.{function.__name__}` keeps"
            return bool(constant(boolean(objects.truth(found)), what))

        return lazily(function(holds, items(iterable)))


for _function in (itertools.takewhile, itertools.dropwhile, itertools.filterfalse):
    _register_filter(_function)
