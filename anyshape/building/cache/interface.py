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


class Cache(Protocol):
    """Bytes by key, for any number of threads and processes. A reader sees a write whole or not
    at all. `get`, `has` and `put` never fail: a store that is out of order acts as an empty one.
    """

    @property
    def max_bytes(self) -> int | None: ...

    def get(self, key: str) -> bytes | None: ...

    def has(self, key: str) -> bool: ...

    def put(self, key: str, data: bytes) -> None: ...

    def usage(self) -> Usage: ...

    def clear(self) -> Usage:
        """Removes the entries and nothing else, and returns what they took."""


def entry_name(key: str) -> str:
    if not KEY.fullmatch(key):
        raise ValueError("a key is 64 lowercase hexadecimal digits")
    return f"{key}.entry"


def ignore_error(action: str, error: Exception) -> None:
    """For a local compile, which a failing cache only makes slower."""
