"""Talking to the user: each of these is a host call, made at run time and in order."""

from __future__ import annotations

import logging
import os
import sys
from functools import partial
from typing import Any

from anyshape.frontend import hosting
from anyshape.frontend.emitter import current
from anyshape.frontend.registry import Entry, in_package, on_host
from anyshape.frontend.signals import unsupported
from anyshape.frontend.values import Bound, Made, Text, constant, is_traced
from anyshape.runtime import host_functions
from anyshape.runtime.signature import ObjectSpec, ScalarSpec

_HANDLE = ObjectSpec("new handle")
_LEVELS = ("debug", "info", "warning", "warn", "error", "exception", "critical", "fatal", "log")
_FORMATTING = "array2string array_repr array_str format_float_positional format_float_scientific"
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time")


@on_host("builtins", "print")
def _print(*values: Any, **options: Any) -> None:
    hosting.call("`print`", Made(print, *values, **options))


def print_parts(*parts: Any, **options: Any) -> None:
    """For a `print` with starred arguments, whose lengths need not be known."""
    hosting.call("`print`", Made(host_functions.print_parts, *parts, **options))


@on_host("builtins", "open")
def _open(*arguments: Any, **options: Any) -> Any:
    return hosting.call("`open`", Made(open, *arguments, **options), _HANDLE)


@on_host("os.path", "join")
def _join(*parts: Any) -> Any:
    return Text(os.path.join, *parts) if is_traced(parts) else os.path.join(*parts)


@on_host("warnings", "warn")
def _warn(message: Any, category: Any = None, stacklevel: Any = 1, **options: Any) -> None:
    levels = max(constant(stacklevel, "`stacklevel`"), 1) if current().is_users else 1
    warn = sys.modules["warnings"].warn
    hosting.call(
        "`warnings.warn`",
        hosting.at_line(warn, message, category, levels, levels=levels, **options),
    )


@in_package("warnings")
def _warnings(function: Any, /, *arguments: Any, **options: Any) -> Any:
    if function.__name__ not in (
        "catch_warnings",
        "simplefilter",
        "filterwarnings",
        "resetwarnings",
    ):
        unsupported(f"`warnings.{function.__name__}`", "call it through anyshape.host")
    return hosting.talk(f"`warnings.{function.__name__}`", function, *arguments, **options)


@in_package("time")
def _time(function: Any, /, *arguments: Any) -> Any:
    name = function.__name__
    what, call = f"`time.{name}`", Made(function, *arguments)
    if name.removesuffix("_ns") in _CLOCKS:
        return hosting.call(what, call, ScalarSpec(int if name.endswith("_ns") else float))
    is_text = name in ("strftime", "ctime", "asctime")
    return hosting.call(what, call, ObjectSpec("str") if is_text else hosting.ANYTHING)


@in_package("logging")
def _logging(function: Any, /, *arguments: Any, **options: Any) -> Any:
    name = function.__name__
    if name == "getLogger":
        return function(*constant(arguments, "the name of a logger"), **options)
    return _log(f"`logging.{name}`", name, function, *arguments, **options)


def _log(what: str, name: str, function: Any, /, *arguments: Any, **options: Any) -> Any:
    if name == "isEnabledFor":
        return hosting.call(what, Made(function, *arguments), ScalarSpec(bool))
    if name not in _LEVELS:
        return hosting.talk(what, function, *arguments, **options)
    levels = constant(options.get("stacklevel", 1), "`stacklevel`")
    return hosting.call(what, hosting.at_line(function, *arguments, levels=levels, **options))


def attribute_of_handle(handle: Any, name: str) -> Any:
    """Of a logger, a file or a progress bar from outside the function."""
    if isinstance(handle, logging.Logger) and logging.getLogger(handle.name) is handle:
        method = Made(getattr, Made(logging.getLogger, handle.name), name)
        if not callable(getattr(handle, name, None)):
            return method
        return Bound(Entry(name, partial(_log, f"`Logger.{name}`", name), settles=False), method)
    return None


@in_package("numpy.testing")
def _testing(function: Any, /, *arguments: Any, **options: Any) -> None:
    name = function.__name__
    if not name.startswith("assert_") or name.startswith(
        ("assert_raises", "assert_warns", "assert_no")
    ):
        unsupported(f"`np.testing.{name}`", "put it around the call")
    hosting.call(f"`np.testing.{name}`", hosting.at_line(function, *arguments, **options))


def _register(module: str, name: str, gives_text: bool) -> None:
    @on_host(module, name)
    def call(*given: Any, **named: Any) -> Any:
        function = getattr(sys.modules[module], name)
        what = f"`{module.replace('numpy', 'np')}.{name}`"
        if gives_text:
            return hosting.call(what, Made(function, *given, **named), ObjectSpec("str"))
        return hosting.talk(what, function, *given, **named)


for _name in _FORMATTING.split():
    _register("numpy", _name, True)
for _name in ("set_printoptions", "printoptions"):
    _register("numpy", _name, False)
for _name in ("pprint", "pp", "pformat"):
    _register("pprint", _name, _name == "pformat")
