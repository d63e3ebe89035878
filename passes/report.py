"""What `explain` says of a program: the guards, kernels and shared regions that remain."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from mlir import ir

from anyshape.dialect.access import (
    Op,
    attribute,
    blocks_of,
    body,
    functions,
    ops_of,
    outermost,
    walk,
)
from anyshape.dialect.builder import to_attribute
from anyshape.dialect.canonical import origin_of
from anyshape.dialect.elementwise import ELEMENTWISE
from anyshape.passes.analysis.aliases import CALLS
from anyshape.passes.build_result import BuildResult, Check, Kernel, Place, Region
from anyshape.passes.guards.order import is_replay
from anyshape.passes.kernels.anatomy import TIMED, is_timed
from anyshape.passes.kernels.reductions import accumulators_of
from anyshape.passes.structure import LOOPS

_WORK = (*TIMED, "ash.copy", "ash.store", *CALLS, *LOOPS)


def describe(module: ir.Module, built: BuildResult) -> None:
    """Takes the module when its kernels are formed and not yet mapped, and numbers them."""
    named = {attribute(function, "sym_name"): function for function in functions(module)}
    surveyor = _Surveyor(named, built)
    surveyor.block(body(named["main"]), "entry", lambda origin: origin)
    built.regions = [
        Region(name, uses, sorted(surveyor.origins[name])) for name, uses in surveyor.uses.items()
    ]


class _Surveyor:
    def __init__(self, named: dict[str, Op], built: BuildResult) -> None:
        self._functions, self._built = named, built
        self.uses: Counter[str] = Counter()
        self.origins: dict[str, set[int]] = {}
        self._replayed: dict[tuple[str, int], Check] = {}
        self._kernels: dict[Op, Kernel] = {}
        self._recursions: set[str] = set()

    def block(self, block: ir.Block, place: Place, resolve: Callable[[int], int]) -> Place:
        for op in ops_of(block):
            name = op.name
            if name in ("ash.guard", "ash.check"):
                self._check(op, place, resolve)
                continue
            if is_timed(op):
                self._kernel(op, resolve)
            elif name == "func.call":
                self._call(op, place, resolve)
            elif len(op.regions):
                inner: Place = "loop" if name in LOOPS or place == "loop" else "body"
                for region in blocks_of(op):
                    self.block(region, inner, resolve)
            if place == "entry" and any(inner.name in _WORK for inner in walk(op)):
                place = "body"
        return place

    def _check(self, op: Op, place: Place, resolve: Callable[[int], int]) -> None:
        for guard in (inner for inner in walk(op) if inner.name == "ash.guard"):
            text = f"{attribute(guard, 'error').split('|')[-1]}: {_without_fields(guard)}"
            check = Check(text, place, resolve(origin_of(guard.location)))
            # A replay also has the guards that stay in its loop, and those come later.
            if earlier := self._replayed.pop((text, check.origin), None):
                self._built.guards.remove(earlier)
            if is_replay(op):
                self._replayed[text, check.origin] = check
            self._built.guards.append(check)

    def _call(self, op: Op, place: Place, resolve: Callable[[int], int]) -> None:
        callee, origins = attribute(op, "callee"), list(map(resolve, attribute(op, "origins")))
        if "reach" in op.attributes:  # a recursion is no shared region, and is walked once
            if callee in self._recursions:
                return
            self._recursions.add(callee)
            place = "loop"
        else:
            self.uses[callee] += 1
            self.origins.setdefault(callee, set()).update(origins)
        self.block(body(self._functions[callee]), place, origins.__getitem__)

    def _kernel(self, op: Op, resolve: Callable[[int], int]) -> None:
        parts = outermost(op, TIMED) if "tiles" in op.attributes else [op]
        ops = [inner for part in parts for inner in walk(part)]
        if op not in self._kernels:
            op.attributes["number"] = to_attribute(len(self._kernels))
            self._kernels[op] = Kernel(_summary(ops), [])
            self._built.kernels.append(self._kernels[op])
        known = self._kernels[op].origins
        known[:] = sorted({*known, *(resolve(origin_of(inner.location)) for inner in ops)})


def _without_fields(guard: Op) -> str:
    class Unknown:
        def __format__(self, spec: str) -> str:
            return "?"

    return str(attribute(guard, "message").format(*[Unknown()] * len(guard.operands)))


def _summary(ops: list[Op]) -> str:
    names = {
        "ash.gemm": "matmul",
        "ash.packed_gemm": "matmul",
        "ash.packed_kernel": "matmul",
        "ash.dot": "matmul",
        "ash.attention": "attention",
        "ash.sort_rows": "sort",
        "scf.for": "loop",
        "scf.while": "loop with an early exit",
    }
    words = []
    for op in ops:
        words += [f"{accumulator.kind}.reduce" for accumulator in accumulators_of(op)]
        if op.name == "ash.accumulate":
            words.append(f"{attribute(op, 'kind')}.at")
        elif "scan" in op.attributes:
            words.append(f"{attribute(op, 'scan')}.accumulate")
        elif op.name in names or (op.name in ELEMENTWISE and op.name != "ash.cast"):
            words.append(names.get(op.name) or ELEMENTWISE[op.name].name)
    return ", ".join(dict.fromkeys(words)) or "copy"
