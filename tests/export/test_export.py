"""`anyshape export-c`, by building and running C programs: natively, and for Arm under QEMU."""

import os
import platform
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import anyshape
from anyshape.cli import main
from export.driver import flatten, read_outcome, write_driver
from export.programs import PROGRAMS, TABLE
from support import fresh_copy
from support.onnx_models import parse
from support.programs import PREFIX, find_program

pytestmark = pytest.mark.xdist_group("export")  # one worker, so that each export is built once

HERE = Path(__file__).parent
SYSROOT = PREFIX / "aarch64-conda-linux-gnu" / "sysroot"
LIBRARIES = ["-L.", *(f"-l{function.__name__}" for function in PROGRAMS), "-lanyshape"]
STRICT = ["-Wall", "-Wextra", "-Werror", "-I."]


def run(*command, cwd, **environment):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Gives a folder that has every program for a target, and `driver.c`."""

    @cache
    def export(target):
        folder, programs = tmp_path_factory.mktemp("export"), []
        for function, (specs, calls) in PROGRAMS.items():
            compiled = anyshape.compile(function, *specs, target=target)
            compiled.save(path := folder / f"{function.__name__}.ash")
            assert main(["export-c", str(path), "--out", str(folder)]) == 0
            programs.append((function.__name__, compiled.artifact, calls))
        (folder / "driver.c").write_text(write_driver(programs))
        return folder

    return export


def assert_matches_numpy(printed):
    calls = [(f, specs, call) for f, (specs, calls) in PROGRAMS.items() for call in calls]
    for (function, specs, call), line in zip(calls, printed.splitlines(), strict=True):
        got, arguments = read_outcome(line), fresh_copy(call)
        try:
            wanted = flatten(function(*arguments))
        except (ValueError, MemoryError) as error:
            assert got[0] == ("MemoryError" if isinstance(error, MemoryError) else "ValueError")
            with pytest.raises(Exception, match=r"programs\.py") as in_python:
                saved = anyshape.compile(function, *specs).artifact.to_bytes()
                anyshape.load(saved)(*fresh_copy(call))
            message, place = str(in_python.value).split("\n", 1)
            assert got[1].endswith(place)
            assert "bytes" in message or got[1] == str(in_python.value)
            continue
        wanted += [each for each in flatten(arguments) if isinstance(each, np.ndarray)]
        for ours, theirs in zip(got, wanted, strict=True):
            np.testing.assert_allclose(ours, np.asarray(theirs), 1e-5, 1e-5, strict=True)


def test_c_gets_what_numpy_gives(exported):
    folder = exported("cpu")
    run("cc", "driver.c", "-I.", *LIBRARIES, "-Wl,-rpath,$ORIGIN", "-o", "driver", cwd=folder)
    assert_matches_numpy(run("./driver", cwd=folder))
    assert "python" not in run("ldd", "driver", cwd=folder).replace(str(folder), "").lower()
    shown = run("./driver", cwd=folder, ANYSHAPE_THREADS="many").splitlines()
    assert set(map(read_outcome, shown)) == {
        ("ArtifactError", "ANYSHAPE_THREADS must be a positive integer")
    }


def test_an_export_holds_no_folders_comments_or_unread_elements(exported):
    folder = exported("cpu")
    private = [HERE.parents[1], folder, sys.prefix, "a-remark"]
    for path in [*folder.glob("*.h"), *folder.glob("*.so")]:
        assert not [word for word in private if str(word).encode() in path.read_bytes()], path
    assert (folder / "libnetwork.so").stat().st_size < TABLE.nbytes / 5


def run_on_arm(folder, name, libraries, *processors):
    """What the C program prints on each."""
    qemu = find_program("qemu-execve-aarch64")
    zig, system = [sys.executable, "-m", "ziglang"], SYSROOT / "usr" / "lib64"
    run(*zig, "cc", "-target", "aarch64-linux-gnu", "-O1", "-I.", "-c", f"{name}.c", cwd=folder)
    # Linked by hand against the emulator's C library, since Zig takes long to build its own.
    objects = [system / "crt1.o", f"{name}.o", SYSROOT / "lib64" / "libc.so.6"]
    loader = ["--dynamic-linker=/lib64/ld-linux-aarch64.so.1", "-rpath=$ORIGIN"]
    run(*zig, "ld.lld", *objects, *libraries, *loader, "-o", name, cwd=folder)
    return [
        run(qemu, "-cpu", each, "-L", SYSROOT, f"./{name}", cwd=folder, ANYSHAPE_THREADS="3")
        for each in processors
    ]


@pytest.mark.skipif(platform.machine() == "aarch64", reason="runs natively above")
def test_code_for_aarch64_gives_what_numpy_gives(exported):
    assert_matches_numpy(*run_on_arm(exported("cpu:aarch64"), "driver", LIBRARIES, "max"))


@pytest.mark.skipif(platform.machine() == "aarch64", reason="the tests of models run natively")
def test_bytes_on_aarch64_with_and_without_the_dot_product(exported):
    folder, rng = exported("cpu:aarch64"), np.random.default_rng(0)
    text = "octets (uint8[1, 7, h, w] x) => (int32[1, 37, ?, ?] y) { y = ConvInteger(x, k) }"
    kernel = rng.integers(-128, 128, (37, 7, 2, 3), np.int8)
    compiled = anyshape.compile_model(parse(text, weights={"k": kernel}), "cpu:aarch64")
    compiled.save(folder / "octets.ash")
    assert main(["export-c", str(folder / "octets.ash"), "--out", str(folder)]) == 0
    sizes = (2, 3), (2, 5), (8, 3), (9, 13)
    calls = [(rng.integers(0, 256, (1, 7, *size), np.uint8),) for size in sizes]
    (folder / "bytes.c").write_text(write_driver([("octets", compiled.artifact, calls)]))
    libraries = ["-L.", "-loctets", "-lanyshape"]
    for printed in run_on_arm(folder, "bytes", libraries, "cortex-a53", "neoverse-n1"):
        for call, line in zip(calls, printed.splitlines(), strict=True):
            windows = np.lib.stride_tricks.sliding_window_view(call[0], (2, 3), (2, 3))
            wanted = np.einsum("ncyxij,ocij->noyx", windows, kernel.astype(np.int32))
            np.testing.assert_array_equal(read_outcome(line)[0], wanted, strict=True)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="patches an x86 feature")
def test_a_processor_that_lacks_a_feature_gets_an_error(exported, tmp_path):
    folder = exported("cpu")
    run("cc", "driver.c", "-I.", *LIBRARIES, "-Wl,-rpath,.", "-o", tmp_path / "driver", cwd=folder)
    for path in folder.glob("*.so"):
        is_program = path.name != "libanyshape.so"
        data = path.read_bytes()
        (tmp_path / path.name).write_bytes(
            data.replace(b"avx2\0", b"avx9\0") if is_program else data
        )
    error, message = read_outcome(run("./driver", cwd=tmp_path).splitlines()[0])
    assert (error, message.endswith("this processor lacks avx9")) == ("ArtifactError", True)


def test_threads_ownership_and_bad_arguments(exported):
    folder = exported("cpu")
    options = ["-pthread", "-Wl,-rpath,$ORIGIN", "-o", "misuse"]
    if Path(run("cc", "-print-file-name=libasan.so", cwd=folder).strip()).is_absolute():
        options.append("-fsanitize=address")  # which finds leaks too
    run("cc", *STRICT, HERE / "misuse.c", *LIBRARIES, *options, cwd=folder)
    *misfits, read_only = run("./misuse", cwd=folder, ANYSHAPE_THREADS="3").splitlines()
    assert [line.removeprefix("SpecError: sized(): ") for line in misfits] == [
        "`edges` must be f64[2*n + 1], but it is NULL",
        "`edges` must be f64[2*n + 1], but its axis 0 has size 5",
        "`cells` must be f64[n], but its axis 0 has size -1",
        "`cells` must be f64[n], but it has more than 2**48 elements",
        "`cells` must be f64[n], but it holds i32",
        "`cells` must be f64[n], but its rank is 0",
        "`cells` must be f64[n], but its data is NULL",
    ]
    assert re.fullmatch("ValueError: .*read-only", read_only)


@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c99"), ("c++", "c++11")])
def test_the_headers_are_standard(exported, compiler, standard):
    folder = exported("cpu")
    headers = sorted(folder.glob("*.h"))
    assert len(headers) == len(PROGRAMS) + 1
    options = [*STRICT, "-pedantic", "-fsyntax-only", f"-std={standard}"]
    run(find_program(compiler), *options, *headers, cwd=folder)


def test_the_manual_s_example(tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (HERE / "../../docs/c.md").read_text(), re.S))
    (tmp_path / "model.py").write_text(blocks["python"])
    (tmp_path / "main.c").write_text(blocks["c"])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = run("sh", "-ec", blocks["sh"], cwd=tmp_path, PATH=path)
    assert printed.endswith(blocks["text"])
    assert len(list((tmp_path / "lib").iterdir())) == 4


@pytest.mark.parametrize(
    ("target", "words", "complaint"),
    [
        ("cuda:sim", [], "programs for CPUs, but this one was built for cuda:sim"),
        ("cpu", ["--name", "math"], "choose another with --name"),
        ("cpu", ["--name", "../up"], "not a C identifier"),
    ],
)
def test_what_cannot_be_exported_is_refused(target, words, complaint, tmp_path, capsys):
    anyshape.compile(lambda x: -x, "f32[n]", target=target).save(tmp_path / "f.ash")
    assert main(["export-c", str(tmp_path / "f.ash"), "--out", str(tmp_path / "out"), *words]) == 1
    assert complaint in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("function", "spec", "complaint"),
    [
        (lambda x: print(x), "f32[n]", "`print` needs Python"),
        (lambda rng: rng.random(), "rng", "drawing random numbers needs Python"),
        (lambda x: x.tolist(), "f32[n]", "returning a list that is made at run time needs Python"),
    ],
)
def test_what_needs_python_is_refused_by_name(function, spec, complaint, tmp_path, capsys):
    anyshape.compile(function, spec).save(tmp_path / "f.ash")
    assert main(["export-c", str(tmp_path / "f.ash"), "--out", str(tmp_path / "out")]) == 1
    assert complaint in capsys.readouterr().err
