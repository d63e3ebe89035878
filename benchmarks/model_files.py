"""ONNX files as people deploy them: published, exported, optimized and quantized."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

Feed = Mapping[str, Any]
# Writes a file, given its path and inputs to export or to calibrate with.
Maker = Callable[[Path, Feed], None]

LAYERS, GROUPS, FEATURES = 30, 3, 64  # of SmolLM2-135M's cache
PRESENT = [f"present.{k}" for k in range(2 * LAYERS)]


def published(repository: str, file: str) -> Maker:
    def make(path: Path, feed: Feed) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download(repository, file), path)

    return make


def _export(module: Any, call: Callable[..., Any], path: Path, feed: Feed, **options: Any) -> None:
    import torch

    wrapper = torch.nn.Module()
    wrapper.inner, wrapper.forward = module, call
    example = tuple(map(torch.from_numpy, feed.values()))
    with torch.no_grad():
        torch.onnx.export(
            wrapper.eval(), example, path, input_names=list(feed), dynamo=False, **options
        )


def exported(checkpoint: str, loader: str = "AutoModel", part: str = "", **settings: Any) -> Maker:
    """With `settings` for its configuration, it gets random weights."""

    def make(path: Path, feed: Feed) -> None:
        import transformers

        if settings:
            module = getattr(transformers, loader).from_config(
                transformers.AutoConfig.for_model(checkpoint, **settings)
            )
        else:
            module = getattr(transformers, loader).from_pretrained(checkpoint)
        module = module.get_submodule(part)
        axes = {name: [0, 1] if x.ndim == 2 else [0] for name, x in feed.items()}

        def call(*given: Any) -> Any:
            return module(**dict(zip(feed, given, strict=True)))[0]

        _export(module, call, path, feed, dynamic_axes=axes)

    return make


def decoder(checkpoint: str) -> Maker:
    """One step, which takes and returns its cache."""

    def make(path: Path, feed: Feed) -> None:
        import torch
        import transformers

        module = transformers.AutoModelForCausalLM.from_pretrained(
            checkpoint, dtype=torch.float32, attn_implementation="eager"
        )

        def call(ids: Any, positions: Any, *past: Any) -> Any:
            cache = transformers.DynamicCache()
            keys = torch.arange(past[0].shape[2] + ids.shape[1])
            for layer in range(LAYERS):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            mask = torch.where(keys <= positions[:, None, :, None], 0.0, -3e38)
            logits = module(ids, mask, positions, cache, use_cache=True).logits
            return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))

        axes = {
            name: {0: "batch", 1: "n"} if x.ndim == 2 else {0: "batch", 2: "past"}
            for name, x in feed.items()
        }
        _export(module, call, path, feed, dynamic_axes=axes, output_names=["logits", *PRESENT])

    return make


def optimized(source: Maker) -> Maker:
    def make(path: Path, feed: Feed) -> None:
        from onnxruntime.transformers.optimizer import optimize_model

        source(path, feed)
        optimize_model(str(path), "bert", opt_level=0).save_model_to_file(str(path))

    return make


def four_bits(source: Maker) -> Maker:
    def make(path: Path, feed: Feed) -> None:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        source(path, feed)
        quantizer = MatMulNBitsQuantizer(str(path), block_size=32, is_symmetric=True)
        quantizer.process()
        quantizer.model.save_model_to_file(str(path))

    return make


def static_int8(source: Maker, form: str, *operators: str) -> Maker:
    def make(path: Path, feed: Feed) -> None:
        from onnxruntime import quantization

        source(floats := path.with_suffix(".f32.onnx"), feed)
        feeds, reader = iter([feed]), type("Reader", (), {})()
        reader.get_next = lambda: next(feeds, None)
        quantization.quantize_static(
            *(floats, path, reader, quantization.QuantFormat[form], list(operators) or None),
            activation_type=quantization.QuantType.QUInt8,
        )

    return make


def tokens(*names: str) -> Callable[..., Feed]:
    def feed(*shape: int) -> Feed:
        ids = np.random.default_rng(shape).integers(1000, 20_000, shape)
        others = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return {name: others.get(name, ids) for name in names}

    return feed


def floats(name: str) -> Callable[..., Feed]:
    return lambda *shape: {name: np.random.default_rng(shape).standard_normal(shape, np.float32)}


def step(batch: int, count: int, past: int) -> Feed:
    positions = np.tile(np.arange(past, past + count), (batch, 1))
    cache = np.random.default_rng(past).standard_normal((2 * LAYERS, batch, GROUPS, past, FEATURES))
    given = {f"past.{k}": (each / 4).astype(np.float32) for k, each in enumerate(cache)}
    return {**tokens("input_ids")(batch, count), "position_ids": positions, **given}


def with_real_cache(feed: Feed, path: Path) -> Feed:
    """With random numbers in its cache, a decoder magnifies any rounding many times over."""
    if "past.0" not in feed:
        return feed
    import onnxruntime

    batch, _, past, _ = feed["past.0"].shape
    _, *cache = onnxruntime.InferenceSession(path).run(None, step(batch, past, 0))
    return {**feed, **{f"past.{k}": each for k, each in enumerate(cache)}}


def with_room(feed: Feed) -> Feed:
    """Each part of the cache, and the output that extends it, become views of one array."""
    views, count = dict(feed), feed["input_ids"].shape[1]
    for k, name in enumerate(PRESENT):
        past = feed[f"past.{k}"].shape[2]
        room = np.pad(feed[f"past.{k}"], [(0, 0), (0, 0), (0, 2 * count), (0, 0)])
        views |= {f"past.{k}": room[:, :, :past], name: room[:, :, : past + count]}
    return views
