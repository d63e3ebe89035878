"""The op table. The dialect's IRDL, its verifier, CSE and dead-code removal all read it.

Operands and results are written `name:constraint`, with `*` for any number of one type, `+` for one
of each accumulator of a reduction, and `#` for several of any types. A `value` is a scalar or a
tensor; a `size` is an `i64`; `data` is a value or a ref. Each section starts with the levels that
may hold its ops, and where they may stand. `levels.py` adds the upstream ops, and the attributes
that an op may go without.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto

from anyshape.dialect.elementwise import ELEMENTWISE


class Level(Flag):
    """A stage of the IR, with ops and attributes of its own."""

    TRACED = auto()  # what the frontend writes: tensors, variables and jumps
    ARRAYS = auto()  # tensors in structured control flow
    LOOPS = auto()  # kernels and buffers
    CPU = auto()  # launches and vector loops, over addresses
    GPU = auto()  # grids, over addresses
    LLVM = auto()  # upstream ops alone

    TENSORS = TRACED | ARRAYS
    TARGETS = CPU | GPU
    BUFFERS = LOOPS | TARGETS
    ASH = TENSORS | BUFFERS
    ANY = ASH | LLVM


class Place(Flag):
    HOST = auto()  # outside all kernels
    KERNEL = auto()
    ANY = HOST | KERNEL


class Effect(Flag):
    NONE = 0
    READ = auto()  # of memory or of a variable
    ALLOCATE = auto()  # the result has an identity, so two equal ops stay two
    WRITE = auto()
    CONTROL = auto()  # may raise, jump or never end


@dataclass(frozen=True)
class Port:
    name: str
    constraint: str
    count: str  # "", "*", "+" or "#"


@dataclass(frozen=True)
class OpDefinition:
    name: str
    operands: tuple[Port, ...]
    results: tuple[Port, ...]
    attributes: tuple[Port, ...]
    regions: tuple[str, ...]
    effect: Effect
    summary: str
    levels: Level
    place: Place


OPS: dict[str, OpDefinition] = {}
MAX_ACCUMULATORS = 12
MAX_PASSED = 64
# IRDL gives all values of a port one type, so these counts stand for so many optional ports.
SPELT_OUT = {"+": MAX_ACCUMULATORS, "#": MAX_PASSED}
# How much a call may touch. Each includes those before it.
REACHES = (
    "operands",  # it reads them, and writes those that it lists. Its results are new arrays.
    "state",  # it changes something that the caller sees, even after an error
    "keeps",  # the caller may get its operands, and may have its results already
    "memory",  # it may write to any array that the caller has
)


def _ports(text: str) -> tuple[Port, ...]:
    pairs = (word.split(":") for word in text.split())
    return tuple(
        Port(name, kind.rstrip("*+#"), kind[len(kind.rstrip("*+#")) :]) for name, kind in pairs
    )


def _section(levels: Level, place: Place) -> Callable[..., None]:
    def define(
        name: str,
        form: str,
        summary: str,
        effect: Effect = Effect.NONE,
        attributes: str = "",
        regions: str = "",
        *,
        levels: Level = levels,
        place: Place = place,
    ) -> None:
        operands, _, results = form.partition("->")
        ports = _ports(operands), _ports(results), _ports(attributes)
        OPS[f"ash.{name}"] = OpDefinition(
            name, *ports, tuple(regions.split()), effect, summary, levels, place
        )

    return define


# fmt: off
# Arithmetic and views. Only `Level.TENSORS` has them on tensors.
_op = _section(Level.ASH, Place.ANY)
for _row in ELEMENTWISE.values():
    _operands = " ".join(f"{name}:value" for name in "abc"[: _row.arity])
    _op(_row.name, f"{_operands} -> out:value", "Elementwise. Tensor operands have one shape.")
_op("constant", "-> out:scalar", "A number.", attributes="value:any")
_op("undefined", "-> out:data", "What a variable holds before it is set. Never used.")
_op("view", "source:data numbers:size* -> out:data",
    "Source axis s is indexed by its start plus step * (result index r) for each term (s, r). "
    "The numbers are the result's sizes, a start per source axis, and a step per term.",
    attributes="terms:integers")
_op("part", "source:ref -> out:ref", "The real (0) or imaginary (1) parts, as a view.",
    attributes="index:integer")
_op("dim", "source:ref -> out:size", "The size of an axis.", attributes="axis:integer")
_op("stride", "source:ref -> out:size", "The stride of an axis.", attributes="axis:integer")

# Tensors, which are immutable values, and the ways between them and memory.
_op = _section(Level.TENSORS, Place.HOST)
_op("on_gpu", "-> out:bool", "Whether the program is being built for a GPU.")
_op("fill", "value:scalar sizes:size* -> out:tensor", "One value everywhere.")
_op("iota", "size:size -> out:tensor", "0, 1, ..., size - 1.")
_op("in_order", "value:tensor -> out:tensor", "The same values, laid out in C or F order.",
    attributes="order:string")
_op("like", "value:tensor model:tensor -> out:tensor",
    "The same values, with the axis order of the model, whose values are not used.")
_op("spacing", "model:tensor -> out:size", "The stride of an axis in the array that a tensor "
    "stands for, in bytes. Its values are not used.", attributes="axis:integer")
_op("reduce", "value:tensor -> out:value", "Combines along axes, in any order.",
    attributes="kind:string axes:integers")
_op("scan", "value:tensor -> out:tensor",
    "Each element combined with all that come before it along an axis.",
    attributes="kind:string axis:integer")
_op("matmul", "a:tensor b:tensor -> out:tensor",
    "Products of matrices with equal leading sizes. For each axis that the factors have more than "
    "the result, one more is summed over: the last ones of `a`, and those before the last of `b`. "
    "The sums have the result's dtype: f32 for f16 factors, and i32 for bytes.")
_op("packed_matmul", "a:tensor words:tensor columns:size factors:tensor* -> out:tensor",
    "A `matmul` for a CPU, whose right factor is one matrix in C order, as `packing.py` describes. "
    "`a` is f32, or u8 for sums in i32. Its axes from the result's last one on are summed over. "
    "The result has the `columns` of all panels. The factors are the scales and zero points.",
    attributes="element:string")
_op("sort", "keys:tensor first:size end:size -> out:tensor",
    "Sorts i32 or i64 keys along the last axis, at least so far that the ranks from `first` up to "
    "`end` are in place. With `positions`, gives those that sort i64 keys stably.",
    attributes="positions:integer")
_op("gather", "source:tensor indices:tensor* -> out:tensor",
    "Looks up in-range indices, one tensor per source axis.")
_op("compress", "values:tensor mask:tensor count:size -> out:tensor",
    "The `count` values where the mask is true, in C order.")
_op("expand", "packed:tensor mask:tensor other:tensor -> out:tensor",
    "The packed values where the mask is true, in C order, and `other` elsewhere.")
_op("to_buffer", "value:value -> out:ref", "A new array with these values.", Effect.ALLOCATE)
_op("read", "source:ref sizes:size* -> out:value", "The values that it has now.", Effect.READ)
_op("write", "target:ref value:value", "Assigns values of its shape.", Effect.WRITE)
_op("scatter", "target:ref values:tensor indices:tensor*",
    "At in-range indices, assigns in C order if the kind is `assign`. Otherwise it combines each "
    "value with its element, in any order.", Effect.WRITE, "kind:string")

# Arrays in memory, errors and results. A ref is a buffer, an address, sizes, and strides in bytes.
_op = _section(Level.ASH, Place.HOST)
_op("reshape", "source:ref sizes:size* -> out:ref",
    "A view if the strides allow it, otherwise a copy.", Effect.READ | Effect.ALLOCATE)
_op("overlaps", "a:ref b:ref -> out:bool", "False only if they share no byte.")
_op("writable", "source:ref -> out:bool", "Whether its buffer may be written.")
_op("guard", "condition:bool values:size*", "Raises `error` unless the condition holds.",
    Effect.CONTROL, attributes="error:string message:string")
_op("reserve", "sizes:size*", "Raises if an array of this shape could not be allocated.",
    Effect.CONTROL, attributes="itemsize:integer")
_op("check", "condition:bool", "Unless the condition holds, runs a body in which a guard fails.",
    Effect.CONTROL, regions="body", levels=Level.ARRAYS | Level.LOOPS)
_op("output", "value:data", "Stores a result at a word of the results.", Effect.WRITE,
    attributes="word:integer")

# Calls out of the program. The artifact lists what each `number` stands for.
_CALL = Effect.READ | Effect.WRITE | Effect.ALLOCATE | Effect.CONTROL
_CALL_SETTINGS = "number:integer reach:string writes:integers"
_op("host", "operands:data# -> results:data#", "Has the runtime make a host call, which may raise.",
    _CALL, _CALL_SETTINGS)
_op("native", "operands:data# -> results:scalar#",
    "Calls a C function. It gets a ref as the address of its first element.", _CALL, _CALL_SETTINGS)
_LINK_SETTINGS = "reach:string writes:integers"
_op("hold", "holder:ref -> address:size",
    "Declares that a new array consists of items of `width` words, and that links start at those "
    "whose bits are set in `links`. They are released with it. Gives the address of any array.",
    _CALL, f"width:integer links:integer {_LINK_SETTINGS}")
_op("link", "place:ref target:ref", "Replaces the link that starts at the first word of `place`.",
    _CALL, _LINK_SETTINGS)
_op("follow", "place:ref -> out:ref", "The array that such a link leads to.", _CALL, _LINK_SETTINGS)
_op("has_stack", "-> out:bool", "Whether there is room for a recursion to go on.", Effect.CONTROL)

# Control flow as Python has it.
_op = _section(Level.TRACED, Place.HOST)
_op("declare", "-> out:var", "A variable.", Effect.ALLOCATE)
_op("get", "variable:var -> out:data", "Its current value.", Effect.READ)
_op("set", "variable:var value:data", "Replaces its value.", Effect.WRITE)
_op("block", "", "Runs once.", attributes="label:integer", regions="body")
_op("loop", "", "Repeats until it is left.", Effect.CONTROL, "label:integer", "body")
_op("for", "first:size stop:size", "Runs once for each number from `first` up to `stop`.",
    attributes="label:integer", regions="body")
_op("heavy", "", "A hint that even two iterations of its `for` repay the threads.", Effect.WRITE)
_op("break", "", "Leaves the enclosing op with this label.", Effect.CONTROL, "label:integer")
_op("continue", "", "Ends this iteration of the loop so labelled.", Effect.CONTROL, "label:integer")
_op("return", "", "Leaves the function.", Effect.CONTROL)

# Kernels: scalar bodies over domains.
_op = _section(Level.LOOPS, Place.ANY)
_op("kernel", "sizes:size*", "Runs for each point, in C order if `ordered`, else in any order.",
    attributes="ordered:integer", regions="body", place=Place.HOST)
_op("forall", "sizes:size*", "An inner loop of a kernel, in any order.", regions="body",
    place=Place.KERNEL)
_op("reduction", "identities:scalar+ sizes:size* -> accumulators:scalar+",
    "Combines what the body yields, in any order. `kind` names an op for each accumulator.",
    attributes="kind:string", regions="body")
_op("yield", "values:scalar+", "The values of a region.", levels=Level.BUFFERS, place=Place.KERNEL)
_op("packed_kernel", "a:ref words:ref columns:size factors:ref*",
    "Runs for each element in the first `columns` of a `packed_matmul`, in any order. The body "
    "takes its indices and then its value. What moves with the last index does so by one item.",
    Effect.READ, "element:string", "body",
    place=Place.HOST)
_op("share", "allowed:bool", "Starts the body of a loop whose iterations may then run on several "
    "threads, if there are at least `least`.", Effect.WRITE, "least:integer", place=Place.HOST)
_op("load", "source:ref indices:size* -> out:scalar", "One element.", Effect.READ)
_op("store", "target:ref value:scalar indices:size*", "Assigns one element.", Effect.WRITE)
_op("store_if", "target:ref value:scalar condition:bool indices:size*",
    "Assigns one element if the condition holds; if not, the indices need not be in range.",
    Effect.WRITE)
_op("load_if", "source:ref other:scalar condition:bool indices:size* -> out:scalar",
    "One element if the condition holds, otherwise `other`.", Effect.READ)
_op("accumulate", "target:ref value:scalar condition:bool indices:size*",
    "If the condition holds, combines an element with the value. In a kernel that is not ordered, "
    "several points may name one element, and nothing else there may touch the target.",
    Effect.READ | Effect.WRITE, "kind:string")
_op("dot", "a:ref b:ref indices:size* -> out:scalar",
    "One element of a `matmul`, in a kernel that has a point for each. The rest of that kernel is "
    "the matmul's epilogue. Several in one kernel share `a`, and no store needs two.", Effect.READ)
_op("attention", "values:ref floor:scalar indices:size* -> sum:scalar top:scalar total:scalar",
    "A `dot` whose left factor is exp(score - top), and the `total` of that row. The body yields "
    "the score of a key, from one `dot`. `top` is the greatest of the scores and the floor.",
    Effect.READ, regions="body", place=Place.KERNEL)
_op("position", "start:size pairs:size* -> out:size", "start + step * index, for each such pair.",
    levels=Level.BUFFERS)
_op("cursor", "condition:bool -> out:size",
    "In an ordered kernel, at how many earlier points the condition held.", Effect.WRITE,
    place=Place.KERNEL)
_op("any", "condition:bool -> out:bool",
    "True if the condition is, or is for a point that runs in step with this one.",
    levels=Level.BUFFERS)

# Buffers.
_op = _section(Level.BUFFERS, Place.HOST)
_op("layout", "numbers:size* -> strides:size*",
    "Dense strides in elements, by NumPy's rule, from sizes and then each operand's strides.",
    attributes="rule:string")
_op("alloc", "numbers:size* -> out:ref", "A new array, from sizes and then strides in elements.",
    Effect.ALLOCATE, "zeroed:integer")
_op("copy", "target:ref source:ref", "Copies between arrays that do not overlap.",
    Effect.READ | Effect.WRITE)
_op("gemm", "target:ref a:ref b:ref", "A `matmul` into a new array.", Effect.READ | Effect.WRITE)
_op("packed_gemm", "target:ref a:ref words:ref factors:ref*", "A `packed_matmul` into a new array.",
    Effect.READ | Effect.WRITE, "element:string")
_op("sort_rows", "keys:ref first:size end:size", "A `sort` in place, of a new array in C order.",
    Effect.READ | Effect.WRITE, "positions:integer")
_op("restride", "source:ref sizes:size* -> out:ref possible:bool",
    "The view that `reshape` would give, if there is one.")
_op("retain", "source:ref", "Takes a reference to its buffer.", Effect.WRITE)
_op("release", "source:ref", "Drops a reference to its buffer.", Effect.WRITE)

# Both targets: addresses and vector loops.
_op = _section(Level.TARGETS, Place.ANY)
_op("address", "source:ref -> out:size", "The address of its first element.",
    place=Place.HOST)
_op("ptr_load", "address:size mask:bool* -> out:scalar",
    "Loads from an address. With a false mask, it gives any value.", Effect.READ)
_op("ptr_store", "address:size value:scalar mask:bool*",
    "Stores at an address, unless it has a false mask.", Effect.WRITE)
_op("spare", "-> out:size", "The address of bytes that nothing else uses.",
    attributes="bytes:integer")
_op("poll", "", "Ends the call if it has been cancelled. Cheap enough for every iteration.",
    Effect.CONTROL)
_op("poll_needed", "-> out:bool", "The first half of a `poll`: true now and then.", Effect.CONTROL)
_op("poll_runtime", "", "The second half: asks the runtime.", Effect.CONTROL)
_op("mark", "", "Tells a profile which kernel runs next.", Effect.WRITE, "number:integer",
    place=Place.HOST)
_op("arrange", "nest:size* -> out:size*", "An equivalent nest that is faster to walk.",
    attributes="rank:integer addresses:integer flags:integer", place=Place.HOST)
_op("simd", "count:size", "Runs for `count` points, `lanes` at a time. Unless `dense` is 0, it has "
    "a faster body of that many lanes for unit strides.", attributes="lanes:integer dense:integer",
    regions="body", place=Place.ANY)
_op("simd_reduction", "identities:scalar+ count:size -> accumulators:scalar+",
    "A `simd` that combines its yields. Those of a sum may be narrower than it.",
    attributes="lanes:integer dense:integer", regions="body combine", place=Place.ANY)

# The CPU's form of kernels: nests as the runtime takes them.
_op = _section(Level.CPU, Place.HOST)
_LAUNCH_SETTINGS = "rank:integer lanes:integer flags:integer uses:integers rows:integers"
_op("prefetch", "address:size", "A hint. Any address will do. In a `simd` loop, one with an item "
    "size of 0 is for the first lane alone, and only where the lanes may lie apart.", Effect.WRITE,
    "itemsize:integer", place=Place.KERNEL)
_op("parallel_for", "first:size stop:size least:size",
    "A loop whose iterations may run on several threads. Its body takes a range.", regions="body")
_op("launch", "cost:size nest:size*", "Runs the body on blocks of the nest, on several threads. "
    "Given the `uses` of its operands, the runtime arranges the nest and may stage them. "
    "`rows` pairs the operands and uses of rows that it may stage, whose lengths follow the nest.",
    attributes=_LAUNCH_SETTINGS, regions="body")
_op("packed_launch", "a:ref words:ref columns:size factors:ref*",
    "A `packed_kernel` whose body takes a tile: its height, the addresses of its rows' records and "
    "of its sums, its first column and its width. The rows have `rank` axes.", Effect.READ,
    "element:string rank:integer", "body")
_op("compact", "cost:size target:size room:size nest:size*",
    "A launch whose body stores a value and a flag for each point. It packs the flagged values.",
    attributes="rank:integer itemsize:integer", regions="body")
_op("launch_reduction", "identities:scalar+ numbers:size* -> accumulators:scalar+",
    "A launch that combines what its blocks yield. The numbers are those of a `launch`.",
    attributes=_LAUNCH_SETTINGS, regions="body combine")

# The GPU's form of kernels. Addresses are those of the device.
_op = _section(Level.GPU, Place.HOST)
_op("capacity", "-> out:size", "How many blocks fill the device.")
_op("fetch", "source:ref address:size -> out:scalar", "The host loads an element of the array, and "
    "waits for the device if it has to.", Effect.READ)
_op("send", "target:ref address:size value:scalar", "The host stores an element of the array.",
    Effect.WRITE)
_op("offer_product", "words:size* -> taken:bool", "Lets the runtime give a matmul to a library. "
    "`abi.h` describes the words.", Effect.READ | Effect.WRITE)
_op("grid", "blocks:size", "Runs the body, given its block and thread, for each thread of each "
    "block. A block has `shared` bytes.", attributes="shared:integer", regions="body")
_op = _section(Level.GPU, Place.KERNEL)
_op("shared_load", "offset:size -> out:scalar", "Loads from the block's memory.", Effect.READ)
_op("shared_store", "offset:size value:scalar", "Stores in the block's memory.", Effect.WRITE)
_op("atomic", "address:size value:scalar", "Combines an integer with the one at an address.",
    Effect.WRITE, "kind:string")
_op("barrier", "", "Waits for all threads of the block.", Effect.WRITE)
_op("shuffle", "value:scalar lane:size -> out:scalar", "The value that a lane of this warp has.",
    Effect.WRITE)
_op("mma", "a0:scalar a1:scalar a2:scalar a3:scalar b0:scalar b1:scalar c:scalar* -> d:scalar*",
    "A warp's 16x8x16 product on tensor cores, with pairs of f16 in each i32.", Effect.WRITE)
# fmt: on
