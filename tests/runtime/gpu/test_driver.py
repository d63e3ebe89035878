"""The path to the real driver, against a mock of it; and what ends a call early."""

import ctypes
import os
import re
import subprocess
import textwrap
from pathlib import Path

import numpy as np
import pytest

import anyshape
from anyshape.runtime.signature import ArrayResult

VECTOR = ArrayResult(np.dtype(float), 1)
PRELUDE = """
import ctypes, anyshape
x = np.ones(2)

def attempt(*arguments):
    try:
        return exe(*arguments)
    except (anyshape.Error, KeyboardInterrupt) as error:
        return f"{type(error).__name__}: {error}"

def driver():
    return ctypes.CDLL("libcuda.so.1")

def count(name):
    return ctypes.c_int.in_dll(driver(), name).value
"""


@pytest.fixture(scope="module")
def mock_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("mock_driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", source], check=True)
    return folder


@pytest.fixture
def with_mock(in_new_process, mock_folder, add_for_a_driver):
    """Runs a script, and returns the lines that it prints."""

    def run(script, exe=None, **environment):
        source, path = PRELUDE + textwrap.dedent(script), os.fspath(mock_folder)
        exe = exe or add_for_a_driver()
        return in_new_process(exe, source, LD_LIBRARY_PATH=path, **environment).splitlines()

    return run


def test_without_a_driver_only_the_call_fails(add_for_a_driver):
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        exe = anyshape.load(add_for_a_driver().artifact.to_bytes())
    else:
        pytest.skip("this machine has a driver")
    for use in (lambda: exe(np.ones(1), np.ones(1)), lambda: anyshape.to_device([1])):
        with pytest.raises(anyshape.DeviceError, match=r"there is no driver .*libcuda\.so\.1"):
            use()


def test_each_failure_is_explained_and_leaves_nothing_behind(with_mock):
    expected = {
        "old": "too old: it supports CUDA 11.4, and anyshape needs 11.8",
        "no device": "the driver finds none",
        "mismatch": r"could not start: mock failure \(CUDA_ERROR_MOCK, 803\)",
        "bad ptx": r"could not load the program's kernels: .*218.*line 1: nonsense",
        "new ptx": "too old for this program's PTX",
        "launch": "could not launch a kernel: mock failure",
        "fault": r"could not finish its queued work: .*700",
    }
    script = f"""
        for os.environ["MOCK"] in {[*expected, ""]}:
            print(repr(attempt(x, x)))
            assert driver().context_depth() == allocation_stats()["device_bytes"] == 0
    """
    *failures, success = with_mock(script)
    for line, message in zip(failures, expected.values(), strict=True):
        assert re.search(f"DeviceError: .*{message}", line)
    assert success == "array([2., 2.])"


def test_too_old_a_gpu_is_told(with_mock, add_for_a_driver):
    (line,) = with_mock("print(attempt(x, x))", add_for_a_driver("sm_90"))
    assert line.endswith("for sm_90, but GPU 0 is an sm_86; compile it with target='cuda'")
    (line,) = with_mock("print(attempt(x, x))", MOCK="turing")
    assert line.endswith("is an sm_76; anyshape needs sm_80 (Ampere) or later")


def test_a_steady_call_only_launches(with_mock):
    script = """
        print("libcuda" in open("/proc/self/maps").read())
        y = anyshape.to_device(x)
        exe(y, y)
        names = ("allocations", "loads", "uploads", "waits")
        before = list(map(count, names))
        for _ in range(10):
            exe(y, y)
        print(before == list(map(count, names)), count("last_grid"))
        del exe, y
        anyshape.release_device_memory()
        print(count("live_allocations"), count("live_modules"))
    """
    assert with_mock(script) == ["False", f"True {108 * 8}", "0 0"]


@pytest.mark.parametrize(
    ("driver", "counts"), [("", "0 10 2"), ("busy", "0 1 12"), ("12.4", "1 0 9")]
)
def test_what_another_stream_had_is_reused_once_that_is_done(with_mock, driver, counts):
    """The only streams that wait are those to which a result is lent."""
    script = """
        y = anyshape.to_device(x)
        for _ in range(11):
            exe(y, y).__dlpack__(stream=64)
        print(count("context_waits"), count("context_events"), count("allocations"))
        print(count("stream_waits"))
    """
    assert with_mock(script, MOCK=driver) == [counts, "11"]


@pytest.mark.parametrize(
    ("driver", "graphs", "counts"),
    [
        ("", "", "5 4 5 2"),
        ("", "0", "25 0 0 0"),
        ("11.8", "", "25 0 0 0"),
        ("no graph", "", "25 0 0 1"),
        ("no update", "", "10 3 0 2"),
    ],
)
def test_a_graph_is_updated_only_where_a_call_differs(
    with_mock, gpu_program, driver, graphs, counts
):
    body = """new_vector(call, out + 1, in[2], 1);
              for (int i = 0; i < 5; i++) QUEUE(0, 1, in[2], out[2], 8, out[2], 8, in[1], in[3]);"""
    script = """
        first, second = anyshape.to_device(x), anyshape.to_device(np.arange(3.0))
        print([exe(y).to_numpy().tolist() for y in [first] * 4 + [second]])
        print(*map(count, ("launches", "replays", "updates", "live_graphs")))
        del exe
        print(count("live_graphs"))
    """
    exe = gpu_program(body, "f64[n]", returns=VECTOR, gpu="sm_80")
    lines = with_mock(script, exe, MOCK=driver, ANYSHAPE_CUDA_GRAPHS=graphs)
    assert lines == [str([[5.0, 5.0]] * 4 + [[0.0, 5.0, 10.0]]), counts, "0"]


def test_a_long_loop_replays_its_own_steps_and_old_graphs_are_dropped(with_mock, gpu_program):
    body = """new_vector(call, out + 1, in[2], 1);
              for (int i = 0; i < in[4]; i++) QUEUE(0, 1, in[2], out[2], 8, out[2], 8, in[1], 8);"""
    script = """
        print(exe(x, 1000)[0], count("launches"), count("replays"), count("updates"))
        assert all(exe(x, steps)[0] == steps for steps in range(100) for _ in range(2))
        print(count("live_graphs"))
    """
    exe = gpu_program(body, "f64[n]", int, returns=VECTOR, gpu="sm_80")
    assert with_mock(script, exe) == [f"1000.0 {128 + 1000 % 128} 6 0", str(2 * 32)]


@pytest.mark.parametrize(("streams", "events"), [([1], False), ([1, 64], True)])
def test_a_weight_that_changes_is_shared_only_if_two_streams_use_it(
    with_mock, gpu_program, streams, events
):
    body = """new_vector(call, out + 1, in[2], 0);
              QUEUE(0, 1, in[2], out[2], 8, in[1], in[3], in[5], in[7]);"""
    script = f"""
        import dataclasses
        weight, y = np.zeros(2), anyshape.to_device(x)
        exe = anyshape.Executable(dataclasses.replace(exe.artifact, weights=(weight,)))
        for weight[0] in range(5):
            for stream in {streams}:
                anyshape.runtime.borrowing._Anyshape.stream = lambda self, ordinal: stream
                assert exe(y).to_numpy()[0] == 1 + weight[0]
        print(count("context_events") > 0)
    """
    exe = gpu_program(body, "f64[n]", returns=VECTOR, weights=(np.zeros(2),), gpu="sm_80")
    assert with_mock(script, exe) == [str(events)]


def test_cublaslt_is_opened_from_a_wheel_for_the_first_large_product(
    with_mock, gpu_program, core_folder, tmp_path
):
    """The newer one cannot start, as with a driver that is too old for it."""
    symbols = re.findall(
        r"cublasLt\w+(?=,)", (core_folder.parent / "device/cublaslt.h").read_text()
    )
    for folder, version, status in ("cu13", 13, 1), ("cublas", 12, 0):
        path = tmp_path / "nvidia" / folder / "lib" / f"libcublasLt.so.{version}"
        path.parent.mkdir(parents=True)
        source = "".join(f"int {name}(long *p) {{ return *p = 1, {status}; }}" for name in symbols)
        subprocess.run(["cc", "-shared", "-o", path, "-xc", "-"], input=source.encode(), check=True)
    body = """ash_word n = in[2], row = 4 * n;
              ash_word words[] = {4, 4, 3, n, n, n, 0, row, 4, 0, 4, row, 0, 4, 4, 0, 4, row};
              new_vector(call, out + 1, RT->offer_product(call, words), 1);"""
    script = """
        for size in (400, 500):
            print(len(exe(np.ones(size))), "libcublasLt" in open("/proc/self/maps").read())
    """
    exe = gpu_program(body, "f64[n]", returns=VECTOR, gpu="sm_80")
    wheels = {"PYTHONPATH": os.fspath(tmp_path)}
    assert with_mock(script, exe, **wheels) == ["0 False", "1 True"]
    assert with_mock(script, exe, **wheels, ANYSHAPE_CUBLASLT="0") == ["0 False"] * 2


def test_memory_that_a_batch_holds_is_given_up_when_there_is_no_other(with_mock, gpu_program):
    body = """ash_word small[4];
              new_vector(call, small, 1900, 0);
              QUEUE(0, 1, 1, small[1], 8, in[1], 8, in[1], 8);
              RT->release(call, (ash_buffer *)small[0]);
              new_vector(call, out + 1, 122000, 0);"""
    exe = gpu_program(body, "f64[n]", returns=VECTOR, gpu="sm_80")
    assert with_mock("print(len(attempt(np.ones(7000))))", exe) == ["122000"]


def test_a_call_runs_where_its_arguments_are_and_restores_the_context(with_mock):
    script = """
        first = anyshape.to_device(x)
        driver().cuCtxPushCurrent_v2(110)
        second = anyshape.to_device(x)
        for a, b in [(x, x), (first, x), (x, second), (first, first)]:
            print(exe(a, b), count("last_device"), driver().context_depth())
        print(count("loads"))
        print(attempt(first, second))
    """
    *lines, mixed = with_mock(script)
    on = "<anyshape.DeviceArray f64[2] on GPU {0}> {0} 1".format
    assert lines == ["[2. 2.] 1 1", on(0), on(1), on(0), "2"]
    assert re.match("SpecError.*`b`.* it is on GPU 1, but an earlier one is on GPU 0", mixed)


def test_exhausted_memory_empties_the_pool_and_then_is_an_error(with_mock):
    script = """
        for size in (5_000, 57_000, 70_000, 140_000, 2):
            y = np.ones(size)
            try:
                print(exe(y, y).sum())
            except MemoryError as error:
                print(isinstance(error, anyshape.DeviceError), error)
        print(allocation_stats()["device_bytes"])
    """
    assert with_mock(script) == [
        "10000.0",
        "114000.0",
        "True the GPU is out of memory: unable to allocate 560,000 bytes for an array of shape "
        "(70000,)",
        "True GPU 0 is out of memory: it has no room for 1120000 bytes, with 0 in use by anyshape",
        "4.0",
        "0",
    ]


def test_the_pool_stays_small_as_sizes_change(with_mock):
    script = """
        most = 0
        for size in range(1, 4000, 7):
            assert exe(np.ones(size), np.ones(size)).sum() == 2 * size
            most = max(most, allocation_stats()["device_cached_bytes"])
        print(most < 2**20 // 4, count("allocations") < 200)
    """
    assert with_mock(script) == ["True True"]


def test_numpy_reads_our_capsules_and_we_read_its(with_mock):
    """The mock's memory is the host's, so only the type of device has to be changed."""
    script = """
        class Relabelled:
            def __init__(self, array, kind, **options):
                self.array, self.kind, self.options = array, kind, options
            def __dlpack_device__(self):
                return self.kind, 0
            def __dlpack__(self, **ignored):
                capsule = self.array.__dlpack__(**self.options)
                name, offset = (b"dltensor_versioned", 40) if self.options else (b"dltensor", 8)
                get = ctypes.pythonapi.PyCapsule_GetPointer
                get.restype, get.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
                ctypes.c_int.from_address(get(capsule, name) + offset).value = self.kind
                return capsule

        y = np.arange(6.0)
        references = sys.getrefcount(y)
        for options in ({}, {"max_version": (1, 0)}):
            result = exe(Relabelled(y[::-2], 2, **options), Relabelled(y[:3], 13, **options))
            print(np.from_dlpack(Relabelled(result, 1, **options)))
            for dtype in anyshape.runtime.signature.DTYPES.values():
                z = y.reshape(2, 3).astype(dtype).T
                same = np.from_dlpack(Relabelled(anyshape.to_device(z), 1, **options))
                assert same.dtype == dtype and (same == z).all()
        del result, same, z
        print(sys.getrefcount(y) - references, allocation_stats()["device_bytes"])
    """
    assert with_mock(script) == ["[5. 4. 3.]", "[5. 4. 3.]", "0 0"]


def test_a_stream_that_is_being_captured_is_refused(with_mock):
    script = """
        anyshape.runtime.borrowing._Anyshape.stream = lambda self, ordinal: 64
        print(attempt(anyshape.to_device(x), x))
    """
    assert "cannot be captured in a CUDA graph" in with_mock(script, MOCK="capture")[0]


def test_use_after_a_fork_is_an_error_only_if_the_parent_used_the_gpu(with_mock):
    script = """
        for _ in range(2):
            if os.fork() == 0:
                print(attempt(x, x), flush=True)
                held = exe = None
                os._exit(0)
            assert os.wait()[1] == 0
            held = exe(anyshape.to_device(x), x)
        print(held.to_numpy())
    """
    before, after, parent = with_mock(script)
    assert before == parent == "[2. 2.]"
    assert re.match("DeviceError: a GPU cannot be used after a fork.*'spawn'", after)


def test_ctrl_c_stops_a_loop_of_launches_and_keeps_its_writes(with_mock, gpu_program):
    body = """ash_word unused[4];
              new_vector(call, unused, 9, 0);
              for (;;) QUEUE(0, 1, in[2], in[1], in[3], in[1], in[3], in[5], in[7]);"""
    script = """
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        print(attempt(x, np.ones(2)), x[0] > 1, allocation_stats()["device_bytes"])
    """
    forever = gpu_program(body, "f64[n]", "f64[n]", writes=True)
    assert with_mock(script, forever) == ["KeyboardInterrupt:  True 0"]


def test_the_simulators_memory_can_be_limited(with_mock, add):
    script = """
        for os.environ["ANYSHAPE_SIMULATOR_MB"] in ("lots", "1"):
            print(attempt(np.ones(70_000), np.ones(70_000)))
    """
    malformed, exhausted = with_mock(script, add)
    assert "ANYSHAPE_SIMULATOR_MB must be a positive integer" in malformed
    assert exhausted.startswith("DeviceMemoryError: GPU 0 is out of memory")
