"""The objects from outside whose attributes are run-time values.

The program works on the real object, and only its attributes are diverted to here. Those that it
reads become arguments. An assignment takes effect here at once, and on the object when Python next
runs. A module's globals and a closure's cell are such objects too, once the program assigns to one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from types import CellType, FunctionType, MemberDescriptorType, MethodType
from typing import Any, NoReturn

from anyshape.frontend import hosting
from anyshape.frontend.emitter import current
from anyshape.frontend.findings import Findings, Place
from anyshape.frontend.heap import CONTAINERS
from anyshape.frontend.mixed_numbers import options_of
from anyshape.frontend.passed_whole import PassedWhole
from anyshape.frontend.receiving import sample, spec_of
from anyshape.frontend.signals import Refusal, Restart
from anyshape.frontend.values import Box, Linked, Made, python_type, site_of
from anyshape.runtime import host_functions
from anyshape.runtime.constants import qualified_name
from anyshape.runtime.objects import generator_kind, has_state
from anyshape.runtime.signature import ObjectSpec, attribute_name

_MAX_TYPES = 4  # of an attribute, before `jit` had better compile again


@dataclass(eq=False)
class Attribute:
    """`cell` holds its value under the key "value", so that joins carry it."""

    place: Place
    part: Any  # of `inputs`: what it was when the call began
    cell: dict[str, Any]
    is_read: bool = False
    is_replaced: bool = False  # on every path before that, so what it was does not matter
    assigned: list[Any] = field(default_factory=list)  # the specs of what it is given

    @property
    def is_given(self) -> bool:
        """Whether a call has to pass it."""
        return self.is_read and not self.is_replaced


@dataclass(eq=False)
class Instance:
    """An object, with its attributes by the keys that the binding reads them under."""

    real: Any
    box: Box
    make: Callable[[Instance, Any], Attribute]
    attributes: dict[Any, Attribute] = field(default_factory=dict)
    is_pinned: bool = False  # the program depends on which object it is
    needs_box: bool = False
    is_written: bool = False

    def key_of(self, name: str) -> Any:
        found = getattr(type(self.real), name, None)
        is_slot = type(found) is MemberDescriptorType or type(self.real) is CellType
        return (name,) if is_slot else name

    def attribute(self, key: Any) -> Attribute:
        if key not in self.attributes:
            self.attributes[key] = self.make(self, key)
            current().label(self.attributes[key].cell)
        return self.attributes[key]

    def read(self, name: str | None) -> Any:
        """MISSING if it is not set, which may also be an option of a choice."""
        found = self.attribute(name and self.key_of(name))
        found.is_read = True
        return found.cell["value"]

    def write(self, name: str, value: Any) -> None:
        found = self.attribute(self.key_of(name))
        if found.cell["value"] is value and found.is_read:  # as after `self.x += 1`
            return
        self.is_written = self.needs_box = True
        found.is_replaced |= not found.is_read and current().heap.is_recent(1)
        found.assigned += filter(None, map(spec_of, options_of(value)))
        setter = operator.setitem if type(self.real) is dict else host_functions.set_attribute
        target = f"{list(current().state.instances).index(id(self.real))} {name}"
        hosting.store(f"the assignment to `{name}`", Made(setter, self.box, name, value), target)
        current().heap.touch(found.cell)
        found.cell["value"] = value


class State:
    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.instances: dict[int, Instance] = {}  # by the ids of the real objects
        self.boxes: dict[int, Box] = {}  # of the captured objects that are no instances
        # By the ids of the stand-ins for the containers and functions among the arguments.
        self.places: dict[int, tuple[Any, Place]] = {}
        self.tables: set[int] = set()  # those among them that hold only numbers and text
        self.read_items: dict[Place, int] = {}  # how many assigned types a read has allowed for
        self.changes_outside = False
        self.sizes: dict[str, Any] = {}  # that the parameters' specs name
        self.whole = PassedWhole(findings)
        self.is_watched = False  # the user's Python may see or change the objects from outside
        self.has_final_stores = False
        self._stored: set[int] = set()  # those of `_copied` that only an attribute has
        self._copied: dict[int, Any] = {}
        self._reloaded: set[Place] | None = None

    def instance(self, value: Any) -> Instance | None:
        return self.instances.get(id(value)) or current().heap.records.get(id(value))

    def capture(self, value: Any) -> NoReturn:
        """Starts again, with this object from outside as a hidden argument."""
        assert id(value) not in self.findings.captured
        self.findings.captured[id(value)] = value
        raise Restart

    def assign_global(self, namespace: dict[str, Any], name: str, value: Any) -> None:
        if (found := self.holding(namespace, name)) is None:
            self.findings.assigned.setdefault(id(namespace), set()).add(name)
            self.findings.captured[id(namespace)] = namespace
            raise Restart
        found.write(name, value)

    def holding(self, namespace: dict[str, Any], name: str) -> Instance | None:
        """The instance for a module's globals, if the program assigns to this one."""
        return (
            self.instance(namespace)
            if name in self.findings.assigned.get(id(namespace), ())
            else None
        )

    def before_change(self, value: Any) -> None:
        """Starts again if that would let the program change this object."""
        heap = current().heap
        if id(value) in self._copied:
            site = heap.sites.get(id(value))
            if site is not None and id(value) in self._stored and self.findings.can_link:
                self.findings.link(site)
            if site is not None and site not in self.findings.escaping and type(site) is tuple:
                self.findings.restart_with(self.findings.escaping, site)
            raise Refusal(
                f"this changes a {python_type(value).__name__} that an object from outside the "
                "function already has",
                "finish it first, and then assign or append it",
            )
        if not heap.is_outside(value) or id(value) in self.findings.captured:
            return
        if id(value) in self.places:
            self.findings.restart_with(self.findings.boxed, self.places[id(value)][1])
        if isinstance(value, CONTAINERS) or has_state(value):
            self.capture(value)

    def in_python(self, site: Hashable, container: Any) -> Box:
        """A container that the program makes and hands out, and then goes on to change."""
        example = sample(container)
        assert example.cls is not None
        spec = ObjectSpec(example.cls.__name__)
        found: Box = hosting.ask(
            f"making a {spec}", Made(host_functions.itself, container), spec, "keeps"
        )
        found.example = example
        return found.at((site,))

    def note_copies(self, copied: list[Any], is_stored: bool = False) -> None:
        """Python has copies of these, in which a later change would not show."""
        heap = current().heap
        for value in copied:
            if isinstance(linked := heap.record_of(value), Linked):
                linked.note_handed_out()
                continue
            held = getattr(value, "changeable", None) or [value, getattr(value, "__dict__", value)]
            self._copied |= {id(each): each for each in held if heap.born(each) >= 0}
            self._stored |= set(map(id, held)) if is_stored else set()
            for each in held if (site := site_of(value)) is not None else ():
                heap.sites.setdefault(id(each), site)

    def box_for(self, value: Any, is_kept: bool) -> Box | None:
        """The box of an object from outside that has to reach Python as itself."""
        if (instance := self.instances.get(id(value))) is not None and type(value) is not dict:
            instance.needs_box = self.changes_outside = True
            return instance.box
        if id(value) in self.boxes:
            return self.boxes[id(value)]
        is_mutable = isinstance(value, CONTAINERS) and current().heap.has_come_in(value)
        if is_mutable and is_kept:
            self.before_change(value)
        is_nameless = (
            is_kept and type(value) in (FunctionType, MethodType) and not qualified_name(value)
        )
        if id(value) in self.places and is_nameless:
            self.findings.restart_with(self.findings.boxed, self.places[id(value)][1])
        if generator_kind(value):
            self.capture(value)
        return None

    def note_snapshot(self, attributes: dict[str, Any]) -> None:
        """A `__dict__` to read. A change to it would not reach its object, so that is refused."""
        self.note_copies([current().heap.adopt(attributes)])

    def compare(self, *values: Any) -> None:
        """The program depends on whether these are one object."""
        instances = [found for value in values if (found := self.instances.get(id(value)))]
        is_alike = len(set(map(type, values))) == 1
        for each in instances if is_alike else ():
            each.needs_box = True
            each.is_pinned |= len(instances) < len(values) or len(values) == 1

    def reload(self) -> None:
        """After a host function has run, any attribute may be another."""
        attributes = [
            (instance, key, each)
            for instance in self.instances.values()
            for key, each in instance.attributes.items()
            if key is not None and each.place in self.findings.read
        ]
        self._reloaded = set(self.findings.read)
        for instance, key, each in attributes:
            instance.needs_box = self.changes_outside = True
            what, spec = f"reading `{attribute_name(key)}` again", each.part.spec_for_reload()
            now = Made(host_functions.get_attribute, instance.box, key)
            if spec is not None:
                value = hosting.ask(what, now, spec, "keeps")
                if isinstance(value, Box):
                    value = each.part.value.with_words(value.words)
                current().heap.touch(each.cell)
                each.cell["value"] = value
            elif (held := self.instance(each.cell["value"])) is not None:
                cause = f"a host function has given `{attribute_name(key)}` another object"
                hosting.ask(what, Made(host_functions.require_same, now, held.real, cause))

    def _read(self) -> Iterator[Attribute]:
        found = (each for one in self.instances.values() for each in one.attributes.values())
        return (each for each in found if each.is_read)

    def settle(self) -> None:
        """Starts again if the end of the trace has shown more than its start allowed for."""
        findings, is_stale = self.findings, self.findings.is_stale
        if self.is_watched and (findings.unboxed or self.has_final_stores):
            findings.retreat()
        for each in self._read():
            findings.read.add(each.place)
            known = findings.types.get(each.place, [])
            new = [
                s for s in dict.fromkeys(each.assigned) if not each.part.takes(s) and s not in known
            ]
            if (
                new
                and findings.may_guess
                and each.part.takes(None)
                and len(known + new) < _MAX_TYPES
            ):
                findings.types[each.place], is_stale = known + new, True
        is_stale |= self._reloaded is not None and self._reloaded != findings.read
        is_stale |= any(len(findings.types.get(at, ())) != n for at, n in self.read_items.items())
        if is_stale:
            raise Restart
