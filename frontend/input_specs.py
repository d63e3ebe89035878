"""The parts of the arguments, and the specs that they end with once the trace has used them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from inspect import Parameter as Kind
from typing import Any

from mlir import ir

from anyshape.dialect.access import Value
from anyshape.dialect.builder import Builder
from anyshape.dialect.usedef import is_used
from anyshape.frontend.emitter import current
from anyshape.frontend.receiving import (
    spec_of,
)
from anyshape.frontend.state import Instance
from anyshape.frontend.values import Box
from anyshape.runtime.assumptions import MISSING
from anyshape.runtime.errors import SpecError
from anyshape.runtime.outlines import outline
from anyshape.runtime.signature import (
    ArraySpec,
    Either,
    Group,
    Parameter,
    Same,
    Static,
    Tree,
)


@dataclass(eq=False)
class Part:
    """A part of the arguments, with its stand-in. A container's own `arguments` are its box."""

    spec: Tree
    value: Any
    arguments: list[Value] = field(default_factory=list)
    items: list[Part] = field(default_factory=list)
    instance: Instance | None = None

    def _options(self) -> tuple[Tree, ...]:
        return self.spec.options if isinstance(self.spec, Either) else (self.spec,)

    def takes(self, spec: Tree | None) -> bool:
        """Whether that is one of its types. With None, whether it could be given more."""
        return spec in self._options() if spec else not self.items and self.instance is None

    def spec_for_reload(self) -> Tree | None:
        is_constant = all(isinstance(each, Static) for each in self._options())
        is_simple = not is_constant or spec_of(
            self.spec.value if isinstance(self.spec, Static) else None
        )
        return self.spec if self.takes(None) and is_simple else None


@dataclass(frozen=True)
class Finished:
    parameters: tuple[Parameter, ...]
    captured: tuple[Tree, ...]
    weights: tuple[Any, ...]


class Finisher:
    """Gives each part the spec of what the trace did with it, and lists its arguments.

    Where the user declared the specs, a call checks that a static object has not changed, and a
    buffer such as an `array.array` is the array that its spec says, and not a sequence.
    """

    def __init__(self, roots: list[Part], returns_arrays: bool, is_declared: bool) -> None:
        self._heap, state = current().heap, current().state
        self._heap.usage.use(*(given for given, _ in current().captured.values()))
        self._returns_arrays, self._is_declared = returns_arrays, is_declared
        self.arguments: list[Value] = []
        self._boxes: list[Part] = []
        self._names = parts_in(roots)
        is_written = any(each.is_written for each in state.instances.values())
        # Two names for one container could then be told apart, so a call checks for them.
        self._boxes_all = is_written or state.changes_outside
        self._is_exact = False

    def parameter(self, parameter: Parameter, part: Part) -> Parameter:
        operations: set[str] = set()
        self._is_exact = False
        is_packed = parameter.kind in (Kind.VAR_POSITIONAL, Kind.VAR_KEYWORD)
        spec = self.tree(part, False, operations, False, may_box=not is_packed)
        operations -= {"sequence"} if self._is_declared else set()
        found = tuple(sorted(operations))
        return replace(parameter, spec=spec, operations=found, is_exact=self._is_exact)

    def tree(
        self, part: Part, is_used: bool, operations: set[str], is_inside: bool, may_box: bool = True
    ) -> Tree:
        usage, spec = self._heap.usage, part.spec
        is_used = is_used or usage.is_used(part.value)
        if part.instance is not None:
            self._is_exact = True
            return self._object(part, part.instance, operations)
        if part in self._boxes:
            return Same(self._boxes.index(part))
        is_shared = self._names[part] > 1
        if is_shared and isinstance(part.value, Box):  # only a group's box can be referred to
            kind, self._is_exact = part.value.kind, self._box(part, True)
            return Group("object", (), name=kind.__name__, cls=kind, boxed=True)
        if isinstance(spec, Group):
            if spec.name and spec.kind in ("list", "dict"):
                raise SpecError(spec.name)
            operations |= usage.operations & {"__missing__"}
            boxed = self._box(
                part, may_box and bool(part.arguments) and (self._boxes_all or is_shared)
            )
            self._is_exact |= boxed
            items = tuple(self.tree(item, is_used, operations, is_inside) for item in part.items)
            return replace(spec, items=items, boxed=boxed)
        self.arguments += part.arguments
        self._is_exact |= isinstance(part.value, Box) and bool(part.value.place)
        if isinstance(spec, Static) and spec.value is not MISSING:
            is_whole = is_used or is_inside
            stored = (
                outline(part.value)
                if is_whole
                else outline(part.value, usage.is_used, usage.is_met)
            )
            assumed = self._heap.outside.about(part.value) if self._is_declared else ()
            return Static(spec.value, assumed, stored)
        if is_used and isinstance(spec, ArraySpec):
            operations |= usage.operations_on(part.value) | {
                "result" if self._returns_arrays else "used"
            }
        return spec

    def _box(self, part: Part, is_wanted: bool) -> bool:
        if is_wanted:
            self._boxes.append(part)
            self.arguments += part.arguments
        return is_wanted

    def _object(self, part: Part, instance: Instance, operations: set[str]) -> Tree:
        if part in self._boxes:
            return Same(self._boxes.index(part))
        boxed = self._box(part, self._boxes_all or instance.needs_box or self._names[part] > 1)
        read = {key: each for key, each in instance.attributes.items() if each.is_given}
        items = tuple(self.tree(each.part, True, operations, True) for each in read.values())
        real = instance.real
        # What the trace has read of these are constants, which a write would leave behind.
        others = self._heap.outside.owners(type(real)) if instance.is_written else []
        is_pinned = instance.is_pinned or id(real) in self._heap.met_again
        assert isinstance(part.spec, Group)
        return replace(
            part.spec,
            items=items,
            keys=tuple(read),
            boxed=boxed,
            only=real if is_pinned else None,
            others=tuple(each for each in others if each is not real),
        )


def parts_in(roots: list[Part]) -> Counter[Part]:
    """Those that a call has to pass, with the number of ways to each."""
    found, pending = Counter[Part](), list(roots)
    while pending:
        found[part := pending.pop()] += 1
        if found[part] == 1:
            pending += _inside(part)
    return found


def _inside(part: Part) -> list[Part]:
    if part.instance is None:
        return part.items
    return [each.part for each in part.instance.attributes.values() if each.is_given]


def reorder(entry: ir.Block, wanted: list[Value]) -> None:
    """The others are used by dead code at most."""
    old = list(entry.arguments)
    for value in wanted:
        value.replace_all_uses_with(entry.add_argument(value.type, ir.Location.unknown()))
    builder = Builder.at_start(entry, ir.Location.unknown())
    for number, value in reversed(list(enumerate(old))):
        if is_used(value):
            value.replace_all_uses_with(builder.value("ash.undefined", [], value.type))
        entry.erase_argument(number)
