"""The exceptions that steer a trace. None of them leaves the frontend."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NoReturn


class PathEnded(BaseException):
    """The path being traced has jumped, returned or raised, so nothing follows on it."""


class Restart(BaseException):
    """The trace has learnt something that it needed from the start."""


class Emitted(BaseException):
    """Code that was tried as plain Python turned out to need run-time work."""


class Refusal(BaseException):
    """The program cannot be compiled. Not an `Exception`, so that no library swallows it."""

    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.advice = advice
        self.calls: list[tuple[Any, Any]] = []  # the user's that led to it, innermost first
        self.statement: Any = None  # the user's innermost one
        self.tested: list[frozenset[int]] = []  # the arguments behind each branch round it

    def anew(self) -> Refusal:
        """One that was made beforehand, without the places where it has been raised."""
        self.calls, self.statement, self.tested = [], None, []
        return self


class Consequence(Refusal):
    """The program uses a value that an earlier blocker has kept it from computing."""


class TooLarge(Refusal):
    """The program is past a limit, so tracing it again would take long and show nothing new."""


class NeedsUnrolling(Refusal):
    """A refusal that goes away if the enclosing loop is unrolled."""


class ListGrows(NeedsUnrolling):
    """A list changes its length at run time. `site` is where the program made it."""

    def __init__(self, cause: str, advice: str, site: Hashable) -> None:
        super().__init__(cause, advice)
        self.site = site


class NeedsLinks(ListGrows):
    """An object could do this if it lay in memory."""


class NeedsConstant(NeedsUnrolling):
    """A value must be known when compiling. `arguments` are the input leaves it depends on."""

    def __init__(self, what: str, arguments: frozenset[int], advice: str = "") -> None:
        super().__init__(f"{what} must be known when compiling", advice)
        self.arguments = arguments
        self.site: Hashable = None  # of a container that would not need it, if it lived at run time
        self.place: Any = None  # of an argument that would not need it, if it stayed in Python


def unsupported(what: str, advice: str = "") -> NoReturn:
    raise Refusal(
        f"{what} is not supported",
        advice or "write it with other NumPy functions or a loop, or do it outside the function",
    )
