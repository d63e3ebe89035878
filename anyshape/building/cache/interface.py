"""What every cache offers."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

KEY = re.compile(r"[0-9a-f]{64}")
ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.entry")

OnError: TypeAlias = Callable[[str, Exception], None]  # told what was tried, and why it failed


class Usage(NamedTuple):
    entries: int
    size: int


class Claim(Protocol):
    """One process's bid to be the only one that builds a key. No method fails: if the store is out
    of order, everyone gets the claim."""

    def is_free(self) -> bool: ...

    def take(self) -> bool:
        """Whether to build. The claim is then held until its release, or this process's death."""

    def release(self) -> None:
        """May be called from any thread, whether or not the claim was taken."""


class Unopposed:
    """The claim of a store that does not arbitrate."""

    def is_free(self) -> bool:
        return True

    def take(self) -> bool:
        return True

    def release(self) -> None:
        pass


class Cache(Protocol):
    """Bytes by key, for any number of threads and processes. A reader sees a write whole or not
    at all. `get`, `has` and `put` never fail: a store that is out of order acts as an empty one.
    """

    @property
    def max_bytes(self) -> int | None: ...

    def get(self, key: str) -> bytes | None: ...

    def has(self, key: str) -> bool: ...

    def put(self, key: str, data: bytes) -> None: ...

    def claim(self, key: str, seconds: float) -> Claim:
        """`seconds` is how long it outlasts a holder that dies."""

    def usage(self) -> Usage: ...

    def clear(self) -> Usage:
        """Removes the entries and nothing else, and returns what they took."""


def entry_name(key: str, kind: str = "entry") -> str:
    if not KEY.fullmatch(key):
        raise ValueError("a key is 64 lowercase hexadecimal digits")
    return f"{key}.{kind}"


def ignore_error(action: str, error: Exception) -> None:
    """For a local compile, which a failing cache only makes slower."""
