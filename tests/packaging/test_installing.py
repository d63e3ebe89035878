"""Installs outside the checkout. Dependencies are linked from this environment, not downloaded."""

import importlib.metadata
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support import run_python

pytestmark = pytest.mark.xdist_group("packaging")  # one worker, so that the wheel is built once

ROOT = Path(__file__).parents[2]
DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]

COMPILE = """
    import sys
    import anyshape
    from mandelbrot import mandelbrot

    assert anyshape.__file__.startswith(sys.prefix)
    compiled = anyshape.compile(mandelbrot, int, int, int)
    compiled.save("mandelbrot.ash")
    print(compiled.cache_hit, (compiled(90, 70, 40) == mandelbrot(90, 70, 40)).mean() > 0.99)
"""


def run(*command, cwd):
    child = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert child.returncode == 0, child.stdout + child.stderr
    return child.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, without what it ignores."""
    folder = tmp_path_factory.mktemp("packaging") / "source"
    patterns = [line.strip("/") for line in (ROOT / ".gitignore").read_text().split()]
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".git", *patterns))
    settings = ["user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false"]
    git = ["git", *(word for setting in settings for word in ("-c", setting))]
    for words in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run(*git, *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    """Built from the source distribution, which therefore must be complete."""
    run(sys.executable, "-m", "build", "--no-isolation", cwd=repository)
    [path] = repository.glob("dist/*.whl")
    return path


def install(source, folder, requirements):
    """A new environment with `source` and these requirements alone. Returns its Python."""
    venv.create(folder / "env", symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "env"}))
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    run(sys.executable, "-m", "pip", "install", *options, "--target", site, source, cwd=folder)
    for requirement in requirements:
        distribution = importlib.metadata.distribution(Requirement(requirement).name)
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(distribution.locate_file(name))
    shutil.copy(ROOT / "examples" / "mandelbrot.py", folder)
    return folder / "env" / "bin" / "python"


def test_the_wheel_is_small_and_serves_every_python(wheel):
    assert wheel.stat().st_size < 2_000_000
    assert "-cp311-abi3-" in wheel.name


def test_the_wheel_holds_what_serve_and_export_c_need(wheel):
    patterns = ["protos/**/*.proto", "protos/*.py", "service/**/*.py", "anyshape/export/*.py"]
    patterns += ["runtime/core/*.[ch]", "runtime/export/*.[ch]"]
    paths = [str(path.relative_to(ROOT)) for pattern in patterns for path in ROOT.glob(pattern)]
    needed = {f"anyshape/{path.removeprefix('anyshape/')}" for path in paths}
    assert needed <= set(zipfile.ZipFile(wheel).namelist())


def test_an_install_from_the_wheel_compiles(wheel, tmp_path, empty_cache):
    python = install(wheel, tmp_path, DECLARED)
    assert run_python(tmp_path, COMPILE, python=python) == "False True"


def test_a_checkout_that_hides_the_install_says_so(wheel, repository, tmp_path):
    command = [install(wheel, tmp_path, ["numpy"]), "-c", "import anyshape"]
    child = subprocess.run(command, cwd=repository, capture_output=True, text=True)
    assert "run Python from another folder" in child.stderr


@pytest.mark.thorough
def test_an_install_from_a_git_url_compiles(repository, tmp_path, empty_cache):
    python = install(f"git+{repository.as_uri()}", tmp_path, DECLARED)
    assert run_python(tmp_path, COMPILE, python=python) == "False True"


def test_the_wheel_and_numpy_alone_run_an_artifact_and_write_nothing(wheel, tmp_path):
    python = install(wheel, tmp_path, ["numpy"])
    compile_ = "compile mandelbrot.py:mandelbrot int int int -o mandelbrot.ash"
    run(sys.executable, "-m", "anyshape", *compile_.split(), cwd=tmp_path)
    script = """
        import tempfile
        tempfile.tempdir = "/dev/null/tmp"
        import anyshape
        from mandelbrot import mandelbrot

        compiled = anyshape.load("mandelbrot.ash")
        print((compiled(90, 70, 40) == mandelbrot(90, 70, 40)).mean() > 0.99)
        try:
            anyshape.compile(mandelbrot, int, int, int)
        except anyshape.Error as error:
            print("with its dependencies" in str(error))
    """
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "ANYSHAPE_CACHE"], "/dev/null/home")
    assert run_python(tmp_path, script, python=python, **nowhere).split() == ["True", "True"]
    assert "mandelbrot(" in run(python, "-m", "anyshape", "inspect", "mandelbrot.ash", cwd=tmp_path)
