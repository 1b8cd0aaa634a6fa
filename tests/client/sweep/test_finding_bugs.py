import functools

import pytest

import kernelproof as kp
from tests.support import numpy_kernels

OPS = {
    "conv": kp.Conv,
    "pool": kp.Pool,
    "swiglu": kp.Elementwise("silu(a) * b"),
    "gelu": kp.Elementwise("gelu"),
    "topk": kp.TopK,
}
BUGS = {
    "conv": [
        "channel tail",
        "3-D filter flipped",
        "NaN cleared",
        "padding sides swapped",
        "strided dilation ignored",
        "group offset",
        "bias by group",
        "filters past 64",
        "last column of a tile",
        "batch stride",
    ],
    "pool": [
        "padding always counted",
        "ceil_mode cells counted",
        "sums in the storage type",
        "NaN ignored",
        "padding wins",
        "starts at -1e30",
        "indices count channels",
    ],
    "swiglu": ["broadcasts by wrapping", "exp overflows", "vector tail", "one block too few", "grid too small"],
    "gelu": ["NaN becomes zero", "table ends at 6"],
    "topk": [
        "keys in float32",
        "NaN ranks lowest",
        "first 1024 only",
        "negates to sort",
        "unsorted past 32",
        "ties share an index",
    ],
}
# Bugs that no case of 256 input elements shows, broadcasting aside.
LARGEST = {"one block too few": 2 * 129, "grid too small": 2 * 17_000, "first 1024 only": 2048}
QUICK = ("unsorted past 32",)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "conv")) for name in OPS])
def test_a_correct_kernel_passes(name):
    result = kp.sweep(getattr(numpy_kernels, name), OPS[name])
    assert result
    assert (result.ran, result.skipped, result.failures) == (200, 0, [])


@pytest.mark.filterwarnings("ignore::RuntimeWarning:tests.support.numpy_kernels")
@pytest.mark.parametrize(
    ("name", "bug"),
    [pytest.param(name, bug, marks=[pytest.mark.slow] * (bug not in QUICK)) for name in BUGS for bug in BUGS[name]],
)
def test_a_default_sweep_finds_the_bug_and_shrinks_it(name, bug):
    kernel = functools.partial(getattr(numpy_kernels, name), bug=bug)
    # A lambda is spared the check in a new process.
    result = kp.sweep(lambda op, *inputs: kernel(op, *inputs), OPS[name])
    assert 0 < result.failed < result.ran / 2
    failure = result.failures[0]
    assert sum(array.size for array in failure.inputs if array is not None) <= LARGEST.get(bug, 256)
    with pytest.raises(AssertionError, match=failure.report.verdict.upper()):
        exec(failure.snippet, {"kernel": kernel})
    exec(failure.snippet, {"kernel": getattr(numpy_kernels, name)})
