"""Tuples whose length is decided at run time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anyshape.dialect.dims import Size
from anyshape.frontend.emitter import current
from anyshape.frontend.lists.growing import GrowingList
from anyshape.frontend.signals import NeedsConstant
from anyshape.frontend.values import Indexed, Made, Parts, Symbolic


class LongTuple(Indexed):
    """Its list has no other name. A use as a key, an index or a shape needs its length."""

    kind = tuple

    def __init__(self, listed: GrowingList) -> None:
        Symbolic.__init__(self)
        self.listed = listed
        self.is_mutable = True  # so that its list keeps one name

    @property
    def length(self) -> Size:
        return self.listed.length

    def item(self, index: Size) -> Any:
        return self.listed.item(index)

    def parts(self) -> Parts:
        return Parts(LongTuple, [self.listed], lambda held: as_tuple(held[0]))

    def exported(self) -> Made:
        return Made(tuple, self.listed).of_class(tuple)

    def settled(self) -> Any:
        return self.listed.settled()


def tuple_from(known: Callable[[], Any], listed: Callable[[], Any]) -> Any:
    """The tuple that is `known`, unless nothing else has given that a constant length."""
    emitter = current()
    if (site := (*emitter.site(emitter.source), "tuple")) in emitter.growing:
        return as_tuple(listed())
    try:
        return known()
    except NeedsConstant as refusal:
        refusal.site = site if emitter.findings.may_guess else refusal.site
        raise


def as_tuple(listed: Any) -> Any:
    return LongTuple(listed) if isinstance(listed, GrowingList) else tuple(listed)
