"""Deep copies of containers that change at run time."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.runtime.errors import UnsupportedError


def deep_copy(container: Any, deeper: Any, /) -> Any:
    if isinstance(container, list):
        return [deeper(item) for item in container]
    if isinstance(container, set):
        return set(list(container))  # noqa: C414, since that decides its order
    found = container.copy()
    for key in container if isinstance(container, dict) else range(len(container)):
        found[key] = deeper(container[key])
    return found


def require_distinct(addresses: Any, /) -> None:
    ordered = np.sort(addresses.numbers())
    if (ordered[1:] == ordered[:-1]).any():
        raise UnsupportedError(
            "copy.deepcopy has met one list, object or array twice; copy those parts by hand"
        )
