"""What a trace learns that it needed from the start. It then begins again, with these."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NoReturn, TypeAlias

from anyshape.frontend.signals import Restart
from anyshape.runtime.signature import Tree

# Where a value from outside lies: a parameter's name, or a class and an attribute, and then the
# keys of dicts. The items of a list share a place, as do the objects of a class.
Place: TypeAlias = tuple[Hashable, ...]


class Copying(IntEnum):
    """What a program needs of its copy of a container from outside."""

    PLAIN = 1  # only to read it
    TOLD_APART = 2  # to hand parts of it back to Python, as the objects that they were
    WRITTEN = 3
    APPENDED = 4  # no copy, but only a place for the new items of a list


@dataclass
class Findings:
    # By where the program makes a container that changes at run time, what that holds.
    growing: dict[Any, Any] = field(default_factory=dict)
    recursive: set[Any] = field(default_factory=set)  # definitions that are not inlined
    caught: dict[Any, tuple[type, ...]] = field(default_factory=dict)  # round calls of those
    # By their ids, the objects from outside that the program changes, or hands to Python.
    captured: dict[int, Any] = field(default_factory=dict)
    assigned: dict[int, set[Hashable]] = field(default_factory=dict)  # globals, by their dict
    constant: set[Place] = field(default_factory=set)  # numbers, and the shapes of arrays
    wanted: set[Place] = field(default_factory=set)  # attributes too large to build unasked
    read: set[Place] = field(default_factory=set)  # attributes, which a host call may change
    boxed: set[Place] = field(default_factory=set)  # containers and functions that stay in Python
    tables: set[Place] = field(default_factory=set)  # those that stay there by our choice
    is_declared: bool = True  # the user has given the parameters' specs
    escaping: set[Any] = field(default_factory=set)  # where the program makes such containers
    types: dict[Place, list[Tree]] = field(default_factory=dict)  # of what is assigned there
    # By where a loop is, what it carried: its locals under None, and containers by their labels.
    carried: dict[Any, dict[Any, Any]] = field(default_factory=dict)
    # The statements that are left out while further blockers are looked for, and what they hold.
    blocked: dict[Any, list[Any]] = field(default_factory=dict)
    may_guess: bool = True  # or else it takes only the steps without which it would be refused
    is_stale: bool = False  # this trace goes on only to find more

    # Objects in memory: see `linked/`.
    linked: set[Any] = field(default_factory=set)  # their classes, and the sites of containers
    layouts: dict[Any, Any] = field(default_factory=dict)  # what those hold
    merged: dict[Any, Any] = field(default_factory=dict)  # sites that share another's layout

    # Copies of containers from outside: see `python/unboxing.py`.
    unboxed: dict[Place, Copying] = field(default_factory=dict)
    fields: dict[type, set[str]] = field(default_factory=dict)  # that are used of their objects
    reached: set[Any] = field(default_factory=set)  # the `Inputs.reached` of the last trace
    changed: set[Place] = field(default_factory=set)  # containers, while they were in Python
    written: set[Any] = field(default_factory=set)  # layouts and fields that may be in a copy
    has_forgotten: bool = False

    # What `retreat` gives up, in this order.
    # Lists that grow, and functions that are not inlined, only to spare a long unrolling.
    rolled: set[Any] = field(default_factory=set)
    may_roll: bool = True
    may_unbox: bool = True
    may_link: bool = True
    first_error: Any = None  # from before any retreat, after which errors say less

    def restart_with(self, found: set[Any], item: Any) -> NoReturn:
        assert item not in found
        found.add(item)
        raise Restart

    def site_for(self, site: Any) -> Any:
        while site in self.merged:
            site = self.merged[site]
        return site

    @property
    def can_link(self) -> bool:
        return self.may_guess and self.may_link

    def link(self, site: Any) -> None:
        """Starts again, if that finds a place for a list whose items have no one form."""
        if self.can_link and (site not in self.linked or self.is_stale):
            self.linked.add(site)
            raise Restart
        self.keep_in_python(site)

    def unroll(self) -> None:
        """Starts again, if that gives some lists a known length."""
        if self.rolled:
            self.growing.clear()
            self.recursive -= self.rolled
            self.rolled, self.may_roll, self.linked = set(), False, set()
            raise Restart

    def forget_items(self) -> None:
        """Starts again, once. Containers may have been laid out for items that were in Python."""
        if not self.has_forgotten:
            self.growing.clear()
            self.has_forgotten, self.linked, self.layouts, self.merged = True, set(), {}, {}
            raise Restart

    def retreat(self) -> None:
        """Starts again, if that unrolls more or leaves more to Python."""
        self.unroll()
        if self.unboxed:
            self.growing.clear()
            self.unboxed, self.may_unbox, self.linked, self.layouts = {}, False, set(), {}
            raise Restart
        if self.linked:
            self.linked, self.may_link = set(), False
            raise Restart

    def keep_in_python(self, site: Any) -> None:
        """Starts again, if that leaves to Python a container that machine code cannot keep."""
        self.unroll()
        while type(site[0]) is tuple:  # a part of one, such as the keys of a dict
            site = site[0]
        if self.may_guess and site not in self.escaping:
            self.restart_with(self.escaping, site)

    def leave_to_python(self, place: Place) -> bool:
        """Says whether a container from outside may stay there from now on."""
        is_fixed = self.is_declared and isinstance(place[0], str)
        if is_fixed or not self.may_guess or place in self.boxed:
            return False
        self.tables.add(place)
        self.boxed.add(place)
        return True

    def without_guesses(self) -> Findings:
        emptied: dict[str, Any] = {"growing": {}, "types": {}, "carried": {}, "tables": set()}
        emptied |= {"linked": set(), "rolled": set(), "unboxed": {}, "first_error": None}
        emptied["boxed"] = self.boxed - self.tables
        return replace(self, **emptied, recursive=set(), escaping=set(), may_guess=False)

    @property
    def has_guessed(self) -> bool:
        return bool(self.growing or self.recursive or self.types or self.tables or self.linked)
