"""Reductions that `merge-checks` lets check their own indices, at good and bad ones."""

import numpy as np
import pytest

import anyshape
from support import assert_matches, in_all_layouts

RANDOM = np.random.default_rng(11)
TOTALS = {
    "product": lambda at, values, x, y: (values * x[at]).sum(),
    "greatest": lambda at, values, x, y: x[at].max(initial=0),
    "two tables": lambda at, values, x, y: (y[at] * x[at]).sum(),
    "two lookups": lambda at, values, x, y: x[(y[at] * 2).astype(int)].sum(),
    "reversed": lambda at, values, x, y: (values * x[at][::-1]).sum(),
    "own guard": lambda at, values, x, y: y[at[0] if len(at) else 0] * x[at - 1].sum(),
}


def over_rows(total):
    def rows(starts, columns, values, x, y):
        found = np.zeros(len(starts) - 1, x.dtype)
        for row in range(len(found)):
            part = slice(starts[row], starts[row + 1])
            found[row] = total(columns[part], values[part], x, y)
        return found

    return rows


def calls_for(index_type, dtype):
    def call(columns, x_size=40, y_size=40):
        sizes = (len(columns), x_size, y_size)
        floats = (RANDOM.random(size).astype(dtype) for size in sizes)
        return starts, columns.astype(index_type), *floats

    starts = np.cumsum([0, 3, 0, 1, 17, 512, 513, 0, 2])
    good = RANDOM.integers(0, 40, starts[-1])
    calls = [call(good), call(good, 39), call(good, 40, 39), call(good, 90), call(good, 0)]
    for place in (0, 12, 20, 532, len(good) - 1):
        for odd in (-1, -40, -41, 40, 2**63 - 1, -(2**63), 2**40):
            calls.append(call(np.where(np.arange(len(good)) == place, odd, good)))
    return calls + in_all_layouts(call(good))


def specs_for(index_type, dtype, size="_"):
    return "i64[_]", f"{index_type}[e]", f"{dtype}[e]", f"{dtype}[{size}]", f"{dtype}[_]"


@pytest.mark.parametrize("total", TOTALS)
def test_every_index_does_what_it_does_in_numpy(total):
    specs, calls = specs_for("int64", "float64"), calls_for("int64", "float64")
    assert_matches(over_rows(TOTALS[total]), *specs, calls=calls)


@pytest.mark.parametrize(
    ("index_type", "dtype", "size"),
    [("int64", "float64", 40), ("int32", "float32", "_"), ("uint8", "float64", "_")],
)
def test_a_sparse_row_takes_one_pass(index_type, dtype, size):
    rows, specs = over_rows(TOTALS["product"]), specs_for(index_type, dtype, size)
    calls = [call for call in calls_for(index_type, dtype) if size in ("_", len(call[3]))]
    assert_matches(rows, *specs, calls=calls)
    assert "scf.while" in anyshape.explain(rows, *specs).stages["merge-checks"]


def test_a_guard_of_the_programs_own_still_fails():
    def rows(columns, x, shift, banned):
        total = 0.0
        for row in columns:
            picked = x[row]
            top = (row + shift).max(initial=-(2**63)) - shift
            if top == banned:
                raise ValueError("banned")
            total += picked.sum()
        return total

    columns, x = np.array([[1, 2, 3], [0, 7, 4]]), RANDOM.random(9)
    calls = [(columns, x, shift, banned) for shift in (0, 5) for banned in (3, 4, 7, 9)]
    assert_matches(rows, "i64[_, _]", "f64[_]", "int", "int", calls=calls)


@pytest.mark.parametrize("total", ["product", "reversed", "own guard"])
def test_the_values_may_be_fewer_than_the_indices(total):
    """So a row's slices may be equally long, broadcast or clash, with or without a bad index."""
    rows, specs = over_rows(TOTALS[total]), ("i64[_]", "i64[_]", *["f64[_]"] * 3)
    calls = [
        (starts[:stop], *pair, x, y)
        for starts, columns, values, x, y in calls_for("int64", "float64")
        for cut, stop in ((None, None), (5, 5), (6, 5), (4, 5), (2, 2), (1, 2))
        for pair in ((columns, values[:cut]), (columns[:cut], values))
    ]
    assert_matches(rows, *specs, calls=calls, fires="merge-checks")
    assert (
        total != "product" or "scf.while" in anyshape.explain(rows, *specs).stages["merge-checks"]
    )
