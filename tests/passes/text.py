"""Runs passes alone on IR text, and shows the structure of what comes out."""

from anyshape.dialect.access import blocks_of, functions, ops_of
from anyshape.dialect.context import using_mlir
from anyshape.dialect.verify import parse
from anyshape.passes.pipeline import run_passes

TYPES = """
!t = tensor<?xf64>
!mask = tensor<?xi1>
!counts = tensor<?xi64>
!m = tensor<?x?xf64>
!r = !ash.ref<tensor<?xf64>>
!rm = !ash.ref<tensor<?x?xf64>>
!cell = !ash.ref<tensor<f64>>
!v = !ash.var<i64>
"""
_UNSHOWN = {"ash.constant", "arith.constant", "scf.yield", "ub.unreachable", "func.return"}


def program(arguments, body):
    """`%zero` and `%one` are defined. `guard %flag Error` stands for a whole `ash.guard`."""
    lines = []
    for line in body.splitlines():
        match line.split():
            case ["guard", flag, error]:
                line = f'"ash.guard"({flag}) {{error = "{error}", message = ""}} : (i1) -> ()'
        lines.append(line)
    return f"""{TYPES}
func.func @main({arguments}) {{
  %zero = "ash.constant"() {{value = 0}} : () -> i64
  %one = "ash.constant"() {{value = 1}} : () -> i64
  {chr(10).join(lines)}
  return
}}"""


def structure(text, only=None):
    """Such as `for(less if(guard | ))`. With `only`, other ops show only if they hold those."""

    def show(block):
        words = []
        for op in ops_of(block):
            name, inner = op.name.partition(".")[2], [show(b) for b in blocks_of(op)]
            if op.name in _UNSHOWN or (only and name not in only.split() and not any(inner)):
                continue
            inner = inner[:1] if name.endswith("reduction") else inner
            words.append(f"{name}({' | '.join(inner)})" if any(inner) else name)
        return " ".join(words)

    with using_mlir():
        module = parse(text)
        return " ; ".join(show(blocks_of(function)[0]) for function in functions(module))


def after(passes, arguments, body, only=None, **options):
    return structure(run_passes(program(arguments, body), *passes.split(), **options), only)
