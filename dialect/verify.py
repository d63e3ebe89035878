"""What MLIR cannot check from IRDL: levels, attributes, dtypes, ranks, and where an op stands."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from mlir import ir

from anyshape.dialect import packing
from anyshape.dialect.access import Op, ancestors, attribute, body, source_of, walk, yields
from anyshape.dialect.elementwise import ELEMENTWISE, REDUCTIONS, Result
from anyshape.dialect.levels import KERNELS, declaration_of, describe
from anyshape.dialect.ops import OPS, REACHES, Level, Place, Port
from anyshape.dialect.types import (
    BOOL,
    I64,
    SIZE,
    Form,
    Type,
    content_of,
    from_mlir,
    type_of,
    value_type,
)


class InvalidIR(Exception):
    """A module breaks a rule of the dialect."""


Rule = Callable[[Op, list[Type], list[Type]], None]
_RULES: dict[str, Rule] = {}
_FORMS = {
    "scalar": {Form.SCALAR},
    "tensor": {Form.TENSOR},
    "ref": {Form.REF},
    "value": {Form.SCALAR, Form.TENSOR},
    "data": {Form.SCALAR, Form.TENSOR, Form.REF},
}


def parse(text: str, levels: Level = Level.ANY) -> ir.Module:
    try:
        module = ir.Module.parse(text)
    except ir.MLIRError as error:
        raise InvalidIR(str(error)) from None
    verify(module, levels)
    return module


def verify(module: ir.Module, levels: Level = Level.ANY) -> None:
    """The whole module has to keep to one of these levels."""
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise InvalidIR(str(error)) from None
    for op, place in _placed(module.operation):
        try:
            levels = _check(op, place, levels)
        except InvalidIR as error:
            source = source_of(op.location)
            line = f"{source.file}:{source.line}: " if source else ""
            raise InvalidIR(f"{line}'{op.name}' {error}") from None


def _placed(root: Op) -> list[tuple[Op, Place]]:
    found: list[tuple[Op, Place]] = []

    def visit(op: Op) -> ir.WalkResult:
        found.append((op, Place.HOST))
        if op.name not in KERNELS:
            return ir.WalkResult.ADVANCE
        found.extend((inner, Place.KERNEL) for inner in walk(op)[1:])
        return ir.WalkResult.SKIP

    root.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def _check(op: Op, place: Place, levels: Level) -> Level:
    """Gives those of the levels that may hold the op."""
    name, held = op.name, op.attributes
    levels, operands, results = _check_signature(
        name,
        tuple(held) if len(held) else (),
        tuple([value.type for value in op.operands]),
        tuple(op.results.types),
        place,
        levels,
    )
    if name in _RULES:
        _RULES[name](op, operands, results)
    return levels


@lru_cache(1 << 14)
def _check_signature(
    name: str,
    attributes: tuple[str, ...],
    operand_types: tuple[ir.Type, ...],
    result_types: tuple[ir.Type, ...],
    place: Place,
    levels: Level,
) -> tuple[Level, list[Type], list[Type]]:
    """The checks that need no more than this, which most ops share with many others."""
    operands, results = list(map(from_mlir, operand_types)), list(map(from_mlir, result_types))
    declared = declaration_of(name)
    levels = _narrowed(levels, declared.levels, "belongs to")
    if any(kind.form is Form.TENSOR for kind in (*operands, *results)):
        levels = _narrowed(levels, Level.TENSORS, "works on tensors, which belong to")
    where = "inside" if place is Place.KERNEL else "outside"
    _need(place in declared.place, f"may not stand {where} a kernel")
    if declared.attributes is not None:
        for key in attributes:
            _need(key in declared.attributes, f"does not declare the attribute `{key}`")
            levels = _narrowed(levels, declared.attributes[key], f"has `{key}`, which belongs to")
    if name in OPS:
        _check_forms(OPS[name].operands, operands)
        _check_forms(OPS[name].results, results)
    if name in ELEMENTWISE:
        _check_elementwise(name, operands, results)
    return levels, operands, results


def _narrowed(levels: Level, allowed: Level, complaint: str) -> Level:
    if not levels & allowed:
        raise InvalidIR(f"{complaint} {describe(allowed)}, and the module is at {describe(levels)}")
    return levels & allowed


def _need(condition: object, complaint: str) -> None:
    if not condition:
        raise InvalidIR(complaint)


def _check_forms(ports: tuple[Port, ...], kinds: list[Type]) -> None:
    for port, kind in zip(ports, kinds, strict=False):
        allowed = _FORMS.get(port.constraint, {kind.form})
        _need(kind.form in allowed, f"needs a {port.constraint} for `{port.name}`")


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update((f"ash.{name}", rule) for name in names)
        return rule

    return register


def _same_elements(*kinds: Type) -> None:
    _need(len({kind.dtype for kind in kinds}) == 1, "mixes dtypes")


def _same_rank(*kinds: Type) -> None:
    _need(len({kind.rank for kind in kinds}) == 1, "mixes ranks")


def _check_elementwise(name: str, operands: list[Type], results: list[Type]) -> None:
    row = ELEMENTWISE[name]
    _same_rank(*(kind for kind in operands if kind.rank), *results)
    _need(results[0].rank == max(kind.rank for kind in operands), "changes the rank")
    if row.name == "select":
        _need(operands[0].dtype == BOOL, "needs a boolean condition")
        operands = operands[1:]
    _same_elements(*operands)
    dtype = operands[0].dtype
    _need(dtype.kind in row.kinds, f"is not defined for {dtype}")
    _need(row.result is not Result.COMPLEX or dtype.itemsize > 2, f"is not defined for {dtype}")
    wanted = results[0].dtype if row.result is Result.GIVEN else row.result_dtype(dtype)
    _need(results[0].dtype == wanted, f"gives {wanted}")


@_rule("constant")
def _constant(op: Op, operands: list[Type], results: list[Type]) -> None:
    stored = op.attributes["value"]
    if results[0].dtype.kind == "c":
        fits = isinstance(stored, ir.DenseF64ArrayAttr) and len(stored) == 2
    else:
        fits = isinstance(stored, ir.FloatAttr if results[0].dtype.kind == "f" else ir.IntegerAttr)
    _need(fits, "holds another kind of number")


@_rule("fill", "reshape")
def _sized(op: Op, operands: list[Type], results: list[Type]) -> None:
    _same_elements(operands[0], results[0])
    _need(len(operands) - 1 == results[0].rank, "needs one size for each axis")


@_rule("read")
def _read(op: Op, operands: list[Type], results: list[Type]) -> None:
    _sized(op, operands, results)
    _same_rank(operands[0], results[0])


@_rule("iota")
def _iota(op: Op, operands: list[Type], results: list[Type]) -> None:
    _need(results[0] == value_type(I64, 1), "gives a tensor of i64 with one axis")


@_rule("view")
def _view(op: Op, operands: list[Type], results: list[Type]) -> None:
    source, result, axes = operands[0], results[0], attribute(op, "terms")
    _same_elements(source, result)
    _need(source.form is not Form.SCALAR, "needs a tensor or a ref")
    _need((source.form is Form.REF) == (result.form is Form.REF), "mixes a ref and a value")
    _need(len(axes) % 2 == 0, "needs its terms in pairs")
    _need(all(0 <= axis < source.rank for axis in axes[::2]), "names no axis of its source")
    _need(all(0 <= axis < result.rank for axis in axes[1::2]), "names no axis of its result")
    wanted = result.rank + source.rank + len(axes) // 2
    _need(len(operands) - 1 == wanted, f"needs {wanted} numbers")


@_rule("to_buffer", "write", "copy", "in_order")
def _uniform(op: Op, operands: list[Type], results: list[Type]) -> None:
    _same_elements(*operands, *results)
    _same_rank(*operands, *results)
    if op.name == "ash.in_order":
        _need(attribute(op, "order") in ("C", "F"), "needs the order C or F")


@_rule("matmul", "gemm")
def _product(op: Op, operands: list[Type], results: list[Type]) -> None:
    out, a, b = *results, *operands
    _same_rank(a, b)
    _need(a.rank >= out.rank >= 2, "needs matrices")
    _check_factors(a, b, out, may_widen=op.name == "ash.matmul")


@_rule("packed_matmul", "packed_gemm")
def _packed_product(op: Op, operands: list[Type], results: list[Type]) -> None:
    out, a, words, *factors = (kind for kind in (*results, *operands) if kind.rank)
    element = attribute(op, "element")
    _need(element in packing.PER_WORD, "names no kind of element")
    _need(min(a.rank, out.rank) >= 2 and words.rank == 3, "needs matrices, and panels of words")
    _need(a.rank >= out.rank + (element == "depthwise"), "needs an axis to sum over")
    _need(all((f.dtype.char, f.rank) == ("f", 3) for f in factors), "needs panels of f32 factors")
    dtypes = out.dtype.char + a.dtype.char + words.dtype.char
    _need(
        dtypes == "ffi" or (dtypes == "iBi" and element in ("i8", "i7", "depthwise")),
        "cannot multiply these dtypes",
    )
    is_scaled = dtypes == "ffi" and packing.is_integer(element)
    _need(len(factors) in ((1, 2) if is_scaled else (0,)), "has the wrong number of factors")


@_rule("dot")
def _dot(op: Op, operands: list[Type], results: list[Type]) -> None:
    a, b, *indices = operands
    _need(a.rank == b.rank >= len(indices) >= 2, "needs matrices, and an index for each axis")
    _check_factors(a, b, results[0], may_widen=True)


def _check_factors(a: Type, b: Type, sums: Type, may_widen: bool) -> None:
    summed = sums.dtype.char
    allowed = {"f": "ef", "d": "d", "i": "bB"}.get(summed, "")
    _need(allowed, "needs sums of f32, f64 or i32")
    _need({a.dtype.char, b.dtype.char} <= set(allowed), f"cannot sum these factors in {sums.dtype}")
    _need(may_widen or a.dtype == b.dtype == sums.dtype, "mixes dtypes")


@_rule("scan")
def _scan(op: Op, operands: list[Type], results: list[Type]) -> None:
    _uniform(op, operands, results)
    _check_combiner(op, operands[0])
    _axis(op, operands, results)


@_rule("sort")
def _sort(op: Op, operands: list[Type], results: list[Type]) -> None:
    _uniform(op, operands[:1], results)
    widths = {0: (4, 8), 1: (8,)}.get(attribute(op, "positions"), ())
    dtype = operands[0].dtype
    _need(dtype.kind == "i" and dtype.itemsize in widths, "needs i64 keys, or i32 for no positions")


@_rule("like")
def _like(op: Op, operands: list[Type], results: list[Type]) -> None:
    _same_elements(operands[0], results[0])
    _same_rank(*operands, *results)


def _check_combiner(op: Op, elements: Type) -> None:
    kind = attribute(op, "kind")
    _need(kind in REDUCTIONS, f"cannot combine with `{kind}`")
    _need(elements.dtype.kind in ELEMENTWISE[f"ash.{kind}"].kinds, "cannot combine this dtype")


@_rule("reduce")
def _reduce(op: Op, operands: list[Type], results: list[Type]) -> None:
    axes = attribute(op, "axes")
    _same_elements(*operands, *results)
    _check_combiner(op, operands[0])
    _need(axes and axes == sorted(set(axes) & set(range(operands[0].rank))), "has bad axes")
    _need(results[0].rank == operands[0].rank - len(axes), "keeps the wrong number of axes")


@_rule("gather", "scatter")
def _indexed(op: Op, operands: list[Type], results: list[Type]) -> None:
    array, values, *indices = [operands[0], *results, *operands[1:]]
    _same_elements(array, values)
    _need(indices and len(indices) == array.rank, "needs indices for each axis")
    _need(indices[0] == value_type(I64, values.rank), "needs i64 indices shaped as the values")
    if op.name == "ash.scatter" and attribute(op, "kind") != "assign":
        _check_combiner(op, array)


@_rule("compress", "expand")
def _masked(op: Op, operands: list[Type], results: list[Type]) -> None:
    packed, full = results[0], operands[0]
    if op.name == "ash.expand":
        packed, full = full, packed
        _need(operands[2] == full, "gives the type of `other`")
    _same_elements(packed, full)
    _need(packed.rank == 1, "packs into one axis")
    _need(operands[1] == value_type(BOOL, full.rank), "needs a boolean mask of the same rank")


@_rule("part")
def _part(op: Op, operands: list[Type], results: list[Type]) -> None:
    _same_rank(*operands, *results)
    _need(operands[0].dtype.kind == "c", "needs complex elements")
    real = ELEMENTWISE["ash.real"].result_dtype(operands[0].dtype)
    _need(results[0].dtype == real, f"gives {real}")
    _need(attribute(op, "index") in (0, 1), "needs the index 0 or 1")


@_rule("dim", "stride", "spacing")
def _axis(op: Op, operands: list[Type], results: list[Type]) -> None:
    _need(0 <= attribute(op, "axis") < operands[0].rank, "names no axis of its source")


@_rule("get", "set")
def _variable(op: Op, operands: list[Type], results: list[Type]) -> None:
    value = op.result if results else op.operands[1]
    _need(content_of(op.operands[0].type) == value.type, "does not match its variable")


@_rule("break", "continue")
def _jump(op: Op, operands: list[Type], results: list[Type]) -> None:
    targets = ("ash.loop", "ash.for", *(("ash.block",) if op.name == "ash.break" else ()))
    labels = [attribute(outer, "label") for outer in ancestors(op) if outer.name in targets]
    _need(attribute(op, "label") in labels, "is inside nothing with its label")


@_rule("for", "kernel", "forall", "reduction")
def _domain(op: Op, operands: list[Type], results: list[Type]) -> None:
    rank = 1 if op.name == "ash.for" else len(operands) - len(results)
    _need(list(map(type_of, body(op).arguments)) == [SIZE] * rank, "needs an index for each axis")
    if op.name == "ash.reduction":
        terms = list(map(type_of, yields(body(op))))
        _need(results and terms == results, "must yield a value for each accumulator")
        _need(operands[: len(results)] == results, "needs an identity for each accumulator")
        _need(
            len(attribute(op, "kind").split()) == len(results), "needs a kind for each accumulator"
        )


@_rule("load", "store", "load_if", "store_if", "accumulate")
def _element(op: Op, operands: list[Type], results: list[Type]) -> None:
    _same_elements(operands[0], *(results or operands[1:2]))
    indices = len(operands) - (len(OPS[op.name].operands) - 1)
    _need(indices == operands[0].rank, "needs an index for each axis")
    if op.name == "ash.accumulate":
        _check_combiner(op, operands[0])


@_rule("alloc")
def _alloc(op: Op, operands: list[Type], results: list[Type]) -> None:
    _need(len(operands) == 2 * results[0].rank, "needs a size and a stride for each axis")


@_rule("host", "native", "hold", "link", "follow")
def _call(op: Op, operands: list[Type], results: list[Type]) -> None:
    _need(attribute(op, "reach") in REACHES, f"needs one of the reaches {', '.join(REACHES)}")
    _need("number" not in op.attributes or attribute(op, "number") >= 0, "has a negative number")
    refs = {number for number, kind in enumerate(operands) if kind.form is Form.REF}
    _need(refs.issuperset(attribute(op, "writes")), "writes to an operand that is no ref")
    forms = {kind.form for kind in (*operands, *results)}
    _need(forms <= {Form.SCALAR, Form.REF}, "takes and gives only scalars and refs")
    if op.name == "ash.native":
        plain = (
            kind.form is Form.REF or kind.dtype.char in "lLifd" for kind in (*operands, *results)
        )
        _need(len(results) < 2 and all(plain), "takes and gives only what C passes in registers")
