"""Where run-time paths meet: after a branch, at the end of a block, at the top of a loop."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NoReturn

from mlir import ir

from anyshape.dialect import dims
from anyshape.dialect.access import Op, body, ops_of
from anyshape.dialect.dims import Condition
from anyshape.frontend.emitter import current
from anyshape.frontend.flow import patterns, variables
from anyshape.frontend.flow.patterns import Capture, Fixed, Pattern
from anyshape.frontend.heap import Variables, refill
from anyshape.frontend.raising import program_errors
from anyshape.frontend.signals import ListGrows, NeedsUnrolling, PathEnded, Refusal
from anyshape.frontend.values import UNBOUND, Choice

Slots = dict[Any, Pattern]  # the contents of one list or dict, by index or key
State = dict[int, Slots]  # of each changed container, by its id
Live = tuple[Variables, Collection[str]]  # of these locals, only these names are read again


@dataclass
class Edge:
    end: Op  # variables are set just before it
    state: State
    result: Pattern
    raw_result: Any


class Join:
    """Collects the paths that arrive at one place."""

    def __init__(self, jump: str = "ash.break", live: Live | None = None):
        emitter = current()
        self.label = len(emitter.undoable)
        self.journal = emitter.heap.open()
        self.edges: list[Edge] = []
        self._jump, self._live = jump, live
        emitter.undoable.append(self.edges)

    def jump(self, result: Any = None) -> NoReturn:
        self.add_edge(current().op(self._jump, label=self.label), result)
        raise PathEnded

    def add_edge(self, end: Op, result: Any) -> None:
        capture = Capture(self.journal.since)
        described = capture(result)
        state = {
            key: self._slots(container, container, capture)
            for key, (container, _) in self.journal.before.items()
        }
        self.edges.append(Edge(end, state, described, result))

    def _slots(self, container: Any, contents: Any, capture: Capture) -> Slots:
        items: Iterable[tuple[Any, Any]]
        current().heap.note_held(container)
        items = contents.items() if isinstance(contents, dict) else enumerate(contents)
        if self._live is not None and container is self._live[0]:
            items = ((name, value) for name, value in items if name in self._live[1])
        return {key: capture(value) for key, value in items}

    def close(self) -> None:
        emitter = current()
        emitter.heap.close(self.journal)
        del emitter.undoable[self.label :]

    def state_before(self) -> State:
        capture = Capture(self.journal.since)
        return {key: self._slots(*entry, capture) for key, entry in self.journal.before.items()}

    def cover(self, states: list[State]) -> State:
        """The pattern of each changed container, over these states."""
        before = self.state_before()
        return {
            key: self._cover_slots(container, [state.get(key, before[key]) for state in states])
            for key, (container, _) in self.journal.before.items()
        }

    def _cover_slots(self, container: Any, versions: list[Slots]) -> Slots:
        keys = dict.fromkeys(key for slots in versions for key in slots)
        if not isinstance(container, Variables) and any(len(v) != len(keys) for v in versions):
            cause = (
                f"a {type(container).__name__} changes its length in a branch or loop that is "
                "decided at run time"
            )
            advice = "allocate an array beforehand and assign to its elements"
            site = current().heap.sites.get(id(container))
            raise NeedsUnrolling(cause, advice) if site is None else ListGrows(cause, advice, site)
        if not isinstance(container, Variables) and any(list(v) != list(keys) for v in versions):
            raise NeedsUnrolling(
                "the order of a dict's keys depends on a run-time branch or loop",
                "add the keys beforehand",
            )
        return {
            key: reduce(patterns.join, (slots.get(key, _ABSENT) for slots in versions))
            for key in keys
        }

    def store_edges(self, state: State, result: Pattern) -> None:
        emitter, before = current(), self.state_before()
        for edge in self.edges:
            with emitter.known.scope(), emitter.at(ir.InsertionPoint(edge.end)):
                variables.store(result, edge.result)
                store_state(state, before | edge.state)

    def finish(self, construct: Op) -> Any:
        """Merges the paths that leave `construct`, and gives their result."""
        self.journal.undo()
        self.close()
        if not self.edges:
            raise PathEnded
        state = self.cover([edge.state for edge in self.edges])
        result = reduce(patterns.join, (edge.result for edge in self.edges))
        with current().at(ir.InsertionPoint(construct)):
            state, result = declare_state(state), variables.declare(result)
        self.store_edges(state, result)
        load_state(state, {key: entry[0] for key, entry in self.journal.before.items()})
        return variables.load(result)


_ABSENT = Fixed(UNBOUND)


def declare_state(state: State) -> State:
    return {
        key: {name: variables.declare(pattern) for name, pattern in slots.items()}
        for key, slots in state.items()
    }


def store_state(state: State, source: State) -> None:
    for key, slots in state.items():
        for name, pattern in slots.items():
            variables.store(pattern, source[key].get(name, _ABSENT))


def load_state(state: State, containers: dict[int, Any]) -> None:
    for key, slots in state.items():
        container = containers[key]
        values = {name: variables.load(pattern) for name, pattern in slots.items()}
        current().heap.note_join(container)
        refill(container, values if isinstance(container, dict) else values.values())


def branch(
    condition: Condition,
    if_true: Callable[[], Any],
    if_false: Callable[[], Any] = lambda: None,
) -> Any:
    """Traces both ways, unless the facts decide, and gives the result of the one taken."""
    emitter = current()
    condition = emitter.facts.reduce(condition)
    if isinstance(condition, bool):
        return if_true() if condition else if_false()
    op = emitter.op("scf.if", [emitter.compute(condition)], regions=2)
    join = Join()

    def arm(index: int, holds: Condition, build: Callable[[], Any]) -> bool:
        with emitter.inside(emitter.new_block(op, index)):
            emitter.facts.assume(holds)
            try:
                with program_errors():
                    result = build()
            except PathEnded:
                emitter.op("scf.yield")
                return False
            except Refusal as refusal:
                if not isinstance(refusal, NeedsUnrolling):  # which is common, and seldom final
                    refusal.tested.append(emitter.arguments_behind(op.operands[0]))
                raise
            else:
                join.add_edge(emitter.op("scf.yield"), result)
                return True
            finally:
                join.journal.undo()

    if not arm(0, condition, if_true):
        join.close()
        with emitter.region(op, 1):
            emitter.op("scf.yield")
        emitter.facts.assume(dims.negation(condition))
        return if_false()
    both = arm(1, dims.negation(condition), if_false)
    result = join.finish(op)
    if not both:
        emitter.facts.assume(condition)
    return result


def block(build: Callable[[Join], Any], live: Live | None = None) -> Any:
    """Traces code that may jump to its own end, with a result."""
    emitter = current()
    mark, join = emitter.known.mark(), Join(live=live)
    op = emitter.op("ash.block", regions=1, label=join.label)
    with emitter.region(op):
        try:
            with program_errors():
                join.jump(build(join))
        except PathEnded:
            emitter.end()
    if any(edge.end.parent != op for edge in join.edges):
        emitter.known.rewind(mark)
        return join.finish(op)
    join.close()
    for edge in join.edges:
        edge.end.erase()
    _dissolve(op)
    if not join.edges:
        raise PathEnded
    return join.edges[0].raw_result


def _dissolve(op: Op) -> None:
    for inner in ops_of(body(op))[:-1]:
        inner.move_before(op)
    op.erase()


class Abandoned(BaseException):
    """Raised inside `tentatively` to take back what was traced there."""


@contextmanager
def tentatively(*reasons: type[BaseException]) -> Iterator[None]:
    """If one of these exceptions passes, it is as if nothing inside had been traced."""
    emitter = current()
    mark, journal = emitter.known.mark(), emitter.heap.open(carrying=False)
    lengths = [len(entries) for entries in emitter.undoable]
    op = emitter.op("ash.block", regions=1, label=-1)
    keep = True
    try:
        with emitter.region(op):
            try:
                yield
            finally:
                emitter.end()
    except reasons:
        keep = False
        journal.undo()
        emitter.known.rewind(mark)
        del emitter.undoable[len(lengths) :]
        for entries, length in zip(emitter.undoable, lengths, strict=True):
            del entries[length:]
        op.erase()
        raise
    finally:
        emitter.heap.close(journal)
        if keep:
            _dissolve(op)


def for_each_option(choice: Choice, use: Callable[[Any], Any]) -> Any:
    """Traces `use` for each value that a choice may hold."""
    return for_each_case(choice.possible(), use)


def for_each_case(cases: list[tuple[Condition, Any]], use: Callable[[Any], Any]) -> Any:
    """Traces `use` for each value under its condition. The last is taken if no other is."""
    (condition, option), *others = cases
    if not others:
        return use(option)
    return branch(condition, partial(use, option), partial(for_each_case, others, use))


def resolving(use: Callable[[Any], Any], value: Any, depth: int = 4) -> Any:
    """Calls `use` on a value whose choices, down to a depth of nesting, are each settled."""
    found = next(choices_in(value, depth), None)
    if found is None:
        return use(value)

    def settled(option: Any) -> Any:
        rest = with_choices(lambda each: option if each is found else each, value, depth)
        return resolving(use, rest, depth)

    return for_each_option(found, settled)


def _parts(value: Any) -> Collection[Any]:
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, (tuple, list)) else ()


def choices_in(value: Any, depth: int = 4) -> Iterator[Choice]:
    if isinstance(value, Choice):
        yield value
    for part in _parts(value) if depth else ():
        yield from choices_in(part, depth - 1)


def with_choices(change: Callable[[Choice], Any], value: Any, depth: int = 4) -> Any:
    """The value with each of its choices changed. Containers that hold none stay themselves."""
    if isinstance(value, Choice):
        return change(value)
    if next(choices_in(value, depth), None) is None:
        return value
    parts = [with_choices(change, part, depth - 1) for part in _parts(value)]
    if isinstance(value, slice):
        return slice(*parts)
    if isinstance(value, dict):
        return dict(zip(value, parts, strict=True))
    return getattr(type(value), "_make", type(value))(parts)
