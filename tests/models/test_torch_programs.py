"""Exported programs: their signatures, constraints, control flow, files and weights."""

from __future__ import annotations

import json
import subprocess
import sys
import zipfile
from collections import namedtuple

import numpy as np
import pytest

import anyshape
from anyshape.models import trace_model
from support.exported import Wrapped, assert_same, check, export, random, torch

nn, Dim = torch.nn, torch.export.Dim
Pair = namedtuple("Pair", "left right")


def small_resnet():
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 2])
    model = transformers.ResNetForImageClassification(config)
    model(random(4, 3, 32, 32))  # gives the batch norms statistics
    return model.eval()


def test_resnet():
    shapes = [(2, 3, 40, 48), (1, 3, 32, 32), (3, 3, 33, 70), (0, 3, 32, 32)]
    check(small_resnet(), *([random(*shape)] for shape in shapes))


@pytest.mark.thorough
def test_resnet_on_a_batch_picked_by_a_mask():
    def classify(model, images, keep):
        def some(images, keep):
            picked = images[keep]
            torch._check(picked.shape[0] != 0)  # or PyTorch cannot export batch norm
            return model(picked).logits

        return torch.cond(keep.any(), some, lambda x, _: x.new_zeros(0, 2), (images, keep))

    model, batch = small_resnet(), Dim("batch")
    example = (random(3, 3, 32, 32), torch.tensor([True, False, True]))
    shapes = {"args": ({0: batch}, {0: batch})}
    program = torch.export.export(Wrapped(classify, model), example, dynamic_shapes=shapes)
    exe = anyshape.compile_model(program)
    for keep in ([0, 0], [0, 1, 0], [1, 1, 0, 1, 1], [1], []):
        images, keep = random(len(keep), 3, 32, 32), torch.tensor(keep, dtype=bool)
        assert_same(exe(images, keep), model(images[keep]).logits)


def test_gpt2():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=50, n_positions=32, n_embd=16, n_layer=2, n_head=2)
    config.use_cache = False
    model = transformers.GPT2LMHeadModel(config).eval()
    shapes = [(2, 7), (1, 1), (1, 32), (5, 3)]
    exe = check(model, *([(random(*shape).abs() * 10).long()] for shape in shapes))
    assert exe(np.zeros((0, 4), int))["logits"].shape == (0, 4, 50)
    for token in (50, -1):
        with pytest.raises(IndexError, match="embedding"):
            exe(np.full((1, 2), token))


def test_control_flow():
    from torch._higher_order_ops import map as map_rows
    from torch._higher_order_ops import while_loop
    from torch._higher_order_ops.scan import scan

    def flow(layer, x):
        y = torch.cond(x.sum() > 0, layer, lambda x: x.cos(), (x,))
        start = (torch.tensor(0), x.abs() + 0.1)
        iterations, z = while_loop(lambda _, z: z.sum() < 99, lambda k, z: (k + 1, z * 2), start)
        rows = map_rows(lambda row, other: row @ other, x, x[0].clone())
        total, running = scan(lambda total, row: (total + row, total * row), x[0].clone(), x)
        with torch.no_grad():
            return y + 1, iterations, z, rows, total, running

    module = Wrapped(flow, nn.Linear(3, 3)).requires_grad_(False)
    exe = anyshape.compile_model(program := export(module, random(4, 3)))
    for x in (random(6, 3), -random(6, 3), random(1, 3)):
        assert_same(exe(x), program.module()(x))


def test_sizes_from_data_and_assertions():
    def first(x, count):
        torch._check((n := count.item()) >= 0)
        torch._check(n <= x.shape[0])
        return x[:n] * n, x.max().item()

    exe = check(first, [random(5), torch.tensor(2)], [random(3), torch.tensor(0)])
    with pytest.raises(RuntimeError, match="Runtime assertion failed"):
        exe(random(3), np.array(4))


class Nested(nn.Module):
    def forward(self, x, parts, count, *, mode):
        return {"sum": x[1:] + parts["a"][::2], "more": [Pair(count * 2, None), mode]}


@pytest.fixture(scope="module")
def nested():
    n = Dim("n", min=3, max=9)
    shapes = {"x": [n + 1], "parts": {"a": [2 * n]}, "count": Dim.DYNAMIC, "mode": None}
    example = (random(5), {"a": random(8)}, 3)
    return torch.export.export(Nested(), example, {"mode": "fast"}, dynamic_shapes=shapes)


def test_nested_arguments_and_derived_sizes(nested):
    exe, arguments = anyshape.compile_model(nested), (random(7), {"a": random(12)}, 5)
    assert_same(exe(*arguments), Nested()(*arguments, mode="fast"))
    assert exe(*arguments, mode="fast")["more"][0].left == 10
    with pytest.raises(anyshape.SpecError):
        exe(*arguments, mode="slow")
    with pytest.raises(anyshape.SpecError):
        exe(random(7), {"a": random(10)}, 5)
    for n, limit in ((2, "at least 4"), (10, "at most 10")):
        with pytest.raises(anyshape.SpecError, match=rf"x.shape\[0\] is {n + 1}.* {limit}"):
            exe(random(n + 1), {"a": random(2 * n)}, 5)


def test_overrides_narrow_but_never_free_a_size(nested):
    exe = anyshape.compile_model(nested, inputs={"x": "f32[6]", "parts": {"a": "f32[_]"}})
    assert exe(random(6), {"a": random(10)}, 1)["sum"].shape == (5,)
    with pytest.raises(anyshape.SpecError, match="needs 10"):
        exe(random(6), {"a": random(9)}, 1)
    with pytest.raises(anyshape.SpecError, match="its inputs are x, parts"):
        anyshape.compile_model(nested, inputs={"y": "f32[6]"})
    fixed = torch.export.export(nn.ReLU(), (random(3),))
    with pytest.raises(anyshape.SpecError, match="fixed size 3"):
        anyshape.compile_model(fixed, inputs={"input": "f32[n]"})


def test_a_branch_on_a_size_is_a_guard():
    exe = check(lambda x: x + 1 if x.shape[0] % 3 == 1 else x, [random(4)], [random(7)])
    with pytest.raises(anyshape.SpecError, match="exported only for"):
        exe(random(6))
    module, shapes = Wrapped(lambda x: x.reshape(3, -1)), {"args": ([Dim.AUTO],)}
    strict = torch.export.export(module, (random(6),), dynamic_shapes=shapes, strict=True)
    assert anyshape.compile_model(strict)(random(9)).shape == (3, 3)


def test_a_guard_that_excludes_a_size_of_one_is_checked():
    def doubled(x):
        batch, windows = x.shape[0], x.shape[1] // 4
        return x * 2 if batch * windows not in (1, windows) else x + 1

    exe = check(doubled, [random(3, 8)], [random(2, 4)])
    for shape in ((1, 4), (1, 8)):
        with pytest.raises(anyshape.SpecError, match="exported only for"):
            exe(random(*shape))


def test_a_guard_on_a_stride_is_checked():
    def spaced(x):
        return x + 1 if x.stride(0) > 2 else x

    exe = anyshape.compile_model(export(spaced, torch.empty_strided((4,), (3,))))
    assert_same(exe(random(20)[::4]), random(20)[::4] + 1)
    with pytest.raises(anyshape.SpecError, match="stride"):
        exe(random(5))
    with pytest.raises(anyshape.UnsupportedError, match=r"\.clone\(\)"):
        anyshape.compile_model(export(spaced, random(4, 9)[:, :5]))


def test_refusals():
    with pytest.raises(anyshape.UnsupportedError, match=r"(?s)linalg_eig.*rand_like"):
        anyshape.compile_model(
            export(lambda x: torch.linalg.eigvals(torch.rand_like(x)), random(3, 3))
        )
    for layer in (nn.BatchNorm1d(3), nn.Dropout()):
        with pytest.raises(anyshape.UnsupportedError, match=r"\.eval\(\)"):
            anyshape.compile_model(export(layer, random(4, 3)))


def tuned():
    return nn.Sequential(nn.Conv1d(3, 4, 2), nn.BatchNorm1d(4), nn.Linear(4, 2)).eval()


def test_weights_are_copied_and_stay_out_of_the_code():
    model, x = tuned(), random(2, 3, 5)
    first, second = export(model, x), export(tuned(), x)
    assert trace_model(first).text == trace_model(second).text
    exe, expected = anyshape.compile_model(first), model(x)
    for weight in model.parameters():
        weight.data.zero_()
    assert_same(exe(x), expected)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path, model = tmp_path_factory.mktemp("saved") / "tuned.pt2", tuned().bfloat16()
    torch.export.save(export(model, random(2, 3, 5).bfloat16()), path)
    return path, model.float()


def test_a_file_with_bfloat16_weights(saved):
    path, model = saved
    assert_same(anyshape.compile_model(path)(random(1, 3, 5)), model(random(1, 3, 5)))


def test_a_file_is_read_without_pytorch(saved):
    code = "import sys, anyshape; sys.modules['torch'] = None; anyshape.compile_model(sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, saved[0]], check=True)


def edited(source, target, suffix, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(suffix) else old.read(name))
    return target


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        ("weight_0", lambda data: data[:-2], "lacks some of the data of `0.weight`"),
        ("model.json", lambda data: data[:-9], "malformed"),
        ("model.json", lambda data: data.replace(b'"major": 8', b'"major": 9'), "version 9"),
        ("config.json", lambda data: data.replace(b'pickle": false', b'pickle": true'), "pickle"),
    ],
)
def test_damaged_members(saved, tmp_path, suffix, change, message):
    with pytest.raises(anyshape.UnsupportedError, match=message):
        anyshape.compile_model(edited(saved[0], tmp_path / "bad.pt2", suffix, change))


def test_files_of_other_kinds(saved, tmp_path):
    path = tmp_path / "bad.pt2"
    path.write_bytes(saved[0].read_bytes()[:-200])
    with pytest.raises(anyshape.UnsupportedError, match="truncated"):
        anyshape.compile_model(path)
    torch.save(saved[1].state_dict(), path)
    with pytest.raises(anyshape.UnsupportedError, match=r"torch\.save or TorchScript"):
        anyshape.compile_model(path)
    with zipfile.ZipFile(path, "w") as package:
        package.writestr("model/data/aotinductor/model/kernel.wrapper.so", "")
        package.writestr("model/data/weights/data.pkl", "")
    with pytest.raises(anyshape.UnsupportedError, match="is an AOTInductor package"):
        anyshape.compile_model(path)
    with zipfile.ZipFile(path, "w") as old:
        old.writestr("serialized_exported_program.json", "{}")
    with pytest.raises(anyshape.UnsupportedError, match="in a pickle"):
        anyshape.compile_model(path)


def test_the_text_of_a_file_is_never_run(saved, tmp_path):
    marker = tmp_path / "marker"

    def with_guard(data):
        return json.dumps({**json.loads(data), "guards_code": [f"open({str(marker)!r}, 'w')"]})

    with pytest.raises(anyshape.UnsupportedError, match="cannot be checked"):
        anyshape.compile_model(edited(saved[0], tmp_path / "odd.pt2", "model.json", with_guard))
    assert not marker.exists()
