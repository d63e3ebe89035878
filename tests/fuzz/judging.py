"""Compiles a random program, compares it with NumPy, and notes which passes changed it."""

import collections
import contextlib
import linecache
import multiprocessing
import os
import platform
import random
import traceback
import warnings
from typing import NamedTuple
from unittest import mock

import numpy as np
from fuzz.nest_programs import is_for_gpu
from fuzz.product_programs import is_for_products
from fuzz.shrinking import shrink

import anyshape
from anyshape import tracing
from anyshape.passes import pipeline
from anyshape.passes.cpu import machine
from support import assert_behaves_like, fresh_copy
from support.passes import changing_passes

_SECONDS = 300
GOOD = ("passed", "always raises", "writes to a read-only array")


class Verdict(NamedTuple):
    word: str
    details: str = ""
    passes: frozenset = frozenset()  # those that changed the program, and their transformations


def function_of(text):
    file = f"<program {hash(text)}>"
    linecache.cache[file] = (0, None, text.splitlines(keepends=True), file)
    namespace = {}
    exec(compile(text, file, "exec"), namespace)
    return namespace["program"]


def options_of(seed):
    """Some programs get narrower vectors than this machine may have, or go without some passes."""
    draw = random.Random(f"options {seed}")
    is_narrow = platform.machine() == "x86_64" and draw.random() < 0.3
    disable = draw.sample(sorted(pipeline.OPTIONAL), draw.choice([0] * 10 + [1, 4]))
    is_simulated = is_for_gpu(seed) or is_for_products(seed)
    target = "cuda:sim" if is_simulated else "cpu:x86-64-v3" if is_narrow else "cpu"
    return {"target": target, "disable": disable}


def _machine_of(program):
    """A program may ask to be scheduled for smaller caches."""
    describe, changes = machine.describe, getattr(program, "machine", {})
    return mock.patch.object(machine, "describe", lambda it: describe(it)._replace(**changes))


def _always_raises(function, calls):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for call in calls:
            try:
                function(*fresh_copy(call))
            except Exception:
                continue
            return False
    return True


def verdict(program, text=None):
    """Of the program, or of another text with its specs and calls. The cache has to miss."""
    function = function_of(text or program.text)
    try:
        library = mock.patch.dict(os.environ, ANYSHAPE_CUBLASLT="1")
        with changing_passes(with_transformations=True) as passes, library, _machine_of(program):
            compiled = anyshape.compile(function, *program.specs, **options_of(program.seed))
        tolerance = getattr(program, "tolerance", 1e-300)  # which lets only zeros differ, in sign
        if "parallelize" in passes and hasattr(program, "rounding"):
            # A regrouped sum may round otherwise. In its own order it still has to be exact.
            close = {"tolerance": program.rounding, "widens": True}
            assert_behaves_like(compiled, function, program.calls, **close)
            compiled = anyshape.compile(function, *program.specs, disable=["widen-loops"])
        assert_behaves_like(compiled, function, program.calls, tolerance=tolerance, widens=True)
        if hasattr(program, "large_calls") and not is_for_gpu(program.seed):
            plain = anyshape.compile(function, *program.specs, disable=pipeline.OPTIONAL)
            assert_behaves_like(compiled, plain, program.large_calls, tolerance=tolerance)
    except Exception as error:
        if "`ufunc.at` cannot write" in str(error):  # NumPy does, and we refuse to
            return Verdict("writes to a read-only array")
        if isinstance(error, anyshape.UnsupportedError):
            is_claimed = "every call would" in str(error)
            is_right = is_claimed and _always_raises(function, program.calls())
            return Verdict("always raises" if is_right else "refused", str(error))
        if isinstance(error, AssertionError):
            return Verdict("wrong", str(error) or traceback.format_exc(-3))
        return Verdict(type(error).__name__, traceback.format_exc(-3))
    return Verdict("passed", "", frozenset(passes))


def passes_that_change(program):
    """Much quicker than a verdict, since no code is generated."""
    steps = [step for step in pipeline.PIPELINE if step.only_for != "gpu"]
    while not steps[-1].optional:
        steps.pop()
    with (
        changing_passes(with_transformations=True) as passes,
        contextlib.suppress(anyshape.UnsupportedError),
    ):
        text = tracing.trace(function_of(program.text), program.specs).text
        pipeline.run_passes(text, *(step.name for step in steps))
    return passes


def isolated(judge, items):
    """The verdict on each, from another process, so that a crash or a hang is a finding too."""
    context, pending = multiprocessing.get_context("fork"), collections.deque(items)
    while pending:
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=_judge_all, args=(judge, pending, sender))
        process.start()
        sender.close()
        try:
            while pending and receiver.poll(_SECONDS):
                found = receiver.recv()
                yield pending.popleft(), found
            if pending:
                yield pending.popleft(), Verdict("stalled")
        except EOFError:
            yield pending.popleft(), Verdict("crashed")
        finally:
            process.kill()
            process.join()


def _judge_all(judge, items, sender):
    for item in items:
        sender.send(judge(item))


def isolated_verdict(program, text=None):
    [(_, found)] = isolated(lambda each: verdict(program, each), [text])
    return found


def described(program, found, judge=verdict):
    """A failure, with the fewest lines that were found to fail in the same way."""
    text = shrink(program.text, lambda smaller: judge(program, smaller).word == found.word)
    details = judge(program, text).details or found.details
    facts = f"seed {program.seed}: {found.word}, {program.specs}, {options_of(program.seed)}"
    return "\n".join([facts, details[:900], text[text.index("def program") :]])
