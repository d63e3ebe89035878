"""Making dicts, sets and deques, which are Python's own until they turn out to need run time."""

from __future__ import annotations

import bisect
import collections
import heapq
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

from anyshape.dialect import dims
from anyshape.frontend import lists, numbers
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import branch
from anyshape.frontend.heap import CONTAINERS
from anyshape.frontend.linked import records, slots
from anyshape.frontend.memory import usable
from anyshape.frontend.outside import members
from anyshape.frontend.python import calls, natives, objects, plain
from anyshape.frontend.python.handlers import NATIVE, handles
from anyshape.frontend.registry import unlisted
from anyshape.frontend.signals import ListGrows, NeedsConstant
from anyshape.frontend.values import Array, Indexed, Number, StandIn, is_traced, site_of

_STAND_INS: dict[type, str] = {
    dict: "dicts.Dict",
    collections.defaultdict: "dicts.DefaultDict",
    collections.OrderedDict: "dicts.OrderedDict",
    collections.Counter: "dicts.Counter",
    set: "hashed_sets.Set",
    frozenset: "hashed_sets.FrozenSet",
    collections.deque: "queues.Deque",
}


def new_container(
    kind: type, place: Hashable, natively: Callable[[], Any], given: Callable[[Any], Any]
) -> Any:
    """The container that the program makes at this place of its text.

    `natively` makes Python's own. `given` fills a new one for run time, from its constructor.
    """
    emitter = current()
    site = (*emitter.site(place), kind)
    if site in emitter.growing and site not in emitter.findings.escaping:
        return given(partial(stand_in, kind, site))
    if site in emitter.findings.escaping and kind in (dict, set):
        return given(partial(_in_python, site, kind))
    try:
        found = emitter.heap.adopt(natively())
        if site in emitter.findings.linked:
            return fixed_dict(found) if slots.has_fixed_keys(found) else lists.start_growing(site)
    except NeedsConstant as refusal:
        if not emitter.findings.may_guess or site in emitter.growing:
            raise
        raise ListGrows(refusal.cause, refusal.advice, site) from None
    emitter.heap.note_site(found, site)
    return emitter.state.in_python(site, found) if site in emitter.findings.escaping else found


def stand_in(kind: type, site: Hashable, /, *arguments: Any, **keywords: Any) -> Any:
    constructor = unlisted(_STAND_INS[kind], kind.__name__).function
    return calls.call(constructor, (site, *arguments), keywords)


def fixed_dict(known: dict[str, Any]) -> Any:
    fixed = unlisted("dicts.FixedDict", "dict").function
    found = records.new_object(fixed, names=tuple(known))  # type: ignore[arg-type]
    for key, value in known.items():
        objects.set_item(found, key, value)
    return found


def _in_python(site: Hashable, kind: type, given: Any = ()) -> Any:
    box = current().state.in_python(site, current().heap.adopt(kind()))
    unlisted("boxed_containers.update", "update", settles=False)(box, given)
    return box


def _register(kind: type) -> None:
    @handles(kind, always=True)
    def make(*arguments: Any, **keywords: Any) -> Any:
        natively = partial(natives.run, kind, arguments, keywords)
        if keywords and kind not in (collections.deque, dict):
            return natively()
        return new_container(
            kind, current().source, natively, lambda new: new(*arguments, **keywords)
        )


for _kind in _STAND_INS:
    _register(_kind)


@handles(SimpleNamespace, always=True)
def _namespace(**fields: Any) -> Any:
    if SimpleNamespace not in current().findings.linked:
        return NATIVE
    found = records.new_object(SimpleNamespace)
    for name, value in fields.items():
        current().state.instance(found).write(name, value)
    return found


@handles(dict.fromkeys, always=True)
def _from_keys(keys: Any, value: Any = None, /) -> Any:
    natively = partial(natives.run, dict.fromkeys, (keys, value), {})
    pairs = partial(unlisted("dicts.paired", "dict.fromkeys", settles=False), keys, value)
    return new_container(dict, current().source, natively, lambda new: new(pairs()))


def is_run_time_key(key: Any) -> bool:
    """Whether it is a number, or a tuple of them, that is not known when compiling."""

    def is_known(part: Any) -> bool:
        if isinstance(part, Number) and part.kind is int:
            low, high = current().facts.bounds(current().facts.simplify(numbers.size_of(part)))
            return low == high
        return all(map(is_known, part)) if isinstance(part, tuple) else not is_traced(part)

    is_numeric = lists.is_numeric_key(key) and not is_known(key)
    return current().findings.may_guess and (is_numeric or lists.is_told_apart(key))


def prefer_run_time(container: Any, key: Any, is_iterable: bool = False) -> None:
    """A dict or a set that the program has made can do without a constant key."""
    site = current().heap.sites.get(id(container))
    is_wanted = isinstance(key, (Indexed, Array, StandIn)) if is_iterable else is_run_time_key(key)
    if site is not None and isinstance(container, (dict, set)) and is_wanted:
        raise ListGrows("a key is known only at run time", "use an array instead", site)


@contextmanager
def naming(container: Any) -> Iterator[None]:
    """If an operation on it needs a constant, and nothing else helps, it moves to run time."""
    try:
        yield
    except NeedsConstant as refusal:
        current().heap.note_held(container)
        site = current().heap.sites.get(id(container))
        if site is not None and current().findings.may_guess and _holds_data(container):
            refusal.site = refusal.site or site
        if id(container) in current().state.tables:
            refusal.place = current().state.places[id(container)][1]
        raise


def _holds_data(container: Any) -> bool:
    if isinstance(container, CONTAINERS) or type(container) is tuple:
        return all(map(_holds_data, members(container)))
    is_held = isinstance(container, (Array, lists.GrowingList)) or lists.is_constant(container)
    can_link = current().findings.can_link and site_of(container) is not None
    return is_held or can_link or lists.is_scalar(container)


def before_keyed_change(container: Any, key: Any) -> None:
    """One from outside then stays in Python, where any key will do."""
    if (
        isinstance(container, (dict, set))
        and is_traced(key)
        and current().heap.is_outside(container)
    ):
        current().heap.touch(container)


def is_table(container: Any, key: Any) -> bool:
    """Whether a constant dict from outside can be searched for this key at run time."""
    if type(container) is not dict or not container or not is_run_time_key(key):
        return False
    is_simple = all(map(lists.is_numeric_key, (key, *container, *container.values())))
    return is_simple and len({isinstance(each, tuple) for each in container}) == 1


def look_up(table: Mapping[Any, Any], key: Any, otherwise: Callable[[], Any]) -> Any:
    keys = tuple(sorted(table))
    place = unlisted("dicts.place_in", "a dict", settles=False)(keys, key)
    found = partial(objects.get_item, tuple(table[each] for each in keys), place)
    return branch(dims.lt(numbers.size_of(place), 0), otherwise, found)


def _register_routine(function: Callable[..., Any], natively: Callable[..., Any] | None) -> None:
    @handles(function, always=True, choices=True)
    def on_sequence(*arguments: Any, **keywords: Any) -> Any:
        if plain.is_plain((arguments, keywords)):
            return NATIVE
        if natively is not None and type(arguments[0]) is list:
            try:
                return natively(*arguments)
            except NeedsConstant as refusal:
                if (site := current().heap.sites.get(id(arguments[0]))) is None:
                    raise
                raise ListGrows(refusal.cause, refusal.advice, site) from None
        name = function.__name__
        return unlisted(f"queues.{name}", name, settles=False)(*arguments, **keywords)


def _on_known_heap(function: Callable[..., Any], heap: list[Any], *given: Sequence[Any]) -> Any:
    """Where the order is known, the items may be anything."""
    ordered = list(map(objects.Ordered, heap))
    result = function(ordered, *map(objects.Ordered, given))
    objects.set_item(heap, slice(None), [each.value for each in ordered])
    return result and usable(result.value)


for _name in ("heappush", "heappop", "heapify", "heapreplace", "heappushpop"):
    _register_routine(getattr(heapq, _name), partial(_on_known_heap, getattr(heapq, _name)))
for _function in (
    *(heapq.nsmallest, heapq.nlargest),
    *(bisect.bisect_left, bisect.bisect_right, bisect.insort_left, bisect.insort_right),
):
    _register_routine(_function, None)
