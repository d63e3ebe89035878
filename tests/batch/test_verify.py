"""`--verify` passes what is right, and finds what is not."""

import pickle
import zipfile

import numpy as np
import pytest
import torch

import anyshape
from anyshape.batch.entries import Entry, Skipped
from anyshape.batch.verifying import verify
from support.repositories import Batch, dense, write

FUNCTIONS = """
import numpy as np

def picks(table, indices, scale, *, named):
    table[0] += 1
    return {"rows": table[indices] * scale, "both": (named["a"] @ named["b"], len(indices))}

def square(a):
    return np.linalg.solve(a @ a.T + np.eye(a.shape[1]), a)

def fussy(x):
    return x.reshape(13, 11)
"""
MANIFEST = """
[functions."k.py:picks"]
specs = ["f32[n, 2]", "i64[_]", "float", "{'a': 'f64[i, j]', 'b': 'f64[j, k + 1]'}"]
[functions."k.py:square"]
specs = ["f64[_, _]"]
[functions."k.py:fussy"]
specs = ["f64[n]"]
[functions.told]
function = "k.py:fussy"
specs = ["f64[n]"]
verify_shapes = [{ x = [143] }]
"""


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = torch.nn.Embedding(20, 8), torch.nn.Linear(8, 3)

    def forward(self, ids, *, mask):
        return {"tags": self.head(self.table(ids)) * mask[..., None], "count": mask.sum()}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_functions(repo, out):
    write(repo, {"k.py": FUNCTIONS, "anyshape.toml": MANIFEST})
    run = Batch(repo, out, "--verify")
    assert run.named("failed") == {"k.py:fussy"}
    assert "verify_shapes" in run.rows["k.py:fussy"]["error"]
    assert sorted(path.name for path in out.glob("*.ash")) == [
        "k.picks.ash",
        "k.square.ash",
        "told.ash",
    ]


def test_an_earlier_artifact_is_verified_once_and_not_rebuilt(repo, out):
    dense(repo / "a.onnx")
    assert not Batch(repo, out).rows["a.onnx"]["verified"]
    for options in (["--verify"], []):
        row = Batch(repo, out, *options).rows["a.onnx"]
        assert (row["status"], row["verified"]) == ("cached", True)


def test_an_exported_program_is_never_unpickled(repo, out, tmp_path):
    ids, free = torch.zeros(2, 5, dtype=torch.int64), {0: torch.export.Dim("b", max=4)}
    shapes = {"ids": free, "mask": free}
    program = torch.export.export(Tagger(), (ids,), {"mask": ids + 1}, dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "clean.pt2")
    trap = pickle.dumps(Trap(tmp_path / "sprung"))
    with (
        zipfile.ZipFile(tmp_path / "clean.pt2") as clean,
        zipfile.ZipFile(repo / "a.pt2", "w") as copy,
    ):
        for name in clean.namelist():
            copy.writestr(name, trap if "sample_inputs" in name else clean.read(name))
    row = Batch(repo, out, "--verify").rows["a.pt2"]
    assert (row["error"], row["verified"]) == (None, True)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("other", "complaint"),
    [
        (lambda x: x + (len(x) > 4) * 0.1, r"x of shape \(5,\): result is off by 0.1"),
        (lambda x: x.astype("f4"), "has dtype float64, not float32"),
        (lambda x: x[:1], "has shape"),
        (lambda x: (x, x), "has 1 arrays and numbers, not 2"),
        (lambda x: x * np.nan, "NaN or infinity"),
        (lambda x: (x.copy(), x.fill(9))[0], r"afterwards, arguments\['x'\]"),
    ],
)
def test_a_difference_is_found(other, complaint):
    with pytest.raises(anyshape.Error, match=f"differs from NumPy.*{complaint}"):
        verify(anyshape.compile(lambda x: x + 0, "f64[n]"), other, Entry("f", Skipped("")))


def test_other_weights_are_found(repo):
    executable = anyshape.compile_model(dense(repo / "a.onnx", 0))
    with pytest.raises(anyshape.Error, match="differs from ONNX Runtime"):
        verify(executable, dense(repo / "b.onnx", 1), Entry("b", Skipped("")))
