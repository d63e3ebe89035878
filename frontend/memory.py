"""Between arrays and tensors: reading, writing, making and viewing arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Source, attribute
from anyshape.dialect.types import DTYPES, DType
from anyshape.dialect.usedef import made_by
from anyshape.frontend import overlaps
from anyshape.frontend.emitter import current
from anyshape.frontend.signals import Refusal
from anyshape.frontend.tensors import Shape, Tensor, Window
from anyshape.frontend.values import Array, Choice, Memory, Numeric, Scalar, Unusable

MAX_RANK = 32

# The other memories that one may be part of. Every write counts as one to "any".
_ALIASES = {"new": ("unknown", "local"), "argument": ("unknown",)}


class Event(NamedTuple):
    """What happens to an array, as far as `stale_copies` needs to know.

    It is "written", "returned" or "retyped", or "listed" in or "taken" from a list. It is "read"
    or "exported" with a whole list. An object in memory is "changed" or "handed out".
    """

    kind: str
    memory: Memory
    holder: Any
    time: int
    loops: tuple[int, ...]
    source: Source

    def may_follow(self, other: Event, since: int) -> bool:
        """Counts the later iterations of loops that began after `since`."""
        return self.time > other.time or any(k > since and k in other.loops for k in self.loops)


def record(kind: str, memory: Memory, holder: Any = None) -> None:
    emitter = current()
    now = emitter.algebra.tick()
    emitter.events.append(Event(kind, memory, holder, now, emitter.loops, emitter.source))


def shared_memory(kind: str) -> Memory:
    """The one `Memory` of all arguments, which may overlap, or of all captured or joined arrays."""
    found: Memory = current().memories.setdefault(kind, Memory(kind))
    return found


def forget_contents() -> None:
    """From here on any array may have changed, as at the top of a loop."""
    shared_memory("unknown").writes += 1
    shared_memory("any").writes += 1


def _version(array: Array) -> tuple[int, ...]:
    aliases = _ALIASES.get(array.memory.kind, ("any",))
    return array.memory.writes, *(shared_memory(kind).writes for kind in aliases)


def shape_now(array: Array) -> Shape:
    """Its sizes, as simple as the facts here make them."""
    return tuple(map(current().facts.simplify, array.sizes))


def read(array: Numeric) -> Tensor:
    if not isinstance(array, Array):
        return Tensor(array.ir)
    emitter = current()
    shape = shape_now(array)
    version, tensor = emitter.known.get(("content", array.ir), (None, None))
    if version != _version(array):
        tensor = Tensor(emitter.read(array.ir, emitter.compute_all(shape)), shape)
        emitter.known["content", array.ir] = (_version(array), tensor)
    return Tensor(tensor.ir, shape)


def to_buffer(tensor: Tensor) -> Array:
    """A new array."""
    check_rank(len(tensor.shape))
    array = Array(current().to_buffer(tensor.ir), tensor.shape, Memory("new"))
    array.contiguous = len(tensor.shape) < 2 or _is_in_c_order(tensor)
    current().known["content", array.ir] = (_version(array), tensor)
    return array


def _is_in_c_order(tensor: Tensor) -> bool:
    op = made_by(tensor.ir, "ash.in_order")
    return op is not None and attribute(op, "order") == "C"


def result(tensor: Tensor) -> Any:
    """What a ufunc returns: a new array, or a scalar at rank 0."""
    return to_buffer(tensor) if tensor.shape else Scalar(tensor.ir)


def prepare_write(array: Array, role: str = "assignment destination") -> None:
    emitter = current()
    if array.memory.kind == "captured":
        raise Refusal(
            "this writes to an array from outside the function",
            "pass that array as an argument, or write to a copy",
        )
    record("written", array.memory)
    allowed: Any = array.writeable
    if allowed and not array.memory.is_own:
        allowed = emitter.condition(emitter.value("ash.writable", [array.ir], types.FLAG))
    emitter.require(allowed, ValueError, f"{role} is read-only")


def note_write(array: Array) -> None:
    array.memory.writes += 1
    shared_memory("any").writes += 1


def write(array: Array, tensor: Tensor) -> None:
    """Assigns a tensor of the array's dtype and shape, after `prepare_write`."""
    if current().known.get(("content", array.ir), None) == (_version(array), tensor):
        return
    if not made_by(tensor.ir, "ash.fill"):
        overlaps.refuse_repeated_elements(array)
    current().op("ash.write", [array.ir, tensor.ir])
    note_write(array)


def scatter(kind: str, array: Array, values: Tensor, indices: Sequence[Tensor]) -> None:
    """Assigns or combines at indices that are in range, after `prepare_write`."""
    if kind != "assign":
        overlaps.refuse_repeated_elements(array)
    current().op("ash.scatter", [array.ir, values.ir, *(each.ir for each in indices)], kind=kind)
    note_write(array)


def view(array: Array, window: Window) -> Array:
    check_rank(len(window.shape))
    return Array(window.apply(array.ir, array.sizes), window.shape, array.memory, array.writeable)


def capture(given: np.ndarray[Any, Any]) -> Array:
    """An array from outside the function, which becomes one of the artifact's weights."""
    emitter = current()
    if id(given) not in emitter.captured:
        if type(given) not in (np.ndarray, np.memmap):
            raise Refusal(
                f"a {type(given).__name__} does not follow the rules of a plain array",
                "convert it with np.asarray outside the function",
            )
        check_rank(given.ndim)
        kind = types.ref(supported(given.dtype), given.ndim)
        weight = Array(
            emitter.entry.add_argument(kind.mlir, ir.Location.unknown()),
            given.shape,
            shared_memory("captured"),
        )
        weight.born = -1
        emitter.captured[id(given)] = (given, weight)
    found: Array = emitter.captured[id(given)][1]
    return found


def recapture(given: np.ndarray[Any, Any], equal: np.ndarray[Any, Any]) -> None:
    """Stores an equal array in the place of one that may have been captured."""
    captured = current().captured
    if id(given) in captured:
        captured[id(equal)] = (equal, captured.pop(id(given))[1])


def usable(value: Any) -> Any:
    """A value as the program sees it when it takes it out of a name or a container."""
    if isinstance(value, Choice):
        cases = value.possible()
        return usable(cases[0][1]) if len(cases) == 1 else value
    if isinstance(value, Unusable):
        raise value.refusal.anew()
    if isinstance(value, np.ndarray):
        return capture(value)
    return current().state.boxes.get(id(value), value)


def literal(given: np.ndarray[Any, Any]) -> Tensor:
    """The values of an array that was computed while tracing."""
    dtype = supported(given.dtype)
    if not given.ndim:
        return Tensor(current().constant(given.item(), dtype))
    key = (dtype, given.shape, given.strides, given.tobytes())
    return read(capture(current().literals.setdefault(key, np.array(given, dtype))))


def supported(dtype: DType) -> DType:
    """The dtype, as the dialect names it."""
    if dtype not in DTYPES:
        raise Refusal(
            f"the dtype {dtype} is not supported",
            "use bool, an integer, float16 to float64 or a complex type, in native byte order",
        )
    return np.dtype(dtype.str)


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise Refusal(f"an array has more than {MAX_RANK} axes", "merge some with reshape")
