"""`torch.compile` on CUDA tensors, as far as that goes with no GPU.

PyTorch's fake tensors show what is compiled. For values, CPU tensors pass for those of a GPU, and
the simulator runs the graph.
"""

import contextlib
import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional

from anyshape.building.builds import Options
from anyshape.dynamo import devices, graphs

pytestmark = pytest.mark.xdist_group("dynamo")


@pytest.fixture(autouse=True)
def _forget_graphs():
    torch.compiler.reset()


def compiled(function, dynamic=False):
    return torch.compile(function, backend="anyshape", fullgraph=True, dynamic=dynamic)


@pytest.fixture
def simulated(monkeypatch):
    """Gives the kernels of each graph. A result that is an argument shares its storage."""
    kernels, compile_nodes = [], graphs.compile_nodes

    def for_the_simulator(*arguments):
        assert arguments[-1].target.gpu == "sm_80"
        exe, inputs = compile_nodes(*arguments[:-1], Options.of("cuda:sim", ()))
        kernels.append([kernel.text for kernel in exe.artifact.kernels])

        def call(*given):
            assert not any(isinstance(each, np.ndarray) for each in given)
            found = exe(*(x.numpy() if torch.is_tensor(x) else x for x in given))
            return [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in found]

        return call, inputs

    monkeypatch.setattr(graphs, "compile_nodes", for_the_simulator)
    monkeypatch.setattr(devices, "is_on_gpu", torch.is_tensor)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    return kernels


def test_a_graph_is_built_for_the_gpu_of_its_tensors(monkeypatch):
    def found(graph, inputs):
        raise LookupError(graph._executable.artifact.target.name, str(graph._gpu))

    monkeypatch.setattr(graphs.CompiledGraph, "__call__", found)
    with FakeTensorMode():
        first, second = (torch.empty(5, 6, device=f"cuda:{number}") for number in (0, 1))
        with pytest.raises(LookupError, match="'cuda:sm_80', 'cuda:1'"):
            compiled(lambda x, y: functional.dropout(x * y))(second, torch.empty(()))
        with pytest.raises(Exception, match="tensors on cuda:0 and on cuda:1, but runs on one"):
            compiled(lambda x, y: (x + 1, y + 1))(first, second)


def test_results_have_eager_strides_and_memory_of_their_own(simulated):
    def step(x):
        y = x * 2
        return x.clone(), x[1:].clone(), y, y.clone(), y.T, y.T.contiguous(), x.sum(), y.bfloat16()

    def storages(tensors):
        found = [each.untyped_storage().data_ptr() for each in tensors]
        return [found.index(each) for each in found]

    fast = compiled(step, dynamic=True)
    for x in torch.randn(5, 3), torch.randn(4, 7):
        got, want = fast(x), step(x)
        torch.testing.assert_close(got, want, check_stride=True)
        assert storages([x, *got]) == storages([x, *want])


def attend(x):
    heads = x.unflatten(-1, (2, 4)).transpose(1, 2)
    mixed = functional.scaled_dot_product_attention(heads, heads * 2, value=heads, is_causal=True)
    return mixed.transpose(1, 2).view(x.shape)  # which only the layout of PyTorch's kernel allows


def test_attention_is_one_kernel_in_pytorchs_layout(simulated):
    fast = compiled(attend, dynamic=True)
    for x in torch.randn(3, 5, 8), torch.randn(2, 70, 8):
        torch.testing.assert_close(fast(x), attend(x), check_stride=True)
    assert [sum("matmul" in text for text in texts) for texts in simulated] == [1]


def test_gradients(simulated):
    layer, x = nn.Linear(8, 8), torch.randn(3, 5, 8)
    twin, found = copy.deepcopy(layer), []
    for function, owner in (compiled(lambda x: attend(twin(x))), twin), (attend, layer):
        y = function(x if owner is twin else layer(x))
        found.append([y, *torch.autograd.grad(y.square().sum(), [*owner.parameters()])])
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)
    assert len(simulated) == 2
