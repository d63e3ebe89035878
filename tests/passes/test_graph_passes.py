"""`simplify`, `fold-buffers`, `select-masks` and `sink-loops`, each alone."""

import pytest

from .text import after

READ = '%x = "ash.read"(%a, %n) : (!r, i64) -> !t\n'


def test_simplify_shares_equal_ops_and_drops_unused_ones():
    body = """
      %a = "ash.add"(%n, %one) : (i64, i64) -> i64
      %b = "ash.add"(%n, %one) : (i64, i64) -> i64
      %unused = "ash.multiply"(%a, %a) : (i64, i64) -> i64
      %same = "ash.add"(%b, %zero) : (i64, i64) -> i64
      %c = "ash.subtract"(%a, %same) : (i64, i64) -> i64
      "ash.output"(%c) {word = 1} : (i64) -> ()
    """
    assert after("simplify", "%n: i64", body) == "add subtract output"


def test_simplify_leaves_adding_zero_to_a_float():
    body = """
      %nothing = "ash.constant"() {value = 0.0} : () -> f64
      %y = "ash.add"(%x, %nothing) : (f64, f64) -> f64
      "ash.output"(%y) {word = 1} : (f64) -> ()
    """
    assert after("simplify", "%x: f64", body) == "add output"


@pytest.mark.parametrize(
    ("between", "reads"), [("", "read"), ('"ash.write"(%b, %x) : (!cell, f64) -> ()', "read read")]
)
def test_simplify_shares_reads_only_if_nothing_was_written(between, reads):
    body = f"""
      %x = "ash.read"(%a) : (!cell) -> f64
      {between}
      %y = "ash.read"(%a) : (!cell) -> f64
      %z = "ash.add"(%x, %y) : (f64, f64) -> f64
      "ash.output"(%z) {{word = 1}} : (f64) -> ()
    """
    assert after("simplify", "%a: !cell, %b: !cell", body, "read") == reads


def test_simplify_drops_carried_values_that_only_feed_themselves_but_keeps_guards():
    body = """
      %out:2 = scf.for %i = %zero to %n step %one iter_args(%p = %one, %q = %one) -> (i64, i64)
          : i64 {
        guard %flag ValueError
        %p2 = "ash.multiply"(%p, %i) : (i64, i64) -> i64
        %q2 = "ash.add"(%q, %i) : (i64, i64) -> i64
        scf.yield %p2, %q2 : i64, i64
      }
      "ash.output"(%out#1) {word = 1} : (i64) -> ()
    """
    assert after("simplify", "%n: i64, %flag: i1", body) == "for(guard add) output"


def test_simplify_turns_a_branch_that_raises_into_a_guard():
    body = """
      %never = "ash.constant"() {value = 0} : () -> i1
      scf.if %flag {
        guard %never ValueError
      } else { }
    """
    assert after("simplify", "%flag: i1", body) == "invert guard"


UPDATED = (
    READ
    + """
  %new = "ash.to_buffer"(%x) : (!t) -> !r
  %y = "ash.negative"(%x) : (!t) -> !t
  %part = "ash.view"(%new, %n, %zero, %one) {terms = array<i64: 0, 0>} : (!r, i64, i64, i64) -> !r
  "ash.write"(TARGET, %y) : (!r, !t) -> ()
  %z = "ash.read"(%part, %n) : (!r, i64) -> !t
  "ash.write"(%a, %z) : (!r, !t) -> ()
"""
)


def test_fold_buffers_keeps_an_array_that_is_written_whole_as_a_value():
    shown = after("fold-buffers simplify", "%a: !r, %n: i64", UPDATED.replace("TARGET", "%new"))
    assert shown == "read negative view write"


def test_fold_buffers_leaves_an_array_that_is_written_through_a_view():
    shown = after("fold-buffers simplify", "%a: !r, %n: i64", UPDATED.replace("TARGET", "%part"))
    assert shown == "read negative to_buffer view write read write"


MASKED = (
    READ
    + """
  %m = "ash.isnan"(%x) : (!t) -> !mask
  %other = "ash.isinf"(%x) : (!t) -> !mask
  %packed = "ash.compress"(%x, MASK, %k) : (!t, !mask, i64) -> !t
  %y = "ash.exp"(%packed) : (!t) -> !t
  %z = "ash.expand"(%y, %m, %x) : (!t, !mask, !t) -> !t
  "ash.write"(%a, %z) : (!r, !t) -> ()
"""
)


@pytest.mark.parametrize(
    ("mask", "wanted"), [("%m", "exp select"), ("%other", "compress exp expand")]
)
def test_select_masks_needs_one_mask(mask, wanted):
    body, shown = MASKED.replace("MASK", mask), "compress exp expand select"
    assert after("select-masks", "%a: !r, %n: i64, %k: i64", body, shown) == wanted


def sunk(iteration):
    body = f"""
      scf.for %i = %zero to %k step %one : i64 {{
        {READ}
        {iteration}
        "ash.write"(%a, %y) : (!r, !t) -> ()
      }}
    """
    arguments = "%a: !r, %b: !r, %n: i64, %k: i64"
    return after("sink-loops", arguments, body, "read exp write overlaps")


def test_sink_loops_moves_reads_and_writes_out_of_an_elementwise_loop():
    assert sunk('%y = "ash.exp"(%x) : (!t) -> !t') == "if(read for(exp) write | )"


def test_sink_loops_keeps_the_loop_as_written_for_arguments_that_overlap():
    iteration = """
      %w = "ash.read"(%b, %n) : (!r, i64) -> !t
      %e = "ash.exp"(%x) : (!t) -> !t
      %y = "ash.add"(%e, %w) : (!t, !t) -> !t
    """
    assert sunk(iteration) == "overlaps if(read read for(exp) write | for(read read exp write))"


def test_sink_loops_leaves_a_loop_whose_elements_depend_on_each_other():
    iteration = """
      %s = "ash.reduce"(%x) {kind = "add", axes = array<i64: 0>} : (!t) -> f64
      %y = "ash.add"(%x, %s) : (!t, f64) -> !t
    """
    assert sunk(iteration) == "for(read write)"
