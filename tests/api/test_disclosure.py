"""What an artifact gives away: only what its program uses, and only to those who could read it."""

import os
import pickle
import stat

import numpy as np
import pytest

import anyshape
from anyshape.runtime.artifact import Artifact
from anyshape.runtime.profile import SourceLine

TABLE = np.random.default_rng(0).random((200, 50)) + 1
COLUMNS, WAVES, ROWS = np.asfortranarray(TABLE), TABLE * (1 + 2j), np.array([7, -1, 90], np.int32)
ROW = TABLE[4]


def in_a_loop(x, n):
    for i in range(3):
        x = x + TABLE[2 * i + 10]
    return x


def on_two_paths(x, n):
    row = TABLE[1:3] if n > 2 else TABLE[5:9]
    return x + row[1]


def shrinking(x, n):
    rest = TABLE[:10]
    for _ in range(n):
        rest = rest[1:]
    return x + rest[0]


def through_a_copy(x, n):
    copy = TABLE.copy()
    copy[3] = copy[100]
    return x + copy[3]


# Each with the number of elements that are stored.
PROGRAMS = {
    "row": (lambda x, n: x + TABLE[3], 50),
    "captured row": (lambda x, n: x + ROW, 50),
    "column": (lambda x, n: x.sum() * TABLE[:, 3], 200),
    "two rows": (lambda x, n: x + TABLE[0] * TABLE[-1], 100),
    "element": (lambda x, n: x * TABLE[3, 4], 1),
    "backwards": (lambda x, n: x + TABLE[::-40, ::-1], 250),
    "transposed": (lambda x, n: x + COLUMNS.T[:, 3], 50),
    "run-time column": (lambda x, n: x * TABLE[3, n] + TABLE[9, :n].sum(), 100),
    "listed rows": (lambda x, n: x + TABLE[[1, 5, -2]], 150),
    "captured indices": (lambda x, n: x + np.take(TABLE, ROWS, axis=0), 150),
    "flattened": (lambda x, n: x + TABLE.ravel()[25:75] + COLUMNS.reshape(100, 100)[9, 50:], 100),
    "diagonal": (lambda x, n: x + np.diagonal(TABLE), 50),
    "converted": (lambda x, n: x + (TABLE.astype(np.float32) * 2)[3], 50),
    "imaginary": (lambda x, n: x + WAVES.imag[3], 50),
    "returned": (lambda x, n: TABLE[2:4], 100),
    "only its shape": (lambda x, n: x + np.zeros_like(TABLE), 0),
    "most of it": (lambda x, n: TABLE[1:] @ x, 199 * 50),
    "any row": (lambda x, n: x + TABLE[n], 200 * 50),
    "loop": (in_a_loop, 150),
    "branch": (on_two_paths, 100),
    "loop of views": (shrinking, 500),
    "copy": (through_a_copy, 100),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_only_the_elements_that_may_be_read_are_stored(name):
    function, count = PROGRAMS[name]
    data = anyshape.compile(function, "f64[50]", "int").artifact.to_bytes()
    loaded, x = anyshape.load(data), np.linspace(0, 1, 50)
    for n in (0, 1, 5):
        np.testing.assert_allclose(loaded(x, n), function(x, n), rtol=1e-13)
    weights = [weight for weight in loaded.artifact.weights if weight.dtype.kind in "fc"]
    assert sum(map(np.count_nonzero, weights)) == count
    assert len(data) - len(loaded.artifact.library) < 16 * count + 8000
    assert Artifact.from_bytes(data).to_bytes() == data


def test_captured_arrays_count_as_they_are_at_each_call_and_at_each_save():
    table, rows = TABLE.copy(), np.array([1, 2])
    exe = anyshape.compile(lambda: table[rows] + table[3])
    pickle.dumps(exe)
    table[3], rows[0] = 7, 150
    for each in (exe, pickle.loads(pickle.dumps(exe))):
        np.testing.assert_array_equal(each(), table[rows] + 7)


def test_folders_comments_and_strings_stay_behind(tmp_path):
    source = "def f(x, i):\n    key = 'a-key'; return x[i] * 2  # a-remark\n"
    (tmp_path / "pick.py").write_text(source)
    exec(compile(source, tmp_path / "pick.py", "exec"), names := {})
    exe = anyshape.compile(names["f"], "f64[n]", "int")
    data = exe.artifact.to_bytes()
    assert not [word for word in (tmp_path.name, "a-key", "a-remark") if word.encode() in data]
    with pytest.raises(IndexError, match=r'at pick\.py:2\n    key = "\.\.\."; return x\[i\] \* 2$'):
        anyshape.load(data)(np.ones(2), 2)
    with pytest.raises(IndexError, match=f"{tmp_path.name}/pick.py:2"):
        exe(np.ones(2), 2)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("y = x['#'] + 1  # it's secret", 'y = x["..."] + 1'),
        (r'f("a\"b", x) # "c"', 'f("...", x)'),
        ('f(x, """it "goes" on', 'f(x, "..."'),
        ("f(x, 'goes on \\", 'f(x, "..."'),
    ],
)
def test_a_line_is_redacted_even_if_it_is_part_of_a_statement(text, kept):
    assert SourceLine("C:\\me\\a.py", 3, text).redacted() == ("a.py", 3, kept)


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o664])
def test_saving_keeps_the_mode_and_the_owner(tmp_path, mode):
    path, link = tmp_path / "f.ash", tmp_path / "current.ash"
    path.touch()
    link.symlink_to(path)
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    path.chmod(mode)
    os.utime(path, (0, 0))
    before = path.stat()
    anyshape.compile(lambda n: n + 1, "int").save(link)
    after = path.stat()
    assert stat.S_IMODE(after.st_mode) == mode and after.st_mtime > 0
    assert (after.st_uid, after.st_gid) == (before.st_uid, before.st_gid)
    assert link.is_symlink() and anyshape.load(path)(1) == 2
