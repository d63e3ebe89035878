"""Who wrote a function or a class, which decides whether it is interpreted, run or refused."""

from __future__ import annotations

import abc
import collections
import sys
import typing
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import numpy as np

from anyshape.frontend.registry import numpy_name
from anyshape.frontend.signals import Refusal
from anyshape.runtime.constants import IMMUTABLE_TYPE
from anyshape.runtime.packages import LIBRARIES, is_known

# Code that may run while compiling: it reads nothing but its arguments, and changes nothing else.
_PURE_MODULES = """
    array base64 binascii bisect cmath collections colorsys contextlib copy dataclasses
    decimal difflib enum fractions functools graphlib hashlib heapq itertools json keyword math
    numbers operator re statistics string struct textwrap types typing unicodedata zlib
    numpy._core numpy.dtypes numpy.exceptions numpy.fft numpy.lib numpy.linalg numpy.polynomial
    scipy._lib scipy.constants scipy.fft scipy.integrate._quadrature scipy.linalg scipy.ndimage
    scipy.signal scipy.spatial.distance scipy.special
"""
_PURE_BUILTINS = """
    abs all any ascii bin callable chr divmod format hash hex isinstance issubclass iter len max min
    next oct ord pow repr round sorted sum
"""
# The exceptions among those modules, by the name of a function, a class or a module.
_IMPURE = """
    samples kde_random getcontext setcontext localcontext Context file_digest get_type_hints
    load save savez savez_compressed loadtxt savetxt genfromtxt fromfile fromregex tofile memmap
    seterr geterr seterrcall geterrcall setbufsize getbufsize set_printoptions get_printoptions
    printoptions set_default_printstyle datetime64 frompyfunc info show_config show_runtime dump
    get_include DataSource _npyio_impl _format_impl _datasource _utils_impl set_workers get_workers
    set_backend set_global_backend register_backend skip_backend cache_clear cache_info qmc_quad
"""
_POLYNOMIALS = ("numpy.lib._polynomial_impl", "numpy.polynomial.")
_BORROWED = ("numpy.lib._", "numpy.linalg._linalg", "scipy.", *_POLYNOMIALS)
_PURE, _BUILTINS, _EXCEPTIONS = (
    frozenset(text.split()) for text in (_PURE_MODULES, _PURE_BUILTINS, _IMPURE)
)
_SLOTS = ("__init__", "__getattribute__", "__setattr__", "__call__")
_MARKERS: tuple[Any, ...] = (abc.ABC, typing.Generic, typing.Protocol)
# Standard code that only calls on the user's own methods.
_MIXINS = (collections.UserDict, collections.UserList)
_ORDERINGS = frozenset(
    f"_{a}_from_{b}" for a in ("lt", "le", "gt", "ge") for b in ("lt", "le", "gt", "ge")
)


def is_ours(module: str | None) -> bool:
    return (module or "").startswith(("anyshape.frontend.", "anyshape.dialect."))


def is_installed(file: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(PurePath(file).parts)


def is_borrowed(module: str | None) -> bool:
    """Whether NumPy's or SciPy's Python in this module is traced, where we have no code for it."""
    return (module or "").startswith(_BORROWED)


def is_traceable(function: FunctionType) -> bool:
    """Whether it is such code of a pure module. Unlike running it, tracing sees what it wraps."""
    is_excepted = _EXCEPTIONS.intersection([function.__name__, *_module_of(function).split(".")])
    return is_library(function) and _is_public(_module_of(function)) and not is_excepted


def is_library(function: FunctionType) -> bool:
    """Whether it is traced at its caller's line, and taken never to change."""
    module = function.__globals__.get("__name__")
    return is_ours(module) or is_borrowed(module) or module == "anyshape.runtime.errors"


def _module_of(thing: Any) -> str:
    kind = type(thing)
    if issubclass(kind, ModuleType):
        return str(thing.__name__)
    if kind is FunctionType:
        name = str(thing.__globals__.get("__name__"))
        return "collections" if name.startswith("namedtuple_") else name
    if kind is MethodType:
        return _module_of(thing.__func__)
    if issubclass(kind, type):
        return str(thing.__module__)
    if not kind.__flags__ & IMMUTABLE_TYPE and not kind.__name__.startswith("cython_function"):
        return str(kind.__module__)
    if (owner := getattr(thing, "__self__", None)) is not None:
        return _module_of(owner if isinstance(owner, ModuleType) else native_base(owner))
    if (defining := getattr(thing, "__objclass__", None)) is not None:
        return _module_of(defining)
    return str((callable(thing) and getattr(thing, "__module__", None)) or kind.__module__)


def native_base(value: Any) -> type:
    """The nearest class of an object, or base of a class, that is not interpreted."""
    kind = value if isinstance(value, type) else type(value)
    bases = (base for base in kind.__mro__ if base not in _MARKERS)
    return next(base for base in bases if not is_interpreted(base))


def package_of(thing: Any) -> str:
    return _module_of(thing).partition(".")[0]


def is_numpy(thing: Any) -> bool:
    return package_of(thing) == "numpy"


def is_scipy(function: Any) -> bool:
    if type(function) is not np.ufunc:
        return package_of(function) == "scipy"
    return special_module(function) is not None and vars(np).get(function.__name__) is not function


def special_module(ufunc: np.ufunc) -> str | None:
    """Which of SciPy's modules has it, since a ufunc names none."""
    homes = ("scipy.special", "scipy.special._ufuncs")
    return next((m for m in homes if getattr(sys.modules.get(m), ufunc.__name__, 0) is ufunc), None)


def _has_its_name(thing: Any) -> bool:
    """Whether its module has it, which one that a factory made for the user only claims."""
    found: Any = sys.modules.get(thing.__module__)
    for part in thing.__qualname__.split("."):
        found = getattr(found, part, None)
    return getattr(found, "__func__", found) is thing


def _is_written_in_c(kind: type) -> bool:
    """An extension need not mark its classes as immutable, but then they own their C methods."""
    own = vars(kind)
    makers = (getattr(own.get(name), "__objclass__", None) for name in _SLOTS)
    is_new = type(new := own.get("__new__")) is BuiltinFunctionType and new.__self__ is kind
    return bool(kind.__flags__ & IMMUTABLE_TYPE) or is_new or any(each is kind for each in makers)


def _is_of_polynomials(thing: Any, module: str) -> bool:
    """Whether it is one of NumPy's classes of polynomials, or a method of one."""
    if isinstance(thing, type):
        return thing is np.poly1d or module.startswith("numpy.polynomial.")
    is_method = type(thing) is FunctionType and "." in thing.__qualname__
    return is_method and module.startswith(_POLYNOMIALS)


def is_polynomial(value: Any) -> bool:
    return _is_of_polynomials(type(value), type(value).__module__)


def is_interpreted(thing: type | FunctionType | ModuleType) -> bool:
    """Whether it is Python code from neither the standard library nor a library that we know."""
    if type(thing) is type and thing.__flags__ & IMMUTABLE_TYPE:
        return False
    module = _module_of(thing)
    if _is_of_polynomials(thing, module):
        return True
    if isinstance(thing, type):
        if _is_written_in_c(thing):
            return False
        if thing in _MIXINS or not _has_its_name(thing):
            return module.partition(".")[0] not in LIBRARIES
    elif isinstance(thing, FunctionType) and module in ("collections", "functools"):
        name = thing.__code__.co_qualname
        return name in _ORDERINGS or name.startswith(("UserDict.", "UserList."))
    return module == "collections.abc" or not is_known(module)


def _prefixes(module: str) -> list[str]:
    parts = module.lstrip("_").split(".")  # `_operator` is the C half of `operator`
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def is_pure(thing: Any) -> bool:
    """Whether a function or a class that is not interpreted may run while compiling."""
    module, name = _module_of(thing), getattr(thing, "__name__", "")
    if _EXCEPTIONS.intersection([name, *module.split(".")]):
        return False
    if type(thing) is np.ufunc:
        return vars(np).get(name) is thing or is_scipy(thing) or "(vectorized)" not in name
    if type(thing) is FunctionType and "<locals>" in thing.__code__.co_qualname:
        owner = thing.__code__.co_qualname.partition(".")[0]
        if owner != "namedtuple" and not (_has_its_name(thing) and _is_public(thing.__module__)):
            return False  # a decorator's wrapper, around code of any origin
    if module == "builtins":
        is_function = type(thing) is BuiltinFunctionType and isinstance(thing.__self__, ModuleType)
        return name in _BUILTINS or not is_function
    return _is_public(module)


def _is_public(module: str) -> bool:
    return module == "numpy" or not _PURE.isdisjoint(_prefixes(module))


def name_of(function: Any) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    module = _module_of(function)
    if type(function) is np.ufunc and is_scipy(function):
        return f"scipy.special.{name}"
    if module.startswith("numpy"):
        return f"np.random.{name}" if "random" in module else numpy_name(function)
    if module.startswith("scipy"):
        module = ".".join(module.split(".")[:2])
    return name if module in ("builtins", "__main__") else f"{module.lstrip('_')}.{name}"


def host_advice(function: Any) -> str:
    return (
        f"to run it in Python, write anyshape.host({name_of(function)})(...), and give `returns` a "
        'spec such as "f64[_]" if you compute with its result'
    )


def refuse_impure(thing: Any) -> NoReturn:
    advice = "do that in a function of its own, and call that through anyshape.host"
    advice = host_advice(thing) if callable(thing) and not isinstance(thing, type) else advice
    is_unknown = package_of(thing) == "scipy"
    why = (
        "is not supported" if is_unknown else "would run once, when compiling, and not on each call"
    )
    raise Refusal(f"`{name_of(thing)}` {why}", advice)
