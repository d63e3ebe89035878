import copy
import dataclasses
import gc
import importlib.metadata
import inspect
import io
import itertools
import os
import pickle
import random
import struct
import weakref
import zipfile
from pathlib import Path

import numpy as np
import pytest

from anyshape.runtime.artifact import VERSION, Artifact
from anyshape.runtime.errors import ArtifactError, SpecError
from anyshape.runtime.executable import Executable, load
from anyshape.runtime.failures import Site
from anyshape.runtime.signature import Parameter, ScalarSpec, Signature, Static
from anyshape.runtime.targets import TARGETS, can_run, resolve_target

INT = ScalarSpec(int)


def sample(**changes):
    site = Site("ValueError", "size {0}", "model.py", 3, "x + y")
    signature = Signature("f", (), (INT,))
    artifact = Artifact(signature, resolve_target("cpu"), b"not code", (site,), (np.arange(3.0),))
    return dataclasses.replace(artifact, **changes)


def test_the_version_is_the_package_s():
    assert importlib.metadata.version("anyshape") == VERSION


def test_bytes_round_trip_exactly():
    data = sample().to_bytes()
    read = Artifact.from_bytes(data)
    assert (read.signature, read.target) == (sample().signature, sample().target)
    assert (read.sites, read.library) == (sample().sites, b"not code")
    assert read.to_bytes() == data == sample().to_bytes()


def test_weights_keep_their_axis_order_and_are_aligned():
    cube = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    dense = [cube.transpose(order) for order in itertools.permutations(range(3))]
    odd = [cube[::-1, :, ::2], np.array(1j), np.ones((0, 3), bool), np.broadcast_to(1.0, (2, 2))]
    data = sample(weights=(*dense, *odd)).to_bytes()
    read = Artifact.from_bytes(data).weights
    for got, want in zip(read, dense + odd, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
        assert not got.flags.writeable
    assert [weight.strides for weight in read[:6]] == [weight.strides for weight in dense]
    assert all(weight.ctypes.data % 64 == 0 for weight in read[:6])
    for info in zipfile.ZipFile(io.BytesIO(data)).infolist():
        name_bytes, extra_bytes = struct.unpack_from("<HH", data, info.header_offset + 26)
        assert (info.header_offset + 30 + name_bytes + extra_bytes) % 64 == 0


def test_every_truncation_is_refused():
    data = sample().to_bytes()
    for length in range(len(data)):
        with pytest.raises(ArtifactError, match="damaged"):
            Artifact.from_bytes(data[:length])


def test_an_altered_byte_is_refused_or_changes_nothing():
    data = sample().to_bytes()
    rng = random.Random(0)
    refused = 0
    for at, flip in itertools.product(range(len(data)), (1, None)):
        damaged = bytearray(data)
        damaged[at] ^= flip or rng.randrange(2, 256)
        try:
            assert Artifact.from_bytes(damaged).to_bytes() == data
        except ArtifactError:
            refused += 1
    assert refused > len(data)


@pytest.mark.parametrize("member", ["manifest.json", "library.so", "weights/0"])
def test_a_member_replaced_with_a_zip_tool_is_refused(member):
    stream = io.BytesIO()
    source = zipfile.ZipFile(io.BytesIO(sample().to_bytes()))
    with zipfile.ZipFile(stream, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name) + b" " * (name == member))
    with pytest.raises(ArtifactError, match=f"checksum of {member}"):
        Artifact.from_bytes(stream.getvalue())


def test_a_file_that_a_zip_tool_wrote_again_has_aligned_weights():
    stream, data = io.BytesIO(), sample().to_bytes()
    source = zipfile.ZipFile(io.BytesIO(data))
    with zipfile.ZipFile(stream, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name))
    read = Artifact.from_bytes(stream.getvalue())
    assert read.weights[0].ctypes.data % 64 == 0
    assert read.to_bytes() == data


@pytest.mark.parametrize("version", ["format_version", "abi_version"])
def test_a_newer_version_is_refused(version):
    with pytest.raises(ArtifactError, match=r"too new: anyshape 9\.0"):
        load(sample(**{version: 99}, anyshape_version="9.0").to_bytes())


def test_another_machine_s_program_can_be_saved_but_not_run():
    foreign = next(target for target in TARGETS.values() if not can_run(target))
    executable = Executable(sample(target=foreign))
    data = executable.artifact.to_bytes()
    assert Artifact.from_bytes(data).target == foreign
    for use in (executable, lambda: load(data)):
        with pytest.raises(ArtifactError, match=f"built for {foreign.name}"):
            use()


def test_a_missing_feature_is_named():
    target = dataclasses.replace(resolve_target("cpu"), features=("future",))
    with pytest.raises(ArtifactError, match="lacks future"):
        load(sample(target=target).to_bytes())


def test_a_library_that_is_not_code_is_refused():
    with pytest.raises(ArtifactError, match="cannot be loaded"):
        load(sample().to_bytes())


def test_saving_is_atomic_and_follows_the_umask(tmp_path):
    path = tmp_path / "f.ash"
    previous = os.umask(0o027)
    try:
        sample().save(path)
    finally:
        os.umask(previous)
    assert path.stat().st_mode & 0o777 == 0o640
    with pytest.raises(SpecError, match="cannot be saved"):
        sample(signature=Signature("f", (), (Static(print),))).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert Artifact.from_path(path).signature == sample().signature
    with pytest.raises(FileNotFoundError, match=r"absent/f\.ash"):
        sample().save(tmp_path / "absent" / "f.ash")


def test_an_unstorable_static_default_may_still_be_omitted(program):
    def local():
        pass

    parameter = Parameter("a", inspect.Parameter.KEYWORD_ONLY, Static(local), local)
    loaded = load(program("out[1] = 7;", parameter, returns=INT).artifact.to_bytes())
    assert loaded() == 7
    with pytest.raises(SpecError, match="could not be saved"):
        loaded(a=local)


def test_executables_pickle_copy_and_print(program):
    executable = program("out[1] = in[0] + 1;", int, returns=INT)
    assert pickle.loads(pickle.dumps(executable))(1) == copy.deepcopy(executable)(1) == 2
    assert "f(a: int) -> int" in repr(executable)


def mapped_libraries():
    gc.collect()
    return Path("/proc/self/maps").read_text().count("anyshape")


def test_many_executables_keep_their_own_code_and_no_descriptors(program):
    artifacts = [program(f"out[1] = {number};", returns=INT).artifact for number in range(3)]
    mapped, descriptors = mapped_libraries(), len(os.listdir("/proc/self/fd"))
    executables = [Executable(artifacts[number % 3]) for number in range(1500)]
    assert [executable() for executable in executables] == [0, 1, 2] * 500
    assert len(os.listdir("/proc/self/fd")) == descriptors
    first = weakref.ref(executables[0])
    del executables
    assert first() is None
    assert mapped_libraries() == mapped


def test_loading_falls_back_to_a_temporary_file(program, monkeypatch):
    monkeypatch.delattr(os, "memfd_create")
    assert [program(f"out[1] = {number};", returns=INT)() for number in range(3)] == [0, 1, 2]


def test_the_runtime_imports_only_numpy(program, in_new_process):
    script = "print(exe(), {'mlir', 'platformdirs', 'sympy'} & set(sys.modules))"
    assert in_new_process(program("out[1] = 2;", returns=INT), script) == "2 set()"
