"""Writes `docs/functions.md` from the frontend's registry. Run it from the repository's root."""

from __future__ import annotations

import cmath
import importlib
import inspect
import math
import re
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.frontend import registry
from anyshape.frontend.numbers import MIRRORED
from anyshape.frontend.numpy import formulas
from anyshape.frontend.python.handlers import HANDLERS

_KINDS = {"b": "bool", "i": "signed", "u": "unsigned", "f": "float", "c": "complex"}
_INTRODUCTION = """\
# Functions that compile

`tools/list_functions.py` writes this page from the code, and a test compares each row with the
original. An argument that is not listed is refused by name. Other names for the same object, such
as `np.concat` or `np.asin`, work too. [The language](language.md) has the rules and differences,
and what compiles beyond this table.
"""


class Row(NamedTuple):
    name: str
    details: str


def _arguments(entry: registry.Entry, skipped: int = 0) -> str:
    parameters = list(inspect.signature(entry.function).parameters.values())[skipped:]
    stars: dict[Any, str] = {
        inspect.Parameter.VAR_POSITIONAL: "*",
        inspect.Parameter.VAR_KEYWORD: "**",
    }
    return ", ".join(f"`{stars.get(each.kind, '')}{each.name}`" for each in parameters)


def _public_name(function: Any) -> str:
    name = function.__name__
    for module in (np, np.linalg, np.fft, np.polynomial.polynomial, np.lib.stride_tricks):
        if getattr(module, name, None) is function:
            return f"{module.__name__.replace('numpy', 'np')}.{name}"
    raise LookupError(f"{function!r} is in none of NumPy's public modules")


def ufunc_kinds() -> dict[str, str]:
    """For each elementwise ufunc, the kinds of dtype whose loops in NumPy we have."""
    found = {}
    for ufunc in {each for each in vars(np).values() if isinstance(each, np.ufunc)}:
        name = ufunc.__name__
        row = ELEMENTWISE.get(f"ash.{MIRRORED.get(name, name)}")
        ours = (row.kinds if row else "") + formulas.FORMULAS_ON_TENSORS.get(name, ("", None))[0]
        ours += "".join(kind for known, kind in registry.FORMULAS if known == name)
        theirs = {np.dtype(loop[0]).kind for loop in ufunc.types}
        if kinds := "".join(kind for kind in _KINDS if kind in ours and kind in theirs):
            found[name] = kinds
    return found


def sections() -> dict[str, tuple[str, list[Row]]]:
    """By title, the heading of the second column and the rows."""
    importlib.import_module("anyshape.frontend.trace")  # which registers every library
    registry.load_everything()
    functions = [Row(_public_name(f), _arguments(e)) for f, e in registry.FUNCTIONS.items()]
    ufuncs = [
        Row(f"np.{name}", ", ".join(map(_KINDS.__getitem__, kinds)))
        for name, kinds in ufunc_kinds().items()
    ]
    of_ufuncs = [Row(f".{name}", _arguments(e, 1)) for name, e in registry.UFUNC_METHODS.items()]
    methods = [Row(f".{name}", _arguments(e, 1)) for name, e in registry.METHODS.items()]
    methods = [row for row in methods if row.name != ".__array_wrap__"]  # for NumPy's own code
    attributes = [Row(f".{name}", "") for name in (*registry.ATTRIBUTES, "dtype", "ndim")]
    others = [
        Row(entry.name.replace("numpy.", "np."), _arguments(entry))
        for module, entries in registry.FOREIGN.items()
        for entry in entries.values()
        if module not in ("builtins", "os.path", "pprint", "random", "warnings")
        and not re.search(r"\._|\.ma\.|polyutils", entry.name)  # for the libraries' own code
        and entries.get("__call__", entry) is entry  # a distribution stands for its methods
    ]
    others = [Row(row.name.removesuffix(".__call__"), row.details) for row in others]
    others += [
        Row(f"{module.__name__}.{name}", "")
        for module in (math, cmath)
        for name, function in vars(module).items()
        if callable(function) and function in HANDLERS
    ]
    return {
        "NumPy's functions": ("Arguments", functions),
        "Ufuncs": ("Loops", ufuncs),
        "Methods of ufuncs": ("Arguments", of_ufuncs),
        "Methods of arrays and numbers": ("Arguments", methods),
        "Attributes": ("", attributes),
        "Other functions": ("", others),
    }


def page() -> str:
    lines = [_INTRODUCTION]
    for title, (heading, rows) in sections().items():
        lines.append(f"## {title}\n")
        if heading:
            lines += [f"|Name|{heading}|", "|---|---|"]
            lines += [f"|`{name}`|{details}|" for name, details in sorted(rows)]
        else:
            lines += textwrap.wrap(", ".join(f"`{row.name}`" for row in sorted(rows)), 100)
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path("docs/functions.md").write_text(page())
