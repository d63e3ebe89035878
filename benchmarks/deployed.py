"""Quantized, optimized and generative models, beside ONNX Runtime and OpenVINO on the same file."""

from __future__ import annotations

import importlib.util
import logging
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import model_files as files
from contest import OURS, Entrant, engines, race
from tables import figure, heading, milliseconds, row

import anyshape

ORT, OPENVINO = "ONNX Runtime", "OpenVINO"


class Case(NamedTuple):
    make: files.Maker
    feed: Callable[..., files.Feed]
    shapes: Sequence[tuple[int, ...]]  # The last also serves to export and to calibrate.
    tolerance: float = 1e-3  # Two right runs of a quantized model differ by whole steps.
    weights: str | None = None
    in_place: bool = False  # whether we are given arrays for the new cache, which hold the old one


_MINILM = files.published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
_DYNAMIC = files.published("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
_RESNET = files.exported("microsoft/resnet-50", "AutoModelForImageClassification")
_MOBILENET = files.exported("mobilenet_v2", tf_padding=False, initializer_range=0.15)
_SMOL = files.decoder("HuggingFaceTB/SmolLM2-135M-Instruct")
_T5 = files.exported("google-t5/t5-small", "AutoModelForSeq2SeqLM")
_WHISPER = files.exported("openai/whisper-tiny", part="encoder")
_BACKBONE = {"model_type": "resnet", "out_features": ["stage4"]}
_DETR = files.exported("detr", "AutoModelForObjectDetection", backbone_config=_BACKBONE)
_BERT, _PIXELS = (
    files.tokens("input_ids", "attention_mask", "token_type_ids"),
    files.floats("pixel_values"),
)
_TEXTS, _IMAGES = [(1, 19), (1, 200), (8, 128)], [(1, 3, 224, 224), (4, 3, 224, 224)]
_STEPS = [(1, 1, 32), (1, 1, 1000), (2, 64, 5)]

CASES = {
    "MiniLM-f32": Case(_MINILM, _BERT, _TEXTS),
    "MiniLM-optimized": Case(files.optimized(_MINILM), _BERT, _TEXTS),
    "MiniLM-dynamic-int8": Case(_DYNAMIC, _BERT, _TEXTS, 1),
    "MiniLM-static-int8": Case(files.static_int8(_MINILM, "QOperator", "MatMul"), _BERT, _TEXTS, 1),
    "MiniLM-4-bit": Case(files.four_bits(_MINILM), _BERT, _TEXTS),
    "ResNet-50-f32": Case(_RESNET, _PIXELS, _IMAGES),
    "ResNet-50-int8": Case(files.static_int8(_RESNET, "QDQ"), _PIXELS, _IMAGES, 1),
    "MobileNetV2-f32": Case(_MOBILENET, _PIXELS, _IMAGES),
    "MobileNetV2-int8": Case(files.static_int8(_MOBILENET, "QDQ"), _PIXELS, _IMAGES, 1),
    "SmolLM2-f32": Case(_SMOL, files.step, _STEPS),
    "SmolLM2-weights-int8": Case(_SMOL, files.step, _STEPS, 0.05, "int8"),
    "SmolLM2-weights-int8-in-place": Case(_SMOL, files.step, _STEPS, 0.05, "int8", True),
    "T5-small": Case(
        _T5, files.tokens("input_ids", "decoder_input_ids"), [(1, 24), (16, 2), (4, 64)]
    ),
    "ViT-base": Case(files.exported("google/vit-base-patch16-224"), _PIXELS, _IMAGES),
    "Whisper-tiny-encoder": Case(
        _WHISPER, files.floats("input_features"), [(1, 80, 3000), (2, 80, 3000)]
    ),
    "DETR": Case(_DETR, _PIXELS, [(1, 3, 320, 320), (2, 3, 320, 320)]),
}


def _write(name: str, path: Path) -> None:
    case = CASES[name]
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"):
        case.make(path, case.feed(*case.shapes[-1]))


@cache
def _executable(name: str, path: Path) -> anyshape.Executable:
    case, spec = CASES[name], f"f32[batch, {files.GROUPS}, total, {files.FEATURES}]"
    inputs = dict.fromkeys(files.PRESENT, spec) if case.in_place else None
    return anyshape.compile_model(path, inputs=inputs, weights=case.weights)


def _build(name: str, path: Path) -> tuple[float, float]:
    """The seconds that it takes, and the artifact's size over the model's."""
    start = time.perf_counter()
    exe = _executable(name, path)
    seconds = time.perf_counter() - start
    exe.save(artifact := path.with_suffix(".ash"))
    return seconds, artifact.stat().st_size / path.stat().st_size


@cache
def _runner(engine: str, name: str, path: Path) -> Callable[[files.Feed], Any]:
    if engine == OURS:
        exe = _executable(name, path)
        return lambda feed: next(iter(exe(**feed).values()))
    if engine == OPENVINO:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or it reports home
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,  # or it rounds the inputs of 4-bit products
            "INFERENCE_NUM_THREADS": anyshape.thread_count(),
        }
        model = importlib.import_module("openvino").Core().compile_model(path, "CPU", settings)
        return lambda feed: model(feed)[0]
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = anyshape.thread_count(), 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)[0]


def _entrant(engine: str, name: str, path: Path, shape: tuple[int, ...]) -> Entrant:
    run, feed = _runner(engine, name, path), files.with_real_cache(CASES[name].feed(*shape), path)
    if engine == OURS and CASES[name].in_place:
        feed = files.with_room(feed)
    return Entrant(lambda: run(feed))


def run(chosen: Sequence[str]) -> None:
    peers = [ORT, *[OPENVINO] * bool(importlib.util.find_spec("openvino"))]
    note = "Our time as a share of each peer's, at each input and then as a geometric mean."
    columns = "Model", "Our ms", f"Of {ORT}", "Mean", *(f"Of {peer}" for peer in peers[1:])
    heading("Deployed models", note, *columns, "Compile, s", "Size over the file's")
    for name in chosen:
        case = CASES[name]
        with tempfile.TemporaryDirectory() as folder, engines([*peers, OURS]) as field:
            path = Path(folder, "model.onnx")
            with engines(["writer"]) as apart:
                apart["writer"].call(_write, name, path)
            costs = field[OURS].call(_build, name, path)
            races = [
                race(field, _entrant, name, path, shape, tolerance=case.tolerance)
                for shape in case.shapes
            ]
        shares = [[each[OURS].seconds / each[peer].seconds for each in races] for peer in peers]
        row(
            name,
            ", ".join(milliseconds(each[OURS].seconds) for each in races),
            ", ".join(f"{share:.2f}" for share in shares[0]),
            *(f"{statistics.geometric_mean(each):.2f}" for each in shares),
            *map(figure, costs),
        )
