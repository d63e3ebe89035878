"""Each bad request gets a status that names its cause, and the server goes on serving."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from grpc import StatusCode

from anyshape import tracing
from anyshape.protos import compile_service_pb2 as pb
from anyshape.service.worker.admission import admit
from samples.program import SPECS, sample
from support.servers import Server, module, outcome

BENCHMARKS = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "programs.py")["BENCHMARKS"]


def constant(value, kind="i64"):
    return module(body=f'%0 = "ash.constant"() {{value = {value}}} : () -> {kind}')


MODULES = {
    "empty": ("", "must hold functions"),
    "garbage": ("import os; os.getpid()", "error"),
    "binary": ("\0\1\2", "NUL"),
    "truncated": (module()[:-30], "expected"),
    "nested brackets": (constant("[" * 100_000), "nested more than"),
    "nested regions": (module(body="scf.if %ok {" * 20_000), "nested more than"),
    "nested without brackets": (constant(f"affine_map<() -> ({'-' * 10**6}1)>"), "refused"),
    "a long number": (constant("9" * 100_000), "longer than"),
    "open strings": ('"\\' * 500_000, "error"),
    "an unknown dialect": (module(body='"torch.relu"() : () -> ()'), "torch.relu"),
    "an upstream op": (module(body="%0 = arith.addi %n, %n : i64"), "'arith.addi' is not allowed"),
    "inline assembly": (module(body='llvm.inline_asm "nop", "" : () -> ()'), "not allowed"),
    "a late op": (module(body='"ash.poll"() : () -> ()'), "'ash.poll' is not"),
    "a late attribute": (module(body='"ash.guard"(%ok) {error = "", message = "", stated} : (i1) -> ()'), "`stated` is not"),  # noqa: E501
    "a call": (module(body="func.call @main(%ok, %x, %n) : (i1, !ash.ref<tensor<?xf64>>, i64) -> ()"), "only the functions above"),  # noqa: E501
    "module assembly": (f'module attributes {{llvm.module_asm = ["nop"]}} {{{module()}}}', "llvm.module_asm"),  # noqa: E501
    "a function attribute": ("func.func @main() attributes {llvm.naked} { return }", "llvm.naked"),
    "an argument attribute": ("func.func @main(%n: i64 {llvm.inreg}) { return }", "arg_attrs"),
    "a foreign type": (module(body='%0 = "ash.undefined"() : () -> !llvm.ptr'), "!llvm.ptr"),
    "a vector": (module(body='%0 = "ash.undefined"() : () -> vector<4xf32>'), "vector<4xf32>"),
    "a wide integer": (constant("1 : i4096"), "not a plain value"),
    "a huge constant": (constant("dense<0> : tensor<99999999999xi64>"), "not a plain value"),
    "an alias": (f"#a = 1\n{module()}", "alias"),
    "a function after the main one": (module() + module().replace("@main", "@other"), "@main"),
    "a function with any name": (module().replace("@main", "@memcpy") + module(), "not named as"),
    "a declaration": ("func.func private @routine0_f()" + module(), "refused"),
    "another name": (module().replace("@main", "@other"), "@main"),
    "a tensor argument": ("func.func @main(%t: tensor<?xf32>) { return }", "scalars and refs"),
    "unverified": (module(body='%0 = "ash.add"(%n, %ok) : (i64, i1) -> i64'), "mixes dtypes"),
    "a long diagnostic": (module(body=f'"{"é" * 50_000}"() : () -> ()'), "refused"),
}  # fmt: skip


@pytest.mark.parametrize("name", MODULES)
def test_a_bad_module_is_refused(server, name):
    text, complaint = MODULES[name]
    code, details = outcome(server.compile(text))
    assert code is StatusCode.INVALID_ARGUMENT, details
    assert complaint in details
    assert server.result(module()).digest.key


@pytest.mark.parametrize(
    ("method", "message", "complaint"),
    [
        ("Compile", pb.CompileRequest(module=module()), "unknown target ''"),
        ("Compile", pb.CompileRequest(target="cpu:z80 -o x"), "the targets are"),
        ("Compile", pb.CompileRequest(target="cpu", disabled_passes=["fuse"]), "cannot disable"),
        ("Compile", pb.CompileRequest(target="cpu", disabled_passes=["x"] * 999), "pass names"),
        ("Compile", b"\xff\xff\xff", "not a CompileRequest"),
        ("Compile", b"\x0a\x02\xff\xfe", "not a CompileRequest"),
        ("LookUpKeys", pb.LookUpKeysRequest(keys=["0" * 64] * 1001), "at most 1000"),
        ("LookUpKeys", pb.LookUpKeysRequest(keys=["0" * 64, "../cache"]), "hexadecimal"),
        *(
            ("FetchArtifact", pb.FetchArtifactRequest(digest=digest), "hexadecimal")
            for digest in [
                None,
                pb.Digest(key="../cache/" + "0" * 55),
                pb.Digest(key="0" * 64 + "\n"),
                pb.Digest(key="0" * 64, sha256="../cache"),
            ]
        ),
    ],
)
def test_a_bad_request_is_refused(server, method, message, complaint):
    code, details = outcome(server.call(method, message))
    assert code is StatusCode.INVALID_ARGUMENT
    assert complaint in details


def test_an_oversized_module_is_refused(tmp_path):
    with Server(tmp_path, "--max-module-mb", 1) as server:
        for size, complaint in [(1 << 20, "at most 1,048,576"), (8 << 20, "larger than max")]:
            code, details = outcome(server.compile(module("x" * size)))
            assert code is StatusCode.RESOURCE_EXHAUSTED
            assert complaint in details
        assert not server.result(module()).cache_hit


def everything(x, z, at, n):
    found = [x[0]]
    while n > 0:
        n -= 1
        if x[n] < 0:
            continue
        found.append(x[n])
    if not at.all():
        raise ValueError(f'{float(x[0])} # !llvm.ptr " {n}')
    x[at] = np.sort(x)[at].astype(np.float16)
    return np.array(found), z.real.T @ z.imag, x[x > 0], np.cumsum(at.astype(np.uint8))


def with_subroutines(a):
    return np.linalg.inv(a), np.fft.rfft(a)


def test_what_the_frontend_writes_is_admitted(server):
    programs = [(each.function, each.specs) for each in BENCHMARKS]
    programs += [(sample, SPECS), (everything, ["f64[n]", "c64[a, b]", "i64[k]", int])]
    programs += [(with_subroutines, ["f64[n, n]"])]
    texts = [tracing.trace(function, specs).text for function, specs in programs]
    for text in texts:
        admit(text)
    allowed = set(server.client.capabilities().allowed_operations)
    assert not {"ash.check", "ash.kernel", "ash.ptr_store", "scf.while"} & allowed
    for name in ("scf.if", "scf.yield", "ub.unreachable", "arith.bitcast", "ash.scatter"):
        assert name in allowed
        assert name in "".join(texts) or name == "scf.yield"  # which MLIR leaves unprinted
