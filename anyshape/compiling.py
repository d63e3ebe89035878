"""`compile`, `compile_model` and `explain`: trace, build, and attach what the build leaves out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray

from anyshape import models, progress, tracing
from anyshape.building import builds
from anyshape.building.builds import Options
from anyshape.passes.build_result import BuildResult
from anyshape.report import Report, make_report
from anyshape.routing import build_or_fetch
from anyshape.runtime.artifact import Artifact
from anyshape.runtime.errors import SpecError
from anyshape.runtime.executable import Executable
from anyshape.runtime.failures import Site
from anyshape.runtime.profile import Kernel
from anyshape.runtime.weights import Mask
from anyshape.tracing import Program


def compile(
    function: Callable[..., object],
    /,
    *specs: object,
    target: str = "cpu",
    disable: Iterable[str] = (),
) -> Executable:
    """Compile `function` once, for every size, layout and number of iterations.

    There is one spec for each parameter: `"f32[rows, n]"`, `"int"`, an example value, a tuple,
    list or dict of specs, or `static(value)`. `disable` names optional passes to leave out.
    """
    options = Options.of(target, disable)
    return make_executable(tracing.trace(function, specs), options)


def compile_model(
    model: object,
    target: str = "cpu",
    *,
    inputs: models.Inputs = None,
    disable: Iterable[str] = (),
    mmap: bool = False,
    weights: str | None = None,
    task: str | None = None,
) -> Executable:
    """Compile a model once, for every batch size and sequence length.

    `model` is the path of an `.onnx` or `.pt2` file, of a folder with one or of a Transformers
    checkpoint, an `hf://` address, an `onnx.ModelProto`, a `torch.export.ExportedProgram` or a
    `torch.nn.Module`. `inputs={name: spec}` overrides the shapes it declares.
    `mmap=True` maps ONNX's external data, whose files must then stay as they are.
    `weights="int8"`, `"int4"` or `"bf16"` rounds the weights of products and embeddings.
    `task="generate"` compiles a checkpoint with its decoding loop, for `generate` and `stream`.
    """
    options = Options.of(target, disable)
    with progress.stages() as start:
        start("reading the model")
        program = models.trace_model(
            model, inputs, target=options.target, mmap=mmap, weights=weights, task=task
        )
        start("building machine code")
        return make_executable(program, options)


def explain(
    function: object,
    /,
    *specs: object,
    target: str = "cpu",
    disable: Iterable[str] = (),
    inputs: Mapping[str, object] | None = None,
    weights: str | None = None,
    task: str | None = None,
) -> Report:
    """What is made of a function or a model: its kernels, guards, shared regions and stages."""
    options = Options.of(target, disable)
    if models.is_model(function):
        if specs:
            raise SpecError(
                "a model declares its own specs; override them with inputs={name: spec}"
            )
        program = models.trace_model(
            function, inputs, target=options.target, with_locations=True, weights=weights, task=task
        )
    elif inputs is not None:
        raise SpecError("`inputs` is for models; give a function its specs by position")
    elif weights is not None or task is not None:
        raise SpecError(
            f"`{'task' if weights is None else 'weights'}` is for models, and not for functions"
        )
    else:
        program = tracing.trace(tracing.plain_function(function), specs, with_locations=True)
    return make_report(program, options.target, builds.build(program.text, options, stages=True))


def make_executable(
    program: Program,
    options: Options,
    obtain: Callable[[str, Options], tuple[BuildResult, bool]] = build_or_fetch,
) -> Executable:
    built, cache_hit = obtain(program.text, options)
    site_of = {  # a call of a subroutine brings many that are equal
        failure: Site(failure.error, failure.message, *program.line_of(failure.origin))
        for failure in set(built.failures)
    }
    sites = tuple(map(site_of.__getitem__, built.failures))
    kernels = tuple(Kernel(each.text, program.lines_of(each.origins)) for each in built.kernels)
    artifact = Artifact(
        program.signature,
        options.target,
        built.library,
        sites,
        program.weights,
        kernels=kernels,
        demand=partial(_demand, program.text, program.weights) if program.weights else None,
        imports=program.imports,
        generation=program.generation,
    )
    return Executable(artifact, cache_hit, program.errors)


def _demand(text: str, weights: Sequence[NDArray[Any]]) -> list[Mask]:
    from anyshape.demanded import demanded_elements  # which needs the compiler

    return demanded_elements(text, weights)
