"""The built-in functions that make or consume iterables."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Size
from anyshape.frontend import lists, numbers, operands, slicing
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import Join, block, branch
from anyshape.frontend.memory import usable
from anyshape.frontend.operators import ARITHMETIC, COMPARISONS, either
from anyshape.frontend.python import attributes, boxes, calls, characters, handling, objects, plain
from anyshape.frontend.python.generators import Coroutine
from anyshape.frontend.python.handlers import NATIVE, handles
from anyshape.frontend.python.iteration import (
    Generator,
    Range,
    Walk,
    indexed,
    items,
    iterate,
    iterator_of,
    lazily,
    reduce_items,
)
from anyshape.frontend.python.scopes import without
from anyshape.frontend.raising import raise_at_run_time
from anyshape.frontend.registry import ARRAYS, unlisted
from anyshape.frontend.signals import Refusal, unsupported
from anyshape.frontend.values import (
    UNBOUND,
    Accessor,
    Array,
    Box,
    Indexed,
    Made,
    StandIn,
    Symbolic,
    boolean,
    integer,
    known_size,
    python_type,
)
from anyshape.runtime.assumptions import MISSING


@handles(len, always=True)
def _len(value: Any, /) -> Any:
    if isinstance(value, Array):
        return integer(slicing.length_of(value))
    if isinstance(value, Indexed) and value.kind in (range, list, tuple, np.flatiter):
        return integer(value.length)
    if isinstance(value, Box | Made):
        return boxes.length(value)
    if isinstance(value, Accessor) and value.kind is dict:
        unsupported("the length of `globals()`")
    if isinstance(value, Symbolic):
        raise TypeError(f"object of type '{python_type(value).__name__}' has no len()")
    if method := attributes.special(value, "len"):
        return calls.call(method, (), {})
    return len(value) if isinstance(value, objects.COLLECTIONS) else NATIVE


@handles(range, always=True, choices=True)
def _range(*bounds: Any) -> Any:
    if plain.is_plain(bounds):
        return NATIVE
    if len(bounds) > 3:
        raise TypeError(f"range expected at most 3 arguments, got {len(bounds)}")
    sizes = [current().facts.simplify(numbers.size_of(objects.as_index(bound))) for bound in bounds]
    start, stop, step = (0, *sizes, 1) if len(sizes) == 1 else (*sizes, 1)[:3]
    current().require(dims.ne(step, 0), ValueError, "range() arg 3 must not be zero")
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        return range(start, stop, step)
    if not all(dims.fits(size) for size in (start, stop, step) if isinstance(size, int)):
        raise OverflowError(numbers.TOO_WIDE)
    return Range(integer(start), integer(stop), integer(step))


def is_walkable(value: Any) -> bool:
    return isinstance(value, (Indexed, Array, np.ndarray, range)) or characters.is_long(value)


def as_indexed(value: Any) -> Indexed:
    if (walk := indexed(value)) is not None:
        return walk
    listed = value if isinstance(value, (list, tuple)) else list(items(value))
    length = len(listed)

    def item(index: Size) -> Any:
        if len(listed) != length:
            raise Refusal("this list changes while a loop walks it", "use a `while` loop")
        return usable(listed[known_size(index, "an index into a list")])

    return Indexed(length, item)


def is_open_ended(value: Any) -> bool:
    """Whether its items may come to light only at run time, one by one."""
    return isinstance(value, (Coroutine, Box, StandIn))


@handles(zip, always=True)
def _zip(*iterables: Any, strict: bool = False) -> Any:
    if not any(isinstance(value, (Symbolic, StandIn, np.ndarray)) for value in iterables):
        if not iterables or not all(map(is_walkable, iterables)):
            return NATIVE
    elif not all(
        is_walkable(value) or isinstance(value, (list, tuple, str)) for value in iterables
    ):
        if any(map(is_open_ended, iterables)):
            return unlisted("iterators.zipped", "zip", settles=False)(*iterables, strict=strict)
        return current().heap.adopt(zip(*map(items, iterables), strict=strict))
    walks = list(map(as_indexed, iterables))
    lengths = tuple(walk.length for walk in walks)
    if strict:
        same = dims.all_of(*(dims.eq(lengths[0], length) for length in lengths))
        current().require(same, ValueError, "zip() arguments have the lengths ", lengths)
    return Walk(dims.minimum(*lengths), lambda i: tuple(walk.item(i) for walk in walks), zip)


@handles(enumerate, always=True)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    first = integer(numbers.size_of(start))
    if is_open_ended(iterable):
        iterable = _mapped(lambda item: item, iterable)
    if isinstance(iterable, Generator):
        iterable.once.use()

        def push(visit: Callable[[Any], None]) -> None:
            def step(count: Any, item: Any) -> Any:
                visit((count, item))
                return objects.add(count, 1)

            reduce_items(Generator(iterable.push, iterable.pull), step, first)

        return Generator(push, lambda: _counted(iterable.pull(), first))
    if not is_walkable(iterable):
        return current().heap.adopt(_counted(items(iterable), first))
    walk = as_indexed(iterable)
    return Walk(walk.length, lambda i: (objects.add(first, integer(i)), walk.item(i)), enumerate)


def _counted(iterator: Any, first: Any) -> Any:
    return ((objects.add(first, count), item) for count, item in enumerate(iterator))


@handles(reversed, always=True)
def _reversed(sequence: Any, /) -> Any:
    if method := attributes.special(sequence, "reversed"):
        return calls.call(method, (), {})
    if attributes.special(sequence, "getitem"):
        places = calls.call(reversed, (calls.call(range, (_len(sequence),), {}),), {})
        return _mapped(functools.partial(objects.get_item, sequence), places)
    if isinstance(sequence, objects.COLLECTIONS) and not isinstance(sequence, range):
        return lazily(reversed(sequence))
    if isinstance(sequence, Walk) or not is_walkable(sequence):
        return NATIVE
    walk = as_indexed(sequence)

    def item(index: Size) -> Any:
        mirrored = walk.length - 1 - index
        current().facts.assume(dims.all_of(dims.le(0, mirrored), dims.lt(mirrored, walk.length)))
        return walk.item(mirrored)

    return Walk(walk.length, item, reversed)


@handles(np.ndenumerate)
def _ndenumerate(arr: Any) -> Any:
    flat = ARRAYS.get_attribute(operands.array(arr), "flat")
    return Walk(flat.length, flat.numbered, np.ndenumerate)


@handles(map, always=True, choices=True)
def _map(function: Any, *iterables: Any) -> Generator:
    if len(iterables) == 1:
        found = _mapped(lambda item: calls.call(function, (item,), {}), iterables[0])
        return found.or_else(current().source, lambda: _routine("mapped", function, iterables[0]))
    zipped = calls.call(zip, iterables, {})
    found = _mapped(lambda given: calls.call(function, list(items(given)), {}), zipped)
    return found.or_else(current().source, lambda: _routine("starmap", function, zipped))


def _routine(name: str, *arguments: Any) -> Any:
    return unlisted(f"iterators.{name}", name, settles=False)(*arguments)


def _mapped(change: Callable[[Any], Any], source: Any) -> Generator:
    return Generator(
        lambda visit: iterate(source, lambda item, _: visit(change(item))),
        lambda: map(change, items(source)),
    )


@handles(filter, always=True, choices=True)
def _filter(function: Any, iterable: Any, /) -> Generator:
    def keeps(item: Any) -> Any:
        return objects.truth(item if function is None else calls.call(function, (item,), {}))

    def push(visit: Callable[[Any], None]) -> None:
        iterate(iterable, lambda item, _: branch(keeps(item), lambda: visit(item)))

    found = Generator(push, lambda: (item for item in items(iterable) if boolean(keeps(item))))
    return found.or_else(current().source, lambda: _routine("filtered", function, iterable))


@handles(list, always=True)
def _list(iterable: Any = (), /) -> Any:
    found = lists.new_list(current().source, [])
    iterate(iterable, lambda item, _: lists.append(found, item), unroll=True)
    return found


@handles(tuple)
def _tuple(iterable: Any, /) -> Any:
    if isinstance(iterable, lists.LongTuple):
        return iterable
    if isinstance(iterable, Array):  # mostly a point, for whose length `jit` compiles
        return tuple(items(iterable))
    return lists.tuple_from(lambda: tuple(items(iterable)), lambda: _list(iterable))


@handles(iter, always=True)
def _iter(iterable: Any, /, *sentinel: Any) -> Any:
    if sentinel:
        unsupported("`iter` with a sentinel", "write a `while` loop")
    own = iterator_of(iterable)
    if isinstance(own, Coroutine) or hasattr(type(own), "__next__"):
        return own
    if isinstance(own, Walk) and not isinstance(own.length, int):
        own = Indexed(own.length, as_indexed(own).item, list)
    is_sequence = isinstance(own, (Array, range)) or (
        isinstance(own, Indexed) and own.kind in (range, list, tuple)
    )
    if is_sequence and current().findings.may_guess:
        current().findings.growing.setdefault("an iterator", None)
        return unlisted("iterators.Cursor", "iter", settles=False)(own)
    return lazily(items(own))


@handles(next, always=True)
def _next(iterator: Any, /, *default: Any) -> Any:
    def exhausted() -> Any:
        return default[0] if default else raise_at_run_time(StopIteration())

    def first(end: Join) -> Any:
        iterate(iterator, lambda item, _: end.jump(item))
        return exhausted()

    if isinstance(iterator, Coroutine):
        found = iterator.advance()
        return branch(objects.identical(found, MISSING), exhausted, lambda: usable(found))
    if isinstance(iterator, Generator) and iterator.site and iterator.once.is_used:
        lists.start_growing(iterator.site)
    if isinstance(iterator, (Generator, Walk)):
        return block(first)
    if method := attributes.special(iterator, "next"):
        return handling.catching(StopIteration, lambda: calls.call(method, (), {}), exhausted)
    if not hasattr(type(iterator), "__next__"):
        raise TypeError(f"'{python_type(iterator).__name__}' object is not an iterator")
    for item in items(iterator):
        return item
    return exhausted()


@handles(sum, always=True)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    return (
        NATIVE if plain.is_plain((iterable, start)) else reduce_items(iterable, objects.add, start)
    )


@handles(math.prod, always=True)
def _prod(iterable: Any, /, *, start: Any = 1) -> Any:
    return reduce_items(iterable, functools.partial(objects.binary, ARITHMETIC["mul"]), start)


def _reduce_from_first(
    iterable: Any, step: Callable[[Any, Any], Any], empty: Callable[[], Any]
) -> Any:
    def combine(accumulator: Any, item: Any) -> Any:
        return branch(
            objects.identical(accumulator, UNBOUND),
            lambda: item,
            lambda: step(usable(accumulator), item),
        )

    if is_walkable(iterable):
        walk = as_indexed(iterable)
        rest = Indexed(walk.length - 1, lambda index: walk.item(index + 1))
        return branch(
            dims.le(walk.length, 0), empty, lambda: reduce_items(rest, step, walk.item(0))
        )
    accumulator = reduce_items(iterable, combine, UNBOUND)
    is_empty = objects.identical(accumulator, UNBOUND)
    return branch(is_empty, empty, lambda: usable(without(UNBOUND, accumulator)))


@handles(functools.reduce, always=True)
def _reduce(function: Any, iterable: Any, /, *initial: Any) -> Any:
    def step(accumulator: Any, item: Any) -> Any:
        return calls.call(function, (accumulator, item), {})

    if initial:
        return reduce_items(iterable, step, *initial)
    message = "reduce() of empty iterable with no initial value"
    return _reduce_from_first(iterable, step, lambda: current().fail(TypeError, message))


def _register_extreme(function: Callable[..., Any], beats: str, of_integers: str) -> None:
    def better(best: Any, item: Any) -> Any:
        if python_type(best) is python_type(item) is int:
            return numbers.extreme(of_integers, best, item)
        return either(objects.truth(objects.binary(COMPARISONS[beats], item, best)), item, best)

    def better_pair(best: Any, pair: Any) -> Any:
        wins = objects.binary(COMPARISONS[beats], pair[0], objects.get_item(best, 0))
        return either(objects.truth(wins), pair, best)

    @handles(function, always=True, choices=True)
    def extreme(first: Any, /, *others: Any, key: Any = None, default: Any = UNBOUND) -> Any:
        values = (first, *others) if others else first
        if key is None and plain.is_plain((values, default)):
            return NATIVE

        def empty() -> Any:
            if default is UNBOUND:
                raise ValueError(f"{function.__name__}() iterable argument is empty")
            return default if key is None else (None, default)

        if key is None:
            return _reduce_from_first(values, better, empty)
        pairs = _mapped(lambda item: (calls.call(key, (item,), {}), item), values)
        return objects.get_item(_reduce_from_first(pairs, better_pair, empty), 1)


_register_extreme(max, "gt", "maximum")
_register_extreme(min, "lt", "minimum")


def _register_search(function: Callable[..., Any], stop_at: bool) -> None:
    @handles(function, always=True)
    def search(iterable: Any, /) -> Any:
        def scan(end: Join) -> Any:
            def visit(item: Any, _: Any) -> None:
                holds = objects.truth(item)
                branch(holds if stop_at else dims.negation(holds), lambda: end.jump(stop_at))

            iterate(iterable, visit)
            return not stop_at

        return block(scan)


_register_search(any, True)
_register_search(all, False)
