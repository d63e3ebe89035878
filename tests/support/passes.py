"""Which passes change a program, so that a test of a schedule fails if that never fires."""

import contextlib
from unittest import mock

import anyshape


@contextlib.contextmanager
def changing_passes(with_transformations=False):
    """Gives a set, which collects the names of the passes that change a build."""
    from anyshape.passes import pipeline

    names = set()

    def noting(step):
        def run(module, target, built):
            changed = step.run(module, target, built)
            names.update(built.transformations if with_transformations else ())
            if changed:
                names.add(step.name)
            return changed

        return step._replace(run=run)

    with mock.patch.object(pipeline, "PIPELINE", list(map(noting, pipeline.PIPELINE))):
        yield names


def assert_scheduled(function, specs, fires, emits, **options):
    """The passes in `fires` change the program, and its threaded kernels hold the text `emits`."""
    __tracebackhide__ = True
    with changing_passes() as names:
        stages = anyshape.explain(function, *specs, **options).stages
    assert names.issuperset(fires.split()), f"only {sorted(names)} changed the program"
    assert emits in stages.get("thread-kernels", ""), f"no kernel has {emits!r}"
