"""Bounds the bytes of the requests that a server holds, and gives their memory back afterwards."""

from __future__ import annotations

import asyncio
import ctypes
import gc
from collections import deque

SMALL_BYTES = 1 << 16  # a request of this size is not counted: the limit on calls bounds those

_LARGE_BYTES = 1 << 20
_M_MMAP_THRESHOLD = -3
_TRIM_SECONDS = 0.25


class Budget:
    """Calls get their shares in the order in which they asked."""

    def __init__(self, size: int) -> None:
        self.size = self._free = size
        self._waiting: deque[tuple[Share, int, asyncio.Future[None]]] = deque()
        self._is_trim_due = False
        self._libc = ctypes.CDLL(None)
        # glibc would raise this at each large free, and then keep such blocks for itself.
        self._libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)

    async def reserve(self, share: Share, size: int) -> None:
        """Waits until there is room."""
        if size > SMALL_BYTES:
            turn = asyncio.get_running_loop().create_future()
            self._waiting.append((share, size, turn))
            self._admit()
            await turn

    def resize(self, share: Share, size: int) -> bool:
        """False if there is no room now."""
        size *= size > SMALL_BYTES
        if size - share.size > self._free:
            return False
        self._free -= size - share.size
        share.size = size
        self._admit()
        return True

    def release(self, share: Share) -> None:
        if share.size >= _LARGE_BYTES and not self._is_trim_due:
            self._is_trim_due = True
            asyncio.get_running_loop().call_later(_TRIM_SECONDS, self._trim)
        self.resize(share, 0)

    def _admit(self) -> None:
        while self._waiting:
            share, size, turn = self._waiting[0]
            if not turn.cancelled():
                if size > self._free:
                    return
                self._free -= size
                share.size = size
                turn.set_result(None)
            self._waiting.popleft()

    def _trim(self) -> None:
        self._is_trim_due = False
        gc.collect()  # the traceback of a failure holds its request, in a cycle
        self._libc.malloc_trim(0)


class Share:
    """What one call holds of a budget."""

    size = 0
