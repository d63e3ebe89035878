"""Builds expansions into loops over arrays, and calls them."""

import ctypes
import platform
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from mlir import ir

from anyshape.dialect import types
from anyshape.dialect.access import body, walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.context import using_mlir
from anyshape.dialect.usedef import replace
from anyshape.dialect.verify import verify
from anyshape.passes import toolchain
from anyshape.passes.math.expand import expand_math

TARGETS = {
    "x86-64-v3": ("x86_64-linux-gnu", "x86-64-v3"),
    "x86-64-v4": ("x86_64-linux-gnu", "x86-64-v4"),
    "aarch64": ("aarch64-linux-gnu", "generic"),
}
HOST = "aarch64" if platform.machine() == "aarch64" else "x86-64-v3"


class Case(NamedTuple):
    """`build(builder, *operands)` gives one value from scalars of these dtypes."""

    build: Callable
    dtypes: tuple


def applying(name, *dtypes):
    return Case(lambda builder, *operands: builder.apply(name, *operands), dtypes)


def with_constant(name, dtype, number):
    """The op with a constant second operand."""
    return Case(lambda b, x: b.apply(name, x, b.constant(number, np.dtype(dtype))), (dtype,))


def expanded(cases):
    """A module with a function of scalars for each case. Needs `using_mlir`."""
    module = ir.Module.create()
    builder = Builder(ir.InsertionPoint(module.body), ir.Location.file("case.py", 1, 1))
    for index, case in enumerate(cases):
        kinds = [types.scalar(np.dtype(dtype)).mlir for dtype in case.dtypes]
        function = builder.op("func.func", regions=1, sym_name=f"case{index}")
        with builder.region(function, 0, kinds) as operands:
            result = case.build(builder, *operands)
            builder.op("func.return", [result])
        signature = ir.FunctionType.get(kinds, [result.type])
        function.attributes["function_type"] = ir.TypeAttr.get(signature)
    expand_math(module)
    verify(module)
    return module


def op_names(case):
    """The ops of an expansion, each with whether it is under a branch or a loop."""
    with using_mlir():
        module = expanded([case])
        return [(op.name, op.parent.name != "func.func") for op in walk(module.operation)[2:-1]]


def _planes(dtype):
    """How an array is passed: as parts of a signless or real type, with a byte for a flag."""
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        return [f"f{dtype.itemsize * 4}"] * 2
    return [f"{'f' if dtype.kind == 'f' else 'i'}{dtype.itemsize * 8}"]


class _Loop:
    """Copies a function of scalars into a loop, with each op widened to `lanes`."""

    def __init__(self, builder, lanes, always):
        self.builder, self.lanes, self.always = builder, lanes, always
        self.values = {}

    def wide(self, kind):
        return ir.VectorType.get([self.lanes], kind) if self.lanes > 1 else kind

    def address(self, pointer, index, kind):
        return self.builder.value(
            "llvm.getelementptr",
            [pointer, index],
            pointer.type,
            elem_type=ir.TypeAttr.get(kind),
            rawConstantIndices=ir.DenseI32ArrayAttr.get([-(2**31)]),
        )

    def run(self, function, pointers, index):
        builder, pointers = self.builder, iter(pointers)
        for argument in body(function).arguments:
            dtype, parts = types.type_of(argument).dtype, []
            for kind in map(ir.Type.parse, _planes(dtype)):
                address = self.address(next(pointers), index, kind)
                parts.append(builder.value("llvm.load", [address], self.wide(kind), alignment=1))
            if dtype.kind == "b":
                parts = [builder.value("arith.trunci", parts, self.wide(argument.type))]
            self.values[argument] = parts
        *ops, last = (op.operation for op in body(function))
        for op in ops:
            self.copy(op)
        dtype = types.type_of(last.operands[0]).dtype
        for part, text in zip(self.values[last.operands[0]], _planes(dtype), strict=True):
            kind = ir.Type.parse(text)
            if dtype.kind == "b":
                part = builder.value("arith.extui", [part], self.wide(kind))
            builder.op("llvm.store", [part, self.address(next(pointers), index, kind)], alignment=1)
        return []

    def copy(self, op):
        builder = self.builder
        operands = [part for value in op.operands for part in self.values[value]]
        if op.name in ("complex.create", "builtin.unrealized_conversion_cast"):
            self.values[op.result] = operands
        elif op.name in ("complex.re", "complex.im"):
            self.values[op.result] = [operands[op.name == "complex.im"]]
        elif op.name == "ash.any":
            self.values[op.result] = [self.any(op, *operands)]
        else:
            held = {name: op.attributes[name] for name in op.attributes}
            kinds = [self.wide(kind) for kind in op.results.types]
            if op.name == "arith.constant" and self.lanes > 1:
                held["value"] = ir.DenseElementsAttr.get_splat(kinds[0], held["value"])
            copy = builder.op(op.name, operands, kinds, len(op.regions), **held)
            for index in range(len(op.regions)):
                old = body(op, index)
                with builder.region(copy, index, list(map(self.wide, old.arguments.types))) as new:
                    self.bind(old.arguments, new)
                    for inner in old:
                        self.copy(inner.operation)
            self.bind(op.results, copy.results)

    def bind(self, old, new):
        self.values.update((key, [value]) for key, value in zip(old, new, strict=True))

    def any(self, op, condition):
        builder, flag = self.builder, op.result.type
        if self.always and next(iter(op.result.uses)).owner.operation.name == "scf.if":
            return builder.value("arith.constant", [], flag, value=ir.BoolAttr.get(True))
        if self.lanes == 1:
            return condition
        kind = ir.Attribute.parse("#vector.kind<or>")
        return builder.value("vector.reduction", [condition], flag, kind=kind)


def llvm_ir(cases, lanes=1, always=False):
    """Functions of (start, stop, step, arrays...), and the dtypes of their results."""
    with using_mlir():
        module, results = expanded(cases), []
        for function, case in zip([op.operation for op in module.body], cases, strict=True):
            results.append(types.type_of(list(body(function))[-1].operands[0]).dtype)
            count = sum(len(_planes(dtype)) for dtype in (*case.dtypes, results[-1]))
            _wrap(function, count, _Loop(Builder.before(function), lanes, always))
            replace(function, [])
        return toolchain.to_llvm_ir(module), results


def _wrap(function, arrays, loop):
    builder = loop.builder
    kinds = [types.SIZE.mlir] * 3 + [ir.Type.parse("!llvm.ptr")] * arrays
    wrapper = builder.op(
        "func.func",
        regions=1,
        sym_name=function.attributes["sym_name"],
        function_type=ir.TypeAttr.get(ir.FunctionType.get(kinds, [])),
    )
    with builder.region(wrapper, 0, kinds) as given:
        builder.count(given[:3], [], lambda index, _: loop.run(function, given[3:], index))
        builder.op("func.return")


class Library:
    """The cases of a dict, compiled. With `always`, every lane takes every rare path."""

    def __init__(self, cases, lanes=1, always=False, target=HOST):
        text, results = llvm_ir(list(cases.values()), lanes, always)
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(toolchain.build_library(text, *TARGETS[target]))
            file.flush()
            code = ctypes.CDLL(file.name)
        self.lanes = lanes
        self.entries = {key: (code[f"case{at}"], results[at]) for at, key in enumerate(cases)}

    def __call__(self, key, *arrays):
        function, dtype = self.entries[key]
        size = len(arrays[0])
        padded = size + -size % self.lanes
        result = np.zeros(padded, dtype)
        inputs = [np.resize(part, padded) for array in arrays for part in _parts(array)]
        outputs = [part.copy() for part in _parts(result)]
        pointers = [ctypes.c_void_p(plane.ctypes.data) for plane in inputs + outputs]
        function(*map(ctypes.c_int64, (0, padded, self.lanes)), *pointers)
        for part, plane in zip(_parts(result), outputs, strict=True):
            part[:] = plane
        return result[:size]


def _parts(array):
    return [array.real, array.imag] if array.dtype.kind == "c" else [array]
