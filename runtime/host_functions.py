"""The Python that results and host calls are made of. Saved artifacts call these by name."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import combinations, compress
from types import CellType, CodeType, FunctionType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from anyshape.runtime.assumptions import Assumption, Probe, all_hold
from anyshape.runtime.errors import UnsupportedError
from anyshape.runtime.objects import SPARES, attribute_of

get_attribute = attribute_of
_PROGRESS_SECONDS = 0.02


def itself(value: Any) -> Any:
    return value


def holds(function: Callable[..., Any], *args: Any) -> bool:
    return bool(function(*args))


def pick(number: int, *options: Any) -> Any:
    return options[number]


def concatenate(*parts: str) -> str:
    return "".join(parts)


def print_parts(*parts: Iterable[Any], **options: Any) -> None:
    print(*(value for part in parts for value in part), **options)


def set_attribute(owner: object, name: str, value: object) -> None:
    """The class's own `__setattr__` has been traced already."""
    object.__setattr__(owner, name, value)


def new_object(kind: Any, fields: dict[str, Any]) -> Any:
    native = next(base for base in kind.__mro__ if base.__module__ in ("builtins", "types"))
    instance = native.__new__(kind)
    for name, value in fields.items():
        if isinstance(getattr(kind, name, None), property):  # which keeps it under its own name
            vars(instance)[name] = value
        else:
            object.__setattr__(instance, name, value)
    return instance


def new_container(kind: Any, base: Any, items: Any, fields: dict[str, Any] | None) -> Any:
    """Of a subclass of `list` or `dict`. Without `fields`, its keys are its attributes."""
    instance = new_object(kind, fields or {})
    base.__init__(instance, items)
    if fields is None:
        object.__setattr__(instance, "__dict__", instance)
    return instance


def closure(outer: Any, code: CodeType, held: Sequence[Any], defaults: Any, named: Any) -> Any:
    function = FunctionType(code, outer.__globals__, None, defaults, tuple(map(CellType, held)))
    function.__kwdefaults__ = named
    return function


def attempt(
    kinds: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> tuple[bool, Any]:
    """Whether it has raised one of these classes, and the error or the result."""
    try:
        return False, function(*args, **kwargs)
    except kinds as error:
        return True, error


def raise_error(error: BaseException) -> NoReturn:
    raise error


def require_same(found: object, wanted: object, cause: str) -> None:
    if found is not wanted:
        raise UnsupportedError(f"{cause}, which compiled code would miss; change it between calls")


def call_on_copies(
    name: str, copies: Sequence[int], function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """The compiled code has its own form of these arguments, and would miss a change to them."""
    given = [*args, *kwargs.values()]
    before = [_contents(given[place]) for place in copies]
    result = function(*args, **kwargs)
    for place, earlier in zip(copies, before, strict=True):
        now = _contents(given[place])
        if len(now) != len(earlier) or any(a is not b for a, b in zip(now, earlier, strict=True)):
            raise UnsupportedError(
                f"`{name}` has changed a {type(given[place]).__name__} that the compiled function "
                "made, and got only a copy of; make it outside the function, and pass it in"
            )
    return result


def _contents(value: Any) -> list[Any]:
    held = value if isinstance(value, Iterable) else getattr(value, "__dict__", ())
    return [*held, *(held.values() if isinstance(held, dict) else ())]


def watch(
    assumptions: Callable[[], Sequence[Assumption]] | None,
    name: str,
    function: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """A host function may not change what the program was compiled for."""
    result = function(*args, **kwargs)
    if assumptions is None or all_hold(held := tuple(assumptions())):
        return result
    broken = next(each for each in held if not all_hold((each,)))
    what = f"`{broken.key}`" if broken.probe is Probe.ENTRY else "a value from outside the function"
    raise UnsupportedError(
        f"`{name}` has changed {what}, which was compiled as a constant; keep it in an attribute "
        "of an argument"
    )


class Entered:
    """A `with` block. One that the program leaves by an error ends when this is dropped."""

    def __init__(self, manager: AbstractContextManager[Any]) -> None:
        self._manager = None
        self.value = manager.__enter__()
        self._manager = manager

    def leave(self) -> None:
        manager, self._manager = self._manager, None
        if manager is not None:
            manager.__exit__(None, None, None)

    __del__ = leave


def advance(bar: Any, count: int) -> int:
    """Moves a progress bar on, and gives after how many more items to do so again."""
    now = time.monotonic()
    is_early = now - getattr(bar, "_advanced", 0.0) < _PROGRESS_SECONDS
    bar._advanced = now
    bar.update(count)
    return 2 * count + 1 if is_early else count // 2 + 1


def numbers(kinds: Sequence[Any], *lines: NDArray[Any]) -> list[Any]:
    """A list from a line for each dtype, and with several `kinds` one that says which each has."""

    def items(kind: Any) -> list[Any]:
        line = next(each for each in lines if each.dtype == np.dtype(kind))
        return list(line) if issubclass(kind, np.generic) else line.tolist()

    if len(kinds) == 1:
        return items(kinds[0])
    options = list(map(items, kinds))
    return [options[tag][place] for place, tag in enumerate(lines[-1].tolist())]


def arrays(values: NDArray[Any], table: NDArray[Any], rank: int) -> list[NDArray[Any]]:
    """Each row of the table has where an array starts, its shape, and its `ordering.OrderBits`."""
    starts, shapes = table[:, 0], table[:, 1 : 1 + rank]
    parts = zip(starts.tolist(), (starts + shapes.prod(1)).tolist(), shapes.tolist(), strict=True)
    found = [values[start:stop].reshape(shape).copy() for start, stop, shape in parts]
    for row in np.flatnonzero(table[:, 1 + rank :].any(1)):
        words, depths = table[row, 1 + rank :].tolist(), [0] * rank
        for number, (outer, inner) in enumerate(combinations(range(rank), 2)):
            is_swapped = words[number // 31] >> 2 * (number % 31) & 1
            depths[outer if is_swapped else inner] += 1
        order = sorted(range(rank), key=depths.__getitem__)
        if order != sorted(order):
            found[row] = found[row].transpose(order).copy().transpose(np.argsort(order))
    return found


def records(kind: Any, *fields: list[Any]) -> list[Any]:
    return list(map(getattr(kind, "_make", tuple), zip(*fields, strict=True)))


def tagged(constants: Sequence[Any], tags: list[int], others: list[Any]) -> list[Any]:
    pairs = zip(tags, others, strict=True)
    return [constants[tag] if tag < len(constants) else other for tag, other in pairs]


def rows(items: list[Any], words: NDArray[Any], numbers: list[int]) -> list[Any]:
    """Each number has three words, of which two say where its row starts and how long it is."""
    spans = words.reshape(-1, 3).tolist()
    made = {k: items[spans[k][0] : spans[k][0] + spans[k][1]] for k in set(numbers)}
    return [made[number] for number in numbers]


def hashed_dict(kind: Any, hashes: Any, columns: Sequence[list[Any]], *factory: Any) -> Any:
    """An entry whose hash is -1 has been removed."""
    is_kept = np.not_equal(hashes, -1).tolist()
    return kind(*factory, dict(compress(zip(*columns, strict=True), is_kept)))


def hashed_set(kind: Any, slots: NDArray[Any], columns: Sequence[list[Any]]) -> Any:
    return kind(map(columns[0].__getitem__, slots[slots >= 0].tolist()))


def ring(kind: Any, items: list[Any], first: int, count: int, maxlen: int | None) -> Any:
    return kind((items[first:] + items[:first])[:count], maxlen)


def lend_spare(generator: Any) -> None:
    spare, normal = SPARES[generator], generator.gauss_next
    spare.is_there, spare.value = (0, 0.0) if normal is None else (1, normal)


def return_spare(generator: Any) -> None:
    spare = SPARES[generator]
    if spare.is_there >= 0:
        generator.gauss_next, spare.is_there = spare.value if spare.is_there else None, -1


# Only stored artifacts call these two.


def mapping(kind: Any, leading: tuple[Any, ...], hashes: NDArray[Any], *columns: list[Any]) -> Any:
    return hashed_dict(kind, hashes, columns, *leading)


def random_places(generator: Any, name: str, count: int, **options: Any) -> NDArray[np.int64]:
    return np.array(getattr(generator, name)(range(count), **options), np.int64)
