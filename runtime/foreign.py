"""Whether an argument that is not of a plain type gives the answer that a plain one would.

A program is traced on NumPy's arrays and Python's own numbers and containers. Each parameter lists
the operations that may reach it: the names of attributes and special methods, `name(...)` for a
method that is given arguments, `np.name` for a function that may defer to a method, and these:

    type        its class is asked for              isinstance  it is tested for being an array
    promotion   operands or result differ in dtype  result      an array is returned
    items       it is indexed or iterated over      sequence    it is repeated, joined or compared
    unknown     it goes to code without source      used        anything else

The list is empty for an argument that only goes through `np.asarray`, and for a model's.
"""

from __future__ import annotations

import array
import enum
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from anyshape.runtime.borrowing import packages_of
from anyshape.runtime.errors import SpecError
from anyshape.runtime.signature import Signature

_HOOKS = ("__array_ufunc__", "__array_function__")
_SUBCLASS_HOOKS = (*_HOOKS, "__array_wrap__", "__getattr__")
# What a subclass may define without changing what a program computes from it.
_HARMLESS = frozenset(dir(object)).difference(
    f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "getattribute")
) | {"__getnewargs__", "__class_getitem__", "__array_finalize__", "__setstate__", "__dict__"}
_UNIVERSAL = frozenset({"shape", "ndim", "np.shape", "np.ndim", "__missing__", "result", "used"})
_WORDS = frozenset({"isinstance", "promotion", "result", "items", "sequence", "unknown", "used"})
_TENSOR_LIBRARIES = ("torch", "jax", "jaxlib")
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_READS = {"__getitem__", "__iter__"}
_WRITES = {"__setitem__", *(f"__i{name}__" for name in _OPERATORS.split())}
_METHODS = "sum mean prod all any argmax argmin reshape ravel clip conj item tolist"
# On a tensor these give NumPy's answer, if they give one at all.
_SAME_ON_TENSORS = {
    *("T", "real", "imag", "max", "min", "items", "sequence", *_READS, *_WRITES),
    *(f"__{name}__" for name in f"{_OPERATORS} neg pos abs invert lt le gt ge eq ne".split()),
    *(name + given for name in _METHODS.split() for given in ("", "(...)")),
}
# A program for a GPU is NumPy's even where a tensor lacks that, but these would mislead.
_OTHER_ON_TORCH = frozenset(
    name + given
    for name in ("std", "var", "sort", "repeat", "nonzero", "transpose")
    for given in ("", "(...)")
)


def require_like_ndarray(value: Any, operations: Collection[str] | None, subject: str) -> None:
    """`operations` is None for an artifact from before they were recorded."""
    kind = type(value)
    if kind is np.ndarray or (operations is not None and not operations):
        return
    if isinstance(value, np.generic):
        return require_plain(value, operations, subject)
    if operations is None:
        found = next((hook for hook in _HOOKS if _is_own(kind, hook)), None)
    elif isinstance(value, np.ndarray):
        found = _difference_of_subclass(value, operations)
    else:
        found = _difference_of_other(value, set(operations) - _UNIVERSAL)
    if found is not None:
        raise SpecError(
            f"{subject} is a {kind.__name__}, and the program is compiled for NumPy's arrays: "
            f"{_explained(found)}. Pass np.asarray() of it if NumPy's meaning is the one you want"
        )


def unfit_libraries(signature: Signature) -> dict[str, str]:
    """The libraries whose arrays on a GPU the program cannot take, each with the reason."""
    operations = (name for each in signature.parameters for name in each.operations or ())
    if not (found := min(_OTHER_ON_TORCH.intersection(operations), default=None)):
        return {}
    return {"torch": f"{_explained(found)}; write np.{_attribute_behind(found)} in the program"}


def _explained(operation: str) -> str:
    return {
        "type": "the program asks for its class",
        "isinstance": "the program asks for its class",
        "promotion": "its own rules for mixing dtypes would be ignored",
        "items": "its items are Python's numbers, and not NumPy's",
        "sequence": "`*`, `+` and comparisons treat it as a sequence",
        "unknown": "its own operators and methods would be ignored",
    }.get(operation, f"its own `{_attribute_behind(operation)}` would be ignored")


def _attribute_behind(operation: str) -> str:
    return operation.removeprefix("np.").removesuffix("(...)")


def _is_own(kind: type, name: str) -> bool:
    found = getattr(kind, name, None)
    return found is not None and found is not getattr(np.ndarray, name, None)


def _difference_of_subclass(value: Any, operations: Collection[str]) -> str | None:
    kind = type(value)
    bases = [base for base in kind.__mro__ if base not in (*np.memmap.__mro__, np.recarray)]
    own = {name for base in bases for name in vars(base)}
    overridden = (own - _HARMLESS) & {*_SUBCLASS_HOOKS, *dir(np.ndarray)}
    if overridden:
        return min(overridden, key=lambda name: (name not in _HOOKS, name))
    if "result" in operations and "__array_finalize__" in own:  # it would carry something along
        return "__array_finalize__"
    names = (name for name in operations if name not in _WORDS and not hasattr(np.ndarray, name))
    return next((name for name in names if name == "type" or hasattr(value, name)), None)


def _difference_of_other(value: Any, operations: set[str]) -> str | None:
    kind = type(value)
    if asked := operations & {"type", "isinstance"}:
        return min(asked)
    if kind in (array.array, bytearray, memoryview):
        has_python_items = np.asarray(value).dtype in (np.float64, np.int64)
        return min(
            operations & ({"sequence"} if has_python_items else {"sequence", "items"}), default=None
        )
    if hooks := [hook for hook in _HOOKS if hasattr(kind, hook)]:
        return hooks[0]
    if isinstance(getattr(value, "dtype", None), np.dtype):
        operations -= {"dtype", "size", "np.size"}
    if set(packages_of(kind)).intersection(_TENSOR_LIBRARIES):
        if operations & _READS and operations & _WRITES:  # an element is a view, and not a copy
            return "__getitem__"
        deferring = {name for name in operations if name.startswith("np.")}
        operations -= _SAME_ON_TENSORS | (deferring - {"np.nonzero", "np.size"})
        if flagged := operations & {"promotion", "unknown"}:
            return min(flagged)
    elif "unknown" in operations:
        operations |= set(dir(np.ndarray)) - _HARMLESS - _UNIVERSAL
        operations = {name for name in operations if not name.startswith(("__array", "__dlpack"))}
    names = {name: _attribute_behind(name) for name in operations - _WORDS}
    reflected = {name: f"__r{name[2:]}" for name in operations if name.startswith("__")}
    is_own = (name for name, own in (*names.items(), *reflected.items()) if _has(value, own))
    return min(is_own, default=None)


def _has(value: object, name: str) -> bool:
    if not name.startswith("__"):
        return hasattr(value, name)
    return any(name in vars(base) for base in type(value).__mro__[:-1])


def require_plain(value: object, operations: Collection[str] | None, subject: str) -> None:
    """A number or a container is passed as a plain one, which would drop a subclass's operators."""
    kind = type(value)
    if (
        isinstance(value, Mapping)
        and hasattr(kind, "__missing__")
        and "__missing__" in (operations or ())
    ):
        raise SpecError(
            f"{subject} is a {kind.__name__}, and the program reads a key that it may lack; "
            "pass a plain dict with that key"
        )
    plain = (base for base in kind.__mro__ if base.__module__ in ("builtins", "numpy"))
    base = next(plain)
    if base in (object, kind) or isinstance(value, enum.Enum):
        return
    fields = set(getattr(value, "_fields", ()))  # a named tuple may have a `count`
    for each in kind.__mro__:
        changed = sorted((vars(each).keys() & dir(base)) - _HARMLESS - fields)
        if changed and each.__module__ not in ("builtins", "collections", "numpy"):
            raise SpecError(
                f"{subject} is a {kind.__name__}, whose own `{changed[0]}` would be ignored; "
                f"pass a plain {base.__name__}"
            )
