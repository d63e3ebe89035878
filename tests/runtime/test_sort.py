import numpy as np
import pytest

# One split and two finishes with the steps that a processor without AVX2 would take.
BODY = """
    ash_word count = in[2], size = SIZE, limit = in[4];
    const sort_steps *steps = ash_sort_steps(size, false);
    char *keys = (char *)in[1], spare[count * size + 1];
    ash_word lower = steps->split(spare, keys, count, limit);
    steps->finish(keys, spare, lower);
    steps->finish(keys + lower * size, spare + lower * size, count - lower);
"""


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_plain_steps_sort(program, dtype):
    sort = program(
        BODY,
        f"{dtype}[_]",
        int,
        helpers='#include "sort_steps.c"',
        options=("-O0", f"-DSIZE={np.dtype(dtype).itemsize}"),
    )
    for count in (1, 2, 13, 24):
        for limit in (-99, 0, 99):
            keys = np.random.default_rng(count).integers(-9, 9, count).astype(dtype)
            wanted = np.sort(keys)
            sort(keys, limit)
            np.testing.assert_array_equal(keys, wanted)
