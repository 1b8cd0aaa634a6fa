"""Each kind of shipped bug is found at every seed, with at most the keyword that it needs."""

import functools
import itertools
import math
import re
import subprocess
import sys

import numpy as np
import pytest

import kernelproof as kp
from benchmarks.sweeps.search import first_failure
from kernelproof._ops import OPS
from kernelproof._sweep.case import LARGE
from kernelproof._sweep.cases import generate, generate_large, usual_count
from kernelproof._sweep.space import make_space
from tests.support import shipped_bugs as bugs
from tests.support.servers import ROOT, environment
from tests.support.shipped_bugs import channels, refusing

RELU = kp.Elementwise("relu")
SEEDS = range(5)
ONE_QUICK_SEED = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in SEEDS[1:])]

# A kernel with any of these limits is found if a default sweep has a case past it.
LIMITS = {
    "conv positions": (kp.Conv, lambda *case: bugs.positions(*case) >= 2**16),
    "conv batch": (kp.Conv, lambda op, out, *_: out[0] >= 2**16),
    "conv channels": (kp.Conv, lambda op, out, x, w, *_: channels(op, w) >= 2**16),
    "conv filters": (kp.Conv, lambda op, out, *_: channels(op, out) // op.groups >= 2**16),
    "conv groups": (kp.Conv, lambda op, *_: op.groups >= 2**16),
    "conv of 768 channels": (kp.Conv, lambda op, out, x, *_: channels(op, x) == 768),
    "conv of 768 filters": (kp.Conv, lambda op, out, *_: channels(op, out) == 768),
    "pool positions": (kp.Pool, lambda *case: bugs.positions(*case) >= 2**16),
    "pool batch": (kp.Pool, lambda op, out, x: x[0] >= 2**16),
    "pool channels": (kp.Pool, lambda op, out, x: channels(op, x) >= 2**16),
    "topk rows": (kp.TopK, lambda op, out, x: math.prod(x) // x[op.axis] >= 2**16),
    "topk of width 768": (kp.TopK, lambda op, out, x: x[op.axis] == 768),
    "relu rows": (RELU, lambda op, out, a: math.prod(a[:-1]) >= 2**16),
    "relu of width 768": (RELU, lambda op, out, a: a[-1] == 768),
}
# Each has an op, the keywords that it needs, and words from its report.
BUGS = {
    bugs.ignores_strides: (RELU, {"strided": True}, "a has the strides"),
    bugs.needs_alignment: (RELU, {}, "past an aligned address"),
    bugs.writes_past_its_output: (RELU, {"out": True}, "wrote out of bounds, to the guard after out"),
    bugs.reads_past_its_input: (RELU, {}, "depends on the guard after a"),
    bugs.scales_its_output_by_zero: (RELU, {"out": True}, "depends on what out held"),
    bugs.ignores_the_multiplier: (kp.Conv, {}, "WRONG"),
    bugs.same_from_the_first_stride: (kp.Conv, {"resolved": False}, "padding='same'"),
    bugs.packs_weights_once: (kp.Conv, {}, "updated in place"),
    bugs.sin_runs_out: (kp.Elementwise, {}, "sin(a)"),
    bugs.leaky_relu_as_a_maximum: (kp.Elementwise, {}, "leaky_relu(a, 2)"),
    bugs.rounds_by_adding: (kp.Elementwise("a"), {"dtypes": "float32", "out_dtype": "bfloat16"}, "np.uint32"),
    bugs.epilogue_on_partial_sums: (kp.Conv, {}, "relu(y)"),
}


@functools.cache
def default_cases(op, seed):
    space = make_space(op)
    return [case.signature for case in itertools.islice(generate(space, seed), usual_count(space))]


def local(kernel):
    """A kernel that cannot be imported is spared the new process, which would take most of a test's time."""
    return functools.wraps(kernel)(lambda *arguments, **keywords: kernel(*arguments, **keywords))


@pytest.mark.parametrize("seed", ONE_QUICK_SEED)
def test_a_default_sweep_goes_past_each_limit(seed):
    missed = [
        name
        for name, (op, is_past) in LIMITS.items()
        if not any(
            is_past(case.op, case.outputs[0].shape, *(spec.shape for spec in case.specs.values()))
            for case in default_cases(op, seed)
        )
    ]
    assert not missed


def test_a_failure_on_a_long_axis_has_a_short_snippet():
    kernel = refusing(LIMITS["relu rows"][1])
    [failure] = kp.sweep(kernel, RELU, cases=30).failures
    assert len(failure.snippet) < 1000
    with pytest.raises(RuntimeError, match="invalid configuration"):
        exec(failure.snippet, {"kernel": kernel})


def test_every_expression_meets_every_dtype():
    met = {(case.op.expression, case.data_dtype.name) for case in default_cases(kp.Elementwise, 0)}
    assert met >= set(itertools.product({text for text, _ in met}, ["float16", "bfloat16", "float32", "float64"]))


def assert_found(kernel, seed, **more):
    op, keywords, words = BUGS[kernel]
    result = kp.sweep(local(kernel), op, seed=seed, **keywords, **more)
    assert words in str(result)
    with pytest.raises((AssertionError, RuntimeError)):
        exec(result.failures[0].snippet, {"kernel": kernel})


@pytest.mark.parametrize("kernel", [kernel for kernel, (op, *_) in BUGS.items() if isinstance(op, kp.Elementwise)])
def test_a_short_sweep_finds_the_bug_and_its_snippet_shows_it(kernel):
    assert_found(kernel, 0, cases=20)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", BUGS)
def test_a_default_sweep_finds_the_bug_at_any_seed(kernel):
    op, keywords, _ = BUGS[kernel]
    assert all(first_failure(kernel, op, seed=seed, **keywords) for seed in SEEDS)


def test_reused_tensors_show_a_stale_cache():
    assert_found(bugs.packs_weights_once, 0, cases=20, shapes=[((1, 2, 5), (2, 2, 3))])


@pytest.mark.parametrize("seed", ONE_QUICK_SEED)
def test_a_case_that_passes_alone_says_so(seed):
    bugs.LAUNCHES.clear()
    result = kp.sweep(bugs.caches_its_launch, RELU, cases=8, seed=seed, dtypes="float32", specials=False)
    assert result.failures
    assert all("keeps state from earlier calls, such as" in str(failure) for failure in result.failures)


@pytest.mark.parametrize("seed", ONE_QUICK_SEED)
def test_shrinking_keeps_the_cause(seed):
    result = kp.sweep(local(bugs.softplus_overflows), kp.Elementwise("softplus"), seed=seed, dtypes="float16", cases=30)
    assert result.failures[0].report.findings[0].kind in ("overflow", "input_range"), str(result)


def test_a_kernel_may_work_in_place_if_it_says_so():
    kp.sweep(bugs.works_in_place, kp.Elementwise("a + b"), inplace=True, strided=True, cases=40).assert_passed()
    with pytest.raises(AssertionError, match=r"(?s)^FAIL: 10 Elementwise.*changed its input b.*\n  To reproduce"):
        kp.sweep(
            lambda op, a, b: np.add(b, a, out=b), kp.Elementwise("b + a"), inplace=True, cases=10, shapes=[(3,)]
        ).assert_passed()


def test_rows_stay_dense_and_other_views_do_not():
    def strides(**keywords):
        seen = []
        kp.sweep(
            lambda op, a: seen.append(a.strides) or a,
            kp.Elementwise("a"),
            cases=40,
            shapes=[(3, 4)],
            dtypes="float32",
            **keywords,
        )
        return set(seen)

    assert strides() == {(16, 4)}
    assert {(20, 4), (32, 4), (0, 4), (-16, 4)} <= strides(strided="rows")
    assert {last for _, last in strides(strided="rows")} == {4}
    assert {last for _, last in strides(strided=True)} >= {4, 8, 12}


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_every_op_has_long_axes_and_a_large_case_and_stays_cheap(op):
    cases = default_cases(op, 0)
    inputs = [spec for case in cases for spec in case.specs.values()]
    # A sweep's time follows its elements and its terms, and these many take under ten seconds.
    assert sum(spec.size for spec in inputs) < 25e6
    assert sum(case.own_work.multiply_adds + 8 * case.own_work.steps for case in cases) < 600e6
    assert sum(max(spec.shape, default=1) >= 2**16 for spec in inputs) >= 10
    assert LARGE < next(generate_large(make_space(op), 0)).largest < 1.5 * LARGE


def test_a_bare_assert_shows_one_line():
    shown = repr(kp.sweep(lambda op, a: a - 1, RELU, cases=5, shapes=[(4,)]))
    assert re.fullmatch(r"<SweepResult FAIL: 5 Elementwise cases ran.*assert_passed\(\).*>", shown)


@pytest.mark.slow
def test_a_process_that_dies_leaves_its_case():
    script = "import kernelproof as kp, tests.support.shipped_bugs as b; kp.sweep(b.segfaults, kp.Elementwise('relu'))"
    options = {"cwd": ROOT, "env": environment(), "capture_output": True, "text": True}
    died = subprocess.run([sys.executable, "-X", "faulthandler", "-c", script], **options)
    assert "in the case Elementwise('relu') on a " in died.stderr
    assert "the process died during this case" in died.stderr
    snippet = "\n".join(line[4:] for line in died.stderr.partition("To reproduce:\n")[2].splitlines())
    assert subprocess.run([sys.executable], input=snippet, **options).returncode == died.returncode < 0
