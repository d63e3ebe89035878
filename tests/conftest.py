import gc
import os
import random
import sys
import zlib
from collections import Counter

import numpy as np
import pytest

pytest.register_assert_rewrite("support")

_SETTINGS = "ALLOW_INSECURE CACHE_MB DISABLE SERVER TLS TOKEN TRUST_CACHE"


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every case of the sampled tests")


def pytest_collection_modifyitems(config, items):
    seen, kept, dropped = Counter(), [], []
    for item in items:
        sampled = item.get_closest_marker("one_in")
        is_left_out = sampled and seen[item.function] % sampled.args[0]
        is_left_out = is_left_out or item.get_closest_marker("thorough")
        seen[item.function] += 1
        (dropped if is_left_out and not config.getoption("all") else kept).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=dropped)
    # The collector would spend a tenth of the run on the compiler's short-lived objects.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """Tests never read or fill the user's cache, and the user's settings do not reach them."""
    with pytest.MonkeyPatch.context() as patch:
        for name in _SETTINGS.split():
            patch.delenv(f"ANYSHAPE_{name}", raising=False)
        patch.setenv("ANYSHAPE_VERIFY", "1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("ANYSHAPE_CACHE", os.fspath(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _own_seed(request):
    """A test's random data depends on its name, and not on which tests ran before it."""
    seed = zlib.crc32(request.node.name.encode())
    random.seed(seed)
    np.random.seed(seed)
    if "torch" in vars(request.module):
        sys.modules["torch"].manual_seed(seed)
    for module in filter(None, (request.module, sys.modules.get("export.programs"))):
        for value in vars(module).values():
            if isinstance(value, np.random.Generator):
                value.bit_generator.state = np.random.PCG64(seed).state


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """A cache folder for this test alone. It does not exist yet."""
    folder = tmp_path / "cache"
    monkeypatch.setenv("ANYSHAPE_CACHE", os.fspath(folder))
    return folder
