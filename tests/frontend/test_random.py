"""Each draw gives NumPy's or Python's bits, and leaves the generator as they do."""

import random
import threading

import numpy as np
import pytest

import anyshape
from support import Cases, assert_script_matches, outcome

SHARED = """
    random() random(n) random((n,2)) uniform() uniform(-a,a,n) uniform(x,x+1) normal() normal(a,2)
    normal(x,a,(2,n)) normal(0,-a) standard_normal() standard_normal((n,3)) exponential(a)
    exponential(size=n) standard_exponential(n) gamma(a,2,n) gamma(a/9) standard_gamma(a,n)
    beta(a,2,n) beta(a/9,0.5,n) chisquare(a,n) f(a,3,n) lognormal(0,a,n) laplace(1,a,n)
    gumbel(size=n) logistic(a) pareto(a,n) power(a,n) rayleigh(a,n) weibull(a,n) wald(a,2,n)
    standard_cauchy(n) standard_t(a,n) triangular(0,1,1+a,n) vonmises(0,a,n)
    poisson(a) poisson(x*40)
    noncentral_chisquare(a,1,2) binomial(n,0.3) binomial(n*50,0.7,n) geometric(0.1,n) geometric(0.6)
    negative_binomial(a,0.4,n) zipf(1+a,n) logseries(0.5,n) hypergeometric(n+3,5,4)
    dirichlet(x/a/20,2) multinomial(n*9,[0.2,a/2,0.1],3) multivariate_normal(x[:2],[[3,a],[a,3]],n)
    permutation(n) permutation(x) permutation(np.outer(x,x)) choice(n) choice(x) choice(x,3)
    choice(n,(2,2)) choice(x,2,replace=False) choice(n,n,replace=False) choice(x,p=x/x.sum())
    choice(n,4,p=x/x.sum()) choice(n,2,False,x/x.sum()) choice(x,p=x) choice([-1,1],n) shuffle(x)
"""
OWN = {
    "default_rng": """
        integers(n) integers(-3,n,5) integers(0,n,endpoint=True) integers(2**40+n,size=n)
        integers(0,100,n,np.uint8) integers(-n,50,n,np.int16) integers(9,dtype=np.int32)
        integers(np.arange(n),99) integers(0,2,n,bool) random(n,np.float32) random(out=x)
        standard_normal(n,dtype=np.float32) permuted(x) choice(np.outer(x,x),2,axis=1)
    """,
    "RandomState": """
        rand() rand(n,2) randn() randn(n) random_sample(n) randint(n) randint(-3,n,5)
        randint(2**40+n,size=n) randint(0,100,n,np.uint8) randint(np.arange(n),99) seed(n)
    """,
}
CALLS = [
    (seed, n, a, np.arange(1.0, n + 1)) for seed, n, a in ((1, 7, 2.5), (2, 0, 1), (3, 301, 0.4))
]
CALLS = [(seed, n, float(a), x) for seed, n, a, x in CALLS]
SPECS = {"seed": int, "n": int, "a": float, "x": "f64[m]"}
SCRIPTS = Cases()


@pytest.mark.parametrize("maker", OWN)
@pytest.mark.parametrize("part", range(3))
def test_numpys_methods(check_lines, maker, part):
    draws = (SHARED + OWN[maker]).split()[part::3]
    lines = [f"r = np.random.{maker}(seed); r.{each}, r.standard_normal()" for each in draws]
    check_lines("\n".join(lines), SPECS, CALLS, refused=2, tolerance=0)


def test_pythons_methods(check_lines):
    draws = """
        random() uniform(a,9) randint(-2,n) randrange(n) randrange(1,n*9,3)
        getrandbits(40) choice(x)
        shuffle(x) gauss(0,a) normalvariate(1,a) lognormvariate(0,a) expovariate(a) triangular(0,a)
        sample(range(n),3) choices(x,k=4) choices(x,x,k=2) betavariate(a,2) seed(n)
        paretovariate(a) weibullvariate(n,a) vonmisesvariate(a,n)
    """
    lines = [f"r = random.Random(seed); r.{each}, r.random()" for each in draws.split()]
    check_lines("\n".join(lines), SPECS, CALLS, tolerance=0)


@SCRIPTS
def passed_captured_and_on_an_object(jit):
    captured = np.random.Generator(np.random.Philox(1))

    class Walker:
        def __init__(self):
            self.rng, self.x = np.random.Generator(np.random.MT19937(2)), 0.0

        @jit
        def step(self, other, n):
            for _ in range(n):
                self.x += self.rng.normal() * captured.integers(1, 4) + other.random()

    walker, passed = Walker(), np.random.default_rng(3)
    for n, other in ((5, passed), (0, passed), (9, captured), (3, walker.rng)):
        walker.step(other, n)
    return walker.x, walker.rng.random(), captured.random(), passed.random()


@SCRIPTS
def global_generators(jit):
    @jit
    def draw(n):
        return np.random.randn() + np.random.rand(n) * random.gauss(), random.randint(1, 6)

    found = []
    for seed in (1, 2):
        np.random.seed(seed)
        random.seed(seed)
        found += [draw(3), np.random.randn(), draw(4), draw(0), random.gauss(), random.random()]
    return found


@SCRIPTS
def unused_draws_and_an_error_still_advance_it(jit):
    @jit
    def draw(rng, n):
        for _ in range(n):
            rng.random(3)
        return [1, 2][n] + rng.random()

    rng = np.random.default_rng(4)
    return [outcome(draw, rng, n) for n in (1, 5, 0)], rng.random()


@SCRIPTS
def python_draws_between_compiled_draws(jit):
    def peek(rng):
        return rng.random()

    @jit
    def draw(rng):
        return rng.random(), anyshape.host(peek, returns="float")(rng), rng.random()

    return draw(np.random.default_rng(5))


@SCRIPTS
def a_generator_is_made_and_returned(jit):
    @jit
    def make(seed):
        rng = np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed)))
        return rng.normal(), rng

    first, rng = make(6)
    return first, rng.random()


@pytest.mark.parametrize("script", SCRIPTS)
def test_scripts(script):
    assert_script_matches(script, tolerance=0)


def test_threads_share_a_generator_without_losing_draws():
    def count(rng, n):
        return sum(rng.random() < 0.5 for _ in range(n))

    compiled, ours, theirs = (
        anyshape.compile(count, "rng", int),
        *map(np.random.default_rng, (7, 7)),
    )
    threads = [threading.Thread(target=compiled, args=(ours, 200_000)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert ours.random() == theirs.random(800_001)[-1]
