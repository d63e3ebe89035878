"""Compiled functions as Python callables. The calls themselves are in C: see `binding/`."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike

from anyshape.runtime import _native, gpu_settings
from anyshape.runtime._native import allocation_stats, thread_count
from anyshape.runtime.arguments import changed_object, convert_arguments, convert_result
from anyshape.runtime.artifact import Artifact, PathLike
from anyshape.runtime.errors import Error, SpecError
from anyshape.runtime.failures import make_exception
from anyshape.runtime.generation import Decoding, Options, Tokens
from anyshape.runtime.library import open_library
from anyshape.runtime.plan import make_plan
from anyshape.runtime.profile import Kernel, KernelTime, Profile
from anyshape.runtime.signature import Signature
from anyshape.runtime.targets import can_run, check_target

__all__ = ["Dispatcher", "Executable", "allocation_stats", "load", "thread_count"]

Hosts: TypeAlias = Mapping[str, Callable[..., object]]


class Executable(_native.Program):
    """A compiled function. Call it as you would the original, with arrays of any size.

    One built for another machine can be saved, but calling it raises `ArtifactError`. One for a
    GPU opens the driver when it is first called.
    """

    def __init__(
        self,
        artifact: Artifact,
        cache_hit: bool = False,
        errors: Mapping[str, type[BaseException]] | None = None,
        hosts: Hosts | None = None,
    ) -> None:
        """`errors` has the classes that the trace saw raised. Others are found by name."""
        if can_run(artifact.target):
            if not _native.configure_threads():
                raise Error(
                    "ANYSHAPE_THREADS must be a positive integer, "
                    f"but is {os.environ.get('ANYSHAPE_THREADS')!r}"
                )
            plan = make_plan(
                artifact.signature, artifact.weights, artifact.target.gpu, artifact.imports, hosts
            )
            gpu = artifact.target.gpu
            settings = (
                (gpu, gpu_settings.uses_graphs(), gpu_settings.cublaslt_paths(gpu)) if gpu else ()
            )
            super().__init__(open_library(artifact.library), plan, *settings)
        self.artifact = artifact
        self.cache_hit = cache_hit
        self._errors = errors or {}
        self._hosts = dict(hosts or {})

    @property
    def signature(self) -> Signature:
        return self.artifact.signature

    def save(self, path: PathLike) -> None:
        """Write an `.ash` file, which `anyshape.load` reads with only NumPy installed."""
        self.artifact.save(path)

    def generate(
        self,
        input_ids: ArrayLike,
        attention_mask: ArrayLike | None = None,
        **options: Unpack[Options],
    ) -> Tokens:
        """Each prompt and its new tokens, for a model that was compiled with `task="generate"`."""
        return self._decoding(input_ids, attention_mask, options).sequences()

    def stream(
        self,
        input_ids: ArrayLike,
        attention_mask: ArrayLike | None = None,
        **options: Unpack[Options],
    ) -> Iterator[Tokens]:
        """As `generate`, but gives the next token of each row as soon as that is chosen."""
        return self._decoding(input_ids, attention_mask, options).steps()

    def _decoding(self, ids: ArrayLike, mask: ArrayLike | None, options: Options) -> Decoding:
        if self.artifact.generation is None:
            raise Error(f'{self.signature.name} was not compiled with task="generate"')
        return Decoding(self, self.artifact.generation, ids, mask, options)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Call it once, and give the time of each kernel with its source lines."""
        kernels = [*self.artifact.kernels, Kernel("copies", [])]
        if self.artifact.abi_version < 2:
            kernels = [Kernel("all kernels (compile it again to tell them apart)", [])]
        timings = np.zeros((len(kernels), 2), np.int64)
        before, start = _native.device_activity(), time.perf_counter()
        result = self._profile(timings.data, args, kwargs)
        seconds = time.perf_counter() - start
        launches, waits, *_ = np.subtract(_native.device_activity(), before).tolist()
        timed = [
            KernelTime(kernel.text, kernel.lines, nanoseconds / 1e9, runs)
            for kernel, (nanoseconds, runs) in zip(kernels, timings.tolist(), strict=True)
        ]
        return Profile(timed if timed[-1].runs else timed[:-1], seconds, result, launches, waits)

    def __repr__(self) -> str:
        shown = f"{self.signature.name}.generate" if self.artifact.generation else self.signature
        return f"<anyshape.Executable {shown} for {self.artifact.target.name}>"

    def __reduce__(self) -> tuple[Callable[..., Executable], tuple[bytes, bool, Hosts]]:
        hosts = self.artifact.imports.host_functions() | self._hosts
        return _restore, (self.artifact.to_bytes(), self.cache_hit, hosts)

    def __copy__(self) -> Executable:
        return self

    def __deepcopy__(self, memo: object) -> Executable:
        return self

    # The binding calls the methods below, and only off its fast path.

    def _convert(self, args: tuple[object, ...], kwargs: dict[str, Any] | None) -> object:
        check_target(self.artifact.target)
        if self.artifact.generation and len(args) != len(self.signature.parameters):
            raise TypeError(f"{self.signature.name} generates text: call `generate` or `stream`")
        return convert_arguments(self.signature, args, kwargs or {}, self.artifact.target.gpu)

    def _convert_result(self, number: int, value: object) -> object:
        return convert_result(self.artifact.imports.calls[number], value)

    def _mismatch(self, args: tuple[object, ...], kwargs: dict[str, Any] | None) -> BaseException:
        captured = self.artifact.imports.captured
        return changed_object(self.signature, args, kwargs or {}, captured) or SpecError(
            f"{self.signature.name}(): an array that it captured has changed its shape or dtype "
            "since it was compiled, or a size in its signature overflows"
        )

    def _failure(self, status: int, site: int, values: tuple[int, ...]) -> BaseException:
        return make_exception(self.artifact.sites, status, site, values, self._errors)


class Dispatcher(_native.Dispatcher):
    """Calls the first of its variants that fits the arguments exactly, or else what `_miss` gives.

    `_add_variant(executable, assumptions, misfit)` adds one, which fits only while those hold, and
    unless it raises that class.
    """

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        raise NotImplementedError


def load(
    source: PathLike | bytes | bytearray | memoryview,
    *,
    mmap: bool = False,
    hosts: Hosts | None = None,
) -> Executable:
    """Load an `.ash` file, or its bytes. It holds native code: load only what you trust.

    With `mmap`, processes share the file's weights, and it must not be overwritten in place.
    `hosts` gives the functions that the program calls through `anyshape.host`, by their `__name__`.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        artifact = Artifact.from_bytes(source)
    elif isinstance(source, str | os.PathLike):
        artifact = Artifact.from_path(source, mmap)
    else:
        raise TypeError(f"load() takes a path or bytes, not {type(source).__name__}")
    check_target(artifact.target)
    return Executable(artifact, hosts=hosts)


def _restore(data: bytes, cache_hit: bool, hosts: Hosts | None = None) -> Executable:
    return Executable(Artifact.from_bytes(data), cache_hit, hosts=hosts)
