import collections
import gc
import sys

import numpy as np
import pytest

from anyshape.runtime.errors import SpecError
from anyshape.runtime.executable import allocation_stats, load
from anyshape.runtime.failures import Site, format_message
from anyshape.runtime.signature import ArrayResult, Group, NumpyScalarResult, ScalarSpec, Static

F64 = np.dtype(float)
VECTOR = ArrayResult(F64, 1)
SITE = Site("IndexError", "index {0} of {1}", "model.py", 7, "x[i]")
RETURN_FIRST = "memcpy(out + 1, in, 32);"
Pair = collections.namedtuple("Pair", "low high")


def test_scalars_constants_and_containers(program):
    numbers = tuple(map(ScalarSpec, (int, bool, float, complex)))
    tree = Group(
        "dict",
        (
            Group("list", numbers),
            Group("namedtuple", (NumpyScalarResult(np.dtype("f4")), Static([1])), Pair._fields,
                  "Pair", Pair),
        ),
        ("numbers", 2),
    )  # fmt: skip
    function = program(
        """out[0] = in[0]; out[1] = -3; out[3] = 0x100; *(double *)&out[5] = 0.5;
        *(double *)&out[7] = 1; *(double *)&out[8] = 2; *(float *)&out[9] = 1.5;""",
        int,
        outcomes=(tree, Static("other")),
    )
    assert type(function(0)[2]) is Pair
    for each in (function, load(function.artifact.to_bytes())):
        each(0)[2].high.append("changed")
        assert repr(each(0)) == repr(
            {"numbers": [-3, False, 0.5, 1 + 2j], 2: Pair(np.float32(1.5), [1])}
        )
        assert each(1) == "other"


def test_a_result_in_an_argument_is_a_view_of_it(program):
    x = np.arange(4.0)
    assert program(RETURN_FIRST, "f64[n]", returns=VECTOR)(x) is x
    tail = program(RETURN_FIRST + "out[2] += 8; out[3] -= 1;", "f64[n]", returns=VECTOR)
    assert tail(x).base is x
    assert list(tail(x)) == [1, 2, 3]
    assert tail(x).flags.writeable
    frozen = program(RETURN_FIRST, "f64[n]", returns=ArrayResult(F64, 1, writeable=False))(x)
    assert (frozen.flags.writeable, x.flags.writeable) == (False, True)
    assert program(RETURN_FIRST, "f64[n]", returns=ArrayResult(np.dtype("i8"), 1))(x).dtype == "i8"
    x.flags.writeable = False
    assert not tail(x).flags.writeable


def test_the_program_sees_whether_it_may_write(program):
    writable = program("out[1] = WRITABLE(in[0]);", "f64[n]", returns=ScalarSpec(int))
    assert (writable(np.ones(2)), writable(np.broadcast_to(1.0, 2))) == (1, 0)


def test_weights_are_shared_and_read_only(program):
    weight = np.zeros(4)
    function = program(RETURN_FIRST, returns=VECTOR, weights=(weight,))
    weight[1] = 5
    assert list(function()) == [0, 5, 0, 0]
    assert not function().flags.writeable
    weight.resize((2, 2), refcheck=False)
    with pytest.raises(SpecError, match="changed its shape"):
        function()


def test_results_share_a_buffer_until_the_last_one_dies(program):
    function = program(
        """new_vector(call, out + 1, 4, 1);
        memcpy(out + 5, out + 1, 32); memcpy(out + 9, out + 1, 32); out[11] = 2;
        RT->retain(call, (ash_buffer *)out[1]); RT->retain(call, (ash_buffer *)out[1]);""",
        returns=Group("tuple", (VECTOR,) * 3),
    )
    gc.collect()
    before = allocation_stats()["live_buffers"]
    whole, same, part = function()
    assert whole is same
    whole.flags.writeable = False
    whole.flags.writeable = True
    whole[0] = 3
    del whole, same
    assert (list(part), allocation_stats()["live_buffers"]) == ([3, 0], before + 1)
    del part
    assert allocation_stats()["live_buffers"] == before


@pytest.mark.parametrize("size", [0, 1, 1000, 40_000, 600_000, 5_000_000])
def test_reused_memory_is_aligned_and_zeroed(program, size):
    function = program(
        """memset(new_vector(call, out + 1, in[0], 0), 1, 8 * in[0]);
        RT->release(call, (ash_buffer *)out[1]);
        new_vector(call, out + 1, in[0], 1);""",
        int,
        returns=VECTOR,
    )
    result = function(size)
    assert (result.size, result.any(), result.ctypes.data % 64) == (size, False, 0)


def test_a_loop_s_temporaries_do_not_add_up(program):
    function = program(
        """for (ash_word size = 0; size < in[0]; size++) {
            ash_word view[4];
            new_vector(call, view, size * 1000, 0);
            RT->release(call, (ash_buffer *)view[0]);
        }
        RT->retain(call, 0); RT->release(call, 0);""",
        int,
    )
    gc.collect()
    live = allocation_stats(reset=True)["live_bytes"]
    function(5000)
    stats = allocation_stats()
    assert (stats["total_buffers"], stats["unreleased_buffers"]) == (5000, 0)
    assert stats["peak_bytes"] - live == 4999 * 8000
    assert 0 < stats["cached_bytes"] <= 512 << 20


@pytest.mark.parametrize(
    ("shape", "error", "message"),
    [
        ((1 << 24, 1 << 24), MemoryError, r"2,251,799,813,685,248 bytes .* \(16777216, 16777216\)"),
        ((1 << 29, 1 << 30), MemoryError, "unable to allocate"),
        ((1 << 40, 1 << 40), ValueError, "too big"),
        ((0, 1 << 62), ValueError, "too big"),
        ((0, -1), ValueError, "negative dimensions"),
    ],
)
def test_an_impossible_allocation_fails_as_in_numpy(program, shape, error, message):
    function = program("RT->allocate(call, 0, 8, 2, in, 0);", int, int, sites=(SITE,))
    with pytest.raises(error):
        np.empty(shape)
    with pytest.raises(error, match=message + r".*\n  at model.py:7"):
        function(*shape)


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("IndexError", IndexError),
        ("numpy.linalg:LinAlgError|ValueError", np.linalg.LinAlgError),
        ("numpy.exceptions:AxisError|ValueError", np.exceptions.AxisError),
        ("antigravity:Error|os:getcwd|UnicodeDecodeError|ValueError", ValueError),
        ("unknown", RuntimeError),
    ],
)
def test_a_failure_raises_its_site_s_error(program, name, error):
    site = Site(name, SITE.message, SITE.file, SITE.line, SITE.source)
    with pytest.raises(error) as raised:
        program("RT->fail(call, 1, in, 2);", int, int, sites=(SITE, site))(-5, 3)
    assert type(raised.value) is error
    assert str(raised.value) == "index -5 of 3\n  at model.py:7\n    x[i]"
    assert "antigravity" not in sys.modules


def test_message_fields():
    values = [7, int(np.array(-0.5).view(np.int64))]
    template = "{{{0}}} {1:float} {0:bool} {2} {0.real} {"
    assert format_message(template, values) == "{7} -0.5 True {2} {0.real} {"


def test_a_million_calls_leak_nothing(program, in_new_process):
    function = program(
        """ash_word view[4];
        new_vector(call, view, 9, 0);
        new_vector(call, out + 1, 3, 0);
        if (in[4]) RT->fail(call, 0, in + 2, 2);
        RT->release(call, (ash_buffer *)view[0]);
        memcpy(out + 5, in, 32); out[7] = 1;""",
        "f64[n]",
        int,
        returns=Group("dict", (VECTOR, VECTOR), ("new", "view")),
        sites=(SITE,),
    )
    script = """
        import gc
        x = np.ones(3)
        def use(rounds):
            for _ in range(rounds):
                for _ in range(40):
                    exe(x, 0), exe(x, b=0)
                for flag in [1] * 18 + [np.int8(0), 0.5]:
                    try:
                        exe(x, flag)
                    except Exception:
                        pass
            gc.collect()  # also empties Python's free lists
            resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
            return resident, sys.getallocatedblocks(), sys.getrefcount(x), sys.getrefcount(x.dtype)
        before, after = use(200), use(10_000)
        resident, blocks, *references = (b - a for a, b in zip(before, after))
        print(resident < 1 << 20, blocks < 1000, references, allocation_stats()["live_buffers"])
    """
    assert in_new_process(function, script) == "True True [0, 0] 0"
