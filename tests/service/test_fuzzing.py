"""Seeded mutations of valid input. Each parser must accept one, or refuse it in its own way."""

import copy
import io
import random
import re
from collections import Counter
from pathlib import Path

import pytest
from grpc import StatusCode

import anyshape
from anyshape.building.entries import decode_entry
from anyshape.protos import compile_service_pb2 as pb
from anyshape.runtime.archive import ArchiveReader, write_archive
from anyshape.runtime.artifact import Artifact
from anyshape.runtime.signature import size_names
from anyshape.runtime.specs import parse_spec
from samples.program import KEY
from support.servers import TARGET, module, outcome

SAMPLES = Path(__file__).parents[1] / "samples"
ARTIFACT = (SAMPLES / "format-1-abi-1.ash").read_bytes()
ENTRY = (SAMPLES / "cache-1.entry").read_bytes()
ODD_VALUES = [None, True, -1, 2**70, 1.5, "", "n +", "../x", "\ud800", [], [[]], [-1], {}, {"": 0}]


def mutated(rng, items, extras):
    items = list(items)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(items) + 1)
        source = rng.choice([items or extras, extras])
        start = rng.randrange(len(source))
        items[at : at + rng.choice([0, 1, 1, 4])] = source[start : start + rng.choice([0, 1, 1, 3])]
    return items


def with_mutated_bytes(rng, data):
    return bytes(mutated(rng, data, list(range(256))))


def with_mutated_manifest(rng, data):
    """The checksums are made right again, so that the damage gets past them."""
    archive = ArchiveReader(io.BytesIO(data))
    members = {name: archive.read(name).data for name in archive.manifest["checksums"]}
    holder = manifest = copy.deepcopy(archive.manifest)
    while True:
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.85):
            break
        holder = holder[key]
    holder[key] = rng.choice(ODD_VALUES)
    if rng.random() < 0.2:
        del holder[key]
    stream = io.BytesIO()
    write_archive(stream, manifest, members)
    return stream.getvalue()


def test_specs():
    rng, accepted = random.Random(1), Counter()
    seeds = ["f32[rows, 2*n + 1, n]", "bool[_, (a - 1) // 2, a]", "complex128[]", "int"]
    extras = [*"[](),_+-*/ 0\n\0é²٣", "**", "9" * 30, "(" * 300, "f64", "None"]
    for _ in range(5000):
        try:
            spec = parse_spec("".join(mutated(rng, rng.choice(seeds), extras)))
            size_names([spec])
        except anyshape.SpecError:
            accepted[False] += 1
        else:
            assert parse_spec(str(spec)) == spec
            accepted[True] += 1
    assert min(accepted[True], accepted[False]) > 100


@pytest.mark.parametrize("mutate", [with_mutated_bytes, with_mutated_manifest])
def test_artifacts(mutate):
    rng, refused, library = random.Random(2), 0, Artifact.from_bytes(ARTIFACT).library
    for _ in range(400):
        try:
            assert Artifact.from_bytes(mutate(rng, ARTIFACT)).library == library
        except anyshape.ArtifactError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("mutate", [with_mutated_bytes, with_mutated_manifest])
def test_cache_entries(mutate):
    rng, library = random.Random(3), decode_entry(ENTRY, KEY).library
    results = [decode_entry(mutate(rng, ENTRY), KEY) for _ in range(400)]
    assert results.count(None) > 100
    for built in filter(None, results):
        assert built.library == library
        assert {tuple(map(type, failure)) for failure in built.failures} <= {(str, str, int)}


def test_requests(server):
    rng, codes, version = random.Random(4), Counter(), server.client.capabilities().version
    requests = {
        "Compile": pb.CompileRequest(
            module="x", target=TARGET, disabled_passes=["hoist-guards"], version=version
        ),
        "FetchArtifact": pb.FetchArtifactRequest(digest=pb.Digest(key=KEY, sha256=KEY)),
        "LookUpKeys": pb.LookUpKeysRequest(keys=[KEY, KEY]),
        "GetCapabilities": pb.GetCapabilitiesRequest(),
    }
    for method, request in [*requests.items()] * 150:
        data = with_mutated_bytes(rng, request.SerializeToString())
        codes[outcome(server.call(method, data))[0].name] += 1
    assert set(codes) <= {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION"}
    assert codes["INVALID_ARGUMENT"] > 100


def test_modules(server):
    body = """%0 = "ash.read"(%x, %n) : (!ash.ref<tensor<?xf64>>, i64) -> tensor<?xf64>
        %1 = "ash.reduce"(%0) {axes = array<i64: 0>, kind = "add"} : (tensor<?xf64>) -> f64
        scf.if %ok { "ash.output"(%1) {word = 1 : i64} : (f64) -> () }"""
    rng, tokens = random.Random(5), re.findall(r'"[^"]*"|[%!]?[\w.]+|->|\s+|.', module(body=body))
    extras = ["-1", "9" * 25, "i1", "f32", '"ash.loop"', '"ash.break"', "%0", "unit", "[]", "^bb0:"]
    for _ in range(100):
        text = "".join(mutated(rng, tokens, extras))
        code, details = outcome(server.compile(text))
        assert code in (StatusCode.OK, StatusCode.INVALID_ARGUMENT), f"{details}\n{text}"
    assert server.result(module(body=body)).digest.key
