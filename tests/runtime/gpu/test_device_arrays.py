"""Arrays that are on the device pass through DLPack, in the order of their streams.

The simulator runs queued work only when its stream is waited for, so a missing wait shows.
"""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anyshape
from anyshape.runtime import _native
from anyshape.runtime.signature import DTYPES, ArrayResult, Group
from support import layouts

VECTOR = ArrayResult(np.dtype(float), 1)
X = np.arange(1.0, 6)


def on_device(values):
    return anyshape.to_device(values, "cuda:sim")


@pytest.fixture(scope="module")
def backward(gpu_program):
    """`a[::-1]`"""
    body = "memcpy(out + 1, in, 32); out[2] += (in[2] - 1) * in[3]; out[4] = -in[3];"
    return gpu_program(body, "f64[n]", returns=VECTOR)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_every_dtype_goes_there_and_back(dtype):
    values = np.arange(24).reshape(2, 3, 4).astype(dtype)
    for x in [*layouts(values), values.transpose(1, 2, 0), values[:0], values[0, 0, 1, ...]]:
        array = on_device(x)
        np.testing.assert_array_equal(array.to_numpy(), x, strict=True)
        kind, bits, shape, _ = anyshape.runtime._native.describe_capsule(array.__dlpack__())
        assert (kind, bits, shape) == (dtype.kind, 8 * dtype.itemsize, x.shape)


def test_results_stay_on_the_device_if_any_argument_is_there(add):
    for a, b in [(on_device(X), on_device(X)), (on_device(X), X), (X, on_device(X))]:
        result = add(b=add(a, b), a=X)
        assert repr(result) == "<anyshape.DeviceArray f64[5] on the simulator>"
        np.testing.assert_array_equal(result.to_numpy(), 3 * X)


def test_an_argument_is_not_copied(increase, backward):
    x = on_device(X)
    view = backward(x)
    assert increase(x, on_device(X), False) is x
    assert increase(view, X, False) is view
    del x
    assert view.strides == (-8,)
    np.testing.assert_array_equal(view.to_numpy(), 2 * X[::-1] + X)


def test_a_host_argument_is_done_with_when_the_call_returns(add, increase):
    host = X.copy()
    result = add(on_device(X), host)
    same = increase(host, result, False)
    np.testing.assert_array_equal(host, 3 * X)
    host[:] = 0
    np.testing.assert_array_equal(same.to_numpy(), 3 * X)


def test_a_weight_is_returned_as_a_read_only_copy(gpu_program, increase):
    exe = gpu_program("memcpy(out + 1, in + 4, 32);", "f64[_]", returns=VECTOR, weights=(X,))
    result = exe(on_device(X[:1]))
    np.testing.assert_array_equal(result.to_numpy(), X)
    with pytest.raises(ValueError, match="it failed"):
        increase(result, X, False)
    with pytest.raises(BufferError, match="read-only"):
        result.__dlpack__()


@pytest.mark.parametrize("name", ["cupy", "torch", "jax"])
@pytest.mark.parametrize("stream", [0, 2, 64])
def test_results_are_of_the_callers_library_and_ready_on_its_stream(library, add, name, stream):
    theirs = library(name)
    theirs.stream = stream
    result = add(add(theirs.array(X), theirs.array(X)), theirs.array(X))
    assert type(result) is theirs.Array
    np.testing.assert_array_equal(result.read(), 3 * X)


@pytest.mark.parametrize("name", ["cupy", "torch", "jax"])
def test_a_result_with_a_layout_that_the_library_lacks(library, backward, gpu_program, name):
    theirs = library(name)
    np.testing.assert_array_equal(backward(theirs.array(X)).read(), X[::-1])
    assert backward(theirs.array(X[:0])).read().shape == (0,)
    body = """new_vector(call, out + 1, in[2], 0);
              QUEUE(0, 1, in[2], out[2], 8, in[1], in[3], in[1], in[3]);
              ash_word views[] = {out[1], out[2] + 32, 2, 2, -16, -8, out[1], out[2], 3, 0};
              memcpy(out + 1, views, sizeof views);
              RT->retain(call, (ash_buffer *)out[1]);"""
    both = Group("tuple", (ArrayResult(np.dtype(float), 2), ArrayResult(np.dtype(float), 1, False)))
    square, repeated = gpu_program(body, "f64[5]", returns=both)(theirs.array(X))
    assert (square.read().tolist(), repeated.read().tolist()) == ([[10, 8], [6, 4]], [2, 2, 2])


def test_a_call_does_not_wait_on_the_callers_own_stream(library, add):
    torch = library("torch")
    torch.stream = 64
    x = torch.array(X)
    result = add(x, x)
    torch.stream = 128
    assert not np.array_equal(result.read(), 2 * X)
    torch.stream = 64
    np.testing.assert_array_equal(result.read(), 2 * X)


def test_libraries_on_different_streams_can_be_mixed(library, add, increase):
    torch, cupy = library("torch"), library("cupy")
    torch.stream, cupy.stream = 64, 128
    a, b = torch.array(X + 10), cupy.array(X + 20)
    np.testing.assert_array_equal(add(add(a, a), add(b, b)).read(), 4 * X + 60)
    assert type(add(on_device(X), b)) is cupy.Array
    np.testing.assert_array_equal(add(add(on_device(X), on_device(X)), b).read(), 3 * X + 20)


def test_an_unknown_library_sees_its_writes_and_gets_our_arrays(library, add, increase):
    other = library("other")
    other.stream = 64
    x = other.array(X)
    assert increase(x, x, False) is x
    np.testing.assert_array_equal(x.read(), 2 * X)
    assert type(add(x, x)) is anyshape.DeviceArray


def test_a_consumer_on_another_stream_waits_and_keeps_the_memory(library, add, backward):
    cupy = library("cupy")
    cupy.stream = 64
    x, y = on_device(X + 100), cupy.array(X)
    later = add(cupy.from_dlpack(backward(add(x, x))), y)  # queued, and its input is freed
    for other in [add(x, on_device(X)) for _ in range(3)]:
        np.testing.assert_array_equal(other.to_numpy(), 2 * X + 100)
    np.testing.assert_array_equal(later.read(), 2 * X[::-1] + 200 + X)


def test_nothing_waits_to_reuse_what_another_stream_is_reading(library, add):
    cupy = library("cupy")
    anyshape.release_device_memory()
    cupy.stream = 64
    x, x1, y = on_device(X + 100), on_device(X), cupy.array(X)
    first = add(x, x)
    address, later = first._address, add(cupy.from_dlpack(first), y)
    del first
    before = _native.device_activity()
    second = add(x, x1)
    assert second._address != address
    third = add(x1, x1)  # by now the simulator has caught up
    assert (third._address, _native.device_activity()[1]) == (address, before[1])
    np.testing.assert_array_equal(add(second, second).to_numpy(), 4 * X + 200)
    np.testing.assert_array_equal(later.read(), 3 * X + 200)


def test_freed_memory_is_not_given_to_another_stream(library, add):
    torch = library("torch")
    inputs = {stream: torch.array(X * stream) for stream in (64, 128)}
    torch.stream = 64
    first = add(add(inputs[64], inputs[64]), inputs[64])
    torch.stream = 128
    second = add(inputs[128], inputs[128])
    np.testing.assert_array_equal(second.read(), 256 * X)
    torch.stream = 64
    np.testing.assert_array_equal(first.read(), 192 * X)
    np.testing.assert_array_equal(second.read(), 256 * X)


def test_many_threads_at_once(add_weight):
    exe = add_weight(np.arange(300.0))

    def work(number):
        x = np.full(300, float(number))
        x = on_device(x) if number % 2 else x
        for _ in range(20):
            x = exe(x)
        return x.to_numpy() if number % 2 else x

    with ThreadPoolExecutor(8) as pool:
        for number, got in enumerate(pool.map(work, range(32))):
            np.testing.assert_array_equal(got, number + 20 * np.arange(300))


def test_jax_arrays_cannot_be_written(library, increase):
    with pytest.raises(ValueError, match="it failed"):
        increase(library("jax").array(X), X, False)


def test_a_misfit_is_explained(library, add):
    x, needs_gradient = on_device(X), library("torch").array(X)
    needs_gradient.requires_grad = True
    for argument, message in [
        (on_device(X.astype("f4")), r"`b` must be f64\[n\], but is an array f32\[5\]"),
        (on_device(X[None]), "its rank is 2, not 1"),
        (on_device(X[1:]), "axis 0 has size 4, not 5"),
        (x._view(4, (4,), (8,)), "`b` cannot be used as a GPU array: it is not aligned"),
        (needs_gradient, "`b` cannot be used as a GPU array: it requires a gradient"),
    ]:
        with pytest.raises(anyshape.SpecError, match=message):
            add(x, argument)


def test_an_array_on_another_kind_of_machine_is_refused(add_for_a_driver, program):
    x = on_device(X)
    with pytest.raises(anyshape.SpecError, match="on the simulator, but the program was built for"):
        add_for_a_driver()(x, x)
    with pytest.raises(anyshape.SpecError, match=r"`a` .* is on a GPU; .*to_numpy"):
        program("", "f64[n]")(x)


def test_other_arguments_are_still_converted(increase):
    x = on_device(X)
    assert increase(x, memoryview(X), np.False_) is x
    np.testing.assert_array_equal(x.to_numpy(), 2 * X)


def test_a_device_array_never_leaves_unasked():
    x = on_device(X)
    for leave in (np.asarray, pickle.dumps):
        with pytest.raises(TypeError, match="to_numpy"):
            leave(x)
    with pytest.raises((BufferError, RuntimeError), match="device"):
        np.from_dlpack(x)
    for request in ({"copy": True}, {"dl_device": (2, 0)}, {"dl_device": (1, 0), "copy": False}):
        with pytest.raises(BufferError, match="lent where it is"):
            x.__dlpack__(**request)
    with pytest.raises(ValueError, match="stream must be"):
        x.__dlpack__(stream=-2)
    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), X)


def test_to_device_refuses_what_it_cannot_hold():
    with pytest.raises(anyshape.SpecError, match="needs a GPU target"):
        anyshape.to_device(X, "cpu")
    with pytest.raises(anyshape.SpecError, match="has dtype object"):
        on_device([None])
