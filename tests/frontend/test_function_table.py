"""The manual's table of functions is current, and each of its rows is compared with NumPy."""

import ast
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from support import layouts, run_python

ROOT = Path(__file__).parents[2]
TOOL = runpy.run_path(str(ROOT / "tools/list_functions.py"))


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="this NumPy lacks some of the functions")
def test_the_page_is_current(tmp_path):
    """In a new process, where nothing but the tool has registered the libraries."""
    program = f"import runpy; print(runpy.run_path({TOOL['__file__']!r})['page']())"
    written = (ROOT / "docs/functions.md").read_text()
    assert written.strip() == run_python(tmp_path, program), "run tools/list_functions.py"


def checked_lines():
    for path in Path(__file__).parent.glob("test_*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "check_lines":
                yield getattr(node.args[0], "value", "")


def test_every_row_is_in_a_checked_line():
    text, sections = "\n".join(checked_lines()), TOOL["sections"]()
    del sections["Ufuncs"]  # the test below takes them from the table
    names = [
        re.sub(r"^scipy\.(spatial\.(?=distance\.))?", "", row.name)
        for _, rows in sections.values()
        for row in rows
    ]
    start = {True: r"(?<!np)(?<!math)(?<!linalg)", False: r"(?<![\w.])"}
    missing = [n for n in names if not re.search(start[n[0] == "."] + re.escape(n) + r"\b", text)]
    assert not missing


def test_every_numeric_ufunc_is_in_the_table():
    listed = TOOL["ufunc_kinds"]()
    for ufunc in (each for each in vars(np).values() if isinstance(each, np.ufunc)):
        kinds = {np.dtype(loop[0]).kind for loop in ufunc.types} & set("biufc")
        assert ufunc.signature or kinds == set(listed.get(ufunc.__name__, "")), ufunc


@pytest.mark.parametrize("dtype", ["bool", "int16", "uint8", "float32", "complex128"])
def test_every_ufunc(check_lines, dtype):
    calls = [
        f"np.{name}({', '.join(['x', 'k' if name == 'ldexp' else 'y'][: getattr(np, name).nin])})"
        for name, kinds in sorted(TOOL["ufunc_kinds"]().items())
        if np.dtype(dtype).kind in kinds
    ]
    draw = np.random.default_rng(0)
    x, y = draw.integers(-9, 9, (3, 5)), draw.integers(0, 5, (3, 5))
    if np.dtype(dtype).kind in "fc":
        x, y = x / 4, y / 2
    if np.dtype(dtype).kind == "c":
        x, y = x + 1j * y, y + 0.25j
    x, y = x.astype(dtype), y.astype(dtype)
    pairs = [*zip(layouts(x), layouts(y)[::-1], strict=True), (x[:0], y[:0]), (x[:1], y[:1])]
    check_lines(
        "\n".join(", ".join(calls[k : k + 8]) for k in range(0, len(calls), 8)),
        {"x": f"{dtype}[n, m]", "y": f"{dtype}[n, m]", "k": int},
        [(*pair, 3) for pair in (*pairs, (x[:1, :1], y[:1, :1]))],
    )


def test_a_common_program_loads_neither_the_rare_routines_nor_scipy(tmp_path):
    program = """
import sys, numpy as np, anyshape
anyshape.compile(lambda x: np.exp(x - x.max(1, keepdims=True)) @ np.ones(3), "f32[n, 3]")
assert not any(name.endswith("routines.fourier") for name in sys.modules)
anyshape.compile(lambda x: np.median(x), "f32[n]")
assert any(name.endswith("routines.fourier") for name in sys.modules)
print("scipy" in sys.modules)
"""
    assert run_python(tmp_path, program) == "False"
