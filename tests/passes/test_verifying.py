"""A pass that goes wrong gives an error that names it, and never a binary."""

import pytest

import anyshape
from anyshape.dialect.access import walk
from anyshape.dialect.builder import Builder
from anyshape.dialect.usedef import replace
from anyshape.passes import pipeline


def drop_an_index(module, *_):
    load = next(op for op in walk(module.operation) if op.name == "ash.load")
    replace(load, [Builder.before(load).value("ash.load", [load.operands[0]], load.result.type)])


def use_before_definition(module, *_):
    op = next(op for op in walk(module.operation) if op.name in ("ash.add", "arith.addf"))
    op.move_before(next(iter(op.parent.regions[0].blocks[0])))


def stumble(*_):
    raise KeyError("lost")


@pytest.mark.parametrize("verify_each", ["0", "1"])
@pytest.mark.parametrize(
    ("name", "fault", "words"),
    [
        ("widen-loops", drop_an_index, r"left invalid IR .*an index for each axis.*disable="),
        ("exit-early", use_before_definition, r"left invalid IR (?s:.*)dominate"),
        ("share-loops", stumble, r"failed \('lost'\)"),
    ],
)
def test_the_error_names_the_pass(name, fault, words, verify_each, monkeypatch, empty_cache):
    steps = [step._replace(run=fault) if step.name == name else step for step in pipeline.PIPELINE]
    monkeypatch.setattr(pipeline, "PIPELINE", steps)
    monkeypatch.setenv("ANYSHAPE_VERIFY", verify_each)
    with pytest.raises(anyshape.Error, match=f"internal error: the pass `{name}` {words}"):
        anyshape.compile(lambda x: x + 1, "f64[n]")
    assert not [path for path in empty_cache.rglob("*") if path.is_file()]
