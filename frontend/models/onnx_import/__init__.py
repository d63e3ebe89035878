"""Imports ONNX models: walks the graph, and calls the frontend for each node."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from anyshape.frontend.models.files import ModelFileError
from anyshape.frontend.models.imported import ImportedModel
from anyshape.frontend.models.onnx_import import interface, reading
from anyshape.frontend.models.onnx_import.casts import with_explicit_rounding
from anyshape.frontend.models.onnx_import.coverage import refuse_missing_operators
from anyshape.frontend.models.onnx_import.evaluation import Evaluator


def import_model(
    source: Path | onnx.ModelProto, inputs: Mapping[str, object] | None = None, mmap: bool = False
) -> ImportedModel:
    path = source if isinstance(source, Path) else None
    model = reading.load(source) if isinstance(source, Path) else source
    if not model.graph.output or not model.opset_import:
        raise ModelFileError(
            f"{path or 'the model'} is incomplete or truncated: it has no outputs, or no opset"
        )
    reader = reading.Reader(path, mmap)
    reader.external_files(model)  # a damaged one is the first thing to report
    refuse_missing_operators(model)
    parameters = interface.parameters_of(model.graph, inputs or {})
    evaluator = Evaluator(with_explicit_rounding(model), reader)

    def run(*arguments: Any) -> dict[str, Any]:
        given = {}
        for each, value in zip(parameters, arguments, strict=True):
            listing = partial(evaluator.move_to, f"{each.name}: {each.spec}")
            given[each.name] = interface.received(each.spec, value, listing)
        destinations = {e: given.pop(e) for e in interface.bound_outputs(model.graph, given)}
        values = evaluator.run(given, destinations)
        return interface.results_of(model.graph, values, destinations)

    name = path.stem if path else model.graph.name or "model"
    return ImportedModel(name, run, parameters, {evaluator.file: evaluator.listing})
