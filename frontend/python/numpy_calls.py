"""What the program asks of NumPy and SciPy: checks its arguments, and hands it to the library."""

from __future__ import annotations

import array
import math
import sys
import warnings
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from anyshape.frontend import floating_point
from anyshape.frontend.emitter import current
from anyshape.frontend.flow.joins import for_each_option
from anyshape.frontend.heap import Stateless
from anyshape.frontend.lists import LongTuple
from anyshape.frontend.memory import usable
from anyshape.frontend.python import boxes, calls, for_numba, natives, objects, origins, plain
from anyshape.frontend.raising import report
from anyshape.frontend.registry import ARRAYS, FUNCTIONS, Entry, find, find_foreign, unlisted
from anyshape.frontend.signals import NeedsConstant, PathEnded, Refusal, unsupported
from anyshape.frontend.values import (
    Array,
    Bound,
    Box,
    Choice,
    Number,
    Numeric,
    Scalar,
    StandIn,
    Symbolic,
    Unusable,
    constant,
    is_traced,
    python_type,
)

# These give a plain array, whatever kind of array they are given.
CONVERTERS = (np.asarray, np.array, np.ascontiguousarray, np.asfortranarray)
# These hand their arguments to code that is interpreted.
_APPLYING = (np.apply_along_axis, np.piecewise, np.fromfunction, np.fromiter)
_VIEWING = (np.asarray, np.asanyarray, np.ascontiguousarray, np.frombuffer)
_COPY_MODES = {"ALWAYS": True, "NEVER": False, "IF_NEEDED": None}
_OF_VECTORIZE = ("pyfunc", "otypes", "excluded", "signature")
_MAX_EXAMPLE = 10**7  # elements


class _NoExample(Exception):
    pass


@dataclass(frozen=True)
class NumpyCall:
    name: str
    function: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]

    def succeeds_in_numpy(self) -> bool:
        """Whether NumPy takes such arguments, so that an error in the library is not its own."""
        sizes: list[int] = []
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            arguments, keywords = _example((self.arguments, dict(self.keywords)), sizes)
            if math.prod(max(size, 1) for size in sizes) <= _MAX_EXAMPLE:
                self.function(*arguments, **keywords)
                return True
        return False

    def _checked(self, result: Any) -> Any:
        name = getattr(self.function, "__name__", "")
        is_elementwise = self.name == "this operator" or type(self.function) is np.ufunc
        is_made = any(word in self.name for word in ("empty", "full"))
        if floating_point.is_checked() and not is_made and ("matmul" in name or not is_elementwise):
            floating_point.check_function(self.name.strip("`.()"), self.arguments, result)
        return result

    def traced_by(self, compute: Callable[[], Any]) -> Any:
        heap = current().heap
        if heap.numpy_call is not None:
            return compute()
        heap.numpy_call = self
        try:
            return self._checked(compute())
        except Exception as error:
            report(error)
        finally:
            heap.numpy_call = None


def _example(value: Any, sizes: list[int]) -> Any:
    """A real value that a stand-in could be. `sizes` collects what may make the call large."""
    if isinstance(value, (Array, np.ndarray)):
        bounds = map(
            current().facts.bounds, value.sizes if isinstance(value, Array) else value.shape
        )
        shape = [max(low, min(high, 2)) for low, high in bounds]
        sizes += shape
        if math.prod(shape) > _MAX_EXAMPLE:
            raise _NoExample
        return np.ones(shape, value.dtype)
    if isinstance(value, (Number, Scalar)):
        return python_type(value)(1)
    if type(value) in (tuple, list):
        return type(value)(_example(item, sizes) for item in value)
    if type(value) is dict:
        return {key: _example(item, sizes) for key, item in value.items()}
    if type(value) is slice:
        return slice(*_example((value.start, value.stop, value.step), []))
    if not plain.is_plain(value):
        raise _NoExample
    if isinstance(value, (int, float, np.integer)) and math.isfinite(value):
        sizes.append(abs(int(value)))
    return value


def admitted(value: Any, what: str) -> Any:
    """The value, with the user's integers converted, if NumPy would run no other code of theirs."""
    kind = type(value)
    if isinstance(value, (Box, StandIn)) and python_type(value) in (list, deque):
        return calls.call(list, (value,), {})
    if isinstance(value, LongTuple):
        return value.listed
    boxes.refuse_arithmetic(value)
    if isinstance(value, (Symbolic, Stateless, Unusable, np.ndarray)) or kind in (int, float, str):
        return value
    if kind is slice:
        return slice(*admitted((value.start, value.stop, value.step), what))
    if isinstance(value, (tuple, list)) and not plain.has_code(kind):
        # The library would take an array of rank 0 for a constant where it wants a number.
        held = (usable(v) if type(v) is np.ndarray and not v.ndim else v for v in value)
        parts = [admitted(item, what) for item in held]
        is_same = all(new is old for new, old in zip(parts, value, strict=True))
        return value if is_same else getattr(kind, "_make", kind)(parts)
    if origins.is_ours(kind.__module__) or kind is FunctionType or origins.is_polynomial(value):
        return value
    if (dtype := for_numba.as_dtype(value)) is not None:
        return dtype
    if (index := objects.as_index(value)) is not value:
        return index
    plain.Inspection().require(value, what)
    return value


def note(name: str, *operands: Any) -> None:
    """Notes an operator on arrays, for `runtime/foreign.py`. The library's own do not count."""
    heap = current().heap
    arrays = [value for value in operands if isinstance(value, Array)]
    if heap.numpy_call is not None or not any(isinstance(v, Numeric) for v in operands):
        return
    heap.usage.note(f"__{name}__")
    if name in ("getitem", "iter"):
        heap.usage.note_on("items", operands[0])
    repeats = name in ("mul", "imul") and any(python_type(v) in (int, bool) for v in operands)
    are_arguments = [array.memory.kind for array in arrays] == ["argument"] * 2
    pairs_up = are_arguments and name in ("add", "iadd", "lt", "le", "gt", "ge")
    if repeats or pairs_up or name in ("eq", "ne"):
        heap.usage.note_on("sequence", *arrays)


def _noting_promotion(result: Any, operands: Sequence[Any]) -> Any:
    heap = current().heap
    if heap.numpy_call is None and isinstance(result, Numeric):
        dtypes = {v.dtype for v in operands if isinstance(v, (Numeric, np.generic))}
        if len(dtypes | ({result.dtype} - {np.dtype(bool)})) > 1:
            heap.usage.note("promotion")
    return result


def operate(name: str, native: Any, compute: Callable[..., Any], *operands: Any) -> Any:
    """An operator or a subscript, which `native` is in Python."""
    if name.endswith("etitem") and isinstance(operands[1], LongTuple):
        operands[1].needed_as("the length of a tuple of indices")
    given = [admitted(value, "an operator on arrays") for value in operands]
    note(name, *given)
    result = NumpyCall("this operator", native, given, {}).traced_by(partial(compute, *given))
    return result if name == "getitem" else _noting_promotion(result, given)


def call_method(entry: Entry, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    name, heap = entry.name.strip(".()"), current().heap
    arguments, keywords = _all_admitted(f"`{entry.name}`", arguments, keywords)
    if heap.numpy_call is None and isinstance(arguments[0], Numeric):
        heap.usage.note(f"{name}(...)" if arguments[1:] or keywords else name)

    def native(owner: Any, /, *given: Any, **named: Any) -> Any:
        return getattr(owner, name)(*given, **named)

    call = NumpyCall(f"`{entry.name}`", native, arguments, keywords)
    result = call.traced_by(partial(entry, *arguments, **keywords))
    return result if name.startswith("arg") else _noting_promotion(result, arguments[:1])


def _all_admitted(
    what: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    named = {name: admitted(value, what) for name, value in keywords.items()}
    return [admitted(value, what) for value in arguments], named


def applies(function: Any) -> bool:
    is_of_error = isinstance(getattr(function, "__self__", None), BaseException)
    return (origins.is_numpy(function) or origins.is_scipy(function)) and not is_of_error


def call(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    heap, name = current().heap, origins.name_of(function)
    if any(map(_is_among_constants, arguments)):
        chosen = next(filter(_is_among_constants, arguments))

        def settled(option: Any) -> Any:
            return call(function, [option if v is chosen else v for v in arguments], keywords)

        return for_each_option(chosen, settled)
    if function is np.vectorize:
        return _vectorize(*arguments, **keywords)
    if isinstance(function, np.vectorize):
        parts = {key: heap.read(function, key) for key in _OF_VECTORIZE}
        return calls.call(_vectorize(**parts), arguments, keywords)
    if _is_of_records(function, arguments, keywords):
        return unlisted("records.call", name, settles=False)(function, *arguments, **keywords)
    if (source := _borrowed(function, arguments, keywords)) is not None:
        given, named = _all_admitted(f"`{name}`", arguments, keywords)
        return Entry(name, partial(_call_borrowed, function, source))(*given, **named)
    has_polynomial = any(map(origins.is_polynomial, arguments))
    entry = code_for(function, has_polynomial or is_traced((arguments, keywords)))
    if entry is None:
        return natives.run(function, arguments, keywords)
    if function not in _APPLYING:
        arguments, keywords = _all_admitted(f"`{name}`", arguments, keywords)
    if function in CONVERTERS and isinstance(keywords.get("copy"), np._CopyMode):
        keywords = {**keywords, "copy": _COPY_MODES[keywords["copy"].name]}
    is_buffer = arguments and isinstance(arguments[0], (bytearray, array.array, memoryview))
    if is_buffer and function in _VIEWING:
        unsupported(f"a view of a {type(arguments[0]).__name__}", "copy it with np.array")
    if heap.numpy_call is None and hasattr(np.ndarray, function.__name__):
        heap.usage.note(f"np.{function.__name__}")
    if keywords.get("subok"):
        heap.usage.use(*arguments)
    numpy_call = NumpyCall(f"`{name}`", function, arguments, keywords)
    result = numpy_call.traced_by(partial(entry, *arguments, **keywords))
    is_conversion = heap.numpy_call is None and function in CONVERTERS and bool(arguments)
    return _apart(result) if is_conversion and result is arguments[0] else result


def _is_among_constants(value: Any) -> bool:
    """Whether it is a choice of dtypes or classes, on each of which NumPy itself may run."""
    return isinstance(value, Choice) and all(isinstance(v, (np.dtype, type)) for v in value.options)


def _apart(given: Any) -> Any:
    """Another name for an argument, so that what is done with it is not done with the argument."""
    if not isinstance(given, Array) or given.memory.kind != "argument":
        return given
    usage, twin = current().heap.usage, Array(given.ir, given.sizes, given.memory, given.writeable)
    twin.contiguous = given.contiguous
    usage.originals[id(twin)] = twin, usage.original(given)
    return twin


def _is_of_records(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """Whether it makes a structured array, or is given one first."""
    first = arguments[0] if arguments else None
    first = first[0] if type(first) in (tuple, list) and first else first
    if isinstance(first, StandIn) and python_type(first) is np.recarray:
        return True
    dtype = [*arguments[1:2], keywords.get("dtype")][0]
    is_dtype = isinstance(dtype, (np.dtype, list)) and not is_traced(dtype)
    is_making = function in (np.zeros, np.empty, np.ones, np.array, np.asarray)
    return is_making and is_dtype and bool(np.dtype(dtype).names)


def _source_of(function: Any) -> FunctionType | None:
    source = getattr(function, "_implementation", function)
    return source if type(source) is FunctionType and origins.is_traceable(source) else None


def _refuse(function: Any) -> NoReturn:
    unsupported(f"`{origins.name_of(function)}`", origins.host_advice(function))


def _borrowed(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """The library's own Python for a function, if that is what has to be traced."""
    source = _source_of(function)
    if source is None or any(map(origins.is_polynomial, arguments)):
        return None if source and find_foreign(function) else source
    is_native = not source.__name__.startswith("_") and origins.is_pure(function)
    is_native = is_native and plain.is_plain((arguments, keywords))
    return None if is_native or find(FUNCTIONS, function) or find_foreign(function) else source


def _entered(function: Any, source: FunctionType, arguments: Any, keywords: Any) -> Any:
    """If it always raises here, and does not in Python, our code has let it down."""
    is_users = current().is_users
    try:
        return calls.call_function(source, arguments, keywords, None)
    except PathEnded:
        if is_users and NumpyCall("", function, arguments, keywords).succeeds_in_numpy():
            raise Refusal("its code fails on traced values", "") from None
        raise


def _call_borrowed(function: Any, source: FunctionType, /, *arguments: Any, **keywords: Any) -> Any:
    """A refusal from inside is told in terms of the function that the user has called."""
    is_users = current().is_users
    try:
        return _entered(function, source, arguments, keywords)
    except Refusal as refusal:
        if is_users and type(refusal) is Refusal:
            name = origins.name_of(function)
            refusal.cause = f"`{name}` is not supported with these arguments ({refusal.cause})"
            refusal.advice = origins.host_advice(function)
        if is_users and origins.is_scipy(function):
            _require_constants(function, (*arguments, *keywords.values()))
        raise


def _require_constants(function: Any, given: Sequence[Any]) -> None:
    """A function of a few of Python's numbers can run while compiling, if `jit` fixes those."""
    flat = [each for v in given for each in (v if type(v) in (tuple, list) else [v])]
    if all(isinstance(each, Number) for each in flat if is_traced(each)):
        try:
            constant(flat, f"what is given to `{origins.name_of(function)}`")
        except NeedsConstant as refusal:
            refusal.advice = origins.host_advice(function)
            raise


def _loops_of(ufunc: Any, module: str) -> Callable[..., Any] | None:
    """Calls the inner loops of a ufunc, if it is one of that module's."""
    name = getattr(ufunc, "__name__", "")
    if type(ufunc) is not np.ufunc or getattr(sys.modules.get(module), name, None) is not ufunc:
        return None
    home = "least_squares" if name == "lstsq" else "library_loops"
    return partial(unlisted(f"{home}.call", name), ufunc, f"{module}:{name}")


def code_for(function: Any, has_traced: bool) -> Callable[..., Any] | None:
    """The library's code for a function, or None if NumPy itself can run it now."""
    owner, entry = getattr(function, "__self__", None), None
    if origins.is_scipy(function) and has_traced:
        home = origins.special_module(function) if type(function) is np.ufunc else None
        found = find_foreign(function) or _loops_of(function, home or "")
        return found or _source_of(function) or _refuse(function)
    if not origins.is_pure(function):
        origins.refuse_impure(function)
    if isinstance(function, type) and issubclass(function, tuple):
        return None
    if type(function).__hash__ is not None and np.ufunc not in map(type, (owner, function)):
        # No routine stands for another class, so one that is missing need not load them.
        is_class = isinstance(function, type) and function is not np.nditer
        entry = FUNCTIONS.get(function) if is_class else find(FUNCTIONS, function)
    if not has_traced and not (entry and (entry.creates or function in _APPLYING)):
        return None
    if loops := _loops_of(function, "numpy.linalg._umath_linalg"):
        return loops
    if isinstance(function, np.ufunc):
        return partial(ARRAYS.ufunc(function, "__call__"), function)
    if isinstance(owner, np.ufunc):
        return partial(ARRAYS.ufunc(owner, function.__name__), owner)
    return entry or find_foreign(function) or _source_of(function) or _refuse(function)


def _vectorize(
    pyfunc: Any, otypes: Any = None, doc: Any = None, excluded: Any = None, **others: Any
) -> Any:
    if given := [name for name, value in others.items() if value]:
        unsupported(f"`{given[0]}` in `np.vectorize`", "write a loop")
    entry = unlisted("applying.vectorized", "np.vectorize", settles=False)
    settings = otypes, tuple(excluded or ())

    def call(code: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return entry(code, *settings, arguments, current().heap.adopt(keywords))

    return Bound(Entry("np.vectorize", call), pyfunc)
