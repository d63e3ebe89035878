"""Refuses a program that could tell our copy from the view that NumPy or Python would have."""

from __future__ import annotations

from typing import NoReturn

from anyshape.frontend.emitter import current
from anyshape.frontend.memory import Event
from anyshape.frontend.signals import Refusal


def refuse_stale_copies() -> None:
    _check_lists()
    events = current().events
    for given in (event for event in events if event.kind == "handed out"):
        changes = (e for e in events if e.kind == "changed" and e.holder == given.holder)
        if any(change.may_follow(given, -1) for change in changes):
            current().findings.retreat()
    for retyped in (event for event in events if event.kind == "retyped"):
        for event in events:
            if _shows_retyping(event, retyped):
                current().move_to(event.source)
                raise Refusal(
                    f"an array that may share memory with a view as another dtype is {event.kind}",
                    "write x.copy().view(dtype).copy(), so that neither shares with the other",
                )


def _shows_retyping(event: Event, retyped: Event) -> bool:
    source, copy = retyped.memory, retyped.holder
    if event.kind == "returned":
        return not source.is_own and event.memory.may_share_with(copy)
    if event.kind != "written" or not event.may_follow(retyped, -1):
        return False
    if event.memory is source and not event.may_follow(retyped, source.born):
        return False  # a new array is another one on the next iteration
    return event.memory.may_share_with(source) or event.memory.may_share_with(copy)


def _check_lists() -> None:
    """A growing list holds copies, where Python's holds the arrays. A write must not show that."""
    events = current().events
    writes = [event for event in events if event.kind == "written"]
    returned = [event.memory for event in events if event.kind == "returned"]

    def is_handed_on(read: Event) -> bool:
        is_kept = read.kind == "taken" and any(map(read.memory.may_share_with, returned))
        return is_kept or read.kind == "exported"

    for held in events:
        if held.kind not in ("listed", "taken"):
            continue
        reads = [e for e in events if e.holder is held.holder and e.kind != "listed"]
        if held.kind == "listed" and any(map(is_handed_on, reads)) and _is_shared(held):
            _hold_themselves(
                held, held, "a list that is handed to Python holds an array with another name"
            )
        for write in writes:
            if not write.memory.may_share_with(held.memory):
                continue
            if write.memory.born > held.time and not set(write.memory.loops) & set(held.loops):
                continue  # it was made after the last time that the list was used here
            since = held.holder.born
            if write.memory is held.memory:  # a new array is another one on the next iteration
                since = max(since, held.memory.born)
            shows = held.kind == "taken" or any(
                r.may_follow(write, held.holder.born) for r in reads
            )
            if shows and write.may_follow(held, since):
                cause = "this may write to an array that is also in a list that grows at run time"
                _hold_themselves(held, write, cause)


def _is_shared(listed: Event) -> bool:
    """Whether anything but one item of the list may be left with that memory."""
    memory = listed.memory
    names = (e for e in current().events if e.memory is memory and e.kind != "written")
    return memory.joined or memory.loops != listed.loops or any(e is not listed for e in names)


def _hold_themselves(held: Event, blamed: Event, cause: str) -> NoReturn:
    current().findings.link(held.holder.site)
    current().move_to(blamed.source)
    raise Refusal(
        cause, "append a copy of the array, and copy what you take out before changing it"
    )
