"""Outside programs, which `make programs` installs."""

import os
import shutil
import sys
from pathlib import Path

import pytest

PREFIX = Path(sys.prefix, "programs")


def find_program(name):
    """Its path. If there is none, the test is skipped, or fails in CI."""
    path = shutil.which(name, path=PREFIX / "bin") or shutil.which(name)
    if path is None:
        end = pytest.fail if os.environ.get("CI") else pytest.skip
        end(f"needs {name}, which `make programs` installs with micromamba or conda")
    return path
