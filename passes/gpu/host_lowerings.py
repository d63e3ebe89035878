"""How the host's side of a program for a GPU calls the runtime, apart from queueing kernels."""

from __future__ import annotations

from anyshape.dialect.access import Op, Value, attribute
from anyshape.dialect.ops import REACHES
from anyshape.dialect.types import type_of
from anyshape.passes.codegen.op_lowerings import Lowering, call_host, call_native
from anyshape.passes.codegen.routine import Ref, Routine, view_words
from anyshape.passes.gpu.serial import ON_HOST


def _capacity(routine: Routine, op: Op) -> list[Value]:
    return routine.runtime("capacity", routine.call)


def _restride(routine: Routine, op: Op) -> list[Value | Ref]:
    (source, *sizes), kind = op.operands, type_of(op.results[0])
    result = routine.scratch([routine.word(0), routine.word(0), *sizes], kind.rank)
    given = (kind.dtype.itemsize, len(routine.ref(source).sizes), routine.address_of(source))
    [possible] = routine.runtime("restride", *given, kind.rank, result)
    view = Ref.of(kind.dtype, routine.load_words(result, view_words(kind.rank)))
    return [view, routine.compare("ne", possible, 0)]


def _fetch(routine: Routine, op: Op) -> list[Value]:
    ref, place = routine.ref(op.operands[0]), routine.scratch([], 2)
    element = ref.buffer, op.operands[1], ref.dtype.itemsize
    routine.runtime("read", routine.call, *element, place, int(ON_HOST in op.attributes))
    return [routine.ptr_load(place, ref.dtype)]


def _send(routine: Routine, op: Op) -> None:
    ref, place = routine.ref(op.operands[0]), routine.scratch([], 2)
    routine.ptr_store(place, op.operands[2])
    routine.runtime("write", routine.call, ref.buffer, op.operands[1], ref.dtype.itemsize, place)


def _offer_product(routine: Routine, op: Op) -> list[Value]:
    [taken] = routine.runtime("offer_product", routine.call, routine.scratch(list(op.operands)))
    return [routine.compare("ne", taken, 0)]


def _host_address(routine: Routine, call: Op, place: int) -> Value:
    ref, writes = routine.ref(call.operands[place]), place in attribute(call, "writes")
    return routine.runtime("host_address", routine.call, ref.buffer, ref.data, int(writes))[0]


def _native(routine: Routine, op: Op) -> list[Value]:
    return call_native(routine, op, lambda place: _host_address(routine, op, place))


def _host(routine: Routine, op: Op) -> list[Value | Ref]:
    for place in attribute(op, "writes"):
        _host_address(routine, op, place)
    return call_host(routine, op, "host_from_gpu", REACHES.index(attribute(op, "reach")))


HOST_LOWERINGS: dict[str, Lowering] = {
    "ash.capacity": _capacity,
    "ash.restride": _restride,
    "ash.fetch": _fetch,
    "ash.send": _send,
    "ash.offer_product": _offer_product,
    "ash.native": _native,
    "ash.host": _host,
}
