"""The containers from outside that are passed whole, and what the program does with them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from anyshape.frontend.findings import Copying, Findings, Place
from anyshape.frontend.signals import Restart
from anyshape.frontend.values import Box


@dataclass
class Use:
    """Of a container that stays in Python."""

    loops: int = 0  # the most that were open at a read
    is_read: bool = False
    is_walked: bool = False
    appends_in_loop: bool = False
    is_only_appended: bool = True


class Unboxed(NamedTuple):
    """It is in the site of each container that is part of a copy."""

    place: Place


class PassedWhole:
    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.containers: list[Box] = []  # from outside, that stay in Python or are copied
        self.uses: dict[Place, Use] = defaultdict(Use)
        self.has_unboxed = False
        self.originals: list[Box] = []  # as `links.unpacked` takes them
        self.attributes: dict[type, set[str]] = defaultdict(set)  # of the objects that are copied

    def key_of(self, box: Box) -> Hashable:
        """Names a container in every trace alike. The objects of a class share their places."""
        alike = [id(each) for each in self.containers if each.place == box.place]
        return box.place, alike.index(id(box))

    def root_of(self, place: Place) -> Place:
        """That of the container from outside that this place is in, if there is one."""
        roots = (each.place for each in self.containers)
        return next((at for at in roots if place[: len(at)] == at), ())

    def use_of(self, place: Place) -> Use:
        """For an operation in Python, which would miss what has been done to a copy."""
        if self.findings.unboxed.get(root := self.root_of(place)) not in (None, Copying.APPENDED):
            self.findings.forget_items()
            self.findings.retreat()
        return self.uses[root]

    def need(self, how: Copying, site: Any) -> None:
        """The program changes or hands out a container from this site."""
        if not self.has_unboxed or not self.findings.unboxed:
            return
        for each in self._copies_with(site):
            if self.findings.unboxed[each] < how:
                self.findings.unboxed[each] = how
                raise Restart

    def _copies_with(self, site: Any) -> Iterator[Place]:
        """Objects and dicts of text have no site, and sites may have been merged."""
        sites = [
            site,
            *(each for each in self.findings.merged if self.findings.site_for(each) == site),
        ]
        if site is None:
            yield from (at for at, how in self.findings.unboxed.items() if how > Copying.PLAIN)
        for each in sites:
            while type(each) is tuple and type(each[0]) is tuple and type(each[-1]) is not Unboxed:
                each = each[0]
            if type(each) is tuple and type(each[-1]) is Unboxed:
                yield each[-1].place
