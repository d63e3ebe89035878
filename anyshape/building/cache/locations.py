"""From the value of `--cache` to a cache."""

from __future__ import annotations

from anyshape.building.cache.disk import DiskCache
from anyshape.building.cache.interface import Cache, OnError, ignore_error
from anyshape.building.dependencies import importing_compiler
from anyshape.runtime.errors import Error


def open_cache(location: str | None, on_error: OnError = ignore_error) -> Cache:
    """`location` is a folder, `s3://BUCKET/PREFIX`, or None for the user's own folder."""
    if location is None or "://" not in location:
        return DiskCache.from_environment(location, on_error)
    if not location.startswith("s3://"):
        raise Error(f"a cache is a folder or s3://BUCKET/PREFIX, but got {location!r}")
    with importing_compiler():
        from anyshape.building.cache.s3 import S3Cache
    return S3Cache(location, on_error)
