"""The kernels for tiny groups, on problems large enough to be given to them, and the larger tiles of `narrow`."""

import numpy as np
import pytest

import kernelproof as kp
from kernelproof_server.cuda import find_gpus
from kernelproof_server.cuda.conv import KERNELS
from tests.support.kernels import HOPPER, check_program, compile_all, laid_out, normal, plans, signature

# The kernel, x and w in channels_first order, and parameters. A `line` is channels_first only.
CASES = {
    "short last passes": ("depthwise", (2, 6, 37, 45), (6, 1, 35, 19), {"groups": 6, "padding": "same"}),
    "wide window": ("depthwise", (3, 70, 9, 90), (70, 1, 2, 41), {"groups": 70, "padding": (1, 7), "stride": (1, 2)}),
    "tall window": ("depthwise", (3, 33, 85, 7), (33, 1, 67, 1), {"groups": 33, "padding": ((40, 9), (0, 0))}),
    "3-D": ("depthwise", (2, 36, 7, 13, 17), (36, 1, 3, 3, 3), {"groups": 36, "padding": 1}),
    "sparse 3-D": (
        "depthwise",
        (3, 21, 11, 40, 37),
        (42, 1, 3, 2, 3),
        {"groups": 21, "stride": (2, 1, 5), "dilation": (3, 17, 1), "padding": (7, 9, 2)},
    ),
    "padded depth": ("depthwise", (2, 8, 3, 9, 7), (8, 1, 1, 3, 3), {"groups": 8, "padding": 1, "stride": (2, 1, 1)}),
    "large dilation": ("depthwise", (2, 12, 50, 47), (12, 1, 3, 3), {"groups": 12, "dilation": 36, "padding": 36}),
    "large stride": ("depthwise", (5, 130, 66, 75), (130, 1, 8, 8), {"groups": 130, "stride": (8, 9), "padding": 3}),
    "groups of 3 to 2": ("depthwise", (4, 51, 35, 37), (34, 3, 3, 3), {"groups": 17, "padding": 1}),
    "colour filter": ("depthwise", (2, 3, 81, 83), (3, 3, 5, 5), {"padding": 2}),
    "causal": ("line", (3, 101, 2049), (101, 1, 4), {"groups": 101, "padding": [(3, 0)]}),
    "long filter": ("line", (3, 1, 3001), (2, 1, 253), {"padding": 130}),
    "short rows": ("line", (50, 23, 67), (23, 1, 67), {"groups": 23, "padding": "same", "stride": 2}),
    "dilated line": ("line", (3, 15, 5000), (10, 3, 7), {"groups": 5, "dilation": 150, "padding": 500}),
    "strided line": ("line", (5, 8, 1, 9001), (16, 1, 1, 33), {"groups": 8, "stride": 7}),
    "8 channels": ("narrow", (2, 8, 62, 60), (8, 8, 3, 3), {"padding": 1}),
    "one filter": ("narrow", (2, 56, 30, 63), (1, 56, 1, 2), {}),
    "several filter tiles": ("narrow", (2, 4, 31, 32), (58, 4, 5, 3), {"padding": (2, 1)}),
    "narrow groups": ("narrow", (2, 18, 4, 33, 62), (36, 6, 2, 3, 3), {"groups": 3, "stride": (2, 1, 2), "padding": 1}),
}
LAID_CASES = [
    (name, layout)
    for name, (kernel, *_) in CASES.items()
    for layout in ("channels_first", "channels_last")
    if kernel != "line" or layout == "channels_first"
]


def problem(name, layout, dtype, **options):
    _, x, w, parameters = CASES[name]
    op = kp.Conv(**parameters, layout=layout, precision="tf32" if dtype == "float32" else "ieee", **options)
    return op, normal(laid_out(x, layout), dtype, 1), normal(laid_out(w, layout), dtype, 2), normal(w[0], dtype, 3)


def check(name, *case, multiprocessors=1):
    """A GPU that is soon full gets the largest tiles."""
    target = find_gpus()[0][0].target._replace(multiprocessors=multiprocessors)
    check_program(KERNELS[CASES[name][0]](signature(*case), target), *case)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("name", "layout"), [case for case in LAID_CASES if CASES[case[0]][0] != "narrow"])
def test_each_case_reaches_its_kernel(name, layout, dtype):
    assert next(iter(plans(signature(*problem(name, layout, dtype)), HOPPER))) == CASES[name][0]


def test_a_small_problem_of_several_passes_is_not_worth_a_compile():
    call = signature(kp.Conv(groups=4), normal((1, 4, 5, 5, 5), "float16", 1), normal((4, 1, 3, 3, 3), "float16", 2))
    assert "depthwise" not in plans(call, HOPPER)


def test_a_tile_that_would_reach_beyond_32_bit_offsets_is_refused():
    op = kp.Conv(stride=2**30, groups=4, layout="channels_last")
    assert "depthwise" not in plans(
        signature(op, normal((1, 9, 4), "float16", 1), normal((4, 3, 1), "float16", 2)), HOPPER
    )


@pytest.mark.nvrtc
def test_the_kernels_compile():
    problems = [problem("3-D", "channels_last", "float64"), problem("long filter", "channels_first", "bfloat16")]
    assert compile_all(problems) >= {"depthwise", "line"}


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "layout", "dtype"),
    [
        (name, layout, dtype)
        for name, layout in LAID_CASES
        for dtype in ("float16", "float32", "bfloat16" if CASES[name][0] == "narrow" else "float64")
    ],
)
def test_awkward_shapes(name, layout, dtype):
    check(name, *problem(name, layout, dtype))


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize("name", ["short last passes", "wide window", "large stride"])
def test_the_small_tiles_of_a_large_gpu(name, layout):
    check(name, *problem(name, layout, "bfloat16"), multiprocessors=132)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "layout"), LAID_CASES)
def test_a_nan_or_an_infinity_reaches_only_the_outputs_that_read_it(name, layout):
    op, x, w, _ = problem(name, layout, "float16")
    data = x.array()
    data.flat[np.random.default_rng(0).choice(data.size, 3)] = [np.nan, np.inf, -np.inf]
    check(name, op, data, w)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "layout"), [case for case in LAID_CASES if case[0] in ("3-D", "causal", "narrow groups", "one filter")]
)
def test_epilogue_with_broadcast_extras(name, layout):
    op, x, w, bias = problem(name, layout, "float16", epilogue="silu(y + a) * b")
    shape = op.output_shape(x.shape, w.shape, None, (), ())
    check(name, op, x, w, bias, normal(shape, "float16", 4), normal(shape[-1], "float32", 5))


@pytest.mark.gpu
def test_one_channel_is_a_line_in_either_layout():
    case = kp.Conv(layout="channels_last"), normal((3, 9001, 1), "float32", 1), normal((1, 99, 1), "float32", 2)
    check("long filter", *case)
