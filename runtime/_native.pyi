from typing import Any, TypeAlias

import numpy as np

from anyshape.runtime.assumptions import Assumption
from anyshape.runtime.plan import Plan

ABI_VERSION: int
MISSING: object

_Place: TypeAlias = tuple[bool, int, int]  # whether it is simulated, a device or -1, and a stream

class Program:
    def __init__(
        self,
        library: object,
        plan: Plan,
        gpu: str = "",
        uses_graphs: bool = False,
        cublaslt_paths: bytes = b"",
        /,
    ) -> None: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def _accepts(self, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> bool: ...
    def _profile(
        self, timings: memoryview, args: tuple[Any, ...], kwargs: dict[str, Any], /
    ) -> Any:
        """Calls, and adds nanoseconds and runs to a pair of words for each kernel and one more."""

class Dispatcher:
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def _add_variant(
        self, executable: Program, assumptions: tuple[Assumption, ...], misfit: type | None = ..., /
    ) -> None: ...
    def _clear_variants(self) -> None: ...

def all_hold(assumptions: tuple[Assumption, ...], /) -> bool: ...
def allocation_stats(reset: bool = False) -> dict[str, int]:
    """Counters for the calls that have ended, and the results that still live.

    `live_buffers`, `live_bytes`, `total_buffers`, `total_bytes`, `peak_bytes`, `cached_bytes`
    (freed, and kept for reuse) and `unreleased_buffers` (left behind by a successful call, which
    is a fault of its code). `reset` restarts the totals and the peak after reading them.

    They count arrays on a GPU too. `device_bytes` is all that is in use there now, with weights
    and copies of arguments, and `device_cached_bytes` is kept there for reuse.
    """

def configure_threads() -> bool: ...
def cpu_features() -> list[str]: ...
def open_library(path: str, /) -> object: ...
def thread_count() -> int: ...
def device_activity() -> tuple[int, int, int, int]:
    """This thread's launches, waits for a device, replays of graphs and products in cuBLASLt."""

def release_device_memory() -> None: ...
def upload(place: _Place, data: memoryview, /) -> tuple[object, int, int]:
    """The owner of the copy, its address, and its device."""

def download(place: _Place, address: int, target: memoryview, /) -> None: ...
def share_with_stream(place: _Place, owner: object, stream: int, /) -> None:
    """Make `stream`, unless it is -1, wait for the place's, and mark the memory as shared."""

def describe_capsule(capsule: object, /) -> tuple[str, int, tuple[int, ...], int]:
    """The dtype's kind ("?" if NumPy has none), its bits, the shape and the address."""

def make_capsule(
    owner: object,
    address: int,
    byte_offset: int,
    device: tuple[int, int],
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    writeable: bool,
    is_versioned: bool,
    /,
) -> object: ...
