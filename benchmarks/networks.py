"""Pretrained models from the Hugging Face Hub, beside ONNX Runtime and PyTorch."""

from __future__ import annotations

import tempfile
import time
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tables
from contest import OURS, Entrant, engines, error_of, memory_bytes, race
from programs import noise
from tables import figure, heading, milliseconds, row

import anyshape

PEERS = ("PyTorch", "ONNX Runtime")


class Model(NamedTuple):
    checkpoint: str
    loader: str  # a class of `transformers`
    shapes: list[tuple[int, ...]]
    compiled_from: str  # the suffix of the file that anyshape is given
    has_onnx: bool = True
    published_onnx: str = ""  # without one, it is exported


MODELS = {
    "MiniLM": Model(
        "sentence-transformers/all-MiniLM-L6-v2",
        "AutoModel",
        [(1, 16), (1, 128), (3, 45), (8, 128), (32, 17), (1, 512)],
        ".onnx",
        published_onnx="Xenova/all-MiniLM-L6-v2",
    ),
    "ResNet-50": Model(
        "microsoft/resnet-50",
        "AutoModelForImageClassification",
        [(batch, 3, 224, 224) for batch in (1, 2, 3, 5, 8)],
        ".pt2",
    ),
    "distilgpt2": Model(
        "distilbert/distilgpt2",
        "AutoModelForCausalLM",
        [(1, 1), (1, 16), (1, 128), (3, 45), (8, 33)],
        ".pt2",
        has_onnx=False,
    ),
}


def _inputs(name: str, shape: tuple[int, ...]) -> dict[str, Any]:
    if len(shape) == 4:
        return {"pixel_values": 4 * noise(*shape) - 2}
    ids = np.random.default_rng(shape).integers(1000, 30_000, shape)
    masks = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return {"input_ids": ids} | (masks if MODELS[name].published_onnx else {})


@cache
def _module(name: str) -> Any:
    import torch
    import transformers

    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    module = getattr(transformers, MODELS[name].loader).from_pretrained(MODELS[name].checkpoint)
    module.config.use_cache = False
    return module.eval()


def _write_files(name: str, folder: Path) -> dict[str, Path]:
    import torch
    from huggingface_hub import hf_hub_download

    model, files = MODELS[name], {suffix: folder / f"model{suffix}" for suffix in (".onnx", ".pt2")}
    if model.published_onnx:
        return {".onnx": Path(hf_hub_download(model.published_onnx, "onnx/model.onnx"))}
    ((key, values),) = _inputs(name, model.shapes[-1]).items()
    example, free = (torch.from_numpy(values),), [0] if values.ndim == 4 else [0, 1]
    with warnings.catch_warnings(action="ignore"):
        sizes = (dict.fromkeys(free, torch.export.Dim.DYNAMIC),)
        program = torch.export.export(_module(name), example, dynamic_shapes=sizes)
        torch.export.save(program, files[".pt2"])
        if model.has_onnx:
            options = {"input_names": [key], "dynamic_axes": {key: free}, "dynamo": False}
            torch.onnx.export(_module(name), example, files[".onnx"], **options)
    return files


@cache
def _executable(file: Path) -> anyshape.Executable:
    return anyshape.compile_model(file)


@cache
def _session(file: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = anyshape.thread_count()
    return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])


def _build(file: Path) -> tuple[float, int, int, int]:
    """Seconds, and the bytes of peak memory, of weights and of code. The process is a new one."""
    start = time.perf_counter()
    exe = _executable(file)
    seconds, peak = time.perf_counter() - start, memory_bytes("VmHWM")
    return seconds, peak, file.stat().st_size, len(exe.artifact.library)


def _entrant(
    engine: str, name: str, files: dict[str, Path], shape: tuple[int, ...]
) -> Entrant | None:
    inputs = _inputs(name, shape)
    if engine == OURS:
        exe = _executable(files[MODELS[name].compiled_from])
        return Entrant(lambda: next(iter(exe(**inputs).values())))
    if engine == "PyTorch":
        import torch

        module, tensors = _module(name), {k: torch.from_numpy(v) for k, v in inputs.items()}
        if "pixel_values" in tensors:  # its faster layout
            module.to(memory_format=torch.channels_last)
        return Entrant(torch.inference_mode()(lambda: module(**tensors)[0]))
    if not MODELS[name].has_onnx:
        return None
    session = _session(files[".onnx"])
    return Entrant(lambda: session.run(None, inputs)[0])


def run(chosen: Sequence[str]) -> None:
    names, builds = [*PEERS, OURS], {}
    note = (
        "Milliseconds, from one binary for each model. The error is relative to the scale of "
        "PyTorch's output."
    )
    heading("Models", note, "Model", "Input", *names, "Over the best peer", "Error")
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder, engines(names) as field:
            files = field["PyTorch"].call(_write_files, name, Path(folder))
            builds[name] = field[OURS].call(_build, files[MODELS[name].compiled_from])
            for shape in MODELS[name].shapes:
                found = race(field, _entrant, name, files, shape, tolerance=1e-3)
                best = min(found[peer].seconds for peer in PEERS if peer in found)
                row(
                    name * (shape == MODELS[name].shapes[0]),
                    tables.size(shape),
                    *(milliseconds(found[e].seconds if e in found else None) for e in names),
                    figure(best / found[OURS].seconds),
                    f"{error_of(found[OURS], found['PyTorch']):.0e}",
                )
    columns = "Model", "From", "Seconds", "Peak memory, MB", "File, MB", "Library, kB"
    heading("Compiling models", "In a new process, from a cold cache.", *columns)
    for name, (seconds, peak, stored, code) in builds.items():
        costs = map(figure, (seconds, peak / 1e6, stored / 1e6, code / 1e3))
        row(name, f"`{MODELS[name].compiled_from}`", *costs)
