"""Where `compile` and `jit` get their code: the local cache, then a server or a local build."""

from __future__ import annotations

import os
from contextlib import closing
from typing import TYPE_CHECKING

from anyshape.building import builds
from anyshape.building.builds import Options, cache_key
from anyshape.building.cache.disk import DiskCache
from anyshape.building.dependencies import importing_compiler
from anyshape.building.entries import decode_entry, encode_entry
from anyshape.building.switches import switch_or_text
from anyshape.passes.build_result import BuildResult

if TYPE_CHECKING:
    from anyshape.service.connection import Connection


def build_or_fetch(text: str, options: Options) -> tuple[BuildResult, bool]:
    """The result, and whether it came from a cache."""
    cache, key = DiskCache.from_environment(), cache_key(text, options)
    entry = cache.get(key)
    if entry is not None and (built := decode_entry(entry, key)) is not None:
        return built, True
    if address := os.environ.get("ANYSHAPE_SERVER"):
        built, cache_hit = _ask(address, text, options)
    else:
        built, cache_hit = builds.build(text, options), False
    cache.put(key, encode_entry(built, key))
    return built, cache_hit


def connect(address: str, timeout: float | None = None, waits: bool = False) -> Connection:
    """With the token and the TLS settings of the environment."""
    with importing_compiler():
        from anyshape.service.connection import Connection
    return Connection(
        address,
        token=os.environ.get("ANYSHAPE_TOKEN") or None,
        tls=switch_or_text("ANYSHAPE_TLS"),
        timeout=timeout,
        waits=waits,
    )


def _ask(address: str, text: str, options: Options) -> tuple[BuildResult, bool]:
    # Closed after each compile, since the caller may fork and gRPC's threads would not follow.
    with closing(connect(address)) as connection:
        return connection.build(text, options)
