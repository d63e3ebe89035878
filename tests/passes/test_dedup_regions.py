import numpy as np
import pytest

import anyshape
from support import assert_matches

from .text import after

SCALE = 2.0


def chains(*steps):
    """A kernel on each of the arrays, with its own size, from (first op, second op, constant)."""
    body = ""
    for k, (first, second, number) in enumerate(steps):
        body += f"""
          %c{k} = "ash.constant"() {{value = {number}}} : () -> f64
          %x{k} = "ash.read"(%a{k}, %n{k}) : (!r, i64) -> !t
          %y{k} = "ash.{first}"(%x{k}, %c{k}) : (!t, f64) -> !t
          %z{k} = "ash.{second}"(%y{k}) : (!t) -> !t
          %h{k} = "ash.to_buffer"(%z{k}) : (!t) -> !r
          "ash.output"(%h{k}) {{word = {1 + 4 * k}}} : (!r) -> ()
        """
    arguments = ", ".join(f"%a{k}: !r, %n{k}: i64" for k in range(len(steps)))
    return after("fuse dedup-regions", arguments, body, "kernel call exp sin")


def test_kernels_that_differ_only_in_their_arrays_and_sizes_are_shared():
    assert chains(*[("add", "exp", 1.0)] * 3) == "kernel(exp) ; call call call"


def test_several_groups_are_found():
    steps = [("add", "exp", 1.0), ("add", "sin", 1.0), ("add", "sin", 1.0), ("add", "exp", 1.0)]
    assert chains(*steps) == "kernel(exp) ; kernel(sin) ; call call call call"


def test_a_constant_that_shapes_the_code_keeps_its_own_kernel():
    assert chains(("power", "exp", 2.0), ("power", "exp", 3.0)) == "kernel(exp) kernel(exp)"


def test_other_constants_become_parameters():
    assert chains(("add", "exp", 2.0), ("add", "exp", 3.0)) == "kernel(exp) ; call call"


def test_a_long_chain_is_cut_into_kernels_that_share_code():
    def chain(x, shifts):
        for shift in shifts:
            x = np.tanh(x) - shift / 600
        return x

    shifts = tuple(range(600))
    specs = "f64[n]", anyshape.static(shifts)
    assert_matches(chain, *specs, calls=[(draw(9), shifts)])
    assert 1 < len(anyshape.explain(chain, *specs).kernels) <= 3


def test_a_single_operation_is_not_outlined():
    assert chains(*[("add", "cast", 1.0)] * 4) == "kernel kernel kernel kernel"


def stack(x, layers):
    for up, down in layers:
        centred = x - x.mean(axis=-1, keepdims=True)
        x = (
            x
            + np.tanh(centred / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1) @ up) @ down
        )
    return x


def stack_specs(depth):
    return "f64[b, d]", [("f64[d, h]", "f64[h, d]")] * depth


def test_depth_adds_little_code_and_no_kernel():
    shallow, deep = (anyshape.explain(stack, *stack_specs(depth)) for depth in (2, 48))
    assert deep.code_bytes <= 1.5 * shallow.code_bytes
    assert len(deep.kernels) == len(shallow.kernels)
    assert [region.uses for region in deep.regions] == [48]


def test_sharing_breaks_no_fusion():
    shared = anyshape.explain(stack, *stack_specs(3))
    apart = anyshape.explain(stack, *stack_specs(3), disable=["dedup-regions"])
    assert [kernel.text for kernel in shared.kernels] * 3 == [
        kernel.text for kernel in apart.kernels
    ]


def bump(x, y):
    x += y * SCALE
    return x.sum() + np.cos(y + 2).sum()


def bumps(x, y, z):
    wide = bump(x.astype(np.float64), y.astype(np.float64))
    return bump(x, y), bump(x[1:], z[:-1]), wide, bump(z, z[::-1]), bump(y, x)


def constant_sizes(x, y):
    return np.exp(x * 2).sum(axis=0), np.exp(y * 2).sum(axis=0)


def selections(arrays):
    kept = [values[values > 0] for values in arrays]
    out = np.zeros((len(kept), max(len(a) + len(b) for a, b in zip(kept, kept[1:]))))  # noqa: B905, RUF007
    for row, values in enumerate(kept):
        out[row, : len(values)] = values
    return out


def draw(*shape, dtype=np.float64):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


@pytest.mark.parametrize("disable", [(), ("dedup-regions",)])
@pytest.mark.parametrize(
    ("function", "specs", "calls"),
    [
        (stack, stack_specs(3), [(draw(b, 5), [(draw(5, 7), draw(7, 5))] * 3) for b in (0, 1, 9)]),
        (bumps, ["f32[n]"] * 3, [
            *(tuple(draw(3, n, dtype="f4")) for n in (1, 2, 33)), (draw(9, dtype="f4"),) * 3
        ]),
        (constant_sizes, ["f64[30, 5]", "f64[70, 9]"], [(draw(30, 5), draw(70, 9))]),
        (selections, [["f64[_]"] * 4], [([draw(n) for n in (0, 1, 40, 7)],)]),
    ],
)  # fmt: skip
@pytest.mark.one_in(3)
def test_results_are_the_same_with_and_without_sharing(function, specs, calls, disable):
    assert_matches(function, *specs, calls=calls, disable=disable)
    assert bool(anyshape.explain(function, *specs, disable=disable).regions) != bool(disable)


def standardized(x):
    return (x - x.mean()) / (x.std() + 1e-5)


def softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


def scaled_rows(x):
    """With free sizes, this has a second version for when `x[:1]` has one column."""
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1) * x[:1]


ARRANGEMENTS = {
    "last": lambda h: lambda a, b, c, d: (h(a), h(b), h(c), h(d)),
    "between": lambda h: lambda a, b, c, d: (h(a), h(b), h(d), h(c)),
    "on one array": lambda h: lambda a, b, c, d: (h(a), h(b), h(c), h(a.astype(np.float32))),
}


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize("helper", [standardized, softmax, scaled_rows])
@pytest.mark.one_in(4)
def test_three_uses_share_one_region_beside_one_of_another_dtype(helper, arrangement):
    function, specs = ARRANGEMENTS[arrangement](helper), [*["f64[_, _]"] * 3, "f32[_, _]"]
    assert [region.uses for region in anyshape.explain(function, *specs).regions] == [3]
    calls = [(draw(n, 4), draw(2, n), draw(n, 9), draw(3, 5, dtype="f4")) for n in (1, 7)]
    assert_matches(function, *specs, calls=calls, tolerance=1e-5)


def test_a_use_is_not_gathered_past_a_write_to_what_it_reads():
    def centre(a, b, c):
        totals = [(x * x + 1).sum() for x in (a, b, c)]
        a[1:] = 5
        return [x * 2 - total for x, total in zip((a, b, c), totals, strict=True)]

    x = draw(6)
    assert_matches(centre, *["f64[_]"] * 3, calls=[(draw(4), draw(5), draw(3)), (x, x, x[1:])])


def test_single_operations_are_shared_where_only_some_go_on_alike():
    def fill(a, b, c):
        for x in (a, b):
            x[...] = x + 1
            x[...] = np.sin(x)
        c[...] = c + 1
        c[...] = np.cos(c)

    specs = ["f64[_]"] * 3
    assert [region.uses for region in anyshape.explain(fill, *specs).regions] == [2]
    assert_matches(fill, *specs, calls=[(draw(4), draw(5), draw(3))])


def test_an_error_in_a_shared_region_names_the_line_of_its_own_use():
    def lookups(x, first, second):
        a = np.exp(x[first] * 2)
        b = np.exp(x[second] * 2)
        return a, b

    specs = "f64[n]", "i64[j]", "i64[k]"
    assert [region.uses for region in anyshape.explain(lookups, *specs).regions][:1] == [2]
    compiled, good, bad = anyshape.compile(lookups, *specs), np.array([0]), np.array([9])
    with pytest.raises(IndexError, match=r"x\[first\]"):
        compiled(draw(3), bad, good)
    with pytest.raises(IndexError, match=r"x\[second\]"):
        compiled(draw(3), good, bad)
