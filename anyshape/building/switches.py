"""Environment variables that are on or off."""

from __future__ import annotations

import os

from anyshape.runtime.errors import Error

_MEANINGS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("", "0", "false", "no", "off"), False),
}


def switch_or_text(name: str) -> bool | str:
    setting = os.environ.get(name, "")
    return _MEANINGS.get(setting.strip().lower(), setting)


def is_on(name: str) -> bool:
    if isinstance(setting := switch_or_text(name), str):
        raise Error(f"{name} must be 1 or 0 (or true or false), but is {setting!r}")
    return setting
