import importlib
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anyshape
from anyshape.building import builds, entries
from anyshape.building.cache.disk import DiskCache
from anyshape.passes.build_result import BuildResult, Check, Failure, Kernel, Region
from support import assert_same, run_python

X = np.arange(3.0)
KEYS = [digit * 64 for digit in "abcd"]


def double(x):
    return x * 2


def compile_double(**options):
    compiled = anyshape.compile(double, "f64[n]", **options)
    assert_same(compiled(X), X * 2)
    return compiled


def test_a_second_compile_skips_the_build(empty_cache, monkeypatch):
    first = compile_double()
    monkeypatch.delattr(builds, "build")
    second = compile_double()
    assert (first.cache_hit, second.cache_hit) == (False, True)
    assert first.artifact.to_bytes() == second.artifact.to_bytes()
    assert empty_cache.stat().st_mode & 0o077 == 0


def test_names_lines_and_weights_are_attached_after_the_build(empty_cache):
    ones, twos = np.ones(100), np.full(100, 2.0)

    def first(x, i):
        return x[i] + ones

    def second(values, at):
        return values[at] + twos

    assert not anyshape.compile(first, "f64[n]", int).cache_hit
    compiled = anyshape.compile(second, "f64[length]", int)
    assert compiled.cache_hit
    assert_same(compiled(X, at=1), twos + 1)
    with pytest.raises(IndexError, match=r"values\[at\] \+ twos"):
        compiled(X, 3)


def test_a_changed_helper_is_never_stale(empty_cache):
    def outer(x):
        return helper(x)

    for helper in (double, lambda x: x * 3):
        compiled = anyshape.compile(outer, "f64[n]")
        assert not compiled.cache_hit
        assert_same(compiled(X), helper(X))


def test_the_key_covers_the_text_the_options_and_the_compiler(monkeypatch):
    from anyshape.passes.pipeline import OPTIONAL

    def key(text="a", target="cpu:x86-64-v3", disable=()):
        return builds.cache_key(text, builds.Options.of(target, disable))

    names = sorted(OPTIONAL)
    keys = [key(), key("b"), key(target="cpu:aarch64"), key(disable=names)]
    assert key(disable=names[::-1] * 2) == keys[-1]
    monkeypatch.setattr(builds, "compiler_digest", lambda: "another")
    assert len({*keys, key()}) == 5


@pytest.mark.parametrize("package", ["anyshape.dialect", "anyshape.passes"])
def test_the_compiler_s_digest_follows_its_sources(package, tmp_path, monkeypatch):
    module, digest = importlib.import_module(package), builds.compiler_digest.__wrapped__
    before = digest()
    copy = shutil.copytree(module.__path__[0], tmp_path / "copy")
    monkeypatch.setattr(module, "__path__", [str(copy)])
    assert digest() == before
    with max(copy.rglob("*.py"), key=lambda path: len(path.parts)).open("a") as source:
        source.write("# changed")
    assert digest() != before


def test_a_damaged_entry_is_rebuilt(empty_cache):
    compile_double()
    [entry] = empty_cache.iterdir()
    data = entry.read_bytes()
    for damaged in (b"", data[:-30], data.replace(b"\x7fELF", b"\x7fELG")):
        entry.write_bytes(damaged)
        assert [compile_double().cache_hit for _ in range(2)] == [False, True]


def test_an_entry_holds_a_product_for_one_key_and_version(monkeypatch):
    lists = (
        [Failure("E", "{0}", 1)],
        [Check("c", "loop", 2)],
        [Kernel("k", [3])],
        [Region("r", 2, [4])],
    )
    built = BuildResult(b"code", 4, *lists)
    data = entries.encode_entry(built, KEYS[0])
    assert entries.decode_entry(data, KEYS[0]) == built
    assert entries.decode_entry(data, KEYS[1]) is None
    monkeypatch.setattr(entries, "ENTRY_VERSION", 99)
    assert entries.decode_entry(data, KEYS[0]) is None


def test_an_unusable_folder_is_an_empty_cache(empty_cache, monkeypatch):
    empty_cache.write_text("a file")
    for folder in (empty_cache, empty_cache / "below"):
        monkeypatch.setenv("ANYSHAPE_CACHE", str(folder))
        assert not compile_double().cache_hit
    assert empty_cache.read_text() == "a file"


def test_a_write_that_fails_midway_leaves_nothing(tmp_path):
    script = """
        import os, pathlib, resource
        from anyshape.building.cache.disk import DiskCache
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        DiskCache(pathlib.Path("cache"), 10**6).put("a" * 64, bytes(10**5))
        print(os.listdir("cache"))
    """
    assert run_python(tmp_path, script, PYTHONDONTWRITEBYTECODE="1") == "[]"


def test_the_least_recently_used_entries_go_first(tmp_path):
    store = DiskCache(tmp_path, max_bytes=30)
    for key in KEYS[:3]:
        store.put(key, bytes(10))
    store.get(KEYS[0])
    store.put(KEYS[3], bytes(10))
    store.put(KEYS[1], bytes(31))
    assert [store.get(key) is not None for key in KEYS] == [True, False, True, True]


def test_only_entries_and_abandoned_writes_are_removed(tmp_path):
    mine, abandoned, in_progress = "notes.entry", *(f"{k}.{'0' * 16}.partial" for k in KEYS[:2])
    for name, age in [(mine, 10**6), (abandoned, 10**6), (in_progress, 0)]:
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (time.time() - age,) * 2)
    DiskCache(tmp_path, max_bytes=10).put(KEYS[2], b"x")
    assert set(os.listdir(tmp_path)) == {mine, in_progress, f"{KEYS[2]}.entry"}


def test_the_environment_sets_the_folder_and_the_limit(tmp_path, monkeypatch):
    monkeypatch.delenv("ANYSHAPE_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("ANYSHAPE_CACHE_MB", "1.5")
    assert DiskCache.from_environment() == DiskCache(tmp_path / "anyshape", 3 << 19)
    for setting in ("lots", "-1", "nan"):
        monkeypatch.setenv("ANYSHAPE_CACHE_MB", setting)
        with pytest.raises(anyshape.Error, match="ANYSHAPE_CACHE_MB"):
            compile_double()


def test_processes_share_a_cache_that_keeps_evicting(tmp_path):
    script = """
        import os, pathlib
        from anyshape.building.cache.disk import DiskCache
        store, hits = DiskCache(pathlib.Path(os.environ["ANYSHAPE_CACHE"]), 400_000), 0
        for step in range(400):
            digit = str(step % 7)
            store.put(digit * 64, digit.encode() * 100_000)
            for digit in "0123456":
                data = store.get(digit * 64)
                assert data in (None, digit.encode() * 100_000)
                hits += data is not None
        print(hits > 0)
    """

    def run(name):
        (tmp_path / name).mkdir()
        return run_python(tmp_path / name, script, ANYSHAPE_CACHE=str(tmp_path / "cache"))

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run, "abc")) == ["True"] * 3
    assert sum(path.stat().st_size for path in (tmp_path / "cache").iterdir()) <= 400_000


def test_another_process_hits_without_importing_the_passes(tmp_path, empty_cache):
    script = """
        import sys
        import numpy as np
        import anyshape

        def spread(x, steps):
            low, high, total = x.min(), x.max(), 0.0
            for i in range(steps):
                low, high, total = low - x[i], high + x[i], total + high - low
            return total

        compiled = anyshape.compile(spread, "f64[n]", int)
        has_passes = "anyshape.passes.pipeline" in sys.modules
        print(compiled.cache_hit, has_passes, compiled(np.ones(3), 3))
    """
    printed = [run_python(tmp_path, script, PYTHONHASHSEED=seed) for seed in "12"]
    assert printed == ["False True 6.0", "True False 6.0"]
