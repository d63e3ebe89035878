"""Runs many random programs, each in a process of its own so that a crash is a finding too.

cd tests && python -m fuzz.campaign FIRST COUNT [--shrink]
"""

import argparse
import collections
import linecache
import multiprocessing
import os
import tempfile

from fuzz.generating import PRELUDE, Program
from fuzz.shrinking import shrink

import anyshape
from support import assert_behaves_like

_SECONDS = 600


def check(program, text):
    """Raises unless `text`, compiled for the program's specs, does what NumPy does."""
    file = f"<program {hash(text)}>"
    linecache.cache[file] = (0, None, text.splitlines(keepends=True), file)
    namespace = {}
    exec(compile(text, file, "exec"), namespace)
    compiled = anyshape.compile(namespace["program"], *program.specs)
    assert_behaves_like(compiled, namespace["program"], program.calls, tolerance=1e-300)


def verdict(program, text):
    """One word for how it went, and the details."""
    try:
        check(program, text)
    except anyshape.UnsupportedError as error:
        return "refused", str(error)
    except Exception as error:
        return "wrong" if type(error) is AssertionError else type(error).__name__, str(error)
    return "passed", ""


def isolated_verdict(program, text):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(verdict(program, text)))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(_SECONDS) else ("stalled", "")
    except EOFError:
        return "crashed", ""
    finally:
        process.kill()
        process.join()


def shrunk(program, word, judge=verdict):
    text = shrink(program.text, lambda candidate: judge(program, candidate)[0] == word)
    return text[text.index("def program") :]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--shrink", action="store_true")
    options, totals = parser.parse_args(), collections.Counter()
    anyshape.compile(lambda x: (x + 1).cumsum(), "f32[n]")  # the children inherit the imports
    for seed in range(options.first, options.first + options.count):
        program = Program(seed)
        word, details = isolated_verdict(program, program.text)
        totals[word] += 1
        print(seed, word, flush=True)
        if word != "passed":
            print(details[:600], program.specs, program.text.removeprefix(PRELUDE), sep="\n")
            if options.shrink:
                print(shrunk(program, word, isolated_verdict), flush=True)
    print(dict(totals))
    return int(bool(totals.keys() - {"passed", "refused"}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ANYSHAPE_CACHE"] = folder
        raise SystemExit(main())
