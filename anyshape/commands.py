"""What the commands share: functions and specs given as text, and errors as one message."""

from __future__ import annotations

import ast
import importlib.util
import sys
import traceback
from pathlib import Path
from typing import Any

from anyshape.runtime.errors import Error, SpecError
from anyshape.runtime.specs import static

SPEC_HELP = (
    "one for each parameter: 'f32[rows, n]', int, float, complex, bool, None, 'static(-1)', or a "
    "tuple, list or dict of these in Python's syntax, with the array specs in quotes"
)


def describe_error(error: BaseException) -> str:
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    return f"{type(error).__name__}: {error}"


def read_spec(text: str) -> object:
    """Nested and static specs use Python's syntax, but are never run as Python."""

    def read(node: ast.expr) -> object:
        match node:
            case ast.Call(func=ast.Name("static"), args=[value], keywords=[]):
                return static(ast.literal_eval(value))
            case ast.Tuple(items):
                return tuple(map(read, items))
            case ast.List(items):
                return list(map(read, items))
            case ast.Dict(keys, items):
                pairs = zip(keys, items, strict=True)
                return {ast.literal_eval(key or ""): read(item) for key, item in pairs}
            case ast.Name() | ast.Subscript():
                return ast.unparse(node)
        return ast.literal_eval(node)

    if not text.strip().startswith(("static(", "(", "[", "{", "None")):
        return text
    try:
        return read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, TypeError, ValueError):
        raise SpecError(f"malformed spec {text!r}; give {SPEC_HELP}") from None


def find_function(reference: str) -> Any:
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name:
        raise Error(f"expected FILE.py:FUNCTION, but got {reference!r}")
    found = _import_file(Path(file))
    for part in name.split("."):
        if not hasattr(found, part):
            raise Error(f"{file} does not define `{name}`")
        found = getattr(found, part)
    return found


def _import_file(path: Path) -> object:
    """Imports the file as a module, with its folder on the path as for a script."""
    if not path.is_file():
        raise Error(f"{path}: no such file")
    spec = importlib.util.spec_from_file_location(path.stem, path.absolute())
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.absolute().parent))
    sys.modules.setdefault(spec.name, module)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == spec.origin]
        where = f"{path}{lines[-1] if lines else ''}"
        raise Error(f"{where}: importing it raised {type(error).__name__}: {error}") from None
    return module
