"""What the libraries offer to the interpreter: functions, methods, attributes and operators.

A library fills these tables, and the interpreter reads them. Neither imports the other.
"""

from __future__ import annotations

import importlib
import inspect
import operator
import pkgutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NoReturn, TypeVar

import numpy as np

from anyshape.frontend import merging
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import resolving
from anyshape.frontend.heap import Stateless
from anyshape.frontend.operators import Operator
from anyshape.frontend.signals import Refusal
from anyshape.frontend.values import Array, Choice, Data, Indexed, Memory, python_type

F = TypeVar("F", bound=Callable[..., Any])

_FAMILIES = ("emath", "fft", "linalg", "ma", "polynomial")
_HINTS = ("overwrite_", "workers", "lwork")


@dataclass(frozen=True, eq=False)
class Entry(Stateless):
    name: str
    function: Callable[..., Any]
    creates: bool = False  # emits IR even if all its arguments are known
    interpreted: bool = False  # written in plain NumPy, and traced as the user's code is
    settles: bool = True  # sees one option of a choice at a time

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if self.creates and keywords.get("device", "") in (None, "cpu"):
            del keywords["device"]
        if self.creates and keywords.get("like", "") is None:
            del keywords["like"]
        if not self.settles:
            return self._call(arguments, keywords)
        settled = tuple(map(_settled, arguments))
        keywords = {name: _settled(value) for name, value in keywords.items()}

        def call(*first: Any) -> Any:
            return resolving(lambda given: self._call(*given), ((*first, *settled[1:]), keywords))

        result = merging.for_items(call, settled[0]) if settled else call()
        return as_new(result) if self.creates and arguments and _is_list(arguments[0]) else result

    def _call(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if self.interpreted:
            try:
                inspect.signature(self.function).bind(*arguments, **keywords)
            except TypeError as error:
                self._refuse(error)
            return current().interpret(self.function, arguments, keywords)
        try:
            return self.function(*arguments, **keywords)
        except TypeError as error:
            if error.__traceback__ is not None and error.__traceback__.tb_next is None:
                self._refuse(error)
            raise

    def _refuse(self, error: TypeError) -> NoReturn:
        names = ", ".join(map(str, inspect.signature(self.function).parameters))
        problem = str(error).removeprefix(f"{self.function.__qualname__}() ")
        raise Refusal(
            f"`{self.name}` is not supported with these arguments ({problem})",
            f"it takes: {names}",
        ) from None


def _settled(value: Any, depth: int = 2) -> Any:
    """The dtype of a run-time list or range depends on its items, and on whether it has any."""
    if isinstance(value, Indexed):
        return value.settled()
    if type(value) not in (list, tuple) or not depth:
        return value
    items = [_settled(v, depth - 1) if python_type(v) in (list, tuple) else v for v in value]
    return value if all(map(operator.is_, items, value)) else type(value)(items)


def _is_list(value: Any) -> bool:
    return python_type(value) is list


def as_new(result: Any) -> Any:
    """For an array that is new on each path, which joining those has hidden."""
    memory = Memory("new")
    for option in result.options if isinstance(result, Choice) else [result]:
        if isinstance(option, Array) and option.memory.kind == "local":
            option.memory = memory
    return result


class ArraySyntax:
    """What Python's syntax does with arrays and run-time numbers."""

    unary: Callable[[Operator, Any], Any]
    binary: Callable[[Operator, Any, Any, bool], Any]  # the last says whether it is in place
    get_item: Callable[[Any, Any], Any]
    set_item: Callable[[Any, Any, Any], None]
    get_attribute: Callable[[Data, str], Any]
    set_shape: Callable[[Array, Any], None]
    ufunc: Callable[[np.ufunc, str], Entry]  # by the name of its method


ARRAYS = ArraySyntax()
FUNCTIONS: dict[Any, Entry] = {}
METHODS: dict[str, Entry] = {}
UFUNC_METHODS: dict[str, Entry] = {}
SUBSCRIPTS: dict[int, Entry] = {}  # by the id of an object such as `np.mgrid`
ATTRIBUTES: dict[str, Callable[[Any], Any]] = {}
FORMULAS: dict[tuple[str, str], Entry] = {}  # by the name of a ufunc and a kind of dtype
FOREIGN: dict[str, dict[str, Entry]] = {}  # by the name of a module or object, then of a function
PACKAGES: dict[str, Entry] = {}  # for any other function of a module, which is its first argument
BOX_ATTRIBUTES: dict[str, Entry] = {}  # by what a box holds. It takes the box and a name.
_ROUTINES: dict[str, str] = {}  # the full names of modules, by their last part


def add_routines(package: str) -> None:
    """Registers a package whose functions are traced as the user's are.

    Simple programs do without them, so its modules are imported when a look-up first fails.
    """
    for module in pkgutil.iter_modules(sys.modules[package].__path__):
        assert module.name not in _ROUTINES
        _ROUTINES[module.name] = f"{package}.{module.name}"
    load_everything.cache_clear()


@cache
def load_everything() -> None:
    for module in _ROUTINES.values():
        importlib.import_module(module)


def is_routine(function: Callable[..., Any]) -> bool:
    """Whether a function of ours is to be traced. The model importers have routines too."""
    return ".routines." in function.__module__ or function.__module__ in _ROUTINES.values()


def find(table: dict[Any, Entry], key: Any) -> Entry | None:
    if key not in table:
        load_everything()
    return table.get(key)


def _is_in(home: str, name: str, function: Any) -> bool:
    """`home` names a module, or an object in one, such as `scipy.stats.norm`."""
    if home in sys.modules:
        return getattr(sys.modules[home], name, None) is function
    module, _, last = home.rpartition(".")
    owner = getattr(function, "__self__", function)
    return owner is not None and getattr(sys.modules.get(module), "__dict__", {}).get(last) is owner


def _as_scipy_takes(function: Any, entry: Entry, /, *arguments: Any, **keywords: Any) -> Any:
    """Our code need not name an argument that is left at its default, or that is only a hint."""
    theirs, ours = inspect.signature(function), inspect.signature(entry.function).parameters
    if any(each.kind is each.VAR_POSITIONAL for each in theirs.parameters.values()):
        return entry(*arguments, **keywords)
    try:
        given = theirs.bind(*arguments, **keywords).arguments
    except TypeError as error:
        raise TypeError(f"{function.__name__}(): {error}") from None
    named: dict[str, Any] = {}
    for name, value in given.items():
        default = theirs.parameters[name].default
        is_idle = name.startswith(_HINTS) or (type(value) is type(default) and value == default)
        if theirs.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            named |= value
        elif name in ours or not is_idle:
            named[name] = value
    return entry(named.pop(next(iter(given))), **named)


def find_foreign(function: Any) -> Entry | None:
    """The code for a function from outside NumPy, if the program has imported its module."""
    load_everything()
    name = getattr(function, "__name__", "__call__")
    for home, entries in FOREIGN.items():
        if name in entries and _is_in(home, name, function):
            own, is_method = entries[name], inspect.ismethod(function)
            if (
                home.startswith("scipy.")
                and inspect.isfunction(inspect.unwrap(function))
                and not is_method
            ):
                return Entry(own.name, partial(_as_scipy_takes, function, own), settles=False)
            return own
    path = str(getattr(function, "__module__", None) or "").split(".")
    prefixes = (".".join(path[:count]) for count in range(len(path), 0, -1))
    entry = next(filter(None, map(PACKAGES.get, prefixes)), None)
    return entry and Entry(name, partial(entry, function), settles=False)


def unlisted(path: str, shown: str, settles: bool = True) -> Entry:
    """A routine that is in no table, by "module.function". Errors call it by the name `shown`."""
    module, name = path.split(".")
    code = getattr(importlib.import_module(_ROUTINES[module]), name)
    return Entry(shown, code, interpreted=True, settles=settles)


def list_routine(name: str) -> Entry:
    return unlisted(f"list_methods.{name}", f"list.{name}", settles=False)


def if_present(name: str) -> list[Any]:
    """A function that only the later releases of NumPy 2 have."""
    return [getattr(np, name)] if hasattr(np, name) else []


def numpy_name(function: Any) -> str:
    path = str(getattr(function, "__module__", "")).replace("_scimath_impl", "emath").split(".")
    family = [part for part in path[:3] if part in _FAMILIES][:1]
    return ".".join(["np", *family, getattr(function, "__name__", type(function).__name__)])


def implements(
    *functions: Any, method: str = "", creates: bool = False, interpreted: bool = False
) -> Callable[[F], F]:
    """Registers the code of NumPy functions, and of the array methods named in `method`."""

    def register(code: F) -> F:
        for function in functions:
            FUNCTIONS[function] = Entry(numpy_name(function), code, creates, interpreted)
        for name in method.split():
            METHODS[name] = Entry(f".{name}()", code, creates, interpreted)
        return code

    return register


def routine(*functions: Any, method: str = "", creates: bool = False) -> Callable[[F], F]:
    return implements(*functions, method=method, creates=creates, interpreted=True)


def formula(kinds: str) -> Callable[[F], F]:
    """Registers plain NumPy as the ufunc that it is named after, for these kinds of dtype."""

    def register(code: F) -> F:
        for kind in kinds:
            FORMULAS[code.__name__, kind] = Entry(f"np.{code.__name__}", code, interpreted=True)
        return code

    return register


def on_host(module: str, name: str) -> Callable[[F], F]:
    """As `foreign`, for code that is not traced, since it only makes a host call."""

    def register(code: F) -> F:
        FOREIGN.setdefault(module, {})[name] = Entry(f"{module}.{name}", code, settles=False)
        return code

    return register


def attributes_of(holds: str) -> Callable[[F], F]:
    def register(code: F) -> F:
        BOX_ATTRIBUTES[holds] = Entry(holds, code, interpreted=True, settles=False)
        return code

    return register


def in_package(*modules: str, interpreted: bool = False) -> Callable[[F], F]:
    def register(code: F) -> F:
        for module in modules:
            PACKAGES[module] = Entry(module, code, interpreted=interpreted, settles=False)
        return code

    return register


def foreign(module: str, name: str = "", settles: bool = True) -> Callable[[F], F]:
    def register(code: F) -> F:
        known = name or code.__name__
        FOREIGN.setdefault(module, {})[known] = Entry(
            f"{module}.{known}", code, interpreted=True, settles=settles
        )
        return code

    return register
