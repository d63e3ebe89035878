"""The passes in order, and the one function from canonical IR to a library."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import NamedTuple, TypeAlias

from mlir import ir

from anyshape.dialect.access import Op, functions
from anyshape.dialect.canonical import parse_numbered
from anyshape.dialect.context import using_mlir
from anyshape.dialect.ops import Level
from anyshape.dialect.verify import InvalidIR, parse, verify
from anyshape.passes import loop_report, report, toolchain
from anyshape.passes.build_result import BuildResult
from anyshape.passes.codegen.lower import lower_to_llvm
from anyshape.passes.codegen.vectorize import vectorize
from anyshape.passes.cpu import machine as cpu_machine
from anyshape.passes.cpu.accumulating import order_scatters
from anyshape.passes.cpu.epilogues import fuse_epilogues
from anyshape.passes.cpu.free_lanes import free_lanes
from anyshape.passes.cpu.packed_gemm import PackedGemms
from anyshape.passes.cpu.packed_tiles import tile_packed
from anyshape.passes.cpu.repeated_factors import index_repeats
from anyshape.passes.cpu.scalar_paths import shorten_paths
from anyshape.passes.cpu.threads import thread_kernels
from anyshape.passes.gpu import machine as gpu_machine
from anyshape.passes.graph.count_loops import count_loops
from anyshape.passes.graph.fold_buffers import fold_buffers
from anyshape.passes.graph.know_target import know_target
from anyshape.passes.graph.loops_to_scf import MAX_DEPTH, loops_to_scf
from anyshape.passes.graph.select_masks import select_masks
from anyshape.passes.graph.simplify import simplify
from anyshape.passes.graph.sink_loops import sink_loops
from anyshape.passes.graph.unroll_loops import unroll_loops
from anyshape.passes.guards.hoist import hoist_guards
from anyshape.passes.kernels.exit_early import exit_early
from anyshape.passes.kernels.fuse import fuse
from anyshape.passes.kernels.place_buffers import place_buffers
from anyshape.passes.kernels.reuse_buffers import reuse_buffers
from anyshape.passes.kernels.trim_fills import trim_fills
from anyshape.passes.kernels.widen_factors import widen_factors
from anyshape.passes.loops.scheduler.choices import ACROSS_KERNELS, WITHIN_KERNELS, Choice
from anyshape.passes.loops.scheduler.context import Context
from anyshape.passes.math.expand import expand_math
from anyshape.passes.regions.dedup import dedup_regions
from anyshape.runtime.errors import Error
from anyshape.runtime.targets import Target, resolve_target

Run: TypeAlias = Callable[[ir.Module, Target, BuildResult], object]


class InternalError(Error):
    """A pass has gone wrong, so there is no binary."""


class Pass(NamedTuple):
    name: str
    run: Run
    optional: bool = False
    only_for: str = ""
    leaves: Level | None = None  # without one, it leaves the level that it was given


def _by_function(
    main: Callable[[Op, Target, BuildResult], object], *cleanups: Callable[[Op], object]
) -> Run:
    """The clean-ups skip each function of which the main step says that it changed nothing."""

    def run(module: ir.Module, target: Target, built: BuildResult) -> bool:
        changed = [each for each in functions(module) if main(each, target, built) is not False]
        for function, cleanup in itertools.product(changed, cleanups):
            cleanup(function)
        return bool(changed)

    return run


def _plain(main: Callable[[Op], object], *cleanups: Callable[[Op], object]) -> Run:
    return _by_function(lambda function, *_: main(function), *cleanups)


def _for_gpu(name: str, file: str, leaves: Level | None = None) -> Pass:
    def run(module: ir.Module, target: Target, built: BuildResult) -> None:
        getattr(import_module(f"anyshape.passes.gpu.{file}"), name.replace("-", "_"))(module)
        _plain(simplify)(module, target, built)

    return Pass(name, run, only_for="gpu", leaves=leaves)


def _scheduling(choice: Choice) -> Pass:
    def make(function: Op, target: Target, built: BuildResult) -> bool:
        machine = (gpu_machine if target.gpu else cpu_machine).describe(target)
        return choice.make(Context(function, machine, built))

    return Pass(choice.name, _by_function(make, simplify), True, "cpu" * choice.needs_host)


_fuse = _by_function(lambda function, target, _: fuse(function, not target.gpu), simplify)
_thread_kernels = _by_function(lambda each, target, _: thread_kernels(each, target), simplify)


def _lower(module: ir.Module, target: Target, built: BuildResult) -> None:
    if target.gpu:
        from anyshape.passes.gpu.lower import lower_for_gpu

        built.failures, ptx = lower_for_gpu(module, target)
        built.stages |= {"ptx": ptx} if ptx else {}
    else:
        products = dict.fromkeys(("ash.packed_gemm", "ash.packed_launch"), PackedGemms(target))
        built.failures = lower_to_llvm(module, extensions=products)


PIPELINE = (
    Pass("loops-to-scf", _plain(loops_to_scf), leaves=Level.ARRAYS),
    Pass("know-target", _by_function(lambda each, target, _: know_target(each, target), simplify)),
    _for_gpu("merge-arms", "equal_arms"),
    Pass("fold-buffers", _plain(fold_buffers), optional=True),
    Pass("simplify", _plain(simplify)),
    Pass("count-loops", _plain(count_loops, simplify), optional=True),
    Pass("unroll-loops", _plain(unroll_loops, simplify), optional=True),
    Pass("select-masks", _plain(select_masks, simplify), optional=True),
    Pass("hoist-guards", _plain(hoist_guards, simplify), optional=True),
    Pass("sink-loops", _plain(sink_loops, fold_buffers, simplify), optional=True),
    Pass("widen-factors", _plain(widen_factors, simplify, fold_buffers, simplify), only_for="cpu"),
    _for_gpu("prepare-gpu", "prepare"),
    Pass("fuse", _fuse, leaves=Level.LOOPS),
    Pass("exit-early", _plain(exit_early, simplify)),
    Pass("free-lanes", _plain(free_lanes), optional=True, only_for="cpu"),
    Pass("trim-fills", _plain(trim_fills, simplify), optional=True, only_for="cpu"),
    *map(_scheduling, ACROSS_KERNELS),
    Pass("order-scatters", _plain(order_scatters, simplify), only_for="cpu"),
    Pass("index-repeats", _plain(index_repeats, simplify), optional=True, only_for="cpu"),
    Pass("fuse-epilogues", _plain(fuse_epilogues), optional=True, only_for="cpu"),
    _for_gpu("fuse-attention", "softmax_chains"),
    _for_gpu("join-products", "sibling_products"),
    _for_gpu("spare-reshapes", "reshapes"),
    Pass("dedup-regions", lambda module, *_: dedup_regions(module), optional=True),
    Pass("tile-packed", _plain(tile_packed, simplify), only_for="cpu"),
    _for_gpu("keep-on-device", "residence"),
    Pass("reuse-buffers", _plain(reuse_buffers), optional=True, only_for="cpu"),
    *map(_scheduling, WITHIN_KERNELS),
    Pass("place-buffers", lambda module, *_: place_buffers(module)),
    Pass("shorten-paths", _plain(shorten_paths), optional=True, only_for="cpu"),
    Pass("thread-kernels", _thread_kernels, only_for="cpu", leaves=Level.CPU),
    _for_gpu("map-grids", "grids", leaves=Level.GPU),
    Pass("expand-math", lambda module, target, _: expand_math(module, not target.gpu)),
    Pass("vectorize", lambda module, target, _: vectorize(module, target)),
    Pass("lower-to-llvm", _lower, leaves=Level.LLVM),
)
OPTIONAL = frozenset(step.name for step in PIPELINE if step.optional)
_REPORTED_AFTER = "tile-packed"
# Code generation starts after this. What it writes is verified by MLIR, and again by LLVM.
_VERIFIED_AFTER = "place-buffers"


def build(
    text: str, target: Target, disable: Collection[str] = (), stages: bool = False
) -> BuildResult:
    """With `stages`, the IR after each pass is verified and kept."""
    verify_each = stages or os.environ.get("ANYSHAPE_VERIFY", "") not in ("", "0")
    with using_mlir(), _room_to_nest():
        try:
            built, llvm = _lowered(text, target, disable, verify_each, stages)
        except InternalError:
            if not verify_each:  # an earlier pass may be the one at fault
                _lowered(text, target, disable, verify_each=True, stages=False)
            raise
    built.library = toolchain.build_library(llvm, target.triple, target.cpu)
    built.code_bytes = toolchain.code_size(built.library)
    return built


def _lowered(
    text: str, target: Target, disable: Collection[str], verify_each: bool, stages: bool
) -> tuple[BuildResult, str]:
    """Runs the passes, and gives their findings and the LLVM IR."""
    built, texts, module = BuildResult(), {"traced": text}, parse_numbered(text)
    level, loops, surveyed = Level.TRACED, loop_report.source_loops(module) if stages else [], {}
    for step in PIPELINE:
        if step.name == ACROSS_KERNELS[0].name and loops:
            surveyed = loop_report.survey(module)
        if step.name not in disable and step.only_for in ("", "gpu" if target.gpu else "cpu"):
            with _blaming(step.name):
                changed = step.run(module, target, built) is not False
                level = step.leaves or level
                if step.name == _VERIFIED_AFTER or (verify_each and changed):
                    verify(module, level)
            if stages:
                texts[step.name] = str(module)
        if step.name == _REPORTED_AFTER:
            report.describe(module, built)
            loop_report.describe(loops, surveyed, built)
    with _blaming("lower-to-llvm"):
        llvm = toolchain.to_llvm_ir(module)
    built.stages = texts | {"llvm": llvm} | built.stages if stages else {}
    return built, llvm


def run_passes(text: str, *names: str, target: str = "cpu") -> str:
    """Runs the named passes alone on IR text."""
    passes = {step.name: step for step in PIPELINE}
    with using_mlir(), _room_to_nest():
        module, level = parse(text), Level.ANY
        for name in names:
            passes[name].run(module, resolve_target(target), BuildResult())
            level = passes[name].leaves or level
            verify(module, level)
        return str(module)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        fault = "left invalid IR" if isinstance(error, (InvalidIR, ir.MLIRError)) else "failed"
        advice = f'; disable=["{name}"] compiles without it' if name in OPTIONAL else ""
        raise InternalError(
            f"internal error: the pass `{name}` {fault} ({str(error)[:500] or repr(error)}). "
            f"This is a bug in anyshape{advice}"
        ) from error


@contextmanager
def _room_to_nest() -> Iterator[None]:
    """The passes recurse on the nesting of regions, which is limited, and on nothing else."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 8 * MAX_DEPTH)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
