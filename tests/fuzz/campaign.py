"""Runs random programs against NumPy, shrinks those that fail, and counts each pass's changes."""

import argparse
import collections
import gc
import itertools
import os
import sys
import tempfile
import time
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from multiprocessing import get_context

from fuzz import mutations, partial_nests, product_programs
from fuzz.judging import GOOD, described, isolated, isolated_verdict, verdict
from fuzz.programs import FIRST_SCRIPT, NEST_DIGITS, random_program

import anyshape
from anyshape.passes.pipeline import OPTIONAL

# The seeds that the tests run. Nests come in many kinds, so there are more of those.
SAMPLE = [*range(200), *(seed for seed in range(200, 500) if seed % 10 in NEST_DIGITS)]
SAMPLE += [513, 531, 753, 941]  # which catch the planted bugs that those miss
SAMPLE += [242, 322]  # time loops that are swapped and tiled
SAMPLE += range(partial_nests.FIRST, partial_nests.FIRST + 300, 20)
SAMPLE += [1523, 1743, 1783, 2443]  # of that kind too, for its planted bugs
SAMPLE += range(FIRST_SCRIPT, FIRST_SCRIPT + 250, 10)
SAMPLE += [product_programs.FIRST + 100]  # which joins products, in graphs and in the library
LEAST_SHARE = 0.02  # of the programs, that each of these has to change:
TRANSFORMATIONS = {
    *("parallelize", "if-convert", "version", "interchange", "distribute", "tile", "skew"),
    *(
        "unroll-and-jam",
        "privatize",
        "chunk",
        "keep-in-registers",
        "pack",
        "fuse",
        "split-range",
        "serialize",
    ),
}
# `tests/models/test_packed_weights.py` has random graphs for the passes that serve only models.
COUNTED = (OPTIONAL | TRANSFORMATIONS) - {"fuse-epilogues", "index-repeats"}
_BATCH = 50  # programs for each process


def _verdicts_on(seeds):
    return isolated(lambda seed: verdict(random_program(seed)), seeds)


def _judged(seeds):
    verdicts = list(_verdicts_on(seeds))
    for seed, found in verdicts:
        if found.word not in GOOD:
            print(described(random_program(seed), found, isolated_verdict), flush=True)
    return [found for _, found in verdicts]


def _verdicts(seeds, jobs):
    with ProcessPoolExecutor(jobs, get_context("fork")) as pool:
        running = set()
        while batch := list(itertools.islice(seeds, _BATCH)):
            running.add(pool.submit(_judged, batch))
            if len(running) >= jobs:
                done, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (found for each in done for found in each.result())
        yield from (found for each in running for found in each.result())


def campaign(first, count, step, minutes, jobs):
    """Says whether all went well."""
    end = time.monotonic() + 60 * minutes
    seeds = itertools.takewhile(
        lambda _: time.monotonic() < end, range(first, first + count * step, step)
    )
    words, passes = collections.Counter(), collections.Counter()
    print(f"From seed {first}:", flush=True)
    for found in _verdicts(seeds, jobs):
        words[found.word] += 1
        passes.update(found.passes)
        if words.total() % 500 == 0:
            print(dict(words), flush=True)
    for kind, names in (("pass", OPTIONAL), ("transformation", TRANSFORMATIONS)):
        for name in sorted(names, key=passes.__getitem__):
            print(f"{kind:14} {name:18} changed {passes[name] / max(words.total(), 1):.1%}")
    print(f"{words.total()} programs:", dict(words))
    return words.keys() <= set(GOOD)


def catches_mutations():
    missed = 0
    for mutation in mutations.MUTATIONS:
        with mutations.applied(mutation):
            verdicts = ((seed, found.word) for seed, found in _verdicts_on(SAMPLE))
            caught = next((pair for pair in verdicts if pair[1] not in GOOD), None)
        missed += caught is None
        outcome = "seed {}, {}".format(*caught) if caught else "MISSED"
        print(f"{mutation.module}: {mutation.fault}: {outcome}", flush=True)
    return not missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, help="how long to run (10, without --count)")
    parser.add_argument("--count", type=int, help="how many programs to run")
    parser.add_argument("--first", type=int, help="the first seed (by default, a new one)")
    parser.add_argument("--step", type=int, default=1, help="10 keeps to one kind of program")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--mutations", action="store_true", help="see that the tests' sample catches planted bugs"
    )
    options = parser.parse_args()
    anyshape.compile(lambda x: (x + 1).cumsum(), "f32[n]")  # the children inherit the imports
    gc.freeze()  # or their collections would copy every page
    if options.mutations:
        return catches_mutations()
    minutes = options.minutes or (float("inf") if options.count else 10)
    first = int(time.time()) * 1000 if options.first is None else options.first
    return campaign(first, options.count or sys.maxsize // 200, options.step, minutes, options.jobs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ.pop("ANYSHAPE_SERVER", None)
        os.environ.update(ANYSHAPE_CACHE=folder, ANYSHAPE_CACHE_MB="0", ANYSHAPE_VERIFY="1")
        sys.exit(not main())
