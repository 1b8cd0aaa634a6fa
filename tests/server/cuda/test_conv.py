from dataclasses import replace

import numpy as np
import pytest

import kernelproof as kp
from kernelproof_server.cuda import find_gpus
from kernelproof_server.cuda.conv import stem, wgmma
from tests.support.kernels import (
    AMPERE,
    HOPPER,
    check_kernels,
    check_program,
    compile_all,
    laid_out,
    normal,
    plans,
    signature,
)

# x and w in channels_first order, parameters, and the kernel that Hopper prefers for 16-bit data.
SHAPES = {
    "dense": ((2, 64, 9, 11), (72, 64, 3, 3), {"padding": 1}, "wgmma"),
    "many tiles": ((5, 72, 61, 47), (136, 72, 3, 3), {"padding": ((1, 0), (0, 2))}, "wgmma"),
    "long sums": ((1, 520, 5, 6), (40, 520, 3, 3), {"padding": 1}, "wgmma"),
    "long 3-D sums": ((1, 400, 3, 5, 7), (18, 200, 3, 2, 3), {"groups": 2, "stride": (1, 2, 2)}, "mma"),
    "strided": ((3, 32, 13, 10), (24, 32, 3, 2), {"stride": (2, 3), "padding": "same"}, "wgmma"),
    "dilated": ((1, 16, 17, 19), (8, 16, 2, 3), {"dilation": (5, 2), "padding": (3, 1)}, "narrow"),
    "58 filters": ((2, 40, 9, 11), (58, 40, 1, 1), {}, "wgmma"),
    "pointwise": ((3, 72, 10, 12), (40, 72, 1, 1), {}, "wgmma"),
    "odd channels": ((2, 21, 7, 6), (13, 21, 3, 3), {"padding": 4}, "narrow"),
    "stem": ((2, 3, 23, 29), (64, 3, 7, 7), {"stride": 2, "padding": 3}, "stem"),
    "even stem": ((3, 3, 40, 56), (72, 3, 5, 5), {"stride": 2, "padding": 2}, "stem"),
    "20 filters": ((2, 3, 17, 20), (20, 3, 3, 3), {"padding": 1}, "stem"),
    "many patches": ((270, 2, 48, 48), (64, 2, 4, 4), {"stride": 4}, "stem"),
    "3-D stem": ((2, 4, 4, 21, 70), (21, 4, 2, 3, 3), {"dilation": (2, 1, 2), "padding": (1, 0, 2)}, "stem"),
    "1-D stem": ((300, 1, 90), (96, 1, 10), {"stride": 5}, "stem"),
    "few channels": ((2, 5, 9, 8), (7, 5, 3, 3), {"padding": 1}, "narrow"),
    "1-D": ((3, 40, 301), (33, 40, 5), {"padding": [(4, 0)]}, "wgmma"),
    "3-D": ((2, 16, 5, 6, 7), (16, 16, 3, 2, 3), {"stride": (2, 1, 1), "padding": (1, 0, 2)}, "narrow"),
    "wide groups": ((2, 72, 6, 7), (120, 24, 3, 3), {"groups": 3, "padding": 1}, "wgmma"),
    "huge stride": ((2, 16, 40, 30), (16, 16, 3, 3), {"stride": 9}, "mma"),
    "uneven groups": ((2, 15, 8, 9), (10, 3, 3, 2), {"groups": 5}, "narrow"),
    "groups of 2": ((2, 24, 31), (24, 2, 3), {"groups": 12, "padding": 1}, "grouped"),
    "groups of 4": ((2, 72, 9, 10), (72, 4, 3, 3), {"groups": 18, "padding": 1}, "grouped"),
    "groups of 8": ((2, 80, 21, 37), (80, 8, 3, 3), {"groups": 10, "padding": ((0, 2), (1, 0))}, "grouped"),
    "groups of 16": ((1, 48, 15, 14), (48, 16, 2, 3), {"groups": 3, "stride": 2, "dilation": (1, 2)}, "grouped"),
    "groups of 32": ((1, 96, 8, 8), (96, 32, 3, 3), {"groups": 3, "padding": 1}, "wgmma"),
    "depthwise": ((2, 36, 15, 13), (36, 1, 3, 3), {"groups": 36, "stride": 2, "padding": 1}, "depthwise"),
    "depthwise 7": ((2, 35, 11, 16), (35, 1, 7, 7), {"groups": 35, "padding": 3}, "depthwise"),
    "multiplier": ((2, 6, 70), (18, 1, 4), {"groups": 6, "dilation": 3, "padding": [(9, 0)]}, "depthwise"),
}
ARITHMETIC = [("float16", "ieee"), ("bfloat16", "ieee"), ("float32", "tf32"), ("float32", "ieee")]
LAYOUTS = ["channels_last", "channels_first"]
ONE_OF_EACH = [
    "dense",
    "long sums",
    "stem",
    "even stem",
    "wide groups",
    "uneven groups",
    "groups of 2",
    "groups of 4",
    "groups of 8",
    "depthwise",
]
SLICING = [("wgmma", "float16"), ("mma", "float16"), ("dmma", "float64"), ("fma", "float32")]


def problem(name, dtype="float16", layout="channels_last", **options):
    x, w, parameters, _ = SHAPES[name]
    op = kp.Conv(**parameters, layout=layout, **options)
    return op, normal(laid_out(x, layout), dtype, 1), normal(laid_out(w, layout), dtype, 2), normal(w[0], dtype, 3)


def stem_defines(op, *inputs, target=HOPPER):
    return dict(plans(signature(op, *inputs), target)["stem"].launches[0].source.defines)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_reaches_the_kernel_it_is_meant_for(name, layout):
    assert next(iter(plans(signature(*problem(name, layout=layout)), HOPPER))) == SHAPES[name][3]


def test_ieee_float32_never_reaches_narrower_arithmetic():
    reached = {kernel for name in SHAPES for kernel in plans(signature(*problem(name, "float32")), HOPPER)}
    assert reached == {"depthwise", "stem", "dmma", "fma", "plain"}


@pytest.mark.parametrize(
    ("fast_float64", "kernels", "instruction"), [(True, ["dmma", "dmma"], "DMMA"), (False, ["fma", "plain"], "FMA")]
)
def test_float64_cores_are_used_only_where_they_are_fast(fast_float64, kernels, instruction):
    target = HOPPER._replace(fast_float64=fast_float64)
    calls = [signature(*problem("dense", dtype)) for dtype in ("float32", "float64")]
    assert [next(iter(plans(call, target))) for call in calls] == kernels
    assert stem_defines(*problem("stem", "float32"), target=target)["INSTRUCTION"] == instruction


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_stem_stores_directly_unless_it_has_extras_or_a_long_epilogue(layout):
    def staged(epilogue, *extras):
        return stem_defines(*problem("even stem", layout=layout, epilogue=epilogue), *extras)["STAGED"]

    assert staged(None) == staged("clip(y, 0, 6)") == "0"
    assert staged("y + a", normal((), "float16", 4)) == staged("tanh(y) * sin(y)") == "1"


@pytest.mark.parametrize(("kernel", "dtype"), SLICING)
def test_few_long_sums_are_shared_among_blocks(kernel, dtype):
    def entries(op, *inputs):
        return [launch.entry for launch in plans(signature(op, *inputs), HOPPER)[kernel].launches]

    assert "conv_slices" in entries(*problem("long sums", dtype))
    assert "conv_slices" not in entries(kp.Conv(), normal((64, 64, 56, 56), dtype, 0), normal((64, 64, 1, 1), dtype, 1))


def test_tensors_beyond_32_bit_offsets_go_to_the_plain_kernel():
    call = signature(kp.Conv(), normal((64, 64, 1024, 1024), "float16", 1), normal((8, 64, 1, 1), "float16", 2))
    assert list(plans(call, HOPPER)) == ["plain"]


@pytest.mark.nvrtc
@pytest.mark.parametrize("target", [AMPERE, HOPPER], ids=lambda target: target.arch)
def test_every_kernel_compiles(target):
    problems = [
        problem("pointwise", "bfloat16", "channels_first"),
        (*problem("groups of 4", "float32", precision="tf32", epilogue="relu(y + 2 * a)"), normal(72, "float16", 4)),
        problem("depthwise"),
        problem("stem"),
        problem("stem", "float32", "channels_first"),
        problem("long sums", "float64"),
    ]
    expected = {"depthwise", "stem", "grouped", "narrow", "mma", "fma", "plain"}
    assert compile_all(problems, [target]) == expected | ({"wgmma", "dmma"} if target == HOPPER else set())


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "precision"), ARITHMETIC)
@pytest.mark.parametrize("name", SHAPES)
def test_awkward_shapes(name, dtype, precision, layout):
    check_kernels(*problem(name, dtype, layout, precision=precision))


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "name",
    [
        "many tiles",
        "long sums",
        "pointwise",
        "58 filters",
        "odd channels",
        "3-D",
        "uneven groups",
        "depthwise",
        "depthwise 7",
        "multiplier",
    ],
)
def test_float64(name, layout):
    check_kernels(*problem(name, "float64", layout))


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "float16") for name in ("dense", "long sums", "pointwise", "3-D", "3-D stem", "groups of 8", "depthwise")]
    + [("long 3-D sums", "float32"), ("dense", "float64"), ("long sums", "float64")],
)
def test_epilogue_with_broadcast_extras(name, dtype, layout):
    op, x, w, bias = problem(name, dtype, layout, epilogue="silu(y + a) * b - 0.5")
    shape = op.output_shape(x.shape, w.shape, None, (), ())
    bias = normal(bias.shape, "float32", 3) if dtype == "float16" else bias
    check_kernels(op, x, w, bias, normal(shape, "float16", 4), normal(shape[-1], "float32", 5))


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_short_epilogue_in_a_stem(dtype, layout):
    check_kernels(*problem("even stem", dtype, layout, epilogue="clip(y, 0, 6)"))


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["even stem", "3-D stem"])
@pytest.mark.parametrize(("dtype", "precision"), ARITHMETIC[1:])
def test_the_stem_of_older_gpus(name, dtype, precision, layout):
    older = find_gpus()[0][0].target._replace(capability=80, fast_float64=False)
    case = problem(name, dtype, layout, precision=precision)
    check_program(stem.plan_stem(signature(*case), older), *case)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["dense", "strided", "pointwise", "1-D", "3-D", "wide groups"])
def test_a_slice_may_start_at_any_tap_and_channel(name, layout):
    target, case = find_gpus()[0][0].target, problem(name, layout=layout)
    if target.capability != 90:
        pytest.skip("needs wgmma")
    by_view = {s.view: s for s in wgmma.schedules(signature(*case), target) if s.slices > 1}
    assert by_view
    for schedule in by_view.values():
        for slices in {-(-schedule.loads // loads) for loads in (1, 2, 5)}:
            check_program(wgmma.plan_schedule(replace(schedule, slices=slices)), *case)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "out_dtype"),
    [("float16", "float32"), ("float32", "bfloat16"), ("bfloat16", "float64"), ("float64", "float16")],
)
@pytest.mark.parametrize("name", ["dense", "long sums", "even stem", "groups of 8", "depthwise"])
def test_out_dtype(name, dtype, out_dtype):
    check_kernels(*problem(name, dtype)[:3], out_dtype=out_dtype)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "precision"), [("float16", "ieee"), ("float32", "tf32"), ("float32", "ieee")])
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_nan_or_an_infinity_reaches_only_the_outputs_that_read_it(name, dtype, precision):
    op, x, w, _ = problem(name, dtype, precision=precision)
    data = x.array()
    data.flat[np.random.default_rng(0).choice(data.size, 6)] = [np.nan, np.inf, -np.inf] * 2
    check_kernels(op, data, w)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "precision"), ARITHMETIC[:3])
@pytest.mark.parametrize("name", ["groups of 2", "groups of 4"])
def test_a_group_of_huge_values_costs_its_neighbour_no_precision(name, dtype, precision):
    op, x, w, _ = problem(name, dtype, precision=precision)
    huge = 2.0**13 if dtype == "float16" else 2.0**120
    scales = np.where(np.arange(x.shape[-1]) // w.shape[-1] % 2, huge, 2.0**-14)
    check_kernels(op, (x.array() * scales).astype(dtype), (w.array() * 2.0**-8).astype(dtype), out_dtype="float32")


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_shared_sums_give_the_same_bits_every_time(dtype):
    answers = {kp.run(*problem("long sums", dtype)).tobytes() for _ in range(20)}
    assert len(answers) == 1


@pytest.mark.gpu
def test_float32_subnormals_survive():
    x, w = np.full((1, 4, 5), 2.0**-140, np.float32), np.ones((2, 4, 2), np.float32)
    for (y,) in check_kernels(kp.Conv(), x, w).values():
        assert (y == np.float32(2.0**-137)).all()


@pytest.mark.gpu
def test_no_input_channels_leaves_the_bias():
    bias = np.array([1, 2], np.float32)
    for (y,) in check_kernels(kp.Conv(), np.ones((1, 0, 3), np.float32), np.ones((2, 0, 2), np.float32), bias).values():
        assert y.tolist() == [[[1, 1], [2, 2]]]
