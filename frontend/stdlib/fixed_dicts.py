"""Dicts in memory whose keys are text and never change, so that each value has its own type."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import StandIn


class FixedDict(StandIn):
    kind = dict
    site: tuple[str, ...]  # its keys

    def __len__(self) -> int:
        return len(self.site)

    def __iter__(self) -> Iterator[str]:
        return iter(self.site)

    def __contains__(self, key: Any) -> bool:
        return key in self.site

    def __getitem__(self, key: Any) -> Any:
        if key not in self.site:
            raise KeyError(key)
        return getattr(self, f"_{key}")

    def get(self, key: Any, default: Any = None, /) -> Any:
        return self[key] if key in self.site else default

    def __setitem__(self, key: Any, value: Any) -> None:
        if key not in self.site:
            unsupported("a new key in a dict that a container at run time holds")
        setattr(self, f"_{key}", value)

    def update(self, given: Any = (), /, **named: Any) -> None:
        for key, value in dict(given, **named).items():
            self[key] = value

    def keys(self) -> Any:
        return dict.fromkeys(self.site).keys()

    def values(self) -> Iterator[Any]:
        return (self[key] for key in self.site)

    def items(self) -> Iterator[Any]:
        return ((key, self[key]) for key in self.site)

    def copy(self) -> Any:
        return {key: self[key] for key in self.site}

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Mapping) and len(other) == len(self)
        return is_alike and all(key in other and self[key] == other[key] for key in self.site)  # type: ignore[operator, index]

    def __ne__(self, other: object) -> bool:
        return not self == other
