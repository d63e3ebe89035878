"""Copies a container from outside into machine code, as the call begins.

A first trace leaves it in Python, and shows whether the program's loops read it enough to repay a
copy. One that the program changes is written back when the call ends, also after an error.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from itertools import permutations, starmap
from typing import Any, TypeAlias

import numpy as np

from anyshape.dialect import dims
from anyshape.dialect.dims import Size
from anyshape.dialect.ops import MAX_PASSED
from anyshape.dialect.types import I64
from anyshape.frontend import hosting, lists, memory, numbers, slicing
from anyshape.frontend.emitter import current
from anyshape.frontend.findings import Copying
from anyshape.frontend.flow.joins import branch, for_each_case
from anyshape.frontend.flow.loops import loop
from anyshape.frontend.linked import records
from anyshape.frontend.passed_whole import Unboxed
from anyshape.frontend.python import attributes, calls, containers, objects, shapes
from anyshape.frontend.python.shapes import Shape, Shapeless
from anyshape.frontend.registry import unlisted
from anyshape.frontend.signals import Restart
from anyshape.frontend.tensors import Window
from anyshape.frontend.values import NUMBER_DTYPES, Array, Box, Made, Scalar, integer
from anyshape.runtime import columns, host_functions, links
from anyshape.runtime.signature import ArraySpec, Group, ObjectSpec, ScalarSpec, Tree, leaves

Reader: TypeAlias = Callable[[Size], Any]  # gives the value at a place in its columns

_MUTABLE = (*shapes.SEQUENCES, "dict", "keys", "object")
_INTEGERS, _LIST = ArraySpec(I64, (None,)), ObjectSpec("list")


def choose(reached: set[Any], is_refused: bool) -> None:
    """Starts again, if some container that stays in Python had better be copied."""
    state, findings, chosen = current().state, current().findings, {}
    if not findings.may_guess or not findings.may_unbox or state.is_watched:
        return
    is_stale = bool(findings.unboxed) and not is_refused and reached != findings.reached
    findings.reached = reached
    for box in _reached():
        with suppress(Shapeless):
            if box.place not in findings.unboxed and (how := _how(box, is_refused)):
                chosen[box.place] = how
        if is_refused and findings.unboxed.get(box.place) is Copying.APPENDED:
            chosen[box.place] = Copying.WRITTEN
    if chosen or is_stale:
        findings.unboxed |= chosen
        raise Restart
    if not is_refused and any(starmap(_may_share, permutations(_reached(), 2))):
        findings.retreat()


def _reached() -> list[Box]:
    state = current().state
    return [
        each
        for each in state.whole.containers
        if state.whole.key_of(each) in state.findings.reached
    ]


def _how(box: Box, is_refused: bool) -> Copying | None:
    use = current().state.whole.uses[box.place]
    is_history = box.holds == "list" and use.appends_in_loop and use.is_only_appended
    if is_history and use.loops < 2:
        return Copying.APPENDED
    if use.loops < 2 - use.is_walked and not is_refused:
        return None
    names = shapes.names_in(shapes.shape_of([box.example], box.place))
    has_objects = "object" in names or "keys" in names
    if box.place not in current().findings.changed:
        return Copying.TOLD_APART if has_objects or "deque" in names else Copying.PLAIN
    is_worth_it = use.loops > 1 or has_objects or is_refused  # not a history that each call adds to
    return Copying.WRITTEN if is_worth_it and "set" not in names else None


def _may_share(box: Box, other: Box) -> bool:
    """Whether the copy of one may well have items of the other, or in a way that no call checks."""
    state, unboxed = current().state, current().findings.unboxed
    if unboxed.get(box.place) in (None, Copying.APPENDED):
        return False
    shared = shapes.classes_in(box) & shapes.classes_in(other)
    if unboxed.get(other.place) not in (None, Copying.APPENDED):
        return not shared <= {list, dict, set}
    use = state.whole.uses[other.place]
    shows = other.place in current().findings.changed or unboxed[box.place] > Copying.PLAIN
    return bool(shared) and use.is_read and shows


def unbox_all() -> None:
    emitter, earlier = current(), list[tuple[Box, Box]]()
    for box in _reached():
        if how := emitter.findings.unboxed.get(box.place):
            emitter.calls.append(Unboxed(box.place))
            try:
                unbox = _defer_appends if how is Copying.APPENDED else partial(_unbox, how)
                earlier.append((box, unbox(box, earlier)))
            except Shapeless:
                emitter.findings.retreat()
            emitter.calls.pop()
    emitter.state.whole.has_unboxed = True


def _others(box: Box, earlier: list[tuple[Box, Box]]) -> list[Any]:
    """Lists of what the program reaches in other ways, if it could tell that from a copy."""
    state, findings = current().state, current().findings

    def is_only_read(each: Box) -> bool:
        if each.place in findings.unboxed:
            return findings.unboxed[each.place] is Copying.PLAIN
        return each.place not in findings.changed

    def matters(other: Box) -> bool:
        return other is not box and not (is_only_read(box) and is_only_read(other))

    others = [_itself(each) for each in _reached() if matters(each)]
    for key, instance in state.instances.items():
        if key in findings.reached and type(instance.real) in state.whole.attributes:
            instance.needs_box = True
            others.append(instance.box)
    return [tuple(others)] * bool(others) + [met for each, met in earlier if matters(each)]


def _itself(box: Box) -> Box:
    """A name for it that does not lead to its copy."""
    return box.with_words(box.words)


def _replace(box: Box, copy: Any) -> None:
    boxes = current().state.boxes
    boxes |= {key: copy for key, each in [*boxes.items(), (id(box), box)] if each is box}


def _defer_appends(box: Box, earlier: list[tuple[Box, Box]]) -> Box:
    whole, site = _itself(box), current().site(box.place)
    alone = Made(columns.columns_of, whole, (("whole", list),), False, *_others(box, earlier))
    _, met = hosting.ask("checking a list", alone, Group("tuple", (ObjectSpec(), _LIST)))
    current().findings.linked.add(site)
    added = lists.growing_list(site, ())
    hosting.store("appending", Made(list.extend, whole, added), f"copy {len(earlier)}", True)
    history = unlisted("boxed_containers.History", "list").function
    _replace(box, calls.call(history, (whole, added), {}))
    return met  # type: ignore[no-any-return]


def _unbox(how: Copying, box: Box, earlier: list[tuple[Box, Box]]) -> Box:
    """Gives the list of the containers and objects in it."""
    emitter, state, tells_apart = current(), current().state, how > Copying.PLAIN
    shape, what = shapes.shape_of([box.example], box.place), f"copying a {box.holds}"
    spec = Group("tuple", (_spec_of(shape), _LIST))
    if how is Copying.WRITTEN and "set" in shapes.names_in(shape):
        raise Shapeless  # it could not be given back its order
    if len(leaves(spec)) > MAX_PASSED:
        raise Shapeless
    taken = Made(columns.columns_of, box, shape, tells_apart, *_others(box, earlier))
    given, met = hosting.ask(what, taken, spec)
    builder = _Builder(tells_apart)
    _replace(box, builder.reader(shape, given, emitter.site(box.place))(0))
    if tells_apart:
        pairs = Made(links.originals, builder.addresses.numbers(), met)
        state.whole.originals.append(hosting.ask(what, pairs, ObjectSpec("dict")))
        # Even if nothing is written, this keeps each address from being used again.
        held = builder.kept if how is Copying.WRITTEN else [each.words for each in builder.kept]
        back = Made(host_functions.itself, tuple(held))
        hosting.store(f"writing a {box.holds} back", back, f"copy {len(earlier)}", is_final=True)
    return met  # type: ignore[no-any-return]


def _spec_of(shape: Shape) -> Tree:
    def group(*items: Tree) -> Tree:
        return Group("tuple", items)

    def of_option(name: str, kind: Any, *details: Any) -> Tree:
        match name:
            case "constant":
                return group()
            case "number":
                return ArraySpec(np.dtype(kind), (None,))
            case "text" | "array":
                return _LIST
        inner = list(map(_spec_of, shapes.inner_shapes(name, *details)))
        offsets = [_INTEGERS] * (name in (*shapes.SEQUENCES, "dict"))
        own = group(*offsets, *inner, *[_INTEGERS] * {"set": 3, "deque": 1}.get(name, 0))
        return own if name == "tuple" else group(_INTEGERS, ScalarSpec(int), own)

    return group(*[_INTEGERS] * 2 * (len(shape) > 1), *(of_option(*each) for each in shape))


def _element(column: Array, place: Size) -> Any:
    return slicing.row(column, place)


def _size(column: Array, place: Size) -> Size:
    return current().symbol(_element(column, place).ir, 0, dims.MAX_SIZE)


class _Builder:
    """With `tells_apart`, each container and object is made once, in memory."""

    def __init__(self, tells_apart: bool) -> None:
        self._tells_apart = tells_apart
        self.addresses = lists.integers(current().site("addresses"))
        self.kept: list[Any] = []

    def reader(self, shape: Shape, given: tuple[Any, ...], site: Hashable) -> Reader:
        parts = enumerate(zip(shape, given[-len(shape) :], strict=True))
        readers = [self._of_option(own, (site, tag), *option) for tag, (option, own) in parts]
        if len(shape) == 1:
            return readers[0]

        def read(place: Size) -> Any:
            tag, own = _size(given[0], place), _size(given[1], place)
            cases = [(dims.eq(tag, k), each) for k, each in enumerate(readers)]
            return for_each_case(cases, lambda each: each(own))

        return read

    def _of_option(self, given: Any, site: Hashable, name: str, *details: Any) -> Reader:
        if name not in _MUTABLE:
            found: Reader = getattr(self, f"_{name}")(given, site, *details)
            return found
        (places, count, own), findings = given, current().findings
        make: Reader = getattr(self, f"_{name}")(own, site, *details)
        if not self._tells_apart:
            return make
        findings.linked |= {site, (site, "all")}
        made = lists.growing_list((site, "all"), ())

        def add(place: Size, _: Any) -> None:
            made.append(each := make(place))
            self.addresses.append(
                Scalar(current().compute(current().heap.record_of(each).address()))
            )

        loop(numbers.size_of(count), add)
        self.kept.append(made)
        return lambda place: made.item(_size(places, place))

    def _constant(self, given: Any, site: Hashable, value: Any) -> Reader:
        return lambda _: value

    def _number(self, given: Array, site: Hashable, kind: type) -> Reader:
        if kind in NUMBER_DTYPES:
            return lambda place: numbers.item(_element(given, place).ir)
        return partial(_element, given)

    def _boxed(self, given: Box, spec: Tree) -> Reader:
        def read(place: Size) -> Any:
            item = Made(operator.getitem, given, integer(place))
            return hosting.ask("reading an item of a list", item, spec, "keeps")

        return read

    def _text(self, given: Box, site: Hashable, kind: type) -> Reader:
        return self._boxed(given, ObjectSpec("str"))

    def _array(self, given: Box, site: Hashable, kind: type, dtype: Any, rank: int) -> Reader:
        return self._boxed(given, ArraySpec(dtype, (None,) * rank))

    def _parts(self, given: Any, site: Hashable, inner: Any) -> Callable[[Size], list[Any]]:
        pairs = enumerate(zip(inner, given, strict=True))
        readers = [self.reader(shape, own, (site, "part", k)) for k, (shape, own) in pairs]
        return lambda place: [read(place) for read in readers]

    def _tuple(self, given: Any, site: Hashable, kind: Any, inner: Any) -> Reader:
        parts = self._parts(given, site, inner)
        return lambda place: getattr(kind, "_make", tuple)(parts(place))

    def _keys(self, given: Any, site: Hashable, kind: type, names: Any, inner: Any) -> Reader:
        parts = self._parts(given, site, inner)
        return lambda place: containers.fixed_dict(dict(zip(names, parts(place), strict=True)))

    def _object(self, given: Any, site: Hashable, kind: type, names: Any, inner: Any) -> Reader:
        current().findings.linked.add(kind)
        parts = self._parts(given, site, inner)

        def make(place: Size) -> Any:
            values, found = parts(place), records.new_object(kind)
            for name, value in zip(names, values, strict=True):
                current().state.instance(found).write(name, value)
            return found

        return make

    @staticmethod
    def _each(offsets: Array, place: Size, visit: Callable[[Size], Any]) -> None:
        start = _size(offsets, place)
        loop(_size(offsets, place + 1) - start, lambda index, _: visit(start + index))

    def _list(self, given: Any, site: Hashable, kind: type, inner: Shape) -> Reader:
        item = self.reader(inner, given[1], (site, "item"))

        def make(place: Size) -> Any:
            found = lists.growing_list(site, ())
            self._each(given[0], place, lambda at: found.append(item(at)))
            return found

        return make

    def _deque(self, given: Any, site: Hashable, kind: type, inner: Shape) -> Reader:
        item = self.reader(inner, given[1], (site, "item"))

        def make(place: Size) -> Any:
            limit = current().symbol(_element(given[2], place).ir)
            maxlen = branch(dims.lt(limit, 0), lambda: None, lambda: integer(limit))
            found = containers.stand_in(kind, site, (), maxlen)
            append = attributes.get_attribute(found, "append")
            self._each(given[0], place, lambda at: calls.call(append, (item(at),), {}))
            return found

        return make

    def _dict(self, given: Any, site: Hashable, kind: type, factory: Any, *inner: Shape) -> Reader:
        pairs = self._parts(given[1:], site, inner)

        def make(place: Size) -> Any:
            found = containers.stand_in(kind, site, *[factory] * (kind is collections.defaultdict))
            self._each(given[0], place, lambda at: objects.set_item(found, *pairs(at)))
            return found

        return make

    def _set(self, given: Any, site: Hashable, kind: type, inner: Shape) -> Reader:
        key = self.reader(inner, given[1], (site, "item"))
        offsets, _, starts, slots, hashes = given

        def part(column: Array, starts: Array, place: Size) -> Array:
            first = _size(starts, place)
            return memory.view(
                column, Window((_size(starts, place + 1) - first,), [first], [(0, 0, 1)])
            )

        def make(place: Size) -> Any:
            found = containers.stand_in(set, site)
            keys = attributes.get_attribute(found, "columns")[0]
            self._each(offsets, place, lambda at: keys.append(key(at)))
            table = part(slots, starts, place), part(hashes, offsets, place)
            calls.call(attributes.get_attribute(found, "take_table"), table, {})
            return found

        return make
