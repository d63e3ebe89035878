"""One function being lowered: its stack, its refs as words, and its calls to the runtime."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import Op, Value
from anyshape.dialect.canonical import origin_of
from anyshape.dialect.types import DType, parse_type
from anyshape.passes.build_result import Failure
from anyshape.passes.codegen.words import WORD, WordBuilder

# The order of `ash_runtime` in abi.h, and whether each gives a word.
_TABLE = {
    **{"fail": False, "poll": False, "allocate": True, "retain": False, "release": False},
    **{"layout": False, "reshape": False, "overlaps": True, "copy": False, "arrange": False},
    **{"launch": True, "matmul": False},
    **{"restride": True, "queue": False, "capacity": True, "fetch": False},
    **{"contract": False, "sweep": True, "compact": False, "share": False, "sort": False},
    **{"launch_rows": True, "partition": False},
    **{"host": False, "symbol": True, "has_stack": True, "extensions": True},
    **{"read": False, "write": False, "host_address": True, "host_from_gpu": False},
    **{"offer_product": True, "hold": False},
}
_ITERATIONS_PER_POLL = 1 << 12

# Calls through these tell LLVM which paths are rare. A loop keeps its integer registers across
# `poll`. Not its vectors: with `preserve_all`, LLVM restores them and then runs `vzeroupper`.
SUPPORT = """
llvm.func internal @fail(%call: i64, %site: i64, %values: i64, %count: i64)
    attributes {no_inline, passthrough = ["cold", "noreturn", "nounwind"]} {
  %holder = llvm.inttoptr %call : i64 to !llvm.ptr
  %table = llvm.load %holder : !llvm.ptr -> !llvm.ptr
  %entry = llvm.load %table : !llvm.ptr -> !llvm.ptr
  llvm.call %entry(%call, %site, %values, %count) : !llvm.ptr, (i64, i64, i64, i64) -> ()
  llvm.unreachable
}
llvm.func internal preserve_mostcc @poll(%call: i64)
    attributes {no_inline, passthrough = ["cold", "nounwind"]} {
  %holder = llvm.inttoptr %call : i64 to !llvm.ptr
  %table = llvm.load %holder : !llvm.ptr -> !llvm.ptr
  %place = llvm.getelementptr %table[1] : (!llvm.ptr) -> !llvm.ptr, !llvm.ptr
  %entry = llvm.load %place : !llvm.ptr -> !llvm.ptr
  llvm.call %entry(%call) : !llvm.ptr, (i64) -> ()
  llvm.return
}
"""


class Stored(NamedTuple):
    """A ref whose words lie in memory. They are loaded, at `point`, only if they are needed."""

    kind: types.Type
    address: Value
    first: int
    point: ir.InsertionPoint


class Ref(NamedTuple):
    dtype: DType
    buffer: Value
    data: Value
    sizes: Sequence[Value]
    strides: Sequence[Value]

    @classmethod
    def of(cls, dtype: DType, words: Sequence[Value]) -> Ref:
        rank = len(words) // 2 - 1
        return cls(dtype, words[0], words[1], words[2 : 2 + rank], words[2 + rank :])

    @property
    def words(self) -> list[Value]:
        return [self.buffer, self.data, *self.sizes, *self.strides]


def view_words(rank: int) -> int:
    return 2 + 2 * rank


class Routine(WordBuilder):
    """A new function whose arguments start with the address of the call."""

    def __init__(
        self,
        before: Op,
        name: str,
        arguments: Sequence[ir.Type],
        results: Sequence[ir.Type] = (),
        exported: bool = False,
    ) -> None:
        super().__init__(ir.InsertionPoint(before), before.location)
        self.name = name
        kinds = [types.SIZE.mlir, *arguments]
        self.type = ir.FunctionType.get(kinds, list(results))
        signature = ir.TypeAttr.get(self.type)
        self.function = self.op("func.func", regions=1, sym_name=name, function_type=signature)
        if not exported:
            self.function.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
            self.function.attributes["no_inline"] = ir.UnitAttr.get()
        self.entry = self.new_block(self.function, 0, kinds)
        self.call, *self.arguments = self.entry.arguments
        self.point = ir.InsertionPoint(self.entry)
        self._refs: dict[Value, Ref] = {}
        self._stored: dict[Value, Stored] = {}
        self.failures: list[Failure] = []
        self.first_site: Value | None = None  # of a shared function, which differs by caller
        self._scratch_size = self.word(1)
        self._scratch = self._stack(self._scratch_size)
        self._scratch_used = self._scratch_most = 0
        self._fuel = self.value("llvm.alloca", [self.word(1)], _pointer(), **_word_slots())
        self._start = self.op("llvm.store", [self.word(_ITERATIONS_PER_POLL), self._fuel])

    def _stack(self, words: Value) -> Value:
        pointer = self.value("llvm.alloca", [words], _pointer(), **_word_slots())
        return self.value("llvm.ptrtoint", [pointer], types.SIZE)

    def lasting(self, words: int) -> Value:
        """The address of words that are this op's alone."""
        with self.at(ir.InsertionPoint.at_block_begin(self.entry)):
            return self._stack(self.word(words))

    def begin(self, op: Op) -> None:
        """Moves to an op. The scratch words of the last one are free again."""
        self.point, self.location, self._scratch_used = ir.InsertionPoint(op), op.location, 0

    def scratch(self, words: Sequence[Value], extra: int = 0) -> Value:
        """The address of these words, with room for more after them."""
        address = self.plus(self._scratch, WORD * self._scratch_used)
        self._scratch_used += len(words) + extra
        if self._scratch_used > self._scratch_most:
            self._scratch_most = self._scratch_used
            size = ir.IntegerAttr.get(types.SIZE.mlir, self._scratch_most)
            self._scratch_size.owner.attributes["value"] = size
        return self.store_words(address, words)

    def define(self, value: Value, ref: Ref | Stored) -> None:
        if isinstance(ref, Ref):
            self._refs[value] = ref
        else:
            self._stored[value] = ref

    def is_ref(self, value: Value) -> bool:
        return value in self._refs or value in self._stored

    def ref(self, value: Value) -> Ref:
        if value not in self._refs:
            kind, address, first, point = self._stored[value]
            with self.at(point):
                words = self.load_words(address, view_words(kind.rank), first)
            self._refs[value] = Ref.of(kind.dtype, words)
        return self._refs[value]

    def address_of(self, value: Value) -> Value:
        if value in self._stored:
            return self.plus(self._stored[value].address, WORD * self._stored[value].first)
        return self.scratch(self._refs[value].words)

    def given(self, kind: types.Type, address: Value, first: int = 0) -> Stored:
        """A ref that an argument points to."""
        return Stored(kind, address, first, ir.InsertionPoint(self._start))

    def site(self, error: str = "MemoryError", message: str = "") -> Value:
        return self.sites([Failure(error, message, origin_of(self.location))])

    def sites(self, failures: Sequence[Failure]) -> Value:
        """Lists places where the call can fail, and gives the number of the first."""
        first = len(self.failures)
        self.failures += failures
        return self.word(first) if self.first_site is None else self.plus(self.first_site, first)

    def runtime(self, name: str, *arguments: Value | int) -> list[Value]:
        [table] = self.load_words(self.call, 1)
        entry = self.load(self.plus(table, WORD * list(_TABLE).index(name)), _pointer())
        return self.invoke(entry, list(map(self.word, arguments)), [types.SIZE.mlir] * _TABLE[name])

    def allocate(self, itemsize: int, sizes: Sequence[Value], zeroed: int = 0) -> Value:
        """A new buffer."""
        shape = (itemsize, len(sizes), self.scratch(sizes))
        return self.runtime("allocate", self.call, self.site(), *shape, zeroed)[0]

    def support(self, name: str, *arguments: Value | int) -> None:
        convention = ir.Attribute.parse(
            f"#llvm.cconv<{'preserve_mostcc' if name == 'poll' else 'ccc'}>"
        )
        self.invoke(name, [self.call, *map(self.word, arguments)], [], CConv=convention)

    def is_poll_needed(self) -> Value:
        left = self.plus(self.value("llvm.load", [self._fuel], types.SIZE), -1)
        self.op("llvm.store", [left, self._fuel])
        return self.compare("eq", left, 0)

    def poll(self) -> None:
        self.support("poll")
        self.op("llvm.store", [self.word(_ITERATIONS_PER_POLL), self._fuel])


def _pointer() -> ir.Type:
    return parse_type("!llvm.ptr")


def _word_slots() -> dict[str, ir.Attribute]:
    return {"elem_type": ir.TypeAttr.get(types.SIZE.mlir)}
