"""Launches that recur are replayed as graphs, at whatever sizes and addresses a call has."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anyshape
from anyshape.runtime import _native
from support import assert_behaves_like


def on_device(values):
    return anyshape.to_device(values, "cuda:sim")


def replays():
    return _native.device_activity()[2]


def stir(x, steps):
    for step in range(steps):
        sparse = np.zeros(len(x), int)
        sparse[step % 2 :: 2] = step + 1
        x = (x[::-1] * 3 + sparse[::-1]) % 1001
    return x


def turn(x, steps):
    for step in range(steps):
        x = (x[::-1] * 3 + np.arange(len(x)) + step) % 1001
    return x


@pytest.fixture(scope="module")
def turner():
    made = anyshape.compile(turn, "i64[n]", int, target="cuda:sim").artifact
    return lambda: anyshape.Executable(made)


def test_one_graph_serves_every_size_and_address(turner):
    exe, inputs = turner(), [np.arange(n) for n in (5, 5, 1, 301, 5, 2)]
    given, before = list(map(on_device, inputs)), _native.device_activity()
    results = [exe(x, 6) for x in given]  # which are all still queued
    _, waits, replayed, _ = np.subtract(_native.device_activity(), before)
    assert (waits, replayed) == (0, 5)
    for x, got in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(got.to_numpy(), turn(x, 6))
    assert_behaves_like(exe, turn, [(np.arange(0), 6), (np.arange(9)[::-2], 6)])


def test_arrays_of_zeros_are_cleared_in_each_replay():
    exe, before = anyshape.compile(stir, "i64[n]", int, target="cuda:sim"), replays()
    assert_behaves_like(exe, stir, [(np.arange(n), 3) for n in (9, 9, 0, 40, 9)])
    assert replays() > before


def test_threads_share_a_program_and_a_stream(turner):
    exe = turner()

    def work(number):
        x = on_device(np.arange(9) + number)
        for _ in range(5):
            x = exe(x, 5)
        return x.to_numpy()

    with ThreadPoolExecutor(4) as pool:
        for number, got in enumerate(pool.map(work, range(8))):
            want = np.arange(9) + number
            for _ in range(5):
                want = turn(want, 5)
            np.testing.assert_array_equal(got, want)


def test_a_call_takes_few_tensors_from_pytorch(turner, library):
    exe, torch, before = turner(), library("torch"), replays()
    x = torch.array(np.arange(9))
    for torch.stream in (64, 128, 64, 128):
        np.testing.assert_array_equal(exe(x, 20).read(), turn(np.arange(9), 20))
    assert replays() - before == 2
    assert len(torch.allocations) <= 1 + 4 * 3


def test_an_error_or_a_host_call_comes_after_the_launches_before_it():
    seen = []

    def note():
        seen.append(held.to_numpy())

    def program(x, place):
        for step in range(5):
            x[:] = x[::-1] * 2 + step
        if place < 0:
            anyshape.host(note)()
        x[place] += 1

    exe = anyshape.compile(program, "i64[n]", int, target="cuda:sim")
    assert_behaves_like(exe, program, [(np.arange(4), place) for place in (9, 9, 1, 9)])
    for _ in range(3):
        exe(held := on_device(np.zeros(4, int)), -1)
    np.testing.assert_array_equal(seen, np.full((3, 4), 26))


def test_a_profile_or_a_setting_launches_singly(turner, monkeypatch):
    before, exe = replays(), turner()
    assert [exe.profile(np.arange(3), 5).launches for _ in range(3)] == [5] * 3
    monkeypatch.setenv("ANYSHAPE_CUDA_GRAPHS", "0")
    assert_behaves_like(turner(), turn, [(np.arange(3), 5)] * 3)
    assert replays() == before
