import pytest

from anyshape.dialect.access import source_of, walk
from anyshape.dialect.canonical import canonical, origin_of, parse_numbered
from anyshape.dialect.context import using_mlir
from anyshape.dialect.verify import InvalidIR, parse


def function(line):
    return f"""
    !t = tensor<?xf64>
    !r = !ash.ref<tensor<?xf64>>
    func.func @main(%x: !t, %y: tensor<?xf32>, %m: tensor<?x?xf64>, %r: !r, %n: i64) {{
      {line}
      return
    }}"""


VALID = function('%z = "ash.add"(%x, %x) : (!t, !t) -> !t loc("model.py":14:0)')


def test_a_module_prints_and_parses_back_with_its_locations():
    with using_mlir():
        text = parse(VALID).operation.get_asm(enable_debug_info=True)
        module = parse(text)
        assert module.operation.get_asm(enable_debug_info=True) == text
        assert source_of(walk(module.operation)[2].location) == ("model.py", 14)


def test_canonical_text_has_no_locations_and_its_ops_are_numbered():
    with using_mlir():
        text, sources = canonical(parse(VALID))
        assert text == canonical(parse(VALID.replace("model.py", "other.py"))).text
        module = parse_numbered(text)
        [add] = [op for op in walk(module.operation) if op.name == "ash.add"]
        assert sources[origin_of(add.location)] == ("model.py", 14)


def test_an_op_keeps_its_hash_when_its_operands_change():
    with using_mlir():
        module = parse(function('%z = "ash.exp"(%x) : (!t) -> !t\n"ash.sin"(%x) : (!t) -> !t'))
        _, _, first, second, _ = ops = walk(module.operation)
        known = set(ops)
        second.operands[0] = first.result
        assert second in known


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('"ash.nothing"() : () -> ()', "ash.nothing"),
        ('"ash.add"(%x) : (!t) -> !t', "operand"),
        ('"ash.add"(%x, %y) : (!t, tensor<?xf32>) -> !t', "mixes dtypes"),
        ('"ash.add"(%x, %m) : (!t, tensor<?x?xf64>) -> !t', "mixes ranks"),
        ('"ash.add"(%r, %r) : (!r, !r) -> !r', "needs a value"),
        ('"ash.invert"(%x) : (!t) -> !t', "not defined for float64"),
        ('"ash.less"(%x, %x) : (!t, !t) -> !t', "gives bool"),
        ('"ash.constant"() {value = 1} : () -> f64', "another kind of number"),
        ('"ash.read"(%r) : (!r) -> !t', "one size for each axis"),
        ('"ash.write"(%r, %y) : (!r, tensor<?xf32>) -> ()', "mixes dtypes"),
        ('"ash.view"(%x, %n) {terms = array<i64: 0, 0>} : (!t, i64) -> !t', "needs 3 numbers"),
        (
            '"ash.view"(%x, %n) {terms = array<i64: 1, 0>} : (!t, i64) -> !t',
            "no axis of its source",
        ),
        ('"ash.reduce"(%x) {kind = "add", axes = array<i64: 1>} : (!t) -> f64', "bad axes"),
        ('"ash.reduce"(%x) {kind = "exp", axes = array<i64: 0>} : (!t) -> f64', "cannot combine"),
        ('"ash.matmul"(%x, %x) : (!t, !t) -> !t', "needs matrices"),
        ('"ash.scan"(%x) {kind = "add", axis = 1} : (!t) -> !t', "no axis"),
        ('"ash.scan"(%x) {kind = "bitwise_or", axis = 0} : (!t) -> !t', "cannot combine"),
        ('"ash.dim"(%r) {axis = 1} : (!r) -> i64', "no axis"),
        ('"ash.load"(%r) : (!r) -> f64', "an index for each axis"),
        ('"ash.break"() {label = 3} : () -> ()', "inside nothing with its label"),
        ('"ash.exp"(%later) : (!t) -> !t\n%later = "ash.exp"(%x) : (!t) -> !t', "dominate"),
    ],
)
def test_a_broken_rule_is_named(line, complaint):
    with using_mlir(), pytest.raises(InvalidIR, match=complaint):
        parse(function(line))
