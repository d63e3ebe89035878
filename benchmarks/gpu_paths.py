"""Checks that graphs, cuBLASLt and the torch.compile backend are really used, and are right."""

from __future__ import annotations

import copy
import importlib
import os
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
from gpu_checks import difference
from programs import heat, noise

import anyshape
from anyshape.runtime import _native

Load = Callable[[str], anyshape.Executable]
_ORDERS: dict[str, Callable[[Any], Any]] = {"C": np.ascontiguousarray, "F": np.asfortranarray}


def check_graphs(load: Load, target: str) -> Iterator[str]:
    """No call waits for the one before, so graphs are updated while their launches are queued."""
    exe, before = load("heat"), _native.device_activity()[2]
    plates = [noise(rows, 41, dtype=np.float64) for rows in (33, 33, 33, 9, 101, 33)]
    on_device = [anyshape.to_device(plate, target) for plate in plates]
    results = [exe(plate, 5) for plate in on_device]
    for plate, got in zip(plates, results, strict=True):
        if problem := difference(got.to_numpy(), heat(plate, 5), 0):
            yield f"{plate.shape}: {problem}"
    if _native.device_activity()[2] == before:
        yield "none was replayed; that needs a driver for CUDA 12"


def check_cublaslt(load: Load, side: int) -> Iterator[str]:
    """A product with a permutation is exact, unless the factors are rounded."""
    with mock.patch.dict(os.environ, ANYSHAPE_CUBLASLT="1"):
        exes = {np.float32: load("matmul_f32"), np.float16: load("matmul_f16")}
    order = np.random.default_rng(0).permutation(side)
    for dtype, exe in exes.items():
        a, b = noise(side + 2, side, dtype=dtype), np.eye(side, dtype=dtype)[:, order]
        for first, second, skipped in ("C", "C", 0), ("F", "C", 0), ("C", "F", 1), ("F", "F", 1):
            left, right = _ORDERS[first](a)[skipped:], _ORDERS[second](b)
            case, before = f"{a.dtype} in {first} and {second} order", _native.device_activity()[3]
            if not np.array_equal(exe(left, right), left[:, order]):
                yield f"{case}: the product is not exact"
            if _native.device_activity()[3] == before:
                yield f"{case}: the library was not found, or refused"


def check_torch_compile(device: str) -> Iterator[str]:
    """Inference and a training step, at two sizes."""
    torch, backend = map(importlib.import_module, ("torch", "anyshape.dynamo.backend"))
    eager = torch.nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True).to(device)
    twin = copy.deepcopy(eager)
    fast = torch.compile(twin, backend=backend.compile_graph, fullgraph=True, dynamic=True)

    def observed(function: Any, owner: Any, x: Any) -> list[Any]:
        with torch.no_grad():
            found = [function(x)]
        loss = (function(x) * x).sum()
        return [*found, loss, *torch.autograd.grad(loss, [*owner.parameters()])]

    for shape in (2, 5, 16), (3, 7, 16):
        x = torch.randn(shape, device=device)
        try:
            pair = observed(fast, twin, x), observed(eager, eager, x)
            torch.testing.assert_close(*pair, rtol=1e-3, atol=1e-3)
        except AssertionError as error:
            yield f"{shape}: {error}"
