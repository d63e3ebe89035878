"""Times anyshape beside its peers, and prints the tables that docs/speed.md draws on.

python benchmarks/run.py                         everything
python benchmarks/run.py products first          some parts
python benchmarks/run.py programs --only gelu    one program, or one model
"""

from __future__ import annotations

import argparse
import os
import platform
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import deployed
import element_loops
import generality
import generation
import held_out
import interfaces
import machine
import networks
import products
import scaling
import suite
import whole_programs
from programs import BENCHMARKS

import anyshape

PARTS = (
    "held-out",
    "programs",
    "loops",
    "whole",
    "products",
    "models",
    "deployed",
    "generation",
    "sizes",
    "first",
    "calls",
    "interfaces",
    "scaling",
)
_PACKAGES = ("numpy", "numba", "jax", "torch", "onnxruntime")


def _options() -> argparse.Namespace:
    style = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=style)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    names = [*(each.name for each in BENCHMARKS), *networks.MODELS, *deployed.CASES]
    parser.add_argument("--only", nargs="+", choices=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--peers", nargs="*", choices=suite.PEERS, default=suite.PEERS)
    parser.add_argument("--chart", type=Path, default=Path("build/speed.svg"))
    options = parser.parse_args()
    for part in set(options.parts) - set(PARTS):
        parser.error(f"there is no part {part!r}; the parts are {', '.join(PARTS)}")
    options.parts = options.parts or (("programs", "models", "deployed") if options.only else PARTS)
    options.only = options.only or names
    return options


def main() -> None:
    options, start = _options(), time.perf_counter()
    programs = [each for each in BENCHMARKS if each.name in options.only]
    models = [name for name in networks.MODELS if name in options.only]
    files = [name for name in deployed.CASES if name in options.only]
    parts: dict[str, Callable[[], object]] = {
        "held-out": held_out.run,
        "programs": lambda: suite.run(programs, options.peers, options.chart),
        "loops": element_loops.run,
        "whole": whole_programs.run,
        "products": products.run,
        "models": lambda: networks.run(models),
        "deployed": lambda: deployed.run(files),
        "generation": generation.run,
        "sizes": lambda: generality.sizes(programs),
        "first": lambda: generality.first_results(options.peers),
        "calls": generality.calls,
        "interfaces": interfaces.run,
        "scaling": scaling.run,
    }
    chosen = {"programs": programs, "sizes": programs, "models": models, "deployed": files}
    machine.share_threads()
    versions = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    print(f"{machine.processor()}, {anyshape.thread_count()} threads.")
    print(f"Python {platform.python_version()}, {versions}.")
    with tempfile.TemporaryDirectory() as folder:  # every compile is a cold one
        os.environ.pop("ANYSHAPE_SERVER", None)
        os.environ.update(ANYSHAPE_CACHE=os.devnull, TORCHINDUCTOR_CACHE_DIR=folder)
        for part in options.parts:
            if chosen.get(part, True):
                parts[part]()
    print(f"\nThis took {(time.perf_counter() - start) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
