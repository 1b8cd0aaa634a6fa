from dataclasses import replace

import numpy as np
import pytest

import kernelproof as kp
from kernelproof_server.cuda import catalogue, find_gpus
from kernelproof_server.cuda.grad import lower, weights_tiled, weights_wgmma
from kernelproof_server.cuda.grad.bundles import bundle
from kernelproof_server.cuda.program import Buffer, Program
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

# x and w in channels_first order, parameters, and what Hopper launches for 16-bit data: for x, and for w.
SHAPES = {
    "dense": ((2, 64, 9, 11), (72, 64, 3, 3), {"padding": 1}, "conv_wgmma", "wgmma"),
    "many tiles": ((5, 136, 31, 23), (200, 136, 3, 3), {"padding": ((1, 0), (0, 2))}, "conv_wgmma", "wgmma"),
    "cropped": ((2, 40, 7, 6), (48, 40, 2, 3), {"padding": (4, 3), "dilation": (1, 2)}, "conv_wgmma", "wgmma"),
    "strided": ((3, 64, 13, 10), (40, 64, 3, 3), {"stride": 2, "padding": 1}, "conv_wgmma", "wgmma"),
    "even phases": ((2, 24, 14, 16), (64, 24, 4, 4), {"stride": 2, "padding": 1}, "conv_wgmma", "mma"),
    "long sums": ((1, 34, 5, 6), (1040, 34, 4, 4), {"stride": 2, "padding": 1}, "conv_slices", "wgmma"),
    "pointwise": ((3, 72, 10, 12), (44, 72, 1, 1), {}, "conv_wgmma", "wgmma"),
    "many phases": ((9, 72, 61, 47), (80, 72, 5, 3), {"stride": (3, 2), "padding": 1}, "conv_wgmma", "wgmma"),
    "holes": ((3, 72, 10, 12), (40, 72, 1, 1), {"stride": 2}, "conv_wgmma", "wgmma"),
    "dilated": ((2, 16, 27, 29), (8, 16, 3, 5), {"stride": (4, 3), "dilation": 2, "padding": 3}, "conv_narrow", "mma"),
    "huge stride": ((2, 16, 40, 30), (16, 16, 3, 3), {"stride": 9}, "conv_wgmma", "mma"),
    "odd channels": ((2, 21, 7, 6), (13, 21, 3, 3), {"padding": 4}, "conv_wgmma", "mma"),
    "stem": ((2, 3, 33, 39), (64, 3, 7, 7), {"stride": 2, "padding": 3}, "conv_narrow", "mma"),
    "three filters": ((2, 24, 17, 20), (3, 24, 3, 3), {"padding": 3}, "conv_stem", "mma"),
    "1-D": ((3, 40, 301), (33, 40, 5), {"stride": 2, "padding": [(4, 0)]}, "conv_wgmma", "wgmma"),
    "3-D": ((2, 32, 5, 6, 7), (48, 32, 3, 2, 3), {"stride": (2, 2, 1), "padding": (1, 0, 2)}, "conv_wgmma", "wgmma"),
    "wide groups": ((2, 120, 6, 7), (72, 40, 4, 3), {"groups": 3, "stride": (2, 1)}, "conv_wgmma", "wgmma"),
    "uneven groups": ((2, 15, 8, 9), (25, 3, 3, 2), {"groups": 5, "stride": 2}, "conv_tiled", "mma"),
    "groups of 8": ((2, 80, 21, 17), (80, 8, 3, 3), {"groups": 10, "stride": 2}, "conv_grouped", "wgmma"),
    "depthwise": ((16, 40, 45, 43), (40, 1, 3, 3), {"groups": 40, "stride": 2}, "transposed_gather", "depthwise"),
    "depthwise 7": ((9, 35, 11, 16), (35, 1, 7, 7), {"groups": 35, "padding": 3}, "conv_depthwise", "depthwise"),
    "long filters": ((8, 24, 200), (48, 1, 70), {"groups": 24, "padding": 9}, "conv_depthwise", "depthwise"),
    "3-D depthwise": (
        (4, 32, 6, 12, 11),
        (32, 1, 3, 3, 3),
        {"groups": 32, "padding": 1},
        "conv_depthwise",
        "depthwise",
    ),
}
ARITHMETIC = [("float16", "ieee"), ("bfloat16", "ieee"), ("float32", "tf32"), ("float32", "ieee"), ("float64", "ieee")]
LAYOUTS = ["channels_last", "channels_first"]
SETTINGS = [
    pytest.param(
        *arithmetic, layout, marks=[] if (arithmetic, layout) == (ARITHMETIC[0], LAYOUTS[0]) else pytest.mark.slow
    )
    for arithmetic in ARITHMETIC
    for layout in LAYOUTS
]
POOLS = {
    "max": (kp.Pool("max", 3, 2, 1), (2, 24, 13, 14)),
    "min, dilated": (kp.Pool("min", (3, 2), (2, 4), 1, 2, ceil_mode=True), (2, 5, 12, 11)),
    "absmax, large": (kp.Pool("absmax", 300, 70), (3, 8, 700)),
    "indices": (kp.Pool("max", 2, 1, return_indices=True), (1, 16, 4, 5, 6)),
    "avg": (kp.Pool("avg", 3, 2, 1, ceil_mode=True, count_include_pad=False), (2, 12, 10, 13)),
}


def gradient(op, wrt, *shapes, dtype="float16"):
    shapes = [laid_out(shape, op.layout) if len(shape) > 1 else shape for shape in shapes]
    return kp.Grad(op, wrt), *(
        normal(shape, dtype, seed) for seed, shape in enumerate([op.output_shape(*shapes), *shapes])
    )


def problem(name, wrt, dtype="float16", layout="channels_last", precision="ieee"):
    x, w, parameters, *_ = SHAPES[name]
    return gradient(kp.Conv(**parameters, layout=layout, precision=precision), wrt, x, w, dtype=dtype)


def reading(step, slots):
    program = Program()
    program.include(step, [Buffer("input", slot) for slot in slots], [Buffer("output")])
    return program


def entries(case, target=HOPPER):
    return [launch.entry for launch in catalogue.plan(signature(*case), target)[1].launches]


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_reaches_the_kernels_it_is_meant_for(name):
    assert SHAPES[name][3] in entries(problem(name, "x"))
    assert next(iter(plans(signature(*problem(name, "w")), HOPPER))) == SHAPES[name][4]


def test_ieee_float32_never_reaches_narrower_arithmetic():
    programs = [plans(signature(*problem(name, wrt, "float32")), HOPPER) for name in SHAPES for wrt in "xw"]
    launches = [launch for by_name in programs for program in by_name.values() for launch in program.launches]
    assert {dict(launch.source.defines).get("INSTRUCTION") for launch in launches} == {None, "DMMA", "FMA"}
    assert not any("wgmma" in launch.entry for launch in launches)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["even phases", "many phases"])
def test_phases_share_a_launch(name, layout):
    assert entries(problem(name, "x", layout=layout)).count("conv_wgmma") == 1


@pytest.mark.parametrize("wrt", ["x", "w"])
def test_tensors_beyond_32_bit_offsets_go_to_the_plain_kernel(wrt):
    for op, shapes in [
        (kp.Conv(2), [(64, 64, 1024, 1024), (8, 64, 1, 1)]),
        (kp.Conv(), [(64, 8, 1024, 1024), (64, 8, 1, 1)]),
    ]:
        assert list(plans(signature(*gradient(op, wrt, *shapes)), HOPPER)) == ["plain"]


@pytest.mark.nvrtc
def test_every_kernel_compiles():
    problems = [problem("3-D", "w"), problem("depthwise", "x"), problem("depthwise", "w"), problem("even phases", "x")]
    assert compile_all(problems, [HOPPER]) == {"wgmma", "mma", "depthwise", "gather", "phases", "plain"}
    problems = [problem("dense", "w", "float32", precision="tf32"), gradient(kp.Pool("max", 3), "x", (1, 8, 9))]
    assert compile_all(problems, [AMPERE]) == {"mma", "fma", "gather", "plain"}


@pytest.mark.gpu
@pytest.mark.parametrize("wrt", ["x", "w"])
@pytest.mark.parametrize(("dtype", "precision", "layout"), SETTINGS)
@pytest.mark.parametrize("name", SHAPES)
def test_awkward_shapes(name, dtype, precision, layout, wrt):
    check_kernels(*problem(name, wrt, dtype, layout, precision))


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("name", ["many tiles", "cropped", "3-D"])
def test_every_tile_of_the_hopper_kernel_for_w(name):
    target, case = find_gpus()[0][0].target, problem(name, "w")
    if target.capability != 90:
        pytest.skip("needs wgmma")
    _, lowered, slots = lower(signature(*case))
    schedules = weights_wgmma.schedules(bundle(lowered, 64), target)
    for schedule in {replace(schedule, slices=2) for schedule in schedules}:
        check_program(reading(weights_wgmma.plan_schedule(schedule), slots), *case)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize(
    ("instruction", "dtype", "precision"),
    [("MMA", "bfloat16", "ieee"), ("MMA", "float32", "tf32"), ("DMMA", "float64", "ieee"), ("FMA", "float32", "ieee")],
)
def test_every_tile_of_the_other_kernel_for_w(instruction, dtype, precision):
    target, case = find_gpus()[0][0].target, problem("many tiles", "w", dtype, precision=precision)
    if instruction == "DMMA" and not target.fast_float64:
        pytest.skip("needs float64 tensor cores")
    _, lowered, slots = lower(signature(*case))
    for schedule in {schedule._replace(slices=3) for schedule in weights_tiled.schedules(lowered, target, instruction)}:
        check_program(reading(weights_tiled.plan_schedule(schedule), slots), *case)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["even phases", "long sums", "holes", "depthwise"])
def test_conv_transpose_with_a_bias_and_broadcast_extras(name, layout):
    _, dy, _, w = problem(name, "x", layout=layout)
    op = kp.ConvTranspose(**SHAPES[name][2], output_padding=1, layout=layout)
    shape = op.output_shape(dy.shape, w.shape)
    bias, extras = (
        normal(SHAPES[name][0][1], "float32", 3),
        [normal(shape, "float16", 4), normal(shape[-1], "float32", 5)],
    )
    check_kernels(replace(op, epilogue="silu(y + a) * b - 0.5"), dy, w, bias, *extras)


@pytest.mark.gpu
@pytest.mark.parametrize("wrt", ["x", "w", "bias"])
def test_gradients_of_a_conv_transpose_whose_output_padding_is_a_whole_stride(wrt):
    op = kp.ConvTranspose(2, dilation=3, groups=2, output_padding=2, layout="channels_last")
    check_kernels(*gradient(op, wrt, (2, 64, 7, 8), (64, 24, 3, 2), (48,)), out_dtype="float32")


@pytest.mark.gpu
@pytest.mark.parametrize(("wrt", "slot"), [("x", 1), ("x", 3), ("w", 1), ("w", 2)])
@pytest.mark.parametrize("name", ["dense", "strided", "holes", "stem", "groups of 8", "depthwise"])
def test_a_nan_or_an_infinity_reaches_only_the_sums_that_have_it(name, wrt, slot):
    case = list(problem(name, wrt))
    case[slot] = data = case[slot].array()
    data.flat[[0, -1, *np.random.default_rng(0).choice(data.size, 4)]] = [np.inf, -np.inf, np.nan] * 2
    check_kernels(*case)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["many tiles", "depthwise 7"])
def test_shared_sums_give_the_same_bits_every_time(name):
    assert len({kp.run(*problem(name, "w"), out_dtype="float32").tobytes() for _ in range(10)}) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", POOLS)
def test_pools(name, layout):
    op, shape = POOLS[name]
    grad, dy, x = gradient(replace(op, layout=layout), "x", shape)
    ties = np.round(x.array())
    ties.flat[np.random.default_rng(0).choice(ties.size, 60)] = [np.nan, np.inf, -np.inf] * 20
    indices = [kp.run(grad.op, ties)[1]] if op.return_indices else []
    check_kernels(grad, dy, ties, *indices)
