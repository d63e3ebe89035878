"""`fuse`, `exit-early`, `place-buffers` and the CPU's passes, each alone."""

import pytest

from anyshape.passes.pipeline import run_passes

from .text import after, program

ARGUMENTS = "%a: !r, %b: !r, %n: i64"
READ = '%x = "ash.read"(%a, %n) : (!r, i64) -> !t\n'
RETURN = '%out = "ash.to_buffer"(%y) : (!t) -> !r\n"ash.output"(%out) {word = 1} : (!r) -> ()'
CHAIN = f"""{READ}
  %e = "ash.exp"(%x) : (!t) -> !t
  BETWEEN
  %y = "ash.add"(%e, %x) : (!t, !t) -> !t
  {RETURN}
"""


def test_a_chain_is_one_kernel_with_one_buffer():
    shown = after("fuse", ARGUMENTS, CHAIN.replace("BETWEEN", ""))
    assert shown == "alloc kernel(load exp add store) output"


def test_nothing_is_read_after_a_write_that_may_change_it():
    write = '%w = "ash.sin"(%x) : (!t) -> !t\n"ash.write"(%b, %w) : (!r, !t) -> ()'
    shown = after("fuse", ARGUMENTS, CHAIN.replace("BETWEEN", write), "exp sin add copy")
    assert shown == "copy kernel(exp) kernel(sin) kernel(add)"


@pytest.mark.parametrize(
    ("target", "wanted"),
    [("%a", "kernel(store)"), ("%b", "overlaps if(alloc | ) kernel(store) if(copy | )")],
)
def test_a_write_tests_for_overlap_unless_it_replaces_what_it_reads(target, wanted):
    body = f'{READ}%y = "ash.exp"(%x) : (!t) -> !t\n"ash.write"({target}, %y) : (!r, !t) -> ()'
    assert after("fuse", ARGUMENTS, body, "overlaps alloc store copy", target="cuda") == wanted
    left_to_the_runtime = "overlaps" in run_passes(program(ARGUMENTS, body), "fuse")
    assert left_to_the_runtime == (target == "%b")


@pytest.mark.parametrize(
    ("axis", "kept", "wanted"),
    [
        (1, 0, "alloc kernel(reduction forall(store))"),
        (0, 1, "alloc kernel(reduction store) alloc kernel(store)"),
    ],
)
def test_a_reduction_joins_the_kernel_that_broadcasts_it_along_rows(axis, kept, wanted):
    body = f"""
      %x = "ash.read"(%a, %n, %n) : (!rm, i64, i64) -> !m
      %s = "ash.reduce"(%x) {{kind = "add", axes = array<i64: {axis}>}} : (!m) -> !t
      %wide = "ash.view"(%s, %n, %n, %zero, %one) {{terms = array<i64: 0, {kept}>}}
        : (!t, i64, i64, i64, i64) -> !m
      %y = "ash.divide"(%x, %wide) : (!m, !m) -> !m
      %out = "ash.to_buffer"(%y) : (!m) -> !rm
      "ash.output"(%out) {{word = 1}} : (!rm) -> ()
    """
    assert after("fuse", "%a: !rm, %n: i64", body, "alloc reduction store") == wanted


def test_costly_work_from_before_a_loop_is_not_repeated_in_it():
    body = f"""{READ}
      %y = "ash.exp"(%x) : (!t) -> !t
      scf.for %i = %zero to %n step %one : i64 {{
        {RETURN}
      }}
    """
    assert after("fuse", ARGUMENTS, body, "exp copy") == "kernel(exp) for(copy)"


def masked_loop(test):
    body = f"""
      "ash.kernel"(%n) ({{
      ^bb0(%p: i64):
        %x = "ash.load"(%a, %p) : (!r, i64) -> f64
        %y = scf.for %i = %zero to %n step %one iter_args(%old = %x) -> (f64) : i64 {{
          %iteration = "ash.cast"(%i) : (i64) -> f64
          %m = "ash.less"(%old, {test}) : (f64, f64) -> i1
          %sum = "ash.add"(%old, %iteration) : (f64, f64) -> f64
          %new = "ash.select"(%m, %sum, %old) : (i1, f64, f64) -> f64
          scf.yield %new : f64
        }}
        "ash.store"(%a, %y, %p) : (!r, f64, i64) -> ()
        ub.unreachable
      }}) {{ordered = 0}} : (i64) -> ()
    """
    return after("exit-early", "%a: !r, %n: i64, %limit: f64", body, "any select")


def test_a_loop_ends_early_if_its_mask_ignores_the_index():
    assert masked_loop("%limit") == "kernel(while( | select any))"


def test_a_mask_that_depends_on_the_index_may_become_true_again():
    assert masked_loop("%iteration") == "kernel(for(select))"


ALLOCATE = '"ash.alloc"(%n, %one) {zeroed = 0} : (i64, i64) -> !r'


def test_a_buffer_lives_until_its_last_view_is_used():
    body = f"""
      %new = {ALLOCATE}
      %item = "ash.view"(%new, %zero) {{terms = array<i64>}} : (!r, i64) -> !cell
      %x = "ash.load"(%item) : (!cell) -> f64
      "ash.output"(%x) {{word = 1}} : (f64) -> ()
    """
    assert after("place-buffers", ARGUMENTS, body) == "alloc view load release output"


def test_a_loop_frees_the_array_that_it_replaces_and_hands_on_the_new_one():
    body = f"""
      %last = scf.for %i = %zero to %n step %one iter_args(%old = %a) -> (!r) : i64 {{
        %new = {ALLOCATE}
        "ash.copy"(%new, %old) : (!r, !r) -> ()
        scf.yield %new : !r
      }}
      "ash.output"(%last) {{word = 1}} : (!r) -> ()
    """
    assert after("place-buffers", ARGUMENTS, body) == "retain for(alloc copy release) output"


def test_a_kernel_becomes_a_launch_of_a_simd_loop():
    shown = after(
        "fuse thread-kernels", ARGUMENTS, CHAIN.replace("BETWEEN", ""), "ptr_load exp ptr_store"
    )
    assert shown == "launch(simd(ptr_load exp ptr_store))"


@pytest.mark.parametrize(
    ("target", "vector"),
    [("cpu:x86-64-v4", "8xf64"), ("cpu:x86-64-v3", "4xf64"), ("cpu:aarch64", "2xf64")],
)
def test_lowering_leaves_vectors_of_the_targets_width_and_nothing_of_the_dialect(target, vector):
    passes = "fuse place-buffers thread-kernels expand-math vectorize lower-to-llvm"
    text = run_passes(
        program(ARGUMENTS, CHAIN.replace("BETWEEN", "")), *passes.split(), target=target
    )
    assert "math.fma" in text
    assert f"vector<{vector}>" in text
    assert '"ash.' not in text
