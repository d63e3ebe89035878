"""What the pass does to the IR around the ops that it expands."""

from anyshape.dialect.access import source_of, walk
from anyshape.dialect.context import using_mlir
from anyshape.dialect.verify import parse, verify
from anyshape.passes.math.expand import expand_math

from .harness import expanded
from .test_math_against_numpy import CASES


def after(text, check=verify):
    """The name and source line of each op in the function."""
    with using_mlir():
        module = parse(text)
        expand_math(module)
        check(module)
        return [(op.name, source_of(op.location).line) for op in walk(module.operation)[2:]]


def names_after(text):
    return [name for name, _ in after(text)]


def test_conversions_stand_only_at_the_boundaries():
    assert names_after("""
        func.func @f(%u: ui8, %z: complex<f32>) -> (ui8, complex<f32>) {
          %a = "ash.add"(%u, %u) : (ui8, ui8) -> ui8
          %b = "ash.multiply"(%a, %u) : (ui8, ui8) -> ui8
          %c = "ash.conjugate"(%z) : (complex<f32>) -> complex<f32>
          %d = "ash.conjugate"(%c) : (complex<f32>) -> complex<f32>
          return %b, %d : ui8, complex<f32>
        }""") == [
        *("builtin.unrealized_conversion_cast", "arith.addi", "arith.muli"),
        *("builtin.unrealized_conversion_cast", "complex.re", "complex.im"),
        *("arith.negf", "arith.negf", "complex.create", "func.return"),
    ]


def test_tensor_ops_stay_and_unused_scalars_go():
    text = """
        func.func @f(%t: tensor<?xf32>) -> tensor<?xf32> {
          %one = "ash.constant"() {value = 1.0} : () -> f32
          %unused = "ash.exp"(%one) : (f32) -> f32
          %sum = "ash.add"(%t, %one) : (tensor<?xf32>, f32) -> tensor<?xf32>
          return %sum : tensor<?xf32>
        }"""
    found = after(text, lambda module: module.operation.verify())  # of no one level
    assert [name for name, _ in found] == ["arith.constant", "ash.add", "func.return"]


def test_nested_ops_keep_their_place_and_their_line():
    assert after("""func.func @f(%c: i1, %x: f64) -> f64 {
          %a = "ash.negative"(%x) : (f64) -> f64
          %r = scf.if %c -> f64 {
            %b = "ash.multiply"(%a, %a) : (f64, f64) -> f64
            scf.yield %b : f64
          } else {
            %b = "ash.multiply"(%a, %a) : (f64, f64) -> f64
            scf.yield %b : f64
          }
          return %r : f64
        }""") == [
        *(("arith.negf", 2), ("scf.if", 3), ("arith.mulf", 4), ("scf.yield", 5)),
        *(("arith.mulf", 7), ("scf.yield", 8), ("func.return", 10)),
    ]


def test_only_ops_that_every_target_has_are_emitted():
    known = {
        "arith": "constant select cmpf cmpi addf subf mulf divf negf addi subi muli divsi divui"
        " andi ori xori shli shrsi shrui maxsi maxui minsi minui mulsi_extended bitcast"
        " extf truncf extsi extui trunci sitofp uitofp fptosi fptoui",
        "math": "fma sqrt absf copysign floor ceil trunc roundeven",
        "scf": "if while yield condition",
        "complex": "re im create",
        "builtin": "module unrealized_conversion_cast",
        "func": "func return",
        "ash": "any",
    }
    with using_mlir():
        module = expanded(CASES.values())
        ops = walk(module.operation)
        found = {op.name for op in ops}
        tested = {op.operands[0].owner.name for op in ops if op.name in ("scf.if", "scf.condition")}
    assert found == {f"{key}.{name}" for key, names in known.items() for name in names.split()}
    assert tested == {"ash.any"}
