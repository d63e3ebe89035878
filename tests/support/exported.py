"""Exports a function or module with PyTorch, and compares its binary with the original."""

from __future__ import annotations

import numpy as np
import pytest

import anyshape

torch = pytest.importorskip("torch")


class Wrapped(torch.nn.Module):
    """`function` is called with the layers, if there are any, and then the arguments."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleList(layers)
        self.eval()

    def forward(self, *args):
        return self.function(*self.layers, *args)


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def export(module, *examples):
    """With every size dynamic that can be."""
    module = module if isinstance(module, torch.nn.Module) else Wrapped(module)
    shapes = torch.export.ShapesCollection()
    for example in examples:
        shapes[example] = [torch.export.Dim.AUTO] * example.ndim
    return torch.export.export(module, examples, dynamic_shapes=shapes)


def assert_same(found, expected, tolerance=1e-4, path="result"):
    if isinstance(expected, dict):
        assert list(found) == list(expected), path
        for key in expected:
            assert_same(found[key], expected[key], tolerance, f"{path}[{key!r}]")
    elif isinstance(expected, tuple | list):
        assert len(found) == len(expected), path
        for k, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, tolerance, f"{path}[{k}]")
    elif isinstance(expected, torch.Tensor):
        assert type(found) is np.ndarray, path
        wanted = expected.detach().numpy()
        limit = tolerance * (wanted.dtype.kind in "fc")
        np.testing.assert_allclose(found, wanted, limit, limit, err_msg=path, strict=True)
    else:
        assert found == pytest.approx(expected), path
        assert type(found) is type(expected), path


def check(module, *calls, decompose=False, tolerance=1e-4):
    """Exports for the first call's arguments, and compares every call and what it writes."""
    module = module if isinstance(module, torch.nn.Module) else Wrapped(module)
    program = export(module, *(each.clone() for each in calls[0]))
    exe = anyshape.compile_model(program.run_decompositions() if decompose else program)
    for call in calls:
        ours, theirs = [each.numpy().copy() for each in call], [each.clone() for each in call]
        with torch.no_grad():
            assert_same(exe(*ours), module(*theirs), tolerance)
        assert_same(ours, theirs, tolerance, "arguments")
    return exe
