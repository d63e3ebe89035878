"""`jit`: compiles on first call, once for each combination of ranks and dtypes.

A call that fits a variant exactly never reaches this module: see `runtime/binding/dispatcher.c`.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from types import FunctionType, MethodType
from typing import Any, overload

from anyshape import tracing
from anyshape.building.builds import Options
from anyshape.building.dependencies import importing_compiler
from anyshape.compiling import make_executable
from anyshape.inference import Call, signature_of
from anyshape.runtime.assumptions import all_hold
from anyshape.runtime.constants import describe, same_value
from anyshape.runtime.errors import CallError, CopyError, MisfitError, SpecError
from anyshape.runtime.executable import Dispatcher
from anyshape.runtime.objects import first_misfit
from anyshape.runtime.signature import Parameter, Tree
from anyshape.traces.storing import StoredTrace

# Each variant keeps its constants alive, and a call tries them in turn.
MAX_VARIANTS = 256

_WARNS_AT = 8  # traces
_REPLACEABLE = ("__code__", "__defaults__", "__kwdefaults__")

_lock = threading.RLock()


def _forget_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_forget_lock)


class _Tracing(Enum):
    """Each is tried if the variant from the one before cannot copy the containers of its call."""

    STORED = auto()
    ANEW = auto()
    WITHOUT_COPIES = auto()


class _Variant:
    """An executable, and the calls and the state of the world that it was built for."""

    def __init__(
        self, function: Callable[..., object], call: Call, options: Options, how: _Tracing
    ) -> None:
        program, self.constants = _trace(function, call, how)
        self.misfit = MisfitError if program.imports.copies_containers else None
        self.specs: tuple[Tree, ...] = call.specialised(self.constants, call.specs)
        self.signature, self.general_specs, self.labels = call.signature, call.specs, call.labels
        self.assumptions = program.assumptions
        self.weights = [(weight, weight.shape, weight.dtype) for weight in program.weights]
        self.executable = make_executable(program, options)

    def fits(self, call: Call) -> bool:
        """The binding alone knows whether the parameters that are exact fit."""
        signature = self.executable.signature
        pairs = zip(
            signature.parameters, call.specialised(self.constants, self.general_specs), strict=True
        )
        for number, (parameter, spec) in enumerate(pairs):
            if not parameter.is_exact and not (
                call.specs[number] == self.general_specs[number]
                and same_value(self.labels[number], call.labels[number])
                and spec == self.specs[number]
            ):
                return False
        if not signature.captured and not any(each.is_exact for each in signature.parameters):
            return True
        return self.executable._accepts(call.args, call.kwargs)

    def is_current(self) -> bool:
        return all_hold(self.assumptions) and all(
            (now.shape, now.dtype) == (shape, dtype) for now, shape, dtype in self.weights
        )


def _trace(
    function: Callable[..., object], call: Call, how: _Tracing
) -> tuple[tracing.Program, frozenset[int]]:
    """The program, and the leaves that turned out to be needed as constants."""
    constants = frozenset[int]()
    while True:
        parameters = call.parameters(constants)
        stored = StoredTrace(function, parameters)
        found = stored.found if how is _Tracing.STORED else None
        if isinstance(found, frozenset) and found != _fixable(call, found):
            found = None  # it was learnt from a narrower array
        if found is None:
            found = _program_or_constants(function, call, parameters, constants, how)
            if how is not _Tracing.WITHOUT_COPIES:
                stored.keep(found)
        if isinstance(found, tracing.Program):
            return found, constants
        constants |= found


def _fixable(call: Call, leaves: frozenset[int]) -> frozenset[int]:
    return call.scalars_among(leaves) | call.narrow_among(leaves)


def _program_or_constants(
    function: Callable[..., object],
    call: Call,
    parameters: list[Parameter],
    constants: frozenset[int],
    how: _Tracing,
) -> tracing.Program | frozenset[int]:
    with importing_compiler():
        from anyshape.frontend.reporting import AlwaysRaises, ConstantNeeded
    try:
        return tracing.trace_parameters(
            function, parameters, may_copy=how is not _Tracing.WITHOUT_COPIES
        )
    except ConstantNeeded as error:
        needed = call.scalars_among(error.leaves)
        if needed <= constants:
            needed = call.narrow_among(error.leaves)
        if needed <= constants:
            raise
        return constants | needed
    except AlwaysRaises as error:
        if call.too_long:
            raise SpecError(call.too_long) from None
        if not call.converted:
            raise
        raise SpecError(
            f"{call.converted[0]}, which is compiled as a plain array, number or container, "
            f"without attributes or operators of its own. For a plain one, {error}"
        ) from None


def _what_changed(last: _Variant, new: _Variant, call: Call) -> str:
    for before, now in zip(
        *(each.executable.signature.parameters for each in (last, new)), strict=False
    ):
        if before.spec != now.spec:
            misfit = first_misfit(before.spec, call.arguments[now.name], now.name)
            return (
                f"the argument `{misfit[0] if misfit else now.name}` has changed its type, its "
                "length or a value that must be a constant; keep what varies in numbers and arrays"
            )
    broken = next((each for each in last.assumptions if not all_hold((each,))), None)
    what = f"`{broken.key}`" if broken and isinstance(broken.key, str) else "a value"
    return f"{what} from outside the function has changed; pass it as an argument"


class JitFunction(Dispatcher):
    """A function that compiles itself when called. `anyshape.jit` makes one."""

    # Kept out of `__dict__`, which `functools.wraps` would copy to a wrapper around this one.
    __slots__ = ("__anyshape_function__", "_options", "_traces", "_twin", "_variants")

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., object], options: Options) -> None:
        self.__anyshape_function__ = tracing.plain_function(function)
        self.__name__ = self.__qualname__ = describe(function)
        functools.update_wrapper(self, self.__anyshape_function__)
        self._options = options
        self._traces = 0
        self._variants: tuple[_Variant, ...] = ()
        self._twin: FunctionType | None = None
        _follow_autoreload()

    @property
    def compile_count(self) -> int:
        """The number of variants in use. One that has gone stale is replaced."""
        return len(self._variants)

    @property
    def trace_count(self) -> int:
        """The number of variants that have been made, those that were replaced included."""
        return self._traces

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<anyshape.jit of {self.__qualname__}>"

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        if os.environ.get("ANYSHAPE_DISABLE", "") not in ("", "0") or tracing.is_tracing():
            return self.__anyshape_function__
        call = self._call_of(args, kwargs)
        found = next(self._fitting(call), None)  # an argument may only have needed converting
        if found is None:
            with _lock:
                found = next(self._fitting(call), None) or self._compile(call, _Tracing.STORED)
        return (
            functools.partial(self._call_until_one_fits, call) if found.misfit else found.executable
        )

    def _call_until_one_fits(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        """Whether a variant can copy the containers shows only when it tries."""
        ways = [_Tracing.ANEW, _Tracing.WITHOUT_COPIES]
        pending = list(self._fitting(call))
        while True:
            with _lock:
                variant = pending.pop(0) if pending else self._compile(call, ways.pop(0))
            try:
                return variant.executable(*args, **kwargs)
            except MisfitError as error:
                if variant.misfit is None:  # it is that of a call from a host function
                    raise
                ways = ways[-1:] if isinstance(error, CopyError) else ways

    def _call_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """The function's code and defaults may be replaced, so its signature is not kept apart."""
        if current := next(filter(_Variant.is_current, self._variants), None):
            with suppress(CallError):
                return Call(self.__name__, current.signature, args, kwargs)
        return Call(self.__name__, signature_of(self.__anyshape_function__), args, kwargs)

    def _fitting(self, call: Call) -> Iterator[_Variant]:
        return (each for each in self._variants if each.is_current() and each.fits(call))

    def _compile(self, call: Call, how: _Tracing) -> _Variant:
        added = _Variant(self.__anyshape_function__, call, self._options, how)
        self._traces += 1
        if self._traces == _WARNS_AT and self._variants:
            cause = _what_changed(self._variants[-1], added, call)
            message = (
                f"{self.__qualname__} has been compiled {_WARNS_AT} times, and now because {cause}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        current = [variant for variant in self._variants if variant.is_current()]
        self._variants = (*current, added)[-MAX_VARIANTS:]
        self._clear_variants()  # meanwhile, other threads find theirs through `_miss`
        for variant in self._variants:
            self._add_variant(variant.executable, variant.assumptions, variant.misfit)
        return added

    def __copy__(self) -> JitFunction:
        return self

    def __deepcopy__(self, memo: object) -> JitFunction:
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Sends the function and not its code: a worker's own compile finds that in the cache."""
        function = self.__anyshape_function__
        found: object = sys.modules.get(self.__module__)
        for part in self.__qualname__.split("."):
            found = getattr(found, part, None)
        if found is self:
            if self.__module__ != "__main__" or not isinstance(function, FunctionType):
                return self.__qualname__
            function = self._picklable
        return _restore, (function, self._options)

    @property
    def _picklable(self) -> FunctionType:
        """The function, under a name that leads to it and not to this wrapper.

        `pickle` sends that name. `cloudpickle`, whose workers never run `__main__`, sends the code.
        """
        plain: Any = self.__anyshape_function__
        if self._twin is None or any(
            getattr(self._twin, k) is not getattr(plain, k) for k in _REPLACEABLE
        ):
            twin = FunctionType(
                plain.__code__, plain.__globals__, None, plain.__defaults__, plain.__closure__
            )
            twin.__kwdefaults__, twin.__doc__ = plain.__kwdefaults__, plain.__doc__
            twin.__qualname__ = f"{self.__qualname__}._picklable"
            self._twin = twin
        return self._twin


def _follow_autoreload() -> None:
    """IPython updates a reloaded module's old functions in place, and has to see through ours."""
    autoreload = sys.modules.get("IPython.extensions.autoreload")
    rules = getattr(autoreload, "UPDATE_RULES", None)
    if rules is not None and _AUTORELOAD_RULE not in rules:
        rules.append(_AUTORELOAD_RULE)


def _update_in_place(old: JitFunction, new: JitFunction) -> None:
    update = sys.modules["IPython.extensions.autoreload"].update_generic
    if not update(old.__anyshape_function__, new.__anyshape_function__):
        old.__anyshape_function__ = new.__anyshape_function__
    old._options, old._variants = new._options, ()
    old._clear_variants()


_AUTORELOAD_RULE = (lambda a, b: type(a) is type(b) is JitFunction, _update_in_place)


@functools.lru_cache(maxsize=64)  # a pool sends the function again with each task
def _shared(function: FunctionType, options: Options) -> JitFunction:
    return JitFunction(function, options)


def _restore(function: Callable[..., object], options: Options) -> JitFunction:
    return (_shared if isinstance(function, FunctionType) else JitFunction)(function, options)


@overload
def jit(
    function: Callable[..., object], /, *, target: str = ..., disable: Iterable[str] = ...
) -> JitFunction: ...
@overload
def jit(
    *, target: str = ..., disable: Iterable[str] = ...
) -> Callable[[Callable[..., object]], JitFunction]: ...
def jit(
    function: Callable[..., object] | None = None,
    /,
    *,
    target: str = "cpu",
    disable: Iterable[str] = (),
) -> JitFunction | Callable[[Callable[..., object]], JitFunction]:
    """Compile `function` on first call: once for each combination of ranks and dtypes, and not
    for a stride, a number of iterations, or a size that the function can do without.

    Write `@jit`, or `@jit(...)` with the options of `compile`. With `ANYSHAPE_DISABLE=1` in the
    environment the function runs as plain Python.
    """
    options = Options.of(target, disable)
    if function is None:
        return functools.partial(JitFunction, options=options)
    return JitFunction(function, options)
